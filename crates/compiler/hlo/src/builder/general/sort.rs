//! Sorting with a comparator.

use std::iter::zip;

use itertools::Itertools;
use rustc_hash::FxHashMap;
use tensorkiln_error::{Result, ensure};
use tensorkiln_tensor::{DType, Shape, Tensor};

use crate::{BinaryOp, Builder, Comparison, Computation, Direction, Op, Value};

impl Builder {
    /// A stable sort. `comparator` takes two elements of the first operand, then two of the next, and so on, and
    /// says whether the first of each pair go before the second.
    pub fn sort_with(
        &mut self,
        operands: &[Value],
        axis: usize,
        comparator: &Computation,
    ) -> Result<Vec<Value>> {
        let paired = operands.iter().flat_map(|&x| [x, x]).collect_vec();
        let (takes, gives) =
            (comparator.shapes(comparator.parameters()), comparator.shapes(comparator.results()));
        let fits = paired.iter().map(|&x| Shape::scalar(self.dtype(x))).eq(takes.iter().cloned())
            && gives == [Shape::scalar(DType::Bool)];
        let shapes = self.shapes(operands);
        ensure!(fits, "a comparator from {takes:?} to {gives:?} cannot sort {shapes:?}");
        ensure!(shapes.iter().map(Shape::dims).all_equal_value().is_ok(), "cannot sort {shapes:?} together");

        let Some(keys) = Comparator::new(comparator).keys() else {
            return self.along_last_axis(operands, axis, |ir, rows| ir.sorting_network(rows, comparator));
        };
        let (results, directions): (Vec<_>, Vec<_>) = keys.into_iter().unzip();
        let keys = self.map(&Computation { results, ..comparator.clone() }, &paired)?;
        Ok(self.sort(&[&keys, operands].concat(), axis, &directions)?.split_off(keys.len()))
    }

    /// Batcher's bitonic sort of the last axis, in the form whose comparisons all point one way, which suits any
    /// length. It yields a permutation even if the comparator is not an order.
    fn sorting_network(&mut self, operands: &[Value], comparator: &Computation) -> Result<Vec<Value>> {
        let dims = self.dims(operands[0]);
        let axis = dims.len() - 1;
        let levels = 0..dims[axis].next_power_of_two().ilog2();
        let masks = levels
            .flat_map(|level| [(2i64 << level) - 1].into_iter().chain((0..level).rev().map(|j| 1 << j)));
        let masks = self.constant(Tensor::vector(masks.collect()));
        let pick = |ir: &mut Builder, x: Value, indices: Value| {
            let vectors = ir.expand_dims(indices, axis + 1)?;
            ir.gather(x, vectors, axis, axis)
        };
        let start = self.iota(DType::I64, &dims, axis)?;
        let captured = [&[masks], operands].concat();
        let order =
            self.repeat(self.shape(masks).len(), &captured, &[start], |ir, step, captured, order| {
                let (mask, place) = (ir.row_at(captured[0], step)?, ir.iota(DType::I64, &dims, axis)?);
                let partner = ir.xor(place, mask)?;
                let exists = ir.lt(partner, dims[axis])?;
                let partner = ir.select(exists, partner, place)?;
                let (low, high) = (ir.min(place, partner)?, ir.max(place, partner)?);
                let (first, second) = (pick(ir, order[0], low)?, pick(ir, order[0], high)?);
                let (mut forwards, mut backwards) = (Vec::new(), Vec::new());
                for &x in &captured[1..] {
                    let pair = [pick(ir, x, first)?, pick(ir, x, second)?];
                    forwards.extend(pair);
                    backwards.extend([pair[1], pair[0]]);
                }
                let (in_order, reversed) =
                    (ir.map(comparator, &forwards)?[0], ir.map(comparator, &backwards)?[0]);
                let (tied, was_later) = (ir.eq(in_order, reversed)?, ir.gt(first, second)?);
                let swap = ir.select(tied, was_later, reversed)?;
                let source = ir.select(swap, partner, place)?;
                Ok(vec![pick(ir, order[0], source)?])
            })?;
        operands.iter().map(|&x| pick(self, x, order[0])).collect()
    }
}

const FIRST: u8 = 1;
const SECOND: u8 = 2;

/// Recognises `k < k' || (k == k' && ..)`, where `k` is any function of the first elements and `k'` the same function
/// of the second ones.
struct Comparator<'a> {
    body: &'a Computation,
    /// For each value: a number shared by the values that are the same function, and which elements it reads.
    roles: Vec<(usize, u8)>,
}

impl<'a> Comparator<'a> {
    fn new(body: &'a Computation) -> Self {
        let (mut roles, mut numbers) = (Vec::<(usize, u8)>::new(), FxHashMap::default());
        for instruction in body.instructions() {
            if let Op::Parameter { index, .. } = instruction.op {
                roles.push((index / 2, if index.is_multiple_of(2) { FIRST } else { SECOND }));
                continue;
            }
            let (functions, sides): (Vec<_>, Vec<_>) =
                instruction.operands.iter().map(|x| roles[x.index()]).unzip();
            let fresh = body.parameters().len() + roles.len();
            let first = *numbers.entry((&instruction.op, functions)).or_insert(fresh);
            let sides = sides.into_iter().fold(0, |all, side| all | side);
            roles.extend(zip(first.., instruction.results()).map(|(number, _)| (number, sides)));
        }
        Self { body, roles }
    }

    /// Values that read the first elements, most significant first.
    fn keys(&self) -> Option<Vec<(Value, Direction)>> {
        let (mut keys, mut rest) = (Vec::new(), self.body.results()[0]);
        while let Some((key, tie_break)) = self.leading_key(rest) {
            keys.push(key);
            rest = tie_break;
        }
        keys.push(self.strict_key(rest)?);
        let sortable =
            keys.iter().all(|&(key, _)| self.body.dtype(key) != DType::String && self.body.rank(key) == 0);
        (sortable && !self.body.has_effect()).then_some(keys)
    }

    /// Splits `k < k' || (k == k' && rest)`.
    fn leading_key(&self, value: Value) -> Option<((Value, Direction), Value)> {
        self.either_way(value, BinaryOp::Or).find_map(|(strict, otherwise)| {
            let key = self.strict_key(strict)?;
            self.either_way(otherwise, BinaryOp::And).find_map(|(tie, rest)| {
                let (comparison, tied, _) = self.mirrored(tie)?;
                let same = self.roles[tied.index()] == self.roles[key.0.index()];
                (comparison == Comparison::Eq && same).then_some((key, rest))
            })
        })
    }

    fn strict_key(&self, value: Value) -> Option<(Value, Direction)> {
        match self.mirrored(value)? {
            (Comparison::Lt, key, true) | (Comparison::Gt, key, false) => Some((key, Direction::Ascending)),
            (Comparison::Gt, key, true) | (Comparison::Lt, key, false) => Some((key, Direction::Descending)),
            _ => None,
        }
    }

    /// A comparison of `k` and `k'`: its kind, `k`, and whether that is on the left.
    fn mirrored(&self, value: Value) -> Option<(Comparison, Value, bool)> {
        let definition = self.body.definition(value);
        let (&Op::Compare(comparison), &[x, y]) = (&definition.op, &definition.operands[..]) else {
            return None;
        };
        match (self.roles[x.index()], self.roles[y.index()]) {
            ((left, FIRST), (right, SECOND)) if left == right => Some((comparison, x, true)),
            ((left, SECOND), (right, FIRST)) if left == right => Some((comparison, y, false)),
            _ => None,
        }
    }

    /// The operands of `op` in both orders, if it defines `value`.
    fn either_way(&self, value: Value, op: BinaryOp) -> impl Iterator<Item = (Value, Value)> {
        let definition = self.body.definition(value);
        let operands =
            (definition.op == Op::Binary(op)).then(|| (definition.operands[0], definition.operands[1]));
        operands.into_iter().flat_map(|(x, y)| [(x, y), (y, x)])
    }
}
