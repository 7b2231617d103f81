//! Updating some rows of tables by any rule, at a cost that does not depend on how many other rows they have.

use std::iter::zip;

use itertools::Itertools;
use tensorkiln_error::Result;
use tensorkiln_hlo::{Builder, Direction, Reduction, Value};
use tensorkiln_tensor::DType;

/// A row of `changes` for each of `indices`, which are a vector and in range.
#[derive(Clone, Copy)]
pub(super) struct RowChanges {
    pub indices: Value,
    pub changes: Value,
}

impl RowChanges {
    /// `rule` maps some rows of each table, their changes and `settings` to the new rows. A row that is named twice
    /// sees its own first update.
    ///
    /// All rows are first updated at once, apart from the tables. A loop then redoes the repeats, each from the
    /// result before it, and one scatter writes each table. So no table ever holds half an update.
    pub fn apply(
        self,
        ir: &mut Builder,
        tables: &[Value],
        settings: &[Value],
        rule: impl Fn(&mut Builder, &[Value], Value, &[Value]) -> Result<Vec<Value>>,
    ) -> Result<Vec<Value>> {
        let (count, vectors) = (ir.shape(self.indices).len(), ir.expand_dims(self.indices, 1)?);
        let old: Vec<_> = tables.iter().map(|&table| ir.gather(table, vectors, 0, 0)).try_collect()?;
        let mut new = rule(ir, &old, self.changes, settings)?;
        if count > 1 {
            let [repeats, earlier, later] = self.repeats(ir)?;
            let first = ir.integer(ir.dtype(repeats), 0)?;
            let mut row = ir.dims(self.changes);
            row[0] = 1;
            let state = [&[first, repeats, earlier, later, self.changes], settings, &new].concat();
            let fixed = 1..state.len() - new.len();
            let redo = |ir: &mut Builder, state: &[Value]| {
                let (trip, rows) = (state[0], &state[fixed.end..]);
                let (earlier, later) = (ir.take(state[2], trip, 0)?, ir.take(state[3], trip, 0)?);
                let change = ir.dynamic_slice(state[4], &[later], &row)?;
                let old: Vec<_> =
                    rows.iter().map(|&x| ir.dynamic_slice(x, &[earlier], &row)).try_collect()?;
                let new = rule(ir, &old, change, &state[5..fixed.end])?;
                let rows: Vec<_> = zip(rows, new)
                    .map(|(&x, new)| ir.dynamic_update_slice(x, new, &[later]))
                    .try_collect()?;
                Ok([&[ir.add(trip, 1)?], &state[fixed.clone()], &rows].concat())
            };
            new = ir.while_loop(&state, |ir, state| ir.lt(state[0], state[1]), redo)?.split_off(fixed.end);
        }
        // Of the rows for one index, the last one stays.
        zip(tables, new).map(|(&table, rows)| ir.scatter(table, vectors, rows, None)).collect()
    }

    /// How many indices repeat an earlier one, and two vectors that start with a position for each of those: that
    /// of its previous occurrence, and its own. For `[7, 3, 7, 7]` they are 2, `[0, 2, _]` and `[2, 3, _]`.
    fn repeats(self, ir: &mut Builder) -> Result<[Value; 3]> {
        let count = ir.shape(self.indices).len();
        let counter = if i32::try_from(count).is_ok() { DType::I32 } else { DType::I64 };
        let positions = ir.iota(counter, &[count], 0)?;
        let sorted = ir.sort(&[self.indices, positions], 0, &[Direction::Ascending])?;
        let mut neighbours = |x| Ok((ir.slice_axis(x, 0, 0..count - 1)?, ir.slice_axis(x, 0, 1..count)?));
        let pairs: Vec<_> = sorted.into_iter().map(&mut neighbours).collect::<Result<_>>()?;
        let [(previous_index, index), (earlier, later)] = [pairs[0], pairs[1]];
        let is_repeat = ir.eq(previous_index, index)?;
        let is_repeat = ir.convert(is_repeat, counter)?;
        let repeats_first = ir.sort(&[is_repeat, earlier, later], 0, &[Direction::Descending])?;
        Ok([ir.reduce(Reduction::Sum, is_repeat, &[0])?, repeats_first[1], repeats_first[2]])
    }
}
