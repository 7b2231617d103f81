//! What a caller asks of a graph.

use itertools::Itertools;
use tensorkiln_bridge::{Routine, Routines};
use tensorkiln_error::Result;
use tensorkiln_graph::{Body, DataType, Invocation, NodeId, Port};
use tensorkiln_limits::Budget;

#[derive(Clone, PartialEq)]
pub(crate) enum Request {
    Subgraph { feeds: Vec<Port>, fetches: Vec<Port>, targets: Vec<NodeId> },
    Function(FunctionCall),
}

/// A call of one of the library's functions.
#[derive(Clone, PartialEq)]
pub struct FunctionCall {
    pub invocation: Invocation,
    /// The name and the type of each tensor that the caller gives.
    pub inputs: Vec<(String, DataType)>,
    /// The name of each result that is wanted, and its position among the function's.
    pub outputs: Vec<(String, usize)>,
}

impl Request {
    pub fn routine(&self, routines: &Routines, budget: &Budget) -> Result<Routine> {
        match self {
            Self::Subgraph { feeds, fetches, targets } => routines.subgraph(feeds, fetches, targets, budget),
            Self::Function(call) => call.routine(routines, budget),
        }
    }

    /// Those of the routine's arguments, and of its results.
    pub fn names(&self, body: &Body) -> [Vec<String>; 2] {
        match self {
            Self::Subgraph { feeds, fetches, .. } => {
                [feeds, fetches].map(|ports| ports.iter().map(|&port| body.name_of(port)).collect())
            }
            Self::Function(FunctionCall { inputs, outputs, .. }) => [
                inputs.iter().map(|it| it.0.clone()).collect(),
                outputs.iter().map(|it| it.0.clone()).collect(),
            ],
        }
    }
}

impl FunctionCall {
    pub(crate) fn routine(&self, routines: &Routines, budget: &Budget) -> Result<Routine> {
        let fed = self.inputs.iter().map(|&(_, dtype)| dtype).collect_vec();
        let wanted = self.outputs.iter().map(|&(_, position)| position).collect_vec();
        routines.invocation(&self.invocation, &fed, &wanted, budget)
    }
}
