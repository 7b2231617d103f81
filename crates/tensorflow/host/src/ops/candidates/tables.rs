//! The distributions that have a weight for each class.

use std::iter::{repeat_n, successors};

use itertools::Itertools;
use tensorkiln_error::{Result, ensure};
use tensorkiln_tensor::{ByteString, DType};

use super::Classes;
use crate::Call;
use crate::draws::Draws;
use crate::text::parse_numbers;

/// Fixed weights, drawn from by Walker's alias method. The pairs are made in TensorFlow's order.
pub struct Unigrams {
    weights: Vec<f32>,
    total: f32,
    /// For each class, the chance that it keeps a draw, and the class that gets it otherwise.
    aliases: Vec<(f32, usize)>,
}

impl Unigrams {
    pub fn of(cx: &Call) -> Result<Self> {
        let (reserved, shards, shard): (i64, usize, usize) =
            (cx.attr("num_reserved_ids")?, cx.attr("num_shards")?, cx.attr("shard")?);
        let (range, distortion) = (cx.attr::<usize>("range_max")?, cx.attr::<f32>("distortion")?);
        // TensorFlow numbers the given classes from the count of reserved ones that this shard has.
        let first = if shard < shards {
            (reserved.max(0) as usize).saturating_sub(shard).div_ceil(shards)
        } else {
            0
        };
        let own = given_weights(cx)?.into_iter().zip(first..).filter(|(_, class)| class % shards == shard);
        let own = own.map(|(weight, _)| weight.powf(distortion)).collect_vec();
        ensure!(
            first + own.len() == range,
            "`range_max` is {range}, but there are {} weights",
            first + own.len()
        );
        ensure!(i32::try_from(range).is_ok(), "`range_max` must fit 32 bits, but is {range}");
        let mut weights = cx.budget.with_room(range)?;
        weights.extend(repeat_n(0.0, first).chain(own));

        let (total, possible) =
            (weights.iter().sum::<f32>(), weights.iter().filter(|&&weight| weight > 0.0).count());
        let is_valid = total.is_finite() && possible > 0 && weights.iter().all(|&weight| weight >= 0.0);
        ensure!(is_valid, "the weights must be finite and not negative, and one must be positive");
        let needed = if cx.attr("unique")? { cx.attr("num_sampled")? } else { 0 };
        ensure!(
            possible >= needed,
            "{needed} distinct classes cannot be drawn from the {possible} that have a weight"
        );
        Ok(Self { total, aliases: aliases(&weights), weights })
    }
}

/// From the attr `unigrams`, or from the last field of each line of `vocab_file`.
fn given_weights(cx: &Call) -> Result<Vec<f32>> {
    let (path, listed) = (cx.attr::<&[u8]>("vocab_file")?, cx.attr::<Vec<f32>>("unigrams")?);
    ensure!(path.is_empty() != listed.is_empty(), "exactly one of `vocab_file` and `unigrams` must be given");
    if path.is_empty() {
        return Ok(listed);
    }
    let mut text = cx.host.files.read(path, cx.budget)?;
    text.retain(|&byte| byte != b'\r');
    let lines = text.split(|&byte| byte == b'\n').filter(|line| !line.is_empty());
    let fields =
        lines.filter_map(|line| line.rsplit(|&byte| byte == b',').next()).map(ByteString::from).collect_vec();
    let weights = parse_numbers(&fields, DType::F32)
        .map_err(|error| error.context(format_args!("in {:?}", String::from_utf8_lossy(path))))?;
    Ok(weights.as_slice()?.to_vec())
}

fn aliases(weights: &[f32]) -> Vec<(f32, usize)> {
    let (count, total) = (weights.len(), weights.iter().copied().map(f64::from).sum::<f64>());
    let mut shares = weights.iter().map(|weight| f64::from(weight * count as f32) / total).collect_vec();
    let (mut poor, mut rich): (Vec<_>, Vec<_>) = (0..count).partition(|&class| shares[class] < 1.0);
    let mut aliases = (0..count).map(|class| (1.0, class)).collect_vec();
    while let (Some(taker), Some(giver)) = (poor.pop(), rich.pop()) {
        aliases[taker] = (shares[taker] as f32, giver);
        shares[giver] -= 1.0 - shares[taker];
        if shares[giver] < 1.0 { &mut poor } else { &mut rich }.push(giver);
    }
    aliases
}

impl Classes for Unigrams {
    fn draw(&self, draws: &mut Draws) -> usize {
        let (luck, class) = (draws.fraction(), draws.below(self.aliases.len() as u32) as usize);
        if luck < self.aliases[class].0 { class } else { self.aliases[class].1 }
    }

    fn probability(&self, class: usize) -> f32 {
        self.weights[class] / self.total
    }
}

/// Weights that start at 1 and grow. What they have grown by is a Fenwick tree: entry `i - 1` is the sum for the
/// classes below `i`, as many as its lowest set bit.
pub struct Counts<'a> {
    tree: &'a mut [u64],
    total: u64,
}

impl<'a> Counts<'a> {
    /// Learning stops at this total, as in TensorFlow.
    const FULL: u64 = i32::MAX as u64;

    pub fn new(tree: &'a mut [u64]) -> Result<Self> {
        let mut counts = Self { tree, total: 0 };
        counts.total = counts.before(counts.tree.len());
        ensure!(counts.total <= Self::FULL, "the saved counts of the sampler are damaged");
        Ok(counts)
    }

    /// The sum of the weights of the classes below this one.
    fn before(&self, class: usize) -> u64 {
        let ends = successors(Some(class), |end| Some(end & end.checked_sub(1)?)).filter(|&end| end > 0);
        ends.fold(class as u64, |sum, end| sum.saturating_add(self.tree[end - 1]))
    }

    pub fn add(&mut self, class: usize) {
        if self.total < Self::FULL {
            self.total += 1;
            let len = self.tree.len();
            for entry in
                successors(Some(class), |entry| Some(entry | (entry + 1))).take_while(|&entry| entry < len)
            {
                self.tree[entry] = self.tree[entry].saturating_add(1);
            }
        }
    }
}

impl Classes for Counts<'_> {
    fn draw(&self, draws: &mut Draws) -> usize {
        let (mut left, mut class) = (u64::from(draws.below(self.total as u32)), 0);
        for span in (0..=self.tree.len().ilog2()).rev().map(|level| 1 << level) {
            let weight =
                self.tree.get(class + span - 1).map_or(u64::MAX, |sum| sum.saturating_add(span as u64));
            if weight <= left {
                (left, class) = (left - weight, class + span);
            }
        }
        class.min(self.tree.len() - 1)
    }

    fn probability(&self, class: usize) -> f32 {
        self.before(class + 1).saturating_sub(self.before(class)) as f32 / self.total as f32
    }
}
