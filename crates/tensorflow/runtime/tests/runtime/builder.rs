//! Writing small graphs and functions. They are loaded from text, since a library has no other way in.

use std::sync::Arc;

use itertools::Itertools;
use parking_lot::Mutex;
use tensorkiln_device::{Device, DeviceName, Executable};
use tensorkiln_error::Result;
use tensorkiln_graph::{
    ArgType, Attr, Attrs, DataType, FuncRef, Graph, MetaGraph, Node, OpDef, PartialShape, Port,
};
use tensorkiln_hlo::{Context, Op, Program};
use tensorkiln_limits::{Budget, Limits};
use tensorkiln_runtime::{Session, SessionOptions};
use tensorkiln_tensor::{ByteString, DType, Tensor};

pub const I32: DataType = DataType::Tensor(DType::I32);
pub const F32: DataType = DataType::Tensor(DType::F32);
pub const BOOL: DataType = DataType::Tensor(DType::Bool);

#[macro_export]
macro_rules! attrs {
    ($($name:ident = $value:expr),*) => { tensorkiln_graph::Attrs::new()$(.with(stringify!($name), $value))* };
}

/// A graph, or a function's body.
#[derive(Default)]
pub struct Nodes {
    nodes: Vec<Node>,
    functions: Vec<String>,
}

impl Nodes {
    pub fn op(&mut self, op: &str, inputs: &[Port]) -> Port {
        self.op_with(op, inputs, Attrs::new())
    }

    /// Attrs that the inputs imply may be left out. An op's list argument must be its last.
    pub fn op_with(&mut self, op: &str, inputs: &[Port], mut attrs: Attrs) -> Port {
        let types = inputs.iter().map(|&port| self.type_of(port)).collect_vec();
        for (position, arg) in OpDef::lookup(op).iter().flat_map(|def| def.inputs.iter().enumerate()) {
            if let Some(name) = &arg.number_attr {
                attrs.set(name, types.len() - position);
            }
            match &arg.ty {
                ArgType::Attr(name) if attrs.find(name).is_none() => attrs.set(name, types[position]),
                ArgType::ListAttr(name) => attrs.set(name, types[position..].to_vec()),
                _ => {}
            }
        }
        self.nodes.push(Node::new(format!("n{}", self.nodes.len()), op, inputs.to_vec(), attrs));
        Port::new(self.nodes.len() - 1, 0)
    }

    pub fn type_of(&self, port: Port) -> DataType {
        self.nodes[port.node].output_types().map_or(F32, |types| types[port.index])
    }

    /// Adds a control edge.
    pub fn after(&mut self, later: Port, earlier: Port) -> Port {
        self.nodes[later.node].control_inputs.push(earlier.node);
        later
    }

    pub fn rewire(&mut self, user: Port, position: usize, input: Port) {
        self.nodes[user.node].inputs[position] = input;
    }

    pub fn input(&mut self, ty: impl Into<DataType>) -> Port {
        self.op_with("Placeholder", &[], attrs!(dtype = ty.into()))
    }

    pub fn constant(&mut self, tensor: Tensor) -> Port {
        self.op_with("Const", &[], attrs!(dtype = tensor.dtype(), value = tensor))
    }

    pub fn int(&mut self, value: i32) -> Port {
        self.constant(Tensor::scalar(value))
    }

    /// An op on a value and an integer.
    pub fn with_int(&mut self, op: &str, x: Port, value: i32) -> Port {
        let value = self.int(value);
        self.op(op, &[x, value])
    }

    pub fn variable(&mut self, ty: DataType) -> Port {
        self.op_with("VarHandleOp", &[], attrs!(dtype = ty, shape = PartialShape::UNKNOWN))
    }

    pub fn read(&mut self, variable: Port, ty: DataType) -> Port {
        self.op_with("ReadVariableOp", &[variable], attrs!(dtype = ty))
    }

    pub fn function(
        &mut self,
        name: &str,
        types: &[DataType],
        build: impl FnOnce(&mut Nodes, &[Port]) -> Vec<Port>,
    ) -> FuncRef {
        let mut body = Nodes::default();
        let arguments = types.iter().map(|&ty| body.input(ty)).collect_vec();
        let results = build(&mut body, &arguments);
        let edge = |port: Port| match &body.nodes[port.node] {
            node if port.node < types.len() => node.name.clone(),
            node => {
                let arg = &node.output_arg(port.index).unwrap().name;
                format!("{}:{arg}:{}", node.name, port.index - node.output_range(arg).unwrap().start)
            }
        };
        let (mut signature, mut returns) = (format!("name: {name:?}"), String::new());
        for (index, &ty) in types.iter().enumerate() {
            signature += &format!(" input_arg {{ name: 'n{index}' type: {} }}", ty.number());
        }
        for (index, &result) in results.iter().enumerate() {
            signature +=
                &format!(" output_arg {{ name: 'r{index}' type: {} }}", body.type_of(result).number());
            returns += &format!(" ret {{ key: 'r{index}' value: {:?} }}", edge(result));
        }
        let nodes = body.nodes[types.len()..]
            .iter()
            .map(|node| format!("node_def {}", node_text(node, &edge)))
            .join("\n");
        self.functions.push(format!("function {{ signature {{ {signature} }} {nodes} {returns} }}"));
        self.functions.extend(body.functions);
        FuncRef::new(name)
    }

    pub fn call(&mut self, function: &FuncRef, arguments: &[Port], results: &[DataType]) -> Port {
        self.op_with(
            "StatefulPartitionedCall",
            arguments,
            attrs!(f = function.clone(), Tout = results.to_vec()),
        )
    }

    /// A `While` that runs `body` for a counter below `limit`. Its outputs are the counter, the limit and the state.
    pub fn repeat(
        &mut self,
        limit: Port,
        state: &[Port],
        body: impl FnOnce(&mut Nodes, Port, &[Port]) -> Vec<Port>,
    ) -> Vec<Port> {
        let inputs = [&[self.int(0), limit], state].concat();
        let (types, id) = (inputs.iter().map(|&port| self.type_of(port)).collect_vec(), self.nodes.len());
        let condition = self.function(&format!("condition{id}"), &types, |g, x| vec![g.op("Less", &x[..2])]);
        let body = self.function(&format!("body{id}"), &types, |g, x| {
            [vec![g.with_int("AddV2", x[0], 1), x[1]], body(g, x[0], &x[2..])].concat()
        });
        let node = self.op_with("While", &inputs, attrs!(cond = condition, body = body)).node;
        (2..inputs.len()).map(|index| Port::new(node, index)).collect()
    }

    /// An `If` from one value to one of the same type.
    pub fn branch(
        &mut self,
        predicate: Port,
        x: Port,
        then: impl FnOnce(&mut Nodes, Port) -> Port,
        otherwise: impl FnOnce(&mut Nodes, Port) -> Port,
    ) -> Port {
        let (ty, id) = (self.type_of(x), self.nodes.len());
        let then = self.function(&format!("then{id}"), &[ty], |g, x| vec![then(g, x[0])]);
        let otherwise = self.function(&format!("else{id}"), &[ty], |g, x| vec![otherwise(g, x[0])]);
        self.op_with(
            "If",
            &[predicate, x],
            attrs!(then_branch = then, else_branch = otherwise, Tout = vec![ty]),
        )
    }

    pub fn load(self) -> Model {
        self.load_with(SessionOptions::default())
    }

    pub fn load_on(self, host: Arc<dyn Device>) -> Model {
        self.load_with(SessionOptions { host, ..SessionOptions::default() })
    }

    pub fn load_with(self, options: SessionOptions) -> Model {
        let graph = if self.functions.is_empty() {
            Arc::new(Graph::new(self.nodes).unwrap())
        } else {
            let nodes = self.nodes.iter().map(|node| format!("node {}", node_text(node, &name))).join("\n");
            let text =
                format!("{nodes} library {{ {} }} versions {{ producer: 2000 }}", self.functions.join("\n"));
            MetaGraph::from_graph_def(text.into()).unwrap().graph
        };
        let recorder = Arc::new(Recorder { programs: Mutex::default(), device: options.host.clone() });
        Model { session: Session::new(graph, SessionOptions { host: recorder.clone(), ..options }), recorder }
    }
}

pub fn name(port: Port) -> String {
    format!("n{}:{}", port.node, port.index)
}

pub fn second(port: Port) -> Port {
    Port::new(port.node, 1)
}

fn node_text(node: &Node, edge: &dyn Fn(Port) -> String) -> String {
    let inputs = node
        .inputs
        .iter()
        .map(|&port| edge(port))
        .chain(node.control_inputs.iter().map(|id| format!("^n{id}")));
    let attrs = node
        .attrs
        .iter()
        .map(|(name, value)| format!("attr {{ key: {name:?} value {{ {} }} }}", attr_text(value)));
    format!(
        "{{ name: {:?} op: {:?} input: {:?} {} }}",
        node.name,
        node.op,
        inputs.collect_vec(),
        attrs.format(" ")
    )
}

fn attr_text(attr: &Attr) -> String {
    let dims = |dims: &[usize]| dims.iter().map(|size| format!("dim {{ size: {size} }}")).join(" ");
    match attr {
        Attr::Int(x) => format!("i: {x}"),
        Attr::Float(x) => format!("f: {x}"),
        Attr::Bool(x) => format!("b: {x}"),
        Attr::String(_) => format!("s: {attr}"),
        Attr::Type(ty) => format!("type: {}", ty.number()),
        Attr::Shape(shape) => format!(
            "shape {{ {} }}",
            shape.fully_known().map_or("unknown_rank: true".into(), |known| dims(&known))
        ),
        Attr::Func(function) => format!("func {{ name: {:?} }}", function.name),
        Attr::List(items) => format!("list {{ {} }}", items.iter().map(attr_text).format(" ")),
        Attr::Tensor(literal) => {
            let tensor = literal.tensor().unwrap();
            let field = match tensor.dtype() {
                DType::F32 => "float_val",
                DType::Bool => "bool_val",
                DType::String => "string_val",
                _ => "int_val",
            };
            let values = (0..tensor.len())
                .map(|position| format!("{field}: {}", tensor.format_element(position)))
                .join(" ");
            format!(
                "tensor {{ dtype: {} tensor_shape {{ {} }} {values} }}",
                DataType::from(tensor.dtype()).number(),
                dims(tensor.dims())
            )
        }
    }
}

/// A record of what a device was asked to compile.
struct Recorder {
    programs: Mutex<Vec<Program>>,
    device: Arc<dyn Device>,
}

impl Device for Recorder {
    fn name(&self) -> &DeviceName {
        self.device.name()
    }

    fn compile(self: Arc<Self>, program: Program, context: &Context) -> Result<Box<dyn Executable>> {
        self.programs.lock().push(program.clone());
        self.device.clone().compile(program, context)
    }
}

pub struct Model {
    pub session: Session,
    recorder: Arc<Recorder>,
}

impl Model {
    pub fn run(&self, feeds: &[(Port, Tensor)], fetches: &[Port], targets: &[Port]) -> Result<Vec<Tensor>> {
        self.run_within(&Limits::default(), feeds, fetches, targets)
    }

    pub fn run_within(
        &self,
        limits: &Limits,
        feeds: &[(Port, Tensor)],
        fetches: &[Port],
        targets: &[Port],
    ) -> Result<Vec<Tensor>> {
        let budget = Budget::default().within(limits);
        let (fed, values): (Vec<_>, Vec<_>) = feeds.iter().cloned().unzip();
        let names = [&fed, fetches, targets].map(|ports| ports.iter().copied().map(name).collect_vec());
        let [fed, fetches, targets] =
            names.each_ref().map(|names| names.iter().map(String::as_str).collect_vec());
        self.session.prepare(&fed, &fetches, &targets, &budget)?.call(values, &Context::new(&budget))
    }

    #[track_caller]
    pub fn fetch(&self, feeds: &[(Port, Tensor)], fetch: Port) -> Tensor {
        self.run(feeds, &[fetch], &[]).unwrap().remove(0)
    }

    #[track_caller]
    pub fn error(&self, feeds: &[(Port, Tensor)], fetch: Port) -> String {
        self.run(feeds, &[fetch], &[]).unwrap_err().to_string()
    }

    pub fn programs(&self) -> Vec<Program> {
        self.recorder.programs.lock().clone()
    }

    /// How many of the compiled programs have such an op at their top level.
    pub fn programs_with(&self, is_wanted: impl Fn(&Op) -> bool) -> usize {
        let has_it = |program: &&Program| {
            program.computation.instructions().iter().any(|instruction| is_wanted(&instruction.op))
        };
        self.programs().iter().filter(has_it).count()
    }

    pub fn compiled_loops(&self) -> usize {
        self.programs_with(|op| matches!(op, Op::While { .. }))
    }

    pub fn compiled_branches(&self) -> usize {
        self.programs_with(|op| matches!(op, Op::Case { .. }))
    }
}

pub fn int(value: i32) -> Tensor {
    Tensor::scalar(value)
}

pub fn ints(values: impl IntoIterator<Item = i32>) -> Tensor {
    Tensor::vector(values.into_iter().collect())
}

pub fn flag(value: bool) -> Tensor {
    Tensor::scalar(value)
}

pub fn text(value: &'static str) -> Tensor {
    Tensor::scalar(ByteString::from(value.as_bytes()))
}

pub fn ones(dims: &[usize]) -> Tensor {
    Tensor::from_vec(dims, vec![1f32; dims.iter().product()]).unwrap()
}
