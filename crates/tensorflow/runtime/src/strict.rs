//! Strict compilation: a call is one computation, or an error that says why not.

use std::fmt::Display;

use itertools::Itertools;
use rustc_hash::FxHashSet;
use tensorkiln_bridge::{Control, Routine};
use tensorkiln_error::{Error, Result, unsupported};
use tensorkiln_graph::Node;

const SHOWN: usize = 40;

/// Finds what can be seen without shapes. Whether a branch counts is known only when it is lowered.
pub(crate) fn check(routine: &Routine) -> Result<()> {
    let mut reasons = Vec::new();
    let devices = &routine.reach().devices;
    if devices.len() > 1 {
        reasons.push(format!("it is placed on {} devices: {}", devices.len(), devices.iter().format(", ")));
    }
    let (mut pending, mut seen) = (vec![routine], FxHashSet::default());
    while let Some(routine) = pending.pop() {
        for step in &routine.steps {
            if step.rule.is_none() {
                reasons.push(reason(&step.node, "it has no compiled form"));
            }
            if let Some(control @ (Control::While { .. } | Control::For { .. })) = step.control.as_deref() {
                let nested = control.routines().into_iter().map(|nested| &**nested);
                pending.extend(nested.filter(|&nested| seen.insert(std::ptr::from_ref(nested))));
            }
        }
    }
    if reasons.is_empty() { Ok(()) } else { Err(refusal(&reasons)) }
}

pub(crate) fn reason(node: &Node, why: impl Display) -> String {
    format!("{node}: {why}")
}

pub(crate) fn refusal(reasons: &[String]) -> Error {
    let more = (reasons.len() > SHOWN).then(|| format!("and {} more", reasons.len() - SHOWN));
    let lines = reasons.iter().take(SHOWN).chain(&more).format("\n  ");
    unsupported!("in strict mode the call must compile as one computation, which this prevents:\n  {lines}")
}
