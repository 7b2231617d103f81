//! Choosing the first centres for k-means. Each choice depends on those before it.

use std::iter::zip;

use itertools::Itertools;
use tensorkiln_error::{Result, ensure};
use tensorkiln_tensor::Tensor;

use crate::draws::Draws;
use crate::rows::{repeated, take_rows};
use crate::{Call, Registry};

pub(crate) fn register(ops: &mut Registry) {
    ops.add("KmeansPlusPlusInitialization", spread_centres);
    ops.add("KMC2ChainInitialization", walk_chain);
}

/// Arthur and Vassilvitskii's k-means++: a point is drawn in proportion to its squared distance from the nearest
/// centre so far. Of several tries, the one that leaves the least sum of those is kept.
fn spread_centres(cx: &mut Call) -> Result<()> {
    let ((points, [count, size]), wanted) = (cx.shaped("points")?, cx.size("num_to_sample")?);
    ensure!((1..=count).contains(&wanted), "{wanted} centres cannot be chosen from {count} points");
    let retries = u64::try_from(cx.int("num_retries_per_sample")?).unwrap_or(2 + (wanted as f64).ln() as u64);
    let (coordinates, mut draws) = (points.as_slice::<f32>()?, Draws::new(cx.int("seed")? as u64, 0));
    let point = |index: usize| &coordinates[index * size..][..size];
    let distance = |a, b| zip(point(a), point(b)).map(|(a, b)| (a - b) * (a - b)).sum::<f32>();
    let (mut nearest, mut is_chosen) = (repeated(f32::INFINITY, &[count], cx.budget)?, vec![false; count]);
    let mut chosen = Vec::new();
    while chosen.len() < wanted {
        let mut totals = nearest.clone();
        (1..count).for_each(|index| totals[index] += totals[index - 1]);
        let mut best: Option<(f32, usize, Vec<f32>)> = None;
        for _ in 0..=retries {
            let candidate = loop {
                cx.budget.poll()?;
                let index = draw_point(&mut draws, &totals);
                if !is_chosen[index] {
                    break index;
                }
            };
            let own = |index: usize| {
                if index == candidate { 0.0 } else { nearest[index].min(distance(index, candidate)) }
            };
            let left = (0..count).map(own).collect_vec();
            let sum = left.iter().sum::<f32>();
            best = best.filter(|(least, ..)| *least <= sum).or(Some((sum, candidate, left)));
        }
        if let Some((_, centre, left)) = best {
            (is_chosen[centre], nearest) = (true, left);
            chosen.push(centre);
        }
    }
    cx.output(take_rows(&points, &chosen, cx.budget)?)
}

/// Given the running totals of the weights. All points are alike if those are infinite, as at first, or all zero.
fn draw_point(draws: &mut Draws, totals: &[f32]) -> usize {
    let last = totals.len() - 1;
    if !totals[last].is_normal() {
        return draws.long_below(totals.len() as u64) as usize;
    }
    let target = draws.fraction() * totals[last];
    totals[..last].partition_point(|&sum| sum <= target)
}

/// The last state of a Markov chain over the candidates, as in the k-MC² of Bachem and others.
fn walk_chain(cx: &mut Call) -> Result<()> {
    let ((distances, [count]), mut draws) = (cx.shaped("distances")?, Draws::new(cx.int("seed")? as u64, 0));
    ensure!(count > 0, "`distances` must not be empty");
    let distances = distances.as_slice::<f32>()?;
    let step =
        |at: usize, next: usize| if distances[next] > draws.fraction() * distances[at] { next } else { at };
    cx.output(Tensor::scalar((1..count).fold(0, step) as i64))
}
