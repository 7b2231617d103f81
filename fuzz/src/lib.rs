//! What the fuzzers do with their input; `README.md` says how to run them.
//!
//! Any error but an internal one is a fine outcome. A panic, a fault, a hang or runaway memory is a finding.

mod graph;
mod libraries;
mod mutate;
mod parsers;
mod program;

use std::time::Duration;

pub use graph::graph;
pub use libraries::{forest, tokenizer};
pub use mutate::mutate_graph;
pub use parsers::{checkpoint, hlo_text, stablehlo, tensor_proto};
use tensorkiln_error::{ErrorKind, Result};
use tensorkiln_hlo::Context;
use tensorkiln_limits::{Budget, Limits};
use tensorkiln_tensor::guard::{Edge, with_guards};

/// Runs a target within limits, and with guard pages around its buffers.
pub fn run(target: fn(&[u8], &Context) -> Result<()>, input: &[u8]) {
    let limits =
        Limits { timeout: Some(Duration::from_secs(1)), max_memory: Some(32 << 20), supervisor: None };
    let edge = if input.len().is_multiple_of(3) { Edge::Start } else { Edge::End };
    let budget = Budget::default().within(&limits);
    tolerate(with_guards(edge, || target(input, &Context::new(&budget))));
}

fn tolerate<T>(result: Result<T>) -> Option<T> {
    result.inspect_err(|error| assert_ne!(error.kind(), ErrorKind::Internal, "{error}")).ok()
}

/// A fuzzer under `cargo fuzz`, and otherwise a command that runs the files that it is given.
#[macro_export]
macro_rules! target {
    ($name:ident) => {
        #[cfg(fuzzing)]
        libfuzzer_sys::fuzz_target!(|input: &[u8]| $crate::run($crate::$name, input));

        #[cfg(not(fuzzing))]
        fn main() -> std::io::Result<()> {
            let replay = |path| std::fs::read(path).map(|input| $crate::run($crate::$name, &input));
            std::env::args_os().skip(1).try_for_each(replay)
        }
    };
}
