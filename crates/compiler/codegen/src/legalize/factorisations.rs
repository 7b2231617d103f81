//! Linear algebra on matrices so small that a call of the library would cost more than the work. Written out, it
//! fuses like any arithmetic: into a small program, or into loops along a batch.

use std::iter::zip;

use tensorkiln_error::Result;
use tensorkiln_hlo::{Algorithm, Builder, MatrixOp, Op, Value};

use super::{Legalizer, Node};

const MAX_ORDER: usize = 4;

pub(super) fn unroll_small_matrices(ir: &mut Legalizer, node: &Node) -> Result<Option<Value>> {
    let (Op::Algorithm(Algorithm::Matrix(op)), &[.., order, _]) = (node.op, node.shape.dims()) else {
        return Ok(None);
    };
    if order > MAX_ORDER || !node.shape.dtype().is_float() {
        return Ok(None);
    }
    match (*op, node.operands) {
        (MatrixOp::TriangularSolve { lower, unit_diagonal }, &[a, b]) => {
            substitute(ir, [a, b], order, lower, unit_diagonal).map(Some)
        }
        (MatrixOp::Cholesky, &[a]) => cholesky(ir, a, order).map(Some),
        _ => Ok(None),
    }
}

fn row(ir: &mut Builder, matrix: Value, i: usize) -> Result<Value> {
    ir.slice_axis(matrix, ir.rank(matrix) - 2, i..i + 1)
}

/// As a matrix of one element.
fn element(ir: &mut Builder, matrix: Value, i: usize, j: usize) -> Result<Value> {
    let row = row(ir, matrix, i)?;
    ir.slice_axis(row, ir.rank(row) - 1, j..j + 1)
}

fn less_product(ir: &mut Builder, total: Value, x: Value, y: Value) -> Result<Value> {
    let product = ir.mul(x, y)?;
    ir.sub(total, product)
}

fn substitute(
    ir: &mut Builder,
    [a, b]: [Value; 2],
    order: usize,
    lower: bool,
    unit_diagonal: bool,
) -> Result<Value> {
    let mut rows = (0..order).map(|i| row(ir, b, i)).collect::<Result<Vec<_>>>()?;
    for i in (0..order).map(|step| if lower { step } else { order - 1 - step }) {
        for j in if lower { 0..i } else { i + 1..order } {
            let weight = element(ir, a, i, j)?;
            rows[i] = less_product(ir, rows[i], weight, rows[j])?;
        }
        if !unit_diagonal {
            let pivot = element(ir, a, i, i)?;
            rows[i] = ir.div(rows[i], pivot)?;
        }
    }
    ir.concat(&rows, ir.rank(b) - 2)
}

/// If a pivot is not positive, the whole lower triangle is NaN.
fn cholesky(ir: &mut Builder, a: Value, order: usize) -> Result<Value> {
    let mut factor = vec![Vec::new(); order];
    let mut has_failed = None;
    for i in 0..order {
        for j in 0..=i {
            let mut rest = element(ir, a, i, j)?;
            for (&own, &other) in zip(&factor[i], &factor[j]) {
                rest = less_product(ir, rest, own, other)?;
            }
            if j == i {
                let fails = ir.le(rest, 0.0)?;
                has_failed = Some(has_failed.map_or(Ok(fails), |earlier| ir.or(earlier, fails))?);
            }
            let entry = if j == i { ir.sqrt(rest)? } else { ir.div(rest, factor[j][j])? };
            factor[i].push(entry);
        }
    }
    let (has_failed, last) = (has_failed.expect("the matrix is not empty"), ir.rank(a) - 1);
    let (zero, mut entries) = (ir.zeros(ir.dtype(a), &ir.dims(has_failed))?, Vec::new());
    for row in factor {
        let above = order - row.len();
        for entry in row {
            entries.push(ir.select(has_failed, f64::NAN, entry)?);
        }
        entries.extend(std::iter::repeat_n(zero, above));
    }
    let flat = ir.concat(&entries, last)?;
    ir.reshape(flat, &ir.dims(a))
}
