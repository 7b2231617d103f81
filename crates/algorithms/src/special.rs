//! Special functions in double precision. Values outside a function's domain give what TensorFlow gives. The
//! formulas are from NIST's Digital Library of Mathematical Functions, whose numbers the comments cite.

mod bessel;
mod incomplete;
mod quantile;
mod zeta;

use std::iter::zip;

use tk_error::Result;
use tk_tensor::Tensor;

use crate::Special;

pub fn evaluate(function: Special, operands: &[Tensor], result: &mut Tensor) -> Result<()> {
    let operands = operands.iter().map(Tensor::as_slice::<f64>).collect::<Result<Vec<_>>>()?;
    let mut arguments = [0.0; 3];
    for (i, slot) in result.as_mut_slice()?.iter_mut().enumerate() {
        zip(&mut arguments, &operands).for_each(|(argument, operand)| *argument = operand[i]);
        *slot = apply(function, arguments);
    }
    Ok(())
}

fn apply(function: Special, [a, b, c]: [f64; 3]) -> f64 {
    match function {
        Special::Digamma => zeta::digamma(a),
        Special::Polygamma => zeta::polygamma(a, b),
        Special::Zeta => zeta::hurwitz(a, b),
        Special::LowerGamma => incomplete::lower_gamma(a, b),
        Special::UpperGamma => incomplete::upper_gamma(a, b),
        Special::LowerGammaSlope => incomplete::lower_gamma_slope(a, b),
        Special::GammaSampleSlope => incomplete::gamma_sample_slope(a, b),
        Special::IncompleteBeta => incomplete::beta(a, b, c),
        Special::InverseErf => quantile::inverse_erf(a),
        Special::NormalQuantile => quantile::normal(a),
        Special::ScaledBesselI0 => bessel::scaled_i(0.0, a.abs()),
        Special::ScaledBesselI1 => bessel::scaled_i(1.0, a.abs()).copysign(a),
        Special::ScaledBesselK0 => bessel::scaled_k(0.0, a),
        Special::ScaledBesselK1 => bessel::scaled_k(1.0, a),
        Special::BesselJ0 => libm::j0(a),
        Special::BesselJ1 => libm::j1(a),
        Special::BesselY0 => libm::y0(a),
        Special::BesselY1 => libm::y1(a),
    }
}
