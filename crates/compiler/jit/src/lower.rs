//! Every elementwise op, on every type, in the lane IR.

mod complex;
mod convert;
mod division;
mod float;
mod integer;
mod math;
mod memory;

use smallvec::{SmallVec, smallvec};
use tensorkiln_codegen::{Body, Expr};
use tensorkiln_error::Result;
use tensorkiln_hlo::{BinaryOp, Comparison, Op, UnaryOp};
use tensorkiln_tensor::DType;

use crate::formula::{Float, Int};
use crate::library::Function;
use crate::program::{Kind, Recorder, Width};
pub(crate) use convert::convert;
pub use math::shared_function;
pub(crate) use memory::{constant, load, store};

/// A vector of elements, as the lanes that hold it.
#[derive(Clone, Copy)]
pub(crate) enum Value<'p> {
    /// In lanes of either width: that of the numbers which were compared.
    Mask(Int<'p>),
    /// A type of 8 or 16 bits is extended as its sign says.
    Int(Int<'p>),
    Float(Float<'p>),
    /// A 16-bit float in two forms, of which only those that are read get computed. Moving the bits keeps a NaN's.
    Half {
        bits: Int<'p>,
        number: Float<'p>,
    },
    Complex(Float<'p>, Float<'p>),
}

impl<'p> Value<'p> {
    /// Moves lanes about within a value.
    pub fn map(self, mut change: impl FnMut(Int<'p>) -> Int<'p>) -> Self {
        self.zip(self, |x, _| change(x))
    }

    /// Takes each lane from one of two values of a type.
    pub fn zip(self, other: Self, mut pick: impl FnMut(Int<'p>, Int<'p>) -> Int<'p>) -> Self {
        match (self, other) {
            (Self::Mask(x), Self::Mask(y)) => Self::Mask(pick(x, y.resized(x.width))),
            (Self::Int(x), Self::Int(y)) => Self::Int(pick(x, y)),
            (Self::Float(x), Self::Float(y)) => Self::Float(Float(pick(x.0, y.0))),
            (Self::Half { bits, number }, Self::Half { bits: other_bits, number: other }) => {
                Self::Half { bits: pick(bits, other_bits), number: Float(pick(number.0, other.0)) }
            }
            (Self::Complex(a, b), Self::Complex(c, d)) => {
                Self::Complex(Float(pick(a.0, c.0)), Float(pick(b.0, d.0)))
            }
            _ => unreachable!("the two values have one type"),
        }
    }

    /// The fewest vectors that hold it, in the widths that its type implies.
    pub fn parts(self) -> SmallVec<[Int<'p>; 2]> {
        match self {
            Self::Mask(mask) => smallvec![mask.resized(Width::Single)],
            Self::Int(x) | Self::Float(Float(x)) | Self::Half { number: Float(x), .. } => smallvec![x],
            Self::Complex(real, imaginary) => smallvec![real.0, imaginary.0],
        }
    }

    /// The inverse of [`Self::parts`]. `part` is given the number and the width of each.
    pub fn of_parts(dtype: DType, part: impl Fn(usize, Width) -> Int<'p>) -> Self {
        let part = |index| part(index, Width::holding(dtype.real().size()));
        match dtype {
            DType::Bool => Self::Mask(part(0)),
            DType::F16 | DType::BF16 => float::exactly(Float(part(0)), dtype),
            DType::F32 | DType::F64 => Self::Float(Float(part(0))),
            DType::C64 | DType::C128 => Self::Complex(Float(part(0)), Float(part(1))),
            _ => Self::Int(part(0)),
        }
    }

    pub fn mask(self) -> Int<'p> {
        let Self::Mask(mask) = self else { unreachable!("a condition is a `bool`") };
        mask
    }
}

/// Evaluates every node of a loop's body, given each of its loads.
pub(crate) fn body<'p>(
    program: &'p Recorder,
    body: &Body,
    mut load: impl FnMut(usize, DType) -> Result<Value<'p>>,
) -> Result<Vec<Value<'p>>> {
    let mut values = Vec::with_capacity(body.len());
    for node in body {
        values.push(match &node.expr {
            Expr::Load(index) => load(*index, node.dtype)?,
            Expr::Constant(value) => constant(program, [value.as_bytes()?; 4], node.dtype),
            Expr::Apply(op, operands) => {
                let given: SmallVec<[Value; 3]> = operands.iter().map(|&operand| values[operand]).collect();
                apply(op, &given, body[operands[operands.len() - 1]].dtype)
            }
        });
    }
    Ok(values)
}

/// `dtype` is that of the last operand.
fn apply<'p>(op: &Op, operands: &[Value<'p>], dtype: DType) -> Value<'p> {
    match (op, operands) {
        (&Op::Unary(op), &[x]) => unary(op, x, dtype),
        (&Op::Binary(op), &[x, y]) => binary(op, x, y, dtype),
        (&Op::Compare(op), &[x, y]) => Value::Mask(compare(op, x, y, dtype)),
        (Op::Select, &[condition, x, y]) => x.zip(y, |x, y| condition.mask().select(x, y)),
        (&Op::Convert(to), &[x]) => convert(x, dtype, to),
        (&Op::Bitcast(to), &[x]) => memory::bitcast(x, dtype, to),
        _ => unreachable!("{op:?} is not elementwise"),
    }
}

fn unary(op: UnaryOp, x: Value, dtype: DType) -> Value {
    match x {
        Value::Mask(x) => Value::Mask(!x),
        Value::Int(x) => Value::Int(integer::unary(op, x, dtype)),
        Value::Float(x) => Value::Float(float::unary(op, x)),
        Value::Half { number, .. } => float::half_unary(op, number, dtype),
        Value::Complex(real, imaginary) => complex::unary(op, (real, imaginary)),
    }
}

pub(crate) fn binary<'p>(op: BinaryOp, x: Value<'p>, y: Value<'p>, dtype: DType) -> Value<'p> {
    match (x, y) {
        (Value::Mask(x), Value::Mask(y)) => Value::Mask(integer::logical(op, x, y)),
        (Value::Int(x), Value::Int(y)) => Value::Int(integer::binary(op, x, y, dtype)),
        (Value::Float(x), Value::Float(y)) if op == BinaryOp::Complex => Value::Complex(x, y),
        (Value::Float(x), Value::Float(y)) => Value::Float(float::binary(op, x, y)),
        (Value::Half { number: x, .. }, Value::Half { number: y, .. }) => float::half_binary(op, x, y, dtype),
        (Value::Complex(a, b), Value::Complex(c, d)) => complex::binary(op, (a, b), (c, d)),
        _ => unreachable!("the two operands have one type"),
    }
}

/// `sum + x * y`, as a product's kernel adds a term.
pub(crate) fn add_product<'p>(sum: Value<'p>, x: Value<'p>, y: Value<'p>, dtype: DType) -> Value<'p> {
    match (sum, x, y) {
        (Value::Float(sum), Value::Float(x), Value::Float(y)) => Value::Float(x.mul_add(y, sum)),
        _ => binary(BinaryOp::Add, sum, binary(BinaryOp::Mul, x, y, dtype), dtype),
    }
}

fn compare<'p>(op: Comparison, x: Value<'p>, y: Value<'p>, dtype: DType) -> Int<'p> {
    match (x, y) {
        (Value::Mask(x), Value::Mask(y)) => integer::compare_masks(op, x, y),
        (Value::Int(x), Value::Int(y)) => integer::compare(op, x, y, dtype),
        (Value::Float(x), Value::Float(y))
        | (Value::Half { number: x, .. }, Value::Half { number: y, .. }) => float::compare(op, x, y),
        (Value::Complex(a, b), Value::Complex(c, d)) if op == Comparison::Eq => a.eq(c) & b.eq(d),
        (Value::Complex(a, b), Value::Complex(c, d)) => a.ne(c) | b.ne(d),
        _ => unreachable!("the two operands have one type"),
    }
}

fn call<'p>(function: Function, operands: &[Int<'p>]) -> Int<'p> {
    Int::new(operands[0].program, Kind::Call { function, is_guarded: false }, operands, function.width())
}

/// A formula's result where it holds, and elsewhere the library's, which is called only if some lane needs it.
fn patched<'p>(formula: Float<'p>, holds: Int<'p>, function: Function, operands: &[Float<'p>]) -> Float<'p> {
    let fails = !holds.resized(function.width());
    let operands: SmallVec<[Int; 3]> =
        [fails].into_iter().chain(operands.iter().map(|operand| operand.0)).collect();
    let exact =
        Int::new(fails.program, Kind::Call { function, is_guarded: true }, &operands, function.width());
    fails.pick(Float(exact), formula)
}
