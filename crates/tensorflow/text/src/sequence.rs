//! A tag for each step of a sequence, from the steps' scores and from rules for which tag may follow which.

use std::iter::zip;

use tensorkiln_error::{Result, ensure, invalid};
use tensorkiln_host::kit::{Splits, repeated};
use tensorkiln_host::{Call, Registry};
use tensorkiln_limits::Budget;
use tensorkiln_tensor::Tensor;

pub fn register(ops: &mut Registry) {
    ops.add("ConstrainedSequence", decode);
}

/// The tag of a step that no allowed path reaches.
const IMPOSSIBLE: i32 = -1;

struct Rules<'a> {
    /// The number of tags, which is also the state before the first step and after the last.
    outside: usize,
    has_outside: bool,
    /// Whether scores are logarithms, and so are added.
    adds: bool,
    /// Square matrices, from a tag to the next. Either may be empty.
    allowed: &'a [bool],
    weights: &'a [f32],
}

fn decode(cx: &mut Call) -> Result<()> {
    let (scores, lengths) = (cx.input("scores")?, cx.input("sequence_lengths")?.to_i64s()?);
    let (count, steps, tags) = match *scores.dims() {
        [steps, tags] => (1, steps, tags),
        [count, steps, tags] => (count, steps, tags),
        _ => return Err(invalid!("`scores` must have rank 2 or 3, but is {}", scores.shape())),
    };
    ensure!(lengths.len() == count, "{count} sequences have {} lengths", lengths.len());
    ensure!(lengths.iter().all(|&len| (0..=steps as i64).contains(&len)), "a length is outside [0, {steps}]");
    let (allowed, weights) = (cx.input("allowed_transitions")?, cx.input("transition_weights")?);
    let rules = Rules {
        outside: tags,
        has_outside: cx.attr("use_start_and_end_states")?,
        adds: cx.attr("use_log_space")?,
        allowed: allowed.as_slice()?,
        weights: weights.as_slice()?,
    };
    for (matrix, size) in [&allowed, &weights].map(|matrix| (matrix, rules.size())) {
        ensure!(
            matrix.is_empty() || matrix.dims() == [size, size],
            "{} is not [{size}, {size}]",
            matrix.shape()
        );
    }
    ensure!(rules.adds || rules.weights.iter().all(|&weight| weight >= 0.0), "a weight is negative");

    let rows = Splits::from_lengths(lengths.iter().map(|&len| len as usize));
    let (scores, mut found) = (scores.as_slice::<f32>()?, repeated(IMPOSSIBLE, &[rows.total()], cx.budget)?);
    let find = if cx.attr("use_viterbi")? { Rules::best_path } else { Rules::greedy_path };
    for (sequence, row) in rows.rows().enumerate().filter(|(_, row)| tags > 0 && !row.is_empty()) {
        find(&rules, &scores[sequence * steps * tags..][..row.len() * tags], &mut found[row], cx.budget)?;
    }
    cx.set_all([Tensor::vector(found), rows.tensor(cx.attr("Tsplits")?)?])
}

/// The last of the highest scores, with its position.
fn best(scores: impl Iterator<Item = Option<f32>>) -> Option<(usize, f32)> {
    let usable =
        scores.enumerate().filter_map(|(tag, score)| Some((tag, score.filter(|&it| it >= f32::MIN)?)));
    usable.reduce(|best, next| if next.1 >= best.1 { next } else { best })
}

impl Rules<'_> {
    fn size(&self) -> usize {
        self.outside + usize::from(self.has_outside)
    }

    /// A score after one more transition, if that is allowed.
    fn pass(&self, score: f32, from: usize, to: usize) -> Option<f32> {
        if !self.has_outside && [from, to].contains(&self.outside) {
            return Some(score);
        }
        let cell = from * self.size() + to;
        let weigh = |weight| if self.adds { score + weight } else { score * weight };
        self.allowed
            .get(cell)
            .is_none_or(|&allowed| allowed)
            .then(|| self.weights.get(cell).map_or(score, weigh))
    }

    fn greedy_path(&self, scores: &[f32], path: &mut [i32], budget: &Budget) -> Result<()> {
        let (mut previous, last) = (self.outside, path.len() - 1);
        for (step, (scores, chosen)) in zip(scores.chunks(self.outside), path).enumerate() {
            budget.poll()?;
            let weighed = scores.iter().enumerate().map(|(tag, &score)| {
                let score = self.pass(score, previous, tag)?;
                if step == last { self.pass(score, tag, self.outside) } else { Some(score) }
            });
            let Some((tag, _)) = best(weighed) else { break };
            (previous, *chosen) = (tag, tag as i32);
        }
        Ok(())
    }

    /// By Viterbi's algorithm.
    fn best_path(&self, scores: &[f32], path: &mut [i32], budget: &Budget) -> Result<()> {
        let (first, later) = scores.split_at(self.outside);
        let starts = first.iter().enumerate().map(|(tag, &score)| self.pass(score, self.outside, tag));
        let (mut totals, mut sources) = (self.rescaled(starts), budget.with_room(later.len())?);
        for scores in later.chunks(self.outside) {
            let mut reached = Vec::with_capacity(self.outside);
            for (tag, score) in scores.iter().map(|&score| f64::from(score)).enumerate() {
                budget.poll()?;
                let join = |total: f64| (if self.adds { score + total } else { score * total }) as f32;
                let ways = totals.iter().enumerate().map(|(from, &total)| self.pass(join(total?), from, tag));
                let (source, total) = best(ways).unzip();
                sources.push(source.unwrap_or_default());
                reached.push(total);
            }
            totals = self.rescaled(reached.into_iter());
        }
        let ends = totals.iter().enumerate().map(|(tag, &total)| self.pass(total? as f32, tag, self.outside));
        let Some((mut tag, _)) = best(ends) else { return Ok(()) };
        for (step, chosen) in path.iter_mut().enumerate().rev() {
            *chosen = tag as i32;
            tag = step.checked_sub(1).map_or(tag, |before| sources[before * self.outside + tag]);
        }
        Ok(())
    }

    /// Products are divided by the largest, so that they do not vanish.
    fn rescaled(&self, totals: impl Iterator<Item = Option<f32>> + Clone) -> Vec<Option<f64>> {
        let largest = totals.clone().flatten().fold(0.0, f32::max);
        let scale = if self.adds || largest == 0.0 { 1.0 } else { f64::from(largest) };
        totals.map(|total| Some(f64::from(total?) / scale)).collect()
    }
}
