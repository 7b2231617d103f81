//! Named tensors as a JSON object that [`super::json`] reads back to the same values.

use std::io::{self, Write};
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use tensorkiln::unstable::arrays::{ByteString, C128, DTypeExt, TensorExt};
use tensorkiln::unstable::files::write_whole;
use tensorkiln::{DType, Result, Tensor};

/// Writes the file whole or not at all.
pub fn write_json(path: &Path, tensors: Vec<(&str, Tensor)>) -> Result<()> {
    let tensors = tensors.into_iter().map(|(name, tensor)| Ok((name, widened(tensor)?)));
    let tensors = tensors.collect::<Result<Vec<_>>>()?;
    write_whole(path, |file| {
        file.write_all(b"{")?;
        for (position, (name, tensor)) in tensors.iter().enumerate() {
            write!(file, "{}\n  {}: ", if position > 0 { "," } else { "" }, serde_json::to_string(name)?)?;
            match tensor.shape() {
                // Lists cannot show the sizes after an empty axis.
                dims @ [outer @ .., _] if outer.contains(&0) => write!(file, "{{\"empty\": {dims:?}}}")?,
                dims => write_lists(file, tensor, dims, 0)?,
            }
        }
        file.write_all(b"\n}\n")
    })
}

/// A reader takes each number as a double, so floats are written as those.
fn widened(tensor: Tensor) -> Result<Tensor> {
    match tensor.dtype() {
        dtype if dtype.is_complex() => tensor.convert(DType::C128),
        dtype if dtype.is_float() => tensor.convert(DType::F64),
        _ => Ok(tensor),
    }
}

/// The part with these last `dims` that starts at the element `start`.
fn write_lists(file: &mut impl Write, tensor: &Tensor, dims: &[usize], start: usize) -> io::Result<()> {
    let Some((&count, inner)) = dims.split_first() else {
        return file.write_all(element(tensor, start).map_err(io::Error::other)?.as_bytes());
    };
    file.write_all(b"[")?;
    for index in 0..count {
        file.write_all(if index > 0 { b", " } else { b"" })?;
        write_lists(file, tensor, inner, start + index * inner.iter().product::<usize>())?;
    }
    file.write_all(b"]")
}

fn element(tensor: &Tensor, position: usize) -> Result<String> {
    Ok(match tensor.dtype() {
        DType::F64 => number(tensor.as_slice()?[position]),
        DType::C128 => {
            let C128 { re, im } = tensor.as_slice()?[position];
            format!("{{\"re\": {}, \"im\": {}}}", number(re), number(im))
        }
        DType::String => {
            let bytes = &tensor.as_slice::<ByteString>()?[position];
            match str::from_utf8(bytes) {
                Ok(text) => serde_json::Value::from(text).to_string(),
                Err(_) => format!("{{\"b64\": \"{}\"}}", BASE64_STANDARD.encode(&bytes[..])),
            }
        }
        _ => tensor.format_element(position),
    })
}

/// With Python's words for what JSON lacks.
fn number(value: f64) -> String {
    format!("{value:?}").replace("inf", "Infinity")
}
