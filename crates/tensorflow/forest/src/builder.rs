//! Lays out [`Trees`] from stored nodes, and checks everything that walking them relies on.

use std::iter::zip;

use rustc_hash::FxHashMap;
use tensorkiln_error::{Result, bad_model, unsupported};
use tensorkiln_limits::Budget;

use crate::examples::{Bank, Feature, MISSING};
use crate::proto::{Column, Condition, Oblique, Test};
use crate::sweep::Sweep;
use crate::trees::{Coding, MEMBERSHIP, Members, Node, OBLIQUE, Projection, Tree, Trees};

/// A categorical condition gets its own answers if the vocabulary and all answers so far are within these sizes.
const MAX_CODED_CATEGORIES: u32 = 4096;
const MAX_ANSWERS: usize = 32 << 20;
/// Of nodes, and of the items and terms in their conditions.
const MAX_PARTS: usize = 1 << 29;
/// The most memory that one of them takes here.
const BYTES_PER_PART: usize = 48;

/// The columns that the forest may read, by their number in the data's description.
pub type Inputs<'a> = FxHashMap<u32, (Feature, &'a Column)>;

pub struct Builder<'a> {
    inputs: &'a Inputs<'a>,
    budget: &'a Budget,
    trees: Trees,
    /// The nodes that are yet to be described, from the last, each with its depth.
    pending: Vec<(usize, u32)>,
    leaf_count: u32,
    part_count: usize,
    /// For each coded feature, its position among the codings and its first column.
    coded: FxHashMap<Feature, (usize, u32)>,
    /// The nodes that compare a number, with its coding and the threshold. None tests for a missing value.
    comparisons: Vec<(usize, usize, Option<f32>)>,
    members: FxHashMap<Feature, FxHashMap<i32, Vec<u32>>>,
    projected: FxHashMap<(Feature, u32), u32>,
}

impl<'a> Builder<'a> {
    pub fn new(inputs: &'a Inputs<'a>, budget: &'a Budget) -> Self {
        Self {
            inputs,
            budget,
            // The first answer is that of every leaf.
            trees: Trees { answers: vec![0], column_count: 1, ..Trees::default() },
            pending: Vec::new(),
            leaf_count: 0,
            part_count: 0,
            coded: FxHashMap::default(),
            comparisons: Vec::new(),
            members: FxHashMap::default(),
            projected: FxHashMap::default(),
        }
    }

    /// Takes the nodes depth first, with "no" before "yes", and tree after tree. Gives the node's depth.
    pub fn add(&mut self, condition: Option<Condition>) -> Result<u32> {
        self.count_parts(1)?;
        let (position, depth) = self.pending.pop().unwrap_or_else(|| {
            let root = self.trees.nodes.len();
            self.trees.all.push(Tree {
                root: root as u32,
                depth: 0,
                first_leaf: self.leaf_count,
                leaf_count: 0,
                is_coded: true,
            });
            self.trees.nodes.push(Node::default());
            (root, 0)
        });
        self.trees.nodes[position] = match condition {
            None => {
                self.leaf_count += 1;
                Node { column: 0, offset: 0, children: position as u32, leaf: self.leaf_count - 1 }
            }
            Some(condition) => {
                let ((column, offset), children) = (self.test(position, condition)?, self.trees.nodes.len());
                self.trees.nodes.extend([Node::default(); 2]);
                self.pending.extend([(children + 1, depth + 1), (children, depth + 1)]);
                Node { column, offset, children: children as u32, leaf: 0 }
            }
        };
        if let Some(tree) = self.trees.all.last_mut() {
            tree.depth = tree.depth.max(depth);
            tree.leaf_count = self.leaf_count - tree.first_leaf;
            tree.is_coded &= ![MEMBERSHIP, OBLIQUE].contains(&self.trees.nodes[position].column);
        }
        Ok(depth)
    }

    /// Also for what the caller keeps of a leaf.
    pub fn count_parts(&mut self, more: usize) -> Result<()> {
        self.part_count += more;
        if self.part_count > MAX_PARTS {
            return Err(bad_model!("it has more than {MAX_PARTS} nodes, items and terms"));
        }
        self.budget.admit(self.part_count * BYTES_PER_PART + self.trees.answers.len())
    }

    fn input(&self, number: u32) -> Result<(Feature, &'a Column)> {
        self.inputs
            .get(&number)
            .copied()
            .ok_or_else(|| bad_model!("a node reads column {number}, which is no input"))
    }

    /// The node's column and its offset.
    fn test(
        &mut self,
        node: usize,
        Condition { if_missing, column, choice }: Condition,
    ) -> Result<(u32, u32)> {
        let test = choice
            .test
            .ok_or_else(|| unsupported!("a node has a kind of condition that is not supported"))?;
        let (feature, column) = self.input(column)?;
        let mut compare = |threshold, if_missing| {
            Ok((self.comparison(node, feature, threshold) + u32::from(if_missing), 0))
        };
        match (test, feature.bank) {
            (Test::IsMissing(()), Bank::Numbers | Bank::Booleans) => compare(None, true),
            (Test::AtLeast(threshold), Bank::Numbers) if !threshold.value.is_nan() => {
                compare(Some(threshold.value), if_missing)
            }
            (Test::IsTrue(()), Bank::Booleans) => compare(Some(0.5), if_missing),
            (Test::BinAtLeast(bin), Bank::Numbers) => {
                let boundary = column.discretized.boundaries.get(bin.value.wrapping_sub(1) as usize);
                let boundary = boundary.filter(|boundary| !boundary.is_nan());
                compare(
                    Some(*boundary.ok_or_else(|| bad_model!("a node names a bin that does not exist"))?),
                    if_missing,
                )
            }
            (Test::IsMissing(()), Bank::Categories | Bank::Sets) => self.membership(feature, [], true),
            (Test::InList(list), Bank::Categories | Bank::Sets) => {
                self.membership(feature, list.categories, if_missing)
            }
            (Test::InBitmap(bitmap), Bank::Categories | Bank::Sets) => {
                let is_set = |&item: &i32| bitmap.bits[item as usize / 8] >> (item % 8) & 1 == 1;
                self.membership(feature, (0..8 * bitmap.bits.len() as i32).filter(is_set), if_missing)
            }
            (Test::Oblique(oblique), _) => self.projection(oblique),
            _ => Err(bad_model!(
                "a condition does not suit the column {:?}",
                String::from_utf8_lossy(&column.name)
            )),
        }
    }

    fn coding(&mut self, feature: Feature, columns: usize, make: impl FnOnce() -> Coding) -> (usize, u32) {
        let Trees { codings, column_count, .. } = &mut self.trees;
        *self.coded.entry(feature).or_insert_with(|| {
            codings.push(make());
            *column_count += columns;
            (codings.len() - 1, (*column_count - columns) as u32)
        })
    }

    /// The first of the feature's two columns. The offset has to wait until all thresholds are known.
    fn comparison(&mut self, node: usize, feature: Feature, threshold: Option<f32>) -> u32 {
        let (coding, column) = self.coding(feature, 2, || Coding::Rank { feature, thresholds: Vec::new() });
        if let Coding::Rank { thresholds, .. } = &mut self.trees.codings[coding] {
            thresholds.extend(threshold);
        }
        self.comparisons.push((node, coding, threshold));
        column
    }

    fn membership(
        &mut self,
        feature: Feature,
        items: impl IntoIterator<Item = i32>,
        if_missing: bool,
    ) -> Result<(u32, u32)> {
        let known = items.into_iter().filter(|&item| item >= 0 && feature.known(item) == item);
        let (items, offset) = (known.chain(if_missing.then_some(MISSING)), self.trees.answers.len());
        if feature.bank == Bank::Categories
            && feature.categories <= MAX_CODED_CATEGORIES
            && offset < MAX_ANSWERS
        {
            self.trees.answers.resize(offset + feature.code_count(), 0);
            items.for_each(|item| self.trees.answers[offset + (item + 1) as usize] = 1);
            return Ok((self.coding(feature, 1, || Coding::Category(feature)).1, offset as u32));
        }
        let condition = self.trees.membership_count as u32;
        self.trees.membership_count += 1;
        for item in items {
            self.count_parts(1)?;
            self.members.entry(feature).or_default().entry(item).or_default().push(condition);
        }
        Ok((MEMBERSHIP, condition))
    }

    fn projection(
        &mut self,
        Oblique { columns, weights, threshold, if_missing }: Oblique,
    ) -> Result<(u32, u32)> {
        if weights.len() != columns.len() || ![0, columns.len()].contains(&if_missing.len()) {
            return Err(bad_model!(
                "an oblique condition has {} columns, but not as many weights",
                columns.len()
            ));
        }
        self.count_parts(columns.len())?;
        let first = self.trees.terms.len();
        for (position, (number, weight)) in zip(columns, weights).enumerate() {
            let (feature, column) = self.input(number)?;
            if feature.bank != Bank::Numbers {
                return Err(bad_model!("an oblique condition reads column {number}, which holds no numbers"));
            }
            let stand_in = if_missing.get(position).copied().unwrap_or(column.numerical.mean as f32);
            let value = *self.projected.entry((feature, stand_in.to_bits())).or_insert_with(|| {
                self.trees.projected.push((feature, stand_in));
                self.trees.projected.len() as u32 - 1
            });
            self.trees.terms.push((value, weight));
        }
        self.trees.projections.push(Projection { terms: first..self.trees.terms.len(), threshold });
        Ok((OBLIQUE, self.trees.projections.len() as u32 - 1))
    }

    pub fn finish(self, tree_count: u64) -> Result<Trees> {
        let Self { mut trees, pending, comparisons, members, .. } = self;
        if !pending.is_empty() || trees.all.len() as u64 != tree_count {
            return Err(bad_model!("its nodes do not make {tree_count} whole trees"));
        }
        let mut most = 0;
        for coding in &mut trees.codings {
            if let Coding::Rank { thresholds, .. } = coding {
                thresholds.sort_unstable_by(f32::total_cmp);
                thresholds.dedup();
                thresholds.shrink_to_fit();
                most = most.max(thresholds.len());
            }
        }
        // A code runs up to one more than the number of thresholds.
        let first_yes = trees.answers.len() + most + 1;
        trees.answers.resize(first_yes, 0);
        trees.answers.resize(first_yes + most + 1, 1);
        for (node, coding, threshold) in comparisons {
            if let Coding::Rank { thresholds, .. } = &trees.codings[coding] {
                let below = threshold
                    .map_or(thresholds.len(), |own| thresholds.partition_point(|&other| other < own));
                trees.nodes[node].offset = (first_yes - below - 1) as u32;
            }
        }
        trees.members =
            members.into_iter().map(|(feature, conditions)| Members { feature, conditions }).collect();
        trees.first_yes = first_yes as u32;
        trees.sweep = Sweep::new(&trees);
        Ok(trees)
    }
}
