//! Reducing several arrays at once with a body.

use std::iter::zip;

use itertools::Itertools;
use tensorkiln_error::{Result, ensure};
use tensorkiln_tensor::Shape;

use super::{other_axes, pick};
use crate::{Builder, Computation, Value};

impl Builder {
    /// Removes `axes` from `inputs`. `body` takes one scalar for each input, twice, and combines the two sets; it is
    /// taken to be associative, but need not commute. The scalars `initial` are combined in once, first.
    pub fn reduce_with(
        &mut self,
        inputs: &[Value],
        initial: &[Value],
        axes: &[usize],
        body: &Computation,
    ) -> Result<Vec<Value>> {
        let (shapes, starts) = (self.shapes(inputs), self.shapes(initial));
        let scalars = shapes.iter().map(|shape| Shape::scalar(shape.dtype())).collect_vec();
        let fits = shapes.iter().map(Shape::dims).all_equal_value().is_ok() && starts == scalars;
        ensure!(fits, "cannot reduce {shapes:?} starting from {starts:?}");
        let (takes, gives) = (body.shapes(body.parameters()), body.shapes(body.results()));
        ensure!(
            takes == [&scalars[..], &scalars].concat() && gives == scalars,
            "a body from {takes:?} to {gives:?} cannot reduce {shapes:?}"
        );
        let dims = self.dims(inputs[0]);
        let kept = other_axes(dims.len(), &[axes])?;
        let (result_dims, count) = (pick(&dims, &kept), pick(&dims, axes).iter().product());
        let initial: Vec<_> = initial.iter().map(|&x| self.broadcast_to(x, &result_dims)).try_collect()?;
        if count == 0 {
            return Ok(initial);
        }
        let totals = match body.as_reduction() {
            Some(reduction) => vec![self.reduce(reduction, inputs[0], axes)?],
            None => {
                let permutation = kept.iter().chain(axes.iter().sorted()).copied().collect_vec();
                let row_dims = [&result_dims[..], &[count]].concat();
                let to_rows = |&x| self.transpose(x, &permutation).and_then(|x| self.reshape(x, &row_dims));
                let rows = inputs.iter().map(to_rows).try_collect()?;
                self.reduce_pairwise(rows, body)?
            }
        };
        self.map(body, &[initial, totals].concat())
    }

    /// Combines neighbours along the last axis, which is not empty, until one entry is left.
    fn reduce_pairwise(&mut self, mut rows: Vec<Value>, body: &Computation) -> Result<Vec<Value>> {
        let axis = self.rank(rows[0]) - 1;
        while let size @ 2.. = self.dims(rows[0])[axis] {
            let (mut starts, mut strides, mut dims) =
                (vec![0; axis + 1], vec![1; axis + 1], self.dims(rows[0]));
            (strides[axis], dims[axis]) = (2, size / 2);
            let mut halves = Vec::new();
            for (parity, &x) in (0..2).cartesian_product(&rows) {
                starts[axis] = parity;
                halves.push(self.strided_slice(x, &starts, &strides, &dims)?);
            }
            let mut combined = self.map(body, &halves)?;
            if size % 2 == 1 {
                for (pairs, &x) in zip(&mut combined, &rows) {
                    let odd_one = self.slice_axis(x, axis, size - 1..size)?;
                    *pairs = self.concat(&[*pairs, odd_one], axis)?;
                }
            }
            rows = combined;
        }
        rows.into_iter().map(|x| self.index_axis(x, axis, 0)).collect()
    }
}
