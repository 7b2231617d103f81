//! Tensors as `tf.print` and `tf.strings.format` show them.

use std::str::FromStr;

use tensorkiln_error::Result;
use tensorkiln_tensor::{ByteString, DType, Tensor};

use super::StringsBuilder;
use super::printf::Conversion;

/// Writes nested brackets, with only the first and last `ends` entries of each axis unless that is negative.
pub fn write_summary(tensor: &Tensor, ends: i64, output: &mut StringsBuilder) -> Result<()> {
    let ends = tensor.len().min(ends.try_into().unwrap_or(usize::MAX));
    if tensor.dtype().is_complex() && tensor.rank() > 0 {
        // TensorFlow has no notation for these.
        output.append(b"[")?;
        write_flat(tensor, ends, output)?;
        return output.append(b"]");
    }
    match (tensor.rank(), ends) {
        (0, 0) => output.append(b"..."),
        _ => write_axis(tensor, 0, 0, ends, output),
    }
}

/// Writes the first `limit` elements with spaces between them.
pub fn write_flat(tensor: &Tensor, limit: usize, output: &mut StringsBuilder) -> Result<()> {
    for position in 0..tensor.len().min(limit) {
        output.append(if position > 0 { b" " } else { b"" })?;
        write_element(tensor, position, output)?;
    }
    output.append(if tensor.len() > limit { b"..." } else { b"" })
}

fn write_axis(
    tensor: &Tensor,
    axis: usize,
    start: usize,
    ends: usize,
    output: &mut StringsBuilder,
) -> Result<()> {
    let Some((&size, inner)) = tensor.dims()[axis..].split_first() else {
        return write_element(tensor, start, output);
    };
    let stride: usize = inner.iter().product();
    let gap =
        if inner.is_empty() { " ".to_owned() } else { "\n".repeat(inner.len()) + &" ".repeat(axis + 1) };
    let head = ends.min(size);
    let tail = size.saturating_sub(ends).max(head);
    output.append(b"[")?;
    for entry in (0..head).map(Some).chain((head < tail).then_some(None)).chain((tail..size).map(Some)) {
        if entry != Some(0) {
            output.append(gap.as_bytes())?;
        }
        match entry {
            Some(entry) => write_axis(tensor, axis + 1, start + entry * stride, ends, output)?,
            None => output.append(b"...")?,
        }
    }
    output.append(b"]")
}

fn write_element(tensor: &Tensor, position: usize, output: &mut StringsBuilder) -> Result<()> {
    let text = match tensor.dtype() {
        DType::String => return write_quoted(&tensor.as_slice::<ByteString>()?[position], output),
        DType::Bool => u8::from(tensor.as_slice::<bool>()?[position]).to_string(),
        DType::F16 => round_trip(tensor.as_slice::<tensorkiln_tensor::f16>()?[position].to_f32(), [6, 9]),
        DType::BF16 => round_trip(tensor.as_slice::<tensorkiln_tensor::bf16>()?[position].to_f32(), [6, 9]),
        DType::F32 => round_trip(tensor.as_slice::<f32>()?[position], [6, 9]),
        DType::F64 => round_trip(tensor.as_slice::<f64>()?[position], [15, 17]),
        DType::C64 | DType::C128 => "?".to_owned(),
        _ => tensor.load().map(|()| tensor.format_element(position))?,
    };
    output.append(text.as_bytes())
}

/// With the first number of digits if that reads back as the same value, else with the second.
fn round_trip<T: Copy + PartialEq + FromStr + Into<f64>>(value: T, [few, many]: [u16; 2]) -> String {
    let short = Conversion::shortest(few).float(value.into());
    if short.parse().ok() == Some(value) { short } else { Conversion::shortest(many).float(value.into()) }
}

fn write_quoted(text: &[u8], output: &mut StringsBuilder) -> Result<()> {
    output.append(b"\"")?;
    for &byte in text {
        match byte {
            b'\n' | b'\r' | b'\t' | b'"' | b'\'' | b'\\' => {
                output.append(byte.escape_ascii().to_string().as_bytes())?
            }
            _ if byte.is_ascii_control() => output.append(format!("\\{byte:03o}").as_bytes())?,
            _ => output.append(&[byte])?,
        }
    }
    output.append(b"\"")
}
