//! Reading and assigning a variable from outside the graph.

use tensorkiln_error::Result;
use tensorkiln_graph::Node;
use tensorkiln_limits::Budget;
use tensorkiln_tensor::Tensor;
use tensorkiln_value::Variable;

use crate::Session;

impl Session {
    /// `node` is the one that names the variable.
    pub fn read_variable(&self, node: &Node, budget: &Budget) -> Result<Tensor> {
        let variable = Variable::of(node, &self.shared.host.resources)?;
        let value =
            variable.lock_within(budget)?.value().ok_or_else(|| variable.uninitialized())?.to_host()?;
        value.load().map(|()| value)
    }

    pub fn assign_variable(&self, node: &Node, value: Tensor, budget: &Budget) -> Result<()> {
        let (variable, value) = (Variable::of(node, &self.shared.host.resources)?, value.detached()?);
        *variable.lock_within(budget)?.value_mut() = Some(value.into());
        Ok(())
    }
}
