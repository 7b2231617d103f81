//! Frames. A loop variable goes `Enter`, `Merge`, `Switch`, and then `Exit` or, through the body, `NextIteration`.

use std::sync::Arc;

use itertools::Itertools;
use rustc_hash::FxHashMap;
use tensorkiln_graph::Effect;

use super::{Control, End, Item, Pool, Primitive, Slot, definitions, sorted};

/// An item inside a frame, and whether it is not also inside a nested one.
type Member = (Item, bool);

impl Pool {
    /// Replaces each outermost frame with a `While`.
    pub(super) fn collapse_frames(&mut self, items: Vec<Item>, depth: usize) -> Option<Vec<Item>> {
        // The outermost frame that an edge is in, and how deep.
        let mut locations: FxHashMap<End, (usize, usize)> = FxHashMap::default();
        let mut numbers: FxHashMap<Vec<u8>, usize> = FxHashMap::default();
        let mut frames: Vec<(Vec<Item>, Vec<Member>)> = Vec::new();
        let mut outside = Vec::new();
        for item in items {
            let located = item.uses().filter_map(|end| locations.get(&end).copied());
            let (mut frame, nesting) = located.dedup().at_most_one().ok()?.unwrap_or_default();
            let primitive = item.primitive();
            if (primitive, nesting) == (Some(Primitive::Enter), 0) {
                frame = *numbers
                    .entry(item.step.node.attr::<&[u8]>("frame_name").ok()?.to_vec())
                    .or_insert(frames.len());
                frames.resize_with(numbers.len(), Default::default);
            }
            let leaves_at = match primitive {
                Some(Primitive::Enter) => nesting + 1,
                Some(Primitive::Exit) => nesting.checked_sub(1)?,
                Some(Primitive::NextIteration) if nesting == 0 => return None,
                _ => nesting,
            };
            locations.extend(
                item.defines().map(|end| (end, if leaves_at == 0 { (0, 0) } else { (frame, leaves_at) })),
            );
            match (nesting, leaves_at) {
                (0, 0) => outside.push(item),
                (0, _) => frames[frame].0.push(item),
                _ => frames[frame].1.push((item, nesting == 1)),
            }
        }
        if frames.is_empty() {
            return Some(outside);
        }
        for (enters, members) in frames {
            outside.extend(self.while_loop(&enters, members, depth)?);
        }
        sorted(outside)
    }

    /// The loop, and an item in the place of each `Exit`.
    fn while_loop(&mut self, enters: &[Item], members: Vec<Member>, depth: usize) -> Option<Vec<Item>> {
        let own = |primitive| {
            members.iter().filter(move |(item, is_own)| *is_own && item.primitive() == Some(primitive))
        };
        let predicate = own(Primitive::LoopCond).exactly_one().ok()?.0.outputs[0];
        let is_invariant = |enter: &Item| enter.step.node.attr("is_constant") == Ok(true);
        // One argument for each `Enter`, standing for every slot that holds its value.
        let mut arguments = enters.iter().map(|enter| enter.outputs.clone()).collect_vec();
        let mut next =
            enters.iter().map(|enter| is_invariant(enter).then_some(enter.outputs[0])).collect_vec();
        let entered: FxHashMap<_, _> =
            enters.iter().enumerate().map(|(number, enter)| (enter.outputs[0], number)).collect();
        let returning: rustc_hash::FxHashSet<_> =
            own(Primitive::NextIteration).map(|(item, _)| item.outputs[0]).collect();
        let (mut merged, mut leaving) = (FxHashMap::default(), FxHashMap::default());
        let mut while_loop = Item::new(&own(Primitive::LoopCond).next()?.0.step.node, "While", &[], &[]);
        let (mut inner, mut exits) = (Vec::new(), Vec::new());
        for (item, is_own) in members {
            let inputs = &item.step.inputs[..];
            match item.primitive().filter(|_| is_own) {
                Some(Primitive::Merge) if inputs.iter().any(|slot| returning.contains(slot)) => {
                    let (&[a, b], []) = (inputs, &item.step.after[..]) else { return None };
                    let (first, again) = if returning.contains(&b) { (a, b) } else { (b, a) };
                    let number = *entered.get(&first)?;
                    next[number].replace(again).is_none().then_some(())?;
                    // From here on the `Enter` may not be used: it has a value in the first iteration alone.
                    arguments[number] = vec![item.outputs[0]];
                    merged.insert(item.outputs[0], number);
                }
                Some(Primitive::Switch) if inputs[1] == predicate => {
                    let number = *merged.get(&inputs[0]).filter(|_| item.step.after.is_empty())?;
                    leaving.insert(item.outputs[0], number);
                    arguments[number].push(item.outputs[1]);
                }
                Some(Primitive::Exit) => {
                    exits.push(item.forwarding(&arguments[*leaving.get(&inputs[0])?][..1], &item.outputs))
                }
                Some(Primitive::NextIteration | Primitive::LoopCond) => {
                    inner.push(item.forwarding(inputs, &item.outputs))
                }
                _ => inner.push(item),
            }
        }
        let next: Vec<Slot> = next.into_iter().collect::<Option<_>>()?;
        let (condition, body) = divide(inner, predicate)?;
        let before_switch = arguments.iter().map(|slots| slots[..1].to_vec()).collect_vec();
        let condition = Arc::new(self.routine(condition, &before_switch, &[predicate], depth + 1)?);
        let body = Arc::new(self.routine(body, &arguments, &next, depth + 1)?);
        while_loop.step.control = Some(Box::new(Control::While { condition, body }));
        while_loop.step.inputs = enters.iter().map(|enter| enter.step.inputs[0]).collect();
        while_loop.step.after = enters.iter().flat_map(|enter| enter.step.after.iter().copied()).collect();
        while_loop.outputs = before_switch.concat();
        exits.insert(0, while_loop);
        Some(exits)
    }
}

/// The items of the condition and of the body. What both need is done twice, so it must have no effect, and may read
/// state only if the condition writes none in between.
fn divide(items: Vec<Item>, predicate: Slot) -> Option<(Vec<Item>, Vec<Item>)> {
    let definitions = definitions(&items);
    let needed_by = |mut pending: Vec<usize>| {
        let mut needed = vec![false; items.len()];
        while let Some(position) = pending.pop() {
            if !std::mem::replace(&mut needed[position], true) {
                pending.extend(items[position].uses().filter_map(|end| definitions.get(&end)));
            }
        }
        needed
    };
    let in_condition = needed_by(vec![*definitions.get(&End::Data(predicate))?]);
    let in_body = needed_by((0..items.len()).filter(|&position| !in_condition[position]).collect());
    let most = |chosen: &dyn Fn(usize) -> bool| {
        let positions = (0..items.len()).filter(|&position| chosen(position));
        positions.map(|position| items[position].step.node.effect()).max().unwrap_or(Effect::Pure)
    };
    match most(&|position| in_condition[position] && in_body[position]) {
        Effect::Pure => {}
        Effect::Reads if most(&|position| in_condition[position]) < Effect::Writes => {}
        Effect::Reads | Effect::Local | Effect::Draws | Effect::Writes => return None,
    }
    let select = |chosen: Vec<bool>| {
        items.iter().zip(chosen).filter(|(_, chosen)| *chosen).map(|(item, _)| item.clone()).collect()
    };
    Some((select(in_condition), select(in_body)))
}
