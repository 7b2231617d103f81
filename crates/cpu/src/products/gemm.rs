//! Divides a batch of matrix products into blocks that fit the caches, and the blocks among threads.

use std::ops::Range;

use tk_codegen::{Strided, Walk};
use tk_error::Result;
use tk_hlo::Environment;
use tk_kernels::Isa;
use tk_kernels::gemm::{Block, TILE_ROWS, multiply, panel_width};
use tk_kernels::pack::pack;

use super::epilogue::Output;
use super::weights::{Layout, Weights};
use crate::compiler::Compiler;
use crate::frame::{Address, Frame, Kernel};
use crate::pool::part;

/// The rows of a block pass over one panel after another, so they should stay in the second-level cache.
const ROW_BLOCK_FLOATS: usize = 48 << 10;
/// With fewer rows, fetching a panel would take longer than using it.
const MIN_ROWS: usize = 12 * TILE_ROWS;
const MAX_ROWS: usize = 24 * TILE_ROWS;
/// A block of output, which its epilogue should find in cache.
const OUTPUT_BLOCK_FLOATS: usize = 8 << 10;
/// The panels that a task packs for itself.
const SCRATCH_FLOATS: usize = 64 << 10;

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
}

/// Where the products of a batch lie in the output.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Batching {
    Stacked,
    /// Each has its own columns of the output, and of the one right operand: the groups of a convolution.
    SideBySide,
}

pub(super) struct Gemm {
    lhs: Address,
    lhs_batch: Walk,
    lhs_rows: Walk,
    lhs_depth: Vec<isize>,
    rhs: Rhs,
    weights: Weights,
    output: Output,
    grid: Grid,
}

/// Where the elements of the right operand are, and where they go in its panels.
struct Rhs {
    isa: Isa,
    batching: Batching,
    batch: Walk,
    depth: Vec<isize>,
    columns: Vec<isize>,
    /// The columns of one product, without and with the filling of the last panel.
    width: usize,
    padded_width: usize,
}

/// Each product is cut into `row_parts` by `column_parts` tasks, which work through them in blocks.
struct Grid {
    row_parts: usize,
    column_parts: usize,
    /// Successive tasks, which tend to run on one thread, share their columns rather than their rows.
    is_by_columns: bool,
    is_parallel: bool,
    block_rows: usize,
    block_columns: usize,
    panel_width: usize,
}

impl Gemm {
    pub fn new(
        compiler: &mut Compiler,
        lhs: Matrices,
        matrices: Matrices,
        output: Output,
        batching: Batching,
    ) -> Result<Self> {
        let (isa, batch, depth) = (compiler.isa(), lhs.batch.len(), lhs.columns.len());
        let width = matrices.columns.len() / if batching == Batching::SideBySide { batch } else { 1 };
        let rhs = Rhs {
            isa,
            batching,
            batch: matrices.batch.clone(),
            depth: matrices.rows.offsets(0).collect(),
            columns: matrices.columns.offsets(0).collect(),
            width,
            padded_width: width.next_multiple_of(panel_width(isa)),
        };
        let walks = vec![matrices.batch, matrices.rows, matrices.columns];
        let layout = Layout { algorithm: "gemm", walks, sizes: [width, panel_width(isa)] };
        let (pool, floats) = (compiler.pool(), batch.saturating_mul(rhs.padded_width).saturating_mul(depth));
        let parts = compiler
            .tasks_for(floats.saturating_mul(4))
            .div_ceil(batch)
            .min(rhs.padded_width / panel_width(isa));
        let weights = Weights::new(compiler, &matrices.operand, layout, floats, |packing| {
            pool.run(batch * parts, &|task, _| {
                let (product, columns) =
                    (task / parts, panels_part(width, panel_width(isa), parts, task % parts));
                let panels = packing.target().wrapping_add(rhs.packed_start(product, columns.start));
                // SAFETY: the walks stay inside the constant, and each task fills panels of its own.
                unsafe { rhs.pack(packing.source(), product, columns, panels) };
            });
        })?;
        let grid = Grid::new(compiler, [batch, lhs.rows.len(), width, depth], weights.is_packed());
        if !weights.is_packed() {
            compiler.need_scratch(grid.block_columns.saturating_mul(depth));
        }
        Ok(Self {
            lhs: compiler.address(lhs.operand.buffer, lhs.operand.offset * size_of::<f32>()),
            lhs_depth: lhs.columns.offsets(0).collect(),
            lhs_batch: lhs.batch,
            lhs_rows: lhs.rows,
            rhs,
            weights,
            output,
            grid,
        })
    }

    unsafe fn task(&self, frame: &Frame, task: usize) {
        let Grid { row_parts, column_parts, block_rows, block_columns, panel_width, .. } = self.grid;
        let (product, cell) = (task / (row_parts * column_parts), task % (row_parts * column_parts));
        let (row_part, column_part) = match self.grid.is_by_columns {
            true => (cell % row_parts, cell / row_parts),
            false => (cell / column_parts, cell % column_parts),
        };
        let rows = part(self.lhs_rows.len(), row_parts, row_part);
        let columns = panels_part(self.rhs.width, panel_width, column_parts, column_part);
        let row_blocks = rows.len().div_ceil(block_rows);
        let row_blocks = (0..row_blocks).map(|block| part(rows.len(), row_blocks, block));
        let row_blocks = row_blocks.map(|block| rows.start + block.start..rows.start + block.end);
        let column_blocks =
            columns.clone().step_by(block_columns).map(|first| first..columns.end.min(first + block_columns));
        let panels = |columns: &Range<usize>| {
            self.weights.get(
                frame,
                self.rhs.packed_start(product, columns.start),
                frame.scratch(),
                |source, panels| {
                    // SAFETY: the columns are the operand's, and the scratch memory has room for one block of them.
                    unsafe { self.rhs.pack(source, product, columns.clone(), panels) }
                },
            )
        };
        // SAFETY: the blocks lie within this task's part of the output.
        unsafe {
            if self.weights.is_packed() {
                for rows in row_blocks {
                    let starts = self.row_starts(frame, product, &rows);
                    for columns in column_blocks.clone() {
                        self.block(frame, product, &starts, rows.clone(), panels(&columns), columns);
                    }
                }
            } else {
                for columns in column_blocks {
                    let panels = panels(&columns);
                    for rows in row_blocks.clone() {
                        self.block(
                            frame,
                            product,
                            &self.row_starts(frame, product, &rows),
                            rows,
                            panels,
                            columns.clone(),
                        );
                    }
                }
            }
        }
    }

    #[inline]
    fn row_starts(&self, frame: &Frame, product: usize, rows: &Range<usize>) -> RowStarts {
        let matrix = frame.at::<f32>(self.lhs).cast_const().wrapping_offset(self.lhs_batch.offset(product));
        self.lhs_rows.offsets(rows.start).take(rows.len()).map(|row| matrix.wrapping_offset(row)).collect()
    }

    unsafe fn block(
        &self,
        frame: &Frame,
        product: usize,
        starts: &[*const f32],
        rows: Range<usize>,
        panels: *const f32,
        columns: Range<usize>,
    ) {
        let (row, column) = match self.rhs.batching {
            Batching::Stacked => (product * self.lhs_rows.len() + rows.start, columns.start),
            Batching::SideBySide => (rows.start, product * self.rhs.width + columns.start),
        };
        let block = Block {
            rows: starts,
            depth: &self.lhs_depth,
            panels,
            columns: columns.len(),
            output: self.output.at(frame, row, column),
            output_stride: self.output.columns,
            finish: self.output.finish(frame, column),
        };
        // SAFETY: the walks stay inside the operands, and the caller chose rows and columns of the output.
        unsafe {
            multiply(self.rhs.isa, &block);
            self.output.complete(frame, row..row + rows.len(), column..column + columns.len());
        }
    }
}

type RowStarts = smallvec::SmallVec<[*const f32; MAX_ROWS]>;

impl Kernel for Gemm {
    unsafe fn run(&self, frame: &Frame, _: &dyn Environment) -> Result<()> {
        let tasks = self.lhs_batch.len() * self.grid.row_parts * self.grid.column_parts;
        // SAFETY: the caller's promise; each task writes its own part of the output.
        let task = |frame: &Frame, task: usize| unsafe { self.task(frame, task) };
        match self.grid.is_parallel {
            true => frame.parallel(tasks, task),
            false => (0..tasks).for_each(|index| task(frame, index)),
        }
        Ok(())
    }
}

impl Rhs {
    fn packed_start(&self, product: usize, column: usize) -> usize {
        (product * self.padded_width + column) * self.depth.len()
    }

    /// # Safety
    /// `source` is the operand, and `panels` has room for these columns.
    unsafe fn pack(&self, source: *const f32, product: usize, columns: Range<usize>, panels: *mut f32) {
        let (matrix, first) = match self.batching {
            Batching::Stacked => (source.wrapping_offset(self.batch.offset(product)), 0),
            Batching::SideBySide => (source, product * self.width),
        };
        // SAFETY: the caller's promise.
        unsafe { pack(self.isa, matrix, &self.depth, &self.columns[first..][columns], panels) }
    }
}

/// One of `parts` ranges of whole panels that cover `0..columns`.
pub(super) fn panels_part(columns: usize, panel_width: usize, parts: usize, index: usize) -> Range<usize> {
    let panels = part(columns.div_ceil(panel_width), parts, index);
    panels.start * panel_width..columns.min(panels.end * panel_width)
}

impl Grid {
    fn new(compiler: &Compiler, [batch, rows, columns, depth]: [usize; 4], is_packed: bool) -> Self {
        let (panel_width, threads) = (panel_width(compiler.isa()), compiler.pool().threads());
        // With very few rows the time goes into reading the weights, not into multiplying.
        let work = [batch, rows.max(4), columns.max(panel_width), depth + 8]
            .into_iter()
            .fold(1, usize::saturating_mul)
            / 2;
        let tasks = compiler.tasks_for(work);
        // Tasks that share columns of an unpacked operand each pack them, so there are few of those.
        let is_by_columns = columns > rows || !is_packed && columns >= threads * panel_width;
        let wanted = if is_packed || is_by_columns { tasks } else { tasks.min(threads) }.div_ceil(batch);
        let most_column_parts = columns.div_ceil(panel_width * if rows <= 2 { 4 } else { 1 });
        let evenly = |parts: usize| if parts > threads { parts / threads * threads } else { parts }.max(1);
        let (row_parts, column_parts) = if is_by_columns {
            let column_parts = evenly(wanted.min(most_column_parts));
            ((tasks.min(threads).div_ceil(batch * column_parts)).min(rows), column_parts)
        } else {
            (evenly(wanted.min(rows.div_ceil(4 * TILE_ROWS).max(threads))).min(rows), 1)
        };
        let block_rows = (ROW_BLOCK_FLOATS / depth).clamp(MIN_ROWS, MAX_ROWS) / TILE_ROWS * TILE_ROWS;
        let mut block_columns = OUTPUT_BLOCK_FLOATS / block_rows.min(rows);
        if !is_packed {
            block_columns = block_columns.min(SCRATCH_FLOATS / depth);
        }
        let block_columns = block_columns.clamp(1, columns).next_multiple_of(panel_width);
        Self {
            row_parts,
            column_parts,
            is_by_columns,
            is_parallel: tasks > 1,
            block_rows,
            block_columns,
            panel_width,
        }
    }
}
