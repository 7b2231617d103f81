//! Linear least squares. Of several solutions, the shortest is given.

use tensorkiln_error::Result;
use tensorkiln_hlo::{Builder, MatrixOp, Piece, Reduction, SingularVectors, Value};
use tensorkiln_tensor::DType;

use super::{adjoint_if, matrices, positions, right_hand_sides};
use crate::formula::formula;
use crate::{Attempt, Lowering};

pub(super) fn solve(cx: &mut Lowering) -> Attempt {
    let a = matrices(cx, "matrix")?;
    let (b, penalty) =
        (right_hand_sides(cx, a.rows, Some(&a.batch))?, cx.input_of_rank("l2_regularizer", 0)?);
    let (dtype, is_fast, ir) = (cx.dtype(a.value), cx.attr("fast")?, &mut *cx.ir);
    let allowed = ir.ge(penalty, 0)?;
    ir.check(
        allowed,
        ["`l2_regularizer` must not be negative, but is ".into(), Piece::Element(0)],
        &[penalty],
    )?;
    let (matrix, rhs) =
        (ir.convert(a.value, dtype.accumulator())?, ir.convert(b.value, dtype.accumulator())?);
    let x = if ir.shape(matrix).is_empty() || ir.shape(rhs).is_empty() {
        ir.zeros(dtype, &[&a.batch[..], &[a.columns, b.columns]].concat())?
    } else if is_fast {
        by_normal_equations(ir, matrix, rhs, penalty, a.rows >= a.columns)?
    } else {
        by_pseudoinverse(ir, matrix, rhs, a.rows.min(a.columns))?
    };
    let x = ir.convert(x, dtype)?;
    cx.output(x)
}

/// With the smaller of the matrix's two Gram matrices.
fn by_normal_equations(ir: &mut Builder, a: Value, b: Value, penalty: Value, is_tall: bool) -> Result<Value> {
    let (adjoint, axis) = (adjoint_if(ir, a, true)?, ir.rank(a) - 2);
    let (gram, mut x) =
        if is_tall { (ir.dot(adjoint, a)?, ir.dot(adjoint, b)?) } else { (ir.dot(a, adjoint)?, b) };
    let size = ir.dims(gram)[axis];
    let (row, column) = positions(ir, size, size)?;
    let gram = formula(ir, [gram, penalty, row, column], |[gram, penalty, row, column]| {
        row.eq(column).select(gram + penalty.cast(gram.dtype()), gram)
    })?;
    let [factor] = ir.matrix_op(MatrixOp::Cholesky, &[gram])?;
    formula(ir, [gram, factor], |terms| {
        let [had_nan, has_nan] = terms.map(|x| x.is_nan().reduce(Reduction::Max, &[axis, axis + 1]));
        let advice = " is rank deficient or ill-conditioned; set `fast` to false, or raise `l2_regularizer`";
        (had_nan | !has_nan).check(["matrix".into(), Piece::Position, advice.into()], &[]);
        has_nan
    })?;
    for lower in [true, false] {
        let triangle = adjoint_if(ir, factor, !lower)?;
        [x] = ir.matrix_op(MatrixOp::TriangularSolve { lower, unit_diagonal: false }, &[triangle, x])?;
    }
    if is_tall { Ok(x) } else { ir.dot(adjoint, x) }
}

/// Singular values within rounding of zero count as zero. As in TensorFlow, there is no penalty here.
fn by_pseudoinverse(ir: &mut Builder, a: Value, b: Value, count: usize) -> Result<Value> {
    let [values, u, v] = ir.matrix_op(MatrixOp::Svd { vectors: SingularVectors::Thin }, &[a])?;
    let epsilon = if ir.dtype(values) == DType::F64 { f64::EPSILON } else { f32::EPSILON.into() };
    let axis = ir.rank(a) - 2;
    let values = ir.expand_dims(values, axis + 1)?;
    formula(ir, [values, u, v, b], |[values, u, v, b]| {
        let is_zero = values.le(values.slice_axis(axis, 0..1) * (epsilon * count as f64));
        v.dot(is_zero.select(0, u.transposed().conj().dot(b) / values.cast(b.dtype())))
    })
}
