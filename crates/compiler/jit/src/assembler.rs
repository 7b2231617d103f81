//! What an instruction set supplies. Everything else is shared.

use tensorkiln_error::Result;

use crate::program::{Format, Label, Motion, Operation, Place, Register, Width};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Operand {
    Register(Register),
    /// The number of a vector in the stack frame.
    Stack(usize),
    Constant(usize),
}

/// Some elements in memory, and the lanes that they go with.
#[derive(Clone, Copy)]
pub(crate) struct Elements {
    pub place: Place,
    pub format: Format,
    /// With one, a load fills every lane.
    pub lanes: usize,
    /// In a stream: how many columns they lie after the current one.
    pub ahead: usize,
    /// In memory: a further offset in bytes, in the first `Single` lane.
    pub offset: Option<Register>,
}

impl Elements {
    pub fn are_neighbours(self) -> bool {
        self.lanes > 1 && !matches!(self.place, Place::Stream { motion: Motion::Strided | Motion::Fixed, .. })
    }
}

/// The arguments of the function that is being written.
#[derive(Clone, Copy)]
pub(crate) enum Signature {
    /// `(addresses, strides, rows, columns)`. The strides are those of the rows, and then those of the columns.
    Rows { streams: usize },
    /// `(bases, poll, its argument) -> u32`. One of the bases is expected to be used most.
    SmallProgram { usual_base: usize },
}

/// The part of a function that uses no vectors: its jumps, its counters and its exits.
pub(crate) trait Control {
    /// Labels below the first that this gives belong to the program.
    fn new_label(&mut self) -> Label;
    fn bind(&mut self, label: Label);
    fn jump(&mut self, label: Label);
    fn leave(&mut self, code: u32);

    /// Sets the current column to the first.
    fn start_row(&mut self);
    fn advance_columns(&mut self, step: usize);
    fn jump_if_columns_left(&mut self, label: Label, at_least: usize);
    /// Moves the streams on, and jumps if a row is left.
    fn next_row(&mut self, label: Label);

    /// Counts so many instructions as done, and jumps unless it is time to poll.
    fn jump_unless_due(&mut self, label: Label, cost: usize);
    /// Polls, which may change every vector register, and returns `code` if the call must end.
    fn poll(&mut self, code: u32);
}

/// Writes one function. An instruction's result may go to the register of one of its operands.
pub(crate) trait Assembler {
    /// How many vector registers may hold values.
    const REGISTERS: usize;
    const VECTOR_BYTES: usize;

    fn new(signature: Signature) -> Self;

    fn control(&mut self) -> &mut dyn Control;

    /// Whether this operand may stay in memory, if the others are in registers.
    fn reads_memory(operation: Operation, position: usize) -> bool;

    /// Whether the result may take this operand's register at no cost.
    fn overwrites(_operation: Operation, _position: usize) -> bool {
        true
    }

    fn constant(&mut self, lanes: [u64; 4], width: Width) -> Operand;
    fn copy(&mut self, to: Register, from: Operand);
    fn spill(&mut self, slot: usize, from: Register);
    fn apply(&mut self, operation: Operation, to: Register, operands: &[Operand]);
    fn load(&mut self, to: Register, elements: Elements);
    fn store(&mut self, from: Register, elements: Elements);

    /// Copies a value into a reserved register.
    fn hold(&mut self, to: Register, from: Operand) {
        self.copy(to, from);
    }

    /// Brings the lanes that are so many bytes further on to the front.
    fn shift_lanes(&mut self, to: Register, from: Register, bytes: usize);

    fn branch(&mut self, label: Label, mask: Register, width: Width, lanes: usize, if_any: bool);

    /// Calls `entry(the slot's address, lanes, request)`, which may change every vector register.
    fn call(&mut self, entry: usize, slot: usize, lanes: usize, request: usize);

    /// Until [`Self::end_tail`], loads, stores, holds, branches and calls ignore the lanes past the row's last column.
    /// If no column is left, all that is skipped. What is held has lanes of this width. An instruction set without
    /// masks does nothing, and returns `false`.
    fn start_tail(&mut self, _held: Width) -> bool {
        false
    }

    fn end_tail(&mut self) {}

    /// The code, and the offset of its entry.
    fn finish(self, stack_slots: usize) -> Result<(Vec<u8>, usize)>;
}

/// The first label that a [`Control`] gives out.
pub(crate) const FIRST_OWN_LABEL: Label = 1 << 30;

/// About a tenth of a millisecond.
pub(crate) const INSTRUCTIONS_PER_POLL: u32 = 1 << 19;

/// No system's pages are smaller, so a frame that is touched this often cannot step over the stack's guard.
pub(crate) const PROBE_BYTES: usize = 4096;

/// A vector in which four lanes repeat.
pub(crate) fn repeated<const BYTES: usize>(lanes: [u64; 4], width: Width) -> [u8; BYTES] {
    let size = width.bytes();
    std::array::from_fn(|byte| lanes[byte / size % 4].to_le_bytes()[byte % size])
}
