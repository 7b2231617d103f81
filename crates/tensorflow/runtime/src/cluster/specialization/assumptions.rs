//! What a specialisation assumes, in words.

use std::iter::zip;

use tensorkiln_bridge::Guard;
use tensorkiln_value::Value;

use super::{Specialization, is_as_assumed};
use crate::cluster::Cluster;
use crate::frame::Frame;
use crate::plan::Plan;

const SHOWN_ELEMENTS: usize = 8;

impl Specialization {
    pub fn assumed_inputs(&self) -> Vec<String> {
        let shape = |guard: &Guard| match guard {
            Guard::Shape(shape) => Some(shape.to_string()),
            Guard::Equal(tensor) | Guard::Fixed(tensor) => {
                Some(format!("{} = {}", tensor.shape(), tensor.summary(SHOWN_ELEMENTS)))
            }
            Guard::Any | Guard::Variable(_) | Guard::List(_) => None,
        };
        self.lowered.guards.iter().filter_map(shape).collect()
    }

    /// Why it does not fit the values in the frame.
    pub fn misfit(&self, cluster: &Cluster, plan: &Plan, frame: &Frame) -> String {
        let lowered = &self.lowered;
        for (guard, &(slot, place)) in zip(&lowered.guards, &cluster.inputs) {
            let given = frame.get(place);
            if given.passes(guard) {
                continue;
            }
            let mut steps = cluster.steps.iter().map(|&step| &plan.routine.steps[step]);
            let user = steps.find(|step| step.inputs.contains(&slot)).expect("an input has a user");
            return format!("an input of {} {}", *user.node, change(guard, &given.value));
        }
        if let Some(variable) = lowered.baked.iter().find(|variable| !variable.is_constant()) {
            return format!("variable {:?} was a constant, and has been written", variable.name);
        }
        match lowered
            .variables
            .iter()
            .find(|used| used.variable.try_lock().is_some_and(|it| !is_as_assumed(used, &it)))
        {
            Some(used) => format!("variable {:?} has another shape", used.variable.name),
            None => "another thread changed a variable".to_owned(),
        }
    }
}

fn change(guard: &Guard, given: &Value) -> String {
    match (guard, given) {
        (Guard::Fixed(old), Value::Tensor(new)) if old == new => "is no longer a constant".to_owned(),
        (Guard::Equal(_) | Guard::Shape(_), _) if guard.admits(given, false) => {
            "is now a constant".to_owned()
        }
        (Guard::Equal(old) | Guard::Fixed(old), Value::Tensor(new)) if old.shape() == new.shape() => {
            let [old, new] = [old, new].map(|tensor| tensor.summary(SHOWN_ELEMENTS));
            format!("was {old} and is now {new}, and the code depends on its value")
        }
        (Guard::Equal(old) | Guard::Fixed(old), _) => format!("was {} and is now {given}", old.shape()),
        (Guard::Shape(old), _) => format!("was {old} and is now {given}"),
        (Guard::List(old), _) => format!("was a list of {} and is now a {given}", old.len),
        (Guard::Variable(_) | Guard::Any, _) => "is another variable".to_owned(),
    }
}
