//! Products of dense matrices of types other than `f32`.

use std::array;

use std::slice;

use fearless_simd::{dispatch, f64x8, i32x16, prelude::*};

use crate::Isa;

/// A panel holds one cache line from each row of the right operand.
pub const PANEL_ROW_BYTES: usize = 64;
const TILE_ROWS: usize = 4;

#[derive(Clone, Copy)]
pub enum Number {
    F64,
    /// Integers wrap around, so these serve for unsigned ones too.
    I32,
    I64,
}

/// `[rows, depth]` times `[depth, columns]`. None of them is zero.
pub struct Product {
    pub number: Number,
    pub lhs: *const u8,
    pub rhs: *const u8,
    pub output: *mut u8,
    pub rows: usize,
    pub depth: usize,
    pub columns: usize,
    /// Room for one panel.
    pub scratch: *mut u8,
}

macro_rules! add_scaled {
    ($simd:ident, $vector:ident, $sums:expr, $x:ident, $row:ident) => {
        ($vector::load_array($simd, $sums) + $vector::load_array($simd, $row) * $x).to_array()
    };
}

/// # Safety
/// The operands can be read, and the output and the scratch memory written. All are aligned for the type.
pub unsafe fn multiply(isa: Isa, product: &Product) {
    // SAFETY: the caller's promise.
    unsafe {
        match product.number {
            Number::F64 => {
                dispatch!(isa.0, simd => by_panel(product, #[inline(always)] |sums, x, row| *sums = add_scaled!(simd, f64x8, *sums, x, row)))
            }
            Number::I32 => {
                dispatch!(isa.0, simd => by_panel(product, #[inline(always)] |sums, x, row| *sums = add_scaled!(simd, i32x16, *sums, x, row)))
            }
            Number::I64 => dispatch!(isa.0, _ => by_panel::<i64, 8>(product, |sums, x, row| {
                *sums = array::from_fn(|at| sums[at].wrapping_add(x.wrapping_mul(row[at])));
            })),
        }
    }
}

#[inline(always)]
unsafe fn by_panel<T: Copy + Default, const WIDTH: usize>(
    product: &Product,
    add_scaled: impl Fn(&mut [T; WIDTH], T, [T; WIDTH]),
) {
    const { assert!(size_of::<[T; WIDTH]>() == PANEL_ROW_BYTES) };
    let Product { rows, depth, columns, .. } = *product;
    // SAFETY: the caller's promise; any bits are a number.
    let (lhs, rhs, output, panel) = unsafe {
        product.scratch.write_bytes(0, depth * PANEL_ROW_BYTES);
        (
            slice::from_raw_parts(product.lhs.cast::<T>(), rows * depth),
            slice::from_raw_parts(product.rhs.cast::<T>(), depth * columns),
            slice::from_raw_parts_mut(product.output.cast::<T>(), rows * columns),
            slice::from_raw_parts_mut(product.scratch.cast::<[T; WIDTH]>(), depth),
        )
    };
    for column in (0..columns).step_by(WIDTH) {
        let width = WIDTH.min(columns - column);
        for (packed, row) in panel.iter_mut().zip(rhs.chunks(columns)) {
            packed[..width].copy_from_slice(&row[column..][..width]);
        }
        for first in (0..rows).step_by(TILE_ROWS) {
            // A short tile repeats its last row.
            let tile: [usize; TILE_ROWS] = array::from_fn(|row| (first + row).min(rows - 1));
            let factors = tile.map(|row| &lhs[row * depth..][..depth]);
            let mut sums = [[T::default(); WIDTH]; TILE_ROWS];
            for (k, weights) in panel.iter().enumerate() {
                for (sums, factors) in sums.iter_mut().zip(factors) {
                    add_scaled(sums, factors[k], *weights);
                }
            }
            for (row, sums) in tile.into_iter().zip(sums) {
                output[row * columns + column..][..width].copy_from_slice(&sums[..width]);
            }
        }
    }
}
