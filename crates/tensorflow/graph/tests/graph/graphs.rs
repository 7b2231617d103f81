use tensorkiln_error::ErrorKind;
use tensorkiln_graph::{Attrs, DataType, Graph, MetaGraph, Node, PartialShape, Port};
use tensorkiln_tensor::DType;

use crate::{assert_fails, parse};

const X: &str = "node { name: 'x' op: 'Placeholder' attr { key: 'dtype' value { type: DT_FLOAT } } }";
const FLOAT: &str = "attr { key: 'T' value { type: DT_FLOAT } }";

#[test]
fn edges_are_resolved_and_defaults_filled_in() {
    let graph = parse(&format!(
        "node {{ name: 'm' op: 'MatMul' input: ['u:1', 'x', '^u'] {FLOAT} }} {X}
         node {{ name: 'u' op: 'Unpack' input: 'x:0' {FLOAT} attr {{ key: 'num' value {{ i: 2 }} }} }}"
    ))
    .unwrap();
    let product = &graph.body[0];
    assert_eq!(product.inputs, [Port::new(2, 1), Port::new(1, 0)]);
    assert_eq!(product.control_inputs, [2]);
    assert_eq!(product.attr("transpose_a"), Ok(false));
    assert_eq!(product.validate(), Ok(()));
    assert_eq!(graph.body.port_named("u"), graph.body.port_named("u:0"));
    assert_fails(graph.body.port_named("u:2"), "has 2 outputs");
    assert_eq!(graph.body.likely_outputs(), [Port::new(0, 0)]);
}

#[test]
fn broken_edges_are_refused() {
    let with_input =
        |input: &str| parse(&format!("{X} node {{ name: 'y' op: 'Neg' input: '{input}' {FLOAT} }}"));
    assert_fails(with_input("gone"), "input \"gone\" names a node that does not exist\n  node: y (Neg)");
    assert_fails(with_input("x:1"), "has 1 outputs, so no output 1");
    assert_fails(parse(&format!("{X} {X}")), "two nodes are named \"x\"");
}

#[test]
fn an_unknown_op_loads_and_fails_when_checked() {
    let graph = parse(&format!(
        "node {{ name: 'a' op: 'Novel' }} node {{ name: 'b' op: 'Neg' input: 'a:2' {FLOAT} }}"
    ));
    let node = &graph.unwrap().body[0];
    assert_eq!(node.output_count, 3);
    assert_eq!(node.validate().unwrap_err().kind(), ErrorKind::Unsupported);
}

#[test]
fn named_arguments_span_their_lists() {
    let attrs = Attrs::new().with("N", 3).with("T", DType::F32);
    let node = Node::new("c", "ConcatV2", vec![Port::new(0, 0); 4], attrs);
    assert_eq!((node.input_range("values"), node.input_range("axis")), (Ok(0..3), Ok(3..4)));
    assert_eq!(node.input_types().unwrap()[2..], [DataType::from(DType::F32), DType::I32.into()]);
    assert_eq!(node.input_arg(3).unwrap().name, "axis");
    assert_fails(
        Graph::new(vec![Node::new("n", "Neg", vec![Port::new(0, 1)], Attrs::new())]),
        "an input does not exist",
    );
}

#[test]
fn attrs_are_checked_against_the_op() {
    let check = |attrs: Attrs| Node::new("c", "ConcatV2", vec![Port::new(0, 0); 3], attrs).validate();
    let good = Attrs::new().with("N", 2).with("T", DType::F32);
    assert_eq!(check(good.clone()), Ok(()));
    assert_fails(check(Attrs::new().with("N", 2)), "attr `T` is missing");
    assert_fails(check(good.clone().with("N", 1)), "attr `N` is 1; the least is 2");
    assert_fails(check(good.clone().with("N", 5)), "takes 6 inputs here, but has 3");
    assert_fails(check(good.clone().with("N", 1i64 << 40)), "the limit is");
    assert_fails(check(good.clone().with("N", "two")), "attr `N` holds \"two\"");
    assert_fails(check(good.with("Tidx", DType::F32)), "cannot be f32; the choices are: i32, i64");
}

#[test]
fn an_old_placeholder_with_an_empty_shape_takes_any() {
    let shape_in = |version: i32| {
        let text = format!(
            "node {{ name: 'x' op: 'Placeholder' attr {{ key: 'shape' value {{ shape {{}} }} }} }} versions {{ producer: {version} }}"
        );
        parse(&text).unwrap().body[0].attr::<PartialShape>("shape").unwrap()
    };
    assert_eq!((shape_in(21), shape_in(22)), (PartialShape::UNKNOWN, PartialShape::known(&[])));
}

#[test]
fn text_may_have_a_byte_order_mark_comments_and_crlf() {
    let text = format!("\u{feff}# {}\r\n{}\r\n", "{".repeat(200), X.replace("' ", "'\r\n"));
    assert_eq!(parse(&text).unwrap().body[0].name, "x");
}

#[test]
fn deep_nesting_is_refused() {
    let nested = |depth| {
        let (open, close) = ("attr { key: 'f' value { func { ".repeat(depth), "} } } ".repeat(depth));
        parse(&format!("node {{ name: 'n' op: 'NoOp' {open} {close} }}"))
    };
    assert!(nested(10).is_ok());
    assert_fails(nested(100_000), "nested more than");
}

#[test]
fn a_mistake_in_text_is_located() {
    assert_fails(parse(&format!("{X}\n\nnode {{ nam: 'y' }}\n{X}")), "line 3: field 'nam' not found");
}

#[test]
fn a_list_of_messages_needs_no_colon() {
    let attr = "{ key: 'shape' value { shape { dim [ # two axes\n { size: 2 }, <size: 3> ] } } }";
    let graph =
        parse(&format!("node [{{ name: 'a[{{' op: 'Placeholder' attr[{attr}] }}, {{ name: 'b' attr [] }}]"));
    let body = &graph.unwrap().body;
    assert_eq!((body[0].name.as_str(), body[1].name.as_str()), ("a[{", "b"));
    assert_eq!(body[0].attr("shape"), Ok(PartialShape::known(&[2, 3])));
}

#[test]
fn comments_and_strings_may_hold_any_bytes() {
    let text = b"# caf\xe9\nnode { name: '\xc3\xa9\\'' attr { key: 's' value { s: '\xe91' } } }";
    let graph = MetaGraph::from_graph_def(text[..].into()).unwrap().graph;
    assert_eq!((graph.body[0].name.as_str(), graph.body[0].attr("s")), ("\u{e9}'", Ok(&b"\xe91"[..])));
}

#[test]
fn long_lists_are_limited_in_all() {
    let unpack = |index| {
        format!("node {{ name: 'u{index}' op: 'Unpack' attr {{ key: 'num' value {{ i: 1000000 }} }} }}")
    };
    assert!(parse(&String::from_iter((0..16).map(unpack))).is_ok());
    assert_fails(parse(&String::from_iter((0..17).map(unpack))), "more than 16777216 inputs and outputs");
}
