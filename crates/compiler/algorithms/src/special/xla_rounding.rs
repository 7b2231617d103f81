//! The exponent of the gamma density, rounded in `f32` as XLA's CPU code rounds it.
//!
//! Its terms cancel, so at `a` near 10,000 one unit in the last place moves the incomplete gamma functions by 1%.
//! TensorFlow runs a function exported with `jit_compile` through XLA, so there this rounding is its answer.

use std::f64::consts::TAU;

/// `a ln x - x - ln gamma(a)`, for `a` of at least 1 and a normal `x`.
pub fn density_exponent(a: f32, x: f32) -> f32 {
    a.mul_add(log(x), -x) - log_gamma(a)
}

/// Lanczos's form, with `g = 7`. Its series is small beside the first term, so how that is rounded does not show.
fn log_gamma(a: f32) -> f32 {
    let (z, half_log_tau) = (a - 1.0, TAU.ln() / 2.0);
    let log_t = 7.5f32.ln() + log(z.mul_add(1.0 / 7.5, 1.0));
    let first = (z + 0.5 - (z + 7.5) / log_t).mul_add(log_t, half_log_tau as f32);
    let (a, t) = (f64::from(a), f64::from(a) + 6.5);
    first + (libm::lgamma(a) - half_log_tau - (a - 0.5) * t.ln() + t) as f32
}

/// The polynomial of `logf` in Stephen Moshier's Cephes library, in three interleaved parts.
fn log(x: f32) -> f32 {
    const PARTS: [[f32; 3]; 3] = [
        [7.037_683_6e-2, -0.115_146_1, 0.116_769_984],
        [-0.124_201_41, 0.142_493_23, -0.166_680_57],
        [0.200_007_14, -0.249_999_94, 0.333_333_3],
    ];
    let exponent = f64::from(x).log2().round() as f32;
    let f = libm::ldexpf(x, -exponent as i32) - 1.0;
    let (square, cube) = (f * f, f * f * f);
    let [high, middle, low] = PARTS.map(|[p, q, r]| p.mul_add(f, q).mul_add(f, r));
    let rest = high.mul_add(cube, middle).mul_add(cube, low).mul_add(cube, -2.121_944_4e-4 * exponent);
    exponent.mul_add(355.0 / 512.0, square.mul_add(-0.5, f) + rest)
}
