use tensorkiln::unstable::arrays::{ByteString, DTypeExt, TensorExt};
use tensorkiln::unstable::errors::{ensure, invalid, unsupported};
use tensorkiln::{DType, Result, Tensor};

use super::{Reader, Scalar};

/// Gathers one tensor from nested lists: from one value, or from one for each row.
pub struct Column {
    dtype: DType,
    elements: Elements,
    /// The length of the lists at each depth, once one of them has ended.
    dims: Vec<Option<usize>>,
    rank: Option<usize>,
}

enum Elements {
    Bool(Vec<bool>),
    F32(Vec<f32>),
    OtherFloat(Vec<f64>),
    U64(Vec<u64>),
    OtherInteger(Vec<i64>),
    String(Vec<ByteString>),
}

impl Column {
    pub fn new(dtype: DType) -> Result<Self> {
        let elements = match dtype {
            DType::Bool => Elements::Bool(Vec::new()),
            DType::F32 => Elements::F32(Vec::new()),
            DType::U64 => Elements::U64(Vec::new()),
            DType::String => Elements::String(Vec::new()),
            _ if dtype.is_float() => Elements::OtherFloat(Vec::new()),
            _ if dtype.is_integer() => Elements::OtherInteger(Vec::new()),
            _ => return Err(unsupported!("JSON cannot hold {dtype} values; use gRPC")),
        };
        Ok(Self { dtype, elements, dims: Vec::new(), rank: None })
    }

    /// The memory that each element takes while it is gathered.
    pub fn element_bytes(dtype: DType) -> usize {
        if matches!(dtype, DType::Bool | DType::F32 | DType::String) { dtype.size() } else { 8 }
    }

    /// Reads a value, which must have the shape of those before it.
    pub fn read(&mut self, json: &mut Reader) -> Result<()> {
        self.read_at(json, 0)
    }

    /// `rows` is the number of values that were read, if they are to be stacked.
    pub fn finish(self, rows: Option<usize>) -> Result<Tensor> {
        let dims: Vec<_> = rows.into_iter().chain(self.dims.into_iter().flatten()).collect();
        match self.elements {
            Elements::Bool(elements) => Tensor::new(&dims, elements),
            Elements::F32(elements) => Tensor::new(&dims, elements),
            Elements::OtherFloat(elements) => Tensor::from_f64s(self.dtype, &dims, &elements),
            Elements::U64(elements) => Tensor::new(&dims, elements),
            Elements::OtherInteger(elements) => Tensor::from_i64s(self.dtype, &dims, &elements),
            Elements::String(elements) => Tensor::new(&dims, elements),
        }
    }

    fn read_at(&mut self, json: &mut Reader, depth: usize) -> Result<()> {
        let is_array = json.is_array();
        let fits = match is_array {
            true => self.rank.is_none_or(|rank| depth < rank),
            false => *self.rank.get_or_insert(depth) == depth,
        };
        ensure!(fits, "the lists are nested unevenly at {}", json.excerpt());
        if !is_array {
            return self.read_element(json);
        }
        if self.dims.len() == depth {
            self.dims.push(None);
        }
        let length = json.array(|json| self.read_at(json, depth + 1))?;
        if length == 0 {
            self.rank.get_or_insert(depth + 1);
        }
        let expected = *self.dims[depth].get_or_insert(length);
        ensure!(length == expected, "a list has {length} items, but those before it have {expected}");
        Ok(())
    }

    fn read_element(&mut self, json: &mut Reader) -> Result<()> {
        let mut start = *json;
        let dtype = self.dtype;
        let pushed = match (&mut self.elements, json.scalar()?) {
            // Rounded twice, as by a client that holds doubles and casts them.
            (Elements::F32(all), Scalar::Integer(text) | Scalar::Decimal(text)) => {
                text.parse().ok().map(|value: f64| all.push(value as f32))
            }
            (Elements::OtherFloat(all), Scalar::Integer(text) | Scalar::Decimal(text)) => {
                text.parse().ok().map(|value| all.push(value))
            }
            (Elements::U64(all), Scalar::Integer(text)) => text.parse().ok().map(|value| all.push(value)),
            (Elements::OtherInteger(all), Scalar::Integer(text)) => {
                text.parse().ok().filter(|&value| holds(dtype, value)).map(|value| all.push(value))
            }
            (Elements::Bool(all), Scalar::Bool(value)) => {
                all.push(value);
                Some(())
            }
            (Elements::String(all), Scalar::Text(text)) => {
                all.push(text[..].into());
                Some(())
            }
            _ => None,
        };
        pushed.ok_or_else(|| invalid!("JSON Value: {} is not of expected type: {dtype}", start.excerpt()))
    }
}

fn holds(dtype: DType, value: i64) -> bool {
    let bits = 8 * dtype.size() as u32;
    if dtype.is_signed_integer() { matches!(value >> (bits - 1), 0 | -1) } else { value >> bits == 0 }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::json::write;

    fn read(dtype: DType, json: &str) -> Result<Tensor> {
        let document = format!("{{\"x\": {json}}}");
        let [x] = Reader::members(document.as_bytes(), ["x"])?;
        let mut column = Column::new(dtype)?;
        column.read(&mut x.unwrap())?;
        column.finish(None)
    }

    #[test]
    fn tensors_are_written_as_they_were_read() {
        for (dtype, json, dims) in [
            (DType::F32, "[[1.0,0.1,-0.0],[NaN,Infinity,-Infinity]]", &[2, 3][..]),
            (DType::F32, "3e-10", &[]),
            (DType::F64, "[0.30000000000000004]", &[1]),
            (DType::F16, "[1.5,65504.0]", &[2]),
            (DType::BF16, "[-2.0]", &[1]),
            (DType::I8, "[-128,127]", &[2]),
            (DType::U32, "[0,4294967295]", &[2]),
            (DType::I64, "[-9223372036854775808,9007199254740993]", &[2]),
            (DType::U64, "18446744073709551615", &[]),
            (DType::Bool, "[[[true],[false]]]", &[1, 2, 1]),
            (DType::String, r#"["","\"\\\n\u0001窯"]"#, &[2]),
            (DType::I32, "[[],[]]", &[2, 0]),
        ] {
            let tensor = read(dtype, json).unwrap();
            assert_eq!((tensor.dtype(), tensor.shape()), (dtype, dims));
            let mut written = Vec::new();
            write::tensor(&mut written, &tensor, false).unwrap();
            assert_eq!(String::from_utf8(written).unwrap(), json);
        }
    }

    #[test]
    fn any_number_is_a_float() {
        let floats = read(DType::F32, "[1435774380, 1E+300, -1e-300, Inf]").unwrap();
        assert_eq!(floats, Tensor::new(&[4], [1435774380f32, f32::INFINITY, -0.0, f32::INFINITY]).unwrap());
    }

    #[test]
    fn what_does_not_fit_is_refused() {
        for (dtype, json, expected) in [
            (DType::I32, "[1.0]", "1.0 is not of expected type: int32"),
            (DType::U8, "[255, 256]", "256 is not"),
            (DType::U8, "-1", "-1 is not"),
            (DType::I8, "128", "128 is not"),
            (DType::I64, "9223372036854775808", "is not"),
            (DType::Bool, "1", "1 is not"),
            (DType::F32, "[\"1\"]", "\"1\" is not"),
            (DType::F32, "[null]", "null is not"),
            (DType::F32, "[{\"a\": 1}]", "but got {\"a\": 1}"),
            (DType::F32, "[[1, 2], [3]]", "has 1 items, but those before it have 2"),
            (DType::F32, "[[1], 2]", "unevenly at 2"),
            (DType::F32, "[1, [2]]", "unevenly at [2]"),
            (DType::F32, "[[], 1]", "unevenly at 1"),
            (DType::F32, "[[], [[]]]", "unevenly at []"),
            (DType::C64, "1", "use gRPC"),
        ] {
            let error = read(dtype, json).unwrap_err();
            assert!(error.message().contains(expected), "{json}: {error}");
        }
    }
}
