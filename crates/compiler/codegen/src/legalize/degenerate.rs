//! Ops that no kernel computes, on any back end: those on nothing, and those that only count.

use tensorkiln_error::Result;
use tensorkiln_hlo::{Op, Value, evaluate_within};
use tensorkiln_tensor::{Shape, Tensor};

use super::{Legalizer, Node};

pub(super) fn without_kernel(
    ir: &mut Legalizer,
    &Node { op, operands, shape }: &Node,
) -> Result<Option<Value>> {
    let has_empty_operand = operands.iter().any(|&operand| ir.shape(operand).is_empty());
    let has_no_taps = matches!(op, Op::ReduceWindow { windows, .. } if windows.iter().any(|it| it.size == 0));
    Ok(Some(match op {
        _ if shape.is_empty() && !op.has_effect() && !matches!(op, Op::Parameter { .. }) => {
            ir.constant(Tensor::zeros(shape.clone())?)
        }
        // Empty index vectors are no such case: each picks the whole table.
        Op::Gather { .. } if ir.shape(operands[0]).is_empty() => ir.zeros(shape.dtype(), shape.dims())?,
        Op::Dot | Op::Conv(_) if has_empty_operand => ir.zeros(shape.dtype(), shape.dims())?,
        Op::Reduce { reduction, .. } | Op::ReduceWindow { reduction, .. }
            if has_empty_operand || has_no_taps =>
        {
            let identity = ir.constant(reduction.identity(shape.dtype())?);
            ir.broadcast_to(identity, shape.dims())?
        }
        &Op::Iota { axis, .. } => {
            let line = Shape::new(shape.dtype(), &[shape.dims()[axis]])?;
            let counting = Op::Iota { shape: line.clone(), axis: 0 };
            let counted = evaluate_within(&counting, Vec::new(), &[line], ir.context.budget)?.remove(0);
            let counted = ir.constant(counted);
            ir.broadcast(counted, shape.dims(), &[axis])?
        }
        _ => return Ok(None),
    }))
}
