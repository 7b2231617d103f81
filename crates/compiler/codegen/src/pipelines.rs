//! Runs a chain of steps, each of which alone reads what the one before it makes, a few rows at a time: a
//! pointwise and a depthwise convolution, two dense layers, or the three steps of attention. What passes between
//! them then lives in a small window that slides along, in one core's cache.

mod course;

pub use course::Course;
use course::{Division, Reach};
use itertools::Itertools;
use tensorkiln_hlo::Window;

use crate::bands::is_by_slab;
use crate::buffers::{Buffers, Home, Uses};
use crate::{Action, Array, Buffer, LoopKernel, Pipeline, Step, Strided, Target, Walk};

/// A smaller array stays in cache without help.
const MIN_LINK_BYTES: usize = 96 << 10;
/// Bounds the search for the best cuts.
const MAX_CHAIN: usize = 16;
/// A product reads all its weights for each band, which fewer rows than this do not pay for.
const MIN_PRODUCT_ROWS: usize = 48;
/// The same for a product that must also pack its right operand for each band.
const MIN_PACKING_ROWS: usize = 3 * MIN_PRODUCT_ROWS;
/// Weights that come from afar for every band deserve longer ones, even if the windows then leave the cache.
const HEAVY_WEIGHT_BYTES: usize = 2 << 20;
const MIN_LOOP_ITERATIONS: usize = 1 << 10;
/// Neighbouring tasks both compute the rows that their windows share: at most one in so many.
const ROWS_PER_REPEAT: usize = 6;

pub(crate) fn form_pipelines(steps: &mut Vec<Step>, buffers: &mut Buffers, target: &dyn Target) {
    let uses = Uses::of(steps, buffers);
    Former { buffers, uses, target }.block(steps);
}

struct Former<'a> {
    buffers: &'a mut Buffers,
    uses: Uses,
    target: &'a dyn Target,
}

/// A step that could be a stage.
struct Member {
    step: Step,
    output: Buffer,
    division: Division,
    /// The fewest units that are efficient to compute at once.
    min_units: usize,
}

impl Former<'_> {
    fn block(&mut self, steps: &mut Vec<Step>) {
        let mut chain: Vec<Member> = Vec::new();
        let mut pending = std::mem::take(steps).into_iter().peekable();
        while let Some(mut step) = pending.next() {
            step.action.blocks_mut().into_iter().for_each(|block| self.block(block));
            if pending.peek().is_some_and(|next| self.interrupts(&chain, &step.action, &next.action)) {
                steps.push(step); // It goes first rather than end the chain.
                continue;
            }
            let Some((output, units, min_units)) = self.division(&step.action) else {
                self.close(std::mem::take(&mut chain), steps);
                steps.push(step);
                continue;
            };
            let reach = self.link(&chain, &step.action, output, units).filter(|_| chain.len() < MAX_CHAIN);
            if reach.is_none() {
                self.close(std::mem::take(&mut chain), steps);
            }
            let division = Division { units, unit_bytes: self.buffers.bytes(output) / units, reach };
            chain.push(Member { step, output, division, min_units });
        }
        self.close(chain, steps);
    }

    /// Whether a product has nothing to do with the chain, which the step after it continues. Such is the one for
    /// attention's values.
    fn interrupts(&self, chain: &[Member], action: &Action, next: &Action) -> bool {
        let Action::MatMul(product) = action else { return false };
        let output = self.buffers.storage(product.output.buffer);
        let is_apart = |member: &Member| {
            self.uses_in(action, member.output) + self.uses_in(&member.step.action, output) == 0
        };
        chain.iter().all(is_apart)
            && self
                .division(next)
                .is_some_and(|(output, units, _)| self.link(chain, next, output, units).is_some())
    }

    fn uses_in(&self, action: &Action, storage: Buffer) -> usize {
        let mut count = 0;
        action.for_each_buffer(&mut |buffer| count += usize::from(self.buffers.storage(buffer) == storage));
        count
    }

    /// The storage that a step fills, its number of units, and the fewest to take at once.
    fn division(&self, action: &Action) -> Option<(Buffer, usize, usize)> {
        let is_constant = |weights: &Strided| {
            matches!(self.buffers.home(self.buffers.storage(weights.buffer)), Home::Constant(_))
        };
        let of_array = |output: &Array, units: usize, min_units: usize| {
            Some((self.buffers.storage(output.buffer), units, min_units))
        };
        let fills = |kernel: &LoopKernel, storage: Buffer| {
            kernel.footprint(&kernel.store) * kernel.store.dtype.size() == self.buffers.bytes(storage)
        };
        match action {
            Action::MatMul(product) => {
                let [batch @ .., rows, _] = product.output.shape.dims() else { return None };
                let all_rows = batch.iter().product::<usize>() * rows;
                let min_units = match product.unit_rows() {
                    1 if is_constant(&product.rhs) => MIN_PRODUCT_ROWS,
                    1 if *rows == 1 => 1,
                    1 => MIN_PACKING_ROWS,
                    _ => 1,
                };
                of_array(&product.output, all_rows / product.unit_rows(), min_units)
            }
            Action::Conv(conv)
                if is_constant(&conv.filter)
                    && conv.with_shape(|it| self.target.conv_traits(it)).works_by_rows =>
            {
                let [images, rows, across @ .., _] = conv.output.shape.dims() else { return None };
                of_array(&conv.output, images * rows, MIN_PRODUCT_ROWS.div_ceil(across.iter().product()))
            }
            Action::Loop(kernel) => {
                let (output, slabs) = (self.buffers.storage(kernel.store.buffer), kernel.extents[0]);

                let min_slabs = MIN_LOOP_ITERATIONS.div_ceil(kernel.iterations() / slabs);
                (fills(kernel, output) && is_by_slab(kernel, &kernel.store, self.buffers))
                    .then_some((output, slabs, min_slabs))
            }
            Action::Bands(bands) => {
                let stores = bands.kernels.iter().map(|kernel| self.buffers.storage(kernel.store.buffer));
                let output = stores
                    .filter(|&storage| !matches!(self.buffers.home(storage), Home::Scratch(_)))
                    .all_equal_value()
                    .ok()?;
                // Kernels that fill parts of an array, as those of a concatenation do, may have others elsewhere.
                let last = bands.kernels.last()?;
                fills(last, output).then_some((output, bands.slabs, 1))
            }
            _ => None,
        }
    }

    /// How a step reads the chain's output, if it can join the chain.
    fn link(&self, chain: &[Member], action: &Action, output: Buffer, units: usize) -> Option<Reach> {
        let (last, storage_of) = (chain.last()?, |buffer| self.buffers.storage(buffer));
        let (input, bytes) = (last.output, self.buffers.bytes(last.output));

        let reads = self.uses_in(action, input);
        let is_private = matches!(self.buffers.home(input), Home::Temporary)
            && reads + self.uses_in(&last.step.action, input) == self.uses.count(input)
            && chain.iter().all(|member| self.uses_in(&member.step.action, output) == 0);
        let is_all_of_it = |operand: &Strided| {
            let walk = Walk::nested(&operand.axes);
            reads == 1
                && storage_of(operand.buffer) == input
                && walk.stride() == Some(1)
                && walk.len() * operand.dtype.size() == bytes
        };
        let (window, images, rows) = match action {
            Action::MatMul(product) if is_all_of_it(&product.lhs) => (Window::UNIT, 1, units),
            Action::Conv(conv) if is_all_of_it(&conv.input) => {
                (conv.spec.windows[0], conv.input.dims()[0], conv.input.dims()[1])
            }
            Action::Loop(kernel) if reads > 0 && self.reads_by_slab(kernel, input) => {
                (Window::UNIT, 1, units)
            }
            Action::Bands(bands)
                if reads > 0 && bands.kernels.iter().all(|kernel| self.reads_by_slab(kernel, input)) =>
            {
                (Window::UNIT, 1, units)
            }
            _ => return None,
        };
        (is_private && bytes >= MIN_LINK_BYTES).then_some(Reach {
            window,
            rows,
            row_bytes: bytes / (images * rows),
        })
    }

    fn reads_by_slab(&self, kernel: &LoopKernel, storage: Buffer) -> bool {
        let mut loads = kernel.loads.iter().filter(|load| self.buffers.storage(load.buffer) == storage);
        loads.all(|load| is_by_slab(kernel, load, self.buffers))
    }

    /// Makes a pipeline of the chain or, if that does not pay, cuts it where the least passes through.
    fn close(&mut self, mut chain: Vec<Member>, steps: &mut Vec<Step>) {
        if chain.len() < 2 {
            return steps.extend(chain.into_iter().map(|member| member.step));
        }
        let Some((course, tasks_per_thread)) = self.plan(&chain) else {
            let outputs = chain[..chain.len() - 1].iter().map(|member| self.buffers.bytes(member.output));
            let rest = chain.split_off(1 + outputs.position_min().expect("there are two members"));
            self.close(chain, steps);
            return self.close(rest, steps);
        };
        let origins = chain.iter().flat_map(|member| member.step.origins.clone()).collect();
        for (index, member) in chain[..chain.len() - 1].iter().enumerate() {
            self.buffers.set_home(member.output, Home::Window(index));
        }
        let stages = chain.into_iter().map(|member| member.step).collect();
        steps.push(Step::new(Action::Pipeline(Pipeline { stages, course, tasks_per_thread }), origins));
    }

    fn plan(&self, chain: &[Member]) -> Option<(Course, usize)> {
        let (threads, last) = (self.target.tuning().threads, chain.last()?.division);
        let in_last_units =
            |units: usize, member: &Member| (units * last.units).div_ceil(member.division.units);
        let least = chain.iter().map(|member| in_last_units(member.min_units, member)).max()?;
        let is_balanced = last.units.is_multiple_of(threads) || last.units >= 8 * threads;
        if chain.len() > Pipeline::MAX_STAGES || last.units < least * threads || !is_balanced {
            return None;
        }
        let passed_on: usize =
            chain[..chain.len() - 1].iter().map(|member| self.buffers.bytes(member.output)).sum();
        let fitting = self.target.tuning().window_bytes.saturating_mul(last.units) / passed_on;
        let has_heavy_weights = |member: &Member| match &member.step.action {
            Action::MatMul(product) => {
                self.buffers.bytes(product.rhs.buffer) > HEAVY_WEIGHT_BYTES && member.min_units > 1
            }
            Action::Conv(conv) => self.buffers.bytes(conv.filter.buffer) > HEAVY_WEIGHT_BYTES,
            _ => false,
        };
        let band = fitting.max(if chain.iter().any(has_heavy_weights) { 3 * least } else { least });
        let course = Course { stages: chain.iter().map(|member| member.division).collect(), band };
        // More tasks let a free thread help a slow one, if they come almost for free.
        let many = (last.units / (threads * band)).clamp(1, 4);
        let is_free = threads > 1 && course.repeats_little(threads * many, 4 * ROWS_PER_REPEAT);
        (is_free || course.repeats_little(threads, ROWS_PER_REPEAT))
            .then_some((course, if is_free { many } else { 1 }))
    }
}
