//! Fused loops: how they are shared among threads. A [`Nest`] runs one thread's part.
#![allow(unsafe_code)]

mod nest;
mod tiles;

use std::cmp::Reverse;
use std::ops::Range;

use tensorkiln_codegen::{Bands, LoopKernel, part};
use tensorkiln_error::Result;

pub(crate) use nest::Nest;

use crate::setup::Setup;
use crate::workspace::{Kernel, Workspace};

const ENOUGH_TASKS_PER_THREAD: usize = 4;

pub(crate) struct Loop {
    nest: Nest,
    /// The loop that is divided among the tasks, in units of `grain` iterations.
    level: usize,
    extent: usize,
    grain: usize,
    tasks: usize,
}

impl Loop {
    pub fn new(setup: &mut Setup, kernel: &LoopKernel) -> Result<Self> {
        let nest = Nest::new(setup, kernel)?;
        let wanted = setup.tasks_for(kernel.iterations().saturating_mul(kernel.cost()));
        // Tasks that divide the vector loop get whole cache lines.
        let grain = |level: usize| if level == nest.vector_level() { 64 } else { 1 };
        let tasks = |level: usize| {
            if kernel.is_reduced(level) {
                1
            } else {
                kernel.extents[level].div_ceil(grain(level)).min(wanted)
            }
        };
        // An outer loop gives each task longer runs of memory, which is worth more than having many tasks.
        let enough = ENOUGH_TASKS_PER_THREAD * setup.pool.threads();
        let level = (0..kernel.extents.len())
            .min_by_key(|&level| Reverse(tasks(level).min(enough)))
            .expect("a kernel has a loop");
        Ok(Self { level, extent: kernel.extents[level], grain: grain(level), tasks: tasks(level), nest })
    }
}

impl Kernel for Loop {
    unsafe fn run(&self, workspace: &Workspace) -> Result<()> {
        if self.tasks == 1 {
            // SAFETY: the caller's promise.
            unsafe { self.nest.run(workspace, &[]) };
            return Ok(());
        }
        workspace.parallel(self.tasks, |workspace, task| {
            let grains = part(self.extent.div_ceil(self.grain), self.tasks, task);
            let range = grains.start * self.grain..self.extent.min(grains.end * self.grain);
            // SAFETY: the divided loop is not reduced, so each task stores elements of its own.
            unsafe { self.nest.run(workspace, &[(self.level, range)]) };
        });
        Ok(())
    }

    unsafe fn run_units(&self, workspace: &Workspace, slabs: Range<usize>) {
        // SAFETY: the caller's promise; the outermost loop of a stage is not reduced.
        unsafe { self.nest.run(workspace, &[(0, slabs)]) }
    }
}

pub(crate) struct Banded {
    /// Each kernel, and the iterations of its outermost loop that make a slab.
    nests: Vec<(Nest, usize)>,
    slabs: usize,
    band: usize,
    tasks: usize,
}

impl Banded {
    pub fn new(setup: &mut Setup, &Bands { ref kernels, slabs, band }: &Bands) -> Result<Self> {
        let work = kernels
            .iter()
            .map(|kernel| kernel.iterations().saturating_mul(kernel.cost()))
            .fold(0, usize::saturating_add);
        let tasks = setup.tasks_for(work).min(slabs);
        let nests = kernels.iter().map(|kernel| {
            let per_slab = kernel.extents[0] / slabs;
            Ok((Nest::in_bands(setup, kernel, band * per_slab)?, per_slab))
        });
        Ok(Self { nests: nests.collect::<Result<_>>()?, slabs, band, tasks })
    }
}

impl Kernel for Banded {
    unsafe fn run(&self, workspace: &Workspace) -> Result<()> {
        // SAFETY: the caller's promise; a slab depends on no other.
        workspace.parallel(self.tasks, |workspace, task| unsafe {
            self.run_units(workspace, part(self.slabs, self.tasks, task))
        });
        Ok(())
    }

    unsafe fn run_units(&self, workspace: &Workspace, slabs: Range<usize>) {
        for first in slabs.clone().step_by(self.band).take_while(|_| !workspace.should_stop()) {
            let end = slabs.end.min(first + self.band);
            for (nest, per_slab) in &self.nests {
                // SAFETY: the caller's promise, and scratch buffers have room for one band.
                unsafe { nest.run(workspace, &[(0, first * per_slab..end * per_slab)]) };
            }
        }
    }
}
