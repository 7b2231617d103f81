//! The values that flow through a running graph, and the state that outlives a call. Internal to Tensorkiln.
#![forbid(unsafe_code)]

mod list;
mod resource;
mod variable;

use std::any::Any;
use std::fmt;
use std::sync::Arc;

pub use list::{List, copy_into, merge_shapes, shape_from_tensor, shape_to_tensor};
pub use resource::{Resource, ResourceName, Resources};
use tensorkiln_device::DeviceTensor;
use tensorkiln_error::{Error, Result, invalid};
use tensorkiln_graph::{DataType, Node};
use tensorkiln_tensor::{Shape, Tensor};
pub use variable::{Reading, Variable, VariableLock};

/// What one edge of a graph carries. Clones share the contents.
#[derive(Clone)]
pub enum Value {
    Tensor(Tensor),
    List(Arc<List>),
    Optional(Option<Arc<[Value]>>),
    /// Any other `variant`, such as an encoded ragged tensor. Only the ops that made it know its type.
    Variant(Arc<dyn Any + Send + Sync>),
    /// A handle, or a TF1 reference.
    Resource(Resource),
    /// Only clusters, partitions and variables see this form: the runtime downloads it for all others.
    OnDevice(Box<DeviceTensor>),
}

impl Value {
    pub fn as_tensor(&self) -> Result<&Tensor> {
        match self {
            Self::Tensor(tensor) => Ok(tensor),
            _ => Err(invalid!("expected a tensor, but got {self}")),
        }
    }

    /// That of a tensor, wherever it is.
    pub fn shape(&self) -> Option<&Shape> {
        match self {
            Self::Tensor(tensor) => Some(tensor.shape()),
            Self::OnDevice(tensor) => Some(tensor.shape()),
            _ => None,
        }
    }

    /// A tensor on the host, wherever it is now.
    #[inline]
    pub fn to_host(&self) -> Result<Tensor> {
        match self {
            Self::OnDevice(tensor) => tensor.download(),
            _ => self.as_tensor().cloned(),
        }
    }

    /// A tensor where it is now.
    #[inline]
    pub fn to_device_tensor(&self) -> Result<DeviceTensor> {
        match self {
            Self::OnDevice(tensor) => Ok(DeviceTensor::clone(tensor)),
            _ => self.as_tensor().cloned().map(DeviceTensor::from),
        }
    }

    pub fn into_tensor(self) -> Result<Tensor> {
        match self {
            Self::Tensor(tensor) => Ok(tensor),
            _ => Err(invalid!("expected a tensor, but got {self}")),
        }
    }

    pub fn as_list(&self) -> Result<&Arc<List>> {
        match self {
            Self::List(list) => Ok(list),
            _ => Err(invalid!("expected a tensor list, but got {self}")),
        }
    }

    /// What a handle refers to, if that is a `T`.
    pub fn as_resource<T: Any + Send + Sync>(&self) -> Option<Arc<T>> {
        match self {
            Self::Resource(resource) => resource.downcast(),
            _ => None,
        }
    }

    pub fn data_type(&self) -> DataType {
        match self {
            Self::Tensor(tensor) => tensor.dtype().into(),
            Self::List(_) | Self::Optional(_) | Self::Variant(_) => DataType::Variant,
            Self::Resource(_) => DataType::Resource,
            Self::OnDevice(tensor) => tensor.shape().dtype().into(),
        }
    }
}

impl From<Tensor> for Value {
    fn from(tensor: Tensor) -> Self {
        Self::Tensor(tensor)
    }
}

/// One in the host's memory becomes a plain tensor.
impl From<DeviceTensor> for Value {
    #[inline]
    fn from(tensor: DeviceTensor) -> Self {
        tensor.into_host_memory().map_or_else(|tensor| Self::OnDevice(Box::new(tensor)), Self::Tensor)
    }
}

impl From<List> for Value {
    fn from(list: List) -> Self {
        Self::List(Arc::new(list))
    }
}

impl From<Resource> for Value {
    fn from(resource: Resource) -> Self {
        Self::Resource(resource)
    }
}

/// The type and shape, as errors show them.
impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Tensor(tensor) => tensor.shape().fmt(f),
            Self::List(list) => {
                write!(f, "list of {} {}{}", list.items.len(), list.dtype, list.element_shape)
            }
            Self::OnDevice(tensor) => tensor.shape().fmt(f),
            Self::Optional(_) => f.write_str("optional"),
            Self::Variant(_) | Self::Resource(_) => self.data_type().fmt(f),
        }
    }
}

/// Adds the node and its inputs' shapes to an error, unless it already names a node nested in this one.
pub fn blame(error: Error, node: &Node, inputs: impl IntoIterator<Item = String>) -> Error {
    const SHOWN: usize = 12;
    if error.has_note("node") {
        return error;
    }
    let described = inputs.into_iter().take(SHOWN + 1).enumerate().map(|(position, input)| {
        match node.input_arg(position) {
            _ if position == SHOWN => "...".to_owned(),
            Some(arg) => format!("{} {input}", arg.name),
            None => input,
        }
    });
    let described: Vec<_> = described.collect();
    let error = error.note("node", node);
    if described.is_empty() { error } else { error.note("inputs", described.join(", ")) }
}
