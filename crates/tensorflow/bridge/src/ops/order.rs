//! Ops that compare elements: arg-reductions, sorts, top-k and searches.

use tensorkiln_error::{Result, ensure, invalid};
use tensorkiln_hlo::Direction::{self, Ascending, Descending};
use tensorkiln_hlo::{Builder, Reduction, Value};
use tensorkiln_tensor::{DType, Shape};

use crate::{Attempt, Lowering, Registry, normalize_axis};

pub(crate) fn register(ops: &mut Registry) {
    ops.add("ArgMax", |cx| arg_reduce(cx, Descending));
    ops.add("ArgMin", |cx| arg_reduce(cx, Ascending));
    ops.add("TopK", top_k);
    ops.add("TopKV2", top_k);
    ops.add("ApproxTopK", approximate_top_k);
    ops.add("TopKUnique", top_k_unique);
    ops.add("TopKWithUnique", top_k_with_unique);
    ops.add("InTopK", in_top_k);
    ops.add("InTopKV2", in_top_k);
    ops.add("NthElement", nth_element);
    ops.add("LowerBound", |cx| bound(cx, false));
    ops.add("UpperBound", |cx| bound(cx, true));
    ops.add("XlaSort", |cx| sort_by_first(cx, &["input"]));
    ops.add("XlaKeyValueSort", |cx| sort_by_first(cx, &["keys", "values"]));
    ops.add("XlaVariadicSort", variadic_sort);
}

fn arg_reduce(cx: &mut Lowering, direction: Direction) -> Attempt {
    let x = cx.input("input")?;
    cx.input_of_rank("dimension", 0)?;
    let axis = cx.constant_axis("dimension", cx.rank(x))?;
    ensure!(cx.dims(x)[axis] > 0, "axis {axis} of {} is empty", cx.ir.shape(x));
    let indices = cx.ir.arg_reduce(x, axis, direction)?;
    let indices = cx.ir.convert(indices, cx.attr("output_type")?)?;
    cx.output(indices)
}

fn last_axis(cx: &Lowering, x: Value) -> Result<usize> {
    cx.rank(x)
        .checked_sub(1)
        .ok_or_else(|| invalid!("the input must have an axis, but is {}", cx.ir.shape(x)))
}

/// `k`, which is an input or an attr, and at most the size of `axis`.
fn count_within(cx: &mut Lowering, x: Value, axis: usize) -> Attempt<usize> {
    let k = if cx.has_input("k") {
        cx.input_of_rank("k", 0)?;
        cx.constant_int("k")?
    } else {
        cx.attr("k")?
    };
    let size = cx.dims(x)[axis];
    ensure!((0..=size as i64).contains(&k), "`k` is {k}, but axis {axis} of the input has {size} entries");
    Ok(k as usize)
}

fn set_top(cx: &mut Lowering, [values, indices]: [Value; 2]) -> Attempt {
    let indices = cx.ir.convert(indices, cx.optional_attr("index_type")?.unwrap_or(DType::I32))?;
    cx.set_all_outputs([values, indices])
}

/// Sorted even where the op leaves the order open.
fn top_k(cx: &mut Lowering) -> Attempt {
    let x = cx.input("input")?;
    let axis = last_axis(cx, x)?;
    let (k, size) = (count_within(cx, x, axis)?, cx.dims(x)[axis]);
    let narrow = cx.optional_attr("index_type")? == Some(DType::I16);
    ensure!(!narrow || size <= i16::MAX as usize, "{size} columns are too many for indices of type int16");
    let top = cx.ir.top_k(x, axis, k, Descending)?;
    set_top(cx, top)
}

/// The exact answer meets every recall target.
fn approximate_top_k(cx: &mut Lowering) -> Attempt {
    let (x, recall) = (cx.input("input")?, cx.attr::<f32>("recall_target")?);
    ensure!(recall > 0.0 && recall <= 1.0, "`recall_target` must be in (0, 1], but is {recall}");
    let axis = normalize_axis(cx.attr("reduction_dimension")?, cx.rank(x))?;
    let mut k = count_within(cx, x, axis)?;
    if !cx.attr("aggregate_to_topk")? {
        let whole = usize::try_from(cx.attr::<i64>("reduction_input_size_override")?).ok();
        k = candidate_count(cx.dims(x)[axis], whole, cx.rank(x), k, recall.into());
    }
    let top = cx.ir.top_k(x, axis, k, if cx.attr("is_max_k")? { Descending } else { Ascending })?;
    set_top(cx, top)
}

/// How many of `size` elements XLA keeps when it does not narrow its candidates down to `k`. The rule comes from the
/// tiles of a TPU, and TensorFlow's shape function applies it on every device.
fn candidate_count(size: usize, whole: Option<usize>, rank: usize, k: usize, recall: f64) -> usize {
    let tile = if rank == 1 { 1024 } else { 128 };
    if size <= tile || (k != 1 && recall == 1.0) {
        return size;
    }
    if k == 1 {
        return tile;
    }
    let windows = (((1.0 - k as f64) / recall.ln()) as usize).clamp(tile, size);
    let halvings =
        (whole.unwrap_or(size) / windows).max(1).ilog2().min((size / tile).next_power_of_two().ilog2());
    if halvings == 0 { size } else { (size.div_ceil(tile).div_ceil(1 << halvings) * tile).min(size) }
}

/// The largest distinct values of each row, each at its first place. Minus infinity fills what is left.
fn top_k_unique(cx: &mut Lowering) -> Attempt {
    let x = cx.input_of_rank("input", 2)?;
    let (k, size) = (count_within(cx, x, 1)?, cx.dims(x)[1]);
    let [sorted, places] = cx.ir.top_k(x, 1, size, Descending)?;
    let before = cx.ir.full(DType::F32, &[cx.dims(x)[0], 1], f64::NAN)?;
    let previous = cx.ir.concat(&[before, sorted], 1)?;
    let previous = cx.ir.slice_axis(previous, 1, 0..size)?;
    let repeated = cx.ir.eq(sorted, previous)?;
    let distinct = cx.ir.select(repeated, f64::NEG_INFINITY, sorted)?;
    let [values, ranks] = cx.ir.top_k(distinct, 1, k, Descending)?;
    let indices = pick_in_rows(cx.ir, places, ranks)?;
    set_top(cx, [values, indices])
}

/// The op may perturb low bits to make the elements distinct; there is no need to.
fn top_k_with_unique(cx: &mut Lowering) -> Attempt {
    cx.input_of_rank("input", 2)?;
    top_k(cx)
}

/// `result[i, j] = matrix[i, columns[i, j]]`.
fn pick_in_rows(ir: &mut Builder, matrix: Value, columns: Value) -> Result<Value> {
    let vectors = ir.expand_dims(columns, 2)?;
    ir.gather(matrix, vectors, 1, 1)
}

/// A row with a target out of range, or a prediction that is not finite, has no answer, and gives false.
fn in_top_k(cx: &mut Lowering) -> Attempt {
    let (predictions, targets) = (cx.input_of_rank("predictions", 2)?, cx.input_of_rank("targets", 1)?);
    let (dims, count) = (cx.dims(predictions), cx.dims(targets)[0]);
    ensure!(dims[0] == count, "`predictions` has {} rows, but there are {count} targets", dims[0]);
    let k = if cx.has_input("k") {
        cx.input_of_rank("k", 0)?
    } else {
        cx.ir.integer(DType::I64, cx.attr("k")?)?
    };
    let ir = &mut *cx.ir;
    let (k, targets) = (ir.convert(k, DType::I64)?, ir.convert(targets, DType::I64)?);
    let columns = ir.expand_dims(targets, 1)?;
    let predicted = pick_in_rows(ir, predictions, columns)?;
    let better = ir.gt(predictions, predicted)?;
    let better = ir.convert(better, DType::I64)?;
    let place = ir.reduce(Reduction::Sum, better, &[1])?;

    let magnitudes = ir.abs(predictions)?;
    let finite = ir.lt(magnitudes, f64::INFINITY)?;
    let mut hit = ir.reduce(Reduction::Min, finite, &[1])?;
    for condition in [ir.lt(place, k)?, ir.ge(targets, 0)?, ir.lt(targets, dims[1])?] {
        hit = ir.and(hit, condition)?;
    }
    cx.output(hit)
}

fn nth_element(cx: &mut Lowering) -> Attempt {
    let x = cx.input("input")?;
    cx.input_of_rank("n", 0)?;
    let (n, axis) = (cx.constant_size("n")?, last_axis(cx, x)?);
    ensure!(n < cx.dims(x)[axis], "`n` is {n}, but the input has {} columns", cx.dims(x)[axis]);
    let [first, _] = cx.ir.top_k(x, axis, n + 1, if cx.attr("reverse")? { Descending } else { Ascending })?;
    let nth = cx.ir.index_axis(first, axis, n)?;
    cx.output(nth)
}

fn bound(cx: &mut Lowering, after_equal: bool) -> Attempt {
    let (sorted, values) = (cx.input_of_rank("sorted_inputs", 2)?, cx.input_of_rank("values", 2)?);
    let (rows, given) = (cx.dims(sorted)[0], cx.dims(values)[0]);
    ensure!(rows == given, "`sorted_inputs` has {rows} rows, but `values` has {given}");
    let places = cx.ir.search_sorted(sorted, values, after_equal)?;
    let places = cx.ir.convert(places, cx.attr("out_type")?)?;
    cx.output(places)
}

fn sort_by_first(cx: &mut Lowering, names: &[&str]) -> Attempt {
    let operands = names.iter().map(|name| cx.input(name)).collect::<Result<Vec<_>>>()?;
    let (axis, key) = (last_axis(cx, operands[0])?, operands[0]);
    let parts = if cx.dtype(key).is_complex() { vec![cx.ir.real(key)?, cx.ir.imag(key)?] } else { vec![key] };
    let keys = parts.into_iter().map(|part| cx.ir.total_order_key(part)).collect::<Result<Vec<_>>>()?;
    let mut sorted = cx.ir.sort(&[&keys[..], &operands].concat(), axis, &vec![Ascending; keys.len()])?;
    cx.set_all_outputs(sorted.split_off(keys.len()))
}

fn variadic_sort(cx: &mut Lowering) -> Attempt {
    let operands = cx.inputs("inputs")?;
    let axis = cx.constant_axis("dimension", cx.rank(cx.input("inputs")?))?;
    let pairs: Vec<_> = operands.iter().flat_map(|&x| [x, x]).map(|x| Shape::scalar(cx.dtype(x))).collect();
    let comparator = cx.computation(cx.attr("comparator")?, &pairs)?;
    let sorted = cx.ir.sort_with(&operands, axis, &comparator)?;
    cx.set_all_outputs(sorted)
}
