//! Small loop kernels and products, written out.

use std::cmp::Reverse;

use itertools::Itertools;
use tensorkiln_codegen::{Access, LoopKernel, MatMul, Strided, Walk};
use tensorkiln_error::Result;
use tensorkiln_hlo::Reduction;
use tensorkiln_tensor::{DType, Dims, unravel};

use super::memory::{Span, shuffled};
use super::{LANES, Writer};
use crate::lower::{self, Value};

/// An iteration of a kernel: the index of each loop.
type Point = Dims;

/// Cuts rows of `width` into groups for the lanes. Rows that are too short share a group.
fn groups<T>(items: &[T], width: usize) -> impl Iterator<Item = &[T]> {
    items.chunks(if width < LANES - 1 { LANES } else { width }).flat_map(|row| row.chunks(LANES))
}

/// Every point of these loops, in order, with the other loops at 0.
fn points(kernel: &LoopKernel, levels: &[usize]) -> Vec<Point> {
    let extents = levels.iter().map(|&level| kernel.extents[level]).collect_vec();
    let point = |position| {
        let mut point = Point::from_elem(0, kernel.extents.len());
        levels.iter().zip(unravel(position, &extents)).for_each(|(&level, index)| point[level] = index);
        point
    };
    (0..extents.iter().product()).map(point).collect()
}

fn elements(access: &Access, points: &[Point]) -> Vec<isize> {
    let along = |point: &Point| {
        point.iter().zip(&access.view.strides).map(|(&at, step)| at as isize * step).sum::<isize>()
    };
    points.iter().map(|point| access.view.offset + along(point)).collect()
}

fn moved(points: &[Point], by: &Point) -> Vec<Point> {
    points.iter().map(|point| point.iter().zip(by).map(|(a, b)| a + b).collect()).collect()
}

impl<'p> Writer<'p, '_> {
    pub(super) fn loop_kernel(&mut self, kernel: &LoopKernel) -> Result<()> {
        let levels = (0..kernel.extents.len()).filter(|&level| kernel.extents[level] > 1);
        let (reduced, mut kept): (Vec<_>, Vec<_>) = levels.partition(|&level| kernel.is_reduced(level));
        kept.sort_by_key(|&level| Reverse(kernel.store.view.strides[level].abs()));
        let (outputs, terms) = (points(kernel, &kept), points(kernel, &reduced));
        // The lanes go to whichever has enough elements to fill them.
        let is_across = outputs.len() < LANES - 1 && terms.len() >= LANES;
        let width = kept.last().map_or(1, |&level| kernel.extents[level]);
        for group in
            if is_across { outputs.chunks(1).collect_vec() } else { groups(&outputs, width).collect() }
        {
            let value = match kernel.reduction {
                None => self.body(kernel, group)?,
                Some(reduction) if is_across => {
                    self.reduce_across(kernel, reduction, &moved(&terms, &group[0]))?
                }
                Some(reduction) => {
                    let terms = terms.iter().map(|term| moved(group, term)).collect_vec();
                    self.reduce(kernel, reduction, self.identity(kernel, reduction)?, &terms)?
                }
            };
            self.memory.write(Span::under(&kernel.store), &elements(&kernel.store, group), value);
        }
        Ok(())
    }

    fn body(&mut self, kernel: &LoopKernel, points: &[Point]) -> Result<Value<'p>> {
        // A lane left over would hold anything, which could send a formula to the library for nothing.
        let lanes = if kernel.has_costly_op() && points.len() > 1 { LANES } else { points.len() };
        let points = (0..lanes).map(|lane| points[lane.min(points.len() - 1)].clone()).collect_vec();
        let values = lower::body(self.program, &kernel.body, |load, _| {
            self.memory.read(Span::under(&kernel.loads[load]), &elements(&kernel.loads[load], &points))
        })?;
        Ok(values[values.len() - 1])
    }

    fn identity(&self, kernel: &LoopKernel, reduction: Reduction) -> Result<Value<'p>> {
        let dtype = kernel.store.dtype;
        Ok(lower::constant(self.program, [reduction.identity(dtype)?.as_bytes()?; LANES], dtype))
    }

    /// Each lane has a total of its own.
    fn reduce(
        &mut self,
        kernel: &LoopKernel,
        reduction: Reduction,
        start: Value<'p>,
        terms: &[impl AsRef<[Point]>],
    ) -> Result<Value<'p>> {
        terms.iter().try_fold(start, |total, term| {
            Ok(lower::binary(
                reduction.combiner(),
                total,
                self.body(kernel, term.as_ref())?,
                kernel.store.dtype,
            ))
        })
    }

    /// All the lanes work on one total.
    fn reduce_across(
        &mut self,
        kernel: &LoopKernel,
        reduction: Reduction,
        terms: &[Point],
    ) -> Result<Value<'p>> {
        let (whole, rest) = terms.as_chunks::<LANES>();
        let totals = self.reduce(kernel, reduction, self.identity(kernel, reduction)?, whole)?;
        let fold = |totals, order| {
            lower::binary(reduction.combiner(), totals, shuffled(totals, order), kernel.store.dtype)
        };
        let total = shuffled([[2, 3, 0, 1], [1, 0, 3, 2]].into_iter().fold(totals, fold), [0; LANES]);
        self.reduce(kernel, reduction, total, &rest.chunks(1).collect_vec())
    }

    pub(super) fn product(&mut self, MatMul { lhs, rhs, output, epilogue, .. }: &MatMul) -> Result<()> {
        let (dtype, batch_rank) = (output.shape.dtype(), output.shape.rank() - 2);
        let [rows, columns] = [0, 1].map(|axis| output.shape.dims()[batch_rank + axis]);
        let [lhs_batch, rhs_batch] = [lhs, rhs].map(|operand| Walk::nested(&operand.axes[..batch_rank]));
        let zero = lower::constant(self.program, [&[0; 16]; LANES], dtype);
        for group in groups(&Vec::from_iter(0..output.shape.len() as isize), columns) {
            let mut sum = zero;
            for term in 0..lhs.axes[batch_rank + 1].len() {
                let places = group
                    .iter()
                    .map(|&at| at as usize)
                    .map(|at| (at / columns / rows, at / columns % rows, at % columns));
                let x = self.factor(
                    lhs,
                    dtype,
                    places.clone().map(|(matrix, row, _)| (lhs_batch.offset(matrix), [row, term])),
                )?;
                let y = self.factor(
                    rhs,
                    dtype,
                    places.map(|(matrix, _, column)| (rhs_batch.offset(matrix), [term, column])),
                )?;
                sum = lower::add_product(sum, x, y, dtype);
            }
            self.memory.write(Span::of(output), group, sum);
        }
        epilogue.iter().try_for_each(|kernel| self.loop_kernel(kernel))
    }

    /// Elements of an operand as `dtype`, each given by its matrix's offset and by its row and column.
    fn factor(
        &mut self,
        operand: &Strided,
        dtype: DType,
        places: impl Iterator<Item = (isize, [usize; 2])>,
    ) -> Result<Value<'p>> {
        let [.., rows, columns] = &operand.axes[..] else { unreachable!("a matrix has two axes") };
        let element = |(matrix, [row, column]): (isize, [usize; 2])| {
            operand.offset as isize + matrix + rows.offset(row) + columns.offset(column)
        };
        let span = Span { buffer: operand.buffer, start: 0, dtype: operand.dtype };
        let value = self.memory.read(span, &places.map(element).collect_vec())?;
        Ok(lower::convert(value, operand.dtype, dtype))
    }
}
