//! `XlaCallModule`'s calling convention. The StableHLO reader has tests of its own, whose modules these are.

use std::sync::Arc;

use tensorkiln_error::{ErrorKind, Result};
use tensorkiln_graph::{Attr, Attrs, Body, FuncRef, Graph, Node, Port};
use tensorkiln_hlo::Context;
use tensorkiln_limits::Budget;
use tensorkiln_runtime::{Session, SessionOptions};
use tensorkiln_tensor::{DType, Shape, Tensor};

use crate::graph::FUNCTIONS;

fn list<T: Into<Attr>>(items: impl IntoIterator<Item = T>) -> Attr {
    Attr::List(items.into_iter().map(Into::into).collect())
}

/// The first of `outputs` results, all `f32`.
fn call(fixture: &str, outputs: usize, attrs: Attrs, arguments: &[Tensor]) -> Result<Tensor> {
    let path = format!(
        "{}/../../compiler/stablehlo/tests/stablehlo/fixtures/{fixture}.mlirbc",
        env!("CARGO_MANIFEST_DIR")
    );
    let attrs = attrs
        .with("module", tensorkiln_graph::Attr::String(std::fs::read(path).unwrap().into()))
        .with("version", 9i64)
        .with("Tin", list(arguments.iter().map(Tensor::dtype)))
        .with("Tout", list(vec![DType::F32; outputs]))
        .with("Sout", list::<Attr>([]));
    let constant = |(i, x): (usize, &Tensor)| {
        Node::new(
            format!("x{i}"),
            "Const",
            vec![],
            Attrs::new().with("dtype", x.dtype()).with("value", x.clone()),
        )
    };
    let mut nodes: Vec<_> = arguments.iter().enumerate().map(constant).collect();
    let inputs = (0..nodes.len()).map(|node| Port::new(node, 0)).collect();
    nodes.push(Node::new("call".to_owned(), "XlaCallModule", inputs, attrs));
    let graph = Arc::new(Graph { body: Body::new(nodes)?, library: FUNCTIONS.clone() });
    Ok(Session::new(graph, SessionOptions::default())
        .prepare(&[], &["call"], &[], Budget::UNLIMITED)?
        .call(Vec::new(), Context::ISOLATED)?
        .remove(0))
}

#[test]
fn the_cpu_s_code_is_chosen() {
    let zeros = [Tensor::zeros(Shape::new(DType::F32, &[3, 3]).unwrap()).unwrap()];
    let on = |platforms: &[&str]| {
        call("platforms", 2, Attrs::new().with("platforms", list(platforms.iter().copied())), &zeros)
    };
    // The CPU takes the sine, and the others the cosine.
    assert_eq!(on(&["TPU", "CPU", "CUDA"]).unwrap(), zeros[0]);
    let error = on(&["TPU", "ROCM", "CUDA"]).unwrap_err();
    assert!(error.kind() == ErrorKind::Unsupported && error.message().contains("exported for"), "{error}");
}

#[test]
fn a_module_calls_the_graph_s_functions() {
    let attrs = Attrs::new().with("function_list", list([FuncRef::new("add")]));
    let result = |x: f32, y: f32| call("calls_out", 1, attrs.clone(), &[x, y].map(Tensor::scalar)).unwrap();
    assert_eq!([result(1.0, 2.0), result(5.0, 2.0)], [3f32, 2.0].map(Tensor::scalar));
}
