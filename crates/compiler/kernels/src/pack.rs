//! Copies the right operand of a product into the panels that `gemm` reads.

use std::array;

use fearless_simd::{Simd, dispatch, f32x4, prelude::*};

use crate::{Arithmetic, Isa, load, store};

/// Where packed weights go: from some term on, in panels that each have so many `terms` in all.
#[derive(Clone, Copy)]
pub struct Panels<W> {
    pub start: *mut W,
    pub terms: usize,
}

/// Packs the matrix whose element `(k, n)` is at `source + depth[k] + columns[n]`, and fills up the last panel.
///
/// # Safety
/// Those elements can be read, and `panels` has room for `depth` rows of whole panels.
pub unsafe fn pack(isa: Isa, source: *const f32, depth: &[isize], columns: &[isize], panels: *mut f32) {
    // SAFETY: the caller's promise.
    unsafe { pack_floats(isa, source, depth, columns, Panels { start: panels, terms: depth.len() }) }
}

/// As [`pack`], for some of the terms.
pub(crate) unsafe fn pack_floats(
    isa: Isa,
    source: *const f32,
    depth: &[isize],
    columns: &[isize],
    panels: Panels<f32>,
) {
    // SAFETY: the caller's promise.
    dispatch!(isa.0, simd => unsafe { pack_with(simd, source, depth, columns, panels) });
}

/// As [`pack_floats`], for any type. `depth` has the elements of one term after another.
pub(crate) unsafe fn pack_any<A: Arithmetic>(
    isa: Isa,
    source: *const A::Source,
    depth: &[isize],
    columns: &[isize],
    panels: Panels<A::Weight>,
) {
    const TERMS_AT_ONCE: usize = 8;
    let (terms, are_neighbours) = (depth.len() / A::ELEMENTS, is_contiguous(columns));
    dispatch!(isa.0, simd => {
        let width = 2 * lanes_of::<_, A>(simd);
        for first in (0..terms).step_by(TERMS_AT_ONCE) {
            for (panel, columns) in columns.chunks(width).enumerate() {
                for term in first..terms.min(first + TERMS_AT_ONCE) {
                    // SAFETY: every read is of an element of the matrix, and every write is within its panels.
                    unsafe {
                        let row = std::slice::from_raw_parts_mut(panels.start.add((panel * panels.terms + term) * width), width);
                        let weight = |column: isize| A::weight(|it| *source.offset(*depth.get_unchecked(term * A::ELEMENTS + it) + column));
                        if are_neighbours && columns.len() == width {
                            row.iter_mut().zip(columns[0]..).for_each(|(to, column)| *to = weight(column));
                        } else {
                            row.fill(A::Weight::default());
                            row.iter_mut().zip(columns).for_each(|(to, &column)| *to = weight(column));
                        }
                    }
                }
            }
        }
    });
}

#[inline(always)]
fn lanes_of<S: Simd, A: Arithmetic>(_: S) -> usize {
    A::Sums::<S>::LEN
}

fn is_contiguous(offsets: &[isize]) -> bool {
    offsets.windows(2).fold(true, |so_far, pair| so_far & (pair[1] == pair[0] + 1))
}

#[inline(always)]
unsafe fn pack_with<S: Simd>(
    simd: S,
    source: *const f32,
    depth: &[isize],
    columns: &[isize],
    Panels { start: panels, terms }: Panels<f32>,
) {
    let (lanes, width) = (S::f32s::LEN, 2 * S::f32s::LEN);
    let panel_len = terms * width;
    let whole = if is_contiguous(columns) { columns.len() / width } else { 0 };
    // SAFETY: every read is of an element of the matrix, and every write is within its panels.
    unsafe {
        // A few rows at a time go to every panel, so that both the reads and the writes come in runs.
        for (first, rows) in (0..).step_by(8).zip(depth.chunks(8)) {
            for panel in 0..whole {
                for (k, &row) in (first..).zip(rows) {
                    let from = source.offset(row + columns[panel * width]);
                    let to = panels.add(panel * panel_len + k * width);
                    store::<S>(load(simd, from), to);
                    store::<S>(load(simd, from.add(lanes)), to.add(lanes));
                }
            }
        }
        let is_transposed = whole * width < columns.len() && is_contiguous(depth);
        for (panel, columns) in columns.chunks(width).enumerate().skip(whole) {
            let panel = panels.add(panel * panel_len);
            let mut done = 0;
            while is_transposed && columns.len() == width && done + 4 <= depth.len() {
                for (first, four) in (0..).step_by(4).zip(columns.as_chunks::<4>().0) {
                    let from = four.map(|column| source.offset(depth[done] + column));
                    transpose_4x4(simd, from, panel.add(done * width + first), width);
                }
                done += 4;
            }
            for (k, &row) in depth.iter().enumerate().skip(done) {
                let to = panel.add(k * width);
                to.write_bytes(0, width);
                columns.iter().enumerate().for_each(|(n, &column)| *to.add(n) = *source.offset(row + column));
            }
        }
    }
}

#[inline(always)]
unsafe fn transpose_4x4<S: Simd>(simd: S, from: [*const f32; 4], to: *mut f32, stride: usize) {
    // SAFETY: the caller passes four readable runs of four elements, and four writable ones.
    unsafe {
        let [a, b, c, d] = array::from_fn(|i| f32x4::load_array(simd, from[i].cast::<[f32; 4]>().read()));
        let ((ac_low, ac_high), (bd_low, bd_high)) = (a.interleave(c), b.interleave(d));
        let ((first, second), (third, fourth)) = (ac_low.interleave(bd_low), ac_high.interleave(bd_high));
        for (i, row) in [first, second, third, fourth].into_iter().enumerate() {
            to.add(i * stride).cast::<[f32; 4]>().write(row.to_array());
        }
    }
}
