//! The Python objects that `tf.saved_model.save` recorded: modules, their functions and their variables.

mod function;
mod handles;
mod proto;
mod structure;

use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
pub use function::{Parameters, SavedFunction, Trace};
use itertools::Itertools;
use proto::{Kind, SavedConcreteFunction, SavedObject, SavedObjectGraph};
use rustc_hash::{FxHashMap, FxHashSet};
use tensorkiln_error::{Result, bad_model, invalid, unsupported};
use tensorkiln_tensor::{ByteString, Tensor};

use crate::proto::decode;
use crate::{DataType, FuncRef, Graph, Literal, MetaGraph, Node, PartialShape, Port, TensorInfo};

/// A position among a model's objects.
pub type ObjectId = usize;

/// A model's object graph. Most callers use only signatures, so it is decoded when it is first asked about.
pub struct Objects {
    graph: Arc<Graph>,
    encoded: Bytes,
    assets: Vec<PathBuf>,
    save_tensor: Option<String>,
    decoded: OnceLock<Result<Decoded>>,
    handles: OnceLock<Result<FxHashMap<ObjectId, Port>>>,
}

struct Decoded {
    objects: Vec<SavedObject>,
    concrete_functions: FxHashMap<String, Bytes>,
}

pub enum ObjectKind {
    /// A module, a layer, a table or anything else that only has attributes.
    Plain,
    List,
    Tuple,
    Dict,
    Function,
    Variable {
        info: TensorInfo,
        is_trainable: bool,
    },
    Asset(PathBuf),
}

/// A call of one of the library's functions, from outside the graph.
#[derive(Clone, PartialEq)]
pub struct Invocation {
    pub function: FuncRef,
    pub operands: Vec<Operand>,
}

#[derive(Clone, PartialEq)]
pub enum Operand {
    /// The caller's tensor at this position.
    Fed(usize),
    /// A tensor of the main graph.
    Port(Port),
    Literal(Literal),
    /// The only result of another call.
    Result(Invocation),
}

impl Objects {
    /// The object that was saved.
    pub const ROOT: ObjectId = 0;

    pub(crate) fn of(model: &MetaGraph, encoded: Bytes) -> Option<Self> {
        (!encoded.is_empty()).then(|| Self {
            graph: model.graph.clone(),
            encoded,
            assets: model.assets.iter().map(|asset| asset.path.clone()).collect(),
            save_tensor: model.saver.as_ref().map(|saver| saver.save_tensor.clone()),
            decoded: OnceLock::new(),
            handles: OnceLock::new(),
        })
    }

    fn decoded(&self) -> Result<&Decoded> {
        let read = || {
            let saved: SavedObjectGraph = decode(&self.encoded, "the object graph")?;
            let concrete_functions =
                saved.concrete_functions.into_iter().map(|it| (it.key, it.value)).collect();
            Ok(Decoded { objects: saved.nodes, concrete_functions })
        };
        self.decoded.get_or_init(read).as_ref().map_err(Clone::clone)
    }

    fn object(&self, id: ObjectId) -> Result<&SavedObject> {
        self.decoded()?.objects.get(id).ok_or_else(|| bad_model!("the object graph has no object {id}"))
    }

    fn concrete_function(&self, name: &str) -> Result<Option<SavedConcreteFunction>> {
        let encoded = self.decoded()?.concrete_functions.get(name);
        encoded.map(|encoded| decode(encoded, "a function's description")).transpose()
    }

    pub fn kind(&self, id: ObjectId) -> Result<ObjectKind> {
        Ok(match &self.object(id)?.kind {
            Some(Kind::User(class)) => match class.name.as_str() {
                "trackable_list_wrapper" => ObjectKind::List,
                "trackable_tuple_wrapper" => ObjectKind::Tuple,
                "trackable_dict_wrapper" | "signature_map" => ObjectKind::Dict,
                _ => ObjectKind::Plain,
            },
            Some(Kind::Function(_) | Kind::ConcreteFunction(_)) => ObjectKind::Function,
            Some(Kind::Variable(saved)) => {
                let (dtype, shape) =
                    (DataType::from_number(saved.dtype), PartialShape::from_proto(&saved.shape));
                let name = format!("{}:0", saved.name);
                let info = TensorInfo { tensor: name.clone(), name, dtype, shape, default: None };
                ObjectKind::Variable { info, is_trainable: saved.trainable }
            }
            Some(Kind::Asset(saved)) => {
                let path = self.assets.get(saved.asset_file_def_index as usize);
                ObjectKind::Asset(
                    path.ok_or_else(|| bad_model!("an object names an asset that is not listed"))?.clone(),
                )
            }
            Some(Kind::Constant(_) | Kind::Resource(_)) | None => ObjectKind::Plain,
        })
    }

    /// An object's attributes, or a container's items.
    pub fn children(&self, id: ObjectId) -> Result<impl Iterator<Item = (&str, ObjectId)>> {
        Ok(self
            .object(id)?
            .children
            .iter()
            .map(|child| (child.local_name.as_str(), child.node_id as ObjectId)))
    }

    pub fn child(&self, id: ObjectId, name: &str) -> Result<Option<ObjectId>> {
        Ok(self.children(id)?.find(|(known, _)| *known == name).map(|(_, child)| child))
    }

    /// The object at a path such as `encoder.layers.0`. A name may have dots of its own.
    pub fn find(&self, path: &str) -> Result<ObjectId> {
        let (mut id, mut rest) = (Self::ROOT, path);
        while !rest.is_empty() {
            let after = |name| {
                rest.strip_prefix(name)
                    .and_then(|it: &str| it.strip_prefix('.').or(it.is_empty().then_some(it)))
            };
            let steps = self.children(id)?.filter_map(|(name, child)| Some((child, after(name)?)));
            let Some(longest) = steps.filter(|(_, it)| it.len() < rest.len()).min_by_key(|(_, it)| it.len())
            else {
                let owner = path[..path.len() - rest.len()].trim_end_matches('.');
                return Err(self.no_attribute(id, owner, rest));
            };
            (id, rest) = longest;
        }
        Ok(id)
    }

    /// `path` leads to the object that lacks it.
    pub fn no_attribute(&self, id: ObjectId, path: &str, name: &str) -> tensorkiln_error::Error {
        let known =
            self.children(id).into_iter().flatten().map(|(name, _)| name).filter(|name| is_public(name));
        let known = known.take(40).join(", ");
        let owner = if path.is_empty() { "the model".to_owned() } else { format!("{path:?}") };
        invalid!(
            "{owner} has no attribute {name:?}; it has: {}",
            if known.is_empty() { "none" } else { &known }
        )
    }

    /// The function that calling an object runs, if it can be called.
    pub fn callee(&self, id: ObjectId) -> Result<Option<ObjectId>> {
        let is_function = |id| self.kind(id).map(|kind| matches!(kind, ObjectKind::Function));
        let candidate = if is_function(id)? { Some(id) } else { self.child(id, "__call__")? };
        candidate.map_or(Ok(None), |it| Ok(is_function(it)?.then_some(it)))
    }

    pub fn function(&self, id: ObjectId) -> Result<SavedFunction> {
        match &self.object(id)?.kind {
            Some(Kind::Function(saved)) => self.polymorphic(saved),
            Some(Kind::ConcreteFunction(saved)) => self.concrete(saved),
            _ => Err(invalid!("the object is no function")),
        }
    }

    /// The functions that are meant for callers and have a trace, each by its shortest path, the nearest first.
    pub fn public_functions(&self) -> Result<Vec<(String, ObjectId)>> {
        /// So that the paths of a long chain of objects cannot fill the memory.
        const MAX_PATH_BYTES: usize = 1024;
        let mut pending = VecDeque::from([(String::new(), Self::ROOT)]);
        let (mut seen, mut found) = (FxHashSet::from_iter([Self::ROOT]), Vec::new());
        while let Some((path, id)) = pending.pop_front() {
            match &self.object(id)?.kind {
                Some(Kind::Function(saved)) if saved.concrete_functions.is_empty() => {}
                Some(Kind::Function(_) | Kind::ConcreteFunction(_)) => found.push((path, id)),
                _ if path.len() > MAX_PATH_BYTES => {}
                _ => {
                    let children =
                        self.children(id)?.filter(|&(name, child)| is_public(name) && seen.insert(child));
                    let dot = if path.is_empty() { "" } else { "." };
                    pending.extend(children.map(|(name, child)| (format!("{path}{dot}{name}"), child)));
                }
            }
        }
        Ok(found)
    }

    /// The node of the main graph that holds a variable.
    pub fn variable_node(&self, id: ObjectId) -> Result<&Node> {
        let ObjectKind::Variable { info, .. } = self.kind(id)? else {
            return Err(invalid!("the object is no variable"));
        };
        let node = self.handle(id)?.map(|port| &self.graph.body[port.node]);
        let node = node.filter(|node| node.op == "VarHandleOp" && node.attr("dtype") == Ok(info.dtype));
        node.ok_or_else(|| {
            unsupported!("variable {:?} is not among those that the model's saver keeps", info.name)
        })
    }

    fn handle(&self, id: ObjectId) -> Result<Option<Port>> {
        Ok(self.handles.get_or_init(|| self.find_handles()).as_ref().map_err(Clone::clone)?.get(&id).copied())
    }

    /// The call of a trace that takes its inputs from these positions among the caller's tensors.
    pub fn invocation(&self, trace: &Trace, inputs: impl Iterator<Item = usize>) -> Result<Invocation> {
        self.bound(trace, inputs.map(Operand::Fed).collect(), true)
    }

    fn bound(&self, trace: &Trace, mut operands: Vec<Operand>, may_create: bool) -> Result<Invocation> {
        for &id in &trace.captures {
            operands.push(self.captured(id, may_create)?);
        }
        Ok(Invocation { function: FuncRef::new(&trace.function), operands })
    }

    fn captured(&self, id: ObjectId, may_create: bool) -> Result<Operand> {
        if let ObjectKind::Asset(path) = self.kind(id)? {
            return Ok(Operand::Literal(
                Tensor::scalar(ByteString::from(path.as_os_str().as_encoded_bytes())).into(),
            ));
        }
        let body = &self.graph.body;
        match (&self.object(id)?.kind, self.handle(id)?) {
            (Some(Kind::Constant(node)), _) => body.port_named(&node.name).map(Operand::Port),
            (Some(Kind::Variable(_)), _) => body.port_named(&self.variable_node(id)?.name).map(Operand::Port),
            (_, Some(handle)) => Ok(Operand::Port(handle)),
            // It is neither initialised nor saved, so the function that makes it gives all of it.
            (_, None) => {
                let creator = self.child(id, "_create_resource")?.filter(|_| may_create);
                let traces =
                    creator.map(|it| self.function(it)).transpose()?.map(|it| it.traces).unwrap_or_default();
                let trace = traces
                    .first()
                    .ok_or_else(|| unsupported!("the function uses an object that cannot be restored"))?;
                self.bound(trace, Vec::new(), false).map(Operand::Result)
            }
        }
    }
}

/// Whether an attribute is the author's, and no bookkeeping of TensorFlow's or Keras's.
fn is_public(name: &str) -> bool {
    const BOOKKEEPING: [&str; 3] = ["signatures", "keras_api", "call_and_return_all_conditional_losses"];
    name == "__call__" || !(name.starts_with('_') || BOOKKEEPING.contains(&name))
}
