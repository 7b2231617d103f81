//! Shuffling. A seed gives the order that it gives in TensorFlow.

use std::collections::VecDeque;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use parking_lot::Mutex;
use tensorkiln_algorithms::{Algorithm, Distribution};
use tensorkiln_error::Result;
use tensorkiln_tensor::Tensor;

use super::order::repeated;
use super::{Dataset, Datasets, Pull, count, positive};
use crate::Call;

pub(super) fn register(ops: &mut Datasets) {
    ops.add(&["ShuffleDataset", "ShuffleDatasetV3"], shuffle);
    ops.add(&["ShuffleAndRepeatDataset", "ShuffleAndRepeatDatasetV2"], |cx| {
        Ok(repeated(shuffle(cx)?, count(cx)?))
    });
}

fn shuffle(cx: &Call) -> Result<Dataset> {
    const WHOLE_DATASET: i64 = -2;
    let capacity =
        if cx.int("buffer_size")? == WHOLE_DATASET { usize::MAX } else { positive(cx, "buffer_size")? };
    let seeds = match [cx.int("seed")? as u64, cx.int("seed2")? as u64] {
        [0, 0] => [0, 1].map(|half| RandomState::new().hash_one(half)),
        given => given,
    };
    let (input, reshuffles) = (Dataset::input(cx)?, cx.attr("reshuffle_each_iteration")?);
    let seeds_of_passes = Arc::new(Mutex::new(Words::new(seeds)));
    Ok(Dataset::new(input.size, move || {
        let mut source = seeds_of_passes.lock();
        let mut words =
            Words::new(if reshuffles { [source.next().into(), source.next().into()] } else { seeds });
        let (mut input, mut buffer) = (input.start(), VecDeque::new());
        move |pull: Pull| {
            buffer.extend(input.take(capacity - buffer.len(), pull)?);
            let chosen = (words.next() as usize).checked_rem(buffer.len());
            Ok(chosen.and_then(|chosen| buffer.swap_remove_front(chosen)))
        }
    }))
}

/// Philox's words, one at a time.
struct Words {
    seeds: [u64; 2],
    blocks_used: u64,
    ready: VecDeque<u32>,
}

impl Words {
    fn new(seeds: [u64; 2]) -> Self {
        Self { seeds, blocks_used: 0, ready: VecDeque::new() }
    }

    fn next(&mut self) -> u32 {
        const BLOCKS: usize = 16;
        if self.ready.is_empty() {
            let state = Tensor::vector(vec![self.seeds[0], self.blocks_used, self.seeds[1]]);
            let draw = Algorithm::Random { distribution: Distribution::PhiloxWords, count: 4 * BLOCKS };
            let words = draw.evaluate(&[state], &|| Ok(())).expect("the state has its shape");
            self.ready.extend(words[0].as_slice::<u32>().expect("they are words"));
            self.blocks_used += BLOCKS as u64;
        }
        self.ready.pop_front().expect("it has been filled")
    }
}
