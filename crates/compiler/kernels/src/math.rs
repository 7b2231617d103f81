//! Transcendental functions of `f32`, without branches, good to a few units in the last place. Subnormal results
//! may be zero.
//!
//! The coefficients, lowest power first, are minimax fits of the relative error (Lawson's iteration) over the
//! ranges given with them.

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI, LOG2_E};

use fearless_simd::dispatch;

use crate::Isa;
use crate::lanes::Primitive::*;
use crate::lanes::{Lanes, OneLane};

pub const SIGN_BIT: u32 = 1 << 31;

/// Adding this leaves the exponent field for a power of two in the low bits of a float.
const BIASED_IN_LOW_BITS: f32 = (1 << 23) as f32 + 127.0;

/// ln 2 in two parts; a small integer times the first is exact.
const LN_2_HIGH: f32 = 355.0 / 512.0;
const LN_2_LOW: f32 = -2.121_944_4e-4;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Function {
    Exp,
    Expm1,
    Log,
    Log1p,
    Logistic,
    Tanh,
    Erf,
    Erfc,
}

impl Function {
    #[inline(always)]
    pub fn apply<L: Lanes>(self, lanes: &mut L, x: L::Value) -> L::Value {
        match self {
            Self::Exp => exp(lanes, x),
            Self::Expm1 => expm1(lanes, x),
            Self::Log => log(lanes, x),
            Self::Log1p => log1p(lanes, x),
            Self::Logistic => logistic(lanes, x),
            Self::Tanh => tanh(lanes, x),
            Self::Erf => erf(lanes, x),
            Self::Erfc => erfc(lanes, x),
        }
    }

    /// Applies the function to a slice, with precompiled vector code.
    pub fn map(self, isa: Isa, inputs: &[f32], outputs: &mut [f32]) {
        macro_rules! one_loop_each {
            ($($function:ident),*) => {
                match self {
                    $(Self::$function => for (x, y) in inputs.iter().zip(outputs) {
                        *y = f32::from_bits(Self::$function.apply(&mut OneLane, x.to_bits()));
                    })*
                }
            };
        }
        dispatch!(isa.0, _ => one_loop_each!(Exp, Expm1, Log, Log1p, Logistic, Tanh, Erf, Erfc));
    }
}

#[inline(always)]
fn polynomial<L: Lanes, const N: usize>(l: &mut L, x: L::Value, coefficients: [f32; N]) -> L::Value {
    let mut sum = l.float(coefficients[N - 1]);
    for power in (0..N - 1).rev() {
        let coefficient = l.float(coefficients[power]);
        sum = l.apply(MulAdd, &[sum, x, coefficient]);
    }
    sum
}

/// NaN passes through.
#[inline(always)]
fn clamp<L: Lanes>(l: &mut L, x: L::Value, low: f32, high: f32) -> L::Value {
    let (low, high) = (l.float(low), l.float(high));
    let raised = l.apply(Max, &[low, x]);
    l.apply(Min, &[high, raised])
}

/// `x + n * ln 2`, with `sign` on the second term.
#[inline(always)]
fn add_ln_2_times<L: Lanes>(l: &mut L, x: L::Value, n: L::Value, sign: f32) -> L::Value {
    let parts = if sign < 0.0 { [-LN_2_HIGH, -LN_2_LOW] } else { [LN_2_LOW, LN_2_HIGH] };
    let (first, second) = (l.float(parts[0]), l.float(parts[1]));
    let sum = l.apply(MulAdd, &[n, first, x]);
    l.apply(MulAdd, &[n, second, sum])
}

/// `2^n * e^r` with `r` in `[0, ln 2]`. Rounding `n` down makes the exponent's own zero and infinity the answers
/// beyond either end.
#[inline(always)]
fn exp<L: Lanes>(l: &mut L, x: L::Value) -> L::Value {
    const E_TO_R: [f32; 7] =
        [1.0, 0.999_999_8, 0.500_005_84, 0.166_610_09, 0.041_915_108, 0.007_792_100_3, 0.001_948_864_8];

    let x = clamp(l, x, -88.0, 89.0);
    let in_bits = l.with(Mul, x, LOG2_E);
    let n = l.apply(Floor, &[in_bits]);
    let r = add_ln_2_times(l, x, n, -1.0);
    let exponent = l.with(Add, n, BIASED_IN_LOW_BITS);
    let power = l.apply(ShiftLeft(23), &[exponent]);
    let fraction = polynomial(l, r, E_TO_R);
    l.apply(Mul, &[fraction, power])
}

#[inline(always)]
fn expm1<L: Lanes>(l: &mut L, x: L::Value) -> L::Value {
    // Over [-1/2, 1/2].
    const OVER_X: [f32; 7] =
        [1.0, 0.500_000_06, 0.166_666_64, 0.041_665_36, 0.008_333_579, 0.001_399_617_6, 1.984_981e-4];
    let far = exp(l, x);
    let far = l.with(Sub, far, 1.0);
    let near = polynomial(l, x, OVER_X);
    let near = l.apply(Mul, &[near, x]);
    let size = l.with_bits(And, x, !SIGN_BIT);
    let is_near = l.with(Lt, size, 0.5);
    l.apply(Select, &[is_near, near, far])
}

/// `n * ln 2 + ln(1 + f)` with `1 + f` in `[sqrt 1/2, sqrt 2]`.
#[inline(always)]
fn log<L: Lanes>(l: &mut L, x: L::Value) -> L::Value {
    // (ln(1 + f) - f) / f²
    const REST: [f32; 8] = [
        -0.499_999_9,
        0.333_339_5,
        -0.250_017_55,
        0.199_620_72,
        -0.165_705_07,
        0.149_179_76,
        -0.143_075_29,
        0.087_348_46,
    ];
    let above_root = l.with(IntSub, x, FRAC_1_SQRT_2);
    let n = l.apply(ShiftRight(23), &[above_root]);
    let n = l.apply(IntToFloat, &[n]);
    let mantissa = l.with_bits(And, above_root, (1 << 23) - 1);
    let mantissa = l.with(IntAdd, mantissa, FRAC_1_SQRT_2);
    let f = l.with(Sub, mantissa, 1.0);
    let (square, rest) = (l.apply(Mul, &[f, f]), polynomial(l, f, REST));
    let of_mantissa = l.apply(MulAdd, &[square, rest, f]);
    let result = add_ln_2_times(l, of_mantissa, n, 1.0);

    let is_finite = l.with(Lt, x, f32::INFINITY);
    let result = l.apply(Select, &[is_finite, result, x]);
    let (is_zero, minus_infinity) = (l.with(Eq, x, 0.0), l.float(f32::NEG_INFINITY));
    let result = l.apply(Select, &[is_zero, minus_infinity, result]);
    let nan_if_negative = l.with(Lt, x, 0.0);
    l.apply(Or, &[result, nan_if_negative])
}

/// `ln(u) * x / (u - 1)` with `u = 1 + x`: the quotient undoes the rounding of `u`.
#[inline(always)]
fn log1p<L: Lanes>(l: &mut L, x: L::Value) -> L::Value {
    let u = l.with(Add, x, 1.0);
    let (of_u, rounded) = (log(l, u), l.with(Sub, u, 1.0));
    let correction = l.apply(Div, &[x, rounded]);
    let result = l.apply(Mul, &[of_u, correction]);
    let (is_tiny, is_infinite) = (l.with(Eq, u, 1.0), l.with(Eq, u, f32::INFINITY));
    let is_own_result = l.apply(Or, &[is_tiny, is_infinite]);
    l.apply(Select, &[is_own_result, x, result])
}

/// `1 / (1 + 2^n * e^-r)` with `r` in `[-ln 2 / 2, ln 2 / 2]`. Far to the left, `2^n` is infinity.
#[inline(always)]
fn logistic<L: Lanes>(l: &mut L, x: L::Value) -> L::Value {
    const E_TO_MINUS_R: [f32; 6] =
        [1.0, -0.999_999_7, 0.499_991_45, -0.166_676_4, 0.041_898_39, -0.008_290_229];
    let x = clamp(l, x, -89.0, 20.0);
    let (scale, bias) = (l.float(-LOG2_E), l.float(BIASED_IN_LOW_BITS));
    let exponent = l.apply(MulAdd, &[x, scale, bias]);
    let (power, n) = (l.apply(ShiftLeft(23), &[exponent]), l.apply(Sub, &[exponent, bias]));
    let (high, low) = (l.float(LN_2_HIGH), l.float(LN_2_LOW));
    let r = l.apply(MulAdd, &[n, high, x]);
    let r = l.apply(MulAdd, &[n, low, r]);
    let (fraction, one) = (polynomial(l, r, E_TO_MINUS_R), l.float(1.0));
    let denominator = l.apply(MulAdd, &[fraction, power, one]);
    l.apply(Div, &[one, denominator])
}

/// `x * P(x²) / Q(x²)` for an odd function that is 1, after rounding, from a little before `limit` on.
#[inline(always)]
fn saturating<L: Lanes, const N: usize>(
    l: &mut L,
    x: L::Value,
    limit: f32,
    p: [f32; N],
    q: [f32; N],
) -> L::Value {
    let x = clamp(l, x, -limit, limit);
    let square = l.apply(Mul, &[x, x]);
    let numerator = polynomial(l, square, p);
    let numerator = l.apply(Mul, &[numerator, x]);
    let denominator = polynomial(l, square, q);
    let quotient = l.apply(Div, &[numerator, denominator]);
    clamp(l, quotient, -1.0, 1.0)
}

#[inline(always)]
fn tanh<L: Lanes>(l: &mut L, x: L::Value) -> L::Value {
    // Over [0, 9]. Beyond, the quotient rises above 1.
    const P: [f32; 5] = [1.0, 0.133_810_27, 0.003_495_589_6, 2.060_910_4e-5, 1.335_468_9e-8];
    const Q: [f32; 5] = [1.0, 0.467_143_42, 0.025_876_988, 3.285_637e-4, 7.776_57e-7];
    saturating(l, x, 10.0, P, Q)
}

#[inline(always)]
fn erf<L: Lanes>(l: &mut L, x: L::Value) -> L::Value {
    // Over [0, 4]. Beyond, the quotient rises above 1.
    const P: [f32; 6] =
        [FRAC_2_SQRT_PI, 0.193_545_52, 0.053_101_81, 0.003_883_365_5, 2.845_667e-4, 1.986_782_3e-6];
    const Q: [f32; 6] = [1.0, 0.504_857_84, 0.115_350_194, 0.015_207_293, 0.001_185_577, 3.742_021_7e-5];
    saturating(l, x, 4.5, P, Q)
}

/// `e^(-x²) * P(x) / Q(x)` for positive `x`, which keeps the tail's relative precision.
#[inline(always)]
fn erfc<L: Lanes>(l: &mut L, x: L::Value) -> L::Value {
    // Over [0, 9.5], where the result has become subnormal.
    const P: [f32; 5] = [1.0, 1.233_189_2, 0.726_146_8, 0.226_621_5, 0.032_252_69];
    const Q: [f32; 6] = [1.0, 2.361_569, 2.390_883_7, 1.315_182_3, 0.401_705_18, 0.057_165_61];
    let (limit, size) = (l.float(9.5), l.with_bits(And, x, !SIGN_BIT));
    let size = l.apply(Min, &[limit, size]);
    let (numerator, denominator) = (polynomial(l, size, P), polynomial(l, size, Q));
    let quotient = l.apply(Div, &[numerator, denominator]);
    let negated = l.with_bits(Xor, size, SIGN_BIT);
    let exponent = l.apply(Mul, &[size, negated]);
    let decay = exp(l, exponent);
    let tail = l.apply(Mul, &[decay, quotient]);
    let (two, is_negative) = (l.float(2.0), l.with(Lt, x, 0.0));
    let mirrored = l.apply(Sub, &[two, tail]);
    l.apply(Select, &[is_negative, mirrored, tail])
}

#[cfg(test)]
mod tests {
    use super::*;

    type Exact = fn(f64) -> f64;

    const FUNCTIONS: [(Function, Exact); 8] = [
        (Function::Exp, f64::exp),
        (Function::Expm1, f64::exp_m1),
        (Function::Log, f64::ln),
        (Function::Log1p, f64::ln_1p),
        (Function::Logistic, |x| 1.0 / (1.0 + (-x).exp())),
        (Function::Tanh, f64::tanh),
        (Function::Erf, libm::erf),
        (Function::Erfc, libm::erfc),
    ];

    fn results(function: Function, inputs: &[f32]) -> Vec<f32> {
        let mut outputs = vec![0.0; inputs.len()];
        function.map(Isa::detect(), inputs, &mut outputs);
        outputs
    }

    #[test]
    fn every_function_is_accurate_over_all_normal_floats() {
        let inputs: Vec<f32> =
            (0..=u32::MAX).step_by(4099).map(f32::from_bits).filter(|x| x.is_normal()).collect();
        for (function, exact) in FUNCTIONS {
            for (&x, got) in inputs.iter().zip(results(function, &inputs)) {
                let want = exact(x.into()) as f32;
                // Rounding x² costs erfc precision far out in its tail.
                let units = if function == Function::Erfc { 6.0 + x.clamp(0.0, 10.0).powi(2) } else { 4.0 };
                let close = (got - want).abs() <= units * f32::EPSILON * want.abs() + f32::MIN_POSITIVE;
                assert!(
                    got == want || close || got.is_nan() && want.is_nan(),
                    "{function:?}({x}) = {got}, not {want}"
                );
            }
        }
    }

    #[test]
    fn limits_and_zeros_are_exact() {
        let inputs = [0.0, -0.0, f32::INFINITY, f32::NEG_INFINITY, f32::MIN, f32::NAN];
        for (function, exact) in FUNCTIONS {
            for (x, got) in inputs.into_iter().zip(results(function, &inputs)) {
                let want = exact(x.into()) as f32;
                assert!(
                    got.to_bits() == want.to_bits() || got.is_nan() && want.is_nan(),
                    "{function:?}({x}) = {got}"
                );
            }
        }
    }
}
