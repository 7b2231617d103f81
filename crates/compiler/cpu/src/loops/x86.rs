//! Machine code for the inner loops of a kernel, with AVX2 and FMA.
//!
//! ```text
//! for each row:
//!     compute what is the same in every column, into stack slots
//!     while there are columns for it:  the body on 2 or 4 vectors, interleaved to hide latency
//!     while there are columns for it:  the body on one vector
//!     fold the totals of a reduction into one lane
//!     for each column that is left:    the body on one element
//! ```
#![allow(unsafe_code)]

mod assembler;
mod block;
mod instructions;

use std::sync::Arc;

use iced_x86::Code::*;
use iced_x86::MemoryOperand;
use iced_x86::Register::{R8, R8D, R9, RAX, RBP, RCX, RDI, RDX, RIP, RSI, RSP};
use memmap2::{Mmap, MmapMut};
use tensorkiln_error::{Error, ErrorKind, Result};

use super::lane_program::{Id, Lane, LaneProgram};
use super::{Inner, Rows};
use crate::weak_cache::WeakCache;
use assembler::emit;
use block::{Emitter, Sink};
use instructions::{LANES, VECTOR_BYTES, Width, memory};

/// `(addresses, strides, rows, columns)`, which stay in `rdi`, `rsi`, `rdx` and `rcx`. `r8` is the column,
/// `r9` points at the constants, and `rax` and `r10` are free.
type Entry = unsafe extern "sysv64" fn(*mut usize, *const isize, usize, usize);

pub(super) struct Code {
    memory: Mmap,
    entry: usize,
}

impl Rows for Code {
    unsafe fn run(&self, addresses: &mut [usize], strides: &[isize], rows: usize, columns: usize) {
        // SAFETY: `generate` wrote a function of this type there, which touches only what the caller allows.
        unsafe {
            let entry = std::mem::transmute::<*const u8, Entry>(self.memory.as_ptr().add(self.entry));
            entry(addresses.as_mut_ptr(), strides.as_ptr(), rows, columns);
        }
    }
}

/// Nothing, if the body has no form in lanes.
pub(super) fn compile(inner: &Inner) -> Result<Option<Arc<Code>>> {
    static CODE: WeakCache<Inner, Code> = WeakCache::new();
    let Some(plan) = Plan::new(inner) else { return Ok(None) };
    let make = |inner: &Inner| {
        let (bytes, entry) = generate(inner, &plan)?;
        let refused =
            |error| Error::new(ErrorKind::ResourceExhausted, format!("cannot map memory for code: {error}"));
        let mut memory = MmapMut::map_anon(bytes.len()).map_err(refused)?;
        memory.copy_from_slice(&bytes);
        Ok(Code { memory: memory.make_exec().map_err(refused)?, entry })
    };
    CODE.get_or_make(inner.clone(), make).map(Some)
}

/// The lane program of a kernel, and the values in it that the loops are built around.
struct Plan {
    program: LaneProgram,
    /// What each iteration stores or, in a reduction, the next total.
    result: Id,
    store_bytes: usize,
    reduction: Option<Totals>,
}

struct Totals {
    identity: Id,
    /// Another total, and the two combined.
    other: Id,
    merged: Id,
    /// The total combined with what the store holds, as it is in memory.
    stored: Id,
}

impl Plan {
    fn new(inner: &Inner) -> Option<Self> {
        let (mut program, dtype) = (LaneProgram::default(), inner.body.last()?.dtype);
        let (value, store) = (program.body(&inner.body)?, inner.motions.len() - 1);
        let (result, reduction) = match inner.row_reduction {
            None => (program.stored(value, dtype), None),
            Some(reduction) => {
                let identity = program.constant(&reduction.identity(dtype).ok()?)?;
                let (total, other) = (program.push(Lane::Total), program.push(Lane::OtherTotal));
                let next = program.combine(reduction, dtype, total, value)?;
                let merged = program.combine(reduction, dtype, total, other)?;
                let before = program.load(store, dtype)?;
                let after = program.combine(reduction, dtype, total, before)?;
                (next, Some(Totals { identity, other, merged, stored: program.stored(after, dtype) }))
            }
        };
        Some(Self { program, result, store_bytes: dtype.size(), reduction })
    }
}

/// The code, and the offset of its entry.
fn generate(inner: &Inner, plan: &Plan) -> Result<(Vec<u8>, usize)> {
    let mut e = Emitter::new(&plan.program, &inner.motions);
    let streams = inner.motions.len();
    let copies = e.copies_for(plan.result);
    let store = Sink::Store { stream: streams - 1, bytes: plan.store_bytes };
    let sink = if plan.reduction.is_some() { Sink::Total } else { store };

    let row = e.code.here();
    emit!(e.code, Xor_r32_rm32, R8D, R8D);
    e.hoist_invariants(plan.result);
    if let Some(totals) = &plan.reduction {
        e.start_totals(totals.identity, copies);
    }
    for (copies, width) in [(copies, Width::Vector), (1, Width::Vector), (1, Width::Element)] {
        if let (Some(totals), Width::Element) = (&plan.reduction, width) {
            e.fold_totals(totals.other, totals.merged);
        }
        let step = if width == Width::Vector { copies * LANES } else { 1 };
        let to_test = e.code.jump_forward();
        e.code.align(16);
        let again = e.code.here();
        e.block(plan.result, sink, copies, width);
        emit!(e.code, Add_rm64_imm8, R8, step as i32);
        e.code.land(to_test);
        emit!(e.code, Lea_r64_m, RAX, memory(R8, step));
        emit!(e.code, Cmp_r64_rm64, RAX, RCX);
        e.code.jump(Jbe_rel32_64, again);
    }
    if let Some(totals) = &plan.reduction {
        e.block(totals.stored, store, 1, Width::Element);
    }
    let frame = e.stack_slots() * VECTOR_BYTES;
    let mut code = e.code;
    for stream in 0..streams {
        emit!(code, Mov_r64_rm64, RAX, memory(RSI, 8 * stream));
        emit!(code, Add_rm64_r64, memory(RDI, 8 * stream), RAX);
    }
    emit!(code, Dec_rm64, RDX);
    code.jump(Jne_rel32_64, row);
    emit!(code, VEX_Vzeroupper);
    emit!(code, Leaveq);
    emit!(code, Retnq);

    code.align(VECTOR_BYTES);
    let constants = code.here();
    e.constants.iter().for_each(|bits| code.data([bits.to_le_bytes(); LANES].as_flattened()));

    // The entry comes last, when the size of the stack frame is known.
    let entry = code.here();
    emit!(code, Push_r64, RBP);
    emit!(code, Mov_r64_rm64, RBP, RSP);
    emit!(code, Sub_rm64_imm32, RSP, frame as i32);
    emit!(code, And_rm64_imm8, RSP, -(VECTOR_BYTES as i32));
    emit!(code, Lea_r64_m, R9, MemoryOperand::with_base_displ(RIP, constants as i64));
    code.jump(Jmp_rel32_64, row);
    Ok((code.finish()?, entry))
}
