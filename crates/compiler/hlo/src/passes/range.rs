//! Bounds on the elements of integer and `bool` arrays. They prove index checks and clamps needless.

use itertools::Itertools;
use smallvec::SmallVec;
use tensorkiln_tensor::{DType, Shape, Tensor};

use super::fold::SMALL;
use super::rewriter::Rewriter;
use crate::{BinaryOp, Comparison, Op, Reduction, UnaryOp, Value};

/// Both ends are included.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Range {
    pub low: i128,
    pub high: i128,
}

impl Range {
    pub const TRUE: Self = Self::point(1);
    pub const FALSE: Self = Self::point(0);

    pub const fn point(value: i128) -> Self {
        Self { low: value, high: value }
    }

    pub fn of_type(dtype: DType) -> Option<Self> {
        let count = || 1i128 << (8 * dtype.size());
        match dtype {
            DType::Bool => Some(Self { low: 0, high: 1 }),
            _ if dtype.is_signed_integer() => Some(Self { low: -count() / 2, high: count() / 2 - 1 }),
            _ if dtype.is_unsigned_integer() => Some(Self { low: 0, high: count() - 1 }),
            _ => None,
        }
    }

    pub fn as_point(self) -> Option<i128> {
        (self.low == self.high).then_some(self.low)
    }

    pub fn contains(self, other: Self) -> bool {
        self.low <= other.low && other.high <= self.high
    }

    pub fn union(self, other: Self) -> Self {
        Self { low: self.low.min(other.low), high: self.high.max(other.high) }
    }

    pub fn plus(self, other: Self) -> Self {
        Self { low: self.low + other.low, high: self.high + other.high }
    }

    pub fn negated(self) -> Self {
        Self { low: -self.high, high: -self.low }
    }

    /// The range of a result of `shape`. Only integers and `bool` have one.
    pub fn of_result(ir: &Rewriter, op: &Op, operands: &[Value], shape: &Shape) -> Option<Self> {
        let whole = Self::of_type(shape.dtype())?;
        // A range that leaves the type's has wrapped around.
        Some(unwrapped(ir, op, operands, shape).filter(|range| whole.contains(*range)).unwrap_or(whole))
    }
}

fn unwrapped(ir: &Rewriter, op: &Op, operands: &[Value], shape: &Shape) -> Option<Range> {
    let ranges: SmallVec<[_; 4]> = operands.iter().map(|&operand| ir.range(operand)).collect();
    let is_bool = shape.dtype() == DType::Bool;
    match (op, &ranges[..]) {
        _ if shape.is_empty() => None,
        (Op::Constant(tensor), _) => of_constant(tensor),
        (Op::Iota { axis, .. }, _) => Some(Range { low: 0, high: shape.dims()[*axis] as i128 - 1 }),
        (Op::Unary(UnaryOp::Neg), [x]) => Some((*x)?.negated()),
        (Op::Unary(UnaryOp::Not), [x]) if is_bool => Some(Range::TRUE.plus((*x)?.negated())),
        (&Op::Binary(op), &[x, y]) => binary(op, x?, y?, is_bool),
        (&Op::Compare(comparison), &[x, y]) => compare(comparison, x?, y?),
        (Op::Select, [_, parts @ ..]) | (Op::Concat { .. } | Op::Pad(_), parts) => {
            parts.iter().copied().reduce(|x, y| Some(x?.union(y?)))?
        }
        (Op::Convert(_) | Op::DynamicSlice { .. }, [x, ..]) => *x,
        // Lowerings check both ends of an index at once by reading it as unsigned.
        (Op::Bitcast(to), [x]) if to.size() == ir.dtype(operands[0]).size() => *x,
        (Op::Gather { .. }, [x, _]) => Some((*x)?.union(Range::point(0))),
        // An empty operand has its type's whole range, which holds the identity.
        (Op::Reduce { reduction: Reduction::Max | Reduction::Min, .. }, [x]) => *x,
        (op, [x]) if op.is_view() => *x,
        _ => None,
    }
}

fn of_constant(tensor: &Tensor) -> Option<Range> {
    let elements = (tensor.len() <= SMALL).then(|| tensor.to_i64s().ok())??;
    let (low, high) = elements.into_iter().minmax().into_option()?;
    let saturated = high == i64::MAX && tensor.dtype() == DType::U64;
    Some(Range { low: low.into(), high: if saturated { u64::MAX.into() } else { high.into() } })
}

fn binary(op: BinaryOp, x: Range, y: Range, is_bool: bool) -> Option<Range> {
    let corners = |function: fn(i128, i128) -> Option<i128>| {
        let pairs = [(x.low, y.low), (x.low, y.high), (x.high, y.low), (x.high, y.high)];
        pairs.into_iter().map(|(x, y)| function(x, y).map(Range::point)).reduce(|a, b| Some(a?.union(b?)))?
    };
    match op {
        BinaryOp::Add => Some(x.plus(y)),
        BinaryOp::Sub => Some(x.plus(y.negated())),
        BinaryOp::Mul => corners(i128::checked_mul),
        BinaryOp::Div if y.low > 0 => corners(i128::checked_div),
        BinaryOp::Rem if y.low > 0 => {
            Some(Range { low: x.low.clamp(1 - y.high, 0), high: x.high.clamp(0, y.high - 1) })
        }
        BinaryOp::Max | BinaryOp::Or if is_bool || op == BinaryOp::Max => corners(|x, y| Some(x.max(y))),
        BinaryOp::Min | BinaryOp::And if is_bool || op == BinaryOp::Min => corners(|x, y| Some(x.min(y))),
        BinaryOp::And => [x, y]
            .iter()
            .filter(|mask| mask.low >= 0)
            .map(|mask| mask.high)
            .min()
            .map(|high| Range { low: 0, high }),
        _ => None,
    }
}

fn compare(comparison: Comparison, x: Range, y: Range) -> Option<Range> {
    let (apart, same) = (x.high < y.low || y.high < x.low, x == y && x.low == x.high);
    let (always, never) = match comparison {
        Comparison::Eq => (same, apart),
        Comparison::Ne => (apart, same),
        Comparison::Lt => (x.high < y.low, x.low >= y.high),
        Comparison::Le => (x.high <= y.low, x.low > y.high),
        Comparison::Gt => return compare(Comparison::Lt, y, x),
        Comparison::Ge => return compare(Comparison::Le, y, x),
    };
    Some(Range { low: always.into(), high: (!never).into() })
}
