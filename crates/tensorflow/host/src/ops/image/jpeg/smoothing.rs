//! Guessing the coarsest details that a progressive file lacks, from the means of the blocks around (T.81, K.8, as
//! libjpeg-turbo 2.1 widens it). Only a file that is cut short, or whose scans leave bits out, has any to guess.

use std::array::from_fn;
use std::iter::zip;
use std::ops::Range;

use super::frame::{Coefficients, JpegFrame, Scan, ZIGZAG};

/// How many coefficients may be guessed, in the order of the file.
const GUESSED: usize = 10;

/// The weights of the means of 5 by 5 blocks, in 256ths.
type Stencil = [[i16; 5]; 5];

const fn turned(stencil: Stencil) -> Stencil {
    let (mut turned, mut at) = (stencil, 0);
    while at < 25 {
        turned[at / 5][at % 5] = stencil[at % 5][at / 5];
        at += 1;
    }
    turned
}

/// For a component of which only the means are known. They are smoothed too.
const FROM_MEANS_ALONE: [Stencil; GUESSED] = {
    let mean = [
        [-2, -6, -8, -6, -2],
        [-6, 6, 42, 6, -6],
        [-8, 42, 152, 42, -8],
        [-6, 6, 42, 6, -6],
        [-2, -6, -8, -6, -2],
    ];
    let slope =
        [[-1, -1, 0, 1, 1], [-3, 13, 0, -13, 3], [-3, 38, 0, -38, 3], [-3, 13, 0, -13, 3], [-1, -1, 0, 1, 1]];
    let bend = [[0; 5], [0, 2, -5, 2, 0], [1, 7, -14, 7, 1], [0, 2, -5, 2, 0], [0; 5]];
    let twist = [[-1, 0, 0, 0, 1], [0, 9, 0, -9, 0], [0; 5], [0, -9, 0, 9, 0], [1, 0, 0, 0, -1]];
    let wave = [[0; 5], [0, 1, 0, -1, 0], [0, 2, 0, -2, 0], [0, 1, 0, -1, 0], [0; 5]];
    let mixed = [[0; 5], [0, 1, -3, 1, 0], [0; 5], [0, -1, 3, -1, 0], [0; 5]];
    [mean, slope, turned(slope), turned(bend), twist, bend, wave, mixed, turned(mixed), turned(wave)]
};

/// For a component with some details, from the first of them on.
const WITH_DETAILS: [Stencil; 5] = {
    let slope = [[0; 5], [0; 5], [-7, 50, 0, -50, 7], [0; 5], [0; 5]];
    let bend = [[0; 5], [0; 5], [-1, 13, -24, 13, -1], [0; 5], [0; 5]];
    let twist = [[0, -1, 0, 1, 0], [-1, 10, 0, -10, 1], [0; 5], [1, -10, 0, 10, -1], [0, 1, 0, -1, 0]];
    [slope, turned(slope), turned(bend), twist, bend]
};

/// The lowest bit that is known of each of a component's first coefficients.
type Known = [Option<u8>; GUESSED];

/// What the scans so far have held.
pub struct Progress {
    pub scans: usize,
    /// For each component, before its last scan and after it.
    known: Vec<[Known; 2]>,
    /// By the data of the last scan.
    strips_reached: usize,
}

impl Progress {
    pub fn new(frame: &JpegFrame) -> Self {
        Self { scans: 0, known: vec![Default::default(); frame.components.len()], strips_reached: 0 }
    }

    pub fn record(&mut self, scan: &Scan, strips_reached: usize) {
        for part in &scan.parts {
            let [before, after] = &mut self.known[part.component];
            *before = if self.scans == 0 { [Some(0); GUESSED] } else { *after };
            scan.band.clone().take_while(|&at| at < GUESSED).for_each(|at| after[at] = Some(scan.low_bit));
        }
        (self.scans, self.strips_reached) = (self.scans + 1, strips_reached);
    }

    pub fn calls_for_smoothing(&self, coefficients: &[Coefficients]) -> bool {
        let can_divide =
            |steps: [u16; 64]| ZIGZAG[..GUESSED].iter().all(|&place| steps[usize::from(place)] > 0);
        coefficients.iter().all(|it| it.steps.is_some_and(can_divide))
            && self.known.iter().all(|[_, known]| known[0].is_some())
            && self.known.iter().any(|[_, known]| known[1..].iter().any(|&low_bit| low_bit != Some(0)))
    }

    /// Fills in these columns of a component's blocks.
    pub fn smooth(
        &self,
        frame: &JpegFrame,
        component: usize,
        coefficients: &mut Coefficients,
        columns: Range<usize>,
    ) {
        let Some(steps) = coefficients.steps else { return };
        let ([before, after], component) = (self.known[component], &frame.components[component]);
        let ([height, width], rows_in_strip) = (frame.blocks(component), component.sampling[0]);
        let means: Vec<_> = coefficients.blocks.iter().map(|block| i64::from(block[0])).collect();
        for row in 0..height {
            let known = match row / rows_in_strip < self.strips_reached {
                true => after,
                false if self.scans > 1 => before,
                false => [None; GUESSED],
            };
            let (first, stencils) = match known[1..].iter().all(Option::is_none) {
                true => (0, &FROM_MEANS_ALONE[..]),
                false => (1, &WITH_DETAILS[..]),
            };
            let starts = rows_around(row, height, rows_in_strip).map(|row| coefficients.start_of(row));
            for column in columns.clone() {
                let around = columns_around(column, columns.start..width);
                let block = &mut coefficients.blocks[starts[2] + column];
                for (position, stencil) in zip(first.., stencils) {
                    let place = usize::from(ZIGZAG[position]);
                    // A guess must fit in the bits that are not known.
                    let largest = match known[position] {
                        _ if position == 0 => i64::MAX,
                        _ if block[place] != 0 => continue,
                        Some(low_bit) => (1 << low_bit) - 1,
                        None => i64::MAX,
                    };
                    let terms = zip(stencil, starts).flat_map(|(weights, start)| {
                        zip(weights, around.map(|column| means[start + column]))
                    });
                    let sum = terms.map(|(&weight, mean)| i64::from(weight) * mean).sum::<i64>();
                    let divisor = 256 * i64::from(steps[place]);
                    let size = (sum.abs() * i64::from(steps[0]) + divisor / 2) / divisor;
                    block[place] = (sum.signum() * size.min(largest)) as i16;
                }
            }
        }
    }
}

/// The edge's blocks stand for those beyond it. libjpeg-turbo 2.1 also looks only one row into the first strip from
/// the second, and into the last from the one before.
fn rows_around(row: usize, height: usize, rows_in_strip: usize) -> [usize; 5] {
    let (strip, within, last_strip) =
        (row / rows_in_strip, row % rows_in_strip, (height - 1) / rows_in_strip);
    let rows_here = rows_in_strip.min(height - strip * rows_in_strip);
    let (above, below) = (row.saturating_sub(1), (row + 1).min(height - 1));
    let highest = if within > 1 || strip > 1 { row - 2 } else { above };
    let lowest = if within + 2 < rows_here || strip + 1 < last_strip { row + 2 } else { below };
    [highest, above, row, below, lowest]
}

/// Of just two columns, libjpeg-turbo 2.1 takes the first for those beyond the second.
fn columns_around(column: usize, all: Range<usize>) -> [usize; 5] {
    let beyond = if all.len() == 2 { all.start } else { all.end - 1 };
    from_fn(|at| {
        Some((column + at).saturating_sub(2).max(all.start)).filter(|&it| it < all.end).unwrap_or(beyond)
    })
}
