//! The loop kernels for an elementwise op, a view, a reduction, a concatenation or a pad.

use std::iter::zip;

use tensorkiln_hlo::{Instruction, Op, Padding, Value};
use tensorkiln_tensor::Dims;

use super::TaskMaker;
use crate::buffers::Home;
use crate::fusion::{Role, role};
use crate::kernel_builder::{KernelBuilder, Request};
use crate::view::{Footprint, Strides, View};
use crate::{Access, Action, Expr, LoopKernel, Node, Step};

/// A load that is repeated this often is worth copying into the order in which the kernel reads it.
const RELAYOUT_REUSE: usize = 16;

impl TaskMaker<'_, '_> {
    pub(super) fn loop_steps(&mut self, instruction: &Instruction) -> Vec<Step> {
        let mut steps = Vec::new();
        for request in self.requests(instruction).into_iter().filter(|request| !request.extents.contains(&0))
        {
            let mut origins = Vec::new();
            let mut builder = KernelBuilder {
                computation: self.computation,
                buffers: &self.homes,
                stored: &mut self.stored,
                origins: &mut origins,
            };
            let mut kernel = builder.build(instruction.result(), request);
            origins.extend(instruction.origin.clone());
            let mut copies = self.join_short_loop(&mut kernel);
            copies.extend(self.relayout_loads(&mut kernel));
            let step = |kernel| Step::new(Action::Loop(kernel), origins.clone());
            steps.extend(copies.into_iter().chain([kernel]).map(step));
        }
        steps
    }

    fn requests(&self, instruction: &Instruction) -> Vec<Request> {
        let (computation, root) = (self.computation, instruction.result());
        let dims = computation.shape(root).dims();
        let output = View::dense(dims);
        let request = |extents: &[usize], source: Value, view: View, store: View| {
            let store =
                Access { buffer: self.homes[root.index()], dtype: computation.dtype(root), view: store };
            Request { extents: extents.into(), source, view, store, reduction: None }
        };
        let copy = |source: Value, store: View| {
            let dims = computation.shape(source).dims();
            request(dims, source, View::dense(dims), store)
        };
        let operand = instruction.operands[0];
        match &instruction.op {
            _ if role(computation, instruction) != Role::Root => vec![copy(root, output)],
            Op::Concat { axis } => {
                let mut place = output;
                let part = |&part: &Value| {
                    let request = copy(part, place.clone());
                    place.offset += computation.shape(part).dims()[*axis] as isize * place.strides[*axis];
                    request
                };
                instruction.operands.iter().map(part).collect()
            }
            Op::Pad(padding) => {
                let fill = |(extents, store): (Dims, View)| {
                    let everywhere = View { offset: 0, strides: Strides::from_elem(0, extents.len()) };
                    request(&extents, instruction.operands[1], everywhere, store)
                };
                let mut inside = output;
                for (stride, (padding, &size)) in zip(&mut inside.strides, zip(padding, dims)) {
                    inside.offset += padding.low as isize * *stride;
                    *stride *= padding.interior.min(size) as isize + 1;
                }
                borders(dims, padding).into_iter().map(fill).chain([copy(operand, inside)]).collect()
            }
            Op::Reduce { reduction, axes } => {
                let mut store = output;
                axes.iter().for_each(|&axis| store.strides.insert(axis, 0));
                vec![Request { reduction: Some(*reduction), ..copy(operand, store) }]
            }
            Op::ReduceWindow { reduction, .. } => {
                let Footprint { first: mut view, extents, strides } =
                    Footprint::of(computation, instruction).expect("a reduction has a footprint");
                // The window's loops go just outside the last axis, so that each output is finished while in cache.
                let (mut all, mut store, at) = (Dims::from_slice(dims), output, dims.len() - 1);
                all.insert_from_slice(at, &extents);
                view.strides.insert_from_slice(at, &strides);
                store.strides.insert_many(at, extents.iter().map(|_| 0));
                vec![Request { reduction: Some(*reduction), ..request(&all, operand, view, store) }]
            }
            op => unreachable!("{op:?} is not the root of a kernel"),
        }
    }

    /// Replaces small loads that the vector loop would gather over and over with contiguous copies of them.
    fn relayout_loads(&mut self, kernel: &mut LoopKernel) -> Vec<LoopKernel> {
        let is_reused =
            |load: &Access| kernel.footprint(load).saturating_mul(RELAYOUT_REUSE) <= kernel.iterations();
        let vector = kernel.vector_level_if(self.target.tuning().lanes, is_reused);
        let scattered = |load: &Access| !matches!(load.view.strides[vector], 0 | 1) && is_reused(load);
        let moved: Vec<usize> =
            (0..kernel.loads.len()).filter(|&index| scattered(&kernel.loads[index])).collect();
        let others = (0..kernel.extents.len()).rev().filter(|&level| level != vector);
        let inner_first: Dims = [vector].into_iter().chain(others).collect();
        moved.into_iter().map(|index| self.copy_load(kernel, index, &inner_first, 0)).collect()
    }

    /// Makes one loop of a short innermost one and the next, if only small loads keep them apart, as the statistics
    /// of a group norm do. Those are copied out to the full length.
    fn join_short_loop(&mut self, kernel: &mut LoopKernel) -> Vec<LoopKernel> {
        let [_, .., outer, short] = kernel.extents[..] else { return Vec::new() };
        let last = kernel.extents.len() - 1;
        let joins = |it: &Access| it.view.strides[last - 1] == it.view.strides[last] * short as isize;
        let copied_len = |load: &Access| {
            let moving = (0..last - 1).filter(|&level| load.view.strides[level] != 0);
            moving.map(|level| kernel.extents[level]).product::<usize>() * outer * short
        };
        let is_reused =
            |load: &Access| copied_len(load).saturating_mul(RELAYOUT_REUSE) <= kernel.iterations();
        let pays = short < self.target.tuning().short_row;
        if !pays || !joins(&kernel.store) || !kernel.loads.iter().all(|load| joins(load) || is_reused(load)) {
            return Vec::new();
        }
        let apart: Dims = (0..kernel.loads.len()).filter(|&index| !joins(&kernel.loads[index])).collect();
        let inner_first: Dims = (0..=last).rev().collect();
        let copies = apart.into_iter().map(|index| self.copy_load(kernel, index, &inner_first, 2)).collect();
        kernel.merge_loops();
        copies
    }

    /// Makes a load read a dense copy, with its loops in the given order, and returns the kernel that fills that.
    /// Along the first `expanded` loops the copy repeats what the load does not move in.
    fn copy_load(
        &mut self,
        kernel: &mut LoopKernel,
        index: usize,
        inner_first: &[usize],
        expanded: usize,
    ) -> LoopKernel {
        let load = kernel.loads[index].clone();
        let mut extents = Dims::from_elem(1, kernel.extents.len());
        let (mut strides, mut len) = (Strides::from_elem(0, extents.len()), 1);
        for (position, &level) in inner_first.iter().enumerate() {
            if position < expanded || load.view.strides[level] != 0 {
                (extents[level], strides[level]) = (kernel.extents[level], len as isize);
                len *= extents[level];
            }
        }
        let buffer = self.buffers.add(len * load.dtype.size(), Home::Temporary);
        let store = Access { buffer, dtype: load.dtype, view: View { offset: 0, strides } };
        kernel.loads[index] = store.clone();
        let body = vec![Node { expr: Expr::Load(0), dtype: load.dtype }];
        let mut copy =
            LoopKernel { extents, loads: vec![load], body, store, also_stored: Vec::new(), reduction: None };
        copy.merge_loops();
        copy
    }
}

/// Blocks of a padded array that together cover all of its padding.
fn borders(dims: &[usize], padding: &[Padding]) -> Vec<(Dims, View)> {
    let (mut extents, mut view) = (Dims::from_slice(dims), View::dense(dims));
    if padding.iter().any(|padding| padding.interior > 0) {
        return vec![(extents, view)];
    }
    let mut blocks = Vec::new();
    for (axis, &Padding { low, high, .. }) in padding.iter().enumerate() {
        for (start, size) in [(0, low), (dims[axis] - high, high)] {
            extents[axis] = size;
            let offset = view.offset + start as isize * view.strides[axis];
            blocks.push((extents.clone(), View { offset, ..view.clone() }));
        }
        extents[axis] = dims[axis] - low - high;
        view.offset += low as isize * view.strides[axis];
    }
    blocks
}
