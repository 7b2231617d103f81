//! Calling a saved `tf.function`.

mod arguments;

use std::collections::BTreeMap;
use std::fmt;
use std::iter::zip;
use std::sync::Arc;

use arguments::{Arguments, Leniency};
use itertools::Itertools;
use tensorkiln_error::{Result, ensure, invalid};
use tensorkiln_graph::{Objects, SavedFunction, TensorInfo, Trace};
use tensorkiln_limits::{Budget, Memo};
use tensorkiln_runtime::FunctionCall;

use crate::limits::applied;
use crate::{Nest, Object, Signature, Tensor};

/// One of a model's `tf.function`s. Clones share the model and keep it alive, and any number of threads may call it.
///
/// It has a *trace* for each set of arguments that it was used with before it was saved. A call runs the first trace
/// that its arguments fit: by their containers, their tensors' types and shapes, and the values of everything else.
///
/// ```
/// use tensorkiln::{Model, Tensor};
///
/// # std::env::set_current_dir("../..").unwrap();
/// let model = Model::load("tests/recorded/objects")?;
/// let x = Tensor::new(&[1, 2], [1.0f32, 2.0])?;
/// let y = model.function("__call__")?.call_with([x.into()], [("training", false.into())])?;
/// assert_eq!(y.as_tensor().unwrap().as_slice::<f32>()?, [16.5, 31.5]);
/// # Ok::<(), tensorkiln::Error>(())
/// ```
#[derive(Clone)]
pub struct Function(Arc<Inner>);

struct Inner {
    object: Object,
    saved: SavedFunction,
    /// For each trace.
    flattened: Vec<Memo<Flattened>>,
}

/// A trace as a signature, whose tensors are sorted by name.
struct Flattened {
    signature: Signature,
    /// For each of the signature's inputs, and each of its outputs, the position that the trace gives it.
    inputs: Vec<usize>,
    outputs: Vec<usize>,
}

impl From<Tensor> for Nest {
    fn from(tensor: Tensor) -> Self {
        Self::Tensor(tensor)
    }
}

impl Function {
    pub(crate) fn new(object: Object) -> Result<Self> {
        let saved = object.objects.function(object.id)?;
        let flattened = saved.traces.iter().map(|_| Memo::default()).collect();
        Ok(Self(Arc::new(Inner { object, saved, flattened })))
    }

    /// The path by which it was reached, such as `encoder.__call__`.
    pub fn name(&self) -> &str {
        self.0.object.path()
    }

    /// Calls it with arguments by position. The others have their defaults.
    pub fn call(&self, positional: impl IntoIterator<Item = Nest>) -> Result<Nest> {
        self.call_with(positional, None::<(&str, Nest)>)
    }

    /// Calls it with arguments by position and by name. A number, a text or lists of them will do for a tensor.
    pub fn call_with(
        &self,
        positional: impl IntoIterator<Item = Nest>,
        named: impl IntoIterator<Item = (impl Into<String>, Nest)>,
    ) -> Result<Nest> {
        self.call_within(positional, named, applied())
    }

    pub(crate) fn call_within(
        &self,
        positional: impl IntoIterator<Item = Nest>,
        named: impl IntoIterator<Item = (impl Into<String>, Nest)>,
        outer: Budget,
    ) -> Result<Nest> {
        let saved = &self.0.saved;
        let positional =
            positional.into_iter().enumerate().map(|(at, it)| (saved.parameters.name_at(at), it));
        let given = self.gather(positional.chain(named.into_iter().map(|(name, it)| (name.into(), it))))?;
        let (chosen, tensors) =
            self.choose(&given, |trace, leniency| leniency.tensors_for(saved, trace, &given))?;
        let Flattened { signature, inputs, outputs } = self.flattened(chosen)?;
        let results =
            signature.call_in_order(inputs.iter().map(|&at| tensors[at].0.clone()).collect(), outer)?;
        let mut results =
            zip(outputs, results.into_vec()).sorted_by_key(|&(at, _)| at).map(|(_, tensor)| tensor);
        Ok(saved.traces[chosen].result.map(&mut |_| results.next().expect("each tensor is an output")))
    }

    /// Each trace as a signature, in which a tensor is named by its place: `x`, `inputs.ids`, `output.0`.
    pub fn traces(&self) -> Result<Vec<Signature>> {
        (0..self.0.flattened.len()).map(|trace| Ok(self.flattened(trace)?.signature.clone())).collect()
    }

    /// The one of [`Self::traces`] that fits some named tensors, and the inputs to call it with.
    ///
    /// A scalar stands for a Python value that chooses a trace, such as `training`.
    pub fn bind(
        &self,
        inputs: impl IntoIterator<Item = (String, Tensor)>,
    ) -> Result<(Signature, Vec<(String, Tensor)>)> {
        let saved = &self.0.saved;
        let given = self.gather(inputs.into_iter().map(|(name, tensor)| (name, tensor.into())))?;
        let (chosen, tensors) = self.choose(&given, |trace, leniency| {
            leniency.tensors_for(saved, trace, &arguments::nested_like(trace, given.clone()))
        })?;
        let names = saved.traces[chosen].inputs().into_iter().map(|input| input.name.clone());
        Ok((self.flattened(chosen)?.signature.clone(), zip(names, tensors).collect()))
    }

    fn gather(&self, arguments: impl Iterator<Item = (String, Nest)>) -> Result<Arguments> {
        let mut given = BTreeMap::new();
        for (name, value) in arguments {
            ensure!(
                !given.contains_key(&name),
                "function {:?} is given argument {name:?} twice",
                self.name()
            );
            given.insert(name, value);
        }
        Ok(given)
    }

    /// The position of the trace that fits with the least leniency, and its tensors.
    fn choose(
        &self,
        given: &Arguments,
        fit: impl Fn(&Trace, Leniency) -> Result<Vec<Tensor>>,
    ) -> Result<(usize, Vec<Tensor>)> {
        let (name, traces) = (self.name(), &self.0.saved.traces);
        ensure!(
            !traces.is_empty(),
            "function {name:?} was saved with no trace; call it once before saving it"
        );
        let mut misfits = Vec::new();
        for leniency in Leniency::ALL {
            misfits.clear();
            for (position, trace) in traces.iter().enumerate() {
                match fit(trace, leniency) {
                    Ok(tensors) => return Ok((position, tensors)),
                    Err(misfit) => misfits.push(misfit),
                }
            }
        }
        let given =
            given.iter().map(|(name, value)| format!("{name}={}", arguments::shown(value))).join(", ");
        let error = invalid!("function {name:?} was not saved for the arguments ({given})");
        Err(zip(traces, misfits).fold(error, |error, (trace, misfit)| {
            error.note("trace", format_args!("{trace}; {}", misfit.message()))
        }))
    }

    fn flattened(&self, trace: usize) -> Result<&Flattened> {
        let Inner { object, saved, flattened } = &*self.0;
        flattened[trace].get_or_make(|| {
            let trace = &saved.traces[trace];
            let (inputs, outputs) = (by_name(trace.inputs()), by_name(trace.result.tensors()));
            let infos = |sorted: &[(usize, &TensorInfo)]| sorted.iter().map(|it| it.1.clone()).collect();
            let positions = |sorted: &[(usize, _)]| sorted.iter().map(|it| it.0).collect();
            let (call, session) = (call_of(&object.objects, trace)?, object.session.clone());
            Ok(Flattened {
                signature: Signature::of_function(
                    self.name(),
                    infos(&inputs),
                    infos(&outputs),
                    call,
                    session,
                ),
                inputs: positions(&inputs),
                outputs: positions(&outputs),
            })
        })
    }
}

/// Sorted by name, each with the position that it had.
fn by_name(infos: Vec<&TensorInfo>) -> Vec<(usize, &TensorInfo)> {
    infos.into_iter().enumerate().sorted_by_key(|(_, info)| &info.name).collect()
}

/// The call of a trace that takes and gives its tensors sorted by name.
pub(crate) fn call_of(objects: &Objects, trace: &Trace) -> Result<FunctionCall> {
    let (inputs, outputs) = (by_name(trace.inputs()), by_name(trace.result.tensors()));
    let sources = (0..inputs.len()).sorted_by_key(|&sorted| inputs[sorted].0);
    Ok(FunctionCall {
        invocation: objects.invocation(trace, sources)?,
        inputs: inputs.iter().map(|(_, info)| (info.name.clone(), info.dtype)).collect(),
        outputs: outputs.iter().map(|&(position, info)| (info.name.clone(), position)).collect(),
    })
}

/// Its name and each trace: `serve(x=f32[?, 3]) -> f32[?, 2]`.
impl fmt::Debug for Function {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}{}", self.name(), self.0.saved.traces.iter().format(" or "))
    }
}
