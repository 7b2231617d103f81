//! Softmax and the cross entropies built on it.

use tensorkiln_error::ensure;
use tensorkiln_hlo::{Piece, Reduction, broadcast_dims};
use tensorkiln_tensor::DType;

use crate::formula::{Term, formula, formulas};
use crate::{Attempt, Lowering, Registry};

pub(crate) fn register(ops: &mut Registry) {
    ops.add("Softmax", |cx| softmax(cx, |row| row.probabilities()));
    ops.add("LogSoftmax", |cx| softmax(cx, |row| row.log_probabilities()));
    ops.add("SoftmaxCrossEntropyWithLogits", cross_entropy);
    ops.add("SparseSoftmaxCrossEntropyWithLogits", sparse_cross_entropy);
}

/// The softmax of the last axis, with each row shifted down by its maximum so that nothing overflows.
struct Softmax<'s> {
    shifted: Term<'s>,
    weights: Term<'s>,
    total: Term<'s>,
}

impl<'s> Softmax<'s> {
    fn of(logits: Term<'s>) -> Self {
        let (logits, last) = (logits.widen(), [logits.dims().len() - 1]);
        let shifted = logits - logits.reduce_keeping(Reduction::Max, &last);
        let weights = shifted.exp();
        Self { shifted, weights, total: weights.reduce_keeping(Reduction::Sum, &last) }
    }

    fn probabilities(&self) -> Term<'s> {
        self.weights * (1.0 / self.total)
    }

    fn log_probabilities(&self) -> Term<'s> {
        self.shifted - self.total.log()
    }

    /// The loss if each class were the true one.
    fn losses(&self) -> Term<'s> {
        self.total.log() - self.shifted
    }
}

fn softmax(cx: &mut Lowering, result: for<'s> fn(Softmax<'s>) -> Term<'s>) -> Attempt {
    let logits = cx.input("logits")?;
    ensure!(cx.rank(logits) > 0, "`logits` must not be a scalar");
    let y = formula(cx.ir, [logits], |[logits]| result(Softmax::of(logits)).cast(logits.dtype()))?;
    cx.output(y)
}

fn cross_entropy(cx: &mut Lowering) -> Attempt {
    let (logits, labels) = (cx.input("features")?, cx.input("labels")?);
    let dims = broadcast_dims(&cx.dims(logits), &cx.dims(labels))?;
    ensure!(dims.len() == 2, "`features` and `labels` must broadcast to a matrix, not to {dims:?}");
    let logits = cx.ir.broadcast_to(logits, &dims)?;
    let results = formulas(cx.ir, [logits, labels], |[logits, labels]| {
        let (softmax, labels) = (Softmax::of(logits), labels.widen());
        let loss = (labels * softmax.losses()).reduce(Reduction::Sum, &[1]);
        [loss, softmax.probabilities() - labels].map(|result| result.cast(logits.dtype()))
    })?;
    cx.set_all_outputs(results)
}

fn sparse_cross_entropy(cx: &mut Lowering) -> Attempt {
    let (logits, labels) = (cx.input_of_rank("features", 2)?, cx.input_of_rank("labels", 1)?);
    let (dims, rows) = (cx.dims(logits), cx.dims(labels)[0]);
    ensure!(dims[0] == rows, "`features` has {} rows, but there are {rows} labels", dims[0]);
    ensure!(dims[1] > 0, "`features` must have at least one class, but has shape {dims:?}");
    let classes = cx.ir.iota(DType::I32, &dims, 1)?;
    let results = formulas(cx.ir, [logits, labels, classes], |[logits, labels, classes]| {
        let outside = format!(" is outside [0, {})", dims[1]);
        let message =
            ["label ".into(), Piece::Element(0), " at labels".into(), Piece::Position, outside.into()];
        (labels.ge(0) & labels.lt(dims[1])).check(message, &[labels]);
        let (softmax, is_label) =
            (Softmax::of(logits), classes.eq(labels.cast(DType::I32).reshape(&[rows, 1])));
        let loss = is_label.select(softmax.losses(), 0).reduce(Reduction::Sum, &[1]);
        [loss, softmax.probabilities() - is_label.cast(loss.dtype())]
            .map(|result| result.cast(logits.dtype()))
    })?;
    cx.set_all_outputs(results)
}
