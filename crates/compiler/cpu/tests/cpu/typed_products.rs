//! Products and convolutions of every type, and weights that stay narrow.

use itertools::{Itertools, iproduct};
use tensorkiln_error::Result;
use tensorkiln_hlo::testing::sample_tensor;
use tensorkiln_hlo::{Builder, Context, Padding, Value, Window, interpret};
use tensorkiln_tensor::guard::{Edge, with_guards};
use tensorkiln_tensor::{DType, Shape, Tensor};

use crate::support::{compile, devices, run, steps_of};

/// Small numbers, so that sums are exact in any order.
fn small(dtype: DType, dims: &[usize]) -> Tensor {
    sample_tensor(&Shape::new(dtype, dims).unwrap(), dims.len() as u64 + dims[0] as u64, false).unwrap()
}

/// Integers over the whole range of their type.
fn any_bits(dtype: DType, dims: &[usize]) -> Tensor {
    let (shape, mut rng) = (Shape::new(dtype, dims).unwrap(), fastrand::Rng::with_seed(7));
    let bytes = (0..shape.byte_size()).map(|_| rng.u8(..)).collect_vec();
    Tensor::from_bytes(shape, &bytes).unwrap()
}

/// Returns the steps that the program became. None of them may be left to the interpreter.
#[track_caller]
fn check(arguments: &[Tensor], build: impl Fn(&mut Builder, &[Value]) -> Result<Value>) -> Vec<String> {
    let mut ir = Builder::new();
    let parameters = arguments.iter().map(|argument| ir.parameter(argument.shape().clone())).collect_vec();
    let result = build(&mut ir, &parameters).unwrap();
    let computation = ir.finish(&[result]);
    let expected = interpret(&computation, arguments, Context::ISOLATED).unwrap();
    for (device, edge) in devices().into_iter().zip([Edge::End, Edge::Start].into_iter().cycle()) {
        let actual = with_guards(edge, || run(&*compile(&device, computation.clone()), arguments).unwrap());
        let values = |it: &Tensor| {
            it.reinterpreted(Shape::new(DType::U8, &[it.shape().byte_size()]).unwrap()).unwrap()
        };
        let is_same = values(&actual[0]) == values(&expected[0])
            || actual[0].dtype().is_float() && actual[0].to_f64s() == expected[0].to_f64s();
        assert!(is_same, "{:?} on {}, not {:?}", actual[0], device.isa(), expected[0]);
    }
    let steps = steps_of(computation);
    assert!(!steps.iter().any(|step| step == "dot" || step == "conv"), "{steps:?}");
    steps
}

const NUMBERS: [DType; 8] =
    [DType::F64, DType::I8, DType::U8, DType::I16, DType::I32, DType::U32, DType::I64, DType::C128];

#[test]
fn products_of_every_type_and_size() {
    let sizes = [[1, 40, 70], [2, 17, 33], [5, 9, 24], [32, 512, 200], [13, 6, 3], [150, 64, 8]];
    for (dtype, [rows, depth, columns]) in iproduct!(NUMBERS, sizes) {
        let sample = if dtype.is_integer() { any_bits } else { small };
        let operands = [sample(dtype, &[rows, depth]), sample(dtype, &[depth, columns])];
        check(&operands, |ir, x| ir.dot(x[0], x[1]));
        check(&operands[..1], |ir, x| {
            let weights = ir.constant(operands[1].clone());
            let product = ir.dot(x[0], weights)?;
            ir.add(product, 1.0)
        });
    }
}

#[test]
fn few_rows_read_weights_that_change_in_place() {
    for [rows, depth, columns] in [[2, 130, 256], [7, 64, 544], [32, 201, 1056], [61, 129, 256]] {
        check(&[small(DType::F32, &[depth, rows]), small(DType::F32, &[depth, columns + 3])], |ir, x| {
            let (lhs, rhs) = (ir.transpose(x[0], &[1, 0])?, ir.slice_axis(x[1], 1, 3..columns + 3)?);
            let product = ir.dot(lhs, rhs)?;
            ir.max(product, 1.0)
        });
    }
}

#[test]
fn convolutions_of_every_type() {
    let window = |stride, dilation| Window { size: 3, stride, dilation, padding: Padding::edges(1, 2) };
    // The input's channels, those of a group, and the features.
    for (dtype, [channels, depth, features]) in
        iproduct!(NUMBERS, [[3, 3, 20], [8, 4, 6], [6, 3, 4], [9, 1, 9]])
    {
        let sample = if dtype.is_integer() { any_bits } else { small };
        let operands = [sample(dtype, &[2, 9, 11, channels]), sample(dtype, &[3, 3, depth, features])];
        check(&operands, |ir, x| ir.conv(x[0], x[1], vec![window(2, 1), window(1, 2)], channels / depth));
    }
}

#[test]
fn quantised_layers_are_exact_and_read_their_narrow_operands() {
    for (weight_type, zero, rows) in
        [(DType::I8, 0.0, 33), (DType::I8, 0.0, 1), (DType::U8, 131.0, 7), (DType::I16, 0.0, 7)]
    {
        let steps = check(&[any_bits(DType::U8, &[rows, 1025])], |ir, x| {
            let weights = ir.constant(any_bits(weight_type, &[1025, 300]));
            let (x, weights) = (ir.convert(x[0], DType::I32)?, ir.convert(weights, DType::I32)?);
            let (x, weights) = (ir.sub(x, 128.0)?, ir.sub(weights, zero)?);
            let sums = ir.dot(x, weights)?;
            let sums = ir.convert(sums, DType::F32)?;
            ir.mul(sums, 0.5)
        });
        // Only the narrow form pads the depth to an even number.
        assert!(steps.iter().any(|step| step.ends_with("1026] [1026, 300] then convert mul")), "{steps:?}");
    }
}

/// ARM's dot products take the two bytes of an `i16` one at a time.
#[test]
fn bytes_multiply_the_whole_range_of_16_bits() {
    let edges = [i16::MIN, -129, -128, -1, 0, 127, 128, 255, 32_640, i16::MAX].map(i64::from);
    for (rows, columns) in [(1, 70), (2, 20), (9, 12), (15, 9)] {
        let elements = edges.into_iter().cycle().take(rows * 54).collect_vec();
        for lhs in [
            any_bits(DType::I16, &[rows, 54]),
            Tensor::from_i64s(DType::I16, &[rows, 54], &elements).unwrap(),
        ] {
            check(&[lhs, any_bits(DType::I8, &[54, columns])], |ir, x| {
                let (lhs, rhs) = (ir.convert(x[0], DType::I32)?, ir.convert(x[1], DType::I32)?);
                ir.dot(lhs, rhs)
            });
        }
    }
}

#[test]
fn bytes_with_any_zero_point_times_constant_bytes_are_exact() {
    let window = Window { size: 3, stride: 2, dilation: 1, padding: Padding::edges(1, 2) };
    for (dtype, zero) in [(DType::I8, 0.0), (DType::I8, -77.0), (DType::U8, 0.0), (DType::U8, 255.0)] {
        let operands = |ir: &mut Builder, x: Value, weights: &[usize]| {
            let (x, weights) = (ir.convert(x, DType::I32)?, ir.constant(any_bits(DType::I8, weights)));
            Ok((ir.sub(x, zero)?, ir.convert(weights, DType::I32)?))
        };
        for columns in [5, 70] {
            check(&[any_bits(dtype, &[2, 15, 76])], |ir, x| {
                operands(ir, x[0], &[2, 76, columns]).and_then(|(x, weights)| ir.dot(x, weights))
            });
        }
        check(&[any_bits(dtype, &[2, 9, 11, 24])], |ir, x| {
            operands(ir, x[0], &[3, 3, 12, 40]).and_then(|(x, filter)| ir.conv(x, filter, vec![window; 2], 2))
        });
    }
}

/// The dimensions leave a group and a strip incomplete.
const NARROW: [usize; 2] = [200, 333];

#[track_caller]
fn check_narrow(dtype: &str, weights: impl Fn(&mut Builder) -> Result<Value>) {
    for rows in [1, 2, 7, 250] {
        let steps = check(&[small(DType::F32, &[rows, NARROW[0]])], |ir, x| {
            let weights = weights(ir)?;
            let product = ir.dot(x[0], weights)?;
            ir.max(product, -3.0)
        });
        assert_eq!(steps, [format!("matmul [{rows}, 200] {dtype}[200, 333] then max")]);
    }
}

#[test]
fn floats_of_16_bits_stay_narrow() {
    for dtype in [DType::F16, DType::BF16] {
        check_narrow(dtype.name(), |ir| {
            let stored = ir.constant(small(DType::F32, &[NARROW[1], NARROW[0]]));
            let narrow = ir.convert(stored, dtype)?;
            let wide = ir.convert(narrow, DType::F32)?;
            ir.transpose(wide, &[1, 0])
        });
    }
}

#[test]
fn quantised_weights_stay_narrow() {
    for (dtype, mask, group) in [(DType::I8, -1.0, 200), (DType::U8, 255.0, 40), (DType::I8, 15.0, 64)] {
        check_narrow(dtype.name(), |ir| {
            let mut table = |dtype| {
                let table = ir.constant(small(dtype, &[NARROW[0].div_ceil(group), NARROW[1]]));
                let rows =
                    ir.constant(Tensor::vector((0..NARROW[0]).map(|row| (row / group) as i32).collect()));
                let repeated = ir.take(table, rows, 0)?;
                ir.convert(repeated, DType::F32)
            };
            let (zeros, scales) = (table(DType::I8)?, table(DType::F32)?);
            let stored = ir.constant(any_bits(dtype, &NARROW));
            let codes = ir.and(stored, mask)?;
            let codes = ir.convert(codes, DType::F32)?;
            let centred = ir.sub(codes, zeros)?;
            ir.mul(scales, centred)
        });
    }
    check_narrow("i8", |ir| {
        let (codes, scales) =
            (ir.constant(any_bits(DType::I8, &NARROW)), ir.constant(small(DType::F32, &NARROW[1..])));
        let codes = ir.convert(codes, DType::F32)?;
        ir.mul(codes, scales)
    });
}
