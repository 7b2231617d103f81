//! Windows over padded images of one or two spatial axes, without the padding: the output is divided into regions
//! in which every window has the same taps inside the image.

use std::ops::Range;

use itertools::{Itertools, iproduct};
use tensorkiln_codegen::by_block;
use tensorkiln_hlo::{Padding, Window};

pub(crate) struct Windows {
    pub channels: usize,
    /// Elements in one input image.
    pub image_len: usize,
    pub regions: Vec<Region>,
    /// The height and width of an output image.
    pub output: [usize; 2],
    /// For each axis: from one window to the next, and the first window's corner, in elements.
    steps: [isize; 2],
    first_corner: isize,
}

pub(crate) struct Region {
    rows: Range<usize>,
    columns: Range<usize>,
    /// From a window's corner to each tap that is inside the image, in elements.
    pub taps: Vec<isize>,
}

impl Windows {
    /// A padded window has about as many regions as taps, and each region lists its own.
    pub fn suit(windows: &[Window]) -> bool {
        const MAX_PADDED_TAPS: usize = 1024;
        let taps = windows.iter().map(|window| window.size).fold(1, usize::saturating_mul);
        let is_suited = |window: &Window| {
            window.padding.interior == 0 && (window.padding == Padding::NONE || taps <= MAX_PADDED_TAPS)
        };
        (1..=2).contains(&windows.len()) && windows.iter().all(is_suited)
    }

    /// Nothing, unless the windows [suit](Self::suit).
    pub fn new(windows: &[Window], sizes: &[usize], channels: usize) -> Option<Self> {
        let (windows, sizes) = as_two_axes(windows, sizes).filter(|_| Self::suit(windows))?;
        let pitches = [sizes[1] * channels, channels].map(|pitch| pitch as isize);
        // Offsets in the padding may wrap; those of the taps that are used come out right.
        let offset = |y: usize, x: usize| {
            (y as isize).wrapping_mul(pitches[0]).wrapping_add((x as isize).wrapping_mul(pitches[1]))
        };
        let region = |(down, across): (Stretch, Stretch)| {
            let tap = |(y, x)| offset(y * windows[0].dilation, x * windows[1].dilation);
            let taps = iproduct!(down.taps, across.taps).map(tap).collect();
            Region { rows: down.positions, columns: across.positions, taps }
        };
        Some(Self {
            channels,
            image_len: sizes[0] * sizes[1] * channels,
            regions: iproduct!(stretches(windows[0], sizes[0]), stretches(windows[1], sizes[1]))
                .map(region)
                .collect(),
            output: [0, 1].map(|axis| windows[axis].positions(sizes[axis])),
            steps: [offset(windows[0].stride, 0), offset(0, windows[1].stride)],
            first_corner: offset(windows[0].padding.low, windows[1].padding.low).wrapping_neg(),
        })
    }

    /// The rows of an output image, counted through all images.
    pub fn rows_of(&self, image: usize) -> Range<usize> {
        image * self.output[0]..(image + 1) * self.output[0]
    }

    /// Visits the region's pixels in these rows, which are counted through all images. Gives the offset of each
    /// window's corner in the input, and the number of its pixel in the output.
    #[inline]
    pub fn for_each_pixel(&self, region: &Region, rows: Range<usize>, mut visit: impl FnMut(isize, usize)) {
        let [height, width] = self.output;
        for (image, rows) in by_block(rows, height) {
            for row in rows.start.max(region.rows.start)..rows.end.min(region.rows.end) {
                let down = (row as isize).wrapping_mul(self.steps[0]).wrapping_add(self.first_corner);
                let start = down.wrapping_add((image * self.image_len) as isize);
                for column in region.columns.clone() {
                    visit(
                        start.wrapping_add((column as isize).wrapping_mul(self.steps[1])),
                        (image * height + row) * width + column,
                    );
                }
            }
        }
    }
}

/// An image with one spatial axis is a single row.
pub(super) fn as_two_axes(windows: &[Window], sizes: &[usize]) -> Option<([Window; 2], [usize; 2])> {
    match (windows, sizes) {
        (&[window], &[size]) => Some(([Window::UNIT, window], [1, size])),
        _ => Some((windows.try_into().ok()?, sizes.try_into().ok()?)),
    }
}

/// Consecutive positions of a window, and its taps that are inside the axis there.
#[derive(Clone)]
pub(super) struct Stretch {
    pub positions: Range<usize>,
    pub taps: Range<usize>,
}

pub(super) fn stretches(window: Window, size: usize) -> Vec<Stretch> {
    let taps_inside = |position: usize| {
        let taps_before = |edge: usize| {
            edge.saturating_sub(position * window.stride).div_ceil(window.dilation).min(window.size)
        };
        taps_before(window.padding.low)..taps_before(window.padding.low + size)
    };
    let mut start = 0;
    let stretch = |(count, taps): (usize, Range<usize>)| {
        start += count;
        Stretch { positions: start - count..start, taps }
    };
    (0..window.positions(size)).map(taps_inside).dedup_with_count().map(stretch).collect()
}
