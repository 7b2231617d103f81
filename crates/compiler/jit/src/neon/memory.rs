//! The instructions for each way of reaching memory. Narrow elements lie side by side in the register too, and are
//! widened after a load, or narrowed before a store.

use dynasmrt::DynasmApi;

use super::{Neon, TEMPORARY};
use crate::arm::{Address, emit};
use crate::assembler::Elements;
use crate::program::{Format, Motion, Place, Register};

/// Emits an instruction that moves one lane at `x9`, and steps on to the next.
macro_rules! one_lane {
    ($neon:expr, $instruction:ident, $register:expr, $bytes:expr, $lane:expr) => {
        match $bytes {
            1 => emit!($neon.0; $instruction {V($register).B * 1}[$lane], [x9], x10),
            2 => emit!($neon.0; $instruction {V($register).H * 1}[$lane], [x9], x10),
            4 => emit!($neon.0; $instruction {V($register).S * 1}[$lane], [x9], x10),
            _ => emit!($neon.0; $instruction {V($register).D * 1}[$lane], [x9], x10),
        }
    };
}

/// Emits an instruction that moves the first bytes of a register.
macro_rules! first_bytes {
    ($neon:expr, $instruction:ident, $register:expr, $at:expr, $bytes:expr) => {{
        let (base, offset) = $neon.0.reachable($at, $bytes);
        match $bytes {
            1 => emit!($neon.0; $instruction B($register), [XSP(base), offset]),
            2 => emit!($neon.0; $instruction H($register), [XSP(base), offset]),
            4 => emit!($neon.0; $instruction S($register), [XSP(base), offset]),
            8 => emit!($neon.0; $instruction D($register), [XSP(base), offset]),
            _ => emit!($neon.0; $instruction Q($register), [XSP(base), offset]),
        }
    }};
}

fn is_strided(elements: Elements) -> bool {
    matches!(elements.place, Place::Stream { motion: Motion::Strided, .. })
}

impl Neon {
    pub(super) fn load_bytes(&mut self, to: Register, at: Address, bytes: usize) {
        first_bytes!(self, ldr, to, at, bytes);
    }

    pub(super) fn store_bytes(&mut self, from: Register, at: Address, bytes: usize) {
        first_bytes!(self, str, from, at, bytes);
    }

    pub(super) fn load_elements(&mut self, to: Register, elements: Elements) {
        let (at, Elements { format, lanes, .. }) = (self.0.locate(elements), elements);
        if elements.are_neighbours() {
            self.load_bytes(to, at, format.bytes() * lanes);
        } else {
            self.broadcast(to, at, format.bytes());
        }
        if is_strided(elements) {
            emit!(self.0; add x9, x9, x10);
            (1..lanes as u32).for_each(|lane| one_lane!(self, ld1, to, format.bytes(), lane));
        }
        match format {
            Format::Plain(1) => emit!(self.0; uxtl V(to).H8, V(to).B8; uxtl V(to).S4, V(to).H4),
            Format::Signed(1) => emit!(self.0; sxtl V(to).H8, V(to).B8; sxtl V(to).S4, V(to).H4),
            Format::Plain(2) => emit!(self.0; uxtl V(to).S4, V(to).H4),
            Format::Signed(_) => emit!(self.0; sxtl V(to).S4, V(to).H4),
            Format::Half => emit!(self.0; fcvtl V(to).S4, V(to).H4),
            Format::Plain(_) => {}
        }
    }

    fn broadcast(&mut self, to: Register, at: Address, bytes: usize) {
        let base = self.0.in_register(at);
        match bytes {
            1 => emit!(self.0; ld1r {V(to).B16 * 1}, [XSP(base)]),
            2 => emit!(self.0; ld1r {V(to).H8 * 1}, [XSP(base)]),
            4 => emit!(self.0; ld1r {V(to).S4 * 1}, [XSP(base)]),
            _ => emit!(self.0; ld1r {V(to).D2 * 1}, [XSP(base)]),
        }
    }

    pub(super) fn store_elements(&mut self, from: Register, elements: Elements) {
        let (at, Elements { format, lanes, .. }) = (self.0.locate(elements), elements);
        let (bytes, narrow) = (format.bytes(), TEMPORARY);
        match bytes {
            _ if format == Format::Half => self.narrow_to_halves(narrow, from),
            1 => emit!(self.0; xtn V(narrow).H4, V(from).S4; xtn V(narrow).B8, V(narrow).H8),
            2 => emit!(self.0; xtn V(narrow).H4, V(from).S4),
            _ => {}
        }
        let from = if bytes < 4 { narrow } else { from };
        if is_strided(elements) {
            (0..lanes as u32).for_each(|lane| one_lane!(self, st1, from, bytes, lane));
        } else {
            self.store_bytes(from, at, bytes * lanes);
        }
    }
}
