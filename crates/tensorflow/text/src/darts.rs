//! A double-array trie in the format of Susumu Yata's darts-clone, as models store it.

use tensorkiln_error::Result;

use crate::flatbuffer::Table;

/// No key is followed further, since a damaged trie may have a cycle.
const MAX_KEY: usize = 4096;

const HAS_VALUE: u32 = 1 << 8;
const IS_VALUE: u32 = 1 << 31;

/// A node is the position of its unit. Any units at all make a trie that is safe to search.
#[derive(Default)]
pub struct Darts(pub Vec<u32>);

#[derive(Clone, Copy)]
pub struct Cursor {
    pub node: u32,
    unit: u32,
}

impl Cursor {
    #[inline]
    fn children(self) -> u32 {
        self.node ^ ((self.unit >> 10) << ((self.unit & 1 << 9) >> 6))
    }
}

impl Darts {
    /// From a field that holds a table with the units.
    pub fn nested_in(table: Table, field: usize) -> Result<Self> {
        table.table(field)?.map_or(Ok(Vec::new()), |trie| trie.vector(0)).map(Self)
    }

    #[inline]
    pub fn at(&self, node: u32) -> Cursor {
        Cursor { node, unit: self.0.get(node as usize).copied().unwrap_or(0) }
    }

    #[inline]
    pub fn root(&self) -> Cursor {
        self.at(0)
    }

    #[inline]
    pub fn step(&self, from: Cursor, byte: u8) -> Option<Cursor> {
        let node = from.children() ^ u32::from(byte);
        let unit = *self.0.get(node as usize)?;
        (unit & (IS_VALUE | 0xff) == byte.into()).then_some(Cursor { node, unit })
    }

    #[inline]
    pub fn walk(&self, from: Cursor, bytes: &[u8]) -> Option<Cursor> {
        bytes.iter().try_fold(from, |cursor, &byte| self.step(cursor, byte))
    }

    #[inline]
    pub fn value(&self, cursor: Cursor) -> Option<u32> {
        if cursor.unit & HAS_VALUE == 0 {
            return None;
        }
        self.0.get(cursor.children() as usize).map(|unit| unit & !IS_VALUE)
    }

    /// Visits the length and the value of each key that the text starts with, from the shortest.
    #[inline]
    pub fn prefixes(&self, text: &[u8], mut visit: impl FnMut(usize, u32)) {
        let mut cursor = self.root();
        for (position, &byte) in text[..text.len().min(MAX_KEY)].iter().enumerate() {
            let Some(next) = self.step(cursor, byte) else { return };
            cursor = next;
            if let Some(value) = self.value(cursor) {
                visit(position + 1, value);
            }
        }
    }
}
