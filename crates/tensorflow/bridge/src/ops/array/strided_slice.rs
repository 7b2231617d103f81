//! Python's `x[1:, ..., i, None, ::-2]`: reading it, assigning to it, and its gradient.

use itertools::Itertools;
use tensorkiln_error::{Result, ensure, invalid};
use tensorkiln_hlo::{Builder, Padding, Piece, Value};
use tensorkiln_tensor::{DType, Dims};

use super::indices::{Offset, constant_entry, in_range};
use super::slice::block_at;
use crate::{Attempt, Lowering, Registry};

/// A slice that spans more than so many times its own elements is written by index.
const SPARSE: usize = 16;

pub(super) fn register(ops: &mut Registry) {
    ops.add("StridedSlice", read);
    ops.add("StridedSliceGrad", gradient);
    ops.add("TensorStridedSliceUpdate", update);
    ops.add("StridedSliceAssign", assign);
    ops.add("ResourceStridedSliceAssign", assign);
}

fn read(cx: &mut Lowering) -> Attempt {
    let x = cx.input("input")?;
    let picked = Selection::of(cx, &cx.dims(x))?.read(cx.ir, x)?;
    cx.output(picked)
}

fn gradient(cx: &mut Lowering) -> Attempt {
    let (dims, dy) = (cx.constant_sizes("shape")?, cx.input("dy")?);
    let selection = Selection::of(cx, &dims)?;
    let (expected, given) = (&selection.dims, cx.ir.shape(dy));
    ensure!(given.dims() == &expected[..], "`dy` must have the slice's shape {expected:?}, but is {given}");
    let zeros = cx.ir.zeros(cx.dtype(dy), &dims)?;
    let spread = selection.write(cx.ir, zeros, dy)?;
    cx.output(spread)
}

fn update(cx: &mut Lowering) -> Attempt {
    let updated = with_value(cx, cx.input("input")?)?;
    cx.output(updated)
}

fn assign(cx: &mut Lowering) -> Attempt {
    let current = cx.read_variable("ref")?;
    let updated = with_value(cx, current)?;
    cx.assign_variable("ref", updated)
}

fn with_value(cx: &mut Lowering, x: Value) -> Attempt<Value> {
    let (selection, value) = (Selection::of(cx, &cx.dims(x))?, cx.input("value")?);
    if selection.dims.contains(&0) {
        return Ok(x);
    }
    // As in NumPy, the value may have more axes than the slice, if those at the front have size 1.
    let dims = cx.dims(value);
    let surplus =
        dims.iter().take(dims.len().saturating_sub(selection.dims.len())).take_while(|&&size| size == 1);
    let value = cx.ir.reshape(value, &dims[surplus.count()..])?;
    let value = cx.ir.broadcast_to(value, &selection.dims);
    let value = value
        .map_err(|_| invalid!("cannot assign shape {dims:?} to a slice of shape {:?}", selection.dims))?;
    Ok(selection.write(cx.ir, x, value)?)
}

/// Evenly spaced entries of one axis, described from the lowest.
struct Run {
    start: Offset,
    step: usize,
    count: usize,
    backwards: bool,
}

impl Run {
    fn whole(size: usize) -> Self {
        Self { start: Offset::Known(0), step: 1, count: size, backwards: false }
    }

    /// Python's `begin:end:stride`.
    fn range(begin: Option<i64>, end: Option<i64>, stride: i64, size: usize) -> Self {
        let (size, backwards) = (size as i64, stride < 0);
        let (first, last) = if backwards { (size - 1, -1) } else { (0, size) };
        let place = |index: i64| {
            (if index < 0 { index + size } else { index }).clamp(first.min(last), first.max(last))
        };
        let (begin, end) = (begin.map_or(first, place), end.map_or(last, place));
        let count =
            (((end - begin) * stride.signum()).max(0) as u64).div_ceil(stride.unsigned_abs()) as usize;
        match count {
            0 => Self::whole(0),
            1 => Self { start: Offset::Known(begin), ..Self::whole(1) },
            _ => {
                let lowest = begin.min(begin + (count as i64 - 1) * stride);
                Self { start: Offset::Known(lowest), step: stride.unsigned_abs() as usize, count, backwards }
            }
        }
    }

    /// One index, which counts from the end if it is negative.
    fn single(ir: &mut Builder, index: Offset, axis: usize, size: usize) -> Result<Self> {
        let complaint = format!(" is outside [{}, {size}) in axis {axis}", -(size as i64));
        let start = match index {
            Offset::Known(index) => {
                ensure!((-(size as i64)..size as i64).contains(&index), "index {index}{complaint}");
                Offset::Known(index.rem_euclid(size as i64))
            }
            Offset::Computed(index) => {
                ensure!(size > 0, "any index{complaint}");
                let (negative, wrapped) = (ir.lt(index, 0)?, ir.add(index, size)?);
                let start = ir.select(negative, wrapped, index)?;
                let valid = in_range(ir, start, size)?;
                ir.check(valid, ["index ".into(), Piece::Element(0), complaint.into()], &[index])?;
                Offset::Computed(start)
            }
        };
        Ok(Self { start, ..Self::whole(1) })
    }

    /// The distance from the first entry to just past the last.
    fn span(&self) -> usize {
        self.count.checked_sub(1).map_or(0, |gaps| gaps * self.step + 1)
    }
}

struct Selection {
    /// One for each axis of the tensor.
    runs: Vec<Run>,
    /// Of the slice, with new axes and without those that a single index removes.
    dims: Dims,
}

impl Selection {
    /// Reads the node's masks, `begin`, `end` and `strides`, for a tensor of `dims`.
    fn of(cx: &mut Lowering, dims: &[usize]) -> Attempt<Self> {
        let [begin, end, strides] = [cx.input("begin")?, cx.input("end")?, cx.input("strides")?];
        let count = cx.ir.shape(strides).len();
        let alike = [begin, end, strides].iter().all(|&vector| cx.dims(vector)[..] == [count]);
        ensure!(alike && count < 32, "`begin`, `end` and `strides` must be vectors of one length below 32");
        let strides = cx.constant_ints("strides")?;
        let mask = |name| cx.attr::<i64>(name).map(|bits| move |entry: usize| bits >> entry & 1 == 1);
        let (open_begin, open_end) = (mask("begin_mask")?, mask("end_mask")?);
        let (is_ellipsis, is_new, is_single) =
            (mask("ellipsis_mask")?, mask("new_axis_mask")?, mask("shrink_axis_mask")?);
        ensure!(
            (0..32).filter(|&entry| is_ellipsis(entry)).count() <= 1,
            "a slice may have only one ellipsis"
        );
        let indexed = (0..count).filter(|&entry| !is_ellipsis(entry) && !is_new(entry)).count();
        ensure!(indexed <= dims.len(), "a slice indexes {indexed} axes of a tensor of shape {dims:?}");

        let mut selection = Self { runs: Vec::new(), dims: Dims::new() };
        for (entry, &stride) in strides.iter().enumerate() {
            let axis = selection.runs.len();
            if is_ellipsis(entry) {
                selection.take_whole(&dims[axis..axis + dims.len() - indexed]);
            } else if is_new(entry) {
                selection.dims.push(1);
            } else if is_single(entry) {
                ensure!(
                    stride > 0,
                    "the stride of a single index must be positive, but `strides` is {strides:?}"
                );
                let index = Offset::at(cx, begin, entry)?;
                selection.runs.push(Run::single(cx.ir, index, axis, dims[axis])?);
            } else {
                ensure!(stride != 0, "a stride cannot be 0, but `strides` is {strides:?}");
                let mut bound =
                    |vector, open: bool| (!open).then(|| constant_entry(cx, vector, entry)).transpose();
                let run = Run::range(
                    bound(begin, open_begin(entry))?,
                    bound(end, open_end(entry))?,
                    stride,
                    dims[axis],
                );
                selection.dims.push(run.count);
                selection.runs.push(run);
            }
        }
        selection.take_whole(&dims[selection.runs.len()..]);
        Ok(selection)
    }

    fn take_whole(&mut self, dims: &[usize]) {
        self.runs.extend(dims.iter().copied().map(Run::whole));
        self.dims.extend_from_slice(dims);
    }

    fn each<T>(&self, field: impl Fn(&Run) -> T) -> Vec<T> {
        self.runs.iter().map(field).collect()
    }

    fn flip(&self, ir: &mut Builder, x: Value) -> Result<Value> {
        ir.reverse(x, &self.runs.iter().positions(|run| run.backwards).collect::<Dims>())
    }

    fn read(&self, ir: &mut Builder, x: Value) -> Result<Value> {
        let block = block_at(ir, x, &self.each(|run| run.start), &self.each(Run::span))?;
        let (steps, counts) = (self.each(|run| run.step), self.each(|run| run.count));
        let picked = ir.strided_slice(block, &vec![0; steps.len()], &steps, &counts)?;
        let ordered = self.flip(ir, picked)?;
        ir.reshape(ordered, &self.dims)
    }

    /// `value` has the slice's dimensions.
    fn write(&self, ir: &mut Builder, x: Value, value: Value) -> Result<Value> {
        let (starts, counts) = (self.each(|run| run.start), self.each(|run| run.count));
        let value = ir.reshape(value, &counts)?;
        let mut block = self.flip(ir, value)?;
        let spanned: usize = self.runs.iter().map(Run::span).product();
        if spanned / SPARSE > ir.shape(block).len() {
            return self.scatter(ir, x, block);
        }
        if self.runs.iter().any(|run| run.step > 1) {
            // The elements in the gaps are written back as they are.
            let gaps = self.each(|run| Padding { interior: run.step - 1, ..Padding::NONE });
            let everywhere = ir.full(DType::Bool, &counts, 1.0)?;
            let (is_new, new) =
                (ir.pad_with_zeros(everywhere, gaps.clone())?, ir.pad_with_zeros(block, gaps)?);
            let old = block_at(ir, x, &starts, &self.each(Run::span))?;
            block = ir.select(is_new, new, old)?;
        }
        let starts: Vec<_> = starts.iter().map(|start| start.value(ir)).try_collect()?;
        ir.dynamic_update_slice(x, block, &starts)
    }

    /// Writes `block`, which has an axis for each run, without touching the gaps.
    fn scatter(&self, ir: &mut Builder, x: Value, block: Value) -> Result<Value> {
        let (counts, dims) = (ir.dims(block), ir.dims(x));
        let depth = (0..dims.len()).rfind(|&axis| counts[axis] != dims[axis]).map_or(0, |axis| axis + 1);
        let points = [&counts[..depth], &[1]].concat();
        let coordinate = |(axis, run): (usize, &Run)| {
            let (counter, start) = (ir.iota(DType::I64, &points, axis)?, run.start.value(ir)?);
            let distance = ir.mul(counter, run.step)?;
            ir.add(distance, start)
        };
        let coordinates: Vec<_> = self.runs[..depth].iter().enumerate().map(coordinate).try_collect()?;
        let indices = ir.concat(&coordinates, depth)?;
        ir.scatter(x, indices, block, None)
    }
}
