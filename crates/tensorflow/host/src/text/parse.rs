//! Reads numbers from text with TensorFlow's leniency: surrounding space, a `+`, and hexadecimal floats.

use std::str::FromStr;

use tensorkiln_error::{Result, invalid};
use tensorkiln_tensor::{ByteString, DType, Element, Tensor};

/// A vector of the numbers that `texts` spell.
pub fn parse_numbers(texts: &[ByteString], dtype: DType) -> Result<Tensor> {
    fn all<T: Element>(texts: &[ByteString], parse: fn(&str) -> Option<T>) -> Result<Tensor> {
        let numbers = texts.iter().map(|text| {
            let number = str::from_utf8(trim(text)).ok().and_then(parse);
            number.ok_or_else(|| invalid!("{:?} is not a valid {}", String::from_utf8_lossy(text), T::DTYPE))
        });
        numbers.collect::<Result<_>>().map(Tensor::vector)
    }
    match dtype {
        DType::I32 => all::<i32>(texts, decimal),
        DType::I64 => all::<i64>(texts, decimal),
        DType::U32 => all::<u32>(texts, decimal),
        DType::U64 => all::<u64>(texts, decimal),
        DType::F32 => all::<f32>(texts, |text| decimal(text).or_else(|| Some(rare_float(text)? as f32))),
        DType::F64 => all::<f64>(texts, |text| decimal(text).or_else(|| rare_float(text))),
        _ => Err(invalid!("text cannot be read as {dtype}")),
    }
}

/// C's `isspace`, which unlike Rust's counts the vertical tab.
pub fn is_space(byte: u8) -> bool {
    byte.is_ascii_whitespace() || byte == 0x0b
}

pub fn trim_start(text: &[u8]) -> &[u8] {
    &text[text.iter().take_while(|&&byte| is_space(byte)).count()..]
}

pub fn trim(text: &[u8]) -> &[u8] {
    let text = trim_start(text);
    &text[..text.len() - text.iter().rev().take_while(|&&byte| is_space(byte)).count()]
}

fn decimal<T: FromStr>(text: &str) -> Option<T> {
    text.parse().ok()
}

/// The forms that C reads and Rust does not: `0x1.8p3` and `nan(payload)`.
fn rare_float(text: &str) -> Option<f64> {
    let sign = if text.starts_with('-') { -1.0 } else { 1.0 };
    let text = text.strip_prefix(['+', '-']).unwrap_or(text).to_ascii_lowercase();
    if let Some(payload) = text.strip_prefix("nan(") {
        return payload
            .strip_suffix(')')?
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || c == '_')
            .then_some(f64::NAN);
    }
    let text = text.strip_prefix("0x")?;
    let (digits, exponent) = text.split_once('p').unwrap_or((text, "0"));
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    let mut exponent = i64::from(exponent.parse::<i32>().ok()?) - 4 * fraction.len() as i64;
    let mut mantissa = 0u128;
    for digit in whole.chars().chain(fraction.chars()) {
        let digit = u128::from(digit.to_digit(16)?);
        if mantissa >> 120 == 0 {
            mantissa = mantissa << 4 | digit;
        } else {
            // Beyond any precision, a digit only breaks ties.
            mantissa |= digit.min(1);
            exponent += 4;
        }
    }
    let value = libm::scalbn(mantissa as f64, exponent.clamp(-9999, 9999) as i32);
    (whole.len() + fraction.len() > 0).then_some(sign * value)
}
