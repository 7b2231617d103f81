//! The LAPACK routines that JAX calls for linear algebra on a CPU, with their results in JAX's order.

use tensorkiln_error::{Result, bad_model, unsupported};
use tensorkiln_hlo::{Algorithm, MatrixOp, Pivoting, Reduction, SingularVectors, UnaryOp, Value};
use tensorkiln_tensor::{DType, Dims};

use super::contractions::{TriangularSystem, adjoint, cholesky};
use super::custom::setting;
use super::{Lowered, one};
use crate::context::Cx;
use crate::module::Type;

/// Nothing, if `target` is not such a routine.
pub(super) fn call(cx: &mut Cx, target: &str) -> Option<Lowered> {
    if target == "tridiagonal_solve_perturbed_ffi" {
        return Some(one(tridiagonal_solve(cx, Pivoting::Perturbed)));
    }
    let routine = target.strip_prefix("lapack_")?.strip_prefix(['s', 'd', 'c', 'z'])?.strip_suffix("_ffi")?;
    Some(match routine {
        "potrf" => potrf(cx),
        "getrf" => getrf(cx),
        "geqrf" => cx.operands::<1>().and_then(|x| cx.ir.matrix_op::<2>(MatrixOp::Qr, &x)).map(Vec::from),
        "orgqr" | "ungqr" => orgqr(cx),
        "syevd" | "heevd" => syevd(cx),
        "ormqr" | "unmqr" => ormqr(cx),
        "geqp3" => geqp3(cx),
        "gehrd" => gehrd(cx),
        "sytrd" | "hetrd" => sytrd(cx),
        "gees" => gees(cx),
        "geev" => geev(cx),
        "gesdd" | "gesvd" => gesdd(cx),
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

/// A result that was not asked for.
fn unwanted(cx: &mut Cx, index: usize) -> Result<Value> {
    let Some(Type::Tensor(element, dims)) = cx.types(cx.operation.results.clone()).get(index) else {
        return Err(bad_model!("result {index} is not an array"));
    };
    cx.ir.zeros(element.stored(), &dims.iter().map(|size| size.unwrap_or(1)).collect::<Dims>())
}

/// The other triangle stays as it is.
fn potrf(cx: &mut Cx) -> Lowered {
    let ([x], lower) = (cx.operands()?, is_set(cx, "uplo", b'L')?);
    let (factor, dims) = (cholesky(cx, x, lower)?, cx.ir.dims(x));
    let [row, column] = [2, 1].map(|from_end| cx.ir.iota(DType::I32, &dims, dims.len() - from_end));
    let in_factor = if lower { cx.ir.ge(row?, column?)? } else { cx.ir.le(row?, column?)? };
    Ok(vec![cx.ir.select(in_factor, factor, x)?, status(cx, factor, 2)?])
}

/// LAPACK counts rows from 1.
fn getrf(cx: &mut Cx) -> Lowered {
    let [factors, pivots, _] = cx.ir.matrix_op(MatrixOp::LapackLu, cx.operands)?;
    Ok(vec![factors, cx.ir.add(pivots, 1)?, status(cx, factors, 2)?])
}

fn orgqr(cx: &mut Cx) -> Lowered {
    let [vectors, scales] = cx.operands()?;
    let columns = cx.ir.dims(vectors).pop().unwrap_or(0);
    cx.ir.matrix_op::<1>(MatrixOp::HouseholderProduct { columns }, &[vectors, scales]).map(Vec::from)
}

/// A product on the right is the adjoint of one on the left.
fn ormqr(cx: &mut Cx) -> Lowered {
    let ([vectors, scales, c], on_left) = (cx.operands()?, setting(cx, "left")? != 0);
    let op = MatrixOp::HouseholderApply { adjoint: (setting(cx, "transpose")? != 0) == on_left };
    let c = if on_left { c } else { adjoint(cx, c)? };
    let [product] = cx.ir.matrix_op(op, &[vectors, scales, c])?;
    one(if on_left { Ok(product) } else { adjoint(cx, product) })
}

/// LAPACK counts columns from 1.
fn geqp3(cx: &mut Cx) -> Lowered {
    let [packed, scales, order] = cx.ir.matrix_op(MatrixOp::PivotedQr, cx.operands)?;
    Ok(vec![packed, cx.ir.add(order, 1)?, scales])
}

/// The status of a routine that cannot fail, for each of the matrices `x`.
fn success(cx: &mut Cx, x: Value) -> Result<Value> {
    let dims = cx.ir.dims(x);
    cx.ir.zeros(DType::I32, &dims[..dims.len().saturating_sub(2)])
}

fn gehrd(cx: &mut Cx) -> Lowered {
    let [packed, scales] = cx.ir.matrix_op(MatrixOp::Hessenberg, cx.operands)?;
    let size = cx.ir.dims(packed).pop().unwrap_or(0) as i64;
    if (setting(cx, "low")?, setting(cx, "high")?) != (1, size) {
        return Err(unsupported!("the Hessenberg form of a part of a matrix is not supported"));
    }
    Ok(vec![packed, scales, success(cx, packed)?])
}

/// The upper triangle is worked on from its far end, so it is the lower one with all axes reversed.
fn sytrd(cx: &mut Cx) -> Lowered {
    let ([x], lower) = (cx.operands()?, is_set(cx, "uplo", b'L')?);
    let oriented = |cx: &mut Cx, x: Value, axes: usize| {
        let rank = cx.ir.rank(x);
        if lower { Ok(x) } else { cx.ir.reverse(x, &(rank.saturating_sub(axes)..rank).collect::<Dims>()) }
    };
    let x = oriented(cx, x, 2)?;
    let [packed, scales] = cx.ir.matrix_op(MatrixOp::Tridiagonal, &[x])?;
    let mut results = vec![oriented(cx, packed, 2)?];
    for offset in [0, 1] {
        let band = lower_band(cx, packed, offset)?;
        let band = if cx.ir.dtype(band).is_complex() { cx.ir.unary(UnaryOp::Real, band)? } else { band };
        results.push(oriented(cx, band, 1)?);
    }
    results.extend([oriented(cx, scales, 1)?, success(cx, packed)?]);
    Ok(results)
}

/// The elements that lie `offset` below the diagonals of square matrices.
fn lower_band(cx: &mut Cx, x: Value, offset: usize) -> Result<Value> {
    let mut dims = cx.ir.dims(x);
    let (n, last) = (dims.pop().unwrap_or(0), dims.len() - 1);
    dims[last] = n * n;
    let flat = cx.ir.reshape(x, &dims)?;
    let (mut starts, mut strides) = (Dims::from_elem(0, last + 1), Dims::from_elem(1, last + 1));
    (starts[last], strides[last], dims[last]) = (offset * n, n + 1, n.saturating_sub(offset));
    cx.ir.strided_slice(flat, &starts, &strides, &dims)
}

/// The eigenvalues of real matrices are given as two arrays of parts.
fn eigenvalue_results(cx: &mut Cx, x: Value, values: Value) -> Lowered {
    if cx.ir.dtype(x).is_complex() {
        return Ok(vec![values]);
    }
    Ok(vec![cx.ir.unary(UnaryOp::Real, values)?, cx.ir.unary(UnaryOp::Imag, values)?])
}

/// JAX does not read the eigenvalues, so their op is removed later. The last but one result counts the sorted ones.
fn gees(cx: &mut Cx) -> Lowered {
    if !is_set(cx, "sort", b'N')? {
        return Err(unsupported!("a Schur form with sorted eigenvalues is not supported"));
    }
    let [form, vectors] = cx.ir.schur(cx.operands::<1>()?[0])?;
    let (values, _) = cx.ir.eig(form, false)?;
    let last = vec![success(cx, form)?, status(cx, form, 2)?];
    Ok([vec![form, vectors], eigenvalue_results(cx, form, values)?, last].concat())
}

fn geev(cx: &mut Cx) -> Lowered {
    let [x] = cx.operands()?;
    let (left, right) = (is_set(cx, "compute_left", b'V')?, is_set(cx, "compute_right", b'V')?);
    let found = cx.ir.algorithm(Algorithm::Matrix(MatrixOp::Eig { left, right }), &[x])?;
    let blank = unwanted(cx, cx.operation.results.len().saturating_sub(2))?;
    let vectors =
        [(left, 1), (right, found.len() - 1)].map(|(wanted, i)| if wanted { found[i] } else { blank });
    Ok([eigenvalue_results(cx, x, found[0])?, vectors.into(), vec![status(cx, found[0], 1)?]].concat())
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
        return Ok(vec![x, values, unwanted(cx, 2)?, unwanted(cx, 3)?, status(cx, values, 1)?]);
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
    let x = tridiagonal_solve(cx, Pivoting::Partial)?;
    Ok([&cx.operands[..3], &[x, status(cx, x, 2)?]].concat())
}

fn tridiagonal_solve(cx: &mut Cx, pivoting: Pivoting) -> Result<Value> {
    let [below, diagonal, above, b] = cx.operands()?;
    let diagonals = cx.ir.stack(&[above, diagonal, below], cx.ir.rank(diagonal).saturating_sub(1))?;
    cx.ir.matrix_op(MatrixOp::TridiagonalSolve { pivoting }, &[diagonals, b]).map(|[x]| x)
}
