//! Matrix products and convolutions: operands read through their views, and a fused epilogue.

use tensorkiln_hlo::{Instruction, Op, Value};
use tensorkiln_tensor::{DType, Dims};

use super::TaskMaker;
use crate::precompute::is_view_of_constant;
use crate::target::conv_traits;
use crate::view::{Obstacle, View, layout};
use crate::{Action, Array, Conv, LoopKernel, MatMul, Step, Strided, Walk};

impl<'a> TaskMaker<'a, '_> {
    pub(super) fn add_contraction(&mut self, instruction: &'a Instruction) {
        let (left, right) = (instruction.operands[0], instruction.operands[1]);
        let mut output = self.own_array(instruction.result());
        let (user, epilogue) = self.epilogue(&output).unzip();
        if let Some(epilogue) = &epilogue {
            output.buffer = epilogue.store.buffer;
        }
        let (lhs, rhs) = match &instruction.op {
            Op::Conv(spec) => {
                let is_padded = conv_traits(self.target, self.computation, spec, &instruction.operands).pads;
                let in_place =
                    self.strided(left).filter(|input| input.axes.iter().all(|axis| axis.stride().is_some()));
                (in_place.filter(|_| !is_padded), self.strided(right))
            }
            _ => (self.strided(left), self.strided(right)),
        };
        let (lhs, rhs) = (self.stored_as(left, lhs), self.stored_as(right, rhs));
        let reads = [lhs.buffer, rhs.buffer];
        let action = match instruction.op.clone() {
            Op::Conv(spec) => {
                let is_filter_fixed = is_view_of_constant(self.computation, right);
                Action::Conv(Box::new(Conv {
                    spec,
                    input: lhs,
                    filter: rhs,
                    is_filter_fixed,
                    output,
                    epilogue,
                }))
            }
            _ => Action::MatMul(Box::new(MatMul { lhs, rhs, output, epilogue })),
        };
        let mut step = Step::new(action, instruction.origin.iter().cloned().collect());
        let Some(user) = user else { return self.add_steps(instruction, vec![step]) };
        // The product moves down to its user, so nothing runs before a check that it came after.
        self.note_reads(user, &reads);
        let task = &mut self.tasks[user];
        step.origins.append(&mut task.steps[0].origins);
        task.steps = vec![step];
        task.reads.extend(reads);
    }

    /// The task that alone reads `product`, and its kernel as one that works in place on the product's rows.
    fn epilogue(&self, product: &Array) -> Option<(usize, LoopKernel)> {
        let user = self.readers[&product.buffer]?;
        let [Step { action: Action::Loop(kernel), .. }] = &self.tasks[user].steps[..] else { return None };
        let mut kernel = kernel.as_matrix(*product.shape.dims().last()?)?;
        let store = kernel.store.clone();
        let is_in_order = |view: &View| view.offset == 0 && view.is_dense(&kernel.extents);
        let mut uses = kernel.loads.iter().filter(|load| load.buffer == product.buffer);
        let fits = kernel.reduction.is_none()
            && store.dtype == DType::F32
            && kernel.iterations() == product.shape.len()
            && is_in_order(&store.view)
            && uses.all(|load| is_in_order(&load.view));
        kernel
            .loads
            .iter_mut()
            .filter(|load| load.buffer == product.buffer)
            .for_each(|load| *load = store.clone());
        fits.then_some((user, kernel))
    }

    /// Makes sure that the value behind `in_place` is stored or, without one, that `value` is as a dense array.
    fn stored_as(&mut self, value: Value, in_place: Option<Strided>) -> Strided {
        if let Some(strided) = in_place {
            self.stored[strided.buffer.index() - self.homes[0].index()] = true;
            return strided;
        }
        let Array { buffer, offset, shape } = self.dense(value);
        let strides = View::dense(shape.dims()).strides;
        let axes = (0..shape.rank()).map(|axis| Walk::linear(shape.dims()[axis], strides[axis])).collect();
        Strided { buffer, dtype: shape.dtype(), offset, axes }
    }

    /// `value` as seen in whatever its views are views of.
    fn strided(&self, value: Value) -> Option<Strided> {
        let shape = self.computation.shape(value);
        let (mut source, mut view) = (value, View::dense(shape.dims()));
        let mut extents = Dims::from_slice(shape.dims());
        let mut axis_of_loop: Dims = (0..shape.rank()).collect();
        while !self.stored[source.index()]
            && let instruction = self.computation.definition(source)
            && let Some(layout) = layout(self.computation, instruction)
        {
            match view.through(&extents, self.computation.shape(source).dims(), &layout) {
                Ok(inner) => (source, view) = (instruction.operands[0], inner),
                Err(Obstacle::Irregular) => return None,
                Err(Obstacle::Split { level, inner }) => {
                    extents[level] /= inner;
                    extents.insert(level + 1, inner);
                    axis_of_loop.insert(level, axis_of_loop[level]);
                    view.split(level, inner);
                }
            }
        }
        let walk = |axis: usize| {
            let loops =
                axis_of_loop.partition_point(|&a| a < axis)..axis_of_loop.partition_point(|&a| a <= axis);
            Walk::new(&extents[loops.clone()], &view.strides[loops])
        };
        let axes = (0..shape.rank()).map(walk).collect();
        Some(Strided {
            buffer: self.homes[source.index()],
            dtype: shape.dtype(),
            offset: view.offset as usize,
            axes,
        })
    }
}
