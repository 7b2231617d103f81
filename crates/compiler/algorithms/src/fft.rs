//! Fourier transforms, by `rustfft` and `realfft`.

use std::iter::zip;
use std::sync::{LazyLock, Mutex, PoisonError};

use num_complex::Complex;
use realfft::RealFftPlanner;
use rustfft::{FftDirection, FftNum, FftPlanner};
use tensorkiln_error::{Result, internal};
use tensorkiln_tensor::{DType, Element, Tensor};

use crate::{FftKind, Poll};

/// Planners keep every plan, so they are replaced after this many lengths.
const MAX_PLANNED_LENGTHS: usize = 64;

/// Planning costs more than a short transform, so plans are shared by all calls.
struct Planners<T: FftNum> {
    complex: FftPlanner<T>,
    real: RealFftPlanner<T>,
    lengths: Vec<usize>,
}

impl<T: FftNum> Default for Planners<T> {
    fn default() -> Self {
        Self { complex: FftPlanner::new(), real: RealFftPlanner::new(), lengths: Vec::new() }
    }
}

fn plan<T: FftNum, P>(
    shared: &Mutex<Planners<T>>,
    length: usize,
    make: impl FnOnce(&mut Planners<T>) -> P,
) -> P {
    let mut planners = shared.lock().unwrap_or_else(PoisonError::into_inner);
    if !planners.lengths.contains(&length) {
        if planners.lengths.len() == MAX_PLANNED_LENGTHS {
            *planners = Planners::default();
        }
        planners.lengths.push(length);
    }
    make(&mut planners)
}

pub fn transform(x: &Tensor, kind: FftKind, length: usize, result: &mut Tensor, poll: Poll) -> Result<()> {
    static SINGLE: LazyLock<Mutex<Planners<f32>>> = LazyLock::new(Mutex::default);
    static DOUBLE: LazyLock<Mutex<Planners<f64>>> = LazyLock::new(Mutex::default);
    match x.dtype().real() {
        DType::F32 => transform_rows(&SINGLE, x, kind, length, result, poll),
        _ => transform_rows(&DOUBLE, x, kind, length, result, poll),
    }
}

fn transform_rows<T: FftNum + Element>(
    planners: &Mutex<Planners<T>>,
    x: &Tensor,
    kind: FftKind,
    length: usize,
    result: &mut Tensor,
    poll: Poll,
) -> Result<()>
where
    Complex<T>: Element,
{
    let (from, to) = kind.sizes(length);
    let scale = T::from_f64(1.0 / length as f64).ok_or_else(|| internal!("no float is 1 / {length}"))?;
    let failed = |error| internal!("a transform of {length} points failed: {error}");
    match kind {
        FftKind::Forward | FftKind::Inverse => {
            let direction =
                if kind == FftKind::Forward { FftDirection::Forward } else { FftDirection::Inverse };
            let fft = plan(planners, length, |planners| planners.complex.plan_fft(length, direction));
            let mut scratch = vec![Complex::default(); fft.get_inplace_scratch_len()];
            for (source, row) in zip(x.as_slice()?.chunks(from), result.as_mut_slice()?.chunks_mut(to)) {
                poll()?;
                row.copy_from_slice(source);
                fft.process_with_scratch(row, &mut scratch);
                if kind == FftKind::Inverse {
                    row.iter_mut().for_each(|point| *point = point.scale(scale));
                }
            }
        }
        FftKind::Real => {
            let fft = plan(planners, length, |planners| planners.real.plan_fft_forward(length));
            let (mut points, mut scratch) = (fft.make_input_vec(), fft.make_scratch_vec());
            for (source, row) in zip(x.as_slice()?.chunks(from), result.as_mut_slice()?.chunks_mut(to)) {
                poll()?;
                points.copy_from_slice(source);
                fft.process_with_scratch(&mut points, row, &mut scratch).map_err(failed)?;
            }
        }
        FftKind::InverseReal => {
            let fft = plan(planners, length, |planners| planners.real.plan_fft_inverse(length));
            let (mut spectrum, mut scratch) = (fft.make_input_vec(), fft.make_scratch_vec());
            let sources = x.as_slice::<Complex<T>>()?.chunks(from);
            for (source, row) in zip(sources, result.as_mut_slice()?.chunks_mut(to)) {
                poll()?;
                zip(&mut spectrum, source).for_each(|(slot, frequency)| *slot = frequency.scale(scale));
                spectrum[0].im = T::zero();
                if length.is_multiple_of(2) {
                    spectrum[from - 1].im = T::zero();
                }
                fft.process_with_scratch(&mut spectrum, row, &mut scratch).map_err(failed)?;
            }
        }
    }
    Ok(())
}
