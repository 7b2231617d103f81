//! The queues of calls, and the threads that run them.
//!
//! Calls of one kind share a queue, and the queues take turns, so a busy model does not starve the others.

use std::collections::VecDeque;
use std::iter::zip;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use itertools::Itertools;
use parking_lot::{Condvar, Mutex};
use tensorkiln::unstable::calls::Scope;
use tensorkiln::unstable::errors::{ensure, internal};
use tensorkiln::{Limits, Tensor};
use tokio::sync::oneshot;

use crate::backlog::{Backlog, Share};
use crate::batch::Batch;
use crate::call::{Call, Function, Outputs};
use crate::config::Batching;
use crate::memory::Budget;
use crate::metrics::METRICS;
use crate::status::{Result, status};
use crate::{Flags, batch};

pub struct Scheduler {
    /// None is empty. The first has waited longest for a turn.
    queues: Mutex<VecDeque<Queue>>,
    has_work: Condvar,
    max_queued: usize,
    max_call_memory: usize,
    /// The bound on all calls together.
    all_calls: Scope,
    backlog: Arc<Backlog>,
}

#[derive(Default)]
struct Queue {
    jobs: VecDeque<Job>,
    rows: usize,
}

struct Job {
    call: Call,
    /// Zero if the call runs alone.
    rows: usize,
    arrived: Instant,
    /// Dangles once the client has gone, or its time is up.
    client: Weak<()>,
    share: Arc<Share>,
    reply: oneshot::Sender<Result<Outputs>>,
}

/// Takes a job out of its queue if it is dropped while it has the job's client.
struct Ticket<'a> {
    scheduler: &'a Scheduler,
    client: Option<Arc<()>>,
}

impl Drop for Ticket<'_> {
    fn drop(&mut self) {
        if self.client.take().is_some() {
            self.scheduler.queues.lock().retain_mut(Queue::drop_abandoned);
        }
    }
}

impl Scheduler {
    pub fn new(flags: &Flags, budget: &Budget, backlog: Arc<Backlog>) -> Self {
        Self {
            queues: Mutex::default(),
            has_work: Condvar::new(),
            max_queued: flags.max_queued_requests.get(),
            max_call_memory: budget.one_call,
            all_calls: budget.scope_of_all_calls(),
            backlog,
        }
    }

    /// Dropping the future takes the call back, or interrupts it.
    pub async fn run(&self, call: Call, share: &Arc<Share>) -> Result<Outputs> {
        let rows = batch::rows(&call).unwrap_or(0);
        if let Some(Batching { max_request_rows: limit, .. }) = call.function.signature().batching {
            ensure!(rows <= limit, "Task size {rows} is larger than maximum input batch size {limit}");
        }
        share.grow_to(call.size())?;
        let (client, share, (reply, outputs)) = (Arc::new(()), share.clone(), oneshot::channel());
        self.enqueue(Job {
            call,
            rows,
            arrived: Instant::now(),
            client: Arc::downgrade(&client),
            share,
            reply,
        })?;
        let mut ticket = Ticket { scheduler: self, client: Some(client) };
        // Waking a worker costs more than a small call. The requests that are ready are read first, and share it.
        tokio::task::yield_now().await;
        if !self.queues.lock().is_empty() {
            self.has_work.notify_one();
        }
        let outputs = outputs.await;
        ticket.client = None;
        outputs.map_err(|_| internal!("the call panicked"))?
    }

    pub fn waiting(&self) -> usize {
        self.queues.lock().iter().map(|queue| queue.jobs.len()).sum()
    }

    fn enqueue(&self, job: Job) -> Result<()> {
        let mut queues = self.queues.lock();
        self.check_room(&queues, &job)?;
        let queue = match queues.iter().position(|queue| queue.takes(&job)) {
            Some(position) => &mut queues[position],
            None => queues.push_back_mut(Queue::default()),
        };
        queue.rows += job.rows;
        queue.jobs.push_back(job);
        Ok(())
    }

    fn check_room(&self, queues: &VecDeque<Queue>, job: &Job) -> Result<()> {
        let version = &job.call.function.version;
        let own = queues.iter().filter(|queue| Arc::ptr_eq(&queue.jobs[0].call.function.version, version));
        let (jobs, rows) =
            own.fold((0, 0), |(jobs, rows), queue| (jobs + queue.jobs.len(), rows + queue.rows));
        let limit = match job.batching() {
            _ if jobs >= self.max_queued => "--max_queued_requests",
            Some(batching) if rows + job.rows > batching.max_queued_rows => "max_enqueued_batches",
            _ => return Ok(()),
        };
        Err(status!(
            Unavailable,
            "the queue of model {} is full, with {jobs} waiting ({limit})",
            version.name
        ))
    }

    /// The life of a worker thread.
    pub fn work(&self) -> ! {
        loop {
            let jobs = self.next_batch();
            // A panic drops the jobs, which their clients hear of.
            _ = catch_unwind(AssertUnwindSafe(|| self.run_batch(jobs)));
        }
    }

    fn next_batch(&self) -> Vec<Job> {
        let mut queues = self.queues.lock();
        loop {
            match queues.iter().map(Queue::time_left).enumerate().min_by_key(|&(_, left)| left) {
                None => self.has_work.wait(&mut queues),
                Some((_, left)) if !left.is_zero() => _ = self.has_work.wait_for(&mut queues, left),
                Some((position, _)) => {
                    let mut queue = queues.remove(position).expect("it was just seen");
                    let jobs = queue.take();
                    if !queue.jobs.is_empty() {
                        queues.push_back(queue);
                    }
                    if !queues.is_empty() {
                        self.has_work.notify_one();
                    }
                    return jobs;
                }
            }
        }
    }

    fn run_batch(&self, mut jobs: Vec<Job>) {
        jobs.retain(Job::is_wanted);
        jobs.iter()
            .filter(|job| job.rows > 0)
            .for_each(|job| METRICS.left_batch_queue(job.arrived.elapsed()));
        if let [first, _, ..] = &jobs[..]
            && let Some(batching) = first.batching()
            && let size = batch::padded_size(jobs.iter().map(|job| job.rows).sum(), &batching.allowed_sizes)
            && let Some(Ok(parts)) = self.run_joined(&jobs, size)
        {
            zip(jobs, parts).for_each(|(job, tensors)| job.finish(Ok(tensors)));
            return;
        }
        // Whatever failed the batch now fails alone. Batches have no effects, so running them again is harmless.
        for mut job in jobs.into_iter().filter(Job::is_wanted) {
            let tensors = job.share.check_room().and_then(|()| Ok(self.run_alone(&mut job)?));
            job.finish(tensors);
        }
    }

    fn run_alone(&self, job: &mut Job) -> tensorkiln::Result<Vec<Tensor>> {
        let padded =
            batch::padded_alone(&job.call).and_then(|size| self.run_joined(std::slice::from_ref(job), size));
        let padded_error = match padded {
            Some(Ok(mut parts)) => return Ok(parts.remove(0)),
            other => other.and_then(Result::err),
        };
        let (inputs, limits) = (std::mem::take(&mut job.call.inputs), self.limits([&*job]));
        // If the model takes only the padded size, the first error is the one that says what is wrong with the request.
        self.call(&job.call.function, job.rows, inputs, &limits)
            .map_err(|error| padded_error.unwrap_or(error))
    }

    /// The outputs of each job, from one call of `size` rows. Absent if there is no room, or they cannot be trusted.
    fn run_joined(&self, jobs: &[Job], size: usize) -> Option<tensorkiln::Result<Vec<Vec<Tensor>>>> {
        let batch = Batch::new(jobs.iter().map(|job| &job.call).collect(), size)?;
        let (function, limits, room) = (&jobs[0].call.function, self.limits(jobs), self.backlog.share());
        room.grow(batch.input_bytes()).ok()?;
        let parts = match self.call(function, size, batch.join().ok()?, &limits) {
            Ok(outputs) => batch.split(&outputs)?,
            Err(error) => return Some(Err(error)),
        };
        let run = |inputs| function.prepared.call(inputs, self.all_calls.clone().within(&limits));
        batch.passes_trial(&parts, run).then_some(Ok(parts))
    }

    /// A call runs for as long as any of its clients waits.
    fn limits<'a>(&self, jobs: impl IntoIterator<Item = &'a Job>) -> Limits {
        let clients = jobs.into_iter().map(|job| job.client.clone()).collect_vec();
        let all_gone = move || clients.iter().all(|client| client.strong_count() == 0);
        Limits::new().max_memory(self.max_call_memory).interrupt_when(all_gone)
    }

    fn call(
        &self,
        function: &Function,
        rows: usize,
        inputs: Vec<Tensor>,
        limits: &Limits,
    ) -> tensorkiln::Result<Vec<Tensor>> {
        let start = Instant::now();
        let outputs = function.prepared.call(inputs, self.all_calls.clone().within(limits));
        METRICS.call_ended(&function.version.name, function.api, rows, start.elapsed());
        outputs
    }
}

impl Job {
    fn batching(&self) -> Option<&Batching> {
        self.call.function.signature().batching.as_ref()
    }

    fn is_wanted(&self) -> bool {
        self.client.strong_count() > 0
    }

    /// The outputs are counted here, so that the next job sees them.
    fn finish(self, tensors: Result<Vec<Tensor>>) {
        let Self { call: Call { function, inputs }, share, reply, .. } = self;
        drop(inputs);
        let outputs = tensors.and_then(|tensors| {
            let outputs = Outputs { function, tensors };
            let bytes = outputs.peak_bytes();
            share.check_size("the answer", bytes)?;
            share.set(bytes);
            Ok(outputs)
        });
        drop(share);
        _ = reply.send(outputs);
    }
}

impl Queue {
    fn takes(&self, job: &Job) -> bool {
        let first = &self.jobs[0];
        first.call.function == job.call.function
            && match (first.rows, job.rows) {
                (0, 0) => true,
                (0, _) | (_, 0) => false,
                _ => batch::can_join(&first.call, &job.call),
            }
    }

    /// How much longer it waits for its batch to fill.
    fn time_left(&self) -> Duration {
        let first = &self.jobs[0];
        let unfilled = first.batching().filter(|batching| (1..batching.max_batch_rows).contains(&self.rows));
        unfilled.map_or(Duration::ZERO, |batching| batching.timeout.saturating_sub(first.arrived.elapsed()))
    }

    /// The first job, and those after it that fit in its batch.
    fn take(&mut self) -> Vec<Job> {
        let (max_rows, mut rows) = (self.jobs[0].batching().map_or(0, |batching| batching.max_batch_rows), 0);
        let fitting = self.jobs.iter().take_while(|job| {
            rows += job.rows;
            job.rows > 0 && rows <= max_rows
        });
        let count = fitting.count().max(1);
        self.jobs.drain(..count).inspect(|job| self.rows -= job.rows).collect()
    }

    /// Returns whether any job is left.
    fn drop_abandoned(&mut self) -> bool {
        self.jobs.retain(Job::is_wanted);
        self.rows = self.jobs.iter().map(|job| job.rows).sum();
        !self.jobs.is_empty()
    }
}
