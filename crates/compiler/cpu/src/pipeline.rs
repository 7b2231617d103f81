//! Runs the stages of a pipeline band by band, with their windows in the thread's scratch memory.
#![allow(unsafe_code)]

use std::iter::zip;
use std::ops::Range;

use smallvec::SmallVec;
use tensorkiln_codegen::{Course, Step};
use tensorkiln_error::Result;

use crate::setup::Setup;
use crate::workspace::{Address, Kernel, Workspace};

pub(crate) struct Pipeline {
    stages: Vec<Box<dyn Kernel>>,
    windows: Vec<Window>,
    /// The stages' own scratch memory starts here.
    windows_end: usize,
    course: Course,
    tasks_per_thread: usize,
}

struct Window {
    offset: usize,
    unit_bytes: usize,
    units: usize,
}

impl Pipeline {
    pub fn new(
        setup: &mut Setup,
        tensorkiln_codegen::Pipeline { stages, course, tasks_per_thread }: &tensorkiln_codegen::Pipeline,
        kernel_of: fn(&mut Setup, &Step) -> Result<Box<dyn Kernel>>,
    ) -> Result<Self> {
        let (mut windows, mut windows_end) = (Vec::new(), 0);
        for (stage, units) in zip(&course.stages[..stages.len() - 1], course.window_units()) {
            windows.push(Window { offset: windows_end, unit_bytes: stage.unit_bytes, units });
            windows_end += (units * stage.unit_bytes).next_multiple_of(64);
        }
        let stages = setup.after_scratch(windows_end, |setup| {
            stages.iter().map(|stage| kernel_of(setup, stage)).collect::<Result<_>>()
        })?;
        Ok(Self { stages, windows, windows_end, course: course.clone(), tasks_per_thread: *tasks_per_thread })
    }

    unsafe fn task(&self, workspace: &Workspace, units: Range<usize>) {
        let mut bases = SmallVec::<[usize; 32]>::from_slice(workspace.bases);
        let mut first_held = [0; tensorkiln_codegen::Pipeline::MAX_STAGES];
        for band in self.course.bands(units).take_while(|_| !workspace.should_stop()) {
            for (index, (stage, advance)) in zip(&self.stages, band).enumerate() {
                let Some(advance) = advance else { continue };
                if let Some(&Window { offset, unit_bytes, units }) = self.windows.get(index) {
                    assert!(advance.computed.end - advance.first_kept <= units, "a window is too small");
                    let (start, kept) = (
                        workspace.scratch::<u8>().wrapping_add(offset),
                        advance.computed.start - advance.first_kept,
                    );
                    if kept > 0 {
                        // SAFETY: units that are kept were in the window already.
                        unsafe {
                            start.copy_from(
                                start.add((advance.first_kept - first_held[index]) * unit_bytes),
                                kept * unit_bytes,
                            )
                        };
                    }
                    first_held[index] = advance.first_kept;
                    // Where the whole array would start, so that kernels address it as they would any other.
                    bases[Address::FIRST_WINDOW + index] =
                        start.addr().wrapping_sub(advance.first_kept * unit_bytes);
                }
                if !advance.computed.is_empty() {
                    let workspace = Workspace {
                        bases: &bases,
                        scratch: workspace.scratch + self.windows_end,
                        may_stop: false,
                        ..*workspace
                    };
                    // SAFETY: the windows hold the units that these read, and have room for those that they write.
                    unsafe { stage.run_units(&workspace, advance.computed.clone()) };
                }
            }
        }
    }
}

impl Kernel for Pipeline {
    unsafe fn run(&self, workspace: &Workspace) -> Result<()> {
        // SAFETY: the caller's promise; only the last stage writes shared memory, each task its own units.
        workspace.balanced(self.course.units(), self.tasks_per_thread, |workspace, units| unsafe {
            self.task(workspace, units)
        });
        Ok(())
    }
}
