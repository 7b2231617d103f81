//! Factorisations of batches of matrices, and the systems and determinants that they give.

mod banded;
mod least_squares;
mod spectrum;

use tensorkiln_error::{Result, ensure, invalid};
use tensorkiln_hlo::{
    Algorithm, Builder, MatrixOp, Padding, Piece, Pivoting, Reduction, SingularVectors, Value, broadcast_dims,
};
use tensorkiln_tensor::{DType, Dims};

use crate::{Attempt, Lowering, Registry};

pub(crate) fn register(ops: &mut Registry) {
    ops.add("Cholesky", cholesky).by_host_algorithm();
    ops.add("Lu", lu).by_host_algorithm();
    ops.add("Qr", qr).by_host_algorithm();
    ops.add("SelfAdjointEigV2", eigh).by_host_algorithm();
    ops.add("XlaSelfAdjointEig", xla_eigh).by_host_algorithm();
    ops.add("Svd", svd).by_host_algorithm();
    ops.add("XlaSvd", |cx| singular_values(cx, "a", SingularVectors::Full)).by_host_algorithm();
    ops.add("MatrixTriangularSolve", triangular_solve).by_host_algorithm();
    ops.add("MatrixSolve", solve).by_host_algorithm();
    ops.add("MatrixInverse", inverse).by_host_algorithm();
    ops.add("MatrixDeterminant", determinant).by_host_algorithm();
    ops.add("LogMatrixDeterminant", log_determinant).by_host_algorithm();
    ops.add("TridiagonalSolve", tridiagonal_solve).by_host_algorithm();
    ops.add("TridiagonalMatMul", tridiagonal_product);
    ops.add("BandedTriangularSolve", banded::solve);
    ops.add("MatrixSolveLs", least_squares::solve).by_host_algorithm();
    ops.add("Eig", spectrum::eig).by_host_algorithm();
    ops.add("MatrixSquareRoot", spectrum::square_root).by_host_algorithm();
}

/// An input that is a batch of matrices.
struct Matrices {
    value: Value,
    batch: Dims,
    rows: usize,
    columns: usize,
}

fn matrices(cx: &Lowering, name: &str) -> Result<Matrices> {
    let value = cx.input(name)?;
    match cx.dims(value)[..] {
        [ref batch @ .., rows, columns] => Ok(Matrices { value, batch: batch.into(), rows, columns }),
        _ => Err(invalid!("`{name}` must have at least rank 2, but is {}", cx.ir.shape(value))),
    }
}

fn square_matrices(cx: &Lowering, name: &str) -> Result<Matrices> {
    let a = matrices(cx, name)?;
    ensure!(a.rows == a.columns, "`{name}` must hold square matrices, but is {}", cx.ir.shape(a.value));
    Ok(a)
}

/// The input `rhs`, for a system of `size` equations.
fn right_hand_sides(cx: &Lowering, size: usize, batch: Option<&[usize]>) -> Result<Matrices> {
    let b = matrices(cx, "rhs")?;
    ensure!(b.rows == size, "the matrix has {size} rows, but `rhs` has {}", b.rows);
    let batch = batch.unwrap_or(&b.batch);
    ensure!(*batch == *b.batch, "the matrix has batch dimensions {batch:?}, but `rhs` has {:?}", b.batch);
    Ok(b)
}

fn adjoint_if(ir: &mut Builder, a: Value, wanted: bool) -> Result<Value> {
    if wanted { ir.transpose_matrices(a).and_then(|transposed| ir.conj(transposed)) } else { Ok(a) }
}

/// Each element's row and its column.
fn positions(ir: &mut Builder, rows: usize, columns: usize) -> Result<(Value, Value)> {
    Ok((ir.iota(DType::I32, &[rows, columns], 0)?, ir.iota(DType::I32, &[rows, columns], 1)?))
}

fn cholesky(cx: &mut Lowering) -> Attempt {
    let a = square_matrices(cx, "input")?;
    let [lower] = cx.ir.matrix_op(MatrixOp::Cholesky, &[a.value])?;
    cx.output(lower)
}

/// The LU factors of square matrices, in a type that is at least 32 bits wide.
struct Factors {
    packed: Value,
    swaps: Value,
    permutation: Value,
    pivots: Value,
}

impl Factors {
    fn new(ir: &mut Builder, a: Value) -> Result<Self> {
        let wide = ir.convert(a, ir.dtype(a).accumulator())?;
        let [packed, swaps, permutation] = ir.matrix_op(MatrixOp::Lu, &[wide])?;
        let (mut dims, axis) = (ir.dims(swaps), ir.rank(swaps) - 1);
        let size = dims[axis];
        dims[axis] = size * size;
        let flat = ir.reshape(packed, &dims)?;
        let mut strides = vec![1; dims.len()];
        strides[axis] = size + 1;
        let pivots = ir.strided_slice(flat, &vec![0; dims.len()], &strides, &ir.dims(swaps))?;
        Ok(Self { packed, swaps, permutation, pivots })
    }

    /// TensorFlow refuses a zero pivot, and NaN only if it is the first.
    fn check_invertible(&self, ir: &mut Builder) -> Result<()> {
        let (dims, sizes) = (ir.dims(self.pivots), ir.abs(self.pivots)?);
        let (step, axis) = (ir.iota(DType::I32, &dims, dims.len() - 1)?, dims.len() - 1);
        let (first, positive, non_zero) = (ir.eq(step, 0)?, ir.gt(sizes, 0)?, ir.ne(sizes, 0)?);
        let usable = ir.select(first, positive, non_zero)?;
        let invertible = ir.reduce(Reduction::Min, usable, &[axis])?;
        ir.check(invertible, ["matrix".into(), Piece::Position, " is not invertible".into()], &[])
    }

    fn solve(&self, ir: &mut Builder, b: Value) -> Result<Value> {
        if !ir.shape(b).is_empty() {
            self.check_invertible(ir)?;
        }
        let (wide, axis) = (ir.convert(b, ir.dtype(self.packed))?, ir.rank(b) - 2);
        let rows = ir.expand_dims(self.permutation, axis + 1)?;
        let mut x = ir.gather(wide, rows, axis, axis)?;
        for lower in [true, false] {
            [x] =
                ir.matrix_op(MatrixOp::TriangularSolve { lower, unit_diagonal: lower }, &[self.packed, x])?;
        }
        ir.convert(x, ir.dtype(b))
    }

    /// The determinant's sign, and the logarithm of its size in `f64`.
    fn log_determinant(&self, ir: &mut Builder) -> Result<(Value, Value)> {
        let (dims, axis) = (ir.dims(self.pivots), ir.rank(self.pivots) - 1);
        let (step, signs) = (ir.iota(DType::I32, &dims, axis)?, ir.sign(self.pivots)?);
        let (swapped, flipped) = (ir.ne(self.swaps, step)?, ir.neg(signs)?);
        let signs = ir.select(swapped, flipped, signs)?;
        let sizes = ir.abs(self.pivots)?;
        let sizes = ir.convert(sizes, DType::F64)?;
        let logarithms = ir.log(sizes)?;
        Ok((ir.reduce(Reduction::Product, signs, &[axis])?, ir.reduce(Reduction::Sum, logarithms, &[axis])?))
    }
}

fn lu(cx: &mut Lowering) -> Attempt {
    let a = square_matrices(cx, "input")?.value;
    let factors = Factors::new(cx.ir, a)?;
    factors.check_invertible(cx.ir)?;
    let packed = cx.ir.convert(factors.packed, cx.dtype(a))?;
    let permutation = cx.ir.convert(factors.permutation, cx.attr("output_idx_type")?)?;
    cx.set_all_outputs([packed, permutation])
}

fn solve(cx: &mut Lowering) -> Attempt {
    let a = square_matrices(cx, "matrix")?;
    let b = right_hand_sides(cx, a.rows, Some(&a.batch))?;
    solve_for(cx, a.value, b.value)
}

fn inverse(cx: &mut Lowering) -> Attempt {
    let a = square_matrices(cx, "input")?;
    let (row, column) = positions(cx.ir, a.rows, a.rows)?;
    let diagonal = cx.ir.eq(row, column)?;
    let identity = cx.ir.convert(diagonal, cx.dtype(a.value))?;
    let identities = cx.ir.broadcast_to(identity, &cx.dims(a.value))?;
    solve_for(cx, a.value, identities)
}

fn solve_for(cx: &mut Lowering, a: Value, b: Value) -> Attempt {
    let adjoint = cx.attr("adjoint")?;
    let a = adjoint_if(cx.ir, a, adjoint)?;
    let x = Factors::new(cx.ir, a)?.solve(cx.ir, b)?;
    cx.output(x)
}

/// By way of logarithms, so that no partial product overflows.
fn determinant(cx: &mut Lowering) -> Attempt {
    let a = square_matrices(cx, "input")?.value;
    let (sign, logarithm) = Factors::new(cx.ir, a)?.log_determinant(cx.ir)?;
    let size = cx.ir.exp(logarithm)?;
    let (sign, size) = (cx.ir.convert(sign, cx.dtype(a))?, cx.ir.convert(size, cx.dtype(a))?);
    let determinant = cx.ir.mul(sign, size)?;
    cx.output(determinant)
}

fn log_determinant(cx: &mut Lowering) -> Attempt {
    let a = square_matrices(cx, "input")?.value;
    let (sign, logarithm) = Factors::new(cx.ir, a)?.log_determinant(cx.ir)?;
    let results = [cx.ir.convert(sign, cx.dtype(a))?, cx.ir.convert(logarithm, cx.dtype(a))?];
    cx.set_all_outputs(results)
}

fn triangular_solve(cx: &mut Lowering) -> Attempt {
    let (a, adjoint) = (square_matrices(cx, "matrix")?, cx.attr::<bool>("adjoint")?);
    let b = right_hand_sides(cx, a.rows, None)?;
    let batch = broadcast_dims(&a.batch, &b.batch)?;
    let matrix = adjoint_if(cx.ir, a.value, adjoint)?;
    let matrix = cx.ir.broadcast_to(matrix, &[&batch[..], &[a.rows, a.rows]].concat())?;
    let b = cx.ir.broadcast_to(b.value, &[&batch[..], &[b.rows, b.columns]].concat())?;
    let lower = cx.attr::<bool>("lower")? != adjoint;
    let [x] = cx.ir.matrix_op(MatrixOp::TriangularSolve { lower, unit_diagonal: false }, &[matrix, b])?;
    cx.output(x)
}

fn qr(cx: &mut Lowering) -> Attempt {
    let a = matrices(cx, "input")?;
    let inner = if cx.attr("full_matrices")? { a.rows } else { a.rows.min(a.columns) };
    let (ir, dtype) = (&mut *cx.ir, cx.node.attr::<DType>("T")?);
    let wide = ir.convert(a.value, dtype.accumulator())?;
    let [packed, scales] = ir.matrix_op(MatrixOp::Qr, &[wide])?;
    let [q] = ir.matrix_op(MatrixOp::HouseholderProduct { columns: inner }, &[packed, scales])?;
    let (top, (row, column)) =
        (ir.slice_axis(packed, a.batch.len(), 0..inner)?, positions(ir, inner, a.columns)?);
    let upper = ir.le(row, column)?;
    let r = ir.select(upper, top, 0)?;
    let results = [ir.convert(q, dtype)?, ir.convert(r, dtype)?];
    cx.set_all_outputs(results)
}

/// Sets the outputs in the type `T`. Those that were not asked for are scalars of no meaning.
fn set_spectrum(cx: &mut Lowering, results: &[Value]) -> Attempt {
    let dtype = cx.attr("T")?;
    let mut outputs = results.iter().map(|&x| cx.ir.convert(x, dtype)).collect::<Result<Vec<_>>>()?;
    outputs.resize(cx.results.len(), cx.ir.zeros(dtype, &[])?);
    cx.set_all_outputs(outputs)
}

fn eigh(cx: &mut Lowering) -> Attempt {
    let a = square_matrices(cx, "input")?;
    let op = MatrixOp::Eigh { vectors: cx.attr("compute_v")? };
    let results = cx.ir.algorithm(Algorithm::Matrix(op), &[a.value])?;
    if a.rows > 1 {
        let defined = cx.ir.eq(results[0], results[0])?;
        cx.ir.check(defined, ["the eigenvalues were not found; the matrix must be finite".into()], &[])?;
    }
    set_spectrum(cx, &results)
}

fn xla_eigh(cx: &mut Lowering) -> Attempt {
    let (a, lower) = (square_matrices(cx, "a")?, cx.attr::<bool>("lower")?);
    let a = adjoint_if(cx.ir, a.value, !lower)?;
    let results: [_; 2] = cx.ir.matrix_op(MatrixOp::Eigh { vectors: true }, &[a])?;
    set_spectrum(cx, &results)
}

fn svd(cx: &mut Lowering) -> Attempt {
    let vectors = match (cx.attr("compute_uv")?, cx.attr("full_matrices")?) {
        (false, _) => SingularVectors::None,
        (true, false) => SingularVectors::Thin,
        (true, true) => SingularVectors::Full,
    };
    singular_values(cx, "input", vectors)
}

fn singular_values(cx: &mut Lowering, input: &str, vectors: SingularVectors) -> Attempt {
    let a = matrices(cx, input)?;
    let results = cx.ir.algorithm(Algorithm::Matrix(MatrixOp::Svd { vectors }), &[a.value])?;
    set_spectrum(cx, &results)
}

fn tridiagonal_solve(cx: &mut Lowering) -> Attempt {
    let diagonals = matrices(cx, "diagonals")?;
    ensure!(diagonals.rows == 3, "`diagonals` must have 3 rows, but is {}", cx.ir.shape(diagonals.value));
    let b = right_hand_sides(cx, diagonals.columns, Some(&diagonals.batch))?;
    let pivoting = match (cx.attr("partial_pivoting")?, cx.attr("perturb_singular")?) {
        (false, false) => Pivoting::None,
        (true, false) => Pivoting::Partial,
        (true, true) => Pivoting::Perturbed,
        (false, true) => return Err(invalid!("`perturb_singular` needs `partial_pivoting`").into()),
    };
    let [x] = cx.ir.matrix_op(MatrixOp::TridiagonalSolve { pivoting }, &[diagonals.value, b.value])?;
    cx.output(x)
}

fn tridiagonal_product(cx: &mut Lowering) -> Attempt {
    let b = matrices(cx, "rhs")?;
    let (axis, expected) = (b.batch.len(), [&b.batch[..], &[1, b.rows]].concat());
    let mut product = cx.ir.zeros(cx.dtype(b.value), &cx.dims(b.value))?;
    // A diagonal skips rows of the product at the start or the end, and as many of `rhs` at the other end.
    for (name, low, high) in [("maindiag", 0, 0), ("superdiag", 0, 1), ("subdiag", 1, 0)] {
        let diagonal = cx.input(name)?;
        ensure!(
            *cx.dims(diagonal) == *expected,
            "`{name}` must have shape {expected:?}, but is {}",
            cx.ir.shape(diagonal)
        );
        let Some(count) = b.rows.checked_sub(low + high) else { continue };
        let column = cx.ir.transpose_matrices(diagonal)?;
        let weights = cx.ir.slice_axis(column, axis, low..low + count)?;
        let rows = cx.ir.slice_axis(b.value, axis, high..high + count)?;
        let term = cx.ir.mul(weights, rows)?;
        let mut padding = vec![Padding::NONE; axis + 2];
        padding[axis] = Padding::edges(low, high);
        let term = cx.ir.pad_with_zeros(term, padding)?;
        product = cx.ir.add(product, term)?;
    }
    cx.output(product)
}
