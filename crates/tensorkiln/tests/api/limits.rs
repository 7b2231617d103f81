//! Bounds on a call. After each breach the same call must work on modest input.

use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use tensorkiln::{Device, ErrorKind, Limits, Model, Options, Result, Tensor};

use crate::{assert_fails, fixture, x, y};

fn greedy(options: &Options) -> Model {
    Model::load_with(fixture("../graphs/greedy.pbtxt"), options).unwrap()
}

fn int(value: i32) -> Tensor {
    Tensor::new(&[], [value]).unwrap()
}

fn total(model: &Model, step: i32) -> Result<Vec<Tensor>> {
    model.run(&["total"], &[("step", int(step))], &[])
}

fn ramp(model: &Model, size: i32) -> Result<Vec<Tensor>> {
    model.run(&["ramp"], &[("size", int(size))], &[])
}

fn brief() -> Limits {
    Limits::new().timeout(Duration::from_millis(30))
}

#[test]
fn a_timeout_ends_an_endless_loop() {
    for device in [Device::Cpu, Device::Interpreter] {
        let model = greedy(&Options::new().device(device).strict(true));
        assert_eq!(total(&model, 2).unwrap(), [int(4)]);
        let error = brief().apply(|| total(&model, 0)).unwrap_err();
        let expected = (ErrorKind::Timeout, "the call took longer than its timeout of 30ms");
        assert_eq!((error.kind(), error.message()), expected);
        assert_eq!(total(&model, 1).unwrap(), [int(3)]);
    }
}

#[test]
fn a_model_s_limits_hold_under_looser_ones() {
    let model = greedy(&Options::new().limits(brief()));
    assert_fails(Limits::new().timeout(Duration::MAX).apply(|| total(&model, 0)), "timeout of 30ms");
}

#[test]
fn a_timeout_ends_a_wait_on_a_channel() {
    let model = greedy(&Options::new().channel_timeout(Duration::MAX));
    let wire = model.channel("wire").unwrap();
    assert_fails(brief().apply(|| model.run(&["received"], &[], &[])), "timeout of 30ms");
    assert_fails(brief().apply(|| wire.recv()), "timeout of 30ms");
    wire.send(int(7)).unwrap();
    assert_eq!(model.run(&["received"], &[], &[]).unwrap(), [int(7)]);
}

#[test]
fn an_interrupt_ends_a_call() {
    let (model, questions) = (greedy(&Options::new()), AtomicU32::new(0));
    let limits = Limits::new().interrupt_when(move || questions.fetch_add(1, Ordering::Relaxed) == 1);
    assert_eq!(limits.apply(|| total(&model, 0)).unwrap_err().kind(), ErrorKind::Interrupted);
    assert_eq!(limits.apply(|| total(&model, 1)).unwrap(), [int(3)]);
}

#[test]
fn too_much_memory_is_refused() {
    for device in [Device::Cpu, Device::Interpreter] {
        let model = greedy(&Options::new().device(device).limits(Limits::new().max_memory(1 << 20)));
        let error = ramp(&model, i32::MAX).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::ResourceExhausted);
        assert_fails(Err::<(), _>(error), "but its memory is limited to 1.0 MiB");
        for _ in 0..20 {
            assert_eq!(ramp(&model, 20_000).unwrap()[0].shape(), [20_000]);
        }
    }
}

#[test]
fn a_first_call_that_hits_a_limit_leaves_nothing_behind() {
    let limits = (0..40).map(|step| Limits::new().max_memory(step * step));
    for limits in limits.chain([Limits::new().timeout(Duration::ZERO)]) {
        let model = Model::load(fixture("tf2")).unwrap();
        let call = || Ok(model.default_signature()?.call([("x", x())])?.into_vec());
        let limited: Result<_> = limits.apply(call);
        assert!(limited.is_err() || limited == Ok(vec![y()]));
        assert_eq!(call(), Ok(vec![y()]), "after {limits:?}");
    }
}
