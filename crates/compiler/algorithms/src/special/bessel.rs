//! Modified Bessel functions of order 0 and 1, without their exponential growth or decay.

use std::f64::consts::TAU;

/// `I(order, x) * exp(-x)`, for `x` not negative.
pub fn scaled_i(order: f64, x: f64) -> f64 {
    if x <= 20.0 {
        // The power series, 10.25.2.
        (x / 2.0).powf(order) * (-x).exp() * series(|k| x * x / (4.0 * k * (k + order)))
    } else {
        // Hankel's expansion, 10.40.1, whose terms become negligible before they grow again.
        series(|k| ((2.0 * k - 1.0).powi(2) - 4.0 * order * order) / (8.0 * k * x)) / (TAU.sqrt() * x.sqrt())
    }
}

/// The sum whose first term is 1, and whose term `k` is `ratio(k)` times the one before.
fn series(ratio: impl Fn(f64) -> f64) -> f64 {
    let (mut sum, mut term, mut k) = (1.0, 1f64, 1.0);
    while term.abs() > sum * f64::EPSILON {
        term *= ratio(k);
        sum += term;
        k += 1.0;
    }
    sum
}

/// `K(order, x) * exp(x)`: the integral 10.32.9 by the trapezoid rule, which converges exponentially on it.
pub fn scaled_k(order: f64, x: f64) -> f64 {
    if x <= 0.0 {
        return f64::INFINITY;
    }
    if x.is_infinite() {
        return 0.0;
    }
    let step = (0.5 / x.sqrt()).min(0.2);
    let (mut sum, mut term, mut k) = (0.5, 1f64, 1.0);
    while term > sum * f64::EPSILON {
        let t = k * step;
        term = (-2.0 * (x * (t / 2.0).sinh().powi(2))).exp() * (order * t).cosh();
        sum += term;
        k += 1.0;
    }
    sum * step
}
