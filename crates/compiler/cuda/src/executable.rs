//! A loaded program, and one call of it.

use std::cell::Cell;
use std::iter::zip;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use itertools::Itertools;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use tensorkiln_device::{Device, DeviceTensor, Executable, ShapedBuffer};
use tensorkiln_error::{Result, internal};
use tensorkiln_hlo::{Context, Op};
use tensorkiln_tensor::{DType, Shape, Tensor};

use crate::address::{Address, Dense, Space};
use crate::ffi::{DevicePointer, Stream};
use crate::gpu::control::Control;
use crate::gpu::graphs::Replays;
use crate::gpu::modules::LoadedKernel;
use crate::gpu::weights::Weight;
use crate::gpu::{Gpu, Queue};
use crate::plan::{Callee, HostOp, Launch, Plan, Prepared, StandIn, Step};
use crate::{CudaDevice, address_of};

pub(crate) struct CudaExecutable {
    device: Arc<dyn Device>,
    gpu: &'static Gpu,
    /// For each list of launches. The graphs are dropped before the kernels in them.
    replays: Mutex<FxHashMap<usize, Replays>>,
    plan: Plan,
    kernels: Vec<Arc<LoadedKernel>>,
    weights: Vec<Arc<Weight>>,
}

impl CudaExecutable {
    pub fn new(device: Arc<CudaDevice>, plan: Plan) -> Result<Self> {
        let gpu = device.gpu;
        let (kernels, weights) = std::thread::scope(|scope| {
            let compiling = scope.spawn(|| gpu.kernels(&plan.kernels));
            let weights: Result<Vec<_>> = plan.constants.iter().map(|tensor| gpu.weight(tensor)).collect();
            (compiling.join().map_err(|_| internal!("loading the kernels panicked")), weights)
        });
        Ok(Self { device, gpu, kernels: kernels??, weights: weights?, plan, replays: Mutex::default() })
    }
}

impl Executable for CudaExecutable {
    fn home(&self) -> Option<&Arc<dyn Device>> {
        Some(&self.device)
    }

    fn run(&self, arguments: &mut ShapedBuffer, context: &Context) -> Result<ShapedBuffer> {
        let (plan, gpu) = (&self.plan, self.gpu);
        context.poll()?;
        // Whatever can run out of memory comes before the first launch.
        plan.interface.accept(arguments, context.budget)?;
        let allocate = |shape| DeviceTensor::new(&self.device, shape, |memory| memory.allocate(shape));
        let outputs: ShapedBuffer = plan.interface.outputs.iter().map(allocate).try_collect()?;
        let arena = gpu.allocate(plan.arena_bytes)?;
        let control = plan.is_controlled.then(|| Control::new(gpu)).transpose()?;

        let mut bases: Vec<_> = arguments.arrays().chain(outputs.arrays()).map(address_of).try_collect()?;
        bases.push(arena.address);
        bases.extend(control.as_ref().map_or([0; 2], Control::addresses));
        bases.push(gpu.memory_generation());
        let call = Call { executable: self, bases, control, context };
        let outcome = call.run(&plan.steps);
        // Even after an error, since the card must be done with the control before another call gets it.
        let settled = call.settle();
        outcome.and(settled).and_then(|()| plan.interface.deliver(arguments, outputs))
    }
}

struct Call<'a> {
    executable: &'a CudaExecutable,
    /// The arguments, the outputs, the arena, the control, the signals, and the generation in which all these hold.
    /// They are all that differs between calls.
    bases: Vec<DevicePointer>,
    control: Option<Control>,
    context: &'a Context<'a>,
}

impl Call<'_> {
    fn pointer(&self, Address { space, offset }: Address) -> DevicePointer {
        let plan = &self.executable.plan;
        let [arena, control, signals, _] = *self.bases.last_chunk().expect("the bases end with these");
        let base = match space {
            Space::Argument(index) => self.bases[index],
            Space::Output(index) => self.bases[plan.interface.parameters.len() + index],
            Space::Constant(number) => self.executable.weights[number].block.address,
            Space::Arena => arena,
            Space::Report => arena + plan.report_offset as u64,
            Space::Control => control,
            Space::Signals => signals,
            Space::Band(_) => unreachable!("a band is in a block's shared memory"),
        };
        base + offset as u64
    }

    fn run(&self, steps: &[Step]) -> Result<()> {
        for step in steps {
            match step {
                Step::Launches(number, launches) => self.launch_all(*number, launches)?,
                Step::Wait => self.settle()?,
                Step::OnHost(op) => self.run_on_host(op)?,
                Step::While { condition, verdict, body } => loop {
                    self.run(condition)?;
                    if !self.read_if_well(verdict)?.to_scalar::<bool>()? {
                        break;
                    }
                    self.run(body)?;
                    self.context.poll()?;
                },
                Step::Case { index, branches } => {
                    let index = self.read_if_well(index)?.to_scalar::<i32>()? as usize;
                    self.run(&branches[index.min(branches.len() - 1)])?;
                }
            }
        }
        Ok(())
    }

    fn launch_all(&self, number: usize, launches: &[Launch]) -> Result<()> {
        let CudaExecutable { gpu, kernels, replays, .. } = self.executable;
        let refusal = Cell::new(None);
        let launch_from = |first: usize, queue: &Queue, stream| {
            refusal.set(None);
            zip(first.., &launches[first..]).try_for_each(|(position, launch)| {
                let stand_in = unused_stand_in(launch);
                let launched = self.launch(queue, launch, kernels, stream);
                launched.inspect_err(|_| refusal.set(stand_in.map(|it| (position, it))))
            })
        };
        let queue = gpu.queue()?;
        let launch_all = |stream| launch_from(0, &queue, stream);
        let mut outcome = match launches {
            [_] => launch_all(queue.stream()),
            _ => queue.replay(replays.lock().entry(number).or_default(), &self.bases, launch_all),
        };
        drop(queue);
        // What came before a refused call is queued and may have changed variables, so the list goes on from there.
        while let (Err(error), Some((position, stand_in))) = (&outcome, refusal.take()) {
            tracing::warn!("using generated kernels in place of {}: {error}", launches[position].label);
            _ = stand_in.kernels.set(gpu.kernels(&stand_in.sources)?);
            let queue = gpu.queue()?;
            outcome = launch_from(position, &queue, queue.stream());
        }
        outcome
    }

    fn launch(
        &self,
        queue: &Queue,
        launch: &Launch,
        kernels: &[Arc<LoadedKernel>],
        stream: Stream,
    ) -> Result<()> {
        let pointers = launch.pointers.iter().map(|&address| self.pointer(address)).collect_vec();
        // SAFETY: this thread has the queue. The blocks have the sizes that were planned for, and those that are
        // written belong to this call.
        unsafe {
            match &launch.callee {
                &Callee::Kernel { number, blocks, is_cooperative } => {
                    queue.launch(&kernels[number], blocks, is_cooperative, &pointers, stream)
                }
                Callee::Library(routine, stand_in) => match (stand_in.kernels.get(), &**routine) {
                    (Some(own), _) => {
                        stand_in.launches.iter().try_for_each(|it| self.launch(queue, it, own, stream))
                    }
                    (None, Prepared::Gemm(gemm)) => gemm.launch(&pointers, stream),
                    (None, Prepared::Conv(conv)) => conv.launch(&pointers, stream),
                },
            }
        }
    }

    fn run_on_host(&self, HostOp { op, operands, results, may_fail }: &HostOp) -> Result<()> {
        self.settle()?;
        let operands: Vec<_> = operands.iter().map(|operand| self.read(operand)).try_collect()?;
        let shapes = results.iter().map(|result| result.shape.clone()).collect_vec();
        let (taken, given) = (operands.iter().map(Tensor::shape).collect_vec(), &shapes);
        tracing::debug!(target: "tensorkiln::transfer", "{} runs on the host: {taken:?} go there, and {given:?} come back", op.name());
        let values = match op {
            Op::Send { channel } => self.context.send(channel, operands[0].clone()).map(|()| Vec::new())?,
            Op::Recv { channel, shape } => vec![self.context.recv(channel, shape)?],
            _ => {
                let budget = if *may_fail { self.context.budget } else { Context::ISOLATED.budget };
                tensorkiln_hlo::evaluate_within(op, operands, &shapes, budget)?
            }
        };
        if !values.iter().map(Tensor::shape).eq(&shapes) {
            return Err(internal!("{} gave {values:?}, not {shapes:?}", op.name()));
        }
        // SAFETY: each result has room for its shape, and belongs to this call.
        zip(results, values).try_for_each(|(result, value)| unsafe {
            self.executable.gpu.write(self.pointer(result.address), value.as_bytes()?)
        })
    }

    fn read(&self, array: &Dense) -> Result<Tensor> {
        // SAFETY: the plan's arrays lie within their blocks, and hold no strings.
        unsafe { self.executable.gpu.read(self.pointer(array.address), &array.shape) }
    }

    fn read_if_well(&self, array: &Dense) -> Result<Tensor> {
        self.settle().and_then(|()| self.read(array))
    }

    /// If the work that is queued can fail, waits for it and gives its error. A loop on the card may never end, so
    /// this is the only kind of wait that may follow one.
    fn settle(&self) -> Result<()> {
        let Some(control) = &self.control else { return Ok(()) };
        let (signals, mut interruption) = (control.signals(), Ok(()));
        self.executable.gpu.wait_while(|| {
            if interruption.is_ok() {
                interruption = self.context.poll();
                signals.is_cancelled.fetch_or(interruption.is_err().into(), SeqCst);
            }
        })?;
        interruption?;
        let Some(number) = signals.failure.load(SeqCst).checked_sub(1) else { return Ok(()) };
        let report = self
            .executable
            .plan
            .reports
            .get(number as usize)
            .ok_or_else(|| internal!("the call was cancelled"))?;
        let shape = Shape::new(DType::U8, &[report.bytes])?;
        Err(report
            .error(self.read(&Dense { address: Address::start_of(Space::Report), shape })?.as_bytes()?)?)
    }
}

fn unused_stand_in(launch: &Launch) -> Option<&StandIn> {
    match &launch.callee {
        Callee::Library(_, stand_in) if stand_in.kernels.get().is_none() => Some(stand_in),
        _ => None,
    }
}
