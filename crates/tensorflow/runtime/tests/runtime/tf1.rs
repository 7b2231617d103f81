//! `Switch`, `Merge` and frames, put together as TensorFlow's Python API does.

use tensorkiln_graph::Port;

use crate::attrs;
use crate::builder::*;

fn cond(
    g: &mut Nodes,
    predicate: Port,
    x: Port,
    then: impl FnOnce(&mut Nodes, Port) -> Port,
    otherwise: impl FnOnce(&mut Nodes, Port) -> Port,
) -> Port {
    let switch = g.op("Switch", &[x, predicate]);
    let sides = [otherwise(g, switch), then(g, second(switch))];
    g.op("Merge", &sides)
}

/// Inside a frame a constant needs an edge from something in it.
fn int_beside(g: &mut Nodes, value: i32, pivot: Port) -> Port {
    let (constant, pivot) = (g.int(value), g.op("Identity", &[pivot]));
    g.after(constant, pivot)
}

/// Runs `body` on a counter and `x`, while the counter is below `limit`.
pub fn while_loop(
    g: &mut Nodes,
    frame: &str,
    limit: Port,
    x: Port,
    body: impl FnOnce(&mut Nodes, Port, Port) -> Port,
) -> Port {
    let zero = int_beside(g, 0, limit);
    let merges = [zero, x].map(|first| {
        let enter = g.op_with("Enter", &[first], attrs!(frame_name = frame));
        g.op("Merge", &[enter, enter])
    });
    let limit = g.op_with("Enter", &[limit], attrs!(frame_name = frame, is_constant = true));
    let is_below = g.op("Less", &[merges[0], limit]);
    let predicate = g.op("LoopCond", &[is_below]);
    let [counter, x] = merges.map(|merge| g.op("Switch", &[merge, predicate]));
    let one = int_beside(g, 1, second(counter));
    let next = [g.op("AddV2", &[second(counter), one]), body(g, second(counter), second(x))];
    for (merge, next) in merges.into_iter().zip(next) {
        let next = g.op("NextIteration", &[next]);
        g.rewire(merge, 1, next);
    }
    g.op("Exit", &[x])
}

/// Starting from 1, for each `i` below `limit`: if `i` is odd, adds every `j` below `i`, and otherwise doubles.
fn nested(g: &mut Nodes, limit: Port) -> Port {
    let one = g.int(1);
    while_loop(g, "outer", limit, one, |g, i, x| {
        let one = int_beside(g, 1, i);
        let bit = g.op("BitwiseAnd", &[i, one]);
        let is_odd = g.op("Equal", &[bit, one]);
        let add_all = |g: &mut Nodes, x| {
            let i = second(g.op("Switch", &[i, is_odd]));
            while_loop(g, "inner", i, x, |g, j, x| g.op("AddV2", &[x, j]))
        };
        cond(g, is_odd, x, add_all, |g, x| g.op("AddV2", &[x, x]))
    })
}

const NESTED: [(i32, i32); 3] = [(0, 1), (4, 7), (6, 24)];

#[test]
fn nested_loops_and_branches_become_one_program() {
    let mut g = Nodes::default();
    let limit = g.input(I32);
    let y = nested(&mut g, limit);
    let model = g.load();
    for (count, expected) in NESTED {
        assert_eq!(model.fetch(&[(limit, int(count))], y), int(expected));
    }
    assert_eq!((model.programs().len(), model.compiled_loops()), (1, 1));
}

#[test]
fn a_graph_that_resists_runs_on_the_dataflow_executor() {
    let mut g = Nodes::default();
    let (limit, p, q) = (g.input(I32), g.input(BOOL), g.input(BOOL));
    let y = nested(&mut g, limit);
    // The sides of this merge depend on different predicates.
    let sides = [second(g.op("Switch", &[y, p])), second(g.op("Switch", &[limit, q]))];
    let merged = g.op("Merge", &sides);
    let model = g.load();
    let feeds = |count, first, other| [(limit, int(count)), (p, flag(first)), (q, flag(other))];
    for (count, expected) in NESTED {
        assert_eq!(model.fetch(&feeds(count, true, false), merged), int(expected));
    }
    assert_eq!(model.run(&feeds(4, false, true), &[merged, second(merged)], &[]).unwrap(), [int(4), int(1)]);
    assert!(model.error(&feeds(4, false, false), merged).starts_with("the result has no value"));
    assert_eq!(model.compiled_loops(), 0);
}

#[test]
fn a_value_may_pass_between_branches_on_one_predicate() {
    let mut g = Nodes::default();
    let (predicate, x) = (g.input(BOOL), g.input(I32));
    let mut square = x;
    let forward = |g: &mut Nodes, x| {
        square = g.op("Square", &[x]);
        g.op("Neg", &[square])
    };
    let y = cond(&mut g, predicate, x, forward, |_, x| x);
    let between = g.with_int("Mul", y, 3);
    let z = cond(&mut g, predicate, between, |g, y| g.op("AddV2", &[y, square]), |_, y| y);
    let model = g.load();
    let run = |taken| model.fetch(&[(predicate, flag(taken)), (x, ints([2, 3]))], z);
    assert_eq!([true, false].map(run), [ints([-8, -18]), ints([6, 9])]);
    assert_eq!((model.programs().len(), model.compiled_branches()), (1, 1));
}

#[test]
fn a_call_on_the_side_not_taken_has_no_effect() {
    let mut g = Nodes::default();
    let fail = g.function("fail", &[I32], |g, _| {
        let never = g.constant(flag(false));
        g.op("Assert", &[never, never]);
        vec![g.int(1)]
    });
    let (predicate, x) = (g.input(BOOL), g.int(5));
    let y = cond(&mut g, predicate, x, |g, x| g.call(&fail, &[x], &[I32]), |_, x| x);
    let model = g.load();
    assert_eq!(model.fetch(&[(predicate, flag(false))], y), int(5));
    assert!(model.error(&[(predicate, flag(true))], y).starts_with("assertion failed"));
}

#[test]
fn a_tensor_array_that_a_frame_fills_is_compiled() {
    let mut g = Nodes::default();
    let limit = g.int(3);
    let array = g.op_with("TensorArrayV3", &[limit], attrs!(dtype = I32));
    let flow = while_loop(&mut g, "fill", limit, second(array), |g, i, flow| {
        let (array, square) = (
            g.op_with("Enter", &[array], attrs!(frame_name = "fill", is_constant = true)),
            g.op("Square", &[i]),
        );
        g.op("TensorArrayWriteV3", &[array, i, square, flow])
    });
    let indices = g.constant(ints(0..3));
    let squares = g.op_with("TensorArrayGatherV3", &[array, indices, flow], attrs!(dtype = I32));
    let model = g.load();
    assert_eq!(model.fetch(&[], squares), ints([0, 1, 4]));
    assert_eq!((model.programs().len(), model.compiled_loops()), (1, 1));
}

#[test]
fn a_predicate_is_recognised_through_identities_and_switches() {
    let mut g = Nodes::default();
    let (p, q, x) = (g.input(BOOL), g.input(BOOL), g.input(I32));
    let inner = |g: &mut Nodes, x| {
        let q = second(g.op("Switch", &[q, p]));
        let (alias, pivot) = (g.op("Identity", &[q]), second(g.op("Switch", &[q, q])));
        let add_ten = |g: &mut Nodes, x| {
            let ten = int_beside(g, 10, pivot);
            g.op("AddV2", &[x, ten])
        };
        // Here `p` is known to hold.
        let again = |g: &mut Nodes, x| cond(g, p, x, |g, x| g.op("Neg", &[x]), |_, x| x);
        cond(g, alias, x, add_ten, again)
    };
    let y = cond(&mut g, p, x, inner, |_, x| x);
    let model = g.load();
    let run = |(first, other)| model.fetch(&[(p, flag(first)), (q, flag(other)), (x, int(1))], y);
    assert_eq!([(true, true), (true, false), (false, true)].map(run), [11, -1, 1].map(int));
    assert_eq!((model.programs().len(), model.compiled_branches()), (1, 1));
}

#[test]
fn a_control_trigger_fires_even_after_the_side_not_taken() {
    let mut g = Nodes::default();
    let (predicate, x) = (g.input(BOOL), g.input(I32));
    let switch = g.op("Switch", &[x, predicate]);
    let side = g.op("Identity", &[second(switch)]);
    let [triggered, joined] = ["ControlTrigger", "NoOp"].map(|op| {
        let (join, y) = (g.op(op, &[]), g.op("Neg", &[x]));
        g.after(join, side);
        g.after(y, join)
    });
    let model = g.load();
    let feeds = |taken| [(predicate, flag(taken)), (x, int(3))];
    assert_eq!([true, false].map(|taken| model.fetch(&feeds(taken), triggered)), [-3, -3].map(int));
    assert!(model.error(&feeds(false), joined).starts_with("the result has no value"));
}
