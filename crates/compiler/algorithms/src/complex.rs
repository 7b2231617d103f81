//! Complex division with the infinities of C99's Annex G, for the IR and for the ops that run outside it.

use tensorkiln_tensor::C128;

/// Smith's method, which forms no square that could overflow.
pub fn complex_quotient(x: C128, y: C128) -> C128 {
    let quotient = if y.re.abs() >= y.im.abs() {
        let ratio = y.im / y.re;
        C128::new(x.re + x.im * ratio, x.im - x.re * ratio) / (y.re + y.im * ratio)
    } else {
        let ratio = y.re / y.im;
        C128::new(x.re * ratio + x.im, x.im * ratio - x.re) / (y.re * ratio + y.im)
    };
    let has_infinity = |z: C128| z.re.is_infinite() || z.im.is_infinite();
    let direction = |z: C128| {
        let unit = |part: f64| f64::from(part.is_infinite()).copysign(part);
        C128::new(unit(z.re), unit(z.im))
    };
    if !(quotient.re.is_nan() && quotient.im.is_nan()) {
        quotient
    } else if y == C128::ZERO {
        x * f64::INFINITY.copysign(y.re)
    } else if has_infinity(x) && y.is_finite() {
        direction(x) * y.conj() * f64::INFINITY
    } else if has_infinity(y) && x.is_finite() {
        x * direction(y).conj() * 0.0
    } else {
        quotient
    }
}
