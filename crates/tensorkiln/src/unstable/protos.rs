//! TensorFlow's protocol buffers: tensors, the schema, the text format, and the checksum of TFRecord files.

use bytes::Bytes;
use tensorkiln_error::Result;
use tensorkiln_graph::{Literal, encode_tensor, encode_tensor_typed};
pub use tensorkiln_graph::{checksum, message_type, text_to_binary};

use crate::Tensor;

/// A serialised `TensorProto`. Its values repeat to fill its shape, so the tensor may be far larger than it.
#[derive(Clone)]
pub struct TensorProto(Literal);

impl TensorProto {
    /// Nothing is read yet.
    pub fn new(encoded: Bytes) -> Self {
        Self(Literal::from_proto(encoded))
    }

    /// The memory that the elements would take, without the text of strings.
    pub fn unpacked_bytes(&self) -> Result<usize> {
        Ok(self.0.shape()?.byte_size())
    }

    /// The tensor that it stands for.
    pub fn unpack(&self) -> Result<Tensor> {
        self.0.tensor().map(Tensor)
    }

    /// Serialises a tensor, with its elements in `tensor_content` or else in the field for their type.
    pub fn encode(tensor: &Tensor, as_tensor_content: bool) -> Result<Vec<u8>> {
        if as_tensor_content { encode_tensor(&tensor.0) } else { encode_tensor_typed(&tensor.0) }
    }
}
