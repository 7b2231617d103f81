//! Joins neighbouring loops over the same elements into one with several stores, so that what they share is computed
//! once and stays in registers.
//!
//! Each round of Threefry feeds both of its words, so each is a stored value with a loop of its own. Joined, they are
//! one loop that stores only the last two.

use std::borrow::Cow;

use rustc_hash::FxHashMap;

use crate::buffers::{Buffers, Home, Uses};
use crate::view::View;
use crate::{Access, Action, Buffer, Expr, LoopKernel, Node, Step, Stop};

/// Beyond these, the code would outgrow its cache, and the streams what the processor fetches ahead.
const MAX_NODES: usize = 400;
const MAX_LOADS: usize = 12;

/// Each is compared with all the others.
const MAX_MEMBERS: usize = 64;

pub(crate) fn join_loops(steps: &mut Vec<Step>, buffers: &Buffers, lanes: usize) {
    Joiner { buffers, uses: Uses::of(steps, buffers), lanes }.block(steps);
}

struct Joiner<'a> {
    buffers: &'a Buffers,
    uses: Uses,
    lanes: usize,
}

/// The elements that an access visits, whatever the name of its buffer: a storage, a byte there, a view and a size.
type Elements = (Buffer, isize, View, usize);

type Member<'a> = Cow<'a, LoopKernel>;

impl Joiner<'_> {
    fn block(&self, steps: &mut Vec<Step>) {
        for step in steps.iter_mut() {
            step.action.blocks_mut().into_iter().for_each(|block| self.block(block));
            if let Action::Bands(bands) = &mut step.action {
                let mut rest = &bands.kernels[..];
                let mut joined = Vec::new();
                while !rest.is_empty() {
                    let (count, kernel) = self.longest_joint(&mut rest.iter());
                    joined.push(kernel);
                    rest = &rest[count..];
                }
                bands.kernels = joined;
            }
        }
        let mut rest = std::mem::take(steps).into_iter();
        while let Some(first) = rest.as_slice().first() {
            if !matches!(first.action, Action::Loop(_)) {
                steps.extend(rest.next());
                continue;
            }
            let kernels = rest.as_slice().iter();
            let mut kernels =
                kernels.map_while(|step| if let Action::Loop(it) = &step.action { Some(it) } else { None });
            let (count, kernel) = self.longest_joint(&mut kernels);
            let members: Vec<Step> = rest.by_ref().take(count).collect();
            let stop = if members.iter().all(|step| step.stop == Stop::Anywhere) {
                Stop::Anywhere
            } else {
                members[0].stop.at_most_before()
            };
            let origins = members.into_iter().flat_map(|step| step.origins).collect();
            steps.push(Step { action: Action::Loop(kernel), origins, stop });
        }
    }

    /// Joins as many of the first kernels as it can, and says how many that were.
    fn longest_joint(&self, kernels: &mut dyn Iterator<Item = &LoopKernel>) -> (usize, LoopKernel) {
        let mut members = vec![Cow::Borrowed(kernels.next().expect("there is a kernel"))];
        let mut joint = None;
        for next in kernels.take(MAX_MEMBERS - 1) {
            let Some(next) = self.aligned(&members, next).filter(|next| self.may_join(&members, next)) else {
                break;
            };
            let joint = joint.get_or_insert_with(|| Joint::default().with(self, &members[0]));
            if joint.body.len() + next.body.len() > MAX_NODES || joint.loads.len() > MAX_LOADS {
                break;
            }
            *joint = std::mem::take(joint).with(self, &next);
            members.push(next);
        }
        (
            members.len(),
            joint
                .filter(|_| members.len() > 1)
                .map_or_else(|| LoopKernel::clone(&members[0]), |it| it.finish(self, &members)),
        )
    }

    fn elements(&self, access: &Access) -> Elements {
        let ((storage, start), size) = (self.buffers.resolve(access.buffer), access.dtype.size());
        (
            storage,
            start as isize + access.view.offset * size as isize,
            View { offset: 0, ..access.view.clone() },
            size,
        )
    }

    /// The kernel with the members' loops, if it would run as fast in them.
    fn aligned<'k>(&self, members: &[Member], next: &'k LoopKernel) -> Option<Member<'k>> {
        let first = &members[0];
        if first.reduction.or(next.reduction).is_some() || first.has_wide_type() != next.has_wide_type() {
            return None;
        }
        if first.extents == next.extents {
            return (first.vector_level(self.lanes) == next.vector_level(self.lanes))
                .then_some(Cow::Borrowed(next));
        }
        // A kernel that broadcasts nothing has had its loops merged into one. What members have is not loaded again.
        let is_at_hand = |load: &Access| {
            let mut accesses = members.iter().flat_map(|member| member.accesses());
            accesses.any(|access| self.buffers.storage(access.buffer) == self.buffers.storage(load.buffer))
        };
        (next.extents[..] == [first.iterations()] && next.loads.iter().all(is_at_hand)).then(|| {
            let mut nested = next.clone();
            first.extents[1..].iter().rev().for_each(|&inner| nested.split(0, inner));
            Cow::Owned(nested)
        })
    }

    fn may_join(&self, members: &[Member], next: &LoopKernel) -> bool {
        let (first, mut shares) = (&members[0], false);
        let mut is_safe = |earlier: &Access, stored_earlier: bool, later: &Access, stores: bool| {
            if self.buffers.storage(earlier.buffer) != self.buffers.storage(later.buffer) {
                return true;
            }
            let is_same = self.elements(earlier) == self.elements(later) && earlier.dtype == later.dtype;
            shares |= is_same && first.footprint(later) == first.iterations();
            // The stores to one buffer are the parts of a concatenation, which lie apart.
            is_same
                || !(stored_earlier || stores)
                || stored_earlier && stores && earlier.buffer == later.buffer
        };
        fn marked(kernel: &LoopKernel) -> impl Iterator<Item = (&Access, bool)> {
            kernel.loads.iter().map(|load| (load, false)).chain([(&kernel.store, true)])
        }
        members
            .iter()
            .flat_map(|member| marked(member))
            .all(|a| marked(next).all(|b| is_safe(a.0, a.1, b.0, b.1)))
            && shares
    }
}

#[derive(Default)]
struct Joint {
    loads: Vec<Access>,
    body: Vec<Node>,
    numbers: FxHashMap<Node, usize>,
    /// The node that has each access's element now.
    known: FxHashMap<Elements, usize>,
    stores: Vec<(Access, usize)>,
}

impl Joint {
    fn with(mut self, joiner: &Joiner, kernel: &LoopKernel) -> Self {
        let mut renumbered = Vec::with_capacity(kernel.body.len());
        for Node { expr, dtype } in &kernel.body {
            renumbered.push(match expr {
                Expr::Load(load) => self.load(joiner.elements(&kernel.loads[*load]), &kernel.loads[*load]),
                Expr::Constant(_) => self.push(Node { expr: expr.clone(), dtype: *dtype }),
                Expr::Apply(op, operands) => {
                    let expr = Expr::Apply(
                        op.clone(),
                        operands.iter().map(|&operand| renumbered[operand]).collect(),
                    );
                    self.push(Node { expr, dtype: *dtype })
                }
            });
        }
        let (elements, result) = (joiner.elements(&kernel.store), renumbered[renumbered.len() - 1]);
        self.stores.retain(|(earlier, _)| joiner.elements(earlier) != elements);
        self.stores.push((kernel.store.clone(), result));
        self.known.insert(elements, result);
        self
    }

    fn load(&mut self, elements: Elements, access: &Access) -> usize {
        if let Some(&node) = self.known.get(&elements).filter(|&&node| self.body[node].dtype == access.dtype)
        {
            return node;
        }
        self.loads.push(access.clone());
        let node = self.push(Node { expr: Expr::Load(self.loads.len() - 1), dtype: access.dtype });
        self.known.insert(elements, node);
        node
    }

    fn push(&mut self, node: Node) -> usize {
        *self.numbers.entry(node).or_insert_with_key(|node| {
            self.body.push(node.clone());
            self.body.len() - 1
        })
    }

    /// A temporary that only the members use, and that none of them loads any more, is not stored.
    fn finish(mut self, joiner: &Joiner, members: &[Member]) -> LoopKernel {
        let storage_of = |access: &Access| joiner.buffers.storage(access.buffer);
        let is_needed = |store: &Access| {
            let is_there = |access: &&Access| storage_of(access) == storage_of(store);
            !matches!(joiner.buffers.home(storage_of(store)), Home::Temporary | Home::Scratch(_))
                || members.iter().flat_map(|member| member.accesses()).filter(is_there).count()
                    < joiner.uses.count(storage_of(store))
                || self.loads.iter().any(|load| is_there(&load))
        };
        let (store, result) = self.stores.pop().expect("a member has a store");
        self.stores.retain(|(store, _)| is_needed(store));
        // The last node is the result, even if another member computed it first.
        self.body.extend((result + 1 < self.body.len()).then(|| self.body[result].clone()));
        LoopKernel {
            extents: members[0].extents.clone(),
            loads: self.loads,
            body: self.body,
            store,
            also_stored: self.stores,
            reduction: None,
        }
    }
}
