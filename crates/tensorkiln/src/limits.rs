use std::cell::RefCell;
use std::sync::Arc;
use std::time::Duration;

use tensorkiln_limits::Budget;

thread_local! {
    /// What [`Limits::apply`] leaves for the calls in its closure. Each takes it here, and passes it down explicitly.
    static APPLIED: RefCell<Budget> = RefCell::default();
}

/// Bounds on a call. One that exceeds them fails, and the model stays usable.
///
/// Give them to [`Options::limits`](crate::Options::limits) for every call of a model, or [`apply`](Self::apply)
/// them to one.
///
/// ```
/// use std::time::Duration;
/// use tensorkiln::{Limits, Model, Tensor};
///
/// # std::env::set_current_dir("../..").unwrap();
/// let model = Model::load("examples/digits/model")?;
/// let images = Tensor::new(&[1, 8, 8], vec![0.0f32; 64])?;
///
/// let limits = Limits::new().timeout(Duration::from_secs(60)).max_memory(1 << 30);
/// let outputs = limits.apply(|| model.default_signature()?.call([("images", images)]))?;
/// # Ok::<(), tensorkiln::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Limits(pub(crate) tensorkiln_limits::Limits);

impl Limits {
    /// No limits.
    pub fn new() -> Self {
        Self::default()
    }

    /// Ends a call with [`ErrorKind::Timeout`](crate::ErrorKind::Timeout) once it has run for this long, compiling
    /// included. A long product, convolution or loop stops between its blocks.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.0.timeout = Some(timeout);
        self
    }

    /// Ends a call with [`ErrorKind::ResourceExhausted`](crate::ErrorKind::ResourceExhausted) rather than let it
    /// hold more bytes than this in tensors, working memory and weights that it packs. Its inputs and the model's
    /// mapped files do not count.
    pub fn max_memory(mut self, bytes: usize) -> Self {
        self.0.max_memory = Some(bytes);
        self
    }

    /// Ends a call with [`ErrorKind::Interrupted`](crate::ErrorKind::Interrupted) once this returns true. The
    /// calling thread asks about 20 times a second, and the function must not use the model.
    pub fn interrupt_when(mut self, is_interrupted: impl Fn() -> bool + Send + Sync + 'static) -> Self {
        self.0.supervisor = Some(Arc::new(is_interrupted));
        self
    }

    /// Runs `work`, and bounds the loading, calling and waiting on channels that it does on this thread, all
    /// together. The model's own limits hold as well.
    pub fn apply<T>(&self, work: impl FnOnce() -> T) -> T {
        struct Restore(Budget);
        impl Drop for Restore {
            fn drop(&mut self) {
                APPLIED.set(std::mem::take(&mut self.0));
            }
        }
        let _outer = Restore(APPLIED.replace(applied().within(&self.0)));
        work()
    }
}

/// The budget that [`Limits::apply`] has left for this thread.
#[inline]
pub(crate) fn applied() -> Budget {
    APPLIED.with_borrow(Budget::clone)
}
