use tensorkiln_graph::{DataType, PartialShape, Port};
use tensorkiln_hlo::Op;
use tensorkiln_limits::Budget;

use crate::attrs;
use crate::builder::*;

struct Counter {
    model: Model,
    x: Port,
    assign: Port,
    add: Port,
    read: Port,
    /// The value times `x`.
    scaled: Port,
}

fn counter() -> Counter {
    let mut g = Nodes::default();
    let (variable, x) = (g.variable(I32), g.input(I32));
    let [assign, add] = ["AssignVariableOp", "AssignAddVariableOp"].map(|op| g.op(op, &[variable, x]));
    let read = g.read(variable, I32);
    let scaled = g.op("Mul", &[read, x]);
    Counter { model: g.load(), x, assign, add, read, scaled }
}

#[test]
fn restoring_neither_copies_nor_compiles() {
    let Counter { model, x, assign, read, .. } = counter();
    assert!(model.error(&[], read).starts_with("variable \"n0\" is not initialised"));
    let value = ints(0..100);
    model.run(&[(x, value.clone())], &[], &[assign]).unwrap();
    assert_eq!(model.fetch(&[], read).as_ptr(), value.as_ptr());
    assert!(model.programs().is_empty());
}

#[test]
fn a_variable_is_a_constant_until_it_is_written_and_then_a_parameter_for_good() {
    let Counter { model, x, assign, add, scaled, .. } = counter();
    model.run(&[(x, int(2))], &[], &[assign]).unwrap();
    for expected in [20, 30, 40] {
        assert_eq!(model.fetch(&[(x, int(10))], scaled), int(expected));
        model.run(&[(x, int(1))], &[], &[add]).unwrap();
        // A light program for a new key is interpreted twice before it is compiled.
        (0..2).for_each(|_| drop(model.fetch(&[(x, int(10))], scaled)));
    }
    let summary =
        |program: &tensorkiln_hlo::Program| (program.computation.parameters().len(), program.aliases.len());
    assert_eq!(model.programs().iter().map(summary).collect::<Vec<_>>(), [(1, 0), (2, 1), (2, 0)]);
}

#[test]
fn a_value_that_was_read_never_changes() {
    let mut g = Nodes::default();
    let (variable, x) = (g.variable(I32), g.input(I32));
    let [assign, add] = ["AssignVariableOp", "AssignAddVariableOp"].map(|op| g.op(op, &[variable, x]));
    let [before, after] = [(); 2].map(|()| g.read(variable, I32));
    g.after(add, before);
    g.after(after, add);
    let model = g.load();
    model.run(&[(x, int(1))], &[], &[assign]).unwrap();
    let reads = [(); 2].map(|()| model.run(&[(x, int(1))], &[before, after], &[]).unwrap());
    assert_eq!(reads, [[int(1), int(2)], [int(2), int(3)]]);
}

#[test]
fn a_variable_may_change_its_shape() {
    let Counter { model, x, assign, scaled, .. } = counter();
    for len in [1, 2, 3, 2] {
        model.run(&[(x, ints(0..len))], &[], &[assign]).unwrap();
        assert_eq!(model.fetch(&[(x, int(1))], scaled), ints(0..len));
    }
}

#[test]
fn concurrent_updates_lose_nothing() {
    let Counter { model, x, assign, add, read, .. } = counter();
    model.run(&[(x, int(0))], &[], &[assign]).unwrap();
    std::thread::scope(|threads| {
        for _ in 0..4 {
            threads.spawn(|| (0..200).for_each(|_| drop(model.run(&[(x, int(1))], &[], &[add]).unwrap())));
        }
    });
    assert_eq!(model.fetch(&[], read), int(800));
}

#[test]
fn a_compiled_loop_sees_its_own_writes() {
    let mut g = Nodes::default();
    let (variable, one, limit) = (g.variable(I32), g.int(1), g.input(I32));
    let assign = g.op("AssignVariableOp", &[variable, one]);
    let looped = g.repeat(limit, &[variable], |g, _, state| {
        let value = g.read(state[0], I32);
        g.op("AssignAddVariableOp", &[state[0], value]);
        state.to_vec()
    });
    let read = g.read(looped[0], I32);
    let model = g.load();
    model.run(&[], &[], &[assign]).unwrap();
    assert_eq!([3, 0, 2].map(|count| model.fetch(&[(limit, int(count))], read)), [8, 8, 32].map(int));
    assert_eq!(model.compiled_loops(), 1);
}

#[test]
fn a_compiled_branch_writes_only_when_taken() {
    let mut g = Nodes::default();
    let (variable, one, predicate) = (g.variable(I32), g.int(1), g.input(BOOL));
    let assign = g.op("AssignVariableOp", &[variable, one]);
    assert_eq!(g.type_of(variable), DataType::Resource);
    let increment = |g: &mut Nodes, variable| {
        g.with_int("AssignAddVariableOp", variable, 1);
        variable
    };
    let branched = g.branch(predicate, variable, increment, |_, variable| variable);
    let read = g.read(branched, I32);
    let model = g.load();
    model.run(&[], &[], &[assign]).unwrap();
    assert_eq!(
        [true, false, true].map(|taken| model.fetch(&[(predicate, flag(taken))], read)),
        [2, 2, 3].map(int)
    );
    assert_eq!(model.programs_with(|op| matches!(op, Op::Case { .. })), 1);
}

#[test]
fn a_reference_is_read_where_a_value_is_needed() {
    let mut g = Nodes::default();
    let variable = g.op_with("VariableV2", &[], attrs!(dtype = I32, shape = PartialShape::known(&[])));
    let x = g.input(I32);
    let assigned = g.op("Assign", &[variable, x]);
    let added = g.with_int("AssignAdd", assigned, 5);
    let negated = g.op("Neg", &[added]);
    let model = g.load();
    assert!(
        model
            .error(&[(x, ints([1, 2]))], negated)
            .starts_with("variable \"n0\" is [], and cannot be given i32[2]")
    );
    assert_eq!(model.fetch(&[(x, int(1))], negated), int(-6));
    assert_eq!(model.fetch(&[], variable), int(6));
}

#[test]
fn a_variable_tells_whether_it_is_initialised_and_its_shape() {
    let mut g = Nodes::default();
    let (variable, x) = (g.variable(I32), g.input(I32));
    let assign = g.op("AssignVariableOp", &[variable, x]);
    let [is_set, shape] = ["VarIsInitializedOp", "VariableShape"].map(|op| g.op(op, &[variable]));
    let model = g.load();
    assert_eq!(model.fetch(&[], is_set), flag(false));
    for len in [3, 5] {
        model.run(&[(x, ints(0..len))], &[], &[assign]).unwrap();
        assert_eq!(model.run(&[], &[is_set, shape], &[]).unwrap(), [flag(true), ints([len])]);
    }
}

#[test]
fn subtractions_from_a_variable_accumulate() {
    let mut g = Nodes::default();
    let (variable, x) = (g.variable(I32), g.input(I32));
    let [assign, subtract] = ["AssignVariableOp", "AssignSubVariableOp"].map(|op| g.op(op, &[variable, x]));
    let read = g.read(variable, I32);
    g.after(read, subtract);
    let model = g.load();
    model.run(&[(x, ints([10, 20]))], &[], &[assign]).unwrap();
    assert_eq!([(); 2].map(|()| model.fetch(&[(x, ints([1, 15]))], read)), [ints([9, 5]), ints([8, -10])]);
}

#[test]
fn a_call_holds_state_if_any_of_its_branches_writes() {
    let mut g = Nodes::default();
    let (predicate, x, variable) = (g.input(BOOL), g.input(I32), g.variable(I32));
    let read = g.read(variable, I32);
    let shuffled = g.op("RandomShuffle", &[x]);
    let add = g.op("AssignAddVariableOp", &[variable, x]);
    let writing = |g: &mut Nodes, x| {
        let variable = g.variable(I32);
        let (assign, y) = (g.op("AssignVariableOp", &[variable, x]), g.op("Identity", &[x]));
        g.after(y, assign)
    };
    let in_branch = g.branch(predicate, x, |_, x| x, writing);
    let in_loop = g.repeat(x, &[x], |g, _, state| vec![writing(g, state[0])])[0];
    let plain_loop = g.repeat(x, &[x], |g, _, state| vec![g.op("Neg", state)])[0];
    let (model, feeds) = (g.load(), [name(predicate), name(x)]);
    let holds_state = |target| {
        let call = model.session.prepare(&[&feeds[0], &feeds[1]], &[], &[&name(target)], Budget::UNLIMITED);
        call.unwrap().holds_state()
    };
    assert_eq!([read, shuffled, plain_loop].map(holds_state), [false; 3]);
    assert_eq!([add, in_branch, in_loop].map(holds_state), [true; 3]);
}
