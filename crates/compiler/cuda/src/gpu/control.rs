//! How a running call and the host tell each other that it has failed or should end.

use std::sync::atomic::{AtomicU32, Ordering};

use tensorkiln_error::Result;

use super::Gpu;
use super::memory::{DeviceBlock, Pinned};
use crate::ffi::DevicePointer;

const CONTROL_BYTES: usize = 16;

/// The prelude's `Signals`.
#[repr(C)]
pub(crate) struct Signals {
    pub failure: AtomicU32,
    pub is_cancelled: AtomicU32,
}

pub(super) struct Slot {
    /// The prelude's `Control`, unless a failure has left it in a state that the next call must not see.
    control: Option<DeviceBlock>,
    signals: Pinned,
}

pub(super) type Idle = Vec<Slot>;

/// One call's. It must be kept until the call's work is done.
pub(crate) struct Control {
    gpu: &'static Gpu,
    slot: Option<Slot>,
}

impl Control {
    pub fn new(gpu: &'static Gpu) -> Result<Self> {
        let idle = gpu.controls.lock().pop();
        let new = || gpu.allocate_pinned(size_of::<Signals>()).map(|signals| Slot { control: None, signals });
        let mut taken = Self { gpu, slot: Some(idle.map_or_else(new, Ok)?) };
        taken.signals().failure.store(0, Ordering::SeqCst);
        taken.signals().is_cancelled.store(0, Ordering::SeqCst);
        if let Some(Slot { control: control @ None, .. }) = &mut taken.slot {
            *control = Some(gpu.upload(&[0; CONTROL_BYTES])?);
        }
        Ok(taken)
    }

    fn slot(&self) -> &Slot {
        self.slot.as_ref().expect("it is there until the drop")
    }

    pub fn signals(&self) -> &Signals {
        // SAFETY: the memory is aligned and never freed, and the card only reads and writes whole words of it.
        unsafe { &*self.slot().signals.as_ptr().cast() }
    }

    /// Where kernels find the `Control` and the `Signals`.
    pub fn addresses(&self) -> [DevicePointer; 2] {
        let Slot { control, signals } = self.slot();
        [control.as_ref().expect("`new` made it").address, signals.on_device]
    }
}

impl Drop for Control {
    fn drop(&mut self) {
        let has_failed = self.signals().failure.load(Ordering::SeqCst) != 0;
        if let Some(mut slot) = self.slot.take() {
            slot.control.take_if(|_| has_failed);
            self.gpu.controls.lock().push(slot);
        }
    }
}
