use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use itertools::Itertools;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use tensorkiln_error::{Result, bad_model};

use crate::attr::AttrDecoder;
use crate::budget::Budget;
use crate::proto::{self, decode};
use crate::{Attrs, Body, DataType, FuncRef, NodeId, OpDef, Port, import};

/// A function with its attr placeholders bound. List arguments are flattened.
///
/// It may call itself, directly or not: whoever inlines calls must limit their depth.
#[derive(Clone, Debug)]
pub struct Function {
    pub name: String,
    pub body: Body,
    /// The `_Arg` node of each argument, with attrs `T` and `index`. They are the body's first nodes.
    pub args: Vec<NodeId>,
    pub arg_types: Vec<DataType>,
    pub results: Vec<Port>,
    pub result_types: Vec<DataType>,
    /// Nodes that must run even if no result needs them.
    pub control_results: Vec<NodeId>,
    /// Such as `_XlaMustCompile`.
    pub attrs: Attrs,
    /// As the producer declared it.
    pub is_stateful: bool,
}

/// A graph's functions. Most are never called, so each is decoded when first asked for.
#[derive(Default)]
pub struct Library {
    functions: FxHashMap<String, Entry>,
    gradients: FxHashMap<String, String>,
    /// The producer's `OpList`, for ops that TensorFlow itself does not define.
    producer_ops: Bytes,
    custom_ops: OnceLock<FxHashMap<String, Bytes>>,
    /// The name of the function that prefers the CPU, for each interface that has one.
    cpu_implementations: OnceLock<FxHashMap<String, String>>,
    pub(crate) budget: Budget,
}

struct Entry {
    encoded: Bytes,
    signature: OnceLock<Result<Arc<OpDef>>>,
    /// By the values of the attrs that the signature declares.
    instances: Mutex<FxHashMap<Attrs, Arc<Function>>>,
}

impl Library {
    pub(crate) fn new(library: proto::FunctionDefLibrary, producer_ops: Bytes) -> Result<Self> {
        let entry = |encoded: Bytes| {
            let name =
                decode::<proto::FunctionName>(&encoded, "a function")?.signature.unwrap_or_default().name;
            Ok((name, Entry { encoded, signature: OnceLock::new(), instances: Mutex::default() }))
        };
        let gradients =
            library.gradient.into_iter().map(|def| (def.function_name, def.gradient_func)).collect();
        let functions = library.function.into_iter().map(entry).collect::<Result<_>>()?;
        Ok(Self { functions, gradients, producer_ops, ..Self::default() })
    }

    pub fn contains(&self, name: &str) -> bool {
        self.functions.contains_key(name)
    }

    /// The function that the producer gave as the gradient of the one of this name.
    pub fn gradient_of(&self, name: &str) -> Option<&str> {
        self.gradients.get(name).map(String::as_str)
    }

    /// In no particular order.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.functions.keys().map(String::as_str)
    }

    /// The function that an attr refers to. Equal references give the same `Arc`.
    pub fn function(&self, reference: &FuncRef) -> Result<Arc<Function>> {
        let name = &reference.name;
        let entry =
            self.functions.get(name).ok_or_else(|| bad_model!("the graph has no function {name:?}"))?;
        let signature = entry.signature()?;
        let declared = signature.attrs.iter().filter_map(|def| {
            Some((def.name.clone(), reference.attrs.find(&def.name).or(def.default.as_ref())?.clone()))
        });
        let bindings: Attrs = declared.collect();
        let mut instances = entry.instances.lock();
        if let Some(function) = instances.get(&bindings) {
            return Ok(function.clone());
        }
        let function =
            self.budget.spend(|size| import::function(&entry.encoded, &signature, &bindings, self, size));
        let function = Arc::new(function.map_err(|error| error.note("function", name))?);
        instances.insert(bindings, function.clone());
        Ok(function)
    }

    /// The function that TensorFlow runs on a CPU in place of this one: another with the same `api_implements`.
    ///
    /// It is taken on every device, since the two may give different answers, as samplers do.
    pub fn cpu_implementation_of(&self, function: &Function) -> Result<Option<Arc<Function>>> {
        let index = || {
            let names = self.functions.keys().sorted();
            names.filter_map(|name| Some((self.functions[name].interface_on_cpu()?, name.clone()))).collect()
        };
        let name =
            interface(&function.attrs).and_then(|it| self.cpu_implementations.get_or_init(index).get(it));
        let other = name.map(|name| self.function(&FuncRef::new(name))).transpose()?;
        Ok(other.filter(|it| it.arg_types == function.arg_types && it.result_types == function.result_types))
    }

    /// Those without attrs that [`Self::function`] has given so far.
    pub fn plain_functions_in_use(&self) -> impl Iterator<Item = Arc<Function>> {
        self.functions.values().filter_map(|entry| entry.instances.lock().get(&Attrs::new()).cloned())
    }

    /// The signature of the function of this name, if there is one.
    pub(crate) fn signature(&self, name: &str) -> Result<Option<Arc<OpDef>>> {
        self.functions.get(name).map(Entry::signature).transpose()
    }

    /// TensorFlow's definition of an op, or else the producer's.
    pub(crate) fn op_def(&self, op: &str) -> Option<Arc<OpDef>> {
        OpDef::lookup(op).or_else(|| {
            let encoded = self.custom_ops.get_or_init(|| index_ops(&self.producer_ops)).get(op)?;
            decode(encoded, "an op").and_then(OpDef::from_proto).ok().map(Arc::new)
        })
    }
}

/// A damaged list only leaves its ops unknown.
fn index_ops(op_list: &Bytes) -> FxHashMap<String, Bytes> {
    let ops = decode::<proto::OpList>(op_list, "the op list").unwrap_or_default().op;
    ops.into_iter().filter_map(|op| Some((decode::<proto::Named>(&op, "an op").ok()?.name, op))).collect()
}

/// What a function implements. The two halves of a gradient are left out: they share values of their own choosing, so
/// neither can be exchanged alone.
fn interface(attrs: &Attrs) -> Option<&str> {
    let is_half =
        ["forward_function_name", "backward_function_name"].iter().any(|it| attrs.find(it).is_some());
    attrs.optional("api_implements").ok()?.filter(|_| !is_half)
}

impl Entry {
    fn interface_on_cpu(&self) -> Option<String> {
        let encoded = decode::<proto::FunctionAttrs>(&self.encoded, "a function").ok()?.attr;
        let attrs = AttrDecoder::new(&Attrs::new()).attrs(encoded).ok()?;
        interface(&attrs).filter(|_| attrs.get("api_preferred_device") == Ok("CPU")).map(str::to_owned)
    }

    fn signature(&self) -> Result<Arc<OpDef>> {
        let read = || {
            let signature = decode::<proto::FunctionSignature>(&self.encoded, "a function")?.signature;
            OpDef::from_proto(signature.unwrap_or_default()).map(Arc::new)
        };
        self.signature.get_or_init(read).clone()
    }
}
