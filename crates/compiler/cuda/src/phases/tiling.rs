//! Chooses how a generated product divides its result and its terms among blocks.

use itertools::iproduct;

use super::{Capacity, THREADS};

/// The elements that a thread holds while they are on their way to shared memory.
const MAX_HELD_BYTES: usize = 128;
const MAX_SPLITS: usize = 256;

/// The arguments of the prelude's `Tile`, for the left and the right operand.
#[derive(Clone, Copy)]
pub(super) struct Tiling {
    pub spread: [usize; 2],
    pub each: [usize; 2],
    pub depth: usize,
    /// How many blocks share the terms of one tile, and how many terms each gets.
    pub splits: usize,
    pub terms: usize,
}

/// `batch` products of `sizes[0]` rows and `sizes[1]` columns, each of `terms` terms summed in `sum_bytes`.
#[derive(Clone, Copy)]
pub(super) struct Problem {
    pub batch: usize,
    pub sizes: [usize; 2],
    pub terms: usize,
    pub sum_bytes: usize,
}

impl Tiling {
    pub fn best(problem: Problem, capacity: Capacity) -> Self {
        let each = problem.sizes.map(|size| size.next_power_of_two().min(16 / problem.sum_bytes));
        let spreads = [1, 2, 4, 8, 16, 32];
        let splits =
            std::iter::successors(Some(1), |splits| Some(splits * 2)).take_while(|&it| it <= MAX_SPLITS);
        let candidates =
            iproduct!(spreads, spreads, splits).filter(|(left, right, _)| left * right <= THREADS);
        let candidates = candidates.map(|(left, right, splits)| {
            let least = 4 * THREADS / (left * right);
            let most = MAX_HELD_BYTES * THREADS / problem.sum_bytes / (left * each[0] + right * each[1]);
            let terms = problem.terms.div_ceil(splits);
            // Equal rounds waste the fewest terms.
            let depth = terms.div_ceil(terms.div_ceil(most / least * least)).next_multiple_of(least);
            let terms = terms.next_multiple_of(depth);
            Self { spread: [left, right], each, depth, splits: problem.terms.div_ceil(terms), terms }
        });
        let best =
            candidates.min_by(|a, b| a.cycles(problem, capacity).total_cmp(&b.cycles(problem, capacity)));
        best.expect("there are candidates")
    }

    pub fn sizes(self) -> [usize; 2] {
        [0, 1].map(|side| self.spread[side] * self.each[side])
    }

    /// Along the rows and the columns.
    pub fn tiles(self, problem: Problem) -> [usize; 2] {
        [0, 1].map(|side| problem.sizes[side].div_ceil(self.sizes()[side]))
    }

    pub fn shared_bytes(self, problem: Problem) -> usize {
        let operands = self.sizes().iter().sum::<usize>() * (self.depth + 4);
        operands.max(THREADS * self.each[0] * self.each[1]) * problem.sum_bytes
    }

    /// A model from published rates, not from measurements. For each cycle a multiprocessor does 128
    /// multiply-adds, reads 128 bytes of shared memory and gets about 24 from the second-level cache.
    fn cycles(self, problem: Problem, capacity: Capacity) -> f64 {
        const LATENCY: f64 = 600.0;
        const LAUNCH: f64 = 4000.0;
        const RESIDENT_BLOCKS: usize = 2;
        let ([rows, columns], [down, across]) = (self.sizes(), self.tiles(problem));
        let blocks = (down * across * problem.batch).saturating_mul(self.splits);
        let arithmetic = (rows * columns * self.terms) as f64 / 128.0;
        let reading = arithmetic * 3.0 * (1.0 / self.each[0] as f64 + 1.0 / self.each[1] as f64);
        let loading = ((rows + columns) * self.terms * problem.sum_bytes) as f64 / 24.0;
        let finishing = (THREADS * self.each[0] * self.each[1] / 8 + rows * columns / 4) as f64;
        let busy = reading.max(loading) + 0.25 * reading.min(loading) + finishing;
        let waiting = (self.terms / self.depth + 1) as f64 * LATENCY;
        let queued = blocks.div_ceil(capacity.multiprocessors);
        let partial = (self.splits * problem.batch) as f64 * (problem.sizes[0] * problem.sizes[1]) as f64;
        let joining = LAUNCH + 40.0 * self.splits as f64 + partial / (3 * capacity.multiprocessors) as f64;
        queued as f64 * busy
            + queued.div_ceil(RESIDENT_BLOCKS) as f64 * waiting * 0.5
            + if self.splits > 1 { joining } else { 0.0 }
    }
}
