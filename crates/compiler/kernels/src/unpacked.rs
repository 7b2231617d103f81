//! A product that packs its right operand as it goes, because too few rows use that to pay for a pass of its own.
//!
//! The operand's rows are far apart, and a cache holds only so many lines at one distance from each other. So the sums
//! are taken a few terms at a time, and wait in scratch memory in between. A panel's first tile keeps a copy of what it
//! reads for the others, and all of them fetch the next terms into the second-level cache.

use std::mem::MaybeUninit;

use fearless_simd::{Simd, dispatch, prelude::*};

use crate::gemm::TILE_ROWS;
use crate::{Isa, MAX_LANES, has_many_registers, load, prefetch, store};

/// The most terms in a block.
pub const TERMS: usize = 64;

const LINE_FLOATS: usize = 16;

/// The most rows that tiles have beyond those that they cover.
pub const SPARE_ROWS: usize = TILE_ROWS + 1;

/// The heights of the tiles that cover so many rows, perhaps with a few to spare.
pub fn tile_heights(isa: Isa, rows: usize) -> impl Iterator<Item = usize> + Clone {
    let tall = if has_many_registers(isa.lanes()) { 2 * TILE_ROWS } else { TILE_ROWS };
    let count = rows.div_ceil(tall);
    let short = (count * tall - rows) / (tall / 3);
    (0..count).map(move |tile| if tile + short < count { tall } else { tall / 3 * 2 })
}

/// Some terms of the sums of some whole panels' columns.
pub struct UnpackedBlock<'a> {
    /// Rows of [`TERMS`], as many as the tiles have.
    pub lhs: *const f32,
    pub heights: &'a [usize],
    pub rows: usize,
    pub terms: usize,
    pub weights: *const f32,
    pub weight_stride: isize,
    pub columns: usize,
    /// The sums of earlier terms, one tile after another.
    pub sums: *mut f32,
    /// Whether there are earlier terms, and later ones.
    pub continues: bool,
    pub is_continued: bool,
    pub output: *mut f32,
    pub output_stride: usize,
    /// Where the weights of the next block start. Any address will do.
    pub next: *const f32,
}

/// # Safety
/// Every element that the block describes can be read, and those of the sums and the output written.
pub unsafe fn accumulate(isa: Isa, block: &UnpackedBlock) {
    // SAFETY: the caller's promise.
    dispatch!(isa.0, simd => unsafe { by_tile(simd, block) });
}

/// Where the fetching of the next block has got to.
#[derive(Clone, Copy)]
struct Ahead {
    at: *const f32,
    row_end: *const f32,
    /// The floats from one fetch to the next.
    step: usize,
}

impl Ahead {
    #[inline(always)]
    fn fetch(&mut self, block: &UnpackedBlock, count: usize) {
        (0..count).for_each(|fetch| prefetch(self.at.wrapping_add(fetch * self.step)));
        self.at = self.at.wrapping_add(count * self.step);
        if self.at >= self.row_end {
            std::hint::cold_path();
            self.row_end = self.row_end.wrapping_offset(block.weight_stride);
            self.at = self.row_end.wrapping_sub(block.columns);
        }
    }
}

/// The steps between two rounds of fetching. Several of AVX-512's would not fit the registers.
const fn run_of(lanes: usize) -> usize {
    MAX_LANES / lanes * if lanes == MAX_LANES { 1 } else { 2 }
}

#[repr(align(64))]
struct Panel([f32; TERMS * 2 * MAX_LANES]);

#[inline(always)]
unsafe fn by_tile<S: Simd>(simd: S, block: &UnpackedBlock) {
    let width = 2 * S::f32s::LEN;
    let step = (2 * LINE_FLOATS).div_ceil(block.heights.len()).min(LINE_FLOATS);
    let mut ahead = Ahead { at: block.next, row_end: block.next.wrapping_add(block.columns), step };
    let mut room = MaybeUninit::<Panel>::uninit();
    // SAFETY: only its address is taken.
    let (panel, mut waiting) = (unsafe { &raw mut (*room.as_mut_ptr()).0 }.cast::<f32>(), block.sums);
    for column in (0..block.columns).step_by(width) {
        let mut row = 0;
        for &height in block.heights {
            macro_rules! tile {
                ($rows:literal) => {
                    match row {
                        0 => tile::<S, $rows, true>(simd, block, [row, column], [panel, waiting], ahead),
                        _ => tile::<S, $rows, false>(simd, block, [row, column], [panel, waiting], ahead),
                    }
                };
            }
            // SAFETY: each tile is within the block, but for rows to spare, and the first has filled the panel.
            ahead = unsafe {
                match (const { has_many_registers(S::f32s::LEN) }, height.is_multiple_of(3)) {
                    (true, true) => tile!(12),
                    (true, false) => tile!(8),
                    (false, true) => tile!(6),
                    (false, false) => tile!(4),
                }
            };
            (row, waiting) = (row + height, waiting.wrapping_add(height * width));
        }
    }
}

#[inline(always)]
#[allow(clippy::needless_range_loop, reason = "constant indices keep the sums in registers")]
unsafe fn tile<S: Simd, const R: usize, const IS_FIRST: bool>(
    simd: S,
    block: &UnpackedBlock,
    [row, column]: [usize; 2],
    [mut panel, waiting]: [*mut f32; 2],
    mut ahead: Ahead,
) -> Ahead {
    let lanes = S::f32s::LEN;
    let mut sums = [[S::f32s::splat(simd, 0.0); 2]; R];
    // SAFETY: the caller's promise.
    unsafe {
        if block.continues {
            for r in 0..R {
                sums[r] =
                    [load(simd, waiting.add(2 * r * lanes)), load(simd, waiting.add((2 * r + 1) * lanes))];
            }
        }
        let (mut factors, mut weights) = (block.lhs.add(row * TERMS), block.weights.add(column));
        macro_rules! step {
            () => {
                let from = if IS_FIRST { weights } else { panel.cast_const() };
                let both = [load(simd, from), load(simd, from.add(lanes))];
                if IS_FIRST {
                    store::<S>(both[0], panel);
                    store::<S>(both[1], panel.add(lanes));
                }
                panel = panel.add(2 * lanes);
                for r in 0..R {
                    let x = S::f32s::splat(simd, *factors.add(r * TERMS));
                    sums[r] = [x.mul_add(both[0], sums[r][0]), x.mul_add(both[1], sums[r][1])];
                }
                (factors, weights) = (factors.add(1), weights.wrapping_offset(block.weight_stride));
            };
        }
        let run = const { run_of(S::f32s::LEN) };
        for _ in 0..block.terms / run {
            ahead.fetch(block, run * lanes / LINE_FLOATS);
            for _ in 0..run {
                step!();
            }
        }
        for _ in 0..block.terms % run {
            step!();
        }
        let (mut to, stride, rows) = match block.is_continued {
            true => (waiting, 2 * lanes, R),
            false => {
                (block.output.add(row * block.output_stride + column), block.output_stride, block.rows - row)
            }
        };
        for r in 0..R {
            if r < rows {
                store::<S>(sums[r][0], to);
                store::<S>(sums[r][1], to.add(lanes));
            }
            to = to.wrapping_add(stride);
        }
    }
    ahead
}
