//! Reducing entries into a given number of segments or bins.

use tensorkiln_error::{Result, ensure};
use tensorkiln_hlo::{Builder, Piece, Reduction, Value};
use tensorkiln_tensor::{DType, Dims, bf16, f16};

use super::indices::{check_each, widened};
use crate::formula::formula;
use crate::{Attempt, Lowering, Registry};

pub(super) fn register(ops: &mut Registry) {
    use Reduction::{Max, Min, Product, Sum};
    for (name, reduction) in [("Sum", Sum), ("Prod", Product), ("Max", Max), ("Min", Min)] {
        ops.add(&format!("UnsortedSegment{name}"), move |cx| unsorted_segments(cx, reduction));
        // These have only XLA's kernels, which drop any id that is out of range.
        ops.add(&format!("Segment{name}V2"), move |cx| reduce_segments(cx, reduction));
    }
    ops.add("Bincount", bincount);
    ops.add("DenseBincount", dense_bincount);
    ops.add("HistogramFixedWidth", histogram);
}

/// A negative id drops its entry.
fn unsorted_segments(cx: &mut Lowering, reduction: Reduction) -> Attempt {
    reduce_segments(cx, reduction)?;
    let (ids, count) = (cx.input("segment_ids")?, cx.constant_size("num_segments")?);
    if cx.ir.shape(cx.input("data")?).is_empty() {
        return Ok(());
    }
    let wide = widened(cx.ir, ids, count)?;
    let valid = cx.ir.lt(wide, count)?;
    Ok(check_each(cx.ir, valid, ids, ["id", "segment_ids"], &format!("is outside [0, {count})"))?)
}

fn reduce_segments(cx: &mut Lowering, reduction: Reduction) -> Attempt {
    let (data, ids) = (cx.input("data")?, cx.input("segment_ids")?);
    cx.input_of_rank("num_segments", 0)?;
    let (count, dims, id_dims) = (cx.constant_size("num_segments")?, cx.dims(data), cx.dims(ids));
    ensure!(
        dims.starts_with(&id_dims),
        "the shape {dims:?} of `data` does not start with {id_dims:?}, that of the ids"
    );
    let dtype = cx.dtype(data);
    let of_nothing = match reduction {
        Reduction::Sum => 0.0,
        Reduction::Product => 1.0,
        Reduction::Max => -largest(dtype),
        Reduction::Min => largest(dtype),
    };
    let blank = cx.ir.full(dtype, &[&[count], &dims[id_dims.len()..]].concat(), of_nothing)?;
    let vectors = cx.ir.expand_dims(ids, id_dims.len())?;
    let reduced = cx.ir.scatter(blank, vectors, data, Some(reduction))?;
    cx.output(reduced)
}

/// The largest finite value. For an integer type, infinity stands for it.
fn largest(dtype: DType) -> f64 {
    match dtype {
        DType::F16 => f16::MAX.into(),
        DType::BF16 => bf16::MAX.into(),
        DType::F32 => f32::MAX.into(),
        DType::F64 => f64::MAX,
        _ => f64::INFINITY,
    }
}

fn bincount(cx: &mut Lowering) -> Attempt {
    let (values, weights, size) = bins_and_weights(cx, "arr")?;
    let vectors = cx.ir.expand_dims(values, cx.rank(values))?;
    let counts = count_into(cx.ir, &[size], vectors, weights)?;
    cx.output(counts)
}

/// Each row of a matrix has bins of its own.
fn dense_bincount(cx: &mut Lowering) -> Attempt {
    let (values, mut weights, size) = bins_and_weights(cx, "input")?;
    let dims = cx.dims(values);
    ensure!(dims.len() <= 2, "`input` must have at most 2 axes, but is {}", cx.ir.shape(values));
    let (mut bins, mut entries) = (Dims::from_elem(size, 1), vec![cx.ir.wide_indices(values)?]);
    if let [rows, _] = dims[..] {
        bins.insert(0, rows);
        entries.insert(0, cx.ir.iota(DType::I64, &dims, 0)?);
    }
    let vectors = cx.ir.stack(&entries, dims.len())?;
    let counts = if cx.attr("binary_output")? {
        weights = cx.ir.full(cx.dtype(weights), &dims, 1.0)?;
        let blank = cx.ir.zeros(cx.dtype(weights), &bins)?;
        cx.ir.scatter(blank, vectors, weights, None)?
    } else {
        count_into(cx.ir, &bins, vectors, weights)?
    };
    cx.output(counts)
}

/// Values outside the range count in the nearest bin.
fn histogram(cx: &mut Lowering) -> Attempt {
    let (values, range) = (cx.input("values")?, cx.input("value_range")?);
    ensure!(cx.dims(range)[..] == [2], "`value_range` must have 2 entries, but is {}", cx.ir.shape(range));
    cx.input_of_rank("nbins", 0)?;
    let (bins, dtype) = (cx.constant_size("nbins")?, cx.attr("dtype")?);
    ensure!(bins > 0, "`nbins` must be positive, but is 0");
    let (low, high) = (cx.ir.index_axis(range, 0, 0)?, cx.ir.index_axis(range, 0, 1)?);
    let (ascends, is_number) = (cx.ir.lt(low, high)?, cx.ir.eq(values, values)?);
    cx.ir.check(
        ascends,
        ["`value_range` must ascend, but is ".into(), Piece::Summary { operand: 0, limit: 2 }],
        &[range],
    )?;
    check_each(cx.ir, is_number, values, ["value", "values"], "belongs in no bin")?;
    let places = formula(cx.ir, [values, low, high], |[x, low, high]| {
        let width = (high.cast(DType::F64) - low.cast(DType::F64)) / bins;
        ((x.max(low) - low).cast(DType::F64) / width).min(bins - 1).cast(DType::I32)
    })?;
    let (vectors, ones) =
        (cx.ir.expand_dims(places, cx.rank(values))?, cx.ir.full(dtype, &cx.dims(values), 1.0)?);
    let counts = count_into(cx.ir, &[bins], vectors, ones)?;
    cx.output(counts)
}

/// The bin of each value, its weight, and the number of bins. Values beyond the last bin are dropped.
fn bins_and_weights(cx: &mut Lowering, name: &str) -> Attempt<(Value, Value, usize)> {
    cx.input_of_rank("size", 0)?;
    let (values, mut weights, size) = (cx.input(name)?, cx.input("weights")?, cx.constant_size("size")?);
    let dims = cx.dims(values);
    if cx.ir.shape(weights).is_empty() {
        weights = cx.ir.full(cx.dtype(weights), &dims, 1.0)?;
    }
    ensure!(
        cx.dims(weights) == dims,
        "`weights` must be empty or have shape {dims:?}, but is {}",
        cx.ir.shape(weights)
    );
    let valid = cx.ir.ge(values, 0)?;
    check_each(cx.ir, valid, values, ["value", name], "is negative")?;
    Ok((values, weights, size))
}

fn count_into(ir: &mut Builder, bins: &[usize], vectors: Value, weights: Value) -> Result<Value> {
    let blank = ir.zeros(ir.dtype(weights), bins)?;
    ir.scatter(blank, vectors, weights, Some(Reduction::Sum))
}
