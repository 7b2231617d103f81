//! A few rows times a large matrix that changes between calls, as JAX's weights and those in training do.
#![allow(unsafe_code)]

use std::ops::Range;

use smallvec::SmallVec;
use tensorkiln_codegen::{MatMul, Walk, parts};
use tensorkiln_error::Result;
use tensorkiln_kernels::Isa;
use tensorkiln_kernels::gemm::panel_width;
use tensorkiln_kernels::unpacked::{SPARE_ROWS, TERMS, UnpackedBlock, accumulate, tile_heights};
use tensorkiln_tensor::DType;

use super::epilogue::Output;
use super::grid::panels_part;
use crate::setup::Setup;
use crate::workspace::{Address, Kernel, Workspace};

/// With more rows, a pass that packs the matrix is shared widely enough to be quicker.
const MAX_ROWS: usize = 128;

/// A smaller matrix is in cache, from where it is packed quickly.
const MIN_WEIGHTS: usize = 32 << 10;

/// A block of weights, the next one and the sums should all stay in the second-level cache.
const MAX_COLUMNS: usize = 1024;

const MAX_SUMS: usize = 128 << 10;

pub(super) struct Unpacked {
    isa: Isa,
    lhs: Address,
    lhs_rows: Walk,
    lhs_stride: isize,
    rhs: Address,
    rhs_stride: isize,
    depth: usize,
    output: Output,
    tasks: usize,
}

impl Unpacked {
    /// Nothing, if the product is better off packing its right operand.
    pub fn new(setup: &mut Setup, MatMul { lhs, rhs, output, epilogue }: &MatMul) -> Result<Option<Self>> {
        let ([rows, lhs_depth], [depth, columns]) = (&lhs.axes[..], &rhs.axes[..]) else { return Ok(None) };
        let (Some(lhs_stride), Some(rhs_stride), Some(1)) =
            (lhs_depth.stride(), depth.stride(), columns.stride())
        else {
            return Ok(None);
        };
        let (weights, panels) = (depth.len() * columns.len(), columns.len() / panel_width(setup.isa));
        let suits = rhs.dtype == DType::F32
            && setup.constant(rhs.buffer).is_none()
            && rows.len() <= MAX_ROWS
            && weights >= MIN_WEIGHTS
            && columns.len().is_multiple_of(panel_width(setup.isa))
            && panels >= 4 * setup.pool.threads();
        if !suits {
            return Ok(None);
        }
        let threads =
            setup.tasks_for(weights.saturating_mul(rows.len().max(4)) / 4).min(setup.pool.threads());
        let most_columns = MAX_COLUMNS.min(MAX_SUMS / rows.len());
        let tasks = columns.len().div_ceil(most_columns).next_multiple_of(threads).min(panels);
        setup.need_scratch(
            (rows.len() + SPARE_ROWS) * (TERMS + panels.div_ceil(tasks) * panel_width(setup.isa)),
        );
        Ok(Some(Self {
            isa: setup.isa,
            lhs: setup.address(lhs.buffer, lhs.offset * size_of::<f32>()),
            lhs_rows: rows.clone(),
            lhs_stride,
            rhs: setup.address(rhs.buffer, rhs.offset * size_of::<f32>()),
            rhs_stride,
            depth: depth.len(),
            output: Output::finished_in_memory(setup, output, epilogue.as_ref())?,
            tasks,
        }))
    }

    /// # Safety
    /// As for a step. No other thread computes these rows of the task's columns.
    unsafe fn multiply(&self, workspace: &Workspace, rows: Range<usize>, task: usize) {
        let columns = panels_part(self.output.columns, panel_width(self.isa), self.tasks, task);
        let heights: SmallVec<[usize; MAX_ROWS / 4 + 1]> = tile_heights(self.isa, rows.len()).collect();
        let tile_rows: usize = heights.iter().sum();
        let weights = |term: usize| {
            workspace
                .at::<f32>(self.rhs)
                .wrapping_offset(term as isize * self.rhs_stride)
                .wrapping_add(columns.start)
        };
        for terms in parts(0..self.depth, self.depth.div_ceil(TERMS)).take_while(|_| !workspace.should_stop())
        {
            let block = UnpackedBlock {
                lhs: workspace.scratch(),
                heights: &heights,
                rows: rows.len(),
                terms: terms.len(),
                weights: weights(terms.start),
                weight_stride: self.rhs_stride,
                columns: columns.len(),
                output: self.output.at(workspace, rows.start, columns.start),
                output_stride: self.output.columns,
                sums: workspace.scratch::<f32>().wrapping_add(TERMS * tile_rows),
                continues: terms.start > 0,
                is_continued: terms.end < self.depth,
                next: if terms.end < self.depth {
                    weights(terms.end)
                } else {
                    weights(0).wrapping_add(columns.len())
                },
            };
            // SAFETY: the caller's promise, and the scratch memory has room for these terms of all rows.
            unsafe {
                self.pack_rows(workspace, rows.clone(), terms, tile_rows);
                accumulate(self.isa, &block);
            }
        }
        // SAFETY: this thread has just stored them.
        unsafe { self.output.complete(workspace, rows, columns) }
    }

    /// Rows to spare repeat the last one.
    unsafe fn pack_rows(
        &self,
        workspace: &Workspace,
        rows: Range<usize>,
        terms: Range<usize>,
        tile_rows: usize,
    ) {
        for within in 0..tile_rows {
            let start = self.lhs_rows.offset((rows.start + within).min(rows.end - 1))
                + terms.start as isize * self.lhs_stride;
            let (from, to) = (
                workspace.at::<f32>(self.lhs).wrapping_offset(start),
                workspace.scratch::<f32>().wrapping_add(within * TERMS),
            );
            // SAFETY: the caller's promise.
            unsafe {
                match self.lhs_stride {
                    1 => to.copy_from_nonoverlapping(from, terms.len()),
                    stride => {
                        (0..terms.len()).for_each(|term| *to.add(term) = *from.offset(term as isize * stride))
                    }
                }
            }
        }
    }
}

impl Kernel for Unpacked {
    unsafe fn run(&self, workspace: &Workspace) -> Result<()> {
        // SAFETY: the caller's promise; each task has columns of its own.
        workspace.parallel(self.tasks, |workspace, task| unsafe {
            self.multiply(workspace, 0..self.lhs_rows.len(), task)
        });
        Ok(())
    }

    unsafe fn run_units(&self, workspace: &Workspace, rows: Range<usize>) {
        // SAFETY: the caller's promise.
        (0..self.tasks).for_each(|task| unsafe { self.multiply(workspace, rows.clone(), task) });
    }
}
