//! NumPy's `.npy` format, versions 1 to 3: a header that is a Python dict, then the elements.

use std::io::{self, Read, Write};

use itertools::Itertools;
use tensorkiln::unstable::arrays::{ByteString, DTypeExt, element_count, row_major_strides, unravel};
use tensorkiln::unstable::errors::{ensure, invalid, unsupported};
use tensorkiln::{DType, Error, Result, Tensor};

pub const MAGIC: &[u8] = b"\x93NUMPY";

const MAX_HEADER_BYTES: usize = 1 << 16;

/// A type code without its byte order: a kind, then a size in bytes.
const TYPE_CODES: [(&str, DType); 14] = [
    ("b1", DType::Bool),
    ("i1", DType::I8),
    ("i2", DType::I16),
    ("i4", DType::I32),
    ("i8", DType::I64),
    ("u1", DType::U8),
    ("u2", DType::U16),
    ("u4", DType::U32),
    ("u8", DType::U64),
    ("f2", DType::F16),
    ("f4", DType::F32),
    ("f8", DType::F64),
    ("c8", DType::C64),
    ("c16", DType::C128),
];

#[derive(Clone, Copy)]
enum Item {
    Plain(DType),
    /// This many bytes, padded with zeros.
    Bytes(usize),
    /// This many UTF-32 characters, padded with zeros.
    Unicode(usize),
}

impl Item {
    fn parse(code: &str) -> Result<Self> {
        let length = |digits: &str| {
            digits.parse::<u32>().ok().filter(|&length| length > 0).map(|length| length as usize)
        };
        let item = match code.split_at_checked(1) {
            Some(("O", _)) => {
                return Err(unsupported!(
                    "it holds pickled objects; save strings with `array.astype(\"S\")`"
                ));
            }
            Some(("S", digits)) => length(digits).map(Self::Bytes),
            Some(("U", digits)) => length(digits).map(Self::Unicode),
            _ => TYPE_CODES.iter().find(|(known, _)| *known == code).map(|&(_, dtype)| Self::Plain(dtype)),
        };
        item.ok_or_else(|| {
            unsupported!("NumPy type {code:?} is no tensor type; convert the array with `astype`")
        })
    }

    /// The size of an item, and of each of its parts that has a byte order.
    fn sizes(self) -> (usize, usize) {
        match self {
            Self::Plain(dtype) => (dtype.size(), dtype.real().size()),
            Self::Bytes(length) => (length, 1),
            Self::Unicode(length) => (4 * length, 4),
        }
    }
}

struct Header {
    item: Item,
    big_endian: bool,
    fortran_order: bool,
    dims: Vec<usize>,
}

impl Header {
    fn read(file: &mut impl Read) -> Result<Self> {
        let start = read_bytes(file, MAGIC.len() + 2)?;
        ensure!(start.starts_with(MAGIC), "it is no .npy file");
        let length_bytes = match start[MAGIC.len()] {
            1 => 2,
            2 | 3 => 4,
            version => return Err(unsupported!("version {version} of the .npy format is not known")),
        };
        let length =
            read_bytes(file, length_bytes)?.iter().rfold(0, |length, &byte| length << 8 | byte as usize);
        ensure!(
            length <= MAX_HEADER_BYTES,
            "its header takes {length} bytes; the limit is {MAX_HEADER_BYTES}"
        );
        let text =
            String::from_utf8_lossy(&read_bytes(file, length)?).replace('"', "'").split_whitespace().join("");
        Self::parse(&text)
    }

    /// From `{'descr':'<f4','fortran_order':False,'shape':(2,3),}`, with the keys in any order.
    fn parse(text: &str) -> Result<Self> {
        if text.contains("'descr':[") {
            return Err(unsupported!("it holds records; save each field as an array of its own"));
        }
        let damaged = || invalid!("its header is damaged: {text:.200}");
        let field = |opening: &str, closing: &[char]| {
            text.split_once(opening)
                .and_then(|(_, rest)| Some(rest.split_once(closing)?.0))
                .ok_or_else(damaged)
        };
        let code = field("'descr':'", &['\''])?;
        let fortran_order =
            field("'fortran_order':", &[',', '}'])?.to_lowercase().parse().map_err(|_| damaged())?;
        // Python 2 wrote `3L`.
        let sizes =
            field("'shape':(", &[')'])?.split_terminator(',').map(|size| size.trim_end_matches('L').parse());
        let dims = sizes.try_collect().map_err(|_| damaged())?;
        let item = Item::parse(code.trim_start_matches(['<', '>', '|', '=']))?;
        Ok(Self { item, big_endian: code.starts_with('>'), fortran_order, dims })
    }
}

/// Memory grows with what is there, not with what the header claims.
fn read_bytes(file: &mut impl Read, count: usize) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.take(count as u64).read_to_end(&mut bytes).map_err(|error| invalid!("{error}"))?;
    ensure!(bytes.len() == count, "it is truncated: it ends {} bytes early", count - bytes.len());
    Ok(bytes)
}

pub fn read(mut file: impl Read) -> Result<Tensor> {
    let Header { item, big_endian, fortran_order, dims } = Header::read(&mut file)?;
    let (size, part_size) = item.sizes();
    let mut bytes = read_bytes(&mut file, element_count(&dims)?.saturating_mul(size))?;
    if big_endian != cfg!(target_endian = "big") {
        bytes.chunks_exact_mut(part_size).for_each(<[u8]>::reverse);
    }
    if fortran_order {
        bytes = to_row_major(&bytes, &dims, size);
    }
    let strings = |decode: fn(&[u8]) -> Result<ByteString>| {
        Tensor::new(&dims, bytes.chunks_exact(size).map(decode).collect::<Result<Vec<_>>>()?)
    };
    match item {
        Item::Plain(dtype) => Tensor::from_bytes(dtype, &dims, &bytes),
        Item::Bytes(_) => strings(|padded| Ok(without_padding(padded))),
        Item::Unicode(_) => strings(utf32_to_utf8),
    }
}

fn to_row_major(bytes: &[u8], dims: &[usize], size: usize) -> Vec<u8> {
    let strides = row_major_strides(&dims.iter().rev().copied().collect_vec());
    let source = |position| {
        unravel(position, dims).iter().rev().zip(&strides).map(|(i, stride)| i * stride).sum::<usize>()
    };
    (0..bytes.len() / size).flat_map(|position| &bytes[source(position) * size..][..size]).copied().collect()
}

fn without_padding(padded: &[u8]) -> ByteString {
    ByteString::from(&padded[..padded.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1)])
}

fn utf32_to_utf8(padded: &[u8]) -> Result<ByteString> {
    let codes = padded.as_chunks().0.iter().map(|&code| u32::from_ne_bytes(code));
    let characters =
        codes.map(|code| char::from_u32(code).ok_or_else(|| invalid!("U+{code:X} is no character")));
    Ok(without_padding(characters.collect::<Result<String, Error>>()?.as_bytes()))
}

/// The position of the first string that an `S` array cannot hold.
pub fn string_that_looks_padded(tensor: &Tensor) -> Option<usize> {
    tensor.as_slice::<ByteString>().ok()?.iter().position(|string| string.ends_with(&[0]))
}

/// Strings become an `S` array. NumPy has no bfloat16, so that becomes float32.
pub fn write(file: &mut impl Write, tensor: &Tensor) -> io::Result<()> {
    if let Ok(strings) = tensor.as_slice::<ByteString>() {
        let width = strings.iter().map(ByteString::len).fold(1, usize::max);
        write_header(file, &format!("|S{width}"), tensor.shape())?;
        let padding = vec![0; width];
        return strings
            .iter()
            .try_for_each(|string| file.write_all(string).and(file.write_all(&padding[string.len()..])));
    }
    let Some((code, _)) = TYPE_CODES.iter().find(|(_, dtype)| *dtype == tensor.dtype().storage()) else {
        return write(file, &tensor.clone().convert(DType::F32).map_err(io::Error::other)?);
    };
    let order = if cfg!(target_endian = "big") { '>' } else { '<' };
    write_header(file, &format!("{order}{code}"), tensor.shape())?;
    file.write_all(tensor.as_bytes().map_err(io::Error::other)?)
}

fn write_header(file: &mut impl Write, code: &str, dims: &[usize]) -> io::Result<()> {
    const PREAMBLE_BYTES: usize = MAGIC.len() + 4;
    const ALIGNMENT: usize = 64;
    let sizes = dims.iter().map(|size| format!("{size},")).join(" ");
    let dict = format!("{{'descr': '{code}', 'fortran_order': False, 'shape': ({sizes}), }}");
    let length = (PREAMBLE_BYTES + dict.len() + 1).next_multiple_of(ALIGNMENT) - PREAMBLE_BYTES;
    file.write_all(&[MAGIC, &[1, 0], &(length as u16).to_le_bytes()].concat())?;
    writeln!(file, "{dict:0$}", length - 1)
}
