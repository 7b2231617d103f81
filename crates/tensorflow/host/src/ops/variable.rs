//! Making and destroying variables. Reads and writes are compiled.

use std::sync::Arc;

use tensorkiln_error::{Result, ensure};
use tensorkiln_value::{Resource, Variable};

use crate::{Call, Registry};

pub(crate) fn register(ops: &mut Registry) {
    for op in ["VarHandleOp", "Variable", "VariableV2"] {
        ops.add(op, |cx| cx.output(Resource::new(Variable::of(cx.node, &cx.host.resources)?)));
    }
    ops.add("TemporaryVariable", temporary_variable);
    ops.add("DestroyTemporaryVariable", |cx| cx.output(cx.resource::<Variable>("ref", "variable")?.read()?));
    ops.add("DestroyResourceOp", destroy_resource);
}

fn temporary_variable(cx: &mut Call) -> Result<()> {
    let variable = Variable::new(cx.node.name.clone(), cx.attr("dtype")?, cx.attr("shape")?);
    variable.lock().make_parameter();
    cx.output(Resource::new(Arc::new(variable)))
}

/// Other resources are freed with their last handle.
fn destroy_resource(cx: &mut Call) -> Result<()> {
    let Some(variable) = cx.value("resource")?.as_resource::<Variable>() else { return Ok(()) };
    let existed = variable.lock().value_mut().take().is_some();
    ensure!(existed || cx.attr("ignore_lookup_error")?, "variable {:?} does not exist", variable.name);
    Ok(())
}
