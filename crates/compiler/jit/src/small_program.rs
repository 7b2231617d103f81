//! Machine code for a whole run of small steps, with its loops, branches and checks.
//!
//! Every step is written out, four elements at a time. What one step stores, the next takes from its registers, and
//! a store that nothing loads is dropped. A loop's small state also stays in registers from one trip to the next.
#![allow(unsafe_code)]

mod indexing;
mod kernels;
mod memory;

use tensorkiln_codegen::{Action, Array, Buffer, SmallProgram, Step};
use tensorkiln_error::Result;
use tensorkiln_hlo::Op;
use tensorkiln_tensor::Tensor;

use crate::allocator::Allocator;
use crate::assembler::{Assembler, Signature};
use crate::code::Code;
use crate::convention::{self, poll};
use crate::formula::Int;
use crate::program::{Kind, Label, Recorder};
use memory::{Cell, Memory, Span};

/// The elements that a small program handles at once, whatever their width.
const LANES: usize = 4;

/// A place in memory, relative to one of a call's bases.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Address {
    pub base: usize,
    pub offset: usize,
}

/// Where the buffers of a schedule lie.
pub trait Layout {
    /// The base of the temporaries.
    fn arena(&self) -> usize;

    fn address(&mut self, buffer: Buffer) -> Address;

    /// The buffer that owns the memory. Within a small program, different ones do not overlap.
    fn storage(&self, buffer: Buffer) -> Buffer;

    /// The constant that a buffer lies in, and the byte offset there.
    fn constant(&self, buffer: Buffer) -> Option<(&Tensor, usize)>;
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ending {
    Done,
    /// The poll said that the call must end.
    Stopped,
    /// The check of this number in [`SmallProgram::checks`] does not hold. Its operands are in memory.
    Failed(usize),
}

impl Ending {
    pub(crate) fn code(self) -> u32 {
        match self {
            Self::Done => 0,
            Self::Stopped => 1,
            Self::Failed(check) => 2 + check as u32,
        }
    }
}

pub struct SmallProgramCode(Code);

impl SmallProgramCode {
    /// Loops call `may_go_on` between their trips, several times a millisecond.
    ///
    /// # Safety
    /// The bases are those of a call with the layout that this was made for, and the steps before it have run.
    #[inline]
    pub unsafe fn run<F: Fn() -> bool>(&self, bases: &[usize], may_go_on: &F) -> Ending {
        // SAFETY: `generate` wrote a function of this type there, which touches only what its steps do.
        match unsafe {
            std::mem::transmute::<*const u8, convention::SmallProgram<F>>(self.0.entry())(
                bases.as_ptr(),
                poll,
                may_go_on,
            )
        } {
            0 => Ending::Done,
            1 => Ending::Stopped,
            code => Ending::Failed(code as usize - 2),
        }
    }
}

pub(crate) fn generate<A: Assembler>(
    small_program: &SmallProgram,
    layout: &mut dyn Layout,
) -> Result<SmallProgramCode> {
    // Only writing the small program shows which cells its loops carry, so one with loops is written twice.
    let (program, usual_base) = (&Recorder::default(), layout.arena());
    let mut memory = Writer::write(program, small_program, layout, Vec::new())?;
    let carried = memory.carried_cells(A::REGISTERS / 2 - 1);
    let reserved = carried.len();
    if reserved > 0 {
        program.finish();
        memory = Writer::write(program, small_program, memory.into_layout(), carried)?;
    }
    let (unread, program) = (memory.unread_stores(&small_program.private), program.finish());
    let effects = (0..program.0.len()).filter(|id| !program.0[*id].kind.has_result() && !unread.contains(id));
    let effects: Vec<_> = effects.collect();

    let all = program.needed_for(effects.iter().copied(), |_| false);
    let mut function = Allocator::new(A::new(Signature::SmallProgram { usual_base }), &program, &all);
    function.reserve(reserved, 1);
    function.run(&effects, 1, LANES);
    let slots = function.stack_slots();
    Code::new(function.code.finish(slots)?).map(SmallProgramCode)
}

/// Writes the steps of a small program as a lane program.
struct Writer<'p, 'l> {
    program: &'p Recorder,
    memory: Memory<'p, 'l>,
    labels: usize,
    /// Where each check goes when it fails.
    failures: Vec<Label>,
}

impl<'p, 'l> Writer<'p, 'l> {
    fn write(
        program: &'p Recorder,
        small_program: &SmallProgram,
        layout: &'l mut dyn Layout,
        carried: Vec<Cell>,
    ) -> Result<Memory<'p, 'l>> {
        let mut writer =
            Self { program, memory: Memory::new(program, layout, carried), labels: 0, failures: Vec::new() };
        writer.steps(&small_program.steps)?;
        program.push(Kind::Leave(Ending::Done.code()), &[]);
        for (check, label) in std::mem::take(&mut writer.failures).into_iter().enumerate() {
            writer.bind(label);
            program.push(Kind::Leave(Ending::Failed(check).code()), &[]);
        }
        Ok(writer.memory)
    }

    fn steps(&mut self, steps: &[Step]) -> Result<()> {
        steps.iter().try_for_each(|step| self.step(step))
    }

    fn step(&mut self, step: &Step) -> Result<()> {
        self.memory.forget_if_crowded();
        match &step.action {
            Action::Loop(kernel) => self.loop_kernel(kernel),
            Action::MatMul(product) => self.product(product),
            Action::Copy { from, to } => self.copy(from, to),
            Action::Op { op: Op::Check(_), operands, .. } => self.check(operands),
            Action::Op { op: Op::Bitcast(_), operands, results } => self.copy(&operands[0], &results[0]),
            Action::Op { op, operands, results } => self.indexing(op, operands, &results[0]),
            Action::While { condition, verdict, body, .. } => self.repeat(condition, verdict, body),
            Action::Case { index, branches } => self.choose(index, branches),
            Action::Bands(_)
            | Action::Pipeline(_)
            | Action::Conv(_)
            | Action::NarrowProduct(_)
            | Action::SmallProgram(_) => {
                unreachable!("`{}` is no small step", step.action)
            }
        }
    }

    fn repeat(&mut self, condition: &[Step], verdict: &Array, body: &[Step]) -> Result<()> {
        let (top, end, first) = (self.new_label(), self.new_label(), self.program.len());
        self.bind(top);
        self.memory.depth += 1;
        self.steps(condition)?;
        let goes_on = self.memory.read(Span::of(verdict), &[0])?.mask();
        self.branch(end, goes_on, 1, false);
        self.steps(body)?;
        self.memory.depth -= 1;
        self.program.push(Kind::Repeat { label: top, cost: self.program.len() - first }, &[]);
        self.bind(end);
        Ok(())
    }

    fn choose(&mut self, index: &Array, branches: &[Vec<Step>]) -> Result<()> {
        let (index, end) = (self.memory.read(Span::of(index), &[0])?.parts()[0], self.new_label());
        let labels: Vec<Label> = branches.iter().map(|_| self.new_label()).collect();
        // The branches are written in order, since that numbers their checks. An index out of range picks the last.
        if let [_, middle @ .., last] = &labels[..] {
            (1..).zip(middle).for_each(|(number, &label)| self.branch(label, index.eq(number), 1, true));
            self.branch(*last, index.eq(0), 1, false);
        }
        for (branch, label) in branches.iter().zip(labels) {
            self.bind(label);
            self.steps(branch)?;
            self.program.push(Kind::Jump(end), &[]);
        }
        self.bind(end);
        Ok(())
    }

    fn check(&mut self, operands: &[Array]) -> Result<()> {
        let failure = self.new_label();
        self.failures.push(failure);
        operands.iter().for_each(|operand| self.memory.keep_stores(operand.buffer));
        for elements in Vec::from_iter(0..operands[0].shape.len() as isize).chunks(LANES) {
            let holds = self.memory.read(Span::of(&operands[0]), elements)?.mask();
            self.branch(failure, !holds, elements.len(), true);
        }
        Ok(())
    }

    fn copy(&mut self, from: &Array, to: &Array) -> Result<()> {
        let (source, target) = (Span::of(from), Span { dtype: from.shape.dtype(), ..Span::of(to) });
        for elements in Vec::from_iter(0..from.shape.len() as isize).chunks(LANES) {
            let value = self.memory.read(source, elements)?;
            self.memory.write(target, elements, value);
        }
        Ok(())
    }

    fn new_label(&mut self) -> Label {
        self.labels += 1;
        self.labels
    }

    fn bind(&mut self, label: Label) {
        self.program.push(Kind::Label(label), &[]);
        self.memory.forget();
    }

    fn branch(&self, label: Label, mask: Int, lanes: usize, if_any: bool) {
        let (mask, if_any) = match mask.inverted() {
            Some(plain) if lanes == 1 => (plain, !if_any),
            _ => (mask, if_any),
        };
        self.program.push(Kind::Branch { label, width: mask.width, lanes, if_any }, &[mask.id]);
    }
}
