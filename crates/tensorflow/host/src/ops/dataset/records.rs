//! Datasets of the records in files. Each file is read whole when its turn comes, by the rules for any other.

use std::io::{self, Read};
use std::sync::Arc;

use bytes::Bytes;
use flate2::bufread::{MultiGzDecoder, ZlibDecoder};
use itertools::Itertools;
use tensorkiln_error::{Error, Result, ensure, invalid};
use tensorkiln_graph::{Attrs, DataType, checksum};
use tensorkiln_limits::Budget;
use tensorkiln_tensor::{ByteString, Tensor};

use super::{Dataset, Datasets, Pull, Size, has_input, kept, positive};
use crate::Call;
use crate::call::Helper;

pub(super) fn register(ops: &mut Datasets) {
    ops.add(&["TextLineDataset"], |cx| records(cx, |_, _| Ok(()), line));
    ops.add(&["TFRecordDataset", "TFRecordDatasetV2"], tf_records);
    ops.add(&["FixedLengthRecordDataset", "FixedLengthRecordDatasetV2"], fixed_length);
    ops.add(&["CSVDataset", "CSVDatasetV2"], csv);
}

/// `trim` is given each file's position and contents. `take` removes the first record from contents that are not empty.
fn records(
    cx: &Call,
    trim: impl Fn(usize, &mut ByteString) -> Result<()> + Clone + Send + Sync + 'static,
    take: impl Fn(&mut ByteString) -> Result<ByteString> + Clone + Send + Sync + 'static,
) -> Result<Dataset> {
    let paths = cx.input("filenames")?;
    ensure!(paths.rank() <= 1, "`filenames` must be a scalar or a vector, but is {}", paths.shape());
    let paths = paths.as_slice::<ByteString>()?.to_vec();
    let compression =
        if has_input(cx, "compression_type") { cx.scalar("compression_type")? } else { ByteString::new() };
    ensure!(matches!(&*compression, b"" | b"ZLIB" | b"GZIP"), "{compression:?} is not a compression type");
    Ok(Dataset::new(Size::Unknown, move || {
        let (trim, take, compression) = (trim.clone(), take.clone(), compression.clone());
        let (mut paths, mut path, mut rest) =
            (paths.clone().into_iter().enumerate(), ByteString::new(), ByteString::new());
        let mut is_cut_short = false;
        move |pull: Pull| {
            let mut read = || {
                while rest.is_empty() {
                    ensure!(!is_cut_short, "the compressed data is truncated");
                    let Some((position, next)) = paths.next() else { return Ok(None) };
                    path = next;
                    (rest, is_cut_short) =
                        unpacked(pull.host.files.read(&path, pull.budget)?, &compression, pull.budget)?;
                    trim(position, &mut rest)?;
                }
                Ok(Some(vec![Tensor::scalar(take(&mut rest)?).into()]))
            };
            read().map_err(|error: Error| {
                // Whoever carries on does so with the next file.
                (rest, is_cut_short) = (ByteString::new(), false);
                error.context(format_args!("in {:?}", String::from_utf8_lossy(&path)))
            })
        }
    }))
}

/// Also says whether the compressed data ends too early. The records before that point are still good.
fn unpacked(packed: Vec<u8>, compression: &[u8], budget: &Budget) -> Result<(ByteString, bool)> {
    const STEP: u64 = 1 << 20;
    let mut reader: Box<dyn Read> = match compression {
        b"ZLIB" if !packed.is_empty() => Box::new(ZlibDecoder::new(&packed[..])),
        b"GZIP" if !packed.is_empty() => Box::new(MultiGzDecoder::new(&packed[..])),
        _ => return Ok((ByteString::counted(packed, budget)?, false)),
    };
    let mut contents = Vec::new();
    let is_cut_short = loop {
        match reader.by_ref().take(STEP).read_to_end(&mut contents) {
            Ok(0) => break false,
            Ok(_) => budget.poll().and_then(|()| budget.admit(contents.len()))?,
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => break true,
            Err(error) => return Err(invalid!("the compressed data is damaged: {error}")),
        }
    };
    Ok((ByteString::counted(contents, budget)?, is_cut_short))
}

/// Removes the first bytes, and gives them.
fn split_off(rest: &mut ByteString, len: usize) -> Result<ByteString> {
    ensure!(len <= rest.len(), "it is truncated: {len} more bytes are needed, and {} are left", rest.len());
    let first = rest.slice(..len);
    *rest = rest.slice(len..);
    Ok(first)
}

fn line(rest: &mut ByteString) -> Result<ByteString> {
    let line = split_off(rest, memchr::memchr(b'\n', rest).unwrap_or(rest.len()))?;
    split_off(rest, rest.len().min(1))?;
    Ok(if line.contains(&b'\r') {
        line.iter().copied().filter(|&byte| byte != b'\r').collect_vec().into()
    } else {
        line
    })
}

/// A record is its length and its bytes, each followed by its checksum.
fn tf_records(cx: &Call) -> Result<Dataset> {
    fn checked(rest: &mut ByteString, len: usize) -> Result<ByteString> {
        let bytes = split_off(rest, len)?;
        ensure!(*split_off(rest, 4)? == checksum(&[&bytes]).to_le_bytes(), "a record fails its checksum");
        Ok(bytes)
    }
    let offsets =
        if has_input(cx, "byte_offsets") { cx.input("byte_offsets")?.to_i64s()? } else { Vec::new() };
    let files = cx.input("filenames")?.len();
    ensure!(
        offsets.is_empty() || offsets.len() == files,
        "there are {} offsets for {files} files",
        offsets.len()
    );
    let trim = move |file: usize, rest: &mut _| {
        split_off(rest, offsets.get(file).map_or(0, |&it| it as usize)).map(drop)
    };
    records(cx, trim, |rest| {
        let len = checked(rest, 8)?.iter().rev().fold(0, |len, &byte| len << 8 | u64::from(byte));
        checked(rest, len.try_into().unwrap_or(usize::MAX))
    })
}

fn fixed_length(cx: &Call) -> Result<Dataset> {
    let (header, len, footer) =
        (cx.size("header_bytes")?, positive(cx, "record_bytes")?, cx.size("footer_bytes")?);
    let trim = move |_, rest: &mut ByteString| {
        split_off(rest, header)?;
        let body = rest.len().checked_sub(footer).filter(|body| body.is_multiple_of(len));
        *rest = rest.slice(..body.ok_or_else(|| invalid!("it does not hold whole records of {len} bytes"))?);
        Ok(())
    };
    records(cx, trim, move |rest| split_off(rest, len))
}

#[derive(Clone, Copy)]
struct Dialect {
    delimiter: u8,
    has_quotes: bool,
}

impl Dialect {
    /// The length of the first record, and whether its quotes are all in their places. Only the first byte of a field
    /// opens a quotation, so a stray quote spoils no other record.
    fn first_record(self, text: &[u8]) -> (usize, bool) {
        let ends_field =
            |byte: Option<&u8>| byte.is_none_or(|byte| [self.delimiter, b'\n', b'\r'].contains(byte));
        let (mut at, mut field, mut is_quoted, mut is_sound) = (0, 0, false, true);
        while let Some(&byte) = text.get(at) {
            match byte {
                b'"' if is_quoted && ends_field(text.get(at + 1)) => is_quoted = false,
                b'"' if is_quoted => (is_sound, at) = (is_sound && text[at + 1] == b'"', at + 1),
                _ if is_quoted => {}
                b'"' if self.has_quotes => (is_quoted, is_sound) = (at == field, is_sound && at == field),
                b'\n' | b'\r' => break,
                _ if byte == self.delimiter => field = at + 1,
                _ => {}
            }
            at += 1;
        }
        (at, is_sound && !is_quoted)
    }
}

/// Finds the records, whose quoted fields may span lines, and leaves their fields to `DecodeCSV`.
fn csv(cx: &Call) -> Result<Dataset> {
    let (has_quotes, has_header): (bool, bool) = (cx.scalar("use_quote_delim")?, cx.scalar("header")?);
    let &[delimiter] = &*cx.scalar::<ByteString>("field_delim")? else {
        return Err(invalid!("`field_delim` must be one byte"));
    };
    let dialect = Dialect { delimiter, has_quotes };
    let record = move |rest: &mut ByteString| {
        let record = split_off(rest, dialect.first_record(rest).0)?;
        split_off(rest, if rest.starts_with(b"\r\n") { 2 } else { rest.len().min(1) })?;
        // A blank line is one empty field.
        Ok(if record.is_empty() && has_quotes { ByteString::from(&b"\"\""[..]) } else { record })
    };
    let lines = records(cx, move |_, rest| if has_header { record(rest).map(drop) } else { Ok(()) }, record)?;

    let defaults = kept(cx.values("record_defaults")?)?;
    let mut selected = cx.input("select_cols")?.to_i64s()?;
    let excluded =
        if has_input(cx, "exclude_cols") { cx.input("exclude_cols")?.to_i64s()? } else { Vec::new() };
    if !excluded.is_empty() {
        ensure!(selected.is_empty(), "`select_cols` and `exclude_cols` cannot both be given");
        selected = (0..).filter(|column| !excluded.contains(column)).take(defaults.len()).collect();
    }
    let text = |name| cx.scalar::<ByteString>(name).map(|text| Bytes::copy_from_slice(&text));
    let attrs = Attrs::new()
        .with("OUT_TYPE", cx.attr::<Vec<DataType>>("output_types")?)
        .with("field_delim", text("field_delim")?)
        .with("use_quote_delim", has_quotes)
        .with("na_value", text("na_value")?)
        .with("select_cols", selected);
    let decoding = Arc::new((Helper::new(cx.node, "DecodeCSV", attrs)?, defaults));
    Ok(Dataset::new(Size::Unknown, move || {
        let (mut lines, decoding) = (lines.start(), decoding.clone());
        move |pull: Pull| {
            let (decoder, defaults) = &*decoding;
            let Some(line) = lines.next(pull)? else { return Ok(None) };
            // `DecodeCSV` does not look into the fields that are left out.
            let text = line[0].as_tensor()?.to_scalar::<ByteString>()?;
            ensure!(dialect.first_record(&text).1, "the record {text:?} has a quote out of place");
            decoder.run(pull.host, pull.budget, [&line[..], defaults].concat()).map(Some)
        }
    }))
}
