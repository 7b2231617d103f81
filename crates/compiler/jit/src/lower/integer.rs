//! Integers of every width, and `bool`.

use tensorkiln_hlo::{BinaryOp, Comparison, UnaryOp};
use tensorkiln_kernels::lanes::Primitive;
use tensorkiln_tensor::DType;

use super::{call, division};
use crate::formula::{Int, Like};
use crate::library::{Function, Number};
use crate::program::{Operation, Width};

/// The bits of a lane that a type leaves over.
fn spare_bits(dtype: DType) -> u8 {
    32 - 8 * dtype.size().min(4) as u8
}

/// Makes the low bits of a lane a number of the type.
pub(super) fn wrapped(x: Int, dtype: DType) -> Int {
    match spare_bits(dtype) {
        0 => x,
        spare if dtype.is_signed_integer() => (unwrapped(x, dtype) << spare).shift_right_signed(spare),
        spare => unwrapped(x, dtype) & u64::from(u32::MAX >> spare),
    }
}

/// Undoes [`wrapped`], for a use that only reads the type's own bits.
pub(super) fn unwrapped(x: Int, dtype: DType) -> Int {
    let (spare, single) = (spare_bits(dtype), |primitive| Operation::Basic(primitive, Width::Single));
    let raised = x.made_by(single(Primitive::ShiftRight(spare))).filter(|_| spare > 0);
    raised.and_then(|it| it.made_by(single(Primitive::ShiftLeft(spare)))).unwrap_or(x)
}

pub(super) fn number(x: Int, dtype: DType) -> Number {
    if dtype.is_signed_integer() { Number::Signed(x.width) } else { Number::Unsigned(x.width) }
}

pub(super) fn unary(op: UnaryOp, x: Int, dtype: DType) -> Int {
    let (is_signed, own_bits) = (dtype.is_signed_integer(), || x & (x.all_bits() >> spare_bits(dtype)));
    match op {
        UnaryOp::Neg => wrapped(-x, dtype),
        UnaryOp::Not => x ^ if is_signed { u64::MAX } else { x.all_bits() >> spare_bits(dtype) },
        UnaryOp::Abs if is_signed => wrapped(x.negated_if(x.is_negative()), dtype),
        UnaryOp::Abs => x,
        UnaryOp::Sign if is_signed => x.is_negative() - x.gt(0),
        UnaryOp::Sign => x.eq(0) + 1,
        UnaryOp::PopCount => count_ones(own_bits()),
        UnaryOp::LeadingZeros => {
            let distances = (0..(8 * dtype.size()).ilog2()).map(|step| 1 << step);
            (8 * dtype.size() as u64).like(x)
                - count_ones(distances.fold(own_bits(), |x, distance| x | x >> distance))
        }
        _ => unreachable!("{op:?} is not defined for integers"),
    }
}

/// Adds neighbouring fields, which double in width each time.
fn count_ones(x: Int) -> Int {
    let every = |byte: u8| u64::from_ne_bytes([byte; 8]);
    let pairs = x - (x >> 1 & every(0x55));
    let nibbles = (pairs & every(0x33)) + (pairs >> 2 & every(0x33));
    let bytes = (nibbles + (nibbles >> 4)) & every(0x0f);
    (3..x.width.bits().ilog2()).fold(bytes, |sum, step| sum + (sum >> (1 << step))) & 0x7f
}

pub(super) fn binary<'p>(op: BinaryOp, x: Int<'p>, y: Int<'p>, dtype: DType) -> Int<'p> {
    let (low_x, low_y) = (unwrapped(x, dtype), unwrapped(y, dtype));
    let fills_lane_unsigned = dtype.is_unsigned_integer() && spare_bits(dtype) == 0;
    match op {
        BinaryOp::Add => wrapped(low_x + low_y, dtype),
        BinaryOp::Sub => wrapped(low_x - low_y, dtype),
        BinaryOp::Mul => wrapped(low_x * low_y, dtype),
        BinaryOp::Div => wrapped(division::quotient(x, y, dtype), dtype),
        BinaryOp::Rem => division::remainder(x, y, dtype),
        BinaryOp::Pow => wrapped(call(Function::Binary(op, number(x, dtype)), &[x, y]), dtype),
        BinaryOp::Max if !fills_lane_unsigned => x.max(y),
        BinaryOp::Min if !fills_lane_unsigned => x.min(y),
        BinaryOp::Max if x.width == Width::Single => x.with(Operation::UnsignedMax, y),
        BinaryOp::Min if x.width == Width::Single => x.with(Operation::UnsignedMin, y),
        BinaryOp::Max => compare(Comparison::Gt, x, y, dtype).select(x, y),
        BinaryOp::Min => compare(Comparison::Gt, x, y, dtype).select(y, x),
        BinaryOp::And => x & y,
        BinaryOp::Or => x | y,
        BinaryOp::Xor => x ^ y,
        BinaryOp::ShiftLeft => match count_within(y) {
            Some(count) => wrapped(low_x << count, dtype),
            None => wrapped(low_x.with(Operation::ShiftLeftBy(x.width), y), dtype),
        },
        BinaryOp::ShiftRight => match (count_within(y), dtype.is_signed_integer(), x.width) {
            (Some(count), true, _) => x.shift_right_signed(count),
            (Some(count), false, _) => x >> count,
            (None, false, width) => x.with(Operation::ShiftRightLogicalBy(width), y),
            (None, true, Width::Single) => x.with(Operation::ShiftRightBy, y),
            (None, true, width) => {
                (x ^ x.is_negative()).with(Operation::ShiftRightLogicalBy(width), y) ^ x.is_negative()
            }
        },
        BinaryOp::Atan2 | BinaryOp::Complex => unreachable!("{op:?} is not defined for integers"),
    }
}

/// A count of a shift that is constant, and less than the width of a lane.
fn count_within(count: Int) -> Option<u8> {
    count.as_constant().filter(|&bits| bits < count.width.bits().into()).map(|bits| bits as u8)
}

pub(super) fn compare<'p>(op: Comparison, x: Int<'p>, y: Int<'p>, dtype: DType) -> Int<'p> {
    let ordered = |x: Int<'p>| match (dtype.is_unsigned_integer() && spare_bits(dtype) == 0, x.as_constant())
    {
        (false, _) => x,
        (true, Some(bits)) => (bits ^ x.sign_bit()).like(x),
        (true, None) => x ^ x.sign_bit(),
    };
    match op {
        Comparison::Eq => x.eq(y),
        Comparison::Ne => !x.eq(y),
        Comparison::Gt => ordered(x).gt(ordered(y)),
        Comparison::Lt => ordered(y).gt(ordered(x)),
        Comparison::Le => !ordered(x).gt(ordered(y)),
        Comparison::Ge => !ordered(y).gt(ordered(x)),
    }
}

/// Two masks in one width. A constant takes the other's for free.
fn alike<'p>(x: Int<'p>, y: Int<'p>) -> (Int<'p>, Int<'p>) {
    let width = if x.as_constant().is_some() { y.width } else { x.width };
    (x.resized(width), y.resized(width))
}

pub(super) fn logical<'p>(op: BinaryOp, x: Int<'p>, y: Int<'p>) -> Int<'p> {
    let (x, y) = alike(x, y);
    match op {
        BinaryOp::And | BinaryOp::Min => x & y,
        BinaryOp::Or | BinaryOp::Max => x | y,
        BinaryOp::Xor if y.as_constant() == Some(0) => x,
        BinaryOp::Xor => x ^ y,
        _ => unreachable!("{op:?} is not defined for `bool`"),
    }
}

pub(super) fn compare_masks<'p>(op: Comparison, x: Int<'p>, y: Int<'p>) -> Int<'p> {
    let (x, y) = alike(x, y);
    match op {
        Comparison::Eq => x.eq(y),
        Comparison::Ne => logical(BinaryOp::Xor, x, y),
        Comparison::Gt => x & !y,
        Comparison::Lt => !x & y,
        Comparison::Le => !x | y,
        Comparison::Ge => x | !y,
    }
}
