//! The falling sequence that is nearest to a given one.

use num_traits::Float;
use tensorkiln_error::Result;
use tensorkiln_tensor::{DType, Tensor};

use crate::number::Number;
use crate::{Call, Registry};

pub(crate) fn register(ops: &mut Registry) {
    ops.add("IsotonicRegression", |cx| match cx.attr("output_dtype")? {
        DType::F64 => regress::<f64>(cx),
        _ => regress::<f32>(cx),
    });
}

/// Pools neighbours along the last axis until no pool's mean is above that of the one before it.
fn regress<T: Number + Float>(cx: &mut Call) -> Result<()> {
    let input = cx.input("input")?;
    let (mut means, mut segments) = (Vec::with_capacity(input.len()), Vec::with_capacity(input.len()));
    let mean = |(sum, count): (T, usize)| sum / T::from_real(count as f64);
    let mut pools = Vec::new();
    for row in T::load(&input)?.chunks(input.dims().last().map_or(1, |&size| size.max(1))) {
        for &value in row {
            let mut pool = (value, 1);
            while let Some((sum, count)) = pools.pop_if(|earlier| mean(pool) > mean(*earlier)) {
                pool = (sum + pool.0, count + pool.1);
            }
            pools.push(pool);
        }
        for (pool, number) in pools.drain(..).zip(0i32..) {
            means.resize(means.len() + pool.1, mean(pool));
            segments.resize(means.len(), number);
        }
    }
    cx.set_all([
        T::store(means, cx.attr("output_dtype")?, input.dims())?,
        Tensor::from_vec(input.dims(), segments)?,
    ])
}
