//! The samples of one component, and their enlargement to one for each pixel.

use std::iter::zip;
use std::ops::Range;

use itertools::izip;
use tensorkiln_algorithms::vectorized;
use tensorkiln_error::{Result, unsupported};
use tensorkiln_limits::Budget;

use super::frame::{Coefficients, Component, JpegFrame};
use super::idct::{Method, Transform};
use super::{Options, Window};
use crate::rows::repeated;

/// It covers the window, widened on the left to the start of a unit. Its sides count as the image's edges, so a crop's
/// outermost pixels may differ from those of the whole image, as they do in TensorFlow.
pub struct Plane {
    samples: Vec<u8>,
    stride: usize,
    /// The samples that count.
    height: usize,
    width: usize,
    /// The rows and columns of samples that a block gives.
    side: usize,
    method: Method,
    /// Made when the quantisation steps are known.
    transform: Option<Transform>,
    block_rows: Range<usize>,
    block_columns: Range<usize>,
    block_rows_in_strip: usize,
    /// The pixels that a sample covers.
    spread: [usize; 2],
    interpolates: bool,
    /// The window's part of an enlarged row.
    shown: Range<usize>,
    enlarged: Vec<u8>,
    /// A row of samples in quarters, with the first and the last repeated beyond its ends.
    blended: Vec<u16>,
}

impl Plane {
    pub fn new(
        frame: &JpegFrame,
        component: &Component,
        options: &Options,
        window: &Window,
        budget: &Budget,
    ) -> Result<Self> {
        // A component at a lower resolution shrinks less, where that spares enlarging it.
        let (pixels_in_block, sampling) = (8 / options.ratio, component.sampling);
        let unit = frame.unit.map(|blocks| blocks * pixels_in_block);
        let divides = |side: usize| zip(unit, sampling).all(|(pixels, blocks)| pixels % (blocks * side) == 0);
        let Some(side) = [8, 4, 2, 1].into_iter().find(|&side| side >= pixels_in_block && divides(side))
        else {
            return Err(unsupported!("the resolutions of a JPEG image's components must divide the highest"));
        };
        let spread = [0, 1].map(|axis| unit[axis] / (sampling[axis] * side));

        let alignment = if frame.components.len() == 1 { pixels_in_block } else { unit[1] };
        let left = window.columns.start / alignment * alignment;
        let shown = window.columns.start - left..window.columns.end - left;
        let ([height, whole_width], width) = (frame.samples(component, side), shown.end.div_ceil(spread[1]));
        let interpolates = match spread {
            _ if !options.interpolates || pixels_in_block == 1 => false,
            [1 | 2, 2] => whole_width > 2 && width > 1,
            spread => spread == [2, 1],
        };

        let first_column = left / spread[1] / side;
        let block_columns = first_column..first_column + width.div_ceil(side);
        let rows =
            (window.rows.start / spread[0]).saturating_sub(1)..height.min(window.rows.end / spread[0] + 1);
        let (block_rows, stride) = (rows.start / side..rows.end.div_ceil(side), block_columns.len() * side);
        Ok(Self {
            samples: repeated(128, &[block_rows.len() * side, stride], budget)?,
            stride,
            height,
            width,
            side,
            method: options.method,
            transform: None,
            block_rows,
            block_columns,
            block_rows_in_strip: sampling[0],
            spread,
            interpolates,
            shown,
            enlarged: vec![0; width * spread[1]],
            blended: vec![0; width + 2],
        })
    }

    /// Whether a row of pixels may need the samples of the next.
    pub fn looks_down(&self) -> bool {
        self.interpolates && self.spread[0] == 2
    }

    pub fn block_columns(&self) -> Range<usize> {
        self.block_columns.clone()
    }

    /// A component that no scan has held stays grey.
    pub fn fill(&mut self, strips: Range<usize>, coefficients: &Coefficients) {
        let Some(steps) = &coefficients.steps else { return };
        let transform = self.transform.get_or_insert_with(|| Transform::new(steps, self.side, self.method));
        let [start, end] = [strips.start, strips.end].map(|strip| strip * self.block_rows_in_strip);
        for row in start.max(self.block_rows.start)..end.min(self.block_rows.end) {
            let blocks = &coefficients.blocks[coefficients.start_of(row)..][self.block_columns.clone()];
            let samples = &mut self.samples[(row - self.block_rows.start) * self.side * self.stride..];
            transform.apply(blocks, samples, self.stride);
        }
    }

    /// A sample for each of the window's pixels in this row of the image.
    pub fn row(&mut self, y: usize) -> &[u8] {
        let first_row = self.block_rows.start * self.side;
        let samples = |row: usize| &self.samples[(row - first_row) * self.stride..][..self.width];
        let row = y / self.spread[0];
        let next_nearest =
            if y.is_multiple_of(2) { row.saturating_sub(1) } else { (row + 1).min(self.height - 1) };
        let (near, enlarged, blended) = (samples(row), &mut self.enlarged[..], &mut self.blended[..]);
        match (self.interpolates, self.spread) {
            (false, [_, 1]) => return &near[self.shown.clone()],
            (false, [_, 2]) => zip(enlarged.as_chunks_mut().0, near).for_each(|(pair, &it)| *pair = [it; 2]),
            (false, [_, count]) => zip(enlarged.chunks_mut(count), near).for_each(|(run, &it)| run.fill(it)),
            (true, [_, 1]) => blend_down(near, samples(next_nearest), 1 + y as u16 % 2, enlarged),
            (true, [1, _]) => blend_across(near, near, [4, 8], blended, enlarged),
            (true, _) => blend_across(near, samples(next_nearest), [8, 7], blended, enlarged),
        }
        &self.enlarged[self.shown.clone()]
    }
}

/// Along each axis, a pixel is three parts of the nearest sample and one of the next. What is added before rounding
/// down alternates, so that the mean is kept.
#[inline(always)]
fn quarters(near: impl Into<u16>, far: impl Into<u16>) -> u16 {
    3 * near.into() + far.into()
}

fn blend_down(near: &[u8], far: &[u8], rounding: u16, pixels: &mut [u8]) {
    for (pixel, &near, &far) in izip!(pixels, near, far) {
        *pixel = ((quarters(near, far) + rounding) >> 2) as u8;
    }
}

fn blend_across(near: &[u8], far: &[u8], rounding: [u16; 2], blended: &mut [u16], pixels: &mut [u8]) {
    vectorized(
        #[inline(always)]
        || {
            for (sum, &near, &far) in izip!(&mut blended[1..], near, far) {
                *sum = quarters(near, far);
            }
            (blended[0], blended[near.len() + 1]) = (blended[1], blended[near.len()]);
            for (pair, &left, &own, &right) in
                izip!(pixels.as_chunks_mut().0, &*blended, &blended[1..], &blended[2..])
            {
                let (first, second) = (quarters(own, left) + rounding[0], quarters(own, right) + rounding[1]);
                *pair = (first >> 4 | second >> 4 << 8).to_le_bytes();
            }
        },
    );
}
