//! Shuffling and random numbers. A seed gives what it gives in TensorFlow.

use std::collections::VecDeque;
use std::hash::{BuildHasher, RandomState};

use parking_lot::Mutex;
use tensorkiln_algorithms::{Algorithm, Distribution};
use tensorkiln_error::Result;
use tensorkiln_tensor::Tensor;

use super::order::repeated;
use super::{Dataset, Datasets, Pull, Size, count, positive};
use crate::Call;

pub(super) fn register(ops: &mut Datasets) {
    ops.add(&["ShuffleDataset", "ShuffleDatasetV3"], shuffle);
    ops.add(&["RandomDataset"], |cx| random(cx, false));
    ops.add(&["RandomDatasetV2"], |cx| random(cx, cx.attr("rerandomize_each_iteration")?));
    ops.add(&["ShuffleAndRepeatDataset", "ShuffleAndRepeatDatasetV2"], |cx| {
        Ok(repeated(shuffle(cx)?, count(cx)?))
    });
}

fn shuffle(cx: &Call) -> Result<Dataset> {
    const WHOLE_DATASET: i64 = -2;
    let capacity =
        if cx.int("buffer_size")? == WHOLE_DATASET { usize::MAX } else { positive(cx, "buffer_size")? };
    let (input, words) = (Dataset::input(cx)?, words_of_passes(cx, cx.attr("reshuffle_each_iteration")?)?);
    Ok(Dataset::new(input.size, move || {
        let (mut input, mut words, mut buffer) = (input.start(), words(), VecDeque::new());
        move |pull: Pull| {
            buffer.extend(input.take(capacity - buffer.len(), pull)?);
            let chosen = (words.next() as usize).checked_rem(buffer.len());
            Ok(chosen.and_then(|chosen| buffer.swap_remove_front(chosen)))
        }
    }))
}

fn random(cx: &Call, do_passes_differ: bool) -> Result<Dataset> {
    let words = words_of_passes(cx, do_passes_differ)?;
    Ok(Dataset::new(Size::Infinite, move || {
        let mut words = words();
        move |_: Pull| Ok(Some(vec![Tensor::scalar(i64::from(words.next())).into()]))
    }))
}

/// A function that gives the words of the next pass.
fn words_of_passes(cx: &Call, do_passes_differ: bool) -> Result<impl Fn() -> Words + use<>> {
    let seeds = match [cx.int("seed")? as u64, cx.int("seed2")? as u64] {
        [0, 0] => [0, 1].map(|half| RandomState::new().hash_one(half)),
        given => given,
    };
    let seeds_of_passes = Mutex::new(Words::new(seeds));
    Ok(move || {
        let mut source = seeds_of_passes.lock();
        Words::new(if do_passes_differ { [source.next().into(), source.next().into()] } else { seeds })
    })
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
