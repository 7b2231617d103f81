//! A product with weights that stay in 16, 8 or 4 bits. A few rows widen them in registers. More rows share a strip
//! that has been widened into the thread's scratch memory.
#![allow(unsafe_code)]

use std::ops::Range;
use std::sync::Arc;

use tensorkiln_codegen::{NarrowProduct, part, parts};
use tensorkiln_error::Result;
use tensorkiln_kernels::gemm::{Next, ProductBlock, multiply};
use tensorkiln_kernels::narrow::strip_width;
use tensorkiln_kernels::{Depth, Isa};

use super::epilogue::Output;
use super::grid::{MAX_ROWS, MIN_ROWS};
use super::strips::Strips;
use crate::setup::Setup;
use crate::workspace::{Address, Kernel, Workspace};

/// Up to so many rows, widening a weight for each is quicker than storing and loading it.
const FEW_ROWS: usize = 2;

pub(super) struct Narrow {
    isa: Isa,
    lhs: Address,
    rows: usize,
    depth: Depth,
    strips: Arc<Strips>,
    output: Output,
    row_parts: usize,
    strip_parts: usize,
}

impl Narrow {
    pub fn new(
        setup: &mut Setup,
        NarrowProduct { lhs, weights, output, epilogue }: &NarrowProduct,
    ) -> Result<Self> {
        let &[rows, depth] = lhs.shape.dims() else { unreachable!("the left operand is a matrix") };
        let (output, width) = (Output::new(setup, output, epilogue.as_ref())?, strip_width(setup.isa));
        setup.need_scratch(depth.saturating_mul(width));
        let tasks = setup.tasks_for((rows.max(4) / 4).saturating_mul(depth * output.columns));
        let strip_parts = tasks.min(output.columns.div_ceil(width));
        Ok(Self {
            isa: setup.isa,
            lhs: setup.array(lhs),
            rows,
            depth: Depth::contiguous(depth),
            strips: Strips::shared(setup, weights)?,
            output,
            // Each part of the rows widens the strips again.
            row_parts: (tasks / strip_parts).min(rows / (2 * MIN_ROWS)).max(1),
            strip_parts,
        })
    }

    /// # Safety
    /// As for a step. No other thread computes these rows of the strip.
    unsafe fn multiply(&self, workspace: &Workspace, rows: Range<usize>, strip: usize) {
        let (isa, width, panels) = (self.isa, strip_width(self.isa), workspace.scratch::<f32>());
        let (columns, strip) =
            (strip * width..self.output.columns.min((strip + 1) * width), self.strips.get(strip));
        let start = |row: usize| workspace.at::<f32>(self.lhs).cast_const().wrapping_add(row * strip.depth);
        let (finish, output) = (self.output.finish(workspace, columns.start), |row| {
            self.output.at(workspace, row, columns.start)
        });
        // SAFETY: the caller's promise, and the scratch memory has room for a strip.
        unsafe {
            if rows.len() <= FEW_ROWS && columns.len() == width {
                rows.clone().for_each(|row| strip.multiply_row(isa, start(row), &finish, output(row)));
                return self.output.complete(workspace, rows, columns);
            }
            strip.widen(isa, panels);
            let mut starts = [std::ptr::null(); MAX_ROWS];
            for rows in
                parts(rows.clone(), rows.len().div_ceil(MIN_ROWS)).take_while(|_| !workspace.should_stop())
            {
                starts.iter_mut().zip(rows.clone()).for_each(|(at, row)| *at = start(row));
                let block = ProductBlock::<f32> {
                    rows: &starts[..rows.len()],
                    depth: &self.depth,
                    panels,
                    columns: columns.len(),
                    output: output(rows.start),
                    output_stride: self.output.columns,
                    finish,
                    next: Next {
                        panels: strip.end(isa).cast(),
                        output: output(rows.end).cast(),
                        ..Next::default()
                    },
                };
                multiply(isa, &block);
                self.output.complete(workspace, rows, columns.clone());
            }
        }
    }
}

impl Kernel for Narrow {
    unsafe fn run(&self, workspace: &Workspace) -> Result<()> {
        let strips = self.output.columns.div_ceil(strip_width(self.isa));
        workspace.parallel(self.row_parts * self.strip_parts, |workspace, task| {
            let rows = part(self.rows, self.row_parts, task / self.strip_parts);
            for strip in part(strips, self.strip_parts, task % self.strip_parts)
                .take_while(|_| !workspace.should_stop())
            {
                // SAFETY: the caller's promise; each task has its own part of the output.
                unsafe { self.multiply(workspace, rows.clone(), strip) };
            }
        });
        Ok(())
    }
}
