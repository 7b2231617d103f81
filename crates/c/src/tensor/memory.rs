//! The bytes behind a `TF_Tensor`, which C may read and write at will.

use std::ffi::c_void;

use tensorkiln::unstable::arrays::TensorExt;
use tensorkiln::unstable::errors::internal;
use tensorkiln::unstable::foreign::exclusive_address;
use tensorkiln::{DType, Result, Tensor};

use crate::abi::array;
use crate::tstring::TString;

/// TensorFlow's tensors all have this, and programs use aligned loads on them.
pub const ALIGNMENT: usize = 64;

pub type Deallocator = unsafe extern "C" fn(data: *mut u8, length: usize, argument: *mut c_void);

pub struct Memory {
    pub data: *mut u8,
    pub length: usize,
    owner: Owner,
}

enum Owner {
    Caller(Option<Deallocator>, *mut c_void),
    /// Nothing else holds the tensor, and it is only ever dropped.
    Library(#[expect(dead_code, reason = "held for its drop")] Tensor),
    /// Likewise, and the bytes are strings of our own making.
    Strings(#[expect(dead_code, reason = "held for its drop")] Tensor),
}

// SAFETY: as in TensorFlow, a tensor belongs to no thread, and a deallocator may be called on any.
unsafe impl Send for Memory {}
// SAFETY: shared access only hands out the address.
unsafe impl Sync for Memory {}

impl Memory {
    pub fn zeroed(length: usize) -> Result<Self> {
        let (data, block) = allocate(length)?;
        Ok(Self { data, length, owner: Owner::Library(block) })
    }

    /// # Safety
    /// `data` points to `length` bytes until the deallocator is called, with `argument`.
    pub unsafe fn lent(
        data: *mut u8,
        length: usize,
        deallocator: Option<Deallocator>,
        argument: *mut c_void,
    ) -> Self {
        Self { data, length, owner: Owner::Caller(deallocator, argument) }
    }

    pub fn copy_of(bytes: &[u8]) -> Result<Self> {
        let copy = Self::zeroed(bytes.len())?;
        // SAFETY: the block is new, and of this length.
        unsafe { copy.data.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
        Ok(copy)
    }

    /// Takes over a tensor's memory if it can, and otherwise copies it.
    pub fn of(mut tensor: Tensor) -> Result<Self> {
        if tensor.dtype() == DType::String {
            let length = tensor.len() * size_of::<TString>();
            let (data, block) = allocate(length)?;
            for (index, text) in tensor.strings()?.enumerate() {
                // SAFETY: the block is new, aligned, and has room for each.
                unsafe { data.cast::<TString>().add(index).write(TString::new(text)) };
            }
            return Ok(Self { data, length, owner: Owner::Strings(block) });
        }
        let length = tensor.as_bytes()?.len();
        match exclusive_address(&mut tensor)
            .filter(|data| length > 0 && data.addr().is_multiple_of(ALIGNMENT))
        {
            Some(data) => Ok(Self { data, length, owner: Owner::Library(tensor) }),
            None => Self::copy_of(tensor.as_bytes()?),
        }
    }

    pub fn bytes(&self) -> &[u8] {
        // SAFETY: the owner keeps them, and a program does not write a tensor that it has passed to a running call.
        unsafe { array(self.data, self.length) }
    }

    pub fn is_aligned(&self) -> bool {
        self.data.addr().is_multiple_of(ALIGNMENT)
    }

    pub fn is_lent(&self) -> bool {
        matches!(self.owner, Owner::Caller(..))
    }
}

fn allocate(length: usize) -> Result<(*mut u8, Tensor)> {
    // Bindings make slices of an empty tensor's address too, so it has a real one.
    let mut block = Tensor::zeros(DType::U8, &[length.max(1)])?;
    Ok((exclusive_address(&mut block).ok_or_else(|| internal!("a new tensor is shared"))?, block))
}

impl Drop for Memory {
    fn drop(&mut self) {
        match self.owner {
            // SAFETY: the promise made to `lent`.
            Owner::Caller(Some(deallocate), argument) => unsafe {
                deallocate(self.data, self.length, argument)
            },
            Owner::Strings(_) => {
                for index in 0..self.length / size_of::<TString>() {
                    // SAFETY: `of` wrote that many, and whatever C does to a string leaves it valid.
                    unsafe { (*self.data.cast::<TString>().add(index)).clear() };
                }
            }
            Owner::Caller(None, _) | Owner::Library(_) => {}
        }
    }
}
