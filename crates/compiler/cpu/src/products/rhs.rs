//! Where the elements of a product's right operand are, and where they go in its panels.
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::ops::Range;

use itertools::{Itertools, iproduct};
use tensorkiln_codegen::{Walk, parts};
use tensorkiln_error::Result;
use tensorkiln_kernels::pack::Panels;
use tensorkiln_kernels::{Arithmetic, Isa};

use super::grid::{Place, panels_part};
use super::weights::Constant;
use crate::memory::Pages;
use crate::setup::Setup;

/// So much of a constant is packed by one task, which finds it in cache after reading it.
const PIECE_BYTES: usize = 256 << 10;

/// Where the products of a batch lie in the output.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Batching {
    Stacked,
    /// Each has its own columns of the output, and of the one right operand: the groups of a convolution.
    SideBySide,
}

pub(super) struct Rhs<A> {
    pub isa: Isa,
    pub batching: Batching,
    batch: Walk,
    /// The elements of one term after another.
    depth: Vec<isize>,
    columns: Vec<isize>,
    /// The columns of one product, without and with the filling of the last panel.
    pub width: usize,
    pub padded_width: usize,
    arithmetic: PhantomData<fn(A)>,
}

impl<A: Arithmetic> Rhs<A> {
    pub fn new(
        isa: Isa,
        batching: Batching,
        batch: Walk,
        [depth, columns]: [Vec<isize>; 2],
        width: usize,
    ) -> Self {
        let padded_width = width.next_multiple_of(A::panel_width(isa));
        Self { isa, batching, batch, depth, columns, width, padded_width, arithmetic: PhantomData }
    }

    fn terms(&self) -> usize {
        self.depth.len() / A::ELEMENTS
    }

    pub fn packed_start(&self, product: usize, column: usize) -> usize {
        (product * self.padded_width + column) * self.terms()
    }

    /// Where a part's matrix starts, and the offsets of its rows and of its columns there. Its rows count terms.
    fn offsets(&self, part: &Place) -> (isize, &[isize], &[isize]) {
        let (matrix, first) = match self.batching {
            Batching::Stacked => (self.batch.offset(part.product), 0),
            Batching::SideBySide => (0, part.product * self.width),
        };
        let elements = part.rows.start * A::ELEMENTS..part.rows.end * A::ELEMENTS;
        (matrix, &self.depth[elements], &self.columns[first..][part.columns.clone()])
    }

    /// # Safety
    /// `source` is the operand, and `panels` has room for these columns.
    pub unsafe fn pack(
        &self,
        source: *const A::Source,
        product: usize,
        columns: Range<usize>,
        panels: *mut A::Weight,
    ) {
        // SAFETY: the caller's promise.
        unsafe { self.pack_part(source, &Place { product, rows: 0..self.terms(), columns }, panels) }
    }

    unsafe fn pack_part(&self, source: *const A::Source, part: &Place, panels: *mut A::Weight) {
        let (matrix, depth, columns) = self.offsets(part);
        let start = panels.wrapping_add(part.rows.start * A::panel_width(self.isa));
        // SAFETY: the caller's promise.
        unsafe {
            A::PACK(
                self.isa,
                source.wrapping_offset(matrix),
                depth,
                columns,
                Panels { start, terms: self.terms() },
            )
        }
    }

    /// Packs all `batch` matrices. Each is cut across the axis that lies outermost, so that a part's bytes are together.
    pub fn pack_constant(
        &self,
        constant: &Constant,
        memory: &Pages,
        batch: usize,
        setup: &mut Setup,
    ) -> Result<()> {
        let span = |offsets: &[isize]| offsets.iter().copied().minmax().into_option().unwrap_or_default();
        let (size, panel_width, terms) = (size_of::<A::Source>(), A::panel_width(self.isa), self.terms());
        let [down, across] =
            [&self.depth[..], &self.columns[..self.width]].map(span).map(|(low, high)| high - low);
        let count = match (self.depth.len() * self.width * size).div_ceil(PIECE_BYTES) {
            1 => 1,
            several => several.next_multiple_of(setup.pool.threads()),
        };
        let (row_parts, column_parts) = if down > across {
            (count.min(terms.div_ceil(8)), 1)
        } else {
            (1, count.min(self.padded_width / panel_width))
        };
        let place = |(product, rows, part)| Place {
            product,
            rows,
            columns: panels_part(self.width, panel_width, column_parts, part),
        };
        let places =
            iproduct!(0..batch, parts(0..terms, row_parts), 0..column_parts).map(place).collect_vec();
        let reach = |part: &Place| {
            let (matrix, depth, columns) = self.offsets(part);
            let ((top, bottom), (left, right)) = (span(depth), span(columns));
            (matrix + top + left) * size as isize..(matrix + bottom + right + 1) * size as isize
        };
        if row_parts > 1 {
            memory.touch(setup.pool);
        }
        constant.in_pieces(memory, &places.iter().map(reach).collect_vec(), setup, |piece, packing| {
            let part = &places[piece];
            let panels = packing
                .target::<A::Weight>()
                .wrapping_add(self.packed_start(part.product, part.columns.start));
            // SAFETY: the part's elements can be read, and each task fills a part of the panels of its own.
            unsafe { self.pack_part(packing.source(), part, panels) };
        })
    }
}
