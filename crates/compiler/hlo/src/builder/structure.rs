//! Ops that move elements without changing them. One that would change nothing returns its operand.

use std::ops::Range;

use tensorkiln_error::{Result, ensure};
use tensorkiln_tensor::{DType, Dims};

use super::Builder;
use crate::{Op, Padding, Reduction, Value};

impl Builder {
    pub fn broadcast(&mut self, x: Value, dims: &[usize], axes: &[usize]) -> Result<Value> {
        if self.shape(x).dims() == dims && axes.iter().copied().eq(0..dims.len()) {
            return Ok(x);
        }
        self.push(Op::Broadcast { dims: dims.into(), axes: axes.into() }, &[x])
    }

    /// Broadcasts as NumPy does, matching axes from the last.
    pub fn broadcast_to(&mut self, x: Value, dims: &[usize]) -> Result<Value> {
        ensure!(self.rank(x) <= dims.len(), "cannot broadcast {} to {dims:?}", self.shape(x));
        self.broadcast(x, dims, &(dims.len() - self.rank(x)..dims.len()).collect::<Dims>())
    }

    pub fn reshape(&mut self, x: Value, dims: &[usize]) -> Result<Value> {
        if self.shape(x).dims() == dims { Ok(x) } else { self.push(Op::Reshape { dims: dims.into() }, &[x]) }
    }

    pub fn flatten(&mut self, x: Value) -> Result<Value> {
        self.reshape(x, &[self.shape(x).len()])
    }

    /// Inserts an axis of size 1.
    pub fn expand_dims(&mut self, x: Value, axis: usize) -> Result<Value> {
        let mut dims = self.dims(x);
        ensure!(axis <= dims.len(), "cannot insert axis {axis} in {}", self.shape(x));
        dims.insert(axis, 1);
        self.reshape(x, &dims)
    }

    pub fn transpose(&mut self, x: Value, permutation: &[usize]) -> Result<Value> {
        if permutation.iter().copied().eq(0..self.rank(x)) {
            return Ok(x);
        }
        self.push(Op::Transpose { permutation: permutation.into() }, &[x])
    }

    /// Moves one axis, keeping the order of the others.
    pub fn move_axis(&mut self, x: Value, from: usize, to: usize) -> Result<Value> {
        self.has_axis(x, from.max(to))?;
        let mut permutation: Dims = (0..self.rank(x)).filter(|&axis| axis != from).collect();
        permutation.insert(to, from);
        self.transpose(x, &permutation)
    }

    /// Swaps the last two axes.
    pub fn transpose_matrices(&mut self, x: Value) -> Result<Value> {
        self.has_axis(x, 1)?;
        self.move_axis(x, self.rank(x) - 1, self.rank(x) - 2)
    }

    pub fn strided_slice(
        &mut self,
        x: Value,
        starts: &[usize],
        strides: &[usize],
        dims: &[usize],
    ) -> Result<Value> {
        let whole = starts.iter().all(|&start| start == 0) && strides.iter().all(|&stride| stride == 1);
        if whole && self.shape(x).dims() == dims {
            return Ok(x);
        }
        self.push(Op::Slice { starts: starts.into(), strides: strides.into(), dims: dims.into() }, &[x])
    }

    pub fn slice(&mut self, x: Value, starts: &[usize], dims: &[usize]) -> Result<Value> {
        self.strided_slice(x, starts, &Dims::from_elem(1, dims.len()), dims)
    }

    pub fn slice_axis(&mut self, x: Value, axis: usize, range: Range<usize>) -> Result<Value> {
        self.has_axis(x, axis)?;
        let (mut starts, mut dims) = (Dims::from_elem(0, self.rank(x)), self.dims(x));
        (starts[axis], dims[axis]) = (range.start, range.len());
        self.slice(x, &starts, &dims)
    }

    /// One entry of an axis, without that axis.
    pub fn index_axis(&mut self, x: Value, axis: usize, index: usize) -> Result<Value> {
        let entry = self.slice_axis(x, axis, index..index.saturating_add(1))?;
        let mut dims = self.dims(x);
        dims.remove(axis);
        self.reshape(entry, &dims)
    }

    /// `axes` may come in any order.
    pub fn reverse(&mut self, x: Value, axes: &[usize]) -> Result<Value> {
        let mut axes = Dims::from_slice(axes);
        axes.sort_unstable();
        if axes.is_empty() { Ok(x) } else { self.push(Op::Reverse { axes }, &[x]) }
    }

    pub fn concat(&mut self, parts: &[Value], axis: usize) -> Result<Value> {
        match parts {
            &[only] => self.has_axis(only, axis).map(|()| only),
            _ => self.push(Op::Concat { axis }, parts),
        }
    }

    /// Joins values of one shape along a new axis.
    pub fn stack(&mut self, parts: &[Value], axis: usize) -> Result<Value> {
        let parts = parts.iter().map(|&part| self.expand_dims(part, axis)).collect::<Result<Vec<_>>>()?;
        self.concat(&parts, axis)
    }

    pub fn pad(&mut self, x: Value, fill: Value, padding: Vec<Padding>) -> Result<Value> {
        let padded = self.push(Op::Pad(padding), &[x, fill])?;
        Ok(if self.shape(padded) == self.shape(x) { x } else { padded })
    }

    pub fn pad_with_zeros(&mut self, x: Value, padding: Vec<Padding>) -> Result<Value> {
        let zero = self.zeros(self.dtype(x), &[])?;
        self.pad(x, zero, padding)
    }

    /// `starts` are for the first axes; the others start at 0.
    pub fn dynamic_slice(&mut self, x: Value, starts: &[Value], dims: &[usize]) -> Result<Value> {
        let operands = self.with_starts(&[x], starts)?;
        self.push(Op::DynamicSlice { dims: dims.into() }, &operands)
    }

    /// `starts` are for the first axes; the others start at 0.
    pub fn dynamic_update_slice(&mut self, x: Value, update: Value, starts: &[Value]) -> Result<Value> {
        let operands = self.with_starts(&[x, update], starts)?;
        self.push(Op::DynamicUpdateSlice, &operands)
    }

    fn with_starts(&mut self, arrays: &[Value], starts: &[Value]) -> Result<Vec<Value>> {
        let mut operands = [arrays, starts].concat();
        if starts.len() < self.rank(arrays[0]) {
            let zero = self.integer(DType::I32, 0)?;
            operands.resize(arrays.len() + self.rank(arrays[0]), zero);
        }
        Ok(operands)
    }

    /// `indices` has a last axis of index vectors; see [`Op::Gather`].
    pub fn gather(&mut self, x: Value, indices: Value, axis: usize, batch: usize) -> Result<Value> {
        self.push(Op::Gather { axis, batch }, &[x, indices])
    }

    /// Replaces `axis` with the axes of `indices`, each of whose elements picks one entry.
    pub fn take(&mut self, x: Value, indices: Value, axis: usize) -> Result<Value> {
        let vectors = self.expand_dims(indices, self.rank(indices))?;
        self.gather(x, vectors, axis, 0)
    }

    pub fn scatter(
        &mut self,
        x: Value,
        indices: Value,
        updates: Value,
        combine: Option<Reduction>,
    ) -> Result<Value> {
        self.push(Op::Scatter { combine }, &[x, indices, updates])
    }

    fn has_axis(&self, x: Value, axis: usize) -> Result<()> {
        ensure!(axis < self.rank(x), "{} has no axis {axis}", self.shape(x));
        Ok(())
    }
}
