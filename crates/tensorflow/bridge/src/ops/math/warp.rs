//! Reading images at places that data gives: projective transforms and glimpses.

use tensorkiln_error::{ensure, invalid};
use tensorkiln_hlo::{Reduction, Value};
use tensorkiln_tensor::DType::{self, F32};
use tensorkiln_tensor::Shape;

use super::resize::requested_size;
use crate::formula::{Term, formula};
use crate::ops::random::{Source, Style, normal, uniform};
use crate::{Attempt, Lowering, Registry};

pub(super) fn register(ops: &mut Registry) {
    ops.add("ImageProjectiveTransformV2", projective_transform);
    ops.add("ImageProjectiveTransformV3", projective_transform);
    ops.add("ExtractGlimpse", |cx| glimpse(cx, true));
    ops.add("ExtractGlimpseV2", |cx| glimpse(cx, false));
}

/// The pixels at whole `f32` coordinates, which broadcast to `[batch, rows, columns]`, and `fill` outside the images.
fn pixels_at<'s>(images: Term<'s>, y: Term<'s>, x: Term<'s>, fill: Term<'s>) -> Term<'s> {
    let ([batch, height, width, channels], grid) =
        (std::array::from_fn(|i| images.dims()[i]), (y + x).dims());
    let index = if i32::try_from(height * width).is_ok() { DType::I32 } else { DType::I64 };
    let inside = y.ge(0) & y.lt(height as f64) & x.ge(0) & x.lt(width as f64);
    let [inside, places] =
        [inside, y.cast(index) * width + x.cast(index)].map(|term| term.reshape(&[&grid[..], &[1]].concat()));
    let places = places.then(|ir, places| {
        let dims = [&[batch], &ir.dims(places)[1..]].concat();
        ir.broadcast_to(places, &dims)
    });
    let flat = images.reshape(&[batch, height * width, channels]);
    inside.select(flat.then(|ir, flat| ir.gather(flat, places.value, 1, 1)), fill)
}

/// What lies beyond an image's edges.
#[derive(Clone, Copy)]
enum Beyond {
    Constant,
    Nearest,
    Reflect,
    Wrap,
}

impl Beyond {
    /// Brings a coordinate into an axis of `size`. The formulas are TensorFlow's, which counts the turns of a wrapped
    /// coordinate in steps of `size - 1`.
    fn fold(self, at: Term, size: usize) -> Term {
        let (size, last) = (size as f64, size as f64 - 1.0);
        let folded = match self {
            Self::Constant => return at,
            Self::Reflect if last > 0.0 => {
                let turn = at - (at / (2.0 * size)).trunc() * (2.0 * size);
                let before = turn.lt(-size).select(turn + 2.0 * size, -turn - 1);
                at.lt(0).select(before, turn.ge(size).select(2.0 * size - turn - 1, turn))
            }
            Self::Wrap if last > 0.0 => {
                let turns = (at / last).trunc();
                at.lt(0).select(at - (turns - 1) * size, at.gt(last).select(at - turns * size, at))
            }
            Self::Nearest | Self::Reflect | Self::Wrap => at,
        };
        folded.clamp(0, last)
    }
}

/// The value at a coordinate, from those at the whole ones on each side, for an image of `dtype`.
fn between<'s>([before, after]: [Term<'s>; 2], at: Term<'s>, dtype: DType) -> Term<'s> {
    let times = if dtype.is_integer() { Term::rounded_product } else { std::ops::Mul::mul };
    times(at.floor() + 1 - at, before) + times(at - at.floor(), after)
}

fn projective_transform(cx: &mut Lowering) -> Attempt {
    let ((images, [batch, height, width, _]), (transforms, [count, terms])) =
        (cx.shaped("images")?, cx.shaped("transforms")?);
    ensure!(
        (count == batch || count == 1) && terms == 8,
        "`transforms` must have shape [{batch}, 8] or [1, 8], but is {}",
        cx.ir.shape(transforms)
    );
    let size = cx.constant_sizes("output_shape")?;
    let [rows @ (1..), columns @ (1..)] = size[..] else {
        return Err(invalid!("`output_shape` must be a positive height and width, but is {size:?}").into());
    };
    let beyond = match cx.attr("fill_mode")? {
        "CONSTANT" => Beyond::Constant,
        "NEAREST" => Beyond::Nearest,
        "REFLECT" => Beyond::Reflect,
        "WRAP" => Beyond::Wrap,
        other => {
            return Err(
                invalid!("`fill_mode` must be CONSTANT, NEAREST, REFLECT or WRAP, not {other:?}").into()
            );
        }
    };
    let (interpolation, dtype) = (cx.attr::<&str>("interpolation")?, cx.dtype(images));
    ensure!(
        matches!(interpolation, "NEAREST" | "BILINEAR"),
        "`interpolation` must be NEAREST or BILINEAR, not {interpolation:?}"
    );
    let fill = if cx.has_input("fill_value") {
        cx.input_of_rank("fill_value", 0)?
    } else {
        cx.ir.scalar(F32, 0.0)?
    };
    let warped = formula(cx.ir, [images, transforms, fill], |[images, transforms, fill]| {
        let term = |k: usize| transforms.slice_axis(1, k..k + 1).reshape(&[count, 1, 1]);
        let (row, column) = (images.indices(F32, rows, 1), images.indices(F32, columns, 0));
        let linear = |k: usize| term(k).rounded_product(column) + term(k + 1).rounded_product(row);
        let divisor = linear(6) + 1;
        let x = beyond.fold((linear(0) + term(2)) / divisor, width);
        let y = beyond.fold((linear(3) + term(5)) / divisor, height);
        let (fill, per_pixel) = (fill.cast(dtype), [count, rows, columns, 1]);
        let warped = if interpolation == "NEAREST" {
            pixels_at(images, y.round_away(), x.round_away(), fill)
        } else {
            let across = |y| {
                let sides = [x.floor(), x.floor() + 1].map(|x| pixels_at(images, y, x, fill).cast(F32));
                between(sides, x.reshape(&per_pixel), dtype)
            };
            between([y.floor(), y.floor() + 1].map(across), y.reshape(&per_pixel), dtype).cast(dtype)
        };
        divisor.reshape(&per_pixel).eq(0).select(fill, warped)
    })?;
    cx.output(warped)
}

/// `is_legacy` puts the glimpse's centre at the offset, whatever the attrs say.
fn glimpse(cx: &mut Lowering, is_legacy: bool) -> Attempt {
    let ((images, [batch, height, width, channels]), [rows, columns]) =
        (cx.shaped("input")?, requested_size(cx)?);
    let offsets = cx.input_of_dims("offsets", &[batch, 2])?;
    let (normalized, centered) = (cx.attr::<bool>("normalized")?, cx.attr::<bool>("centered")?);
    let noise = noise(cx, images, &Shape::new(F32, &[batch, rows, columns, channels])?)?;
    let glimpses = formula(cx.ir, [images, offsets, noise], |[images, offsets, noise]| {
        let coordinates = |axis: usize, size: usize, count: usize| {
            let mut start = offsets.slice_axis(1, axis..axis + 1).reshape(&[batch, 1, 1]);
            if normalized {
                start = start.rounded_product(start.constant(size as f64));
            }
            if centered {
                start = if normalized || is_legacy { start / 2 } else { start } + size as f64 / 2.0;
            }
            if is_legacy || (normalized && centered) {
                start = start - count as f64 / 2.0;
            }
            start.trunc() + start.indices(F32, count, 1 - axis)
        };
        pixels_at(images, coordinates(0, height, rows), coordinates(1, width, columns), noise)
    })?;
    cx.output(glimpses)
}

/// What a glimpse shows beyond its image: zeros, or values that are spread as the image's are.
fn noise(cx: &mut Lowering, images: Value, shape: &Shape) -> Attempt<Value> {
    let is_uniform = match (cx.attr("noise")?, cx.attr("uniform_noise")?) {
        ("zero", false) => return Ok(cx.ir.scalar(F32, 0.0)?),
        ("uniform", _) | ("", true) => true,
        ("gaussian" | "", false) => false,
        (other, true) => return Err(invalid!("`uniform_noise` rules out the noise {other:?}").into()),
        (other, false) => {
            return Err(invalid!("`noise` must be uniform, gaussian or zero, not {other:?}").into());
        }
    };
    let stream = Source::Node.reserve(cx, shape.len())?;
    let draws = if is_uniform { uniform } else { normal }(cx.ir, stream, Style::Kernel, shape);
    let pixels = (cx.dims(images)[1] * cx.dims(images)[2]) as f64;
    Ok(formula(cx.ir, [images, draws?], |[images, draws]| {
        let axes: &[usize] = if is_uniform { &[1, 2, 3] } else { &[1, 2] };
        let [least, most] = [Reduction::Min, Reduction::Max].map(|end| images.reduce_keeping(end, axes));
        if is_uniform {
            return least + draws * (most - least);
        }
        let mean = images.reduce_keeping(Reduction::Sum, axes) / pixels;
        let variance = (images - mean).square().reduce_keeping(Reduction::Sum, axes) / pixels;
        (mean + draws * variance.sqrt()).clamp(least, most)
    })?)
}
