//! Complex functions with the branch cuts, signed zeros and infinities of C99's Annex G, which `num-complex` does
//! not follow. The formulas for the inverse functions and `tanh` are from W. Kahan, "Branch Cuts for Complex
//! Elementary Functions" (1987).

use std::f64::consts::{FRAC_PI_2, LN_2};

use libm::{atan2, cos, hypot, sin};
pub use tensorkiln_algorithms::complex_quotient as div;
use tensorkiln_tensor::C128;

const INFINITY: f64 = f64::INFINITY;

/// Beyond this `z² ± 1` rounds to `z²`.
const LARGE: f64 = 1e9;

/// `exp` overflows a little above this.
const EXP_LIMIT: f64 = 709.0;

pub fn abs(z: C128) -> f64 {
    hypot(z.re, z.im)
}

fn has_infinity(z: C128) -> bool {
    z.re.is_infinite() || z.im.is_infinite()
}

/// `-i f(i z)`: a circular function from its hyperbolic one.
pub fn rotated(function: fn(C128) -> C128, z: C128) -> C128 {
    let w = function(C128::new(-z.im, z.re));
    C128::new(w.im, -w.re)
}

pub fn pow(base: C128, exponent: C128) -> C128 {
    if exponent == C128::ZERO {
        C128::ONE
    } else if base == C128::ZERO && exponent.re > 0.0 {
        C128::ZERO
    } else {
        exp(exponent * log(base))
    }
}

pub fn sqrt(z: C128) -> C128 {
    if z.im.is_infinite() {
        return C128::new(INFINITY, z.im);
    }
    if z == C128::ZERO {
        return C128::new(0.0, z.im);
    }
    // Scaling by a square keeps the sum below from overflowing, and subnormals from losing their bits.
    let scale = if z.re.abs().max(z.im.abs()) > 1.0 { 0.5 } else { 2f64.powi(54) };
    let scaled = z * (scale * scale);
    let modulus = if z.re.is_infinite() { INFINITY } else { abs(scaled) };
    let major = (0.5 * (scaled.re.abs() + modulus)).sqrt() / scale;
    let minor = z.im.abs() / (2.0 * major);
    if z.re >= 0.0 { C128::new(major, minor.copysign(z.im)) } else { C128::new(minor, major.copysign(z.im)) }
}

/// `exp(x) * w`, which can be finite where `exp(x)` is not.
fn scaled_by_exp(x: f64, w: C128) -> C128 {
    if x < EXP_LIMIT { w * libm::exp(x) } else { w * libm::exp(0.5 * x) * libm::exp(0.5 * x) }
}

pub fn exp(z: C128) -> C128 {
    if z.im == 0.0 {
        C128::new(libm::exp(z.re), z.im)
    } else if z.re.is_infinite() && !z.im.is_finite() {
        if z.re > 0.0 { C128::new(INFINITY, f64::NAN) } else { C128::ZERO }
    } else {
        scaled_by_exp(z.re, C128::new(cos(z.im), sin(z.im)))
    }
}

pub fn expm1(z: C128) -> C128 {
    if z.re.abs() < 1.0 {
        let half_sine = sin(0.5 * z.im);
        C128::new(libm::expm1(z.re) * cos(z.im) - 2.0 * half_sine * half_sine, libm::exp(z.re) * sin(z.im))
    } else {
        exp(z) - 1.0
    }
}

pub fn log(z: C128) -> C128 {
    let (major, minor) = if z.re.abs() > z.im.abs() { (z.re.abs(), z.im) } else { (z.im.abs(), z.re) };
    let magnitude = if (0.7..1.5).contains(&major) {
        0.5 * libm::log1p((major - 1.0) * (major + 1.0) + minor * minor)
    } else if major > LARGE {
        libm::log(abs(z * 0.5)) + LN_2
    } else {
        libm::log(abs(z))
    };
    C128::new(magnitude, atan2(z.im, z.re))
}

pub fn log1p(z: C128) -> C128 {
    if abs(z) < 0.5 {
        C128::new(0.5 * libm::log1p(z.re * (2.0 + z.re) + z.im * z.im), atan2(z.im, 1.0 + z.re))
    } else {
        log(z + 1.0)
    }
}

pub fn sinh(z: C128) -> C128 {
    if z.im == 0.0 {
        C128::new(libm::sinh(z.re), z.im)
    } else if !z.im.is_finite() && (z.re == 0.0 || z.re.is_infinite()) {
        C128::new(z.re, f64::NAN)
    } else if z.re.abs() > EXP_LIMIT {
        scaled_by_exp(z.re.abs(), C128::new(z.re.signum() * cos(z.im), sin(z.im)) * 0.5)
    } else {
        C128::new(libm::sinh(z.re) * cos(z.im), libm::cosh(z.re) * sin(z.im))
    }
}

pub fn cosh(z: C128) -> C128 {
    if z.im == 0.0 {
        C128::new(libm::cosh(z.re), z.im * 1f64.copysign(z.re))
    } else if !z.im.is_finite() && z.re == 0.0 {
        C128::new(f64::NAN, 0.0)
    } else if !z.im.is_finite() && z.re.is_infinite() {
        C128::new(INFINITY, f64::NAN)
    } else if z.re.abs() > EXP_LIMIT {
        scaled_by_exp(z.re.abs(), C128::new(cos(z.im), z.re.signum() * sin(z.im)) * 0.5)
    } else {
        C128::new(libm::cosh(z.re) * cos(z.im), libm::sinh(z.re) * sin(z.im))
    }
}

pub fn tanh(z: C128) -> C128 {
    if z.im == 0.0 {
        C128::new(libm::tanh(z.re), z.im)
    } else if z.re.is_infinite() && !z.im.is_finite() {
        C128::new(z.re.signum(), 0.0)
    } else if z.re == 0.0 {
        C128::new(z.re, libm::tan(z.im))
    } else if z.re.abs() > 22.0 && z.im.is_finite() {
        C128::new(z.re.signum(), 4.0 * sin(z.im) * cos(z.im) * libm::exp(-2.0 * z.re.abs()))
    } else {
        let (tangent, sine) = (libm::tan(z.im), libm::sinh(z.re));
        let secant_squared = 1.0 + tangent * tangent;
        C128::new(secant_squared * libm::cosh(z.re) * sine, tangent) / (1.0 + secant_squared * sine * sine)
    }
}

pub fn asinh(z: C128) -> C128 {
    if abs(z) > LARGE {
        let w = log(C128::new(z.re.abs(), z.im));
        return C128::new((w.re + LN_2).copysign(z.re), w.im);
    }
    if z.im == 0.0 {
        return C128::new(libm::asinh(z.re), z.im);
    }
    let (a, b) = (sqrt(C128::new(1.0 + z.im, -z.re)), sqrt(C128::new(1.0 - z.im, z.re)));
    C128::new(libm::asinh(a.re * b.im - a.im * b.re), atan2(z.im, a.re * b.re - a.im * b.im))
}

pub fn acos(z: C128) -> C128 {
    if abs(z) > LARGE {
        let w = log(z);
        return C128::new(w.im.abs(), -(w.re + LN_2).copysign(z.im));
    }
    if z.re == 0.0 {
        return C128::new(FRAC_PI_2, -libm::asinh(z.im));
    }
    let (a, b) = (sqrt(C128::new(1.0 - z.re, -z.im)), sqrt(z + 1.0));
    C128::new(2.0 * atan2(a.re, b.re), libm::asinh(b.re * a.im - b.im * a.re))
}

pub fn acosh(z: C128) -> C128 {
    let w = acos(z);
    C128::new(w.im.abs(), w.re.copysign(z.im))
}

pub fn atanh(z: C128) -> C128 {
    if abs(z) > LARGE {
        // `atanh(z) = atanh(1 / z) ± iπ/2`, and the first term is its own argument.
        let inverse = if has_infinity(z) { C128::ZERO } else { div(C128::ONE, z) };
        let angle = if z.im.is_nan() { z.im } else { (FRAC_PI_2 - inverse.im.abs()).copysign(z.im) };
        return C128::new(inverse.re.copysign(z.re), angle);
    }
    if z.re == 0.0 {
        return C128::new(z.re, libm::atan(z.im));
    }
    let (x, y) = (z.re.abs(), z.im);
    let distance = hypot(1.0 - x, y);
    let magnitude = if distance < 1.0 / LARGE {
        0.5 * (libm::log(hypot(1.0 + x, y)) - libm::log(distance))
    } else {
        0.25 * libm::log1p(4.0 * x / (distance * distance))
    };
    C128::new(magnitude.copysign(z.re), 0.5 * atan2(2.0 * y, (1.0 - x) * (1.0 + x) - y * y))
}
