//! The lane IR. A value is a vector of lanes of 32 or 64 bits, and every value of a program has as many lanes.

use std::cell::RefCell;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use tensorkiln_kernels::lanes::Primitive;

use crate::library::Function;

/// A position in a [`Program`].
pub(crate) type Id = usize;
pub(crate) type Label = usize;
pub(crate) type Register = u8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Width {
    /// 32 bits. Narrower types are extended to it.
    Single,
    Double,
}

impl Width {
    pub fn holding(bytes: usize) -> Self {
        if bytes == 8 { Self::Double } else { Self::Single }
    }

    pub fn bytes(self) -> usize {
        if self == Self::Double { 8 } else { 4 }
    }

    pub fn bits(self) -> u8 {
        8 * self.bytes() as u8
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Operation {
    /// `MulAdd` is fused. Products, extremes, arithmetic shifts and conversions of integers are `Single` only.
    Basic(Primitive, Width),
    ShiftRightLogical(u8, Width),
    /// By an unsigned count in each lane. Past the width all bits are shifted out.
    ShiftLeftBy(Width),
    ShiftRightLogicalBy(Width),
    ShiftRightBy,
    UnsignedMax,
    UnsignedMin,
    /// The high half of an unsigned product. The second operand is the same in every lane.
    MulHigh,
    /// The whole product of the unsigned low halves of `Double` lanes.
    MulHalves,

    SignExtend,
    ZeroExtend,
    LowHalf,
    FloatToDouble,
    DoubleToFloat,
    /// From a `Single` lane, and to one. What does not fit becomes `i32::MIN`.
    IntToDouble,
    DoubleToInt,
    /// From `f32` to the bits of an `f16`, back, and both in turn.
    FloatToHalf,
    HalfToFloat,
    RoundToHalf,

    /// Of four lanes: lane `i` takes the lane that entry `i` names.
    Shuffle([u8; 4], Width),
    /// Of four lanes: those whose bit is set come from the second operand.
    Blend(u8, Width),
}

impl Operation {
    pub fn has_double_lanes(self) -> bool {
        use Operation::*;
        match self {
            Basic(_, width)
            | ShiftRightLogical(_, width)
            | ShiftLeftBy(width)
            | ShiftRightLogicalBy(width)
            | Shuffle(_, width)
            | Blend(_, width) => width == Width::Double,
            MulHalves | SignExtend | ZeroExtend | LowHalf | FloatToDouble | DoubleToFloat | IntToDouble
            | DoubleToInt => true,
            ShiftRightBy | UnsignedMax | UnsignedMin | MulHigh | FloatToHalf | HalfToFloat | RoundToHalf => {
                false
            }
        }
    }
}

/// How an element in memory becomes a lane. A store drops the bits that do not fit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Format {
    /// So many bytes, extended with zeros.
    Plain(usize),
    /// One or two bytes, extended with their sign.
    Signed(usize),
    /// An `f16`, which is an `f32` in the lane.
    Half,
}

impl Format {
    pub fn bytes(self) -> usize {
        match self {
            Self::Plain(bytes) | Self::Signed(bytes) => bytes,
            Self::Half => 2,
        }
    }
}

/// How a stream of a loop moves from one column to the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Motion {
    Fixed,
    Contiguous,
    Strided,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Place {
    /// The current columns of a loop's stream, from this byte of each element on.
    Stream { stream: usize, motion: Motion, byte: usize },
    /// One, two or four neighbours at an offset from one of a small program's bases. A single one fills every lane. An
    /// extra operand, if there is one, is a further offset in bytes.
    Memory { base: usize, offset: usize, lanes: usize },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Kind {
    /// Four lanes. Those of a longer vector repeat them.
    Bits([u64; 4], Width),
    Apply(Operation),
    /// If it is guarded, the first operand is a mask, and only the lanes that are set in it get a result.
    Call {
        function: Function,
        is_guarded: bool,
    },
    /// The second result of the call just before.
    SecondResult,
    Load(Place, Format),
    Store(Place, Format),
    /// What a reserved register holds, read in place. Each copy of a loop's body has its own such registers.
    Held(Register),
    /// A copy of what a reserved register holds now.
    Recall {
        register: Register,
        lanes: usize,
    },
    Hold(Register),

    /// No value lives past a label, except in a reserved register.
    Label(Label),
    Jump(Label),
    /// Jumps if any of the first lanes of a mask is set or, without `if_any`, if none is.
    Branch {
        label: Label,
        width: Width,
        lanes: usize,
        if_any: bool,
    },
    /// Jumps back after a trip of about so many instructions, unless the call must end.
    Repeat {
        label: Label,
        cost: usize,
    },
    /// Returns this number.
    Leave(u32),
}

impl Kind {
    pub fn has_result(self) -> bool {
        use Kind::*;
        match self {
            Bits(..) | Apply(_) | Call { .. } | SecondResult | Load(..) | Held(_) | Recall { .. } => true,
            Store(..) | Hold(_) | Label(_) | Jump(_) | Branch { .. } | Repeat { .. } | Leave(_) => false,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Instruction {
    pub kind: Kind,
    pub operands: SmallVec<[Id; 3]>,
    /// Whether its lanes are all alike. In a loop it is then the same in every column.
    pub is_uniform: bool,
}

pub(crate) struct Program(pub Vec<Instruction>);

impl Program {
    /// The instructions that it takes to run `roots`, in order, short of those that are `given`.
    pub fn needed_for(&self, roots: impl IntoIterator<Item = Id>, is_given: impl Fn(Id) -> bool) -> Vec<Id> {
        let mut is_needed = vec![false; self.0.len()];
        roots.into_iter().for_each(|root| is_needed[root] = true);
        for id in (0..self.0.len()).rev() {
            is_needed[id] &= !is_given(id);
            if is_needed[id] {
                self.0[id].operands.iter().for_each(|&operand| is_needed[operand] = true);
            }
        }
        (0..self.0.len()).filter(|&id| is_needed[id]).collect()
    }

    /// The widest lanes among these instructions.
    pub fn width(&self, ids: &[Id]) -> Width {
        let is_double = |&id: &Id| match self.0[id].kind {
            Kind::Apply(operation) => operation.has_double_lanes(),
            Kind::Call { function, .. } => function.width() == Width::Double,
            Kind::Load(_, format) | Kind::Store(_, format) => format.bytes() == 8,
            _ => false,
        };
        if ids.iter().any(is_double) { Width::Double } else { Width::Single }
    }
}

/// A program that is being written. What is pure is recorded only once.
#[derive(Default)]
pub(crate) struct Recorder(RefCell<Recording>);

#[derive(Default)]
struct Recording {
    instructions: Vec<Instruction>,
    known: FxHashMap<Instruction, Id>,
}

impl Recorder {
    pub fn push(&self, kind: Kind, operands: &[Id]) -> Id {
        let Recording { instructions, known } = &mut *self.0.borrow_mut();
        let of_operands = operands.iter().all(|&operand| instructions[operand].is_uniform);
        let (is_pure, is_uniform) = match kind {
            Kind::Bits([first, rest @ ..], _) => (true, rest == [first; 3]),
            Kind::Apply(Operation::Shuffle([first, rest @ ..], _)) => (true, rest == [first; 3]),
            Kind::Apply(Operation::Blend(..)) | Kind::Held(_) => (true, false),
            Kind::Apply(_) | Kind::Call { .. } | Kind::SecondResult => (true, of_operands),
            Kind::Load(Place::Stream { motion, .. }, _) => (true, motion == Motion::Fixed),
            Kind::Load(Place::Memory { lanes, .. }, _) | Kind::Recall { lanes, .. } => (false, lanes == 1),
            _ => (false, false),
        };
        if matches!(kind, Kind::Label(_)) {
            known.retain(|instruction, _| matches!(instruction.kind, Kind::Bits(..)));
        }
        let (instruction, next) =
            (Instruction { kind, operands: operands.into(), is_uniform }, instructions.len());
        let id = if is_pure { *known.entry(instruction.clone()).or_insert(next) } else { next };
        instructions.extend((id == next).then_some(instruction));
        id
    }

    pub fn lanes(&self, lanes: [u64; 4], width: Width) -> Id {
        self.push(Kind::Bits(lanes.map(|bits| bits & u64::MAX >> (64 - width.bits())), width), &[])
    }

    pub fn get(&self, id: Id) -> Instruction {
        self.0.borrow().instructions[id].clone()
    }

    pub fn len(&self) -> usize {
        self.0.borrow().instructions.len()
    }

    pub fn finish(&self) -> Program {
        Program(self.0.take().instructions)
    }
}
