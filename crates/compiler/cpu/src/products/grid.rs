//! How a batch of products is divided among threads, and each thread's part into blocks that fit the caches.

use std::ops::Range;

use tensorkiln_codegen::part;
use tensorkiln_kernels::gemm::{TILE_ROWS, panel_width};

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

impl Grid {
    pub fn new(
        setup: &Setup,
        [batch, rows, columns, depth]: [usize; 4],
        is_packed: bool,
        rows_collide: bool,
    ) -> Self {
        let (panel_width, threads) = (panel_width(setup.isa), setup.pool.threads());
        // With very few rows the time goes into reading the weights, not into multiplying.
        let work = [batch, rows.max(4), columns.max(panel_width), depth + 8]
            .into_iter()
            .fold(1, usize::saturating_mul)
            / 4;
        let tasks = setup.tasks_for(work);
        let (wanted, busy) = (tasks.div_ceil(batch), tasks.min(threads).div_ceil(batch));
        let evenly = |parts: usize| if parts > busy { parts / busy * busy } else { parts.max(1) };
        let most_column_parts = columns.div_ceil(panel_width * if rows <= 2 { 4 } else { 1 });
        // A thread that keeps to its rows finds them in its own cache, from one kernel to the next.
        let is_by_columns = columns > rows && rows < busy * MIN_ROWS;
        let copies_rows =
            rows_collide && columns / if is_by_columns { busy } else { 1 } >= MIN_COLUMNS_TO_COPY_ROWS;
        let wanted_parts = if copies_rows { wanted.min(columns / MIN_COLUMNS_TO_COPY_ROWS) } else { wanted };
        let (row_parts, column_parts) = if is_by_columns {
            let column_parts = evenly(wanted_parts.min(most_column_parts));
            (busy.div_ceil(column_parts), column_parts)
        } else if is_packed {
            // Tasks within a thread's rows are only there to be taken over by another.
            let row_parts = evenly(wanted.min(rows / (2 * MIN_ROWS)).max(busy));
            (row_parts, (wanted / row_parts).min(wanted_parts).clamp(1, most_column_parts.div_ceil(4)))
        } else {
            // Tasks with the same columns would each pack them.
            (busy, 1)
        };
        let row_parts = row_parts.min(rows);
        let block_rows = (ROW_BLOCK_FLOATS / depth).clamp(MIN_ROWS * 3 / 2, MAX_ROWS);
        let mut block_columns = OUTPUT_BLOCK_FLOATS / block_rows.min(rows.div_ceil(row_parts));
        if !is_packed {
            block_columns = block_columns.min(SCRATCH_FLOATS / depth);
        }
        let block_columns = block_columns.clamp(1, columns).next_multiple_of(2 * panel_width);
        let (is_parallel, tasks_per_thread) = (tasks > 1, batch * row_parts * column_parts / threads);
        let zigzags = is_packed && is_by_columns && rows <= TILE_ROWS && column_parts.is_multiple_of(threads);
        Self {
            batch,
            rows,
            columns,
            panel_width,
            row_parts,
            column_parts,
            is_by_columns,
            is_parallel,
            copies_rows,
            zigzags,
            tasks_per_thread,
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
