//! Constants in the layouts that kernels read, shared by every executable that uses them.

use std::ops::Range;
use std::sync::Arc;

use tensorkiln_codegen::{Strided, Walk};
use tensorkiln_error::Result;
use tensorkiln_limits::Charge;
use tensorkiln_tensor::Tensor;

use crate::memory::Pages;
use crate::pool::Pool;
use crate::setup::Setup;
use crate::stored::{Staging, for_each_piece};
use crate::weak_cache::WeakCache;
use crate::workspace::{Address, Workspace};

/// Names an arrangement of a matrix's elements.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Layout {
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
    memory: Pages,
    _charge: Charge,
    /// Keeps its address, by which this is found, from being used again.
    _source: Constant,
}

/// An operand that is a constant, perhaps still in storage.
#[derive(Clone)]
pub(super) struct Constant {
    tensor: Tensor,
    /// The bytes that the operand reaches, and where it starts.
    reach: Range<usize>,
    start: usize,
}

impl Constant {
    pub fn of(setup: &Setup, operand: &Strided) -> Option<Self> {
        let ((tensor, offset), (low, high)) = (setup.constant(operand.buffer)?, operand.reach());
        let place = |element: usize| offset + element * operand.dtype.size();
        let reach = place(low as usize)..place(high as usize + 1);
        Some(Self { tensor: tensor.clone(), reach, start: place(operand.offset) })
    }

    /// Tells it from every other, for as long as it lives.
    pub fn identity(&self) -> usize {
        self.tensor.as_ptr().addr() + self.start
    }

    /// For packing it into `target`, until `staging` is used again.
    pub fn packing(&self, target: &Pages, staging: &mut Staging, pool: &Pool) -> Result<Packing> {
        let source = staging.stage(&self.tensor, self.reach.clone(), pool)?.wrapping_add(self.start);
        Ok(Packing { source, target: target.as_ptr().expose_provenance() })
    }

    /// As [`Self::packing`], for tasks that each read only a range of the operand's bytes, counted from its start.
    /// Where those mostly overlap, the whole is read once instead.
    pub fn in_pieces(
        &self,
        target: &Pages,
        pieces: &[Range<isize>],
        setup: &mut Setup,
        pack: impl Fn(usize, Packing) + Sync,
    ) -> Result<()> {
        if pieces.iter().map(Range::len).sum::<usize>() > 2 * self.reach.len() {
            let packing = self.packing(target, &mut setup.staging, setup.pool)?;
            setup.pool.run(pieces.len(), &|piece, _| pack(piece, packing));
            return Ok(());
        }
        let within = |piece: &Range<isize>| {
            self.start.wrapping_add_signed(piece.start)..self.start.wrapping_add_signed(piece.end)
        };
        let target = target.as_ptr().expose_provenance();
        for_each_piece(
            &self.tensor,
            &Vec::from_iter(pieces.iter().map(within)),
            setup.pool,
            |piece, source| pack(piece, Packing { source: source.wrapping_add(self.start), target }),
        )
    }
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
    pub fn source<T>(self) -> *const T {
        std::ptr::with_exposed_provenance(self.source)
    }

    pub fn target<T>(self) -> *mut T {
        std::ptr::with_exposed_provenance_mut(self.target)
    }
}

impl Weights {
    /// If the operand is a constant, `pack` is to fill so many `bytes` from it, unless that has been done before.
    pub fn new(
        setup: &mut Setup,
        operand: &Strided,
        layout: Layout,
        bytes: usize,
        pack: impl FnOnce(&Constant, &Pages, &mut Setup) -> Result<()>,
    ) -> Result<Self> {
        static PACKED: WeakCache<(usize, Layout), Packed> = WeakCache::new();
        let Some(constant) = Constant::of(setup, operand) else {
            return Ok(Self::Unpacked(setup.address(operand.buffer, operand.offset * operand.dtype.size())));
        };
        let key = (constant.identity(), layout);
        let make = |_: &_| {
            let (_charge, memory) = (setup.budget.charge(bytes)?, Pages::new(bytes)?);
            pack(&constant, &memory, setup)?;
            Ok(Packed { memory, _charge, _source: constant })
        };
        PACKED.get_or_make(key, make).map(Self::Packed)
    }

    /// The packed elements from `start` on; or else `pack` puts them in `scratch`, given the operand.
    #[inline]
    pub fn get<Source, Weight>(
        &self,
        workspace: &Workspace,
        start: usize,
        scratch: *mut Weight,
        pack: impl FnOnce(*const Source, *mut Weight),
    ) -> *const Weight {
        match self {
            Self::Packed(packed) => packed.memory.as_ptr().cast::<Weight>().wrapping_add(start),
            Self::Unpacked(address) => {
                pack(workspace.at(*address), scratch);
                scratch
            }
        }
    }

    pub fn is_packed(&self) -> bool {
        matches!(self, Self::Packed(_))
    }
}
