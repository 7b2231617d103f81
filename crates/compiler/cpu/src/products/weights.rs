//! Constants in the layouts that kernels read, shared by every executable that uses them.

use std::sync::Arc;

use tensorkiln_codegen::{Strided, Walk};
use tensorkiln_error::Result;
use tensorkiln_tensor::Tensor;

use crate::compiler::Compiler;
use crate::frame::{Address, Frame};
use crate::memory::Block;
use crate::weak_cache::WeakCache;

/// Names an arrangement of a matrix's elements.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Layout {
    algorithm: &'static str,
    walks: Vec<Walk>,
    /// Whatever else the arrangement depends on.
    numbers: Vec<usize>,
}

impl Layout {
    pub fn new(algorithm: &'static str, walks: Vec<Walk>, numbers: Vec<usize>) -> Self {
        Self { algorithm, walks, numbers }
    }
}

pub(super) struct Packed {
    memory: Block,
    /// Keeps its address, by which this is found, from being used again.
    _source: Tensor,
}

/// An operand that a kernel needs rearranged.
pub(super) enum Weights {
    Packed(Arc<Packed>),
    /// Only known at run time, so each task rearranges the part that it needs.
    Unpacked(Address),
}

/// Addresses for the threads that pack.
#[derive(Clone, Copy)]
pub(super) struct Packing {
    source: usize,
    target: usize,
}

impl Packing {
    pub fn source(self) -> *const f32 {
        std::ptr::with_exposed_provenance(self.source)
    }

    pub fn target(self) -> *mut f32 {
        std::ptr::with_exposed_provenance_mut(self.target)
    }
}

impl Weights {
    /// If the operand is a constant, `pack` is to fill `floats` elements from it, unless that has been done before.
    pub fn new(
        compiler: &mut Compiler,
        operand: &Strided,
        layout: Layout,
        floats: usize,
        pack: impl FnOnce(Packing),
    ) -> Result<Self> {
        static PACKED: WeakCache<(usize, Layout), Packed> = WeakCache::new();
        let bytes_in = operand.offset * size_of::<f32>();
        let Some((tensor, offset)) = compiler.constant(operand.buffer) else {
            return Ok(Self::Unpacked(compiler.address(operand.buffer, bytes_in)));
        };
        let pool = compiler.pool();
        let make = |_: &_| {
            let memory = Block::new(floats.saturating_mul(size_of::<f32>()))?;
            let ((low, high), place) =
                (operand.reach(), |element: isize| offset + element as usize * size_of::<f32>());
            let start = compiler.staging.stage(tensor, place(low)..place(high + 1), pool)?;
            pack(Packing {
                source: start.wrapping_add(offset + bytes_in),
                target: memory.as_ptr().expose_provenance(),
            });
            Ok(Packed { memory, _source: tensor.clone() })
        };
        PACKED.get_or_make((tensor.as_ptr().addr() + offset + bytes_in, layout), make).map(Self::Packed)
    }

    /// The packed elements from `start` on; or else `pack` puts them in `scratch`, given the operand.
    #[inline]
    pub fn get(
        &self,
        frame: &Frame,
        start: usize,
        scratch: *mut f32,
        pack: impl FnOnce(*const f32, *mut f32),
    ) -> *const f32 {
        match self {
            Self::Packed(packed) => packed.memory.as_ptr().cast::<f32>().wrapping_add(start),
            Self::Unpacked(address) => {
                pack(frame.at(*address), scratch);
                scratch
            }
        }
    }

    pub fn is_packed(&self) -> bool {
        matches!(self, Self::Packed(_))
    }
}
