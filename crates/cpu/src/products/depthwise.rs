//! Convolution with one filter for each channel.

use std::iter::zip;
use std::ops::Range;

use smallvec::SmallVec;
use tk_codegen::{Conv, Walk, part, parts};
use tk_error::Result;
use tk_hlo::Environment;
use tk_kernels::Isa;
use tk_kernels::depthwise::{Block, Pixel, Tap, convolve};

use super::Windows;
use super::epilogue::Output;
use super::weights::{Layout, Weights};
use crate::compiler::Compiler;
use crate::frame::{Address, Frame, Kernel};

/// A block of output rows, which its epilogue should find in cache.
const BLOCK_FLOATS: usize = 16 << 10;
/// So many rows give the columns at the edges a full tile of pixels.
const MIN_ROWS: usize = 4;
const PIXELS_AT_ONCE: usize = 64;

pub(super) struct Depthwise {
    isa: Isa,
    input: Address,
    windows: Windows,
    /// For each region.
    taps: Vec<Vec<Tap>>,
    /// Where each element of the dense filter is.
    filter: Walk,
    weights: Weights,
    output: Output,
    rows: usize,
    tasks: usize,
}

impl Depthwise {
    pub fn new(compiler: &mut Compiler, conv: &Conv, output: Output) -> Result<Self> {
        let (dims, channels) = (conv.input.dims(), output.columns);
        let windows = Windows::new(&conv.spec.windows, &dims[1..dims.len() - 1], channels)
            .expect("the algorithm was chosen for them");
        let tap =
            |(&input, &position): (&isize, &usize)| Tap { input, weights: (position * channels) as isize };
        let taps = windows
            .regions
            .iter()
            .map(|region| zip(&region.taps, &region.positions).map(tap).collect())
            .collect();
        let filter = Walk::nested(&conv.filter.axes);
        let layout = Layout { algorithm: "depthwise", walks: vec![filter.clone()], sizes: [0; 2] };
        // SAFETY: the walk stays inside the constant, and the target has its length.
        let pack = |packing: super::weights::Packing| unsafe {
            make_dense(&filter, packing.source(), packing.target())
        };
        let weights = Weights::new(compiler, &conv.filter, layout, filter.len(), pack)?;
        compiler.need_scratch(if weights.is_packed() { 0 } else { filter.len() });
        let rows = dims[0] * windows.output[0];
        let (work, threads) =
            (conv.output.shape.len().saturating_mul(filter.len() / channels + 4), compiler.pool().threads());
        let tasks = compiler.tasks_for(work).min((rows / (threads * MIN_ROWS)).max(1) * threads).min(rows);
        let input = compiler.address(conv.input.buffer, conv.input.offset * size_of::<f32>());
        Ok(Self { isa: compiler.isa(), input, windows, taps, filter, weights, output, rows, tasks })
    }

    unsafe fn convolve_rows(&self, frame: &Frame, rows: Range<usize>) {
        let (width, channels) = (self.windows.output[1], self.windows.channels);
        let (input, finish) = (frame.at::<f32>(self.input).cast_const(), self.output.finish(frame, 0));
        // SAFETY: the filter is the operand, and the scratch memory has room for it.
        let weights = self
            .weights
            .get(frame, 0, frame.scratch(), |from, to| unsafe { make_dense(&self.filter, from, to) });
        let blocks = (rows.len() / (BLOCK_FLOATS / (width * channels)).max(MIN_ROWS)).max(1);
        let mut pixels = SmallVec::<[Pixel; PIXELS_AT_ONCE]>::new();
        for rows in parts(rows, blocks) {
            for (region, taps) in zip(&self.windows.regions, &self.taps) {
                let flush = |pixels: &mut SmallVec<[Pixel; PIXELS_AT_ONCE]>| {
                    // SAFETY: the region's taps are inside the image for each of its pixels.
                    unsafe { convolve(self.isa, &Block { pixels, taps, weights, channels, finish }) };
                    pixels.clear();
                };
                self.windows.for_each_pixel(region, rows.clone(), |corner, pixel| {
                    if pixels.len() == PIXELS_AT_ONCE {
                        flush(&mut pixels);
                    }
                    pixels.push(Pixel {
                        window: input.wrapping_offset(corner),
                        output: self.output.at(frame, pixel, 0),
                    });
                });
                if !pixels.is_empty() {
                    flush(&mut pixels);
                }
            }
            // SAFETY: the regions cover these rows.
            unsafe { self.output.complete(frame, rows.start * width..rows.end * width, 0..channels) };
        }
    }
}

/// # Safety
/// The walk stays inside `from`, and `to` has its length.
unsafe fn make_dense(walk: &Walk, from: *const f32, to: *mut f32) {
    // SAFETY: the caller's promise.
    walk.offsets(0).enumerate().for_each(|(index, offset)| unsafe { *to.add(index) = *from.offset(offset) });
}

impl Kernel for Depthwise {
    unsafe fn run(&self, frame: &Frame, _: &dyn Environment) -> Result<()> {
        // SAFETY: the caller's promise; each task writes its own rows.
        frame.parallel(self.tasks, |frame, task| unsafe {
            self.convolve_rows(frame, part(self.rows, self.tasks, task))
        });
        Ok(())
    }

    unsafe fn run_units(&self, frame: &Frame, units: Range<usize>) {
        // SAFETY: the caller's promise.
        unsafe { self.convolve_rows(frame, units) }
    }
}
