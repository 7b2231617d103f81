//! The eigenvalues of general matrices, and their square roots.

use tensorkiln_error::{Result, ensure};
use tensorkiln_hlo::{Builder, Direction, MatrixOp, Piece, Reduction, Value};
use tensorkiln_tensor::DType;

use super::{positions, square_matrices};
use crate::formula::{formula, formulas};
use crate::ops::recurrence::Recurrence;
use crate::{Attempt, Lowering};

fn complex_of(dtype: DType) -> DType {
    dtype.accumulator().complex().unwrap_or(dtype)
}

/// As in TensorFlow, the eigenvalues of a complex matrix rise in size, and those of a real one are not sorted.
pub(super) fn eig(cx: &mut Lowering) -> Attempt {
    let (a, wants_vectors, declared) =
        (square_matrices(cx, "input")?, cx.attr("compute_v")?, cx.attr::<DType>("Tout")?);
    let (dtype, axis, ir) = (cx.dtype(a.value), a.batch.len(), &mut *cx.ir);
    ensure!(
        declared == complex_of(dtype),
        "the eigenvalues of {dtype} are {}, not {declared}",
        complex_of(dtype)
    );
    let (values, vectors) = ir.eig(a.value, wants_vectors)?;
    let mut results = Vec::from_iter([values].into_iter().chain(vectors));
    let found = ir.eq(values, values)?;
    let found = ir.reduce(Reduction::Min, found, &[axis])?;
    ir.check(
        found,
        ["the eigenvalues of matrix".into(), Piece::Position, " were not found; it must be finite".into()],
        &[],
    )?;
    if dtype.is_complex() {
        let sizes = ir.abs(values)?;
        let [_, order] = ir.top_k(sizes, axis, a.rows, Direction::Ascending)?;
        let order = ir.expand_dims(order, axis + 1)?;
        for result in &mut results {
            *result = ir.gather(*result, order, ir.rank(*result) - 1, axis)?;
        }
    }
    results.resize(2, ir.zeros(declared, &[])?);
    cx.set_all_outputs(results)
}

/// The principal root, by way of the complex Schur form. A real matrix with a negative eigenvalue has no real one, and
/// gives NaN.
pub(super) fn square_root(cx: &mut Lowering) -> Attempt {
    let a = square_matrices(cx, "input")?;
    let (dtype, axis, ir) = (cx.dtype(a.value), a.batch.len(), &mut *cx.ir);
    if ir.shape(a.value).is_empty() {
        return cx.output(a.value);
    }
    let complex = ir.convert(a.value, complex_of(dtype))?;
    let [triangle, basis] = ir.schur(complex)?;
    let root = triangular_root(ir, triangle)?;
    let mut root = formula(ir, [root, basis], |[root, basis]| {
        basis.dot(root).dot(basis.transposed().conj()).cast(dtype)
    })?;
    if !dtype.is_complex() {
        // Only real arithmetic tells a real eigenvalue from a pair that is nearly real.
        let wide = ir.convert(a.value, dtype.accumulator())?;
        let (values, _) = ir.eig(wide, false)?;
        root = formula(ir, [root, values], |[root, values]| {
            let has_negative = (values.imag().eq(0) & values.real().lt(0)).reduce(Reduction::Max, &[axis]);
            has_negative.reshape(&[&a.batch[..], &[1, 1]].concat()).select(f64::NAN, root)
        })?;
    }
    cx.output(root)
}

/// Björck and Hammarling's method. Above the diagonal, column `j` of the root `r` solves `(r + r[j, j] I) x = t[.., j]`,
/// in which only earlier columns take part.
fn triangular_root(ir: &mut Builder, t: Value) -> Result<Value> {
    let (dims, axis) = (ir.dims(t), ir.rank(t) - 2);
    let (size, columns) = (dims[axis], ir.move_axis(t, axis + 1, 0)?);
    let sequences = [ir.expand_dims(columns, axis + 2)?, ir.iota(DType::I32, &[size], 0)?];
    let state = [ir.zeros(ir.dtype(t), &dims)?];
    let columns = Recurrence { state, sequences, fixed: [], trips: None, is_reversed: false };
    let ([root], []) = columns.run(ir, |ir, [root], [given, j], []| {
        let (row, column) = positions(ir, size, size)?;
        let [system, rhs] = formulas(ir, [root, given, j, row, column], |[root, given, j, row, column]| {
            let (own_row, corner) =
                (j.indices(DType::I32, size, 1), given.take(j.reshape(&[1]), axis).sqrt());
            // The rows from `j` on only hand on their right-hand sides.
            let system = row.eq(column).select(row.lt(j).select(root + corner, 1), root);
            [system, own_row.eq(j).select(corner, own_row.lt(j).select(given, 0))]
        })?;
        let [found] =
            ir.matrix_op(MatrixOp::TriangularSolve { lower: false, unit_diagonal: false }, &[system, rhs])?;
        let starts = [vec![ir.integer(DType::I32, 0)?; axis + 1], vec![j]].concat();
        Ok(([ir.dynamic_update_slice(root, found, &starts)?], []))
    })?;
    Ok(root)
}
