//! Random numbers. Each distribution takes the generator's words in the same order as TensorFlow's CPU kernel, so
//! equal seeds give equal samples.

mod generators;
mod normal;
mod rejection;

use std::iter::zip;

use tensorkiln_error::Result;
use tensorkiln_tensor::{DType, Tensor};

use crate::Distribution;
pub use generators::Philox;
use generators::threefry;

pub fn sample(distribution: Distribution, operands: &[Tensor], result: &mut Tensor) -> Result<()> {
    let (state, parameters) = (operands[0].as_slice::<u64>()?, &operands[1..]);
    let mut philox = Philox::new(state[0], u128::from(state[1]) | u128::from(state[2]) << 64);
    match distribution {
        Distribution::PhiloxWords => philox.fill(result.as_mut_slice()?),
        Distribution::ThreeFryWords => {
            for (pair, i) in zip(result.as_mut_slice::<u32>()?.chunks_mut(2), 0..) {
                pair.copy_from_slice(&threefry(state[0], state[1].wrapping_add(i))[..pair.len()]);
            }
        }
        Distribution::Permutation => {
            let order = result.as_mut_slice::<i64>()?;
            zip(&mut *order, 0..).for_each(|(slot, i)| *slot = i);
            let (count, words) = (order.len(), std::iter::repeat_with(|| philox.next_block()).flatten());
            zip(0..count - 1, words).for_each(|(i, word)| order.swap(i, i + word as usize % (count - i)));
        }
        Distribution::TruncatedNormalF32 => normal::truncated::<f32>(philox, result.as_mut_slice()?),
        Distribution::TruncatedNormalF64 => normal::truncated::<f64>(philox, result.as_mut_slice()?),
        Distribution::BoundedNormal if result.dtype() == DType::F32 => {
            normal::bounded::<f32>(philox, parameters, result)?
        }
        Distribution::BoundedNormal => normal::bounded::<f64>(philox, parameters, result)?,
        Distribution::Gamma => each_on_its_own(philox, parameters, result, rejection::gamma)?,
        Distribution::Poisson => each_on_its_own(philox, parameters, result, rejection::poisson)?,
        Distribution::Binomial => each_on_its_own(philox, parameters, result, rejection::binomial)?,
    }
    Ok(())
}

/// Numbers the samples column by column; `draw` gives each a stretch of the generator's blocks by that number.
fn each_on_its_own<const N: usize>(
    philox: Philox,
    parameters: &[Tensor],
    result: &mut Tensor,
    draw: fn([f64; N], Philox, u64) -> f64,
) -> Result<()> {
    let (count, columns) = (result.dims()[0], result.dims()[1]);
    let parameters = parameters.iter().map(Tensor::as_slice::<f64>).collect::<Result<Vec<_>>>()?;
    for (position, slot) in result.as_mut_slice()?.iter_mut().enumerate() {
        let (row, column) = (position / columns, position % columns);
        *slot = draw(std::array::from_fn(|i| parameters[i][column]), philox, (column * count + row) as u64);
    }
    Ok(())
}
