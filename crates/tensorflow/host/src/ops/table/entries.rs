use itertools::Itertools;
use tensorkiln_error::Result;
use tensorkiln_limits::Budget;
use tensorkiln_tensor::{DType, Shape, Tensor};

use crate::keys::{Key, keys};
use crate::rows::{copy_runs, take_rows};

/// A map for keys and values of any type, held as rows of two matrices that grow by doubling.
pub struct Entries {
    rows: foldhash::HashMap<Box<[u8]>, usize>,
    /// Rows whose entries were removed.
    free: Vec<usize>,
    /// The keys and the values.
    columns: [Tensor; 2],
}

impl Entries {
    pub fn new(types: [DType; 2], widths: [usize; 2]) -> Result<Self> {
        let column = |side: usize| Tensor::zeros(Shape::new(types[side], &[0, widths[side]])?);
        Ok(Self { rows: Default::default(), free: Vec::new(), columns: [column(0)?, column(1)?] })
    }

    pub fn emptied(&self) -> Result<Self> {
        let columns = self.columns.each_ref();
        Self::new(columns.map(Tensor::dtype), columns.map(|column| column.dims()[1]))
    }

    pub fn count(&self) -> usize {
        self.rows.len()
    }

    /// Overwrites the values of those keys that are present.
    pub fn find(&self, keys: &[Key], values: &mut Tensor) -> Result<()> {
        let width = self.columns[1].dims()[1];
        let found = keys.iter().enumerate().filter_map(|(position, key)| {
            let row = self.rows.get(key.as_deref()?)?;
            Some((position * width, row * width..(row + 1) * width))
        });
        copy_runs(values, &self.columns[1], &found.collect_vec())
    }

    /// Of equal keys, the last wins.
    pub fn insert(
        &mut self,
        new_keys: &Tensor,
        new_values: &Tensor,
        count: usize,
        budget: &Budget,
    ) -> Result<()> {
        self.reserve(count, budget)?;
        let mut moves = Vec::with_capacity(count);
        for (position, key) in keys(new_keys, count, budget)?.into_iter().enumerate() {
            let Some(key) = key else { continue };
            let next = self.rows.len();
            moves.push((
                *self.rows.entry(key.into()).or_insert_with(|| self.free.pop().unwrap_or(next)),
                position,
            ));
        }
        for (column, source) in self.columns.iter_mut().zip([new_keys, new_values]) {
            let width = column.dims()[1];
            let runs =
                moves.iter().map(|&(row, position)| (row * width, position * width..(position + 1) * width));
            copy_runs(column, source, &runs.collect_vec())?;
        }
        Ok(())
    }

    fn reserve(&mut self, count: usize, budget: &Budget) -> Result<()> {
        let needed = self.rows.len() + count;
        for column in self.columns.iter_mut().filter(|column| column.dims()[0] < needed) {
            let dims = [needed.max(2 * column.dims()[0]), column.dims()[1]];
            let mut larger = Tensor::zeros_within(Shape::new(column.dtype(), &dims)?, budget)?;
            copy_runs(&mut larger, column, &[(0, 0..column.len())])?;
            *column = larger;
        }
        Ok(())
    }

    pub fn remove(&mut self, keys: &[Key]) {
        self.free.extend(keys.iter().flatten().filter_map(|key| self.rows.remove(&**key)));
    }

    /// The keys and the values, a row for each entry, in an order that does not depend on the hash's seed.
    pub fn export(&self, budget: &Budget) -> Result<[Tensor; 2]> {
        let rows = self.rows.values().copied().sorted_unstable().collect_vec();
        Ok([take_rows(&self.columns[0], &rows, budget)?, take_rows(&self.columns[1], &rows, budget)?])
    }
}
