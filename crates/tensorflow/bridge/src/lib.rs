//! From TensorFlow's ops to the IR. Internal to Tensorkiln.
//!
//! A graph's needed nodes become a [`Routine`], with function calls inlined. The runtime picks clusters of its
//! steps, and each is lowered for the shapes of one call. An op's lowering is one function over a [`Lowering`] and
//! one row in its family's module under `ops`.
#![forbid(unsafe_code)]

mod formula;
mod lowering;
mod ops;
mod registry;
mod routine;
mod stop;
mod trace;

pub use lowering::{Lowering, normalize_axis};
pub use ops::{channel_end, received_form};
pub use registry::{Registry, Rule};
pub use routine::{Control, NodeRef, Primitive, Reach, Routine, Routines, Site, Slot, Source, Step, StepId};
pub use stop::{Attempt, Obstacle, Stop, decline, decline_unless};
pub use trace::lowered::{Argument, Array, Export, Guard, Lowered, VariableUse, Write};
pub use trace::{Blending, Input, Outcome, StepCost, Symbol, lower_cluster};
