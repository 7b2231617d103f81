use tensorkiln_graph::{PartialShape, Port};
use tensorkiln_tensor::Tensor;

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

/// A list of the rows of `[[1, 2], [3, 4], [5, 6]]`, given `1..=6` for `x`. Only the host can resize a list.
fn three_pairs(g: &mut Nodes, x: Port, is_on_host: bool) -> Port {
    let (shape, lengths) = (g.constant(ints([2])), g.constant(Tensor::vector(vec![2i64; 3])));
    let list = g.op("TensorListSplit", &[x, shape, lengths]);
    if is_on_host { g.with_int("TensorListResize", list, 3) } else { list }
}

#[test]
fn a_split_list_is_measured_gathered_popped_and_joined() {
    for is_on_host in [false, true] {
        let mut g = Nodes::default();
        let (x, indices, unknown) = (g.input(I32), g.input(I32), g.int(-1));
        let list = three_pairs(&mut g, x, is_on_host);
        let length = g.op("TensorListLength", &[list]);
        let shape = g.op_with("TensorListElementShape", &[list], attrs!(shape_type = I32));
        let gathered = unshaped(&mut g, "TensorListGather", &[list, indices]);
        let popped = unshaped(&mut g, "TensorListPopBack", &[list]);
        let no_dims = g.constant(Tensor::vector(Vec::<i64>::new()));
        let joined =
            g.op_with("TensorListConcatV2", &[popped, unknown, no_dims], attrs!(element_dtype = I32));
        let fetches = [length, shape, gathered, second(popped), joined, second(joined)];
        assert_eq!(
            g.load().run(&[(x, ints(1..=6)), (indices, ints([2, 0]))], &fetches, &[]).unwrap(),
            [
                int(3),
                ints([2]),
                Tensor::from_vec(&[2, 2], vec![5, 6, 1, 2]).unwrap(),
                ints([5, 6]),
                ints(1..=4),
                Tensor::vector(vec![2i64, 2])
            ]
        );
    }
}

#[test]
fn a_tensor_array_is_split_measured_and_joined() {
    for may_grow in [false, true] {
        let mut g = Nodes::default();
        let (x, size, one) = (g.input(I32), g.int(3), g.int(1));
        let attrs = attrs!(dtype = I32, dynamic_size = may_grow, clear_after_read = false);
        let array = g.op_with("TensorArrayV3", &[size], attrs);
        let lengths = g.constant(Tensor::vector(vec![2i64; 3]));
        let flow = g.op("TensorArraySplitV3", &[array, x, lengths, second(array)]);
        let len = g.op("TensorArraySizeV3", &[array, flow]);
        let middle = g.op_with("TensorArrayReadV3", &[array, one, flow], attrs!(dtype = I32));
        let joined = g.op_with("TensorArrayConcatV3", &[array, flow], attrs!(dtype = I32));
        let model = g.load();
        assert_eq!(
            model.run(&[(x, ints(1..=6))], &[len, middle, joined, second(joined)], &[]).unwrap(),
            [int(3), ints([3, 4]), ints(1..=6), Tensor::vector(vec![2i64; 3])]
        );
        assert_eq!(model.programs().len(), usize::from(!may_grow));
    }
}

#[test]
fn a_tensor_array_s_gradient_adds_up_what_is_scattered_into_it() {
    for may_grow in [false, true] {
        let mut g = Nodes::default();
        let (x, size) = (g.input(I32), g.int(3));
        let (in_order, rotated) = (g.constant(ints(0..3)), g.constant(ints([1, 2, 0])));
        let array = g.op_with("TensorArrayV3", &[size], attrs!(dtype = I32, dynamic_size = may_grow));
        let flow = g.op("TensorArrayScatterV3", &[array, rotated, x, second(array)]);
        let gradient = g.op_with("TensorArrayGradV3", &[array, flow], attrs!(source = "loss"));
        let flow = g.op("TensorArrayScatterV3", &[gradient, rotated, x, second(gradient)]);
        let flow = g.op("TensorArrayScatterV3", &[gradient, in_order, x, flow]);
        let items = [array, gradient]
            .map(|handle| g.op_with("TensorArrayGatherV3", &[handle, in_order, flow], attrs!(dtype = I32)));
        let model = g.load();
        assert_eq!(
            model.run(&[(x, ints([1, 10, 100]))], &items, &[]).unwrap(),
            [ints([100, 1, 10]), ints([101, 11, 110])]
        );
        assert_eq!(model.programs().len(), usize::from(!may_grow));
    }
}

/// `put` stores `x`, and both `taken` and `late` get it back, but `late` waits for `close`.
fn assert_closes(mut g: Nodes, x: Port, [put, taken, close, late]: [Port; 4]) {
    g.after(taken, put);
    g.after(close, put);
    g.after(late, close);
    let (model, feeds) = (g.load(), [(x, int(7))]);
    assert_eq!(model.fetch(&feeds, taken), int(7));
    model.run(&feeds, &[], &[close]).unwrap();
    let error = model.error(&feeds, late);
    assert!(error.contains("closed"), "{error}");
}

#[test]
fn a_closed_tensor_array_cannot_be_read() {
    let mut g = Nodes::default();
    let (x, zero, one) = (g.input(I32), g.int(0), g.int(1));
    let array = g.op_with("TensorArrayV3", &[one], attrs!(dtype = I32));
    let flow = g.op("TensorArrayWriteV3", &[array, zero, x, second(array)]);
    let [read, late] =
        [(); 2].map(|()| g.op_with("TensorArrayReadV3", &[array, zero, flow], attrs!(dtype = I32)));
    let close = g.op("TensorArrayCloseV3", &[array]);
    assert_closes(g, x, [flow, read, close, late]);
}

#[test]
fn a_closed_stack_cannot_be_popped() {
    let mut g = Nodes::default();
    let (x, one) = (g.input(I32), g.int(1));
    let stack = g.op_with("StackV2", &[one], attrs!(elem_type = I32));
    let push = g.op("StackPushV2", &[stack, x]);
    let [pop, late] = [(); 2].map(|()| g.op_with("StackPopV2", &[stack], attrs!(elem_type = I32)));
    let close = g.op("StackCloseV2", &[stack]);
    assert_closes(g, x, [push, pop, close, late]);
}
