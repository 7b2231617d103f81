//! Groups kernels that work row by row, as those of a softmax or a layer norm do, so that a band of rows passes
//! through all of them while it is in cache. What only the group reads shrinks to one band.

use num_integer::gcd;
use rustc_hash::FxHashMap;

use crate::buffers::{ALIGNMENT, Buffers, Home, Uses};
use crate::{Access, Action, Bands, Buffer, LoopKernel, Step, Tuning};

/// Smaller kernels stay in cache without help.
const MIN_ITERATIONS: usize = 1 << 12;
const MIN_SLABS: usize = 4;
const MAX_KERNELS: usize = 64;

/// Returns the scratch memory that one thread needs.
pub(crate) fn form_bands(steps: &mut Vec<Step>, buffers: &mut Buffers, tuning: Tuning) -> usize {
    let uses = Uses::of(steps, buffers);
    let mut former = Former { buffers, uses, tuning, scratch_bytes: 0 };
    former.block(steps);
    former.scratch_bytes
}

struct Former<'a> {
    buffers: &'a mut Buffers,
    uses: Uses,
    tuning: Tuning,
    scratch_bytes: usize,
}

#[derive(Default)]
struct Group {
    steps: Vec<Step>,
    slabs: usize,
    iterations: usize,
    touched: FxHashMap<Buffer, Touch>,
}

/// How a group uses one storage.
#[derive(Clone, Copy)]
struct Touch {
    accesses: usize,
    is_written: bool,
    /// For every access.
    is_by_slab: bool,
}

impl Former<'_> {
    fn block(&mut self, steps: &mut Vec<Step>) {
        let mut group = Group::default();
        for mut step in std::mem::take(steps) {
            step.action.blocks_mut().into_iter().for_each(|block| self.block(block));
            let Action::Loop(kernel) = &step.action else {
                self.close(&mut group, steps);
                steps.push(step);
                continue;
            };
            let depends = self.depends(&group, kernel);
            if !depends && kernel.iterations() < group.iterations / 4 {
                steps.push(step); // It goes first rather than end the group.
                continue;
            }
            if !(self.fits(&group, kernel) && (depends || kernel.extents[0] == group.slabs)) {
                self.close(&mut group, steps);
            }
            if !group.steps.is_empty() || kernel.iterations() >= MIN_ITERATIONS && self.fits(&group, kernel) {
                group.slabs = gcd(group.slabs, kernel.extents[0]);
                group.iterations = group.iterations.max(kernel.iterations());
                group.touched = self.touched_with(&group, kernel);
                group.steps.push(step);
            } else {
                steps.push(step);
            }
        }
        self.close(&mut group, steps);
    }

    /// Whether the kernel must run after the group.
    fn depends(&self, group: &Group, kernel: &LoopKernel) -> bool {
        let touch = |access: &Access| group.touched.get(&self.buffers.storage(access.buffer));
        touch(&kernel.store).is_some() || kernel.loads.iter().filter_map(touch).any(|touch| touch.is_written)
    }

    fn fits(&self, group: &Group, kernel: &LoopKernel) -> bool {
        let slabs = gcd(group.slabs, kernel.extents[0]);
        group.steps.len() < MAX_KERNELS
            && slabs >= MIN_SLABS
            && group.iterations.max(kernel.iterations()) / slabs <= self.tuning.max_slab_iterations
            && self.touched_with(group, kernel).values().all(|touch| touch.is_by_slab || !touch.is_written)
    }

    fn touched_with(&self, group: &Group, kernel: &LoopKernel) -> FxHashMap<Buffer, Touch> {
        let mut touched = group.touched.clone();
        for (index, access) in kernel.accesses().enumerate() {
            let untouched = Touch { accesses: 0, is_written: false, is_by_slab: true };
            let touch = touched.entry(self.buffers.storage(access.buffer)).or_insert(untouched);
            touch.accesses += 1;
            touch.is_written |= index == kernel.loads.len();
            touch.is_by_slab &= is_by_slab(kernel, access, self.buffers);
        }
        touched
    }

    fn close(&mut self, group: &mut Group, steps: &mut Vec<Step>) {
        let Group { steps: members, slabs, touched, .. } = std::mem::take(group);
        if members.len() < 2 {
            return steps.extend(members);
        }
        let mut banded: Vec<_> = touched.into_iter().filter(|(_, touch)| touch.is_by_slab).collect();
        banded.sort_by_key(|(storage, _)| *storage);
        let slab_bytes: usize = banded.iter().map(|(storage, _)| self.buffers.bytes(*storage) / slabs).sum();
        let band = (self.tuning.band_bytes / slab_bytes).clamp(1, slabs / MIN_SLABS);
        let mut offset = 0;
        for (storage, touch) in banded {
            if matches!(self.buffers.home(storage), Home::Temporary)
                && touch.accesses == self.uses.count(storage)
            {
                self.buffers.set_home(storage, Home::Scratch(offset));
                offset += (self.buffers.bytes(storage) / slabs * band).next_multiple_of(ALIGNMENT);
            }
        }
        self.scratch_bytes = self.scratch_bytes.max(offset);
        let origins = members.iter().flat_map(|step| step.origins.clone()).collect();
        let kernel = |step: Step| if let Action::Loop(kernel) = step.action { Some(kernel) } else { None };
        let kernels = members.into_iter().filter_map(kernel).collect();
        steps.push(Step::new(Action::Bands(Bands { kernels, slabs, band }), origins));
    }
}

/// Whether part `i` of the kernel's outermost loop reaches slab `i` of the storage, and no other.
pub(crate) fn is_by_slab(kernel: &LoopKernel, access: &Access, buffers: &Buffers) -> bool {
    let (storage, offset) = buffers.resolve(access.buffer);
    let stride = access.view.strides[0];
    let mut within_slab = kernel.extents.clone();
    within_slab[0] = 1;
    let (low, high) = access.view.reach(&within_slab);
    (offset == 0 && 0 <= low && high < stride)
        && stride as usize * kernel.extents[0] * access.dtype.size() == buffers.bytes(storage)
}
