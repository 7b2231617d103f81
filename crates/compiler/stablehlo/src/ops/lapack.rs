//! The LAPACK routines that JAX calls for linear algebra on a CPU, with their results in JAX's order.

use tensorkiln_error::{Result, bad_model};
use tensorkiln_hlo::{MatrixOp, Pivoting, Reduction, SingularVectors, Value};
use tensorkiln_tensor::{DType, Dims};

use super::contractions::{TriangularSystem, adjoint, cholesky};
use super::custom::setting;
use super::{Lowered, one};
use crate::context::Cx;

/// Nothing, if `target` is not such a routine.
pub(super) fn call(cx: &mut Cx, target: &str) -> Option<Lowered> {
    let routine = target.strip_prefix("lapack_")?.strip_prefix(['s', 'd', 'c', 'z'])?.strip_suffix("_ffi")?;
    Some(match routine {
        "potrf" => potrf(cx),
        "getrf" => getrf(cx),
        "geqrf" => cx.operands::<1>().and_then(|x| cx.ir.matrix_op::<2>(MatrixOp::Qr, &x)).map(Vec::from),
        "orgqr" | "ungqr" => orgqr(cx),
        "syevd" | "heevd" => syevd(cx),
        "gesdd" => gesdd(cx),
        "trsm" => trsm(cx),
        "gtsv" => gtsv(cx),
        _ => return None,
    })
}

/// Whether one of LAPACK's one-letter options is `letter`.
fn is_set(cx: &Cx, option: &str, letter: u8) -> Result<bool> {
    Ok(setting(cx, option)? == i64::from(letter))
}

/// LAPACK's status for each entry of a batch: not zero where the last `axes` of `result` hold the NaN of a failure.
fn status(cx: &mut Cx, result: Value, axes: usize) -> Result<Value> {
    let (failed, rank) = (cx.ir.ne(result, result)?, cx.ir.rank(result));
    let failed =
        cx.ir.reduce(Reduction::Max, failed, &(rank.saturating_sub(axes)..rank).collect::<Dims>())?;
    cx.ir.convert(failed, DType::I32)
}

fn potrf(cx: &mut Cx) -> Lowered {
    let factor = cholesky(cx, cx.operands::<1>()?[0], is_set(cx, "uplo", b'L')?)?;
    Ok(vec![factor, status(cx, factor, 2)?])
}

/// LAPACK counts rows from 1.
fn getrf(cx: &mut Cx) -> Lowered {
    let [factors, pivots, _] = cx.ir.matrix_op(MatrixOp::Lu, cx.operands)?;
    Ok(vec![factors, cx.ir.add(pivots, 1)?, status(cx, factors, 2)?])
}

fn orgqr(cx: &mut Cx) -> Lowered {
    let [vectors, scales] = cx.operands()?;
    let columns = cx.ir.dims(vectors).pop().unwrap_or(0);
    cx.ir.matrix_op::<1>(MatrixOp::HouseholderProduct { columns }, &[vectors, scales]).map(Vec::from)
}

fn syevd(cx: &mut Cx) -> Lowered {
    let [x] = cx.operands()?;
    let x = if is_set(cx, "uplo", b'L')? { x } else { adjoint(cx, x)? };
    let [values, vectors] = cx.ir.matrix_op(MatrixOp::Eigh { vectors: true }, &[x])?;
    Ok(vec![vectors, values, status(cx, values, 1)?])
}

/// The first result is the routine's work space.
fn gesdd(cx: &mut Cx) -> Lowered {
    let [x] = cx.operands()?;
    if is_set(cx, "mode", b'N')? {
        let [values] = cx.ir.matrix_op(MatrixOp::Svd { vectors: SingularVectors::None }, &[x])?;
        let (dtype, dims) = (cx.ir.dtype(x), cx.ir.dims(x));
        let [ref batch @ .., rows, columns] = dims[..] else {
            return Err(bad_model!("{dims:?} is not a matrix"));
        };
        let [u, v] = [rows, columns].map(|size| cx.ir.zeros(dtype, &[batch, &[size, size]].concat()));
        return Ok(vec![x, values, u?, v?, status(cx, values, 1)?]);
    }
    let vectors = if is_set(cx, "mode", b'A')? { SingularVectors::Full } else { SingularVectors::Thin };
    let [values, u, v] = cx.ir.matrix_op(MatrixOp::Svd { vectors }, &[x])?;
    Ok(vec![x, values, u, adjoint(cx, v)?, status(cx, values, 1)?])
}

/// Older modules pass a factor for `b` too.
fn trsm(cx: &mut Cx) -> Lowered {
    let operands = match *cx.operands {
        [a, b, factor] => [a, cx.ir.mul(b, factor)?],
        _ => cx.operands()?,
    };
    let system = TriangularSystem {
        on_left: is_set(cx, "side", b'L')?,
        lower: is_set(cx, "uplo", b'L')?,
        unit_diagonal: is_set(cx, "diag", b'U')?,
        transposed: !is_set(cx, "trans_x", b'N')?,
        conjugated: is_set(cx, "trans_x", b'C')?,
    };
    one(system.solve(cx, operands))
}

/// The first three results are the routine's work space.
fn gtsv(cx: &mut Cx) -> Lowered {
    let [below, diagonal, above, b] = cx.operands()?;
    let diagonals = cx.ir.stack(&[above, diagonal, below], cx.ir.rank(diagonal).saturating_sub(1))?;
    let [x] = cx.ir.matrix_op(MatrixOp::TridiagonalSolve { pivoting: Pivoting::Partial }, &[diagonals, b])?;
    Ok(vec![below, diagonal, above, x, status(cx, x, 2)?])
}
