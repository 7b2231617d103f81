//! Simplifies loops and cases. A region is rebuilt with what is known outside it: constants move in, work that is
//! the same on every trip moves out, and state that is the same twice is carried once.

mod counters;
mod imports;
mod invariants;
mod projections;

use std::iter::zip;
use std::sync::Arc;

use itertools::Itertools;
use rustc_hash::FxHashMap;
use tensorkiln_error::Result;

use super::range::Range;
use super::rewriter::Rewriter;
use crate::{Computation, Op, Value};
use counters::{Trips, counter_step};
use imports::Imports;
use invariants::Invariants;

/// `operands` are the index and the arguments.
pub(super) fn simplify_case(
    outer: &mut Rewriter,
    branches: &[Arc<Computation>],
    operands: &[Value],
) -> Result<Vec<Value>> {
    let (arguments, last) = (&operands[1..], branches.len() as i128 - 1);
    let index = outer.range(operands[0]).expect("an index is an integer");
    if index.high < 0 || index.low >= last || last == 0 {
        return outer.inline(&branches[last as usize], arguments);
    }
    if let Some(taken) = index.as_point() {
        return outer.inline(&branches[taken as usize], arguments);
    }
    let imports = Imports::new(outer, arguments.iter().copied());
    let rebuild = |branch: &Arc<Computation>| {
        let mut inner = Rewriter::default();
        let parameters = imports.declare(outer, &mut inner);
        let arguments: Vec<_> =
            arguments.iter().map(|&x| imports.inside(outer, &mut inner, &parameters, x)).try_collect()?;
        let results = inner.inline(branch, &arguments)?;
        Ok(Arc::new(inner.finish(&results)))
    };
    let rebuilt = branches.iter().map(rebuild).collect::<Result<_>>()?;
    let mut results =
        outer.push(Op::Case { branches: rebuilt }, &[&operands[..1], imports.values()].concat())?;
    // An argument that every branch hands back need not go through the case.
    for (position, result) in results.iter_mut().enumerate() {
        let mut returned =
            branches.iter().map(|branch| match branch.definition(branch.results()[position]).op {
                Op::Parameter { index, .. } => Some(arguments[index]),
                _ => None,
            });
        *result = returned.all_equal_value().ok().flatten().unwrap_or(*result);
    }
    Ok(results.into_vec())
}

pub(super) fn simplify_loop(
    outer: &mut Rewriter,
    condition: &Computation,
    body: &Computation,
    first: &[Value],
) -> Result<Vec<Value>> {
    let fixed: Vec<_> = (0..first.len())
        .map(|slot| (body.results()[slot] == body.parameters()[slot]).then_some(first[slot]))
        .collect();
    let (test, work) =
        (Invariants::hoist(outer, condition, &fixed)?, Invariants::hoist(outer, body, &fixed)?);
    let steps: Vec<_> = (0..first.len()).map(|slot| counter_step(outer, &work, slot)).collect();
    let trips = Trips::of(outer, &test, first, &steps);
    match trips.exact() {
        Some(0) if !condition.has_effect() => return Ok(first.to_vec()),
        Some(1) if !condition.has_effect() => return outer.inline(body, first),
        _ => {}
    }
    let batched = projections::batch(&work, trips)?;
    let work = match &batched {
        Some(body) => Invariants::hoist(outer, body, &fixed)?,
        None => work,
    };

    let state = State::new(&work, first, &fixed, &steps);
    let imports = Imports::new(outer, test.needed().chain(work.needed()));
    let rebuild = |region: &Invariants,
                   trips_done: Option<i128>,
                   results: &[Value]|
     -> Result<(Rewriter, Vec<Value>, Vec<Value>)> {
        let mut inner = Rewriter::default();
        let carried = state.carried.iter().map(|&slot| {
            let range = counters::range(outer, first[slot], steps[slot], trips_done);
            inner.parameter(outer.shape(first[slot]).clone(), range)
        });
        let carried = carried.collect_vec();
        let imported = imports.declare(outer, &mut inner);
        let mut copies = vec![None; region.region.values().len()];
        for (parameter, place) in zip(region.region.parameters(), &state.places) {
            copies[parameter.index()] = place.map(|place| carried[place]);
        }
        for (value, hoisted) in region.boundary() {
            copies[value.index()] = Some(imports.inside(outer, &mut inner, &imported, hoisted)?);
        }
        let results =
            inner.complete(region.region, copies, |instruction| region.stays(instruction), results)?;
        Ok((inner, results, imported))
    };
    let (condition, verdict, _) = rebuild(&test, trips.most, condition.results())?;
    let next = state.carried.iter().map(|&slot| work.region.results()[slot]).collect_vec();
    let (body, next, imported) = rebuild(&work, trips.most.map(|most| (most - 1).max(0)), &next)?;

    let op = Op::While {
        condition: Arc::new(condition.finish(&verdict)),
        body: Arc::new(body.finish(&[next, imported].concat())),
    };
    let operands =
        state.carried.iter().map(|&slot| first[slot]).chain(imports.values().iter().copied()).collect_vec();
    let results = outer.push(op, &operands)?;
    let last = |slot: usize| {
        let Some(place) = state.places[slot] else { return first[slot] };
        let (shape, start) =
            (outer.shape(first[slot]).clone(), outer.range(first[slot]).and_then(Range::as_point));
        let counted = || start?.checked_add(steps[slot]?.checked_mul(trips.exact()?)?);
        counted().and_then(|end| outer.full_of_integer(&shape, end)).unwrap_or(results[place])
    };
    Ok((0..first.len()).map(last).collect())
}

/// The part of a loop's state that changes.
struct State {
    /// The slots that the new loop carries.
    carried: Vec<usize>,
    /// For each slot that changes, the place in `carried` of one that always equals it.
    places: Vec<Option<usize>>,
}

impl State {
    /// Two slots are always equal if they start alike, and get the same value or count by the same step.
    fn new(body: &Invariants, first: &[Value], fixed: &[Option<Value>], steps: &[Option<i128>]) -> Self {
        let (mut carried, mut known) = (Vec::new(), FxHashMap::default());
        let place = |slot: usize| {
            let change = steps[slot].ok_or(body.region.results()[slot]);
            fixed[slot].is_none().then(|| {
                *known.entry((first[slot], change)).or_insert_with(|| {
                    carried.push(slot);
                    carried.len() - 1
                })
            })
        };
        let places = (0..first.len()).map(place).collect();
        Self { carried, places }
    }
}
