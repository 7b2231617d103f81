//! Matrix products and convolutions: operands read through their views, and a fused epilogue.

use tensorkiln_hlo::{Instruction, Op, Value};

use super::TaskMaker;
use crate::fusion::operands_read;
use crate::narrow_weights::narrow_weights;
use crate::precompute::will_be_constant;
use crate::target::conv_traits;
use crate::view::View;
use crate::walk::walks;
use crate::{Access, Action, Array, Buffer, Conv, LoopKernel, MatMul, NarrowProduct, Step, Strided, Walk};

impl<'a> TaskMaker<'a, '_> {
    pub(super) fn add_contraction(&mut self, instruction: &'a Instruction) {
        let mut output = self.own_array(instruction.result());
        let (user, epilogue) = self.epilogue(&output).unzip();
        if let Some(epilogue) = &epilogue {
            output.buffer = epilogue.store.buffer;
        }
        let (action, reads) = match narrow_weights(self.computation, instruction, self.target.tuning()) {
            Some(weights) => {
                let lhs = self.dense(instruction.operands[0]);
                let reads = vec![lhs.buffer];
                (Action::NarrowProduct(Box::new(NarrowProduct { lhs, weights, output, epilogue })), reads)
            }
            None => self.product(instruction, output, epilogue),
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

    /// The step for a product, and the buffers of its operands.
    fn product(
        &mut self,
        instruction: &Instruction,
        output: Array,
        epilogue: Option<LoopKernel>,
    ) -> (Action, Vec<Buffer>) {
        let operands = operands_read(self.computation, instruction, self.target.tuning());
        let (left, right, is_paired) = (operands[0], operands[1], operands[0] != instruction.operands[0]);
        let in_place = self.strided(left).filter(|input| match &instruction.op {
            Op::Conv(spec) => {
                let is_padded = conv_traits(self.target, self.computation, spec, &instruction.operands).pads;
                !is_paired && !is_padded && input.axes.iter().all(|axis| axis.stride().is_some())
            }
            _ => !is_paired,
        });
        let (lhs, rhs) = (self.stored_as(left, in_place), self.stored_as(right, self.strided(right)));
        let reads = vec![lhs.buffer, rhs.buffer];
        let action = match instruction.op.clone() {
            Op::Conv(spec) => {
                let is_filter_fixed = will_be_constant(self.computation, right);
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
        (action, reads)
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
            && (store.dtype == product.shape.dtype()
                || self.target.tuning().reads_narrow_operands
                    && store.dtype.size() == product.shape.dtype().size())
            && kernel.iterations() == product.shape.len()
            && is_in_order(&store.view)
            && uses.all(|load| is_in_order(&load.view));
        kernel
            .loads
            .iter_mut()
            .filter(|load| load.buffer == product.buffer)
            .for_each(|load| *load = Access { dtype: load.dtype, ..store.clone() });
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
        let (source, offset, axes) = walks(self.computation, value, |source| self.stored[source.index()])?;
        Some(Strided {
            buffer: self.homes[source.index()],
            dtype: self.computation.dtype(value),
            offset,
            axes,
        })
    }
}
