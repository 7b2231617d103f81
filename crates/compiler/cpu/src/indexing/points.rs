//! Index vectors, and gathers.
#![allow(unsafe_code)]

use std::iter::zip;
use std::ops::Range;

use tensorkiln_codegen::{Array, by_block, part};
use tensorkiln_error::Result;
use tensorkiln_tensor::row_major_strides;

use super::{Indices, copy_run};
use crate::setup::Setup;
use crate::stored::OnDemand;
use crate::workspace::{Address, Kernel, Workspace};

/// Index vectors, each of which picks a run of elements.
pub(super) struct Points {
    pub indices: Indices,
    /// The size of each indexed axis, and its stride in bytes.
    pub axes: Vec<(i64, usize)>,
    pub run_bytes: usize,
}

impl Points {
    pub fn new(setup: &mut Setup, indices: &Array, table: &Array, first_axis: usize) -> Option<Self> {
        let (dims, size) = (table.shape.dims(), table.shape.dtype().size());
        let indexed = first_axis..first_axis + indices.shape.dims().last()?;
        let strides = row_major_strides(dims);
        Some(Self {
            indices: Indices::new(setup, indices)?,
            run_bytes: dims[indexed.end..].iter().product::<usize>() * size,
            axes: indexed.map(|axis| (dims[axis] as i64, strides[axis] * size)).collect(),
        })
    }

    /// The byte offset of a point's run after clamping, and whether it was in range.
    ///
    /// # Safety
    /// There is such a point.
    #[inline]
    pub unsafe fn locate(&self, workspace: &Workspace, point: usize) -> (usize, bool) {
        zip(point * self.axes.len().., &self.axes).fold(
            (0, true),
            |(offset, inside), (position, &(size, stride))| {
                // SAFETY: the caller's promise.
                let index = unsafe { self.indices.get(workspace, position) };
                let clamped = index.min(size - 1).max(0);
                (offset + clamped as usize * stride, inside && clamped == index)
            },
        )
    }

    /// Copies the runs of some points, one after another.
    ///
    /// # Safety
    /// There are such points, `table` is a whole one, and `to` has room.
    unsafe fn pick(&self, workspace: &Workspace, points: Range<usize>, table: *const u8, to: *mut u8) {
        // SAFETY: the caller's promise, and runs are clamped into the table.
        unsafe {
            macro_rules! in_runs_of {
                ($size:expr, $($bytes:literal)*) => {
                    match (self.run_bytes, self.indices.is_wide) {
                        $(($bytes, false) => return self.pick_short::<i32, $bytes>(workspace, points, $size, table, to),
                        ($bytes, true) => return self.pick_short::<i64, $bytes>(workspace, points, $size, table, to),)*
                        _ => {}
                    }
                };
            }
            if let [(size, _)] = self.axes[..] {
                in_runs_of!(size, 1 3 4 8 12);
            }
            for (row, point) in points.enumerate() {
                copy_run(
                    table.add(self.locate(workspace, point).0),
                    to.add(row * self.run_bytes),
                    self.run_bytes,
                );
            }
        }
    }

    /// As [`Self::pick`], for single elements or pixels along one axis of `size`.
    unsafe fn pick_short<I: Copy + Into<i64>, const BYTES: usize>(
        &self,
        workspace: &Workspace,
        points: Range<usize>,
        size: i64,
        table: *const u8,
        to: *mut u8,
    ) {
        let (indices, table, to) =
            (workspace.at::<I>(self.indices.address), table.cast::<[u8; BYTES]>(), to.cast::<[u8; BYTES]>());
        for (row, point) in points.enumerate() {
            // SAFETY: the caller's promise.
            unsafe { *to.add(row) = *table.add((*indices.add(point)).into().min(size - 1).max(0) as usize) };
        }
    }
}

pub(super) struct Gather {
    table: OnDemand,
    result: Address,
    points: Points,
    /// The operand is a sequence of tables, one for each index of the axes before the indexed ones.
    table_bytes: usize,
    tables_per_batch: usize,
    rows_per_table: usize,
    rows: usize,
    tasks: usize,
}

impl Gather {
    pub fn new(
        setup: &mut Setup,
        [table, indices, result]: [&Array; 3],
        axis: usize,
        batch: usize,
    ) -> Option<Self> {
        let points = Points::new(setup, indices, table, axis)?;
        let [batches, tables] = [batch, axis].map(|end| table.shape.dims()[..end].iter().product::<usize>());
        let rows = result.shape.byte_size() / points.run_bytes;
        // Asking for each row is only worth it where a call reads a small part of the table.
        let is_sparse = tables == 1 && result.shape.byte_size() <= table.shape.byte_size() / 8;
        Some(Self {
            table: match is_sparse {
                true => setup.on_demand(table.buffer, table.byte_offset()),
                false => OnDemand::new(setup.array(table), None),
            },
            result: setup.array(result),
            points,
            table_bytes: table.shape.byte_size() / tables,
            tables_per_batch: tables / batches,
            rows_per_table: rows / tables,
            rows,
            tasks: setup.tasks_for(result.shape.byte_size() / 2),
        })
    }
}

impl Kernel for Gather {
    unsafe fn run(&self, workspace: &Workspace) -> Result<()> {
        let (per_table, bytes) = (self.rows_per_table, self.points.run_bytes);
        // SAFETY: a table has a point for each of its rows.
        let starts = (0..per_table).map(|point| unsafe { self.points.locate(workspace, point) }.0);
        let tables =
            self.table.parts(workspace, starts.map(|start| start..start + bytes))?.expose_provenance();
        workspace.parallel(self.tasks, |workspace, task| {
            for (table, rows) in by_block(part(self.rows, self.tasks, task), per_table) {
                let first_point = table / self.tables_per_batch * per_table;
                // SAFETY: the rows are the result's, and each has a point in this table.
                unsafe {
                    let from = std::ptr::with_exposed_provenance(tables + table * self.table_bytes);
                    let to = workspace.at::<u8>(self.result).add((table * per_table + rows.start) * bytes);
                    self.points.pick(workspace, first_point + rows.start..first_point + rows.end, from, to);
                }
            }
        });
        Ok(())
    }
}
