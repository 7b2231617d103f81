//! A call whose time is up ends between its steps, and in the middle of a long one.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use tensorkiln_device::{Device, ShapedBuffer};
use tensorkiln_error::ErrorKind;
use tensorkiln_hlo::{Alias, Computation, Context, Program, text};
use tensorkiln_limits::{Budget, Limits};
use tensorkiln_tensor::Tensor;

use crate::support::{Fuse, compile, device, shared};

fn parse(source: &str) -> Computation {
    text::parse(source, &[]).unwrap()
}

fn zeros_for(computation: &Computation) -> Vec<Tensor> {
    computation.shapes(computation.parameters()).into_iter().map(|it| Tensor::zeros(it).unwrap()).collect()
}

/// A program whose first result is the new value of its first argument.
fn updating(computation: Computation) -> Program {
    Program { computation, aliases: vec![Alias { result: 0, argument: 0 }] }
}

#[test]
fn a_timeout_ends_a_call_that_updates_a_variable_and_leaves_that_whole() {
    const LEN: usize = 1 << 19;
    let computation = parse(
        "fn(v: i32[524288], x: f32[256, 256]) {
            one = constant i32[524288] 1; sum = add v one; new = assigned sum variable=0
            a = dot x x; b = dot x a; c = dot x b; return new c }",
    );
    let first = zeros_for(&computation);
    let executable = device(2).compile(updating(computation), &Fuse::after(0).context()).unwrap();
    let kernels = executable.listing().unwrap().rows.len();
    assert!(kernels >= 4);
    let variable = |arguments: ShapedBuffer| arguments.get(0).unwrap().download().unwrap();
    for done in 1..kernels {
        let mut arguments = shared(&first);
        let error = executable.run(&mut arguments, &Fuse::after(done as isize).context()).err().unwrap();
        assert_eq!(error.kind(), ErrorKind::Timeout);
        assert!(variable(arguments) == Tensor::vector(vec![1; LEN]));
    }
    let expired = Budget::default().within(&Limits { timeout: Some(Duration::ZERO), ..Limits::default() });
    let mut arguments = shared(&first);
    assert_eq!(
        executable.run(&mut arguments, &Context::new(&expired)).err().unwrap().kind(),
        ErrorKind::Timeout
    );
    assert!(variable(arguments) == first[0]);
}

/// Each program is one step of seconds or more. The interrupt comes at the second question, and only the first can be
/// asked before the step, so the call fails only if the kernel itself asks.
#[test]
fn a_long_kernel_stops_between_its_blocks() {
    for source in [
        "fn(x: f32[4096, 8192], w: f32[8192, 4096]) { y = dot x w; return y }",
        "fn(x: f64[4096, 4096]) { y = dot x x; return y }",
        "fn(x: f32[1, 1024, 1024, 4], w: f32[60, 60, 4, 16]) { y = conv x w [60, 60] groups=1; return y }",
        "fn(x: f32[1, 1024, 1024, 16], w: f32[100, 100, 1, 16]) { y = conv x w [100, 100] groups=16; return y }",
        "fn(x: f32[1, 300, 300, 512]) { w = constant f32[3, 3, 512, 512] 0.5; y = conv x w [3, 3] groups=1; return y }",
        "fn(x: i32[1, 512, 512, 4], w: i32[60, 60, 4, 16]) { y = conv x w [60, 60] groups=1; return y }",
        "fn(x: f32[4000000], z: f32[16000]) {
            a = broadcast x [4000000, 16000] axes=[0]; b = broadcast z [4000000, 16000] axes=[1]
            d = sub a b; e = exp d; y = reduce e sum [1]; return y }",
        "fn(q: f32[32768, 512], k: f32[512, 4096], v: f32[4096, 512]) { s = dot q k; y = dot s v; return y }",
        "fn(x: f32[4000, 4000]) { y = eigh x vectors=false; return y }",
        "fn(x: f32[4, 2500, 2500]) { y = eigh x vectors=false; return y }",
    ] {
        let (computation, was_asked) = (parse(source), AtomicBool::new(false));
        let mut arguments = zeros_for(&computation).into_iter().collect();
        let executable = compile(&device(2), computation);
        let limits =
            Limits { supervisor: Some(Arc::new(move || was_asked.swap(true, Relaxed))), ..Limits::default() };
        let outcome = executable.run(&mut arguments, &Context::new(&Budget::default().within(&limits)));
        assert_eq!(outcome.err().map(|error| error.kind()), Some(ErrorKind::Interrupted), "{source}");
    }
}
