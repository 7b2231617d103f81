//! Divides work that is costly to hand over in proportion to how fast each thread has lately been.
//!
//! Cores differ: some are of a slower kind, and some share their units with another program, which costs a third of
//! their speed. With equal shares every step would take as long as on the slowest.

use std::ops::Range;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use itertools::izip;
use smallvec::SmallVec;
use tensorkiln_codegen::{part, parts};

use super::Pool;

/// A job that takes this long counts as much as all before it. None counts for more.
const MEMORY_NANOS: f32 = 400_000.0;
/// How far from the mean a speed is believed to be. Beyond that a thread was interrupted.
const MAX_RATIO: f32 = 1.5;

/// Smaller differences are not worth moving rows to another core's cache.
const TOLERANCE: f32 = 0.05;

pub(crate) struct Balance {
    /// The bits of an `f32` for each thread; their mean is about 1. A lock could be left held by a `fork`.
    speeds: Box<[AtomicU32]>,
}

/// What one thread has done of a job.
#[derive(Default)]
struct Tally {
    units: AtomicU64,
    nanos: AtomicU64,
}

impl Balance {
    pub fn new(threads: usize) -> Self {
        Self { speeds: (0..threads).map(|_| 1f32.to_bits().into()).collect() }
    }

    fn speeds(&self) -> SmallVec<[f32; 8]> {
        self.speeds.iter().map(|bits| f32::from_bits(bits.load(Relaxed))).collect()
    }

    /// Calls `task` with ranges that cover `0..units`, none empty, and with the number of the thread. Each thread's
    /// share is cut into `cuts` of them, which others may take over.
    pub fn run(&self, pool: &Pool, units: usize, cuts: usize, task: &(dyn Fn(Range<usize>, usize) + Sync)) {
        let bounds = self.bounds(units);
        let tallies: SmallVec<[Tally; 8]> = (0..pool.threads()).map(|_| Tally::default()).collect();
        pool.run(pool.threads() * cuts, &|index, thread| {
            let (first, end) = (bounds[index / cuts], bounds[index / cuts + 1]);
            let cut = part(end - first, cuts, index % cuts);
            if !cut.is_empty() {
                let start = Instant::now();
                task(first + cut.start..first + cut.end, thread);
                tallies[thread].nanos.fetch_add(start.elapsed().as_nanos() as u64, Relaxed);
                tallies[thread].units.fetch_add(cut.len() as u64, Relaxed);
            }
        });
        self.learn(&tallies);
    }

    /// Where each thread's share starts, and where the last one ends.
    fn bounds(&self, units: usize) -> SmallVec<[usize; 9]> {
        let speeds = self.speeds();
        if speeds.iter().all(|speed| (speed - 1.0).abs() < TOLERANCE) {
            return parts(0..units, speeds.len()).map(|share| share.start).chain([units]).collect();
        }
        let per_speed = units as f64 / speeds.iter().copied().map(f64::from).sum::<f64>();
        let starts = speeds.iter().scan(0.0, |before, &speed| {
            let start = (*before * per_speed).round() as usize;
            *before += f64::from(speed);
            Some(start.min(units))
        });
        starts.chain([units]).collect()
    }

    fn learn(&self, tallies: &[Tally]) {
        let nanos = |tally: &Tally| tally.nanos.load(Relaxed) as f32;
        let rate = |tally: &Tally| tally.units.load(Relaxed) as f32 / nanos(tally);
        // This is zero, and nothing is learnt, if a thread took no part.
        let shortest = tallies.iter().map(nanos).fold(MEMORY_NANOS, f32::min);
        if shortest > 0.0 {
            let mean = tallies.iter().map(rate).sum::<f32>() / tallies.len() as f32;
            for (bits, speed, tally) in izip!(&self.speeds, self.speeds(), tallies) {
                let seen = (rate(tally) / mean).clamp(1.0 / MAX_RATIO, MAX_RATIO);
                let blended = speed + (seen - speed) * shortest / (shortest + MEMORY_NANOS);
                bits.store(blended.to_bits(), Relaxed);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tally(units: u64, micros: u64) -> Tally {
        Tally { units: units.into(), nanos: (1000 * micros).into() }
    }

    #[test]
    fn a_slow_thread_gets_less_until_it_recovers() {
        let balance = Balance::new(2);
        (0..10).for_each(|_| balance.learn(&[tally(50, 600), tally(50, 400)]));
        assert_eq!(balance.bounds(100)[..], [0, 40, 100]);
        balance.learn(&[tally(100, 900), tally(0, 0)]);
        assert_eq!(balance.bounds(100)[..], [0, 40, 100]);
        (0..10).for_each(|_| balance.learn(&[tally(40, 400), tally(60, 600)]));
        assert_eq!(balance.bounds(100)[..], [0, 50, 100]);
    }

    #[test]
    fn every_unit_is_done_once_whatever_the_speeds() {
        let pool = Pool::shared(3);
        for (units, cuts) in itertools::iproduct!(0..40, 1..4) {
            let balance = Balance { speeds: [1.5f32, 0.7, 0.9].map(|speed| speed.to_bits().into()).into() };
            let runs: Vec<_> = (0..units).map(|_| AtomicU64::new(0)).collect();
            let count = |run: &AtomicU64| _ = run.fetch_add(1, Relaxed);
            balance.run(&pool, units, cuts, &|range, _| runs[range].iter().for_each(count));
            assert!(runs.iter().all(|count| count.load(Relaxed) == 1));
        }
    }
}
