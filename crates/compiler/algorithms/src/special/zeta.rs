//! Hurwitz's zeta function and the derivatives of the log-gamma function.

use std::f64::consts::PI;
use std::iter::zip;

/// The Bernoulli numbers `B2`, `B4`, and so on.
const BERNOULLI: [f64; 9] = [
    1.0 / 6.0,
    -1.0 / 30.0,
    1.0 / 42.0,
    -1.0 / 30.0,
    5.0 / 66.0,
    -691.0 / 2730.0,
    7.0 / 6.0,
    -3617.0 / 510.0,
    43867.0 / 798.0,
];

/// From here on the asymptotic series are exact in double precision.
const LARGE: f64 = 12.0;

fn is_integer(x: f64) -> bool {
    x == x.floor()
}

pub fn digamma(mut x: f64) -> f64 {
    if x == 0.0 {
        return f64::NEG_INFINITY;
    }
    if x < 0.0 {
        // Reflection, 5.5.4.
        return if is_integer(x) { f64::NAN } else { digamma(1.0 - x) - PI / (PI * (x - x.round())).tan() };
    }
    let mut skipped = 0.0;
    while x < LARGE {
        skipped += x.recip();
        x += 1.0;
    }
    // 5.11.2
    let ratio = (x * x).recip();
    let series =
        BERNOULLI.iter().enumerate().rfold(0.0, |sum, (k, b)| (sum + b / (2 * k + 2) as f64) * ratio);
    x.ln() - 0.5 / x - series - skipped
}

pub fn polygamma(order: f64, x: f64) -> f64 {
    if order == 0.0 && x != 0.0 {
        digamma(x)
    } else if order > 0.0 && is_integer(order) {
        -(-1f64).powf(order) * libm::tgamma(order + 1.0) * hurwitz(order + 1.0, x)
    } else {
        f64::NAN
    }
}

/// The sum of `(q + k)^-s` for `k` from 0 on.
pub fn hurwitz(s: f64, q: f64) -> f64 {
    if s == 1.0 {
        return f64::INFINITY;
    }
    if s < 1.0 || s.is_nan() || (q <= 0.0 && !is_integer(s)) {
        return f64::NAN;
    }
    if q <= 0.0 && is_integer(q) {
        return if is_integer(s / 2.0) { f64::INFINITY } else { f64::NAN };
    }
    if q < 0.0 {
        // The terms with a negative base mirror a stretch of another series.
        let first_positive = q - q.floor();
        let mirrored = positive_hurwitz(s, q.ceil() - q) - positive_hurwitz(s, 1.0 - q);
        return (-1f64).powf(s) * mirrored + positive_hurwitz(s, first_positive);
    }
    positive_hurwitz(s, q)
}

/// The Euler-Maclaurin formula, 25.11.5.
fn positive_hurwitz(s: f64, mut q: f64) -> f64 {
    // If the terms are not negligible after this many, `q` is large enough beside `s` for the corrections.
    const MAX_TERMS: usize = 64;
    let (mut sum, mut term) = (0.0, q.powf(-s));
    for _ in 0..MAX_TERMS {
        if term * (1.0 + q / (s - 1.0)) <= sum * f64::EPSILON || term == 0.0 || term.is_infinite() {
            return sum + term;
        }
        if q >= LARGE + 2.0 * s {
            break;
        }
        sum += term;
        q += 1.0;
        term = q.powf(-s);
    }
    sum += term * (q / (s - 1.0) + 0.5);
    let mut weight = term * s / (2.0 * q);
    for (b, k) in zip(BERNOULLI, (1..).map(|k| f64::from(2 * k))) {
        sum += b * weight;
        weight *= (s + k - 1.0) / q * (s + k) / q / ((k + 1.0) * (k + 2.0));
    }
    sum
}
