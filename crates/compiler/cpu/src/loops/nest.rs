//! Orders a kernel's loops, compiles the inner two, and walks the others.
#![allow(unsafe_code)]

use std::iter::zip;
use std::ops::Range;
use std::sync::Arc;

use smallvec::{SmallVec, smallvec};
use tensorkiln_codegen::{Access, Expr, LoopKernel, Node};
use tensorkiln_error::Result;
use tensorkiln_hlo::Op;
use tensorkiln_jit::{Generator, Motion, RowLoop, RowsCode};
use tensorkiln_tensor::Dims;

use super::tiles::TileEvaluator;
use crate::setup::Setup;
use crate::weak_cache::WeakCache;
use crate::workspace::{Address, Workspace};

/// A transposing loop takes this many columns at a time, so that the next row finds their cache lines again.
const TRANSPOSED_COLUMNS: usize = 32;

/// Fewer iterations than this do not pay for a call of the inner loops.
const MIN_INNER_ITERATIONS: usize = 256;

type Addresses = SmallVec<[usize; 16]>;

pub(crate) struct Nest {
    inner: Inner,
    streams: Vec<Address>,
    /// The kernel's loops, and after them one of a single iteration to stand for absent rows.
    extents: Dims,
    /// For each loop, each stream's step in bytes.
    strides: Vec<Vec<isize>>,
    outer: Dims,
    rows: usize,
    columns: usize,
    /// The strides of the rows and of the columns.
    inner_strides: Vec<isize>,
    column_block: usize,
    /// Sets what a reduction stores to its identity.
    start: Option<Box<Nest>>,
}

impl Nest {
    pub fn new(setup: &mut Setup, kernel: &LoopKernel) -> Result<Self> {
        Self::along(setup, kernel, kernel.vector_level(setup.isa.lanes()))
    }

    /// For runs that each take only so many iterations of the outermost loop.
    pub fn in_bands(setup: &mut Setup, kernel: &LoopKernel, iterations: usize) -> Result<Self> {
        let mut band = kernel.clone();
        band.extents[0] = iterations;
        Self::along(setup, kernel, band.vector_level(setup.isa.lanes()))
    }

    fn along(setup: &mut Setup, kernel: &LoopKernel, columns: usize) -> Result<Self> {
        let row_reduction = kernel.reduction.filter(|_| kernel.is_reduced(columns));
        let (mut body, mut accesses) = (kernel.body.clone(), kernel.loads.clone());
        if let (Some(reduction), None) = (kernel.reduction, row_reduction) {
            // Each column has a total of its own, which is kept in memory.
            let (result, dtype) = (body.len() - 1, kernel.store.dtype);
            body.push(Node { expr: Expr::Load(accesses.len()), dtype });
            body.push(Node {
                expr: Expr::Apply(Op::Binary(reduction.combiner()), smallvec![result + 1, result]),
                dtype,
            });
            accesses.push(kernel.store.clone());
        }
        accesses.extend(kernel.stores().cloned());
        let also_stored = kernel.also_stored.iter().map(|&(_, node)| node).collect();

        let motion = |access: &Access| match access.view.strides[columns] {
            _ if kernel.extents[columns] == 1 => Motion::Contiguous,
            0 => Motion::Fixed,
            1 => Motion::Contiguous,
            _ => Motion::Strided,
        };
        let motions: Vec<Motion> = accesses.iter().map(motion).collect();
        let others = || (0..kernel.extents.len()).filter(|&level| level != columns);
        let transposed = others().find(|&level| {
            accesses
                .iter()
                .any(|access| motion(access) == Motion::Strided && access.view.strides[level].abs() == 1)
        });
        let is_enough =
            |level: &usize| kernel.extents[*level] * kernel.extents[columns] >= MIN_INNER_ITERATIONS;
        let rows = transposed
            .or(others().next_back())
            .filter(is_enough)
            .or(others().max_by_key(|&level| kernel.extents[level]));
        let rows = rows.unwrap_or(kernel.extents.len());

        let in_bytes = |level: usize| {
            let stride =
                |access: &Access| access.view.strides.get(level).unwrap_or(&0) * access.dtype.size() as isize;
            accesses.iter().map(stride).collect::<Vec<_>>()
        };
        let strides: Vec<_> = (0..=kernel.extents.len()).map(in_bytes).collect();
        let is_far_apart = strides[columns].iter().any(|stride| stride.unsigned_abs() >= 256);
        let start =
            |access: &Access| setup.address(access.buffer, access.view.offset as usize * access.dtype.size());
        let streams: Vec<_> = accesses.iter().map(start).collect();
        let extents: Dims = kernel.extents.iter().copied().chain([1]).collect();
        let (loads, stores) = streams.split_at(streams.len() - kernel.stores().count());
        let is_in_place = stores.iter().any(|store| loads.contains(store));
        let joined_rows =
            if follow_on(&strides[rows], &strides[columns], extents[columns]) { extents[rows] } else { 1 };
        let generator = setup.generator.map(|it| it.for_rows_of(joined_rows * extents[columns], is_in_place));
        Ok(Self {
            streams,
            inner: Inner::new(setup, generator, RowLoop { body, motions, also_stored, row_reduction })?,
            extents,
            outer: others().filter(|&level| level != rows).collect(),
            rows,
            columns,
            inner_strides: [&strides[rows][..], &strides[columns]].concat(),
            strides,
            column_block: if transposed == Some(rows) && is_far_apart {
                TRANSPOSED_COLUMNS
            } else {
                usize::MAX
            },
            start: Self::start_of(setup, kernel)?,
        })
    }

    fn start_of(setup: &mut Setup, kernel: &LoopKernel) -> Result<Option<Box<Self>>> {
        let Some(reduction) = kernel.reduction else { return Ok(None) };
        let kept = |level: usize| if kernel.is_reduced(level) { 1 } else { kernel.extents[level] };
        let extents: Dims = (0..kernel.extents.len()).map(kept).collect();
        let fill = LoopKernel::fill(&extents, kernel.store.clone(), reduction.identity(kernel.store.dtype)?);
        Ok(Some(Box::new(Self::new(setup, &fill)?)))
    }

    pub fn vector_level(&self) -> usize {
        self.columns
    }

    /// Runs the kernel with some of its loops limited to ranges.
    ///
    /// # Safety
    /// As for a step. The ranges are not empty and lie within loops that are not reduced, and no other thread
    /// runs the same iterations.
    pub unsafe fn run(&self, workspace: &Workspace, ranges: &[(usize, Range<usize>)]) {
        if let Some(start) = &self.start {
            // SAFETY: it has the same loops, but for the reduced ones.
            unsafe { start.run(workspace, ranges) };
        }
        let mut addresses = Addresses::from_elem(0, self.streams.len());
        zip(addresses.as_mut_slice(), &self.streams)
            .for_each(|(address, &stream)| *address = workspace.address(stream));
        if ranges.is_empty() {
            // SAFETY: the addresses and extents are those of the kernel.
            return unsafe { self.walk(&self.outer, &self.extents, &mut addresses) };
        }
        let mut extents = Dims::from_slice(&self.extents);
        for (level, range) in ranges {
            extents[*level] = range.len();
            for ((address, stream), stride) in
                addresses.iter_mut().zip(&self.streams).zip(&self.strides[*level])
            {
                // Scratch memory holds only the current band.
                if stream.base != Address::SCRATCH {
                    *address = address.wrapping_add_signed(stride * range.start as isize);
                }
            }
        }
        // SAFETY: the addresses and extents are those of a part of the kernel.
        unsafe { self.walk(&self.outer, &extents, &mut addresses) }
    }

    /// Leaves `addresses` in any state.
    unsafe fn walk(&self, outer: &[usize], extents: &[usize], addresses: &mut [usize]) {
        let (rows, columns) = (extents[self.rows], extents[self.columns]);
        let advance = |addresses: &mut [usize], level: usize, steps: usize| {
            for (address, stride) in addresses.iter_mut().zip(&self.strides[level]) {
                *address = address.wrapping_add_signed(stride * steps as isize);
            }
        };
        // SAFETY: every call covers iterations of the caller's part.
        unsafe {
            match outer {
                [] if rows > 1
                    && self.column_block == usize::MAX
                    && follow_on(&self.strides[self.rows], &self.strides[self.columns], columns) =>
                {
                    self.inner.run(addresses, &self.inner_strides, 1, rows * columns)
                }
                [] if columns <= self.column_block => {
                    self.inner.run(addresses, &self.inner_strides, rows, columns)
                }
                [] => {
                    for first in (0..columns).step_by(self.column_block) {
                        let width = self.column_block.min(columns - first);
                        self.inner.run(
                            &mut Addresses::from_slice(addresses),
                            &self.inner_strides,
                            rows,
                            width,
                        );
                        advance(addresses, self.columns, width);
                    }
                }
                [level, rest @ ..] => {
                    for _ in 0..extents[*level] {
                        self.walk(rest, extents, &mut Addresses::from_slice(addresses));
                        advance(addresses, *level, 1);
                    }
                }
            }
        }
    }
}

/// Whether, with so many columns, each row starts where the one before it ends.
fn follow_on(row_strides: &[isize], column_strides: &[isize], columns: usize) -> bool {
    zip(row_strides, column_strides).all(|(&row, &column)| row == column * columns as isize)
}

/// The two innermost loops.
enum Inner {
    Generated(Arc<RowsCode>),
    Evaluated(Box<TileEvaluator>),
}

impl Inner {
    fn new(setup: &Setup, generator: Option<Generator>, kernel: RowLoop) -> Result<Self> {
        static CODE: WeakCache<(Generator, RowLoop), RowsCode> = WeakCache::new();
        match generator {
            Some(generator) => {
                CODE.get_or_make((generator, kernel), |(_, it)| generator.rows(it)).map(Self::Generated)
            }
            None => Ok(Self::Evaluated(Box::new(TileEvaluator::new(setup.isa, kernel)))),
        }
    }

    /// # Safety
    /// As for [`RowsCode::run`].
    #[inline]
    unsafe fn run(&self, addresses: &mut [usize], strides: &[isize], rows: usize, columns: usize) {
        // SAFETY: the caller's promise.
        unsafe {
            match self {
                Self::Generated(code) => code.run(addresses, strides, rows, columns),
                Self::Evaluated(evaluator) => evaluator.run(addresses, strides, rows, columns),
            }
        }
    }
}
