//! A double-array trie of a model's pieces, built when the model is loaded.

use itertools::Itertools;
use tensorkiln_error::{Result, ensure, invalid};
use tensorkiln_limits::Budget;

const NONE: u32 = u32::MAX;

/// A node's child for a byte is at `children + byte`, if the slot there names the node as its parent.
#[derive(Clone, Copy)]
struct Slot {
    parent: u32,
    children: u32,
    value: u32,
}

const FREE: Slot = Slot { parent: NONE, children: 0, value: NONE };

pub struct Trie(Vec<Slot>);

/// Where some bytes lead.
#[derive(Clone, Copy)]
pub struct Node(u32);

impl Trie {
    pub const ROOT: Node = Node(0);

    pub fn new(mut entries: Vec<(&[u8], u32)>, budget: &Budget) -> Result<Self> {
        entries.sort_unstable();
        if let Some(((key, _), _)) = entries.iter().tuple_windows().find(|(a, b)| a.0 == b.0) {
            return Err(invalid!("it has the piece {:?} twice", String::from_utf8_lossy(key)));
        }
        // Children lie beyond the first 256 slots, so that any byte can lead to any of them.
        let mut slots = vec![FREE; 256];
        // Searches for room never go back. Only children are many, and fill the gaps that the others leave.
        let (mut next_for_one, mut next_for_several) = (256, 256);
        let (mut pending, mut groups) = (vec![(0, 0, &entries[..])], Vec::new());
        while let Some((node, depth, mut below)) = pending.pop() {
            if let Some(((_, value), longer)) = below.split_first().filter(|((key, _), _)| key.len() == depth)
            {
                (slots[node].value, below) = (*value, longer);
            }
            groups.clear();
            let alike = below.chunk_by(|a, b| a.0[depth] == b.0[depth]);
            groups.extend(alike.map(|group| (usize::from(group[0].0[depth]), group)));
            let (Some(&(lowest, _)), Some(&(highest, _))) = (groups.first(), groups.last()) else { continue };
            let next = if groups.len() == 1 { &mut next_for_one } else { &mut next_for_several };
            let is_taken = |slot: usize| slots.get(slot).is_some_and(|slot| slot.parent != NONE);
            while groups.iter().any(|&(byte, _)| is_taken(*next - lowest + byte)) {
                *next += 1;
            }
            let children = *next - lowest;
            ensure!(children + highest < NONE as usize, "its pieces are too many");
            budget.admit(children * size_of::<Slot>())?;
            slots.resize(slots.len().max(children + highest + 1), FREE);
            slots[node].children = children as u32;
            for &(byte, group) in &groups {
                slots[children + byte].parent = node as u32;
                pending.push((children + byte, depth + 1, group));
            }
        }
        Ok(Self(slots))
    }

    #[inline]
    fn step(&self, Node(from): Node, byte: u8) -> Option<Node> {
        let to = self.0[from as usize].children as usize + usize::from(byte);
        (self.0.get(to)?.parent == from).then_some(Node(to as u32))
    }

    #[inline]
    pub fn walk(&self, from: Node, bytes: &[u8]) -> Option<Node> {
        bytes.iter().try_fold(from, |node, &byte| self.step(node, byte))
    }

    #[inline]
    pub fn value(&self, Node(node): Node) -> Option<u32> {
        Some(self.0[node as usize].value).filter(|&value| value != NONE)
    }

    pub fn get(&self, key: &[u8]) -> Option<u32> {
        self.value(self.walk(Self::ROOT, key)?)
    }

    /// Visits the length and the value of each key that the text starts with, from the shortest.
    #[inline]
    pub fn prefixes(&self, text: &[u8], mut visit: impl FnMut(usize, u32)) {
        let (mut node, mut children) = (0, self.0[0].children);
        for (position, &byte) in text.iter().enumerate() {
            let next = children as usize + usize::from(byte);
            let Some(slot) = self.0.get(next).filter(|slot| slot.parent == node) else { return };
            (node, children) = (next as u32, slot.children);
            if slot.value != NONE {
                visit(position + 1, slot.value);
            }
        }
    }
}
