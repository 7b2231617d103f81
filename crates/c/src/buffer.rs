//! `TF_Buffer`: bytes, mostly a serialised protocol buffer. Programs read and write its fields.

use std::ffi::c_void;

use crate::abi::array;
use crate::status::{Result, failure};

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Buffer {
    data: *mut c_void,
    length: usize,
    deallocator: Option<unsafe extern "C" fn(*mut c_void, usize)>,
}

impl Buffer {
    pub fn holding(bytes: &[u8]) -> Result<Box<Self>> {
        let mut buffer = Box::<Self>::default();
        buffer.set(bytes).map(|()| buffer)
    }

    pub fn bytes(&self) -> &[u8] {
        // SAFETY: that is what the two fields mean.
        unsafe { array(self.data.cast(), self.length) }
    }

    pub fn check_empty(&self) -> Result<()> {
        match self.data.is_null() {
            true => Ok(()),
            false => Err(failure!(InvalidArgument, "a TF_Buffer that is to be filled must be empty")),
        }
    }

    /// The copy comes from `malloc`, as in TensorFlow, since some programs take it over and free it themselves.
    pub fn set(&mut self, bytes: &[u8]) -> Result<()> {
        unsafe extern "C" fn free(data: *mut c_void, _: usize) {
            // SAFETY: a buffer's deallocator is called once, on its data.
            unsafe { libc::free(data) }
        }
        self.check_empty()?;
        // SAFETY: any size may be asked for.
        let data = unsafe { libc::malloc(bytes.len().max(1)) };
        if data.is_null() {
            return Err(failure!(ResourceExhausted, "cannot allocate {} bytes", bytes.len()));
        }
        // SAFETY: the block is new, and large enough.
        unsafe { data.cast::<u8>().copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
        *self = Self { data, length: bytes.len(), deallocator: Some(free) };
        Ok(())
    }
}

#[unsafe(no_mangle)]
extern "C" fn TF_NewBuffer() -> Box<Buffer> {
    Box::default()
}

#[unsafe(no_mangle)]
unsafe extern "C" fn TF_NewBufferFromString(bytes: *const u8, length: usize) -> Option<Box<Buffer>> {
    // SAFETY: the header's promise.
    Buffer::holding(unsafe { array(bytes, length) }).ok()
}

#[unsafe(no_mangle)]
extern "C" fn TF_GetBuffer(buffer: &Buffer) -> Buffer {
    *buffer
}

#[unsafe(no_mangle)]
extern "C" fn TF_DeleteBuffer(buffer: Option<Box<Buffer>>) {
    if let Some(&Buffer { data, length, deallocator: Some(deallocate) }) = buffer.as_deref() {
        // SAFETY: that is what the field is for.
        unsafe { deallocate(data, length) };
    }
}
