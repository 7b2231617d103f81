//! Whether two runs of a computation gave the same.

use std::iter::zip;

use tensorkiln_error::{ErrorKind, Result};
use tensorkiln_hlo::{Computation, Op};
use tensorkiln_tensor::{DType, Shape, Tensor, unravel};

pub enum Comparison {
    /// The error is measured as tolerances are.
    Agrees {
        largest_error: f64,
    },
    Differs(Difference),
}

pub struct Difference {
    /// The number of the first result that differs, unless a run failed.
    pub result: Option<usize>,
    pub description: String,
}

/// Rounding errors spread, so the coarsest type that is computed anywhere decides.
pub fn default_tolerance(computation: &Computation) -> f64 {
    let of_type = |dtype: DType| match dtype.real() {
        DType::BF16 => 1e-1,
        DType::F16 => 2e-2,
        DType::F32 => 1e-3,
        _ => 1e-9,
    };
    let computed = computation.instructions().iter().filter(|it| !matches!(it.op, Op::Constant(_)));
    let tolerances = computed.flat_map(|it| {
        let own = it.results().map(|result| of_type(computation.dtype(result)));
        own.chain(it.op.regions().map(|region| default_tolerance(region)))
    });
    tolerances.fold(0.0, f64::max)
}

/// A failed check is an outcome like any other. Running out of time or memory is not, and is returned.
pub fn compare(
    expected: Result<Vec<Tensor>>,
    actual: Result<Vec<Tensor>>,
    tolerance: f64,
) -> Result<Comparison> {
    let failure = |description| Ok(Comparison::Differs(Difference { result: None, description }));
    let (expected, actual) = match (expected, actual) {
        (Ok(expected), Ok(actual)) => (expected, actual),
        (Err(error), _) | (_, Err(error)) if error.kind() != ErrorKind::InvalidArgument => return Err(error),
        // Their messages may show floats, which need not be equal.
        (Err(_), Err(_)) => return Ok(Comparison::Agrees { largest_error: 0.0 }),
        (Err(error), Ok(_)) => return failure(format!("only the interpreter fails: {}", error.message())),
        (Ok(_), Err(error)) => return failure(format!("only compiled code fails: {}", error.message())),
    };
    let mut largest_error = 0.0f64;
    for (result, (expected, actual)) in zip(&expected, &actual).enumerate().filter(|(_, (x, y))| x != y) {
        let errors = errors(expected, actual)?;
        let mut wrong = (0..errors.len()).filter(|&position| errors[position] > tolerance);
        if let Some(first) = wrong.next() {
            let description = format!(
                "{} of the {} elements of {} differ; {:?} is {} interpreted and {} compiled",
                1 + wrong.count(),
                expected.len(),
                expected.shape(),
                unravel(first, expected.dims()),
                expected.format_element(first),
                actual.format_element(first),
            );
            return Ok(Comparison::Differs(Difference { result: Some(result), description }));
        }
        largest_error = errors.into_iter().fold(largest_error, f64::max);
    }
    Ok(Comparison::Agrees { largest_error })
}

/// How far off each element is. Anything but a finite float is either right or infinitely wrong.
fn errors(expected: &Tensor, actual: &Tensor) -> Result<Vec<f64>> {
    let dtype = expected.dtype();
    if !dtype.real().is_float() {
        let differs = |position| expected.format_element(position) != actual.format_element(position);
        return Ok((0..expected.len()).map(|at| if differs(at) { f64::INFINITY } else { 0.0 }).collect());
    }
    let parts = 1 + usize::from(dtype.is_complex());
    let reals = |x: &Tensor| x.reinterpreted(Shape::new(dtype.real(), &[x.len() * parts])?)?.to_f64s();
    let (expected, actual) = (reals(expected)?, reals(actual)?);
    // An element that is small beside the others is mostly what cancellation left.
    let mean: f64 = expected.iter().filter(|x| x.is_finite()).map(|x| x.abs() / expected.len() as f64).sum();
    // Compiled code may flush subnormals to zero.
    let flushed = if dtype.real() == DType::F64 { f64::MIN_POSITIVE } else { f32::MIN_POSITIVE.into() };
    let error = |(&x, &y): (&f64, &f64)| match (x - y).abs() {
        gap if x == y || x.is_nan() && y.is_nan() || gap < flushed => 0.0,
        gap if gap.is_finite() => gap / (x.abs() + mean),
        _ => f64::INFINITY,
    };
    let elements = zip(expected.chunks(parts), actual.chunks(parts));
    Ok(elements.map(|(x, y)| zip(x, y).map(error).fold(0.0, f64::max)).collect())
}
