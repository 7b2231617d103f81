//! The tables of attributes, types and properties. An entry is decoded when it is first used, and only once. The
//! codes are those of StableHLO's `VhloBytecode.cpp` and MLIR's `BuiltinDialectBytecode.td`.

mod locations;

use std::sync::Arc;

use tensorkiln_error::{Result, bad_model};
use tensorkiln_tensor::{DType, MAX_RANK, Shape, Tensor};

use super::reader::Reader;
use crate::ElementType::{self, Plain};
use crate::Narrow;
use crate::module::{Attribute, Type};

/// Entries refer to each other, and in a damaged file perhaps in a circle.
const MAX_DEPTH: usize = 32;

/// Tuples of tuples could otherwise double in size with each entry.
const MAX_TUPLE_ARRAYS: usize = 1 << 12;

#[derive(Clone, Copy)]
enum Encoding {
    Vhlo,
    Builtin,
    Other,
}

#[derive(Clone)]
enum Entry<'a, T> {
    Encoded(Encoding, Reader<'a>),
    Decoded(T),
}

pub(super) struct Entries<'a> {
    strings: Vec<Arc<str>>,
    attributes: Vec<Entry<'a, Attribute>>,
    types: Vec<Entry<'a, Type>>,
    properties: Vec<Entry<'a, Arc<[Attribute]>>>,
    depth: usize,
}

impl<'a> Entries<'a> {
    pub fn new(
        mut sizes: Reader<'a>,
        mut contents: Reader<'a>,
        properties: Option<Reader<'a>>,
        dialects: &[Arc<str>],
        strings: Vec<Arc<str>>,
    ) -> Result<Self> {
        let (attribute_count, _type_count, mut encoded) = (sizes.size()?, sizes.size()?, Vec::new());
        while !sizes.is_empty() {
            let dialect = sizes.pick(dialects, "dialect")?;
            encoded.extend(sizes.list(|sizes| {
                let (size, is_binary) = sizes.flagged()?;
                let encoding = match &**dialect {
                    "vhlo" if is_binary => Encoding::Vhlo,
                    "builtin" if is_binary => Encoding::Builtin,
                    _ => Encoding::Other,
                };
                Ok((encoding, contents.part(size)?))
            })?);
        }
        let (attributes, types) = encoded
            .split_at_checked(attribute_count)
            .ok_or_else(|| sizes.damaged("attributes are missing"))?;
        let properties = match properties.filter(|section| !section.is_empty()) {
            Some(mut section) => {
                section.list(|section| Ok(Entry::Encoded(Encoding::Vhlo, section.blob()?)))?
            }
            None => Vec::new(),
        };
        fn table<'a, T>(encoded: &[(Encoding, Reader<'a>)]) -> Vec<Entry<'a, T>> {
            encoded.iter().map(|&(encoding, bytes)| Entry::Encoded(encoding, bytes)).collect()
        }
        Ok(Self { strings, attributes: table(attributes), types: table(types), properties, depth: 0 })
    }

    fn get<T: Clone>(
        &mut self,
        index: usize,
        table: fn(&mut Self) -> &mut Vec<Entry<'a, T>>,
        decode: fn(&mut Self, Encoding, &mut Reader) -> Result<T>,
    ) -> Result<T> {
        let entry = table(self).get(index).cloned();
        match entry
            .ok_or_else(|| bad_model!("the StableHLO module refers to entry {index}, which it lacks"))?
        {
            Entry::Decoded(decoded) => Ok(decoded),
            Entry::Encoded(_, bytes) if self.depth == MAX_DEPTH => {
                Err(bytes.damaged("entries are nested too deeply"))
            }
            Entry::Encoded(encoding, mut bytes) => {
                self.depth += 1;
                let decoded = decode(self, encoding, &mut bytes)?;
                self.depth -= 1;
                table(self)[index] = Entry::Decoded(decoded.clone());
                Ok(decoded)
            }
        }
    }

    /// The attribute whose index comes next.
    pub fn attribute(&mut self, bytes: &mut Reader) -> Result<Attribute> {
        self.get(bytes.size()?, |entries| &mut entries.attributes, Self::decode_attribute)
    }

    /// The type whose index comes next.
    pub fn next_type(&mut self, bytes: &mut Reader) -> Result<Type> {
        self.type_at(bytes.size()?)
    }

    pub fn type_at(&mut self, index: usize) -> Result<Type> {
        self.get(index, |entries| &mut entries.types, Self::decode_type)
    }

    /// Those of a VHLO op, which has no optional ones.
    pub fn properties(&mut self, index: usize) -> Result<Arc<[Attribute]>> {
        self.get(
            index,
            |entries| &mut entries.properties,
            |entries, _, bytes| {
                std::iter::from_fn(|| (!bytes.is_empty()).then(|| entries.attribute(bytes))).collect()
            },
        )
    }

    fn decode_attribute(&mut self, encoding: Encoding, bytes: &mut Reader) -> Result<Attribute> {
        use Encoding::*;
        if let Other = encoding {
            return Ok(Attribute::Other);
        }
        Ok(match (encoding, bytes.number()?) {
            (Vhlo, 1) => Attribute::List(bytes.list(|bytes| self.attribute(bytes))?.into()),
            // A boolean, and the enums.
            (Vhlo, 2..=5 | 7 | 11..=13 | 16) => Attribute::Integer(bytes.number()? as i64),
            (Vhlo, 6) | (Builtin, 1) => {
                let entries = bytes.list(|bytes| match (self.attribute(bytes)?, self.attribute(bytes)?) {
                    (Attribute::Text(key), value) if key.len() <= super::MAX_NAME => Ok(Some((key, value))),
                    _ => Ok(None),
                })?;
                Attribute::Dictionary(Arc::new(entries.into_iter().flatten().collect()))
            }
            (Vhlo, 9) => match self.next_type(bytes)? {
                Type::Element(Plain(DType::Bool | DType::U8)) => Attribute::Integer(bytes.byte()?.into()),
                Type::Element(Plain(DType::I8)) => Attribute::Integer((bytes.byte()? as i8).into()),
                Type::Element(Plain(DType::I16)) => Attribute::Integer((bytes.signed()? as i16).into()),
                Type::Element(Plain(DType::I32)) => Attribute::Integer((bytes.signed()? as i32).into()),
                Type::Element(Plain(_)) => Attribute::Integer(bytes.signed()?),
                _ => Attribute::Other,
            },
            (Vhlo, 14) | (Builtin, 2) => Attribute::Text(bytes.pick(&self.strings, "string")?.clone()),
            (Vhlo, 15) => match self.next_type(bytes)? {
                Type::Tensor(element, dims) => {
                    let dims: Option<Vec<_>> = dims.iter().copied().collect();
                    let shape = Shape::new(
                        element.stored(),
                        &dims.ok_or_else(|| bytes.damaged("a constant has no fixed size"))?,
                    )?;
                    let elements =
                        elements(&shape, bytes.blob()?.rest()).map_err(|error| bytes.damaged(error))?;
                    Attribute::Tensor(Arc::new((elements, shape)))
                }
                _ => Attribute::Other,
            },
            _ => Attribute::Other,
        })
    }

    fn decode_type(&mut self, encoding: Encoding, bytes: &mut Reader) -> Result<Type> {
        use DType::*;
        let Encoding::Vhlo = encoding else { return Ok(Type::Other("a type from outside StableHLO")) };
        let (plain, narrow) =
            (|dtype| Type::Element(Plain(dtype)), |it| Type::Element(ElementType::Narrow(it)));
        Ok(match bytes.number()? {
            0 => plain(Bool),
            1 => match self.next_type(bytes)? {
                Type::Element(Plain(F32)) => plain(C64),
                Type::Element(Plain(F64)) => plain(C128),
                _ => Type::Other("a complex type of narrow parts"),
            },
            code @ 2..=5 => plain([BF16, F16, F32, F64][code as usize - 2]),
            // `index`.
            9 => plain(I64),
            code @ 11..=14 => plain([I8, I16, I32, I64][code as usize - 11]),
            code @ 16..=19 => plain([U8, U16, U32, U64][code as usize - 16]),
            code @ (20 | 21) => {
                if code == 21 {
                    let _bounds = bytes.number()?;
                }
                let dims = bytes.list(|bytes| Ok(usize::try_from(bytes.signed()?).ok()))?;
                match self.next_type(bytes)? {
                    Type::Element(element) if dims.len() <= MAX_RANK => Type::Tensor(element, dims.into()),
                    other @ Type::Other(_) => other,
                    _ => return Err(bytes.damaged("a tensor's type is malformed")),
                }
            }
            22 => Type::Tuple([].into()),
            23 => {
                let members = bytes.list(|bytes| Ok(self.next_type(bytes)?.arrays()))?;
                let fits = members.len().max(members.iter().sum()) <= MAX_TUPLE_ARRAYS;
                if fits { Type::Tuple(members.into()) } else { Type::Other("a tuple of thousands of arrays") }
            }
            6 => narrow(Narrow::F8E4M3Fn),
            7 => narrow(Narrow::F8E5M2),
            10 => narrow(Narrow::I4),
            15 => narrow(Narrow::U4),
            27 => narrow(Narrow::F8E4M3Fnuz),
            28 => narrow(Narrow::F8E5M2Fnuz),
            29 => narrow(Narrow::F8E4M3B11Fnuz),
            31 => narrow(Narrow::I2),
            32 => narrow(Narrow::U2),
            35 => narrow(Narrow::F8E4M3),
            36 => narrow(Narrow::F8E3M4),
            37 => narrow(Narrow::F4E2M1Fn),
            40 => narrow(Narrow::F8E8M0Fnu),
            38 | 39 => Type::Other("a float of 6 bits"),
            24 | 30 => Type::Other("a quantised type"),
            25 => Type::Other("a tensor of unknown rank"),
            _ => Type::Other("a type that is not an array"),
        })
    }
}

/// The elements of a constant, or a scalar if one is stored for all. Booleans take a bit each.
fn elements(shape: &Shape, bytes: &[u8]) -> Result<Tensor> {
    match (shape.dtype(), bytes) {
        (DType::Bool, [0 | 0xff]) => Ok(Tensor::scalar(bytes[0] != 0)),
        (DType::Bool, _) if bytes.len() == shape.len().div_ceil(8) => Tensor::from_vec(
            shape.dims(),
            (0..shape.len()).map(|bit| bytes[bit / 8] >> (bit % 8) & 1 == 1).collect(),
        ),
        (dtype, _) if bytes.len() == dtype.size() => Tensor::from_bytes(Shape::scalar(dtype), bytes),
        _ => Tensor::from_bytes(shape.clone(), bytes),
    }
}
