//! Variables. Resource handles and TF1 references work alike, and an op's reference output is its first input
//! unless the lowering sets it: one function serves `ApplyAdam` and `ResourceApplyAdam`.

use std::sync::Arc;

use tensorkiln_error::{Result, ensure};
use tensorkiln_graph::PartialShape;
use tensorkiln_hlo::Value;
use tensorkiln_tensor::Tensor;
use tensorkiln_value::{ResourceName, Variable};

use super::Lowering;
use crate::Attempt;

impl Lowering<'_> {
    /// The current value of the variable that an input refers to.
    pub fn read_variable(&mut self, name: &str) -> Result<Value> {
        let variable = self.symbol(name)?.variable()?;
        for attr in ["dtype", "T"] {
            let Ok(expected) = self.attr(attr) else { continue };
            let (name, actual) = (&variable.name, variable.dtype);
            ensure!(actual == expected, "variable {name:?} holds {actual}, not {expected}");
        }
        self.read(variable)
    }

    pub fn assign_variable(&mut self, name: &str, value: Value) -> Attempt {
        Ok(self.assign(self.symbol(name)?.variable()?, value)?)
    }

    pub fn read(&mut self, variable: &Arc<Variable>) -> Result<Value> {
        self.tracer.read(self.ir, variable)
    }

    pub fn assign(&mut self, variable: &Arc<Variable>, value: Value) -> Result<()> {
        let (name, expected, given) = (&variable.name, variable.dtype, self.dtype(value));
        ensure!(expected == given.into(), "variable {name:?} holds {expected}, and cannot be given {given}");
        self.tracer.assign(self.ir, variable, value)
    }

    /// A hidden variable of this node, which lasts as long as the model: a random generator's counter, say.
    pub fn node_state(&mut self, initial: impl FnOnce() -> Result<Tensor>) -> Result<Arc<Variable>> {
        self.tracer.routines.resources.get_or_create(ResourceName::private(self.node), || {
            let initial = initial()?;
            let variable =
                Variable::new(self.node.name.clone(), initial.dtype().into(), PartialShape::UNKNOWN);
            *variable.lock().value_mut() = Some(initial.into());
            variable.lock().make_parameter();
            Ok(variable)
        })
    }
}
