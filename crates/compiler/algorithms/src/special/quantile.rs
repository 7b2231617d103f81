//! The inverse error function, by Halley's method from a rough start.

use std::f64::consts::{FRAC_2_SQRT_PI, PI, SQRT_2};

pub fn inverse_erf(y: f64) -> f64 {
    solve(y.abs(), 1.0 - y.abs()).copysign(y)
}

pub fn normal(p: f64) -> f64 {
    let centred = 2.0 * p - 1.0;
    SQRT_2 * solve(centred.abs(), 2.0 * p.min(1.0 - p)).copysign(centred)
}

/// The `x` with `erf(x) = inner` and `erfc(x) = outer`. The smaller of the two is the more exact.
fn solve(inner: f64, outer: f64) -> f64 {
    if outer == 0.0 {
        return f64::INFINITY;
    }
    let central = inner < 0.25;
    let mut x = if central {
        inner / FRAC_2_SQRT_PI * (1.0 + PI / 12.0 * inner * inner)
    } else {
        // Hastings's approximation: Abramowitz and Stegun, 26.2.23.
        let t = (-2.0 * (outer / 2.0).ln()).sqrt();
        let excess = (2.515517 + t * (0.802853 + t * 0.010328))
            / (1.0 + t * (1.432788 + t * (0.189269 + t * 0.001308)));
        (t - excess) / SQRT_2
    };
    for _ in 0..2 {
        let error = if central { libm::erf(x) - inner } else { outer - libm::erfc(x) };
        let step = error / (FRAC_2_SQRT_PI * (-x * x).exp());
        x -= step / (1.0 + x * step);
    }
    x
}
