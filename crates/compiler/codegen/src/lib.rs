//! Turns an optimised computation into a [`Schedule`]: fused kernels in order, over planned memory. Internal to
//! Tensorkiln, and shared by its back ends.
//!
//! | Stage | Module |
//! |---|---|
//! | Rewrite ops into the forms that kernels take | `legalize` |
//! | Compute once what depends only on weights | `precompute`, `narrow_weights` |
//! | Choose the values that are stored; all others are recomputed where they are used | `fusion` |
//! | Make the steps that compute each stored value | `tasks`, `kernel_builder`, `view` |
//! | Let results, loop state and updated variables share memory | `placement`, `updates` |
//! | Run chains of row-wise kernels a band of rows at a time | `bands` |
//! | Do the same for chains of products, with windows that slide | `pipelines` |
//! | Find where a call may be stopped without leaving a variable half written | `stops` |
//! | Check that every access stays inside its buffer | `bounds` |
//! | Group small steps, with their loops and branches, into small programs | `small_programs` |
//! | Join neighbouring loops that share their work | `joints` |
//! | Take bands of independent rows through all the trips of a loop | `sinking` |
//! | Give every temporary an offset in one arena | `arena` |
#![forbid(unsafe_code)]

mod arena;
mod bands;
mod bounds;
mod buffers;
mod describe;
mod fusion;
mod hoisting;
mod integer_range;
mod joints;
mod kernel;
mod kernel_builder;
mod legalize;
mod narrow_weights;
mod pipelines;
mod placement;
mod precompute;
mod schedule;
mod sinking;
mod small_programs;
mod stops;
mod target;
mod tasks;
mod updates;
mod view;
mod walk;

pub use buffers::{Array, Buffer, Location};
pub use kernel::{Access, Body, Expr, LoopKernel, Node};
pub use legalize::{Rule, legalize};
pub use pipelines::Course;
pub use precompute::Precomputed;
pub use schedule::*;
pub use target::{ConvShape, ConvTraits, Target, Tuning};
pub use walk::{Walk, by_block, part, parts};

use std::iter::zip;

use rustc_hash::FxHashSet;
use tensorkiln_error::Result;
use tensorkiln_hlo::{Context, Program};
use tensorkiln_tensor::Shape;

use buffers::{Buffers, Home};
use placement::{Destination, Placer};

/// Schedules a program that has been optimised.
pub fn schedule(program: &Program, target: &dyn Target, context: &Context) -> Result<Schedule> {
    let (mut precomputed, tuning) = (Vec::new(), target.tuning());
    let computation = legalize(&program.computation, target.rules(), target, context)?;
    context.end_stage("legalize", &computation)?;
    let computation = precompute::precompute(computation, target, context, &mut precomputed)?;
    context.end_stage("precompute", &computation)?;
    let (parameters, outputs) = (computation.shapes(computation.parameters()), program.outputs());

    let mut buffers = Buffers::default();
    let mut arrays = |shapes: &[Shape], home: fn(usize) -> Home| -> Vec<Array> {
        shapes.iter().enumerate().map(|(index, shape)| buffers.array(shape, home(index))).collect()
    };
    let (arguments, mut fresh) =
        (arrays(&parameters, Home::Argument), arrays(&outputs, Home::Output).into_iter());
    let destination = |(&result, reused): (_, Option<usize>)| match reused {
        None => Destination::Plain(fresh.next().expect("it has an output")),
        Some(argument) => {
            let number = updates::assignments(&computation, result).next().map(|(variable, _)| variable);
            Destination::Variable(arguments[argument].clone(), number)
        }
    };
    let destinations: Vec<_> =
        zip(computation.results(), program.reused_arguments()).map(destination).collect();

    let mut placer = Placer { buffers: &mut buffers, target, unassigned: FxHashSet::default() };
    let mut steps = placer.block(&computation, &arguments, &destinations)?;
    let unassigned = placer.unassigned;
    hoisting::hoist_small_loops(&mut steps, &buffers);
    let scratch_bytes = bands::form_bands(&mut steps, &mut buffers, tuning);
    if tuning.window_bytes > 0 {
        pipelines::form_pipelines(&mut steps, &mut buffers, target);
    }
    if !program.aliases.is_empty() {
        stops::mark_stops(&mut steps, &buffers, &unassigned);
    }
    bounds::verify(&steps, &buffers)?;
    if tuning.generates_code {
        small_programs::form_small_programs(&mut steps, &buffers);
        joints::join_loops(&mut steps, &buffers, tuning.lanes);
        sinking::sink_loops(&mut steps, &buffers, tuning);
    }
    let (locations, temporaries, arena_bytes) = arena::plan(&steps, &buffers, tuning.unshared_bytes);
    Ok(Schedule {
        steps,
        parameters,
        outputs,
        buffers,
        locations,
        temporaries,
        arena_bytes,
        scratch_bytes,
        precomputed,
    })
}
