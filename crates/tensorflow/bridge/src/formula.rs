//! Arithmetic on IR values, written as it is on paper: `x * (1.0 - y).sqrt()`.
//!
//! Operators cannot return errors, so a [`Sheet`] keeps the first one and reports it when the formula is done.

use std::cell::{OnceCell, RefCell};
use std::{mem, ops};

use tensorkiln_error::{Error, Result};
use tensorkiln_hlo::{BinaryOp, Builder, Comparison, Operand, Piece, Reduction, UnaryOp, Value};
use tensorkiln_tensor::{DType, Dims};

/// The builder, while formulas are written with it.
pub(crate) struct Sheet {
    ir: RefCell<Builder>,
    error: OnceCell<Error>,
}

/// A value on a [`Sheet`]. Operands broadcast, and a plain number takes the type of the term beside it.
#[derive(Clone, Copy)]
pub(crate) struct Term<'s> {
    sheet: &'s Sheet,
    pub value: Value,
}

pub(crate) type UnaryFormula = for<'s> fn(Term<'s>) -> Term<'s>;
pub(crate) type BinaryFormula = for<'s> fn(Term<'s>, Term<'s>) -> Term<'s>;

/// Builds a formula with one result.
pub(crate) fn formula<const N: usize>(
    ir: &mut Builder,
    operands: [Value; N],
    write: impl for<'s> FnOnce([Term<'s>; N]) -> Term<'s>,
) -> Result<Value> {
    Sheet::with(ir, |sheet| write(sheet.terms(operands)).value)
}

/// Builds a formula with several results.
pub(crate) fn formulas<const N: usize, const M: usize>(
    ir: &mut Builder,
    operands: [Value; N],
    write: impl for<'s> FnOnce([Term<'s>; N]) -> [Term<'s>; M],
) -> Result<[Value; M]> {
    Sheet::with(ir, |sheet| write(sheet.terms(operands)).map(|result| result.value))
}

impl Sheet {
    pub fn with<T>(ir: &mut Builder, write: impl FnOnce(&Sheet) -> T) -> Result<T> {
        let sheet = Sheet { ir: RefCell::new(mem::take(ir)), error: OnceCell::new() };
        let written = write(&sheet);
        *ir = sheet.ir.into_inner();
        sheet.error.into_inner().map_or(Ok(written), Err)
    }

    pub fn term(&self, value: Value) -> Term<'_> {
        Term { sheet: self, value }
    }

    pub fn terms<const N: usize>(&self, values: [Value; N]) -> [Term<'_>; N] {
        values.map(|value| self.term(value))
    }
}

impl From<Term<'_>> for Operand {
    fn from(term: Term) -> Self {
        term.value.into()
    }
}

macro_rules! unary_methods {
    ($($method:ident $op:ident),*) => {$(
        pub fn $method(self) -> Self {
            self.unary(UnaryOp::$op)
        }
    )*};
}

macro_rules! pair_methods {
    ($general:ident $enum:ident: $($method:ident $op:ident),*) => {$(
        pub fn $method(self, other: impl Into<Operand>) -> Self {
            self.$general($enum::$op, other.into())
        }
    )*};
}

impl Term<'_> {
    unary_methods!(
        abs Abs, sign Sign, real Real, imag Imag, floor Floor, ceil Ceil, round Round, sqrt Sqrt, rsqrt Rsqrt,
        exp Exp, expm1 Expm1, log Log, log1p Log1p, logistic Logistic, tanh Tanh, sin Sin, cos Cos
    );
    pair_methods!(binary BinaryOp: max Max, min Min, pow Pow, atan2 Atan2, complex Complex);
    pair_methods!(compare Comparison: eq Eq, ne Ne, lt Lt, le Le, gt Gt, ge Ge);

    /// Anything that the builder can make from this term. After an error, terms stay as they are.
    pub fn then(self, build: impl FnOnce(&mut Builder, Value) -> Result<Value>) -> Self {
        if self.sheet.error.get().is_none() {
            match build(&mut self.sheet.ir.borrow_mut(), self.value) {
                Ok(value) => return Self { value, ..self },
                Err(error) => drop(self.sheet.error.set(error)),
            }
        }
        self
    }

    pub fn dtype(self) -> DType {
        self.sheet.ir.borrow().dtype(self.value)
    }

    pub fn dims(self) -> Dims {
        self.sheet.ir.borrow().dims(self.value)
    }

    pub fn unary(self, op: UnaryOp) -> Self {
        self.then(|ir, x| ir.unary(op, x))
    }

    pub fn binary(self, op: BinaryOp, other: Operand) -> Self {
        self.then(|ir, x| ir.binary(op, x, other))
    }

    pub fn compare(self, op: Comparison, other: Operand) -> Self {
        self.then(|ir, x| ir.compare(op, x, other))
    }

    /// With this term as the condition. One of the two must be a term.
    pub fn select(self, if_true: impl Into<Operand>, if_false: impl Into<Operand>) -> Self {
        self.then(|ir, condition| ir.select(condition, if_true.into(), if_false.into()))
    }

    pub fn clamp(self, low: impl Into<Operand>, high: impl Into<Operand>) -> Self {
        self.max(low).min(high)
    }

    pub fn square(self) -> Self {
        self * self
    }

    pub fn conj(self) -> Self {
        self.then(Builder::conj)
    }

    pub fn is_nan(self) -> Self {
        self.ne(self)
    }

    /// Towards zero.
    pub fn trunc(self) -> Self {
        self.lt(0).select(self.ceil(), self.floor())
    }

    /// To the nearest integer, ties away from zero, as C's `round`.
    pub fn round_away(self) -> Self {
        // Taking the size first keeps a product from being fused with the subtraction, which would move the ties.
        let (size, whole) = (self.abs(), self.abs().floor());
        (size - whole).ge(0.5).select(whole + 1, whole) * self.sign()
    }

    /// A product of `f32` that is rounded by itself, and never fused with a sum. It is for formulas that end in an
    /// integer, which the last bit can change.
    pub fn rounded_product(self, other: Self) -> Self {
        (self.cast(DType::F64) * other.cast(DType::F64)).cast(DType::F32)
    }

    pub fn cast(self, dtype: DType) -> Self {
        self.then(|ir, x| ir.convert(x, dtype))
    }

    pub fn bitcast(self, dtype: DType) -> Self {
        self.then(|ir, x| ir.bitcast(x, dtype))
    }

    /// A 16-bit float as `f32`, so that a formula of several steps is rounded once.
    pub fn widen(self) -> Self {
        self.cast(self.dtype().accumulator())
    }

    /// A scalar of this term's type.
    pub fn constant(self, number: f64) -> Self {
        self.then(|ir, x| ir.scalar(ir.dtype(x), number))
    }

    pub fn reshape(self, dims: &[usize]) -> Self {
        self.then(|ir, x| ir.reshape(x, dims))
    }

    pub fn broadcast_to(self, dims: &[usize]) -> Self {
        self.then(|ir, x| ir.broadcast_to(x, dims))
    }

    /// Each index of an axis of `size`, followed by `trailing` axes of size 1, on this term's sheet.
    pub fn indices(self, dtype: DType, size: usize, trailing: usize) -> Self {
        self.then(|ir, _| ir.iota(dtype, &[vec![size], vec![1; trailing]].concat(), 0))
    }

    pub fn slice_axis(self, axis: usize, range: ops::Range<usize>) -> Self {
        self.then(|ir, x| ir.slice_axis(x, axis, range))
    }

    /// Replaces `axis` with the axes of `indices`.
    pub fn take(self, indices: Self, axis: usize) -> Self {
        self.then(|ir, x| ir.take(x, indices.value, axis))
    }

    /// This term followed by `others`.
    pub fn concat(self, others: &[Self], axis: usize) -> Self {
        let parts: Vec<_> = std::iter::once(&self).chain(others).map(|part| part.value).collect();
        self.then(|ir, _| ir.concat(&parts, axis))
    }

    pub fn dot(self, other: Self) -> Self {
        self.then(|ir, x| ir.dot(x, other.value))
    }

    /// Swaps the last two axes.
    pub fn transposed(self) -> Self {
        self.then(Builder::transpose_matrices)
    }

    pub fn reduce_all(self, reduction: Reduction) -> Self {
        self.then(|ir, x| ir.reduce_all(reduction, x))
    }

    pub fn reduce(self, reduction: Reduction, axes: &[usize]) -> Self {
        self.then(|ir, x| ir.reduce(reduction, x, axes))
    }

    /// Leaves `axes` in place with size 1.
    pub fn reduce_keeping(self, reduction: Reduction, axes: &[usize]) -> Self {
        self.then(|ir, x| ir.reduce_keeping(reduction, x, axes))
    }

    /// Fails the call unless every element of this term is true.
    pub fn check(self, message: impl Into<Vec<Piece>>, shown: &[Self]) {
        let shown: Vec<_> = shown.iter().map(|term| term.value).collect();
        self.then(|ir, condition| ir.check(condition, message, &shown).map(|()| condition));
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident $op:ident),*) => {$(
        impl<T: Into<Operand>> ops::$trait<T> for Term<'_> {
            type Output = Self;

            fn $method(self, other: T) -> Self {
                self.binary(BinaryOp::$op, other.into())
            }
        }

        impl<'s> ops::$trait<Term<'s>> for f64 {
            type Output = Term<'s>;

            fn $method(self, term: Term<'s>) -> Term<'s> {
                term.constant(self).binary(BinaryOp::$op, term.into())
            }
        }
    )*};
}

operators!(
    Add add Add, Sub sub Sub, Mul mul Mul, Div div Div, Rem rem Rem, BitAnd bitand And, BitOr bitor Or,
    BitXor bitxor Xor, Shl shl ShiftLeft, Shr shr ShiftRight
);

impl ops::Neg for Term<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        self.unary(UnaryOp::Neg)
    }
}

impl ops::Not for Term<'_> {
    type Output = Self;

    fn not(self) -> Self {
        self.unary(UnaryOp::Not)
    }
}

#[cfg(test)]
mod tests {
    use tensorkiln_tensor::Shape;

    use super::*;

    #[test]
    fn the_first_error_is_reported_and_the_builder_comes_back() {
        let mut ir = Builder::new();
        let [x, y] = [2, 3].map(|size| ir.parameter(Shape::new(DType::F32, &[size]).unwrap()));
        let error = formula(&mut ir, [x, y], |[x, y]| !(x + y)).unwrap_err();
        assert_eq!(error.message(), "shapes [2] and [3] are incompatible");
        assert_eq!(ir.parameters(), [x, y]);
    }
}
