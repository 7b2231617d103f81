//! Changes to a graph's fields. Changing its bytes mostly gives a file that does not parse.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use fastrand::Rng;
use prost::Message;
use prost_reflect::{DescriptorPool, DynamicMessage, FieldDescriptor, Kind, MessageDescriptor, Value};
use tensorkiln_graph::OpDef;

static GRAPH_DEF: LazyLock<MessageDescriptor> = LazyLock::new(|| {
    let schema =
        DescriptorPool::decode(&include_bytes!("../../crates/tensorflow/graph/data/schema.binpb")[..])
            .unwrap();
    schema.get_message_by_name("tensorflow.GraphDef").unwrap()
});

/// The ops that run here, by how many inputs they declare.
static OPS: LazyLock<BTreeMap<usize, Vec<&str>>> = LazyLock::new(|| {
    let (compiled, on_host) =
        (tensorkiln_bridge::Registry::standard(), tensorkiln_runtime::HostOps::standard());
    let mut ops = BTreeMap::<_, Vec<_>>::new();
    for op in OpDef::names().filter(|op| compiled.rule(op).is_some() || on_host.contains(op)) {
        ops.entry(OpDef::lookup(op).unwrap().inputs.len()).or_default().push(op);
    }
    ops
});

const WIDE_EDGES: [i64; 7] = [1 << 31, 1 << 32, 1 << 40, 1 << 47, 1 << 62, i64::MAX, i64::MIN];
const NARROW_EDGES: [i64; 9] = [0, -1, 17, 64, 255, 1 << 16, 1 << 30, i32::MAX as i64, i32::MIN as i64];
const FLOATS: [f64; 10] =
    [0.0, -0.0, -1.0, 0.5, 1e-40, 3e9, -1e30, f64::NAN, f64::INFINITY, f64::NEG_INFINITY];

/// Gives nothing if the bytes are no graph, and now and then anyway, to leave room for plain mutations.
pub fn mutate_graph(graph_def: &[u8], seed: u64) -> Option<Vec<u8>> {
    let mut mutator = Mutator { rng: Rng::with_seed(seed), names: Vec::new() };
    let mut graph =
        DynamicMessage::decode(GRAPH_DEF.clone(), graph_def).ok().filter(|_| mutator.rng.usize(..16) > 0)?;
    for _ in 0..mutator.rng.usize(1..4) {
        let mut total = 0;
        visit(&mut graph, &mut |field, value| {
            total += weight(field, value);
            mutator.names.extend(value.as_str().filter(|_| field.name() != "op").map(str::to_owned));
        });
        let mut left = Some(mutator.rng.usize(..total.max(1)));
        let mut retyping = None;
        visit(&mut graph, &mut |field, value| {
            let Some(skipped) = left else { return };
            left = skipped.checked_sub(weight(field, value));
            if left.is_none() {
                let before = value.as_enum_number();
                mutator.change(&field.kind(), field.name(), value);
                retyping = before.zip(value.as_enum_number());
            }
        });
        // A type that changes in one place alone only trips the first check.
        if let Some((from, to)) = retyping.filter(|_| mutator.rng.usize(..4) > 0) {
            visit(&mut graph, &mut |_, value| {
                if *value == Value::EnumNumber(from) {
                    *value = Value::EnumNumber(to);
                }
            });
        }
    }
    Some(graph.encode_to_vec())
}

/// Visits every field that is set, and each item of those that repeat.
fn visit(message: &mut DynamicMessage, visitor: &mut dyn FnMut(&FieldDescriptor, &mut Value)) {
    fn visit_value(
        field: &FieldDescriptor,
        value: &mut Value,
        visitor: &mut dyn FnMut(&FieldDescriptor, &mut Value),
    ) {
        visitor(field, value);
        match value {
            Value::Message(inner) => visit(inner, visitor),
            Value::List(items) => items.iter_mut().for_each(|item| visit_value(field, item, visitor)),
            Value::Map(entries) => entries.values_mut().for_each(|item| visit_value(field, item, visitor)),
            _ => {}
        }
    }
    message.fields_mut().for_each(|(field, value)| visit_value(&field, value, visitor));
}

/// How likely a value is to be changed. Sizes, indices and attrs find the most.
fn weight(field: &FieldDescriptor, value: &Value) -> usize {
    match (field.name(), value) {
        ("size" | "i" | "tensor_shape", _) => 12,
        ("int_val" | "int64_val" | "dim" | "b" | "f" | "s", _) => 8,
        (_, Value::Message(_)) | ("name", _) => 0,
        ("op" | "input" | "string_val", _) => 2,
        _ => 1,
    }
}

struct Mutator {
    rng: Rng,
    /// The graph's own strings, among them its nodes' and functions' names.
    names: Vec<String>,
}

impl Mutator {
    fn change(&mut self, kind: &Kind, field: &str, value: &mut Value) {
        match value {
            Value::Bool(x) => *x = !*x,
            Value::I32(x) => *x = self.integer((*x).into()) as i32,
            Value::I64(x) => *x = self.integer(*x),
            Value::U32(x) => *x = self.integer((*x).into()) as u32,
            Value::U64(x) => *x = self.integer(*x as i64) as u64,
            Value::F32(x) => *x = self.pick(&FLOATS) as f32,
            Value::F64(x) => *x = self.pick(&FLOATS),
            Value::EnumNumber(x) => *x = self.rng.i32(1..24),
            Value::String(op) if field == "op" => {
                let alike = OpDef::lookup(op).and_then(|def| OPS.get(&def.inputs.len()));
                *op = self.pick(alike.unwrap_or(&OPS[&1])).to_owned();
            }
            Value::String(name) => *name = self.rng.choice(&self.names).cloned().unwrap_or_default(),
            Value::Bytes(bytes) => *bytes = self.bytes(bytes).into(),
            Value::List(items) => {
                let at = self.rng.usize(..items.len().max(1));
                match (self.rng.usize(..4), items.get(at).cloned()) {
                    (_, None) => items.push(Value::default_value(kind)),
                    (0, _) => items.swap(0, at),
                    (1, Some(item)) => items.push(item),
                    _ => drop(items.remove(at)),
                }
            }
            Value::Map(entries) => entries.retain(|_, _| self.rng.usize(..4) > 0),
            // A shape gains an axis, which a scalar has no other way to do.
            Value::Message(shape) => {
                if let Some(dims) = shape.get_field_by_name_mut("dim").and_then(Value::as_list_mut) {
                    let Kind::Message(shape) = kind else { return };
                    let mut dim = Value::default_value(&shape.get_field_by_name("dim").unwrap().kind());
                    dim.as_message_mut().unwrap().set_field_by_name("size", Value::I64(self.rng.i64(0..3)));
                    dims.insert(self.rng.usize(..=dims.len()), dim);
                }
            }
        }
    }

    fn integer(&mut self, old: i64) -> i64 {
        match self.rng.usize(..6) {
            0 => self.pick(&WIDE_EDGES),
            1 | 2 => self.pick(&NARROW_EDGES),
            3 => old.wrapping_add(self.pick(&[-1, 1])),
            _ => self.rng.i64(-3..9),
        }
    }

    fn bytes(&mut self, old: &[u8]) -> Vec<u8> {
        const WORDS: [&str; 7] = ["", "SAME", "VALID", "EXPLICIT", "NCHW", "NHWC", "NCHW_VECT_C"];
        let (mut bytes, at) = (old.to_vec(), self.rng.usize(..old.len().max(1)));
        match self.rng.usize(..6) {
            0 => return self.pick(&WORDS).into(),
            _ if old.is_empty() => bytes.push(self.rng.u8(..)),
            1 => bytes.truncate(at),
            2 => bytes.insert(at, self.pick(old)),
            3 => bytes[at] = self.pick(&[0, 1, 0x7f, 0x80, 0xff]),
            _ => bytes[at] ^= 1 << self.rng.u8(..8),
        }
        bytes
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())]
    }
}
