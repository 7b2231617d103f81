//! The passes that every back end wants. Each takes time linear in the program's size, keeps parameters, results and
//! effects in their order, and works in nested regions too.

mod control;
mod dead_code;
mod flip_products;
mod fold;
mod range;
mod rewriter;
mod rules;

use tensorkiln_error::Result;

use crate::{Computation, Context, verify};
use dead_code::remove_dead_code;
use rewriter::Rewriter;

/// What one sweep learns inside a region only reaches the code around it in the next one.
const SWEEPS_WITH_REGIONS: usize = 3;

/// A rewrite of a whole computation, which is right by itself.
#[derive(Clone, Copy)]
pub struct Pass {
    pub name: &'static str,
    pub run: fn(Computation) -> Result<Computation>,
}

impl Pass {
    pub const DEAD_CODE: Self = Self { name: "dead-code", run: |it| Ok(remove_dead_code(it)) };
    pub const FLIP_PRODUCTS: Self = Self { name: "flip-products", run: flip_products::flip_products };
    pub const SIMPLIFY: Self = Self { name: "simplify", run: |it| simplify(&it) };

    pub const ALL: &[Self] = &[Self::DEAD_CODE, Self::FLIP_PRODUCTS, Self::SIMPLIFY];

    fn apply(&self, computation: Computation, context: &Context) -> Result<Computation> {
        let computation = (self.run)(computation)?;
        context.end_stage(self.name, &computation)?;
        Ok(computation)
    }
}

/// Runs all the passes.
pub fn optimize(computation: Computation, context: &Context) -> Result<Computation> {
    let run = |passes: [Pass; 2], computation| {
        passes.iter().try_fold(computation, |it, pass| pass.apply(it, context))
    };
    // Products are flipped before simplifying moves their transposes away.
    let mut computation = run([Pass::DEAD_CODE, Pass::FLIP_PRODUCTS], computation)?;
    for _ in 0..SWEEPS_WITH_REGIONS {
        let has_regions =
            computation.instructions().iter().any(|instruction| instruction.op.regions().next().is_some());
        computation = run([Pass::SIMPLIFY, Pass::DEAD_CODE], computation)?;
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
fn simplify(computation: &Computation) -> Result<Computation> {
    let mut rewriter = Rewriter::default();
    let shapes = computation.shapes(computation.parameters());
    let parameters: Vec<_> = shapes.into_iter().map(|shape| rewriter.parameter(shape, None)).collect();
    let results = rewriter.inline(computation, &parameters)?;
    Ok(rewriter.finish(&results))
}
