//! Integer division, which no vector unit has. A constant divisor becomes a product, after Granlund and Montgomery's
//! "Division by Invariant Integers using Multiplication". Another is done in floats, where they are exact.

use tensorkiln_hlo::BinaryOp;
use tensorkiln_tensor::DType;

use super::convert::{float_of_int, int_of_float};
use super::{call, integer};
use crate::formula::{Int, Like};
use crate::library::Function;
use crate::program::{Operation, Width};

/// Only the bits of the type are right.
pub(super) fn quotient<'p>(x: Int<'p>, y: Int<'p>, dtype: DType) -> Int<'p> {
    if let Some(division) = ByConstant::new(x, y, dtype) {
        return division.quotient();
    }
    let width = match dtype.size() {
        8 => return call(Function::Binary(BinaryOp::Div, integer::number(x, dtype)), &[x, y]),
        4 => Width::Double,
        _ => Width::Single,
    };
    let ratio = float_of_int(x, dtype, width) / float_of_int(y, dtype, width);
    // `MIN / -1` is too large for the conversion, which then gives `MIN`.
    let truncated = match (dtype, width) {
        (DType::U32, _) => int_of_float(ratio, dtype),
        (_, Width::Double) => ratio.0.cast(Operation::DoubleToInt, Width::Single),
        (_, Width::Single) => ratio.0.unary(tensorkiln_kernels::lanes::Primitive::Truncate),
    };
    truncated | y.eq(0)
}

pub(super) fn remainder<'p>(x: Int<'p>, y: Int<'p>, dtype: DType) -> Int<'p> {
    match ByConstant::new(x, y, dtype) {
        Some(division) => division.remainder(),
        None => x - quotient(x, y, dtype) * y,
    }
}

/// A division of magnitudes, and the signs that are put back after it.
struct ByConstant<'p> {
    dividend: Int<'p>,
    /// Not zero.
    divisor: u64,
    /// Absent for an unsigned type.
    is_dividend_negative: Option<Int<'p>>,
    is_divisor_negative: bool,
    /// Whether the dividend may be more than half of a lane's range.
    fills_lane: bool,
}

impl<'p> ByConstant<'p> {
    fn new(x: Int<'p>, y: Int<'p>, dtype: DType) -> Option<Self> {
        let (bits, is_signed) = (y.as_constant().filter(|&bits| bits != 0)?, dtype.is_signed_integer());
        let is_divisor_negative = is_signed && bits & y.sign_bit() != 0;
        let is_dividend_negative = is_signed.then(|| x.is_negative());
        Some(Self {
            dividend: is_dividend_negative.map_or(x, |is_negative| x.negated_if(is_negative)),
            divisor: if is_divisor_negative { bits.wrapping_neg() & y.all_bits() } else { bits },
            is_dividend_negative,
            is_divisor_negative,
            fills_lane: !is_signed && dtype.size() >= 4,
        })
    }

    fn magnitude(&self) -> Int<'p> {
        let (x, divisor, bits) = (self.dividend, u128::from(self.divisor), self.dividend.width.bits());
        let shift = divisor.ilog2() as u8;
        if divisor.is_power_of_two() {
            x >> shift
        } else if self.fills_lane {
            // The factor has one bit more than a lane, which is added in halves.
            let high = x.high_product(((((2 << shift) - divisor) << bits) / divisor + 1) as u64);
            (high + ((x - high) >> 1)) >> shift
        } else {
            x.high_product(((1 << (bits + shift)) / divisor + 1) as u64) >> shift
        }
    }

    fn with_dividends_sign(&self, magnitude: Int<'p>) -> Int<'p> {
        self.is_dividend_negative.map_or(magnitude, |is_negative| magnitude.negated_if(is_negative))
    }

    fn quotient(&self) -> Int<'p> {
        let quotient = self.with_dividends_sign(self.magnitude());
        if self.is_divisor_negative { -quotient } else { quotient }
    }

    fn remainder(&self) -> Int<'p> {
        const LOW_HALF: u64 = u32::MAX as u64;
        let x = self.dividend;
        self.with_dividends_sign(match (self.divisor, x.width) {
            (divisor, _) if divisor.is_power_of_two() => x & (divisor - 1),
            // So small a remainder depends only on the low halves.
            (divisor @ ..=LOW_HALF, Width::Double) => {
                (x - self.magnitude().with(Operation::MulHalves, divisor)) & LOW_HALF
            }
            (divisor, _) => x - self.magnitude() * divisor.like(x),
        })
    }
}
