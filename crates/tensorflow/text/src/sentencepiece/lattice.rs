//! Every division of a text by a unigram model, for listing the best ones and for drawing one.

use std::cmp::Ordering;
use std::collections::BinaryHeap;
use std::ops::Range;

use fastrand::Rng;
use tensorkiln_error::Result;
use tensorkiln_limits::Budget;

use super::Token;
use super::model::Model;
use super::unigram::candidates;
use crate::chars::{self, claimed_len};

/// A search that has this many open paths keeps only the best few, as SentencePiece's does.
const MAX_OPEN: usize = 100_000;
const MIN_OPEN: usize = 512;

struct Edge {
    start: usize,
    token: Token,
    score: f32,
}

pub struct Lattice {
    /// Ordered by their ends, and then by their starts.
    edges: Vec<Edge>,
    len: usize,
}

/// A path from some edge to the end of the text.
struct Path {
    edge: usize,
    /// The path that this one is a step longer than.
    rest: Option<usize>,
    score: f32,
}

/// A path, ranked by the score of its best completion.
struct Open(f32, Option<usize>);

impl Ord for Open {
    fn cmp(&self, other: &Self) -> Ordering {
        self.0.total_cmp(&other.0)
    }
}

impl PartialOrd for Open {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Open {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Open {}

impl Lattice {
    pub fn new(model: &Model, text: &[u8], budget: &Budget) -> Result<Self> {
        let (mut edges, mut start) = (Vec::new(), 0);
        while start < text.len() {
            candidates(
                model,
                &text[start..],
                |symbol| chars::all(symbol).count(),
                |len, id, score| {
                    edges.push(Edge { start, token: Token { id, end: start + len }, score: score as f32 });
                },
            );
            budget.admit(size_of_val(&edges[..]))?;
            start += claimed_len(&text[start..]);
        }
        edges.sort_by_key(|edge| edge.token.end);
        Ok(Self { edges, len: text.len() })
    }

    fn ending_at(&self, end: usize) -> Range<usize> {
        let before = |end| self.edges.partition_point(|edge| edge.token.end < end);
        before(end)..before(end + 1)
    }

    /// The `count` best divisions with their scores, from the best, by an A* search from the end.
    pub fn best(&self, count: usize, budget: &Budget) -> Result<Vec<(Vec<Token>, f32)>> {
        let mut reach = vec![f32::NEG_INFINITY; self.len + 1];
        reach[0] = 0.0;
        for edge in &self.edges {
            reach[edge.token.end] = reach[edge.token.end].max(reach[edge.start] + edge.score);
        }
        // Beside each path is whether it has been found complete, which ranks it once more by its own score.
        let (mut paths, mut found) = (Vec::<(Path, bool)>::new(), Vec::new());
        let mut open = BinaryHeap::from([Open(reach[self.len], None)]);
        while let Some(Open(rank, top)) = open.pop().filter(|_| found.len() < count) {
            budget.poll()?;
            budget.admit(size_of_val(&paths[..]) + found.len() * self.len * size_of::<Token>())?;
            let (start, score) =
                top.map_or((self.len, 0.0), |top| (self.edges[paths[top].0.edge].start, paths[top].0.score));
            if start == 0 {
                if top.is_some_and(|top| !std::mem::replace(&mut paths[top].1, true)) {
                    open.push(Open(score, top));
                    continue;
                }
                let steps = std::iter::successors(top, |&path| paths[path].0.rest);
                found.push((steps.map(|path| self.edges[paths[path].0.edge].token).collect(), rank));
            }
            for edge in self.ending_at(start) {
                let Edge { start, score: own, .. } = self.edges[edge];
                open.push(Open(reach[start] + own + score, Some(paths.len())));
                paths.push((Path { edge, rest: top, score: own + score }, false));
            }
            if open.len() >= MAX_OPEN {
                open = std::iter::from_fn(|| open.pop()).take(MIN_OPEN.min(10 * count)).collect();
            }
        }
        Ok(found)
    }

    /// Draws a division with a chance that is proportional to its likelihood to the power of `alpha`.
    pub fn sample(&self, alpha: f32, random: &mut Rng) -> Vec<Token> {
        let mut log_totals = vec![0.0; self.len + 1];
        let log_weight =
            |edge: &Edge, log_totals: &[f64]| log_totals[edge.start] + f64::from(alpha * edge.score);
        for edges in self.edges.chunk_by(|a, b| a.token.end == b.token.end) {
            let weights = edges.iter().map(|edge| log_weight(edge, &log_totals));
            let top = weights.clone().fold(f64::NEG_INFINITY, f64::max);
            log_totals[edges[0].token.end] =
                top + weights.map(|weight| (weight - top).exp()).sum::<f64>().ln();
        }
        let (mut tokens, mut end) = (Vec::new(), self.len);
        while end > 0 {
            let edges = &self.edges[self.ending_at(end)];
            let edge = &edges[draw(edges.iter().map(|edge| log_weight(edge, &log_totals)), random)];
            tokens.push(edge.token);
            end = edge.start;
        }
        tokens.reverse();
        tokens
    }
}

/// The position of one of the weights, drawn by Gumbel's trick.
pub fn draw(log_weights: impl Iterator<Item = f64>, random: &mut Rng) -> usize {
    let noisy = log_weights.map(|weight| weight - (-random.f64().ln()).ln());
    noisy.enumerate().max_by(|a, b| a.1.total_cmp(&b.1)).map_or(0, |(position, _)| position)
}
