//! Tensors stored in graphs (`TensorProto`).

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use bytes::Bytes;
use prost::Message;
use tensorkiln_error::{Error, Result, ensure, invalid};
use tensorkiln_limits::{Budget, Memo};
use tensorkiln_tensor::{ByteString, C64, C128, DType, Shape, Tensor, bf16, f16, with_element};

use crate::proto::{TensorHeader, TensorProto};
use crate::types::{shape_to_proto, stored_shape};
use crate::{DataType, Node};

/// A tensor in a graph, decoded on first use. Clones share the decoded elements.
#[derive(Clone)]
pub struct Literal(Arc<Inner>, Option<Arc<str>>);

struct Inner {
    /// Absent if the literal was made from a tensor.
    encoded: Option<Bytes>,
    /// Whether the encoded bytes outlive the tensor anyway, as a graph's do.
    is_stored: bool,
    decoded: Memo<Tensor>,
    splat: Memo<Option<Tensor>>,
}

impl Literal {
    /// From a serialised `TensorProto`, which is not looked at yet.
    pub fn from_proto(encoded: Bytes) -> Self {
        Self::new(encoded, false)
    }

    /// As [`Self::from_proto`], for a constant of a graph. A large one is deferred, so that packing it leaves no copy.
    pub(crate) fn stored(encoded: Bytes) -> Self {
        Self::new(encoded, true)
    }

    fn new(encoded: Bytes, is_stored: bool) -> Self {
        let inner =
            Inner { encoded: Some(encoded), is_stored, decoded: Memo::default(), splat: Memo::default() };
        Self(Arc::new(inner), None)
    }

    /// The same tensor, whose errors name the node that holds it, however far from there it is decoded.
    pub fn held_by(&self, node: &Node) -> Self {
        Self(self.0.clone(), Some(node.to_string().into()))
    }

    fn blame(&self, error: Error) -> Error {
        self.1.iter().fold(error, |error, node| error.note("node", node))
    }

    /// Does not read the elements.
    pub fn shape(&self) -> Result<Shape> {
        let Some(encoded) = &self.0.encoded else { return Ok(self.tensor()?.shape().clone()) };
        let header: TensorHeader = parse(encoded)?;
        stored_shape(header.dtype, header.shape.as_ref())
    }

    /// The scalar that fills the tensor, if it is stored as one repeated value. A few bytes can describe a huge
    /// tensor in that way, so ask this before [`Self::tensor`].
    pub fn splat(&self) -> Result<Option<Tensor>> {
        const LONGEST_WORTH_CHECKING: usize = 4096;
        let short = self.0.encoded.as_ref().filter(|encoded| encoded.len() <= LONGEST_WORTH_CHECKING);
        let Some(encoded) = short else { return Ok(None) };
        let find = || {
            let (shape, stored) = stored_elements(parse(encoded)?)?;
            let is_repeated = stored.len() <= 1 && shape.len() > 1;
            is_repeated.then(|| pad_with_last(stored, Shape::scalar(shape.dtype()))).transpose()
        };
        self.0.splat.get_or_make(find).cloned().map_err(|error| self.blame(error))
    }

    /// As [`Self::tensor`], for a call: a few stored bytes may stand for more memory than it has.
    pub fn tensor_within(&self, budget: &Budget) -> Result<Tensor> {
        if let Some(encoded) =
            self.0.encoded.as_ref().filter(|_| budget.limits_memory() && !self.0.decoded.is_made())
        {
            budget.admit(self.shape().map_or(0, |shape| shape.byte_size().saturating_sub(encoded.len())))?;
        }
        self.tensor()
    }

    /// Every element. Each call returns the same memory.
    pub fn tensor(&self) -> Result<Tensor> {
        let decode = || {
            let proto: TensorProto = parse(self.0.encoded.as_ref().expect("or it is decoded"))?;
            let shape = stored_shape(proto.dtype, proto.shape.as_ref())?;
            if self.0.is_stored && Tensor::can_defer(&shape) && proto.content.len() == shape.byte_size() {
                return Tensor::deferred(shape, proto.content);
            }
            let (shape, stored) = stored_elements(proto)?;
            pad_with_last(stored, shape)
        };
        self.0.decoded.get_or_make(decode).cloned().map_err(|error| self.blame(error))
    }
}

impl From<Tensor> for Literal {
    fn from(tensor: Tensor) -> Self {
        Self(
            Arc::new(Inner {
                encoded: None,
                is_stored: false,
                decoded: tensor.into(),
                splat: Memo::default(),
            }),
            None,
        )
    }
}

/// Equal literals hold equal tensors; the same tensor in two encodings may compare unequal.
impl PartialEq for Literal {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
            || (self.0.encoded == other.0.encoded
                && (self.0.encoded.is_some() || self.tensor() == other.tensor()))
    }
}

impl Eq for Literal {}

impl Hash for Literal {
    fn hash<H: Hasher>(&self, state: &mut H) {
        const PREFIX_BYTES: usize = 256;
        match &self.0.encoded {
            Some(encoded) => encoded.chunks(PREFIX_BYTES).next().hash(state),
            None => self.tensor().hash(state),
        }
    }
}

impl fmt::Debug for Literal {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.shape() {
            Ok(shape) => shape.fmt(f),
            Err(error) => write!(f, "<{}>", error.message()),
        }
    }
}

fn parse<M: Message + Default>(encoded: &Bytes) -> Result<M> {
    M::decode(encoded.clone()).map_err(|error| invalid!("cannot parse a TensorProto ({error})"))
}

/// The declared shape, and a vector of the elements that are spelled out.
fn stored_elements(proto: TensorProto) -> Result<(Shape, Tensor)> {
    let shape = stored_shape(proto.dtype, proto.shape.as_ref())?;
    let dtype = shape.dtype();
    let stored = match dtype.storage() {
        _ if shape.is_empty() => Tensor::zeros(shape.clone())?,
        DType::String if !proto.content.is_empty() => {
            Tensor::vector(unpack_strings(proto.content, shape.len())?)
        }
        _ if !proto.content.is_empty() => Tensor::from_bytes(shape.clone(), &proto.content)
            .map_err(|error| error.context("cannot parse a TensorProto"))?,
        DType::String => {
            Tensor::vector(proto.string_val.iter().map(|text| ByteString::from(&text[..])).collect())
        }
        DType::Bool => Tensor::vector(proto.bool_val),
        DType::F32 => Tensor::vector(proto.float_val),
        DType::F64 => Tensor::vector(proto.double_val),
        DType::I64 => Tensor::vector(proto.int64_val),
        DType::U32 => Tensor::vector(proto.uint32_val),
        DType::U64 => Tensor::vector(proto.uint64_val),
        DType::F16 => {
            Tensor::vector(proto.half_val.iter().map(|&bits| f16::from_bits(bits as u16)).collect())
        }
        DType::BF16 => {
            Tensor::vector(proto.half_val.iter().map(|&bits| bf16::from_bits(bits as u16)).collect())
        }
        DType::C64 => {
            Tensor::vector(proto.scomplex_val.chunks_exact(2).map(|z| C64::new(z[0], z[1])).collect())
        }
        DType::C128 => {
            Tensor::vector(proto.dcomplex_val.chunks_exact(2).map(|z| C128::new(z[0], z[1])).collect())
        }
        _ => {
            let values: Vec<i64> = proto.int_val.into_iter().map(i64::from).collect();
            Tensor::from_i64s(dtype, &[values.len()], &values)?
        }
    };
    Ok((shape, stored.reinterpreted(Shape::new(dtype, &[stored.len()])?)?))
}

/// Surplus elements are dropped; missing ones repeat the last, or are zero if there is none.
fn pad_with_last(stored: Tensor, shape: Shape) -> Result<Tensor> {
    if stored.len() >= shape.len() {
        return stored.rows(0..shape.len())?.reinterpreted(shape);
    }
    let mut tensor = Tensor::zeros(shape)?;
    with_element!(tensor.dtype(), T => {
        let given = stored.as_slice::<T>()?;
        if let Some(last) = given.last() {
            let (head, tail) = tensor.as_mut_slice::<T>()?.split_at_mut(given.len());
            head.clone_from_slice(given);
            tail.fill(Clone::clone(last));
        }
    });
    Ok(tensor)
}

/// Strings stored as all their lengths, then all their bytes.
fn unpack_strings(mut content: Bytes, count: usize) -> Result<Vec<ByteString>> {
    let lengths = read_lengths(&mut content, count)?;
    split_strings(&content, &lengths)
}

pub(crate) fn read_lengths(content: &mut Bytes, count: usize) -> Result<Vec<usize>> {
    ensure!(count <= content.len(), "{} bytes cannot hold {count} strings", content.len());
    let lengths = (0..count).map(|_| prost::decode_length_delimiter(&mut *content));
    lengths.collect::<Result<_, _>>().map_err(|_| invalid!("the lengths of stored strings are damaged"))
}

pub(crate) fn split_strings(content: &[u8], lengths: &[usize]) -> Result<Vec<ByteString>> {
    let total = lengths.iter().fold(0usize, |total, &length| total.saturating_add(length));
    ensure!(total == content.len(), "strings of {total} bytes in all are stored in {}", content.len());
    let (content, mut end) = (ByteString::from(content), 0);
    let next = |length: &usize| {
        end += length;
        content.slice(end - length..end)
    };
    Ok(lengths.iter().map(next).collect())
}

/// A serialised `TensorProto`, as `SerializeTensor` writes it.
pub fn encode_tensor(tensor: &Tensor) -> Result<Vec<u8>> {
    Ok(to_proto(tensor)?.encode_to_vec())
}

/// As [`encode_tensor`], but with strings in `tensor_content` too, as `SerializeSparse` writes them.
pub fn encode_tensor_packed(tensor: &Tensor) -> Result<Vec<u8>> {
    let mut proto = to_proto(tensor)?;
    if tensor.dtype() == DType::String {
        let (strings, mut content) = (std::mem::take(&mut proto.string_val), Vec::new());
        strings.iter().for_each(|text| prost::encoding::encode_varint(text.len() as u64, &mut content));
        content.extend(strings.iter().flatten());
        proto.content = content.into();
    }
    Ok(proto.encode_to_vec())
}

/// As [`encode_tensor`], but with the elements in the field for their type, such as `float_val`.
pub fn encode_tensor_typed(tensor: &Tensor) -> Result<Vec<u8>> {
    let mut proto = without_elements(tensor);
    let viewed_as =
        |dtype: DType| tensor.reinterpreted(Shape::new(dtype, &[tensor.shape().byte_size() / dtype.size()])?);
    let as_i32s = |tensor: &Tensor| Ok::<_, Error>(tensor.to_i64s()?.into_iter().map(|x| x as i32).collect());
    match tensor.dtype().storage() {
        DType::String => proto = to_proto(tensor)?,
        DType::Bool => proto.bool_val = tensor.as_slice()?.to_vec(),
        DType::F32 => proto.float_val = tensor.as_slice()?.to_vec(),
        DType::F64 => proto.double_val = tensor.as_slice()?.to_vec(),
        DType::I64 => proto.int64_val = tensor.as_slice()?.to_vec(),
        DType::U32 => proto.uint32_val = tensor.as_slice()?.to_vec(),
        DType::U64 => proto.uint64_val = tensor.as_slice()?.to_vec(),
        DType::F16 | DType::BF16 => proto.half_val = as_i32s(&viewed_as(DType::U16)?)?,
        DType::C64 => proto.scomplex_val = viewed_as(DType::F32)?.as_slice()?.to_vec(),
        DType::C128 => proto.dcomplex_val = viewed_as(DType::F64)?.as_slice()?.to_vec(),
        _ => proto.int_val = as_i32s(tensor)?,
    }
    Ok(proto.encode_to_vec())
}

fn without_elements(tensor: &Tensor) -> TensorProto {
    TensorProto {
        dtype: DataType::from(tensor.dtype()).number(),
        shape: Some(shape_to_proto(tensor.dims())),
        ..TensorProto::default()
    }
}

fn to_proto(tensor: &Tensor) -> Result<TensorProto> {
    let mut proto = without_elements(tensor);
    match tensor.dtype() {
        DType::String => {
            proto.string_val =
                tensor.as_slice::<ByteString>()?.iter().map(|text| Bytes::copy_from_slice(text)).collect()
        }
        _ => proto.content = Bytes::copy_from_slice(tensor.as_bytes()?),
    }
    Ok(proto)
}
