//! Functions that are computed in `f64`, in loops that the compiler vectorises: those of `f64` itself, and those of
//! `f32` that need the extra bits. Each formula covers the usual arguments; the standard library gets the others.

use std::f64::consts::{FRAC_1_PI, FRAC_1_SQRT_2, LN_2, LOG2_E, PI};
use std::iter::zip;

use fearless_simd::dispatch;

use crate::Isa;
use crate::math::Function;

/// Adding this rounds to an integer, which is left in the low bits.
const ROUNDER: f64 = 1.5 * (1u64 << 52) as f64;

/// Constants in two parts. A small integer times the first is exact.
const LN_2_PARTS: [f64; 2] = split(LN_2, 2.319_046_813_846_299_6e-17);
const PI_PARTS: [f64; 2] = split(PI, 1.224_646_799_147_353_2e-16);

const fn split(rounded: f64, error: f64) -> [f64; 2] {
    let high = f64::from_bits(rounded.to_bits() >> 21 << 21);
    [high, (rounded - high) + error]
}

/// Applies `usual` to every element, and then `exact` to those that are not `is_usual`.
macro_rules! map {
    ($isa:expr, $outputs:expr, |$x:pat_param| in $inputs:expr, if $is_usual:expr => $usual:expr, else $exact:expr) => {{
        let are_all_usual = dispatch!($isa.0, _ => {
            let mut unusual = 0u32;
            for (y, $x) in zip(&mut *$outputs, $inputs) {
                let is_usual = $is_usual;
                unusual |= u32::from(!is_usual);
                *y = $usual;
            }
            unusual == 0
        });
        if !are_all_usual {
            for (y, $x) in zip($outputs, $inputs) {
                let is_usual = $is_usual;
                if !is_usual {
                    *y = $exact;
                }
            }
        }
    }};
}

pub fn sin(isa: Isa, inputs: &[f32], outputs: &mut [f32]) {
    map!(isa, outputs, |&x| in inputs, if x.abs() < 1e6 => wave(x.into(), 0.0) as f32, else x.sin());
}

pub fn cos(isa: Isa, inputs: &[f32], outputs: &mut [f32]) {
    map!(isa, outputs, |&x| in inputs, if x.abs() < 1e6 => wave(x.into(), 0.5) as f32, else x.cos());
}

pub fn pow(isa: Isa, bases: &[f32], exponents: &[f32], outputs: &mut [f32]) {
    map!(isa, outputs, |(&x, &y)| in zip(bases, exponents),
        if (f32::MIN_POSITIVE..f32::INFINITY).contains(&x) & y.is_finite() => {
            let (power, rest) = exp_parts::<9>((f64::from(y) * log::<6>(x.into())).clamp(-200.0, 200.0));
            (power + power * rest) as f32
        },
        else x.powf(y));
}

/// Returns false, having done nothing, for a function that has no formula here.
pub fn apply(isa: Isa, function: Function, inputs: &[f64], outputs: &mut [f64]) -> bool {
    match function {
        Function::Exp => map!(isa, outputs, |&x| in inputs, if x.abs() < 700.0 => exp(x), else x.exp()),
        Function::Log => map!(isa, outputs, |&x| in inputs,
            if (f64::MIN_POSITIVE..f64::INFINITY).contains(&x) => log::<11>(x), else x.ln()),
        Function::Logistic => map!(isa, outputs, |&x| in inputs,
            if x.abs() < 700.0 => 1.0 / (1.0 + exp(-x)), else 1.0 / (1.0 + (-x).exp())),
        Function::Tanh => map!(isa, outputs, |&x| in inputs, if x.abs() < 300.0 => tanh(x), else x.tanh()),
        _ => return false,
    }
    true
}

/// The series whose coefficient of power `k` is `coefficient(k)`, which the compiler computes.
#[inline(always)]
fn series<const TERMS: usize>(x: f64, coefficient: impl Fn(usize) -> f64) -> f64 {
    (0..TERMS - 1).rev().fold(coefficient(TERMS - 1), |sum, k| sum * x + coefficient(k))
}

const INVERSE_FACTORIALS: [f64; 16] = {
    let (mut table, mut factorial, mut n) = ([1.0; 16], 1.0, 1);
    while n < table.len() {
        factorial *= n as f64;
        table[n] = 1.0 / factorial;
        n += 1;
    }
    table
};

/// `e^x` as `2^n` and `e^r - 1`.
#[inline(always)]
fn exp_parts<const TERMS: usize>(x: f64) -> (f64, f64) {
    let rounded = x * LOG2_E + ROUNDER;
    let n = rounded - ROUNDER;
    let r = (x - n * LN_2_PARTS[0]) - n * LN_2_PARTS[1];
    let power = f64::from_bits(rounded.to_bits().wrapping_add(1023) << 52);
    (power, r + r * r * series::<TERMS>(r, |k| INVERSE_FACTORIALS[k + 2]))
}

#[inline(always)]
fn exp(x: f64) -> f64 {
    let (power, rest) = exp_parts::<12>(x);
    power * (1.0 + rest)
}

#[inline(always)]
fn tanh(x: f64) -> f64 {
    let (power, rest) = exp_parts::<12>(2.0 * x.abs());
    let less_one = (power - 1.0) + power * rest;
    (less_one / (less_one + 2.0)).copysign(x)
}

/// `n * ln 2 + 2 * atanh(s)`, where the mantissa, in `[sqrt 1/2, sqrt 2]`, is `(1 + s) / (1 - s)`.
#[inline(always)]
fn log<const TERMS: usize>(x: f64) -> f64 {
    let shifted = x.to_bits().wrapping_add(1f64.to_bits() - FRAC_1_SQRT_2.to_bits());
    let n = f64::from_bits(ROUNDER.to_bits() | shifted >> 52) - (ROUNDER + 1023.0);
    let f = f64::from_bits((shifted << 12 >> 12) + FRAC_1_SQRT_2.to_bits()) - 1.0;
    let s = f / (2.0 + f);
    // 2s is f - s * f, which rounds less.
    let of_mantissa = f - s * (f - s * s * series::<TERMS>(s * s, |k| 2.0 / (2 * k + 3) as f64));
    n * LN_2_PARTS[0] + (n * LN_2_PARTS[1] + of_mantissa)
}

/// `sin(x + turns * π)`, to ten digits.
#[inline(always)]
fn wave(x: f64, turns: f64) -> f64 {
    let rounded = x * FRAC_1_PI + turns + ROUNDER;
    let k = (rounded - ROUNDER) - turns;
    let r = (x - k * PI_PARTS[0]) - k * PI_PARTS[1];
    let sine = r * series::<8>(-r * r, |k| INVERSE_FACTORIALS[2 * k + 1]);
    f64::from_bits(sine.to_bits() ^ rounded.to_bits() << 63)
}

#[cfg(test)]
mod tests {
    use super::*;

    const SPECIAL: [f32; 9] = [0.0, -0.0, 1.0, -1.0, 2.0, -3.0, f32::INFINITY, f32::NEG_INFINITY, f32::NAN];

    fn floats(step: usize) -> Vec<f32> {
        (0..=u32::MAX).step_by(step).map(f32::from_bits).chain(SPECIAL).collect()
    }

    #[track_caller]
    fn check(got: f64, want: f64, relative: f64, least: f64) {
        let is_close = want != 0.0 && (got - want).abs() <= relative * want.abs() + least;
        assert!(
            got.to_bits() == want.to_bits() || is_close || got.is_nan() && want.is_nan(),
            "{got}, not {want}"
        );
    }

    #[track_caller]
    fn check_single(got: f32, want: f64) {
        check(got.into(), (want as f32).into(), f32::EPSILON.into(), f32::from_bits(1).into());
    }

    #[test]
    fn sines_are_within_a_unit() {
        let inputs = floats(10_007);
        let (mut sines, mut cosines) = (inputs.clone(), inputs.clone());
        sin(Isa::detect(), &inputs, &mut sines);
        cos(Isa::detect(), &inputs, &mut cosines);
        for (x, (sine, cosine)) in zip(inputs, zip(sines, cosines)) {
            check_single(sine, f64::from(x).sin());
            check_single(cosine, f64::from(x).cos());
        }
    }

    #[test]
    fn powers_are_within_a_unit() {
        let bases = floats(1_000_003);
        for y in floats(40_000_003).into_iter().chain([0.5, -0.75, 17.3]) {
            let mut powers = bases.clone();
            pow(Isa::detect(), &bases, &vec![y; bases.len()], &mut powers);
            let numbers = zip(&bases, powers).filter(|(x, _)| !x.is_nan() && !y.is_nan());
            numbers.for_each(|(&x, power)| check_single(power, f64::from(x).powf(y.into())));
        }
    }

    #[test]
    fn doubles_are_within_three_units() {
        let inputs: Vec<f64> = floats(10_007).into_iter().map(|x| f64::from(x) * (1.0 + 1e-9)).collect();
        for (function, exact) in [
            (Function::Exp, f64::exp as fn(f64) -> f64),
            (Function::Log, f64::ln),
            (Function::Tanh, f64::tanh),
            (Function::Logistic, |x| 1.0 / (1.0 + (-x).exp())),
        ] {
            let mut outputs = inputs.clone();
            assert!(apply(Isa::detect(), function, &inputs, &mut outputs));
            zip(&inputs, outputs).for_each(|(&x, y)| check(y, exact(x), 3.0 * f64::EPSILON, 0.0));
        }
    }
}
