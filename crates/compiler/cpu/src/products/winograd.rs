//! 3x3 convolution by Winograd's algorithm. A task transforms a block of tiles, multiplies them at each of the 36
//! points and transforms them back, all in its own scratch memory. Tiles for which that would be
//! [less accurate](fitness) get plain sums.
#![allow(unsafe_code)]

mod filter;
mod fitness;

use std::ops::Range;
use std::sync::OnceLock;
use std::{array, slice};

use smallvec::SmallVec;
use tensorkiln_codegen::{Conv, by_block, part, parts};
use tensorkiln_error::Result;
use tensorkiln_hlo::Convolution;
use tensorkiln_kernels::gemm::{Next, ProductBlock, multiply};
use tensorkiln_kernels::winograd::{INPUTS, OUTPUTS, OutputTile, POINTS, Pixels, Real};
use tensorkiln_kernels::{Depth, Finish, Isa};

use super::epilogue::Output;
use super::grid::of_whole_panels;
use crate::setup::Setup;
use crate::workspace::{Address, Kernel, Workspace};
use filter::{Filter, Shared, Transformed};
use fitness::{Verdict, judge_tile};

const TAPS: usize = 9;
const MAX_TILES: usize = 18;

/// Whether the algorithm applies, and beats the direct one. Costs are in multiply-adds.
pub(super) fn pays<T: Real>(isa: Isa, conv: &Convolution, input: &[usize], features: usize) -> bool {
    /// What the transforms cost for each point of a channel.
    const TRANSFORM: f64 = 14.0;
    /// With fewer tiles than this, the time goes into reading weights, of which there are four times as many.
    const TILES_PER_FETCH: f64 = 14.0;
    let (&[rows, columns], &[images, height, width, channels]) = (&conv.windows[..], input) else {
        return false;
    };
    let is_plain =
        [rows, columns].iter().all(|window| (window.size, window.stride, window.dilation) == (3, 1, 1));
    let (height, width) = (rows.positions(height), columns.positions(width));
    let tiles = images as f64 * height.div_ceil(OUTPUTS) as f64 * width.div_ceil(OUTPUTS) as f64;
    let pairs = channels as f64 * features as f64;
    let direct = images as f64 * height as f64 * width as f64 * TAPS as f64 * pairs;
    let transformed = POINTS as f64
        * (tiles.max(TILES_PER_FETCH) * pairs + tiles * TRANSFORM * (channels + features) as f64);
    is_plain && conv.groups == 1 && features >= T::panel_width(isa) && transformed < 0.75 * direct
}

pub(super) struct Winograd<T> {
    input: Address,
    /// Height and width: of an input image, of the padding before it, of an output image, and in tiles.
    size: [usize; 2],
    padding: [usize; 2],
    output_size: [usize; 2],
    tiles_in_image: [usize; 2],
    isa: Isa,
    filter: Filter<T>,
    output: Output,
    depth: Depth,
    /// A pixel of padding.
    zeros: Vec<T>,
    tiles: usize,
}

/// Points an odd number of cache lines apart do not compete for the same sets of the cache.
fn point_stride<T>(elements: usize) -> usize {
    let line = 64 / size_of::<T>();
    (elements.div_ceil(line) | 1) * line
}

impl<T: Shared> Winograd<T> {
    pub fn new(setup: &mut Setup, conv: &Conv, output: Output) -> Result<Self> {
        let (isa, input, output_dims) = (setup.isa, conv.input.dims(), conv.output.shape.dims());
        let (channels, filter) = (input[3], Filter::new(setup, &conv.filter)?);
        let output_size = [output_dims[1], output_dims[2]];
        let tiles_in_image = output_size.map(|size| size.div_ceil(OUTPUTS));
        let tiles = input[0] * tiles_in_image[0] * tiles_in_image[1];
        let padded = output.columns.next_multiple_of(T::panel_width(isa));
        let per_point = point_stride::<T>(MAX_TILES * channels) + point_stride::<T>(MAX_TILES * padded);
        setup.need_scratch((POINTS * per_point + filter.spare_len()) * size_of::<T>() / size_of::<f32>());
        Ok(Self {
            input: setup.address(conv.input.buffer, conv.input.offset * size_of::<T>()),
            size: [input[1], input[2]],
            padding: [0, 1].map(|axis| conv.spec.windows[axis].padding.low),
            output_size,
            tiles_in_image,
            isa,
            filter,
            output,
            depth: Depth::contiguous(channels),
            zeros: vec![T::default(); channels],
            tiles,
        })
    }

    /// The image of a tile, and the output row and column at which it starts.
    fn corner(&self, tile: usize) -> [usize; 3] {
        let [down, across] = self.tiles_in_image;
        [tile / (down * across), tile / across % down * OUTPUTS, tile % across * OUTPUTS]
    }

    fn input_pixels(&self, workspace: &Workspace, tile: usize) -> Pixels<T> {
        let ([image, top, left], [height, width]) = (self.corner(tile), self.size);
        let pixel = |y: usize, x: usize| match (
            (top + y).wrapping_sub(self.padding[0]),
            (left + x).wrapping_sub(self.padding[1]),
        ) {
            (y, x) if y < height && x < width => workspace
                .at::<T>(self.input)
                .cast_const()
                .wrapping_add(((image * height + y) * width + x) * self.zeros.len()),
            _ => self.zeros.as_ptr(),
        };
        array::from_fn(|y| array::from_fn(|x| pixel(y, x)))
    }

    /// The numbers of the output pixels in each row of a tile.
    fn output_pixels(&self, tile: usize) -> impl Iterator<Item = Range<usize>> + Clone {
        let ([image, top, left], [height, width]) = (self.corner(tile), self.output_size);
        let starts = (top..height.min(top + OUTPUTS)).map(move |y| (image * height + y) * width);
        starts.map(move |start| start + left..start + width.min(left + OUTPUTS))
    }

    /// # Safety
    /// The pixels are those of the tile.
    #[inline]
    unsafe fn is_even(&self, tile: usize, pixels: &Pixels<T>, transformed: &Transformed<T>) -> bool {
        let [_, top, left] = self.corner(tile);
        let outputs = [self.output_size[0] - top, self.output_size[1] - left].map(|left| left.min(OUTPUTS));
        // SAFETY: each pixel has the channels.
        unsafe {
            match judge_tile(&T::energies(self.isa, pixels, &transformed.channel_weights), outputs) {
                Verdict::Even => true,
                Verdict::Uneven => false,
                Verdict::Faint => pixels
                    .as_flattened()
                    .iter()
                    .all(|&it| slice::from_raw_parts(it, self.zeros.len()) == self.zeros),
            }
        }
    }

    /// # Safety
    /// As for a step. There are at most [`MAX_TILES`], and they and the columns are this task's own.
    unsafe fn task(&self, workspace: &Workspace, tiles: Range<usize>, columns: Range<usize>) -> Result<()> {
        let (channels, padded) = (self.zeros.len(), columns.len().next_multiple_of(T::panel_width(self.isa)));
        let (input_stride, sum_stride) =
            (point_stride::<T>(MAX_TILES * channels), point_stride::<T>(MAX_TILES * padded));
        let inputs = workspace.scratch::<T>();
        let sums = inputs.wrapping_add(POINTS * input_stride);
        let room = Room { inputs, input_stride, sums, sum_stride, columns, padded };
        let (mut even, mut uneven) = (SmallVec::<[_; MAX_TILES]>::new(), SmallVec::<[_; MAX_TILES]>::new());
        // SAFETY: the scratch memory has room for the inputs and the sums of that many tiles, at every point.
        unsafe {
            let Some(transformed) = self.filter.transformed() else {
                return self.sum_plainly(workspace, &Vec::from_iter(tiles), &room);
            };
            for tile in tiles {
                let pixels = self.input_pixels(workspace, tile);
                if self.is_even(tile, &pixels, transformed) {
                    T::transform_input(
                        self.isa,
                        &pixels,
                        channels,
                        inputs.add(even.len() * channels),
                        input_stride,
                    );
                    even.push(tile);
                } else {
                    uneven.push(tile);
                }
            }
            if !even.is_empty() {
                self.multiply_points(workspace, &even, transformed, &room);
            }
            if uneven.is_empty() { Ok(()) } else { self.sum_plainly(workspace, &uneven, &room) }
        }
    }

    /// # Safety
    /// The room has the transformed inputs of the tiles.
    unsafe fn multiply_points(
        &self,
        workspace: &Workspace,
        tiles: &[usize],
        filter: &Transformed<T>,
        room: &Room<T>,
    ) {
        let Room { inputs, input_stride, sums, sum_stride, padded, .. } = *room;
        let (channels, weights) = (self.zeros.len(), filter.panels(room.columns.start));
        // SAFETY: the caller's promise.
        unsafe {
            for point in 0..POINTS {
                let row = |row: usize| inputs.add(point * input_stride + row * channels).cast_const();
                let rows: SmallVec<[_; MAX_TILES]> = (0..tiles.len()).map(row).collect();
                let block = ProductBlock::<T> {
                    rows: &rows,
                    depth: &self.depth,
                    panels: weights.add(point * filter.point_stride),
                    columns: padded,
                    output: sums.add(point * sum_stride),
                    output_stride: padded,
                    finish: Finish::default(),
                    next: Next {
                        panels: weights.wrapping_add((point + 1) % POINTS * filter.point_stride).cast(),
                        output: sums.wrapping_add((point + 1) * sum_stride).cast(),
                        input: (
                            row(0).wrapping_add(input_stride).cast(),
                            tiles.len() * channels * size_of::<T>(),
                        ),
                    },
                };
                multiply(self.isa, &block);
            }
            for (row, &tile) in tiles.iter().enumerate() {
                self.store(workspace, tile, (sums.add(row * padded), sum_stride), room, T::transform_output);
            }
        }
    }

    /// Copies each tile's pixels side by side, and takes the sum of each of its windows there.
    ///
    /// # Safety
    /// As for [`Self::task`].
    unsafe fn sum_plainly(&self, workspace: &Workspace, tiles: &[usize], room: &Room<T>) -> Result<()> {
        const PIXELS: usize = OUTPUTS * OUTPUTS;
        let (channels, mut rows) = (self.zeros.len(), Vec::with_capacity(tiles.len() * PIXELS));
        // SAFETY: a tile's pixels take as much room as its points, and its sums less.
        unsafe {
            for (position, &tile) in tiles.iter().enumerate() {
                let copy = |pixel: usize| room.inputs.add((position * POINTS + pixel) * channels);
                for (number, &pixel) in self.input_pixels(workspace, tile).as_flattened().iter().enumerate() {
                    copy(number).copy_from_nonoverlapping(pixel, channels);
                }
                rows.extend((0..PIXELS).map(|it| copy(it / OUTPUTS * INPUTS + it % OUTPUTS).cast_const()));
            }
            let spare = room.sums.add(POINTS * room.sum_stride);
            let block = ProductBlock::<T> {
                rows: &rows,
                depth: &self.filter.plain_depth,
                panels: self.filter.plain_panels(workspace, room.columns.clone(), spare)?,
                columns: room.padded,
                output: room.sums,
                output_stride: room.padded,
                finish: Finish::default(),
                next: Next::default(),
            };
            multiply(self.isa, &block);
            for (position, &tile) in tiles.iter().enumerate() {
                let sums = (room.sums.add(position * PIXELS * room.padded).cast_const(), room.padded);
                self.store(workspace, tile, sums, room, T::store_output);
            }
        }
        Ok(())
    }

    /// # Safety
    /// The sums, with their stride, are those that `store` takes for the tile.
    #[inline]
    unsafe fn store(
        &self,
        workspace: &Workspace,
        tile: usize,
        (sums, stride): (*const T, usize),
        Room { columns, .. }: &Room<T>,
        store: unsafe fn(Isa, &OutputTile<T>),
    ) {
        let mut pixels = [[None; OUTPUTS]; OUTPUTS];
        for (row, numbers) in pixels.iter_mut().zip(self.output_pixels(tile)) {
            row.iter_mut()
                .zip(numbers)
                .for_each(|(pixel, number)| *pixel = Some(self.output.at(workspace, number, columns.start)));
        }
        let finish = self.output.finish(workspace, columns.start);
        // SAFETY: the caller's promise; there is at least a vector of columns.
        unsafe {
            store(self.isa, &OutputTile { sums, stride, pixels, channels: columns.len(), finish });
            self.output_pixels(tile)
                .for_each(|numbers| self.output.complete(workspace, numbers, columns.clone()));
        }
    }
}

/// A task's columns, and how it divides its scratch memory. The strides are from one point to the next.
struct Room<T> {
    inputs: *mut T,
    input_stride: usize,
    sums: *mut T,
    sum_stride: usize,
    columns: Range<usize>,
    /// The columns, with the filling of their last panel.
    padded: usize,
}

impl<T: Shared> Kernel for Winograd<T> {
    unsafe fn run(&self, workspace: &Workspace) -> Result<()> {
        let (features, width) = (self.output.columns, T::panel_width(self.isa));
        let (blocks, threads, failure) =
            (self.tiles.div_ceil(MAX_TILES), workspace.pool.threads(), OnceLock::new());
        let task = |workspace: &Workspace, tiles, columns| {
            if !workspace.should_stop() {
                // SAFETY: the caller's promise; each task writes its own tiles and columns.
                _ = unsafe { self.task(workspace, tiles, columns) }.map_err(|error| failure.set(error));
            }
        };
        if blocks >= threads {
            workspace.balanced(self.tiles, (blocks / (4 * threads)).max(1), |workspace, tiles| {
                let count = tiles.len().div_ceil(MAX_TILES);
                parts(tiles, count).for_each(|tiles| task(workspace, tiles, 0..features));
            });
        } else {
            // Tasks that divide the columns each transform the input, so that is only for too few tiles.
            let panels = features / width;
            workspace.balanced(blocks * panels, 1, |workspace, cells| {
                for (block, own) in by_block(cells, panels) {
                    task(workspace, part(self.tiles, blocks, block), of_whole_panels(features, width, own));
                }
            });
        }
        failure.into_inner().map_or(Ok(()), Err)
    }
}
