//! Only a lowering that declines cuts its cluster.

use tensorkiln_graph::{DataType, Port};
use tensorkiln_runtime::SessionOptions;

use crate::attrs;
use crate::builder::*;

fn list_of(g: &mut Nodes, x: Port) -> Port {
    let unknown = g.int(-1);
    g.op("TensorListFromTensor", &[x, unknown])
}

fn item(g: &mut Nodes, list: Port, index: Port) -> Port {
    let unknown = g.int(-1);
    g.op_with("TensorListGetItem", &[list, index, unknown], attrs!(element_dtype = I32))
}

/// In strict mode a cut is refused, with its reason.
fn strict(g: Nodes) -> Model {
    g.load_with(SessionOptions { is_strict: true, ..SessionOptions::default() })
}

#[test]
fn an_error_beside_a_list_is_reported_and_cuts_nothing() {
    let mut g = Nodes::default();
    let (x, index) = (g.input(I32), g.input(I32));
    let list = list_of(&mut g, x);
    let y = item(&mut g, list, index);
    let error = strict(g).error(&[(x, ints([1, 2])), (index, ints([0, 1]))], y);
    assert!(error.starts_with("`index` must have rank 0"), "{error}");
}

#[test]
fn a_list_s_lowering_says_why_it_declines() {
    let mut g = Nodes::default();
    let (x, index) = (g.input(I32), g.int(2));
    let list = list_of(&mut g, x);
    let y = item(&mut g, list, index);
    let error = strict(g).error(&[(x, ints([1, 2]))], y);
    assert!(error.ends_with("(TensorListGetItem): an index is out of range"), "{error}");
}

#[test]
fn an_op_on_tensors_leaves_lists_and_optionals_to_the_host() {
    let mut g = Nodes::default();
    let (x, index) = (g.input(I32), g.int(1));
    let list = list_of(&mut g, x);
    let lists = g.op("AddN", &[list, list]);
    let from_list = item(&mut g, lists, index);
    let optional = g.op("OptionalFromValue", &[x]);
    let optionals = g.op("AddN", &[optional, optional]);
    let shapes = vec![tensorkiln_graph::PartialShape::UNKNOWN];
    let types: Vec<DataType> = vec![I32];
    let from_optional =
        g.op_with("OptionalGetValue", &[optionals], attrs!(output_types = types, output_shapes = shapes));
    let sums = g.load().run(&[(x, ints([1, 2]))], &[from_list, from_optional], &[]).unwrap();
    assert_eq!(sums, [int(4), ints([2, 4])]);
}

#[test]
fn an_empty_list_is_not_read_in_compiled_code() {
    let mut g = Nodes::default();
    let (len, index, scalar) = (g.int(0), g.input(I32), g.constant(ints([])));
    let list = g.op_with("TensorListReserve", &[scalar, len], attrs!(element_dtype = I32));
    let y = item(&mut g, list, index);
    let error = g.load().error(&[(index, int(0))], y);
    assert!(error.starts_with("index 0 is outside a list of 0 items"), "{error}");
}

#[test]
fn branches_that_give_a_variable_different_shapes_run_singly() {
    let mut g = Nodes::default();
    let (predicate, x) = (g.input(BOOL), g.input(I32));
    let variable = g.op_with(
        "VarHandleOp",
        &[],
        attrs!(dtype = I32, shape = tensorkiln_graph::PartialShape::UNKNOWN, shared_name = "v"),
    );
    let start = g.op("AssignVariableOp", &[variable, x]);
    let grow = |g: &mut Nodes, variable| {
        let longer = g.constant(ints([7, 8, 9]));
        let (assign, same) = (g.op("AssignVariableOp", &[variable, longer]), g.op("Identity", &[variable]));
        g.after(same, assign)
    };
    let chosen = g.branch(predicate, variable, grow, |_, variable| variable);
    let y = g.read(chosen, I32);
    let model = g.load();
    model.run(&[(x, ints([1]))], &[], &[start]).unwrap();
    assert_eq!(
        [false, true].map(|taken| model.fetch(&[(predicate, flag(taken))], y)),
        [ints([1]), ints([7, 8, 9])]
    );
}
