//! Decoding the output of networks trained with connectionist temporal classification (Graves et al., 2006).

mod loss;

use std::iter::zip;

use itertools::Itertools;
use tensorkiln_error::{Result, ensure};
use tensorkiln_tensor::Tensor;

use crate::indices::{self, Splits, positions, sparse_layout};
use crate::number::Number;
use crate::{Call, Registry};

pub(crate) fn register(ops: &mut Registry) {
    ops.add("CTCGreedyDecoder", greedy);
    ops.add("CTCBeamSearchDecoder", beam_search);
    ops.add("CTCLoss", |cx| loss::loss(cx, loss::Blank::Last));
    ops.add("CTCLossV2", |cx| loss::loss(cx, loss::Blank::First));
}

/// A sequence of labels, and its score.
type Path = (Vec<usize>, f64);

/// Runs `decode`, which gives `count` paths, on the steps of each sequence in the batch.
fn decode_batch(cx: &mut Call, count: usize, decode: impl Fn(&[&[f64]]) -> Result<Vec<Path>>) -> Result<()> {
    let (inputs, [steps, batch, classes]) = cx.shaped("inputs")?;
    ensure!(!inputs.is_empty(), "the logits {} are empty", inputs.shape());
    let lengths = cx.ints("sequence_length")?.into_iter().map(|length| length.max(0)).collect_vec();
    ensure!(lengths.len() == batch, "there are {} lengths for {batch} sequences", lengths.len());
    let logits = f64::load(&inputs)?;
    let decoded = positions(&lengths, steps + 1, "sequence_length")?.into_iter().enumerate().map(
        |(sequence, length)| {
            decode(&logits.chunks(classes).skip(sequence).step_by(batch).take(length).collect_vec())
        },
    );
    let decoded: Vec<_> = decoded.try_collect()?;

    let (mut indices, mut values, mut shapes) = (Vec::new(), Vec::new(), Vec::new());
    for rank in 0..count {
        let labels = decoded.iter().map(|paths| &paths[rank].0);
        let [own_indices, shape] =
            sparse_layout(&[&Splits::from_lengths(labels.clone().map(Vec::len))], cx.budget)?;
        indices.push(own_indices);
        values.push(Tensor::vector(labels.flatten().map(|&label| label as i64).collect()));
        shapes.push(shape);
    }
    let scores =
        f64::store(decoded.iter().flatten().map(|path| path.1).collect(), inputs.dtype(), &[batch, count])?;
    cx.set_all(itertools::chain!(indices, values, shapes, [scores]))
}

fn greedy(cx: &mut Call) -> Result<()> {
    let (_, [_, _, classes]) = cx.shaped("inputs")?;
    let blank = indices::axis(cx.attr("blank_index")?, classes)
        .map_err(|_| tensorkiln_error::invalid!("`blank_index` is not one of the {classes} classes"))?;
    let merge: bool = cx.attr("merge_repeated")?;
    decode_batch(cx, 1, |steps| {
        let best = |logits: &&[f64]| {
            (1..classes).fold(0, |best, class| if logits[class] > logits[best] { class } else { best })
        };
        let labels = steps.iter().map(best).collect_vec();
        let score = zip(steps, &labels).fold(0.0, |score, (logits, &label)| score - logits[label]);
        Ok(vec![(
            labels.into_iter().dedup_by(|a, b| merge && a == b).filter(|&label| label != blank).collect(),
            score,
        )])
    })
}

fn beam_search(cx: &mut Call) -> Result<()> {
    let (width, count, merge): (usize, usize, bool) =
        (cx.attr("beam_width")?, cx.attr("top_paths")?, cx.attr("merge_repeated")?);
    decode_batch(cx, count, |steps| {
        let mut search = Search::new(width);
        steps.iter().for_each(|logits| search.step(logits));
        ensure!(
            count <= search.beam.len(),
            "{count} paths are asked for, but the beam holds {}",
            search.beam.len()
        );
        let path = |&leaf: &usize| {
            let ancestors = std::iter::successors(Some(&search.prefixes[leaf]), |prefix| {
                Some(&search.prefixes[prefix.parent?])
            });
            let mut labels =
                ancestors.filter_map(|prefix| prefix.label).dedup_by(|a, b| merge && a == b).collect_vec();
            labels.reverse();
            (labels, search.prefixes[leaf].now.total)
        };
        Ok(search.beam[..count].iter().map(path).collect())
    })
}

const NEVER: f64 = f64::NEG_INFINITY;

fn log_add(a: f64, b: f64) -> f64 {
    if a.min(b) == NEVER { a.max(b) } else { a.max(b) + (-(a - b).abs()).exp().ln_1p() }
}

/// The log probabilities that the steps so far spell a prefix and end in a blank, in its last label, or in either.
#[derive(Clone, Copy)]
struct Odds {
    blank: f64,
    label: f64,
    total: f64,
}

const OUT_OF_BEAM: Odds = Odds { blank: NEVER, label: NEVER, total: NEVER };

struct Prefix {
    parent: Option<usize>,
    label: Option<usize>,
    before: Odds,
    now: Odds,
}

impl Prefix {
    /// Of going on with `label` as a new one. A repeat needs a blank between.
    fn odds_of_adding(&self, label: Option<usize>) -> f64 {
        if label == self.label { self.before.blank } else { self.before.total }
    }
}

/// Prefix beam search, pruned in TensorFlow's order so that a narrow beam finds the same paths.
struct Search {
    width: usize,
    prefixes: Vec<Prefix>,
    children: foldhash::HashMap<(usize, usize), usize>,
    /// The likeliest first.
    beam: Vec<usize>,
}

impl Search {
    fn new(width: usize) -> Self {
        let empty = Prefix {
            parent: None,
            label: None,
            before: OUT_OF_BEAM,
            now: Odds { blank: 0.0, label: NEVER, total: 0.0 },
        };
        Self { width, prefixes: vec![empty], children: Default::default(), beam: vec![0] }
    }

    /// The last class is the blank.
    fn step(&mut self, logits: &[f64]) {
        let (norm, blank) = (logits.iter().copied().fold(NEVER, log_add), logits.len() - 1);
        let previous = self.beam.clone();
        previous.iter().for_each(|&member| self.prefixes[member].before = self.prefixes[member].now);
        for &member in &previous {
            let Prefix { parent, label: last, before, .. } = self.prefixes[member];
            let parent =
                parent.map(|parent| &self.prefixes[parent]).filter(|parent| parent.now.total > NEVER);
            let reached = log_add(before.label, parent.map_or(NEVER, |parent| parent.odds_of_adding(last)));
            let (label, blank) = (
                last.map_or(NEVER, |last| reached + logits[last] - norm),
                before.total + logits[blank] - norm,
            );
            self.prefixes[member].now = Odds { blank, label, total: log_add(blank, label) };
        }
        self.beam.sort_by(|&a, &b| self.prefixes[b].now.total.total_cmp(&self.prefixes[a].now.total));
        for member in previous {
            if self.admits(self.prefixes[member].before.total) {
                (0..blank).for_each(|label| self.extend(member, label, logits[label] - norm));
            }
        }
    }

    fn admits(&self, total: f64) -> bool {
        total > self.beam.get(self.width - 1).map_or(NEVER, |&last| self.prefixes[last].now.total)
    }

    fn extend(&mut self, parent: usize, label: usize, odds: f64) {
        let (total, known) = (
            odds + self.prefixes[parent].odds_of_adding(Some(label)),
            self.children.get(&(parent, label)).copied(),
        );
        if known.is_some_and(|child| self.prefixes[child].now.total > NEVER) {
            return;
        }
        if !self.admits(total) {
            return known.into_iter().for_each(|child| self.prefixes[child].before = OUT_OF_BEAM);
        }
        let child = known.unwrap_or_else(|| {
            self.children.insert((parent, label), self.prefixes.len());
            self.prefixes.push(Prefix {
                parent: Some(parent),
                label: Some(label),
                before: OUT_OF_BEAM,
                now: OUT_OF_BEAM,
            });
            self.prefixes.len() - 1
        });
        if self.beam.len() == self.width {
            self.prefixes[self.beam.remove(self.width - 1)].now = OUT_OF_BEAM;
        }
        self.prefixes[child].now = Odds { blank: NEVER, label: total, total };
        self.beam
            .insert(self.beam.partition_point(|&member| self.prefixes[member].now.total >= total), child);
    }
}
