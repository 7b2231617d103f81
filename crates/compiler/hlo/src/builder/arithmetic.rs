//! Elementwise ops, with NumPy's broadcasting and plain numbers as operands; reductions and products.

use tensorkiln_error::{Result, invalid};
use tensorkiln_tensor::{DType, Dims};

use super::{Builder, broadcast_dims};
use crate::{BinaryOp, Comparison, Convolution, Op, Reduction, UnaryOp, Value, Window};

/// A value, or a number that takes the type of the value beside it: `ir.mul(x, 0.5)`, `ir.lt(i, 0)`.
#[derive(Clone, Copy, Debug)]
pub enum Operand {
    Value(Value),
    Real(f64),
    Integer(i64),
}

macro_rules! operand_from {
    ($($source:ty => $variant:ident $(as $wide:ty)?),*) => {$(
        impl From<$source> for Operand {
            fn from(source: $source) -> Self {
                Self::$variant(source $(as $wide)?)
            }
        }
    )*};
}

operand_from!(Value => Value, f64 => Real, i64 => Integer, i32 => Integer as i64, usize => Integer as i64);

macro_rules! unary_methods {
    ($($method:ident $op:ident),*) => {$(
        pub fn $method(&mut self, x: Value) -> Result<Value> {
            self.unary(UnaryOp::$op, x)
        }
    )*};
}

macro_rules! pair_methods {
    ($general:ident $enum:ident: $($method:ident $op:ident),*) => {$(
        pub fn $method(&mut self, x: impl Into<Operand>, y: impl Into<Operand>) -> Result<Value> {
            self.$general($enum::$op, x, y)
        }
    )*};
}

impl Builder {
    unary_methods!(
        neg Neg, abs Abs, sign Sign, not Not, real Real, imag Imag, floor Floor, ceil Ceil, round Round, sqrt Sqrt,
        rsqrt Rsqrt, exp Exp, expm1 Expm1, log Log, log1p Log1p, logistic Logistic, sin Sin, cos Cos, tanh Tanh
    );
    pair_methods!(binary BinaryOp:
        add Add, sub Sub, mul Mul, div Div, rem Rem, pow Pow, max Max, min Min, and And, or Or, xor Xor,
        shl ShiftLeft, shr ShiftRight, atan2 Atan2, complex Complex
    );
    pair_methods!(compare Comparison: eq Eq, ne Ne, lt Lt, le Le, gt Gt, ge Ge);

    pub fn unary(&mut self, op: UnaryOp, x: Value) -> Result<Value> {
        self.push(Op::Unary(op), &[x])
    }

    pub fn binary(&mut self, op: BinaryOp, x: impl Into<Operand>, y: impl Into<Operand>) -> Result<Value> {
        let operands = self.align(x.into(), y.into(), &[])?;
        self.push(Op::Binary(op), &operands)
    }

    pub fn compare(&mut self, op: Comparison, x: impl Into<Operand>, y: impl Into<Operand>) -> Result<Value> {
        let operands = self.align(x.into(), y.into(), &[])?;
        self.push(Op::Compare(op), &operands)
    }

    pub fn select(
        &mut self,
        condition: Value,
        x: impl Into<Operand>,
        y: impl Into<Operand>,
    ) -> Result<Value> {
        let [x, y] = self.align(x.into(), y.into(), &self.dims(condition))?;
        let condition = self.broadcast_to(condition, &self.dims(x))?;
        self.push(Op::Select, &[condition, x, y])
    }

    /// `min(max(x, low), high)`.
    pub fn clamp(&mut self, x: Value, low: impl Into<Operand>, high: impl Into<Operand>) -> Result<Value> {
        let raised = self.max(x, low)?;
        self.min(raised, high)
    }

    /// The complex conjugate; any other value itself.
    pub fn conj(&mut self, x: Value) -> Result<Value> {
        if !self.dtype(x).is_complex() {
            return Ok(x);
        }
        let (real, imag) = (self.real(x)?, self.imag(x)?);
        let negated = self.neg(imag)?;
        self.complex(real, negated)
    }

    /// Broadcasts two operands against each other and against `dims`.
    fn align(&mut self, x: Operand, y: Operand, dims: &[usize]) -> Result<[Value; 2]> {
        let dtype = match (x, y) {
            (Operand::Value(value), _) | (_, Operand::Value(value)) => self.dtype(value),
            _ => return Err(invalid!("{x:?} and {y:?} have no element type")),
        };
        let mut value = |operand| match operand {
            Operand::Value(value) => Ok(value),
            Operand::Real(number) => self.scalar(dtype, number),
            Operand::Integer(number) => self.integer(dtype, number),
        };
        let (x, y) = (value(x)?, value(y)?);
        let dims = broadcast_dims(&broadcast_dims(self.shape(x).dims(), self.shape(y).dims())?, dims)?;
        Ok([self.broadcast_to(x, &dims)?, self.broadcast_to(y, &dims)?])
    }

    pub fn convert(&mut self, x: Value, to: DType) -> Result<Value> {
        if self.dtype(x) == to { Ok(x) } else { self.push(Op::Convert(to), &[x]) }
    }

    pub fn bitcast(&mut self, x: Value, to: DType) -> Result<Value> {
        if self.dtype(x) == to { Ok(x) } else { self.push(Op::Bitcast(to), &[x]) }
    }

    /// Removes `axes`, which may come in any order.
    pub fn reduce(&mut self, reduction: Reduction, x: Value, axes: &[usize]) -> Result<Value> {
        let mut axes = Dims::from_slice(axes);
        axes.sort_unstable();
        if axes.is_empty() { Ok(x) } else { self.push(Op::Reduce { reduction, axes }, &[x]) }
    }

    /// Leaves `axes` in place with size 1, so that the result broadcasts against `x`.
    pub fn reduce_keeping(&mut self, reduction: Reduction, x: Value, axes: &[usize]) -> Result<Value> {
        let reduced = self.reduce(reduction, x, axes)?;
        let mut dims = self.dims(x);
        axes.iter().for_each(|&axis| dims[axis] = 1);
        self.reshape(reduced, &dims)
    }

    pub fn reduce_all(&mut self, reduction: Reduction, x: Value) -> Result<Value> {
        self.reduce(reduction, x, &(0..self.rank(x)).collect::<Dims>())
    }

    pub fn reduce_window(&mut self, reduction: Reduction, x: Value, windows: Vec<Window>) -> Result<Value> {
        self.push(Op::ReduceWindow { reduction, windows }, &[x])
    }

    /// A matrix product whose leading axes broadcast.
    pub fn dot(&mut self, x: Value, y: Value) -> Result<Value> {
        let (x_dims, y_dims) = (self.dims(x), self.dims(y));
        let ([x_batch @ .., m, k], [y_batch @ .., other_k, n]) = (&x_dims[..], &y_dims[..]) else {
            return Err(invalid!("cannot multiply {} and {} as matrices", self.shape(x), self.shape(y)));
        };
        let batch = broadcast_dims(x_batch, y_batch)?;
        if k == other_k && !batch.is_empty() && y_batch.iter().all(|&size| size == 1) {
            // One matrix serves every batch entry, so the entries are only more rows.
            let x = self.reshape(x, &[x_batch.iter().product::<usize>() * m, *k])?;
            let y = self.reshape(y, &[*k, *n])?;
            let product = self.push(Op::Dot, &[x, y])?;
            return self.reshape(product, &[&batch[..], &[*m, *n]].concat());
        }
        let x = self.broadcast_to(x, &[&batch[..], &[*m, *k]].concat())?;
        let y = self.broadcast_to(y, &[&batch[..], &[*other_k, *n]].concat())?;
        self.push(Op::Dot, &[x, y])
    }

    pub fn conv(
        &mut self,
        input: Value,
        filter: Value,
        windows: Vec<Window>,
        groups: usize,
    ) -> Result<Value> {
        self.push(Op::Conv(Convolution { windows, groups }), &[input, filter])
    }
}
