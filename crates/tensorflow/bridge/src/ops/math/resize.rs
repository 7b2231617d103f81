//! Bilinear and nearest-neighbour resizing, and their gradients.
//!
//! Each result pixel reads only its own neighbours. A product with interpolation matrices would be quadratic, and would
//! spread a NaN over the whole image.

use tensorkiln_error::{Result, ensure, invalid};
use tensorkiln_hlo::{Builder, Reduction, Value};
use tensorkiln_tensor::DType;

use crate::formula::{Term, formula, formulas};
use crate::{Attempt, Lowering, Registry};

pub(crate) fn register(ops: &mut Registry) {
    ops.add("ResizeBilinear", bilinear);
    ops.add("ResizeBilinearGrad", bilinear_grad);
    ops.add("ResizeNearestNeighbor", nearest);
    ops.add("ResizeNearestNeighborGrad", nearest_grad);
}

/// Where the pixels of a resized image lie in the original. Sizes are `[height, width]`.
struct Sampling {
    original: [usize; 2],
    resized: [usize; 2],
    align_corners: bool,
    half_pixel_centers: bool,
}

impl Sampling {
    fn new(cx: &Lowering, original: [usize; 2], resized: [usize; 2]) -> Result<Self> {
        let (align_corners, half_pixel_centers) = (cx.attr("align_corners")?, cx.attr("half_pixel_centers")?);
        ensure!(!(align_corners && half_pixel_centers), "`half_pixel_centers` rules out `align_corners`");
        Self::between(original, resized, align_corners, half_pixel_centers)
    }

    fn between(
        original: [usize; 2],
        resized: [usize; 2],
        align_corners: bool,
        half_pixel_centers: bool,
    ) -> Result<Self> {
        let positive = !original.contains(&0) && !resized.contains(&0);
        ensure!(positive, "cannot resize from {original:?} to {resized:?}: the sizes must be positive");
        Ok(Self { original, resized, align_corners, half_pixel_centers })
    }

    /// For the op's `images` and `size`.
    fn forward(cx: &mut Lowering) -> Attempt<(Self, Value)> {
        let (images, size) = (cx.input_of_rank("images", 4)?, requested_size(cx)?);
        ensure!(
            cx.dims(images)[3] > 0,
            "an image must have a channel, but `images` is {}",
            cx.ir.shape(images)
        );
        Ok((Self::new(cx, image_size(cx, images), size)?, images))
    }

    /// Each resized row's or column's distance from the original's edge, shaped to broadcast to the resized size.
    /// It is computed in `f32`, as TensorFlow does, since the rounding decides between neighbours.
    fn distances(&self, ir: &mut Builder, axis: usize) -> Result<Value> {
        let (from, to) = (self.original[axis], self.resized[axis]);
        let ends = usize::from(self.align_corners && from > 1 && to > 1);
        let scale = f64::from((from - ends) as f32 / (to - ends) as f32);
        let indices = ir.iota(DType::F32, &[to, 1][..2 - axis], 0)?;
        formula(ir, [indices], |[i]| if self.half_pixel_centers { i + 0.5 } else { i } * scale)
    }

    fn index<'s>(&self, position: Term<'s>, axis: usize) -> Term<'s> {
        let fits = i32::try_from(self.original[0] * self.original[1]).is_ok();
        position.cast(if fits { DType::I32 } else { DType::I64 }).clamp(0, self.original[axis] - 1)
    }

    /// The row-major index of each resized pixel's source.
    fn nearest(&self, ir: &mut Builder) -> Result<Value> {
        let distances = [self.distances(ir, 0)?, self.distances(ir, 1)?];
        formula(ir, distances, |distances| {
            let [row, column] =
                distances.map(|at| if self.align_corners { at.round_away() } else { at.floor() });
            self.index(row, 0) * self.original[1] + self.index(column, 1)
        })
    }

    /// The row-major indices of the four pixels around each resized one, in reading order; then how far down and how
    /// far to the right it lies between them, with an axis for the channels.
    fn corners(&self, ir: &mut Builder) -> Result<([Value; 4], [Value; 2])> {
        let distances = [self.distances(ir, 0)?, self.distances(ir, 1)?];
        let [a, b, c, d, down, across] = formulas(ir, distances, |distances| {
            let [y, x] = distances.map(|at| if self.half_pixel_centers { at - 0.5 } else { at });
            let [top, bottom] = [y.floor(), y.ceil()].map(|row| self.index(row, 0) * self.original[1]);
            let [left, right] = [x.floor(), x.ceil()].map(|column| self.index(column, 1));
            let [down, across] = [y, x].map(|at| (at - at.floor()).reshape(&[&at.dims()[..], &[1]].concat()));
            [top + left, top + right, bottom + left, bottom + right, down, across]
        })?;
        Ok(([a, b, c, d], [down, across]))
    }

    /// Resizes one axis linearly, to `f32`.
    fn interpolate(&self, ir: &mut Builder, images: Value, axis: usize) -> Result<Value> {
        let (from, to) = (self.original[axis], self.resized[axis]);
        // Only then is every position exact in `f32`, and strictly between two pixels.
        let is_regular = to.is_multiple_of(2 * from) && (to / from).is_power_of_two() && to <= 1 << 16;
        if self.half_pixel_centers && is_regular {
            return magnify(ir, images, axis + 1, to / from);
        }
        let distances = self.distances(ir, axis)?;
        let [before, after, share] = formulas(ir, [distances], |[at]| {
            let at = if self.half_pixel_centers { at - 0.5 } else { at }.reshape(&[self.resized[axis]]);
            let share = (at - at.floor()).reshape(&[self.resized[axis], 1, 1][..3 - axis]);
            [self.index(at.floor(), axis), self.index(at.ceil(), axis), share]
        })?;
        let (before, after) = (ir.take(images, before, axis + 1)?, ir.take(images, after, axis + 1)?);
        formula(ir, [before, after, share], |terms| {
            let [before, after, share] = terms.map(|term| term.cast(DType::F32));
            before + (after - before) * share
        })
    }

    /// The four pixels around each resized one, and then where it lies between them, as in [`Self::corners`].
    fn neighbours(&self, ir: &mut Builder, images: Value) -> Result<[Value; 6]> {
        let (pixels, [down, across]) = self.corners(ir)?;
        let [a, b, c, d] = pixels.map(|pixels| self.gather(ir, images, pixels));
        Ok([a?, b?, c?, d?, down, across])
    }

    fn gather(&self, ir: &mut Builder, images: Value, pixels: Value) -> Result<Value> {
        let dims = ir.dims(images);
        let flat = ir.reshape(images, &[dims[0], dims[1] * dims[2], dims[3]])?;
        ir.take(flat, pixels, 1)
    }

    /// Adds up arrays of the resized size, each at its own pixels of the original.
    fn scatter(&self, ir: &mut Builder, parts: &[(Value, Value)]) -> Result<Value> {
        let (dims, [height, width]) = (ir.dims(parts[0].0), self.original);
        let mut sum = ir.zeros(ir.dtype(parts[0].0), &[height * width, dims[0], dims[3]])?;
        for &(part, pixels) in parts {
            let (updates, indices) = (ir.move_axis(part, 0, 2)?, ir.expand_dims(pixels, 2)?);
            sum = ir.scatter(sum, indices, updates, Some(Reduction::Sum))?;
        }
        let images = ir.move_axis(sum, 1, 0)?;
        ir.reshape(images, &[dims[0], height, width, dims[3]])
    }
}

/// Makes an even number of pixels of each, with no gather: half lie towards the one before it, half towards the next.
fn magnify(ir: &mut Builder, images: Value, axis: usize, factor: usize) -> Result<Value> {
    let mut dims = ir.dims(images);
    let (len, half) = (dims[axis], factor / 2);
    let (first, last) = (ir.slice_axis(images, axis, 0..1)?, ir.slice_axis(images, axis, len - 1..len)?);
    let extended = ir.concat(&[first, images, last], axis)?;
    let mut halves = Vec::new();
    for (side, first_share) in [0.5, 0.0].into_iter().enumerate() {
        let mut shifted = |start: usize| {
            let pixels = ir.slice_axis(extended, axis, start..start + len)?;
            ir.expand_dims(pixels, axis + 1)
        };
        let (before, after) = (shifted(side)?, shifted(side + 1)?);
        let phases = ir.iota(DType::F32, &[half, 1, 1][..4 - axis], 0)?;
        halves.push(formula(ir, [before, after, phases], |terms| {
            let [before, after, phase] = terms.map(|term| term.cast(DType::F32));
            before + (after - before) * ((phase + 0.5) / factor as f64 + first_share)
        })?);
    }
    let joined = ir.concat(&halves, axis + 1)?;
    dims[axis] *= factor;
    ir.reshape(joined, &dims)
}

fn image_size(cx: &Lowering, images: Value) -> [usize; 2] {
    [cx.dims(images)[1], cx.dims(images)[2]]
}

pub(super) fn requested_size(cx: &mut Lowering) -> Attempt<[usize; 2]> {
    let size = cx.constant_sizes("size")?;
    Ok(size[..].try_into().map_err(|_| invalid!("`size` must be a height and a width, but is {size:?}"))?)
}

fn bilinear(cx: &mut Lowering) -> Attempt {
    let (sampling, images) = Sampling::forward(cx)?;
    if sampling.original == sampling.resized {
        let same = cx.ir.convert(images, DType::F32)?;
        return cx.output(same);
    }
    // Unless most rows are skipped, neighbouring results share the work across the rows of the original.
    if sampling.original[0] <= 2 * sampling.resized[0] {
        let widened = sampling.interpolate(cx.ir, images, 1)?;
        let resized = sampling.interpolate(cx.ir, widened, 0)?;
        return cx.output(resized);
    }
    let neighbours = sampling.neighbours(cx.ir, images)?;
    let resized = formula(cx.ir, neighbours, |terms| blend(terms.map(|term| term.cast(DType::F32))))?;
    cx.output(resized)
}

/// For an op that resizes to its input `size` in its own way: the four pixels around each resized one, in reading
/// order, and then how far down and how far to the right it lies between them.
pub(super) fn bilinear_neighbours(
    cx: &mut Lowering,
    images: Value,
    align_corners: bool,
    half_pixel_centers: bool,
) -> Attempt<[Value; 6]> {
    let size = requested_size(cx)?;
    let sampling = Sampling::between(image_size(cx, images), size, align_corners, half_pixel_centers)?;
    Ok(sampling.neighbours(cx.ir, images)?)
}

/// Interpolates between [neighbours](bilinear_neighbours) of one type.
pub(super) fn blend([a, b, c, d, down, across]: [Term; 6]) -> Term {
    let (top, bottom) = (a + (b - a) * across, c + (d - c) * across);
    top + (bottom - top) * down
}

fn bilinear_grad(cx: &mut Lowering) -> Attempt {
    let (dy, original) = (cx.input_of_rank("grads", 4)?, cx.input_of_rank("original_image", 4)?);
    let sampling = Sampling::new(cx, image_size(cx, original), image_size(cx, dy))?;
    let (pixels, [down, across]) = sampling.corners(cx.ir)?;
    let shares = formulas(cx.ir, [dy, down, across], |[dy, down, across]| {
        let (top, bottom) = (dy * (1.0 - down), dy * down);
        [top * (1.0 - across), top * across, bottom * (1.0 - across), bottom * across]
    })?;
    let sum = sampling.scatter(cx.ir, &Vec::from_iter(shares.into_iter().zip(pixels)))?;
    let dx = cx.ir.convert(sum, cx.dtype(original))?;
    cx.output(dx)
}

fn nearest(cx: &mut Lowering) -> Attempt {
    let (sampling, images) = Sampling::forward(cx)?;
    let pixels = sampling.nearest(cx.ir)?;
    let resized = sampling.gather(cx.ir, images, pixels)?;
    cx.output(resized)
}

fn nearest_grad(cx: &mut Lowering) -> Attempt {
    let (dy, size) = (cx.input_of_rank("grads", 4)?, requested_size(cx)?);
    if let [batch, 0, _, channels] | [batch, _, 0, channels] = cx.dims(dy)[..]
        && !size.contains(&0)
    {
        let zeros = cx.ir.zeros(cx.dtype(dy), &[batch, size[0], size[1], channels])?;
        return cx.output(zeros);
    }
    let sampling = Sampling::new(cx, size, image_size(cx, dy))?;
    let pixels = sampling.nearest(cx.ir)?;
    let dx = sampling.scatter(cx.ir, &[(dy, pixels)])?;
    cx.output(dx)
}
