//! Recipes for elementwise ops and reductions.

use tensorkiln_error::Result;
use tensorkiln_tensor::DType;

use super::data::Flavour;
use super::scope::Scope;
use crate::{BinaryOp, Comparison, Op, Reduction, UnaryOp, Value};

/// Elementwise ops, each on the last one's result. Earlier results come back as second operands.
pub(super) fn chain(scope: &mut Scope) -> Result<Vec<Value>> {
    let start = scope.pick(|_| true)?;
    let length = if scope.size <= 6_000 && scope.one_in(6) { 40 } else { 6 };
    let length = scope.rng.usize(1..=length);
    Ok(vec![extend(scope, start, length)])
}

/// Tries to apply `length` elementwise ops that keep the type.
pub(super) fn extend(scope: &mut Scope, mut x: Value, length: usize) -> Value {
    for _ in 0..length {
        x = scope.attempt(|scope| Ok(vec![link(scope, x)?])).map_or(x, |made| made[0]);
    }
    x
}

fn link(scope: &mut Scope, x: Value) -> Result<Value> {
    use {BinaryOp as B, UnaryOp as U};
    let dtype = scope.ir.dtype(x);
    let keeps_type = |result: Option<DType>| result == Some(dtype);
    let binary: Vec<_> = B::ALL.iter().copied().filter(|op| keeps_type(op.result(dtype))).collect();
    let unary: Vec<_> = U::ALL.iter().copied().filter(|op| keeps_type(op.result(dtype))).collect();
    let (op, y) = match scope.rng.usize(..16) {
        0..5 if dtype.is_number() => {
            (scope.choose(&[B::Add, B::Add, B::Sub, B::Mul, B::Mul]), scope.like(x)?)
        }
        5 | 6 if dtype.is_number() => {
            // The constants that simplification looks for.
            let op = scope.choose(&[B::Add, B::Sub, B::Mul, B::Mul, B::Div, B::Pow, B::Max, B::Min]);
            let number =
                scope.choose(&[0.0, -0.0, 1.0, 1.0, -1.0, 2.0, 3.0, 0.5, f64::INFINITY, f64::NEG_INFINITY]);
            (op, scope.ir.scalar(dtype, number)?)
        }
        7 | 8 => {
            let (y, z) = (scope.like(x)?, scope.like(x)?);
            let condition = condition(scope, x)?;
            return if scope.rng.bool() {
                scope.ir.select(condition, x, y)
            } else {
                scope.ir.select(condition, z, x)
            };
        }
        9 | 10 if dtype.is_float() => {
            let op = scope.choose(&[U::Exp, U::Tanh, U::Logistic, U::Erf, U::Abs, U::Neg, U::Floor]);
            return scope.ir.unary(op, x);
        }
        11 if dtype.is_float() => {
            let magnitude = scope.ir.abs(x)?;
            let positive = scope.ir.add(magnitude, 0.5)?;
            let op = scope.choose(&[U::Log, U::Sqrt, U::Rsqrt, U::Log1p]);
            return scope.ir.unary(op, positive);
        }
        9..13 if !unary.is_empty() => {
            let op = scope.choose(&unary);
            let y = scope.ir.unary(op, x)?;
            return keep_some_numbers(scope, x, y);
        }
        _ => (scope.choose(&binary), scope.like(x)?),
    };
    let result = if scope.one_in(3) { scope.ir.binary(op, y, x)? } else { scope.ir.binary(op, x, y)? };
    keep_some_numbers(scope, x, result)
}

/// Replaces a result's new NaNs with the operand's elements, most of the time: NaN would hide later mistakes.
fn keep_some_numbers(scope: &mut Scope, x: Value, result: Value) -> Result<Value> {
    if scope.traced(x)?.has_non_finite || !scope.traced(result)?.has_non_finite || scope.one_in(5) {
        return Ok(result);
    }
    let magnitude = scope.ir.abs(result)?;
    let finite = scope.ir.lt(magnitude, f64::INFINITY)?;
    scope.ir.select(finite, result, x)
}

/// A `bool` array with the dimensions of `x`.
pub(super) fn condition(scope: &mut Scope, x: Value) -> Result<Value> {
    if scope.one_in(4) || scope.traced(x)?.error() > 0.0 {
        return scope.shaped(DType::Bool, &scope.ir.dims(x));
    }
    let (comparison, y) = (scope.choose(Comparison::ALL), scope.like(x)?);
    let comparison = if comparison.accepts(scope.ir.dtype(x)) { comparison } else { Comparison::Ne };
    scope.ir.compare(comparison, x, y)
}

/// One op on numbers of every size.
pub(super) fn probe(scope: &mut Scope) -> Result<Vec<Value>> {
    let (dtype, dims) = (scope.dtype(DType::is_number), scope.dims());
    let (op, arity) = loop {
        let (unary, binary) = (scope.choose(UnaryOp::ALL), scope.choose(BinaryOp::ALL));
        match scope.rng.usize(..8) {
            0..4 if unary.result(dtype).is_some() => break (Op::Unary(unary), 1),
            4..7 if binary.result(dtype).is_some() => break (Op::Binary(binary), 2),
            7 => break (Op::Convert(scope.dtype(|to| to != dtype && to != DType::String)), 1),
            _ => {}
        }
    };
    let mut operands = Vec::new();
    for _ in 0..arity {
        let tensor = scope.tensor(dtype, &dims, Flavour::Wild)?;
        operands.push(scope.input(tensor));
    }
    Ok(vec![scope.ir.push(op, &operands)?])
}

/// An elementwise op that changes the type.
pub(super) fn convert(scope: &mut Scope) -> Result<Vec<Value>> {
    let x = scope.pick(|shape| shape.dtype() != DType::String)?;
    let from = scope.ir.dtype(x);
    let to = scope.dtype(|to| to != from && to != DType::String);
    let result = match scope.rng.usize(..8) {
        0..4 if from.is_complex() => {
            let op = scope.choose(&[UnaryOp::Real, UnaryOp::Imag, UnaryOp::Abs]);
            scope.ir.unary(op, x)?
        }
        0 | 1 => condition(scope, x)?,
        2 => scope.ir.bitcast(x, to)?,
        3 if from.complex().is_some() && scope.one_in(3) => {
            let y = scope.like(x)?;
            scope.ir.complex(x, y)?
        }
        4 => {
            let there = scope.ir.convert(x, to)?;
            scope.ir.convert(there, from)?
        }
        _ => scope.ir.convert(x, to)?,
    };
    Ok(vec![result])
}

pub(super) fn reduction(scope: &mut Scope, x: Value) -> Reduction {
    use Reduction::*;
    let reduction = scope.choose(&[Sum, Sum, Sum, Max, Max, Min, Product]);
    if reduction.accepts(scope.ir.dtype(x)) { reduction } else { scope.choose(&[Max, Min, Sum]) }
}

pub(super) fn reduce(scope: &mut Scope) -> Result<Vec<Value>> {
    let x = scope.pick(|shape| shape.rank() > 0)?;
    let (reduction, rank) = (reduction(scope, x), scope.ir.rank(x));
    let axes = if scope.one_in(3) { [rank - 1][..].into() } else { scope.axes(rank) };
    if scope.rng.bool() {
        return Ok(vec![scope.ir.reduce(reduction, x, &axes)?]);
    }
    let reduced = scope.ir.reduce_keeping(reduction, x, &axes)?;
    let op = if scope.ir.dtype(x).is_number() { BinaryOp::Sub } else { BinaryOp::Xor };
    Ok(vec![scope.ir.binary(op, x, reduced)?])
}

/// Softmax, its logarithm, or layer normalisation.
pub(super) fn normalize_rows(scope: &mut Scope) -> Result<Vec<Value>> {
    let x = scope.pick(|shape| shape.dtype().is_float() && shape.rank() > 0)?;
    let last = scope.ir.rank(x) - 1;
    let axis = [if scope.one_in(5) { scope.rng.usize(..=last) } else { last }];
    let (variant, scale, ir) = (scope.rng.usize(..4), scope.like(x)?, &mut scope.ir);
    if variant < 3 {
        let largest = ir.reduce_keeping(Reduction::Max, x, &axis)?;
        let shifted = ir.sub(x, largest)?;
        let weights = ir.exp(shifted)?;
        let total = ir.reduce_keeping(Reduction::Sum, weights, &axis)?;
        if variant < 2 {
            return Ok(vec![ir.div(weights, total)?]);
        }
        let log_total = ir.log(total)?;
        return Ok(vec![ir.sub(shifted, log_total)?]);
    }
    let count = ir.dims(x)[axis[0]];
    let total = ir.reduce_keeping(Reduction::Sum, x, &axis)?;
    let mean = ir.div(total, count)?;
    let centred = ir.sub(x, mean)?;
    let squares = ir.mul(centred, centred)?;
    let total = ir.reduce_keeping(Reduction::Sum, squares, &axis)?;
    let variance = ir.div(total, count)?;
    let guarded = ir.add(variance, 0.125)?;
    let factor = ir.rsqrt(guarded)?;
    let normalized = ir.mul(centred, factor)?;
    Ok(vec![ir.mul(normalized, scale)?])
}
