//! Loops and branches in compiled form. Whatever does not fit, the runtime's executor runs.

use std::iter::zip;
use std::sync::Arc;

use itertools::Itertools;
use rustc_hash::FxHashMap;
use tensorkiln_error::{ErrorKind, Result, ensure, internal};
use tensorkiln_graph::DataType;
use tensorkiln_hlo::{Builder, Computation, Op, Value};
use tensorkiln_tensor::{DType, Tensor};
use tensorkiln_value::Variable;

use crate::trace::{Region, Symbol};
use crate::{Attempt, Control, Lowering, Obstacle, Registry, Routine, Stop, decline, decline_unless};

/// Each level may lower the next a few times, so the cost is exponential in this.
const MAX_NESTING: usize = 6;

pub(crate) fn register(ops: &mut Registry) {
    for op in ["While", "StatelessWhile", "XlaWhile", "If", "StatelessIf", "XlaIf", "Case", "StatelessCase"] {
        ops.add(op, control).on_objects();
    }
    // Calls are inlined before lowering; one is left only to report its fault.
    for op in ["PartitionedCall", "StatefulPartitionedCall", "BatchFunction"] {
        ops.add(op, |_| Err(internal!("a call was not inlined").into()));
    }
    ops.add("ToBool", |cx| {
        let truth = to_bool(cx.ir, cx.input("input")?)?;
        cx.output(truth)
    });
}

fn control(cx: &mut Lowering) -> Attempt {
    match cx.step.control.as_deref() {
        Some(Control::While { condition, body }) => while_loop(cx, condition, body),
        Some(Control::If { then, otherwise }) => {
            let truth = to_bool(cx.ir, cx.input_at(0)?)?;
            branch(cx, truth, &[otherwise, then])
        }
        Some(Control::Case { branches }) => {
            let index = cx.input_at(0)?;
            ensure!(cx.rank(index) == 0, "the branch index must be a scalar, but is {}", cx.ir.shape(index));
            branch(cx, index, &branches.iter().collect_vec())
        }
        _ => Err(internal!("the node's functions were not resolved").into()),
    }
}

/// A scalar is true unless it is zero or empty; any other tensor is true if it has elements.
fn to_bool(ir: &mut Builder, value: Value) -> Result<Value> {
    if ir.rank(value) > 0 {
        return Ok(ir.constant(Tensor::scalar(!ir.shape(value).is_empty())));
    }
    if ir.dtype(value) == DType::Bool {
        return Ok(value);
    }
    let zero = ir.zeros(ir.dtype(value), &[])?;
    ir.ne(value, zero)
}

fn branch(cx: &mut Lowering, selector: Value, branches: &[&Arc<Routine>]) -> Attempt {
    if cx.known(selector)?.is_none() {
        match all_branches(cx, selector, branches) {
            Ok(results) => return cx.set_all_outputs(results),
            // The branches differ in shape, or one cannot be lowered: specialise on which one runs.
            Err(Stop::Cut(Obstacle::Host(_))) => {}
            Err(stop @ (Stop::Cut(Obstacle::NeedsValue) | Stop::Failed(_))) => return Err(stop),
        }
    }
    let index = cx.evaluate(selector)?.to_i64s()?[0];
    let taken = usize::try_from(index).unwrap_or(usize::MAX).min(branches.len() - 1);
    let results = cx.tracer.inline(cx.ir, branches[taken], cx.operands[1..].to_vec())?;
    cx.set_all_outputs(results)
}

fn all_branches(cx: &mut Lowering, selector: Value, branches: &[&Arc<Routine>]) -> Attempt<Vec<Symbol>> {
    let arguments = &cx.operands[1..];
    let is_state = vec![false; arguments.len()];
    let mut regions: Vec<_> =
        branches.iter().map(|branch| region(cx, branch, arguments, &is_state, &[])).try_collect()?;
    // A branch made from TF1's control flow gives no value for what only the other one computes.
    let is_absent = |region: &Region, index: usize| {
        matches!(region.results[index], Symbol::Optional(None))
            && branches[0].slots[branches[0].results[index]].0 != DataType::Variant
    };
    let (mut forms, mut shapes) = (Vec::new(), Vec::new());
    for index in 0..cx.results.len() {
        let mut present = regions.iter().filter(|region| !is_absent(region, index));
        let first = present.next().unwrap_or(&regions[0]);
        let form = &first.results[index];
        if !present.all(|region| region.results[index].has_form_of(&region.ir, form, &first.ir)) {
            return Err(decline("its branches give different shapes"));
        }
        forms.push(form.clone());
        shapes.push(first.ir.shapes(&arrays([form])));
    }
    for region in &mut regions {
        for index in (0..forms.len()).filter(|&index| is_absent(region, index)).collect_vec() {
            let zeros: Vec<_> = shapes[index]
                .iter()
                .map(|shape| region.ir.zeros(shape.dtype(), shape.dims()))
                .try_collect()?;
            region.results[index] = refill(&forms[index], &mut zeros.into_iter())?;
        }
    }
    let written = regions.iter().flat_map(|region| &region.writes).map(|(variable, _)| variable.clone());
    let written = written.unique_by(Arc::as_ptr).collect_vec();
    let before: Vec<_> = written.iter().map(|variable| value_before(cx, variable)).try_collect()?;
    let captures = regions.iter().flat_map(|region| &region.captures);
    let operands = before.iter().chain(captures).copied().unique().collect_vec();

    let mut computations = Vec::new();
    for region in regions {
        let writes: FxHashMap<_, _> =
            region.writes.iter().map(|(variable, value)| (Arc::as_ptr(variable), *value)).collect();
        let outer =
            zip(&written, &before).map(|(variable, &before)| match writes.get(&Arc::as_ptr(variable)) {
                Some(&value) => Exit::Own(value),
                None => Exit::Outer(before),
            });
        let exits = arrays(&region.results).into_iter().map(Exit::Own).chain(outer).collect_vec();
        computations.push(close(cx.ir, region, &operands, 0, &exits)?);
    }
    let mut given = computations.iter().map(|branch| branch.shapes(branch.results()));
    decline_unless(given.all_equal(), "its branches give a variable different shapes")?;
    let index = cx.ir.convert(selector, DType::I32)?;
    let values = cx.ir.push_many(Op::Case { branches: computations }, &[&[index], &operands[..]].concat())?;
    let mut values = values.into_iter();
    let results = forms.iter().map(|form| refill(form, &mut values)).try_collect()?;
    zip(&written, values).try_for_each(|(variable, value)| cx.assign(variable, value))?;
    Ok(results)
}

fn while_loop(cx: &mut Lowering, condition: &Routine, body: &Routine) -> Attempt {
    let is_state = body.unchanged.iter().map(|unchanged| !unchanged).collect_vec();
    let mut arguments: Vec<_> =
        cx.operands.iter().map(|operand| cx.tracer.open_list(cx.ir, operand)).try_collect()?;
    let mut variables: Vec<Arc<Variable>> = Vec::new();
    // Only lowering the body tells which variables it writes, and what it puts in lists that start empty.
    let body = loop {
        let body = region(cx, body, &arguments, &is_state, &variables)?;
        let mut settled = body.writes.len() == variables.len();
        variables = body.writes.iter().map(|(variable, _)| variable.clone()).collect();
        for (before, after) in zip(&mut arguments, &body.results) {
            if let (Symbol::List(before), Symbol::List(after)) = (before, after)
                && let (None, Some(items)) = (before.items, after.items)
                && before.len == after.len
            {
                before.items = Some(cx.ir.zeros(before.dtype, &body.ir.dims(items))?);
                settled = false;
            }
        }
        if settled {
            break body;
        }
    };
    let mut condition = region(cx, condition, &arguments, &is_state, &variables)?;
    let mut state = arrays(selected(&arguments, &is_state));
    let first_variable = state.len();
    for variable in &variables {
        state.push(value_before(cx, variable)?);
    }
    let mut next = arrays(selected(&body.results, &is_state));
    next.extend(body.writes.iter().map(|&(_, value)| value));
    let keeps_form =
        zip(&arguments, &body.results).all(|(before, after)| before.has_form_of(cx.ir, after, &body.ir));
    if !keeps_form || cx.ir.shapes(&state) != body.ir.shapes(&next) {
        return Err(decline("its shapes change"));
    }
    let untouched = &condition.ir.parameters()[first_variable..state.len()];
    if !condition.writes.iter().map(|(_, value)| value).eq(untouched) {
        return Err(decline("its condition writes a variable"));
    }

    let captures = condition.captures.iter().chain(&body.captures).copied().unique().collect_vec();
    let operands = [&state[..], &captures].concat();
    if operands.iter().any(|&operand| cx.dtype(operand) == DType::String) {
        return Err(decline("it carries strings"));
    }
    let truth = to_bool(&mut condition.ir, condition.results[0].tensor()?)?;
    let condition = close(cx.ir, condition, &operands, state.len(), &[Exit::Own(truth)])?;
    let exits = next.into_iter().map(Exit::Own).chain(captures.into_iter().map(Exit::Outer)).collect_vec();
    let body = close(cx.ir, body, &operands, state.len(), &exits)?;
    let mut values = cx.ir.push_many(Op::While { condition, body }, &operands)?.into_iter();
    let results = zip(cx.operands, zip(&arguments, is_state)).map(|(operand, (form, is_state))| {
        if is_state { refill(form, &mut values) } else { Ok(operand.clone()) }
    });
    let results: Vec<_> = results.try_collect()?;
    zip(&variables, values).try_for_each(|(variable, value)| cx.assign(variable, value))?;
    cx.set_all_outputs(results)
}

/// Lowers a routine into a region whose state is some of its arguments, then `variables`.
///
/// A fault of the model's in it cuts the cluster, since the region may never run. A bug or a limit fails the call.
fn region(
    cx: &mut Lowering,
    routine: &Routine,
    arguments: &[Symbol],
    is_state: &[bool],
    variables: &[Arc<Variable>],
) -> Attempt<Region> {
    if cx.tracer.depth() == MAX_NESTING {
        return Err(decline("it is nested too deeply"));
    }
    let mut state = arrays(selected(arguments, is_state));
    for variable in variables {
        state.push(value_before(cx, variable)?);
    }
    let shapes = cx.ir.shapes(&state);
    let lowered = cx.tracer.region(cx.ir, |tracer, ir| {
        let mut state = shapes.into_iter().map(|shape| tracer.state(ir, shape)).collect_vec().into_iter();
        let inside = zip(arguments, is_state).map(|(argument, &is_state)| match is_state {
            true => refill(argument, &mut state),
            false => argument.map(&mut |outer| tracer.capture(ir, outer)),
        });
        let inside = inside.try_collect()?;
        zip(variables, state).for_each(|(variable, value)| tracer.write(variable, value));
        tracer.inline(ir, routine, inside)
    });
    lowered.map_err(|stop| match stop {
        Stop::Failed(error) if is_fault_of_model(error.kind()) => decline("its body fails with these shapes"),
        stop => stop,
    })
}

/// Whether the executor would meet the same error, if it ran the node.
fn is_fault_of_model(kind: ErrorKind) -> bool {
    matches!(kind, ErrorKind::BadModel | ErrorKind::InvalidArgument | ErrorKind::Unsupported)
}

/// The value with which a variable enters a loop or a branch that writes it.
fn value_before(cx: &mut Lowering, variable: &Arc<Variable>) -> Attempt<Value> {
    decline_unless(cx.tracer.variable_shape(cx.ir, variable).is_some(), "it initialises a variable")?;
    Ok(cx.read(variable)?)
}

/// A result of a closed region.
enum Exit {
    Own(Value),
    /// One of the operands that are not state, passed through.
    Outer(Value),
}

/// The region as a computation over `operands`: its state, then values that include its captures.
fn close(
    ir: &Builder,
    region: Region,
    operands: &[Value],
    state_count: usize,
    exits: &[Exit],
) -> Result<Arc<Computation>> {
    let own = exits.iter().filter_map(|exit| if let Exit::Own(value) = exit { Some(*value) } else { None });
    let open = region.ir.finish(&own.collect_vec());
    ir.region(operands, |ir, parameters| {
        let inside: FxHashMap<_, _> = zip(operands, parameters).skip(state_count).collect();
        let captures = region.captures.iter().map(|outer| inside[outer]);
        let mut own = ir
            .inline(&open, &parameters[..state_count].iter().chain(captures).copied().collect_vec())?
            .into_iter();
        let result = |exit: &Exit| match exit {
            Exit::Own(_) => own.next(),
            Exit::Outer(outer) => Some(*inside[outer]),
        };
        Ok(exits.iter().filter_map(result).collect())
    })
}

fn selected<'a>(symbols: &'a [Symbol], chosen: &'a [bool]) -> impl Iterator<Item = &'a Symbol> {
    zip(symbols, chosen).filter_map(|(symbol, &chosen)| chosen.then_some(symbol))
}

fn arrays<'a>(symbols: impl IntoIterator<Item = &'a Symbol>) -> Vec<Value> {
    let mut arrays = Vec::new();
    symbols.into_iter().for_each(|symbol| symbol.collect_arrays(&mut arrays));
    arrays
}

/// A symbol of the same form with the next of `values` as its arrays.
fn refill(form: &Symbol, values: &mut dyn Iterator<Item = Value>) -> Result<Symbol> {
    form.map(&mut |_| values.next().ok_or_else(|| internal!("too few arrays")))
}
