//! `Switch` and `Merge` outside frames. First every item learns under which predicates it runs; then items that
//! share their outermost predicate are gathered into `If`s.

use std::rc::Rc;
use std::sync::Arc;

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};
use tensorkiln_tensor::{DType, Tensor};

use super::{Control, End, Item, Pool, Primitive, Routine, Slot, Source, definitions, sorted};

type Guards = Rc<[(Slot, bool)]>;

/// Items with one outermost predicate, or none, and one number of changes of it on the way to the routine's end.
type Group = (Option<Slot>, usize);

impl Pool {
    /// Sets each item's guards. A `Merge` becomes two items that set the same slots, one on each side.
    pub(super) fn replace_switches(
        &mut self,
        items: Vec<Item>,
        results: &[Slot],
        max_guards: usize,
    ) -> Option<Vec<Item>> {
        // `None` for an edge that is never alive.
        let mut guards: FxHashMap<End, Option<Guards>> = FxHashMap::default();
        // Users of a `Switch` take its input directly, so that no `If` is needed to pass a value through.
        let mut bypasses: FxHashMap<Slot, (Slot, usize)> = FxHashMap::default();
        // What identities stand for, so that one predicate has one name.
        let mut originals: FxHashMap<Slot, Slot> = FxHashMap::default();
        let mut replaced = Vec::with_capacity(items.len());
        for mut item in items {
            let used = item
                .uses()
                .map(|end| guards.get(&end).cloned().unwrap_or(Some(Guards::default())))
                .collect_vec();
            for slot in &mut item.step.inputs {
                if let Some(&(source, switch)) = bypasses.get(slot) {
                    *slot = source;
                    item.step.after.push(switch);
                }
            }
            let (primitive, inputs) = (item.primitive(), item.step.inputs.clone());
            let own = match primitive {
                Some(Primitive::Merge) => merged_guards(&used[..inputs.len()])?,
                Some(Primitive::ControlTrigger) => Some(Guards::default()),
                _ if used.contains(&None) => None,
                _ => {
                    let deepest =
                        used.iter().flatten().max_by_key(|guards| guards.len()).cloned().unwrap_or_default();
                    Some(used.iter().flatten().all(|guards| deepest.starts_with(guards)).then_some(deepest)?)
                }
            };
            guards.extend(item.defines().map(|end| (end, own.clone())));
            let Some(own) = own else { continue };
            let original = |slot| originals.get(&slot).copied().unwrap_or(slot);
            match primitive {
                Some(Primitive::Merge) => {
                    for (index, (&input, side)) in inputs.iter().zip(&used).enumerate() {
                        let Some(side) = side else { continue };
                        self.slots
                            .push((DType::I32.into(), Source::Literal(Tensor::scalar(index as i32).into())));
                        let forward = item.forwarding(&[input, self.slots.len() - 1], &item.outputs);
                        replaced.push(Item { guards: side.to_vec(), ..forward });
                    }
                    continue;
                }
                Some(Primitive::Switch) => {
                    (own.len() < max_guards).then_some(())?;
                    let predicate = original(inputs[1]);
                    for (&output, side) in item.outputs.iter().zip([false, true]) {
                        let narrowed = match own.iter().find(|guard| guard.0 == predicate) {
                            Some(&(_, known)) => (known == side).then(|| own.clone()),
                            None => Some(own.iter().copied().chain([(predicate, side)]).collect()),
                        };
                        guards.insert(End::Data(output), narrowed);
                        bypasses.insert(output, (inputs[0], item.stands_for[0]));
                    }
                    item = item.replaced_by("NoOp", &inputs, &[]);
                }
                Some(Primitive::LoopCond | Primitive::ControlTrigger) => {
                    item = item.forwarding(&inputs, &item.outputs)
                }
                None if item.step.only_forwards() => {
                    let pairs =
                        item.outputs.iter().copied().zip(inputs.into_iter().map(original)).collect_vec();
                    originals.extend(pairs);
                }
                _ => {}
            }
            replaced.push(Item { guards: own.to_vec(), ..item });
        }
        let is_always_set =
            |&slot: &Slot| guards.get(&End::Data(slot)).is_none_or(|guards| guards.as_deref() == Some(&[]));
        results.iter().all(is_always_set).then_some(replaced)
    }

    /// The routine of items whose first `depth` guards are known to hold.
    pub(super) fn nest(
        &mut self,
        items: Vec<Item>,
        arguments: &[Vec<Slot>],
        results: &[Slot],
        depth: usize,
    ) -> Option<Routine> {
        if items.iter().all(|item| item.guards.len() == depth) {
            return self.assemble(items, arguments, results);
        }
        let groups = groups(&items, depth);
        let definitions = definitions(&items);
        let mut exported: FxHashSet<End> = results.iter().copied().map(End::Data).collect();
        for (item, group) in items.iter().zip(&groups) {
            exported.extend(
                item.uses().filter(|end| definitions.get(end).is_some_and(|&from| groups[from] != *group)),
            );
        }
        let mut gathered: Vec<(Option<Slot>, Vec<Item>)> = Vec::new();
        let mut positions = FxHashMap::default();
        for (item, group) in items.into_iter().zip(groups) {
            let position = if group.0.is_some() {
                *positions.entry(group).or_insert(gathered.len())
            } else {
                gathered.len()
            };
            gathered.resize_with(gathered.len().max(position + 1), || (group.0, Vec::new()));
            gathered[position].1.push(item);
        }
        let items = gathered.into_iter().map(|(predicate, mut members)| match predicate {
            Some(predicate) => self.branch(predicate, members, &exported, depth),
            None => members.pop().map(|item| Item { guards: Vec::new(), ..item }),
        });
        let items = sorted(items.collect::<Option<_>>()?)?;
        self.assemble(items, arguments, results)
    }

    fn branch(
        &mut self,
        predicate: Slot,
        members: Vec<Item>,
        exported: &FxHashSet<End>,
        depth: usize,
    ) -> Option<Item> {
        let defined: FxHashSet<End> = members.iter().flat_map(Item::defines).collect();
        let outputs = members.iter().flat_map(|item| item.outputs.iter().copied());
        let outputs = outputs.filter(|&slot| exported.contains(&End::Data(slot))).unique().collect_vec();
        let like = members[0].step.node.clone();
        let mut item = Item::new(&like, "If", &[predicate], &outputs);
        item.stands_for =
            members.iter().flat_map(|member| member.stands_for.iter().copied()).unique().collect();
        for member in &members {
            let inner_predicates = member.guards[depth + 1..].iter().map(|&(predicate, _)| predicate);
            let used = member.step.inputs.iter().copied().chain(inner_predicates);
            item.step
                .inputs
                .extend(used.filter(|&slot| !self.is_constant(slot) && !defined.contains(&End::Data(slot))));
            item.step.after.extend(
                member.step.after.iter().copied().filter(|&step| !defined.contains(&End::Control(step))),
            );
        }
        let arguments = item.step.inputs.drain(1..).unique().map(|slot| vec![slot]).collect_vec();
        item.step.inputs.extend(arguments.concat());
        let (then, otherwise): (Vec<_>, Vec<_>) =
            members.into_iter().partition(|member| member.guards[depth].1);
        let mut side = |mut members: Vec<Item>| {
            // What only the other side computes is used by nothing that runs after this one.
            let set: FxHashSet<Slot> =
                members.iter().flat_map(|member| member.outputs.iter().copied()).collect();
            let absent = |&slot: &Slot| Item {
                guards: vec![(predicate, true); depth + 1],
                ..Item::new(&like, "OptionalNone", &[], &[slot])
            };
            members.extend(outputs.iter().filter(|slot| !set.contains(slot)).map(absent));
            self.nest(members, &arguments, &outputs, depth + 1).map(Arc::new)
        };
        item.step.control = Some(Box::new(Control::If { then: side(then)?, otherwise: side(otherwise)? }));
        Some(item)
    }
}

/// The guards of a `Merge` with such inputs, unless they are not the two sides of one predicate.
fn merged_guards(inputs: &[Option<Guards>]) -> Option<Option<Guards>> {
    match inputs.iter().flatten().collect_vec()[..] {
        [] => Some(None),
        [only] => Some(Some(only.clone())),
        [a, b] => {
            let (((p, side), outer), ((q, other_side), other_outer)) = (a.split_last()?, b.split_last()?);
            (p == q && side != other_side && outer == other_outer).then(|| Some(outer.into()))
        }
        _ => None,
    }
}

/// Puts each item as late as it can go, so that it shares an `If` with its users. No cycle joins the groups.
fn groups(items: &[Item], depth: usize) -> Vec<Group> {
    // The earliest group that uses each edge, and whether another is as early.
    let mut wanted: FxHashMap<End, (Group, bool)> = FxHashMap::default();
    let mut groups = Vec::with_capacity(items.len());
    for item in items.iter().rev() {
        let predicate = item.guards.get(depth).map(|&(predicate, _)| predicate);
        let users = item.defines().filter_map(|end| wanted.get(&end));
        let changes = users
            .map(|&((other, changes), is_tied)| changes + usize::from(is_tied || other != predicate))
            .max();
        let group = (predicate, changes.unwrap_or(0));
        for end in item.uses() {
            let (earliest, is_tied) = wanted.entry(end).or_insert((group, false));
            if group.1 > earliest.1 {
                (*earliest, *is_tied) = (group, false);
            }
            *is_tied |= group.1 == earliest.1 && group != *earliest;
        }
        groups.push(group);
    }
    groups.reverse();
    groups
}
