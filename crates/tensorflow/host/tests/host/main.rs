//! The host ops that keep state, have effects or pass variants. The others are in the op cases of `crates/tensorflow/bridge/tests/ops`.

mod candidates;
mod dense_tables;
mod effects;
mod jpeg;
mod limits;
mod tables;
mod variants;

use tensorkiln_error::Result;
use tensorkiln_graph::{Attrs, Node, Port};
use tensorkiln_host::{Call, Host, Registry};
use tensorkiln_limits::Budget;
use tensorkiln_tensor::{ByteString, Tensor};
use tensorkiln_value::Value;

fn run(host: &Host, op: &str, attrs: Attrs, inputs: Vec<Value>) -> Result<Vec<Value>> {
    run_within(Budget::UNLIMITED, host, op, attrs, inputs)
}

fn run_within(
    budget: &Budget,
    host: &Host,
    op: &str,
    attrs: Attrs,
    mut inputs: Vec<Value>,
) -> Result<Vec<Value>> {
    let node = Node::new("node", op, vec![Port::new(0, 0); inputs.len()], attrs);
    node.validate()?;
    let mut outputs = vec![None; node.output_count];
    Call::run(&Registry::standard().function(&node)?, &node, host, budget, &mut inputs, &mut outputs)?;
    Ok(outputs.into_iter().flatten().collect())
}

fn text(value: &str) -> Tensor {
    Tensor::scalar(ByteString::from(value.as_bytes()))
}

fn texts(values: &[&'static str]) -> Tensor {
    Tensor::vector(values.iter().map(|value| ByteString::from(value.as_bytes())).collect())
}

#[track_caller]
fn assert_fails<T>(result: Result<T>, expected: &str) {
    let message = result.err().expect("it should fail").to_string();
    assert!(message.contains(expected), "{message:?} lacks {expected:?}");
}
