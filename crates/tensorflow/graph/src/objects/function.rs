//! A saved `tf.function`: its Python parameters, and a trace for each set of arguments that it was used with.

use std::collections::BTreeMap;
use std::fmt;
use std::iter::zip;

use itertools::Itertools;
use tensorkiln_error::{Result, bad_model};

use super::proto::{self, FunctionSpec, SavedConcreteFunction};
use super::structure::{self, Form, name_tensors};
use super::{ObjectId, Objects};
use crate::{FuncRef, Nest, PartialShape, TensorInfo};

pub struct SavedFunction {
    pub parameters: Parameters,
    /// In the order in which they are tried.
    pub traces: Vec<Trace>,
    /// Whether it was saved as one concrete function, whose Python arguments need not be given again.
    pub is_concrete: bool,
}

#[derive(Default)]
pub struct Parameters {
    /// Those that may be given by position, without `self`.
    positional: Vec<String>,
    /// The name of `*args`.
    rest: Option<String>,
    pub defaults: BTreeMap<String, Nest<TensorInfo>>,
}

/// One function of the graph's library.
pub struct Trace {
    pub function: String,
    /// By parameter, in the order in which the function takes their tensors. A Python value is the one that it was
    /// traced with, and a tensor is named by its place, as in `inputs.ids`.
    pub arguments: Vec<(String, Nest<TensorInfo>)>,
    pub result: Nest<TensorInfo>,
    /// What the function takes after those tensors.
    pub(super) captures: Vec<ObjectId>,
}

impl Parameters {
    /// The name of the argument at a position. Those that `*args` collects are `args.0`, `args.1` and so on.
    pub fn name_at(&self, position: usize) -> String {
        match self.positional.get(position) {
            Some(name) => name.clone(),
            None => {
                format!("{}.{}", self.rest.as_deref().unwrap_or("args"), position - self.positional.len())
            }
        }
    }

    /// From Python's `FullArgSpec`.
    fn read(spec: &FunctionSpec) -> Result<Self> {
        let full = structure::read(&spec.fullargspec)?;
        let items = |field| full.get(field).and_then(Nest::items).unwrap_or_default();
        let text = |value: &Form| if let Nest::Text(text) = value { Some(text.clone()) } else { None };
        let mut positional = items("args").into_iter().filter_map(|(_, name)| text(name)).collect_vec();
        let of_last =
            zip(positional.iter().cloned().rev(), items("defaults").into_iter().rev().map(|it| it.1));
        let defaults =
            of_last.chain(items("kwonlydefaults")).map(|(name, value)| (name, value.clone())).collect();
        if positional.first().is_some_and(|first| spec.is_method || first == "self") {
            positional.remove(0);
        }
        Ok(Self { positional, rest: full.get("varargs").and_then(text), defaults })
    }
}

impl Objects {
    pub(super) fn polymorphic(&self, saved: &proto::SavedFunction) -> Result<SavedFunction> {
        let parameters = Parameters::read(&saved.function_spec)?;
        let traces = saved.concrete_functions.iter().unique().map(|name| self.trace(name, &parameters));
        Ok(SavedFunction { traces: traces.try_collect()?, parameters, is_concrete: false })
    }

    pub(super) fn concrete(&self, saved: &proto::SavedBareConcreteFunction) -> Result<SavedFunction> {
        let name = &saved.concrete_function_name;
        let parameters = saved.function_spec.as_ref().map(Parameters::read).transpose()?;
        let mut trace = self.trace(name, parameters.as_ref().unwrap_or(&Parameters::default()))?;
        let parameters = match parameters {
            Some(parameters) => parameters,
            // With no Python function behind it, it takes just its tensors, each by a keyword.
            None => {
                let (keywords, known) = (&saved.argument_keywords, trace.inputs());
                let types = &self.graph.library.function(&FuncRef::new(name))?.arg_types;
                let argument = |(position, (keyword, &dtype)): (usize, (&String, _))| {
                    let shape = known.get(position).map_or(PartialShape::UNKNOWN, |it| it.shape.clone());
                    let mut form = structure::tensor(dtype, shape);
                    name_tensors(&mut form, keyword);
                    (keyword.clone(), form)
                };
                trace.arguments = zip(keywords, types).enumerate().map(argument).collect();
                Parameters { positional: keywords.clone(), ..Parameters::default() }
            }
        };
        Ok(SavedFunction { parameters, traces: vec![trace], is_concrete: true })
    }

    fn trace(&self, name: &str, parameters: &Parameters) -> Result<Trace> {
        let saved: SavedConcreteFunction =
            self.concrete_function(name)?.ok_or_else(|| bad_model!("function {name:?} is not described"))?;
        let given = structure::read(&saved.canonicalized_input_signature)?;
        let items = |part| given.get(part).and_then(Nest::items).into_iter().flatten();
        let positional = items("0").enumerate().map(|(position, (_, it))| (parameters.name_at(position), it));
        let mut arguments =
            positional.chain(items("1")).map(|(name, form)| (name, form.clone())).collect_vec();
        arguments.iter_mut().for_each(|(name, form)| name_tensors(form, name));
        let mut result = structure::read(&saved.output_signature)?;
        let has_keys = matches!(result, Nest::Dict(_) | Nest::NamedTuple(..));
        name_tensors(&mut result, if has_keys { "" } else { "output" });
        let captures = saved.bound_inputs.iter().map(|&id| id as ObjectId).collect();
        Ok(Trace { function: name.to_owned(), arguments, result, captures })
    }
}

impl Trace {
    /// The tensors that a caller gives, in the function's order.
    pub fn inputs(&self) -> Vec<&TensorInfo> {
        self.arguments.iter().flat_map(|(_, form)| form.tensors()).filter(|it| it.default.is_none()).collect()
    }
}

/// `(x=f32[?, 3], training=False) -> {"y": f32[?, 2]}`.
impl fmt::Display for Trace {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let shown = |form: &Form| form.map(&mut |info| format!("{}{}", info.dtype, info.shape));
        let arguments = self.arguments.iter().map(|(name, form)| format!("{name}={}", shown(form)));
        write!(f, "({}) -> {}", arguments.format(", "), shown(&self.result))
    }
}
