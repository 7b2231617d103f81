//! Convolution with one filter for each channel.
#![allow(unsafe_code)]

use std::ops::Range;

use itertools::{Itertools, iproduct};
use tensorkiln_codegen::{Conv, Walk, by_block, parts};
use tensorkiln_error::Result;
use tensorkiln_hlo::Window;
use tensorkiln_kernels::depthwise::{DepthwiseBlock, MAX_RUN, Run, TILE_PIXELS, convolve};
use tensorkiln_kernels::{Isa, prefetch_range};

use super::epilogue::Output;
use super::grid::{MIN_ROWS, of_whole_panels};
use super::weights::{Layout, Packing, Weights};
use super::windows::{Stretch, as_two_axes, stretches};
use crate::setup::Setup;
use crate::workspace::{Address, Kernel, Workspace};

/// A block of output, which its epilogue should find in cache.
const BLOCK_FLOATS: usize = 16 << 10;
/// Tasks that divide the channels get whole cache lines.
const CHANNEL_GRAIN: usize = 16;

pub(super) struct Depthwise {
    isa: Isa,
    input: Address,
    /// Down and across.
    windows: [Window; 2],
    /// Elements in a row of the input, and in a whole image.
    input_row: usize,
    input_image: usize,
    /// The height and width of an output image.
    size: [usize; 2],
    /// The output rows that have the same rows of the filter inside the image.
    stretches: Vec<Stretch>,
    tile_pixels: usize,
    /// They cover a row; only an image of a single row has several.
    spans: Vec<Span>,
    /// Where each element of the dense filter is.
    filter: Walk,
    weights: Weights,
    output: Output,
    /// Counted through all images.
    rows: usize,
    /// Whether threads divide the channels, rather than the rows.
    is_by_channels: bool,
    cuts: usize,
}

/// A part of a row that is finished at one go.
struct Span {
    pixels: Range<usize>,
    strips: Vec<Strip>,
}

/// Tiles side by side that have the same inputs inside the image.
struct Strip {
    first_pixel: usize,
    tiles: usize,
    /// As many for each row of the filter.
    runs: Vec<Run>,
}

impl Depthwise {
    pub fn new(setup: &mut Setup, conv: &Conv, output: Output) -> Result<Self> {
        let (dims, channels) = (conv.input.dims(), output.columns);
        let (windows, [height, width]) =
            as_two_axes(&conv.spec.windows, &dims[1..dims.len() - 1]).expect("the algorithm suits them");
        let filter = Walk::nested(&conv.filter.axes);
        let layout = Layout::new("depthwise", vec![filter.clone()], Vec::new());
        // SAFETY: the walk stays inside the constant, and the target has its length.
        let pack = |packing: Packing| unsafe { make_dense(&filter, packing.source(), packing.target()) };
        let weights = Weights::new(
            setup,
            &conv.filter,
            layout,
            filter.len() * size_of::<f32>(),
            |constant, memory, setup| constant.packing(memory, &mut setup.staging, setup.pool).map(pack),
        )?;
        setup.need_scratch(if weights.is_packed() { 0 } else { filter.len() });

        let size = [windows[0].positions(height), windows[1].positions(width)];
        let spans = if size[0] == 1 { size[1] / (BLOCK_FLOATS / channels).max(MIN_ROWS) } else { 1 }.max(1);
        let cost = |pixels: &usize| (size[1] / spans).div_ceil(*pixels) * (pixels + 2);
        let fitting = TILE_PIXELS.into_iter().filter(|&pixels| pixels <= size[1] / spans);
        let tile_pixels = fitting.min_by_key(cost).expect("a row has a pixel");
        let tiling = Tiling { windows, width, channels, tile_pixels };
        let spans = parts(0..size[1], spans).map(|pixels| tiling.span(pixels)).collect_vec();

        let (rows, threads) = (dims[0] * size[0], setup.pool.threads());
        let tasks = setup.tasks_for(conv.output.shape.len().saturating_mul(filter.len() / channels / 2 + 4));
        // A product of so few pixels is divided by columns, which leaves each thread some channels in its cache.
        let is_by_channels = rows * size[1] < threads * MIN_ROWS;
        let most_cuts = if is_by_channels { 1 } else { (rows * spans.len() / (4 * threads)).max(1) };
        let cuts = if tasks == 1 { 0 } else { tasks.div_ceil(threads).min(most_cuts) };
        Ok(Self {
            isa: setup.isa,
            input: setup.address(conv.input.buffer, conv.input.offset * size_of::<f32>()),
            windows,
            input_row: width * channels,
            input_image: height * width * channels,
            size,
            stretches: stretches(windows[0], height),
            tile_pixels,
            spans,
            filter,
            weights,
            output,
            rows,
            is_by_channels,
            cuts,
        })
    }

    unsafe fn convolve_part(
        &self,
        workspace: &Workspace,
        rows: Range<usize>,
        span: &Span,
        channels: Range<usize>,
    ) {
        let [height, width] = self.size;
        // SAFETY: the filter is the operand, and the scratch memory has room for it.
        let make = |from, to| unsafe { make_dense(&self.filter, from, to) };
        let weights = self.weights.get(workspace, 0, workspace.scratch(), make);
        // Tiles would meet them a line at a time, in an order that the hardware does not foresee.
        for tap in (0..self.filter.len()).step_by(self.output.columns) {
            prefetch_range(weights.wrapping_add(tap + channels.start), channels.len());
        }
        let blocks = (rows.len() / (BLOCK_FLOATS / (span.pixels.len() * channels.len())).max(4)).max(1);
        for rows in parts(rows, blocks) {
            for (image, wanted) in by_block(rows.clone(), height) {
                for (Stretch { positions, taps }, strip) in iproduct!(&self.stretches, &span.strips) {
                    let rows = positions.start.max(wanted.start)..positions.end.min(wanted.end);
                    if !rows.is_empty() {
                        let mut block = self.block(workspace, image, rows, strip, channels.clone(), weights);
                        let in_row = strip.runs.len() / self.windows[0].size;
                        block.runs = &strip.runs[taps.start * in_row..taps.end * in_row];
                        // SAFETY: these rows of the filter are inside the image, as are the inputs that runs read.
                        unsafe { convolve(self.isa, &block) };
                    }
                }
            }
            // SAFETY: the stretches and strips cover these pixels.
            unsafe {
                if span.pixels.len() == width {
                    self.output.complete(workspace, rows.start * width..rows.end * width, channels.clone());
                    continue;
                }
                for start in rows.map(|row| row * width + span.pixels.start) {
                    self.output.complete(workspace, start..start + span.pixels.len(), channels.clone());
                }
            }
        }
    }

    /// A strip in some rows of one image, with no runs yet.
    fn block(
        &self,
        workspace: &Workspace,
        image: usize,
        rows: Range<usize>,
        strip: &Strip,
        channels: Range<usize>,
        weights: *const f32,
    ) -> DepthwiseBlock<'_> {
        let ([down, across], pixel_len) = (self.windows, self.output.columns);
        // Offsets in the padding may wrap; those of the inputs that are read come out right.
        let corner = |window: Window, position: usize, pitch: usize| {
            (position * window.stride).wrapping_sub(window.padding.low).wrapping_mul(pitch)
        };
        let input = workspace.at::<f32>(self.input).wrapping_add(image * self.input_image);
        DepthwiseBlock {
            runs: &[],
            pixels: self.tile_pixels,
            across: strip.tiles,
            down: rows.len(),
            input: input.wrapping_add(corner(down, rows.start, self.input_row)).wrapping_add(corner(
                across,
                strip.first_pixel,
                pixel_len,
            )),
            input_steps: [across.stride.wrapping_mul(pixel_len), down.stride.wrapping_mul(self.input_row)]
                .map(|step| step as isize),
            weights,
            weights_step: across.stride.wrapping_mul(pixel_len),
            output: self.output.at(
                workspace,
                (image * self.size[0] + rows.start) * self.size[1] + strip.first_pixel,
                0,
            ),
            output_steps: [pixel_len, self.size[1] * pixel_len],
            channels,
            finish: self.output.finish(workspace, 0),
        }
    }
}

/// Cuts a row of the output into tiles, and the filter into runs.
struct Tiling {
    windows: [Window; 2],
    /// Of the input.
    width: usize,
    channels: usize,
    tile_pixels: usize,
}

impl Tiling {
    fn span(&self, pixels: Range<usize>) -> Span {
        let (mut strips, taps) = (Vec::<Strip>::new(), self.taps_of_runs());
        // The last tile moves back to fit.
        for first_pixel in
            pixels.clone().step_by(self.tile_pixels).map(|at| at.min(pixels.end - self.tile_pixels))
        {
            let runs = taps.iter().map(|&(first, count)| self.run(first_pixel, first, count));
            match strips.last_mut() {
                Some(last)
                    if last.first_pixel + last.tiles * self.tile_pixels == first_pixel
                        && runs.clone().eq(last.runs[..taps.len()].iter().copied()) =>
                {
                    last.tiles += 1;
                }
                _ => {
                    let runs =
                        iproduct!(0..self.windows[0].size, runs).map(|(row, run)| self.in_row(run, row));
                    strips.push(Strip { first_pixel, tiles: 1, runs: runs.collect() });
                }
            }
        }
        Span { pixels, strips }
    }

    /// The first tap of each run in a row of the filter, and the number of its taps.
    fn taps_of_runs(&self) -> Vec<(usize, usize)> {
        let Window { size, stride, dilation, .. } = self.windows[1];
        let longest = if dilation == 1 { MAX_RUN } else { 1 };
        let of_phase = |phase: usize| {
            let taps = (size - phase).div_ceil(stride);
            parts(0..taps, taps.div_ceil(longest)).map(move |run| (phase + run.start * stride, run.len()))
        };
        (0..stride.min(size)).flat_map(of_phase).collect()
    }

    /// A run in the filter's first row, for the tile that starts at `pixel`.
    fn run(&self, pixel: usize, first_tap: usize, taps: usize) -> Run {
        let Window { stride, dilation, padding, .. } = self.windows[1];
        let is_inside = |input: &usize| {
            let column = (pixel + input) * stride + first_tap * dilation;
            (padding.low..padding.low + self.width).contains(&column)
        };
        Run {
            taps,
            input: (first_tap * dilation).wrapping_mul(self.channels) as isize,
            weights: first_tap * self.channels,
            inside: (0..self.tile_pixels + taps - 1).filter(is_inside).map(|input| 1 << input).sum(),
        }
    }

    fn in_row(&self, run: Run, row: usize) -> Run {
        let below = (row * self.windows[0].dilation).wrapping_mul(self.width * self.channels);
        let weights = run.weights + row * self.windows[1].size * self.channels;
        Run { input: run.input.wrapping_add_unsigned(below), weights, ..run }
    }
}

/// # Safety
/// The walk stays inside `from`, and `to` has its length.
unsafe fn make_dense(walk: &Walk, from: *const f32, to: *mut f32) {
    // SAFETY: the caller's promise.
    walk.offsets(0).enumerate().for_each(|(index, offset)| unsafe { *to.add(index) = *from.offset(offset) });
}

impl Kernel for Depthwise {
    unsafe fn run(&self, workspace: &Workspace) -> Result<()> {
        let (all, spans) = (self.output.columns, self.spans.len());
        // SAFETY: the caller's promise; each task writes its own part of the output.
        let convolve = |workspace: &Workspace, rows, span, channels| unsafe {
            self.convolve_part(workspace, rows, span, channels)
        };
        if self.is_by_channels {
            workspace.balanced((all / CHANNEL_GRAIN).max(1), self.cuts, |workspace, grains| {
                let channels = of_whole_panels(all, CHANNEL_GRAIN, grains);
                self.spans.iter().for_each(|span| convolve(workspace, 0..self.rows, span, channels.clone()));
            });
        } else {
            workspace.balanced(self.rows * spans, self.cuts, |workspace, cells| match &self.spans[..] {
                [whole] => convolve(workspace, cells, whole, 0..all),
                _ => cells.for_each(|at| {
                    convolve(workspace, at / spans..at / spans + 1, &self.spans[at % spans], 0..all)
                }),
            });
        }
        Ok(())
    }

    unsafe fn run_units(&self, workspace: &Workspace, units: Range<usize>) {
        for span in &self.spans {
            // SAFETY: the caller's promise.
            unsafe { self.convolve_part(workspace, units.clone(), span, 0..self.output.columns) }
        }
    }
}
