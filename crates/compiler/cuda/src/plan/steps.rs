//! Turns each step of a schedule into phases, calls of a library, or work for the host.

use std::sync::Arc;

use itertools::Itertools;
use rustc_hash::FxHashMap;
use tensorkiln_codegen::{Action, Array, Buffer, Location, LoopKernel, Precomputed, Schedule, Strided};
use tensorkiln_error::{Result, internal};
use tensorkiln_hlo::{Algorithm, Context, Op, Origin};
use tensorkiln_tensor::Tensor;

use super::{HostOp, Launch};
use crate::CudaDevice;
use crate::address::{Address, BLOCK_ALIGNMENT, Dense, Space, Viewed};
use crate::phases::check::Report;
use crate::phases::indexing::{Move, Scatter, dynamic_block, gather};
use crate::phases::nest::{Access, Nest};
use crate::phases::product::Destination;
use crate::phases::{Capacity, Phase, Pointer, bands, order, random, windows};

/// A step that needs more scratch memory than this leaves it to the next one. Less is kept apart, so that steps
/// which are independent stay so.
const SHARED_SCRATCH_BYTES: usize = 1 << 20;

pub(super) enum Work {
    Phase(Phase),
    Library(Launch, Vec<Pointer>),
    OnHost(Box<HostOp>),
    While { condition: Vec<Work>, verdict: Dense, body: Vec<Work> },
    Case { index: Dense, branches: Vec<Vec<Work>> },
}

pub(super) struct Planner<'a> {
    pub device: &'a CudaDevice,
    pub context: &'a Context<'a>,
    pub capacity: Capacity,
    schedule: &'a Schedule,
    pub constants: Vec<Tensor>,
    /// By address and size.
    constant_numbers: FxHashMap<(usize, usize), usize>,
    pub precomputed: Vec<Arc<Precomputed>>,
    pub reports: Vec<Report>,
    /// Whether a step so far may have failed by the time that the next one runs, with the host none the wiser.
    pub can_fail: bool,
    /// The schedule's temporaries, and then scratch memory.
    pub arena_bytes: usize,
    next_scratch: usize,
    /// Of the block of steps that is being planned.
    pub work: Vec<Work>,
}

impl<'a> Planner<'a> {
    pub fn new(device: &'a CudaDevice, schedule: &'a Schedule, context: &'a Context) -> Self {
        Self {
            device,
            context,
            capacity: Capacity { multiprocessors: device.gpu.card().multiprocessors },
            schedule,
            constants: Vec::new(),
            constant_numbers: FxHashMap::default(),
            precomputed: Vec::new(),
            reports: Vec::new(),
            can_fail: false,
            arena_bytes: schedule.arena_bytes,
            next_scratch: schedule.arena_bytes,
            work: Vec::new(),
        }
    }

    pub fn steps(&mut self, steps: &[tensorkiln_codegen::Step]) -> Result<Vec<Work>> {
        let outer = std::mem::take(&mut self.work);
        for step in steps {
            let first_scratch = self.next_scratch;
            self.step(step)?;
            if self.next_scratch - first_scratch > SHARED_SCRATCH_BYTES {
                self.next_scratch = first_scratch;
            }
        }
        Ok(std::mem::replace(&mut self.work, outer))
    }

    fn step(&mut self, step: &tensorkiln_codegen::Step) -> Result<()> {
        match &step.action {
            Action::Loop(kernel) => self.nest(kernel).and_then(|nest| self.add_nest(&nest)),
            Action::Bands(it) => {
                let (nests, capacity) =
                    (it.kernels.iter().map(|kernel| self.nest(kernel)).try_collect()?, self.capacity);
                self.add_phases(|scratch| bands::phases(nests, it.slabs, capacity, scratch))
            }
            Action::MatMul(it) => {
                let destination = self.destination(&it.output, &it.epilogue)?;
                let operands = [self.viewed(&it.lhs)?, self.viewed(&it.rhs)?];
                self.add_matmul(operands, &destination)
            }
            Action::Conv(it) => {
                let destination = self.destination(&it.output, &it.epilogue)?;
                let operands = [self.viewed(&it.input)?, self.viewed(&it.filter)?];
                self.add_conv(&it.spec, operands, &destination)
            }
            Action::Op { op, operands, results } => {
                let (operands, results) = (self.arrays(operands)?, self.arrays(results)?);
                self.add_op(
                    op,
                    operands,
                    results,
                    step.origins.first().cloned(),
                    step.stop != tensorkiln_codegen::Stop::Never,
                )
            }
            Action::Copy { from, to } => {
                let (from, to) = (self.array(from)?, self.array(to)?);
                self.add_copy(&from, to.address)
            }
            Action::While { condition, verdict, body, .. } => {
                self.can_fail = true;
                let (condition, verdict, body) =
                    (self.steps(condition)?, self.array(verdict)?, self.steps(body)?);
                self.work.push(Work::While { condition, verdict, body });
                Ok(())
            }
            Action::Case { index, branches } => {
                let (index, branches) =
                    (self.array(index)?, branches.iter().map(|it| self.steps(it)).try_collect()?);
                self.work.push(Work::Case { index, branches });
                Ok(())
            }
            Action::Pipeline(_) | Action::NarrowProduct(_) | Action::SmallProgram(_) => {
                Err(internal!("a schedule for a GPU has the step `{}`", step.action))
            }
        }
    }

    fn add_op(
        &mut self,
        op: &Op,
        operands: Vec<Dense>,
        results: Vec<Dense>,
        origin: Origin,
        may_fail: bool,
    ) -> Result<()> {
        let (capacity, is_empty) = (self.capacity, |array: &Dense| array.shape.is_empty());
        let phase = match (op, &operands[..], &results[..]) {
            (Op::Check(_), [condition, ..], _) if is_empty(condition) => return Ok(()),
            (Op::Check(check), ..) => {
                let (report, failure) = (Report::new(check, origin, &operands), self.reports.len() + 1);
                self.add_phases(|scratch| report.phases(failure, &operands, scratch))?;
                self.reports.push(report);
                self.can_fail = true;
                return Ok(());
            }
            (Op::DynamicUpdateSlice, [_, updates, ..], _) | (Op::Scatter { .. }, [_, _, updates], _)
                if is_empty(updates) =>
            {
                return Ok(());
            }
            // What is left of an op without elements is not worth a kernel's special cases.
            _ if operands.iter().chain(&results).any(is_empty) => None,
            (Op::Bitcast(_), [x], [result]) => {
                let narrower = if x.dtype().size() < result.dtype().size() { x } else { result };
                return self
                    .add_copy(&Dense { address: x.address, shape: narrower.shape.clone() }, result.address);
            }
            (Op::Dot, [lhs, rhs], [output]) => {
                return self.add_matmul(
                    [lhs.viewed(), rhs.viewed()],
                    &Destination { output: output.clone(), epilogue: None },
                );
            }
            (Op::Conv(spec), [input, filter], [output]) => {
                let destination = Destination { output: output.clone(), epilogue: None };
                return self.add_conv(spec, [input.viewed(), filter.viewed()], &destination);
            }
            (&Op::Scatter { combine }, [x, indices, updates], _) => {
                return self.add_phases(|scratch| Scatter { x, indices, updates, combine }.phases(scratch));
            }
            (Op::ScatterToWindowMax { windows }, [x, source], [result]) => {
                return self
                    .add_phases(|scratch| windows::scatter_to_max(windows, [x, source], result, scratch));
            }
            (Op::DynamicSlice { .. }, [x, starts @ ..], [block]) => {
                Some(dynamic_block(x, block, starts, Move::Out, capacity)?)
            }
            (Op::DynamicUpdateSlice, [x, block, starts @ ..], _) => {
                Some(dynamic_block(x, block, starts, Move::In, capacity)?)
            }
            (&Op::Gather { axis, batch }, [x, indices], [result]) => {
                Some(gather(x, indices, axis, batch, result))
            }
            (Op::Algorithm(algorithm), [x, rest @ ..], [result, ..]) => match *algorithm {
                Algorithm::Sort { ref keys } => {
                    return self.add_phases(|scratch| Ok(order::sort(&operands, keys, &results, scratch)));
                }
                Algorithm::TopK { direction, .. } => {
                    return self
                        .add_phases(|scratch| Ok(order::sort(&operands, &[direction], &results, scratch)));
                }
                Algorithm::Scan(spec) => Some(order::scan(x, spec, result, capacity)?),
                Algorithm::ArgReduce { direction, axis } => {
                    Some(order::arg_reduce(x, direction, axis, result, capacity)?)
                }
                Algorithm::SearchSorted { after_equal } => {
                    Some(order::search(x, &rest[0], after_equal, result))
                }
                Algorithm::Random { distribution, .. } => random::words(distribution, x, result),
                Algorithm::Fft { .. } | Algorithm::Matrix(_) | Algorithm::Special(_) => None,
            },
            _ => None,
        };
        self.work.push(phase.map_or_else(
            || Work::OnHost(Box::new(HostOp { op: op.clone(), operands, results, may_fail })),
            Work::Phase,
        ));
        Ok(())
    }

    fn add_copy(&mut self, from: &Dense, to: Address) -> Result<()> {
        let [source, target] = [from.address, to].map(|address| Access::new(address, from.dtype(), vec![1]));
        self.add_nest(&Nest::copy(&[from.len()], source, target))
    }

    pub fn add_nest(&mut self, nest: &Nest) -> Result<()> {
        nest.phase(self.capacity.threads_for(nest.iterations()))
            .map(|phase| self.work.push(Work::Phase(phase)))
    }

    /// `make` may take scratch memory.
    pub fn add_phases(
        &mut self,
        make: impl FnOnce(&mut dyn FnMut(usize) -> Address) -> Result<Vec<Phase>>,
    ) -> Result<()> {
        let phases = make(&mut |bytes| self.scratch(bytes))?;
        self.work.extend(phases.into_iter().map(Work::Phase));
        Ok(())
    }

    /// Memory that lasts until the end of the present step.
    pub fn scratch(&mut self, bytes: usize) -> Address {
        let offset = self.next_scratch.next_multiple_of(BLOCK_ALIGNMENT);
        self.next_scratch = offset + bytes;
        self.arena_bytes = self.arena_bytes.max(self.next_scratch);
        Address { space: Space::Arena, offset }
    }

    pub fn constant(&mut self, tensor: &Tensor) -> Address {
        let key = (tensor.as_ptr().addr(), tensor.shape().byte_size());
        let number = *self.constant_numbers.entry(key).or_insert(self.constants.len());
        if number == self.constants.len() {
            self.constants.push(tensor.clone());
        }
        Address::start_of(Space::Constant(number))
    }

    fn address(&mut self, buffer: Buffer) -> Result<Address> {
        Ok(match *self.schedule.location(buffer) {
            Location::Argument { index, offset } => Address { space: Space::Argument(index), offset },
            Location::Output { index, offset } => Address { space: Space::Output(index), offset },
            Location::Constant { ref tensor, offset } => self.constant(tensor).plus(offset),
            Location::Arena { offset } => Address { space: Space::Arena, offset },
            Location::Scratch { offset } => Address::start_of(Space::Band(offset)),
            Location::Window { .. } => return Err(internal!("a schedule for a GPU has a window")),
        })
    }

    fn array(&mut self, array: &Array) -> Result<Dense> {
        Ok(Dense {
            address: self.address(array.buffer)?.plus(array.byte_offset()),
            shape: array.shape.clone(),
        })
    }

    fn arrays(&mut self, arrays: &[Array]) -> Result<Vec<Dense>> {
        arrays.iter().map(|array| self.array(array)).collect()
    }

    fn viewed(&mut self, &Strided { buffer, dtype, offset, ref axes }: &Strided) -> Result<Viewed> {
        Ok(Viewed { address: self.address(buffer)?.plus(offset * dtype.size()), dtype, axes: axes.clone() })
    }

    fn destination(&mut self, output: &Array, epilogue: &Option<LoopKernel>) -> Result<Destination> {
        Ok(Destination {
            output: self.array(output)?,
            epilogue: epilogue.as_ref().map(|it| self.nest(it)).transpose()?,
        })
    }

    fn nest(&mut self, kernel: &LoopKernel) -> Result<Nest> {
        let mut access = |&tensorkiln_codegen::Access { buffer, dtype, ref view }: &_| {
            let address = self.address(buffer)?.plus(view.offset as usize * dtype.size());
            Ok::<_, tensorkiln_error::Error>(Access {
                buffer: Some(buffer),
                ..Access::new(address, dtype, view.strides.to_vec())
            })
        };
        Ok(Nest {
            extents: kernel.extents.to_vec(),
            loads: kernel.loads.iter().map(&mut access).try_collect()?,
            body: kernel.body.clone(),
            store: access(&kernel.store)?,
            reduction: kernel.reduction,
        })
    }
}
