//! Walks functions and regions, and lowers each operation. Calls are inlined, tuples are flattened into their arrays,
//! and tokens vanish, since the IR keeps effects in order by itself.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use tensorkiln_error::{Result, bad_model, ensure, unsupported};
use tensorkiln_hlo::{Builder, Computation, Value};
use tensorkiln_tensor::{Dims, Shape};

use crate::context::Cx;
use crate::module::{Id, Module, Operation, Region, Type};
use crate::{Call, CallbackSite, ops};

/// Calls and regions within each other. This also ends a recursion.
const MAX_DEPTH: usize = 100;

/// Operations and operands after inlining, which could otherwise grow exponentially.
const MAX_WORK: usize = 1 << 22;

/// The arrays of each value, in one builder and one call of a function.
#[derive(Default)]
pub(crate) struct Bindings(FxHashMap<Id, SmallVec<[Value; 1]>>);

impl Bindings {
    pub fn arrays(&self, ids: &[Id]) -> Result<Vec<Value>> {
        ids.iter().try_fold(Vec::new(), |mut arrays, id| {
            arrays.extend(self.0.get(id).ok_or_else(|| bad_model!("a function uses a value from outside"))?);
            if arrays.len() > MAX_WORK { Err(too_large()) } else { Ok(arrays) }
        })
    }
}

fn too_large() -> tensorkiln_error::Error {
    unsupported!("the StableHLO module is too large once its calls are inlined")
}

/// Names the innermost operation that failed, and the innermost source line that is known.
fn located(mut error: tensorkiln_error::Error, operation: &Operation) -> tensorkiln_error::Error {
    if !error.has_note("stablehlo") {
        error = error.note("stablehlo", &operation.name);
    }
    match &operation.source {
        Some((file, line)) if !error.has_note("source") => {
            error.note("source", format_args!("{file}:{line}"))
        }
        _ => error,
    }
}

pub(crate) struct Lowerer<'a, 'call> {
    pub module: &'a Module,
    pub call: Call<'call>,
    pub callbacks: Vec<CallbackSite>,
    depth: usize,
    work: usize,
}

impl Module {
    /// `main` as a computation of the call's arrays.
    pub fn specialize(&self, call: Call) -> Result<Computation> {
        let (computation, callbacks) = self.lower(call)?;
        ops::callback::refuse(&callbacks).map(|()| computation)
    }

    pub(crate) fn lower(&self, call: Call) -> Result<(Computation, Vec<CallbackSite>)> {
        let (main, mut ir) = (self.function("main")?, Builder::new());
        let mut arguments: Vec<_> = call.arguments.iter().map(|shape| ir.parameter(shape.clone())).collect();
        if let Some(platform) = call.platform {
            let Some(Type::Tensor(element, _)) = self.types[main.arguments.clone()].first() else {
                return Err(bad_model!("a module for several platforms must take the platform's number"));
            };
            arguments.insert(0, ir.integer(element.stored(), platform as i64)?);
        }
        let mut lowerer = Lowerer { module: self, call, callbacks: Vec::new(), depth: 0, work: 0 };
        let results = lowerer.region(&mut ir, &mut Bindings::default(), main, &arguments)?;
        Ok((ir.finish(&results), lowerer.callbacks))
    }

    /// Shapes that `main` declares for its arguments, with `size` for each that it leaves open.
    pub fn argument_shapes(&self, size: usize) -> Result<Vec<Shape>> {
        let shape = |ty: &Type| match ty {
            Type::Tensor(element, dims) => {
                Shape::new(element.stored(), &Dims::from_iter(dims.iter().map(|it| it.unwrap_or(size))))
            }
            _ => Err(unsupported!("`main` takes {ty}, which is no array")),
        };
        self.types[self.function("main")?.arguments.clone()].iter().map(shape).collect()
    }

    pub(crate) fn function(&self, name: &str) -> Result<&Region> {
        self.functions.get(name).ok_or_else(|| bad_model!("the StableHLO module has no function {name:?}"))
    }
}

impl<'a> Lowerer<'a, '_> {
    /// Adds the region's operations to `ir`. `bindings` holds what it captures.
    pub fn region(
        &mut self,
        ir: &mut Builder,
        bindings: &mut Bindings,
        region: &'a Region,
        arguments: &[Value],
    ) -> Result<Vec<Value>> {
        if self.depth == MAX_DEPTH {
            return Err(unsupported!(
                "the StableHLO module's calls are recursive, or more than {MAX_DEPTH} deep"
            ));
        }
        let Some((end, operations)) =
            region.operations.split_last().filter(|(end, _)| &*end.name == "vhlo.return_v1")
        else {
            return Err(bad_model!("a StableHLO region does not end by returning"));
        };
        self.bind(ir, bindings, region.arguments.clone(), arguments)
            .map_err(|error| error.context("an argument does not fit"))?;
        self.depth += 1;
        for operation in operations {
            self.operation(ir, bindings, operation).map_err(|error| located(error, operation))?;
        }
        self.depth -= 1;
        bindings.arrays(&end.operands)
    }

    fn operation(
        &mut self,
        ir: &mut Builder,
        bindings: &mut Bindings,
        operation: &'a Operation,
    ) -> Result<()> {
        let row = ops::row(&operation.name)
            .ok_or_else(|| unsupported!("the op {} is not supported", operation.name))?;
        let operands = bindings.arrays(&operation.operands)?;
        let cx = &mut Cx {
            lowerer: self,
            ir,
            bindings,
            operation,
            property_names: row.properties,
            operands: &operands,
        };
        let results = if row.is_arithmetic { cx.widened(row.lower)? } else { (row.lower)(cx)? };
        self.work += operands.len();
        self.bind(ir, bindings, operation.results.clone(), &results)
    }

    /// Deals `arrays` out to values, each of which takes as many as its type says.
    pub fn bind(
        &mut self,
        ir: &Builder,
        bindings: &mut Bindings,
        ids: impl IntoIterator<Item = Id>,
        mut arrays: &[Value],
    ) -> Result<()> {
        let given = arrays.len();
        self.work += 1 + given;
        for id in ids {
            let declared = &self.module.types[id];
            let own = arrays.split_off(..declared.arrays());
            let own = own.ok_or_else(|| tensorkiln_error::invalid!("expected more than {given} arrays"))?;
            if let [array] = *own {
                ensure!(declared.admits(ir.shape(array)), "expected {declared}, but got {}", ir.shape(array));
            }
            bindings.0.insert(id, own.into());
            self.work += 1;
        }
        ensure!(arrays.is_empty(), "expected {} arrays, but got {given}", given - arrays.len());
        if self.work > MAX_WORK { Err(too_large()) } else { Ok(()) }
    }
}
