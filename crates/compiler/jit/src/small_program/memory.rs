//! What a small program's memory holds at each point, so that a step can take its operands from registers.

use std::array;
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};
use tensorkiln_codegen::{Access, Array, Buffer};
use tensorkiln_error::Result;
use tensorkiln_tensor::DType;

use super::{Address, LANES, Layout};
use crate::formula::Int;
use crate::lower::{self, Value};
use crate::program::{Format, Id, Kind, Operation, Place, Recorder, Register, Width};

/// Elements of one type, numbered from a byte of a buffer.
#[derive(Clone, Copy)]
pub(super) struct Span {
    pub buffer: Buffer,
    pub start: usize,
    pub dtype: DType,
}

impl Span {
    pub fn of(array: &Array) -> Self {
        Self { buffer: array.buffer, start: array.byte_offset(), dtype: array.shape.dtype() }
    }

    pub fn under(access: &Access) -> Self {
        Self { buffer: access.buffer, start: 0, dtype: access.dtype }
    }

    fn byte(self, element: isize) -> usize {
        self.start + element as usize * self.dtype.size()
    }

    /// Cuts a run of neighbours into those that one instruction can move.
    pub fn pieces(self, run: Range<usize>) -> impl Iterator<Item = Range<usize>> {
        let (size, mut start) = (self.dtype.size(), run.start);
        std::iter::from_fn(move || {
            let len = match run.end - start {
                0 => return None,
                LANES.. if size <= 8 => LANES,
                2.. if (4..=8).contains(&size) => 2,
                _ => 1,
            };
            start += len;
            Some(start - len..start)
        })
    }
}

/// The bytes that one instruction moves.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Cell {
    address: Address,
    lanes: usize,
    lane_bytes: usize,
}

impl Cell {
    fn place(self) -> Place {
        Place::Memory { base: self.address.base, offset: self.address.offset, lanes: self.lanes }
    }

    fn overlaps(self, other: Self) -> bool {
        let end = |cell: Self| cell.address.offset + cell.lanes * cell.lane_bytes;
        self.address.offset < end(other) && other.address.offset < end(self)
    }
}

#[derive(Default)]
struct Storage {
    /// The type of the elements that are known, and for each one's address a vector and its lane.
    dtype: Option<DType>,
    known: FxHashMap<usize, (usize, u8)>,
    is_read: bool,
    /// The cells that are loaded, each with the depth of the deepest loop that does so.
    loaded: BTreeMap<Cell, usize>,
    /// The stores, each with its cell unless that is only known at run time.
    stores: Vec<(Id, Option<Cell>)>,
}

pub(super) struct Memory<'p, 'l> {
    program: &'p Recorder,
    layout: &'l mut dyn Layout,
    storages: FxHashMap<Buffer, Storage>,
    vectors: Vec<Value<'p>>,
    /// Reserved register `i` has a copy of cell `i`. Stores still go to memory too, so no exit needs to write it back.
    carried: Vec<Cell>,
    /// How many loops are around the current step.
    pub depth: usize,
}

impl<'p, 'l> Memory<'p, 'l> {
    pub fn new(program: &'p Recorder, layout: &'l mut dyn Layout, carried: Vec<Cell>) -> Self {
        for (register, cell) in (0..).zip(&carried) {
            let first = program.push(Kind::Load(cell.place(), Format::Plain(cell.lane_bytes)), &[]);
            program.push(Kind::Hold(register), &[first]);
        }
        Self { program, layout, storages: FxHashMap::default(), vectors: Vec::new(), carried, depth: 0 }
    }

    pub fn into_layout(self) -> &'l mut dyn Layout {
        self.layout
    }

    /// One to four elements, in as many lanes. A single one fills them all.
    pub fn read(&mut self, span: Span, elements: &[isize]) -> Result<Value<'p>> {
        if let Some((tensor, offset)) = self.layout.constant(span.buffer) {
            let start = |lane: usize| offset + span.byte(elements[lane.min(elements.len() - 1)]);
            let [a, b, c, d] =
                array::from_fn(|lane| tensor.bytes_in(start(lane)..start(lane) + span.dtype.size()));
            return Ok(lower::constant(self.program, [a?, b?, c?, d?], span.dtype));
        }
        let origin = self.layout.address(span.buffer).offset;
        let known = &self.storage_as(span).known;
        let missing = elements.iter().copied().filter(|&it| !known.contains_key(&(origin + span.byte(it))));
        for run in missing.sorted().dedup().collect_vec().chunk_by(|a, b| a + 1 == *b) {
            for piece in span.pieces(0..run.len()) {
                let value = self.load(span, run[piece.start], piece.len(), None);
                self.learn(span, &run[piece], value);
            }
        }
        let known = &self.storage_as(span).known;
        let sources = elements.iter().map(|&it| known[&(origin + span.byte(it))]).collect_vec();
        Ok(self.assemble(&sources))
    }

    /// Brings lanes of several vectors together.
    fn assemble(&self, sources: &[(usize, u8)]) -> Value<'p> {
        let from = |vector: usize| {
            let own =
                |lane: usize| sources.get(lane).filter(|source| source.0 == vector).map(|source| source.1);
            let only = (0..LANES).filter_map(own).all_equal_value().ok();
            // A single lane goes everywhere, since other steps are likely to want it so too.
            let is_in_place = (0..LANES).all(|lane| own(lane).is_none_or(|it| it as usize == lane));
            let order = match only {
                Some(lane) if !is_in_place || sources.len() == 1 => [lane; LANES],
                _ => array::from_fn(|lane| own(lane).unwrap_or(lane as u8)),
            };
            let lanes = (0..LANES).filter(|&lane| own(lane).is_some()).map(|lane| 1 << lane).sum::<u8>();
            (shuffled(self.vectors[vector], order), lanes)
        };
        let parts = sources.iter().map(|source| source.0).unique().map(from);
        let blend = |(all, _): (Value<'p>, u8), (part, lanes)| {
            (all.zip(part, |x, y| x.with(Operation::Blend(lanes, x.width), y)), 0)
        };
        parts.reduce(blend).expect("there is an element").0
    }

    pub fn write(&mut self, span: Span, elements: &[isize], value: Value<'p>) {
        let mut first = 0;
        for run in elements.chunk_by(|a, b| a + 1 == *b) {
            for piece in span.pieces(first..first + run.len()) {
                let order = array::from_fn(
                    |lane| if piece.len() == 1 { piece.start } else { (piece.start + lane) % LANES } as u8,
                );
                self.store(span, elements[piece.start], piece.len(), shuffled(value, order), None);
            }
            first += run.len();
        }
        self.learn(span, elements, value);
    }

    /// Loads one [piece](Span::pieces), moved by an `offset` in bytes.
    pub fn load(&mut self, span: Span, first: isize, lanes: usize, offset: Option<Int<'p>>) -> Value<'p> {
        self.keep_stores(span.buffer);
        lower::load(span.dtype, |byte, format| {
            let (cell, depth) = (self.cell(span, first, byte, lanes, format), self.depth);
            if offset.is_none() && format.bytes() >= 4 {
                let deepest = self.storage(span.buffer).loaded.entry(cell).or_default();
                *deepest = depth.max(*deepest);
            }
            let kind = match self.register_of(cell).filter(|_| offset.is_none()) {
                Some(register) => Kind::Recall { register, lanes },
                None => Kind::Load(cell.place(), format),
            };
            Int::new(self.program, kind, offset.as_slice(), Width::holding(format.bytes()))
        })
    }

    /// The counterpart of [`Self::load`].
    pub fn store(
        &mut self,
        span: Span,
        first: isize,
        lanes: usize,
        value: Value<'p>,
        offset: Option<Int<'p>>,
    ) {
        lower::store(value, span.dtype, |byte, format, bits| {
            let cell = self.cell(span, first, byte, lanes, format);
            let operands = [bits].into_iter().chain(offset).map(|it| it.id).collect_vec();
            let id = self.program.push(Kind::Store(cell.place(), format), &operands);
            self.register_of(cell).map(|register| self.program.push(Kind::Hold(register), &[bits.id]));
            let storage = self.storage(span.buffer);
            storage.stores.push((id, offset.is_none().then_some(cell)));
            if offset.is_some() {
                storage.known.clear();
            }
        });
    }

    /// Says that something reads a buffer in memory.
    pub fn keep_stores(&mut self, buffer: Buffer) {
        self.storage(buffer).is_read = true;
    }

    /// For a point that more than one way leads to.
    pub fn forget(&mut self) {
        self.storages.values_mut().for_each(|storage| storage.known.clear());
        self.vectors.clear();
    }

    /// Each vector that is known may need a slot on the stack, so past some number memory is the better place.
    pub fn forget_if_crowded(&mut self) {
        const MAX_VECTORS: usize = 512;
        if self.vectors.len() > MAX_VECTORS {
            self.forget();
        }
    }

    /// The stores to `private` storages whose every reader took the value from a register.
    pub fn unread_stores(&self, private: &[Buffer]) -> FxHashSet<Id> {
        let unread =
            private.iter().filter_map(|buffer| self.storages.get(buffer)).filter(|storage| !storage.is_read);
        unread.flat_map(|storage| storage.stores.iter().map(|store| store.0)).collect()
    }

    /// The cells that are most worth a register: those that the deepest loops load, and that are only stored whole.
    pub fn carried_cells(&self, most: usize) -> Vec<Cell> {
        let of_storage = |storage: &Storage| {
            let is_stored_whole = |cell: Cell| {
                let mut stores =
                    storage.stores.iter().filter(|store| store.1.is_none_or(|it| it.overlaps(cell)));
                stores.next().is_some_and(|first| first.1 == Some(cell))
                    && stores.all(|store| store.1 == Some(cell))
            };
            let loaded = storage.loaded.iter().map(|(&cell, &depth)| (Reverse(depth), cell.lanes, cell));
            loaded.filter(|&(depth, _, cell)| depth.0 > 0 && is_stored_whole(cell)).collect_vec()
        };
        self.storages.values().flat_map(of_storage).sorted().take(most).map(|(.., cell)| cell).collect()
    }

    fn register_of(&self, cell: Cell) -> Option<Register> {
        self.carried.iter().position(|&carried| carried == cell).map(|register| register as Register)
    }

    fn cell(&mut self, span: Span, first: isize, byte: usize, lanes: usize, format: Format) -> Cell {
        let Address { base, offset } = self.layout.address(span.buffer);
        Cell {
            address: Address { base, offset: offset + span.byte(first) + byte },
            lanes,
            lane_bytes: format.bytes(),
        }
    }

    fn learn(&mut self, span: Span, elements: &[isize], value: Value<'p>) {
        let (origin, vector) = (self.layout.address(span.buffer).offset, self.vectors.len());
        self.vectors.push(value);
        let lanes = elements.iter().zip(0..).map(|(&it, lane)| (origin + span.byte(it), (vector, lane)));
        self.storage_as(span).known.extend(lanes);
    }

    fn storage(&mut self, buffer: Buffer) -> &mut Storage {
        self.storages.entry(self.layout.storage(buffer)).or_default()
    }

    /// Elements of another type have to go through memory.
    fn storage_as(&mut self, span: Span) -> &mut Storage {
        let storage = self.storage(span.buffer);
        if storage.dtype.replace(span.dtype) != Some(span.dtype) {
            storage.known.clear();
        }
        storage
    }
}

/// Lane `i` takes the lane that entry `i` of `order` names.
pub(super) fn shuffled(value: Value, order: [u8; LANES]) -> Value {
    value.map(|x| {
        if order == [0, 1, 2, 3] || x.is_uniform() {
            x
        } else {
            x.cast(Operation::Shuffle(order, x.width), x.width)
        }
    })
}
