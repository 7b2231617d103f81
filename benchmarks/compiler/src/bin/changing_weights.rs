//! Times dense layers whose weights are arguments, as JAX's are and as training makes them, beside constant ones.

use std::time::Duration;

use tensorkiln_benchmarks::{compiled, median_ratio};
use tensorkiln_error::Result;
use tensorkiln_hlo::{Builder, Value};
use tensorkiln_tensor::Tensor;

const LAYERS: usize = 3;

/// In memory of the runtime's own, as JAX's arrays and trained variables are.
fn matrix(rows: usize, columns: usize, seed: usize) -> Result<Tensor> {
    let element = |at: usize| ((at + seed) as f32 * 0.37).sin() / rows as f32;
    Tensor::from_vec(&[rows, columns], (0..rows * columns).map(element).collect())?.copied()
}

fn layers(ir: &mut Builder, input: Value, weights: &[Value]) -> Result<Value> {
    weights.iter().try_fold(input, |x, &weights| ir.dot(x, weights).and_then(|it| ir.max(it, 0.0)))
}

fn main() -> Result<()> {
    println!("| Batch | Width | As arguments, ms | As constants, ms | Ratio |\n|---|---|---|---|---|");
    for (batch, width) in itertools::iproduct!([32, 128, 512], [256, 768, 1024]) {
        let weights = (0..LAYERS).map(|layer| matrix(width, width, layer));
        let arguments = [matrix(batch, width, 0)].into_iter().chain(weights).collect::<Result<Vec<_>>>()?;
        let changing = compiled(&arguments, |ir, all| layers(ir, all[0], &all[1..]))?;
        let fixed = compiled(&arguments[..1], |ir, input| {
            let weights: Vec<_> = arguments[1..].iter().map(|it| ir.constant(it.clone())).collect();
            layers(ir, input[0], &weights)
        })?;
        let (changing, fixed) = median_ratio(Duration::from_millis(30), changing, fixed);
        println!(
            "| {batch} | {width} | {:.3} | {:.3} | {:.2} |",
            1e3 * changing,
            1e3 * fixed,
            changing / fixed
        );
    }
    Ok(())
}
