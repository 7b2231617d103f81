//! Complex numbers. Beyond sums and products, both types compute in `f64`.

use smallvec::SmallVec;
use tensorkiln_hlo::{BinaryOp, UnaryOp};
use tensorkiln_kernels::lanes::Primitive;

use super::{Value, call, patched};
use crate::formula::{Float, Int};
use crate::library::{Function, Number};
use crate::program::{Kind, Width::Double};

type Complex<'p> = (Float<'p>, Float<'p>);

pub(super) fn unary<'p>(op: UnaryOp, (a, b): Complex<'p>) -> Value<'p> {
    let function = Function::Unary(op, Number::Complex);
    match op {
        UnaryOp::Neg => Value::Complex(-a, -b),
        UnaryOp::Real => Value::Float(a),
        UnaryOp::Imag => Value::Float(b),
        UnaryOp::Abs => {
            let (x, y) = (a.resized(Double), b.resized(Double));
            let square = x.mul_add(x, y * y);
            let holds = square.lt(f64::INFINITY) & (square.gt(1e-280) | x.eq(0.0) & y.eq(0.0));
            Value::Float(patched(square.unary(Primitive::Sqrt), holds, function, &[x, y]).resized(a.width()))
        }
        _ => from_library(function, &[a, b]),
    }
}

pub(super) fn binary<'p>(op: BinaryOp, (a, b): Complex<'p>, (c, d): Complex<'p>) -> Value<'p> {
    match op {
        BinaryOp::Add => Value::Complex(a + c, b + d),
        BinaryOp::Sub => Value::Complex(a - c, b - d),
        BinaryOp::Mul => Value::Complex(a * c - b * d, a * d + b * c),
        BinaryOp::Div => divide([a, b, c, d]),
        _ => from_library(Function::Binary(op, Number::Complex), &[a, b, c, d]),
    }
}

/// Smith's method, as in the library, which is called only if some lane's quotient is not finite.
fn divide(parts: [Float<'_>; 4]) -> Value<'_> {
    let wide @ [a, b, c, d] = parts.map(|part| part.resized(Double));
    let is_steep = c.abs().lt(d.abs());
    let (large, small) = (is_steep.pick(d, c), is_steep.pick(c, d));
    let (p, q, ratio) = (is_steep.pick(b, a), is_steep.pick(a, b), small / large);
    let (scale, across) = (large + small * ratio, p * ratio);
    let (real, imaginary) = ((p + q * ratio) / scale, is_steep.pick(across - q, q - across) / scale);
    let fails = !(real.abs() + imaginary.abs()).lt(f64::INFINITY);
    let kind = Kind::Call { function: Function::Binary(BinaryOp::Div, Number::Complex), is_guarded: true };
    let exact = Int::new(fails.program, kind, &[&[fails][..], &wide.map(|part| part.0)].concat(), Double);
    let second = Int::new(fails.program, Kind::SecondResult, &[exact], Double);
    let result = |exact, formula| fails.pick(Float(exact), formula).resized(parts[0].width());
    Value::Complex(result(exact, real), result(second, imaginary))
}

fn from_library<'p>(function: Function, parts: &[Float<'p>]) -> Value<'p> {
    let real = call(function, &parts.iter().map(|part| part.resized(Double).0).collect::<SmallVec<[_; 4]>>());
    let imaginary = Int::new(real.program, Kind::SecondResult, &[real], Double);
    Value::Complex(Float(real).resized(parts[0].width()), Float(imaginary).resized(parts[0].width()))
}
