//! Dynamic slices, gathers and scatters, as address arithmetic. The large array is under 2 GiB.

use std::iter::zip;

use itertools::Itertools;
use tensorkiln_codegen::{Array, Walk};
use tensorkiln_error::Result;
use tensorkiln_hlo::{BinaryOp, Op, Reduction};
use tensorkiln_tensor::row_major_strides;

use super::Writer;
use super::memory::Span;
use crate::formula::{Int, Like};
use crate::lower::{self, Value};
use crate::program::Width;

/// Where some indices point, after clamping.
#[derive(Clone, Copy)]
struct Target<'p> {
    /// In bytes. Absent if nothing can move.
    offset: Option<Int<'p>>,
    /// Whether no index needed clamping.
    is_inside: Option<Int<'p>>,
}

/// Elements that are neighbours in both the large array and the small one.
struct Run {
    in_whole: usize,
    in_part: usize,
    len: usize,
}

impl<'p> Writer<'p, '_> {
    pub(super) fn indexing(&mut self, op: &Op, operands: &[Array], result: &Array) -> Result<()> {
        match (op, operands) {
            (Op::DynamicSlice { .. }, [whole, starts @ ..]) => {
                let (target, runs) = self.block(whole, result, starts)?;
                runs.iter().for_each(|run| self.pick(whole, result, target, run));
                Ok(())
            }
            (Op::DynamicUpdateSlice, [whole, block, starts @ ..]) => {
                let (target, runs) = self.block(whole, block, starts)?;
                runs.iter().try_for_each(|run| {
                    self.put(whole, block, Target { is_inside: None, ..target }, run, None)
                })
            }
            (&Op::Gather { axis, batch }, [table, indices]) => {
                self.gather(table, indices, result, axis, batch)
            }
            (&Op::Scatter { combine }, [whole, indices, updates]) => {
                let (points, len) = point_layout(whole, indices, 0);
                (0..points).try_for_each(|point| {
                    let target = self.point(whole, indices, 0, point)?;
                    self.put(whole, updates, target, &Run { in_whole: 0, in_part: point * len, len }, combine)
                })
            }
            _ => unreachable!("{op:?} is no small step"),
        }
    }

    fn gather(
        &mut self,
        table: &Array,
        indices: &Array,
        result: &Array,
        axis: usize,
        batch: usize,
    ) -> Result<()> {
        let [batches, tables] = [batch, axis].map(|end| table.shape.dims()[..end].iter().product::<usize>());
        let (points, len) = point_layout(table, indices, axis);
        let per_table = points / batches;
        for (number, row) in (0..tables).cartesian_product(0..per_table) {
            let target = self.point(table, indices, axis, number / (tables / batches) * per_table + row)?;
            let run = Run {
                in_whole: number * (table.shape.len() / tables),
                in_part: (number * per_table + row) * len,
                len,
            };
            self.pick(table, result, target, &run);
        }
        Ok(())
    }

    fn block(&mut self, whole: &Array, block: &Array, starts: &[Array]) -> Result<(Target<'p>, Vec<Run>)> {
        let (outer, inner) = (whole.shape.dims(), block.shape.dims());
        let movable = (0..outer.len()).filter(|&axis| inner[axis] < outer[axis]).collect_vec();
        let indices = movable.iter().map(|&axis| (&starts[axis], 0, axis, outer[axis] - inner[axis]));
        let (last, strides) = (movable.last().copied().unwrap_or(0), row_major_strides(outer));
        let rows = Walk::new(&inner[..last], &strides[..last].iter().map(|&it| it as isize).collect_vec());
        let len = inner[last..].iter().product();
        let runs =
            zip(0.., rows.offsets(0)).map(|(row, at)| Run { in_whole: at as usize, in_part: row * len, len });
        Ok((self.locate(whole, indices)?, runs.collect()))
    }

    fn point(
        &mut self,
        whole: &Array,
        indices: &Array,
        first_axis: usize,
        point: usize,
    ) -> Result<Target<'p>> {
        let count = indices.shape.dims()[indices.shape.rank() - 1];
        let index = |at: usize| {
            (indices, point * count + at, first_axis + at, whole.shape.dims()[first_axis + at] - 1)
        };
        self.locate(whole, (0..count).map(index))
    }

    /// Each index is given by its array and its position there, its axis, and its largest value.
    fn locate<'a>(
        &mut self,
        whole: &Array,
        indices: impl Iterator<Item = (&'a Array, usize, usize, usize)>,
    ) -> Result<Target<'p>> {
        let (mut target, strides) =
            (Target { offset: None, is_inside: None }, row_major_strides(whole.shape.dims()));
        for (array, position, axis, most) in indices {
            let (index, dtype) =
                (self.memory.read(Span::of(array), &[position as isize])?.parts()[0], array.shape.dtype());
            let most = (most as u64).like(index);
            let clamped = match dtype.is_signed_integer() {
                true => index.max(0).min(most),
                false => lower::binary(BinaryOp::Min, Value::Int(index), Value::Int(most), dtype).parts()[0],
            };
            let offset = clamped.resized(Width::Single) * (strides[axis] * whole.shape.dtype().size()) as u64;
            let is_inside = clamped.eq(index).resized(Width::Single);
            target.offset = Some(target.offset.map_or(offset, |others| others + offset));
            target.is_inside = Some(target.is_inside.map_or(is_inside, |others| others & is_inside));
        }
        Ok(target)
    }

    fn pick(&mut self, whole: &Array, part: &Array, target: Target<'p>, run: &Run) {
        for piece in Span::of(whole).pieces(0..run.len) {
            let value = self.memory.load(
                Span::of(whole),
                (run.in_whole + piece.start) as isize,
                piece.len(),
                target.offset,
            );
            self.memory.write(
                Span::of(part),
                &piece.map(|at| (run.in_part + at) as isize).collect_vec(),
                value,
            );
        }
    }

    fn put(
        &mut self,
        whole: &Array,
        part: &Array,
        target: Target<'p>,
        run: &Run,
        combine: Option<Reduction>,
    ) -> Result<()> {
        let span = Span::of(whole);
        // An offset, even of zero, makes the memory forget what it knew of the array.
        let offset = target.offset.or(Some(Int::constant(self.program, 0, Width::Single)));
        for piece in span.pieces(0..run.len) {
            let (first, lanes) = ((run.in_whole + piece.start) as isize, piece.len());
            let mut value = self
                .memory
                .read(Span::of(part), &piece.map(|at| (run.in_part + at) as isize).collect_vec())?;
            if let Some(is_inside) = target.is_inside {
                let old = self.memory.load(span, first, lanes, offset);
                let new = combine
                    .map_or(value, |reduction| lower::binary(reduction.combiner(), old, value, span.dtype));
                value = new.zip(old, |new, old| is_inside.select(new, old));
            }
            self.memory.store(span, first, lanes, value, offset);
        }
        Ok(())
    }
}

/// How many points the indices hold, and how many elements each picks.
fn point_layout(whole: &Array, indices: &Array, first_axis: usize) -> (usize, usize) {
    let count = indices.shape.dims()[indices.shape.rank() - 1];
    (indices.shape.len() / count, whole.shape.dims()[first_axis + count..].iter().product())
}
