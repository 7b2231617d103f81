//! Which units each stage of a pipeline computes, for any range of the last stage's.

use std::ops::Range;

use tensorkiln_hlo::Window;

use crate::{Pipeline, parts};

/// How the stages of a pipeline depend on each other.
#[derive(Clone, Debug)]
pub struct Course {
    pub stages: Vec<Division>,
    /// The last stage computes this many units at a time, or up to twice as many.
    pub band: usize,
}

/// A stage's output as equal, consecutive units that can be computed apart. A unit is a row of a single product, one
/// product of a batch, a row of pixels, or a slab.
#[derive(Clone, Copy, Debug)]
pub struct Division {
    pub units: usize,
    pub unit_bytes: usize,
    /// How it reads the output of the stage before it.
    pub(super) reach: Option<Reach>,
}

/// Unit `i` of each image reads the rows of that image that position `i` of the window covers.
#[derive(Clone, Copy, Debug)]
pub(super) struct Reach {
    pub window: Window,
    pub rows: usize,
    pub row_bytes: usize,
}

/// What each stage does in turn, if anything.
pub type Band = [Option<Advance>; Pipeline::MAX_STAGES];

/// The stage's window moves on to start at unit `first_kept`, and the units in `computed` are added to it.
#[derive(Clone, Debug)]
pub struct Advance {
    pub first_kept: usize,
    pub computed: Range<usize>,
}

impl Reach {
    fn bytes(&self, units: &Range<usize>) -> Range<usize> {
        let Self { window, rows, row_bytes } = *self;
        let per_image = window.positions(rows);
        let edge = |unit: usize, beyond: usize| {
            let row =
                (unit % per_image * window.stride + beyond).saturating_sub(window.padding.low).min(rows);
            (unit / per_image * rows + row) * row_bytes
        };
        edge(units.start, 0)..edge(units.end - 1, window.span())
    }
}

impl Course {
    /// Of the last stage.
    pub fn units(&self) -> usize {
        self.stages[self.stages.len() - 1].units
    }

    /// The bands that compute these units of the last stage, starting with empty windows.
    pub fn bands(&self, units: Range<usize>) -> impl Iterator<Item = Band> {
        let (mut done, count) = ([0; Pipeline::MAX_STAGES], (units.len() / self.band).max(1));
        parts(units, count).map(move |band| self.band(band, &mut done))
    }

    /// The most units that each stage's window holds, in any band of any range.
    pub fn window_units(&self) -> [usize; Pipeline::MAX_STAGES] {
        // Every band lies in one of these ranges, and needs no more than it does.
        let step = self.band.div_ceil(4);
        let covering = |start: usize| start..self.units().min(start + 2 * self.band + step - 2);
        let mut most = [0; Pipeline::MAX_STAGES];
        for units in (0..self.units()).step_by(step).map(covering) {
            for (most, advance) in most.iter_mut().zip(self.band(units, &mut [0; Pipeline::MAX_STAGES])) {
                *most = advance.map_or(0, |advance| advance.computed.len()).max(*most);
            }
        }
        most
    }

    /// Whether so many tasks together compute at most one unit in `units_per_repeat` twice, in every stage.
    pub(super) fn repeats_little(&self, tasks: usize, units_per_repeat: usize) -> bool {
        let mut computed = [0; Pipeline::MAX_STAGES];
        for band in parts(0..self.units(), tasks).flat_map(|units| self.bands(units)) {
            for (count, advance) in computed.iter_mut().zip(band) {
                *count += advance.map_or(0, |advance| advance.computed.len());
            }
        }
        self.stages.iter().zip(computed).all(|(it, count)| count <= it.units + it.units / units_per_repeat)
    }

    /// What each stage does so that the last can compute `units`. `done` is how far each has come.
    fn band(&self, units: Range<usize>, done: &mut [usize]) -> Band {
        let (mut band, mut needed) = (Band::default(), units);
        for (index, stage) in self.stages.iter().enumerate().rev() {
            let computed = needed.start.max(done[index])..needed.end.max(done[index]);
            done[index] = computed.end;
            band[index] = Some(Advance { first_kept: needed.start, computed: computed.clone() });
            let (Some(reach), Some(before)) = (&stage.reach, index.checked_sub(1)) else { break };
            if computed.is_empty() {
                break;
            }
            let (bytes, unit_bytes) = (reach.bytes(&computed), self.stages[before].unit_bytes);
            needed = bytes.start / unit_bytes..bytes.end.div_ceil(unit_bytes);
        }
        band
    }
}

#[cfg(test)]
mod tests {
    use itertools::{Itertools, iproduct};
    use tensorkiln_hlo::Padding;

    use super::*;

    #[test]
    fn windows_have_room_for_every_range() {
        for (size, stride, low, band) in iproduct!([1, 3, 5], 1..4, 0..4, 1..7) {
            let window =
                Window { size, stride, padding: Padding { low, high: low, interior: 0 }, ..Window::UNIT };
            let (mut stages, mut rows) = (vec![Division { units: 2 * 23, unit_bytes: 8, reach: None }], 23);
            for _ in 0..2 {
                let reach = Some(Reach { window, rows, row_bytes: 8 });
                rows = window.positions(rows);
                stages.push(Division { units: 2 * rows, unit_bytes: 8, reach });
            }
            let course = Course { stages, band };
            let room = course.window_units();
            let ranges = (0..=course.units()).tuple_combinations().map(|(start, end)| start..end);
            for (advance, room) in
                ranges.flat_map(|units| course.bands(units)).flat_map(|it| it.into_iter().zip(room))
            {
                assert!(advance.is_none_or(|it| it.computed.end - it.first_kept <= room), "{course:?}");
            }
        }
    }
}
