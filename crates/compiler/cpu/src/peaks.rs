//! What this machine can do, as a yardstick for profiles.

use std::hint::black_box;
use std::time::Instant;

use tensorkiln_codegen::part;
use tensorkiln_kernels::gemm::spin;

use crate::Isa;
use crate::pool::Pool;

/// The best rates seen on a back end's threads, each per second.
pub struct Peaks {
    pub flops: f64,
    /// Reading from main memory. Kernels whose data is in cache exceed it.
    pub bytes: f64,
}

impl Peaks {
    pub(crate) fn measure(isa: Isa, pool: &Pool) -> Self {
        const ROUNDS: usize = 1 << 20;
        const BEYOND_CACHES: usize = 256 << 20;
        let threads = pool.threads();
        let best_seconds = |task: &(dyn Fn(usize, usize) + Sync)| {
            let time = |_| {
                let start = Instant::now();
                pool.run(threads, task);
                start.elapsed().as_secs_f64()
            };
            (0..5).map(time).fold(f64::INFINITY, f64::min)
        };
        let words = vec![1u64; BEYOND_CACHES / size_of::<u64>()];
        let read = |task, _| {
            _ = black_box(words[part(words.len(), threads, task)].iter().fold(0, |all, word| all | word))
        };
        Peaks {
            flops: (threads * spin(isa, ROUNDS)) as f64 / best_seconds(&|_, _| _ = spin(isa, ROUNDS)),
            bytes: BEYOND_CACHES as f64 / best_seconds(&read),
        }
    }
}
