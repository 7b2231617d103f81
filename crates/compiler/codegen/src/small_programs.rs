//! Groups small steps, for which a launch costs more than the work, so that each run of them becomes one function.
//!
//! Take `matmul [256, 256]; while { add [4]; dynamic-slice [4]; check }; add [1]`. The product stays a step, and the
//! loop and the sum become one small program.

use rustc_hash::FxHashMap;
use tensorkiln_hlo::{Op, Reduction};

use crate::buffers::{Buffers, Home, Uses};
use crate::{Access, Action, Array, Buffer, LoopKernel, SmallProgram, Step};

/// The most elements of a small step. Outside loops, generating much code would cost more than it ever saves.
const MAX_ELEMENTS_IN_LOOP: usize = 64;
const MAX_ELEMENTS: usize = 16;

/// A product has so many terms for each element that another step may have: it is small up to 8 × 8 × 8.
const TERMS_PER_ELEMENT: usize = 8;

/// The most instructions of one small program, roughly. It bounds the time to compile, and the stack.
const MAX_SIZE: usize = 1 << 14;

/// Fewer steps than this, outside a loop, share their code with other shapes instead.
const MIN_STEPS: usize = 4;

pub(crate) fn form_small_programs(steps: &mut Vec<Step>, buffers: &Buffers) {
    Former { buffers, uses: Uses::of(steps, buffers) }.block(steps, false);
}

struct Former<'a> {
    buffers: &'a Buffers,
    uses: Uses,
}

impl Former<'_> {
    fn block(&self, steps: &mut Vec<Step>, is_in_loop: bool) {
        let (mut run, mut run_size) = (Vec::new(), 0);
        for mut step in std::mem::take(steps) {
            let size = self.size(&step.action, is_in_loop).filter(|&size| size <= MAX_SIZE);
            if size.is_none_or(|size| run_size + size > MAX_SIZE) {
                self.close(std::mem::take(&mut run), is_in_loop, steps);
                run_size = 0;
            }
            if let Some(size) = size {
                run_size += size;
                run.push(step);
            } else {
                let repeats = is_in_loop || matches!(step.action, Action::While { .. });
                step.action.blocks_mut().into_iter().for_each(|block| self.block(block, repeats));
                steps.push(step);
            }
        }
        self.close(run, is_in_loop, steps);
    }

    fn close(&self, run: Vec<Step>, is_in_loop: bool, steps: &mut Vec<Step>) {
        let members = Step::with_nested(&run);
        let has_loop = members.iter().any(|step| matches!(step.action, Action::While { .. }));
        if run.is_empty() || !is_in_loop && !has_loop && members.len() < MIN_STEPS {
            return steps.extend(run);
        }
        let mut uses = FxHashMap::<Buffer, usize>::default();
        for step in &members {
            step.action
                .for_each_buffer(&mut |buffer| *uses.entry(self.buffers.storage(buffer)).or_default() += 1);
        }
        uses.retain(|&storage, count| {
            matches!(self.buffers.home(storage), Home::Temporary) && *count == self.uses.count(storage)
        });
        let origins = members.iter().flat_map(|step| step.origins.clone()).collect();
        let stop = run[0].stop.at_most_before();
        let action = Action::SmallProgram(SmallProgram { steps: run, private: uses.into_keys().collect() });
        steps.push(Step { action, origins, stop });
    }

    /// About how many instructions a step takes when it is written out, if it is small.
    fn size(&self, action: &Action, is_in_loop: bool) -> Option<usize> {
        let most = if is_in_loop { MAX_ELEMENTS_IN_LOOP } else { MAX_ELEMENTS };
        let of_array = |array: &Array| (1..=most).contains(&array.shape.len()).then(|| 4 + array.shape.len());
        let of_loop = |kernel: &LoopKernel| {
            (kernel.iterations() <= most).then(|| kernel.iterations().div_ceil(2) * kernel.cost())
        };
        // A small program adds in an order of its own. Whether steps outside a loop form one depends on their neighbours,
        // which must not change a result's bits.
        let may_add = |result: &Access| is_in_loop || !(result.dtype.is_float() || result.dtype.is_complex());
        match action {
            Action::Loop(kernel) => match kernel.reduction {
                Some(Reduction::Sum | Reduction::Product) if !may_add(&kernel.store) => None,
                _ => of_loop(kernel),
            },
            Action::MatMul(product) => {
                let terms = action.flops() / 2;
                let epilogue = product.epilogue.as_ref().map_or(Some(0), of_loop)?;
                let is_small = is_in_loop && terms <= most * TERMS_PER_ELEMENT;
                is_small.then_some(terms + epilogue + of_array(&product.output)?)
            }
            Action::Copy { from, .. } => of_array(from),
            Action::Op { op, operands, results } => match (op, &operands[..]) {
                (Op::Check(_) | Op::Bitcast(_), [first, ..]) => of_array(first),
                (Op::DynamicSlice { .. }, [whole, ..]) => {
                    self.of_indexing(whole, of_array(&results[0])?, operands.len())
                }
                (Op::DynamicUpdateSlice, [whole, block, ..]) => {
                    self.of_indexing(whole, of_array(block)?, operands.len())
                }
                (Op::Gather { .. }, [whole, indices]) => {
                    self.of_indexing(whole, of_array(&results[0])?, of_array(indices)?)
                }
                (Op::Scatter { .. }, [whole, indices, updates]) => {
                    self.of_indexing(whole, of_array(updates)?, of_array(indices)?)
                }
                _ => None,
            },
            Action::While { .. } | Action::Case { .. } => {
                let repeats = is_in_loop || matches!(action, Action::While { .. });
                action
                    .blocks()
                    .into_iter()
                    .flatten()
                    .try_fold(4, |total, step| Some(total + self.size(&step.action, repeats)?))
            }
            Action::Bands(_)
            | Action::Pipeline(_)
            | Action::Conv(_)
            | Action::NarrowProduct(_)
            | Action::SmallProgram(_) => None,
        }
    }

    /// Offsets are of 32 bits, and a table that is still in storage is better read a row at a time.
    fn of_indexing(&self, whole: &Array, elements: usize, indices: usize) -> Option<usize> {
        const MAX_LOADED_BYTES: usize = 1 << 20;
        let home = self.buffers.home(self.buffers.storage(whole.buffer));
        let most = if matches!(home, Home::Constant(it) if !it.is_loaded()) {
            MAX_LOADED_BYTES
        } else {
            i32::MAX as usize
        };
        (1..=most).contains(&whole.shape.byte_size()).then_some(elements + 4 * indices)
    }
}
