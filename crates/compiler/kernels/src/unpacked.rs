//! A product that packs its right operand as it goes, because too few rows use that to pay for a pass of its own.
//!
//! The operand's rows are far apart, and a cache holds only so many lines at one distance from each other. So the sums
//! are taken a few terms at a time, and wait in the output in between. Between their steps, the tiles of one panel copy
//! the next panel into the first-level cache, and fetch the next terms into the second.

use std::array;
use std::hint::black_box;
use std::mem::MaybeUninit;

use fearless_simd::{Simd, dispatch, prelude::*};

use crate::gemm::TILE_ROWS;
use crate::{Isa, MAX_LANES, has_many_registers, load, prefetch, store};

/// The most terms in a block.
pub const TERMS: usize = 64;

/// The steps between two shares of the chores.
const RUN: usize = 8;
const LINE_FLOATS: usize = 16;

/// The heights of the tiles that cover so many rows, perhaps with a few to spare.
pub fn tile_heights(isa: Isa, rows: usize) -> impl Iterator<Item = usize> + Clone {
    let tall = if has_many_registers(isa.lanes()) { 2 * TILE_ROWS } else { TILE_ROWS };
    let count = rows.div_ceil(tall);
    let short = (count * tall - rows) / (tall / 3);
    (0..count).map(move |tile| if tile + short < count { tall } else { tall / 3 * 2 })
}

/// Some terms of the sums of some whole panels' columns.
pub struct UnpackedBlock<'a> {
    /// One tile after another, each as `[terms, height]`.
    pub lhs: *const f32,
    pub heights: &'a [usize],
    pub rows: usize,
    pub terms: usize,
    pub weights: *const f32,
    pub weight_stride: isize,
    pub columns: usize,
    pub output: *mut f32,
    pub output_stride: usize,
    /// Whether the output has the sums of earlier terms.
    pub continues: bool,
    /// Where the weights of the next block start. Any address will do.
    pub next: *const f32,
}

/// # Safety
/// Every element that the block describes can be read, and those of the output written.
pub unsafe fn accumulate(isa: Isa, block: &UnpackedBlock) {
    // SAFETY: the caller's promise.
    dispatch!(isa.0, simd => unsafe { by_tile(simd, block) });
}

#[repr(align(64))]
struct Panel([f32; TERMS * 2 * MAX_LANES]);

/// What the tiles do between their runs of steps, in equal shares.
struct Chores<'a> {
    block: &'a UnpackedBlock<'a>,
    /// The rows of a panel that one share copies.
    share: usize,
    from: *const f32,
    to: *mut f32,
    rows_left: usize,
    /// The next block is fetched row after row.
    fetched_row: *const f32,
    fetched_column: usize,
}

impl Chores<'_> {
    #[inline(always)]
    unsafe fn copy<S: Simd>(&mut self, simd: S, rows: usize) {
        let (lanes, rows) = (S::f32s::LEN, rows.min(self.rows_left));
        self.rows_left -= rows;
        for _ in 0..rows {
            // SAFETY: the panel has this row, and its copy has room.
            unsafe {
                [0, lanes]
                    .into_iter()
                    .for_each(|at| store::<S>(load(simd, self.from.add(at)), self.to.add(at)))
            };
            (self.from, self.to) =
                (self.from.wrapping_offset(self.block.weight_stride), self.to.wrapping_add(2 * lanes));
        }
    }

    #[inline(always)]
    unsafe fn take_share<S: Simd>(&mut self, simd: S) {
        // SAFETY: the caller's promise.
        unsafe { self.copy(simd, self.share) };
        let floats = self.share * 2 * S::f32s::LEN;
        (0..floats)
            .step_by(LINE_FLOATS)
            .for_each(|at| prefetch(self.fetched_row.wrapping_add(self.fetched_column + at)));
        self.fetched_column += floats;
        if self.fetched_column >= self.block.columns {
            (self.fetched_row, self.fetched_column) =
                (self.fetched_row.wrapping_offset(self.block.weight_stride), 0);
        }
    }
}

#[inline(always)]
unsafe fn by_tile<S: Simd>(simd: S, block: &UnpackedBlock) {
    let (width, mut room) = (2 * S::f32s::LEN, [const { MaybeUninit::<Panel>::uninit() }; 2]);
    // SAFETY: only their addresses are taken.
    let mut panels = room.each_mut().map(|panel| unsafe { &raw mut (*panel.as_mut_ptr()).0 }.cast::<f32>());
    let (share, from, to, rows_left) =
        (RUN.div_ceil(block.heights.len()), block.weights, panels[0], block.terms);
    let mut chores = Chores { block, share, from, to, rows_left, fetched_row: block.next, fetched_column: 0 };
    for column in (0..block.columns).step_by(width) {
        // SAFETY: each tile is within the block, but for rows to spare, and its panel has been copied.
        unsafe {
            chores.copy(simd, block.terms);
            chores.rows_left = if column + width < block.columns { block.terms } else { 0 };
            (chores.from, chores.to) = (block.weights.wrapping_add(column + width), panels[1]);
            let mut row = 0;
            for &height in block.heights {
                match (const { has_many_registers(S::f32s::LEN) }, height.is_multiple_of(3)) {
                    (true, true) => tile::<S, 12>(simd, [row, column], panels[0], &mut chores),
                    (true, false) => tile::<S, 8>(simd, [row, column], panels[0], &mut chores),
                    (false, true) => tile::<S, 6>(simd, [row, column], panels[0], &mut chores),
                    (false, false) => tile::<S, 4>(simd, [row, column], panels[0], &mut chores),
                }
                row += height;
            }
        }
        panels.swap(0, 1);
    }
}

#[inline(always)]
#[allow(clippy::needless_range_loop, reason = "constant indices keep the sums in registers")]
unsafe fn tile<S: Simd, const R: usize>(
    simd: S,
    [row, column]: [usize; 2],
    mut weights: *const f32,
    chores: &mut Chores,
) {
    let (lanes, block) = (S::f32s::LEN, chores.block);
    let output =
        |r: usize| block.output.wrapping_add((row + r).min(block.rows - 1) * block.output_stride + column);
    let mut sums = [[S::f32s::splat(simd, 0.0); 2]; R];
    // SAFETY: the caller's promise.
    unsafe {
        if block.continues {
            (0..R).for_each(|r| sums[r] = array::from_fn(|v| load(simd, output(r).add(v * lanes))));
        }
        let mut factors = block.lhs.add(row * block.terms);
        for first in (0..block.terms).step_by(RUN) {
            chores.take_share(simd);
            // Unrolled, the steps would no longer fit the registers.
            for _ in 0..black_box(RUN.min(block.terms - first)) {
                let both = [load(simd, weights), load(simd, weights.add(lanes))];
                for r in 0..R {
                    let x = S::f32s::splat(simd, *factors.add(r));
                    sums[r] = [x.mul_add(both[0], sums[r][0]), x.mul_add(both[1], sums[r][1])];
                }
                (factors, weights) = (factors.add(R), weights.add(2 * lanes));
            }
        }
        // A row to spare is stored where the last one is, and so before it.
        for r in (0..R).rev() {
            store::<S>(sums[r][0], output(r));
            store::<S>(sums[r][1], output(r).add(lanes));
        }
    }
}
