//! The special functions that are integrals of elementary ones. Each is a formula of a fixed length in `f64`, so it
//! fuses, and runs on any device. The comments cite NIST's Digital Library of Mathematical Functions.

use std::f64::consts::{FRAC_2_SQRT_PI, FRAC_PI_2, PI};

use tensorkiln_tensor::DType::F64;

use crate::Registry;
use crate::formula::{Term, UnaryFormula, formula};

pub(crate) fn register(ops: &mut Registry) {
    let rows: [(_, UnaryFormula); _] = [
        ("Dawsn", dawson),
        ("Spence", spence),
        ("Expint", exponential_integral),
        ("FresnelCos", |x| fresnel(x)[0]),
        ("FresnelSin", |x| fresnel(x)[1]),
    ];
    for (name, function) in rows {
        ops.add(name, move |cx| {
            let x = cx.input("x")?;
            let y = formula(cx.ir, [x], |[x]| function(x.cast(F64)).cast(x.dtype()))?;
            cx.output(y)
        });
    }
}

/// `1 + r(1) x + r(1) r(2) x² + ..`, up to the power `last`.
fn series(x: Term, last: u32, ratio: impl Fn(f64) -> f64) -> Term {
    (1..=last).rev().fold(x.constant(1.0), |tail, n| tail * x * ratio(n.into()) + 1)
}

/// The Taylor series near zero, and elsewhere Rybicki's sum of `exp(-(x - n h)²) / n` over the odd `n` near `x / h`.
fn dawson(x: Term) -> Term {
    const STEP: f64 = 0.25;
    const FAR: f64 = 1e9;
    let centre = (x / (2.0 * STEP)).round() * 2;
    let offset = x - centre * STEP;
    let (mut power, factor) = ((offset * (2.0 * STEP)).exp(), (offset * (4.0 * STEP)).exp());
    let mut sum = x.constant(0.0);
    for n in (1..26).step_by(2).map(f64::from) {
        sum = sum + (power / (centre + n) + 1.0 / (power * (centre - n))) * (-(n * STEP).powi(2)).exp();
        power = power * factor;
    }
    let middle = sum * (-offset.square()).exp() * (FRAC_2_SQRT_PI / 2.0);
    let near = x * series(x.square(), 12, |n| -2.0 / (2.0 * n + 1.0));
    x.abs().lt(0.5).select(near, x.abs().gt(FAR).select(0.5 / x, middle))
}

/// The dilogarithm of `1 - x`. Inversion and reflection (25.12.3 and 25.12.6) bring `x` into `[1/2, 1]`, where a
/// series in its logarithm converges quickly.
fn spence(x: Term) -> Term {
    /// The Bernoulli numbers from the second, of even index.
    const BERNOULLI: [f64; 8] = [
        1.0 / 6.0,
        -1.0 / 30.0,
        1.0 / 42.0,
        -1.0 / 30.0,
        5.0 / 66.0,
        -691.0 / 2730.0,
        7.0 / 6.0,
        -3617.0 / 510.0,
    ];
    const AT_ZERO: f64 = PI * PI / 6.0;
    let (is_inverted, log) = (x.gt(1), x.log().abs());
    let small = is_inverted.select(1.0 / x, x);
    let is_reflected = small.lt(0.5);
    let u = is_reflected.select(-(-small).log1p(), log);
    let odd_terms = (1..=BERNOULLI.len()).rev().fold(x.constant(0.0), |tail, k| {
        (tail + BERNOULLI[k - 1]) * u.square() / (2 * k * (2 * k + 1)) as f64
    });
    let sum = u * (odd_terms + 1) - u.square() / 4;
    let of_small = is_reflected.select(AT_ZERO - log * u - sum, sum);
    x.eq(0).select(AT_ZERO, is_inverted.select(-of_small - log.square() / 2, of_small))
}

/// `Ei`, by its power series (6.6.1) and its asymptotic one (6.12.2). As in TensorFlow, it is NaN below zero.
fn exponential_integral(x: Term) -> Term {
    const EULER: f64 = 0.577_215_664_901_532_9;
    const FAR: u32 = 40;
    let near = x * series(x, 110, |n| n / (n + 1.0).powi(2)) + x.log() + EULER;
    x.lt(f64::from(FAR)).select(near, x.exp() / x * series(1.0 / x, FAR, |n| n))
}

/// `[C, S]`, by their power series (7.6.4 and 7.6.6), and by the continued fraction of `erfc` (7.9.2).
fn fresnel(x: Term) -> [Term; 2] {
    /// TensorFlow gives the limit from here on.
    const FAR: f64 = 36974.0;
    let (size, angle) = (x.abs(), x.square() * FRAC_PI_2);
    let near = [0.0, 1.0].map(|odd| {
        let ratio = |n: f64| {
            let k = 2.0 * n + odd;
            -(2.0 * k - 3.0) / ((2.0 * k + 1.0) * k * (k - 1.0))
        };
        series(angle.square(), 20, ratio) * if odd == 0.0 { x } else { x * angle / 3 }
    });
    // The fraction's denominator, with each level `4 n + 1 - 2 i angle`.
    let [re, im] = (1..=36).rev().map(f64::from).fold([x.constant(145.0), -2.0 * angle], |[re, im], n| {
        let scale = (2.0 * n - 1.0) * 2.0 * n / (re.square() + im.square());
        [4.0 * n - 3.0 - re * scale, im * scale - 2.0 * angle]
    });
    // Whole turns come off exactly, which keeps the sine and the cosine on their fast path.
    let phase = (x.square() - (x.square() / 4).floor() * 4) * FRAC_PI_2;
    let (cos, sin, scale) = (phase.cos(), phase.sin(), size / (re.square() + im.square()));
    let tails = [(cos * re + sin * im) * scale, (sin * re - cos * im) * scale];
    [0, 1].map(|k| size.lt(2).select(near[k], size.gt(FAR).select(0.5, 0.5 - tails[k]) * x.sign()))
}
