//! Bringing 32-bit sums back to eight bits, and joining tensors whose ranges differ.

use std::iter::zip;

use itertools::Itertools;
use tensorkiln_error::ensure;
use tensorkiln_hlo::{Builder, Piece, Reduction};
use tensorkiln_tensor::DType::{F32, F64, I32, I64, QI32, QU8};

use super::coding::{Coding, Quantized, check_type, output};
use crate::formula::{Term, formulas};
use crate::{Attempt, Lowering, Registry};

const INPUT: [&str; 3] = ["input", "input_min", "input_max"];

pub(super) fn register(ops: &mut Registry) {
    ops.add("RequantizationRange", |cx| {
        let [levels, min, max] = INPUT.map(|name| cx.input(name));
        let operands = [levels?, min?, max?];
        check_type(cx.dtype(operands[0]), "input", &[QI32])?;
        let ends = formulas(cx.ir, operands, |[levels, ends @ ..]| {
            // This op alone takes the first element of a range of any shape.
            let [min, max] =
                ends.map(|end| end.then(Builder::flatten).then(|ir, end| ir.index_axis(end, 0, 0)));
            let Coding { min, max, .. } = occupied((levels, Coding { dtype: QI32, min, max }));
            [min, max]
        })?;
        cx.set_all_outputs(ends)
    });
    ops.add("QuantizeDownAndShrinkRange", |cx| {
        let input = Quantized::input(cx, INPUT, &[QI32])?;
        output(cx, |sheet| narrowed(input.on(sheet), occupied(input.on(sheet))))
    });
    ops.add("Requantize", requantize);
    ops.add("QuantizedConcat", concat);
}

/// Eight bits for what the levels stand for, from zero at the latest.
fn occupied<'s>((levels, coding): (Term<'s>, Coding<'s>)) -> Coding<'s> {
    let [min, max] =
        [Reduction::Min, Reduction::Max].map(|end| coding.decode(levels.cast(I32).reduce_all(end)));
    Coding { dtype: QU8, min: min.min(0), max }
}

/// From 32 bits to 8, by way of integers with 16 bits of fraction.
fn narrowed<'s>((levels, from): (Term<'s>, Coding<'s>), to: Coding<'s>) -> (Term<'s>, Coding<'s>) {
    const ONE: f64 = 65536.0;
    let (width, new_width) = ((from.max - from.min).cast(F64), (to.max - to.min).cast(F64));
    let [factor, middle, start] = [
        255.0 * ONE * width / new_width,
        ((from.min + from.max) / 2 * (255.0 / new_width).cast(F32) * ONE).cast(F64),
        (to.min.cast(F64) * 255.0 * ONE / new_width).round_away(),
    ]
    .map(|term| new_width.eq(0).select(0, term).cast(I64));
    let level = (((levels.cast(I64) * factor) >> 32) + (middle - start + ONE / 2.0)) >> 16;
    (level.clamp(0, 255), to)
}

fn requantize(cx: &mut Lowering) -> Attempt {
    let input = Quantized::input(cx, INPUT, &[QI32])?;
    let ends = [cx.input_of_rank("requested_output_min", 0)?, cx.input_of_rank("requested_output_max", 0)?];
    output(cx, |sheet| {
        let [min, max] = sheet.terms(ends);
        let start = "the requested range must start at 0 or below and must not fall, but goes from ";
        (min.le(0) & max.ge(min))
            .check([start.into(), Piece::Element(0), " to ".into(), Piece::Element(1)], &[min, max]);
        narrowed(input.on(sheet), Coding { dtype: QU8, min, max })
    })
}

fn concat(cx: &mut Lowering) -> Attempt {
    let (values, mins, maxes) = (cx.inputs("values")?, cx.inputs("input_mins")?, cx.inputs("input_maxes")?);
    check_type(cx.dtype(values[0]), "values", &[QU8, QI32])?;
    let is_scalar = |&end| cx.ir.shape(end).len() == 1;
    ensure!(mins.iter().chain(&maxes).all(is_scalar), "`input_mins` and `input_maxes` must be scalars");
    cx.input_of_rank("concat_dim", 0)?;
    let axis = cx.constant_size("concat_dim")?;
    output(cx, |sheet| {
        let part = |(&levels, (&min, &max))| {
            let range = sheet.terms([min, max]).map(|end| end.reshape(&[]).value);
            Quantized { levels, range }.on(sheet)
        };
        let parts = zip(&values, zip(&mins, &maxes)).map(part).collect_vec();
        let from_zero = Coding { min: parts[0].1.min.constant(0.0), ..parts[0].1 };
        let mut all = parts.iter().fold(from_zero, |all, (_, own)| Coding {
            min: all.min.min(own.min),
            max: all.max.max(own.max),
            ..all
        });
        if all.dtype == QI32 {
            all = Coding::symmetric(all.max.abs().max(-all.min));
        }
        let recode = |&(levels, own)| recoded(levels, own, all);
        let parts = parts.iter().map(recode).collect_vec();
        (parts[0].concat(&parts[1..], axis), all)
    })
}

fn recoded<'s>(levels: Term<'s>, from: Coding<'s>, to: Coding<'s>) -> Term<'s> {
    let is_same = from.min.eq(to.min) & from.max.eq(to.max);
    is_same.select(levels.cast(I32), to.encode_coarsely(from.decode_coarsely(levels)))
}
