//! The LSTM and GRU cells that are one op each, whole LSTM layers, and their gradients.

use tensorkiln_error::Result;
use tensorkiln_hlo::{Piece, Reduction, Value};
use tensorkiln_tensor::DType;

use crate::formula::{Sheet, Term, formula, formulas};
use crate::ops::recurrence::Recurrence;
use crate::{Attempt, Lowering, Registry};

pub(super) fn register(ops: &mut Registry) {
    use GateOrder::*;
    ops.add("LSTMBlockCell", lstm_cell);
    ops.add("LSTMBlockCellGrad", lstm_cell_grad);
    ops.add("BlockLSTM", |cx| lstm_layer(cx, CandidateSecond));
    ops.add("BlockLSTMV2", |cx| lstm_layer(cx, ForgetSecond));
    ops.add("BlockLSTMGrad", |cx| lstm_layer_grad(cx, CandidateSecond));
    ops.add("BlockLSTMGradV2", |cx| lstm_layer_grad(cx, ForgetSecond));
    ops.add("GRUBlockCell", gru_cell);
    ops.add("GRUBlockCellGrad", gru_cell_grad);
}

/// How the weights' columns are ordered. The input gate comes first, and the output gate last.
#[derive(Clone, Copy, PartialEq)]
enum GateOrder {
    CandidateSecond,
    ForgetSecond,
}

impl GateOrder {
    /// To or from the order input, candidate, forget, output.
    fn arrange<T>(self, mut gates: [T; 4]) -> [T; 4] {
        if self == Self::ForgetSecond {
            gates.swap(1, 2);
        }
        gates
    }
}

/// An LSTM's attrs and operands, in a type that is at least 32 bits wide. The names are those of the ops' inputs and
/// outputs: `i`, `f` and `o` are the gates, `ci` the candidate, `cs` the cell, `co` its `tanh`, and `h` the output.
#[derive(Clone, Copy)]
struct Lstm {
    order: GateOrder,
    forget_bias: f64,
    cell_clip: f64,
    has_peepholes: bool,
    inputs: usize,
    cells: usize,
    x: Value,
    cs_prev: Value,
    h_prev: Value,
    w: Value,
    b: Value,
    /// From the cell to the input, the forget and the output gate.
    peepholes: [Value; 3],
}

fn wide_input(cx: &mut Lowering, name: &str, dims: &[usize]) -> Result<Value> {
    let x = cx.input_of_dims(name, dims)?;
    cx.ir.convert(x, cx.dtype(x).accumulator())
}

fn wide_inputs<const N: usize>(cx: &mut Lowering, names: [&str; N], dims: &[usize]) -> Result<[Value; N]> {
    let values = names.into_iter().map(|name| wide_input(cx, name, dims)).collect::<Result<Vec<_>>>()?;
    Ok(std::array::from_fn(|i| values[i]))
}

fn set_narrow_outputs<const N: usize>(cx: &mut Lowering, results: [Value; N]) -> Attempt {
    let dtype = cx.attr("T")?;
    let outputs = formulas(cx.ir, results, |results| results.map(|result| result.cast(dtype)))?;
    cx.set_all_outputs(outputs)
}

impl Lstm {
    /// `x` has `rank` axes, of which the last two are the batch and the inputs.
    fn of(cx: &mut Lowering, order: GateOrder, rank: usize) -> Result<Self> {
        let (dims, (_, [_, cells])) = (cx.dims(cx.input_of_rank("x", rank)?), cx.shaped("cs_prev")?);
        let (batch, inputs, has_peepholes) = (dims[rank - 2], dims[rank - 1], cx.attr("use_peephole")?);
        let [cs_prev, h_prev] = wide_inputs(cx, ["cs_prev", "h_prev"], &[batch, cells])?;
        let peepholes = match has_peepholes {
            true => wide_inputs(cx, ["wci", "wcf", "wco"], &[cells])?,
            false => [cx.ir.zeros(cx.dtype(cs_prev), &[cells])?; 3],
        };
        Ok(Self {
            order,
            forget_bias: cx.optional_attr("forget_bias")?.unwrap_or(0.0),
            cell_clip: cx.optional_attr("cell_clip")?.unwrap_or(0.0),
            has_peepholes,
            inputs,
            cells,
            x: wide_input(cx, "x", &dims)?,
            cs_prev,
            h_prev,
            w: wide_input(cx, "w", &[inputs + cells, 4 * cells])?,
            b: wide_input(cx, "b", &[4 * cells])?,
            peepholes,
        })
    }

    /// The rows of `w` for the input, and those for the previous output.
    fn split<'s>(&self, w: Term<'s>) -> [Term<'s>; 2] {
        [w.slice_axis(0, 0..self.inputs), w.slice_axis(0, self.inputs..self.inputs + self.cells)]
    }

    fn peep<'s>(&self, sum: Term<'s>, seen: Term<'s>, weights: Term<'s>) -> Term<'s> {
        if self.has_peepholes { sum + seen * weights } else { sum }
    }

    /// From the gates' weighted sums to `[i, cs, f, o, ci, co, h]`.
    fn forward<'s>(
        &self,
        sums: Term<'s>,
        cs_prev: Term<'s>,
        [wci, wcf, wco]: [Term<'s>; 3],
    ) -> [Term<'s>; 7] {
        let gate = |k: usize| sums.slice_axis(1, k * self.cells..(k + 1) * self.cells);
        let [i, ci, f, o] = self.order.arrange([0, 1, 2, 3].map(gate));
        let (i, ci) = (self.peep(i, cs_prev, wci).logistic(), ci.tanh());
        let f = self.peep(f + self.forget_bias, cs_prev, wcf).logistic();
        let mut cs = i * ci + f * cs_prev;
        if self.cell_clip > 0.0 {
            cs = cs.clamp(-self.cell_clip, self.cell_clip);
        }
        let (o, co) = (self.peep(o, cs, wco).logistic(), cs.tanh());
        [i, cs, f, o, ci, co, o * co]
    }

    /// The gradients of the previous cell and of the gates' sums. As in TensorFlow, clipping is ignored.
    fn backward<'s>(
        &self,
        [cs_prev, i, f, o, ci, co]: [Term<'s>; 6],
        [cs_grad, h_grad]: [Term<'s>; 2],
        [wci, wcf, wco]: [Term<'s>; 3],
    ) -> [Term<'s>; 2] {
        let d_o = o * (1.0 - o) * h_grad * co;
        let d_cs = self.peep((1.0 - co.square()) * h_grad * o + cs_grad, d_o, wco);
        let (d_i, d_f) = (i * (1.0 - i) * d_cs * ci, f * (1.0 - f) * d_cs * cs_prev);
        let [first, others @ ..] = self.order.arrange([d_i, (1.0 - ci.square()) * d_cs * i, d_f, d_o]);
        [self.peep(self.peep(d_cs * f, d_i, wci), d_f, wcf), first.concat(&others, 1)]
    }

    /// From matrices with a row for each step of each sequence.
    fn peephole_grads<'s>(&self, d_sums: Term<'s>, cs_prev: Term<'s>, cs: Term<'s>) -> [Term<'s>; 3] {
        if !self.has_peepholes {
            return [cs.constant(0.0).broadcast_to(&[self.cells]); 3];
        }
        let gate = |k: usize| d_sums.slice_axis(1, k * self.cells..(k + 1) * self.cells);
        let [d_i, _, d_f, d_o] = self.order.arrange([0, 1, 2, 3].map(gate));
        [d_i * cs_prev, d_f * cs_prev, d_o * cs].map(|shares| shares.reduce(Reduction::Sum, &[0]))
    }
}

fn lstm_cell(cx: &mut Lowering) -> Attempt {
    let lstm = Lstm::of(cx, GateOrder::CandidateSecond, 2)?;
    let results = Sheet::with(cx.ir, |sheet| {
        let [x, cs_prev, h_prev, w, b] = sheet.terms([lstm.x, lstm.cs_prev, lstm.h_prev, lstm.w, lstm.b]);
        let sums = x.concat(&[h_prev], 1).dot(w) + b;
        lstm.forward(sums, cs_prev, sheet.terms(lstm.peepholes)).map(|result| result.value)
    })?;
    set_narrow_outputs(cx, results)
}

/// The inputs of a gradient op that the forward op gave, and the gradients that reach it.
const LSTM_RESULTS: [&str; 8] = ["i", "cs", "f", "o", "ci", "co", "cs_grad", "h_grad"];

fn lstm_cell_grad(cx: &mut Lowering) -> Attempt {
    let lstm = Lstm::of(cx, GateOrder::CandidateSecond, 2)?;
    let given = wide_inputs(cx, LSTM_RESULTS, &cx.dims(lstm.cs_prev))?;
    let results = Sheet::with(cx.ir, |sheet| {
        let ([i, cs, f, o, ci, co, cs_grad, h_grad], cs_prev) =
            (sheet.terms(given), sheet.term(lstm.cs_prev));
        let [d_cs_prev, d_sums] =
            lstm.backward([cs_prev, i, f, o, ci, co], [cs_grad, h_grad], sheet.terms(lstm.peepholes));
        let [d_wci, d_wcf, d_wco] = lstm.peephole_grads(d_sums, cs_prev, cs);
        [d_cs_prev, d_sums, d_wci, d_wcf, d_wco].map(|result| result.value)
    })?;
    set_narrow_outputs(cx, results)
}

/// `seq_len_max`, which stays an operand so that one program serves every length.
fn steps_taken(cx: &mut Lowering, steps: usize) -> Result<Value> {
    let given = cx.input_of_rank("seq_len_max", 0)?;
    formula(cx.ir, [given], |[given]| {
        let message =
            ["`seq_len_max` is ".into(), Piece::Element(0), format!(", outside [0, {steps}]").into()];
        (given.ge(0) & given.le(steps)).check(message, &[given]);
        given.cast(DType::I32)
    })
}

/// The inputs of all steps are weighted in one product, ahead of the loop.
fn lstm_layer(cx: &mut Lowering, order: GateOrder) -> Attempt {
    let lstm = Lstm::of(cx, order, 3)?;
    let trips = Some(steps_taken(cx, cx.dims(lstm.x)[0])?);
    let [from_inputs, recurrent] = formulas(cx.ir, [lstm.x, lstm.w, lstm.b], |[x, w, b]| {
        let [direct, recurrent] = lstm.split(w);
        [x.dot(direct) + b, recurrent]
    })?;
    let [wci, wcf, wco] = lstm.peepholes;
    let (state, fixed) = ([lstm.cs_prev, lstm.h_prev], [recurrent, wci, wcf, wco]);
    let layer = Recurrence { state, sequences: [from_inputs], fixed, trips, is_reversed: false };
    let (_, results) = layer.run(cx.ir, |ir, [cs, h], [from_inputs], [recurrent, peepholes @ ..]| {
        let results = Sheet::with(ir, |sheet| {
            let [cs, h, from_inputs, recurrent] = sheet.terms([cs, h, from_inputs, recurrent]);
            lstm.forward(h.dot(recurrent) + from_inputs, cs, sheet.terms(peepholes))
                .map(|result| result.value)
        })?;
        Ok(([results[1], results[6]], results))
    })?;
    set_narrow_outputs(cx, results)
}

/// The loop finds only the gradients of the gates' sums. The others are products over all steps at once.
fn lstm_layer_grad(cx: &mut Lowering, order: GateOrder) -> Attempt {
    let lstm = Lstm::of(cx, order, 3)?;
    let ((_, [steps, batch, inputs]), cells) = (cx.shaped("x")?, lstm.cells);
    let [i, cs, f, o, ci, co, cs_grad, h_grad] = wide_inputs(cx, LSTM_RESULTS, &[steps, batch, cells])?;
    let (h, trips) = (wide_input(cx, "h", &[steps, batch, cells])?, steps_taken(cx, steps)?);
    let [cs_before, h_before, direct, recurrent] =
        formulas(cx.ir, [lstm.cs_prev, cs, lstm.h_prev, h, lstm.w], |[cs_prev, cs, h_prev, h, w]| {
            let [cs_before, h_before] = [(cs_prev, cs), (h_prev, h)].map(|(first, all)| {
                first.reshape(&[1, batch, cells]).concat(&[all], 0).slice_axis(0, 0..steps)
            });
            let [direct, recurrent] = lstm.split(w).map(Term::transposed);
            [cs_before, h_before, direct, recurrent]
        })?;
    let [wci, wcf, wco] = lstm.peepholes;
    let layer = Recurrence {
        state: [cx.ir.zeros(cx.dtype(cs), &[batch, cells])?; 2],
        sequences: [cs_grad, h_grad, cs_before, i, f, o, ci, co],
        fixed: [recurrent, wci, wcf, wco],
        trips: Some(trips),
        is_reversed: true,
    };
    let ([d_cs_prev, d_h_prev], [d_sums]) = layer.run(cx.ir, |ir, later, entries, fixed| {
        Sheet::with(ir, |sheet| {
            let ([d_cs, d_h], [recurrent, peepholes @ ..]) = (sheet.terms(later), sheet.terms(fixed));
            let [cs_grad, h_grad, saved @ ..] = sheet.terms(entries);
            let [d_cs, d_sums] = lstm.backward(saved, [d_cs + cs_grad, d_h + h_grad], peepholes);
            ([d_cs.value, d_sums.dot(recurrent).value], [d_sums.value])
        })
    })?;
    let operands = [d_sums, lstm.x, h_before, cs_before, cs, direct, trips];
    let [d_x, d_w, d_wci, d_wcf, d_wco, d_b] =
        formulas(cx.ir, operands, |[d_sums, x, h_before, cs_before, cs, direct, trips]| {
            // The steps that were not taken may hold anything.
            let is_taken = trips.indices(DType::I32, steps, 2).lt(trips);
            let [x, h_before, cs_before, cs] =
                [(x, inputs), (h_before, cells), (cs_before, cells), (cs, cells)]
                    .map(|(all, width)| is_taken.select(all, 0).reshape(&[steps * batch, width]));
            let rows = d_sums.reshape(&[steps * batch, 4 * cells]);
            let [d_wci, d_wcf, d_wco] = lstm.peephole_grads(rows, cs_before, cs);
            let d_w = x.concat(&[h_before], 1).transposed().dot(rows);
            [d_sums.dot(direct), d_w, d_wci, d_wcf, d_wco, rows.reduce(Reduction::Sum, &[0])]
        })?;
    set_narrow_outputs(cx, [d_x, d_cs_prev, d_h_prev, d_w, d_wci, d_wcf, d_wco, d_b])
}

/// `[x, h_prev, w_ru, w_c, b_ru, b_c]`, and the numbers of inputs and of cells.
fn gru_operands(cx: &Lowering) -> Result<([Value; 6], [usize; 2])> {
    let ((x, [batch, inputs]), (_, [_, cells])) = (cx.shaped("x")?, cx.shaped("h_prev")?);
    let operands = [
        x,
        cx.input_of_dims("h_prev", &[batch, cells])?,
        cx.input_of_dims("w_ru", &[inputs + cells, 2 * cells])?,
        cx.input_of_dims("w_c", &[inputs + cells, cells])?,
        cx.input_of_dims("b_ru", &[2 * cells])?,
        cx.input_of_dims("b_c", &[cells])?,
    ];
    Ok((operands, [inputs, cells]))
}

/// `r` is the reset gate, `u` the update gate and `c` the candidate.
fn gru_cell(cx: &mut Lowering) -> Attempt {
    let (operands, [_, cells]) = gru_operands(cx)?;
    let results = formulas(cx.ir, operands, |[x, h_prev, w_ru, w_c, b_ru, b_c]| {
        let gates = (x.concat(&[h_prev], 1).dot(w_ru) + b_ru).logistic();
        let (r, u) = (gates.slice_axis(1, 0..cells), gates.slice_axis(1, cells..2 * cells));
        let c = (x.concat(&[h_prev * r], 1).dot(w_c) + b_c).tanh();
        [r, u, c, u * (h_prev - c) + c]
    })?;
    cx.set_all_outputs(results)
}

fn gru_cell_grad(cx: &mut Lowering) -> Attempt {
    let ([_, _, w_ru, w_c, ..], [inputs, cells]) = gru_operands(cx)?;
    let [h_prev, r, u, c, d_h] = cx.inputs_alike(["h_prev", "r", "u", "c", "d_h"])?;
    let results = formulas(cx.ir, [h_prev, r, u, c, d_h, w_ru, w_c], |[h_prev, r, u, c, d_h, w_ru, w_c]| {
        let (of_x, of_h) = (0..inputs, inputs..inputs + cells);
        let d_candidate = d_h * (1.0 - u) * (1.0 - c.square());
        let through_candidate = d_candidate.dot(w_c.transposed());
        let d_reset_h = through_candidate.slice_axis(1, of_h.clone());
        let d_gates = (d_reset_h * h_prev * r * (1.0 - r)).concat(&[d_h * (h_prev - c) * u * (1.0 - u)], 1);
        let through_gates = d_gates.dot(w_ru.transposed());
        let d_x = (through_gates + through_candidate).slice_axis(1, of_x);
        [d_x, through_gates.slice_axis(1, of_h) + d_reset_h * r + d_h * u, d_candidate, d_gates]
    })?;
    cx.set_all_outputs(results)
}
