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
use tensorkiln_error::{ensure, internal};
use tensorkiln_tensor::Tensor;
use tensorkiln_tensor::limits::Limits;
use tokio::sync::oneshot;

use crate::call::{Call, Function, Outputs};
use crate::config::Batching;
use crate::metrics::METRICS;
use crate::status::{Result, status};
use crate::{Flags, batch};

pub struct Scheduler {
    /// None is empty. The first has waited longest for a turn.
    queues: Mutex<VecDeque<Queue>>,
    has_work: Condvar,
    batching: Option<Batching>,
    max_queued: usize,
    max_memory: Option<usize>,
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
    reply: oneshot::Sender<tensorkiln_error::Result<Outputs>>,
}

impl Scheduler {
    pub fn new(batching: Option<Batching>, flags: &Flags) -> Self {
        let (max_queued, max_memory) = (flags.max_queued_requests.get(), flags.max_call_memory_bytes);
        Self { queues: Mutex::default(), has_work: Condvar::new(), batching, max_queued, max_memory }
    }

    /// Dropping the future takes the call back, or interrupts it.
    pub async fn run(&self, call: Call) -> Result<Outputs> {
        let mut rows = 0;
        if let Some(Batching { max_request_rows: limit, .. }) = self.batching {
            rows = batch::rows(&call).unwrap_or(0);
            ensure!(rows <= limit, "Task size {rows} is larger than maximum input batch size {limit}");
        }
        let (client, (reply, outputs)) = (Arc::new(()), oneshot::channel());
        self.enqueue(Job { call, rows, arrived: Instant::now(), client: Arc::downgrade(&client), reply })?;
        self.has_work.notify_one();
        Ok(outputs.await.map_err(|_| internal!("the call panicked"))??)
    }

    pub fn waiting(&self) -> usize {
        self.queues.lock().iter().map(|queue| queue.jobs.len()).sum()
    }

    fn enqueue(&self, job: Job) -> Result<()> {
        let mut queues = self.queues.lock();
        if self.check_room(&queues, &job).is_err() {
            queues.retain_mut(Queue::drop_abandoned);
            self.check_room(&queues, &job)?;
        }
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
        let limit = match &self.batching {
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
        let (max_rows, timeout) = self
            .batching
            .as_ref()
            .map_or((0, Duration::ZERO), |batching| (batching.max_batch_rows, batching.timeout));
        let time_left = |queue: &Queue| match (1..max_rows).contains(&queue.rows) {
            true => timeout.saturating_sub(queue.jobs[0].arrived.elapsed()),
            false => Duration::ZERO,
        };
        let mut queues = self.queues.lock();
        loop {
            match queues.iter().map(time_left).enumerate().min_by_key(|&(_, left)| left) {
                None => self.has_work.wait(&mut queues),
                Some((_, left)) if !left.is_zero() => _ = self.has_work.wait_for(&mut queues, left),
                Some((position, _)) => {
                    let mut queue = queues.remove(position).expect("it was just seen");
                    let jobs = queue.take(max_rows);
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
        if jobs.len() > 1
            && let Some(parts) = self.run_joined(&jobs)
        {
            for (Job { call, reply, .. }, tensors) in zip(jobs, parts) {
                _ = reply.send(Ok(Outputs { function: call.function, tensors }));
            }
            return;
        }
        // Whatever failed the batch now fails alone. Batches have no effects, so running them again is harmless.
        for job in jobs.into_iter().filter(Job::is_wanted) {
            let Call { function, inputs } = job.call;
            let tensors = self.call(&function, job.rows, inputs, vec![job.client]);
            _ = job.reply.send(tensors.map(|tensors| Outputs { function, tensors }));
        }
    }

    fn run_joined(&self, jobs: &[Job]) -> Option<Vec<Vec<Tensor>>> {
        let rows = jobs.iter().map(|job| job.rows);
        let size = batch::padded_size(rows.clone().sum(), &self.batching.as_ref()?.allowed_sizes);
        let inputs = batch::join(&jobs.iter().map(|job| &job.call).collect_vec(), size).ok()?;
        let clients = jobs.iter().map(|job| job.client.clone()).collect();
        batch::split(&self.call(&jobs[0].call.function, size, inputs, clients).ok()?, size, rows)
    }

    /// Runs for as long as any of the clients waits.
    fn call(
        &self,
        function: &Function,
        rows: usize,
        inputs: Vec<Tensor>,
        clients: Vec<Weak<()>>,
    ) -> tensorkiln_error::Result<Vec<Tensor>> {
        let all_gone = Arc::new(move || clients.iter().all(|client| client.strong_count() == 0));
        let limits = Limits { timeout: None, max_memory: self.max_memory, is_interrupted: Some(all_gone) };
        let start = Instant::now();
        let outputs = function.run(inputs, &limits);
        METRICS.call_ended(&function.version.name, rows, start.elapsed());
        outputs
    }
}

impl Job {
    fn is_wanted(&self) -> bool {
        self.client.strong_count() > 0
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

    /// The first job, and those after it that fit in its batch.
    fn take(&mut self, max_rows: usize) -> Vec<Job> {
        let mut rows = 0;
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
