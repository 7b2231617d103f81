//! `TF_Tensor`: a type, a shape, and memory that other tensors may share.

mod memory;

use std::ffi::{c_int, c_void};
use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use smallvec::SmallVec;
use tensorkiln::DType;
use tensorkiln::unstable::arrays::DTypeExt;
use tensorkiln::unstable::errors::ensure;
use tensorkiln::unstable::foreign::borrow;
use tensorkiln::unstable::graphs::{DataType, dtype_numbered, number_of};
use tensorkiln::unstable::protos::TensorProto;

use crate::abi::{array, at};
use crate::buffer::Buffer;
use crate::status::{Outcome, Result, failure, report};
use crate::tstring::TString;
use memory::{ALIGNMENT, Deallocator, Memory};

/// The types that a tensor can hold, by their numbers. Each call looks up those of its feeds and fetches.
static DTYPES: LazyLock<[Option<DType>; 64]> =
    LazyLock::new(|| std::array::from_fn(|number| dtype_numbered(number as c_int).ok()));

pub struct Tensor {
    dtype: c_int,
    dims: SmallVec<[i64; 6]>,
    memory: Arc<Memory>,
}

impl Tensor {
    /// Absent if a size is negative or the memory is too small.
    fn new(dtype: c_int, dims: &[i64], memory: Memory) -> Option<Box<Self>> {
        let fits = element_count(dims)?.checked_mul(TF_DataTypeSize(dtype))? <= memory.length;
        fits.then(|| Box::new(Self { dtype, dims: dims.into(), memory: Arc::new(memory) }))
    }

    pub fn of(value: tensorkiln::Tensor) -> Result<Box<Self>> {
        let known = DTYPES.iter().position(|&dtype| dtype == Some(value.dtype()));
        let dtype = known.map_or_else(|| number_of(value.dtype()), |number| number as c_int);
        let dims = value.shape().iter().map(|&size| size as i64).collect();
        Ok(Box::new(Self { dtype, dims, memory: Arc::new(Memory::of(value)?) }))
    }

    pub fn from_proto(encoded: Bytes) -> Result<Box<Self>> {
        let unpacked = TensorProto::new(encoded).unpack();
        Self::of(unpacked.map_err(|error| failure!(InvalidArgument, "{error}"))?)
    }

    /// The tensor as a call takes it. Numbers are not copied.
    pub fn value(&self) -> Result<tensorkiln::Tensor> {
        let dtype =
            at(&*DTYPES, self.dtype).copied().flatten().map_or_else(|| dtype_numbered(self.dtype), Ok)?;
        let size = if dtype == DType::String { size_of::<TString>() } else { dtype.size() };
        let Memory { data, length, .. } = *self.memory;
        let Some(count) = element_count(&self.dims).filter(|&count| count <= length / size) else {
            let dims = &self.dims;
            return Err(failure!(
                InvalidArgument,
                "a {dtype} tensor of shape {dims:?} has only {length} bytes"
            ));
        };
        ensure!(count == 0 || !data.is_null(), "a tensor's data is null");
        let shape: SmallVec<[usize; 6]> = self.dims.iter().map(|&size| size as usize).collect();
        if dtype == DType::String {
            ensure!(data.cast::<TString>().is_aligned(), "a tensor's strings are not aligned");
            // SAFETY: the memory holds that many, and the header has the program initialise them.
            let strings = unsafe { array(data.cast::<TString>(), count) };
            return Ok(tensorkiln::Tensor::from_strings(&shape, strings.iter().map(TString::text))?);
        }
        // SAFETY: the memory is large enough and lives as long as the clone, and is not written during a call.
        Ok(unsafe { borrow(dtype, &shape, data, Box::new(self.memory.clone())) }?)
    }
}

fn element_count(dims: &[i64]) -> Option<usize> {
    dims.iter().try_fold(1usize, |count, &size| count.checked_mul(size.try_into().ok()?))
}

/// Zero for a type whose elements are not plain bytes.
#[unsafe(no_mangle)]
extern "C" fn TF_DataTypeSize(dtype: c_int) -> usize {
    match at(&*DTYPES, dtype) {
        None | Some(Some(DType::String)) => 0,
        Some(Some(dtype)) => dtype.size(),
        // The narrow floats and integers take a byte each.
        Some(None) => {
            let name = DataType::from_number(dtype).long_name();
            usize::from(name.contains("float") || name.contains("int"))
        }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn TF_NewTensor(
    dtype: c_int,
    dims: *const i64,
    rank: c_int,
    data: *mut u8,
    length: usize,
    deallocator: Option<Deallocator>,
    argument: *mut c_void,
) -> Option<Box<Tensor>> {
    // SAFETY: the header's promise.
    let (dims, mut memory) =
        unsafe { (array(dims, rank), Memory::lent(data, length, deallocator, argument)) };
    // TensorFlow copies such memory and gives it back at once, so programs that reuse it then have always worked.
    if !memory.is_aligned() && TF_DataTypeSize(dtype) > 0 {
        memory = Memory::copy_of(memory.bytes()).ok()?;
    }
    Tensor::new(dtype, dims, memory)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn TF_AllocateTensor(
    dtype: c_int,
    dims: *const i64,
    rank: c_int,
    length: usize,
) -> Option<Box<Tensor>> {
    // SAFETY: the header's promise.
    Tensor::new(dtype, unsafe { array(dims, rank) }, Memory::zeroed(length).ok()?)
}

#[unsafe(no_mangle)]
extern "C" fn TF_DeleteTensor(_: Option<Box<Tensor>>) {}

#[unsafe(no_mangle)]
extern "C" fn TF_TensorMaybeMove(tensor: &mut Tensor) -> Option<&mut Tensor> {
    (Arc::strong_count(&tensor.memory) == 1 && !tensor.memory.is_lent()).then_some(tensor)
}

#[unsafe(no_mangle)]
extern "C" fn TF_TensorType(tensor: &Tensor) -> c_int {
    tensor.dtype
}

#[unsafe(no_mangle)]
extern "C" fn TF_NumDims(tensor: &Tensor) -> c_int {
    tensor.dims.len() as c_int
}

#[unsafe(no_mangle)]
extern "C" fn TF_Dim(tensor: &Tensor, axis: c_int) -> i64 {
    at(&tensor.dims, axis).copied().unwrap_or(-1)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn TF_SetShape(tensor: &mut Tensor, dims: *const i64, rank: c_int) {
    // SAFETY: the header's promise.
    tensor.dims = unsafe { array(dims, rank) }.into();
}

#[unsafe(no_mangle)]
extern "C" fn TF_TensorElementCount(tensor: &Tensor) -> i64 {
    element_count(&tensor.dims).map_or(-1, |count| count as i64)
}

#[unsafe(no_mangle)]
extern "C" fn TF_TensorByteSize(tensor: &Tensor) -> usize {
    tensor.memory.length
}

#[unsafe(no_mangle)]
extern "C" fn TF_TensorData(tensor: &Tensor) -> *mut u8 {
    tensor.memory.data
}

#[unsafe(no_mangle)]
extern "C" fn TF_TensorIsAligned(tensor: &Tensor) -> bool {
    tensor.memory.is_aligned()
}

#[unsafe(no_mangle)]
extern "C" fn TF_TensorDefaultAlignment() -> usize {
    ALIGNMENT
}

#[unsafe(no_mangle)]
unsafe extern "C" fn TF_TensorBitcastFrom(
    from: *const Tensor,
    dtype: c_int,
    to: *mut Tensor,
    dims: *const i64,
    rank: c_int,
    status: Outcome,
) {
    let bytes = |dtype, dims: &[i64]| {
        element_count(dims)?.checked_mul(Some(TF_DataTypeSize(dtype)).filter(|&size| size > 0)?)
    };
    report(status, || {
        // SAFETY: the header's promise.
        let (from, dims) = unsafe { (&*from, array(dims, rank)) };
        ensure!(
            bytes(dtype, dims).is_some_and(|wanted| bytes(from.dtype, &from.dims) == Some(wanted)),
            "{}{:?} cannot be read as {}{dims:?}",
            DataType::from_number(from.dtype),
            from.dims,
            DataType::from_number(dtype)
        );
        let cast = Tensor { dtype, dims: dims.into(), memory: from.memory.clone() };
        // SAFETY: the header's promise. The two may be one tensor, and `from` is not used again.
        unsafe { *to = cast };
        Ok(())
    });
}

#[unsafe(no_mangle)]
extern "C" fn TF_TensorFromProto(proto: &Buffer, to: &mut Tensor, status: Outcome) {
    if let Some(tensor) = report(status, || Tensor::from_proto(Bytes::copy_from_slice(proto.bytes()))) {
        *to = *tensor;
    }
}
