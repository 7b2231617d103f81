//! Elements of any type as hash keys.

use std::borrow::Cow;

use tensorkiln_error::Result;
use tensorkiln_limits::Budget;
use tensorkiln_tensor::{ByteString, DType, Shape, Tensor};

/// Bytes that are equal when the values are. `None` holds a NaN, and so equals nothing.
pub type Key<'a> = Option<Cow<'a, [u8]>>;

/// The keys of `count` equal runs of elements.
pub fn keys<'a>(tensor: &'a Tensor, count: usize, budget: &Budget) -> Result<Vec<Key<'a>>> {
    if tensor.is_empty() {
        return crate::rows::repeated(Some(Cow::default()), &[count], budget);
    }
    if tensor.dtype() == DType::String {
        return Ok(tensor.as_slice::<ByteString>()?.chunks(tensor.len() / count).map(string_key).collect());
    }
    let (bytes, part) = (tensor.as_bytes()?, tensor.dtype().real());
    let runs = bytes.chunks(bytes.len() / count);
    if !part.is_float() {
        return Ok(runs.map(|run| Some(run.into())).collect());
    }
    let floats = tensor.reinterpreted(Shape::new(part, &[bytes.len() / part.size()])?)?.to_f64s()?;
    Ok(runs.zip(floats.chunks(floats.len() / count)).map(|(run, floats)| float_key(run, floats)).collect())
}

fn string_key(strings: &[ByteString]) -> Key<'_> {
    Some(match strings {
        [only] => only[..].into(),
        _ => strings
            .iter()
            .flat_map(|text| text.len().to_le_bytes().into_iter().chain(text.iter().copied()))
            .collect(),
    })
}

fn float_key<'a>(bytes: &'a [u8], floats: &[f64]) -> Key<'a> {
    let (mut key, size) = (Cow::from(bytes), bytes.len() / floats.len());
    for (position, value) in floats.iter().enumerate() {
        if value.is_nan() {
            return None;
        }
        if *value == 0.0 && value.is_sign_negative() {
            key.to_mut()[position * size..][..size].fill(0);
        }
    }
    Some(key)
}

/// Numbers the distinct keys in order of first appearance. Gives each key's number, and each number's first position.
pub fn number_keys(keys: &[Key]) -> (Vec<usize>, Vec<usize>) {
    // Room for a few keys' worth of growth costs less than moving them; there may be far fewer than `keys`.
    let room = keys.len().min(1 << 12);
    let (mut known, mut firsts) =
        (foldhash::HashMap::with_capacity_and_hasher(room, Default::default()), Vec::with_capacity(room));
    let numbers = keys.iter().enumerate().map(|(position, key)| {
        let next = firsts.len();
        let number = key.as_deref().map_or(next, |key| *known.entry(key).or_insert(next));
        if number == next {
            firsts.push(position);
        }
        number
    });
    (numbers.collect(), firsts)
}
