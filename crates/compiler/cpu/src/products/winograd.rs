//! 3x3 convolution by Winograd's algorithm. A task transforms a block of tiles, multiplies them at each of the 36
//! points and transforms them back, all in its own scratch memory.

use std::array;
use std::ops::Range;

use smallvec::SmallVec;
use tensorkiln_codegen::{Conv, Walk, by_block, part, parts};
use tensorkiln_error::Result;
use tensorkiln_hlo::{Convolution, Environment};
use tensorkiln_kernels::gemm::{Block, Next, multiply, panel_width};
use tensorkiln_kernels::pack::pack;
use tensorkiln_kernels::winograd::{
    INPUTS, OUTPUTS, OutputTile, POINTS, transform_filter, transform_input, transform_output,
};
use tensorkiln_kernels::{Depth, Finish, Isa};

use super::epilogue::Output;
use super::grid::{of_whole_panels, panels_part};
use super::weights::{Layout, Weights};
use crate::compiler::Compiler;
use crate::frame::{Address, Frame, Kernel};
use crate::stored::OnDemand;

const TAPS: usize = 9;
const MAX_TILES: usize = 18;

/// Whether the algorithm applies, and beats the direct one. Costs are in multiply-adds.
pub(super) fn pays(isa: Isa, conv: &Convolution, input: &[usize], features: usize) -> bool {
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
    is_plain && conv.groups == 1 && features >= panel_width(isa) && transformed < 0.75 * direct
}

pub(super) struct Winograd {
    input: Address,
    /// Height and width: of an input image, of the padding before it, of an output image, and in tiles.
    size: [usize; 2],
    padding: [usize; 2],
    output_size: [usize; 2],
    tiles_in_image: [usize; 2],
    filter: Filter,
    /// The filter as it is given, for tiles that take plain sums.
    taps: OnDemand,
    weights: Weights,
    output: Output,
    depth: Depth,
    /// A pixel of padding.
    zeros: Vec<f32>,
    tiles: usize,
}

struct Filter {
    isa: Isa,
    /// The taps, and the channels within each.
    rows: Vec<isize>,
    columns: Vec<isize>,
}

impl Filter {
    fn channels(&self) -> usize {
        self.rows.len() / TAPS
    }

    /// Transforms some columns into `[point, panel, channel, column in panel]`.
    ///
    /// # Safety
    /// `source` is the filter, and each point of `target` has room for the panels of these columns.
    unsafe fn transform(
        &self,
        source: *const f32,
        columns: Range<usize>,
        target: *mut f32,
        point_stride: usize,
    ) {
        let panel_len = self.channels() * panel_width(self.isa);
        let mut taps = vec![0.0; TAPS * panel_len];
        for (panel, columns) in self.columns[columns].chunks(panel_width(self.isa)).enumerate() {
            // SAFETY: `taps` holds one panel of every tap, and the caller promised the rest.
            unsafe {
                pack(self.isa, source, &self.rows, columns, taps.as_mut_ptr());
                transform_filter(
                    self.isa,
                    taps.as_ptr(),
                    panel_len,
                    panel_len,
                    target.add(panel * panel_len),
                    point_stride,
                );
            }
        }
    }
}

/// Points an odd number of cache lines apart do not compete for the same sets of the cache.
fn point_stride(floats: usize) -> usize {
    (floats.div_ceil(16) | 1) * 16
}

impl Winograd {
    pub fn new(compiler: &mut Compiler, conv: &Conv, output: Output) -> Result<Self> {
        let (isa, input, output_dims) = (compiler.isa(), conv.input.dims(), conv.output.shape.dims());
        let (channels, features, width) = (input[3], output.columns, panel_width(isa));
        let walks = vec![Walk::nested(&conv.filter.axes[..3]), conv.filter.axes[3].clone()];
        let filter = Filter { isa, rows: walks[0].table()?, columns: walks[1].table()? };
        let (panels, pool) = (features.div_ceil(width), compiler.pool());
        let stride = point_stride(panels * width * channels);
        let layout = Layout::new("winograd", walks, vec![width]);
        let weights = Weights::new(compiler, &conv.filter, layout, POINTS * stride, |packing| {
            pool.run(panels, &|panel, _| {
                let (columns, target) = (panels_part(features, width, panels, panel), packing.target());
                // SAFETY: the walks stay inside the constant, and each task fills a panel of its own.
                unsafe {
                    filter.transform(packing.source(), columns, target.add(panel * width * channels), stride)
                };
            });
        })?;

        let output_size = [output_dims[1], output_dims[2]];
        let tiles_in_image = output_size.map(|size| size.div_ceil(OUTPUTS));
        let tiles = input[0] * tiles_in_image[0] * tiles_in_image[1];
        let scratch = point_stride(MAX_TILES * channels) + point_stride(MAX_TILES * panels * width);
        compiler.need_scratch(POINTS * (scratch + if weights.is_packed() { 0 } else { stride }));
        Ok(Self {
            input: compiler.address(conv.input.buffer, conv.input.offset * size_of::<f32>()),
            size: [input[1], input[2]],
            padding: [0, 1].map(|axis| conv.spec.windows[axis].padding.low),
            output_size,
            tiles_in_image,
            filter,
            taps: compiler.on_demand(conv.filter.buffer, conv.filter.offset * size_of::<f32>()),
            weights,
            output,
            depth: Depth::contiguous(channels),
            zeros: vec![0.0; channels],
            tiles,
        })
    }

    /// The image of a tile, and the output row and column at which it starts.
    fn corner(&self, tile: usize) -> [usize; 3] {
        let [down, across] = self.tiles_in_image;
        [tile / (down * across), tile / across % down * OUTPUTS, tile % across * OUTPUTS]
    }

    fn input_pixels(&self, frame: &Frame, tile: usize) -> [[*const f32; INPUTS]; INPUTS] {
        let ([image, top, left], [height, width]) = (self.corner(tile), self.size);
        let pixel = |y: usize, x: usize| match (
            (top + y).wrapping_sub(self.padding[0]),
            (left + x).wrapping_sub(self.padding[1]),
        ) {
            (y, x) if y < height && x < width => frame
                .at::<f32>(self.input)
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

    unsafe fn task(&self, frame: &Frame, tiles: Range<usize>, columns: Range<usize>) {
        let (isa, channels) = (self.filter.isa, self.zeros.len());
        let padded = columns.len().next_multiple_of(panel_width(isa));
        let (input_stride, product_stride) =
            (point_stride(MAX_TILES * channels), point_stride(MAX_TILES * padded));
        let weight_stride = point_stride(self.output.columns.next_multiple_of(panel_width(isa)) * channels);
        // SAFETY: the scratch memory has room for the inputs, the products and, if need be, the weights. The tiles
        // and the columns are this task's own.
        unsafe {
            let inputs = frame.scratch::<f32>();
            let products = inputs.add(POINTS * input_stride);
            let spare = products.add(POINTS * product_stride);
            let transform =
                |source, target| self.filter.transform(source, columns.clone(), target, weight_stride);
            let weights = self.weights.get(frame, columns.start * channels, spare, transform);
            for (row, tile) in tiles.clone().enumerate() {
                transform_input(
                    isa,
                    &self.input_pixels(frame, tile),
                    channels,
                    inputs.add(row * channels),
                    input_stride,
                );
            }
            for point in 0..POINTS {
                let row = |row: usize| inputs.add(point * input_stride + row * channels).cast_const();
                let rows: SmallVec<[_; MAX_TILES]> = (0..tiles.len()).map(row).collect();
                let block = Block {
                    rows: &rows,
                    depth: &self.depth,
                    panels: weights.add(point * weight_stride),
                    columns: padded,
                    output: products.add(point * product_stride),
                    output_stride: padded,
                    finish: Finish::default(),
                    next: Next {
                        panels: weights.wrapping_add((point + 1) % POINTS * weight_stride),
                        output: products.wrapping_add((point + 1) * product_stride),
                        input: (row(0).wrapping_add(input_stride), tiles.len() * channels * size_of::<f32>()),
                    },
                };
                multiply(isa, &block);
            }
            for (row, tile) in tiles.enumerate() {
                self.store_tile(frame, tile, products.add(row * padded), product_stride, columns.clone());
            }
        }
    }

    unsafe fn store_tile(
        &self,
        frame: &Frame,
        tile: usize,
        products: *const f32,
        point_stride: usize,
        columns: Range<usize>,
    ) {
        let mut pixels = [[None; OUTPUTS]; OUTPUTS];
        for (row, numbers) in pixels.iter_mut().zip(self.output_pixels(tile)) {
            row.iter_mut()
                .zip(numbers)
                .for_each(|(pixel, number)| *pixel = Some(self.output.at(frame, number, columns.start)));
        }
        let finish = self.output.finish(frame, columns.start);
        // SAFETY: the caller passes the tile's products, for at least a vector of columns.
        unsafe {
            if !transform_output(
                self.filter.isa,
                &OutputTile { products, point_stride, pixels, channels: columns.len(), finish },
            ) {
                self.store_tile_directly(frame, tile, columns.clone());
            }
            self.output_pixels(tile)
                .for_each(|numbers| self.output.complete(frame, numbers, columns.clone()));
        }
    }

    /// The transforms spread a NaN or an infinity over a whole tile; plain sums keep it where it belongs.
    #[cold]
    unsafe fn store_tile_directly(&self, frame: &Frame, tile: usize, columns: Range<usize>) {
        let (isa, channels) = (self.filter.isa, self.zeros.len());
        let Some(taps) = self.taps.whole(frame) else { return };
        let window = Walk::new(&[3, 3 * channels], &[(INPUTS * channels) as isize, 1]);
        let depth = Depth::scattered(window.offsets(0).collect());
        let mut panels = vec![0.0; depth.len() * columns.len().next_multiple_of(panel_width(isa))];
        // SAFETY: each pixel has the channels, the patch has every window of the tile, and the panels have room.
        unsafe {
            let pixels = self.input_pixels(frame, tile).into_iter().flatten();
            let patch: Vec<f32> =
                pixels.flat_map(|pixel| std::slice::from_raw_parts(pixel, channels)).copied().collect();
            pack(isa, taps, &self.filter.rows, &self.filter.columns[columns.clone()], panels.as_mut_ptr());
            for (y, numbers) in self.output_pixels(tile).enumerate() {
                let rows: Vec<_> =
                    (0..numbers.len()).map(|x| patch.as_ptr().add((y * INPUTS + x) * channels)).collect();
                let block = Block {
                    rows: &rows,
                    depth: &depth,
                    panels: panels.as_ptr(),
                    columns: columns.len(),
                    output: self.output.at(frame, numbers.start, columns.start),
                    output_stride: self.output.columns,
                    finish: self.output.finish(frame, columns.start),
                    next: Next::default(),
                };
                multiply(isa, &block);
            }
        }
    }
}

impl Kernel for Winograd {
    unsafe fn run(&self, frame: &Frame, _: &dyn Environment) -> Result<()> {
        let (features, width) = (self.output.columns, panel_width(self.filter.isa));
        let (blocks, threads) = (self.tiles.div_ceil(MAX_TILES), frame.pool.threads());
        // SAFETY: the caller's promise; each task writes its own tiles and columns.
        let task = |frame: &Frame, tiles, columns| unsafe { self.task(frame, tiles, columns) };
        if blocks >= threads {
            frame.balanced(self.tiles, (blocks / (4 * threads)).max(1), |frame, tiles| {
                let count = tiles.len().div_ceil(MAX_TILES);
                parts(tiles, count).for_each(|tiles| task(frame, tiles, 0..features));
            });
            return self.taps.verdict();
        }
        // Tasks that divide the columns each transform the input, so that is only for too few tiles.
        let panels = features / width;
        frame.balanced(blocks * panels, 1, |frame, cells| {
            for (block, own) in by_block(cells, panels) {
                task(frame, part(self.tiles, blocks, block), of_whole_panels(features, width, own));
            }
        });
        self.taps.verdict()
    }
}
