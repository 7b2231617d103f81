use tensorkiln_error::ErrorKind;
use tensorkiln_graph::{Graph, Node, Port};
use tensorkiln_hlo::Op;
use tensorkiln_limits::Budget;
use tensorkiln_runtime::{Session, SessionOptions};
use tensorkiln_tensor::{DType, Tensor};

use crate::attrs;
use crate::builder::*;

#[test]
fn any_tensor_may_be_fed_and_only_what_is_needed_runs() {
    let mut g = Nodes::default();
    let x = g.input(I32);
    let doubled = g.with_int("Mul", x, 2);
    let y = g.with_int("AddV2", doubled, 1);
    let model = g.load();
    assert_eq!(model.run(&[(doubled, int(10))], &[y, doubled], &[]).unwrap(), [int(11), int(10)]);
    assert!(model.error(&[], y).starts_with("placeholder \"n0\" needs a value of i32"));
    assert_eq!(model.error(&[(x, flag(true))], y), "\"n0:0\" takes i32, but was fed bool[]");
}

#[test]
fn all_unknown_ops_are_named_at_once() {
    let nodes = ["Frobnicate", "Defenestrate", "Unreached"]
        .map(|op| Node::new(op.to_lowercase(), op, vec![], attrs!()));
    let session = Session::new(Graph::new(nodes.into()).unwrap().into(), SessionOptions::default());
    let error = session.prepare(&[], &[], &["frobnicate", "defenestrate"], Budget::UNLIMITED).err().unwrap();
    assert_eq!(
        (error.kind(), error.message()),
        (ErrorKind::Unsupported, "2 ops are not supported: Defenestrate, Frobnicate")
    );
}

#[test]
fn an_error_names_the_node_and_its_inputs() {
    let mut g = Nodes::default();
    let (x, y) = (g.input(I32), g.input(I32));
    let sum = g.op("AddV2", &[x, y]);
    let message = g.load().error(&[(x, ints([1, 2])), (y, ints([1, 2, 3]))], sum);
    assert!(message.ends_with("\n  node:   n2 (AddV2)\n  inputs: x i32[2], y i32[3]"), "{message}");
}

#[test]
fn input_types_are_checked() {
    let mut g = Nodes::default();
    let x = g.constant(ones(&[]));
    let sum = g.with_int("AddV2", x, 1);
    assert!(g.load().error(&[], sum).starts_with("input `y` must be f32, but is i32"));
}

#[test]
fn a_cycle_is_refused() {
    let mut g = Nodes::default();
    let x = g.int(1);
    let y = g.op("Neg", &[x]);
    g.rewire(y, 0, y);
    assert!(g.load().error(&[], y).starts_with("the graph has a cycle"));
}

#[test]
fn an_assertion_shows_its_message_and_values() {
    let mut g = Nodes::default();
    let (x, message) = (g.input(I32), g.constant(text("too small")));
    let holds = g.with_int("Greater", x, 0);
    let assertion = g.op("Assert", &[holds, message, x]);
    let y = g.op("Identity", &[x]);
    g.after(y, assertion);
    let model = g.load();
    assert_eq!(model.fetch(&[(x, int(3))], y), int(3));
    assert!(model.error(&[(x, int(-3))], y).starts_with("assertion failed: [too small] [-3]"));
    assert_eq!(model.programs_with(|op| matches!(op, Op::Check(_))), 1);
}

/// `0..sum(x)`.
fn range_of_sum(g: &mut Nodes, x: Port) -> Port {
    let (zero, one, count) = (g.int(0), g.int(1), g.with_int("Sum", x, 0));
    g.op_with("Range", &[zero, count, one], attrs!(Tidx = I32))
}

#[test]
fn a_size_that_depends_on_data_cuts_the_cluster() {
    let mut g = Nodes::default();
    let x = g.input(I32);
    let range = range_of_sum(&mut g, x);
    let model = g.load();
    for (values, count) in [([1, 2], 3), ([4, 1], 5), ([0, 0], 0)] {
        assert_eq!(model.fetch(&[(x, ints(values))], range), ints(0..count));
    }
    let before = model.session.statistics();
    assert_eq!(model.fetch(&[(x, ints([3, 0]))], range), ints(0..3));
    assert_eq!(model.session.statistics(), before, "the key is the sum, not the terms");
}

#[test]
fn a_long_chain_of_cuts_runs() {
    let mut g = Nodes::default();
    let x = g.input(I32);
    let last = (0..400).fold(x, |y, _| range_of_sum(&mut g, y));
    assert_eq!(g.load().fetch(&[(x, ints([3]))], last), ints(0..3));
}

#[test]
fn a_long_chain_of_nodes_is_one_program() {
    let mut g = Nodes::default();
    let (x, one) = (g.input(I32), g.int(1));
    let last = (0..20_000).fold(x, |y, _| g.op("AddV2", &[y, one]));
    let model = g.load();
    assert_eq!(model.fetch(&[(x, int(0))], last), int(20_000));
    assert_eq!(model.programs().len(), 1);
}

#[test]
fn heavy_work_beside_strings_is_compiled() {
    let mut g = Nodes::default();
    let (word, yes, x) = (g.input(DType::String), g.constant(text("yes")), g.input(F32));
    let is_yes = g.op("Equal", &[word, yes]);
    let product = g.op("MatMul", &[x, x]);
    let y = g.op("SelectV2", &[is_yes, product, x]);
    let model = g.load();
    assert_eq!(model.fetch(&[(word, text("no")), (x, ones(&[32, 32]))], y), ones(&[32, 32]));
    assert_eq!(model.programs_with(|op| matches!(op, Op::Dot)), 1);
    assert_eq!(model.programs_with(|op| matches!(op, Op::Compare(_))), 0);
}

#[test]
fn weights_stay_constants_after_a_host_op() {
    let mut g = Nodes::default();
    let (weights, value, word) = (g.variable(F32), g.input(F32), g.input(DType::String));
    let restore = g.op("AssignVariableOp", &[weights, value]);
    let (read, number) = (g.read(weights, F32), g.op("StringToNumber", &[word]));
    let y = g.op("Mul", &[read, number]);
    let model = g.load();
    model.run(&[(value, ones(&[100]))], &[], &[restore]).unwrap();
    assert_eq!(model.fetch(&[(word, text("2"))], y), Tensor::vector(vec![2f32; 100]));
    assert_eq!(
        model.programs().iter().map(|program| program.computation.parameters().len()).collect::<Vec<_>>(),
        [1]
    );
}

#[test]
fn a_join_holds_back_no_work() {
    let mut g = Nodes::default();
    let (word, x) = (g.input(DType::String), g.constant(ones(&[16, 16])));
    let (product, number) = (g.op("MatMul", &[x, x]), g.op("StringToNumber", &[word]));
    let (scaled, join) = (g.op("Mul", &[product, number]), g.op("NoOp", &[]));
    g.after(join, product);
    g.after(join, number);
    let y = g.op("Identity", &[scaled]);
    g.after(y, join);
    let model = g.load();
    assert_eq!(model.fetch(&[(word, text("0.0625"))], y), ones(&[16, 16]));
    assert_eq!(model.programs().len(), 1);
}

#[test]
fn repeated_nodes_run_once_but_not_those_with_state() {
    let mut g = Nodes::default();
    let x = g.input(I32);
    let [first, again, other] = [7, 7, 8].map(|factor| g.with_int("Mul", x, factor));
    let shape = g.constant(ints([16]));
    let noise = [(); 2].map(|()| g.op_with("RandomUniform", &[shape], attrs!(dtype = F32)));
    let model = g.load();
    assert_eq!(model.run(&[(x, int(2))], &[first, again, other], &[]).unwrap(), [14, 14, 16].map(int));
    assert_eq!(model.programs()[0].computation.results().len(), 2);
    let noise = model.run(&[], &noise, &[]).unwrap();
    assert_ne!(noise[0], noise[1]);
}
