//! Each algorithm against its definition, at sizes that cross every blocking threshold.

mod linalg;
mod order;
mod special;
mod stopping;
mod transforms;

use tensorkiln_algorithms::{Algorithm, Distribution};
use tensorkiln_tensor::Tensor;

fn run<const N: usize>(algorithm: Algorithm, operands: &[&Tensor]) -> [Tensor; N] {
    let operands: Vec<_> = operands.iter().copied().cloned().collect();
    algorithm.evaluate(&operands, &|| Ok(())).unwrap().try_into().unwrap()
}

/// Seeded numbers in `[-1, 1)`.
fn noise(seed: u64, count: usize) -> Vec<f64> {
    let words = Algorithm::Random { distribution: Distribution::PhiloxWords, count };
    let [words] = run(words, &[&Tensor::vector(vec![seed, 0, 0])]);
    words
        .as_slice::<u32>()
        .unwrap()
        .iter()
        .map(|&word| f64::from(word >> 8) / f64::from(1 << 23) - 1.0)
        .collect()
}
