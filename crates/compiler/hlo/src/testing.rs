//! Seeded random programs, for comparing passes and back ends with the interpreter.
//!
//! Each result carries a tolerance of its own, worked out by following the program on its arguments. Most inputs
//! are small multiples of a power of two, so sums and products are usually exact in any order and the tolerance is
//! zero. A value whose rounding could be amplified, by a comparison or a pole, never reaches a result.

mod arithmetic;
mod control;
mod data;
mod doubt;
mod files;
mod layers;
mod scope;
mod structure;
mod sums;
mod trace;

use std::iter::zip;

use tensorkiln_error::Result;
use tensorkiln_tensor::Tensor;

pub use data::sample_tensor;
pub use doubt::Tolerance;
pub use files::{assert_same_results, check_file, check_rewrites};
pub use sums::{RandomSum, random_sum};

use crate::{Computation, Context, interpret};

/// A computation with arguments to run it on. A few fail one of their checks.
#[derive(Clone, Debug)]
pub struct RandomProgram {
    pub seed: u64,
    pub computation: Computation,
    pub arguments: Vec<Tensor>,
    /// One for each result.
    pub tolerances: Vec<Tolerance>,
}

/// The same seed always gives the same program.
pub fn random_program(seed: u64) -> RandomProgram {
    scope::generate(seed)
}

impl RandomProgram {
    /// Panics unless `actual` is what the interpreter gives: the same error, or results within their tolerances.
    #[track_caller]
    pub fn assert_agrees(&self, actual: &Result<Vec<Tensor>>) {
        if let Some(difference) = self.difference(actual) {
            panic!("random program {}: {difference}", self.seed);
        }
    }

    /// How `actual` differs from what the interpreter gives, if it does.
    pub fn difference(&self, actual: &Result<Vec<Tensor>>) -> Option<String> {
        match (&interpret(&self.computation, &self.arguments, Context::ISOLATED), actual) {
            (Ok(expected), Ok(actual)) if expected.len() == actual.len() => zip(
                zip(expected, actual),
                &self.tolerances,
            )
            .enumerate()
            .find_map(|(i, ((x, y), tolerance))| {
                let value = self.computation.results()[i];
                tolerance.difference(x, y).map(|difference| format!("result {i} ({value:?}) {difference}"))
            }),
            (Err(expected), Err(actual)) if expected == actual => None,
            (expected, actual) => Some(format!("expected {expected:?}, but got {actual:?}")),
        }
    }
}
