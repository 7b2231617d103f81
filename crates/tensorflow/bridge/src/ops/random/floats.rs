//! Floats from random bits. Philox's follow TensorFlow's CPU kernels; ThreeFry's follow XLA, which alone has it.

use std::f64::consts::{SQRT_2, TAU};

use tensorkiln_error::Result;
use tensorkiln_hlo::{Builder, Distribution, Generator, RandomStream, Special, Value, pair_axis};
use tensorkiln_tensor::{DType, Dims, Shape};

pub type Make = fn(&mut Builder, RandomStream, &Shape) -> Result<Value>;

/// In `[0, 1)`: random bits as the fraction of a float.
pub fn uniform(ir: &mut Builder, stream: RandomStream, shape: &Shape) -> Result<Value> {
    let (word, signed, fraction_bits) = match shape.dtype() {
        DType::F64 => (DType::U64, DType::I64, 52),
        DType::F32 => (DType::U32, DType::I32, 23),
        DType::F16 => (DType::U32, DType::I32, 10),
        _ => (DType::U32, DType::I32, 7),
    };
    let (mut bits, _) = ir.random_bits(stream, &shape.with_dtype(word))?;
    if stream.generator == Generator::ThreeFry && shape.dtype() != DType::F16 {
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
pub fn normal(ir: &mut Builder, stream: RandomStream, shape: &Shape) -> Result<Value> {
    let flat = stream.generator == Generator::Philox || shape.rank() == 0;
    let dims = if flat { Dims::from_elem(shape.len(), 1) } else { shape.dims().into() };
    let (axis, mut paired) = (pair_axis(&dims), dims.clone());
    paired[axis] = dims[axis].div_ceil(2);
    paired.insert(axis + 1, 2);
    let draws = uniform(ir, stream, &Shape::new(shape.dtype().accumulator(), &paired)?)?;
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
    ir.convert(samples, shape.dtype())
}

/// A standard normal within two deviations.
pub fn truncated_normal(ir: &mut Builder, stream: RandomStream, shape: &Shape) -> Result<Value> {
    /// The share of a normal distribution that is kept: `erf(sqrt(2))`.
    const KEPT: f64 = 0.954_499_736_103_641_6;
    let wide = shape.with_dtype(shape.dtype().accumulator());
    let samples = if stream.generator == Generator::Philox {
        let double = wide.dtype() == DType::F64;
        let distribution =
            if double { Distribution::TruncatedNormalF64 } else { Distribution::TruncatedNormalF32 };
        let flat = ir.sample(stream, distribution, shape.len(), &[])?;
        ir.reshape(flat, shape.dims())?
    } else {
        let draws = uniform(ir, stream, &wide)?;
        let stretched = ir.mul(draws, 2.0 * KEPT)?;
        let centred = ir.sub(stretched, KEPT)?;
        let quantiles = ir.special(Special::InverseErf, &[centred])?;
        ir.mul(quantiles, SQRT_2)?
    };
    ir.convert(samples, shape.dtype())
}
