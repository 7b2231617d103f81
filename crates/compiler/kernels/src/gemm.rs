//! The matrix product that also serves as convolution.
//!
//! The left operand is read where it lies: element `(m, k)` is at `rows[m] + depth[k]`. Two tables of offsets
//! describe a transposed matrix or the windows of an image equally well, so nothing is ever copied for it.
//! The right operand is packed into panels two vectors wide.

use std::array;
use std::hint::black_box;
use std::mem::MaybeUninit;

use fearless_simd::{Simd, dispatch, prelude::*};

use crate::depth::RUN;
use crate::finish::Edge;
use crate::{Arithmetic, Depth, Finish, Isa, has_many_registers, prefetch, settled};

/// Rows in a tile: with two vectors of columns that is twelve sums, which hide the latency of a multiply-add
/// and leave room for the operands in sixteen registers.
pub const TILE_ROWS: usize = 6;

/// With 32 registers tiles are taller. NEON's widest cores need sixteen sums, and AVX-512 would otherwise read its
/// panels faster than the second-level cache gives them.
pub(crate) const TALLEST: usize = 8;

const fn tallest<S: Simd>() -> usize {
    if has_many_registers(S::f32s::LEN) { TALLEST } else { TILE_ROWS }
}

/// The number of columns in a packed panel of `f32`.
pub fn panel_width(isa: Isa) -> usize {
    f32::panel_width(isa)
}

/// Some rows of the left operand times some consecutive panels of the right one.
pub struct ProductBlock<'a, A: Arithmetic> {
    pub rows: &'a [*const A::Term],
    pub depth: &'a Depth,
    /// `[columns / panel_width, depth, panel_width]`, with the last panel filled up.
    pub panels: *const A::Weight,
    pub columns: usize,
    pub output: *mut A::Sum,
    pub output_stride: usize,
    pub finish: Finish,
    /// What this thread will need after the block, to be fetched meanwhile. Any addresses will do.
    pub next: Next,
}

#[derive(Clone, Copy, Default)]
pub struct Next {
    pub panels: *const u8,
    pub output: *mut u8,
    /// A range of the left operand, and its length in bytes.
    pub input: (*const u8, usize),
}

/// # Safety
/// Every element that the block describes can be read, and those of the output written.
pub unsafe fn multiply<A: Arithmetic>(isa: Isa, block: &ProductBlock<A>) {
    // SAFETY: the caller's promise.
    unsafe { A::MULTIPLY(isa, block) }
}

/// As [`multiply`]. Only this crate instantiates it, so that it is optimised in every build.
pub(crate) unsafe fn multiply_as<A: Arithmetic>(isa: Isa, block: &ProductBlock<A>) {
    // SAFETY: the caller's promise.
    dispatch!(isa.0, simd => unsafe { by_panel(simd, block) });
}

#[inline(always)]
unsafe fn by_panel<S: Simd, A: Arithmetic>(simd: S, block: &ProductBlock<A>) {
    let (lanes, rows) = (A::Sums::<S>::LEN, block.rows.len());
    let mut column = 0;
    while column < block.columns {
        let left = block.columns - column;
        // SAFETY: each call stays within the block's rows and columns, or within its padded panels.
        column += unsafe {
            if const { S::f32s::LEN < A::NATIVE_LANES } {
                strips::<S, A, 4, 2>(simd, block, column, 0, rows.div_ceil(4))
            } else if rows == 1 && left >= 8 * lanes {
                // Too few rows cannot fill a tile, so they take several panels at once.
                strips::<S, A, 1, 8>(simd, block, column, 0, 1)
            } else if rows <= 2 && left >= 4 * lanes {
                strips::<S, A, 2, 4>(simd, block, column, 0, 1)
            } else if left == 3 * lanes {
                // A last vector by itself would have too few sums to hide the latency.
                strips::<S, A, 3, 3>(simd, block, column, 0, rows.div_ceil(3))
            } else if left <= lanes {
                strips::<S, A, 6, 1>(simd, block, column, 0, rows.div_ceil(6))
            } else {
                // Strips of equal height, give or take a row, waste less than a short one at the end.
                let count = rows.div_ceil(tallest::<S>());
                let (height, taller) = (rows / count, rows % count);
                let mut first = 0;
                for (height, count) in [(height + 1, taller), (height, count - taller)] {
                    match height {
                        _ if count == 0 => 0,
                        8 if const { tallest::<S>() == TALLEST } => {
                            strips::<S, A, 8, 2>(simd, block, column, first, count)
                        }
                        7 if const { tallest::<S>() == TALLEST } => {
                            strips::<S, A, 7, 2>(simd, block, column, first, count)
                        }
                        6 => strips::<S, A, 6, 2>(simd, block, column, first, count),
                        5 => strips::<S, A, 5, 2>(simd, block, column, first, count),
                        _ => strips::<S, A, 4, 2>(simd, block, column, first, count),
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
unsafe fn strips<S: Simd, A: Arithmetic, const R: usize, const V: usize>(
    simd: S,
    block: &ProductBlock<A>,
    column: usize,
    first_row: usize,
    count: usize,
) -> usize {
    let (lanes, rows) = (A::Sums::<S>::LEN, block.rows.len());
    let (width, panel_len) = (V * lanes, block.depth.len() * 2 * lanes);
    let panel = block.panels.wrapping_add(column * block.depth.len());
    let (next_panel, next_output) = match column + width < block.columns {
        true => (panel.wrapping_add(panel_len * V.div_ceil(2)), block.output.wrapping_add(column + width)),
        false => (block.next.panels.cast(), block.next.output.cast()),
    };
    // The tiles of a panel share the fetching of the next one, and all the tiles that of the next input.
    let (strips, panels) = (rows.div_ceil(tallest::<S>()), block.columns.div_ceil(2 * lanes));
    let strip = first_row.div_ceil(tallest::<S>());
    let (groups, runs) =
        ((block.depth.len() / UNROLL).max(1) * fetches::<S, A>(), (block.depth.len() / RUN).max(1));
    let ((input, input_bytes), tiles_done) = (block.next.input, column / (2 * lanes) * strips + strip);
    let mut ahead = [
        Stream::new(next_panel.cast(), panel_len * size_of::<A::Weight>(), strips * groups, strip * groups),
        Stream::new(input, input_bytes, panels * strips * runs, tiles_done * runs),
    ];
    // A block with fewer rows than a tile repeats its last one; otherwise the last tile moves up to fit.
    let within: [usize; R] = array::from_fn(|r| r.min(rows - 1));
    let output_offsets = within.map(|r| r * block.output_stride);
    simd.vectorize(
        #[inline(always)]
        move || {
            let mut room = MaybeUninit::uninit();
            let left = block.columns - column;
            // SAFETY: the parts of the epilogue have the block's columns.
            let mut edge = (left < width)
                .then(|| room.write(unsafe { Edge::new(block.finish.from_column(column), left) }));
            for first in (0..count).map(|strip| (first_row + strip * R).min(rows.saturating_sub(R))) {
                let in_rows_of = |output: *mut A::Sum| {
                    output_offsets.map(|at| output.wrapping_add(first * block.output_stride + at))
                };
                block.finish.prefetch(in_rows_of(next_output));
                // SAFETY: the rows are the block's, and `by_panel` chose columns that its panels have.
                unsafe {
                    let inputs = within.map(|r| *block.rows.get_unchecked(first + r));
                    let sums = tile::<S, A, R, V>(simd, inputs, block.depth, panel, panel_len, &mut ahead);
                    let edge = edge.as_deref_mut().filter(|_| V <= 2);
                    A::store(simd, (&block.finish, edge), sums, in_rows_of(block.output), column);
                }
            }
        },
    );
    width
}

/// Fetches a range of memory a little at a time.
#[derive(Clone, Copy)]
struct Stream {
    at: *const u8,
    step: usize,
}

impl Stream {
    /// To be finished in `steps`, of which `done` have been taken.
    #[inline(always)]
    fn new(start: *const u8, bytes: usize, steps: usize, done: usize) -> Self {
        let step = bytes.div_ceil(steps).min(CACHE_LINE);
        Self { at: start.wrapping_add(done * step), step }
    }

    #[inline(always)]
    fn advance(&mut self) {
        prefetch(self.at);
        self.at = self.at.wrapping_add(self.step);
    }
}

const CACHE_LINE: usize = 64;
const UNROLL: usize = 4;

/// How many lines of the next panel a tile may fetch in [`UNROLL`] steps, so that four tiles can fetch it all.
const fn fetches<S: Simd, A: Arithmetic>() -> usize {
    (2 * A::Sums::<S>::LEN * size_of::<A::Weight>()).div_ceil(CACHE_LINE)
}

#[inline(always)]
#[allow(clippy::needless_range_loop, reason = "constant indices keep the sums in registers")]
unsafe fn tile<S: Simd, A: Arithmetic, const R: usize, const V: usize>(
    simd: S,
    rows: [*const A::Term; R],
    depth: &Depth,
    mut panel: *const A::Weight,
    panel_len: usize,
    ahead: &mut [Stream; 2],
) -> [[A::Sums<S>; V]; R] {
    let lanes = A::Sums::<S>::LEN;
    let mut sums = [[A::zero(simd); V]; R];
    macro_rules! step {
        ($rows:expr, $offset:expr) => {
            // SAFETY: the offset is one of the block's, and `panel` is at its row of the panel.
            unsafe {
                // Read once: the compiler would not keep it across `settled`.
                let offset = $offset;
                let mut weights = [A::zero(simd); V];
                for v in 0..V {
                    weights[v] = A::weights(simd, panel.add(v / 2 * panel_len + v % 2 * lanes));
                }
                for r in 0..R {
                    let x = A::factor(simd, *$rows[r].offset(offset));
                    for v in 0..V {
                        sums[r][v] = settled(simd, A::add_product(simd, sums[r][v], x, weights[v]));
                    }
                }
                panel = panel.add(2 * lanes);
            }
        };
    }
    let mut fetch = || {
        if V <= 3 {
            (0..RUN / UNROLL * fetches::<S, A>()).for_each(|_| ahead[0].advance());
            ahead[1].advance();
        }
    };
    #[cfg(target_arch = "aarch64")]
    // SAFETY: the terms are the block's, and `panel` is at its first row.
    unsafe {
        let terms = crate::arm::Terms::<A, R> { rows, depth, panel, panel_len };
        match terms.sum_if_quads::<S, V>(&mut fetch) {
            Some(all) => return all,
            None if depth.runs.is_empty() => {}
            None => sums = terms.sum_runs(simd, &mut fetch),
        }
        panel = panel.wrapping_add(depth.runs.len() * RUN * 2 * lanes);
    }
    #[cfg(not(target_arch = "aarch64"))]
    for &start in &depth.runs {
        fetch();
        let run = rows.map(|row| row.wrapping_offset(start));
        step!(run, 0);
        step!(run, 1);
        step!(run, 2);
        step!(run, 3);
        step!(run, 4);
        step!(run, 5);
        step!(run, 6);
        step!(run, 7);
    }
    let (groups, rest) = depth.singles.as_chunks::<UNROLL>();
    for group in groups {
        if V <= 3 {
            (0..fetches::<S, A>()).for_each(|_| ahead[0].advance());
        }
        step!(rows, group[0]);
        step!(rows, group[1]);
        step!(rows, group[2]);
        step!(rows, group[3]);
    }
    for &offset in rest {
        step!(rows, offset);
    }
    sums
}

/// Does nothing but independent multiply-adds, and returns the number of floating-point operations.
pub fn spin(isa: Isa, rounds: usize) -> usize {
    #[inline(always)]
    fn spin_with<S: Simd>(simd: S, rounds: usize) -> usize {
        let mut sums = black_box(
            [S::f32s::splat(simd, 1.0); if cfg!(target_arch = "aarch64") {
                2 * TALLEST
            } else {
                2 * TILE_ROWS
            }],
        );
        let half = black_box(S::f32s::splat(simd, 0.5));
        for _ in 0..rounds {
            sums.iter_mut().for_each(|sum| *sum = half.mul_add(half, *sum));
        }
        2 * black_box(sums).len() * S::f32s::LEN * rounds
    }
    dispatch!(isa.0, simd => spin_with(simd, rounds))
}
