//! The matrix product that also serves as convolution.
//!
//! The left operand is read where it lies: element `(m, k)` is at `rows[m] + depth[k]`. Two tables of offsets
//! describe a transposed matrix or the windows of an image equally well, so nothing is ever copied for it.
//! The right operand is packed into panels two vectors wide.

use std::array;
use std::hint::black_box;

use fearless_simd::{Simd, dispatch, prelude::*};

use crate::{Finish, Isa, MAX_LANES, load, prefetch, store};

/// Rows in a tile: with two vectors of columns that is twelve sums, which hide the latency of a multiply-add
/// and leave room for the operands in sixteen registers.
pub const TILE_ROWS: usize = 6;

/// The number of columns in a packed panel.
pub fn panel_width(isa: Isa) -> usize {
    2 * isa.lanes()
}

/// Some rows of the left operand times some consecutive panels of the right one.
pub struct Block<'a> {
    pub rows: &'a [*const f32],
    pub depth: &'a [isize],
    /// `[columns / panel_width, depth, panel_width]`, with the last panel filled up.
    pub panels: *const f32,
    pub columns: usize,
    pub output: *mut f32,
    pub output_stride: usize,
    pub finish: Finish,
}

/// # Safety
/// Every element that the block describes can be read, and those of the output written.
pub unsafe fn multiply(isa: Isa, block: &Block) {
    // SAFETY: the caller's promise.
    dispatch!(isa.0, simd => unsafe { by_panel(simd, block) });
}

#[inline(always)]
unsafe fn by_panel<S: Simd>(simd: S, block: &Block) {
    let (lanes, rows) = (S::f32s::LEN, block.rows.len());
    let mut column = 0;
    while column < block.columns {
        let left = block.columns - column;
        // SAFETY: each call stays within the block's rows and columns, or within its padded panels.
        column += unsafe {
            // Too few rows cannot fill a tile, so they take several panels at once.
            if rows == 1 && left >= 8 * lanes {
                strips::<S, 1, 8>(simd, block, column, 0, 1)
            } else if rows <= 2 && left >= 4 * lanes {
                strips::<S, 2, 4>(simd, block, column, 0, 1)
            } else if left <= lanes {
                strips::<S, 6, 1>(simd, block, column, 0, rows.div_ceil(6))
            } else {
                // Strips of equal height, give or take a row, waste less than a short one at the end.
                let count = rows.div_ceil(TILE_ROWS);
                let (height, taller) = (rows / count, rows % count);
                let mut first = 0;
                for (height, count) in [(height + 1, taller), (height, count - taller)] {
                    match height {
                        _ if count == 0 => 0,
                        6 => strips::<S, 6, 2>(simd, block, column, first, count),
                        5 => strips::<S, 5, 2>(simd, block, column, first, count),
                        _ => strips::<S, 4, 2>(simd, block, column, first, count),
                    };
                    first += height * count;
                }
                2 * lanes
            }
        };
    }
}

/// Computes `count` tiles of `R` rows and `V` vectors, one below the other. Returns their width.
#[inline(never)]
unsafe fn strips<S: Simd, const R: usize, const V: usize>(
    simd: S,
    block: &Block,
    column: usize,
    first_row: usize,
    count: usize,
) -> usize {
    let (lanes, last_row) = (S::f32s::LEN, block.rows.len() - 1);
    let panel_len = block.depth.len() * 2 * lanes;
    let panel = block.panels.wrapping_add(column * block.depth.len());
    // The tiles of this panel share the work of fetching the next, which may have to come from memory.
    let ahead_step =
        (UNROLL * 2 * lanes * size_of::<f32>()).div_ceil(block.rows.len().div_ceil(TILE_ROWS)).min(64);
    let ahead_len = block.depth.len() / UNROLL * ahead_step;
    let next = panel.wrapping_add(panel_len * V.div_ceil(2)).cast::<u8>();
    let mut ahead = next.wrapping_add(first_row.div_ceil(TILE_ROWS) * ahead_len);
    simd.vectorize(
        #[inline(always)]
        || {
            for strip in 0..count {
                // Rows past the end repeat the last one, which is then stored more than once.
                let rows: [usize; R] = array::from_fn(|r| (first_row + strip * R + r).min(last_row));
                // SAFETY: the rows are the block's, and `by_panel` chose columns that its panels have.
                unsafe {
                    let inputs = rows.map(|row| *block.rows.get_unchecked(row));
                    let sums =
                        tile::<S, R, V>(simd, inputs, block.depth, panel, panel_len, ahead, ahead_step);
                    let outputs = rows.map(|row| block.output.add(row * block.output_stride));
                    if V > 2 || column + V * lanes <= block.columns {
                        block.finish.store(simd, sums, outputs, column);
                    } else {
                        let mut spilled = [[0.0; 2 * MAX_LANES]; R];
                        for r in 0..R {
                            for v in 0..V {
                                store::<S>(sums[r][v], spilled[r].as_mut_ptr().add(v * lanes));
                            }
                        }
                        store_ragged(block, &spilled, &outputs, column);
                    }
                }
                ahead = ahead.wrapping_add(ahead_len);
            }
        },
    );
    V * lanes
}

const UNROLL: usize = 4;

#[inline(always)]
#[allow(clippy::needless_range_loop, reason = "constant indices keep the sums in registers")]
unsafe fn tile<S: Simd, const R: usize, const V: usize>(
    simd: S,
    rows: [*const f32; R],
    depth: &[isize],
    mut panel: *const f32,
    panel_len: usize,
    mut ahead: *const u8,
    ahead_step: usize,
) -> [[S::f32s; V]; R] {
    let lanes = S::f32s::LEN;
    let mut sums = [[S::f32s::splat(simd, 0.0); V]; R];
    macro_rules! step {
        ($offset:expr) => {
            // SAFETY: the offset is one of the block's, and `panel` is at its row of the panel.
            unsafe {
                let mut weights = [S::f32s::splat(simd, 0.0); V];
                for v in 0..V {
                    weights[v] = load(simd, panel.add(v / 2 * panel_len + v % 2 * lanes));
                }
                for r in 0..R {
                    let x = S::f32s::splat(simd, *rows[r].offset($offset));
                    for v in 0..V {
                        sums[r][v] = x.mul_add(weights[v], sums[r][v]);
                    }
                }
                panel = panel.add(2 * lanes);
            }
        };
    }
    let (groups, rest) = depth.as_chunks::<UNROLL>();
    for group in groups {
        if V <= 2 {
            prefetch(ahead);
            ahead = ahead.wrapping_add(ahead_step);
        }
        step!(group[0]);
        step!(group[1]);
        step!(group[2]);
        step!(group[3]);
    }
    for &offset in rest {
        step!(offset);
    }
    sums
}

#[inline(never)]
unsafe fn store_ragged(block: &Block, sums: &[[f32; 2 * MAX_LANES]], outputs: &[*mut f32], first: usize) {
    for (index, (sums, &output)) in sums.iter().zip(outputs).enumerate() {
        if index > 0 && output == outputs[index - 1] {
            break;
        }
        for (column, &sum) in (first..block.columns).zip(sums) {
            // SAFETY: the row and the column are the block's.
            unsafe { block.finish.store_one(sum, output, column) };
        }
    }
}

/// Does nothing but independent multiply-adds, and returns the number of floating-point operations.
pub fn spin(isa: Isa, rounds: usize) -> usize {
    #[inline(always)]
    fn spin_with<S: Simd>(simd: S, rounds: usize) -> usize {
        let mut sums = black_box([S::f32s::splat(simd, 1.0); 2 * TILE_ROWS]);
        let half = black_box(S::f32s::splat(simd, 0.5));
        for _ in 0..rounds {
            sums.iter_mut().for_each(|sum| *sum = sum.mul_add(half, half));
        }
        2 * black_box(sums).len() * S::f32s::LEN * rounds
    }
    dispatch!(isa.0, simd => spin_with(simd, rounds))
}
