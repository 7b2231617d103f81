//! The bytecode's primitives. Nothing is allocated for a count before the bytes behind it have been read.

use tensorkiln_error::{Error, Result, bad_model};

#[derive(Clone, Copy)]
pub(super) struct Reader<'a> {
    rest: &'a [u8],
    /// From the start of the file, to which sections are aligned.
    offset: usize,
}

impl<'a> Reader<'a> {
    pub fn new(file: &'a [u8]) -> Self {
        Self { rest: file, offset: 0 }
    }

    pub fn is_empty(&self) -> bool {
        self.rest.is_empty()
    }

    pub fn damaged(&self, problem: impl std::fmt::Display) -> Error {
        bad_model!("the StableHLO module is damaged at byte {}: {problem}", self.offset)
    }

    pub fn bytes(&mut self, count: usize) -> Result<&'a [u8]> {
        let taken = self.rest.split_off(..count).ok_or_else(|| self.damaged("it ends too soon"))?;
        self.offset += count;
        Ok(taken)
    }

    pub fn byte(&mut self) -> Result<u8> {
        Ok(self.bytes(1)?[0])
    }

    /// The next `count` bytes, to be read on their own.
    pub fn part(&mut self, count: usize) -> Result<Self> {
        Ok(Self { offset: self.offset, rest: self.bytes(count)? })
    }

    /// Little-endian. The first byte's trailing zeros say how many more there are.
    pub fn number(&mut self) -> Result<u64> {
        let first = self.byte()?;
        let more = first.trailing_zeros();
        let high = self.bytes(more as usize)?.iter().rev().fold(0, |high, &byte| high << 8 | u64::from(byte));
        Ok(if first == 0 { high } else { (high << 8 | u64::from(first)) >> (more + 1) })
    }

    /// In zigzag form.
    pub fn signed(&mut self) -> Result<i64> {
        let number = self.number()?;
        Ok((number >> 1) as i64 ^ -((number & 1) as i64))
    }

    pub fn size(&mut self) -> Result<usize> {
        Ok(self.number()?.try_into().unwrap_or(usize::MAX))
    }

    /// A number with a flag in its lowest bit.
    pub fn flagged(&mut self) -> Result<(usize, bool)> {
        self.size().map(|both| (both >> 1, both & 1 == 1))
    }

    /// The entry of `table` whose index comes next.
    pub fn pick<'t, T>(&mut self, table: &'t [T], kind: &str) -> Result<&'t T> {
        let index = self.size()?;
        table.get(index).ok_or_else(|| self.damaged(format_args!("there is no {kind} {index}")))
    }

    /// A count, and that many items. Each item takes at least one byte.
    pub fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        (0..self.size()?).map(|_| item(self)).collect()
    }

    /// A size, and that many bytes.
    pub fn blob(&mut self) -> Result<Self> {
        let size = self.size()?;
        self.part(size)
    }

    pub fn rest(self) -> &'a [u8] {
        self.rest
    }

    pub fn terminated_text(&mut self) -> Result<String> {
        let length = self.rest.iter().take_while(|&&byte| byte != 0).count();
        Ok(String::from_utf8_lossy(&self.bytes(length + 1)?[..length]).into_owned())
    }

    /// A section's kind and contents.
    pub fn section(&mut self) -> Result<(u8, Self)> {
        const ALIGNED: u8 = 0x80;
        let (kind, size) = (self.byte()?, self.size()?);
        if kind & ALIGNED != 0 {
            let alignment = self.size()?;
            let start = self
                .offset
                .checked_next_multiple_of(alignment)
                .ok_or_else(|| self.damaged("a bad alignment"))?;
            self.bytes(start - self.offset)?;
        }
        Ok((kind & !ALIGNED, self.part(size)?))
    }
}
