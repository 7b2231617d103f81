//! What this machine can do, as a yardstick for profiles.

use std::hint::black_box;
use std::time::Instant;

use tensorkiln_codegen::part;
use tensorkiln_kernels::gemm::spin;

use crate::CpuBackend;

/// The best rates seen on a back end's threads, each per second.
pub struct Limits {
    pub flops: f64,
    /// Reading from main memory. Kernels whose data is in cache exceed it.
    pub bytes: f64,
}

impl CpuBackend {
    /// Takes a few tenths of a second.
    pub fn measure_limits(&self) -> Limits {
        const ROUNDS: usize = 1 << 20;
        const BEYOND_CACHES: usize = 256 << 20;
        let threads = self.pool.threads();
        let best_seconds = |task: &(dyn Fn(usize, usize) + Sync)| {
            let time = |_| {
                let start = Instant::now();
                self.pool.run(threads, task);
                start.elapsed().as_secs_f64()
            };
            (0..5).map(time).fold(f64::INFINITY, f64::min)
        };
        let words = vec![1u64; BEYOND_CACHES / size_of::<u64>()];
        let read = |task, _| {
            _ = black_box(words[part(words.len(), threads, task)].iter().fold(0, |all, word| all | word))
        };
        Limits {
            flops: (threads * spin(self.isa, ROUNDS)) as f64
                / best_seconds(&|_, _| _ = spin(self.isa, ROUNDS)),
            bytes: BEYOND_CACHES as f64 / best_seconds(&read),
        }
    }
}
