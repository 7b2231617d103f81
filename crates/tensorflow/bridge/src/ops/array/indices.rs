//! Checking indices at run time, and reading the vectors that hold offsets and sizes.

use itertools::Itertools;
use tensorkiln_error::{Result, ensure, invalid};
use tensorkiln_hlo::{Builder, Op, Piece, Reduction, Value};
use tensorkiln_tensor::{DType, Dims, Tensor};

use crate::{Attempt, Lowering};

/// `indices` in a signed type that also holds `limit`.
pub fn widened(ir: &mut Builder, indices: Value, limit: usize) -> Result<Value> {
    if ir.dtype(indices) == DType::I32 && i32::try_from(limit).is_ok() {
        Ok(indices)
    } else {
        ir.wide_indices(indices)
    }
}

/// Whether each index is in `0..limit`.
pub fn in_range(ir: &mut Builder, indices: Value, limit: usize) -> Result<Value> {
    let indices = widened(ir, indices, limit)?;
    let (from_start, before_end) = (ir.ge(indices, 0)?, ir.lt(indices, limit)?);
    ir.and(from_start, before_end)
}

/// Fails the call with `<what> 7 at <name>[0, 3] <complaint>` for the first of `values` that is not `valid`.
pub fn check_each(
    ir: &mut Builder,
    valid: Value,
    values: Value,
    [what, name]: [&str; 2],
    complaint: &str,
) -> Result<()> {
    let place = [format!(" at {name}").into(), Piece::Position];
    let message = itertools::chain!(
        [format!("{what} ").into(), Piece::Element(0)],
        place,
        [format!(" {complaint}").into()]
    );
    ir.check(valid, message.collect_vec(), &[values])
}

/// Fails the call unless every index of the input called `name` is in `0..limit`.
pub fn check_range(ir: &mut Builder, indices: Value, name: &str, limit: usize) -> Result<()> {
    let valid = in_range(ir, indices, limit)?;
    check_each(ir, valid, indices, ["index", name], &format!("is outside [0, {limit})"))
}

/// Whether each vector along the last axis of `indices` lies within the first axes of `dims`.
pub fn vectors_in_range(ir: &mut Builder, indices: Value, dims: &[usize]) -> Result<Value> {
    let last = ir.rank(indices) - 1;
    let limits = &dims[..ir.dims(indices)[last]];
    let indices = widened(ir, indices, limits.iter().copied().max().unwrap_or(0))?;
    let limits = constant_vector(ir, ir.dtype(indices), limits)?;
    let (from_start, before_end) = (ir.ge(indices, 0)?, ir.lt(indices, limits)?);
    let valid = ir.and(from_start, before_end)?;
    ir.reduce(Reduction::Min, valid, &[last])
}

/// Fails the call with `index [2, 5] at <name>[3] <complaint>` for the first vector that is not `valid`.
pub fn check_vectors(
    ir: &mut Builder,
    valid: Value,
    indices: Value,
    name: &str,
    complaint: &str,
) -> Result<()> {
    let last = ir.rank(indices) - 1;
    let entries: Vec<_> =
        (0..ir.dims(indices)[last]).map(|k| ir.index_axis(indices, last, k)).try_collect()?;
    let message = itertools::chain!(
        ["index [".into()],
        Itertools::intersperse((0..entries.len()).map(Piece::Element), ", ".into()),
        [format!("] at {name}").into(), Piece::Position, format!(" {complaint}").into()],
    );
    ir.check(valid, message.collect_vec(), &entries)
}

/// Fails the call unless every vector of the input called `name` lies within `dims`.
pub fn check_vector_range(ir: &mut Builder, indices: Value, name: &str, dims: &[usize]) -> Result<()> {
    let valid = vectors_in_range(ir, indices, dims)?;
    check_vectors(ir, valid, indices, name, &format!("is outside the shape {dims:?}"))
}

/// Whether the node asks for indices out of range to be passed over.
pub fn ignores_bad_indices(cx: &Lowering) -> Result<bool> {
    match cx.optional_attr("bad_indices_policy")?.unwrap_or_default() {
        "" | "DEFAULT" | "ERROR" => Ok(false),
        "IGNORE" => Ok(true),
        other => Err(invalid!("`bad_indices_policy` must be DEFAULT, ERROR or IGNORE, not {other:?}")),
    }
}

/// One entry of a vector, as a scalar. Of `[i, 0]` in a loop, the second is then known though the first is not.
pub fn entry(ir: &mut Builder, mut vector: Value, mut index: usize) -> Result<Value> {
    loop {
        let definition = ir.definition(vector);
        match &definition.op {
            Op::Constant(known) => return known.row(index).map(|entry| ir.constant(entry)),
            Op::Reshape { .. } if ir.rank(definition.operands[0]) == 0 => return Ok(definition.operands[0]),
            Op::Concat { .. } => {
                for &part in &definition.operands {
                    vector = part;
                    let Some(rest) = index.checked_sub(ir.shape(part).len()) else { break };
                    index = rest;
                }
            }
            _ => return ir.index_axis(vector, 0, index),
        }
    }
}

/// One entry of a vector, where it decides a result's shape.
pub fn constant_entry(cx: &mut Lowering, vector: Value, index: usize) -> Attempt<i64> {
    let scalar = entry(cx.ir, vector, index)?;
    Ok(cx.evaluate(scalar)?.to_i64s()?[0])
}

/// An integer scalar that only steers.
#[derive(Clone, Copy)]
pub enum Offset {
    Known(i64),
    /// An `i64` that is only there at run time.
    Computed(Value),
}

impl Offset {
    pub fn of(cx: &mut Lowering, scalar: Value) -> Result<Self> {
        Ok(match cx.known(scalar)? {
            Some(known) => Self::Known(known.to_i64s()?[0]),
            None => Self::Computed(cx.ir.wide_indices(scalar)?),
        })
    }

    /// One entry of a vector.
    pub fn at(cx: &mut Lowering, vector: Value, index: usize) -> Result<Self> {
        let scalar = entry(cx.ir, vector, index)?;
        Self::of(cx, scalar)
    }

    pub fn value(self, ir: &mut Builder) -> Result<Value> {
        match self {
            Self::Known(number) => ir.integer(DType::I64, number),
            Self::Computed(value) => Ok(value),
        }
    }
}

/// Sizes or axis numbers as a constant of an integer type that must hold them.
pub fn constant_vector(ir: &mut Builder, dtype: DType, sizes: &[usize]) -> Result<Value> {
    let numbers = sizes.iter().map(|&size| size as i64).collect_vec();
    let vector = Tensor::from_i64s(dtype, &[sizes.len()], &numbers)?;
    ensure!(vector.to_i64s()? == numbers, "the sizes {sizes:?} do not fit in {dtype}");
    Ok(ir.constant(vector))
}

/// An input of shape `[rows, 2]` with no negative entry.
pub fn constant_pairs(cx: &mut Lowering, name: &str, rows: usize) -> Attempt<Vec<[usize; 2]>> {
    let shape = cx.ir.shape(cx.input(name)?);
    ensure!(shape.dims() == [rows, 2], "`{name}` must have shape [{rows}, 2], but is {shape}");
    Ok(flat_sizes(cx, name)?.as_chunks().0.to_vec())
}

/// A shape that may also be given as a scalar, as old graphs do.
pub fn constant_shape(cx: &mut Lowering, name: &str) -> Attempt<Dims> {
    if cx.rank(cx.input(name)?) == 0 { flat_sizes(cx, name) } else { cx.constant_sizes(name) }
}

fn flat_sizes(cx: &mut Lowering, name: &str) -> Attempt<Dims> {
    let numbers = cx.constant_ints(name)?;
    let sizes = numbers.iter().map(|&number| usize::try_from(number)).try_collect();
    Ok(sizes.map_err(|_| invalid!("`{name}` must have no negative entry, but has {numbers:?}"))?)
}

/// A scalar input that may also be given as a vector of one element, as old graphs do.
pub fn lenient_scalar(cx: &mut Lowering, name: &str) -> Result<Value> {
    let value = cx.input(name)?;
    ensure!(
        matches!(cx.dims(value)[..], [] | [1]),
        "`{name}` must be a scalar, but is {}",
        cx.ir.shape(value)
    );
    cx.ir.reshape(value, &[])
}
