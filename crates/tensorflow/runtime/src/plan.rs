//! How a routine runs: a list of clusters, and of the steps that run outside compiled code.

mod control;
mod dataflow;
pub(crate) mod functions;
pub(crate) mod overview;
mod partition;
mod placement;
mod single;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::Mutex;
pub(crate) use partition::{Marks, partition};
use placement::Partitions;
use rustc_hash::{FxHashMap, FxHashSet};
use single::Single;
use tensorkiln_bridge::{Routine, Slot};
use tensorkiln_device::Device;
use tensorkiln_error::Result;
use tensorkiln_hlo::Context;
use tensorkiln_limits::Budget;

use crate::cluster::Cluster;
use crate::frame::{Cell, Constant, Frame, Operand, Place};
use crate::session::Shared;

pub(crate) struct Plan {
    pub routine: Arc<Routine>,
    /// Whether one call may run the plan many times, with other shapes each time.
    pub is_in_loop: bool,
    actions: Vec<Action>,
    results: Vec<Operand>,
    /// It grows when a cluster is cut.
    places: Mutex<FxHashMap<Slot, Place>>,
    place_count: AtomicUsize,
}

pub(crate) enum Action {
    Cluster(Box<Cluster>),
    Single(Single),
    Partitions(Box<Partitions>),
}

/// What one call carries along.
#[derive(Clone, Copy)]
pub(crate) struct Run<'a> {
    pub shared: &'a Shared,
    pub context: &'a Context<'a>,
    pub device: &'a Arc<dyn Device>,
    /// Whether a cut is an error.
    pub is_strict: bool,
    /// How many host ops are waiting for the function that this is.
    pub depth: usize,
}

impl Plan {
    fn new(shared: &Shared, routine: Arc<Routine>, is_in_loop: bool) -> Self {
        let mut plan = Self::empty(routine, is_in_loop);
        let mut needed = FxHashSet::default();
        plan.results = plan.operands(&plan.routine.results, &mut needed);
        let steps: Vec<_> = (0..plan.routine.steps.len()).collect();
        plan.actions = partition(shared, &plan, &steps, &Marks::default(), needed);
        plan
    }

    fn empty(routine: Arc<Routine>, is_in_loop: bool) -> Self {
        Self {
            places: Mutex::new((0..routine.argument_count).map(|slot| (slot, slot)).collect()),
            place_count: AtomicUsize::new(routine.argument_count),
            routine,
            is_in_loop,
            actions: Vec::new(),
            results: Vec::new(),
        }
    }

    /// An empty frame, to which the caller pushes the arguments.
    pub fn frame(&self) -> Frame {
        Frame::with_capacity(self.place_count.load(Ordering::Relaxed))
    }

    pub fn run(&self, frame: &mut Frame, run: Run) -> Result<()> {
        self.run_actions(&self.actions, frame, run)
    }

    pub fn run_actions(&self, actions: &[Action], frame: &mut Frame, run: Run) -> Result<()> {
        actions.iter().try_for_each(|action| {
            run.context.poll()?;
            match action {
                Action::Cluster(cluster) => cluster.run(self, frame, run),
                Action::Single(single) => single.run(self, frame, run),
                Action::Partitions(partitions) => partitions.run(self, frame, run),
            }
        })
    }

    /// After a run. Those that are on a device stay there.
    pub fn results(&self, frame: &mut Frame, budget: &Budget) -> impl Iterator<Item = Result<Cell>> {
        self.results.iter().map(|result| frame.fetch_in_place(result, budget))
    }

    pub fn place(&self, slot: Slot) -> Place {
        *self.places.lock().entry(slot).or_insert_with(|| self.place_count.fetch_add(1, Ordering::Relaxed))
    }

    /// How to read `slots`, given those that are `needed` afterwards. They are then needed too.
    fn operands(&self, slots: &[Slot], needed: &mut FxHashSet<Slot>) -> Vec<Operand> {
        let operand = |&slot: &Slot| match Constant::of(&self.routine.slots[slot].1) {
            Some(constant) => Operand::Constant(constant),
            _ if needed.insert(slot) => Operand::Last(self.place(slot)),
            _ => Operand::Shared(self.place(slot)),
        };
        let mut operands: Vec<_> = slots.iter().rev().map(operand).collect();
        operands.reverse();
        operands
    }
}
