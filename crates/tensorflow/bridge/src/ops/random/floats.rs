//! Floats from random bits.

use std::f64::consts::{SQRT_2, TAU};

use tensorkiln_error::Result;
use tensorkiln_hlo::{Builder, Distribution, RandomStream, Special, UnaryOp, Value, pair_axis};
use tensorkiln_tensor::{DType, Dims, Shape};

/// Whose way of making samples from bits is followed.
#[derive(Clone, Copy, PartialEq)]
pub enum Style {
    /// TensorFlow's CPU kernels.
    Kernel,
    Xla,
}

pub type Make = fn(&mut Builder, RandomStream, Style, &Shape) -> Result<Value>;

/// In `[0, 1)`: random bits as the fraction of a float.
pub fn uniform(ir: &mut Builder, stream: RandomStream, style: Style, shape: &Shape) -> Result<Value> {
    if style == Style::Xla && shape.dtype() == DType::BF16 {
        let wide = uniform(ir, stream, style, &shape.with_dtype(DType::F32))?;
        return narrowed(ir, wide, style, DType::BF16);
    }
    let (word, signed, fraction_bits) = match shape.dtype() {
        DType::F64 => (DType::U64, DType::I64, 52),
        DType::F32 => (DType::U32, DType::I32, 23),
        DType::F16 => (DType::U32, DType::I32, 10),
        _ => (DType::U32, DType::I32, 7),
    };
    let (mut bits, _) = ir.random_bits(stream, &shape.with_dtype(word))?;
    if style == Style::Xla && shape.dtype() != DType::F16 {
        bits = ir.shr(bits, 8 * word.size() - fraction_bits)?;
    } else if word == DType::U64 {
        let (high, low) = (ir.shl(bits, 32)?, ir.shr(bits, 32)?);
        bits = ir.or(high, low)?;
    }
    let fraction = ir.and(bits, (1i64 << fraction_bits) - 1)?;
    let fraction = ir.convert(fraction, signed)?;
    let fraction = ir.convert(fraction, shape.dtype())?;
    ir.mul(fraction, 0.5f64.powi(fraction_bits as i32))
}

/// By the Box-Muller transform, which makes samples in pairs.
pub fn normal(ir: &mut Builder, stream: RandomStream, style: Style, shape: &Shape) -> Result<Value> {
    let flat = style == Style::Kernel || shape.rank() == 0;
    let dims = if flat { Dims::from_elem(shape.len(), 1) } else { shape.dims().into() };
    let (axis, mut paired) = (pair_axis(&dims), dims.clone());
    paired[axis] = dims[axis].div_ceil(2);
    paired.insert(axis + 1, 2);
    let draws = uniform(ir, stream, style, &Shape::new(shape.dtype().accumulator(), &paired)?)?;
    let (first, second) = (ir.slice_axis(draws, axis + 1, 0..1)?, ir.slice_axis(draws, axis + 1, 1..2)?);

    let positive = ir.max(first, 1e-7)?;
    let logarithm = ir.log(positive)?;
    let square = ir.mul(logarithm, -2.0)?;
    let (radius, angle) = (ir.sqrt(square)?, ir.mul(second, TAU)?);
    let (sin, cos) = (ir.sin(angle)?, ir.cos(angle)?);
    let halves = [ir.mul(sin, radius)?, ir.mul(cos, radius)?];
    let pairs = ir.concat(&halves, axis + 1)?;
    let samples = ir.join_pairs(pairs, axis, dims[axis])?;
    let samples = ir.reshape(samples, shape.dims())?;
    narrowed(ir, samples, style, shape.dtype())
}

/// A standard normal within two deviations.
pub fn truncated_normal(
    ir: &mut Builder,
    stream: RandomStream,
    style: Style,
    shape: &Shape,
) -> Result<Value> {
    /// The share of a normal distribution that is kept: `erf(sqrt(2))`.
    const KEPT: f64 = 0.954_499_736_103_641_6;
    let wide = shape.with_dtype(shape.dtype().accumulator());
    let samples = if style == Style::Kernel {
        let double = wide.dtype() == DType::F64;
        let distribution =
            if double { Distribution::TruncatedNormalF64 } else { Distribution::TruncatedNormalF32 };
        let flat = ir.sample(stream, distribution, shape.len(), &[])?;
        ir.reshape(flat, shape.dims())?
    } else {
        let draws = uniform(ir, stream, style, &wide)?;
        let stretched = ir.mul(draws, 2.0 * KEPT)?;
        let centred = ir.sub(stretched, KEPT)?;
        let quantiles = ir.special(Special::InverseErf, &[centred])?;
        ir.mul(quantiles, SQRT_2)?
    };
    narrowed(ir, samples, style, shape.dtype())
}

/// XLA cuts a `bfloat16` sample from a `float32` one, where the kernels round.
fn narrowed(ir: &mut Builder, mut samples: Value, style: Style, dtype: DType) -> Result<Value> {
    if style == Style::Xla && dtype == DType::BF16 {
        let bits = ir.bitcast(samples, DType::U32)?;
        let upper = ir.and(bits, 0xffff_0000i64)?;
        samples = ir.bitcast(upper, DType::F32)?;
    }
    ir.convert(samples, dtype)
}

/// XLA's draws in `(0, 1)`, whose logarithm is finite.
pub fn positive_uniform(ir: &mut Builder, stream: RandomStream, shape: &Shape) -> Result<Value> {
    let draws = uniform(ir, stream, Style::Xla, shape)?;
    ir.max(draws, if shape.dtype() == DType::F64 { f64::MIN_POSITIVE } else { f32::MIN_POSITIVE.into() })
}

/// XLA's normal samples between two bounds: the quantiles of `draws`.
pub fn bounded_quantiles(
    ir: &mut Builder,
    draws: Value,
    [mean, deviation, low, high]: [Value; 4],
) -> Result<Value> {
    let epsilon = if ir.dtype(draws) == DType::F64 { f64::EPSILON } else { f32::EPSILON.into() };
    let unit = ir.mul(deviation, SQRT_2)?;
    let mut erf_at = |bound| {
        let distance = ir.sub(bound, mean)?;
        let scaled = ir.div(distance, unit)?;
        ir.unary(UnaryOp::Erf, scaled)
    };
    let (start, end) = (erf_at(low)?, erf_at(high)?);
    let width = ir.sub(end, start)?;
    let stretched = ir.mul(draws, width)?;
    let shares = ir.add(stretched, start)?;
    let shares = ir.clamp(shares, epsilon - 1.0, 1.0 - epsilon)?;
    let quantiles = ir.special(Special::InverseErf, &[shares])?;
    let offsets = ir.mul(quantiles, unit)?;
    let samples = ir.add(offsets, mean)?;
    ir.clamp(samples, low, high)
}
