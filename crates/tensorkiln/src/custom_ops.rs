//! Ops that the user brings.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use itertools::Itertools;
use tensorkiln_error::{Result, ensure};
use tensorkiln_graph::DataType;
use tensorkiln_runtime::{HostOps, host_ops};

use crate::Tensor;

type Function = Arc<dyn Fn(&[Tensor]) -> Result<Vec<Tensor>> + Send + Sync>;

#[derive(Clone, Default)]
pub(crate) struct CustomOps(pub BTreeMap<String, Function>);

impl CustomOps {
    /// The standard host ops and these.
    pub fn registry(&self) -> Arc<HostOps> {
        let mut registry = host_ops().clone();
        for (op, function) in self.0.clone().into_iter().filter(|(op, _)| !host_ops().contains(op)) {
            Arc::make_mut(&mut registry).add(&op, move |cx| {
                // The function may keep its inputs beyond the call.
                let inputs =
                    cx.all_values().iter().map(|value| value.as_tensor()?.clone().detached().map(Tensor));
                let outputs = function(&inputs.collect::<Result<Vec<_>>>()?)?;
                let given = outputs.iter().map(|output| DataType::from(output.0.dtype())).collect_vec();
                let declared = cx.node.output_types()?;
                ensure!(
                    given == declared,
                    "the op's function returned [{}], but its definition declares [{}]",
                    given.iter().format(", "),
                    declared.iter().format(", ")
                );
                cx.set_all(outputs.into_iter().map(|output| output.0))
            });
        }
        registry
    }
}

impl fmt::Debug for CustomOps {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_set().entries(self.0.keys()).finish()
    }
}
