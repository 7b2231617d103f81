//! Keeping a forked child from waiting for ever on a lock whose holder was left behind in the parent.
//!
//! Before a fork a gate closes. Work that begins waits there, and so does a call that reaches a point where it holds no
//! lock. The fork goes ahead when nothing else is under way, or when its patience ends. What was still under way then is
//! lost in the child, which is refused the models concerned.
//!
//! Waiting is done by sleeping, since a lock or a condition variable of the gate's own could be held at the fork too.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::thread;
use std::time::{Duration, Instant};

use pyo3::prelude::*;
use pyo3::types::IntoPyDict;

use crate::{errors, interrupt, to_python};

/// How long a fork waits. Compiling ends well within it, but a loop that updates a variable need not.
const PATIENCE: Duration = Duration::from_secs(5);

/// The gate is closed while any thread is about to fork.
static FORKS: AtomicUsize = AtomicUsize::new(0);

/// Locked only with the GIL, which a fork needs too.
static ACTIVITIES: Mutex<Vec<Weak<Activity>>> = Mutex::new(Vec::new());

/// The work on one thing that has locks, such as a model.
#[derive(Default)]
pub struct Activity {
    /// How many threads may be holding them.
    busy: AtomicUsize,
    is_lost: AtomicBool,
}

impl Activity {
    pub fn new(_: Python) -> Arc<Self> {
        let (activity, mut all) = (Arc::default(), ACTIVITIES.lock().unwrap_or_else(PoisonError::into_inner));
        all.retain(|known| known.strong_count() > 0);
        all.push(Arc::downgrade(&activity));
        activity
    }

    /// Whether this process was forked in the middle of it.
    #[inline]
    pub fn is_lost(&self) -> bool {
        self.is_lost.load(Relaxed)
    }

    /// Runs `work` without the GIL, and keeps forks waiting until it ends.
    #[inline]
    pub fn run<T: Send>(&self, py: Python, work: impl FnOnce() -> T + Send) -> T {
        struct Busy<'a>(&'a AtomicUsize);

        impl Drop for Busy<'_> {
            #[inline]
            fn drop(&mut self) {
                self.0.fetch_sub(1, SeqCst);
            }
        }

        if !is_open() {
            wait_at_gate(py);
        }
        self.busy.fetch_add(1, SeqCst);
        let busy = Busy(&self.busy);
        py.detach(move || {
            let _busy = busy;
            work()
        })
    }

    /// Lets a fork go ahead, if one is waiting. For work that is being run, and holds no lock just now.
    pub fn make_way(&self) {
        if !is_open() {
            self.busy.fetch_sub(1, SeqCst);
            let resume = || _ = self.busy.fetch_add(1, SeqCst);
            // No fork is left to wait for once the interpreter shuts down.
            Python::try_attach(|py| {
                wait_at_gate(py);
                resume();
            })
            .unwrap_or_else(resume);
        }
    }

    /// A signal handler may fork in the middle of a call, and that call goes on in the child.
    fn is_busy_elsewhere(&self) -> bool {
        self.busy.load(SeqCst) > usize::from(interrupt::is_in_handler_of(self))
    }
}

#[inline]
fn is_open() -> bool {
    FORKS.load(SeqCst) == 0
}

/// Returns with the GIL, so that no fork comes between the last look at the gate and the caller's next step.
#[cold]
fn wait_at_gate(py: Python) {
    // Another hook of the fork may be waiting for something that this thread has, such as `logging`'s lock.
    let deadline = Instant::now() + 2 * PATIENCE;
    while !is_open() && Instant::now() < deadline {
        py.detach(|| sleep_until(deadline, is_open));
    }
}

fn sleep_until(deadline: Instant, is_done: impl Fn() -> bool) {
    while !is_done() && Instant::now() < deadline {
        thread::sleep(Duration::from_micros(200));
    }
}

fn activities(_: Python) -> Vec<Arc<Activity>> {
    ACTIVITIES.lock().unwrap_or_else(PoisonError::into_inner).iter().filter_map(Weak::upgrade).collect()
}

pub fn register(py: Python) -> PyResult<()> {
    // PyO3 makes these on first use, under a lock that it holds while it waits for the GIL.
    errors::import_types(py);
    py.get_type::<to_python::Memory>();
    let hooks = [
        ("before", wrap_pyfunction!(before, py)?),
        ("after_in_parent", wrap_pyfunction!(after_in_parent, py)?),
        ("after_in_child", wrap_pyfunction!(after_in_child, py)?),
    ];
    if cfg!(unix) {
        py.import("os")?.call_method("register_at_fork", (), Some(&hooks.into_py_dict(py)?))?;
    }
    Ok(())
}

#[pyfunction]
fn before(py: Python) {
    FORKS.fetch_add(1, SeqCst);
    let (all, deadline) = (activities(py), Instant::now() + PATIENCE);
    let is_quiet = || all.iter().all(|activity| activity.is_lost() || !activity.is_busy_elsewhere());
    if !is_quiet() {
        py.detach(|| sleep_until(deadline, is_quiet));
    }
}

#[pyfunction]
fn after_in_parent() {
    // The hooks may have been registered after this fork's first ones ran.
    _ = FORKS.fetch_update(SeqCst, SeqCst, |forks| forks.checked_sub(1));
}

#[pyfunction]
fn after_in_child(py: Python) {
    for activity in activities(py).iter().filter(|activity| activity.is_busy_elsewhere()) {
        activity.is_lost.store(true, Relaxed);
    }
    FORKS.store(0, SeqCst);
    interrupt::forget_main_thread();
}
