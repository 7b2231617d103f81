//! Counters: integer scalars of a loop's state that change by a constant on every trip.

use rustc_hash::FxHashSet;

use super::invariants::Invariants;
use crate::passes::range::Range;
use crate::passes::rewriter::Rewriter;
use crate::{BinaryOp, Comparison, Op, Value};

/// What the body adds to a slot, if it is a counter.
pub(super) fn counter_step(outer: &Rewriter, body: &Invariants, slot: usize) -> Option<i128> {
    let (counter, next) =
        (body.region.parameters()[slot], body.region.definition(body.region.results()[slot]));
    let constant = |value| outer.range(body.outside(value)?)?.as_point();
    match (&next.op, &next.operands[..]) {
        _ if body.region.rank(counter) > 0 => None,
        (Op::Binary(BinaryOp::Add), &[x, step] | &[step, x]) if x == counter => constant(step),
        (Op::Binary(BinaryOp::Sub), &[x, step]) if x == counter => constant(step).map(|step| -step),
        _ => None,
    }
}

/// The values that a counter takes in up to `trips` trips, unless it might wrap around.
pub(super) fn range(
    outer: &Rewriter,
    first: Value,
    step: Option<i128>,
    trips: Option<i128>,
) -> Option<Range> {
    let (start, travel) = (outer.range(first)?, step?.checked_mul(trips?)?);
    let range =
        Range { low: start.low.checked_add(travel.min(0))?, high: start.high.checked_add(travel.max(0))? };
    Range::of_type(outer.dtype(first))?.contains(range).then_some(range)
}

/// Bounds on how often a loop's body runs.
#[derive(Clone, Copy)]
pub(super) struct Trips {
    pub least: i128,
    pub most: Option<i128>,
}

impl Trips {
    const UNKNOWN: Self = Self { least: 0, most: None };
    const ENDLESS: Self = Self { least: i128::MAX, most: None };

    pub fn exact(self) -> Option<i128> {
        self.most.filter(|&most| most == self.least)
    }

    /// The loop ends with the first of its condition's conjuncts that fails.
    pub fn of(outer: &Rewriter, condition: &Invariants, first: &[Value], steps: &[Option<i128>]) -> Self {
        let (mut trips, mut pending, mut seen) =
            (Self::ENDLESS, condition.region.results().to_vec(), FxHashSet::default());
        while let Some(conjunct) = pending.pop() {
            let instruction = condition.region.definition(conjunct);
            let counted = |comparison, counter: Value, limit| {
                let Op::Parameter { index, .. } = condition.region.definition(counter).op else {
                    return None;
                };
                Self::counting(
                    outer,
                    comparison,
                    first[index],
                    steps[index]?,
                    outer.range(condition.outside(limit)?)?,
                )
            };
            let own = match (
                condition.outside(conjunct).and_then(|x| outer.range(x)),
                &instruction.op,
                &instruction.operands[..],
            ) {
                (Some(Range::TRUE), ..) => continue,
                (Some(Range::FALSE), ..) => Some(Self { least: 0, most: Some(0) }),
                (_, Op::Binary(BinaryOp::And), parts) => {
                    pending.extend(parts.iter().filter(|&&part| seen.insert(part)));
                    continue;
                }
                (_, &Op::Compare(comparison), &[x, y]) => {
                    counted(comparison, x, y).or_else(|| counted(mirrored(comparison), y, x))
                }
                _ => None,
            };
            let own = own.unwrap_or(Self::UNKNOWN);
            trips = Self {
                least: trips.least.min(own.least),
                most: trips.most.into_iter().chain(own.most).min(),
            };
        }
        trips
    }

    /// For the condition `comparison(counter, limit)`.
    fn counting(
        outer: &Rewriter,
        comparison: Comparison,
        first: Value,
        step: i128,
        limit: Range,
    ) -> Option<Self> {
        let (start, whole) = (outer.range(first)?, Range::of_type(outer.dtype(first))?);
        // Counting down is counting up, with everything negated.
        let (comparison, step, [start, limit, whole]) = match step {
            0 => return None,
            1.. => (comparison, step, [start, limit, whole]),
            _ => (mirrored(comparison), -step, [start, limit, whole].map(Range::negated)),
        };
        let end = match comparison {
            Comparison::Lt => limit,
            Comparison::Le => limit.plus(Range::point(1)),
            Comparison::Ne if step == 1 && start.high <= limit.low => limit,
            _ => return None,
        };
        let trips_between = |from: i128, to: i128| ((to - from).max(0) + step - 1) / step;
        let may_wrap = end.high - 1 + step > whole.high;
        (!may_wrap).then(|| Self {
            least: trips_between(start.high, end.low),
            most: Some(trips_between(start.low, end.high)),
        })
    }
}

/// The comparison that gives the same answer with its operands swapped.
fn mirrored(comparison: Comparison) -> Comparison {
    match comparison {
        Comparison::Lt => Comparison::Gt,
        Comparison::Le => Comparison::Ge,
        Comparison::Gt => Comparison::Lt,
        Comparison::Ge => Comparison::Le,
        Comparison::Eq | Comparison::Ne => comparison,
    }
}
