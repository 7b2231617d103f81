//! Indices of types that kernels do not read.

use tensorkiln_error::Result;
use tensorkiln_hlo::{Op, Value};
use tensorkiln_tensor::DType;

use super::{Legalizer, Node};

/// Indices become `i64`, unless they are that or `i32`.
pub(super) fn widen_indices(ir: &mut Legalizer, node: &Node) -> Result<Option<Value>> {
    let positions = match node.op {
        Op::Gather { .. } | Op::Scatter { .. } => 1..2,
        Op::DynamicSlice { .. } => 1..node.operands.len(),
        Op::DynamicUpdateSlice => 2..node.operands.len(),
        _ => return Ok(None),
    };
    if node.operands[positions.clone()]
        .iter()
        .all(|&index| matches!(ir.dtype(index), DType::I32 | DType::I64))
    {
        return Ok(None);
    }
    let mut operands = node.operands.to_vec();
    for index in &mut operands[positions] {
        *index = ir.wide_indices(*index)?;
    }
    ir.emit(node.op.clone(), &operands, node.shape).map(Some)
}
