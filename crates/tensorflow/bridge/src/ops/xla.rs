//! The ops through which graphs use XLA's own operations, and those of programs that run on many replicas.

mod call_module;
mod indexing;
mod messages;
mod products;
mod reductions;
mod replicas;
mod tiles;

use itertools::izip;
use tensorkiln_error::ensure;
use tensorkiln_hlo::{GeneralWindow, SignedPadding};
use tensorkiln_tensor::Dims;

use crate::{Attempt, Lowering, Registry};

pub(crate) fn register(ops: &mut Registry) {
    call_module::register(ops);
    indexing::register(ops);
    products::register(ops);
    reductions::register(ops);
    replicas::register(ops);
    tiles::register(ops);
}

/// An input with a positive number for each of `count` axes. Without a name, or entries, all are 1.
fn factors(cx: &mut Lowering, name: Option<&str>, count: usize) -> Attempt<Dims> {
    let Some(name) = name else { return Ok(Dims::from_elem(1, count)) };
    let given = cx.constant_sizes(name)?;
    let valid = given.is_empty() || (given.len() == count && !given.contains(&0));
    ensure!(valid, "`{name}` must hold {count} positive numbers, but is {given:?}");
    Ok(if given.is_empty() { Dims::from_elem(1, count) } else { given })
}

/// Windows over `count` axes, from the inputs `window_strides` and `padding` and those that are named here.
fn windows(
    cx: &mut Lowering,
    count: usize,
    sizes: Option<&str>,
    dilations: Option<[&str; 2]>,
) -> Attempt<Vec<GeneralWindow>> {
    let (sizes, strides) = (factors(cx, sizes, count)?, factors(cx, Some("window_strides"), count)?);
    let spacings = factors(cx, dilations.map(|[of_base, _]| of_base), count)?;
    let dilations = factors(cx, dilations.map(|[_, of_window]| of_window), count)?;
    let padding = cx.constant("padding")?;
    let fits = padding.dims() == [count, 2] || padding.dims() == [0, 2];
    ensure!(fits, "`padding` must have shape [{count}, 2], but is {}", padding.shape());
    let mut edges = padding.to_i64s()?;
    edges.resize(2 * count, 0);
    let window = |(size, stride, spacing, dilation, &[low, high]): (_, _, usize, _, &[i64; 2])| {
        GeneralWindow { size, stride, dilation, padding: SignedPadding { low, high, interior: spacing - 1 } }
    };
    Ok(izip!(sizes, strides, spacings, dilations, edges.as_chunks().0).map(window).collect())
}
