//! Sums and products of tensors of eight bits, which give 32.

use tensorkiln_error::{Result, ensure};
use tensorkiln_hlo::{Reduction, Value};
use tensorkiln_tensor::DType::{self, I32, I64, QI8, QU8};

use super::coding::{Coding, Quantized, output};
use crate::formula::{Sheet, Term};
use crate::ops::math::convolution::convolve_batch;
use crate::{Attempt, Lowering, Registry};

pub(super) fn register(ops: &mut Registry) {
    ops.add("QuantizedAdd", add);
    ops.add("QuantizedBiasAdd", bias_add);
    ops.add("QuantizedMul", multiply);
    ops.add("QuantizedMatMul", mat_mul);
    ops.add("QuantizedConv2D", convolution);
}

/// Two inputs, each with its range in the inputs `min_<name>` and `max_<name>`.
fn operands(cx: &Lowering, names: [&str; 2], types: &[DType]) -> Result<[Quantized; 2]> {
    let [x, y] =
        names.map(|name| Quantized::input(cx, [name, &format!("min_{name}"), &format!("max_{name}")], types));
    Ok([x?, y?])
}

/// A range about zero that is `2^headroom` times as wide as either operand needs.
fn room_for_sums<'s>(x: Coding<'s>, y: Coding<'s>, headroom: i32) -> Coding<'s> {
    Coding::symmetric(x.max.max(y.max).max(-x.min.min(y.min)) * 2f64.powi(headroom))
}

fn add(cx: &mut Lowering) -> Attempt {
    let [x, y] = operands(cx, ["x", "y"], &[QU8])?;
    // TensorFlow converts one scalar exactly. Any other level is reached in equal steps from the first.
    let scalar = [x, y].iter().position(|operand| cx.ir.shape(operand.levels).len() == 1);
    output(cx, |sheet| {
        let sum = room_for_sums(x.on(sheet).1, y.on(sheet).1, 14);
        let [x, y] = [(0, x, "x"), (1, y, "y")].map(|(position, operand, name)| {
            let (levels, own) = operand.on(sheet);
            own.check_width(name);
            if scalar == Some(position) {
                return sum.encode(own.decode(levels));
            }
            let [first, second] =
                [0.0, 1.0].map(|level| sum.encode_unclamped(own.decode(own.min.constant(level))));
            (first + levels.cast(I64) * (second - first)).cast(I32)
        });
        (x + y, sum)
    })
}

fn bias_add(cx: &mut Lowering) -> Attempt {
    let [input, bias] = operands(cx, ["input", "bias"], &[QU8, QI8])?;
    let (shape, (_, [size])) = (cx.ir.shape(input.levels), cx.shaped("bias")?);
    let fits = matches!(*shape.dims(), [_, .., channels] if channels == size && size > 0);
    ensure!(fits, "a bias of {size} elements cannot be added to {shape}");
    output(cx, |sheet| {
        let operands = [input.on(sheet), bias.on(sheet)];
        let sum = room_for_sums(operands[0].1, operands[1].1, 17);
        let [input, bias] = operands.map(|(levels, own)| sum.encode_coarsely(own.decode_coarsely(levels)));
        (input + (bias + sum.zero()), sum)
    })
}

/// The levels' distances from that of zero.
fn centred<'s>((levels, coding): (Term<'s>, Coding<'s>)) -> Term<'s> {
    levels.cast(I32) - coding.zero()
}

fn multiply(cx: &mut Lowering) -> Attempt {
    let [x, y] = operands(cx, ["x", "y"], &[QU8])?;
    output(cx, |sheet| {
        let (x, y) = (x.on(sheet), y.on(sheet));
        x.1.check_width("x");
        y.1.check_width("y");
        (centred(x) * centred(y), x.1.of_products(y.1))
    })
}

/// Sets the outputs of a product of `x` and `weights`. Its zero is taken out of `x` afterwards, as a multiple of the
/// sums of the weights that met it, so that the product's operand is known to be small and takes the fast kernels.
fn finish_product(
    cx: &mut Lowering,
    [x, weights]: [Quantized; 2],
    products: Value,
    weight_sums: Value,
) -> Attempt {
    output(cx, |sheet| {
        let (own, [products, weight_sums]) = (x.on(sheet).1, sheet.terms([products, weight_sums]));
        (products - weight_sums * own.zero(), own.of_products(weights.on(sheet).1))
    })
}

fn mat_mul(cx: &mut Lowering) -> Attempt {
    let [a, b] = operands(cx, ["a", "b"], &[QU8])?;
    cx.input_of_rank("a", 2).and(cx.input_of_rank("b", 2))?;
    let (transpose_a, transpose_b) = (cx.attr("transpose_a")?, cx.attr("transpose_b")?);
    let [products, weight_sums] = Sheet::with(cx.ir, |sheet| {
        let (a, b) = (a.on(sheet), b.on(sheet));
        a.1.check_width("a");
        b.1.check_width("b");
        let [a, b] = [(a.0.cast(I32), transpose_a), (centred(b), transpose_b)]
            .map(|(matrix, transposes)| if transposes { matrix.transposed() } else { matrix });
        [a.dot(b).value, b.reduce(Reduction::Sum, &[0]).value]
    })?;
    finish_product(cx, [a, b], products, weight_sums)
}

fn convolution(cx: &mut Lowering) -> Attempt {
    let [input, filter] = operands(cx, ["input", "filter"], &[QU8])?;
    let ((_, [_, height, width, channels]), (_, [_, _, depth, _])) =
        (cx.shaped("input")?, cx.shaped("filter")?);
    ensure!(depth == channels, "the filter has {depth} channels, but the images have {channels}");
    let (strides, dilations) = (cx.attr::<Vec<i64>>("strides")?, cx.attr::<Vec<i64>>("dilations")?);
    ensure!(
        strides.get(1) == strides.get(2),
        "the rows and the columns must have one stride, not {strides:?}"
    );
    ensure!(dilations == [1; 4], "`dilations` must be all 1, but is {dilations:?}");
    let (images, weights) =
        (cx.ir.convert(input.levels, I32)?, Sheet::with(cx.ir, |sheet| centred(filter.on(sheet)).value)?);
    let products = convolve_batch(cx, images, weights, false)?;
    let ones = cx.ir.full(I32, &[1, height, width, 1], 1.0)?;
    let per_tap = cx.ir.reduce_keeping(Reduction::Sum, weights, &[2])?;
    let weight_sums = convolve_batch(cx, ones, per_tap, false)?;
    finish_product(cx, [input, filter], products, weight_sums)
}
