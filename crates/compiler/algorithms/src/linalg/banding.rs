//! Reflecting a matrix to a real band. Each step must see the whole trailing matrix, so its speed is that of memory:
//! the update that one step owes is put off, and made in the single pass that the next step takes.
//!
//! A matrix's columns are the rows here. They are padded with zeros to whole groups of lanes, and the vectors are
//! zero where a step has no say, so the inner loops have no ragged ends.

use std::iter::zip;

use tensorkiln_error::Result;

use super::householder::{Reflectors, make_reflector};
use super::iteration::Bands;
use super::vector::{add_scaled, inner_product};
use super::{Matrix, Scalar, View, ViewMut};
use crate::Poll;
use crate::simd::vectorized;

const LANES: usize = 8;

fn padded<T: Scalar>(columns: View<T>) -> Matrix<T> {
    let mut matrix = Matrix::filled(columns.rows, columns.columns.next_multiple_of(LANES), T::zero());
    matrix.view_mut().block(0..columns.rows, 0..columns.columns).assign(columns);
    matrix
}

/// The groups of lanes from the one that holds `start` on.
#[inline(always)]
fn groups<T>(x: &[T], start: usize) -> &[[T; LANES]] {
    &x.as_chunks().0[start / LANES..]
}

#[inline(always)]
fn groups_mut<T>(x: &mut [T], start: usize) -> &mut [[T; LANES]] {
    &mut x.as_chunks_mut().0[start / LANES..]
}

#[inline(always)]
fn lanes<T: Scalar>(lane: impl Fn(usize) -> T) -> [T; LANES] {
    let mut group = [T::zero(); LANES];
    group.iter_mut().enumerate().for_each(|(i, slot)| *slot = lane(i));
    group
}

/// Kept out of line, or the compiler narrows the loop that made `x` to suit this tree.
#[inline(never)]
fn total<T: Scalar>(x: &[T; LANES]) -> T {
    ((x[0] + x[4]) + (x[2] + x[6])) + ((x[1] + x[5]) + (x[3] + x[7]))
}

/// Makes a reflector of `column[start..end]` in place, and returns its scale. `vector` gets all of its vector.
fn extract_reflector<T: Scalar>(column: &mut [T], start: usize, end: usize, vector: &mut [T]) -> T {
    let scale = make_reflector(&mut column[start..end]);
    vector[..start].fill(T::zero());
    vector[start..end].copy_from_slice(&column[start..end]);
    vector[start] = T::one();
    scale
}

/// For a Hermitian matrix of which row `i` of `upper` has column `i`, from the diagonal on. The reflectors skip the
/// first coordinate.
pub fn tridiagonalize<T: Scalar>(upper: View<T>, poll: Poll) -> Result<(Bands, Reflectors<T>)> {
    let (n, mut columns) = (upper.rows, padded(upper));
    // The groups on the diagonal are kept whole.
    for i in 0..n {
        (i / LANES * LANES..i).for_each(|j| columns[(i, j)] = columns[(j, i)].conjugate());
        columns[(i, i)] = T::from_real(columns[(i, i)].real());
    }
    // The update that is owed takes away `v w* + w v*`. The next one is made from the matrix times `u`.
    let [mut v, mut w, mut u, mut product] = [(); 4].map(|()| vec![T::zero(); columns.columns]);
    let mut scales = Vec::new();
    for step in 0..n {
        poll()?;
        let column = &mut columns.row_mut(step)[step..];
        add_scaled(column, -w[step].conjugate(), &v[step..]);
        add_scaled(column, -v[step].conjugate(), &w[step..]);
        if step + 1 == n {
            break;
        }
        let scale = extract_reflector(columns.row_mut(step), step + 1, n, &mut u);
        scales.push(scale);
        product.fill(T::zero());
        for i in step + 1..n {
            update_and_multiply(columns.row_mut(i), i, [&v, &w, &u], &mut product);
        }
        product.iter_mut().for_each(|x| *x *= scale);
        let correction = T::from_f64(-0.5) * scale * inner_product(&product, &u);
        add_scaled(&mut product, correction, &u);
        (v, w, u, product) = (u, product, v, w);
    }
    let band = |offset: usize| (offset..n).map(|i| columns[(i - offset, i)].real().into()).collect();
    let packed = Matrix::copy_of(columns.view().block(0..scales.len(), 1..n));
    Ok((Bands { main: band(0), side: band(1) }, Reflectors { packed, scales }))
}

/// Replaces the lower triangle of a Hermitian matrix with its two bands and the vectors, and returns their scales.
pub fn tridiagonalize_in_place<T: Scalar>(mut a: ViewMut<T>, poll: Poll) -> Result<Vec<T>> {
    let mut columns = Matrix::copy_of(a.view().transposed()).upper_triangle();
    let divisor = columns.bring_into_range();
    let (bands, Reflectors { mut packed, scales }) = tridiagonalize(columns.view(), poll)?;
    packed.scale_lower(0, divisor);
    for (i, &diagonal) in bands.main.iter().enumerate() {
        (0..i).for_each(|j| a.row_mut(i)[j] = packed[(j, i - 1)]);
        a.row_mut(i)[i] = T::from_f64(diagonal) * divisor;
    }
    Ok(scales)
}

/// Updates column `i`, and adds to `product` what it and its mirror image contribute.
fn update_and_multiply<T: Scalar>(column: &mut [T], i: usize, [v, w, u]: [&[T]; 3], product: &mut [T]) {
    let (v_weight, w_weight) = (w[i].conjugate(), v[i].conjugate());
    let sums = vectorized(|| {
        // The group on the diagonal has its mirror image in other columns.
        let (mut sums, mut weight, below) = ([T::zero(); LANES], T::zero(), u[i]);
        let vectors = zip(zip(groups(v, i), groups(w, i)), groups(u, i));
        for ((slot, product), ((&v, &w), &u)) in
            zip(zip(groups_mut(column, i), groups_mut(product, i)), vectors)
        {
            let (old, before) = (*slot, *product);
            let new = lanes(|k| old[k] - (v_weight * v[k] + w_weight * w[k]));
            sums = lanes(|k| sums[k] + new[k].conjugate() * u[k]);
            (*slot, *product, weight) = (new, lanes(|k| before[k] + weight * new[k]), below);
        }
        sums
    });
    product[i] += total(&sums);
}

/// Gives the bands, and the reflectors of the left side and of the right side, which skip the first coordinate. The
/// single pass is that of Howell, Demmel, Fulton, Hammarling and Marmol, "Cache efficient bidiagonalization".
pub fn bidiagonalize<T: Scalar>(
    transposed: View<T>,
    poll: Poll,
) -> Result<(Bands, Reflectors<T>, Reflectors<T>)> {
    let (m, n, mut columns) = (transposed.columns, transposed.rows, padded(transposed));
    let mut rows = Matrix::filled(n.saturating_sub(1), n.saturating_sub(1), T::zero());
    let (mut left_scales, mut right_scales, mut side) = (Vec::new(), Vec::new(), Vec::new());
    // Column `j` is owed `debts[j] * image`.
    let [mut v, mut image, mut next_image] = [(); 3].map(|()| vec![T::zero(); columns.columns]);
    let mut debts = vec![T::zero(); n];
    for step in 0..n {
        poll()?;
        add_scaled(columns.row_mut(step), debts[step], &image);
        let scale = extract_reflector(columns.row_mut(step), step, m, &mut v);
        left_scales.push(scale);
        if step + 1 == n {
            break;
        }
        // The right reflector's vector is a multiple of the row but for its first entry, so the other columns can
        // be summed before that multiple is known.
        let row = &mut rows.row_mut(step)[step..];
        next_image.fill(T::zero());
        for (entry, j) in zip(&mut *row, step + 1..n) {
            let column = columns.row_mut(j);
            let weight = -scale.conjugate() * update_and_project(column, step, debts[j], &image, &v);
            *entry = (column[step] + weight).conjugate();
            let share = if j == step + 1 { T::zero() } else { *entry };
            reflect_and_sum(column, step, [weight, share], &v, &mut next_image);
        }
        let (head, scale) = (row[0], make_reflector(row));
        let band = std::mem::replace(&mut row[0], T::one());
        let multiple = if scale.is_zero() { scale } else { T::one().over(head - band) };
        image.copy_from_slice(columns.row(step + 1));
        add_scaled(&mut image, multiple, &next_image);
        image[..=step].fill(T::zero());
        zip(&mut debts[step + 1..], &*row).for_each(|(debt, entry)| *debt = -scale * entry.conjugate());
        right_scales.push(scale);
        side.push(band.real().into());
    }
    let main = (0..n).map(|i| columns[(i, i)].real().into()).collect();
    let left = Reflectors { packed: Matrix::copy_of(columns.view().block(0..n, 0..m)), scales: left_scales };
    Ok((Bands { main, side }, left, Reflectors { packed: rows, scales: right_scales }))
}

/// `column += debt * image`, and then its inner product with `v`.
fn update_and_project<T: Scalar>(column: &mut [T], start: usize, debt: T, image: &[T], v: &[T]) -> T {
    total(&vectorized(move || {
        let mut sums = [T::zero(); LANES];
        for (slot, (&image, &v)) in
            zip(groups_mut(column, start), zip(groups(image, start), groups(v, start)))
        {
            let old = *slot;
            let new = lanes(|k| old[k] + debt * image[k]);
            (*slot, sums) = (new, lanes(|k| sums[k] + v[k].conjugate() * new[k]));
        }
        sums
    }))
}

/// `column += weight * v`, and then `sum += share * column`.
fn reflect_and_sum<T: Scalar>(
    column: &mut [T],
    start: usize,
    [weight, share]: [T; 2],
    v: &[T],
    sum: &mut [T],
) {
    let start = start / LANES * LANES;
    vectorized(move || {
        for ((slot, sum), &v) in zip(zip(&mut column[start..], &mut sum[start..]), &v[start..]) {
            let new = *slot + weight * v;
            (*slot, *sum) = (new, *sum + share * new);
        }
    });
}
