//! Appends JSON values to a buffer.

use std::io::Write;

use base64::prelude::{BASE64_STANDARD, Engine};
use tensorkiln::unstable::arrays::{ByteString, DTypeExt, TensorExt};
use tensorkiln::unstable::errors::invalid;
use tensorkiln::{DType, Error, ErrorKind, Result, Tensor};

/// A tensor with no elements takes no memory, but may stand for any number of empty lists.
const MAX_EMPTY_LISTS: usize = 1 << 24;

pub fn check_size(tensor: &Tensor) -> Result<()> {
    let lists = || tensor.shape().iter().take_while(|&&size| size > 0).product::<usize>();
    if tensor.is_empty() && lists() > MAX_EMPTY_LISTS {
        let message = format!("{} is too many empty lists to write as JSON", tensor.label());
        return Err(Error::new(ErrorKind::ResourceExhausted, message));
    }
    Ok(())
}

/// As nested lists. Strings are written as `{"b64": "..."}` if `are_bytes`.
pub fn tensor(out: &mut Vec<u8>, tensor: &Tensor, are_bytes: bool) -> Result<()> {
    check_size(tensor)?;
    let dims = tensor.shape();
    match tensor.dtype() {
        DType::F32 => nested(out, dims, tensor.as_slice()?, |out, &value: &f32| float(out, value)),
        DType::F64 => nested(out, dims, tensor.as_slice()?, |out, &value: &f64| float(out, value)),
        DType::F16 | DType::BF16 => {
            nested(out, dims, &tensor.to_f64s()?, |out, &value| float(out, value as f32))
        }
        DType::Bool => nested(out, dims, tensor.as_slice::<bool>()?, display),
        DType::U64 => nested(out, dims, tensor.as_slice::<u64>()?, display),
        DType::String if are_bytes => nested(out, dims, tensor.as_slice::<ByteString>()?, |out, bytes| {
            display(out, &format_args!("{{\"b64\":\"{}\"}}", BASE64_STANDARD.encode(bytes)));
        }),
        DType::String => nested(out, dims, tensor.as_slice::<ByteString>()?, |out, text| string(out, text)),
        dtype if dtype.is_integer() => nested(out, dims, &tensor.to_i64s()?, display),
        dtype => return Err(invalid!("JSON cannot hold {dtype} values; use gRPC")),
    }
    Ok(())
}

fn nested<T>(out: &mut Vec<u8>, dims: &[usize], elements: &[T], element: fn(&mut Vec<u8>, &T)) {
    let Some((&length, inner)) = dims.split_first() else { return element(out, &elements[0]) };
    let stride = inner.iter().product::<usize>();
    list(out, 0..length, |out, index| nested(out, inner, &elements[index * stride..][..stride], element));
}

pub fn list<T>(out: &mut Vec<u8>, items: impl IntoIterator<Item = T>, mut item: impl FnMut(&mut Vec<u8>, T)) {
    out.push(b'[');
    for (index, value) in items.into_iter().enumerate() {
        if index > 0 {
            out.push(b',');
        }
        item(out, value);
    }
    out.push(b']');
}

/// The shortest text that reads back as the same value. It never looks like an integer.
pub fn float(out: &mut Vec<u8>, value: impl zmij::Float + Into<f64>) {
    let mut buffer = zmij::Buffer::new();
    let text = match buffer.format(value) {
        "inf" => "Infinity",
        "-inf" => "-Infinity",
        text => text,
    };
    out.extend_from_slice(text.as_bytes());
}

/// Bytes that are not UTF-8 go out as they are.
pub fn string(out: &mut Vec<u8>, text: &[u8]) {
    out.push(b'"');
    for &byte in text {
        match byte {
            b'"' | b'\\' => out.extend_from_slice(&[b'\\', byte]),
            b'\n' => out.extend_from_slice(b"\\n"),
            ..b' ' => display(out, &format_args!("\\u{byte:04x}")),
            _ => out.push(byte),
        }
    }
    out.push(b'"');
}

fn display(out: &mut Vec<u8>, value: &impl std::fmt::Display) {
    write!(out, "{value}").expect("a vector takes any bytes");
}
