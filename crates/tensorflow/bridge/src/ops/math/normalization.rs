//! Batch normalisation and local response normalisation, with their gradients.

use tensorkiln_error::{Result, ensure, unsupported};
use tensorkiln_hlo::{Padding, Reduction, Value, Window};
use tensorkiln_tensor::{DType, Dims};

use super::layout::{Layout, along_axis};
use super::reduction::mean;
use super::unary::apply_named;
use crate::formula::{Term, formula, formulas};
use crate::{Attempt, Lowering, Registry};

pub(crate) fn register(ops: &mut Registry) {
    for version in ["", "V2", "V3"] {
        ops.add(&format!("FusedBatchNorm{version}"), |cx| batch_norm(cx, |_, y| Ok(y)));
        ops.add(&format!("FusedBatchNormGrad{version}"), batch_norm_grad);
    }
    ops.add("_FusedBatchNormEx", |cx| batch_norm(cx, side_input_and_activation));
    ops.add("BatchNormWithGlobalNormalization", global_normalization);
    ops.add("LRN", local_response);
    ops.add("LRNGrad", local_response_grad);
}

/// Normalises with known statistics. The mean is taken off first: folded into the offset, one that is far from zero
/// would leave only the rounding error of `x * factor`.
pub(super) fn normalize<'s>([x, scale, offset, mean, variance]: [Term<'s>; 5], epsilon: f64) -> Term<'s> {
    let factor = scale * (variance + epsilon).rsqrt();
    ((x.cast(factor.dtype()) + -mean) * factor + offset).cast(x.dtype())
}

/// The input `x` with its channels last.
fn images(cx: &mut Lowering, layout: Layout, name: &str) -> Result<Value> {
    let x = cx.input(name)?;
    ensure!(matches!(cx.rank(x), 4 | 5), "`{name}` must have rank 4 or 5, but is {}", cx.ir.shape(x));
    layout.enter(cx.ir, x)
}

fn per_channel(cx: &mut Lowering, name: &str, x: Value) -> Result<Value> {
    along_axis(cx, name, cx.input(name)?, x, cx.rank(x) - 1)
}

fn batch_norm(cx: &mut Lowering, finish: fn(&mut Lowering, Value) -> Result<Value>) -> Attempt {
    let (layout, epsilon) = (Layout::of(cx)?, cx.attr("epsilon")?);
    let x = images(cx, layout, "x")?;
    let (scale, offset) = (per_channel(cx, "scale", x)?, per_channel(cx, "offset", x)?);
    let [y, new_mean, new_variance, used_mean, used_variance] = if cx.attr("is_training")? {
        training_batch_norm(cx, [x, scale, offset], epsilon)?
    } else {
        let (mean, variance) = (per_channel(cx, "mean", x)?, per_channel(cx, "variance", x)?);
        let y = formula(cx.ir, [x, scale, offset, mean, variance], |terms| normalize(terms, epsilon))?;
        [y, mean, variance, mean, variance]
    };
    let y = layout.leave(cx.ir, y)?;
    let unused = cx.ir.zeros(cx.dtype(scale), &[])?;
    let outputs = [finish(cx, y)?, new_mean, new_variance, used_mean, used_variance, unused];
    cx.set_all_outputs(outputs.into_iter().take(cx.node.output_count))
}

/// Gives the result, the running mean and variance, and the batch's own.
fn training_batch_norm(cx: &mut Lowering, operands: [Value; 3], epsilon: f64) -> Result<[Value; 5]> {
    let dims = cx.dims(operands[0]);
    let (axes, count) =
        (Dims::from_iter(0..dims.len() - 1), dims[..dims.len() - 1].iter().product::<usize>());
    let mut results = formulas(cx.ir, operands, |[x, scale, offset]| {
        let batch_mean = mean(x.widen(), &axes);
        let centred = x.widen() - batch_mean;
        let variance = mean(centred.square(), &axes);
        let y = centred * (scale * (variance + epsilon).rsqrt()) + offset;
        let unbiased = variance * (count as f64 / (count.max(2) - 1) as f64);
        [y.cast(x.dtype()), batch_mean, unbiased, batch_mean, variance]
    })?;
    let rate = cx.attr::<f64>("exponential_avg_factor")?;
    for (name, statistic) in ["mean", "variance"].into_iter().zip(&mut results[1..]) {
        // With a rate of 1 the old statistics are not read, and are usually empty.
        cx.input_of_rank(name, 1)?;
        if rate != 1.0 {
            let old = per_channel(cx, name, operands[0])?;
            *statistic = formula(cx.ir, [old, *statistic], |[old, new]| old * (1.0 - rate) + new * rate)?;
        }
    }
    Ok(results)
}

fn side_input_and_activation(cx: &mut Lowering, mut y: Value) -> Result<Value> {
    for side in cx.inputs("side_input")? {
        ensure!(cx.dims(side) == cx.dims(y), "`side_input` must be like `x`, but is {}", cx.ir.shape(side));
        y = cx.ir.add(y, side)?;
    }
    match cx.attr("activation_mode")? {
        "Identity" => Ok(y),
        "Relu" => apply_named(cx, "Relu", y),
        other => Err(unsupported!("the activation {other:?} after a batch norm")),
    }
}

fn batch_norm_grad(cx: &mut Lowering) -> Attempt {
    let (layout, epsilon, training) =
        (Layout::of(cx)?, cx.attr::<f64>("epsilon")?, cx.attr::<bool>("is_training")?);
    cx.inputs_alike(["x", "y_backprop"])?;
    let (x, dy) = (images(cx, layout, "x")?, images(cx, layout, "y_backprop")?);
    let mut vector = |name| per_channel(cx, name, x);
    let operands = [dy, x, vector("scale")?, vector("reserve_space_1")?, vector("reserve_space_2")?];
    let dims = cx.dims(x);
    let (axes, count) =
        (Dims::from_iter(0..dims.len() - 1), dims[..dims.len() - 1].iter().product::<usize>());
    let [dx, d_scale, d_offset] = formulas(cx.ir, operands, |[dy, x, scale, mean, variance]| {
        let (dy, centred, inverse_deviation) = (dy.widen(), x.widen() - mean, (variance + epsilon).rsqrt());
        let d_offset = dy.reduce(Reduction::Sum, &axes);
        let d_scale = (dy * centred).reduce(Reduction::Sum, &axes) * inverse_deviation;
        // In training the statistics depend on `x` too.
        let direct = if training {
            dy - d_offset / count - centred * (d_scale * inverse_deviation / count)
        } else {
            dy
        };
        [(direct * (scale * inverse_deviation)).cast(x.dtype()), d_scale, d_offset]
    })?;
    let (dx, unused) = (layout.leave(cx.ir, dx)?, cx.ir.zeros(DType::F32, &[0])?);
    cx.set_all_outputs([dx, d_scale, d_offset, unused, unused])
}

/// The batch norm of the oldest frozen graphs.
fn global_normalization(cx: &mut Lowering) -> Attempt {
    let (x, epsilon) = (cx.input_of_rank("t", 4)?, cx.attr("variance_epsilon")?);
    let scaled = cx.attr("scale_after_normalization")?;
    let scale = if scaled { per_channel(cx, "gamma", x)? } else { cx.ir.scalar(cx.dtype(x), 1.0)? };
    let operands =
        [x, scale, per_channel(cx, "beta", x)?, per_channel(cx, "m", x)?, per_channel(cx, "v", x)?];
    let y = formula(cx.ir, operands, |terms| normalize(terms, epsilon))?;
    cx.output(y)
}

/// The attrs of a local response normalisation, which divides by `(bias + alpha * sum of near squares) ^ beta`.
struct LocalResponse {
    radius: usize,
    bias: f64,
    alpha: f64,
    beta: f64,
}

impl LocalResponse {
    fn of(cx: &Lowering, x: Value) -> Result<Self> {
        ensure!(cx.rank(x) == 4, "the input must have rank 4, but is {}", cx.ir.shape(x));
        let radius = cx.attr::<usize>("depth_radius")?.min(cx.dims(x)[3]);
        Ok(Self { radius, bias: cx.attr("bias")?, alpha: cx.attr("alpha")?, beta: cx.attr("beta")? })
    }

    fn sum_near<'s>(&self, x: Term<'s>) -> Term<'s> {
        let padding = Padding::edges(self.radius, self.radius);
        let channels = Window { size: 2 * self.radius + 1, padding, ..Window::UNIT };
        x.then(|ir, x| {
            ir.reduce_window(Reduction::Sum, x, vec![Window::UNIT, Window::UNIT, Window::UNIT, channels])
        })
    }

    /// As TensorFlow's kernel computes it, which is quicker than a power.
    fn factor<'s>(&self, x: Term<'s>) -> Term<'s> {
        let base = self.base(x);
        match self.beta {
            0.5 => base.rsqrt(),
            beta if beta.fract() == 0.0 => base.pow(-beta),
            beta => (base.log() * -beta).exp(),
        }
    }

    fn base<'s>(&self, x: Term<'s>) -> Term<'s> {
        self.sum_near(x.square()) * self.alpha + self.bias
    }
}

fn local_response(cx: &mut Lowering) -> Attempt {
    let x = cx.input("input")?;
    let norm = LocalResponse::of(cx, x)?;
    let y = formula(cx.ir, [x], |[x]| (x.widen() * norm.factor(x.widen())).cast(x.dtype()))?;
    cx.output(y)
}

fn local_response_grad(cx: &mut Lowering) -> Attempt {
    let operands = cx.inputs_alike(["input_grads", "input_image", "output_image"])?;
    let (norm, dtype) = (LocalResponse::of(cx, operands[0])?, cx.dtype(operands[0]));
    let dx = formula(cx.ir, operands, |operands| {
        let [dy, x, y] = operands.map(Term::widen);
        let base = norm.base(x);
        let through_base = x * norm.sum_near(dy * y / base) * (2.0 * norm.alpha * norm.beta);
        (dy * base.pow(-norm.beta) - through_base).cast(dtype)
    })?;
    cx.output(dx)
}
