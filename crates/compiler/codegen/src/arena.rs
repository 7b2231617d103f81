//! Lays out the temporaries in one arena, so that those which are never needed at once share memory.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use tensorkiln_hlo::report::Temporary;

use crate::buffers::{ALIGNMENT, Buffers, Home};
use crate::{Action, Buffer, Location, Schedule, Step};

/// The location of every buffer, what is in the arena, and its size.
pub(crate) fn plan(
    steps: &[Step],
    buffers: &Buffers,
    unshared_bytes: usize,
) -> (Vec<Location>, Vec<Temporary>, usize) {
    let mut lifetimes = Lifetimes { buffers, spans: FxHashMap::default(), log: Vec::new(), now: 0 };
    lifetimes.visit(steps);
    // At the same time allocations come before releases: a step's outputs do not overlap its inputs.
    let events = lifetimes
        .spans
        .iter()
        .flat_map(|(&buffer, &(first, last))| [(first, false, buffer), (last, true, buffer)]);
    let mut events: Vec<_> = events.collect();
    events.sort_unstable();

    let (mut arena, mut offsets) = (Arena::default(), FxHashMap::default());
    let mut temporaries = Vec::new();
    for (_, is_release, buffer) in events {
        let bytes = buffers.bytes(buffer).max(1).next_multiple_of(ALIGNMENT);
        if !is_release {
            let (offset, (first, last)) = (arena.allocate(bytes), lifetimes.spans[&buffer]);
            offsets.insert(buffer, offset);
            temporaries.push(Temporary { bytes: offset..offset.saturating_add(bytes), steps: first..=last });
        } else if bytes >= unshared_bytes {
            arena.release(offsets[&buffer], bytes);
        }
    }
    let locate = |buffer| {
        let (storage, offset) = buffers.resolve(buffer);
        match buffers.home(storage) {
            Home::Argument(index) => Location::Argument { index: *index, offset },
            Home::Output(index) => Location::Output { index: *index, offset },
            Home::Constant(tensor) => Location::Constant { tensor: tensor.clone(), offset },
            Home::Scratch(start) => Location::Scratch { offset: start + offset },
            Home::Window(index) => Location::Window { index: *index, offset },
            Home::Temporary => Location::Arena { offset: offsets.get(&storage).unwrap_or(&0) + offset },
            Home::Within(..) => unreachable!("aliases name their storage directly"),
        }
    };
    (buffers.all().map(locate).collect(), temporaries, arena.end)
}

impl Schedule {
    /// Gives every temporary memory of its own, at the offset that `place` returns for its size in bytes.
    pub fn spread_temporaries(&mut self, mut place: impl FnMut(usize) -> usize) {
        let mut starts = FxHashMap::default();
        for buffer in self.buffers.all() {
            let (storage, within) = self.buffers.resolve(buffer);
            if let Location::Arena { offset } = &mut self.locations[buffer.index()] {
                *offset =
                    *starts.entry(storage).or_insert_with(|| place(self.buffers.bytes(storage))) + within;
            }
        }
    }
}

struct Lifetimes<'a> {
    buffers: &'a Buffers,
    /// The first and last times at which each temporary is needed.
    spans: FxHashMap<Buffer, (usize, usize)>,
    /// Every use so far.
    log: Vec<Buffer>,
    now: usize,
}

impl Lifetimes<'_> {
    fn visit(&mut self, steps: &[Step]) {
        for Step { action, .. } in steps {
            self.now += 1;
            let (start, logged) = (self.now, self.log.len());
            action.for_each_buffer(&mut |buffer| self.note_use(buffer));
            action.blocks().into_iter().for_each(|block| self.visit(block));
            if let Action::While { bands, .. } = action {
                // What a loop takes from outside is needed again in the next iteration.
                for buffer in &self.log[logged..] {
                    let (first, last) = self.spans.get_mut(buffer).expect("a logged buffer has a span");
                    // Bands are at different steps at once.
                    *first = if bands.is_some() { start.min(*first) } else { *first };
                    *last = if *first <= start { self.now } else { *last };
                }
            }
        }
    }

    fn note_use(&mut self, buffer: Buffer) {
        let storage = self.buffers.storage(buffer);
        if matches!(self.buffers.home(storage), Home::Temporary) {
            self.spans.entry(storage).or_insert((self.now, self.now)).1 = self.now;
            self.log.push(storage);
        }
    }
}

#[derive(Default)]
struct Arena {
    /// The sizes of the gaps, by offset. No two touch.
    gaps: BTreeMap<usize, usize>,
    end: usize,
}

impl Arena {
    /// Takes the lowest gap that fits, which keeps reusing the memory that is most likely in cache.
    fn allocate(&mut self, bytes: usize) -> usize {
        let fits = self.gaps.iter().find(|&(offset, &size)| size >= bytes || offset + size == self.end);
        let (offset, size) = fits.map_or((self.end, 0), |(&offset, &size)| (offset, size));
        self.gaps.remove(&offset);
        if size > bytes {
            self.gaps.insert(offset + bytes, size - bytes);
        }
        self.end = self.end.max(offset.saturating_add(bytes));
        offset
    }

    fn release(&mut self, offset: usize, bytes: usize) {
        let bytes = bytes + self.gaps.remove(&offset.saturating_add(bytes)).unwrap_or(0);
        match self.gaps.range_mut(..offset).next_back() {
            Some((before, size)) if before + *size == offset => *size += bytes,
            _ => _ = self.gaps.insert(offset, bytes),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn neighbouring_gaps_join_and_the_last_one_grows() {
        let mut arena = Arena::default();
        let offsets = [64, 128, 64].map(|bytes| arena.allocate(bytes));
        assert_eq!(offsets, [0, 64, 192]);
        arena.release(0, 64);
        arena.release(64, 128);
        assert_eq!(arena.allocate(192), 0);
        arena.release(192, 64);
        assert_eq!((arena.allocate(256), arena.end), (192, 448));
    }
}
