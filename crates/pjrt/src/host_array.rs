//! Copies between buffers and the caller's memory.
#![allow(unsafe_code)]

use std::ffi::c_int;
use std::iter::zip;

use tensorkiln_error::{Result, ensure, invalid, unsupported};
use tensorkiln_tensor::{DType, Dims, Shape, Tensor};

use crate::abi::{Elements, Handle, List, Opaque, Out, Versioned};
use crate::buffer::{ArrayType, Buffer};
use crate::element::ElementType;
use crate::status::Event;

/// The start of a `PJRT_Buffer_MemoryLayout`: the axes, from the one whose elements are neighbours.
type Layout = Versioned<Versioned<List<i64>>>;

fn ensure_row_major(layout: Option<&Layout>) -> Result<()> {
    match layout.is_none_or(|layout| layout.fields().fields().get().is_sorted_by(|a, b| a > b)) {
        true => Ok(()),
        false => Err(unsupported!("Tensorkiln's arrays are always in row-major order")),
    }
}

#[repr(C)]
pub(crate) struct FromHost<'a> {
    client: Opaque,
    data: *const u8,
    element: ElementType,
    dims: List<i64>,
    /// Empty for an array in row-major order.
    byte_strides: List<i64>,
    semantics: c_int,
    device: Opaque,
    memory: Opaque,
    layout: Option<&'a Layout>,
    done_with_data: Out<Handle<Event>>,
    buffer: Out<Handle<Buffer>>,
}

/// Always copies, even where the caller allows sharing: NumPy's array may be written later, and JAX's must not change.
pub(crate) fn from_host(request: &mut FromHost) -> Result<()> {
    ensure_row_major(request.layout)?;
    let (element, dims, strides) = (request.element, request.dims.get(), request.byte_strides.get());
    let sizes: Result<Dims, _> = dims.iter().map(|&size| usize::try_from(size)).collect();
    let shape = element.stored(&sizes.map_err(|_| invalid!("an array cannot have the sizes {dims:?}"))?)?;
    ensure!(strides.is_empty() || strides.len() == dims.len(), "{shape} cannot have the strides {strides:?}");
    // SAFETY: the caller's array has that shape and those strides.
    let tensor = unsafe { gather(shape, request.data, strides) }?;
    request.buffer.write(Buffer::handle(ArrayType { element, dims: dims.into() }, Ok(tensor)));
    request.done_with_data.write(Event::success());
    Ok(())
}

/// # Safety
/// Every element that `byte_strides` lead to from `data` can be read.
unsafe fn gather(shape: Shape, data: *const u8, byte_strides: &[i64]) -> Result<Tensor> {
    if shape.is_empty() {
        return Tensor::zeros(shape);
    }
    let mut axes: Vec<_> = zip(shape.dims().iter().copied(), byte_strides.iter().copied()).collect();
    let mut run = if axes.is_empty() { shape.byte_size() } else { shape.dtype().size() };
    while let Some((size, _)) = axes.pop_if(|&mut (size, stride)| size == 1 || stride == run as i64) {
        run *= size;
    }
    // SAFETY: the runs fill the bytes, and the caller promised that they can be read.
    let bytes = unsafe {
        let bytes = Tensor::uninitialized(Shape::new(DType::U8, &[shape.byte_size()])?)?;
        copy_runs(data, bytes.as_ptr().cast_mut(), &axes, run);
        bytes
    };
    bytes.reinterpreted(shape)
}

/// Gives the end of what it wrote.
unsafe fn copy_runs(from: *const u8, mut to: *mut u8, axes: &[(usize, i64)], run: usize) -> *mut u8 {
    // SAFETY: as for `gather`, and `to` has room for all the runs.
    unsafe {
        let Some((&(size, stride), inner)) = axes.split_first() else {
            to.copy_from_nonoverlapping(from, run);
            return to.add(run);
        };
        for index in 0..size as isize {
            let from = from.offset(index * stride as isize);
            // Single elements, as in a transposed array, are too short for a call of `memcpy` each.
            to = match (inner, run) {
                ([], 4) => copy_run::<4>(from, to),
                ([], 8) => copy_run::<8>(from, to),
                _ => copy_runs(from, to, inner, run),
            };
        }
        to
    }
}

unsafe fn copy_run<const BYTES: usize>(from: *const u8, to: *mut u8) -> *mut u8 {
    // SAFETY: as for `copy_runs`.
    unsafe {
        to.copy_from_nonoverlapping(from, BYTES);
        to.add(BYTES)
    }
}

#[repr(C)]
pub(crate) struct ToHost<'a> {
    source: Handle<Buffer>,
    layout: Option<&'a Layout>,
    /// Null to ask for the size.
    destination: Elements<u8>,
    size: usize,
    done: Out<Handle<Event>>,
}

pub(crate) fn to_host(request: &mut ToHost) -> Result<()> {
    ensure_row_major(request.layout)?;
    let tensor = request.source.get()?.tensor()?;
    let bytes = tensor.as_bytes()?;
    if request.destination.as_ptr().is_null() {
        request.size = bytes.len();
    } else {
        ensure!(request.size >= bytes.len(), "{} does not fit in {} bytes", tensor.shape(), request.size);
        // SAFETY: the destination is the caller's, and has at least that size.
        unsafe { request.destination.room(bytes.len()) }.write_copy_of_slice(bytes);
    }
    request.done.write(Event::success());
    Ok(())
}
