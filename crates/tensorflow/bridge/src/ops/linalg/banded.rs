//! Triangular systems that are stored as their bands, in time and memory that grow only with the bands.

use tensorkiln_error::{Result, ensure};
use tensorkiln_hlo::{Builder, Padding, Reduction, broadcast_dims};
use tensorkiln_tensor::DType;

use super::{Matrices, matrices, right_hand_sides};
use crate::formula::{formula, formulas};
use crate::ops::recurrence::Recurrence;
use crate::{Attempt, Lowering};

/// Column `i` of `matrix` is row `i` of the system from right to left, so a lower one starts at the diagonal, and an
/// upper one ends there. Each kind of system is first turned into a lower one.
pub(super) fn solve(cx: &mut Lowering) -> Attempt {
    let (a, lower, adjoint) =
        (matrices(cx, "matrix")?, cx.attr::<bool>("lower")?, cx.attr::<bool>("adjoint")?);
    let (b, bands, size) = (right_hand_sides(cx, a.columns, None)?, a.rows, a.columns);
    let (ir, batch) = (&mut *cx.ir, broadcast_dims(&a.batch, &b.batch)?);
    ensure!(
        !ir.shape(a.value).is_empty() && !ir.shape(b.value).is_empty(),
        "`matrix` and `rhs` must not be empty"
    );
    let (own_axis, axis, dtype) = (a.batch.len(), batch.len(), ir.dtype(a.value));

    check_pivots(ir, &a, if lower { 0 } else { bands - 1 })?;
    let mut diagonals = if lower { a.value } else { ir.reverse(a.value, &[own_axis, own_axis + 1])? };
    if adjoint {
        // Row `i` of the transpose has, in band `k`, what row `i + k` had. That system is upper, and is mirrored.
        let mut padding = vec![Padding::NONE; own_axis + 2];
        padding[own_axis + 1].high = bands;
        let padded = ir.pad_with_zeros(diagonals, padding)?;
        diagonals = formula(ir, [padded], |[padded]| {
            let starts = padded.indices(DType::I64, bands, 1) * (size + bands + 1) + (size - 1);
            let flat = padded.reshape(&[&a.batch[..], &[bands * (size + bands)]].concat());
            flat.take(starts - padded.indices(DType::I64, size, 0), own_axis).conj()
        })?;
    }
    let [rows, b] = formulas(ir, [diagonals, b.value], |[diagonals, rhs]| {
        // What lies beyond the matrix's corner may be anything.
        let is_inside = rhs.indices(DType::I64, bands, 1).le(rhs.indices(DType::I64, size, 0));
        let rows = is_inside.select(diagonals.widen(), 0).then(|ir, x| ir.move_axis(x, own_axis + 1, 0));
        let rhs = rhs.widen().broadcast_to(&[&batch[..], &[size, b.columns]].concat());
        [
            rows.reshape(&[&[size], &a.batch[..], &[bands, 1]].concat()),
            rhs.then(|ir, x| ir.move_axis(x, axis, 0)),
        ]
    })?;
    let mirrored: &[usize] = if lower == adjoint { &[0] } else { &[] };
    let b = ir.reverse(b, mirrored)?;
    let entry = ir.dims(b)[1..].to_vec();
    let (row, window) =
        ([&batch[..], &[1, entry[axis]]].concat(), [&batch[..], &[bands - 1, entry[axis]]].concat());

    // The state holds the last unknowns that were found, the latest first.
    let state = [ir.zeros(dtype.accumulator(), &window)?];
    let substitution = Recurrence { state, sequences: [rows, b], fixed: [], trips: None, is_reversed: false };
    let (_, [x]) = substitution.run(ir, |ir, [latest], [weights, b], []| {
        let [latest, x] = formulas(ir, [latest, weights, b], |[latest, weights, b]| {
            let known =
                (weights.slice_axis(own_axis, 1..bands) * latest).reduce_keeping(Reduction::Sum, &[axis]);
            let x = (b.reshape(&row) - known) / weights.slice_axis(own_axis, 0..1);
            [x.concat(&[latest], axis).slice_axis(axis, 0..bands - 1), x.reshape(&entry)]
        })?;
        Ok(([latest], [x]))
    })?;
    let x = ir.reverse(x, mirrored)?;
    let x = ir.move_axis(x, 0, axis)?;
    let x = ir.convert(x, dtype)?;
    cx.output(x)
}

/// TensorFlow looks only at the first matrix of a batch. Another that is singular gives infinities.
fn check_pivots(ir: &mut Builder, a: &Matrices, band: usize) -> Result<()> {
    let flat = ir.flatten(a.value)?;
    let pivots = ir.slice_axis(flat, 0, band * a.columns..(band + 1) * a.columns)?;
    let usable = ir.ne(pivots, 0)?;
    ir.check(usable, ["the matrix is not invertible, as its diagonal has a zero".into()], &[])
}
