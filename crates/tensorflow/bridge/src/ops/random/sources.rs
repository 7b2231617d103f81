//! Where a random op's bits come from, and the ops that only handle a generator's state.

use std::hash::{BuildHasher, RandomState};

use tensorkiln_error::{Result, ensure, invalid, unsupported};
use tensorkiln_hlo::{Generator, Padding, RandomStream, Value};
use tensorkiln_tensor::{DType, Shape, Tensor};

use super::floats::Style;
use crate::{Attempt, Lowering, Registry};

/// How far a generator's counter moves for each sample, which leaves room for rejections.
const STEPS_PER_SAMPLE: usize = 256;

const PHILOX_ID: i32 = 1;

pub fn register(ops: &mut Registry) {
    ops.add("StatelessRandomGetAlg", |cx| describe_seed(cx, false, true));
    ops.add("StatelessRandomGetKeyCounter", |cx| describe_seed(cx, true, false));
    ops.add("StatelessRandomGetKeyCounterAlg", |cx| describe_seed(cx, true, true));
    ops.add("RngSkip", |cx| skip(cx).map(drop));
    ops.add("RngReadAndSkip", read_and_skip);
    ops.add("XlaRngBitGenerator", bit_generator);
}

#[derive(Clone, Copy, PartialEq)]
pub enum Source {
    /// State of the node's own, which starts from the attrs `seed` and `seed2`.
    Node,
    /// The input `seed`.
    Seed,
    /// The inputs `key`, `counter` and `alg`.
    KeyCounter,
    /// The variable `resource`, and the input `algorithm`.
    Resource,
}

impl Source {
    /// The stream for `count` samples. A source with state moves past them.
    pub fn reserve(self, cx: &mut Lowering, count: usize) -> Attempt<RandomStream> {
        self.reserve_steps(cx, count.wrapping_mul(STEPS_PER_SAMPLE))
    }

    /// Only XLA has ThreeFry. It ignores a node's own seeds, so there its numbers cannot be matched.
    pub fn style(self, cx: &Lowering, stream: RandomStream) -> Style {
        if self.is_under_xla(cx) || stream.generator == Generator::ThreeFry {
            Style::Xla
        } else {
            Style::Kernel
        }
    }

    pub fn is_under_xla(self, cx: &Lowering) -> bool {
        cx.step.is_jit_compiled && matches!(self, Self::Seed | Self::KeyCounter)
    }

    /// For the distributions that only Philox has, with the number of the counter's steps to set aside.
    pub fn reserve_philox(self, cx: &mut Lowering, steps: usize) -> Attempt<RandomStream> {
        let stream = self.reserve_steps(cx, steps)?;
        match stream.generator {
            Generator::Philox => Ok(stream),
            Generator::ThreeFry => {
                Err(unsupported!("this distribution has no form for the ThreeFry algorithm").into())
            }
        }
    }

    fn reserve_steps(self, cx: &mut Lowering, steps: usize) -> Attempt<RandomStream> {
        let steps = cx.ir.integer(DType::U64, steps as i64)?;
        match self {
            Self::Node => Ok(advance_node(cx, steps)?),
            Self::Seed => Ok(scrambled_seed(cx)?),
            Self::KeyCounter => key_and_counter(cx),
            Self::Resource => advance_resource(cx, steps).map(|(stream, _)| stream),
        }
    }
}

fn generator(cx: &mut Lowering) -> Attempt<Generator> {
    const THREE_FRY_ID: i32 = 2;
    const AUTO_SELECT_ID: i32 = 3;
    let name = if cx.has_input("alg") { "alg" } else { "algorithm" };
    cx.input_of_rank(name, 0)?;
    let id = cx.constant_int(name)?;
    match id.try_into() {
        Ok(PHILOX_ID | AUTO_SELECT_ID) => Ok(Generator::Philox),
        Ok(THREE_FRY_ID) => Ok(Generator::ThreeFry),
        _ => Err(invalid!("{id} is not the id of a random algorithm").into()),
    }
}

/// A stored state is the counter, then the key.
fn stream_in(cx: &mut Lowering, generator: Generator, state: Value) -> Result<RandomStream> {
    let size = generator.counter_size();
    let (counter, key) = (cx.ir.slice_axis(state, 0, 0..size)?, cx.ir.slice_axis(state, 0, size..size + 1)?);
    Ok(RandomStream { generator, key, counter })
}

fn advance_node(cx: &mut Lowering, steps: Value) -> Result<RandomStream> {
    let seed = |name| cx.optional_attr::<i64>(name).map(|seed| seed.unwrap_or(0) as u64);
    let seeds = [seed("seed")?, seed("seed2")?];
    let variable = cx.node_state(|| {
        let [key, high] =
            if seeds == [0, 0] { [0, 1].map(|i| RandomState::new().hash_one(i)) } else { seeds };
        Ok(Tensor::vector(vec![0, high, key]))
    })?;
    let state = cx.read(&variable)?;
    let stream = stream_in(cx, Generator::Philox, state)?;
    let counter = cx.ir.skip_ahead(stream, steps)?.counter;
    let next = cx.ir.concat(&[counter, stream.key], 0)?;
    cx.assign(&variable, next)?;
    Ok(stream)
}

/// The stream, and the variable's value, before the move.
fn advance_resource(cx: &mut Lowering, steps: Value) -> Attempt<(RandomStream, Value)> {
    let (generator, variable) = (generator(cx)?, cx.symbol("resource")?.variable()?);
    let stored = cx.read(variable)?;
    let (shape, size) = (cx.ir.shape(stored).clone(), generator.counter_size());
    let fits = shape.dtype() == DType::I64 && shape.rank() == 1 && shape.len() > size;
    ensure!(
        fits,
        "the state of {generator:?} must be a vector of at least {} int64, but is {shape}",
        size + 1
    );
    let state = cx.ir.convert(stored, DType::U64)?;
    let stream = stream_in(cx, generator, state)?;
    let parts = [cx.ir.skip_ahead(stream, steps)?.counter, cx.ir.slice_axis(state, 0, size..shape.len())?];
    let next = cx.ir.concat(&parts, 0)?;
    let next = cx.ir.convert(next, DType::I64)?;
    cx.assign(variable, next)?;
    Ok((stream, stored))
}

/// One block of Philox mixes the seed, so that a weak half does no harm.
fn scrambled_seed(cx: &mut Lowering) -> Result<RandomStream> {
    const MIXING_KEY: u64 = 0x0246_1e29_3ec8_f720;
    let (seed, generator) = (cx.input("seed")?, Generator::Philox);
    let ir = &mut *cx.ir;
    ensure!(ir.shape(seed).dims() == [2], "`seed` must have shape [2], but is {}", ir.shape(seed));
    // XLA takes the low half of each number, without its sign.
    let seed = if cx.step.is_jit_compiled { ir.convert(seed, DType::U32)? } else { seed };
    let (key, counter) = (ir.constant(Tensor::vector(vec![MIXING_KEY])), ir.convert(seed, DType::U64)?);
    let (mixed, _) =
        ir.random_bits(RandomStream { generator, key, counter }, &Shape::new(DType::U64, &[2])?)?;
    let (key, high) = (ir.slice_axis(mixed, 0, 0..1)?, ir.slice_axis(mixed, 0, 1..2)?);
    Ok(RandomStream { generator, key, counter: ir.pad_with_zeros(high, vec![Padding::edges(1, 0)])? })
}

fn key_and_counter(cx: &mut Lowering) -> Attempt<RandomStream> {
    let (generator, key, counter) = (generator(cx)?, cx.input("key")?, cx.input_of_rank("counter", 1)?);
    let size = generator.counter_size();
    ensure!(*cx.dims(key) == [1], "`key` must have shape [1], but is {}", cx.ir.shape(key));
    ensure!(
        cx.dims(counter)[0] >= size,
        "`counter` must have at least {size} entries, but is {}",
        cx.ir.shape(counter)
    );
    Ok(RandomStream { generator, key, counter: cx.ir.slice_axis(counter, 0, 0..size)? })
}

fn describe_seed(cx: &mut Lowering, with_stream: bool, with_algorithm: bool) -> Attempt {
    let mut results = Vec::new();
    if with_stream {
        let stream = scrambled_seed(cx)?;
        results.extend([stream.key, stream.counter]);
    }
    results.extend(with_algorithm.then(|| cx.ir.constant(Tensor::scalar(PHILOX_ID))));
    cx.set_all_outputs(results)
}

/// Moves a variable's state past `delta` samples, and returns the earlier one.
fn skip(cx: &mut Lowering) -> Attempt<(RandomStream, Value)> {
    let samples = cx.input_of_rank("delta", 0)?;
    let samples = cx.ir.convert(samples, DType::U64)?;
    let steps = cx.ir.mul(samples, STEPS_PER_SAMPLE)?;
    advance_resource(cx, steps)
}

/// The result has room for the longest state.
fn read_and_skip(cx: &mut Lowering) -> Attempt {
    let (stream, stored) = skip(cx)?;
    let size = stream.generator.counter_size() + 1;
    let state = cx.ir.slice_axis(stored, 0, 0..size)?;
    let padded = cx.ir.pad_with_zeros(state, vec![Padding::edges(0, 3 - size)])?;
    cx.output(padded)
}

fn bit_generator(cx: &mut Lowering) -> Attempt {
    let (generator, shape) = (generator(cx)?, super::requested_shape(cx)?);
    let results = cx.ir.rng_bit_generator(generator, cx.input("initial_state")?, &shape)?;
    cx.set_all_outputs(results)
}
