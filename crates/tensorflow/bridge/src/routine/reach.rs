//! What a step touches outside itself, through all its loops and branches: devices and channels.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};

use rustc_hash::FxHashMap;
use tensorkiln_device::{ChannelEnd, DeviceName, Side};

use super::{Routine, Source, Step, StepId};
use crate::channel_end;

#[derive(Clone, Default)]
pub struct Reach {
    pub devices: BTreeSet<DeviceName>,
    pub channels: BTreeSet<ChannelEnd>,
}

impl Reach {
    pub fn receives(&self) -> bool {
        self.channels.iter().any(|end| end.side == Side::Receive)
    }

    fn add(&mut self, step: &Step) {
        self.devices.extend(step.device.clone());
        self.channels.extend(channel_end(&step.node));
        for nested in step.control.iter().flat_map(|control| control.routines()) {
            self.devices.extend(nested.reach().devices.iter().cloned());
            self.channels.extend(nested.reach().channels.iter().cloned());
        }
    }
}

impl Step {
    pub fn reach(&self) -> Reach {
        let mut reach = Reach::default();
        reach.add(self);
        reach
    }
}

impl Routine {
    pub fn reach(&self) -> &Reach {
        self.reach.get_or_init(|| {
            let mut reach = Reach::default();
            self.steps.iter().for_each(|step| reach.add(step));
            reach
        })
    }

    /// Steps run one after another, so a receive that came too early would wait for a send of its own call. This
    /// puts each receive as late as it can go, and fixes the order of each device's channel steps by control edges.
    pub(super) fn with_receives_last(mut self) -> Self {
        if self.reach().channels.is_empty() {
            return self;
        }
        let reaches: Vec<_> = self.steps.iter().map(Step::reach).collect();
        let order = self.receives_last(&reaches);
        let mut renumbered = vec![0; order.len()];
        order.iter().enumerate().for_each(|(new, &old)| renumbered[old] = new);
        self.steps = order.iter().map(|&old| self.steps[old].clone()).collect();
        let mut latest = FxHashMap::default();
        for (id, step) in self.steps.iter_mut().enumerate() {
            step.after.iter_mut().for_each(|earlier| *earlier = renumbered[*earlier]);
            step.outputs.clone().for_each(|slot| self.slots[slot].1 = Source::Step(id));
            if !reaches[order[id]].channels.is_empty() {
                step.after.extend(latest.insert(step.device.clone(), id));
            }
        }
        self.control_results.iter_mut().flatten().for_each(|step| *step = renumbered[*step]);
        self
    }

    /// A topological order that prefers steps that receive nothing, then those whose senders have all run.
    fn receives_last(&self, reaches: &[Reach]) -> Vec<StepId> {
        let ends = |id: StepId, side| {
            reaches[id].channels.iter().filter(move |end| end.side == side).map(|end| &*end.name)
        };
        let mut missing = vec![0usize; self.steps.len()];
        let mut followers = vec![Vec::new(); self.steps.len()];
        let (mut senders, mut receivers) =
            (FxHashMap::<_, usize>::default(), FxHashMap::<_, Vec<_>>::default());
        for (id, missing) in missing.iter_mut().enumerate() {
            *missing = self.predecessors(id).inspect(|&earlier| followers[earlier].push(id)).count();
            ends(id, Side::Send).for_each(|name| *senders.entry(name).or_default() += 1);
            ends(id, Side::Receive).for_each(|name| receivers.entry(name).or_default().push(id));
        }
        let entry = |id: StepId, senders: &FxHashMap<&str, usize>| {
            let awaits_sender =
                ends(id, Side::Receive).any(|name| senders.get(name).is_some_and(|&left| left > 0));
            Reverse((awaits_sender, reaches[id].receives(), id))
        };
        let mut ready: BinaryHeap<_> =
            (0..missing.len()).filter(|&id| missing[id] == 0).map(|id| entry(id, &senders)).collect();
        let (mut order, mut is_placed) = (Vec::new(), vec![false; missing.len()]);
        while let Some(Reverse((.., id))) = ready.pop() {
            if std::mem::replace(&mut is_placed[id], true) {
                continue;
            }
            order.push(id);
            let mut affected = std::mem::take(&mut followers[id]);
            affected.iter().for_each(|&follower| missing[follower] -= 1);
            for name in ends(id, Side::Send) {
                if *senders.entry(name).and_modify(|left| *left -= 1).or_default() == 0 {
                    affected.extend(receivers.remove(name).unwrap_or_default());
                }
            }
            ready.extend(affected.into_iter().filter(|&id| missing[id] == 0).map(|id| entry(id, &senders)));
        }
        order
    }
}
