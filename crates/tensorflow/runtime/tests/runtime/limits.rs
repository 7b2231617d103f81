//! Limits reach every kind of loop, and every thread of a call.

use std::time::Duration;

use tensorkiln_cpu::{CpuDevice, Isa};
use tensorkiln_error::ErrorKind;
use tensorkiln_graph::Port;
use tensorkiln_limits::Limits;
use tensorkiln_tensor::Tensor;

use crate::attrs;
use crate::builder::*;
use crate::tf1::while_loop;

/// `y` must be 0 when `limit` is, and run into `limits` when it is huge.
#[track_caller]
fn assert_bounded(g: Nodes, limit: Port, y: Port, limits: Limits, expected: ErrorKind) {
    let model = g.load();
    let error = model.run_within(&limits, &[(limit, int(i32::MAX))], &[y], &[]).unwrap_err();
    assert_eq!(error.kind(), expected, "{error}");
    assert_eq!(model.fetch(&[(limit, int(0))], y), int(0));
}

#[track_caller]
fn assert_times_out(build: impl FnOnce(&mut Nodes, Port, Port) -> Port) {
    let mut g = Nodes::default();
    let (limit, zero) = (g.input(I32), g.int(0));
    let y = build(&mut g, limit, zero);
    let limits = Limits { timeout: Some(Duration::from_millis(30)), ..Limits::default() };
    assert_bounded(g, limit, y, limits, ErrorKind::Timeout);
}

fn through_host(g: &mut Nodes, x: Port) -> Port {
    let text = g.op("AsString", &[x]);
    g.op("StringLength", &[text])
}

#[test]
fn a_timeout_ends_a_loop_on_the_executor() {
    assert_times_out(|g, limit, zero| g.repeat(limit, &[zero], |g, _, x| vec![through_host(g, x[0])])[0]);
}

#[test]
fn a_timeout_ends_a_loop_that_decides_a_shape() {
    assert_times_out(|g, limit, zero| {
        let size = g.repeat(limit, &[zero], |g, i, x| vec![g.op("BitwiseXor", &[x[0], i])])[0];
        let dims = g.with_int("ExpandDims", size, 0);
        let filled = g.op("Fill", &[dims, zero]);
        g.op("Size", &[filled])
    });
}

#[test]
fn a_timeout_ends_frames_whether_or_not_they_are_structured() {
    let frame =
        |g: &mut Nodes, limit, zero| while_loop(g, "f", limit, zero, |g, i, x| g.op("AddV2", &[x, i]));
    assert_times_out(frame);
    assert_times_out(|g, limit, zero| {
        let y = frame(g, limit, zero);
        // The sides of this merge depend on different predicates.
        let (yes, no) = (g.op("Equal", &[limit, limit]), g.op("Less", &[limit, limit]));
        let sides = [second(g.op("Switch", &[y, yes])), second(g.op("Switch", &[limit, no]))];
        g.op("Merge", &sides)
    });
}

#[test]
fn values_that_grow_in_a_loop_run_into_the_memory_limit() {
    type Growth = fn(&mut Nodes, Port) -> Port;
    let doubled_vector: Growth = |g, x| {
        let axis = g.int(0);
        g.op("Concat", &[axis, x, x])
    };
    let cases: [(Tensor, Growth); 3] = [
        (ints([1]), doubled_vector),
        (text("a"), |g, x| g.op_with("StringJoin", &[x, x], attrs!())),
        (text("a"), |g, x| g.op("Add", &[x, x])),
    ];
    for (seed, grow) in cases {
        let mut g = Nodes::default();
        let (limit, seed, zero) = (g.input(I32), g.constant(seed), g.int(0));
        let grown = g.repeat(limit, &[seed], |g, _, x| vec![grow(g, x[0])])[0];
        let y = g.op("Identity", &[zero]);
        g.after(y, grown);
        let limits = Limits { max_memory: Some(1 << 20), ..Limits::default() };
        assert_bounded(g, limit, y, limits, ErrorKind::ResourceExhausted);
    }
}

#[test]
fn a_timeout_ends_a_call_that_updates_a_variable_and_leaves_it_whole() {
    // With no trips each is over at once. Otherwise it would take from seconds to days.
    type Work = fn(&mut Nodes, Port, Port) -> Port;
    let in_loop: Work = |g, x, trips| g.repeat(trips, &[x], |g, _, x| vec![g.op("Tanh", x)])[0];
    let in_chain: Work = |g, x, trips| {
        let chain = |g: &mut Nodes, x| (0..500).fold(x, |y, _| g.op("MatMul", &[y, x]));
        let is_long = g.with_int("Greater", trips, 0);
        g.branch(is_long, x, chain, |_, x| x)
    };
    for work in [in_loop, in_chain] {
        let mut g = Nodes::default();
        let (x, trips, one, calls) = (g.input(F32), g.input(I32), g.int(1), g.variable(I32));
        let (start, count) =
            (g.op("AssignVariableOp", &[calls, trips]), g.op("AssignAddVariableOp", &[calls, one]));
        let (y, read) = (work(&mut g, x, trips), g.read(calls, I32));
        let model = g.load_on(CpuDevice::new(Some(1), Isa::detect()));
        let feeds = |count| [(x, ones(&[1024, 1024])), (trips, int(count))];
        model.run(&[(trips, int(10))], &[], &[start]).unwrap();
        model.run(&feeds(0), &[y], &[count]).unwrap();
        let compiled = model.session.statistics();

        let limits = Limits { timeout: Some(Duration::from_millis(30)), ..Limits::default() };
        let error = model.run_within(&limits, &feeds(i32::MAX), &[y], &[count]).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Timeout, "{error}");
        assert_eq!(model.session.statistics(), compiled, "it was the compiled code that stopped");
        let after = model.fetch(&[], read).to_scalar::<i32>().unwrap();
        assert!(after == 11 || after == 12, "{after}");
        model.run(&feeds(0), &[y], &[count]).unwrap();
        assert_eq!(model.fetch(&[], read), int(after + 1));
    }
}
