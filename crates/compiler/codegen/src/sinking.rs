//! Finds the loops whose rows are independent, so that a band of rows can go through all the trips while it is in cache.
//!
//! Take `while i < 100 { i = i + 1; x = f(x) }`, where `x` has a million rows. The step for `x` works by slabs. Those
//! for `i` are small and read nothing of `x`, so each band can run them again, on copies of its own.

use num_integer::gcd;
use rustc_hash::FxHashMap;
use tensorkiln_hlo::Op;
use tensorkiln_tensor::DType;

use crate::bands::is_by_slab;
use crate::buffers::{Buffers, Home};
use crate::{Action, Array, Buffer, LoopKernel, RowBands, Step, Tuning, Walk};

/// A step that writes less is repeated by every band.
const MIN_BANDED_BYTES: usize = 1 << 10;

/// Every band reads all the weights in every trip, so they must stay in cache beside it.
const MAX_WEIGHT_BYTES: usize = 128 << 10;

/// Fewer units in a band would leave vectors or tiles part empty.
const MIN_BAND_ITERATIONS: usize = 256;
const MIN_BAND_ROWS: usize = 24;

pub(crate) fn sink_loops(steps: &mut [Step], buffers: &Buffers, tuning: Tuning) {
    for step in steps {
        if let Action::While { condition, body, bands, .. } = &mut step.action {
            *bands = Survey { buffers, touches: FxHashMap::default(), slabs: 0, most_bands: usize::MAX }
                .plan(condition, body, tuning);
            if bands.is_some() {
                continue;
            }
        }
        step.action.blocks_mut().into_iter().for_each(|block| sink_loops(block, buffers, tuning));
    }
}

struct Survey<'a> {
    buffers: &'a Buffers,
    touches: FxHashMap<Buffer, Touch>,
    /// It divides the units of every banded step.
    slabs: usize,
    most_bands: usize,
}

/// How the loop uses one storage.
#[derive(Default)]
struct Touch {
    accesses: usize,
    /// How many of them reach only the part that goes with their own rows.
    by_slab: usize,
    is_written_by_bands: bool,
    is_written_by_all: bool,
    /// Its rows are the trips, and each is divided among the bands. That holds only for one access.
    is_by_trip: bool,
}

impl Survey<'_> {
    fn plan(mut self, condition: &[Step], body: &[Step], tuning: Tuning) -> Option<RowBands> {
        condition.iter().try_for_each(|step| self.repeated(&step.action))?;
        let units = body.iter().map(|step| self.step(&step.action)).collect::<Option<_>>()?;
        let (mut private, mut banded_bytes) = (Vec::new(), 0);
        for (&storage, touch) in &self.touches {
            let (bytes, home) = (self.buffers.bytes(storage), self.buffers.home(storage));
            let is_divided = touch.by_slab == touch.accesses || touch.is_by_trip && touch.accesses == 1;
            let is_written = touch.is_written_by_bands || touch.is_written_by_all;
            // A call that is stopped would leave a variable's rows at different trips.
            if touch.is_written_by_bands && !is_divided || is_written && matches!(home, Home::Argument(_)) {
                return None;
            }
            if touch.is_written_by_all {
                (touch.by_slab == 0 && bytes < MIN_BANDED_BYTES).then(|| private.push((storage, bytes)))?;
            }
            banded_bytes += if touch.by_slab > 0 && !matches!(home, Home::Scratch(_)) { bytes } else { 0 };
        }
        private.sort_unstable();
        let wanted = (banded_bytes / tuning.band_bytes).min(self.most_bands).min(self.slabs);
        let bands =
            if wanted < 8 * tuning.threads { wanted / tuning.threads * tuning.threads } else { wanted };
        (bands >= 2).then_some(RowBands { slabs: self.slabs, bands, units, private })
    }

    /// The units of a step that bands divide, or else 0. Nothing, if it prevents bands.
    fn step(&mut self, action: &Action) -> Option<usize> {
        let is_small = |buffer: &Buffer| self.buffers.bytes(self.buffers.storage(*buffer)) < MIN_BANDED_BYTES;
        if action.written().iter().all(is_small) {
            return self.repeated(action).map(|()| 0);
        }
        let (units, most_bands) = match action {
            Action::Loop(kernel) => (kernel.extents[0], self.kernel(kernel)),
            Action::Bands(it) => (it.slabs, it.kernels.iter().map(|kernel| self.kernel(kernel)).max()?),
            Action::MatMul(it)
                if it.output.shape.rank() == 2 && self.buffers.bytes(it.rhs.buffer) <= MAX_WEIGHT_BYTES =>
            {
                let (rows, lhs) = (it.output.shape.dims()[0], Walk::nested(&it.lhs.axes));
                let is_all = self.buffers.bytes(self.buffers.storage(it.lhs.buffer))
                    == lhs.len() * it.lhs.dtype.size();
                self.touch(it.lhs.buffer).by_slab += usize::from(lhs.stride() == Some(1) && is_all);
                self.touch(it.rhs.buffer);
                self.array(&it.output, true);
                it.epilogue.iter().for_each(|kernel| _ = self.kernel(kernel));
                (rows, rows / MIN_BAND_ROWS)
            }
            Action::Copy { from, to } => {
                self.array(from, false);
                self.array(to, true);
                (from.shape.len(), usize::MAX)
            }
            Action::Op { op: Op::DynamicSlice { .. }, operands, results } => {
                (self.row(&operands[0], &results[0], &operands[1..], false)?, usize::MAX)
            }
            Action::Op { op: Op::DynamicUpdateSlice, operands, .. } => {
                (self.row(&operands[0], &operands[1], &operands[2..], true)?, usize::MAX)
            }
            _ => return None,
        };
        (self.slabs, self.most_bands) = (gcd(self.slabs, units), self.most_bands.min(most_bands));
        Some(units)
    }

    /// Notes a step that every band runs whole, if it is one that any thread may run.
    fn repeated(&mut self, action: &Action) -> Option<()> {
        let is_brief = match action {
            Action::SmallProgram(it) => {
                !it.members().iter().any(|step| matches!(step.action, Action::While { .. }))
            }
            Action::Loop(kernel) => kernel.iterations() < MIN_BANDED_BYTES,
            Action::Copy { .. } => true,
            _ => false,
        };
        action.for_each_buffer(&mut |buffer| _ = self.touch(buffer));
        for buffer in action.written() {
            self.touches.entry(self.buffers.storage(buffer)).or_default().is_written_by_all = true;
        }
        is_brief.then_some(())
    }

    /// Gives the most bands that suit the kernel.
    fn kernel(&mut self, kernel: &LoopKernel) -> usize {
        for (index, access) in kernel.accesses().enumerate() {
            let is_by_slab = is_by_slab(kernel, access, self.buffers);
            let touch = self.touch(access.buffer);
            touch.by_slab += usize::from(is_by_slab);
            touch.is_written_by_bands |= index >= kernel.loads.len();
        }
        kernel.iterations() / MIN_BAND_ITERATIONS
    }

    fn array(&mut self, array: &Array, is_written: bool) {
        let is_all = self.buffers.bytes(self.buffers.storage(array.buffer)) == array.shape.byte_size();
        let touch = self.touch(array.buffer);
        touch.by_slab += usize::from(is_all);
        touch.is_written_by_bands |= is_written;
    }

    /// Notes a step that moves one row of `whole`, and gives the row's elements. Only the usual types of index have a kernel.
    fn row(&mut self, whole: &Array, row: &Array, starts: &[Array], is_update: bool) -> Option<usize> {
        starts.iter().all(|start| matches!(start.shape.dtype(), DType::I32 | DType::I64)).then_some(())?;
        self.array(row, !is_update);
        starts.iter().for_each(|start| _ = self.touch(start.buffer));
        let touch = self.touch(whole.buffer);
        (touch.is_by_trip, touch.is_written_by_bands) = (true, touch.is_written_by_bands || is_update);
        matches!(row.shape.dims(), [1, rest @ ..] if *rest == whole.shape.dims()[1..])
            .then(|| row.shape.len())
    }

    /// Counts an access.
    fn touch(&mut self, buffer: Buffer) -> &mut Touch {
        let touch = self.touches.entry(self.buffers.storage(buffer)).or_default();
        touch.accesses += 1;
        touch
    }
}
