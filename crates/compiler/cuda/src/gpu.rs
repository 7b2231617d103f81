//! The card, and what a process keeps for it.
//!
//! All work goes through one stream. So memory may be handed on as soon as its last use has been queued, and waiting
//! for some work is waiting for an event recorded after it.

pub(crate) mod control;
pub(crate) mod graphs;
pub(crate) mod memory;
pub(crate) mod modules;
mod transfers;
pub(crate) mod weights;

use std::ffi::{c_char, c_int};
use std::fmt;
use std::hash::Hash;
use std::marker::PhantomData;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, OnceLock, Weak};
use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};
use rustc_hash::FxHashMap;
use tensorkiln_error::{ErrorKind, Result, unsupported};

use crate::ffi::cublas::{Cublas, Gemm, PreparedGemm};
use crate::ffi::cudnn::{Conv2d, Cudnn, PreparedConv};
use crate::ffi::driver::{self, Driver};
use crate::ffi::{Handle, call, text_at};
use crate::{Nvrtc, Search};

/// How often one who waits asks whether the call should end. For the first of these it spins.
const POLL_INTERVAL: Duration = Duration::from_millis(10);

#[derive(Clone, Debug)]
pub struct Card {
    pub name: String,
    /// 90 for 9.0.
    pub capability: u32,
    pub multiprocessors: usize,
    pub memory_bytes: usize,
    /// The newest major version of CUDA that the driver, the card and this crate all know.
    cuda_version: u32,
}

impl fmt::Display for Card {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(
            f,
            "{}, sm_{}, {:.1} GiB",
            self.name,
            self.capability,
            self.memory_bytes as f64 / f64::from(1 << 30)
        )
    }
}

/// It lasts as long as the process.
pub struct Gpu {
    card: Card,
    search: Search,
    driver: Driver,
    nvrtc: Nvrtc,
    cublas: OnceLock<Result<Cublas>>,
    cudnn: OnceLock<Result<Cudnn>>,
    context: Handle,
    stream: Handle,
    /// Graphs are recorded on a stream of their own, which nothing runs on.
    capture_stream: Handle,
    queue: Mutex<()>,
    /// How often work has been queued, and how much of that is known to be done.
    submitted: AtomicU64,
    finished: AtomicU64,
    idle_events: Mutex<Vec<Handle>>,
    pool: Mutex<memory::Pool>,
    staging: Mutex<transfers::Staging>,
    controls: Mutex<control::Idle>,
    kernels: Mutex<modules::Known>,
    weights: Mutex<weights::Known>,
}

/// The card's context is this thread's current one for as long as this lives.
pub(crate) struct Current<'a>(&'a Driver, PhantomData<*const ()>);

impl<'a> Current<'a> {
    fn new(driver: &'a Driver, context: Handle) -> Result<Self> {
        // SAFETY: the context is never released.
        unsafe { call!(driver, cuCtxPushCurrent_v2(context)) }.map(|()| Self(driver, PhantomData))
    }
}

impl Drop for Current<'_> {
    fn drop(&mut self) {
        // SAFETY: this thread pushed it.
        unsafe { (self.0.api.cuCtxPopCurrent_v2)(&mut Handle::default()) };
    }
}

/// The sole right to launch, to use the libraries, and to do what would disturb the recording of a graph.
pub(crate) struct Queue {
    gpu: &'static Gpu,
    _current: Current<'static>,
    _turn: MutexGuard<'static, ()>,
}

impl Drop for Queue {
    fn drop(&mut self) {
        self.gpu.note_work();
    }
}

impl Gpu {
    /// The first visible card, through the libraries that the environment leads to.
    pub fn get() -> Result<&'static Self> {
        static FIRST: OnceLock<Result<&'static Gpu>> = OnceLock::new();
        FIRST.get_or_init(|| Self::open(Search::from_environment())).clone()
    }

    pub fn open(search: Search) -> Result<&'static Self> {
        let driver = Driver::load(&search)?;
        let found = find_card(&driver).map_err(|error| error.with_kind(ErrorKind::Unsupported));
        let (device, card) =
            found.map_err(|error| error.context("device cuda found no GPU that it can use"))?;
        let nvrtc = Nvrtc::load(&search, card.cuda_version)?;
        let [mut context, mut stream, mut capture_stream] = [Handle::default(); 3];
        // SAFETY: these only write their handles.
        unsafe {
            call!(driver, cuDevicePrimaryCtxRetain(&mut context, device))?;
            let _current = Current::new(&driver, context)?;
            // It takes turns with the default stream, where other libraries use the arrays that they share with us.
            call!(driver, cuStreamCreate(&mut stream, driver::STREAM_DEFAULT))?;
            call!(driver, cuStreamCreate(&mut capture_stream, driver::STREAM_NON_BLOCKING))?;
        }
        Ok(Box::leak(Box::new(Self {
            card,
            search,
            driver,
            nvrtc,
            cublas: OnceLock::new(),
            cudnn: OnceLock::new(),
            context,
            stream,
            capture_stream,
            queue: Mutex::default(),
            submitted: 0.into(),
            finished: 0.into(),
            idle_events: Mutex::default(),
            pool: Mutex::default(),
            staging: Mutex::default(),
            controls: Mutex::default(),
            kernels: Mutex::default(),
            weights: Mutex::default(),
        })))
    }

    pub fn card(&self) -> &Card {
        &self.card
    }

    fn enter(&self) -> Result<Current<'_>> {
        Current::new(&self.driver, self.context)
    }

    pub(crate) fn queue(&'static self) -> Result<Queue> {
        Ok(Queue { gpu: self, _turn: self.queue.lock(), _current: self.enter()? })
    }

    /// Nothing if cuBLASLt has no kernel for it.
    pub(crate) fn prepare_gemm(&'static self, gemm: &Gemm) -> Result<Option<PreparedGemm>> {
        let _queue = self.queue()?;
        self.cublas()?.prepare(gemm)
    }

    /// Nothing if cuDNN has no kernel for it.
    pub(crate) fn prepare_conv(&'static self, conv: &Conv2d) -> Result<Option<PreparedConv>> {
        let _queue = self.queue()?;
        // cuDNN asks the loader for cuBLASLt by name, and may end the process if it is not found.
        self.cublas()?;
        let cudnn = self.cudnn.get_or_init(|| Cudnn::load(&self.search, self.card.cuda_version));
        // SAFETY: this thread has the queue.
        unsafe { cudnn.as_ref().map_err(Clone::clone)?.prepare(conv) }
    }

    fn cublas(&self) -> Result<&Cublas> {
        self.cublas
            .get_or_init(|| Cublas::load(&self.search, self.card.cuda_version))
            .as_ref()
            .map_err(Clone::clone)
    }

    /// Waits for all the work that is queued.
    pub(crate) fn wait(&self) -> Result<()> {
        // SAFETY: the event has been recorded.
        self.with_event(|event| unsafe { call!(self.driver, cuEventSynchronize(event)) })
    }

    /// As [`Self::wait`], and calls `meanwhile` now and then.
    pub(crate) fn wait_while(&self, mut meanwhile: impl FnMut()) -> Result<()> {
        self.with_event(|event| {
            let (start, mut next_poll) = (Instant::now(), POLL_INTERVAL);
            loop {
                // SAFETY: the event has been recorded.
                match unsafe { (self.driver.api.cuEventQuery)(event) } {
                    driver::NOT_READY => {}
                    status => return self.driver.check("cuEventQuery", status),
                }
                let waited = start.elapsed();
                if waited >= next_poll {
                    meanwhile();
                    next_poll = waited + POLL_INTERVAL;
                }
                if waited >= POLL_INTERVAL {
                    std::thread::sleep(POLL_INTERVAL / 100);
                }
            }
        })
    }

    /// To be called after anything is put on the stream.
    fn note_work(&self) {
        self.submitted.fetch_add(1, SeqCst);
    }

    /// Gives `wait` an event that follows all the work that is queued, unless that has been waited for already.
    fn with_event(&self, wait: impl FnOnce(Handle) -> Result<()>) -> Result<()> {
        let submitted = self.submitted.load(SeqCst);
        if self.finished.load(SeqCst) >= submitted {
            return Ok(());
        }
        let _current = self.enter()?;
        let idle = self.idle_events.lock().pop();
        let event = idle.map_or_else(|| self.new_event(), Ok)?;
        // SAFETY: no other thread has the event.
        let outcome =
            unsafe { call!(self.driver, cuEventRecord(event, self.stream)) }.and_then(|()| wait(event));
        self.idle_events.lock().push(event);
        outcome.map(|()| _ = self.finished.fetch_max(submitted, SeqCst))
    }

    /// The context must be current.
    fn new_event(&self) -> Result<Handle> {
        let mut event = Handle::default();
        // SAFETY: it only writes the handle.
        unsafe { call!(self.driver, cuEventCreate(&mut event, driver::EVENT_DISABLE_TIMING)) }.map(|()| event)
    }
}

fn find_card(driver: &Driver) -> Result<(c_int, Card)> {
    let (mut version, mut device, mut name, mut memory_bytes) = (0, 0, [0 as c_char; 256], 0);
    // SAFETY: these only write what they are given, and the name's last byte stays zero.
    unsafe {
        call!(driver, cuInit(0))?;
        call!(driver, cuDriverGetVersion(&mut version))?;
        call!(driver, cuDeviceGet(&mut device, 0))?;
        call!(driver, cuDeviceGetName(name.as_mut_ptr(), name.len() as c_int - 1, device))?;
        call!(driver, cuDeviceTotalMem_v2(&mut memory_bytes, device))?;
        let attribute = |attribute| {
            let mut value = 0;
            call!(driver, cuDeviceGetAttribute(&mut value, attribute, device)).map(|()| value as u32)
        };
        let capability =
            10 * attribute(driver::COMPUTE_CAPABILITY_MAJOR)? + attribute(driver::COMPUTE_CAPABILITY_MINOR)?;
        let (name, multiprocessors) =
            (text_at(name.as_ptr()), attribute(driver::MULTIPROCESSOR_COUNT)? as usize);
        if version < 12_000 || capability < 70 {
            let has = format!("{name} is sm_{capability}, with a driver for CUDA {}", version / 1000);
            return Err(unsupported!("{has}; sm_70 and CUDA 12 are the least"));
        }
        // CUDA 13 dropped the cards before sm_75.
        let cuda_version = if version >= 13_000 && capability >= 75 { 13 } else { 12 };
        Ok((device, Card { name, capability, multiprocessors, memory_bytes, cuda_version }))
    }
}

/// Adds to a map that keeps nothing alive, and that drops its dead entries rather than grow.
fn remember<K: Hash + Eq, V>(known: &mut FxHashMap<K, Weak<V>>, key: K, value: &Arc<V>) {
    if known.len() == known.capacity() {
        known.retain(|_, value| value.strong_count() > 0);
    }
    known.insert(key, Arc::downgrade(value));
}
