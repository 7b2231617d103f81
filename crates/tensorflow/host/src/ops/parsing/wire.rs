//! Reads `tf.Example` and `tf.SequenceExample` (TensorFlow's `feature.proto`) in place, so that features which
//! nobody asked for cost almost nothing.

use tensorkiln_error::{Error, Result, ensure, invalid};
use tensorkiln_tensor::{ByteString, DType, Tensor};

fn damaged() -> Error {
    invalid!("the bytes are not a serialised example")
}

enum Field<'a> {
    Varint(u64),
    Fixed32([u8; 4]),
    Delimited(&'a [u8]),
    Other,
}

/// The fields of a protocol buffer, with their numbers.
struct Fields<'a>(&'a [u8]);

impl<'a> Fields<'a> {
    fn varint(&mut self) -> Result<u64> {
        let mut value = 0;
        for (position, &byte) in self.0.iter().take(10).enumerate() {
            value |= u64::from(byte & 0x7f) << (7 * position);
            if byte < 0x80 {
                self.0 = &self.0[position + 1..];
                return Ok(value);
            }
        }
        Err(damaged())
    }

    fn take(&mut self, len: u64) -> Result<&'a [u8]> {
        usize::try_from(len).ok().and_then(|len| self.0.split_off(..len)).ok_or_else(damaged)
    }

    fn next(&mut self) -> Result<Option<(u64, Field<'a>)>> {
        if self.0.is_empty() {
            return Ok(None);
        }
        let tag = self.varint()?;
        let field = match tag & 7 {
            0 => Field::Varint(self.varint()?),
            1 => self.take(8).map(|_| Field::Other)?,
            2 => Field::Delimited(self.varint().and_then(|len| self.take(len))?),
            5 => Field::Fixed32(self.take(4)?.try_into().expect("four bytes were taken")),
            _ => return Err(damaged()),
        };
        Ok(Some((tag >> 3, field)))
    }
}

/// Visits each message in a repeated field.
pub fn for_each_message<'a>(
    parent: &'a [u8],
    number: u64,
    mut visit: impl FnMut(&'a [u8]) -> Result<()>,
) -> Result<()> {
    let mut fields = Fields(parent);
    while let Some(field) = fields.next()? {
        if let (found, Field::Delimited(message)) = field
            && found == number
        {
            visit(message)?;
        }
    }
    Ok(())
}

/// The field of an example that holds its features, or a sequence example's context.
pub const FEATURES: u64 = 1;
/// The field of a sequence example that holds its feature lists.
pub const FEATURE_LISTS: u64 = 2;
/// The field of a feature list that holds its features.
pub const STEPS: u64 = 1;

/// Visits the name and content of each feature or feature list.
pub fn for_each_entry<'a>(
    example: &'a [u8],
    number: u64,
    mut visit: impl FnMut(&'a [u8], &'a [u8]),
) -> Result<()> {
    for_each_message(example, number, |map| {
        let mut entries = Fields(map);
        while let Some(entry) = entries.next()? {
            let (1, Field::Delimited(entry)) = entry else { return Err(damaged()) };
            let (mut fields, mut key, mut value) = (Fields(entry), &[][..], &[][..]);
            while let Some(field) = fields.next()? {
                match field {
                    (1, Field::Delimited(bytes)) => key = bytes,
                    (2, Field::Delimited(bytes)) => value = bytes,
                    _ => return Err(damaged()),
                }
            }
            visit(key, value);
        }
        Ok(())
    })
}

/// The values of one feature, gathered over many examples.
pub enum Values {
    Strings(Vec<ByteString>),
    Floats(Vec<f32>),
    Integers(Vec<i64>),
}

impl Values {
    pub fn new(dtype: DType) -> Result<Self> {
        match dtype {
            DType::String => Ok(Self::Strings(Vec::new())),
            DType::F32 => Ok(Self::Floats(Vec::new())),
            DType::I64 => Ok(Self::Integers(Vec::new())),
            _ => Err(invalid!("a feature cannot have the type {dtype}")),
        }
    }

    pub fn count(&self) -> usize {
        match self {
            Self::Strings(values) => values.len(),
            Self::Floats(values) => values.len(),
            Self::Integers(values) => values.len(),
        }
    }

    /// Appends the values of a `Feature` message that lies within `example`, and says how many they were.
    pub fn read(&mut self, feature: &[u8], example: &ByteString) -> Result<usize> {
        const KINDS: [DType; 3] = [DType::String, DType::F32, DType::I64];
        let (kind, list) = match Fields(feature).next()? {
            None => return Ok(0),
            Some((number @ 1..=3, Field::Delimited(list))) => (KINDS[number as usize - 1], list),
            Some(_) => return Err(damaged()),
        };
        let expected = match self {
            Self::Strings(_) => DType::String,
            Self::Floats(_) => DType::F32,
            Self::Integers(_) => DType::I64,
        };
        ensure!(kind == expected, "it holds {kind} values, not {expected}");
        let (before, mut fields) = (self.count(), Fields(list));
        while let Some(field) = fields.next()? {
            match (&mut *self, field) {
                (Self::Strings(values), (1, Field::Delimited(text))) => values.push(example.slice_ref(text)),
                (Self::Floats(values), (1, Field::Fixed32(bits))) => values.push(f32::from_le_bytes(bits)),
                (Self::Floats(values), (1, Field::Delimited(packed))) => {
                    let (floats, []) = packed.as_chunks() else { return Err(damaged()) };
                    values.extend(floats.iter().copied().map(f32::from_le_bytes));
                }
                (Self::Integers(values), (1, Field::Varint(value))) => values.push(value as i64),
                (Self::Integers(values), (1, Field::Delimited(packed))) => {
                    let mut packed = Fields(packed);
                    while !packed.0.is_empty() {
                        values.push(packed.varint()? as i64);
                    }
                }
                _ => return Err(damaged()),
            }
        }
        Ok(self.count() - before)
    }

    pub fn extend(&mut self, tensor: &Tensor) -> Result<()> {
        match self {
            Self::Strings(values) => values.extend_from_slice(tensor.as_slice()?),
            Self::Floats(values) => values.extend_from_slice(tensor.as_slice()?),
            Self::Integers(values) => values.extend_from_slice(tensor.as_slice()?),
        }
        Ok(())
    }

    pub fn into_vector(self) -> Tensor {
        match self {
            Self::Strings(values) => Tensor::vector(values),
            Self::Floats(values) => Tensor::vector(values),
            Self::Integers(values) => Tensor::vector(values),
        }
    }
}
