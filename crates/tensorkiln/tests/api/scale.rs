//! Long and wide graphs. They run on a test thread's small stack, and anything quadratic would take minutes.

use std::fmt::Write;

use tensorkiln::{Model, Options, Tensor};

const NODES: usize = 20_000;

/// A text graph of floats, which starts with the placeholder `n0`.
struct Graph {
    text: String,
    len: usize,
}

impl Graph {
    fn new() -> Self {
        let text = "node { name: 'n0' op: 'Placeholder' attr { key: 'dtype' value { type: DT_FLOAT } } }";
        Self { text: text.into(), len: 1 }
    }

    fn add(&mut self, op: &str, inputs: &[&str]) -> String {
        let name = format!("n{}", self.len);
        let attrs = match op {
            "AddN" => format!("attr {{ key: 'N' value {{ i: {} }} }}", inputs.len()),
            _ => String::new(),
        };
        let ty = "attr { key: 'T' value { type: DT_FLOAT } }";
        writeln!(self.text, "node {{ name: '{name}' op: '{op}' input: {inputs:?} {ty} {attrs} }}").unwrap();
        self.len += 1;
        name
    }

    /// The one element of `y`, where `n0` is `[[x]]`.
    fn run(self, x: f32, y: &str) -> f32 {
        let model = Model::from_graph_def(self.text, &Options::new()).unwrap();
        let outputs = model.run(&[y], &[("n0", Tensor::new(&[1, 1], [x]).unwrap())], &[]).unwrap();
        outputs[0].as_slice().unwrap()[0]
    }
}

/// Repeats a link on its own result, starting from 1.
fn chain(links: usize, link: impl Fn(&mut Graph, &str) -> String) -> f32 {
    let mut graph = Graph::new();
    let y = (0..links).fold("n0".to_owned(), |last, _| link(&mut graph, &last));
    graph.run(1.0, &y)
}

#[test]
fn a_chain_of_a_hundred_thousand_nodes() {
    assert_eq!(chain(100_000, |g, x| g.add("AddV2", &[x, "n0"])), 100_001.0);
}

#[test]
fn a_chain_of_mixed_ops() {
    let link = |g: &mut Graph, x: &str| {
        let (product, one) = (g.add("MatMul", &[x, "n0"]), g.add("Softmax", &[x]));
        let positive = g.add("Relu", &[&product]);
        g.add("AddV2", &[&positive, &one])
    };
    assert_eq!(chain(NODES / 4, link), 5001.0);
}

#[test]
fn a_chain_of_host_ops_and_clusters() {
    let link = |g: &mut Graph, x: &str| {
        let text = g.add("AsString", &[x]);
        let number = g.add("StringToNumber", &[&text]);
        g.add("AddV2", &[&number, "n0"])
    };
    assert_eq!(chain(NODES / 4, link), 5001.0);
}

#[test]
fn a_chain_of_control_edges() {
    let link = |g: &mut Graph, x: &str| {
        let pause = g.add("NoOp", &[&format!("^{x}")]);
        g.add("Neg", &["n0", &format!("^{pause}")])
    };
    assert_eq!(chain(NODES / 2, link), -1.0);
}

#[test]
fn a_wide_graph_whose_values_all_live_to_the_end() {
    let (mut graph, mut values) = (Graph::new(), vec!["n0".to_owned()]);
    for index in 1..4000 {
        values.push(graph.add("AddV2", &[&values[index - 1], "n0"]));
    }
    let total = graph.add("AddN", &Vec::from_iter(values.iter().rev().map(String::as_str)));
    assert_eq!(graph.run(1.0, &total), 4000.0 * 4001.0 / 2.0);
}
