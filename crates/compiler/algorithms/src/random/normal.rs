//! Uniform and normal floats from a generator's blocks, and normal ones within bounds.

use std::iter::{repeat_with, zip};

use num_traits::Float;
use tensorkiln_error::Result;
use tensorkiln_tensor::{Element, Tensor};

use super::Philox;

pub trait Real: Element + Float {
    /// The samples that one block of four words makes.
    type Draw: Copy + AsMut<[Self]> + IntoIterator<Item = Self, IntoIter: DoubleEndedIterator>;

    fn of(x: f64) -> Self;

    /// In `[0, 1)`.
    fn uniforms(philox: &mut Philox) -> Self::Draw;

    /// By the Box-Muller transform.
    fn normals(philox: &mut Philox) -> Self::Draw {
        let mut block = Self::uniforms(philox);
        for [x, y] in block.as_mut().as_chunks_mut().0 {
            let radius = (Self::of(-2.0) * x.max(Self::of(1e-7)).ln()).sqrt();
            let (sin, cos) = (Self::of(std::f64::consts::TAU) * *y).sin_cos();
            (*x, *y) = (sin * radius, cos * radius);
        }
        block
    }
}

impl Real for f32 {
    type Draw = [Self; 4];

    fn of(x: f64) -> Self {
        x as Self
    }

    fn uniforms(philox: &mut Philox) -> [Self; 4] {
        philox.next_block().map(|word| (word & 0x7F_FFFF) as Self * Self::EPSILON)
    }
}

impl Real for f64 {
    type Draw = [Self; 2];

    fn of(x: f64) -> Self {
        x
    }

    fn uniforms(philox: &mut Philox) -> [Self; 2] {
        let words = philox.next_block().map(u64::from);
        [0, 2].map(|i| ((words[i] & 0xF_FFFF) << 32 | words[i + 1]) as Self * Self::EPSILON)
    }
}

pub fn truncated<T: Real>(philox: Philox, samples: &mut [T]) {
    const BLOCKS_PER_SAMPLE: usize = 64;
    let group = 16 / size_of::<T>();
    for (samples, first) in zip(samples.chunks_mut(group), (0..).step_by(group)) {
        let mut own = philox.skipped((first * BLOCKS_PER_SAMPLE) as u64);
        let accepted = repeat_with(|| T::normals(&mut own)).flatten().filter(|x| x.abs() < T::of(2.0));
        zip(samples, accepted).for_each(|(slot, x)| *slot = x);
    }
}

pub fn bounded<T: Real>(mut philox: Philox, parameters: &[Tensor], result: &mut Tensor) -> Result<()> {
    const MAX_REJECTIONS: usize = 1000;
    let (count, columns) = (result.dims()[0], result.dims()[1]);
    let parameters = parameters.iter().map(Tensor::as_slice::<T>).collect::<Result<Vec<_>>>()?;
    let samples = result.as_mut_slice::<T>()?;
    let mut trials = Vec::new();
    for column in 0..columns {
        let [mean, mut deviation, mut low, mut high] = std::array::from_fn(|i| parameters[i][column]);
        // Mirror the interval so that it starts at a finite bound, and does not lie wholly below the mean.
        if low == T::neg_infinity() || high < mean {
            (low, high, deviation) = (high, low, -deviation);
        }
        let (mut row, mut rejections) = (0, 0);
        while row < count {
            propose((low - mean) / deviation, (high - mean) / deviation, &mut philox, &mut trials);
            for (z, accepted) in trials.drain(..) {
                // Bounds that accept nothing give up once for all their samples.
                if row < count && (accepted || rejections > MAX_REJECTIONS) {
                    samples[row * columns + column] = if accepted { z * deviation + mean } else { T::nan() };
                    row += 1;
                }
                rejections = if accepted { 0 } else { rejections + 1 };
            }
        }
    }
    Ok(())
}

/// One block of candidates for a standard normal in `[low, high]`, and whether each is accepted: Robert,
/// "Simulation of truncated normal variables", with the plain normal as a third proposal for wide intervals.
fn propose<T: Real>(low: T, high: T, philox: &mut Philox, trials: &mut Vec<(T, bool)>) {
    let [zero, half, wide, two, four] = [0.0, 0.5, 1.3, 2.0, 4.0].map(T::of);
    if (low < -wide && high >= zero) || (high > wide && low <= zero) {
        return trials.extend(T::normals(philox).into_iter().map(|z| (z, low <= z && z <= high)));
    }
    let root = (low * low + four).sqrt();
    let mut draws = T::uniforms(philox);
    if high - low < two * (half + low * (low - root) / four).exp() / (low + root) {
        let nearest = low.max(zero);
        trials.extend(zip(draws, T::uniforms(philox)).map(|(draw, test)| {
            let z = draw * (high - low) + low;
            (z, test <= ((nearest * nearest - z * z) * half).exp())
        }));
    } else {
        let rate = (low + root) * half;
        trials.extend(draws.as_mut().as_chunks().0.iter().map(|&[draw, test]| {
            let z = low - draw.ln() / rate;
            let distance = if low < rate { rate - z } else { low - rate };
            (z, test <= (-distance * distance * half).exp() && z < high)
        }));
    }
}
