//! The IR ops that no loop kernel expresses: their definitions, shapes and implementations. Internal to Tensorkiln.
//!
//! The interpreter and the back ends all call [`Algorithm::evaluate`], so this code is written to be fast. It is a
//! crate of its own so that a change to the IR does not compile it again.

mod complex;
mod definition;
mod fft;
mod linalg;
mod order;
mod random;
mod scan;
mod shapes;
mod simd;
mod special;

pub use complex::complex_quotient;
pub use definition::*;
pub use random::Philox;
pub use simd::vectorized;

use tensorkiln_error::Result;
use tensorkiln_tensor::Tensor;

/// Asked between the rows, panels or sweeps of a long algorithm, which ends with its error.
pub type Poll<'a> = &'a dyn Fn() -> Result<()>;

impl Algorithm {
    /// Computes the op's results.
    pub fn evaluate(&self, operands: &[Tensor], poll: Poll) -> Result<Vec<Tensor>> {
        let shapes = self.result_shapes(&operands.iter().map(Tensor::shape).collect::<Vec<_>>())?;
        let mut results = shapes.into_iter().map(Tensor::zeros).collect::<Result<Vec<_>>>()?;
        if !results.iter().all(Tensor::is_empty) {
            self.fill(operands, &mut results, poll)?;
        }
        Ok(results)
    }

    /// How many leading axes of every operand and result hold independent entries, given the first operand's rank;
    /// and the op that does the same once they are merged into one axis. A back end may split that among threads.
    pub fn batching(&self, rank: usize) -> (usize, Self) {
        match *self {
            Self::ArgReduce { direction, axis } => (axis, Self::ArgReduce { direction, axis: 1 }),
            Self::Scan(spec) => (spec.axis, Self::Scan(Scan { axis: 1, ..spec })),
            Self::Sort { .. } | Self::TopK { .. } | Self::SearchSorted { .. } | Self::Fft { .. } => {
                (rank - 1, self.clone())
            }
            Self::Matrix(_) => (rank - 2, self.clone()),
            Self::Special(_) => (rank, self.clone()),
            Self::Random { .. } => (0, self.clone()),
        }
    }

    /// The shapes are known to fit, and `results` hold zeros, at least one in all.
    fn fill(&self, operands: &[Tensor], results: &mut [Tensor], poll: Poll) -> Result<()> {
        let x = &operands[0];
        match *self {
            Self::ArgReduce { direction, axis } => order::arg_reduce(x, direction, axis, &mut results[0]),
            Self::Scan(spec) => scan::scan(x, spec, &mut results[0]),
            Self::Sort { ref keys } => order::sort(operands, keys, results, poll),
            Self::TopK { direction, .. } => order::top_k(x, direction, results, poll),
            Self::SearchSorted { after_equal } => {
                order::search(x, &operands[1], after_equal, &mut results[0])
            }
            Self::Fft { kind, length } => fft::transform(x, kind, length, &mut results[0], poll),
            Self::Matrix(op) => linalg::evaluate(op, operands, results, poll),
            Self::Special(function) => {
                special::evaluate(function, operands).map(|result| results[0] = result)
            }
            Self::Random { distribution, .. } => random::sample(distribution, operands, &mut results[0]),
        }
    }
}
