//! What the benchmarks of the CPU back end share.

use std::hint::black_box;
use std::time::{Duration, Instant};

use tensorkiln_cpu::CpuDevice;
use tensorkiln_device::Device;
use tensorkiln_error::Result;
use tensorkiln_hlo::{Builder, Context, Value};
use tensorkiln_tensor::Tensor;

/// Compiles a program for one thread, and gives a function that calls it on `arguments`.
pub fn compiled(
    arguments: &[Tensor],
    build: impl FnOnce(&mut Builder, &[Value]) -> Result<Value>,
) -> Result<impl Fn() -> Result<Tensor>> {
    let mut ir = Builder::new();
    let parameters: Vec<_> =
        arguments.iter().map(|argument| ir.parameter(argument.shape().clone())).collect();
    let result = build(&mut ir, &parameters)?;
    let executable =
        CpuDevice::from_environment(Some(1))?.compile(ir.finish(&[result]).into(), Context::ISOLATED)?;
    Ok(move || {
        executable.run(&mut arguments.iter().cloned().collect(), Context::ISOLATED)?.get(0)?.download()
    })
}

/// The median time of a call in seconds, over at least five calls and about so long.
pub fn median_time<T>(duration: Duration, call: impl Fn() -> T) -> f64 {
    let (first, mut times) = (Instant::now(), Vec::new());
    while times.len() < 5 || first.elapsed() < duration {
        let start = Instant::now();
        black_box(call());
        times.push(start.elapsed());
    }
    times.sort();
    times[times.len() / 2].as_secs_f64()
}

/// Times two calls in turns, and gives their times in the round whose ratio is the median.
pub fn median_ratio<A, B>(turn: Duration, first: impl Fn() -> A, second: impl Fn() -> B) -> (f64, f64) {
    const ROUNDS: usize = 7;
    let mut rounds: Vec<_> =
        (0..ROUNDS).map(|_| (median_time(turn, &first), median_time(turn, &second))).collect();
    rounds.sort_by(|a, b| (a.0 / a.1).total_cmp(&(b.0 / b.1)));
    rounds[ROUNDS / 2]
}
