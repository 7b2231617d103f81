//! Building computations. Every method infers its result's shape, and refuses operands that do not fit.

mod algorithms;
mod arithmetic;
mod general;
mod known;
mod random;
mod structure;

use std::iter::zip;
use std::ops::Deref;
use std::sync::Arc;

use smallvec::SmallVec;
use tensorkiln_error::{ErrorKind, Result, ensure, invalid};
use tensorkiln_tensor::{DType, Dims, Shape, Tensor};

pub use arithmetic::Operand;
pub use general::*;
pub use random::{Generator, RandomStream, pair_axis};

use crate::infer::{Shapes, result_shapes};
use crate::{Check, Computation, Instruction, Op, Origin, Piece, Value};

/// A computation under construction. It dereferences to what has been built so far.
#[derive(Clone, Default)]
pub struct Builder {
    computation: Computation,
    origin: Origin,
    known: known::Known,
}

impl Deref for Builder {
    type Target = Computation;

    fn deref(&self) -> &Computation {
        &self.computation
    }
}

impl Builder {
    pub fn new() -> Self {
        Self::default()
    }

    /// An empty builder for a nested computation, with the current origin.
    pub fn nested(&self) -> Self {
        Self { origin: self.origin.clone(), ..Self::default() }
    }

    pub fn finish(mut self, results: &[Value]) -> Computation {
        self.computation.results = results.to_vec();
        self.computation
    }

    /// Sets the origin of the instructions that follow, and returns the previous one.
    pub fn set_origin(&mut self, origin: Origin) -> Origin {
        std::mem::replace(&mut self.origin, origin)
    }

    /// A copy, so that it can be held while building.
    pub fn dims(&self, value: Value) -> Dims {
        Dims::from_slice(self.shape(value).dims())
    }

    /// Appends any op, and returns its results.
    pub fn push_many(&mut self, op: Op, operands: &[Value]) -> Result<SmallVec<[Value; 4]>> {
        let shapes = self.infer(&op, operands)?;
        self.push_inferred(op, operands, shapes)
    }

    pub(crate) fn infer(&self, op: &Op, operands: &[Value]) -> Result<Shapes> {
        result_shapes(op, &operands.iter().map(|&operand| self.shape(operand)).collect::<SmallVec<[_; 4]>>())
    }

    pub(crate) fn push_inferred(
        &mut self,
        op: Op,
        operands: &[Value],
        shapes: Shapes,
    ) -> Result<SmallVec<[Value; 4]>> {
        let built = &mut self.computation;
        let (position, first) = (built.instructions.len() as u32, built.values.len() as u32);
        if let Op::Parameter { index, .. } = op {
            ensure!(index == built.parameters.len(), "parameter {index} is out of order");
            built.parameters.push(Value(first));
        }
        built.values.extend(shapes.into_iter().map(|shape| (shape, position)));
        built.has_effect |= op.has_effect();
        let results = first..built.values.len() as u32;
        let origin = self.origin.clone();
        built.instructions.push(Instruction {
            op,
            operands: operands.into(),
            origin,
            results: results.clone(),
        });
        self.known.record_last(built);
        Ok(results.map(Value).collect())
    }

    /// Appends an op that has one result.
    pub fn push(&mut self, op: Op, operands: &[Value]) -> Result<Value> {
        match self.push_many(op, operands)?[..] {
            [result] => Ok(result),
            ref results => Err(invalid!("expected an op with one result, not {}", results.len())),
        }
    }

    /// Copies `callee`'s instructions here, with `arguments` for its parameters, and returns its results.
    pub fn inline(&mut self, callee: &Computation, arguments: &[Value]) -> Result<Vec<Value>> {
        let (expected, given) = (callee.shapes(callee.parameters()), self.shapes(arguments));
        ensure!(expected == given, "a computation takes {expected:?}, not {given:?}");
        self.translate(callee, |ir, instruction, operands| match instruction.op {
            Op::Parameter { index, .. } => Ok([arguments[index]].into_iter().collect()),
            _ => ir.push_many(instruction.op.clone(), operands),
        })
    }

    /// Has `each` build what stands for every instruction of `source`, given what stands for its operands. Returns
    /// what stands for the results.
    pub fn translate(
        &mut self,
        source: &Computation,
        mut each: impl FnMut(&mut Self, &Instruction, &[Value]) -> Result<SmallVec<[Value; 4]>>,
    ) -> Result<Vec<Value>> {
        let outer = self.origin.clone();
        let mut copies = Vec::with_capacity(source.values.len());
        for instruction in source.instructions() {
            let operands: SmallVec<[Value; 4]> =
                instruction.operands.iter().map(|x| copies[x.index()]).collect();
            self.origin = instruction.origin.clone().or_else(|| outer.clone());
            copies.extend(each(self, instruction, &operands)?);
        }
        self.origin = outer;
        Ok(source.results().iter().map(|result| copies[result.index()]).collect())
    }

    pub fn parameter(&mut self, shape: Shape) -> Value {
        let index = self.parameters().len();
        self.push(Op::Parameter { index, shape }, &[]).expect("any shape can be a parameter")
    }

    pub fn constant(&mut self, tensor: Tensor) -> Value {
        self.push(Op::Constant(tensor), &[]).expect("any tensor can be a constant")
    }

    /// A scalar constant. For an integer type, infinity stands for its extreme.
    pub fn scalar(&mut self, dtype: DType, value: f64) -> Result<Value> {
        Ok(self.constant(Tensor::from_f64s(dtype, &[], &[value])?))
    }

    /// A scalar constant that is exact beyond 2^53.
    pub fn integer(&mut self, dtype: DType, value: i64) -> Result<Value> {
        Ok(self.constant(Tensor::from_i64s(dtype, &[], &[value])?))
    }

    /// Zeros, `false` or empty strings.
    pub fn zeros(&mut self, dtype: DType, dims: &[usize]) -> Result<Value> {
        let zero = self.constant(Tensor::zeros(Shape::scalar(dtype))?);
        self.broadcast_to(zero, dims)
    }

    pub fn full(&mut self, dtype: DType, dims: &[usize], value: f64) -> Result<Value> {
        let scalar = self.scalar(dtype, value)?;
        self.broadcast_to(scalar, dims)
    }

    pub fn iota(&mut self, dtype: DType, dims: &[usize], axis: usize) -> Result<Value> {
        self.push(Op::Iota { shape: Shape::new(dtype, dims)?, axis }, &[])
    }

    /// Fails the call with an invalid-argument error unless every element of `condition` is true.
    pub fn check(&mut self, condition: Value, message: impl Into<Vec<Piece>>, shown: &[Value]) -> Result<()> {
        let check = Check { kind: ErrorKind::InvalidArgument, message: message.into() };
        self.push_many(Op::Check(Arc::new(check)), &[&[condition], shown].concat()).map(drop)
    }

    /// Builds a nested computation whose parameters have the shapes of `like`.
    pub fn region(
        &self,
        like: &[Value],
        build: impl FnOnce(&mut Builder, &[Value]) -> Result<Vec<Value>>,
    ) -> Result<Arc<Computation>> {
        let mut nested = self.nested();
        let parameters: Vec<_> =
            like.iter().map(|&value| nested.parameter(self.shape(value).clone())).collect();
        let results = build(&mut nested, &parameters)?;
        Ok(Arc::new(nested.finish(&results)))
    }

    /// A loop. The closures get builders of their own, in which only the state's values mean anything.
    pub fn while_loop(
        &mut self,
        state: &[Value],
        condition: impl FnOnce(&mut Builder, &[Value]) -> Result<Value>,
        body: impl FnOnce(&mut Builder, &[Value]) -> Result<Vec<Value>>,
    ) -> Result<Vec<Value>> {
        let condition = self.region(state, |ir, state| Ok(vec![condition(ir, state)?]))?;
        let body = self.region(state, body)?;
        Ok(self.push_many(Op::While { condition, body }, state)?.into_vec())
    }
}

/// The dimensions that NumPy's broadcasting gives two arrays.
pub fn broadcast_dims(a: &[usize], b: &[usize]) -> Result<Dims> {
    let (long, short) = if a.len() >= b.len() { (a, b) } else { (b, a) };
    let mut dims = Dims::from_slice(long);
    for (size, &other) in zip(dims.iter_mut().rev(), short.iter().rev()) {
        ensure!(*size == other || *size == 1 || other == 1, "shapes {a:?} and {b:?} are incompatible");
        *size = if *size == 1 { other } else { *size };
    }
    Ok(dims)
}
