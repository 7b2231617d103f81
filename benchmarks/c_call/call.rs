//! Prints the microseconds of a warm call of a SavedModel that takes one tensor of floats. call.c does the same.

use std::time::{Duration, Instant};

use tensorkiln::{Model, Result, Tensor};

const ROUNDS: u32 = 50;
const CALLS: u32 = 2000;

fn main() -> Result<()> {
    let model = Model::load(std::env::args().nth(1).unwrap_or_default())?;
    let signature = model.default_signature()?;
    let input = &signature.inputs()[0];
    let dims: Vec<_> = input.shape().unwrap_or_default().iter().map(|size| size.unwrap_or(1)).collect();
    let zeros = Tensor::new(&dims, vec![0f32; dims.iter().product()])?;
    let mut best = Duration::MAX;
    for _ in 0..ROUNDS {
        let start = Instant::now();
        for _ in 0..CALLS {
            signature.call([(input.name(), zeros.clone())])?;
        }
        best = best.min(start.elapsed());
    }
    println!("{:.3}", best.as_secs_f64() * 1e6 / f64::from(CALLS));
    Ok(())
}
