//! Random ops. An op is a distribution over a source of bits, and every pair that TensorFlow has is a row here.
//! With Philox, equal seeds give the numbers of TensorFlow's CPU kernels on one thread, or those of XLA
//! under `jit_compile`.

mod floats;
mod sources;

use itertools::Itertools;
use tensorkiln_error::ensure;
use tensorkiln_hlo::{Direction, Distribution, Fold, Piece, Reduction, Scan, Value};
use tensorkiln_tensor::{DType, Shape, element_count};

use crate::{Attempt, Lowering, Registry};
pub(super) use floats::{Style, normal, uniform};
pub(super) use sources::Source;
use sources::Source::{KeyCounter, Node, Resource, Seed};

type Draw = fn(&mut Lowering, Source) -> Attempt<Value>;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    /// Each sample follows from its position.
    Independent,
    /// A sample takes as many bits as it happens to need.
    InSequence,
}

pub(crate) fn register(ops: &mut Registry) {
    use Kind::{InSequence, Independent};
    let mut add = |draw: Draw, kind: Kind, rows: &[(&str, Source)]| {
        for &(name, source) in rows {
            let rule = ops.add(name, move |cx| draw(cx, source).and_then(|samples| cx.output(samples)));
            rule.needs_host_algorithm = kind == InSequence;
        }
    };
    add(
        |cx, source| float(cx, source, floats::uniform),
        Independent,
        &[
            ("RandomUniform", Node),
            ("StatelessRandomUniform", Seed),
            ("StatelessRandomUniformV2", KeyCounter),
            ("StatefulUniform", Resource),
        ],
    );
    add(
        |cx, source| float(cx, source, floats::normal),
        Independent,
        &[
            ("RandomStandardNormal", Node),
            ("StatelessRandomNormal", Seed),
            ("StatelessRandomNormalV2", KeyCounter),
            ("StatefulStandardNormalV2", Resource),
        ],
    );
    add(
        |cx, source| float(cx, source, floats::truncated_normal),
        InSequence,
        &[
            ("TruncatedNormal", Node),
            ("StatelessTruncatedNormal", Seed),
            ("StatelessTruncatedNormalV2", KeyCounter),
            ("StatefulTruncatedNormal", Resource),
        ],
    );
    add(
        uniform_int,
        Independent,
        &[
            ("RandomUniformInt", Node),
            ("StatelessRandomUniformInt", Seed),
            ("StatelessRandomUniformIntV2", KeyCounter),
            ("StatefulUniformInt", Resource),
        ],
    );
    add(
        full_int,
        Independent,
        &[
            ("NonDeterministicInts", Node),
            ("StatelessRandomUniformFullInt", Seed),
            ("StatelessRandomUniformFullIntV2", KeyCounter),
            ("StatefulUniformFullInt", Resource),
        ],
    );
    add(
        gamma,
        InSequence,
        &[("RandomGamma", Node), ("StatelessRandomGammaV2", Seed), ("StatelessRandomGammaV3", KeyCounter)],
    );
    add(
        poisson,
        InSequence,
        &[("RandomPoisson", Node), ("RandomPoissonV2", Node), ("StatelessRandomPoisson", Seed)],
    );
    add(binomial, InSequence, &[("StatelessRandomBinomial", Seed), ("StatefulRandomBinomial", Resource)]);
    add(bounded_normal_by_row, InSequence, &[("ParameterizedTruncatedNormal", Node)]);
    add(bounded_normal, InSequence, &[("StatelessParameterizedTruncatedNormal", Seed)]);
    add(multinomial, Independent, &[("Multinomial", Node), ("StatelessMultinomial", Seed)]);
    add(shuffle, InSequence, &[("RandomShuffle", Node), ("StatelessShuffle", KeyCounter)]);
    add(stochastic_cast, Independent, &[("StochasticCastToInt", KeyCounter)]);
    sources::register(ops);
}

/// The shape in the input `shape` and the op's attr for its type.
fn requested_shape(cx: &mut Lowering) -> Attempt<Shape> {
    let dtype = cx.optional_attr("dtype")?.map_or_else(|| cx.attr("Tout"), Ok)?;
    Ok(Shape::new(dtype, &cx.constant_sizes("shape")?)?)
}

fn float(cx: &mut Lowering, source: Source, make: floats::Make) -> Attempt<Value> {
    let shape = requested_shape(cx)?;
    ensure!(shape.dtype().is_float(), "`dtype` must be a float type, but is {}", shape.dtype());
    let stream = source.reserve(cx, shape.len())?;
    let style = source.style(cx, stream);
    Ok(make(cx.ir, stream, style, &shape)?)
}

fn full_int(cx: &mut Lowering, source: Source) -> Attempt<Value> {
    let shape = requested_shape(cx)?;
    let stream = source.reserve(cx, shape.len())?;
    Ok(cx.ir.random_bits(stream, &shape)?.0)
}

fn uniform_int(cx: &mut Lowering, source: Source) -> Attempt<Value> {
    let (low, high) = (cx.input_of_rank("minval", 0)?, cx.input_of_rank("maxval", 0)?);
    if source == Resource || !requested_shape(cx)?.is_empty() {
        let ordered = cx.ir.lt(low, high)?;
        let message = [
            "`minval` must be below `maxval`, but ".into(),
            Piece::Element(0),
            " >= ".into(),
            Piece::Element(1),
        ];
        cx.ir.check(ordered, message, &[low, high])?;
    }
    let unsigned = if cx.dtype(low).size() == 8 { DType::U64 } else { DType::U32 };
    let (bits, range) = (full_int(cx, source)?, cx.ir.sub(high, low)?);
    let (bits, range) = (cx.ir.convert(bits, unsigned)?, cx.ir.convert(range, unsigned)?);
    let offset = cx.ir.rem(bits, range)?;
    let offset = cx.ir.convert(offset, cx.dtype(low))?;
    Ok(cx.ir.add(low, offset)?)
}

/// Samples for each element of `parameters`, which broadcast. A stateful op without a resource takes the leading
/// dimensions as its `shape`; the others take them all.
fn parameterized(
    cx: &mut Lowering,
    source: Source,
    distribution: Distribution,
    parameters: &[Value],
) -> Attempt<Value> {
    let parameters = cx.ir.broadcast_together(parameters)?;
    let (mut dims, own) = (cx.constant_sizes("shape")?, cx.dims(parameters[0]));
    if source == Node {
        dims.extend_from_slice(&own);
    }
    ensure!(dims.ends_with(&own), "`shape` is {dims:?}, but must end with the parameters' shape {own:?}");
    let total = element_count(&dims)?;
    // TensorFlow sets aside more for a binomial sample.
    let reserved =
        if distribution == Distribution::Binomial { binomial_blocks(&dims, &own) } else { total * 256 };
    let stream = source.reserve_philox(cx, reserved)?;
    let dtype = if distribution == Distribution::BoundedNormal {
        cx.dtype(parameters[0]).accumulator()
    } else {
        DType::F64
    };
    let flat: Vec<_> =
        parameters.iter().map(|&x| cx.ir.flatten(x).and_then(|x| cx.ir.convert(x, dtype))).try_collect()?;
    let samples =
        cx.ir.sample(stream, distribution, element_count(&dims[..dims.len() - own.len()])?, &flat)?;
    let samples = cx.ir.reshape(samples, &dims)?;
    Ok(cx.ir.convert(samples, cx.optional_attr("dtype")?.map_or_else(|| cx.attr("T"), Ok)?)?)
}

fn binomial_blocks(dims: &[usize], parameters: &[usize]) -> usize {
    let count: usize = dims[..dims.len() - parameters.len()].iter().product();
    (parameters.iter().product::<usize>() * 50).wrapping_mul(count + 3).wrapping_mul(256)
}

fn gamma(cx: &mut Lowering, source: Source) -> Attempt<Value> {
    parameterized(cx, source, Distribution::Gamma, &[cx.input("alpha")?])
}

fn poisson(cx: &mut Lowering, source: Source) -> Attempt<Value> {
    parameterized(
        cx,
        source,
        Distribution::Poisson,
        &[cx.input(if source == Node { "rate" } else { "lam" })?],
    )
}

fn binomial(cx: &mut Lowering, source: Source) -> Attempt<Value> {
    parameterized(cx, source, Distribution::Binomial, &[cx.input("counts")?, cx.input("probs")?])
}

/// The mean, deviation and bounds, checked if any sample will use them.
fn normal_parameters(cx: &mut Lowering, names: [&str; 4]) -> Attempt<Vec<Value>> {
    let given: Vec<_> = names.iter().map(|name| cx.input(name)).try_collect()?;
    let parameters = cx.ir.broadcast_together(&given)?;
    if requested_shape(cx)?.is_empty() {
        return Ok(parameters);
    }
    let (ir, deviation, low, high) = (&mut *cx.ir, parameters[1], parameters[2], parameters[3]);
    let (finite_low, finite_high) = (ir.gt(low, f64::NEG_INFINITY)?, ir.lt(high, f64::INFINITY)?);
    let (bounded, ordered, spread) =
        (ir.or(finite_low, finite_high)?, ir.lt(low, high)?, ir.gt(deviation, 0)?);
    ir.check(spread, ["the deviation must be positive, but is ".into(), Piece::Element(0)], &[deviation])?;
    let valid = ir.and(bounded, ordered)?;
    let message = [
        "the bounds must ascend and one must be finite, but are ".into(),
        Piece::Element(0),
        " and ".into(),
        Piece::Element(1),
    ];
    ir.check(valid, message, &[low, high])?;
    Ok(parameters)
}

fn bounded_normal(cx: &mut Lowering, source: Source) -> Attempt<Value> {
    let parameters = normal_parameters(cx, ["means", "stddevs", "minvals", "maxvals"])?;
    if !source.is_under_xla(cx) {
        return parameterized(cx, source, Distribution::BoundedNormal, &parameters);
    }
    let shape = requested_shape(cx)?;
    let (stream, wide) = (source.reserve(cx, shape.len())?, shape.dtype().accumulator());
    let draws = floats::positive_uniform(cx.ir, stream, &shape.with_dtype(wide))?;
    let mut spread = [draws; 4];
    for (spread, parameter) in spread.iter_mut().zip(parameters) {
        let parameter = cx.ir.convert(parameter, wide)?;
        *spread = cx.ir.broadcast_to(parameter, shape.dims())?;
    }
    let samples = floats::bounded_quantiles(cx.ir, draws, spread)?;
    Ok(cx.ir.convert(samples, shape.dtype())?)
}

/// The parameters go with the first axis.
fn bounded_normal_by_row(cx: &mut Lowering, source: Source) -> Attempt<Value> {
    const BLOCKS_PER_SAMPLE: usize = 500;
    let shape = requested_shape(cx)?;
    ensure!(shape.rank() > 0, "`shape` must not be empty");
    let parameters = normal_parameters(cx, ["means", "stdevs", "minvals", "maxvals"])?;
    let own = cx.ir.shape(parameters[0]).clone();
    let fits = own.rank() <= 1 && (own.len() == 1 || own.len() == shape.dims()[0]);
    ensure!(fits, "the parameters must be scalars or have {} entries, but are {own}", shape.dims()[0]);
    let wide = shape.dtype().accumulator();
    let flat: Vec<_> =
        parameters.iter().map(|&x| cx.ir.flatten(x).and_then(|x| cx.ir.convert(x, wide))).try_collect()?;
    let stream = source.reserve_philox(cx, (shape.len() + 3 * own.len()) * BLOCKS_PER_SAMPLE)?;
    let columns = cx.ir.sample(stream, Distribution::BoundedNormal, shape.len() / own.len().max(1), &flat)?;
    let rows = cx.ir.transpose_matrices(columns)?;
    let samples = cx.ir.reshape(rows, shape.dims())?;
    Ok(cx.ir.convert(samples, shape.dtype())?)
}

/// Inverts the cumulative distribution. A logit that is not finite is never drawn.
fn multinomial(cx: &mut Lowering, source: Source) -> Attempt<Value> {
    let logits = cx.input_of_rank("logits", 2)?;
    cx.input_of_rank("num_samples", 0)?;
    let (count, dims) = (cx.constant_size("num_samples")?, cx.dims(logits));
    ensure!(dims[1] > 0, "`logits` must have a class, but is {}", cx.ir.shape(logits));
    if source.is_under_xla(cx) {
        return noisy_maximum(cx, source, logits, count);
    }
    let draws = Shape::new(DType::F64, &[dims[0], count])?;
    let stream = source.reserve(cx, 2 * dims[0] * count.next_multiple_of(4))?;

    let ir = &mut *cx.ir;
    let logits = ir.convert(logits, DType::F64)?;
    let usable = ir.lt(logits, f64::INFINITY)?;
    let logits = ir.select(usable, logits, f64::NEG_INFINITY)?;
    let largest = ir.reduce_keeping(Reduction::Max, logits, &[1])?;
    let largest = ir.max(largest, f64::MIN)?;
    let shifted = ir.sub(logits, largest)?;
    let weights = ir.exp(shifted)?;
    let cumulative = ir.scan(weights, Scan { fold: Fold::Sum, axis: 1, reverse: false, exclusive: false })?;
    let (total, draws) = (
        ir.slice_axis(cumulative, 1, dims[1] - 1..dims[1])?,
        floats::uniform(ir, stream, Style::Kernel, &draws)?,
    );
    let targets = ir.mul(draws, total)?;
    let classes = ir.search_sorted(cumulative, targets, true)?;
    Ok(cx.ir.convert(classes, cx.attr("output_dtype")?)?)
}

/// XLA's categorical samples: the largest of the logits, once each has Gumbel noise added.
fn noisy_maximum(cx: &mut Lowering, source: Source, logits: Value, count: usize) -> Attempt<Value> {
    let (dims, dtype) = (cx.dims(logits), cx.dtype(logits));
    let shape = Shape::new(dtype.accumulator(), &[dims[0], count, dims[1]])?;
    let stream = source.reserve(cx, shape.len())?;
    let ir = &mut *cx.ir;
    let draws = floats::positive_uniform(ir, stream, &shape)?;
    let logarithms = ir.log(draws)?;
    let waits = ir.neg(logarithms)?;
    let noise = ir.log(waits)?;
    let (logits, noise) = (ir.broadcast(logits, shape.dims(), &[0, 2])?, ir.convert(noise, dtype)?);
    let scores = ir.sub(logits, noise)?;
    let classes = ir.arg_reduce(scores, 2, Direction::Descending)?;
    Ok(cx.ir.convert(classes, cx.attr("output_dtype")?)?)
}

fn shuffle(cx: &mut Lowering, source: Source) -> Attempt<Value> {
    let x = cx.input("value")?;
    let count = if cx.ir.shape(x).len() > 1 { cx.dims(x)[0] } else { 1 };
    let stream = source.reserve_philox(cx, (count - 1).div_ceil(4))?;
    if count == 1 {
        return Ok(x);
    }
    let order = cx.ir.sample(stream, Distribution::Permutation, count, &[])?;
    Ok(cx.ir.take(x, order, 0)?)
}

/// Rounds away from zero with the probability of the fraction.
fn stochastic_cast(cx: &mut Lowering, source: Source) -> Attempt<Value> {
    let x = cx.input("input")?;
    let x = cx.ir.convert(x, cx.dtype(x).accumulator())?;
    let shape = cx.ir.shape(x).clone();
    let stream = source.reserve(cx, shape.len())?;
    let (style, ir) = (source.style(cx, stream), &mut *cx.ir);
    let (draws, size, sign) = (floats::uniform(ir, stream, style, &shape)?, ir.abs(x)?, ir.sign(x)?);
    let whole = ir.floor(size)?;
    let (fraction, next) = (ir.sub(size, whole)?, ir.add(whole, 1)?);
    let away = ir.lt(draws, fraction)?;
    let rounded = ir.select(away, next, whole)?;
    let rounded = ir.mul(sign, rounded)?;
    Ok(cx.ir.convert(rounded, cx.attr("Tout")?)?)
}
