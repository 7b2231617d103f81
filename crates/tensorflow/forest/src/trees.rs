//! Trees in a form that is walked without branches, for many examples at once.
//!
//! Each feature of an example first becomes a small *code*: a number's rank among the thresholds that the forest
//! compares it with, or a category's number. A step down a tree is then the same for both kinds of condition: the
//! node adds its offset to the code, and a table of answers says which child comes next. All thresholds share one
//! stretch of that table, which holds zeros and then ones. A leaf leads to itself.
//!
//! Sets, large vocabularies and oblique conditions have no codes, and take one branch more.

use std::iter::zip;
use std::ops::Range;

use rustc_hash::FxHashMap;
use tensorkiln_error::Result;
use tensorkiln_host::kit::repeated;
use tensorkiln_limits::Budget;

use crate::examples::{Examples, Feature, MISSING};
use crate::sweep::{STRIDE, Sweep};

/// The examples that walk a tree side by side, so that the processor overlaps their loads.
const LANES: usize = 8;
/// The examples that pass through a tree while it is in cache.
const BLOCK: usize = 256;
/// From this depth on, it pays to ask whether all lanes have arrived.
const SHALLOW: u32 = 7;

/// In place of a node's column of codes. Its offset is then the number of the condition.
pub const MEMBERSHIP: u32 = u32::MAX;
pub const OBLIQUE: u32 = u32::MAX - 1;

#[derive(Clone, Copy, Default)]
pub struct Node {
    pub column: u32,
    pub offset: u32,
    /// The child for "no". That for "yes" follows it.
    pub children: u32,
    /// A leaf's number in the whole forest.
    pub leaf: u32,
}

pub struct Tree {
    pub root: u32,
    pub depth: u32,
    pub first_leaf: u32,
    pub leaf_count: u32,
    /// Whether all its conditions are answered from codes.
    pub is_coded: bool,
}

/// How a feature becomes codes.
pub enum Coding {
    /// The number of thresholds that the value reaches. A missing value has the code 0 in the first of two columns,
    /// and in the second a code above all others.
    Rank { feature: Feature, thresholds: Vec<f32> },
    /// One more than the category, in one column.
    Category(Feature),
}

/// For one feature, the membership conditions that each item meets.
pub struct Members {
    pub feature: Feature,
    pub conditions: FxHashMap<i32, Vec<u32>>,
}

/// Whether a weighted sum reaches a threshold.
pub struct Projection {
    /// Positions in [`Trees::terms`].
    pub terms: Range<usize>,
    pub threshold: f32,
}

#[derive(Default)]
pub struct Trees {
    pub all: Vec<Tree>,
    pub nodes: Vec<Node>,
    /// Zero or one.
    pub answers: Vec<u8>,
    /// Where the ones of the thresholds' stretch begin.
    pub first_yes: u32,
    /// Their columns follow each other, after a column 0 of zeros for the leaves.
    pub codings: Vec<Coding>,
    pub column_count: usize,
    pub members: Vec<Members>,
    pub membership_count: usize,
    pub projections: Vec<Projection>,
    /// A position in [`Self::projected`], and its weight.
    pub terms: Vec<(u32, f32)>,
    /// The features that are summed, each with what stands in for a missing value.
    pub projected: Vec<(Feature, f32)>,
    pub sweep: Sweep,
}

/// What the conditions need to know of one block of examples, which are in groups of `N`.
struct Block<const N: usize> {
    /// By group, and then by column.
    codes: Vec<[u32; N]>,
    /// For each membership condition, a bit for each example.
    meets: Vec<[u64; BLOCK / 64]>,
    /// By example, and then by position in [`Trees::projected`].
    values: Vec<f32>,
}

impl Trees {
    /// Tells `visit` of a tree, a first example, and the leaves that the examples from there on reach. Each example
    /// meets the trees in order.
    pub fn walk(
        &self,
        examples: &Examples,
        budget: &Budget,
        mut visit: impl FnMut(usize, usize, &[u32]),
    ) -> Result<()> {
        let grouped = examples.count - examples.count % LANES;
        for first in (0..grouped).step_by(BLOCK) {
            self.walk_block::<LANES>(examples, first..grouped.min(first + BLOCK), budget, &mut visit)?;
        }
        self.walk_block::<1>(examples, grouped..examples.count, budget, &mut visit)
    }

    fn walk_block<const N: usize>(
        &self,
        examples: &Examples,
        rows: Range<usize>,
        budget: &Budget,
        visit: &mut impl FnMut(usize, usize, &[u32]),
    ) -> Result<()> {
        if rows.is_empty() {
            return Ok(());
        }
        let block = Block::<N> {
            codes: self.codes(examples, &rows, budget)?,
            meets: self.memberships(examples, &rows, budget)?,
            values: self.projected_values(examples, &rows, budget)?,
        };
        // A sweep takes as long for one example as for a whole stride.
        let swept_len = (rows.len() >= STRIDE / 2).then(|| rows.len().next_multiple_of(STRIDE));
        let planes = swept_len.map(|len| self.sweep.planes(&block.codes, self.column_count, len, budget));
        let (planes, mut swept, mut leaves) =
            (planes.transpose()?.unwrap_or_default(), [0; BLOCK], [0; BLOCK]);
        for (number, tree) in self.all.iter().enumerate() {
            budget.poll()?;
            if swept_len.is_some_and(|len| self.sweep.run(number, &planes, &mut swept[..len])) {
                zip(&mut leaves, &swept[..rows.len()])
                    .for_each(|(leaf, &own)| *leaf = tree.first_leaf + u32::from(own));
            } else {
                let groups = zip(block.codes.chunks_exact(self.column_count), leaves.as_chunks_mut::<N>().0);
                for (group, (codes, leaves)) in groups.enumerate() {
                    if tree.is_coded {
                        self.descend(tree, codes, leaves, |_, _| unreachable!("every node has codes"));
                    } else {
                        self.descend(tree, codes, leaves, |node, lane| {
                            self.holds(node, &block, group * N + lane)
                        });
                    }
                }
            }
            visit(number, rows.start, &leaves[..rows.len()]);
        }
        Ok(())
    }

    /// Takes a group down a tree. It is a function of its own so that the lanes have the registers to themselves.
    #[inline(never)]
    fn descend<const N: usize>(
        &self,
        tree: &Tree,
        codes: &[[u32; N]],
        leaves: &mut [u32; N],
        holds: impl Fn(&Node, usize) -> bool,
    ) {
        let (nodes, answers) = (&self.nodes[..], &self.answers[..]);
        let step = |at: u32, lane: usize| {
            let node = &nodes[at as usize];
            node.children
                + match codes.get(node.column as usize) {
                    Some(codes) => u32::from(answers[node.offset as usize + codes[lane] as usize]),
                    None => holds(node, lane).into(),
                }
        };
        let mut lanes = [0; N];
        lanes.iter_mut().enumerate().for_each(|(lane, at)| *at = step(tree.root, lane));
        for _ in 1..tree.depth.min(SHALLOW) {
            lanes.iter_mut().enumerate().for_each(|(lane, at)| *at = step(*at, lane));
        }
        for _ in SHALLOW..tree.depth {
            let mut moves = 0;
            for (lane, at) in lanes.iter_mut().enumerate() {
                let next = step(*at, lane);
                moves |= next ^ std::mem::replace(at, next);
            }
            if moves == 0 {
                break;
            }
        }
        zip(leaves, &lanes).for_each(|(leaf, &at)| *leaf = nodes[at as usize].leaf);
    }

    /// For a condition that has no codes.
    #[inline(never)]
    fn holds<const N: usize>(&self, node: &Node, block: &Block<N>, example: usize) -> bool {
        if node.column == MEMBERSHIP {
            return block.meets[node.offset as usize][example / 64] >> (example % 64) & 1 == 1;
        }
        let Projection { terms, threshold } = &self.projections[node.offset as usize];
        let values = &block.values[example * self.projected.len()..];
        let terms = self.terms[terms.clone()].iter().map(|&(value, weight)| values[value as usize] * weight);
        terms.sum::<f32>() >= *threshold
    }

    fn codes<const N: usize>(
        &self,
        examples: &Examples,
        rows: &Range<usize>,
        budget: &Budget,
    ) -> Result<Vec<[u32; N]>> {
        let (mut codes, mut column) = (repeated([0; N], &[rows.len() / N, self.column_count], budget)?, 1);
        for coding in &self.codings {
            let mut set = |column: usize, example: usize, code| {
                codes[example / N * self.column_count + column][example % N] = code
            };
            match coding {
                Coding::Rank { feature, thresholds } => {
                    for (example, value) in
                        examples.floats(*feature, rows.start)?.take(rows.len()).enumerate()
                    {
                        let rank = thresholds.partition_point(|&threshold| threshold <= value) as u32;
                        set(column, example, rank);
                        set(
                            column + 1,
                            example,
                            if value.is_nan() { thresholds.len() as u32 + 1 } else { rank },
                        );
                    }
                    column += 2;
                }
                Coding::Category(feature) => {
                    for (example, item) in rows.clone().map(examples.items(*feature)?).enumerate() {
                        set(column, example, (feature.known(item[0]) + 1) as u32);
                    }
                    column += 1;
                }
            }
        }
        Ok(codes)
    }

    fn memberships(
        &self,
        examples: &Examples,
        rows: &Range<usize>,
        budget: &Budget,
    ) -> Result<Vec<[u64; BLOCK / 64]>> {
        let mut meets = repeated([0; BLOCK / 64], &[self.membership_count], budget)?;
        // An item that many examples have is looked up once.
        let mut holders = FxHashMap::<_, [u64; BLOCK / 64]>::default();
        for Members { feature, conditions } in &self.members {
            for (example, items) in rows.clone().map(examples.items(*feature)?).enumerate() {
                // A missing set has no other items, and an item cannot be missing.
                let is_missing = items.first() == Some(&MISSING);
                for &item in items.iter().filter(|&&item| (item == MISSING) == is_missing) {
                    holders.entry(feature.known(item)).or_default()[example / 64] |= 1 << (example % 64);
                }
            }
            for (item, holders) in holders.drain() {
                for &condition in conditions.get(&item).into_iter().flatten() {
                    zip(&mut meets[condition as usize], holders).for_each(|(bits, more)| *bits |= more);
                }
            }
        }
        Ok(meets)
    }

    fn projected_values(
        &self,
        examples: &Examples,
        rows: &Range<usize>,
        budget: &Budget,
    ) -> Result<Vec<f32>> {
        let width = self.projected.len();
        let mut values = repeated(0.0, &[rows.len(), width], budget)?;
        for (position, &(feature, if_missing)) in self.projected.iter().enumerate() {
            for (row, value) in zip(values.chunks_exact_mut(width), examples.floats(feature, rows.start)?) {
                row[position] = if value.is_nan() { if_missing } else { value };
            }
        }
        Ok(values)
    }
}
