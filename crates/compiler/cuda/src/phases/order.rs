//! Ops that go along one axis in order: scans, arg-reductions, sorts and searches.

use std::iter::zip;

use tensorkiln_error::Result;
use tensorkiln_hlo::{Direction, Fold, Reduction, Scan};
use tensorkiln_tensor::{DType, Tensor, bf16, f16};

use super::scalar::{combined, literal, type_name, widened};
use super::{Capacity, Lanes, Phase, THREADS, code};
use crate::address::{Address, Dense};

/// A sort starts from runs of this length, in which each element counts those before it.
const FIRST_RUN: usize = 128;

/// Shorter lines are scanned by one thread, so their sums are taken in order.
const SHARED_SCAN: usize = 128;

/// An array as lines along one axis.
struct Lines {
    count: usize,
    size: usize,
    /// The distance between neighbours in a line.
    pitch: usize,
}

impl Lines {
    fn along(x: &Dense, axis: usize) -> Self {
        let size = x.dims()[axis];
        Self { count: x.len() / size, size, pitch: x.dims()[axis + 1..].iter().product() }
    }

    fn phase(&self, label: &str, lanes: Lanes) -> Phase {
        let Self { count, size, pitch } = self;
        let mut phase = Phase::new(label, lanes.units(*count), count * size);
        code!(phase, "{}\nconst U size = result < {count} ? {size} : 0;", lanes.definitions());
        code!(phase, "const U first = result / {pitch} * {} + result % {pitch};", size * pitch);
        phase
    }

    fn lanes(&self, items: usize, capacity: Capacity) -> Lanes {
        Lanes::new(self.count, items, self.pitch == 1, capacity.threads_for(self.count * self.size))
    }
}

pub(crate) fn scan(x: &Dense, spec: Scan, result: &Dense, capacity: Capacity) -> Result<Phase> {
    let (lines, dtype) = (Lines::along(x, spec.axis), x.dtype());
    let lanes = lines.lanes(if lines.size < SHARED_SCAN { 1 } else { lines.size / 4 }, capacity);
    let mut phase = lines.phase("scan", lanes);
    phase.need_shared(THREADS * dtype.size());
    let (from, to, element) = (phase.read(x.region()), phase.write(result.region()), type_name(dtype));
    let reduction = match spec.fold {
        Fold::Sum => Reduction::Sum,
        Fold::Product => Reduction::Product,
        Fold::Max | Fold::LogSumExp => Reduction::Max,
        Fold::Min => Reduction::Min,
    };
    let both = if spec.fold == Fold::LogSumExp {
        "log_add_exp(x, y)".into()
    } else {
        combined(reduction, "x", "y", dtype)
    };
    let (identity, index) =
        (literal(&reduction.identity(dtype)?)?, if spec.reverse { "(size - 1 - i)" } else { "i" });
    code!(phase, "scan<{lanes}, {}>({from}, {to}, size, {identity}, shared,", spec.exclusive);
    code!(phase, "[&](U i) {{ return first + {index} * {}; }},", lines.pitch);
    code!(phase, "[]({element} x, {element} y) {{ return {both}; }});");
    Ok(phase)
}

pub(crate) fn arg_reduce(
    x: &Dense,
    direction: Direction,
    axis: usize,
    result: &Dense,
    capacity: Capacity,
) -> Result<Phase> {
    let (lines, dtype) = (Lines::along(x, axis), x.dtype());
    let lanes = lines.lanes(lines.size, capacity);
    let mut phase = lines.phase("arg reduce", lanes);
    phase.need_shared(THREADS * 16);
    let highest = match dtype {
        DType::F16 => f16::MAX.to_f64(),
        DType::BF16 => bf16::MAX.to_f64(),
        DType::F32 => f32::MAX.into(),
        _ => f64::MAX,
    };
    let (beats, worst) = match direction {
        Direction::Ascending => ("<", highest),
        Direction::Descending => (">", if dtype == DType::Bool { 0.0 } else { -highest }),
    };
    let worst = widened(&literal(&Tensor::from_f64s(dtype, &[], &[worst])?)?, dtype);
    let (from, to) = (phase.read(x.region()), phase.write(result.region()));
    code!(phase, "typedef Best<{}, U> Found;\nFound best = {{{worst}, 0}};", type_name(dtype.accumulator()));
    code!(phase, "#pragma unroll 8\nfor (U i = lane; i < size; i += {}) {{", lanes.count);
    code!(phase, "const auto x = {};", widened(&format!("{from}[first + i * {}]", lines.pitch), dtype));
    code!(phase, "if (x {beats} best.value) best = {{x, i}};\n}}");
    code!(phase, "best = across<{lanes}>(best, shared, [](Found x, Found y) {{");
    code!(
        phase,
        "if (y.value {beats} x.value || (y.value == x.value && y.index < x.index)) x = y;\nreturn x;\n}});"
    );
    code!(phase, "if (size > 0 && lane == 0) {to}[result] = best.index;");
    Ok(phase)
}

/// Sorts the rows of `operands`, of which the first are the keys, and keeps as much of each as `results` hold. One
/// result more than there are operands gets the indices.
///
/// It is a merge sort of indices. In each pass an element finds its place by bisecting the other run.
pub(crate) fn sort(
    operands: &[Dense],
    keys: &[Direction],
    results: &[Dense],
    scratch: &mut dyn FnMut(usize) -> Address,
) -> Vec<Phase> {
    let last_axis = operands[0].dims().len() - 1;
    let (len, size, kept) = (operands[0].len(), operands[0].dims()[last_axis], results[0].dims()[last_axis]);
    let shape = operands[0].shape.with_dtype(if size <= u32::MAX as usize { DType::U32 } else { DType::U64 });
    let mut orders = [(); 2].map(|()| Dense { address: scratch(shape.byte_size()), shape: shape.clone() });
    let pass = |label, run: usize, steps: usize| {
        let mut phase = Phase::for_each_item(label, len, len.saturating_mul(steps));
        code!(
            phase,
            "const U row = item / {size} * {size}, place = item % {size}, start = place / {run} * {run};"
        );
        code!(phase, "const auto is_before = [&](U i, U j) {{");
        for (key, &direction) in zip(operands, keys) {
            let (key, below) =
                (phase.read(key.region()), if direction == Direction::Ascending { "<" } else { ">" });
            code!(
                phase,
                "if (const u64 x = sort_rank({key}[row + i]), y = sort_rank({key}[row + j]); x != y) return x {below} y;"
            );
        }
        code!(phase, "return i < j;\n}};");
        phase
    };

    let mut counting = pass("sort runs", FIRST_RUN, size.min(FIRST_RUN));
    let to = counting.write(orders[0].region());
    code!(counting, "U before = 0;\n#pragma unroll 4");
    code!(
        counting,
        "for (U i = start; i < op_min<U>(start + {FIRST_RUN}, {size}); ++i) before += is_before(i, place);"
    );
    code!(counting, "{to}[row + start + before] = place;\n}}");
    let mut phases = vec![counting];
    for run in std::iter::successors(Some(FIRST_RUN), |run| Some(run * 2)).take_while(|&run| run < size) {
        let mut merging = pass("merge runs", run, run.ilog2() as usize);
        let (from, to) = (merging.read(orders[0].region()), merging.write(orders[1].region()));
        // What is not among the first `kept` of its run never will be.
        code!(merging, "if (place - start < {kept}) {{\nconst U own = {from}[item], other = start ^ {run};");
        code!(merging, "const U rivals = other < {size} ? op_min<U>({size} - other, {}) : 0;", run.min(kept));
        code!(
            merging,
            "const U before = bisect(rivals, [&](U i) {{ return is_before({from}[row + other + i], own); }});"
        );
        code!(merging, "{to}[row + op_min(start, other) + place - start + before] = own;\n}}\n}}");
        phases.push(merging);
        orders.swap(0, 1);
    }

    let mut picking = Phase::for_each_item("pick", results[0].len(), results[0].len());
    let order = picking.read(orders[0].region());
    code!(picking, "const U row = item / {kept} * {size}, index = {order}[row + item % {kept}];");
    for (number, result) in results.iter().enumerate() {
        let picked = operands
            .get(number)
            .map_or("index".into(), |x| format!("{}[row + index]", picking.read(x.region())));
        let to = picking.write(result.region());
        code!(picking, "{to}[item] = {picked};");
    }
    code!(picking, "}}");
    phases.push(picking);
    phases
}

pub(crate) fn search(sorted: &Dense, values: &Dense, after_equal: bool, result: &Dense) -> Phase {
    let [size, count] = [sorted, values].map(|x| x.dims()[x.dims().len() - 1]);
    let mut phase =
        Phase::for_each_item("search", values.len(), values.len().saturating_mul(size.ilog2() as usize + 1));
    let (rows, from, to) =
        (phase.read(sorted.region()), phase.read(values.region()), phase.write(result.region()));
    let middle = widened(&format!("{rows}[item / {count} * {size} + i]"), sorted.dtype());
    let goes_right = if after_equal { format!("!(value < {middle})") } else { format!("{middle} < value") };
    code!(phase, "const auto value = {};", widened(&format!("{from}[item]"), values.dtype()));
    code!(phase, "{to}[item] = bisect((U){size}, [&](U i) {{ return {goes_right}; }});\n}}");
    phase
}
