use tk_graph::{PartialShape, Port};
use tk_tensor::Tensor;

use crate::attrs;
use crate::builder::*;

/// A list op on integers whose last input is an unknown element shape.
fn unshaped(g: &mut Nodes, op: &str, inputs: &[Port]) -> Port {
    let unknown = g.int(-1);
    g.op_with(op, &[inputs, &[unknown]].concat(), attrs!(element_dtype = I32))
}

fn new_list(g: &mut Nodes, op: &str, size: Port) -> Port {
    let unknown = g.int(-1);
    g.op_with(op, &[unknown, size], attrs!(element_dtype = I32))
}

/// A list of `step(x[i])` for each `i` below `count`.
fn map(g: &mut Nodes, x: Port, count: Port, step: impl FnOnce(&mut Nodes, Port) -> Port) -> Port {
    let (source, target) =
        (unshaped(g, "TensorListFromTensor", &[x]), new_list(g, "TensorListReserve", count));
    g.repeat(count, &[target, source], |g, index, lists| {
        let item = unshaped(g, "TensorListGetItem", &[lists[1], index]);
        let mapped = step(g, item);
        vec![g.op("TensorListSetItem", &[lists[0], index, mapped]), lists[1]]
    })[0]
}

#[test]
fn a_list_gets_its_shape_from_the_first_write_in_a_compiled_loop() {
    let mut g = Nodes::default();
    let (x, count) = (g.input(I32), g.input(I32));
    let squares = map(&mut g, x, count, |g, item| g.op("Square", &[item]));
    let stacked = unshaped(&mut g, "TensorListStack", &[squares]);
    let model = g.load();
    assert_eq!(model.fetch(&[(x, ints([1, 2, 3])), (count, int(3))], stacked), ints([1, 4, 9]));
    assert_eq!((model.programs().len(), model.compiled_loops()), (1, 1));
    assert!(
        model
            .error(&[(x, ints([1, 2, 3])), (count, int(4))], stacked)
            .starts_with("index 3 is outside a list of 3 items")
    );
}

#[test]
fn items_may_differ_in_shape() {
    let mut g = Nodes::default();
    let (x, count) = (g.input(I32), g.int(3));
    let ranges = map(&mut g, x, count, |g, limit| {
        let (zero, one) = (g.int(0), g.int(1));
        g.op("Range", &[zero, limit, one])
    });
    let joined = g.op_with("TensorListConcat", &[ranges], attrs!(element_dtype = I32));
    let stacked = unshaped(&mut g, "TensorListStack", &[ranges]);
    let (model, feeds) = (g.load(), [(x, ints([2, 0, 3]))]);
    assert_eq!(
        model.run(&feeds, &[joined, second(joined)], &[]).unwrap(),
        [ints([0, 1, 0, 1, 2]), Tensor::vector(vec![2i64, 0, 3])]
    );
    assert!(model.error(&feeds, stacked).starts_with("items have the different shapes [2] and [0]"));
}

#[test]
fn a_list_that_grew_on_the_host_enters_a_compiled_loop() {
    let mut g = Nodes::default();
    let (count, unbounded, zero) = (g.input(I32), g.int(-1), g.int(0));
    let empty = new_list(&mut g, "EmptyTensorList", unbounded);
    let grown =
        g.repeat(count, &[empty], |g, index, list| vec![g.op("TensorListPushBack", &[list[0], index])])[0];
    let sum = g.repeat(count, &[zero, grown], |g, index, state| {
        let item = unshaped(g, "TensorListGetItem", &[state[1], index]);
        vec![g.op("AddV2", &[state[0], item]), state[1]]
    })[0];
    let model = g.load();
    assert_eq!([40, 5].map(|len| model.fetch(&[(count, int(len))], sum)), [780, 10].map(int));
    assert_eq!(model.compiled_loops(), 2);
}

#[test]
fn changing_a_list_leaves_its_other_holders_unchanged() {
    let mut g = Nodes::default();
    let (x, size, zero) = (g.input(I32), g.int(3), g.int(0));
    let list = unshaped(&mut g, "TensorListFromTensor", &[x]);
    let resized = g.op("TensorListResize", &[list, size]);
    let changed = g.op("TensorListSetItem", &[resized, zero, size]);
    let stacks = [changed, resized].map(|list| unshaped(&mut g, "TensorListStack", &[list]));
    assert_eq!(g.load().run(&[(x, ints([7, 8]))], &stacks, &[]).unwrap(), [ints([3, 8, 0]), ints([7, 8, 0])]);
}

#[test]
fn an_optional_passes_through_a_branch() {
    let mut g = Nodes::default();
    let (predicate, x) = (g.input(BOOL), g.int(5));
    let some = g.op("OptionalFromValue", &[x]);
    let either = g.branch(predicate, some, |_, some| some, |g, _| g.op("OptionalNone", &[]));
    let value = g.op_with(
        "OptionalGetValue",
        &[either],
        attrs!(output_types = vec![I32], output_shapes = vec![PartialShape::UNKNOWN]),
    );
    let model = g.load();
    assert_eq!(model.fetch(&[(predicate, flag(true))], value), int(5));
    assert!(model.error(&[(predicate, flag(false))], value).starts_with("the optional has no value"));
}

#[test]
fn tensor_arrays_behave_alike_compiled_and_on_the_host() {
    for may_grow in [false, true] {
        let mut g = Nodes::default();
        let (size, index, value) = (g.int(2), g.input(I32), g.int(9));
        let array = g.op_with("TensorArrayV3", &[size], attrs!(dtype = I32, dynamic_size = may_grow));
        let zero = g.int(0);
        let flow = g.op("TensorArrayWriteV3", &[array, zero, value, second(array)]);
        let flow = g.op("TensorArrayWriteV3", &[array, index, size, flow]);
        let indices = g.constant(ints([1, 0]));
        let gathered = g.op_with("TensorArrayGatherV3", &[array, indices, flow], attrs!(dtype = I32));
        let again = g.op_with("TensorArrayReadV3", &[array, zero, flow], attrs!(dtype = I32));
        g.after(again, gathered);
        let model = g.load();
        assert_eq!(model.fetch(&[(index, int(1))], gathered), ints([2, 9]));
        assert_eq!(model.programs().len(), usize::from(!may_grow));
        assert!(model.error(&[(index, int(0))], gathered).contains("been written"));
        assert!(model.error(&[(index, int(1))], again).contains("cleared"));
    }
}

#[test]
fn stacks_behave_alike_compiled_and_on_the_host() {
    for max_size in [4, -1] {
        let mut g = Nodes::default();
        let (size, count, zero) = (g.int(max_size), g.input(I32), g.int(0));
        let stack = g.op_with("StackV2", &[size], attrs!(elem_type = I32));
        let filled = g.repeat(count, &[stack], |g, index, stack| {
            g.op("StackPushV2", &[stack[0], index]);
            stack.to_vec()
        });
        let digits = g.repeat(count, &[zero, filled[0]], |g, _, state| {
            let (shifted, digit) = (
                g.with_int("Mul", state[0], 10),
                g.op_with("StackPopV2", &state[1..], attrs!(elem_type = I32)),
            );
            vec![g.op("AddV2", &[shifted, digit]), state[1]]
        });
        let model = g.load();
        assert_eq!(model.fetch(&[(count, int(4))], digits[0]), int(3210));
        assert_eq!(model.compiled_loops(), usize::from(max_size > 0));
        assert_eq!(model.run(&[(count, int(5))], &digits[..1], &[]).is_err(), max_size > 0);
    }
}
