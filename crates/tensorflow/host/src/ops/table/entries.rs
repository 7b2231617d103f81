use std::hash::BuildHasher;
use std::iter::zip;

use foldhash::fast::RandomState;
use hashbrown::HashTable;
use hashbrown::hash_table::Entry;
use itertools::Itertools;
use tensorkiln_error::{Error, ErrorKind, Result};
use tensorkiln_limits::Budget;
use tensorkiln_tensor::{DType, Shape, Tensor};

use crate::keys::Keys;
use crate::rows::{copy_runs, take_rows};

/// A map for keys and values of any type, held as rows of two matrices that grow by doubling.
pub struct Entries {
    index: Index,
    /// Rows whose entries were removed.
    free: Vec<u32>,
    /// The keys and the values.
    columns: [Tensor; 2],
}

/// The numbers of the rows in use, found by their keys. It holds no key itself.
#[derive(Default)]
struct Index {
    rows: HashTable<u32>,
    hasher: RandomState,
}

impl Index {
    #[inline]
    fn find(&self, stored: Keys, key: &[u8]) -> Option<usize> {
        let row = self.rows.find(self.hasher.hash_one(key), |&row| holds(stored, row, key));
        row.map(|&row| row as usize)
    }

    #[inline]
    fn entry(&mut self, stored: Keys, key: &[u8]) -> Entry<'_, u32> {
        let Self { rows, hasher } = self;
        rows.entry(hasher.hash_one(key), |&row| holds(stored, row, key), |&row| hash_of(hasher, stored, row))
    }

    fn reserve(&mut self, stored: Keys, count: usize, budget: &Budget) -> Result<()> {
        let Self { rows, hasher } = self;
        let total = rows.len().saturating_add(count);
        budget.admit(count.saturating_mul(size_of::<u32>()))?;
        if u32::try_from(total).is_err()
            || rows.try_reserve(count, |&row| hash_of(hasher, stored, row)).is_err()
        {
            let message = format!("there is no room for a table of {total} entries");
            return Err(Error::new(ErrorKind::ResourceExhausted, message));
        }
        Ok(())
    }
}

#[inline]
fn holds(stored: Keys, row: u32, key: &[u8]) -> bool {
    stored.get(row as usize).as_deref() == Some(key)
}

fn hash_of(hasher: &RandomState, stored: Keys, row: u32) -> u64 {
    hasher.hash_one(stored.get(row as usize).as_deref().unwrap_or_default())
}

fn keys_in(matrix: &Tensor) -> Result<Keys<'_>> {
    Keys::new(matrix, matrix.dims()[0])
}

impl Entries {
    pub fn new(types: [DType; 2], widths: [usize; 2]) -> Result<Self> {
        let column = |side: usize| Tensor::zeros(Shape::new(types[side], &[0, widths[side]])?);
        Ok(Self { index: Index::default(), free: Vec::new(), columns: [column(0)?, column(1)?] })
    }

    /// A map of the same types with just these entries. Of equal keys, the last wins.
    pub fn refilled(&self, keys: &Tensor, values: &Tensor, count: usize, budget: &Budget) -> Result<Self> {
        let widths = self.columns.each_ref().map(|column| column.dims()[1]);
        let matrix = |given: &Tensor, width| {
            given.load()?;
            given.reshaped(&[count, width])?.detached()
        };
        if let Some(entries) = Self::sharing([matrix(keys, widths[0])?, matrix(values, widths[1])?], budget)?
        {
            return Ok(entries);
        }
        let mut entries = Self::new([keys.dtype(), values.dtype()], widths)?;
        entries.insert(keys, values, count, budget).map(|()| entries)
    }

    /// If no key repeats, as in nearly every vocabulary, the matrices serve as they are.
    fn sharing(columns: [Tensor; 2], budget: &Budget) -> Result<Option<Self>> {
        let (stored, count, mut index) = (keys_in(&columns[0])?, columns[0].dims()[0], Index::default());
        index.reserve(stored, count, budget)?;
        for row in 0..count {
            match stored.get(row).map(|key| index.entry(stored, &key)) {
                Some(Entry::Vacant(place)) => _ = place.insert(row as u32),
                _ => return Ok(None),
            }
        }
        Ok(Some(Self { index, free: Vec::new(), columns }))
    }

    pub fn count(&self) -> usize {
        self.index.rows.len()
    }

    /// A function that gives the row of a key.
    pub fn finder(&self) -> Result<impl Fn(&[u8]) -> Option<usize>> {
        let stored = keys_in(&self.columns[0])?;
        Ok(move |key: &[u8]| self.index.find(stored, key))
    }

    /// A row for each entry, and perhaps more.
    pub fn values(&self) -> &Tensor {
        &self.columns[1]
    }

    /// Overwrites the values of those of the `count` keys that are present.
    pub fn find(&self, keys: &Tensor, count: usize, values: &mut Tensor) -> Result<()> {
        let (keys, row_of, width) = (Keys::new(keys, count)?, self.finder()?, self.columns[1].dims()[1]);
        let found = (0..count).filter_map(|position| {
            let row = row_of(&keys.get(position)?)?;
            Some((position * width, row * width..(row + 1) * width))
        });
        copy_runs(values, &self.columns[1], &found.collect_vec())
    }

    /// Of equal keys, the last wins.
    pub fn insert(&mut self, keys: &Tensor, values: &Tensor, count: usize, budget: &Budget) -> Result<()> {
        self.reserve(count, budget)?;
        values.load()?;
        let given = Keys::new(keys, count)?;
        for position in 0..count {
            let Some(key) = given.get(position) else { continue };
            let next = self.count() as u32;
            let entry = self.index.entry(keys_in(&self.columns[0])?, &key);
            let row = *entry.or_insert_with(|| self.free.pop().unwrap_or(next)).get() as usize;
            for (column, source) in zip(&mut self.columns, [keys, values]) {
                let width = column.dims()[1];
                copy_runs(column, source, &[(row * width, position * width..(position + 1) * width)])?;
            }
        }
        Ok(())
    }

    /// Also makes the matrices the map's own, so that an insertion cannot fail halfway.
    fn reserve(&mut self, count: usize, budget: &Budget) -> Result<()> {
        self.index.reserve(keys_in(&self.columns[0])?, count, budget)?;
        let needed = self.count() + count;
        for column in &mut self.columns {
            if column.dims()[0] < needed {
                let dims = [needed.max(2 * column.dims()[0]), column.dims()[1]];
                let mut larger = Tensor::zeros_within(Shape::new(column.dtype(), &dims)?, budget)?;
                copy_runs(&mut larger, column, &[(0, 0..column.len())])?;
                *column = larger;
            }
            column.make_unique()?;
        }
        Ok(())
    }

    pub fn remove(&mut self, keys: &Tensor, count: usize) -> Result<()> {
        let (keys, stored) = (Keys::new(keys, count)?, keys_in(&self.columns[0])?);
        for key in (0..count).filter_map(|position| keys.get(position)) {
            if let Entry::Occupied(entry) = self.index.entry(stored, &key) {
                self.free.push(entry.remove().0);
            }
        }
        Ok(())
    }

    /// The keys and the values, a row for each entry, in an order that does not depend on the hash's seed.
    pub fn export(&self, budget: &Budget) -> Result<[Tensor; 2]> {
        let rows = self.index.rows.iter().map(|&row| row as usize).sorted_unstable().collect_vec();
        Ok([take_rows(&self.columns[0], &rows, budget)?, take_rows(&self.columns[1], &rows, budget)?])
    }
}
