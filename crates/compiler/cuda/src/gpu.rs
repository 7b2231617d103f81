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

use std::fmt;
use std::hash::Hash;
use std::marker::PhantomData;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, OnceLock, Weak};
use std::time::{Duration, Instant};

use cudarc::driver::result::stream::StreamKind;
use cudarc::driver::result::{self as driver, DriverError, device, event};
use cudarc::driver::sys::{self, CUcontext, CUdevice, CUdevice_attribute, CUevent, CUresult};
use parking_lot::{Mutex, MutexGuard};
use rustc_hash::FxHashMap;
use tensorkiln_error::{ErrorKind, Result, unsupported};

use crate::ffi::cublas::{Cublas, Gemm, PreparedGemm};
use crate::ffi::cudnn::{self, Conv2d, Cudnn, PreparedConv};
use crate::ffi::{Handle, Stream, failed, output};
use crate::{Nvrtc, Search};

/// How often one who waits asks whether the call should end. For the first of these it spins.
const POLL_INTERVAL: Duration = Duration::from_millis(10);

/// The process that started the driver, or zero.
static OWNER: AtomicU32 = AtomicU32::new(0);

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
    nvrtc: Nvrtc,
    /// An error if a library is missing, and nothing if it does not start.
    cublas: OnceLock<Result<Option<Cublas>>>,
    cudnn: OnceLock<Result<Option<Cudnn>>>,
    context: Handle<CUcontext>,
    stream: Stream,
    /// Graphs are recorded on a stream of their own, which nothing runs on.
    capture_stream: Stream,
    queue: Mutex<()>,
    /// How often work has been queued, and how much of that is known to be done.
    submitted: AtomicU64,
    finished: AtomicU64,
    idle_events: Mutex<Vec<Handle<CUevent>>>,
    pool: Mutex<memory::Pool>,
    staging: Mutex<transfers::Staging>,
    controls: Mutex<control::Idle>,
    kernels: Mutex<modules::Known>,
    weights: Mutex<weights::Known>,
}

/// The card's context is this thread's current one for as long as this lives.
pub(crate) struct Current(PhantomData<*const ()>);

impl Current {
    fn new(context: Handle<CUcontext>) -> Result<Self> {
        // SAFETY: the context is never released.
        unsafe { sys::cuCtxPushCurrent_v2(context.0) }.result().map_err(failed("entering the context"))?;
        Ok(Self(PhantomData))
    }
}

impl Drop for Current {
    fn drop(&mut self) {
        // SAFETY: this thread pushed it.
        _ = unsafe { sys::cuCtxPopCurrent_v2(&mut std::ptr::null_mut()) };
    }
}

/// The sole right to launch, to use the libraries, and to do what would disturb the recording of a graph.
pub(crate) struct Queue {
    gpu: &'static Gpu,
    _current: Current,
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
        refuse_forked_child()?;
        static FIRST: OnceLock<Result<&'static Gpu>> = OnceLock::new();
        FIRST.get_or_init(|| Self::open(Search::from_environment())).clone()
    }

    pub fn open(search: Search) -> Result<&'static Self> {
        search.load_driver()?;
        OWNER.store(std::process::id(), SeqCst);
        let found = find_card().map_err(|error| error.with_kind(ErrorKind::Unsupported));
        let (device, card) =
            found.map_err(|error| error.context("device cuda found no GPU that it can use"))?;
        let nvrtc = Nvrtc::load(&search, card.cuda_version)?;
        // SAFETY: the driver gave the device.
        let context = unsafe { driver::primary_ctx::retain(device) }.map_err(failed("making a context"))?;
        let (context, _current) = (Handle(context), Current::new(Handle(context))?);
        let new_stream = |kind| driver::stream::create(kind).map(Handle).map_err(failed("making a stream"));
        // The first takes turns with the default stream, where other libraries use the arrays that they share with us.
        let (stream, capture_stream) =
            (new_stream(StreamKind::Default)?, new_stream(StreamKind::NonBlocking)?);
        Ok(Box::leak(Box::new(Self {
            card,
            search,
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

    fn enter(&self) -> Result<Current> {
        refuse_forked_child()?;
        Current::new(self.context)
    }

    pub(crate) fn queue(&'static self) -> Result<Queue> {
        Ok(Queue { gpu: self, _current: self.enter()?, _turn: self.queue.lock() })
    }

    /// Nothing if cuBLASLt will not do it.
    pub(crate) fn prepare_gemm(&'static self, gemm: &Gemm) -> Result<Option<PreparedGemm>> {
        let _queue = self.queue()?;
        let Some(cublas) = self.cublas()? else { return Ok(None) };
        let prepared = cublas.prepare(gemm);
        Ok(prepared.inspect_err(|why| tracing::debug!("cuBLASLt has no kernel for {gemm:?}: {why}")).ok())
    }

    /// Nothing if cuDNN will not do it.
    pub(crate) fn prepare_conv(&'static self, conv: &Conv2d) -> Result<Option<PreparedConv>> {
        if self.card.capability < cudnn::LEAST_CAPABILITY {
            return Ok(None);
        }
        let _queue = self.queue()?;
        let loaded = self.cudnn.get_or_init(|| Cudnn::load(&self.search, self.card.cuda_version));
        let Some(cudnn) = loaded.as_ref().map_err(Clone::clone)? else { return Ok(None) };
        // SAFETY: this thread has the queue.
        let prepared = unsafe { cudnn.prepare(conv) };
        Ok(prepared.inspect_err(|why| tracing::debug!("cuDNN has no kernel for {conv:?}: {why}")).ok())
    }

    fn cublas(&self) -> Result<&Option<Cublas>> {
        let loaded = self.cublas.get_or_init(|| Cublas::load(&self.search, self.card.cuda_version));
        loaded.as_ref().map_err(Clone::clone)
    }

    /// Waits for all the work that is queued.
    pub(crate) fn wait(&self) -> Result<()> {
        // SAFETY: the event has been recorded.
        self.with_event(|event| unsafe { event::synchronize(event) })
    }

    /// As [`Self::wait`], and calls `meanwhile` now and then.
    pub(crate) fn wait_while(&self, mut meanwhile: impl FnMut()) -> Result<()> {
        self.with_event(|event| {
            let (start, mut next_poll) = (Instant::now(), POLL_INTERVAL);
            loop {
                // SAFETY: the event has been recorded.
                match unsafe { event::query(event) } {
                    Err(DriverError(CUresult::CUDA_ERROR_NOT_READY)) => {}
                    outcome => return outcome,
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
    fn with_event(&self, wait: impl FnOnce(CUevent) -> Result<(), DriverError>) -> Result<()> {
        let submitted = self.submitted.load(SeqCst);
        if self.finished.load(SeqCst) >= submitted {
            return Ok(());
        }
        let _current = self.enter()?;
        let idle = self.idle_events.lock().pop();
        let event = idle.map_or_else(new_event, Ok)?;
        // SAFETY: no other thread has the event.
        let outcome = unsafe { event::record(event.0, self.stream.0) }.and_then(|()| wait(event.0));
        self.idle_events.lock().push(event);
        outcome
            .map(|()| _ = self.finished.fetch_max(submitted, SeqCst))
            .map_err(failed("waiting for the card"))
    }
}

/// NVIDIA's driver does not survive a fork, and says only that it is not initialised.
fn refuse_forked_child() -> Result<()> {
    match OWNER.load(SeqCst) {
        owner if owner == 0 || owner == std::process::id() => Ok(()),
        _ => Err(unsupported!(
            "a forked process cannot use the GPU once its parent has used it or listed the devices; \
             start the process with `spawn` or `forkserver`, or fork earlier"
        )),
    }
}

/// The context must be current.
fn new_event() -> Result<Handle<CUevent>> {
    event::create(sys::CUevent_flags::CU_EVENT_DISABLE_TIMING).map(Handle).map_err(failed("making an event"))
}

/// It asks only what drivers of any age can answer. One that passes has all the functions that this crate calls.
fn find_card() -> Result<(CUdevice, Card)> {
    let failed = failed("asking the driver");
    let device = driver::init().and_then(|()| device::get(0)).map_err(&failed)?;
    let name = device::get_name(device).map_err(&failed)?;
    // SAFETY: it only writes the version.
    let version = unsafe { output(|it| sys::cuDriverGetVersion(it).result()) }.map_err(&failed)?;
    // SAFETY: the driver gave the device.
    let attribute = |attribute| unsafe { device::get_attribute(device, attribute) }.map_err(&failed);
    let capability = (10 * attribute(CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?
        + attribute(CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?)
        as u32;
    if version < 12_000 || capability < 70 {
        let has = format!("{name} is sm_{capability}, with a driver for CUDA {}", version / 1000);
        return Err(unsupported!("{has}; sm_70 and CUDA 12 are the least"));
    }
    let multiprocessors = attribute(CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)? as usize;
    // SAFETY: the driver gave the device.
    let memory_bytes = unsafe { device::total_mem(device) }.map_err(&failed)?;
    // CUDA 13 dropped the cards before sm_75.
    let cuda_version = if version >= 13_000 && capability >= 75 { 13 } else { 12 };
    Ok((device, Card { name, capability, multiprocessors, memory_bytes, cuda_version }))
}

/// Adds to a map that keeps nothing alive, and that drops its dead entries rather than grow.
fn remember<K: Hash + Eq, V>(known: &mut FxHashMap<K, Weak<V>>, key: K, value: &Arc<V>) {
    if known.len() == known.capacity() {
        known.retain(|_, value| value.strong_count() > 0);
    }
    known.insert(key, Arc::downgrade(value));
}
