//! The resize methods that have no compiled form.

use tensorkiln_error::{Result, ensure, invalid};
use tensorkiln_tensor::Tensor;

use super::resample::{Filter, Taps, resample};
use crate::number::Number;
use crate::{Call, Registry};

/// Makes the taps of the rows (axis 0) or the columns (axis 1), from one length to another.
type Method = fn(&Call, usize, usize, usize) -> Result<Taps>;

pub(super) fn register(ops: &mut Registry) {
    ops.add("ResizeArea", |cx| {
        resize(cx, |cx, _, from, to| Taps::area(from, to, scale(cx, from, to)?, cx.budget))
    });
    ops.add("ResizeBicubic", |cx| resize(cx, bicubic));
    ops.add("ResizeBicubicGrad", |cx| gradient(cx, bicubic));
    ops.add("ScaleAndTranslate", |cx| resize(cx, filtered));
    ops.add("ScaleAndTranslateGrad", |cx| gradient(cx, filtered));
}

/// Source pixels for each output pixel.
fn scale(cx: &Call, from: usize, to: usize) -> Result<f32> {
    Ok(if cx.attr("align_corners")? && from > 1 && to > 1 {
        (from - 1) as f32 / (to - 1) as f32
    } else {
        from as f32 / to as f32
    })
}

fn bicubic(cx: &Call, _: usize, from: usize, to: usize) -> Result<Taps> {
    let half_pixel_centers = cx.attr("half_pixel_centers")?;
    ensure!(
        !(half_pixel_centers && cx.attr("align_corners")?),
        "`half_pixel_centers` and `align_corners` exclude each other"
    );
    Taps::bicubic(from, to, scale(cx, from, to)?, half_pixel_centers, cx.budget)
}

fn filtered(cx: &Call, axis: usize, from: usize, to: usize) -> Result<Taps> {
    let along = |name| match cx.input_of_rank(name, 1)?.as_slice::<f32>()? {
        pair @ [_, _] => Ok(pair[axis]),
        other => Err(invalid!("`{name}` must be two numbers, not {other:?}")),
    };
    let scale = along("scale")?;
    ensure!(scale > 0.0, "the scale must be positive, not {scale}");
    Taps::filtered(
        from,
        to,
        Filter::named(cx.attr("kernel_type")?)?,
        scale,
        along("translation")?,
        cx.attr("antialias")?,
        cx.budget,
    )
}

fn taps(cx: &Call, method: Method, images: &Tensor, [height, width]: [usize; 2]) -> Result<[Taps; 2]> {
    let dims = images.dims();
    ensure!(!dims[1..].contains(&0), "the images {} have no pixels or no channels", images.shape());
    tensorkiln_tensor::element_count(&[dims[0], height, width, dims[3]])?;
    Ok([method(cx, 0, dims[1], height)?, method(cx, 1, dims[2], width)?])
}

fn resize(cx: &mut Call, method: Method) -> Result<()> {
    let (images, [batch, _, _, channels]) = cx.shaped("images")?;
    let taps = taps(cx, method, &images, cx.extents("size")?)?;
    let (resized, dims) = resample(&f32::load(&images)?, batch, channels, &taps, cx.budget)?;
    cx.output(Tensor::from_vec(&dims, resized)?)
}

fn gradient(cx: &mut Call, method: Method) -> Result<()> {
    let ((grads, [batch, height, width, channels]), original) =
        (cx.shaped("grads")?, cx.input_of_rank("original_image", 4)?);
    if original.is_empty() {
        return cx.output(original);
    }
    let taps = taps(cx, method, &original, [height, width])?;
    let (gathered, dims) =
        resample(grads.as_slice()?, batch, channels, &taps.each_ref().map(Taps::transposed), cx.budget)?;
    cx.output(f32::store(gathered, original.dtype(), &dims)?)
}
