use std::iter::zip;

use itertools::{Itertools, izip};
use tensorkiln_error::{Result, ensure, invalid};
use tensorkiln_tensor::{DType, Dims, Shape};

use super::gather::{Blocks, Label};
use super::{IndexDimensions, pick};
use crate::{Builder, Computation, Op, Value};

/// Updates are few if the operand is over this many times as large.
const FEW_UPDATES: usize = 4;

impl Builder {
    /// Combines blocks of `updates` into `operands` at `indices`. `combine` takes an old element of each operand and
    /// then one of each update. A block that does not fit is skipped whole.
    pub fn scatter_general(
        &mut self,
        operands: &[Value],
        indices: Value,
        updates: &[Value],
        numbers: &IndexDimensions,
        combine: &Computation,
    ) -> Result<Vec<Value>> {
        let mismatch = |ir: &Self| {
            let (operands, updates, indices) = (ir.shapes(operands), ir.shapes(updates), ir.shape(indices));
            invalid!("cannot scatter {updates:?} into {operands:?} at {indices} with {numbers:?}")
        };
        let alike = |values: &[Value]| values.iter().map(|&value| self.dims(value)).all_equal_value().ok();
        let (Some(dims), Some(update_dims)) = (alike(operands), alike(updates)) else {
            return Err(mismatch(self));
        };
        let index_dims = self.dims(indices);
        let labels = numbers.block_labels(&dims, &index_dims)?;
        let mut sizes = Dims::from_elem(1, dims.len());
        let mut fits = labels.len() == update_dims.len() && operands.len() == updates.len();
        for (&label, &size) in zip(&labels, &update_dims) {
            match label {
                Label::Point(axis) => fits &= size == index_dims[axis],
                Label::Operand(axis) => (sizes[axis], fits) = (size, fits && size <= dims[axis]),
            }
        }
        if !fits {
            return Err(mismatch(self));
        }

        let points = numbers.point_axes(index_dims.len());
        let starts = self.index_vectors(indices, numbers, &points)?;
        if points.iter().all(|&axis| index_dims[axis] == 1) && !dims.contains(&0) {
            let blocks: Vec<_> = updates.iter().map(|&update| self.reshape(update, &sizes)).try_collect()?;
            return self.scatter_block(operands, starts, &numbers.index_map, &blocks, combine);
        }

        let is_spanned = |axis: usize| {
            labels.contains(&Label::Operand(axis))
                && sizes[axis] == dims[axis]
                && !numbers.index_map.contains(&axis)
        };
        // Moving an axis behind the indexed ones copies the operand twice. For few updates it is indexed instead.
        let are_few = self.shape(updates[0]).len() < self.shape(operands[0]).len() / FEW_UPDATES;
        let is_whole =
            |&axis: &usize| if are_few { (axis..dims.len()).all(is_spanned) } else { is_spanned(axis) };
        let (whole, indexed): (Dims, Dims) = (0..dims.len()).partition(is_whole);
        let order = [&indexed[..], &whole].concat();
        let blocks = Blocks { numbers, points: &points, axes: &indexed, dims: &dims, sizes: &sizes };
        let (positions, fits) = self.block_positions(starts, &blocks)?;
        let targets = fits.map_or(Ok(positions), |fits| self.select(fits, positions, -1))?;
        let wanted =
            points.iter().copied().map(Label::Point).chain(order.iter().copied().map(Label::Operand));
        let (wanted, spread) =
            (wanted.collect_vec(), [pick(&index_dims, &points), pick(&sizes, &order)].concat());
        let mut blocks = Vec::new();
        for &update in updates {
            let arranged = self.arrange(update, &labels, &wanted)?;
            blocks.push(self.reshape(arranged, &spread)?);
        }
        let merged =
            |&x: &Value| self.transpose(x, &order).and_then(|x| self.merge_axes(x, 0..indexed.len()));
        let operands: Vec<_> = operands.iter().map(merged).try_collect()?;
        let results = self.scatter_with(&operands, targets, &blocks, combine)?;
        let restored = |x| {
            let split = self.reshape(x, &pick(&dims, &order))?;
            self.arrange(split, &order, &(0..dims.len()).collect_vec())
        };
        results.into_iter().map(restored).collect()
    }

    /// A scatter at one point is the update of a slice, which works in place whatever axes it moves along.
    fn scatter_block(
        &mut self,
        operands: &[Value],
        start: Value,
        index_map: &[usize],
        blocks: &[Value],
        combine: &Computation,
    ) -> Result<Vec<Value>> {
        let (dims, sizes) = (self.dims(operands[0]), self.dims(blocks[0]));
        let start = self.flatten(start)?;
        let start = if self.dtype(start) == DType::I32 { start } else { self.wide_indices(start)? };
        let mut starts = vec![self.integer(self.dtype(start), 0)?; dims.len()];
        let mut fits = self.integer(DType::Bool, 1)?;
        for (entry, &axis) in index_map.iter().enumerate() {
            starts[axis] = self.index_axis(start, 0, entry)?;
            let last = (dims[axis] - sizes[axis]).min(if self.dtype(start) == DType::I32 {
                i32::MAX as usize
            } else {
                usize::MAX
            });
            let (above, below) = (self.ge(starts[axis], 0)?, self.le(starts[axis], last)?);
            let inside = self.and(above, below)?;
            fits = self.and(fits, inside)?;
        }
        let old: Vec<_> = operands.iter().map(|&x| self.dynamic_slice(x, &starts, &sizes)).try_collect()?;
        let new = self.map(combine, &[&old, blocks].concat())?;
        ensure!(
            self.shapes(&new) == self.shapes(&old),
            "a scatter cannot make {:?} of {:?}",
            self.shapes(&new),
            self.shapes(&old)
        );
        let update = |(&x, old, new)| {
            let block = self.select(fits, new, old)?;
            self.dynamic_update_slice(x, block, &starts)
        };
        izip!(operands, old, new).map(update).collect()
    }

    /// [`Op::Scatter`] on several arrays at once, with any computation from their old elements and the updates.
    pub fn scatter_with(
        &mut self,
        operands: &[Value],
        indices: Value,
        updates: &[Value],
        combine: &Computation,
    ) -> Result<Vec<Value>> {
        let scalars = operands.iter().map(|&x| Shape::scalar(self.dtype(x))).collect_vec();
        let (taken, given) = (combine.shapes(combine.parameters()), combine.shapes(combine.results()));
        let fits =
            given == scalars && taken == [&scalars[..], &scalars].concat() && updates.len() == given.len();
        ensure!(fits, "a computation from {taken:?} to {given:?} cannot update {:?}", self.shapes(operands));
        let reduction = combine.as_reduction();
        if reduction.is_some() || combine.results() == &combine.parameters()[operands.len()..] {
            return zip(operands, updates)
                .map(|(&x, &new)| self.scatter(x, indices, new, reduction))
                .collect();
        }
        for (&x, &new) in zip(operands, updates) {
            let shapes = [x, indices, new].map(|value| self.shape(value));
            crate::infer::result_shapes(&Op::Scatter { combine: None }, &shapes)?;
        }

        // An update may depend on the one before it, so they are made one at a time.
        let mut points = self.dims(indices);
        let depth = points.pop().unwrap_or(0);
        let count = points.iter().product();
        let mut lists = vec![self.reshape(indices, &[count, depth])?];
        for &update in updates {
            lists.push(self.reshape(update, &[&[count], &self.dims(update)[points.len()..]].concat())?);
        }
        self.repeat(count, &lists, operands, |ir, at, lists, operands| {
            let rows: Vec<_> = lists.iter().map(|&list| ir.row_at(list, at)).try_collect()?;
            let old: Vec<_> = operands.iter().map(|&x| ir.gather(x, rows[0], 0, 0)).try_collect()?;
            let new = ir.map(combine, &[&old, &rows[1..]].concat())?;
            zip(operands, new).map(|(&x, new)| ir.scatter(x, rows[0], new, None)).collect()
        })
    }
}
