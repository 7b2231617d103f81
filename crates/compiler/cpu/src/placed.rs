//! An array of a call's memory, lent to code that takes tensors.
#![allow(unsafe_code)]

use std::slice;

use tensorkiln_error::Result;
use tensorkiln_tensor::{Shape, Tensor};

use crate::workspace::{Address, Workspace};

#[derive(Clone)]
pub(crate) struct Placed {
    pub address: Address,
    pub shape: Shape,
}

impl Placed {
    /// # Safety
    /// The array has been written, and the bytes are not used beyond the step.
    pub unsafe fn bytes<'a>(&self, workspace: &Workspace) -> &'a [u8] {
        // SAFETY: the caller's promise.
        unsafe { slice::from_raw_parts(workspace.at(self.address), self.shape.byte_size()) }
    }

    /// # Safety
    /// As for [`Self::bytes`].
    pub unsafe fn borrow(&self, workspace: &Workspace) -> Result<Tensor> {
        // SAFETY: the caller's promise.
        unsafe { Tensor::from_borrowed(self.shape.clone(), self.bytes(workspace), Box::new(())) }
    }
}
