//! Times three small loops beside the same loops written by hand in Rust, after checking that they agree.

mod kalman;
mod recurrence;
mod runge_kutta;

use std::hint::black_box;
use std::iter::zip;
use std::time::Duration;

use tensorkiln_benchmarks::{compiled, median_ratio};
use tensorkiln_error::{Result, ensure};
use tensorkiln_hlo::{Builder, Value};
use tensorkiln_tensor::Tensor;

/// A loop on one array of `f64`, in both forms.
struct Loop {
    name: &'static str,
    input: fn() -> Result<Tensor>,
    by_hand: fn(&[f64]) -> Vec<f64>,
    in_ir: fn(&mut Builder, Value) -> Result<Value>,
}

/// Measurements that wander between -1 and 1.
fn signal(dims: &[usize]) -> Result<Tensor> {
    Tensor::from_vec(dims, (0..dims.iter().product()).map(|at| (at as f64 * 0.37).sin()).collect())
}

fn main() -> Result<()> {
    println!("| Loop | Compiled, ms | By hand, ms | Ratio |\n|---|---|---|---|");
    for Loop { name, input, by_hand, in_ir } in [recurrence::LOOP, kalman::LOOP, runge_kutta::LOOP] {
        let input = [input()?];
        let (elements, call) = (input[0].as_slice()?, compiled(&input, |ir, inputs| in_ir(ir, inputs[0]))?);
        let (actual, expected) = (call()?.to_f64s()?, by_hand(elements));
        let agree =
            actual.len() == expected.len() && zip(&actual, &expected).all(|(x, y)| (x - y).abs() < 1e-6);
        ensure!(agree, "the two forms of {name} differ");

        let (ours, theirs) = median_ratio(Duration::from_millis(100), call, || by_hand(black_box(elements)));
        println!("| {name} | {:.3} | {:.3} | {:.2} |", 1e3 * ours, 1e3 * theirs, ours / theirs);
    }
    Ok(())
}
