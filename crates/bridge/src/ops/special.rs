//! Special functions, and the neighbours of floats.

use itertools::Itertools;
use tk_error::{Result, ensure};
use tk_hlo::{Builder, Special, Value};
use tk_tensor::DType;

use crate::{Lowering, Registry};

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
        ops.add(name, move |cx| special(cx, function));
    }
    ops.add("BesselI0", |cx| unscaled_bessel(cx, ScaledBesselI0, Builder::abs));
    ops.add("BesselI1", |cx| unscaled_bessel(cx, ScaledBesselI1, Builder::abs));
    ops.add("BesselK0", |cx| unscaled_bessel(cx, ScaledBesselK0, Builder::neg));
    ops.add("BesselK1", |cx| unscaled_bessel(cx, ScaledBesselK1, Builder::neg));
    ops.add("Betainc", incomplete_beta);
    ops.add("NextAfter", next_after);
}

fn special(cx: &mut Lowering, function: Special) -> Result<()> {
    let operands: Vec<_> = (0..function.arity()).map(|position| cx.input_at(position)).try_collect()?;
    let result = cx.ir.special(function, &operands)?;
    cx.output(result)
}

/// The scaled function times `exp(exponent(x))`.
fn unscaled_bessel(
    cx: &mut Lowering,
    scaled: Special,
    exponent: fn(&mut Builder, Value) -> Result<Value>,
) -> Result<()> {
    let x = cx.input("x")?;
    let wide = cx.ir.convert(x, cx.dtype(x).accumulator())?;
    let (scaled, exponent) = (cx.ir.special(scaled, &[wide])?, exponent(cx.ir, wide)?);
    let scale = cx.ir.exp(exponent)?;
    let result = cx.ir.mul(scaled, scale)?;
    let result = cx.ir.convert(result, cx.dtype(x))?;
    cx.output(result)
}

/// Only scalars broadcast.
fn incomplete_beta(cx: &mut Lowering) -> Result<()> {
    let shapes = cx.ir.shapes(&[cx.input("a")?, cx.input("b")?, cx.input("x")?]);
    let fits = shapes.iter().filter(|shape| shape.rank() > 0).all_equal();
    ensure!(fits, "the inputs must be scalars or have one shape, but are {shapes:?}");
    special(cx, Special::IncompleteBeta)
}

/// Works on the bits, so that subnormals are not flushed.
fn next_after(cx: &mut Lowering) -> Result<()> {
    let (from, to) = (cx.input("x1")?, cx.input("x2")?);
    let ir = &mut *cx.ir;
    let float = ir.dtype(from);
    let integer = if float == DType::F32 { DType::I32 } else { DType::I64 };
    let (from_bits, to_bits) = (ir.bitcast(from, integer)?, ir.bitcast(to, integer)?);
    let (from_size, to_size) = (ir.and(from_bits, f64::INFINITY)?, ir.and(to_bits, f64::INFINITY)?);
    let (from_sign, to_sign) = (ir.xor(from_bits, from_size)?, ir.xor(to_bits, to_size)?);

    let (same_sign, further) = (ir.eq(from_sign, to_sign)?, ir.gt(to_size, from_size)?);
    let grows = ir.and(same_sign, further)?;
    let (larger, smaller) = (ir.add(from_bits, 1)?, ir.sub(from_bits, 1)?);
    let stepped = ir.select(grows, larger, smaller)?;
    let (from_zero, least) = (ir.eq(from_size, 0)?, ir.min(to_size, 1)?);
    let from_zero_step = ir.or(to_sign, least)?;
    let stepped = ir.select(from_zero, from_zero_step, stepped)?;
    let arrived = ir.eq(from_bits, to_bits)?;
    let next = ir.select(arrived, to_bits, stepped)?;

    let infinity = ir.scalar(float, f64::INFINITY)?;
    let (infinity, largest_size) = (ir.bitcast(infinity, integer)?, ir.max(from_size, to_size)?);
    let (is_nan, nan) = (ir.gt(largest_size, infinity)?, ir.or(infinity, largest_size)?);
    let next = ir.select(is_nan, nan, next)?;
    let next = ir.bitcast(next, float)?;
    cx.output(next)
}
