//! A batch of matrix products, a block at a time.
#![allow(unsafe_code)]

use std::iter::zip;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};

use tensorkiln_codegen::{Strided, Walk, by_block, parts};
use tensorkiln_error::Result;
use tensorkiln_kernels::gemm::{Next, ProductBlock, TILE_ROWS, multiply};
use tensorkiln_kernels::{Arithmetic, Depth};
use tensorkiln_tensor::DType;

use super::epilogue::Output;
use super::grid::{Grid, MAX_ROWS, Place};
use super::rhs::{Batching, Rhs};
use super::weights::{Layout, Weights};
use crate::pool::Padded;
use crate::setup::Setup;
use crate::workspace::{Address, Kernel, Workspace};

/// The gap between copied rows: one cache line.
const SKEW_BYTES: usize = 64;

/// A batch of matrices, in elements from the start of an operand.
pub(super) struct Matrices {
    operand: Strided,
    batch: Walk,
    rows: Walk,
    columns: Walk,
}

impl Matrices {
    pub fn new(operand: &Strided, batch: Walk, rows: Walk, columns: Walk) -> Self {
        Self { operand: operand.clone(), batch, rows, columns }
    }

    pub fn dtype(&self) -> DType {
        self.operand.dtype
    }

    /// Whether the rows are dense and whole pages apart, so that those of a tile compete for one set of the cache.
    fn rows_collide(&self) -> bool {
        const PAGE_BYTES: isize = 4096;
        self.columns.stride() == Some(1)
            && self.rows.len() > TILE_ROWS
            && self.rows.offset(1) * self.dtype().size() as isize % PAGE_BYTES == 0
    }
}

pub(super) struct Gemm<A> {
    lhs: Address,
    lhs_batch: Walk,
    lhs_rows: Walk,
    lhs_depth: Depth,
    /// From the start of a row to its last element.
    lhs_row_end: isize,
    rhs: Rhs<A>,
    weights: Weights,
    output: Output,
    grid: Grid,
    /// The rows in one unit of a pipeline.
    unit_rows: usize,
    ran_forwards: Box<Padded<AtomicBool>>,
}

impl<A: Arithmetic> Gemm<A> {
    /// The size of an element of the left operand.
    const ELEMENT_BYTES: isize = (size_of::<A::Term>() / A::ELEMENTS) as isize;

    pub fn new(
        setup: &mut Setup,
        lhs: Matrices,
        matrices: Matrices,
        output: Output,
        batching: Batching,
        unit_rows: usize,
    ) -> Result<Self> {
        let (batch, depth) = (lhs.batch.len(), lhs.columns.len() / A::ELEMENTS);
        let width = matrices.columns.len() / if batching == Batching::Stacked { 1 } else { batch };
        let words = size_of::<A::Term>() / size_of::<f32>();
        let isa = setup.isa.for_rows_of(width * words);
        let panel_width = A::panel_width(isa);
        let terms = lhs.columns.table(setup.budget)?.into_iter().step_by(A::ELEMENTS);
        let (lhs_depth, order) = Depth::reordered(&Vec::from_iter(terms.map(|at| at / A::ELEMENTS as isize)));
        let terms = matrices.rows.table(setup.budget)?;
        let terms =
            order.iter().flat_map(|&term| &terms[term * A::ELEMENTS..][..A::ELEMENTS]).copied().collect();
        let columns = matrices.columns.table(setup.budget)?;
        let rhs = Rhs::new(isa, batching, matrices.batch.clone(), [terms, columns], width);
        let walks = vec![matrices.batch, matrices.rows, matrices.columns];
        let moved = if order.is_sorted() { Vec::new() } else { order };
        let layout = Layout::new(
            "gemm",
            walks,
            [vec![width, panel_width, size_of::<A::Weight>(), A::ELEMENTS], moved].concat(),
        );
        let bytes =
            [batch, rhs.padded_width, depth].into_iter().fold(size_of::<A::Weight>(), usize::saturating_mul);
        let pack =
            |constant: &_, memory: &_, setup: &mut Setup| rhs.pack_constant(constant, memory, batch, setup);
        let weights = Weights::new(setup, &matrices.operand, layout, bytes, pack)?;
        let rows_collide = weights.is_packed() && lhs.rows_collide();
        let grid = Grid::new(
            setup,
            [batch, lhs.rows.len(), width, depth * words],
            panel_width,
            weights.is_packed(),
            rows_collide,
        );
        let panel_floats =
            if weights.is_packed() { 0 } else { grid.block_columns.saturating_mul(depth * words) };
        let row_floats = if grid.copies_rows {
            grid.block_rows * (depth * words + SKEW_BYTES / size_of::<f32>())
        } else {
            0
        };
        setup.need_scratch(panel_floats.max(row_floats));
        Ok(Self {
            lhs: setup.address(lhs.operand.buffer, lhs.operand.offset * lhs.dtype().size()),
            lhs_depth,
            lhs_row_end: lhs.columns.offset(lhs.columns.len() - 1),
            lhs_batch: lhs.batch,
            lhs_rows: lhs.rows,
            rhs,
            weights,
            output,
            grid,
            unit_rows,
            ran_forwards: Box::default(),
        })
    }

    unsafe fn multiply(&self, workspace: &Workspace, Place { product, rows, columns }: Place) {
        let (block_rows, block_columns) = (self.grid.block_rows, self.grid.block_columns);
        let (row_blocks, column_blocks) =
            (rows.len().div_ceil(block_rows), columns.len().div_ceil(block_columns));
        let row_blocks = parts(rows.clone(), row_blocks);
        let columns_of = |block: usize| {
            columns.start + block * block_columns
                ..columns.end.min(columns.start + (block + 1) * block_columns)
        };
        let panels_of = |columns: Range<usize>| {
            let pack = |source, panels| {
                // SAFETY: the columns are the operand's, and the scratch memory has room for one block of them.
                unsafe { self.rhs.pack(source, product, columns.clone(), panels) }
            };
            self.weights.get(
                workspace,
                self.rhs.packed_start(product, columns.start),
                workspace.scratch(),
                pack,
            )
        };
        let (mut starts, first_row, last_row) = ([std::ptr::null(); MAX_ROWS], rows.start, rows.end);
        // SAFETY: the blocks lie within this task's part of the output.
        unsafe {
            if self.weights.is_packed() {
                for rows in row_blocks.clone().take_while(|_| !workspace.should_stop()) {
                    let below = self.find_rows(workspace, product, &rows, &mut starts);
                    if self.grid.copies_rows {
                        self.copy_rows(workspace, &mut starts[..rows.len()]);
                    }
                    for block in 0..column_blocks {
                        let place = Place { product, rows: rows.clone(), columns: columns_of(block) };
                        let next = match (block + 1 < column_blocks, rows.end < last_row) {
                            (true, _) => (rows.start, place.columns.end),
                            (false, true) => (rows.end, columns.start),
                            (false, false) if columns.end < self.rhs.width => (first_row, columns.end),
                            (false, false) => (rows.end, 0),
                        };
                        let panels = [panels_of(columns_of(block)), panels_of(next.1..next.1)];
                        self.block(workspace, (&starts, below), panels, place, next);
                    }
                }
            } else {
                for columns in (0..column_blocks).map(columns_of).take_while(|_| !workspace.should_stop()) {
                    let panels = panels_of(columns.clone());
                    for rows in row_blocks.clone() {
                        let below = self.find_rows(workspace, product, &rows, &mut starts);
                        let next = (rows.end, columns.start);
                        self.block(
                            workspace,
                            (&starts, below),
                            [panels; 2],
                            Place { product, rows, columns: columns.clone() },
                            next,
                        );
                    }
                }
            }
        }
    }

    /// Returns where the rows below are likely to be: they follow on from what the last one reads, and take as much room.
    #[inline]
    fn find_rows(
        &self,
        workspace: &Workspace,
        product: usize,
        rows: &Range<usize>,
        starts: &mut [*const A::Term; MAX_ROWS],
    ) -> Below {
        let moved = |start: *const A::Term, elements: isize| {
            start.wrapping_byte_offset(elements * Self::ELEMENT_BYTES)
        };
        let matrix = moved(workspace.at(self.lhs), self.lhs_batch.offset(product));
        let starts = &mut starts[..rows.len()];
        match self.lhs_rows.stride() {
            Some(stride) => zip(&mut *starts, rows.clone())
                .for_each(|(start, row)| *start = moved(matrix, row as isize * stride)),
            None => zip(&mut *starts, self.lhs_rows.offsets(rows.start))
                .for_each(|(start, row)| *start = moved(matrix, row)),
        }
        let (first, last) = (starts[0], starts[starts.len() - 1]);
        (moved(last, self.lhs_row_end).cast(), last.addr().saturating_sub(first.addr()))
    }

    /// # Safety
    /// The rows are those of one block.
    unsafe fn copy_rows(&self, workspace: &Workspace, starts: &mut [*const A::Term]) {
        let len = self.lhs_depth.len();
        for (row, start) in starts.iter_mut().enumerate() {
            let copy =
                workspace.scratch::<A::Term>().wrapping_add(row * len).wrapping_byte_add(row * SKEW_BYTES);
            // SAFETY: the row is dense, and the scratch memory has room for a block of them.
            unsafe { copy.copy_from_nonoverlapping(*start, len) };
            *start = copy;
        }
    }

    /// `next` is the row and column of the block that this thread is likely to take next, whose panels come second.
    #[inline]
    unsafe fn block(
        &self,
        workspace: &Workspace,
        (starts, below): (&[*const A::Term], Below),
        panels: [*const A::Weight; 2],
        place: Place,
        next: (usize, usize),
    ) {
        if workspace.should_stop() {
            return;
        }
        let Place { product, rows, columns } = place;
        let in_output = |row: usize, column: usize| match self.rhs.batching {
            Batching::Stacked => (product * self.lhs_rows.len() + row, column),
            Batching::SideBySide => (row, product * self.rhs.width + column),
        };
        let ((row, column), (next_row, next_column)) =
            (in_output(rows.start, columns.start), in_output(next.0, next.1));
        let block = ProductBlock::<A> {
            rows: &starts[..rows.len()],
            depth: &self.lhs_depth,
            panels: panels[0],
            columns: columns.len(),
            output: self.output.at(workspace, row, column),
            output_stride: self.output.columns,
            finish: self.output.finish(workspace, column),
            next: Next {
                panels: panels[1].cast(),
                output: self.output.at::<A::Sum>(workspace, next_row, next_column).cast(),
                input: (below.0, if next.0 > rows.start { below.1 } else { 0 }),
            },
        };
        // SAFETY: the walks stay inside the operands, and the caller chose rows and columns of the output.
        unsafe {
            multiply(self.rhs.isa, &block);
            self.output.complete(workspace, row..row + rows.len(), column..column + columns.len());
        }
    }
}

/// An address, and a number of bytes.
type Below = (*const u8, usize);

impl<A: Arithmetic> Kernel for Gemm<A> {
    unsafe fn run(&self, workspace: &Workspace) -> Result<()> {
        let tasks = self.grid.tasks();
        let backwards = self.grid.zigzags && self.ran_forwards.0.fetch_not(Ordering::Relaxed);
        // SAFETY: the caller's promise; each task writes its own part of the output.
        let task = |workspace: &Workspace, task: usize| unsafe {
            self.multiply(workspace, self.grid.task(if backwards { self.grid.mirrored(task) } else { task }))
        };
        match self.grid.is_parallel {
            true => workspace.parallel(tasks, task),
            false => (0..tasks).for_each(|index| task(workspace, index)),
        }
        Ok(())
    }

    unsafe fn run_units(&self, workspace: &Workspace, units: Range<usize>) {
        let rows = units.start * self.unit_rows..units.end * self.unit_rows;
        // SAFETY: the caller's promise.
        let multiply = |product, rows| unsafe {
            self.multiply(workspace, Place { product, rows, columns: 0..self.rhs.width })
        };
        match self.rhs.batching {
            Batching::Stacked => {
                by_block(rows, self.lhs_rows.len()).for_each(|(product, rows)| multiply(product, rows))
            }
            Batching::SideBySide => {
                (0..self.lhs_batch.len()).for_each(|product| multiply(product, rows.clone()))
            }
        }
    }
}
