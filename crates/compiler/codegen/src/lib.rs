//! Turns an optimised computation into a [`Schedule`]: fused kernels in order, over planned memory. Internal to
//! Tensorkiln, and shared by its back ends.
//!
//! | Stage | Module |
//! |---|---|
//! | Rewrite ops into the forms that kernels take | `legalize` |
//! | Compute once what depends only on weights | `precompute` |
//! | Choose the values that are stored; all others are recomputed where they are used | `fusion` |
//! | Make the steps that compute each stored value | `tasks`, `kernel_builder`, `view` |
//! | Let results, loop state and updated variables share memory | `placement`, `updates` |
//! | Run chains of row-wise kernels a band of rows at a time | `bands` |
//! | Do the same for chains of products, with windows that slide | `pipelines` |
//! | Check that every access stays inside its buffer | `bounds` |
//! | Give every temporary an offset in one arena | `arena` |
#![forbid(unsafe_code)]

mod arena;
mod bands;
mod bounds;
mod buffers;
mod describe;
mod fusion;
mod kernel;
mod kernel_builder;
mod legalize;
mod pipelines;
mod placement;
mod precompute;
mod schedule;
mod tasks;
mod updates;
mod view;
mod walk;

pub use buffers::{Array, Buffer, Location};
pub use kernel::{Access, Body, Expr, LoopKernel, Node};
pub use pipelines::Course;
pub use precompute::Precomputed;
pub use schedule::*;
pub use walk::{Walk, by_block, part, parts};

use std::iter::zip;
use std::sync::Arc;

use tensorkiln_error::Result;
use tensorkiln_hlo::{Computation, Convolution};
use tensorkiln_tensor::Shape;

use buffers::{Buffers, Home};
use placement::{Destination, Placer};

/// What scheduling needs to know of a back end.
pub trait Target {
    /// Elements that the innermost loop of a kernel handles at once.
    fn lanes(&self) -> usize;

    /// Whether lanes stay idle where the innermost axis is short, so that it pays to rearrange such work.
    fn needs_long_rows(&self) -> bool {
        false
    }

    /// How many bytes the rows of one band may take together.
    fn band_bytes(&self) -> usize;

    /// Whether kernels of up to so many iterations should run as bands, if they divide into this many slabs.
    fn forms_bands(&self, _slabs: usize, _iterations: usize) -> bool {
        true
    }

    /// Whether it multiplies 16-bit floats as they are, summing in `f32`. Such products are left as plain ops.
    fn multiplies_narrow_floats(&self) -> bool {
        false
    }

    /// Temporaries below this size share no memory, so that steps which are independent can run at once.
    fn unshared_bytes(&self) -> usize {
        0
    }

    /// How many bytes the windows of one pipeline should take together. With 0 there are no pipelines.
    fn window_bytes(&self) -> usize;

    fn threads(&self) -> usize;

    /// Runs a recipe. While its answer is held, an equal recipe should get the same one.
    fn precompute(&self, recipe: Computation) -> Result<Arc<Precomputed>>;

    /// Whether the kernel for this convolution can compute any range of output rows on its own.
    fn convolves_by_rows(&self, conv: &Conv) -> bool;

    /// Whether the kernel for this convolution pads its input itself. If not, it gets a padded copy.
    fn pads_conv(&self, conv: &Convolution, input: &Shape, filter: &Shape, is_filter_fixed: bool) -> bool;
}

/// Schedules a computation whose last results are the new values of the parameters in `updated`.
pub fn schedule(computation: &Computation, updated: &[usize], target: &dyn Target) -> Result<Schedule> {
    let mut precomputed = Vec::new();
    let computation = legalize::legalize(computation, target)?;
    computation.dump("legalize");
    let computation = precompute::precompute(computation, target, &mut precomputed)?;
    computation.dump("precompute");
    let parameters = computation.shapes(computation.parameters());
    let outputs = computation.shapes(&computation.results()[..computation.results().len() - updated.len()]);

    let mut buffers = Buffers::default();
    let mut arrays = |shapes: &[Shape], home: fn(usize) -> Home| -> Vec<Array> {
        shapes.iter().enumerate().map(|(index, shape)| buffers.array(shape, home(index))).collect()
    };
    let (arguments, results) = (arrays(&parameters, Home::Argument), arrays(&outputs, Home::Output));
    let destinations = results.into_iter().map(Destination::Plain);
    let variables = zip(updated, &computation.results()[outputs.len()..]).map(|(&index, &last_value)| {
        let number = updates::assignments(&computation, last_value).next().map(|(variable, _)| variable);
        Destination::Variable(arguments[index].clone(), number)
    });
    let destinations: Vec<_> = destinations.chain(variables).collect();

    let mut steps =
        Placer { buffers: &mut buffers, target }.block(&computation, &arguments, &destinations)?;
    let scratch_bytes = bands::form_bands(&mut steps, &mut buffers, target);
    if target.window_bytes() > 0 {
        pipelines::form_pipelines(&mut steps, &mut buffers, target);
    }
    bounds::verify(&steps, &buffers)?;
    let (locations, temporaries, arena_bytes) = arena::plan(&steps, &buffers, target.unshared_bytes());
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
