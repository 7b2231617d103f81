//! The bits of a scan, as far as the next marker. Zeros follow them.

use super::Stop;
use super::huffman::{BAD_CODE_LENGTH, LOOKAHEAD, Table, signed};
use super::markers::{END_OF_IMAGE, Source};

pub trait Bits {
    /// Up to 16 bits.
    fn take(&mut self, count: u32) -> u32;

    /// A symbol, and the value that follows it or else 0.
    fn coded(&mut self, table: &Table) -> (u8, i16);

    /// Tells whether the unit that was just read ran past the data.
    fn end_unit(&mut self) -> Result<bool, Stop>;
}

#[inline(always)]
fn highest(bits: u64, count: u32) -> u32 {
    (bits >> 32 >> (32 - count)) as u32
}

/// Data that a marker ends, as it does in every whole file.
pub struct Whole<'a> {
    data: &'a [u8],
    /// How much of `data` has gone into `buffer`.
    position: usize,
    /// The next bits, from the highest. Between reads it has at least [`LOOKAHEAD`].
    buffer: u64,
    count: u32,
}

impl<'a> Whole<'a> {
    /// Moves `source` to its next marker, if it has one. `data` gets the bytes before it, without the zero that
    /// follows each 0xff.
    pub fn new(source: &mut Source, data: &'a mut Vec<u8>) -> Option<Self> {
        data.clear();
        let mut rest = source.rest;
        while source.marker.is_none() {
            let (plain, escape) = rest.split_at(memchr::memchr(0xff, rest)?);
            data.extend_from_slice(plain);
            let at = escape.iter().position(|&byte| byte != 0xff)?;
            rest = &escape[at + 1..];
            match escape[at] {
                0 => data.push(0xff),
                marker => (source.marker, source.rest) = (Some(marker), rest),
            }
        }
        data.extend([0; 8]);
        let mut bits = Self { data, position: 0, buffer: 0, count: 0 };
        bits.refill();
        Some(bits)
    }

    /// Leaves at least 56 bits, with no branch that depends on the data (Fabian Giesen's "variant 4").
    #[inline(always)]
    fn refill(&mut self) {
        let next = self.data.get(self.position..).and_then(<[u8]>::first_chunk);
        self.buffer |= next.map_or(0, |&bytes| u64::from_be_bytes(bytes)) >> self.count;
        self.position += (63 - self.count as usize) / 8;
        self.count |= 56;
    }

    #[inline(always)]
    fn consume(&mut self, count: u32) -> u32 {
        let bits = highest(self.buffer, count);
        self.buffer <<= count;
        self.count -= count;
        bits
    }
}

impl Bits for Whole<'_> {
    #[inline(always)]
    fn take(&mut self, count: u32) -> u32 {
        self.refill();
        self.consume(count)
    }

    #[inline(always)]
    fn coded(&mut self, table: &Table) -> (u8, i16) {
        // Looking up first keeps the refill off the chain from one symbol to the next.
        let entry = table.entry(self.buffer);
        self.refill();
        if entry.value != 0 {
            self.consume(entry.length.into());
            return (entry.symbol, entry.value);
        }
        let (symbol, length) = match entry.length {
            0 => table.search(self.buffer, LOOKAHEAD + 1),
            length => (entry.symbol, length.into()),
        };
        self.consume(length);
        let size = u32::from(symbol & 15);
        (symbol, signed(self.consume(size), size))
    }

    #[inline(always)]
    fn end_unit(&mut self) -> Result<bool, Stop> {
        Ok(8 * self.position - self.count as usize > 8 * (self.data.len() - 8))
    }
}

/// Data that runs into the end of the file.
///
/// Which rows TensorFlow gives then depends on the unit in which libjpeg-turbo, reading ahead, meets the end. So this
/// fetches each byte exactly when that does.
pub struct Truncated<'s, 'a> {
    /// It stays at the start of the current unit.
    source: &'s mut Source<'a>,
    rest: &'a [u8],
    buffer: u64,
    /// Below zero once the data has run out.
    count: i32,
    /// A unit that starts at least this many bytes before the end is fetched six bytes at a time.
    ample: usize,
    stop: Option<Stop>,
}

impl<'s, 'a> Truncated<'s, 'a> {
    pub fn new(source: &'s mut Source<'a>, ample: usize) -> Self {
        Self { rest: source.rest, source, buffer: 0, count: 0, ample, stop: None }
    }

    fn next_byte(&mut self) -> Option<u8> {
        if self.rest.is_empty() {
            match (self.source.rest, self.source.recovers) {
                ([], false) => self.stop = Some(Stop::Failed(Stop::Cut.into())),
                (_, false) => self.stop = Some(Stop::Cut),
                (unit, true) if unit.iter().all(|&byte| byte == 0xff) => {
                    self.source.marker = Some(END_OF_IMAGE)
                }
                // TensorFlow hands over the unit's bytes again, until some unit ends with the file.
                (unit, true) => self.rest = unit,
            }
        }
        self.rest.split_off_first().copied()
    }

    fn fetch_byte(&mut self) -> Option<()> {
        if self.source.marker.is_some() || self.stop.is_some() {
            return None;
        }
        let byte = self.next_byte()?;
        if byte == 0xff {
            let code = std::iter::from_fn(|| self.next_byte()).find(|&code| code != 0xff)?;
            if code != 0 {
                self.source.marker = Some(code);
                return None;
            }
        }
        self.buffer |= u64::from(byte) << (56 - self.count);
        self.count += 8;
        Some(())
    }

    fn is_ample(&self) -> bool {
        self.source.rest.len() >= self.ample
    }

    fn fetch(&mut self, needed: u32) {
        let wanted = match self.is_ample() {
            true if self.count <= 16 && needed > 0 => self.count + 48,
            false if self.count < needed as i32 => 57,
            _ => return,
        };
        while self.count < wanted && self.fetch_byte().is_some() {}
    }

    fn consume(&mut self, count: u32) -> u32 {
        let bits = highest(self.buffer, count);
        self.buffer <<= count;
        self.count -= count as i32;
        bits
    }

    fn symbol(&mut self, table: &Table) -> u8 {
        self.fetch(8);
        let (symbol, length) = table.search(self.buffer, 1);
        if length <= 8 || self.is_ample() {
            self.consume(length);
            return symbol;
        }
        let mut code = self.take(9);
        for length in 9..BAD_CODE_LENGTH {
            match table.symbol(code, length) {
                Some(symbol) => return symbol,
                None => code = code << 1 | self.take(1),
            }
        }
        0
    }
}

impl Bits for Truncated<'_, '_> {
    fn take(&mut self, count: u32) -> u32 {
        self.fetch(count);
        self.consume(count)
    }

    fn coded(&mut self, table: &Table) -> (u8, i16) {
        let symbol = self.symbol(table);
        let size = u32::from(symbol & 15);
        (symbol, signed(self.take(size), size))
    }

    fn end_unit(&mut self) -> Result<bool, Stop> {
        self.source.rest = self.rest;
        self.stop.take().map_or(Ok(self.count < 0), Err)
    }
}
