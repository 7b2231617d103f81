//! Products that are too narrow, too deep or of the wrong type for a product kernel.

use tensorkiln_error::Result;
use tensorkiln_hlo::{Builder, Op, Reduction, Value};
use tensorkiln_tensor::Shape;

use super::reductions::{LONGEST_REDUCTION, reduce_in_stages};
use super::rewrite;
use crate::precompute::behind_views;
use crate::{Target, parts};

/// Bounds the number of parts that a product is split into.
const MAX_SPLIT_DEPTH: usize = 1 << 26;

/// A product kernel would fill one lane of each vector, or spend longer packing its right operand than using it.
pub(super) fn is_matrix_vector(ir: &Builder, rhs: Value, result: &Shape) -> bool {
    match result.dims() {
        [.., _, 1] => true,
        [.., 1, _] => {
            matches!(ir.definition(behind_views(ir, rhs)).op, Op::Parameter { .. })
                || result.len() > result.dims()[result.rank() - 1]
        }
        _ => false,
    }
}

pub(super) fn dot_as_reduction(ir: &mut Builder, lhs: Value, rhs: Value) -> Result<Value> {
    let rank = ir.rank(lhs);
    let (lhs, rhs) = (ir.expand_dims(lhs, rank)?, ir.expand_dims(rhs, rank - 2)?);
    let products = ir.mul(lhs, rhs)?;
    reduce_in_stages(ir, Reduction::Sum, products, &[rank - 1])
}

/// Four real products.
pub(super) fn complex_dot(
    ir: &mut Builder,
    [lhs, rhs]: [Value; 2],
    result: &Shape,
    target: &dyn Target,
) -> Result<Value> {
    let (a, b, c, d) = (ir.real(lhs)?, ir.imag(lhs)?, ir.real(rhs)?, ir.imag(rhs)?);
    let part = result.with_dtype(result.dtype().real());
    let [ac, bd, ad, bc] =
        [[a, c], [b, d], [a, d], [b, c]].map(|operands| rewrite(ir, Op::Dot, &operands, &part, target));
    let (real, imag) = (ir.sub(ac?, bd?)?, ir.add(ad?, bc?)?);
    ir.complex(real, imag)
}

/// A product kernel keeps one running sum, which drifts over too many terms.
pub(super) fn depth_parts(ir: &Builder, op: &Op, rhs: Value) -> usize {
    let (_, dims) = ir.shape(rhs).dims().split_last().expect("a product's operand has two axes");
    let last = dims[dims.len() - 1];
    let depth = if *op == Op::Dot { last } else { dims.iter().product() };
    if depth > 2 * LONGEST_REDUCTION && depth < MAX_SPLIT_DEPTH {
        depth.div_ceil(LONGEST_REDUCTION / 2).min(last)
    } else {
        1
    }
}

pub(super) fn product_in_parts(
    ir: &mut Builder,
    op: Op,
    [lhs, rhs]: [Value; 2],
    result: &Shape,
    target: &dyn Target,
) -> Result<Value> {
    let axis = ir.rank(lhs) - 1;
    let mut total = None;
    for range in parts(0..ir.dims(lhs)[axis], depth_parts(ir, &op, rhs)) {
        let operands = [ir.slice_axis(lhs, axis, range.clone())?, ir.slice_axis(rhs, axis - 1, range)?];
        let part = rewrite(ir, op.clone(), &operands, result, target)?;
        total = Some(total.map_or(Ok(part), |total| ir.add(total, part))?);
    }
    Ok(total.expect("there are several parts"))
}
