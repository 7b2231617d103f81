//! Transcendental functions as formulas, good to a few units in the last place. Each formula covers the usual
//! arguments, and the library gets the others.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI, FRAC_PI_2, LN_2, LOG2_E};

use tensorkiln_hlo::{BinaryOp, UnaryOp};
use tensorkiln_kernels::math::Function as Shared;

use super::patched;
use crate::formula::{Float, Int, Like};
use crate::library::{Function, Number};
use crate::program::Width::{self, Double, Single};

/// What `f64` rounds off ln 2, and off π / 2 and then off that.
const LN_2_ERROR: f64 = 2.319_046_813_846_299_6e-17;
const FRAC_PI_2_ERRORS: [f64; 2] = [6.123_233_995_736_766e-17, -1.497_384_904_859_169_8e-33];

/// The function of `f32` that the precompiled kernels also have.
pub fn shared_function(op: UnaryOp) -> Option<Shared> {
    Some(match op {
        UnaryOp::Exp => Shared::Exp,
        UnaryOp::Expm1 => Shared::Expm1,
        UnaryOp::Log => Shared::Log,
        UnaryOp::Log1p => Shared::Log1p,
        UnaryOp::Logistic => Shared::Logistic,
        UnaryOp::Tanh => Shared::Tanh,
        UnaryOp::Erf => Shared::Erf,
        UnaryOp::Erfc => Shared::Erfc,
        _ => return None,
    })
}

pub(super) fn function(op: UnaryOp, x: Float) -> Option<Float> {
    if let (Some(function), Single) = (shared_function(op), x.width()) {
        return Some(Float(Int { id: function.apply(&mut { x.0.program }, x.0.id), ..x.0 }));
    }
    let (one, within) = (1.0.like(x), |limit: f64| x.abs().lt(limit));
    let (formula, holds) = match op {
        UnaryOp::Sin => (Quadrant::of(x).sine(), within(Quadrant::LIMIT)),
        UnaryOp::Cos => (Quadrant::of(x).cosine(), within(Quadrant::LIMIT)),
        UnaryOp::Tan => (Quadrant::of(x).sine() / Quadrant::of(x).cosine(), within(Quadrant::LIMIT)),
        // Masked scores are far below, and should not take the slow way.
        UnaryOp::Exp => {
            let vanishes = x.lt(-746.0);
            (vanishes.pick(0.0.like(x), exp(x, EXP_TERMS)), within(708.0) | vanishes)
        }
        UnaryOp::Expm1 => (Float(expm1(x).0 | x.0 & x.0.sign_bit()), within(708.0)),
        UnaryOp::Log => (log(x), is_positive_and_normal(x)),
        // The second term undoes the rounding of the sum.
        UnaryOp::Log1p => {
            let sum = x + 1.0;
            let formula = sum.eq(1.0).pick(x, log(sum) + (x - (sum - 1.0)) / sum);
            (formula, is_positive_and_normal(sum))
        }
        UnaryOp::Logistic => (one / (exp(-x.min(700.0), EXP_TERMS) + 1.0), x.gt(-700.0)),
        UnaryOp::Tanh => {
            let less_one = expm1(x.abs().min(40.0) * 2.0);
            return Some((less_one / (less_one + 2.0)).with_sign_of(x));
        }
        _ => return None,
    };
    Some(patched(formula, holds, Function::Unary(op, Number::Float(x.width())), &[x]))
}

pub(super) fn power<'p>(x: Float<'p>, y: Float<'p>) -> Float<'p> {
    let function = Function::Binary(BinaryOp::Pow, Number::Float(x.width()));
    let holds = is_positive_and_normal(x) & y.abs().lt(f64::INFINITY);
    if x.width() == Single {
        let logarithm = Mantissa::of(x.resized(Double)).log(6);
        let formula = exp((y.resized(Double) * logarithm).clamp(-200.0, 200.0), 9);
        return patched(formula.resized(Single), holds, function, &[x, y]);
    }
    // The exponential magnifies the error of the logarithm, which is therefore kept in two parts.
    let (high, low) = Mantissa::of(x).precise_log();
    let product = y * high;
    let error = y.mul_add(low, y.mul_add(high, -product));
    patched(precise_exp(product, error), holds & product.abs().lt(100.0), function, &[x, y])
}

fn is_positive_and_normal(x: Float) -> Int {
    let least = if x.width() == Double { f64::MIN_POSITIVE } else { f32::MIN_POSITIVE.into() };
    x.ge(least) & x.lt(f64::INFINITY)
}

/// Adding this rounds to an integer, which is left in the low bits.
fn rounder(width: Width) -> f64 {
    1.5 * (1u64 << if width == Double { 52 } else { 23 }) as f64
}

fn inverse_factorial(n: usize) -> f64 {
    1.0 / (1..=n as u128).product::<u128>() as f64
}

/// The series whose coefficient of power `k` is `coefficient(k)`. Its even and odd terms are summed side by side,
/// which halves the wait for the result.
fn series(x: Float, terms: usize, coefficient: impl Fn(usize) -> f64) -> Float {
    let every_other = |first: usize| {
        let mut coefficients = (first..terms).step_by(2).rev().map(|k| coefficient(k).like(x));
        let highest = coefficients.next().expect("a series has two terms");
        coefficients.fold(highest, |sum, coefficient| sum.mul_add(x * x, coefficient))
    };
    every_other(1).mul_add(x, every_other(0))
}

const EXP_TERMS: usize = 12;

/// An `f64` as `n * ln 2 + r + error`: gives `2^n`, `r`, and the error, which is tiny.
fn split_exponent(x: Float) -> [Float; 3] {
    let rounded = x.mul_add(LOG2_E, rounder(Double));
    let n = rounded - rounder(Double);
    [Float((rounded.0 + 1023) << 52), n.mul_add(-LN_2, x), n * -LN_2_ERROR]
}

/// `(e^r - 1 - r) / r²`.
fn exp_tail(r: Float, terms: usize) -> Float {
    series(r, terms, |k| inverse_factorial(k + 2))
}

/// `e^x` as `2^n` and `e^r - 1`.
fn exp_parts(x: Float, terms: usize) -> (Float, Float) {
    let [scale, r, error] = split_exponent(x);
    let r = r + error;
    (scale, (r * r).mul_add(exp_tail(r, terms), r))
}

/// `e^(x + error)`, so nearly rounded once that a result which is a float, such as 10², is exact.
fn precise_exp<'p>(x: Float<'p>, error: Float<'p>) -> Float<'p> {
    let [scale, r, own_error] = split_exponent(x);
    let ((head, head_error), tail) = (ordered_sum(1.0.like(r), r), r * r * exp_tail(r, EXP_TERMS + 1));
    scale * (head + ((error + own_error).mul_add(head + tail, head_error) + tail))
}

fn exp(x: Float, terms: usize) -> Float {
    let (scale, rest) = exp_parts(x, terms);
    // The product of the two small parts could be flushed to zero.
    scale * (rest + 1.0)
}

fn expm1(x: Float) -> Float {
    let (scale, rest) = exp_parts(x, EXP_TERMS);
    rest.mul_add(scale, scale - 1.0)
}

fn log(x: Float) -> Float {
    Mantissa::of(x).log(10)
}

/// An `f64` as `2^n * (1 + f)`, where `1 + f` is in `[sqrt 1/2, sqrt 2]` and equals `(1 + s) / (1 - s)`. Its logarithm
/// is `n * ln 2 + 2 * atanh(s)`.
struct Mantissa<'p> {
    n: Float<'p>,
    f: Float<'p>,
    s: Float<'p>,
}

impl<'p> Mantissa<'p> {
    fn of(x: Float<'p>) -> Self {
        let shifted = x.0 + (1f64.to_bits() - FRAC_1_SQRT_2.to_bits());
        let n = Float(shifted >> 52 | rounder(Double).to_bits()) - (rounder(Double) + 1023.0);
        let f = Float((shifted & ((1 << 52) - 1)) + FRAC_1_SQRT_2.to_bits()) - 1.0;
        Self { n, f, s: f / (f + 2.0) }
    }

    fn log(&self, terms: usize) -> Float<'p> {
        let Self { n, f, s } = *self;
        // 2s is f - s * f, which rounds less.
        let of_mantissa =
            s.mul_add((s * s).mul_add(series(s * s, terms, |k| 2.0 / (2 * k + 3) as f64), -f), f);
        n.mul_add(LN_2, n.mul_add(LN_2_ERROR, of_mantissa))
    }

    /// The logarithm as a sum of two floats, to about 62 bits.
    fn precise_log(&self) -> (Float<'p>, Float<'p>) {
        let Self { n, f, s } = *self;
        // What rounding took from `s`: it should equal `f / (2 + f)`.
        let s_error = (-s).mul_add(f, s.mul_add(-2.0, f)) / (f + 2.0);
        let (square, square_error) = exact_product(s, s);
        let (cube, cube_error) = exact_product(square, s);
        const TWO_THIRDS: [f64; 2] = [2.0 / 3.0, 3.700_743_415_417_188e-17];
        let (third, third_error) = exact_product(cube, TWO_THIRDS[0].like(s));
        let third_error = square_error
            .mul_add(s, cube_error)
            .mul_add(TWO_THIRDS[0], cube.mul_add(TWO_THIRDS[1], third_error));
        let tail = cube * square * series(square, 11, |k| 2.0 / (2 * k + 5) as f64);
        let (whole, whole_error) = exact_product(n, LN_2.like(s));

        let (first, first_error) = ordered_sum(whole, s + s);
        let (second, second_error) = ordered_sum(first, third);
        let of_s = s_error * square.mul_add(square.mul_add(2.0, 2.0), 2.0);
        let small = n.mul_add(LN_2_ERROR, whole_error) + first_error + second_error + third_error + of_s;
        ordered_sum(second, small + tail)
    }
}

/// The rounded product, and what rounding took from it.
fn exact_product<'p>(x: Float<'p>, y: Float<'p>) -> (Float<'p>, Float<'p>) {
    (x * y, x.mul_add(y, -(x * y)))
}

/// Likewise for a sum whose first term is zero or the larger.
fn ordered_sum<'p>(x: Float<'p>, y: Float<'p>) -> (Float<'p>, Float<'p>) {
    (x + y, y - ((x + y) - x))
}

/// `|x|` as `k * π / 2 + r`, with `r` in `[-π / 4, π / 4]`.
struct Quadrant<'p> {
    x: Float<'p>,
    /// In the low bits.
    k: Int<'p>,
    r: Float<'p>,
}

impl<'p> Quadrant<'p> {
    const LIMIT: f64 = 1e5;

    fn of(x: Float<'p>) -> Self {
        let rounded = x.abs().mul_add(FRAC_2_PI, rounder(x.width()));
        let parts = match (x.width(), FRAC_PI_2_ERRORS) {
            (Double, [second, third]) => [FRAC_PI_2, second, third],
            (Single, [error, _]) => {
                let (first, single) = (f64::from(FRAC_PI_2 as f32), |x: f64| f64::from(x as f32));
                [first, FRAC_PI_2 - first, FRAC_PI_2 - first - single(FRAC_PI_2 - first) + error]
            }
        };
        let k = rounded - rounder(x.width());
        Self { x, k: rounded.0, r: parts.into_iter().fold(x.abs(), |rest, part| k.mul_add(-part, rest)) }
    }

    fn sine(&self) -> Float<'p> {
        Float(self.wave(self.k).0 ^ self.x.0 & self.x.0.sign_bit())
    }

    fn cosine(&self) -> Float<'p> {
        self.wave(self.k + 1)
    }

    /// `sin(k * π / 2 + r)`.
    fn wave(&self, k: Int<'p>) -> Float<'p> {
        let (r, terms) = (self.r, if self.r.width() == Double { 8 } else { 5 });
        let alternating = |first: usize| {
            series(r * r, terms, |k| inverse_factorial(first + 2 * k) * if k % 2 == 0 { -1.0 } else { 1.0 })
        };
        let (sine, cosine) = ((r * r * r).mul_add(alternating(3), r), (r * r).mul_add(alternating(2), 1.0));
        Float((k & 1).eq(0).pick(sine, cosine).0 ^ (k & 2) << (k.width.bits() - 2))
    }
}
