//! Runs the tables of op cases that `README.md` describes.

mod call_module;
mod eigenvectors;
mod graph;
mod notation;
mod sampling;
mod steering;
mod successive_calls;

use std::iter::zip;

use itertools::{Itertools, iproduct};
use tensorkiln_error::{ErrorKind, Result};
use tensorkiln_tensor::{DType, Shape, Tensor};

use graph::{Device, Inputs};
use notation::{Case, Outcome};

macro_rules! tables {
    ($($family:ident,)*) => {$(
        #[test]
        fn $family() {
            check_table(include_str!(concat!("cases/", stringify!($family), ".txt")));
        }
    )*};
}

tables! {
    activation,
    binary,
    blocks,
    convolution,
    diagonal,
    fft,
    fill,
    gather,
    host_audio,
    host_box,
    host_count,
    host_cross,
    host_ctc,
    host_decode_image,
    host_encode,
    host_example,
    host_format,
    host_hash,
    host_isotonic,
    host_parse,
    host_ragged,
    host_regex,
    host_resample,
    host_sampling,
    host_selection,
    host_set,
    host_sorted_segment,
    host_sparse,
    host_string,
    host_unicode,
    identity,
    image,
    integrals,
    join,
    linalg,
    logic,
    normalization,
    optimizer,
    order,
    other_pooling,
    pad,
    pooling,
    products,
    quantize,
    quantized,
    random,
    recurrent,
    reduction,
    reorder,
    scan,
    scatter,
    segment,
    shape,
    slice,
    special,
    systems,
    unary,
    warp,
    xla,
}

fn check_table(table: &str) {
    let lines = table.lines().filter(|line| !line.is_empty() && !line.starts_with('#'));
    let failures =
        lines.filter_map(|line| failure(line).map(|why| format!("{line}\n    {why}"))).collect_vec();
    assert!(failures.is_empty(), "{} cases failed:\n{}", failures.len(), failures.join("\n"));
}

fn failure(line: &str) -> Option<String> {
    let case = match Case::parse(line) {
        Ok(case) => case,
        Err(error) => return Some(format!("is malformed: {error}")),
    };
    let devices = [Device::Interpreter, Device::Cpu, Device::PortableCpu];
    iproduct!(devices, [Inputs::Fed, Inputs::Constant]).find_map(|(device, inputs)| {
        let actual = match graph::build(&case.call, inputs) {
            Ok(graph) => graph.session(device).and_then(|session| graph.run(&session)),
            Err(error) => return Some(format!("is malformed: {error}")),
        };
        let agrees = match (&case.outcome, &actual) {
            (Outcome::Values(expected), Ok(actual)) => {
                expected.len() == actual.len()
                    && zip(expected, actual).all(|(x, y)| is_close(x, y, case.tolerance))
            }
            (Outcome::Error(text), Err(error)) => {
                error.kind() == ErrorKind::InvalidArgument && error.message().contains(text)
            }
            _ => false,
        };
        (!agrees).then(|| format!("on {device:?}, with {inputs:?} inputs, gave {actual:?}"))
    })
}

fn is_close(expected: &Tensor, actual: &Tensor, tolerance: Option<f64>) -> bool {
    let usual = match expected.dtype().real() {
        DType::F64 => 1e-9,
        DType::F32 => 1e-5,
        DType::F16 => 2e-3,
        DType::BF16 => 1.6e-2,
        _ => return expected == actual,
    };
    if expected.shape() != actual.shape() {
        return false;
    }
    let [expected, actual] = [expected, actual].map(|tensor| reals(tensor).unwrap());
    // An element may be off by the rounding of a sum in which the largest ones cancelled, up to a size of 1.
    let scale = expected.iter().filter(|x| x.is_finite()).fold(0.0, |most, x| x.abs().max(most)).min(1.0);
    let allowed = |x: f64| tolerance.unwrap_or(usual) * (x.abs() + scale / 10.0);
    zip(expected, actual)
        .all(|(x, y)| x == y || (x.is_nan() && y.is_nan()) || (x.is_finite() && (x - y).abs() <= allowed(x)))
}

/// The elements, or the real and imaginary parts of each.
fn reals(tensor: &Tensor) -> Result<Vec<f64>> {
    let part = tensor.dtype().real();
    tensor.reinterpreted(Shape::new(part, &[tensor.shape().byte_size() / part.size()])?)?.to_f64s()
}

#[test]
fn wrong_expectations_are_noticed() {
    assert_eq!(failure("Reshape [1.0,2.0] [2,1] -> [[1.0],[2.0]]"), None);
    for wrong in
        ["[[1.0],[2.001]]", "[1.0,2.0]", "[[1],[2]]", "[[1.0],[inf]]", "[[1.0],[2.0]] 1", "error", ""]
    {
        assert!(failure(&format!("Reshape [1.0,2.0] [2,1] -> {wrong}")).is_some(), "{wrong}");
    }
    assert!(failure("Reshape [1.0,2.0] [3] -> error \"something else\"").is_some());
    assert!(failure("Reshape [1.0,2.0] -> error").is_some());
}
