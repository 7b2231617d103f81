//! Placing entries by index, in a tensor or a variable.

use tensorkiln_error::{Result, ensure, invalid};
use tensorkiln_hlo::{BinaryOp, Builder, Padding, Reduction, Value};
use tensorkiln_tensor::{DType, row_major_strides};

use super::indices::{
    check_each, check_range, check_vector_range, check_vectors, constant_vector, ignores_bad_indices,
};
use crate::formula::formula;
use crate::ops::rows::RowChanges;
use crate::{Attempt, Lowering, Registry};

/// How an update meets the old value. Without an op it takes that value's place.
type Combine = Option<BinaryOp>;

pub(super) fn register(ops: &mut Registry) {
    use BinaryOp::{Add, Div, Max, Min, Mul, Sub};
    let everywhere =
        [("Update", None), ("Add", Some(Add)), ("Sub", Some(Sub)), ("Min", Some(Min)), ("Max", Some(Max))];
    for (name, combine) in everywhere {
        ops.add(&format!("TensorScatter{name}"), move |cx| into_tensor(cx, cx.input("tensor")?, combine));
        ops.add(&format!("ResourceScatterNd{name}"), move |cx| into_variable(cx, combine));
        ops.add(&format!("ScatterNd{name}"), move |cx| into_variable(cx, combine));
    }
    for (name, combine) in everywhere.into_iter().chain([("Mul", Some(Mul)), ("Div", Some(Div))]) {
        ops.add(&format!("ResourceScatter{name}"), move |cx| into_rows(cx, "resource", combine));
        ops.add(&format!("Scatter{name}"), move |cx| into_rows(cx, "ref", combine));
    }
    for (name, combine) in [("Update", None), ("Add", Some(Add)), ("Sub", Some(Sub))] {
        ops.add(&format!("Inplace{name}"), move |cx| into_wrapped_rows(cx, combine));
    }
    ops.add("ScatterNd", into_zeros);
    ops.add("ScatterNdNonAliasingAdd", |cx| into_tensor(cx, cx.input("input")?, Some(Add)));
    ops.add("SparseToDense", sparse_to_dense);
}

/// Updates with one index are made in order.
fn scatter(ir: &mut Builder, x: Value, indices: Value, updates: Value, combine: Combine) -> Result<Value> {
    let (op, updates) = match combine {
        None => return ir.scatter(x, indices, updates, None),
        Some(BinaryOp::Sub) => (BinaryOp::Add, ir.neg(updates)?),
        Some(BinaryOp::Add) if ir.dtype(x) == DType::Bool => (BinaryOp::Max, updates),
        Some(op) => (op, updates),
    };
    let element = ir.zeros(ir.dtype(x), &[])?;
    let body = ir.region(&[element; 2], |ir, pair| Ok(vec![ir.binary(op, pair[0], pair[1])?]))?;
    Ok(ir.scatter_with(&[x], indices, &[updates], &body)?[0])
}

/// `indices` has a last axis of index vectors. For a variable, it may also be a list of indices into the first axis.
fn scatter_nd(cx: &mut Lowering, x: Value, combine: Combine) -> Result<Value> {
    let (mut indices, updates) = (cx.input("indices")?, cx.input("updates")?);
    if cx.rank(indices) == 1 && cx.has_input("ref") {
        indices = cx.ir.expand_dims(indices, 1)?;
    }
    let (dims, mut points) = (cx.dims(x), cx.dims(indices));
    let Some(slice) = points.pop().filter(|_| !dims.is_empty()).and_then(|depth| dims.get(depth..)) else {
        return Err(invalid!("{} is not an array of indices into shape {dims:?}", cx.ir.shape(indices)));
    };
    let (expected, given) = ([&points[..], slice].concat(), cx.ir.shape(updates));
    ensure!(given.dims() == expected, "`updates` must have shape {expected:?}, but is {given}");
    let (listed, shape) = (!points.is_empty() && slice.len() < dims.len(), cx.ir.shape(indices));
    ensure!(shape.is_empty() || !dims.contains(&0), "cannot scatter into the empty shape {dims:?}");
    ensure!(
        listed || (shape.dims() == [0] && dims[..] == [0]),
        "`indices` must list index vectors, but is {shape}"
    );
    if !ignores_bad_indices(cx)? {
        check_vector_range(cx.ir, indices, "indices", &dims)?;
    }
    scatter(cx.ir, x, indices, updates, combine)
}

fn into_tensor(cx: &mut Lowering, x: Value, combine: Combine) -> Attempt {
    let updated = scatter_nd(cx, x, combine)?;
    cx.output(updated)
}

fn into_zeros(cx: &mut Lowering) -> Attempt {
    let (dtype, dims) = (cx.attr("T")?, cx.constant_sizes("shape")?);
    let zeros = cx.ir.zeros(dtype, &dims)?;
    into_tensor(cx, zeros, Some(BinaryOp::Add))
}

fn into_variable(cx: &mut Lowering, combine: Combine) -> Attempt {
    let current = cx.read_variable("ref")?;
    let updated = scatter_nd(cx, current, combine)?;
    cx.assign_variable("ref", updated)
}

/// Each index names an entry of the variable's first axis. A scalar update serves for all.
fn into_rows(cx: &mut Lowering, target: &str, combine: Combine) -> Attempt {
    let (current, indices, updates) = (cx.read_variable(target)?, cx.input("indices")?, cx.input("updates")?);
    let dims = cx.dims(current);
    ensure!(!dims.is_empty(), "cannot scatter into a scalar variable");
    let (expected, given) = ([&cx.dims(indices)[..], &dims[1..]].concat(), cx.ir.shape(updates));
    ensure!(
        given.rank() == 0 || given.dims() == expected,
        "`updates` must be a scalar or have shape {expected:?}, but is {given}"
    );
    check_range(cx.ir, indices, "indices", dims[0])?;
    if combine == Some(BinaryOp::Div) && (target == "resource" || cx.dtype(updates).is_integer()) {
        let divides = cx.ir.ne(updates, 0)?;
        check_each(cx.ir, divides, updates, ["the divisor", "updates"], "must not be zero")?;
    }
    let (vectors, updates) =
        (cx.ir.expand_dims(indices, cx.rank(indices))?, cx.ir.broadcast_to(updates, &expected)?);
    let updated = match combine {
        Some(BinaryOp::Div) => divide_rows(cx.ir, current, indices, updates)?,
        _ => scatter(cx.ir, current, vectors, updates, combine)?,
    };
    cx.assign_variable(target, updated)
}

/// The IR's scatter cannot divide.
fn divide_rows(ir: &mut Builder, table: Value, indices: Value, divisors: Value) -> Result<Value> {
    let (indices, mut dims) = (ir.flatten(indices)?, ir.dims(table));
    dims[0] = ir.shape(indices).len();
    let changes = ir.reshape(divisors, &dims)?;
    let divide = |ir: &mut Builder, rows: &[Value], by, _: &[Value]| Ok(vec![ir.div(rows[0], by)?]);
    Ok(RowChanges { indices, changes }.apply(ir, &[table], &[], divide)?[0])
}

/// Indices wrap around the first axis.
fn into_wrapped_rows(cx: &mut Lowering, combine: Combine) -> Attempt {
    let (x, indices, rows) = (cx.input("x")?, cx.input_of_rank("i", 1)?, cx.input("v")?);
    let (dims, count) = (cx.dims(x), cx.dims(indices)[0]);
    let fits = !dims.is_empty() && cx.dims(rows)[..] == [&[count], &dims[1..]].concat();
    ensure!(fits, "`v` must be {count} rows of {}, but is {}", cx.ir.shape(x), cx.ir.shape(rows));
    let size = dims[0].max(1);
    let vectors =
        formula(cx.ir, [indices], |[i]| ((i.cast(DType::I64) % size + size) % size).reshape(&[count, 1]))?;
    let updated = scatter(cx.ir, x, vectors, rows, combine)?;
    cx.output(updated)
}

fn sparse_to_dense(cx: &mut Lowering) -> Attempt {
    let (indices, values) = (cx.input("sparse_indices")?, cx.input("sparse_values")?);
    let (default, dims) = (cx.input_of_rank("default_value", 0)?, cx.constant_sizes("output_shape")?);
    let size = |axis| cx.dims(indices).get(axis).copied().unwrap_or(1);
    let (count, depth) = (size(0), size(1));
    let fits = cx.rank(indices) <= 2 && depth == dims.len();
    ensure!(fits, "{} is not a list of indices into shape {dims:?}", cx.ir.shape(indices));
    let given = cx.ir.shape(values);
    ensure!(
        given.rank() == 0 || given.dims() == [count],
        "there are {count} indices, but `sparse_values` is {given}"
    );
    let indices = cx.ir.reshape(indices, &[count, depth])?;
    check_vector_range(cx.ir, indices, "sparse_indices", &dims)?;
    let blank = cx.ir.broadcast_to(default, &dims)?;
    if cx.attr("validate_indices")? && count > 1 {
        check_ascending(cx.ir, indices, &dims)?;
    }
    let values = cx.ir.broadcast_to(values, &[count])?;
    let dense = cx.ir.scatter(blank, indices, values, None)?;
    cx.output(dense)
}

/// Fails the call unless each row of `indices` comes after the one before it in a tensor of `dims`.
fn check_ascending(ir: &mut Builder, indices: Value, dims: &[usize]) -> Result<()> {
    let (wide, strides) =
        (ir.wide_indices(indices)?, constant_vector(ir, DType::I64, &row_major_strides(dims))?);
    let distances = ir.mul(wide, strides)?;
    let places = ir.reduce(Reduction::Sum, distances, &[1])?;
    let (before_all, count) = (ir.integer(DType::I64, -1)?, ir.shape(places).len());
    let shifted = ir.pad(places, before_all, vec![Padding::edges(1, 0)])?;
    let previous = ir.slice_axis(shifted, 0, 0..count)?;
    let ascends = ir.gt(places, previous)?;
    check_vectors(ir, ascends, indices, "sparse_indices", "is repeated or out of order")
}
