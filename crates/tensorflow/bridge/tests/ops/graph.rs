//! Turning a case into a graph, and running it.

use std::sync::{Arc, LazyLock};

use itertools::Itertools;
use tensorkiln_cpu::{CpuDevice, Isa};
use tensorkiln_device::Interpreter;
use tensorkiln_error::{Result, ensure, invalid};
use tensorkiln_graph::{
    ArgDef, ArgType, Attr, AttrDef, AttrKind, Attrs, Body, DataType, FuncRef, Graph, Library, MetaGraph,
    Node, OpDef, PartialShape, Port,
};
use tensorkiln_hlo::Context;
use tensorkiln_limits::Budget;
use tensorkiln_runtime::{Session, SessionOptions};
use tensorkiln_tensor::Tensor;

use crate::notation::{Call, Input, Literal, bytes, dtype, number, unquoted};

pub static FUNCTIONS: LazyLock<Arc<Library>> = LazyLock::new(|| {
    let text = include_str!("functions.pbtxt").into();
    MetaGraph::from_graph_def(text).unwrap().graph.library.clone()
});

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Inputs {
    Fed,
    Constant,
}

#[derive(Clone, Copy, Debug)]
pub enum Device {
    Interpreter,
    Cpu,
    PortableCpu,
}

pub struct CaseGraph {
    inputs: Inputs,
    nodes: Vec<Node>,
    feeds: Vec<(Port, Tensor)>,
    /// Each variable's initialiser, and a read of it.
    variables: Vec<[Port; 2]>,
    /// The op under test.
    subject: usize,
}

pub fn build(call: &Call, inputs: Inputs) -> Result<CaseGraph> {
    let mut graph =
        CaseGraph { inputs, nodes: Vec::new(), feeds: Vec::new(), variables: Vec::new(), subject: 0 };
    graph.subject = graph.call(call)?.node;
    Ok(graph)
}

impl CaseGraph {
    pub fn session(&self, device: Device) -> Result<Session> {
        let graph = Graph { body: Body::new(self.nodes.clone())?, library: FUNCTIONS.clone() };
        let host: Arc<dyn tensorkiln_device::Device> = match device {
            Device::Interpreter => Arc::new(Interpreter::default()),
            Device::Cpu => CpuDevice::new(Some(1), Isa::detect()),
            Device::PortableCpu => CpuDevice::new(Some(1), Isa::baseline()),
        };
        Ok(Session::new(Arc::new(graph), SessionOptions { host, ..SessionOptions::default() }))
    }

    /// The op's outputs, then the variables' values. The session may be that of a case with other fed values.
    pub fn run(&self, session: &Session) -> Result<Vec<Tensor>> {
        let subject = &self.nodes[self.subject];
        let is_value = |&index: &usize| subject.output_arg(index).is_some_and(|arg| !arg.is_ref);
        let outputs = (0..subject.output_count)
            .filter(is_value)
            .map(|index| Port::new(self.subject, index))
            .collect_vec();
        let graph = session.graph();
        let (fed, values): (Vec<_>, Vec<_>) = self.feeds.iter().cloned().unzip();
        let step = |fetches: &[Port], targets: &[Port]| {
            let [feeds, fetches] =
                [&fed, fetches].map(|ports| ports.iter().map(|&port| graph.body.name_of(port)).collect_vec());
            let [feeds, fetches] =
                [&feeds, &fetches].map(|names| names.iter().map(String::as_str).collect_vec());
            let targets = targets.iter().map(|port| self.nodes[port.node].name.as_str()).collect_vec();
            session
                .prepare(&feeds, &fetches, &targets, Budget::UNLIMITED)?
                .call(values.clone(), Context::ISOLATED)
        };
        let (initializers, reads): (Vec<_>, Vec<_>) =
            self.variables.iter().map(|&[first, last]| (first, last)).unzip();
        step(&[], &initializers)?;
        Ok([step(&outputs, &[Port::new(self.subject, 0)])?, step(&reads, &[])?].concat())
    }

    fn add(&mut self, op: &str, inputs: Vec<Port>, attrs: Attrs) -> Port {
        self.nodes.push(Node::new(format!("n{}", self.nodes.len()), op, inputs, attrs));
        Port::new(self.nodes.len() - 1, 0)
    }

    fn call(&mut self, call: &Call) -> Result<Port> {
        let def = OpDef::lookup(call.op).ok_or_else(|| invalid!("{} is no op", call.op))?;
        let mut attrs = Attrs::new();
        for (name, literal) in &call.attrs {
            attrs.set(
                name,
                attr(def.attr(name).ok_or_else(|| invalid!("there is no attr `{name}`"))?, literal)?,
            );
        }
        // Lists whose lengths are not given share the inputs that the other arguments leave.
        let known_count = |arg: &ArgDef| arg.count(&attrs).ok();
        let counts = def.inputs.iter().map(known_count).collect_vec();
        let spare = call.inputs.len().saturating_sub(counts.iter().flatten().sum());
        let share = spare / counts.iter().filter(|count| count.is_none()).count().max(1);
        let (mut given, mut ports) = (call.inputs.iter(), Vec::new());
        for (arg, count) in def.inputs.iter().zip(counts) {
            let mut types = Vec::new();
            for input in given.by_ref().take(count.unwrap_or(share)) {
                let (port, ty) = self.input(arg, input)?;
                ports.push(port);
                types.push(ty);
            }
            imply_attrs(&def, arg, types, &mut attrs);
        }
        ensure!(given.len() == 0, "there are too many inputs");
        let port = self.add(call.op, ports, attrs);
        self.nodes[port.node].validate().map(|()| port)
    }

    /// The type is that of the tensor, also where it becomes a variable.
    fn input(&mut self, arg: &ArgDef, input: &Input) -> Result<(Port, DataType)> {
        let tensor = match input {
            Input::Tensor(tensor) => tensor,
            Input::Call(call) => {
                let port = self.call(call)?;
                return Ok((port, self.nodes[port.node].output_types()?[0]));
            }
        };
        let typed = |name| Attrs::new().with(name, tensor.dtype());
        let value = match self.inputs {
            Inputs::Constant => self.add("Const", vec![], typed("dtype").with("value", tensor.clone())),
            Inputs::Fed => {
                let placeholder = self.add("Placeholder", vec![], typed("dtype"));
                self.feeds.push((placeholder, tensor.clone()));
                placeholder
            }
        };
        let ([make, assign, read], type_attr) = match arg.ty {
            ArgType::Fixed(DataType::Resource) => {
                (["VarHandleOp", "AssignVariableOp", "ReadVariableOp"], "dtype")
            }
            _ if arg.is_ref => (["VariableV2", "Assign", "Identity"], "T"),
            _ => return Ok((value, tensor.dtype().into())),
        };
        let declared = typed("dtype").with("shape", PartialShape::known(tensor.dims()));
        let variable =
            self.add(make, vec![], declared.with("shared_name", &*format!("v{}", self.variables.len())));
        let uses = [
            self.add(assign, vec![variable, value], typed(type_attr)),
            self.add(read, vec![variable], typed(type_attr)),
        ];
        self.variables.push(uses);
        Ok((variable, tensor.dtype().into()))
    }
}

fn imply_attrs(def: &OpDef, arg: &ArgDef, types: Vec<DataType>, attrs: &mut Attrs) {
    let mut imply = |name: &str, value: Attr| {
        if def.attr(name).is_some() && attrs.find(name).is_none() {
            attrs.set(name, value);
        }
    };
    if let Some(name) = &arg.number_attr {
        imply(name, types.len().into());
    }
    match (&arg.ty, types.first()) {
        (ArgType::ListAttr(name), _) => imply(name, types.into()),
        (ArgType::Attr(name), Some(&ty)) => imply(name, ty.into()),
        (ArgType::Fixed(DataType::Resource), Some(&ty)) => {
            ["dtype", "T"].into_iter().for_each(|name| imply(name, ty.into()))
        }
        _ => {}
    }
}

fn shape(sizes: Vec<i64>) -> Attr {
    PartialShape(Some(sizes.into_iter().map(|size| size.try_into().ok()).collect())).into()
}

fn attr(def: &AttrDef, literal: &Literal) -> Result<Attr> {
    let item = |word: &str| {
        Ok(match def.kind {
            AttrKind::Int => number::<i64>(word)?.into(),
            AttrKind::Float => number::<f32>(word)?.into(),
            AttrKind::Bool => number::<bool>(word)?.into(),
            AttrKind::Type => dtype(word)?.into(),
            AttrKind::Func => FuncRef::new(word).into(),
            AttrKind::Shape => shape(unquoted(word).split_terminator(',').map(number).try_collect()?),
            _ => Attr::String(bytes(word)?.to_vec().into()),
        })
    };
    match (def.kind, def.is_list, &literal.dims[..]) {
        (AttrKind::Tensor, false, _) => Ok(literal.tensor(None)?.into()),
        (AttrKind::Shape, false, _) => Ok(shape(literal.numbers()?)),
        (AttrKind::String, false, [_, 2]) => {
            let fields =
                literal.numbers::<u8>()?.into_iter().tuples().flat_map(|(field, value)| [field << 3, value]);
            Ok(Attr::String(fields.into_iter().collect()))
        }
        (_, false, []) => item(literal.words[0]),
        (_, true, [_]) => Ok(Attr::List(literal.words.iter().map(|word| item(word)).try_collect()?)),
        _ => Err(invalid!("attr `{}` cannot be {:?}", def.name, literal.words)),
    }
}
