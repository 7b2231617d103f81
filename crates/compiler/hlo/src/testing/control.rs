//! Recipes for loops, cases and checks.

use std::sync::Arc;

use tensorkiln_error::{Result, ensure};
use tensorkiln_tensor::{DType, Shape, Tensor};

use super::arithmetic::{condition, extend};
use super::scope::Scope;
use super::structure::update;
use crate::{Comparison, Op, Piece, Reduction, Value};

const MAX_DEPTH: usize = 2;

fn arguments(scope: &mut Scope) -> Result<Vec<Value>> {
    ensure!(scope.depth < MAX_DEPTH, "regions are nested too deeply");
    let mut arguments = Vec::new();
    for _ in 0..scope.rng.usize(1..5) {
        arguments.push(match arguments.last() {
            Some(&previous) if scope.one_in(3) => scope.like(previous)?,
            _ => scope.pick(|_| true)?,
        });
    }
    Ok(arguments)
}

/// A region's result of the shape of `parameter`: itself, another value, or something made from one.
fn successor(scope: &mut Scope, parameter: Value) -> Value {
    let shape = scope.ir.shape(parameter).clone();
    let other = scope.existing(|other| *other == shape).unwrap_or(parameter);
    match scope.rng.usize(..8) {
        0 | 1 => parameter,
        2 | 3 => other,
        4 => extend(scope, other, 2),
        5 => extend(scope, parameter, 2),
        _ => scope.attempt(|scope| Ok(vec![update(scope, parameter)?])).map_or(parameter, |made| made[0]),
    }
}

/// Makes `value` matter to `result`, so that the work behind it is not dead.
fn mix(scope: &mut Scope, result: Value, value: Value) -> Result<Vec<Value>> {
    let (dtype, len) = (scope.ir.dtype(result), scope.ir.shape(result).len());
    let taken = len.min(scope.ir.shape(value).len());
    let (flat, source) = (scope.ir.flatten(result)?, scope.ir.flatten(value)?);
    let head = scope.ir.slice(source, &[0], &[taken])?;
    let (head, tail) = (scope.ir.convert(head, dtype)?, scope.ir.slice(flat, &[0], &[len - taken])?);
    let mixed = scope.ir.concat(&[head, tail], 0)?;
    Ok(vec![scope.ir.reshape(mixed, &scope.ir.dims(result))?])
}

/// Random work, and then one result for each of `parameters`.
fn region_results(scope: &mut Scope, parameters: &[Value]) -> Vec<Value> {
    let count = scope.rng.usize(..4);
    let made = scope.run_recipes(count);
    let mut results: Vec<_> = parameters.iter().map(|&parameter| successor(scope, parameter)).collect();
    for value in made {
        let slot = scope.rng.usize(..results.len());
        if let Some(mixed) = scope.attempt(|scope| mix(scope, results[slot], value)) {
            results[slot] = mixed[0];
        }
    }
    results
}

/// Checks and clamps `counter` as an index below `end`, as a lowered list access does.
fn checked_index(scope: &mut Scope, counter: Value, end: usize) -> Result<Value> {
    let ir = &mut scope.ir;
    let (above, below) = (ir.ge(counter, 0)?, ir.lt(counter, end)?);
    let inside = ir.and(above, below)?;
    ir.check(inside, ["index ".into(), Piece::Element(0), " is out of range".into()], &[counter])?;
    ir.clamp(counter, 0, end.saturating_sub(1))
}

/// The state is a counter, a second counter, the limit, and then anything.
pub(super) fn counted_loop(scope: &mut Scope) -> Result<Vec<Value>> {
    let dtype = scope.choose(&[DType::I32, DType::I32, DType::I64]);
    let (start, step, trips) =
        (scope.choose(&[0, 0, 0, 1, 3]), scope.choose(&[1, 1, 1, 2, -1]), scope.rng.i64(0..5));
    let first = scope.ir.integer(dtype, start)?;
    let second = if scope.one_in(4) { scope.ir.integer(dtype, 1)? } else { first };
    let limit = Tensor::from_i64s(dtype, &[], &[start + step * trips])?;
    let limit = if scope.rng.bool() { scope.ir.constant(limit) } else { scope.input(limit) };
    let state = [vec![first, second, limit], arguments(scope)?].concat();

    let (mut test, parameters) = scope.nested(&state)?;
    let forwards = [Comparison::Lt, Comparison::Lt, Comparison::Le, Comparison::Ne];
    let comparison = scope.choose(if step > 0 { &forwards } else { &[Comparison::Gt, Comparison::Ge] });
    let mut proceed = test.ir.compare(comparison, parameters[0], parameters[2])?;
    if scope.one_in(3) {
        let also = if scope.rng.bool() {
            test.ir.lt(parameters[1], 4)?
        } else {
            condition(&mut test, parameters[3])?
        };
        let any = test.ir.reduce_all(Reduction::Max, also)?;
        proceed = test.ir.and(proceed, any)?;
    }

    let (mut body, parameters) = scope.nested(&state)?;
    body.counter = Some(parameters[scope.rng.usize(..2)]);
    if step > 0 && scope.one_in(3) {
        let end = (start + step * trips + scope.choose(&[-1, 0, 0, 1, 1, 1, 2, 2, 2, 2])).max(0);
        body.counter = Some(checked_index(&mut body, parameters[0], end as usize)?);
    }
    let rest = region_results(&mut body, &parameters[3..]);
    let counters = vec![body.ir.add(parameters[0], step)?, body.ir.add(parameters[1], step)?, parameters[2]];

    let (condition, body) = (test.ir.finish(&[proceed]), body.ir.finish(&[counters, rest].concat()));
    let mut results =
        scope.ir.push_many(Op::While { condition: Arc::new(condition), body: Arc::new(body) }, &state)?;
    results.retain(|_| !scope.one_in(4));
    Ok(results.into_vec())
}

/// A recurrent layer: `h = f(inputs[i] · u + h · w)`, with every `h` kept.
pub(super) fn recurrence(scope: &mut Scope) -> Result<Vec<Value>> {
    ensure!(scope.depth < MAX_DEPTH, "regions are nested too deeply");
    let [steps, batch, features, units] = [4, 3, 20, 18].map(|limit| scope.extent(limit).max(1));
    let (smooth, backwards, dtype) = (scope.rng.bool(), scope.one_in(4), DType::F32);
    let state = [
        scope.ir.integer(DType::I32, 0)?,
        scope.fresh(dtype, &[batch, units])?,
        scope.ir.zeros(dtype, &[steps, batch, units])?,
        scope.fresh(dtype, &[steps, batch, features])?,
        scope.weights(dtype, &[features, units])?,
        scope.weights(dtype, &[units, units])?,
    ];
    let condition = scope.ir.region(&state, |ir, state| Ok(vec![ir.lt(state[0], steps)?]))?;
    let (mut body, parameters) = scope.nested(&state)?;
    let [counter, hidden, outputs, inputs, u, w] = parameters[..] else {
        unreachable!("the state has six parts")
    };
    let index = if backwards { body.ir.sub(steps - 1, counter)? } else { counter };
    let (index, ir) = (checked_index(&mut body, index, steps)?, &mut body.ir);
    let input = ir.dynamic_slice(inputs, &[index], &[1, batch, features])?;
    let (input, w_scaled) = (ir.reshape(input, &[batch, features])?, ir.mul(w, 0.25)?);
    let (projected, carried) = (ir.dot(input, u)?, ir.dot(hidden, w_scaled)?);
    let total = ir.add(projected, carried)?;
    let hidden = if smooth { ir.tanh(total)? } else { ir.clamp(total, -1, 1)? };
    let entry = ir.expand_dims(hidden, 0)?;
    let next =
        [ir.add(counter, 1)?, hidden, ir.dynamic_update_slice(outputs, entry, &[index])?, inputs, u, w];
    let body = Arc::new(body.ir.finish(&next));
    Ok(scope.ir.push_many(Op::While { condition, body }, &state)?[1..3].to_vec())
}

pub(super) fn case(scope: &mut Scope) -> Result<Vec<Value>> {
    let (arguments, count) = (arguments(scope)?, scope.rng.usize(1..4));
    let index = match scope.counter {
        Some(counter) => counter,
        None => scope.indices(&[], count)?,
    };
    let index = scope.ir.convert(index, DType::I32)?;
    let mut branches = Vec::new();
    for _ in 0..count {
        let (mut branch, parameters) = scope.nested(&arguments)?;
        let results = region_results(&mut branch, &parameters);
        branches.push(Arc::new(branch.ir.finish(&results)));
    }
    let mut results = scope.ir.push_many(Op::Case { branches }, &[&[index], &arguments[..]].concat())?;
    results.retain(|_| !scope.one_in(4));
    Ok(results.into_vec())
}

/// A check that rarely fails.
pub(super) fn check(scope: &mut Scope) -> Result<Vec<Value>> {
    let x = scope.pick(|shape: &Shape| shape.dtype().is_signed_integer())?;
    let elements = scope.traced(x)?.tensor.to_i64s()?;
    let largest = elements.into_iter().max().unwrap_or(0);
    let fails = scope.one_in(8);
    let holds = scope.ir.compare(if fails { Comparison::Lt } else { Comparison::Le }, x, largest)?;
    let summary = Piece::Summary { operand: 0, limit: 3 };
    let message = [Piece::Element(0), " at ".into(), Piece::Position, " is too large in ".into(), summary];
    let outer = scope.ir.set_origin(Some(format!("check_{}", scope.rng.u16(..)).into()));
    scope.ir.check(holds, message, &[x])?;
    scope.ir.set_origin(outer);
    Ok(Vec::new())
}
