//! From coefficients to the symbols and the bits of a scan (T.81, F.1.2 and G.1.2).

use std::iter::zip;
use std::ops::Range;

use itertools::iproduct;
use tensorkiln_error::Result;
use tensorkiln_limits::Budget;

use super::Class;
use super::blocks::Component;
use super::codes::Code;

const SIXTEEN_ZEROS: u8 = 0xf0;

pub enum Token {
    Symbol { table: usize, class: Class, symbol: u8 },
    Bits(Code),
}

/// What one scan holds.
pub struct Pass<'a> {
    pub components: &'a [Component],
    /// The coefficients, in the order of the file.
    pub band: Range<usize>,
    /// How many of their lowest bits are left for later.
    pub shift: u8,
    /// Whether all higher bits than one were sent before.
    pub refines: bool,
}

impl Pass<'_> {
    pub fn uses(&self, class: Class) -> bool {
        match class {
            Class::Mean => self.band.start == 0 && !self.refines,
            Class::Detail => self.band.end > 1,
        }
    }

    pub fn tokens(&self, budget: &Budget, emit: impl FnMut(Token)) -> Result<()> {
        let side = |own: &Component| if self.components.len() > 1 { own.side } else { 1 };
        let (first, mut means) = (&self.components[0], [0; 3]);
        let mut coder = Coder { emit, table: 0, ended_blocks: 0, corrections: Vec::new() };
        for unit_row in 0..first.rows.div_ceil(side(first)) {
            budget.poll()?;
            for unit_column in 0..first.columns.div_ceil(side(first)) {
                for (own, mean) in zip(self.components, &mut means) {
                    coder.table = own.table();
                    for (y, x) in iproduct!(0..side(own), 0..side(own)) {
                        let (row, column) = (unit_row * side(own) + y, unit_column * side(own) + x);
                        // A block that only fills up its unit repeats the mean before it, which costs least.
                        let block = match row < own.rows && column < own.columns {
                            true => own.blocks[row * own.columns + column],
                            false => std::array::from_fn(|k| if k == 0 { *mean } else { 0 }),
                        };
                        self.code_block(&mut coder, &block, std::mem::replace(mean, block[0]));
                    }
                }
            }
        }
        coder.flush_ends();
        Ok(())
    }

    fn code_block(&self, coder: &mut Coder<impl FnMut(Token)>, block: &[i16; 64], previous_mean: i16) {
        if self.uses(Class::Mean) {
            coder.value(Class::Mean, 0, (block[0] >> self.shift) - (previous_mean >> self.shift));
        } else if self.band.start == 0 {
            coder.bit(block[0] >> self.shift & 1 == 1);
        }
        let details =
            block[self.band.start.max(1)..self.band.end].iter().map(|value| value / (1 << self.shift));
        match (self.uses(Class::Detail), self.refines) {
            (false, _) => {}
            (true, false) => coder.first_details(details),
            (true, true) => coder.refined_details(details),
        }
        // Only a progressive scan counts ended blocks. The limits are the format's and libjpeg's buffer's.
        if self.band.start == 0 || coder.ended_blocks == 0x7fff || coder.corrections.len() > 937 {
            coder.flush_ends();
        }
    }
}

struct Coder<F> {
    emit: F,
    table: usize,
    /// How many blocks in a row have nothing new in the rest of the band, and the bits that refine their old values.
    ended_blocks: u32,
    corrections: Vec<bool>,
}

impl<F: FnMut(Token)> Coder<F> {
    fn symbol(&mut self, class: Class, symbol: u8) {
        (self.emit)(Token::Symbol { table: self.table, class, symbol });
    }

    fn bit(&mut self, bit: bool) {
        (self.emit)(Token::Bits(Code { bits: bit.into(), length: 1 }));
    }

    fn value(&mut self, class: Class, zeros: u8, value: i16) {
        let length = u16::BITS - value.unsigned_abs().leading_zeros();
        self.symbol(class, zeros << 4 | length as u8);
        (self.emit)(Token::Bits(Code { bits: (value - i16::from(value < 0)) as u32, length }));
    }

    fn flush_ends(&mut self) {
        if let Some(length) = self.ended_blocks.checked_ilog2() {
            self.symbol(Class::Detail, (length as u8) << 4);
            (self.emit)(Token::Bits(Code { bits: std::mem::take(&mut self.ended_blocks), length }));
            std::mem::take(&mut self.corrections).into_iter().for_each(|bit| self.bit(bit));
        }
    }

    fn first_details(&mut self, values: impl Iterator<Item = i16>) {
        let mut zeros = 0;
        for value in values {
            if value == 0 {
                zeros += 1;
                continue;
            }
            self.flush_ends();
            (0..zeros / 16).for_each(|_| self.symbol(Class::Detail, SIXTEEN_ZEROS));
            self.value(Class::Detail, zeros % 16, value);
            zeros = 0;
        }
        self.ended_blocks += u32::from(zeros > 0);
    }

    /// A value of size 1 is new. A larger one was sent before, and its last bit follows the next symbol.
    fn refined_details(&mut self, values: impl Iterator<Item = i16> + Clone) {
        let mut new_left = values.clone().filter(|value| value.abs() == 1).count();
        let (mut zeros, mut corrections) = (0, Vec::new());
        for value in values {
            if value == 0 {
                zeros += 1;
                continue;
            }
            while zeros >= 16 && new_left > 0 {
                self.flush_ends();
                self.symbol(Class::Detail, SIXTEEN_ZEROS);
                corrections.drain(..).for_each(|bit| self.bit(bit));
                zeros -= 16;
            }
            if value.abs() > 1 {
                corrections.push(value % 2 != 0);
                continue;
            }
            self.flush_ends();
            self.value(Class::Detail, zeros, value);
            corrections.drain(..).for_each(|bit| self.bit(bit));
            (zeros, new_left) = (0, new_left - 1);
        }
        self.ended_blocks += u32::from(zeros > 0 || !corrections.is_empty());
        self.corrections.append(&mut corrections);
    }
}
