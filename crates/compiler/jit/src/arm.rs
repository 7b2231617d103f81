//! AArch64 without its vectors: the stack frame, jumps, addresses and calls.
//!
//! | Register | In a loop | In a small program |
//! |---|---|---|
//! | `x0`, `x1` | The streams' addresses, and their strides | The bases, and the function that polls |
//! | `x2` | The rows that are left | That function's argument |
//! | `x3` | The number of columns | The instructions until the next poll |
//! | `x4` | The current column | The usual base |
//! | `x5` | The constants | The constants |
//!
//! `x9` has the address that was needed last, and `x10` a strided stream's step. Sequences of instructions use `x11`
//! and `x12` as they like.
#![expect(clippy::useless_conversion, reason = "`dynasm` converts the number of each register")]

use dynasmrt::aarch64::Aarch64Relocation;
use dynasmrt::{DynamicLabel, DynasmApi, DynasmLabelApi, VecAssembler};
use rustc_hash::FxHashMap;
use tensorkiln_error::{Result, internal};

use crate::assembler::{
    Control, Elements, FIRST_OWN_LABEL, INSTRUCTIONS_PER_POLL, Operand, PROBE_BYTES, Signature,
};
use crate::program::{Label, Motion, Place};

/// Emits instructions, in the syntax of `dynasm`.
macro_rules! emit {
    ($arm:expr; $($instructions:tt)*) => {{
        let code = &mut $arm.code;
        dynasmrt::dynasm!(code; .arch aarch64; $($instructions)*)
    }};
}
pub(crate) use emit;

const VECTOR_BYTES: usize = 16;

const ARGUMENTS: u8 = 0;
const STRIDES: u8 = 1;
const USUAL_BASE: u8 = 4;
const CONSTANTS: u8 = 5;
const ADDRESS: u8 = 9;
const STEP: u8 = 10;
const SCRATCH: u8 = 11;
const STACK: u8 = 31;

/// What a call pushes: `x0` to `x5`.
const KEPT_BYTES: usize = 48;
/// An instruction holds numbers below this. For a load or a store they count elements.
const IMMEDIATES: usize = 1 << 12;
/// How far a conditional branch reaches.
const NEAR_BYTES: usize = 1 << 20;

/// The function's first instruction after its prologue, and its epilogue.
const START: Label = FIRST_OWN_LABEL;
const EXIT: Label = START + 1;

pub(crate) struct Arm {
    pub code: VecAssembler<Aarch64Relocation>,
    signature: Signature,
    constants: Vec<[u8; VECTOR_BYTES]>,
    /// Each has an offset, once it is bound.
    labels: FxHashMap<Label, (DynamicLabel, Option<usize>)>,
    last_label: Label,
    in_x9: Option<Known>,
}

#[derive(Clone, Copy, PartialEq)]
enum Known {
    /// An entry of the first argument.
    Start(usize),
    /// The element of a stream that lies so many columns after the current one, and a byte of it.
    Column { stream: usize, ahead: usize, byte: usize },
}

/// A register, and a number of bytes from where it points.
#[derive(Clone, Copy)]
pub(crate) struct Address(pub u8, pub usize);

#[derive(Clone, Copy)]
pub(crate) enum Condition {
    Equal,
    Different,
    NotAbove,
    NotNegative,
}

impl Arm {
    pub fn new(signature: Signature) -> Self {
        let (code, constants, labels) = (VecAssembler::new(0), Vec::new(), FxHashMap::default());
        let mut arm = Self { code, signature, constants, labels, last_label: EXIT, in_x9: None };
        arm.bind(START);
        arm
    }

    pub fn constant(&mut self, vector: [u8; VECTOR_BYTES]) -> Operand {
        self.constants.push(vector);
        Operand::Constant(self.constants.len() - 1)
    }

    pub fn slot(slot: usize) -> Address {
        Address(STACK, slot * VECTOR_BYTES)
    }

    pub fn pooled(index: usize) -> Address {
        Address(CONSTANTS, index * VECTOR_BYTES)
    }

    /// The same address, in a form that an instruction which moves so many bytes can hold.
    pub fn reachable(&mut self, at: Address, bytes: usize) -> (u8, u32) {
        let Address(base, offset) = at;
        match offset.is_multiple_of(bytes) && offset / bytes < IMMEDIATES {
            true => (base, offset as u32),
            false => (self.in_register(at), 0),
        }
    }

    pub fn in_register(&mut self, at: Address) -> u8 {
        if at.1 == 0 {
            return at.0;
        }
        self.add(SCRATCH, at);
        SCRATCH
    }

    /// Where the first element is. For a strided stream that is at `x9`, and the caller must add the step in `x10` to
    /// it for each lane.
    pub fn locate(&mut self, elements: Elements) -> Address {
        let Elements { ahead, lanes, .. } = elements;
        match elements.place {
            Place::Stream { stream, motion: Motion::Strided, byte } => {
                if self.in_x9 != Some(Known::Column { stream, ahead, byte }) {
                    self.load_word(STEP, STRIDES, self.streams() + stream);
                    self.load_word(ADDRESS, ARGUMENTS, stream);
                    let column = self.in_register(Address(4, ahead));
                    emit!(self; madd x9, X(column), x10, x9);
                    self.add(ADDRESS, Address(ADDRESS, byte));
                }
                self.in_x9 = Some(Known::Column { stream, ahead: ahead + lanes, byte });
                Address(ADDRESS, 0)
            }
            Place::Stream { stream, motion: Motion::Contiguous, .. } => {
                let (bytes, known) = (elements.format.bytes(), Known::Column { stream, ahead: 0, byte: 0 });
                if self.in_x9.replace(known) != Some(known) {
                    self.load_word(ADDRESS, ARGUMENTS, stream);
                    emit!(self; add x9, x9, x4, LSL bytes.ilog2());
                }
                Address(ADDRESS, ahead * bytes)
            }
            Place::Stream { stream, motion: Motion::Fixed, byte } => Address(self.start_of(stream), byte),
            Place::Memory { base, offset, .. } => {
                let start = self.start_of(base);
                let Some(more) = elements.offset else { return Address(start, offset) };
                emit!(self; fmov w11, S(more); add x11, X(start), x11);
                Address(SCRATCH, offset)
            }
        }
    }

    /// Calls one of the library's functions.
    pub fn call(&mut self, entry: usize, slot: usize, lanes: usize, request: usize) {
        self.call_out(|arm| {
            arm.add(0, Address(STACK, KEPT_BYTES + slot * VECTOR_BYTES));
            [(1, lanes), (2, request), (SCRATCH, entry)].into_iter().for_each(|(to, it)| arm.set(to, it));
        });
    }

    /// Only a branch back is known to be near. Any other steps over a jump.
    pub fn jump_if(&mut self, condition: Condition, label: Label) {
        let (target, offset) = *self.label(label);
        let is_near = offset.is_some_and(|offset| self.code.offset().0 - offset < NEAR_BYTES);
        match (condition, is_near) {
            (Condition::Equal, true) => emit!(self; b.eq =>target),
            (Condition::Equal, false) => emit!(self; b.ne 8; b =>target),
            (Condition::Different, true) => emit!(self; b.ne =>target),
            (Condition::Different, false) => emit!(self; b.eq 8; b =>target),
            (Condition::NotAbove, true) => emit!(self; b.ls =>target),
            (Condition::NotAbove, false) => emit!(self; b.hi 8; b =>target),
            (Condition::NotNegative, true) => emit!(self; b.pl =>target),
            (Condition::NotNegative, false) => emit!(self; b.mi 8; b =>target),
        }
    }

    /// The prologue comes last, when the size of the stack frame is known. The low halves of `v8` to `v15` belong to
    /// the caller.
    pub fn finish(mut self, stack_slots: usize) -> Result<(Vec<u8>, usize)> {
        self.bind(EXIT);
        emit!(self
            ; mov sp, x29
            ; ldp d8, d9, [sp, 16]
            ; ldp d10, d11, [sp, 32]
            ; ldp d12, d13, [sp, 48]
            ; ldp d14, d15, [sp, 64]
            ; ldp x29, x30, [sp], 80
            ; ret
        );
        let (entry, frame) = (self.code.offset().0, stack_slots * VECTOR_BYTES);
        emit!(self
            ; stp x29, x30, [sp, -80]!
            ; mov x29, sp
            ; stp d8, d9, [sp, 16]
            ; stp d10, d11, [sp, 32]
            ; stp d12, d13, [sp, 48]
            ; stp d14, d15, [sp, 64]
            ; adr x5, >constants
        );
        for done in (0..frame).step_by(PROBE_BYTES) {
            self.set(SCRATCH, PROBE_BYTES.min(frame - done));
            emit!(self; sub sp, sp, x11; str xzr, [sp]);
        }
        if let Signature::SmallProgram { usual_base } = self.signature {
            self.load_word(USUAL_BASE, ARGUMENTS, usual_base);
            self.set(3, INSTRUCTIONS_PER_POLL as usize);
        }
        self.jump(START);
        emit!(self; .align VECTOR_BYTES; constants:);
        self.code.extend(self.constants.as_flattened());
        let code = self.code.finalize().map_err(|error| internal!("cannot encode a kernel: {error}"))?;
        Ok((code, entry))
    }

    fn streams(&self) -> usize {
        let Signature::Rows { streams } = self.signature else { unreachable!("only loops have streams") };
        streams
    }

    fn label(&mut self, label: Label) -> &mut (DynamicLabel, Option<usize>) {
        self.labels.entry(label).or_insert_with(|| (self.code.new_dynamic_label(), None))
    }

    /// The register with the address of a base, or of a stream's row.
    fn start_of(&mut self, index: usize) -> u8 {
        if matches!(self.signature, Signature::SmallProgram { usual_base } if usual_base == index) {
            return USUAL_BASE;
        }
        if self.in_x9.replace(Known::Start(index)) != Some(Known::Start(index)) {
            self.load_word(ADDRESS, ARGUMENTS, index);
        }
        ADDRESS
    }

    fn load_word(&mut self, to: u8, table: u8, index: usize) {
        let (base, offset) = self.reachable(Address(table, 8 * index), 8);
        emit!(self; ldr X(to), [XSP(base), offset]);
    }

    fn set(&mut self, to: u8, value: usize) {
        let part = |shift: u32| (value >> shift) as u16 as u32;
        emit!(self; movz X(to), part(0));
        for shift in [16, 32, 48].into_iter().filter(|&shift| part(shift) != 0) {
            emit!(self; movk X(to), part(shift), LSL shift);
        }
    }

    fn add(&mut self, to: u8, Address(base, offset): Address) {
        if offset >= IMMEDIATES {
            self.set(12, offset);
            emit!(self; add XSP(to), XSP(base), x12);
        } else if offset > 0 || to != base {
            emit!(self; add XSP(to), XSP(base), offset as u32);
        }
    }

    /// Calls the function in `x11`, after `pass` has set that and its arguments. Its result is left in `w11`.
    fn call_out(&mut self, pass: impl FnOnce(&mut Self)) {
        emit!(self; stp x0, x1, [sp, -48]!; stp x2, x3, [sp, 16]; stp x4, x5, [sp, 32]);
        pass(self);
        emit!(self; blr x11; mov w11, w0; ldp x4, x5, [sp, 32]; ldp x2, x3, [sp, 16]; ldp x0, x1, [sp], 48);
        self.in_x9 = None;
    }
}

impl Control for Arm {
    fn new_label(&mut self) -> Label {
        self.last_label += 1;
        self.last_label
    }

    fn bind(&mut self, label: Label) {
        let here = self.code.offset().0;
        let (target, offset) = self.label(label);
        *offset = Some(here);
        let target = *target;
        emit!(self; =>target);
        self.in_x9 = None;
    }

    fn jump(&mut self, label: Label) {
        let (target, _) = *self.label(label);
        emit!(self; b =>target);
    }

    fn leave(&mut self, code: u32) {
        self.set(0, code as usize);
        self.jump(EXIT);
    }

    fn start_row(&mut self) {
        emit!(self; mov x4, xzr);
    }

    fn advance_columns(&mut self, step: usize) {
        emit!(self; add x4, x4, step as u32);
        self.in_x9 = None;
    }

    fn jump_if_columns_left(&mut self, label: Label, at_least: usize) {
        emit!(self; add x11, x4, at_least as u32; cmp x11, x3);
        self.jump_if(Condition::NotAbove, label);
    }

    fn next_row(&mut self, label: Label) {
        for stream in 0..self.streams() {
            self.load_word(STEP, STRIDES, stream);
            let (table, offset) = self.reachable(Address(ARGUMENTS, 8 * stream), 8);
            emit!(self; ldr x9, [XSP(table), offset]; add x9, x9, x10; str x9, [XSP(table), offset]);
        }
        self.in_x9 = None;
        emit!(self; subs x2, x2, 1);
        self.jump_if(Condition::Different, label);
    }

    fn jump_unless_due(&mut self, label: Label, cost: usize) {
        self.set(SCRATCH, cost);
        emit!(self; subs x3, x3, x11);
        self.jump_if(Condition::NotNegative, label);
    }

    fn poll(&mut self, code: u32) {
        self.call_out(|arm| emit!(arm; mov x11, x1; mov x0, x2));
        let goes_on = self.new_label();
        self.set(3, INSTRUCTIONS_PER_POLL as usize);
        emit!(self; tst w11, 0xff);
        self.jump_if(Condition::Different, goes_on);
        self.leave(code);
        self.bind(goes_on);
    }
}
