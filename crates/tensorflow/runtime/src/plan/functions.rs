//! The functions that host ops call, as a dataset does for each element.

use std::iter::zip;
use std::sync::Arc;

use itertools::Itertools;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use tensorkiln_error::{Result, bad_model, ensure};
use tensorkiln_graph::FuncRef;
use tensorkiln_host::Functions;
use tensorkiln_value::Value;

use super::Run;
use super::control::LazyPlan;
use crate::frame::Cell;

/// Such a function may run a host op that calls it again, which inlining cannot see.
const MAX_DEPTH: usize = 8;

/// Each is planned once, and keeps its compiled code.
#[derive(Default)]
pub(crate) struct FunctionPlans(Mutex<FxHashMap<FuncRef, Arc<LazyPlan>>>);

impl Functions for Run<'_> {
    fn call(&self, function: &FuncRef, arguments: Vec<Value>) -> Result<Vec<Value>> {
        if self.depth == MAX_DEPTH {
            return Err(bad_model!("the functions of datasets are nested more than {MAX_DEPTH} deep"));
        }
        let plans = &self.shared.function_plans.0;
        let known = plans.lock().get(function).cloned();
        let plan = match known {
            Some(plan) => plan,
            None => {
                let routine = self.shared.routines.function(function, self.context.budget)?;
                plans
                    .lock()
                    .entry(function.clone())
                    .or_insert_with(|| Arc::new(LazyPlan::new(&routine, true)))
                    .clone()
            }
        };
        let expected = &plan.routine.slots[..plan.routine.argument_count];
        ensure!(
            expected.len() == arguments.len()
                && zip(expected, &arguments).all(|(slot, it)| slot.0 == it.data_type()),
            "function {:?} takes ({}), not ({})",
            function.name,
            expected.iter().map(|slot| slot.0).format(", "),
            arguments.iter().format(", ")
        );
        let results =
            plan.call(arguments.into_iter().map(Cell::from), Run { depth: self.depth + 1, ..*self })?;
        Ok(results.into_iter().map(|cell| cell.value).collect())
    }
}
