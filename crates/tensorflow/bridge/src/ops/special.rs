//! Special functions, and the neighbours of floats.

use itertools::Itertools;
use tensorkiln_error::{Result, ensure};
use tensorkiln_hlo::{Builder, Special, Value};

use crate::{Attempt, Lowering, Registry};

pub(crate) fn register(ops: &mut Registry) {
    use Special::*;
    for (name, function) in [
        ("Digamma", Digamma),
        ("Polygamma", Polygamma),
        ("Zeta", Zeta),
        ("Igamma", LowerGamma),
        ("Igammac", UpperGamma),
        ("IgammaGradA", LowerGammaSlope),
        ("RandomGammaGrad", GammaSampleSlope),
        ("Erfinv", InverseErf),
        ("Ndtri", NormalQuantile),
        ("BesselI0e", ScaledBesselI0),
        ("BesselI1e", ScaledBesselI1),
        ("BesselK0e", ScaledBesselK0),
        ("BesselK1e", ScaledBesselK1),
        ("BesselJ0", BesselJ0),
        ("BesselJ1", BesselJ1),
        ("BesselY0", BesselY0),
        ("BesselY1", BesselY1),
    ] {
        ops.add(name, move |cx| special(cx, function)).by_host_algorithm();
    }
    ops.add("BesselI0", |cx| unscaled_bessel(cx, ScaledBesselI0, Builder::abs)).by_host_algorithm();
    ops.add("BesselI1", |cx| unscaled_bessel(cx, ScaledBesselI1, Builder::abs)).by_host_algorithm();
    ops.add("BesselK0", |cx| unscaled_bessel(cx, ScaledBesselK0, Builder::neg)).by_host_algorithm();
    ops.add("BesselK1", |cx| unscaled_bessel(cx, ScaledBesselK1, Builder::neg)).by_host_algorithm();
    ops.add("Betainc", incomplete_beta).by_host_algorithm();
}

fn special(cx: &mut Lowering, function: Special) -> Attempt {
    let operands: Vec<_> = (0..function.arity()).map(|position| cx.input_at(position)).try_collect()?;
    let result = cx.ir.special(function, &operands)?;
    cx.output(result)
}

/// The scaled function times `exp(exponent(x))`.
fn unscaled_bessel(
    cx: &mut Lowering,
    scaled: Special,
    exponent: fn(&mut Builder, Value) -> Result<Value>,
) -> Attempt {
    let x = cx.input("x")?;
    let wide = cx.ir.convert(x, cx.dtype(x).accumulator())?;
    let (scaled, exponent) = (cx.ir.special(scaled, &[wide])?, exponent(cx.ir, wide)?);
    let scale = cx.ir.exp(exponent)?;
    let result = cx.ir.mul(scaled, scale)?;
    let result = cx.ir.convert(result, cx.dtype(x))?;
    cx.output(result)
}

/// Only scalars broadcast.
fn incomplete_beta(cx: &mut Lowering) -> Attempt {
    let shapes = cx.ir.shapes(&[cx.input("a")?, cx.input("b")?, cx.input("x")?]);
    let fits = shapes.iter().filter(|shape| shape.rank() > 0).all_equal();
    ensure!(fits, "the inputs must be scalars or have one shape, but are {shapes:?}");
    special(cx, Special::IncompleteBeta)
}
