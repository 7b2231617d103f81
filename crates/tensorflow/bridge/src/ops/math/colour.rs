//! Colour spaces, and adjusting an image's hue, saturation and contrast.

use tensorkiln_error::{Result, ensure};
use tensorkiln_hlo::Value;

use super::matmul::three_components;
use super::reduction::mean;
use crate::formula::{Sheet, Term, formula};
use crate::{Attempt, Lowering, Registry};

/// Red, green and blue; or hue, saturation and value. A full turn of the hue is 1.
type Pixel<'s> = [Term<'s>; 3];

pub(crate) fn register(ops: &mut Registry) {
    ops.add("RGBToHSV", |cx| map_pixels(cx, [], |pixel, []| to_hsv(pixel)));
    ops.add("HSVToRGB", |cx| map_pixels(cx, [], |pixel, []| to_rgb(pixel)));
    ops.add("AdjustHue", |cx| map_pixels(cx, [amount(cx, "delta")?], adjust_hue));
    ops.add("AdjustSaturation", |cx| map_pixels(cx, [amount(cx, "scale")?], adjust_saturation));
    ops.add("AdjustContrastv2", adjust_contrast);
}

/// The scalar of an adjustment, which also wants whole images.
fn amount(cx: &Lowering, name: &str) -> Result<Value> {
    let images = cx.ir.shape(cx.input("images")?);
    ensure!(images.rank() >= 3, "`images` must have rank 3 or more, but is {images}");
    cx.input_of_rank(name, 0)
}

fn map_pixels<const N: usize>(
    cx: &mut Lowering,
    scalars: [Value; N],
    map: for<'s> fn(Pixel<'s>, [Term<'s>; N]) -> Pixel<'s>,
) -> Attempt {
    let images = cx.input("images")?;
    let (channels, dtype) = (three_components(cx.ir, images)?, cx.dtype(images));
    let channels = Sheet::with(cx.ir, |sheet| {
        map(sheet.terms(channels).map(Term::widen), sheet.terms(scalars))
            .map(|channel| channel.cast(dtype).value)
    })?;
    let mapped = cx.ir.stack(&channels, cx.rank(images) - 1)?;
    cx.output(mapped)
}

/// The hue, the largest channel, and its distance from the smallest.
fn hue_and_range([r, g, b]: Pixel) -> Pixel {
    let most = r.max(g).max(b);
    let range = most - r.min(g).min(b);
    let sixths =
        r.eq(most).select((g - b) / range, g.eq(most).select((b - r) / range + 2, (r - g) / range + 4));
    let hue = range.gt(0).select(sixths / 6, 0);
    [hue.lt(0).select(hue + 1, hue), most, range]
}

/// The red, green and blue of a hue at full saturation and value.
fn pure_colour(hue: Term) -> Pixel {
    let sixths = hue * 6;
    [(sixths - 3).abs() - 1, 2.0 - (sixths - 2).abs(), 2.0 - (sixths - 4).abs()]
        .map(|level| level.clamp(0, 1))
}

fn to_hsv(pixel: Pixel) -> Pixel {
    let [hue, value, range] = hue_and_range(pixel);
    [hue, value.gt(0).select(range / value, 0), value]
}

fn to_rgb([hue, saturation, value]: Pixel) -> Pixel {
    pure_colour(hue).map(|level| (1.0 - saturation + saturation * level) * value)
}

/// Keeps the largest and the smallest channel, even where they are negative and so have no saturation.
fn adjust_hue<'s>(pixel: Pixel<'s>, [delta]: [Term<'s>; 1]) -> Pixel<'s> {
    let [hue, most, range] = hue_and_range(pixel);
    let turned = hue + delta;
    pure_colour(turned - turned.floor()).map(|level| most - range + range * level)
}

fn adjust_saturation<'s>(pixel: Pixel<'s>, [scale]: [Term<'s>; 1]) -> Pixel<'s> {
    let [hue, saturation, value] = to_hsv(pixel);
    to_rgb([hue, (saturation * scale).clamp(0, 1), value])
}

fn adjust_contrast(cx: &mut Lowering) -> Attempt {
    let (images, factor) = (cx.input("images")?, amount(cx, "contrast_factor")?);
    let mut dims = cx.dims(images);
    let plane = [dims.len() - 3, dims.len() - 2];
    plane.iter().for_each(|&axis| dims[axis] = 1);
    let adjusted = formula(cx.ir, [images, factor], |[x, factor]| {
        let centre = mean(x.widen(), &plane).reshape(&dims);
        ((x.widen() - centre) * factor + centre).cast(x.dtype())
    })?;
    cx.output(adjusted)
}
