//! Takes one band of rows after another through all the trips of a loop.
#![allow(unsafe_code)]

use std::ops::Range;
use std::sync::OnceLock;

use smallvec::SmallVec;
use tensorkiln_codegen::{Array, RowBands, Step, part};
use tensorkiln_error::Result;

use crate::setup::Setup;
use crate::workspace::{Address, Kernel, Workspace};

pub(crate) struct BandedWhile {
    condition: Vec<Box<dyn Kernel>>,
    verdict: Address,
    /// Each kernel with its units in a slab, or 0 if every band runs all of it.
    body: Vec<(Box<dyn Kernel>, usize)>,
    slabs: usize,
    bands: usize,
    /// What each band has a copy of, and where that is at the start of the thread's scratch memory.
    private: Vec<(Address, Range<usize>)>,
    private_bytes: usize,
}

impl BandedWhile {
    pub fn new(
        setup: &mut Setup,
        (condition, verdict, body): (&[Step], &Array, &[Step]),
        RowBands { slabs, bands, units, private }: &RowBands,
        kernel_of: fn(&mut Setup, &Step) -> Result<Box<dyn Kernel>>,
    ) -> Result<Self> {
        let (mut places, mut private_bytes) = (Vec::new(), 0);
        for &(storage, bytes) in private {
            places.push((setup.address(storage, 0), private_bytes..private_bytes + bytes));
            setup.in_window.insert(storage, private_bytes);
            private_bytes += bytes.next_multiple_of(64);
        }
        let mut kernels = |steps: &[Step]| -> Result<Vec<_>> {
            setup.after_scratch(private_bytes, |setup| {
                steps.iter().map(|step| kernel_of(setup, step)).collect()
            })
        };
        let (condition, body) = (kernels(condition)?, kernels(body)?);
        let (body, verdict) =
            (body.into_iter().zip(units.iter().map(|units| units / slabs)).collect(), setup.array(verdict));
        setup.in_window.clear();
        Ok(Self { condition, verdict, body, slabs: *slabs, bands: *bands, private: places, private_bytes })
    }

    /// # Safety
    /// As for a step. No other thread has these slabs.
    unsafe fn run_band(&self, shared: &Workspace, slabs: Range<usize>) -> Result<()> {
        let mut bases = SmallVec::<[usize; 32]>::from_slice(shared.bases);
        bases[Address::FIRST_WINDOW] = shared.scratch;
        let own = &Workspace {
            bases: &bases,
            scratch: shared.scratch + self.private_bytes,
            may_stop: false,
            ..*shared
        };
        // SAFETY: the caller's promise. Whatever the band writes is in its slabs, or in its copies.
        unsafe {
            for (address, copy) in &self.private {
                shared
                    .scratch::<u8>()
                    .add(copy.start)
                    .copy_from_nonoverlapping(shared.at(*address), copy.len());
            }
            while !shared.should_stop() {
                self.condition.iter().try_for_each(|kernel| kernel.run(own))?;
                if *own.at::<u8>(self.verdict) == 0 {
                    break;
                }
                for (kernel, per_slab) in &self.body {
                    match per_slab {
                        0 => kernel.run(own)?,
                        _ => kernel.run_units(own, slabs.start * per_slab..slabs.end * per_slab),
                    }
                }
            }
        }
        Ok(())
    }
}

impl Kernel for BandedWhile {
    unsafe fn run(&self, workspace: &Workspace) -> Result<()> {
        // Every band's copies end alike, and so does a check that fails.
        let ending = OnceLock::new();
        Workspace { may_stop: true, ..*workspace }.parallel(self.bands, |workspace, band| {
            // SAFETY: the caller's promise; the bands lie apart. The copies are in this thread's scratch memory.
            unsafe {
                let outcome = self.run_band(workspace, part(self.slabs, self.bands, band));
                let copies =
                    || std::slice::from_raw_parts(workspace.scratch::<u8>(), self.private_bytes).to_vec();
                ending.get_or_init(|| outcome.map(|()| copies()));
            }
        });
        workspace.context.check()?;
        let copies = ending.into_inner().expect("a call that has not ended has run every band")?;
        for (address, copy) in &self.private {
            // SAFETY: that storage has so many bytes, and no band reads it any more.
            unsafe {
                workspace
                    .at::<u8>(*address)
                    .copy_from_nonoverlapping(copies[copy.clone()].as_ptr(), copy.len())
            };
        }
        Ok(())
    }
}
