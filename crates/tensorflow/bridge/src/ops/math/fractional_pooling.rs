//! Pooling over regions whose bounds are drawn at random (Graham, "Fractional max-pooling", 2014), and its gradients.
//!
//! The bounds stay operands, so that one program serves every draw.

use tensorkiln_error::{Result, ensure};
use tensorkiln_hlo::{Builder, Distribution, Fold, Padding, Piece, RandomStream, Reduction, Scan, Value};
use tensorkiln_tensor::DType::{F64, I64, U64};
use tensorkiln_tensor::Shape;

use super::morphology::lowest_finite;
use crate::formula::{Sheet, Term, formula};
use crate::ops::random::{Source, Style, uniform};
use crate::{Attempt, Lowering, Registry};

pub(super) fn register(ops: &mut Registry) {
    ops.add("FractionalMaxPool", |cx| pool(cx, Reduction::Max)).by_host_algorithm();
    ops.add("FractionalAvgPool", |cx| pool(cx, Reduction::Sum)).by_host_algorithm();
    ops.add("FractionalMaxPoolGrad", max_pool_grad);
    ops.add("FractionalAvgPoolGrad", avg_pool_grad);
}

/// Which rows or columns lie in which regions, as a list of *members*. One that two regions share is listed twice.
#[derive(Clone, Copy)]
struct Regions<'s> {
    /// Of the images.
    axis: usize,
    size: usize,
    count: usize,
    /// For each member, its row or column, and its region. That is out of range for one that lies in none.
    places: Term<'s>,
    regions: Term<'s>,
    /// For each region, its first row or column, and how many it has.
    starts: Term<'s>,
    lengths: Term<'s>,
}

impl<'s> Regions<'s> {
    /// `bounds` rise, and have `count + 1` entries.
    fn new(bounds: Term<'s>, axis: usize, size: usize, count: usize, overlaps: bool) -> Self {
        let (starts, ends) = (bounds.slice_axis(0, 0..count), bounds.slice_axis(0, 1..count + 1));
        let mut places = bounds.indices(I64, size, 0);
        let mut regions = bounds.then(|ir, bounds| ir.search_sorted(bounds, places.value, true)) - 1;
        if overlaps {
            places = places.concat(&[ends], 0);
            regions = regions.concat(&[ends.lt(size).select(bounds.indices(I64, count, 0), -1)], 0);
        }
        let lengths = (ends + usize::from(overlaps)).min(size) - starts;
        Self { axis, size, count, places, regions, starts, lengths }
    }

    /// A vector, shaped to broadcast along this axis of the images.
    fn along(&self, vector: Term<'s>) -> Term<'s> {
        vector.reshape(&[vector.dims()[0], 1, 1][..4 - self.axis])
    }

    /// Combines the members of `x` into `size` entries.
    fn fold(&self, x: Term<'s>, targets: Term<'s>, size: usize, reduction: Reduction) -> Term<'s> {
        x.then(|ir, x| {
            let (updates, targets) = (ir.move_axis(x, self.axis, 0)?, ir.expand_dims(targets.value, 1)?);
            let identity = ir.constant(reduction.identity(ir.dtype(x))?);
            let blank = ir.broadcast_to(identity, &[&[size], &ir.dims(updates)[1..]].concat())?;
            let folded = ir.scatter(blank, targets, updates, Some(reduction))?;
            ir.move_axis(folded, 0, self.axis)
        })
    }
}

/// The regions of the rows, and those of the columns.
struct Grid<'s>([Regions<'s>; 2]);

impl<'s> Grid<'s> {
    fn new(bounds: [Term<'s>; 2], images: &[usize], results: &[usize], overlaps: bool) -> Self {
        Self([1, 2].map(|axis| Regions::new(bounds[axis - 1], axis, images[axis], results[axis], overlaps)))
    }

    fn members_of_images(&self, x: Term<'s>) -> Term<'s> {
        self.0.iter().fold(x, |x, own| x.take(own.places, own.axis))
    }

    /// Gives each member its region's value.
    fn members_of_results(&self, y: Term<'s>) -> Term<'s> {
        self.0.iter().fold(y, |y, own| {
            own.along(own.regions.ge(0) & own.regions.lt(own.count)).select(y.take(own.regions, own.axis), 0)
        })
    }

    fn reduce_regions(&self, members: Term<'s>, reduction: Reduction) -> Term<'s> {
        self.0.iter().fold(members, |x, own| own.fold(x, own.regions, own.count, reduction))
    }

    fn sum_into_images(&self, members: Term<'s>) -> Term<'s> {
        self.0.iter().fold(members, |x, own| own.fold(x, own.places, own.size, Reduction::Sum))
    }

    fn areas(&self) -> Term<'s> {
        let [rows, columns] = self.0;
        rows.along(rows.lengths) * columns.along(columns.lengths)
    }

    /// The row-major positions in an image of the given rows and columns.
    fn pixels(&self, lines: impl Fn(&Regions<'s>) -> Term<'s>) -> Term<'s> {
        let [rows, columns] = &self.0;
        rows.along(lines(rows)) * columns.size + columns.along(lines(columns))
    }
}

/// Regions of two lengths, in a shuffled order. Also returns the steps of the generator that this takes.
fn shuffled_bounds(
    ir: &mut Builder,
    stream: RandomStream,
    size: usize,
    count: usize,
) -> Result<(Value, usize)> {
    let order = ir.sample(stream, Distribution::Permutation, count, &[])?;
    let lengths = formula(ir, [order], |[order]| order.lt(size % count).cast(I64) + size / count)?;
    let ends = ir.scan(lengths, Scan { fold: Fold::Sum, axis: 0, reverse: false, exclusive: false })?;
    Ok((ir.pad_with_zeros(ends, vec![Padding::edges(1, 0)])?, count.div_ceil(4)))
}

/// Evenly spaced bounds, all shifted by one draw that keeps the first and the last region's lengths like the others'.
fn shifted_bounds(
    ir: &mut Builder,
    stream: RandomStream,
    size: usize,
    count: usize,
) -> Result<(Value, usize)> {
    let (spacing, shortest) = (size as f64 / count as f64, size / count);
    let most = f64::min(
        (shortest + 2) as f64 / spacing - 1.0,
        (size + 1 - shortest) as f64 / spacing - (count - 1) as f64,
    );
    let draw = uniform(ir, stream, Style::Kernel, &Shape::scalar(F64))?;
    let bounds = formula(ir, [draw], |[draw]| {
        let number = draw.indices(F64, count + 1, 0);
        let inner = ((number + draw * most) * spacing).ceil().cast(I64) - 1;
        number.eq(0).select(0, number.eq(count).select(size, inner))
    })?;
    Ok((bounds, 1))
}

fn pool(cx: &mut Lowering, reduction: Reduction) -> Attempt {
    let ((x, dims), ratios) = (cx.shaped::<4>("value")?, cx.attr::<Vec<f32>>("pooling_ratio")?);
    let is_spatial = matches!(ratios[..], [1.0, rows, columns, 1.0] if rows >= 1.0 && columns >= 1.0);
    ensure!(is_spatial, "`pooling_ratio` must be [1, at least 1, at least 1, 1], but is {ratios:?}");
    let results: [_; 4] =
        std::array::from_fn(|axis| dims[axis].min((dims[axis] as f32 / ratios[axis]) as usize));
    ensure!(!results.contains(&0), "`pooling_ratio` {ratios:?} leaves nothing of {}", cx.ir.shape(x));
    let (is_fixed, overlaps) = (cx.attr::<bool>("deterministic")?, cx.attr("overlapping")?);
    let seeds = [cx.attr::<i64>("seed")?, cx.attr("seed2")?];
    ensure!(
        is_fixed || seeds == [0, 0],
        "the seeds must be 0 unless `deterministic` is set, but are {seeds:?}"
    );

    let draw = if cx.attr("pseudo_random")? { shifted_bounds } else { shuffled_bounds };
    let stream = Source::Node.reserve(cx, if is_fixed { 0 } else { results[1] + results[2] })?;
    let (rows, steps) = draw(cx.ir, stream, dims[1], results[1])?;
    let steps = cx.ir.integer(U64, steps as i64)?;
    let stream = cx.ir.skip_ahead(stream, steps)?;
    let (columns, _) = draw(cx.ir, stream, dims[2], results[2])?;
    let y = formula(cx.ir, [x, rows, columns], |[x, rows, columns]| {
        let grid = Grid::new([rows, columns], &dims, &results, overlaps);
        if reduction == Reduction::Sum {
            return grid.reduce_regions(grid.members_of_images(x), reduction) / grid.areas().cast(x.dtype());
        }
        let floor = lowest_finite(x.dtype());
        grid.reduce_regions(grid.members_of_images(x.gt(floor).select(x, floor)), reduction)
    })?;
    cx.set_all_outputs([y, rows, columns])
}

/// Builds a gradient from the regions of images of `dims`, and from the gradient of their results.
fn gradient(
    cx: &mut Lowering,
    dims: &[usize],
    write: impl for<'s> FnOnce(&'s Sheet, Grid<'s>, Term<'s>) -> Term<'s>,
) -> Attempt {
    let ((dy, results), overlaps) = (cx.shaped::<4>("out_backprop")?, cx.attr("overlapping")?);
    let fits = dims.len() == 4 && [dims[0], dims[3]] == [results[0], results[3]];
    ensure!(fits, "`out_backprop` is {}, which is no pooling of shape {dims:?}", cx.ir.shape(dy));
    let names = ["row_pooling_sequence", "col_pooling_sequence"];
    let bounds =
        [cx.input_of_dims(names[0], &[results[1] + 1])?, cx.input_of_dims(names[1], &[results[2] + 1])?];
    let dx = Sheet::with(cx.ir, |sheet| {
        let grid = Grid::new(sheet.terms(bounds), dims, &results, overlaps);
        for (name, own) in std::iter::zip(names, &grid.0) {
            let message = [
                format!("`{name}` makes region ").into(),
                Piece::Position,
                " empty, or starts it outside the image".into(),
            ];
            (own.starts.ge(0) & own.lengths.gt(0)).check(message, &[]);
        }
        write(sheet, grid, sheet.term(dy)).value
    })?;
    cx.output(dx)
}

/// The first maximum of each region gets the gradient. A NaN is passed over, unless it is the region's first element.
fn max_pool_grad(cx: &mut Lowering) -> Attempt {
    let (x, dims) = cx.shaped::<4>("orig_input")?;
    let [y, _] = cx.inputs_alike(["orig_output", "out_backprop"])?;
    ensure!(!dims.contains(&0), "`orig_input` must not be empty, but is {}", cx.ir.shape(x));
    gradient(cx, &dims, |sheet, grid, dy| {
        let (members, pixels) = (grid.members_of_images(sheet.term(x)), grid.pixels(|own| own.places));
        let is_first = pixels.eq(grid.pixels(|own| own.starts.take(own.regions, 0)));
        let keys = (members.is_nan() & !is_first).select(f64::NEG_INFINITY, members);
        let largest = grid.reduce_regions(keys, Reduction::Max);
        let message = ["`orig_output`".into(), Piece::Position, " is not the maximum of its region".into()];
        largest.eq(sheet.term(y)).check(message, &[]);
        let is_largest = keys.eq(grid.members_of_results(largest));
        let winners = grid.reduce_regions(is_largest.select(pixels, i64::MAX), Reduction::Min);
        grid.sum_into_images(
            pixels.eq(grid.members_of_results(winners)).select(grid.members_of_results(dy), 0),
        )
    })
}

/// In `f64`, so that the shares of an integer add up before they are cut.
fn avg_pool_grad(cx: &mut Lowering) -> Attempt {
    let dims = cx.constant_sizes("orig_input_tensor_shape")?;
    gradient(cx, &dims, |_, grid, dy| {
        let shares = dy.cast(F64) / grid.areas().cast(F64);
        grid.sum_into_images(grid.members_of_results(shares)).cast(dy.dtype())
    })
}
