//! The named ways of calling a SavedModel.

use std::fmt;

use bytes::Bytes;
use tensorkiln_error::Result;
use tensorkiln_tensor::DType;

use crate::proto::{self, MapEntry, decode};
use crate::{Body, DataType, Literal, PartialShape, Port};

#[derive(Clone, Debug)]
pub struct SignatureDef {
    /// Sorted by name, as are the outputs.
    pub inputs: Vec<TensorInfo>,
    pub outputs: Vec<TensorInfo>,
    /// Such as `tensorflow/serving/predict`.
    pub method: String,
}

/// An input or output of a signature.
///
/// A sparse tensor `x` becomes `x.indices`, `x.values` and `x.dense_shape`. The components of any other composite
/// become `x.0`, `x.1` and so on.
#[derive(Clone, Debug)]
pub struct TensorInfo {
    pub name: String,
    /// The name of the tensor in the graph.
    pub tensor: String,
    pub dtype: DataType,
    pub shape: PartialShape,
    /// The value of an input that the caller leaves out.
    pub default: Option<Literal>,
}

impl TensorInfo {
    /// What a graph declares of one of its tensors. Only a placeholder's shape is known.
    pub fn of_port(body: &Body, port: Port) -> Self {
        let node = &body[port.node];
        let dtype = node.output_types().ok().and_then(|types| types.get(port.index).copied());
        let shape = node.is_placeholder().then(|| node.attr("shape").ok()).flatten().unwrap_or_default();
        let name = body.name_of(port);
        Self { tensor: name.clone(), name, dtype: dtype.unwrap_or(DataType::Other(-1)), shape, default: None }
    }
}

/// `images f32[?, 8, 8]`.
impl fmt::Display for TensorInfo {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} {}{}", self.name, self.dtype, self.shape)
    }
}

impl SignatureDef {
    pub(crate) fn decode(encoded: &Bytes) -> Result<Self> {
        let def: proto::SignatureDef = decode(encoded, "a signature")?;
        let mut inputs = tensors(def.inputs)?;
        for default in def.defaults {
            if let Ok(index) = inputs.binary_search_by(|input| input.name.cmp(&default.key)) {
                inputs[index].default = Some(Literal::from_proto(default.value));
            }
        }
        Ok(Self { inputs, outputs: tensors(def.outputs)?, method: def.method_name })
    }

    /// A signature that was written by hand may give a tensor nothing but its name. Its type is then the graph's.
    pub(crate) fn fill_types(&mut self, body: &Body) {
        let all = self.inputs.iter_mut().chain(&mut self.outputs);
        for info in all.filter(|info| info.dtype == DataType::from_number(0)) {
            if let Ok(port) = body.port_named(&info.tensor) {
                info.dtype = TensorInfo::of_port(body, port).dtype;
            }
        }
    }
}

fn tensors(entries: Vec<MapEntry>) -> Result<Vec<TensorInfo>> {
    let mut flat = Vec::new();
    for entry in entries {
        flatten(entry.key, decode(&entry.value, "a signature's tensor")?, &mut flat);
    }
    flat.sort_by(|a, b| a.name.cmp(&b.name));
    flat.dedup_by(|a, b| a.name == b.name);
    Ok(flat)
}

/// The decoder has limited the depth.
fn flatten(name: String, info: proto::TensorInfo, flat: &mut Vec<TensorInfo>) {
    let dtype = DataType::from_number(info.dtype);
    let shape = info.shape.as_ref().map_or(PartialShape::UNKNOWN, PartialShape::from_proto);
    if let Some(sparse) = info.coo_sparse {
        let rank = shape.dims().map(<[_]>::len);
        let parts = [
            ("indices", sparse.indices, DType::I64.into(), vec![None, rank]),
            ("values", sparse.values, dtype, vec![None]),
            ("dense_shape", sparse.dense_shape, DType::I64.into(), vec![rank]),
        ];
        flat.extend(parts.map(|(part, tensor, dtype, dims)| TensorInfo {
            name: format!("{name}.{part}"),
            tensor,
            dtype,
            shape: PartialShape(Some(dims)),
            default: None,
        }));
    } else if let Some(composite) = info.composite {
        for (index, component) in composite.components.into_iter().enumerate() {
            flatten(format!("{name}.{index}"), component, flat);
        }
    } else {
        flat.push(TensorInfo { name, tensor: info.name, dtype, shape, default: None });
    }
}
