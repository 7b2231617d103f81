//! A builder that simplifies: each op is rewritten by the rules, folded, or found to exist already before it is added.
//! Operands are thus always in their simplest form, and one sweep is enough.

use std::hash::BuildHasher;
use std::ops::Deref;

use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};
use smallvec::{SmallVec, smallvec};
use tensorkiln_error::Result;
use tensorkiln_tensor::{Dims, Shape, Tensor};

use super::control;
use super::fold::fold;
use super::range::Range;
use super::rules::{Node, rewrite};
use crate::infer::Shapes;
use crate::{Builder, Computation, Instruction, Op, Value};

pub(super) type Values = SmallVec<[Value; 4]>;

/// Rules emit ops, to which rules apply. These limits hold for each original instruction, and keep the sweep linear
/// and the stack shallow whatever the program.
const MAX_REWRITES: usize = 256;
const MAX_DEPTH: usize = 16;

#[derive(Default)]
pub(super) struct Rewriter {
    ir: Builder,
    /// One for each value.
    ranges: Vec<Option<Range>>,
    /// The first result of the latest instruction with each hash.
    seen: FxHashMap<u64, Value>,
    /// Conditions that are true, or the call would have ended.
    checked: FxHashSet<Value>,
    rewrites: usize,
    depth: usize,
}

impl Deref for Rewriter {
    type Target = Computation;

    fn deref(&self) -> &Computation {
        &self.ir
    }
}

impl Rewriter {
    pub fn finish(self, results: &[Value]) -> Computation {
        self.ir.finish(results)
    }

    /// `range` is what the caller knows of its elements.
    pub fn parameter(&mut self, shape: Shape, range: Option<Range>) -> Value {
        self.ranges.push(range.or(Range::of_type(shape.dtype())));
        self.ir.parameter(shape)
    }

    /// Adds a simplified copy of `callee`, and returns its results.
    pub fn inline(&mut self, callee: &Computation, arguments: &[Value]) -> Result<Vec<Value>> {
        let mut copies = vec![None; callee.values().len()];
        for (parameter, &argument) in callee.parameters().iter().zip(arguments) {
            copies[parameter.index()] = Some(argument);
        }
        self.complete(callee, copies, |_| true, callee.results())
    }

    /// Copies the `wanted` instructions of `old` but its parameters, and returns the copies of `results`. `copies`
    /// has an entry for each value of `old`, with those filled in that are needed from other instructions.
    pub fn complete(
        &mut self,
        old: &Computation,
        mut copies: Vec<Option<Value>>,
        wanted: impl Fn(&Instruction) -> bool,
        results: &[Value],
    ) -> Result<Vec<Value>> {
        for instruction in old.instructions() {
            if !matches!(instruction.op, Op::Parameter { .. }) && wanted(instruction) {
                self.copy(instruction, &mut copies)?;
            }
        }
        Ok(results.iter().map(|result| copies[result.index()].expect("results are copied")).collect())
    }

    /// Adds a simplified copy of an instruction whose operands have their `copies`, and notes those of its results.
    pub fn copy(&mut self, instruction: &Instruction, copies: &mut [Option<Value>]) -> Result<()> {
        let operands: Values =
            instruction.operands.iter().map(|x| copies[x.index()].expect("operands come first")).collect();
        let outer = self.ir.set_origin(instruction.origin.clone());
        self.rewrites = 0;
        let results = match &instruction.op {
            Op::While { condition, body } => control::simplify_loop(self, condition, body, &operands)?.into(),
            Op::Case { branches } => control::simplify_case(self, branches, &operands)?.into(),
            Op::Check(_) if self.is_known_true(operands[0]) => Values::new(),
            op if op.has_effect() => self.push(op.clone(), &operands)?,
            op => self.emit_many(op.clone(), &operands)?,
        };
        self.ir.set_origin(outer);
        instruction.results().zip(results).for_each(|(old, new)| copies[old.index()] = Some(new));
        Ok(())
    }

    /// Whether checking `condition` here is needless. From here on it is.
    fn is_known_true(&mut self, condition: Value) -> bool {
        self.shape(condition).is_empty()
            || self.range(condition) == Some(Range::TRUE)
            || !self.checked.insert(condition)
    }

    /// Adds an instruction as it is.
    pub fn push(&mut self, op: Op, operands: &[Value]) -> Result<Values> {
        let shapes = self.ir.infer(&op, operands)?;
        self.ranges.extend(shapes.iter().map(|shape| Range::of_type(shape.dtype())));
        self.ir.push_inferred(op, operands, shapes)
    }

    /// The simplest form of an op that has no regions and no effect.
    pub fn emit_many(&mut self, op: Op, operands: &[Value]) -> Result<Values> {
        let hash = FxBuildHasher.hash_one((&op, operands));
        if let Some(existing) = self.find_hashed(hash, &op, operands) {
            return Ok(existing.results().collect());
        }
        let shapes: Shapes = self.ir.infer(&op, operands)?;
        let range = |shape| Range::of_result(self, &op, operands, shape);
        let ranges: SmallVec<[_; 1]> = shapes.iter().map(range).collect();
        if let ([shape], true) = (&shapes[..], self.rewrites < MAX_REWRITES && self.depth < MAX_DEPTH) {
            (self.rewrites, self.depth) = (self.rewrites + 1, self.depth + 1);
            let simpler = rewrite(self, &Node { op: &op, operands, shape, range: ranges[0] });
            self.depth -= 1;
            if let Some(simpler) = simpler {
                debug_assert_eq!(self.shape(simpler), shape, "a rule changed the shape of {op:?}");
                return Ok(smallvec![simpler]);
            }
        }
        if let Some(tensors) = fold(self, &op, operands, &shapes) {
            return tensors
                .into_iter()
                .map(|tensor| Ok(self.emit_many(Op::Constant(tensor), &[])?[0]))
                .collect();
        }
        self.ranges.extend(ranges);
        let results = self.ir.push_inferred(op, operands, shapes)?;
        self.seen.extend(results.first().map(|&first| (hash, first)));
        Ok(results)
    }

    /// For rules, which give up if an op is refused.
    pub fn emit(&mut self, op: Op, operands: &[Value]) -> Option<Value> {
        let results = self.emit_many(op, operands);
        debug_assert!(results.is_ok(), "a rule made a malformed op: {results:?}");
        Some(results.ok()?[0])
    }

    /// The result of this op, if it has been added before.
    pub fn find(&self, op: &Op, operands: &[Value]) -> Option<Value> {
        self.find_hashed(FxBuildHasher.hash_one((op, operands)), op, operands).map(Instruction::result)
    }

    fn find_hashed(&self, hash: u64, op: &Op, operands: &[Value]) -> Option<&Instruction> {
        let candidate = self.definition(*self.seen.get(&hash)?);
        (candidate.operands[..] == *operands && candidate.op == *op).then_some(candidate)
    }

    pub fn range(&self, value: Value) -> Option<Range> {
        self.ranges[value.index()]
    }

    pub fn op(&self, value: Value) -> &Op {
        &self.definition(value).op
    }

    pub fn dims(&self, value: Value) -> Dims {
        self.ir.dims(value)
    }

    /// The op that defines `value` and its first operand.
    pub fn source(&self, value: Value) -> Option<(&Op, Value)> {
        let instruction = self.definition(value);
        Some((&instruction.op, *instruction.operands.first()?))
    }

    /// The constant of one element that every element of `value` equals.
    pub fn splat(&self, value: Value) -> Option<&Tensor> {
        let scalar = match self.source(value) {
            Some((Op::Broadcast { .. }, scalar)) => scalar,
            _ => value,
        };
        self.as_constant(scalar).filter(|tensor| tensor.len() == 1)
    }

    /// An array of `dims` whose elements are all the one of `scalar`.
    pub fn fill(&mut self, scalar: Tensor, dims: &[usize]) -> Option<Value> {
        let scalar = self.emit(Op::Constant(scalar.reshaped(&[]).ok()?), &[])?;
        self.broadcast(scalar, dims, &[])
    }

    pub fn full(&mut self, shape: &Shape, number: f64) -> Option<Value> {
        self.fill(Tensor::from_f64s(shape.dtype(), &[], &[number]).ok()?, shape.dims())
    }

    pub fn full_of_integer(&mut self, shape: &Shape, number: i128) -> Option<Value> {
        self.fill(Tensor::from_i64s(shape.dtype(), &[], &[number as i64]).ok()?, shape.dims())
    }

    pub fn broadcast(&mut self, x: Value, dims: &[usize], axes: &[usize]) -> Option<Value> {
        if self.shape(x).dims() == dims {
            return Some(x);
        }
        self.emit(Op::Broadcast { dims: dims.into(), axes: axes.into() }, &[x])
    }

    pub fn reshape(&mut self, x: Value, dims: &[usize]) -> Option<Value> {
        if self.shape(x).dims() == dims {
            Some(x)
        } else {
            self.emit(Op::Reshape { dims: dims.into() }, &[x])
        }
    }

    pub fn transpose(&mut self, x: Value, permutation: &[usize]) -> Option<Value> {
        if permutation.is_sorted() {
            Some(x)
        } else {
            self.emit(Op::Transpose { permutation: permutation.into() }, &[x])
        }
    }

    pub fn slice(&mut self, x: Value, starts: Dims, strides: Dims, dims: &[usize]) -> Option<Value> {
        self.emit(Op::Slice { starts, strides, dims: dims.into() }, &[x])
    }
}
