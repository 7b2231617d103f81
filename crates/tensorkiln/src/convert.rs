//! Gives an input the type that the model declares, where that keeps its values.

use tensorkiln_error::{Result, invalid};
use tensorkiln_tensor::{DType, Shape, Tensor};

/// Elements converted at a time, so that the wide intermediate values stay in cache.
const CHUNK: usize = 4096;

/// Floats may round to another float type. Any other change of a value is an error.
pub(crate) fn convert(tensor: Tensor, to: DType) -> Result<Tensor> {
    let from = tensor.dtype();
    if from == to {
        return Ok(tensor);
    }
    let shape = tensor.shape().with_dtype(to);
    if tensor.is_empty() {
        // `[]` has no type of its own.
        return Tensor::zeros(shape);
    }
    if from.storage() == to.storage() {
        return tensor.reinterpreted(shape);
    }
    if from == DType::String || to == DType::String || (from.is_complex() && !to.is_complex()) {
        return Err(invalid!("expected {to} elements, but got {}", tensor.shape()));
    }
    if from.is_complex() {
        let parts = tensor.reinterpreted(Shape::new(from.real(), &[2 * tensor.len()])?)?;
        return convert(parts, to.real())?.reinterpreted(shape);
    }
    let flat = tensor.reshaped(&[tensor.len()])?;
    let mut bytes = Vec::with_capacity(shape.byte_size());
    for start in (0..flat.len()).step_by(CHUNK) {
        let chunk = flat.rows(start..flat.len().min(start + CHUNK))?;
        let converted = convert_vector(&chunk, to)?.map_err(|position| {
            invalid!(
                "expected {to} elements, and {from} value {} does not fit",
                chunk.format_element(position)
            )
        })?;
        bytes.extend_from_slice(converted.as_bytes()?);
    }
    Tensor::from_bytes(shape, &bytes)
}

/// The converted vector, or the position of the first value that would change.
fn convert_vector(vector: &Tensor, to: DType) -> Result<Result<Tensor, usize>> {
    if vector.dtype().is_float() && to.real().is_float() {
        let values = vector.to_f64s()?;
        let rounded = Tensor::from_f64s(to.real(), vector.dims(), &values)?;
        let overflow =
            values.iter().zip(rounded.to_f64s()?).position(|(a, b)| a.is_finite() != b.is_finite());
        return Ok(match overflow {
            Some(position) => Err(position),
            None if to.is_complex() => Ok(Tensor::from_f64s(to, vector.dims(), &values)?),
            None => Ok(rounded),
        });
    }
    let values = whole_numbers(vector)?;
    let make = |dtype: DType| match dtype.is_integer() {
        true => {
            let wrapped: Vec<_> = values.iter().map(|value| value.unwrap_or(0) as i64).collect();
            Tensor::from_i64s(dtype, vector.dims(), &wrapped)
        }
        false => Tensor::from_f64s(dtype, vector.dims(), &vector.to_f64s()?),
    };
    let converted = make(to.real())?;
    let changed = values.iter().zip(whole_numbers(&converted)?).position(|(&a, b)| a.is_none() || a != b);
    Ok(match changed {
        Some(position) => Err(position),
        None if to.is_complex() => Ok(make(to)?),
        None => Ok(converted),
    })
}

/// Each element exactly, if it is a whole number.
fn whole_numbers(vector: &Tensor) -> Result<Vec<Option<i128>>> {
    Ok(match vector.dtype() {
        DType::U64 => vector.as_slice::<u64>()?.iter().map(|&x| Some(x.into())).collect(),
        dtype if dtype.is_float() => {
            vector.to_f64s()?.into_iter().map(|x| (x.fract() == 0.0).then_some(x as i128)).collect()
        }
        _ => vector.to_i64s()?.into_iter().map(|x| Some(x.into())).collect(),
    })
}
