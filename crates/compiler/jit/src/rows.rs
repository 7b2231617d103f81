//! Machine code for the two inner loops of a kernel.
//!
//! ```text
//! for each row:
//!     compute what is the same in every column, into stack slots
//!     while there are columns for it:  the body on 2 or 4 vectors, interleaved to hide latency
//!     while there are columns for it:  the body on one vector
//!     with masks, if a column is left: the body on part of a vector
//!     fold the totals of a reduction into one lane
//!     without, for each that is left:  the body on one element
//! ```
#![allow(unsafe_code)]

use itertools::Itertools;
use tensorkiln_codegen::Body;
use tensorkiln_error::Result;
use tensorkiln_hlo::Reduction;
use tensorkiln_tensor::DType;

use crate::allocator::{Allocator, MAX_COPIES};
use crate::assembler::{Assembler, Operand, Signature};
use crate::code::Code;
use crate::convention;
use crate::formula::Int;
use crate::lower::{self, Value};
use crate::program::{Id, Kind, Motion, Place, Program, Recorder, Register, Width};

/// With more instructions, the processor no longer sees from one trip into the next.
const LONG_BODY: usize = 64;

/// With no more registers than this, none is spared for a constant.
const FEW_REGISTERS: usize = 16;

/// What the two innermost loops of a kernel do, whatever their extents. Its streams are the loads, then the stores.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct RowLoop {
    pub body: Body,
    pub motions: Vec<Motion>,
    /// The nodes that go to the stores before the last.
    pub also_stored: Vec<usize>,
    /// Combines each row into the element that the store holds. Without one, each result is stored.
    pub row_reduction: Option<Reduction>,
}

impl RowLoop {
    /// Whether it moves some elements one at a time, as it does the parts of the widest type.
    #[cfg(target_arch = "x86_64")]
    pub(crate) fn gathers(&self) -> bool {
        self.motions.contains(&Motion::Strided) || self.body.iter().any(|node| node.dtype == DType::C128)
    }
}

pub struct RowsCode(Code);

impl RowsCode {
    /// `strides` has each stream's step in bytes from row to row, and then from column to column. `addresses` is
    /// left in any state.
    ///
    /// # Safety
    /// Every element that the streams visit can be read, and those of the store written. No extent is zero.
    #[inline]
    pub unsafe fn run(&self, addresses: &mut [usize], strides: &[isize], rows: usize, columns: usize) {
        // SAFETY: `generate` wrote a function of this type there, which touches only what the caller allows.
        unsafe {
            std::mem::transmute::<*const u8, convention::Rows>(self.0.entry())(
                addresses.as_mut_ptr(),
                strides.as_ptr(),
                rows,
                columns,
            )
        }
    }
}

/// The lane program of a kernel, and the instructions in it that the loops are built around.
struct Plan {
    program: Program,
    /// They store a result or, in a reduction, hold the next total.
    iteration: Vec<Id>,
    reduction: Option<Totals>,
}

/// Each copy of the body has a total in reserved registers.
struct Totals {
    /// The registers of one total, and the width of their lanes.
    parts: usize,
    width: Width,
    start: Vec<Id>,
    /// They combine the second total into the first.
    merge: Vec<Id>,
    /// They combine the first total into the store's element.
    finish: Vec<Id>,
}

impl Plan {
    fn new(kernel: &RowLoop) -> Result<Self> {
        let (program, store_stream) = (&Recorder::default(), kernel.motions.len() - 1);
        let dtype = kernel.body[kernel.body.len() - 1].dtype;
        let place = |stream: usize, byte: usize, dtype: DType| {
            // The parts of the widest type are never neighbours of their own kind.
            let is_interleaved = dtype == DType::C128 && kernel.motions[stream] == Motion::Contiguous;
            Place::Stream {
                stream,
                motion: if is_interleaved { Motion::Strided } else { kernel.motions[stream] },
                byte,
            }
        };
        let load = |stream: usize, dtype: DType| {
            lower::load(dtype, |byte, format| {
                Int::new(
                    program,
                    Kind::Load(place(stream, byte, dtype), format),
                    &[],
                    Width::holding(format.bytes()),
                )
            })
        };
        let store = |value, stream: usize, dtype: DType| {
            let mut ids = Vec::new();
            lower::store(value, dtype, |byte, format, lanes| {
                ids.push(program.push(Kind::Store(place(stream, byte, dtype), format), &[lanes.id]));
            });
            ids
        };
        let values = lower::body(program, &kernel.body, |stream, dtype| Ok(load(stream, dtype)))?;
        let value = values[values.len() - 1];
        let Some(reduction) = kernel.row_reduction else {
            let nodes = kernel.also_stored.iter().copied().chain([values.len() - 1]);
            let streams = store_stream - kernel.also_stored.len()..;
            let iteration = nodes
                .zip(streams)
                .flat_map(|(node, stream)| store(values[node], stream, kernel.body[node].dtype))
                .collect();
            return Ok(Self { iteration, reduction: None, program: program.finish() });
        };

        let identity = lower::constant(program, [reduction.identity(dtype)?.as_bytes()?; 4], dtype);
        let (parts, width) = (identity.parts().len(), identity.parts()[0].width);
        let total = |number: usize| {
            Value::of_parts(dtype, |part, width| {
                Int::new(program, Kind::Held((number * parts + part) as Register), &[], width)
            })
        };
        let hold = |value: Value| {
            (0..).zip(value.parts()).map(|(part, it)| program.push(Kind::Hold(part), &[it.id])).collect()
        };
        let add = |term| lower::binary(reduction.combiner(), total(0), term, dtype);
        let (iteration, start, merge) = (hold(add(value)), hold(identity), hold(add(total(1))));
        let totals = Totals {
            parts,
            width,
            start,
            merge,
            finish: store(add(load(store_stream, dtype)), store_stream, dtype),
        };
        Ok(Self { program: program.finish(), iteration, reduction: Some(totals) })
    }
}

pub(crate) fn generate<A: Assembler>(kernel: &RowLoop) -> Result<RowsCode> {
    let Plan { program, iteration, reduction } = &Plan::new(kernel)?;
    let of_totals = reduction.iter().flat_map(|it| [&it.start, &it.merge, &it.finish]).flatten();
    let all = program.needed_for(iteration.iter().chain(of_totals).copied(), |_| false);
    let lanes = A::VECTOR_BYTES / program.width(&all).bytes();
    let mut function =
        Allocator::new(A::new(Signature::Rows { streams: kernel.motions.len() }), program, &all);

    let row = function.code.control().new_label();
    function.code.control().bind(row);
    function.code.control().start_row();
    function.hoist_uniform(iteration);
    // A long body is mostly a chain, and gains more from copies than it loses to their spills.
    let body = function.needed_for(iteration);
    let pressure = function.pressure(&body);
    let is_light = pressure <= A::REGISTERS / if body.len() > LONG_BODY { 2 } else { 3 };
    let copies = if is_light && reduction.as_ref().is_none_or(|it| it.parts == 1) { MAX_COPIES } else { 2 };
    if let Some(totals) = reduction {
        function.reserve(totals.parts, copies);
        function.run(&totals.start, copies, lanes);
    }
    if A::REGISTERS > FEW_REGISTERS {
        function.pin_given(&body, copies * pressure + 2);
    }
    for_columns(&mut function, iteration, copies, lanes);
    for_columns(&mut function, iteration, 1, lanes);
    let is_masked = function.code.start_tail(reduction.as_ref().map_or(Width::Single, |it| it.width));
    if is_masked {
        function.run(iteration, 1, lanes);
        function.code.end_tail();
    }
    reduction.iter().for_each(|totals| totals.fold(&mut function, copies, lanes));
    if !is_masked {
        for_columns(&mut function, iteration, 1, 1);
    }
    reduction.iter().for_each(|totals| function.run(&totals.finish, 1, 1));
    function.code.control().next_row(row);
    function.code.control().leave(0);
    let slots = function.stack_slots();
    Code::new(function.code.finish(slots)?).map(RowsCode)
}

/// Repeats an iteration for as long as there are enough columns for it.
fn for_columns<A: Assembler>(function: &mut Allocator<A>, iteration: &[Id], copies: usize, lanes: usize) {
    let [test, again] = [(); 2].map(|()| function.code.control().new_label());
    function.code.control().jump(test);
    function.code.control().bind(again);
    function.run(iteration, copies, lanes);
    function.code.control().advance_columns(copies * lanes);
    function.code.control().bind(test);
    function.code.control().jump_if_columns_left(again, copies * lanes);
}

impl Totals {
    /// Merges all totals, and all their lanes, into the first lane of the first.
    fn fold<A: Assembler>(&self, function: &mut Allocator<A>, copies: usize, lanes: usize) {
        let registers =
            |total: usize| (total * self.parts..(total + 1) * self.parts).map(|it| it as Register);
        for total in 1..copies {
            registers(1)
                .zip_eq(registers(total))
                .for_each(|(to, from)| function.code.copy(to, Operand::Register(from)));
            function.run(&self.merge, 1, lanes);
        }
        for distance in (0..lanes.ilog2()).rev().map(|step| self.width.bytes() << step) {
            registers(1)
                .zip_eq(registers(0))
                .for_each(|(to, from)| function.code.shift_lanes(to, from, distance));
            function.run(&self.merge, 1, lanes);
        }
    }
}
