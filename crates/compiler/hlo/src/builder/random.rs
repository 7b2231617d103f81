//! Random bits, laid out as XLA's `RngBitGenerator` has them.

use tensorkiln_error::{Result, ensure};
use tensorkiln_tensor::{DType, Shape, element_count};

use crate::{Algorithm, Builder, Distribution, Op, Value};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Generator {
    Philox,
    ThreeFry,
}

impl Generator {
    /// How many `u64` its counter has.
    pub fn counter_size(self) -> usize {
        if self == Self::Philox { 2 } else { 1 }
    }
}

/// A place in a generator's output.
#[derive(Clone, Copy)]
pub struct RandomStream {
    pub generator: Generator,
    /// `u64[1]`.
    pub key: Value,
    /// `u64[counter_size]`, the low half first.
    pub counter: Value,
}

/// The axis along which two numbers that are made together lie side by side: the first of even size, or else the
/// first of the longest.
pub fn pair_axis(dims: &[usize]) -> usize {
    let longest = || dims.iter().position(|size| Some(size) == dims.iter().max());
    dims.iter().position(|size| size.is_multiple_of(2)).or_else(longest).unwrap_or(0)
}

impl Builder {
    /// `count` samples for each element of the parameters; see [`Algorithm::Random`].
    pub fn sample(
        &mut self,
        stream: RandomStream,
        distribution: Distribution,
        count: usize,
        parameters: &[Value],
    ) -> Result<Value> {
        let unused = self.zeros(DType::U64, &[2 - stream.generator.counter_size()])?;
        let state = self.concat(&[stream.key, stream.counter, unused], 0)?;
        self.push(Op::Algorithm(Algorithm::Random { distribution, count }), &[&[state], parameters].concat())
    }

    /// The stream after a `u64` scalar number of the counter's steps.
    pub fn skip_ahead(&mut self, stream: RandomStream, steps: Value) -> Result<RandomStream> {
        let low = self.slice_axis(stream.counter, 0, 0..1)?;
        let mut counter = self.add(low, steps)?;
        if stream.generator == Generator::Philox {
            let (high, wrapped) = (self.slice_axis(stream.counter, 0, 1..2)?, self.lt(counter, low)?);
            let carry = self.convert(wrapped, DType::U64)?;
            let high = self.add(high, carry)?;
            counter = self.concat(&[counter, high], 0)?;
        }
        Ok(RandomStream { counter, ..stream })
    }

    /// Integers whose every bit is random, and how many steps of the counter they take.
    pub fn random_bits(&mut self, stream: RandomStream, shape: &Shape) -> Result<(Value, usize)> {
        ensure!(shape.dtype().is_integer(), "random bits cannot be {shape}");
        let (distribution, words_per_step) = match stream.generator {
            Generator::Philox => (Distribution::PhiloxWords, 4),
            Generator::ThreeFry => (Distribution::ThreeFryWords, 2),
        };
        let (dims, wide) = (shape.dims(), shape.dtype().size() == 8);
        // The words are drawn in these dimensions.
        let mut drawn = dims.to_vec();
        let paired_axis =
            (stream.generator == Generator::ThreeFry && !wide && !dims.is_empty()).then(|| pair_axis(dims));
        paired_axis.inspect(|&axis| drawn[axis] = dims[axis].div_ceil(2));
        drawn.extend((wide || paired_axis.is_some()).then_some(2));

        let count = element_count(&drawn)?;
        let words = self.sample(stream, distribution, count, &[])?;
        let mut bits = self.reshape(words, &drawn)?;
        if wide {
            bits = self.bitcast(bits, DType::U64)?;
        } else if let Some(axis) = paired_axis {
            let side_by_side = self.move_axis(bits, dims.len(), axis + 1)?;
            bits = self.join_pairs(side_by_side, axis, dims[axis])?;
        }
        Ok((self.convert(bits, shape.dtype())?, count.div_ceil(words_per_step)))
    }

    /// Merges `axis` with the next one, of size 2, and keeps the first `size` entries.
    pub fn join_pairs(&mut self, pairs: Value, axis: usize, size: usize) -> Result<Value> {
        let mut dims = self.dims(pairs);
        let width = dims.remove(axis + 1);
        dims[axis] *= width;
        let joined = self.reshape(pairs, &dims)?;
        self.slice_axis(joined, axis, 0..size)
    }

    /// The next state and the bits. `state` is a vector of `u64`: the key, then the counter.
    pub fn rng_bit_generator(
        &mut self,
        generator: Generator,
        state: Value,
        shape: &Shape,
    ) -> Result<[Value; 2]> {
        let given = self.shape(state);
        let size = given.len();
        let fits = given.dtype() == DType::U64 && given.rank() == 1 && (2..=3).contains(&size);
        ensure!(fits, "a generator's state must be u64[2] or u64[3], but is {given}");
        let key = self.slice_axis(state, 0, 0..1)?;
        // A state too short for Philox lends its key as the counter's high half.
        let after_key = self.slice_axis(state, 0, 1..size)?;
        let wrapped = self.concat(&[after_key, key], 0)?;
        let stream = RandomStream {
            generator,
            key,
            counter: self.slice_axis(wrapped, 0, 0..generator.counter_size())?,
        };
        let (bits, steps) = self.random_bits(stream, shape)?;
        let steps = self.integer(DType::U64, steps as i64)?;
        let counter = self.skip_ahead(stream, steps)?.counter;
        let spare = self.slice_axis(state, 0, size - 1..size)?;
        let next = self.concat(&[key, counter, spare], 0)?;
        Ok([self.slice_axis(next, 0, 0..size)?, bits])
    }
}
