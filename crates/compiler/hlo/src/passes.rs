//! The passes that every back end wants. Each takes time linear in the program's size, keeps parameters, results and
//! effects in their order, and works in nested regions too.

mod control;
mod dead_code;
mod fold;
mod range;
mod rewriter;
mod rules;

use tensorkiln_error::Result;

pub use dead_code::remove_dead_code;

use crate::{Computation, Context, verify};
use rewriter::Rewriter;

/// What one sweep learns inside a region only reaches the code around it in the next one.
const SWEEPS_WITH_REGIONS: usize = 3;

/// Runs all the passes.
pub fn optimize(computation: Computation, context: &Context) -> Result<Computation> {
    let mut computation = remove_dead_code(computation);
    context.end_stage("dead-code", &computation)?;
    for _ in 0..SWEEPS_WITH_REGIONS {
        let has_regions =
            computation.instructions().iter().any(|instruction| instruction.op.regions().next().is_some());
        computation = simplify(&computation)?;
        context.end_stage("simplify", &computation)?;
        computation = remove_dead_code(computation);
        context.end_stage("dead-code", &computation)?;
        if cfg!(debug_assertions) {
            verify(&computation)?;
        }
        if !has_regions {
            break;
        }
    }
    Ok(computation)
}

/// One sweep that applies the rules, folds constants and merges equal instructions. It leaves dead code behind.
pub fn simplify(computation: &Computation) -> Result<Computation> {
    let mut rewriter = Rewriter::default();
    let shapes = computation.shapes(computation.parameters());
    let parameters: Vec<_> = shapes.into_iter().map(|shape| rewriter.parameter(shape, None)).collect();
    let results = rewriter.inline(computation, &parameters)?;
    Ok(rewriter.finish(&results))
}
