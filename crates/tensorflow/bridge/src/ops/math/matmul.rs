//! Matrix and vector products.

use tensorkiln_error::{Result, ensure};
use tensorkiln_hlo::{Builder, Value};
use tensorkiln_tensor::DType;

use crate::formula::formula;
use crate::{Attempt, Lowering, Registry};

pub(crate) fn register(ops: &mut Registry) {
    for op in ["MatMul", "SparseMatMul"] {
        ops.add(op, |cx| {
            let product = mat_mul(cx)?;
            cx.output(product)
        });
    }
    ops.add("BatchMatMul", same_batch_mat_mul);
    ops.add("BatchMatMulV2", |cx| batch_mat_mul(cx, cx.attr("T")?));
    ops.add("BatchMatMulV3", |cx| batch_mat_mul(cx, cx.attr("Tout")?));
    ops.add("Cross", cross);
}

pub(super) fn mat_mul(cx: &mut Lowering) -> Result<Value> {
    // `SparseMatMul` takes dense operands of two types, and only hints that they hold many zeros.
    let dtype = cx.optional_attr("T")?.unwrap_or(DType::F32);
    let mut operand = |name, transpose| {
        let matrix = cx.ir.convert(cx.input_of_rank(name, 2)?, dtype)?;
        if cx.attr(transpose)? { cx.ir.transpose_matrices(matrix) } else { Ok(matrix) }
    };
    let (a, b) = (operand("a", "transpose_a")?, operand("b", "transpose_b")?);
    cx.ir.dot(a, b)
}

fn same_batch_mat_mul(cx: &mut Lowering) -> Attempt {
    let (x, y) = (cx.dims(cx.input("x")?), cx.dims(cx.input("y")?));
    let alike = x.iter().rev().skip(2).eq(y.iter().rev().skip(2));
    ensure!(alike, "shapes {x:?} and {y:?} must have the same batch dimensions");
    batch_mat_mul(cx, cx.attr("T")?)
}

fn batch_mat_mul(cx: &mut Lowering, dtype: DType) -> Attempt {
    let mut operand = |name, adjoint| {
        let matrices = cx.ir.convert(cx.input(name)?, dtype)?;
        if !cx.attr(adjoint)? {
            return Ok(matrices);
        }
        let conjugates = cx.ir.conj(matrices)?;
        cx.ir.transpose_matrices(conjugates)
    };
    let (x, y) = (operand("x", "adj_x")?, operand("y", "adj_y")?);
    let product = cx.ir.dot(x, y)?;
    cx.output(product)
}

/// The three entries of the last axis, which must have that size.
pub(super) fn three_components(ir: &mut Builder, x: Value) -> Result<[Value; 3]> {
    ensure!(ir.dims(x).last() == Some(&3), "the last dimension of {} must be 3", ir.shape(x));
    let last = ir.rank(x) - 1;
    Ok([ir.index_axis(x, last, 0)?, ir.index_axis(x, last, 1)?, ir.index_axis(x, last, 2)?])
}

fn cross(cx: &mut Lowering) -> Attempt {
    let [a, b] = cx.inputs_alike(["a", "b"])?;
    let (u, v) = (three_components(cx.ir, a)?, three_components(cx.ir, b)?);
    let mut component =
        |i: usize, j: usize| formula(cx.ir, [u[i], v[j], u[j], v[i]], |[ui, vj, uj, vi]| ui * vj - uj * vi);
    let components = [component(1, 2)?, component(2, 0)?, component(0, 1)?];
    let product = cx.ir.stack(&components, cx.rank(a) - 1)?;
    cx.output(product)
}
