//! Special functions in double precision. Values outside a function's domain give what TensorFlow gives. The
//! formulas are from NIST's Digital Library of Mathematical Functions, whose numbers the comments cite.

mod bessel;
mod incomplete;
mod quantile;
mod zeta;

use tensorkiln_error::Result;
use tensorkiln_tensor::{DType, Tensor};

use crate::Special;
use incomplete::Rounding;

pub fn evaluate(function: Special, operands: &[Tensor]) -> Result<Tensor> {
    let (dtype, dims) = (operands[0].dtype(), operands[0].dims());
    let columns = operands.iter().map(Tensor::to_f64s).collect::<Result<Vec<_>>>()?;
    let arguments = |i: usize| std::array::from_fn(|k| columns.get(k).map_or(0.0, |column| column[i]));
    let results: Vec<_> = (0..columns[0].len()).map(|i| apply(function, arguments(i), dtype)).collect();
    Tensor::from_f64s(dtype, dims, &results)
}

fn apply(function: Special, [a, b, c]: [f64; 3], dtype: DType) -> f64 {
    let rounding = if dtype == DType::F32 { Rounding::Single } else { Rounding::Double };
    match function {
        Special::FusedMultiplyAdd if dtype == DType::F32 => (a as f32).mul_add(b as f32, c as f32).into(),
        Special::FusedMultiplyAdd => a.mul_add(b, c),
        Special::Digamma => zeta::digamma(a),
        Special::Polygamma => zeta::polygamma(a, b),
        Special::Zeta => zeta::hurwitz(a, b),
        Special::LowerGamma => incomplete::lower_gamma(a, b, rounding),
        Special::UpperGamma => incomplete::upper_gamma(a, b, rounding),
        Special::LowerGammaSlope => incomplete::lower_gamma_slope(a, b, rounding),
        Special::GammaSampleSlope => incomplete::gamma_sample_slope(a, b),
        Special::IncompleteBeta => incomplete::beta(a, b, c),
        Special::InverseErf => quantile::inverse_erf(a),
        Special::NormalQuantile => quantile::normal(a),
        Special::ScaledBesselI0 => bessel::scaled_i(0.0, a.abs()),
        Special::ScaledBesselI1 => bessel::scaled_i(1.0, a.abs()).copysign(a),
        Special::ScaledBesselK0 => bessel::scaled_k(0.0, a),
        Special::ScaledBesselK1 => bessel::scaled_k(1.0, a),
        Special::BesselY0 | Special::BesselY1 if a <= 0.0 => f64::NEG_INFINITY,
        Special::BesselJ0 | Special::BesselJ1 | Special::BesselY0 | Special::BesselY1 if a.is_infinite() => {
            f64::NAN
        }
        Special::BesselJ0 => libm::j0(a),
        Special::BesselJ1 => libm::j1(a),
        Special::BesselY0 => libm::y0(a),
        Special::BesselY1 => libm::y1(a),
    }
}
