//! The loss, and its gradient with respect to the logits. The labels are a sparse tensor, so the size of the work
//! depends on data.

use std::iter::zip;

use itertools::Itertools;
use tensorkiln_error::{Result, ensure};
use tensorkiln_limits::Budget;

use crate::Call;
use crate::indices::{position, positions};
use crate::number::Number;
use crate::rows::repeated;

const NEVER: f64 = f64::NEG_INFINITY;

/// Which class stands for no label.
#[derive(Clone, Copy, PartialEq)]
pub enum Blank {
    First,
    Last,
}

pub fn loss(cx: &mut Call, blank: Blank) -> Result<()> {
    let (inputs, [steps, batch, classes]) = cx.shaped("inputs")?;
    ensure!(!inputs.is_empty(), "the logits {} are empty", inputs.shape());
    let lengths = positions(&cx.ints("sequence_length")?, steps + 1, "sequence_length")?;
    ensure!(lengths.len() == batch, "there are {} lengths for {batch} sequences", lengths.len());
    let (collapses, merges, skips_long): (bool, bool, bool) = (
        cx.attr("preprocess_collapse_repeated")?,
        cx.attr("ctc_merge_repeated")?,
        cx.attr("ignore_longer_outputs_than_inputs")?,
    );
    let logits = f64::load(&inputs)?;
    let (mut losses, mut gradient) = (vec![0.0; batch], repeated(0.0, inputs.dims(), cx.budget)?);
    for (sequence, (labels, length)) in zip(labels_by_sequence(cx, batch)?, lengths).enumerate() {
        let count = labels.len();
        ensure!(count > 0, "sequence {sequence} has no labels");
        let kept = labels.into_iter().dedup_by(|a, b| collapses && a == b).collect_vec();
        let states = states(&kept, classes, blank)
            .map_err(|error| error.context(format_args!("in sequence {sequence}")))?;
        if count > length {
            let advice = "set `ignore_longer_outputs_than_inputs` to skip it";
            ensure!(skips_long, "sequence {sequence} has {count} labels, but only {length} steps; {advice}");
            continue;
        }
        let rows = logits.chunks(classes).skip(sequence).step_by(batch).take(length);
        let mut slopes =
            gradient.chunks_mut(classes).skip(sequence).step_by(batch).take(length).collect_vec();
        zip(rows, &mut slopes).for_each(|(logits, slopes)| log_softmax(logits, slopes));
        losses[sequence] = -Lattice { states, merges }.differentiate(&mut slopes, cx.budget)?;
    }
    cx.set_all([
        f64::store(losses, inputs.dtype(), &[batch])?,
        f64::store(gradient, inputs.dtype(), inputs.dims())?,
    ])
}

fn labels_by_sequence(cx: &Call, batch: usize) -> Result<Vec<Vec<i64>>> {
    let ((indices, [count, rank]), values) = (cx.shaped("labels_indices")?, cx.ints("labels_values")?);
    ensure!(
        rank == 2 && count == values.len(),
        "`labels_indices` must have shape [{}, 2], but is {}",
        values.len(),
        indices.shape()
    );
    let (pairs, _) = indices.as_slice::<i64>()?.as_chunks::<2>();
    let is_valid = pairs.is_sorted_by(|a, b| a < b) && pairs.iter().all(|&[_, place]| place >= 0);
    ensure!(is_valid, "`labels_indices` must rise, with no repeat and nothing negative");
    let mut labels = vec![Vec::new(); batch];
    for (&[sequence, _], value) in zip(pairs, values) {
        labels[position(sequence, batch, "labels_indices")?].push(value);
    }
    Ok(labels)
}

/// The classes that a path goes through: the labels, with a blank before, between and after them. Where the blank is
/// last, it and anything higher are padding after the labels.
fn states(labels: &[i64], classes: usize, blank: Blank) -> Result<Vec<usize>> {
    let (blank, usable) = if blank == Blank::Last { (classes - 1, classes - 1) } else { (0, classes) };
    let is_padding = |&label: &i64| blank == usable && label >= blank as i64;
    let (labels, padding) = labels.split_at(labels.iter().position(is_padding).unwrap_or(labels.len()));
    ensure!(padding.iter().all(is_padding), "a label follows one of {blank} or more, which ends the labels");
    Ok(positions(labels, usable, "labels_values")?
        .into_iter()
        .flat_map(|label| [blank, label])
        .chain([blank])
        .collect())
}

fn log_softmax(logits: &[f64], results: &mut [f64]) {
    let total = log_sum(logits.iter().copied());
    zip(results, logits).for_each(|(result, logit)| *result = logit - total);
}

fn log_sum(logs: impl Iterator<Item = f64> + Clone) -> f64 {
    let largest = logs.clone().fold(NEVER, |most, log| if log > most || log.is_nan() { log } else { most });
    if largest == NEVER { NEVER } else { largest + logs.map(|log| (log - largest).exp()).sum::<f64>().ln() }
}

/// The paths that spell one sequence of labels. The blanks are the even states.
struct Lattice {
    states: Vec<usize>,
    /// Whether a label that lasts for several steps counts once.
    merges: bool,
}

impl Lattice {
    /// Whether a path may go from one state to another that is at most two further on.
    fn allows(&self, from: usize, to: usize) -> bool {
        match to - from {
            0 => self.merges || to.is_multiple_of(2),
            1 => true,
            _ if to.is_multiple_of(2) => false,
            _ => !self.merges || self.states[from] != self.states[to],
        }
    }

    /// Replaces the logarithms of each step's probabilities with the gradient, and returns the logarithm of the
    /// labels' probability. If that is zero, the gradient is the probabilities, as in TensorFlow.
    fn differentiate(&self, steps: &mut [&mut [f64]], budget: &Budget) -> Result<f64> {
        let count = self.states.len();
        // For each step and state, the paths that lead up to it, itself included.
        let mut arrivals = repeated(NEVER, &[steps.len(), count], budget)?;
        for (step, logs) in steps.iter().enumerate() {
            budget.poll()?;
            for (to, &class) in self.states.iter().enumerate() {
                let sources = (to.saturating_sub(2)..=to).filter(|&from| self.allows(from, to));
                let before = match step {
                    0 if to < 2 => 0.0,
                    0 => NEVER,
                    _ => log_sum(sources.map(|from| arrivals[(step - 1) * count + from])),
                };
                arrivals[step * count + to] = before + logs[class];
            }
        }
        let total = log_sum(arrivals.iter().rev().take(count.min(2)).copied());
        // For each state, the paths that go on from it after this step.
        let mut departures =
            (0..count).map(|state| if state + 2 >= count { 0.0 } else { NEVER }).collect_vec();
        for (row, arrivals) in zip(steps, arrivals.chunks(count)).rev() {
            budget.poll()?;
            let onwards =
                zip(&departures, &self.states).map(|(rest, &class)| rest + row[class]).collect_vec();
            row.iter_mut().for_each(|log| *log = log.exp());
            for (from, &class) in self.states.iter().enumerate().filter(|_| total != NEVER) {
                row[class] -= (arrivals[from] + departures[from] - total).exp();
                departures[from] = log_sum(
                    (from..count.min(from + 3)).filter(|&to| self.allows(from, to)).map(|to| onwards[to]),
                );
            }
        }
        Ok(total)
    }
}
