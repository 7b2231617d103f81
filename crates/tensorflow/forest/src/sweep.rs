//! A faster way through small trees for many examples: every node is tried for all of them, a byte for each, in
//! loops that become vector instructions.
//!
//! An example's byte is the number of the first leaf that it can still reach. Nodes come depth first, so the examples
//! at a node are just those whose byte is the node's first leaf. Those that answer "yes" skip the leaves under "no".

use std::iter::zip;
use std::ops::Range;

use rustc_hash::FxHashMap;
use tensorkiln_error::Result;
use tensorkiln_host::kit::repeated;
use tensorkiln_limits::Budget;

use crate::trees::{Coding, Node, Tree, Trees};

/// Beyond about this size, trying all nodes takes longer than following one path.
const MAX_LEAVES: u32 = 128;
/// A plane's length is a multiple of this, so that no loop has a scalar end.
pub const STRIDE: usize = 32;
/// The thresholds that one plane can tell apart.
const WINDOW: u32 = 255;

/// A byte for each example, made from one column of codes.
enum Plane {
    /// How far the rank is above a base, within 0 and 255.
    Window { column: usize, base: u32 },
    /// For each category, the answers to eight conditions.
    Answers { column: usize, table: Vec<u8> },
}

/// The answer is "yes" if the bits of the plane's byte that are in the mask make more than the threshold.
struct Test {
    plane: u32,
    mask: u8,
    threshold: u8,
    first_leaf: u8,
    leaves_under_no: u8,
}

#[derive(Default)]
pub struct Sweep {
    planes: Vec<Plane>,
    tests: Vec<Test>,
    /// For each tree, its tests, unless it is large or has a condition without codes.
    trees: Vec<Option<Range<usize>>>,
}

impl Sweep {
    pub fn new(trees: &Trees) -> Self {
        let mut category_counts = vec![None];
        for coding in &trees.codings {
            match coding {
                Coding::Rank { .. } => category_counts.extend([None; 2]),
                Coding::Category(feature) => category_counts.push(Some(feature.code_count())),
            }
        }
        let (windows, open) = Default::default();
        let mut maker = Maker { trees, category_counts, windows, open, sweep: Self::default() };
        trees.all.iter().for_each(|tree| maker.add_tree(tree));
        maker.sweep
    }

    /// From the codes of a block of examples, in groups. The result has a run of `len` bytes for each plane.
    pub fn planes<const N: usize>(
        &self,
        codes: &[[u32; N]],
        column_count: usize,
        len: usize,
        budget: &Budget,
    ) -> Result<Vec<u8>> {
        let mut all = repeated(0, &[self.planes.len(), len], budget)?;
        for (plane, bytes) in zip(&self.planes, all.chunks_exact_mut(len)) {
            for (bytes, group) in zip(bytes.as_chunks_mut::<N>().0, codes.chunks_exact(column_count)) {
                match plane {
                    &Plane::Window { column, base } => zip(bytes, &group[column])
                        .for_each(|(byte, code)| *byte = code.saturating_sub(base).min(WINDOW) as u8),
                    Plane::Answers { column, table } => {
                        zip(bytes, &group[*column]).for_each(|(byte, &code)| *byte = table[code as usize]);
                    }
                }
            }
        }
        Ok(all)
    }

    /// Finds which of a tree's leaves each example reaches, and says whether the tree is one that can be swept.
    pub fn run(&self, tree: usize, planes: &[u8], leaves: &mut [u8]) -> bool {
        let Some(tests) = self.trees[tree].clone() else { return false };
        leaves.fill(0);
        for &Test { plane, mask, threshold, first_leaf, leaves_under_no } in &self.tests[tests] {
            let plane = &planes[plane as usize * leaves.len()..];
            for (leaf, &byte) in zip(&mut *leaves, plane) {
                let moves = (*leaf == first_leaf) & (byte & mask > threshold);
                *leaf += if moves { leaves_under_no } else { 0 };
            }
        }
        true
    }
}

struct Maker<'a> {
    trees: &'a Trees,
    /// For each column of categories, how many codes it has.
    category_counts: Vec<Option<usize>>,
    /// The plane for a column of ranks and a base.
    windows: FxHashMap<(usize, u32), u32>,
    /// For a column of categories, the plane that has bits to spare, and the next of those.
    open: FxHashMap<usize, (u32, u8)>,
    sweep: Sweep,
}

impl Maker<'_> {
    fn add_tree(&mut self, tree: &Tree) {
        let first = self.sweep.tests.len();
        let tests = (tree.is_coded && tree.leaf_count <= MAX_LEAVES).then(|| {
            self.add_branch(tree.root, 0);
            first..self.sweep.tests.len()
        });
        self.sweep.trees.push(tests);
    }

    /// Gives the number of its leaves.
    fn add_branch(&mut self, at: u32, first_leaf: u8) -> u8 {
        let (node, position) = (self.trees.nodes[at as usize], self.sweep.tests.len());
        if node.children == at {
            return 1;
        }
        let (plane, mask, threshold) = self.condition(node);
        self.sweep.tests.push(Test { plane, mask, threshold, first_leaf, leaves_under_no: 0 });
        let under_no = self.add_branch(node.children, first_leaf);
        self.sweep.tests[position].leaves_under_no = under_no;
        under_no + self.add_branch(node.children + 1, first_leaf + under_no)
    }

    /// A plane, a mask and a threshold.
    fn condition(&mut self, node: Node) -> (u32, u8, u8) {
        let (column, planes) = (node.column as usize, &mut self.sweep.planes);
        let mut add = |plane| {
            planes.push(plane);
            planes.len() as u32 - 1
        };
        let Some(count) = self.category_counts[column] else {
            let highest_no = self.trees.first_yes - node.offset - 1;
            let base = highest_no - highest_no % WINDOW;
            let plane =
                self.windows.entry((column, base)).or_insert_with(|| add(Plane::Window { column, base }));
            return (*plane, u8::MAX, (highest_no - base) as u8);
        };
        let fresh = || (add(Plane::Answers { column, table: vec![0; count] }), 0);
        let (plane, bit) = self.open.remove(&column).unwrap_or_else(fresh);
        if let Plane::Answers { table, .. } = &mut planes[plane as usize] {
            zip(table, &self.trees.answers[node.offset as usize..])
                .for_each(|(bits, answer)| *bits |= answer << bit);
        }
        self.open.extend((bit < 7).then_some((column, (plane, bit + 1))));
        (plane, 1 << bit, 0)
    }
}
