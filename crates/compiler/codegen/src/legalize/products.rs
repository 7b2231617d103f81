//! Products that are too narrow, too deep or of the wrong type for a product kernel.

use tensorkiln_error::Result;
use tensorkiln_hlo::{Convolution, Op, Reduction, Value};
use tensorkiln_tensor::DType;

use super::reductions::{LONGEST_REDUCTION, reduce_in_stages};
use super::{Legalizer, Node};
use crate::parts;
use crate::precompute::behind_views;

/// Bounds the number of parts that a product is split into.
const MAX_SPLIT_DEPTH: usize = 1 << 26;

/// Products of 16-bit floats are taken in `f32`.
pub(super) fn widen_narrow_products(ir: &mut Legalizer, node: &Node) -> Result<Option<Value>> {
    if matches!(node.op, Op::Dot | Op::Conv(_)) { ir.widened(node) } else { Ok(None) }
}

/// A complex product is four real ones.
pub(super) fn split_complex_products(ir: &mut Legalizer, node: &Node) -> Result<Option<Value>> {
    let (Op::Dot | Op::Conv(_), &[lhs, rhs], true) =
        (node.op, node.operands, node.shape.dtype().is_complex())
    else {
        return Ok(None);
    };
    let (a, b, c, d) = (ir.real(lhs)?, ir.imag(lhs)?, ir.real(rhs)?, ir.imag(rhs)?);
    let part = node.shape.with_dtype(node.shape.dtype().real());
    let [ac, bd, ad, bc] = [[a, c], [b, d], [a, d], [b, c]].map(|it| ir.emit(node.op.clone(), &it, &part));
    let (real, imag) = (ir.sub(ac?, bd?)?, ir.add(ad?, bc?)?);
    ir.complex(real, imag).map(Some)
}

/// With one column, a product kernel would fill one lane of each vector. With one row and a right operand that
/// changes, it would spend longer packing that than using it. Such a product is a loop that ends in a sum.
pub(super) fn matrix_vector_as_reduction(ir: &mut Legalizer, node: &Node) -> Result<Option<Value>> {
    let (Op::Dot, &[lhs, rhs], true) = (node.op, node.operands, ir.has_product_step(node)) else {
        return Ok(None);
    };
    let source = ir.definition(behind_views(ir, rhs));
    let source = if matches!(source.op, Op::Convert(_)) {
        ir.definition(behind_views(ir, source.operands[0]))
    } else {
        source
    };
    let is_argument = matches!(source.op, Op::Parameter { .. });
    match node.shape.dims() {
        [.., _, 1] => {}
        [.., 1, columns] if is_argument || node.shape.len() > *columns => {}
        _ => return Ok(None),
    }
    as_reduction(ir, lhs, rhs)
}

/// An outer product has nothing to pack for, and a tiny matrix would fill a small part of a tile, many times over.
pub(super) fn short_products_as_loops(ir: &mut Legalizer, node: &Node) -> Result<Option<Value>> {
    const TINY: usize = 64;
    const MANY: usize = 16;
    let (Op::Dot, &[lhs, rhs], &[.., rows, columns]) = (node.op, node.operands, node.shape.dims()) else {
        return Ok(None);
    };
    let depth = ir.dims(lhs)[node.shape.rank() - 1];
    let are_tiny =
        (rows * columns).saturating_mul(depth) <= TINY && node.shape.len() >= MANY * rows * columns;
    if ir.has_product_step(node) && (depth == 1 || are_tiny) { as_reduction(ir, lhs, rhs) } else { Ok(None) }
}

fn as_reduction(ir: &mut Legalizer, lhs: Value, rhs: Value) -> Result<Option<Value>> {
    let rank = ir.rank(lhs);
    let (lhs, rhs) = (ir.expand_dims(lhs, rank)?, ir.expand_dims(rhs, rank - 2)?);
    let products = ir.mul(lhs, rhs)?;
    reduce_in_stages(ir, Reduction::Sum, products, &[rank - 1]).map(Some)
}

/// A product kernel keeps one running sum, which drifts over too many terms. A product of depth 40,000 becomes the
/// sum of five of depth 8,000.
pub(super) fn split_deep_products(ir: &mut Legalizer, node: &Node) -> Result<Option<Value>> {
    let (Op::Dot | Op::Conv(Convolution { groups: 1, .. }), &[lhs, rhs], DType::F32) =
        (node.op, node.operands, node.shape.dtype())
    else {
        return Ok(None);
    };
    let (axis, rhs_dims) = (ir.rank(lhs) - 1, ir.dims(rhs));
    let depth = if *node.op == Op::Dot { rhs_dims[axis - 1] } else { rhs_dims[..axis].iter().product() };
    let count = depth.div_ceil(LONGEST_REDUCTION / 2).min(rhs_dims[axis - 1]);
    if depth <= 2 * LONGEST_REDUCTION || depth >= MAX_SPLIT_DEPTH || count == 1 {
        return Ok(None);
    }
    let mut total = None;
    for range in parts(0..ir.dims(lhs)[axis], count) {
        let operands = [ir.slice_axis(lhs, axis, range.clone())?, ir.slice_axis(rhs, axis - 1, range)?];
        let part = ir.emit(node.op.clone(), &operands, node.shape)?;
        total = Some(total.map_or(Ok(part), |total| ir.add(total, part))?);
    }
    Ok(total)
}
