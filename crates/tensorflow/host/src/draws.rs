//! Random numbers for host ops, made from Philox's words as TensorFlow's kernels make them.

use std::hash::{BuildHasher, RandomState};

use tensorkiln_algorithms::Philox;
use tensorkiln_error::{Result, ensure};
use tensorkiln_graph::PartialShape;
use tensorkiln_tensor::{DType, Tensor};
use tensorkiln_value::{ResourceName, Value, Variable};

use crate::Call;

pub struct Draws {
    generator: Philox,
    block: [u32; 4],
    used: usize,
}

impl Draws {
    pub fn new(key: u64, counter: u128) -> Self {
        Self { generator: Philox::new(key, counter), block: [0; 4], used: 4 }
    }

    /// For a stateless op, from its input `seed`. One block of Philox mixes that.
    pub fn from_seed(cx: &Call) -> Result<Self> {
        const MIXING_KEY: u64 = 0x0246_1e29_3ec8_f720;
        let seed = cx.ints("seed")?;
        ensure!(seed.len() == 2, "`seed` must be 2 numbers, but is {seed:?}");
        let mut mixer = Self::new(MIXING_KEY, joined(seed[0] as u64, seed[1] as u64));
        Ok(Self::new(mixer.long_word(), joined(0, mixer.long_word())))
    }

    /// Runs `draw` on the node's own generator, which starts from the attrs `seed` and `seed2`, and moves on by
    /// `blocks` with each call. `draw` also gets `extra` words that last between calls, and start as zeros.
    ///
    /// All this is one variable, as a compiled op's generator is, so that it is copied with the model.
    pub fn of_node<T>(
        cx: &Call,
        blocks: u64,
        extra: usize,
        draw: impl FnOnce(&mut Self, &mut [u64]) -> Result<T>,
    ) -> Result<T> {
        let variable = cx.host.resources.get_or_create(ResourceName::private(cx.node), || {
            Ok(Variable::new(cx.node.name.clone(), DType::U64.into(), PartialShape::UNKNOWN))
        })?;
        let mut lock = variable.lock_within(cx.budget)?;
        let stored = lock.value_mut();
        let mut state = match stored.take() {
            Some(value) => value.into_tensor()?,
            None => first_state(cx, extra)?,
        };
        let drawn = state.as_mut_slice::<u64>().and_then(|words| {
            ensure!(words.len() == 3 + extra, "the saved state of the generator does not fit the node");
            let counter = joined(words[0], words[1]);
            let next = counter.wrapping_add(blocks.into());
            (words[0], words[1]) = (next as u64, (next >> 64) as u64);
            draw(&mut Self::new(words[2], counter), &mut words[3..])
        });
        *stored = Some(Value::Tensor(state));
        drawn
    }

    fn word(&mut self) -> u32 {
        if self.used == self.block.len() {
            (self.block, self.used) = (self.generator.next_block(), 0);
        }
        self.used += 1;
        self.block[self.used - 1]
    }

    fn long_word(&mut self) -> u64 {
        u64::from(self.word()) | u64::from(self.word()) << 32
    }

    /// In `[0, 1)`.
    pub fn fraction(&mut self) -> f32 {
        (self.word() % (1 << 23)) as f32 / (1 << 23) as f32
    }

    /// In `[0, 1)`.
    pub fn long_fraction(&mut self) -> f64 {
        (self.long_word().rotate_left(32) % (1 << 52)) as f64 / (1u64 << 52) as f64
    }

    /// `limit` must be positive.
    pub fn below(&mut self, limit: u32) -> u32 {
        unbiased(limit.into(), u32::MAX.into(), || self.word().into()) as u32
    }

    /// `limit` must be positive.
    pub fn long_below(&mut self, limit: u64) -> u64 {
        unbiased(limit, u64::MAX, || self.long_word())
    }
}

/// A remainder, of a word that is not among the few that would favour the small ones.
fn unbiased(limit: u64, largest_word: u64, mut word: impl FnMut() -> u64) -> u64 {
    let surplus = (largest_word % limit + 1) % limit;
    loop {
        let drawn = word();
        if drawn >= surplus {
            return drawn % limit;
        }
    }
}

fn joined(low: u64, high: u64) -> u128 {
    u128::from(low) | u128::from(high) << 64
}

/// The counter's halves, the key, and the extra words.
fn first_state(cx: &Call, extra: usize) -> Result<Tensor> {
    let seeds = [cx.attr::<i64>("seed")? as u64, cx.attr::<i64>("seed2")? as u64];
    let [key, high] = if seeds == [0, 0] { [0, 1].map(|i| RandomState::new().hash_one(i)) } else { seeds };
    let mut words = crate::rows::repeated(0, &[3 + extra], cx.budget)?;
    (words[1], words[2]) = (high, key);
    Ok(Tensor::vector(words))
}
