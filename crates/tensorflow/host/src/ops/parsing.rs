//! Tensors from text, raw bytes and serialised messages.

mod csv;
mod example;
mod features;
mod sequence;
mod wire;

use std::io::Read;

use flate2::bufread::{MultiGzDecoder, ZlibDecoder};
use tensorkiln_error::{Result, ensure, invalid};
use tensorkiln_graph::{Literal, encode_tensor};
use tensorkiln_limits::Budget;
use tensorkiln_tensor::{ByteString, DType, Shape, Tensor};

use crate::rows::{counted, repeated};
use crate::text::{map_strings, parse_numbers};
use crate::{Call, Registry};

pub(crate) fn register(ops: &mut Registry) {
    ops.add("StringToNumber", |cx| {
        let texts = cx.input("string_tensor")?;
        cx.output(parse_numbers(texts.as_slice()?, cx.attr("out_type")?)?.reshaped(texts.dims())?)
    });
    ops.add("DecodeRaw", decode_raw);
    ops.add("DecodePaddedRaw", |cx| {
        let length = cx.size("fixed_length")?;
        ensure!(length > 0, "`fixed_length` must be positive");
        cx.output(from_raw(cx, &cx.input("input_bytes")?, length)?)
    });
    ops.add("DecodeCompressed", decompress);
    ops.add("ParseTensor", |cx| {
        cx.output(parse_tensor(cx.scalar("serialized")?, cx.attr("out_type")?, cx.budget)?)
    });
    ops.add("SerializeTensor", |cx| {
        cx.output(Tensor::scalar(ByteString::counted(encode_tensor(&cx.input("tensor")?)?, cx.budget)?))
    });
    csv::register(ops);
    example::register(ops);
    sequence::register(ops);
}

/// Reads a serialised `TensorProto`.
pub(super) fn parse_tensor(encoded: ByteString, dtype: DType, budget: &Budget) -> Result<Tensor> {
    let literal = Literal::from_proto(encoded.to_vec().into());
    let parsed = literal.shape().and_then(|shape| {
        ensure!(shape.dtype() == dtype, "it is {shape}");
        literal.tensor_within(budget)
    });
    // It shares the tensor's memory, which could then not be counted.
    drop(literal);
    match parsed {
        Ok(tensor) => counted(tensor, budget),
        Err(error) if error.may_pass() => Err(error),
        Err(error) => Err(invalid!("the bytes are not a serialised tensor of {dtype}: {}", error.message())),
    }
}

fn decode_raw(cx: &mut Call) -> Result<()> {
    let input = cx.input("bytes")?;
    let strings = input.as_slice::<ByteString>()?;
    let length = strings.first().map_or(0, ByteString::len);
    if let Some(other) = strings.iter().find(|text| text.len() != length) {
        return Err(invalid!(
            "the strings must be equally long, but have {length} and {} bytes",
            other.len()
        ));
    }
    cx.output(from_raw(cx, &input, length)?)
}

/// Reads `length` bytes of each string, cut or filled with zeros, as numbers.
fn from_raw(cx: &Call, input: &Tensor, length: usize) -> Result<Tensor> {
    let dtype: DType = cx.attr("out_type")?;
    ensure!(length.is_multiple_of(dtype.size()), "{length} bytes are not a whole number of {dtype} values");
    let mut bytes = repeated(0, &[input.len(), length], cx.budget)?;
    for (row, text) in bytes.chunks_mut(length.max(1)).zip(input.as_slice::<ByteString>()?) {
        let shared = text.len().min(length);
        row[..shared].copy_from_slice(&text[..shared]);
    }
    if cx.attr::<bool>("little_endian")? != cfg!(target_endian = "little") {
        bytes.chunks_mut(dtype.real().size()).for_each(<[u8]>::reverse);
    }
    Tensor::vector(bytes)
        .reinterpreted(Shape::new(dtype, &[input.dims(), &[length / dtype.size()]].concat())?)
}

fn decompress(cx: &mut Call) -> Result<()> {
    let format: &str = cx.attr("compression_type")?;
    ensure!(matches!(format, "" | "ZLIB" | "GZIP"), "{format:?} is not a compression type");
    let mut block = vec![0; 1 << 16];
    cx.output(map_strings(&cx.input("bytes")?, cx.budget, |packed, output| {
        let mut reader: Box<dyn Read> = match format {
            "ZLIB" => Box::new(ZlibDecoder::new(packed)),
            "GZIP" => Box::new(MultiGzDecoder::new(packed)),
            _ => Box::new(packed),
        };
        loop {
            match reader
                .read(&mut block)
                .map_err(|error| invalid!("the {format} data is damaged: {error}"))?
            {
                0 => return Ok(()),
                len => output.append(&block[..len])?,
            }
        }
    })?)
}
