//! Repeats a recording by `tools/recorded_ops.py`. The crates of other libraries' ops include this file in their tests.

use std::collections::HashMap;
use std::io::Read;
use std::iter::zip;
use std::time::Duration;

use fastrand::Rng;
use tensorkiln_error::{ErrorKind, Result};
use tensorkiln_graph::{Graph, Node, NodeId};
use tensorkiln_host::{Call, Host, Registry};
use tensorkiln_limits::{Budget, Limits};
use tensorkiln_tensor::{DType, Tensor};
use tensorkiln_value::Value;

pub struct Replay {
    pub nodes: Vec<Node>,
    pub registry: Registry,
    pub host: Host,
    /// The outputs of the nodes that have run, and of the constants.
    pub values: HashMap<NodeId, Vec<Value>>,
}

impl Replay {
    pub fn new(recording: &[u8], register: fn(&mut Registry)) -> Self {
        let (mut graph_def, mut registry) = (Vec::new(), Registry::clone(Registry::standard()));
        flate2::read::GzDecoder::new(recording).read_to_end(&mut graph_def).unwrap();
        register(&mut registry);
        let nodes = Graph::decode(graph_def.into()).unwrap().body.nodes().to_vec();
        let constants = nodes.iter().enumerate().filter(|(_, node)| node.op == "Const");
        let values =
            constants.map(|(id, node)| (id, vec![node.attr::<Tensor>("value").unwrap().into()])).collect();
        Self { nodes, registry, host: Host::default(), values }
    }

    pub fn inputs(&self, node: &Node) -> Vec<Value> {
        node.inputs.iter().map(|port| self.values[&port.node][port.index].clone()).collect()
    }

    pub fn run(&self, node: &Node, mut inputs: Vec<Value>) -> Result<Vec<Value>> {
        let limits =
            Limits { timeout: Some(Duration::from_secs(600)), max_memory: Some(1 << 28), supervisor: None };
        let (mut outputs, budget) = (vec![None; node.output_count], Budget::default().within(&limits));
        node.validate()?;
        Call::run(&self.registry.function(node)?, node, &self.host, &budget, &mut inputs, &mut outputs)?;
        Ok(outputs.into_iter().flatten().collect())
    }

    /// Runs every op, and requires what TensorFlow gave. Each op that `register` adds must be among them.
    pub fn check_all(&mut self) {
        let mut faults = Vec::new();
        for (id, node) in self.nodes.iter().enumerate().filter(|(_, node)| node.op != "Const") {
            let fault = match (self.run(node, self.inputs(node)), node.attr::<Vec<Tensor>>("_results")) {
                (Ok(outputs), Ok(expected)) => {
                    let tensors = outputs.iter().filter_map(|output| output.as_tensor().ok());
                    assert_eq!(tensors.clone().count(), expected.len(), "{node}");
                    let fault = zip(tensors, &expected).enumerate().find_map(difference);
                    self.values.insert(id, outputs);
                    fault
                }
                (Ok(_), Err(_)) => Some("it should fail".into()),
                (Err(error), expected) => (expected.is_ok() || error.kind() != ErrorKind::InvalidArgument)
                    .then(|| error.to_string()),
            };
            faults.extend(fault.map(|fault| format!("{node}: {fault}")));
        }
        let is_tested =
            |op: &&str| Registry::standard().contains(op) || self.nodes.iter().any(|node| node.op == *op);
        faults
            .extend(self.registry.names().filter(|op| !is_tested(op)).map(|op| format!("{op} has no case")));
        assert!(faults.is_empty(), "{}", faults.join("\n"));
    }
}

fn difference((output, (got, expected)): (usize, (&Tensor, &Tensor))) -> Option<String> {
    let is_close = |(a, b): (f64, f64)| (a - b).abs() <= 1e-6 + 1e-6 * b.abs();
    let position = match got.dtype() {
        _ if got == expected => return None,
        DType::F32 if got.shape() == expected.shape() => {
            zip(got.to_f64s().unwrap(), expected.to_f64s().unwrap()).position(|pair| !is_close(pair))?
        }
        _ => {
            let common = got.len().min(expected.len());
            (0..common).find(|&at| got.format_element(at) != expected.format_element(at)).unwrap_or(common)
        }
    };
    let show = |tensor: &Tensor| {
        let near = position.saturating_sub(2)..tensor.len().min(position + 3);
        format!(
            "{} [{}]",
            tensor.shape(),
            near.map(|at| tensor.format_element(at)).collect::<Vec<_>>().join(", ")
        )
    };
    Some(format!("around element {position}, output {output} is {}, not {}", show(got), show(expected)))
}

/// Bytes with a few changes, most of them near the start, where the sizes and offsets are.
pub fn mutated(original: &[u8], random: &mut Rng) -> Vec<u8> {
    let mut bytes = original.to_vec();
    for _ in 0..random.usize(1..=8).min(bytes.len()) {
        let reach = [64, 512, 4096, usize::MAX][random.usize(..4)].min(bytes.len());
        let at = random.usize(..reach);
        bytes[at] = [0, 0xff, bytes[at] ^ 1 << random.u8(..8), random.u8(..)][random.usize(..4)];
    }
    if random.usize(..10) == 0 {
        bytes.truncate(random.usize(..=bytes.len()));
    }
    bytes
}

/// Counts how often damaged input is refused and how often it is not. It may never be taken for a bug.
#[derive(Default)]
pub struct Outcomes([usize; 2]);

impl Outcomes {
    pub fn add<T>(&mut self, result: Result<T>) -> Option<T> {
        self.0[usize::from(result.is_ok())] += 1;
        result
            .inspect_err(|error| {
                assert!(!matches!(error.kind(), ErrorKind::Internal | ErrorKind::Timeout), "{error}")
            })
            .ok()
    }

    pub fn assert_mixed(&self) {
        assert!(self.0.iter().all(|&count| count >= 20), "refused and accepted: {:?}", self.0);
    }
}
