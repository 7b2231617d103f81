//! Turning what was traced into a program that computes only what cannot be passed along as it is.

use std::collections::BTreeMap;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use tensorkiln_error::{Result, internal};
use tensorkiln_hlo::{Alias, Builder, Op, Program, Value};
use tensorkiln_tensor::DType;
use tensorkiln_value::{List, Resource, Variable};

use super::dependence::Dependence;
use super::extract::extract;
use super::lowered::{Argument, Array, Export, Lowered, VariableUse, Write};
use super::scope::{Parameter, SMALL_CONSTANT};
use super::{StepCost, Symbol, Tracer};

struct Exporter<'a> {
    tracer: &'a mut Tracer,
    ir: &'a Builder,
    /// By address, which is the order of locking.
    variables: Vec<VariableUse>,
    results: Vec<Value>,
    result_numbers: FxHashMap<Value, usize>,
}

impl Tracer {
    /// What lowering has assumed so far, without a program.
    pub(super) fn into_assumptions(self) -> Lowered {
        let assumed = |(variable, shape)| VariableUse {
            variable,
            assumed: Some(shape),
            is_forwarded: false,
            write: None,
        };
        let variables = self.observed.into_iter().map(assumed).collect();
        Lowered { guards: self.guards, baked: self.baked, variables, ..Lowered::default() }
    }

    /// Each output comes with whether it is the same in every call.
    pub(super) fn export(
        mut self,
        ir: &Builder,
        outputs: &[(&Symbol, bool)],
        costs: Vec<StepCost>,
    ) -> Result<Lowered> {
        let written: Vec<_> = self.scopes[0]
            .written()
            .map(|binding| (binding.variable.clone(), binding.initial, binding.current))
            .collect();
        let assumed = self.observed.iter().map(|(variable, shape)| (variable, Some(shape.clone())));
        let uses = written.iter().map(|(variable, ..)| (variable, None)).chain(assumed).map(
            |(variable, assumed)| {
                (
                    Arc::as_ptr(variable),
                    VariableUse { variable: variable.clone(), assumed, is_forwarded: false, write: None },
                )
            },
        );
        let variables = uses.collect::<BTreeMap<_, _>>().into_values().collect();
        let mut exporter = Exporter {
            tracer: &mut self,
            ir,
            variables,
            results: Vec::new(),
            result_numbers: FxHashMap::default(),
        };

        let outputs = outputs
            .iter()
            .map(|&(symbol, is_fixed)| exporter.export(symbol, is_fixed))
            .collect::<Result<_>>()?;
        let mut updates = Vec::new();
        for (variable, initial, current) in written {
            let position = exporter.position(&variable)?;
            match (initial, exporter.forward(current)?) {
                (Some(initial), None) if ir.shape(initial) == ir.shape(current) => {
                    updates.push((position, initial, current))
                }
                (_, forwarded) => {
                    let array = forwarded.unwrap_or_else(|| exporter.result(current));
                    exporter.variables[position].write = Some(Write::Replace(array));
                }
            }
        }
        let mut results = std::mem::take(&mut exporter.results);
        results.extend(updates.iter().map(|&(.., current)| current));
        let effects =
            ir.instructions().iter().enumerate().filter(|(_, instruction)| instruction.op.has_effect());
        let donated = updates.iter().map(|&(_, initial, _)| initial).collect();
        let part =
            extract(ir, &results, donated, effects.map(|(position, _)| position).collect(), |_| false)?;
        let arguments =
            part.parameters.iter().map(|&parameter| exporter.argument(parameter)).collect::<Result<_>>()?;
        let mut variables = exporter.variables;
        let mut aliases = Vec::new();
        for (result, (position, initial, _)) in (results.len() - updates.len()..).zip(updates) {
            let argument = part
                .parameters
                .binary_search(&initial)
                .map_err(|_| internal!("a donated value is missing"))?;
            variables[position].write = Some(Write::InPlace(Alias { result, argument }));
            aliases.push(Alias { result, argument });
        }
        let computation = part.computation;
        let has_strings = computation.values().any(|value| computation.dtype(value) == DType::String);
        let work = computation.work_from(0);
        let program = (!computation.instructions().is_empty()).then_some(Program { computation, aliases });
        Ok(Lowered {
            program,
            arguments,
            outputs,
            guards: self.guards,
            baked: self.baked,
            variables,
            costs,
            work,
            has_strings,
        })
    }
}

impl Exporter<'_> {
    fn position(&self, variable: &Arc<Variable>) -> Result<usize> {
        let found =
            self.variables.binary_search_by_key(&Arc::as_ptr(variable), |known| Arc::as_ptr(&known.variable));
        found.map_err(|_| internal!("variable {:?} was not recorded", variable.name))
    }

    fn argument(&self, parameter: Value) -> Result<Argument> {
        let Op::Parameter { index, shape } = &self.ir.definition(parameter).op else {
            return Err(internal!("{parameter:?} is no parameter"));
        };
        match &self.tracer.scopes[0].parameters[*index] {
            Parameter::Input(input) => Ok(Argument::Input(*input)),
            Parameter::List(input) => Ok(Argument::Stacked(*input, shape.clone())),
            Parameter::Variable(variable) => self.position(variable).map(Argument::Variable),
            Parameter::Captured(..) | Parameter::State => Err(internal!("a cluster has no scope around it")),
        }
    }

    fn export(&mut self, symbol: &Symbol, is_fixed: bool) -> Result<Export> {
        Ok(match symbol {
            Symbol::Tensor(value) => match self.array(*value)? {
                Array::Constant(tensor) if is_fixed => Export::Fixed(tensor.into()),
                array => Export::Tensor(array),
            },
            Symbol::Variable(variable) => Export::Fixed(Resource::new(variable.clone()).into()),
            Symbol::Opaque(input) => Export::Input(*input),
            Symbol::Local(_) => return Err(internal!("a local handle leaves its cluster")),
            Symbol::List(list) => {
                let element_shape = list.element_shape.clone();
                let empty = List {
                    dtype: list.dtype.into(),
                    element_shape,
                    items: Vec::new(),
                    max_len: list.max_len,
                };
                Export::List(
                    Box::new(empty),
                    list.len,
                    list.items.map(|items| self.array(items)).transpose()?,
                )
            }
            Symbol::Optional(parts) => {
                let parts =
                    parts.as_ref().map(|parts| parts.iter().map(|part| self.export(part, false)).collect());
                Export::Optional(parts.transpose()?)
            }
        })
    }

    fn array(&mut self, value: Value) -> Result<Array> {
        Ok(self.forward(value)?.unwrap_or_else(|| self.result(value)))
    }

    fn result(&mut self, value: Value) -> Array {
        Array::Result(*self.result_numbers.entry(value).or_insert_with(|| {
            self.results.push(value);
            self.results.len() - 1
        }))
    }

    /// The value, if no code is needed to get it.
    fn forward(&mut self, value: Value) -> Result<Option<Array>> {
        let mut source = value;
        while let Op::Reshape { .. } | Op::Assigned { .. } = self.ir.definition(source).op {
            source = self.ir.definition(source).operands[0];
        }
        let shape = self.ir.shape(value);
        let array = match &self.ir.definition(source).op {
            Op::Constant(tensor) => return Ok(Some(Array::Constant(tensor.reshaped(shape.dims())?))),
            Op::Parameter { .. } => match self.argument(source)? {
                Argument::Input(input) => Array::Input(input),
                Argument::Stacked(..) => return Ok(None),
                Argument::Variable(position) => {
                    self.variables[position].is_forwarded = true;
                    Array::Variable(position)
                }
            },
            _ if shape.len() <= SMALL_CONSTANT
                && self.tracer.dependence(self.ir, value) == Dependence::Nothing =>
            {
                return Ok(Some(Array::Constant(self.tracer.compute(self.ir, 0, value)?)));
            }
            _ => return Ok(None),
        };
        let is_reshaped = self.ir.shape(source) != shape;
        Ok(Some(if is_reshaped { Array::Reshaped(Box::new(array), shape.clone()) } else { array }))
    }
}
