//! Every elementwise op on every type, in each form that generated code takes, against the interpreter.

use std::iter::zip;

use itertools::{Itertools, iproduct};
use tensorkiln_error::Result;
use tensorkiln_hlo::{BinaryOp, Builder, Comparison, Context, Op, UnaryOp, Value, interpret};
use tensorkiln_tensor::{DType, Shape, Tensor};

use crate::support::{compile, device, generating_devices, repeated_once, run};

/// Enough for interleaved vectors, single ones and a tail, with every length of vector.
const LEN: usize = 64 * 9 + 16 + 8 + 4 + 3;

const INTEGERS: [i64; 24] = [
    0,
    1,
    -1,
    2,
    -2,
    3,
    7,
    -7,
    8,
    15,
    16,
    31,
    32,
    63,
    64,
    127,
    128,
    255,
    65_521,
    1 << 31,
    1_000_000_007,
    (1 << 53) + (1 << 29) + 1,
    i64::MAX,
    i64::MIN,
];

const FLOATS: [f64; 24] = [
    0.0,
    -0.0,
    1.0,
    -1.0,
    0.5,
    -2.5,
    2.0,
    10.0,
    1e-9,
    127.9,
    -128.9,
    255.5,
    65_520.0,
    3e5,
    709.5,
    -720.0,
    -1e9,
    2_147_483_648.0,
    4_294_967_296.0,
    9.3e18,
    1.9e19,
    f64::INFINITY,
    f64::NEG_INFINITY,
    f64::NAN,
];

fn types() -> impl Iterator<Item = DType> + Clone {
    DType::ALL.iter().copied().filter(|&dtype| dtype != DType::String && dtype.storage() == dtype)
}

/// With `side` 0 and 1, the first elements are every pair of edge values. With 2, all are random.
fn operand(dtype: DType, side: usize) -> Tensor {
    let mut rng = fastrand::Rng::with_seed(side as u64);
    let edge = |at: usize| [at % 24, at / 24, usize::MAX][side];
    let tensor = if dtype.is_integer() || dtype == DType::Bool {
        let integer = |at| INTEGERS.get(edge(at)).copied().unwrap_or_else(|| rng.i64(..) >> rng.u32(..64));
        Tensor::from_i64s(dtype, &[LEN], &(0..LEN).map(integer).collect_vec())
    } else {
        let parts = LEN * dtype.size() / dtype.real().size();
        let edges = if dtype.is_complex() { &FLOATS[..10] } else { &FLOATS };
        let float = |at| {
            edges.get(edge(at)).copied().unwrap_or_else(|| (rng.f64() - 0.5) * 2f64.powi(rng.i32(-6..7)))
        };
        Tensor::from_f64s(dtype.real(), &[parts], &(0..parts).map(float).collect_vec())
            .and_then(|it| it.reinterpreted(Shape::new(dtype, &[LEN])?))
    };
    tensor.unwrap()
}

/// The first element that is further from the expected one than so many units in the last place.
fn difference(expected: &Tensor, actual: &Tensor, units: f64) -> Option<(usize, f64, f64)> {
    let dtype = expected.dtype().real();
    let parts = |tensor: &Tensor| {
        let shape = Shape::new(dtype, &[tensor.shape().byte_size() / dtype.size()]).unwrap();
        tensor.reinterpreted(shape).unwrap()
    };
    let (expected, actual) = (parts(expected), parts(actual));
    let (epsilon, least) = match dtype {
        DType::F16 => (1e-3, 0.0),
        DType::BF16 => (7.9e-3, 1.2e-38),
        DType::F32 => (f32::EPSILON.into(), 1.2e-38),
        DType::F64 => (f64::EPSILON, 2.3e-308),
        _ => (0.0, 0.0),
    };
    let bytes =
        |tensor: &Tensor, at: usize| tensor.as_bytes().unwrap()[at * dtype.size()..][..dtype.size()].to_vec();
    let agrees = |&(at, (x, y)): &(usize, (f64, f64))| {
        let is_close = x != 0.0 && x.is_finite() && (x - y).abs() <= units * epsilon * x.abs() + least;
        bytes(&expected, at) == bytes(&actual, at) || x.is_nan() && y.is_nan() || dtype.is_float() && is_close
    };
    let pairs = zip(expected.to_f64s().unwrap(), actual.to_f64s().unwrap());
    pairs.enumerate().find(|pair| !agrees(pair)).map(|(at, (x, y))| (at, x, y))
}

/// Applies an op in a plain loop, in one whose every access is strided, and in a small program.
fn forms(ir: &mut Builder, op: &Op, operands: &[Value]) -> Result<[Value; 3]> {
    let plain = ir.push(op.clone(), operands)?;
    let reversed: Vec<_> = operands.iter().map(|&it| ir.reverse(it, &[0])).try_collect()?;
    let backwards = ir.push(op.clone(), &reversed)?;
    let strided = ir.stack(&[backwards, backwards], 1)?;
    let few: Vec<_> = operands.iter().map(|&it| ir.slice_axis(it, 0, 49..49 + 27)).try_collect()?;
    let start = ir.zeros(ir.dtype(plain), &[27])?;
    Ok([plain, strided, repeated_once(ir, start, &few, |ir, few| ir.push(op.clone(), few))?])
}

fn check(op: Op, operands: &[Tensor], constant: Option<Tensor>, units: f64) {
    let mut ir = Builder::new();
    let mut values = operands.iter().map(|operand| ir.parameter(operand.shape().clone())).collect_vec();
    if let Some(constant) = constant.clone().map(|it| ir.constant(it)) {
        values.push(ir.broadcast_to(constant, &[LEN]).unwrap());
    }
    let results = forms(&mut ir, &op, &values).unwrap();
    let computation = ir.finish(&results);
    let arguments = [operands, &[Tensor::scalar(1i32)]].concat();
    let expected = interpret(&computation, &arguments, Context::ISOLATED).unwrap();
    for device in generating_devices() {
        let actual = run(&*compile(&device, computation.clone()), &arguments).unwrap();
        for (form, (expected, actual)) in zip(&expected, &actual).enumerate() {
            let (dtype, isa) = (operands[operands.len() - 1].dtype(), device.isa());
            assert_eq!(
                difference(expected, actual, units),
                None,
                "{op:?} of {dtype} and {constant:?} in form {form} on {isa}"
            );
        }
    }
}

#[test]
fn unary_ops() {
    use UnaryOp::*;
    for (&op, dtype, side) in
        iproduct!(UnaryOp::ALL, types(), [0, 2]).filter(|(op, dtype, _)| op.result(*dtype).is_some())
    {
        let units = match op {
            Abs if dtype.is_complex() => 1.0,
            _ if dtype.is_complex() => 0.0,
            Erfc => 100.0,
            Exp | Expm1 | Log | Log1p | Logistic | Tanh | Erf | Sin | Cos | Tan => 4.0,
            _ => 0.0,
        };
        check(Op::Unary(op), &[operand(dtype, side)], None, units);
    }
}

#[test]
fn binary_ops_and_comparisons() {
    for (dtype, sides) in iproduct!(types(), [[0, 1], [2, 0]]) {
        let mut operands = sides.map(|side| operand(dtype, side));
        for &op in Comparison::ALL.iter().filter(|op| op.accepts(dtype)) {
            check(Op::Compare(op), &operands, None, 0.0);
        }
        check(Op::Select, &[&[operand(DType::Bool, 0)], &operands[..]].concat(), None, 0.0);
        let defined = BinaryOp::ALL.iter().copied().filter(|op| op.result(dtype).is_some());
        // Either zero may be the larger one, so the extremes come last, with zeros of one sign.
        let (extremes, others): (Vec<_>, Vec<_>) =
            defined.partition(|op| matches!(op, BinaryOp::Max | BinaryOp::Min));
        for op in others {
            check(
                Op::Binary(op),
                &operands,
                None,
                if op == BinaryOp::Pow && dtype.is_float() { 1.0 } else { 0.0 },
            );
        }
        if dtype.is_float() {
            let positive = |it: Tensor| it.to_f64s().unwrap().iter().map(|x| x + 0.0).collect_vec();
            operands = operands.map(|it| Tensor::from_f64s(dtype, &[LEN], &positive(it)).unwrap());
        }
        extremes.into_iter().for_each(|op| check(Op::Binary(op), &operands, None, 0.0));
    }
}

#[test]
fn integer_ops_with_a_constant() {
    use BinaryOp::*;
    for (dtype, op, constant) in
        iproduct!(types().filter(|it| it.is_integer()), [Div, Rem, Mul, ShiftLeft, ShiftRight], INTEGERS)
    {
        let (edges, random) = (operand(dtype, 0), operand(dtype, 2));
        let mixed = [
            &edges.as_bytes().unwrap()[..96 * dtype.size()],
            &random.as_bytes().unwrap()[96 * dtype.size()..],
        ];
        let x = Tensor::from_bytes(edges.shape().clone(), &mixed.concat()).unwrap();
        check(Op::Binary(op), &[x], Some(Tensor::from_i64s(dtype, &[], &[constant]).unwrap()), 0.0);
    }
}

#[test]
fn conversions_and_bitcasts() {
    for (from, to, side) in iproduct!(types(), types(), [0, 2]).filter(|(from, to, _)| from != to) {
        check(Op::Convert(to), &[operand(from, side)], None, 0.0);
        if from.size() == to.size() && from != DType::Bool && to != DType::Bool {
            check(Op::Bitcast(to), &[operand(from, side)], None, 0.0);
        }
    }
}

#[test]
fn powers_that_are_floats_are_exact() {
    let pairs = iproduct!(2..40u64, 0..24)
        .filter_map(|(base, exponent)| Some((base, exponent, base.checked_pow(exponent)?)));
    let (bases, exponents, powers): (Vec<_>, Vec<_>, Vec<_>) = pairs
        .filter(|it| it.2 < 1 << 53)
        .map(|(x, y, power)| (x as f64, f64::from(y), power as f64))
        .multiunzip();
    let (arguments, mut ir) = ([bases, exponents].map(Tensor::vector), Builder::new());
    let [x, y] = arguments.each_ref().map(|it| ir.parameter(it.shape().clone()));
    let power = ir.binary(BinaryOp::Pow, x, y).unwrap();
    assert_eq!(
        run(&*compile(&device(1), ir.finish(&[power])), &arguments).unwrap(),
        [Tensor::vector(powers)]
    );
}
