//! The forms of a function's arguments and results.

use bytes::Bytes;
use itertools::Itertools;
use tensorkiln_error::{Result, bad_model};
use tensorkiln_tensor::{DType, MAX_RANK};

use super::proto::{Field, Structure, StructuredValue, TypeSpec};
use crate::proto::decode;
use crate::{DataType, Literal, Nest, PartialShape, TensorInfo};

/// Each tensor is named by its place, as in `inputs.ids`. One that stands for a fixed value has that as its default.
pub(super) type Form = Nest<TensorInfo>;

pub(super) fn read(encoded: &Bytes) -> Result<Form> {
    form(&decode(encoded, "a function's description")?)
}

pub(super) fn tensor(dtype: impl Into<DataType>, shape: PartialShape) -> Form {
    Nest::Tensor(TensorInfo {
        name: String::new(),
        tensor: String::new(),
        dtype: dtype.into(),
        shape,
        default: None,
    })
}

/// Gives each tensor the keys that lead to it, after `path`.
pub(super) fn name_tensors(form: &mut Form, path: &str) {
    let below = |key: &str| if path.is_empty() { key.to_owned() } else { format!("{path}.{key}") };
    match form {
        Nest::Tensor(info) => info.name = path.to_owned(),
        Nest::List(items) | Nest::Tuple(items) => {
            items
                .iter_mut()
                .enumerate()
                .for_each(|(position, it)| name_tensors(it, &below(&position.to_string())));
        }
        Nest::Dict(items) => items.iter_mut().for_each(|(key, item)| name_tensors(item, &below(key))),
        Nest::NamedTuple(_, fields) => {
            fields.iter_mut().for_each(|(key, item)| name_tensors(item, &below(key)))
        }
        _ => {}
    }
}

/// The decoder has limited the depth.
fn form(value: &StructuredValue) -> Result<Form> {
    let field = |field: &Field| form(&field.value).map(|value| (field.key.clone(), value));
    let Some(kind) = &value.kind else { return Ok(Nest::None) };
    Ok(match kind {
        Structure::None(_) => Nest::None,
        &Structure::Float(value) => Nest::Float(value),
        &Structure::Int(value) => Nest::Int(value),
        &Structure::Bool(value) => Nest::Bool(value),
        Structure::Text(value) => Nest::Text(value.clone()),
        &Structure::Type(number) => DataType::from_number(number).long_name().into(),
        Structure::Shape(shape) => PartialShape::from_proto(shape).dims().map_or(Nest::None, |dims| {
            Nest::List(
                dims.iter().map(|size| size.map_or(Nest::None, |size| Nest::Int(size as i64))).collect(),
            )
        }),
        Structure::Spec(spec) | Structure::BoundedSpec(spec) => {
            tensor(DataType::from_number(spec.dtype), PartialShape::from_proto(&spec.shape))
        }
        Structure::Composite(spec) => composite(spec)?,
        Structure::List(list) => Nest::List(list.values.iter().map(form).try_collect()?),
        Structure::Tuple(tuple) => Nest::Tuple(tuple.values.iter().map(form).try_collect()?),
        Structure::Dict(dict) => Nest::Dict(dict.fields.iter().map(field).try_collect()?),
        Structure::NamedTuple(it) => {
            Nest::NamedTuple(it.name.clone(), it.fields.iter().map(field).try_collect()?)
        }
        Structure::Tensor(encoded) | Structure::Array(encoded) => {
            let literal = Literal::from_proto(encoded.clone());
            let shape = literal.shape()?;
            let plain = tensor(shape.dtype(), PartialShape::known(shape.dims()));
            plain.map(&mut |info| TensorInfo { default: Some(literal.clone()), ..info.clone() })
        }
    })
}

/// A composite tensor, as a named tuple of its components in TensorFlow's order.
fn composite(spec: &TypeSpec) -> Result<Form> {
    const SPARSE: i32 = 1;
    const RAGGED: i32 = 3;
    const EXTENSION: i32 = 13;
    let state = match &spec.state.kind {
        Some(Structure::Tuple(state)) => state.values.iter().filter_map(|it| it.kind.as_ref()).collect(),
        _ => Vec::new(),
    };
    let named = |name: &str, fields: Vec<(&str, Form)>| {
        Nest::NamedTuple(name.to_owned(), fields.into_iter().map(|(key, it)| (key.to_owned(), it)).collect())
    };
    let of_sizes =
        |dtype: DataType, sizes: &[Option<usize>]| tensor(dtype, PartialShape(Some(sizes.to_vec())));
    Ok(match (spec.class, &state[..]) {
        (SPARSE, [Structure::Shape(shape), Structure::Type(dtype)]) => {
            let rank = PartialShape::from_proto(shape).dims().map(<[_]>::len);
            let parts = vec![
                ("indices", of_sizes(DType::I64.into(), &[None, rank])),
                ("values", of_sizes(DataType::from_number(*dtype), &[None])),
                ("dense_shape", of_sizes(DType::I64.into(), &[rank])),
            ];
            named("SparseTensor", parts)
        }
        (
            RAGGED,
            [Structure::Shape(shape), Structure::Type(dtype), Structure::Int(rank), Structure::Type(index)],
        ) => {
            let rank = usize::try_from(*rank).ok().filter(|&rank| rank <= MAX_RANK);
            let rank = rank.ok_or_else(|| bad_model!("a ragged tensor's rank is outside [0, {MAX_RANK}]"))?;
            let (shape, dtype) = (PartialShape::from_proto(shape), DataType::from_number(*dtype));
            if rank == 0 {
                return Ok(tensor(dtype, shape));
            }
            let inner = shape.dims().and_then(|dims| dims.get(rank + 1..));
            let values = tensor(dtype, PartialShape(inner.map(|inner| [&[None], inner].concat())));
            let splits = Nest::Tuple(vec![of_sizes(DataType::from_number(*index), &[None]); rank]);
            named("RaggedTensor", vec![("flat_values", values), ("nested_row_splits", splits)])
        }
        (EXTENSION, _) => {
            let field = |pair: &Form| match (pair.get("0"), pair.get("1")) {
                (Some(Nest::Text(name)), Some(value)) => Some((name.clone(), value.clone())),
                _ => None,
            };
            let fields =
                form(&spec.state)?.items().into_iter().flatten().filter_map(|(_, it)| field(it)).collect();
            let name = spec.class_name.trim_end_matches(".Spec").rsplit('.').next().unwrap_or_default();
            Nest::NamedTuple(name.to_owned(), fields)
        }
        // A variable, a dataset or the like, for which no tensor can stand.
        _ => tensor(DataType::Variant, PartialShape::UNKNOWN),
    })
}
