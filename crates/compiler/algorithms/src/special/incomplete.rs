//! The regularised incomplete gamma and beta functions.

use libm::lgamma;

use super::zeta::digamma;

/// The expansions need a number of terms near the square root of their parameters.
const MAX_TERMS: u32 = 20_000;

fn steps() -> impl Iterator<Item = f64> {
    (1..MAX_TERMS).map(f64::from)
}

/// The smaller tail of a gamma distribution at `x`, as a multiple of `x` times the density there.
struct GammaTail {
    is_upper: bool,
    multiple: f64,
    /// The derivative of the logarithm of `multiple / gamma(a)` with respect to `a`.
    log_slope: f64,
}

impl GammaTail {
    fn new(a: f64, x: f64) -> Self {
        if x > 1.0 && x > a { Self::upper(a, x) } else { Self::lower(a, x) }
    }

    /// The series 8.7.1.
    fn lower(a: f64, x: f64) -> Self {
        let (mut term, mut log_slope, mut sum, mut slope) = (1.0, 0.0, 1.0, 0.0);
        for k in steps() {
            let share = (a + k).recip();
            term *= x * share;
            log_slope -= share;
            sum += term;
            slope += term * log_slope;
            if term <= sum * f64::EPSILON {
                break;
            }
        }
        Self { is_upper: false, multiple: sum / a, log_slope: slope / sum - digamma(a + 1.0) }
    }

    /// Legendre's continued fraction by Lentz's method, whose two ratios are differentiated along the way.
    fn upper(a: f64, x: f64) -> Self {
        let first = (x + 1.0 - a).recip();
        let (mut multiple, mut log_slope) = (first, first);
        // The inverses of the ratios of successive numerators and denominators, and their logarithms' slopes.
        let mut ratios = [(0.0, 0.0), (first, first)];
        for k in steps() {
            let (numerator, denominator) = (k * (a - k), x + 1.0 - a + 2.0 * k);
            ratios = ratios.map(|(ratio, slope)| {
                let next = (denominator + numerator * ratio).recip();
                (next, next * (1.0 - ratio * (k + numerator * slope)))
            });
            let (factor, change) = (ratios[1].0 / ratios[0].0, ratios[1].1 - ratios[0].1);
            multiple *= factor;
            log_slope += change;
            if (factor - 1.0).abs() <= 4.0 * f64::EPSILON && change.abs() <= 4.0 * f64::EPSILON * first {
                break;
            }
        }
        Self { is_upper: true, multiple, log_slope: log_slope - digamma(a) }
    }

    /// The derivative of the lower tail with respect to `a`, in the unit of `multiple`.
    fn lower_slope(&self, x: f64) -> f64 {
        let slope = self.multiple * (x.ln() + self.log_slope);
        if self.is_upper { -slope } else { slope }
    }
}

/// The terms of the density's exponent are large and cancel, so their rounding shows in the result: from `a` near
/// 100 on in `f32`. TensorFlow's answers depend on it.
#[derive(Clone, Copy)]
pub enum Rounding {
    Double,
    Single,
}

fn x_times_density(a: f64, x: f64, rounding: Rounding) -> f64 {
    let (narrow_a, narrow_x) = (a as f32, x as f32);
    let exponent = match rounding {
        Rounding::Double => a * x.ln() - x - lgamma(a),
        Rounding::Single => (narrow_a * narrow_x.ln() - narrow_x - libm::lgammaf(narrow_a)).into(),
    };
    exponent.exp()
}

/// The lower tail and the upper one.
fn gamma_tails(a: f64, x: f64, rounding: Rounding) -> [f64; 2] {
    if !(a > 0.0 && x >= 0.0) {
        return [f64::NAN; 2];
    }
    if a.is_infinite() || x.is_infinite() {
        return [a.is_finite(), x.is_finite()].map(f64::from);
    }
    let tail = GammaTail::new(a, x);
    let mass = tail.multiple * x_times_density(a, x, rounding);
    if tail.is_upper { [1.0 - mass, mass] } else { [mass, 1.0 - mass] }
}

pub fn lower_gamma(a: f64, x: f64, rounding: Rounding) -> f64 {
    if x == 0.0 { 0.0 } else { gamma_tails(a, x, rounding)[0] }
}

pub fn upper_gamma(a: f64, x: f64, rounding: Rounding) -> f64 {
    gamma_tails(a, x, rounding)[1]
}

pub fn lower_gamma_slope(a: f64, x: f64, rounding: Rounding) -> f64 {
    slope_times(a, x, || x_times_density(a, x, rounding))
}

/// How a sample `x` moves with `a` when its quantile is held (Figurnov, Mohamed and Mnih, 2018).
pub fn gamma_sample_slope(a: f64, x: f64) -> f64 {
    slope_times(a, x, || -x)
}

fn slope_times(a: f64, x: f64, unit: impl FnOnce() -> f64) -> f64 {
    if x == 0.0 {
        0.0
    } else if !(a > 0.0 && x > 0.0) {
        f64::NAN
    } else if a.is_infinite() || x.is_infinite() {
        0.0
    } else {
        GammaTail::new(a, x).lower_slope(x) * unit()
    }
}

pub fn beta(a: f64, b: f64, x: f64) -> f64 {
    if a < 0.0 || b < 0.0 || (a == 0.0 && b == 0.0) || x.min(1.0 - x) < 0.0 {
        return f64::NAN;
    }
    if a == 0.0 || b == 0.0 {
        return f64::from(a == 0.0);
    }
    if x == 0.0 || x == 1.0 {
        return x.abs();
    }
    let front = (a * x.ln() + b * (-x).ln_1p() + lgamma(a + b) - lgamma(a) - lgamma(b)).exp();
    if front.is_nan() {
        front
    } else if x * (a + b + 2.0) < a + 1.0 {
        front * beta_fraction(a, b, x) / a
    } else {
        1.0 - front * beta_fraction(b, a, 1.0 - x) / b
    }
}

/// The continued fraction 8.17.22, by Lentz's method.
fn beta_fraction(a: f64, b: f64, x: f64) -> f64 {
    let (mut value, mut ratios) = (1.0, [0.0, 1.0]);
    for m in steps() {
        let before = value;
        let odd = -(a + m - 1.0) / (a + 2.0 * m - 2.0) * (a + b + m - 1.0) / (a + 2.0 * m - 1.0);
        let odd = if m == 1.0 { -(a + b) / (a + 1.0) } else { odd };
        for numerator in [odd, m / (a + 2.0 * m - 1.0) * (b - m) / (a + 2.0 * m)] {
            ratios = ratios.map(|ratio| (1.0 + numerator * x * ratio).recip());
            value *= ratios[1] / ratios[0];
        }
        if (value - before).abs() <= 4.0 * f64::EPSILON * value.abs() {
            break;
        }
    }
    value
}
