//! How a batch of products is divided among threads, and each thread's part into blocks that fit the caches.

use std::ops::Range;

use tensorkiln_codegen::part;
use tensorkiln_kernels::gemm::TILE_ROWS;

use crate::setup::Setup;

/// The rows of a block pass over one panel after another, so they should stay in the second-level cache.
const ROW_BLOCK_FLOATS: usize = 48 << 10;
/// With fewer rows, fetching a panel from memory would take longer than using it.
pub(super) const MIN_ROWS: usize = 8 * TILE_ROWS;
pub(super) const MAX_ROWS: usize = 24 * TILE_ROWS;
/// A block of output, which its epilogue should find in cache.
const OUTPUT_BLOCK_FLOATS: usize = 8 << 10;
/// The panels that a task packs for itself.
const SCRATCH_FLOATS: usize = 64 << 10;

/// With fewer columns in a task, copying its rows takes more time than it saves.
const MIN_COLUMNS_TO_COPY_ROWS: usize = 192;

/// A part of one product.
pub(super) struct Place {
    pub product: usize,
    pub rows: Range<usize>,
    pub columns: Range<usize>,
}

/// Each product is cut into `row_parts` by `column_parts` tasks, which work through them in blocks.
pub(super) struct Grid {
    batch: usize,
    rows: usize,
    columns: usize,
    panel_width: usize,
    row_parts: usize,
    column_parts: usize,
    /// Each thread takes some of the columns rather than some of the rows.
    is_by_columns: bool,
    pub is_parallel: bool,
    /// Each block of rows goes to scratch memory first, where they do not compete for the same sets of the cache.
    pub copies_rows: bool,
    /// The weights are only read once a run, so the part that one run ends with is best taken first by the next:
    /// it is still in cache.
    pub zigzags: bool,
    tasks_per_thread: usize,
    pub block_rows: usize,
    pub block_columns: usize,
}

/// What the heuristics go by. Their examples have 2 threads, and panels of 16 columns.
#[derive(Clone, Copy)]
struct Problem {
    rows: usize,
    columns: usize,
    depth: usize,
    panel_width: usize,
    /// The right operand lies in panels already. Otherwise each task packs its own.
    is_packed: bool,
    /// The rows lie a whole number of pages apart.
    rows_collide: bool,
    /// How many tasks one product is worth, and how many threads will work on it.
    wanted: usize,
    busy: usize,
}

impl Problem {
    /// A thread that keeps to its rows finds them in its own cache, from one kernel to the next, so the columns are
    /// divided only if the rows are few. Of 1,000 columns, 49 rows are divided by columns, and 196 rows by rows.
    /// But threads that share columns would each pack them, which only many rows make up for.
    fn is_by_columns(self) -> bool {
        self.columns > self.rows && self.rows < self.busy * MIN_ROWS * if self.is_packed { 1 } else { 4 }
    }

    /// Rows of 1,024 floats collide. They are copied if a thread has 256 columns to use them on, but not for 128.
    fn copies_rows(self) -> bool {
        let sharers = if self.is_by_columns() { self.busy } else { 1 };
        self.rows_collide && self.columns / sharers >= MIN_COLUMNS_TO_COPY_ROWS
    }

    /// Into how many parts the rows and the columns are cut. With 16 tasks wanted and packed weights, a result of
    /// `[1, 1000]` is cut 1 by 16, and one of `[400, 256]` 4 by 4. Without packed weights that one is cut 2 by 1.
    fn parts(self) -> [usize; 2] {
        let Self { rows, columns, wanted, busy, .. } = self;
        let evenly = |parts: usize| if parts > busy { parts / busy * busy } else { parts.max(1) };
        let by_panels = columns.div_ceil(self.panel_width * if rows <= 2 { 4 } else { 1 });
        let by_copies =
            if self.copies_rows() { wanted.min(columns / MIN_COLUMNS_TO_COPY_ROWS) } else { wanted };
        let [row_parts, column_parts] = if self.is_by_columns() {
            let column_parts = evenly(by_copies.min(by_panels));
            [busy.div_ceil(column_parts), column_parts]
        } else if self.is_packed {
            // Tasks within a thread's rows are only there to be taken over by another.
            let row_parts = evenly(wanted.min(rows / (2 * MIN_ROWS)).max(busy));
            [row_parts, (wanted / row_parts).min(by_copies).clamp(1, by_panels.div_ceil(4))]
        } else {
            // Tasks with the same columns would each pack them.
            [busy, 1]
        };
        [row_parts.min(rows), column_parts]
    }

    /// The rows and the columns of a block, for a task of so many rows. With 100 rows, a depth of 256 gives blocks of up
    /// to 144 rows by 96 columns, and a depth of 2,048 gives 72 by 128, or 72 by 32 if the task must pack them.
    fn block(self, task_rows: usize) -> [usize; 2] {
        let rows = (ROW_BLOCK_FLOATS / self.depth).clamp(MIN_ROWS * 3 / 2, MAX_ROWS);
        let packable = if self.is_packed { usize::MAX } else { SCRATCH_FLOATS / self.depth };
        let columns = (OUTPUT_BLOCK_FLOATS / rows.min(task_rows)).min(packable);
        [rows, columns.clamp(1, self.columns).next_multiple_of(2 * self.panel_width)]
    }
}

/// In simple operations. With very few rows the time goes into reading the weights, not into multiplying, so one row
/// costs as much as four.
fn work([batch, rows, columns, depth]: [usize; 4], panel_width: usize) -> usize {
    [batch, rows.max(4), columns.max(panel_width), depth + 8].into_iter().fold(1, usize::saturating_mul) / 4
}

impl Grid {
    /// `sizes` are the batch, the rows, the columns and the depth. That counts 32-bit words, so a row of `f64` is twice
    /// as deep as it is long.
    pub fn new(
        setup: &Setup,
        sizes: [usize; 4],
        panel_width: usize,
        is_packed: bool,
        rows_collide: bool,
    ) -> Self {
        let threads = setup.pool.threads();
        let ([batch, rows, columns, depth], tasks) = (sizes, setup.tasks_for(work(sizes, panel_width)));
        let (wanted, busy) = (tasks.div_ceil(batch), tasks.min(threads).div_ceil(batch));
        let problem = Problem { rows, columns, depth, panel_width, is_packed, rows_collide, wanted, busy };
        let (is_by_columns, [row_parts, column_parts]) = (problem.is_by_columns(), problem.parts());
        let [block_rows, block_columns] = problem.block(rows.div_ceil(row_parts));
        Self {
            batch,
            rows,
            columns,
            panel_width,
            row_parts,
            column_parts,
            is_by_columns,
            is_parallel: tasks > 1,
            copies_rows: problem.copies_rows(),
            zigzags: is_packed && is_by_columns && rows <= TILE_ROWS && column_parts.is_multiple_of(threads),
            tasks_per_thread: batch * row_parts * column_parts / threads,
            block_rows,
            block_columns,
        }
    }

    pub fn tasks(&self) -> usize {
        self.batch * self.row_parts * self.column_parts
    }

    /// The task that is as far from the end of its thread's share as this one is from the start.
    pub fn mirrored(&self, task: usize) -> usize {
        let within = task % self.tasks_per_thread;
        task - within + (self.tasks_per_thread - 1 - within)
    }

    #[inline]
    pub fn task(&self, task: usize) -> Place {
        let (row_parts, column_parts) = (self.row_parts, self.column_parts);
        let (product, cell) = (task / (row_parts * column_parts), task % (row_parts * column_parts));
        let (row_part, column_part) = match self.is_by_columns {
            true => (cell % row_parts, cell / row_parts),
            false => (cell / column_parts, cell % column_parts),
        };
        Place {
            product,
            rows: part(self.rows, row_parts, row_part),
            columns: panels_part(self.columns, self.panel_width, column_parts, column_part),
        }
    }
}

/// One of `parts` ranges of whole panels that cover `0..columns`.
pub(super) fn panels_part(columns: usize, panel_width: usize, parts: usize, index: usize) -> Range<usize> {
    let panels = part(columns.div_ceil(panel_width), parts, index);
    panels.start * panel_width..columns.min(panels.end * panel_width)
}

/// The columns of some whole panels. An incomplete last panel goes with the last whole one.
pub(super) fn of_whole_panels(columns: usize, panel_width: usize, panels: Range<usize>) -> Range<usize> {
    let end = panels.end * panel_width;
    panels.start * panel_width..if end + panel_width > columns { columns } else { end }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_worked_examples_hold() {
        let of = |rows, columns, depth| Problem {
            rows,
            columns,
            depth,
            panel_width: 16,
            is_packed: true,
            rows_collide: false,
            wanted: 16,
            busy: 2,
        };
        let unpacked = |problem| Problem { is_packed: false, ..problem };
        assert_eq!([49, 196].map(|rows| of(rows, 1000, 64).is_by_columns()), [true, false]);
        let colliding = |columns| Problem { rows_collide: true, ..of(400, columns, 1024) };
        assert_eq!([256, 128].map(|columns| colliding(columns).copies_rows()), [true, false]);
        let (shallow, deep) = (of(400, 256, 256), of(400, 256, 2048));
        assert_eq!(
            [of(1, 1000, 64), shallow, unpacked(shallow)].map(Problem::parts),
            [[1, 16], [4, 4], [2, 1]]
        );
        assert_eq!([shallow, deep, unpacked(deep)].map(|it| it.block(100)), [[144, 96], [72, 128], [72, 32]]);
    }
}
