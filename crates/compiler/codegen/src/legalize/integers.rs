//! Products of small integers.

use tensorkiln_error::Result;
use tensorkiln_hlo::{Builder, Computation, Instruction, Op, Padding, Reduction, Value};
use tensorkiln_tensor::DType;

use super::convolutions::{take_spatial_padding, without_padding};
use super::{Legalizer, Node};
use crate::integer_range::{byte_origin, fits};
use crate::precompute::will_be_constant;

/// Integers wrap around, so a product of 8 or 16 bits is the low bits of one of 32.
pub(super) fn widen_short_integers(ir: &mut Legalizer, node: &Node) -> Result<Option<Value>> {
    let (Op::Dot | Op::Conv(_), &[lhs, rhs], dtype) = (node.op, node.operands, node.shape.dtype()) else {
        return Ok(None);
    };
    if !dtype.is_integer() || dtype.size() >= 4 {
        return Ok(None);
    }
    let operands = [ir.convert(lhs, DType::I32)?, ir.convert(rhs, DType::I32)?];
    let sums = ir.emit(node.op.clone(), &operands, &node.shape.with_dtype(DType::I32))?;
    ir.convert(sums, dtype).map(Some)
}

/// Where the left operand of an `i32` product takes at most 256 neighbouring values and the weights are bytes, one
/// instruction multiplies and adds four terms. It wants unsigned bytes on the left, so `x w` is taken as
/// `(x - low) w + low w`, whose second part depends only on the weights.
pub(super) fn multiply_in_fours(ir: &mut Legalizer, node: &Node) -> Result<Option<Value>> {
    /// With fewer, the time goes into reading the weights.
    const MIN_ROWS: usize = 4;
    let (Op::Dot | Op::Conv(_), &[mut lhs, rhs], DType::I32) = (node.op, node.operands, node.shape.dtype())
    else {
        return Ok(None);
    };
    let &[ref outer @ .., depth, columns] = &ir.dims(rhs)[..] else { return Ok(None) };
    let suits = ir.target.tuning().multiplies_bytes
        && depth.is_multiple_of(4)
        && node.shape.len() >= MIN_ROWS * columns
        && will_be_constant(ir, rhs)
        && fits(ir, rhs, DType::I8);
    let Some(low) = suits.then(|| byte_origin(ir, lhs)).flatten() else { return Ok(None) };
    let (mut op, weights) = (node.op.clone(), narrowed(ir, rhs, DType::I8)?);
    lhs = ir.sub(lhs, low)?;
    lhs = ir.convert(lhs, DType::U8)?;
    let mut summed = outer.len()..outer.len() + 1;
    if let Op::Conv(conv) = &mut op {
        let zero = ir.integer(DType::U8, -low)?;
        lhs = ir.pad(lhs, zero, take_spatial_padding(conv))?;
        summed.start = 0;
    }
    let operands = [ir.convert(lhs, DType::I32)?, ir.convert(weights, DType::I32)?];
    let sums = ir.push(op, &operands)?;
    let totals = ir.reduce_keeping(Reduction::Sum, rhs, &Vec::from_iter(summed))?;
    let correction = ir.mul(totals, low)?;
    ir.add(sums, correction).map(Some)
}

/// Where both operands of an `i32` product fit 16 bits, one instruction multiplies and adds two terms. The operands
/// become conversions from narrow arrays of an even depth, which is what [`paired_operands`] finds.
pub(super) fn multiply_in_pairs(ir: &mut Legalizer, node: &Node) -> Result<Option<Value>> {
    let (Op::Dot | Op::Conv(_), &[lhs, rhs], DType::I32) = (node.op, node.operands, node.shape.dtype())
    else {
        return Ok(None);
    };
    let weight_type = [DType::I8, DType::I16].into_iter().find(|&dtype| fits(ir, rhs, dtype));
    let Some(weight_type) = weight_type.filter(|_| fits(ir, lhs, DType::I16)) else { return Ok(None) };
    let depth_axis = ir.rank(rhs) - 2;
    let is_odd = ir.dims(rhs)[depth_axis] % 2 == 1;
    if is_odd && matches!(node.op, Op::Conv(conv) if conv.groups > 1) {
        return Ok(None);
    }
    let (mut op, mut lhs, mut rhs) =
        (node.op.clone(), narrowed(ir, lhs, DType::I16)?, narrowed(ir, rhs, weight_type)?);
    if let Op::Conv(conv) = &mut op {
        (lhs, *conv) = without_padding(ir, conv, lhs)?;
    }
    if is_odd {
        (lhs, rhs) = (with_zero_after(ir, lhs, depth_axis + 1)?, with_zero_after(ir, rhs, depth_axis)?);
    }
    let operands = [ir.convert(lhs, DType::I32)?, ir.convert(rhs, DType::I32)?];
    ir.push(op, &operands).map(Some)
}

/// For a value that fits the type.
fn narrowed(ir: &mut Builder, value: Value, dtype: DType) -> Result<Value> {
    match ir.definition(value) {
        Instruction { op: Op::Convert(_), operands, .. } if ir.dtype(operands[0]).size() <= 2 => {
            ir.convert(operands[0], dtype)
        }
        _ => ir.convert(value, dtype),
    }
}

fn with_zero_after(ir: &mut Builder, value: Value, axis: usize) -> Result<Value> {
    let mut padding = vec![Padding::NONE; ir.rank(value)];
    padding[axis].high = 1;
    ir.pad_with_zeros(value, padding)
}

/// The narrow arrays behind the operands of a product, if it can be taken in pairs or in fours.
pub(crate) fn paired_operands(computation: &Computation, op: &Op, operands: &[Value]) -> Option<[Value; 2]> {
    let (Op::Dot | Op::Conv(_), &[lhs, rhs]) = (op, operands) else { return None };
    let source = |value| match computation.definition(value) {
        Instruction { op: Op::Convert(DType::I32), operands, .. } => Some(operands[0]),
        _ => None,
    };
    let (lhs, rhs) = (source(lhs)?, source(rhs)?);
    let &[.., depth, _] = computation.shape(rhs).dims() else { return None };
    let elements = match [lhs, rhs].map(|operand| computation.dtype(operand)) {
        [DType::I16, DType::I8 | DType::I16] => 2,
        [DType::U8, DType::I8] => 4,
        _ => return None,
    };
    depth.is_multiple_of(elements).then_some([lhs, rhs])
}
