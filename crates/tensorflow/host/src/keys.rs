//! Elements of any type as hash keys.

use std::borrow::Cow;

use tensorkiln_error::Result;
use tensorkiln_limits::Budget;
use tensorkiln_tensor::{ByteString, DType, Tensor};

/// Bytes that are equal when the values are. `None` holds a NaN, and so equals nothing.
pub type Key<'a> = Option<Cow<'a, [u8]>>;

/// A tensor as the keys of equal runs of its elements. Making one takes no time and no memory.
#[derive(Clone, Copy)]
pub enum Keys<'a> {
    Strings { all: &'a [ByteString], width: usize },
    Numbers { all: &'a [u8], size: usize, part: DType },
}

impl<'a> Keys<'a> {
    pub fn new(tensor: &'a Tensor, count: usize) -> Result<Self> {
        let (width, dtype) = (tensor.len().checked_div(count).unwrap_or(0), tensor.dtype());
        Ok(match dtype {
            DType::String => Self::Strings { all: tensor.as_slice()?, width },
            _ => Self::Numbers { all: tensor.as_bytes()?, size: width * dtype.size(), part: dtype.real() },
        })
    }

    #[inline]
    pub fn get(self, position: usize) -> Key<'a> {
        match self {
            Self::Strings { all, width: 1 } => Some(all[position][..].into()),
            Self::Strings { all, width } => Some(joined(&all[position * width..][..width]).into()),
            Self::Numbers { all, size, part } => {
                let bytes = &all[position * size..][..size];
                if part.is_float() { float_key(bytes, part) } else { Some(bytes.into()) }
            }
        }
    }
}

/// The keys of `count` equal runs of elements.
pub fn keys<'a>(tensor: &'a Tensor, count: usize, budget: &Budget) -> Result<Vec<Key<'a>>> {
    let (view, mut keys) = (Keys::new(tensor, count)?, budget.with_room(count)?);
    keys.extend((0..count).map(|position| view.get(position)));
    Ok(keys)
}

fn joined(strings: &[ByteString]) -> Vec<u8> {
    strings.iter().flat_map(|text| text.len().to_le_bytes().into_iter().chain(text.iter().copied())).collect()
}

fn float_key(bytes: &[u8], part: DType) -> Key<'_> {
    let infinity = match part {
        DType::F16 => 0x7c00,
        DType::BF16 => 0x7f80,
        DType::F32 => f32::INFINITY.to_bits().into(),
        _ => f64::INFINITY.to_bits(),
    };
    let (mut key, size) = (Cow::from(bytes), part.size());
    let sign = 1 << (8 * size - 1);
    for (position, float) in bytes.chunks(size).enumerate() {
        let bits = float.iter().rfold(0, |bits, &byte| bits << 8 | u64::from(byte));
        if bits & !sign > infinity {
            return None;
        }
        if bits == sign {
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
