//! Whether a call's arguments fit a trace, and the tensors that they then give it.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::iter::zip;

use itertools::Itertools;
use tensorkiln_error::{Result, ensure, invalid};
use tensorkiln_graph::{SavedFunction, TensorInfo, Trace};
use tensorkiln_tensor::MAX_RANK;

use crate::unstable::arrays::{DTypeExt, TensorExt};
use crate::{DType, Nest, Tensor};

/// By parameter.
pub(super) type Arguments = BTreeMap<String, Nest>;

/// What a trace expects of an argument.
type Form = Nest<TensorInfo>;

/// How far an argument may be from what a trace expects. Every trace is tried at one level before any is at the next.
/// The first two are TensorFlow's, so whatever it accepts chooses the same trace here.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(super) enum Leniency {
    Exact,
    /// Python's numbers, texts and lists of them become tensors, but a float never becomes an integer.
    Python,
    /// Any conversion that keeps the values. Lists, tuples and named tuples stand for each other, as do a scalar and a
    /// Python value.
    Lossless,
}

impl Leniency {
    pub const ALL: [Self; 3] = [Self::Exact, Self::Python, Self::Lossless];

    /// The tensors of [`Trace::inputs`], or why the arguments do not fit.
    pub fn tensors_for(
        self,
        function: &SavedFunction,
        trace: &Trace,
        given: &Arguments,
    ) -> Result<Vec<Tensor>> {
        let defaults = &function.parameters.defaults;
        for (name, value) in given.iter().filter(|(name, _)| trace.arguments.iter().all(|it| it.0 != **name))
        {
            let default = defaults.get(name).ok_or_else(|| invalid!("it has no argument {name:?}"))?;
            self.fit(name, default, value, &mut Vec::new())?;
        }
        let mut tensors = Vec::new();
        for (name, form) in &trace.arguments {
            match (given.get(name), defaults.get(name)) {
                (Some(value), _) => self.fit(name, form, value, &mut tensors)?,
                _ if function.is_concrete && form.tensors().is_empty() => {}
                (None, Some(default)) => self.fit(name, form, &value_of(default)?, &mut tensors)?,
                (None, None) => return Err(invalid!("it needs argument {name:?}")),
            }
        }
        Ok(tensors)
    }

    fn fit(self, name: &str, form: &Form, value: &Nest, tensors: &mut Vec<Tensor>) -> Result<()> {
        let misfit = || invalid!("{name} cannot be {}", shown(value));
        if let Nest::Tensor(info) = form {
            let dtype = DType::from_internal(info.dtype.dtype()?);
            let tensor = self.tensor(value, dtype, 0).map_err(|error| error.context(name))?;
            match &info.default {
                Some(fixed) if fixed.tensor()? == tensor.0 => {}
                None if info.shape.accepts(tensor.shape()) => tensors.push(tensor),
                _ => return Err(misfit()),
            }
            return Ok(());
        }
        let Some(expected) = form.items() else {
            return if self.equals(form, value) { Ok(()) } else { Err(misfit()) };
        };
        let items = value.items().filter(|items| items.len() == expected.len()).ok_or_else(misfit)?;
        let has_same_keys = zip(&expected, &items).all(|(a, b)| a.0 == b.0);
        let is_alike = match (form, value) {
            (Nest::List(_), Nest::List(_)) | (Nest::Tuple(_), Nest::Tuple(_)) => true,
            (Nest::Dict(_), Nest::Dict(_)) | (Nest::NamedTuple(..), Nest::NamedTuple(..)) => has_same_keys,
            (Nest::Dict(_), _) | (_, Nest::Dict(_)) => false,
            _ => self == Self::Lossless,
        };
        if !is_alike {
            return Err(misfit());
        }
        zip(expected, items)
            .try_for_each(|((key, form), (_, it))| self.fit(&format!("{name}.{key}"), form, it, tensors))
    }

    /// By Python's rules, in which `1`, `1.0` and `True` are equal.
    fn equals(self, traced: &Form, value: &Nest) -> bool {
        match (traced, value) {
            (Nest::None, Nest::None) => true,
            (Nest::Int(a), Nest::Int(b)) => a == b,
            (Nest::Text(a), Nest::Text(b)) => a == b,
            (_, Nest::Tensor(scalar)) if self == Self::Lossless && scalar.shape().is_empty() => {
                let traced = value_of(traced).and_then(|it| self.tensor(&it, scalar.dtype(), 0));
                traced.is_ok_and(|traced| traced == *scalar)
            }
            _ => number(traced).is_some_and(|it| Some(it) == number(value)),
        }
    }

    /// A value as a tensor of this type. `depth` counts the lists around it.
    fn tensor(self, value: &Nest, dtype: DType, depth: usize) -> Result<Tensor> {
        let misfit = || invalid!("{} is no tensor of {dtype}", shown(value));
        let (shape, items) = match value {
            Nest::Tensor(tensor) if tensor.dtype() == dtype => return Ok(tensor.clone()),
            Nest::Tensor(tensor) if self == Self::Lossless => return tensor.clone().convert(dtype),
            _ if self == Self::Exact || depth == MAX_RANK => return Err(misfit()),
            Nest::List(items) | Nest::Tuple(items) => (&[items.len()][..], &items[..]),
            Nest::Bool(_) | Nest::Int(_) | Nest::Float(_) | Nest::Text(_) => {
                (&[][..], std::slice::from_ref(value))
            }
            _ => return Err(misfit()),
        };
        if let Some(plain) = of_plain_values(shape, items).transpose()? {
            let is_natural = match plain.dtype() {
                DType::F64 => dtype.real().is_float(),
                DType::I64 => dtype != DType::Bool,
                own => own == dtype,
            };
            return if is_natural || items.is_empty() || self == Self::Lossless {
                plain.convert(dtype)
            } else {
                Err(misfit())
            };
        }
        let rows: Vec<_> = items.iter().map(|item| self.tensor(item, dtype, depth + 1)).try_collect()?;
        let row_shape = rows.iter().map(Tensor::shape).all_equal_value().ok();
        let row_shape = row_shape.ok_or_else(|| invalid!("its rows have different shapes"))?;
        ensure!(row_shape.len() < MAX_RANK, "it has more than {MAX_RANK} axes");
        Tensor::joined(dtype, &[shape, row_shape].concat(), rows.iter())
    }
}

/// The tensor of some Python values, if all are texts or all are numbers.
fn of_plain_values(shape: &[usize], items: &[Nest]) -> Option<Result<Tensor>> {
    fn all<'a, T>(items: &'a [Nest], pick: impl Fn(&'a Nest) -> Option<T>) -> Option<Vec<T>> {
        items.iter().map(pick).collect()
    }
    let bools = || all(items, |it| if let Nest::Bool(value) = it { Some(*value) } else { None });
    let integers = || all(items, |it| if let Nest::Int(value) = it { Some(*value) } else { None });
    let texts = || all(items, |it| if let Nest::Text(text) = it { Some(text.as_str()) } else { None });
    (bools().map(|it| Tensor::new(shape, it)))
        .or_else(|| integers().map(|it| Tensor::new(shape, it)))
        .or_else(|| all(items, number).map(|it| Tensor::new(shape, it)))
        .or_else(|| texts().map(|it| Tensor::from_strings(shape, it)))
}

fn number<T>(value: &Nest<T>) -> Option<f64> {
    match *value {
        Nest::Bool(value) => Some(value.into()),
        Nest::Int(value) => Some(value as f64),
        Nest::Float(value) => Some(value),
        _ => None,
    }
}

/// A default, or a value that was traced.
fn value_of(form: &Form) -> Result<Nest> {
    let fixed =
        |info: &TensorInfo| info.default.as_ref().ok_or_else(|| invalid!("a default has no value"))?.tensor();
    let mut tensors = form.tensors().into_iter().map(fixed).collect::<Result<Vec<_>>>()?.into_iter();
    Ok(form.map(&mut |_| Tensor(tensors.next().expect("each tensor has a value"))))
}

pub(super) fn shown(value: &Nest) -> impl Display {
    value.map(&mut |tensor| tensor.label().to_string())
}

/// Puts values that are named by their places, such as `inputs.ids`, in the containers that a trace has for them.
pub(super) fn nested_like(trace: &Trace, mut flat: Arguments) -> Arguments {
    fn take(name: &str, form: &Form, flat: &mut Arguments) -> Option<Nest> {
        let Some(expected) = form.items() else {
            return flat.remove(name).or_else(|| matches!(form, Nest::None).then_some(Nest::None));
        };
        let item =
            |(key, form): (String, _)| Some((key.clone(), take(&format!("{name}.{key}"), form, flat)?));
        let items: Vec<_> = expected.into_iter().map(item).collect::<Option<_>>()?;
        Some(match form {
            Nest::Dict(_) => Nest::Dict(items.into_iter().collect()),
            Nest::NamedTuple(name, _) => Nest::NamedTuple(name.clone(), items),
            Nest::List(_) => Nest::List(items.into_iter().map(|it| it.1).collect()),
            _ => Nest::Tuple(items.into_iter().map(|it| it.1).collect()),
        })
    }
    for (name, form) in &trace.arguments {
        let mut rest = flat.clone();
        if let Some(value) = take(name, form, &mut rest).filter(|_| rest.len() < flat.len()) {
            rest.insert(name.clone(), value);
            flat = rest;
        }
    }
    flat
}
