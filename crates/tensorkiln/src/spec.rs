use std::fmt;

use tensorkiln_error::{Result, ensure};
use tensorkiln_graph::{DataType, Literal, PartialShape, TensorInfo};

use crate::convert::convert;
use crate::{DType, DeviceTensor, Tensor};

/// What a signature declares of one input or output. It prints as `images f32[?, 8, 8]`.
#[derive(Clone, Debug)]
pub struct TensorSpec(pub(crate) TensorInfo);

impl TensorSpec {
    /// The name in the signature.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// The type of the elements, unless it is one that a [`Tensor`] cannot hold.
    pub fn dtype(&self) -> Option<DType> {
        self.0.dtype.dtype().ok().map(DType::from_internal)
    }

    /// The size of each axis, `None` where any size will do; or `None` if any rank will do.
    pub fn shape(&self) -> Option<&[Option<usize>]> {
        self.0.shape.dims()
    }

    /// The value of an input that a call leaves out.
    pub(crate) fn default(&self) -> Option<Result<tensorkiln_tensor::Tensor>> {
        self.0.default.as_ref().map(Literal::tensor)
    }

    /// As [`Self::accept`]. Only an input that needs converting leaves its device for that.
    pub(crate) fn accept_on_device(
        &self,
        DeviceTensor(tensor): DeviceTensor,
    ) -> Result<tensorkiln_device::DeviceTensor> {
        if self.0.dtype == tensor.shape().dtype().into() && self.0.shape.accepts(tensor.shape().dims()) {
            return Ok(tensor);
        }
        tensorkiln_device::DeviceTensor::from(self.accept(Tensor(tensor.download()?))?)
            .moved_to(tensor.device())
    }

    /// Checks an input's shape and gives it the declared type.
    pub(crate) fn accept(&self, Tensor(tensor): Tensor) -> Result<tensorkiln_tensor::Tensor> {
        let (name, shape) = (self.name(), &self.0.shape);
        ensure!(
            shape.accepts(tensor.dims()),
            "input {name:?} must have shape {shape}, but has {}",
            PartialShape::known(tensor.dims())
        );
        match self.0.dtype {
            DataType::Tensor(dtype) => {
                convert(tensor, dtype).map_err(|error| error.context(format_args!("input {name:?}")))
            }
            _ => Ok(tensor),
        }
    }
}

impl fmt::Display for TensorSpec {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}
