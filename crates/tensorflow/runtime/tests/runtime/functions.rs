//! Calls, and TF2's loops and branches.

use std::sync::Arc;

use tensorkiln_error::{ErrorKind, invalid};
use tensorkiln_graph::{DataType, FuncRef, PartialShape, Port};
use tensorkiln_host::Registry;
use tensorkiln_limits::Limits;
use tensorkiln_runtime::SessionOptions;
use tensorkiln_tensor::Tensor;

use crate::attrs;
use crate::builder::*;

#[test]
fn a_control_edge_from_a_call_waits_for_its_side_effects() {
    let mut g = Nodes::default();
    let store = g.function("store", &[DataType::Resource], |g, x| {
        let word = g.constant(text("7"));
        let number = g.op("StringToNumber", &[word]);
        g.op("AssignVariableOp", &[x[0], number]);
        vec![]
    });
    let variable = g.variable(F32);
    let (read, call) = (g.read(variable, F32), g.call(&store, &[variable], &[]));
    g.after(read, call);
    assert_eq!(g.load().fetch(&[], read), Tensor::scalar(7f32));
}

#[test]
fn a_call_s_unused_output_is_not_computed() {
    let mut g = Nodes::default();
    let both = g.function("both", &[I32], |g, x| vec![g.op("Neg", x), g.with_int("FloorDiv", x[0], 0)]);
    let x = g.int(4);
    let call = g.call(&both, &[x], &[I32, I32]);
    let model = g.load();
    assert_eq!(model.fetch(&[], call), int(-4));
    assert!(model.error(&[], second(call)).contains("FloorDiv"));
}

#[test]
fn a_host_op_makes_only_the_outputs_that_are_read() {
    let mut registry = Registry::default();
    registry.add("Unique", |cx| {
        cx.set_all([cx.if_read("y", || cx.input("x"))?, cx.if_read("idx", || Err(invalid!("it was made")))?])
    });
    let mut g = Nodes::default();
    let x = g.input(I32);
    let unique = g.op("Unique", &[x]);
    let model = g.load_with(SessionOptions { host_ops: Arc::new(registry), ..SessionOptions::default() });
    assert_eq!(model.fetch(&[(x, ints([4, 5]))], unique), ints([4, 5]));
    assert!(model.error(&[(x, ints([4, 5]))], second(unique)).contains("it was made"));
}

#[test]
fn recursion_is_refused() {
    let mut g = Nodes::default();
    let again = g.function("again", &[I32], |g, x| vec![g.call(&FuncRef::new("again"), x, &[I32])]);
    let x = g.int(4);
    let call = g.call(&again, &[x], &[I32]);
    assert!(g.load().error(&[], call).starts_with("function \"again\" calls itself"));
}

fn append(g: &mut Nodes, vector: Port, scalar: Port) -> Port {
    let (axis, entry) = (g.int(0), g.with_int("ExpandDims", scalar, 0));
    let joined = g.op_with("Concat", &[axis, vector, entry], attrs!());
    g.op("Identity", &[joined])
}

#[test]
fn a_loop_whose_shapes_grow_runs_with_compiled_bodies() {
    let mut g = Nodes::default();
    let (limit, empty) = (g.input(I32), g.constant(ints([])));
    let grown = g.repeat(limit, &[empty], |g, counter, state| vec![append(g, state[0], counter)]);
    let model = g.load();
    assert_eq!(model.fetch(&[(limit, int(5))], grown[0]), ints(0..5));
    let lowerings = model.session.statistics().lowerings;
    assert_eq!(model.fetch(&[(limit, int(4))], grown[0]), ints(0..4));
    assert_eq!((model.session.statistics().lowerings, model.compiled_loops()), (lowerings, 0));
}

#[test]
fn an_invariant_is_a_constant_inside_a_compiled_loop() {
    let mut g = Nodes::default();
    let (limit, shape, x) = (g.input(I32), g.input(I32), g.constant(ints([0, 0])));
    let looped = g.repeat(limit, &[x, shape], |g, counter, state| {
        let filled = g.op("Fill", &[state[1], counter]);
        vec![g.op("AddV2", &[state[0], filled]), state[1]]
    });
    let model = g.load();
    assert_eq!(model.fetch(&[(limit, int(4)), (shape, ints([2]))], looped[0]), ints([6, 6]));
    assert_eq!(model.compiled_loops(), 1);
}

#[test]
fn an_error_in_a_body_or_a_branch_surfaces_only_if_it_runs() {
    let misshape = |g: &mut Nodes, x| {
        let shape = g.constant(ints([7]));
        g.op("Reshape", &[x, shape])
    };
    let mut g = Nodes::default();
    let (count, x) = (g.input(I32), g.constant(ints([1, 2])));
    let looped = g.repeat(count, &[x], |g, _, state| vec![misshape(g, state[0])])[0];
    let branched = g.branch(count, x, misshape, |_, x| x);
    let model = g.load();
    for fetch in [looped, branched] {
        assert_eq!(model.fetch(&[(count, int(0))], fetch), ints([1, 2]));
        assert!(model.error(&[(count, int(1))], fetch).contains("(Reshape)"));
    }
}

#[test]
fn branches_may_differ_in_shape_or_hold_host_ops() {
    let mut g = Nodes::default();
    let (predicate, x) = (g.input(BOOL), g.input(I32));
    let unique = g.branch(predicate, x, |g, x| g.op("Unique", &[x]), |_, x| x);
    let total = g.branch(predicate, x, |g, x| g.with_int("Sum", x, 0), |_, x| x);
    let model = g.load();
    let run =
        |taken| model.run(&[(predicate, flag(taken)), (x, ints([3, 3, 1]))], &[unique, total], &[]).unwrap();
    assert_eq!([false, true].map(run), [[ints([3, 3, 1]), ints([3, 3, 1])], [ints([3, 1]), int(7)]]);
}

#[test]
fn an_index_out_of_range_takes_the_last_case() {
    let mut g = Nodes::default();
    let branches: Vec<_> = (0..3)
        .map(|value| g.function(&format!("case{value}"), &[], |g, _| vec![g.int(value * 10)]))
        .collect();
    let index = g.input(I32);
    let chosen = g.op_with("Case", &[index], attrs!(branches = branches, Tout = vec![I32]));
    let model = g.load();
    assert_eq!(
        [0, 1, 2, 3, -1].map(|value| model.fetch(&[(index, int(value))], chosen)),
        [0, 10, 20, 20, 20].map(int)
    );
    assert_eq!(model.compiled_branches(), 1);
}

#[test]
fn for_counts_in_either_direction() {
    let mut g = Nodes::default();
    let body = g.function("body", &[I32, I32], |g, x| vec![append(g, x[1], x[0])]);
    let (bounds, empty) = ([(); 3].map(|()| g.input(I32)), g.constant(ints([])));
    let seen = g.op_with("For", &[&bounds[..], &[empty]].concat(), attrs!(body = body));
    let model = g.load();
    let feeds = |values: [i32; 3]| std::iter::zip(bounds, values.map(int)).collect::<Vec<_>>();
    assert_eq!(
        [[0, 5, 2], [3, 0, -1]].map(|values| model.fetch(&feeds(values), seen)),
        [ints([0, 2, 4]), ints([3, 2, 1])]
    );
    assert!(model.error(&feeds([0, 5, 0]), seen).starts_with("steps of 0 do not lead from 0 to 5"));
}

#[test]
fn the_executor_s_loops_can_be_interrupted() {
    let mut g = Nodes::default();
    let (limit, empty) = (g.int(i32::MAX), g.constant(ints([])));
    let grown = g.repeat(limit, &[empty], |g, counter, state| vec![append(g, state[0], counter)]);
    let impatient = Limits { supervisor: Some(Arc::new(|| true)), ..Limits::default() };
    assert_eq!(g.load().run_within(&impatient, &[], &grown, &[]).unwrap_err().kind(), ErrorKind::Interrupted);
}

#[test]
fn a_symbolic_gradient_follows_products_and_broadcasts() {
    let mut g = Nodes::default();
    // sum(square(x @ transpose(w) + b))
    let loss = g.function("loss", &[F32; 3], |g, x| {
        let product = g.op_with("MatMul", &x[..2], attrs!(transpose_b = true));
        let shifted = g.op("AddV2", &[product, x[2]]);
        let (squares, axes) = (g.op("Square", &[shifted]), g.constant(ints([0, 1])));
        vec![g.op("Sum", &[squares, axes])]
    });
    let matrix = |dims: [usize; 2], values: &[f32]| Tensor::from_vec(&dims, values.to_vec()).unwrap();
    let inputs = [matrix([2, 2], &[1., 2., 3., 4.]), matrix([1, 2], &[1., -2.]), ones(&[]), ones(&[])]
        .map(|x| g.constant(x));
    let node = g.op_with("SymbolicGradient", &inputs, attrs!(f = loss, Tout = vec![F32; 3])).node;
    let gradients = g.load().run(&[], &[0, 1, 2].map(|index| Port::new(node, index)), &[]).unwrap();
    assert_eq!(
        gradients,
        [matrix([2, 2], &[-4., 8., -8., 16.]), matrix([1, 2], &[-28., -40.]), Tensor::scalar(-12f32)]
    );
}

#[test]
fn every_kind_of_loop_runs_until_its_condition_fails() {
    for op in ["While", "StatelessWhile", "XlaWhile"] {
        let mut g = Nodes::default();
        let condition = g.function("is_small", &[I32], |g, x| vec![g.with_int("Less", x[0], 100)]);
        let body = g.function("triple", &[I32], |g, x| vec![g.with_int("Mul", x[0], 3)]);
        let x = g.input(I32);
        let y = g.op_with(op, &[x], attrs!(cond = condition, body = body));
        let model = g.load();
        assert_eq!([2, 100].map(|first| model.fetch(&[(x, int(first))], y)), [162, 100].map(int), "{op}");
        assert_eq!(model.compiled_loops(), 1, "{op}");
    }
}

fn negate_and_square(g: &mut Nodes) -> [FuncRef; 2] {
    ["Neg", "Square"].map(|op| g.function(&op.to_lowercase(), &[I32], |g, x| vec![g.op(op, x)]))
}

#[test]
fn every_kind_of_if_follows_its_predicate() {
    for op in ["If", "StatelessIf", "XlaIf"] {
        let mut g = Nodes::default();
        let ([negate, square], predicate, x) = (negate_and_square(&mut g), g.input(BOOL), g.int(5));
        let attrs = attrs!(then_branch = negate, else_branch = square, Tout = vec![I32]);
        let y = g.op_with(op, &[predicate, x], attrs);
        let model = g.load();
        let run = |taken| model.fetch(&[(predicate, flag(taken))], y);
        assert_eq!([true, false].map(run), [-5, 25].map(int), "{op}");
        assert_eq!(model.compiled_branches(), 1, "{op}");
    }
}

#[test]
fn a_stateless_case_follows_its_index() {
    let mut g = Nodes::default();
    let (branches, index, x) = (negate_and_square(&mut g).to_vec(), g.input(I32), g.int(5));
    let y = g.op_with("StatelessCase", &[index, x], attrs!(branches = branches, Tout = vec![I32]));
    let model = g.load();
    assert_eq!([0, 1, -1].map(|value| model.fetch(&[(index, int(value))], y)), [-5, 25, 25].map(int));
}

#[test]
fn a_stateless_call_takes_a_fed_argument() {
    let mut g = Nodes::default();
    let [_, square] = negate_and_square(&mut g);
    let x = g.op_with("_Arg", &[], attrs!(T = I32, index = 0i64));
    let y = g.op_with("PartitionedCall", &[x], attrs!(f = square, Tout = vec![I32]));
    assert_eq!(g.load().fetch(&[(x, ints([2, -3]))], y), ints([4, 9]));
}

#[test]
fn a_scalar_is_true_unless_zero_and_an_array_unless_empty() {
    let mut g = Nodes::default();
    let x = g.input(I32);
    let truth = g.op("ToBool", &[x]);
    let model = g.load();
    assert_eq!(
        [int(0), int(-2), ints([]), ints([0])].map(|value| model.fetch(&[(x, value)], truth)),
        [false, true, false, true].map(flag)
    );
}

#[test]
fn a_fake_param_stands_in_for_the_other_branch_s_result() {
    let mut g = Nodes::default();
    let (predicate, x) = (g.input(BOOL), g.input(I32));
    let fake = |g: &mut Nodes, _| {
        g.op_with("FakeParam", &[], attrs!(dtype = I32, shape = PartialShape::known(&[2])))
    };
    let y = g.branch(predicate, x, |g, x| g.op("Neg", &[x]), fake);
    let model = g.load();
    let run = |taken| model.fetch(&[(predicate, flag(taken)), (x, ints([1, 2]))], y);
    assert_eq!([true, false].map(run), [ints([-1, -2]), ints([0, 0])]);
    assert_eq!(model.compiled_branches(), 1);
}

#[test]
fn the_device_s_index_is_its_place_among_the_names_or_their_count() {
    for (names, expected) in [(vec!["GPU", "CPU", "TPU"], 1), (vec!["GPU", "TPU"], 2)] {
        let mut g = Nodes::default();
        let index = g.op_with("DeviceIndex", &[], attrs!(device_names = names));
        assert_eq!(g.load().fetch(&[], index), int(expected));
    }
}
