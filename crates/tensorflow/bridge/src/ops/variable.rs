//! Reading and assigning variables.

use tensorkiln_error::{Result, ensure};
use tensorkiln_hlo::{BinaryOp, Piece};
use tensorkiln_tensor::Tensor;

use crate::{Attempt, Lowering, Registry};

pub(crate) fn register(ops: &mut Registry) {
    ops.add("ReadVariableOp", read);
    ops.add("_ReadVariablesOp", read_many);
    ops.add("AssignVariableOp", |cx| assign(cx, "resource"));
    ops.add("Assign", assign_reference);
    ops.add("AssignAddVariableOp", |cx| update(cx, "resource", BinaryOp::Add));
    ops.add("AssignSubVariableOp", |cx| update(cx, "resource", BinaryOp::Sub));
    ops.add("AssignAdd", |cx| update(cx, "ref", BinaryOp::Add));
    ops.add("AssignSub", |cx| update(cx, "ref", BinaryOp::Sub));
    ops.add("VarIsInitializedOp", |cx| is_initialized(cx, "resource"));
    ops.add("IsVariableInitialized", |cx| is_initialized(cx, "ref"));
    ops.add("VariableShape", shape);
    ops.add("ResourceCountUpTo", |cx| count_up_to(cx, "resource"));
    ops.add("CountUpTo", |cx| count_up_to(cx, "ref"));
    ops.add("DisableCopyOnRead", |_| Ok(()));
}

fn read(cx: &mut Lowering) -> Attempt {
    let value = cx.read_variable("resource")?;
    cx.output(value)
}

fn read_many(cx: &mut Lowering) -> Attempt {
    let values = cx.operands.iter().map(|handle| cx.read(handle.variable()?)).collect::<Result<Vec<_>>>()?;
    cx.set_all_outputs(values)
}

fn assign(cx: &mut Lowering, target: &str) -> Attempt {
    let (variable, value) = (cx.symbol(target)?.variable()?, cx.input("value")?);
    if cx.attr("validate_shape")?
        && let Some(current) = cx.tracer.variable_shape(cx.ir, variable)
    {
        let given = cx.ir.shape(value);
        ensure!(current == *given, "variable {:?} is {current}, and cannot be given {given}", variable.name);
    }
    Ok(cx.assign(variable, value)?)
}

/// Unlike a resource variable, a reference has its declared shape before it has a value.
fn assign_reference(cx: &mut Lowering) -> Attempt {
    let (variable, value) = (cx.symbol("ref")?.variable()?, cx.input("value")?);
    if cx.attr("validate_shape")? && cx.tracer.variable_shape(cx.ir, variable).is_none() {
        let (name, declared, given) = (&variable.name, &variable.declared_shape, cx.ir.shape(value));
        ensure!(
            declared.accepts(given.dims()),
            "variable {name:?} is {declared}, and cannot be given {given}"
        );
    }
    assign(cx, "ref")
}

fn update(cx: &mut Lowering, target: &str, op: BinaryOp) -> Attempt {
    let (current, change) = (cx.read_variable(target)?, cx.input("value")?);
    let (own, given) = (cx.ir.shape(current), cx.ir.shape(change));
    ensure!(own == given, "a variable of {own} cannot be updated with {given}");
    let updated = cx.ir.binary(op, current, change)?;
    cx.assign_variable(target, updated)
}

fn is_initialized(cx: &mut Lowering, target: &str) -> Attempt {
    let initialized = cx.tracer.variable_shape(cx.ir, cx.symbol(target)?.variable()?).is_some();
    let answer = cx.ir.constant(Tensor::scalar(initialized));
    cx.output(answer)
}

fn shape(cx: &mut Lowering) -> Attempt {
    let value = cx.read_variable("input")?;
    let sizes: Vec<_> = cx.dims(value).iter().map(|&size| size as i64).collect();
    let shape = cx.ir.constant(Tensor::from_i64s(cx.attr("out_type")?, &[sizes.len()], &sizes)?);
    cx.output(shape)
}

fn count_up_to(cx: &mut Lowering, target: &str) -> Attempt {
    let (count, limit) = (cx.read_variable(target)?, cx.attr::<i64>("limit")?);
    ensure!(cx.rank(count) == 0, "the counter must be a scalar, but is {}", cx.ir.shape(count));
    let below = cx.ir.lt(count, limit)?;
    cx.ir.check(below, [Piece::Text(format!("reached the limit of {limit}"))], &[])?;
    let step = cx.ir.convert(below, cx.dtype(count))?;
    let next = cx.ir.add(count, step)?;
    cx.assign_variable(target, next)?;
    cx.output(count)
}
