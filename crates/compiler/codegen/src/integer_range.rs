//! Proves that the operand of a product holds only small integers, whatever its type.

use itertools::Itertools;
use tensorkiln_hlo::{BinaryOp, Computation, Instruction, Op, Value};
use tensorkiln_tensor::{DType, Tensor};

/// Quantised operands are a few ops from their narrow type.
const MAX_DEPTH: usize = 8;

/// A larger constant is judged by its type alone.
const MAX_SCANNED: usize = 1 << 18;

/// Both ends are included.
type Range = (f64, f64);

/// Whether every element of a value is a number of this integer type.
pub(crate) fn fits(computation: &Computation, value: Value, dtype: DType) -> bool {
    range(computation, value, MAX_DEPTH).is_some_and(|range| holds(dtype, range))
}

/// A number whose subtraction makes unsigned bytes of all the elements of a value, and of zero.
pub(crate) fn byte_origin(computation: &Computation, value: Value) -> Option<i64> {
    let (low, high) = range(computation, value, MAX_DEPTH)?;
    let origin = low.min(0.0);
    holds(DType::U8, (0.0, high.max(0.0) - origin)).then_some(origin as i64)
}

/// The integers that a type holds exactly, or at least those of 32 bits.
fn of_type(dtype: DType) -> Range {
    let count = 256f64.powi(dtype.size().min(4) as i32);
    match dtype {
        DType::Bool => (0.0, 1.0),
        DType::BF16 | DType::F16 => (-256.0, 256.0),
        _ if dtype.is_unsigned_integer() => (0.0, count - 1.0),
        _ if dtype.is_signed_integer() => (-count / 2.0, count / 2.0 - 1.0),
        _ => (-16_777_216.0, 16_777_216.0),
    }
}

fn holds(dtype: DType, (low, high): Range) -> bool {
    of_type(dtype).0 <= low && high <= of_type(dtype).1
}

fn range(computation: &Computation, value: Value, depth: usize) -> Option<Range> {
    let (Instruction { op, operands, .. }, dtype) = (computation.definition(value), computation.dtype(value));
    let of = |position: usize| range(computation, operands[position], depth.checked_sub(1)?);
    let derived = || match op {
        Op::Constant(tensor) => of_constant(tensor),
        Op::Binary(BinaryOp::Add) => of(0).zip(of(1)).map(|(x, y)| (x.0 + y.0, x.1 + y.1)),
        Op::Binary(BinaryOp::Sub) => of(0).zip(of(1)).map(|(x, y)| (x.0 - y.1, x.1 - y.0)),
        Op::Pad(_) => of(0).zip(of(1)).map(|(x, y)| (x.0.min(y.0), x.1.max(y.1))),
        Op::Gather { .. } => of(0).map(|x| (x.0.min(0.0), x.1.max(0.0))),
        Op::Convert(_) => of(0),
        op if op.is_view() => of(0),
        _ => None,
    };
    let is_narrow = (dtype.is_integer() || dtype == DType::Bool) && dtype.size() <= 2;
    // A range that leaves its type's has wrapped around, or been rounded.
    derived()
        .filter(|&range| !dtype.is_complex() && holds(dtype, range))
        .or(is_narrow.then(|| of_type(dtype)))
}

fn of_constant(tensor: &Tensor) -> Option<Range> {
    let elements =
        (tensor.len() <= MAX_SCANNED && tensor.dtype().size() > 1).then(|| tensor.to_f64s().ok())??;
    elements.iter().all(|it| it.fract() == 0.0).then(|| elements.into_iter().minmax().into_option())?
}
