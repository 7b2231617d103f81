//! Long reductions and large windows, in stages.

use tensorkiln_error::Result;
use tensorkiln_hlo::{Builder, Op, Padding, Reduction, Value, Window};
use tensorkiln_tensor::Dims;

use super::{Legalizer, Node};

/// A longer reduction is done in two stages, which keeps a sum accurate and gives threads something to share.
pub(super) const LONGEST_REDUCTION: usize = 1 << 14;
const REDUCTION_BLOCK: usize = 1 << 11;
/// A reduction over the outermost axis of this many elements is too, so that threads can keep to their own rows.
const SHARED_REDUCTION: usize = 1 << 17;
const SHARED_BLOCKS: usize = 8;

/// Sums of 16-bit floats are taken in `f32`.
pub(super) fn widen_narrow_sums(ir: &mut Legalizer, node: &Node) -> Result<Option<Value>> {
    if matches!(node.op, Op::Reduce { .. } | Op::ReduceWindow { .. }) { ir.widened(node) } else { Ok(None) }
}

/// A reduction that takes a few neighbours from each of many rows, as a group norm does, reduces the rows first,
/// which works on whole vectors. `[64, 8, 4]` over axes 0 and 2 becomes `[8, 4]`, and then `[8]`.
pub(super) fn short_run_last(ir: &mut Legalizer, node: &Node) -> Result<Option<Value>> {
    const LONG: usize = 32;
    let (&Op::Reduce { reduction, ref axes }, &[x]) = (node.op, node.operands) else { return Ok(None) };
    let (dims, [outer @ .., last]) = (ir.shape(x).dims(), &axes[..]) else { return Ok(None) };
    let rows: usize = outer.iter().map(|&axis| dims[axis]).product();
    let is_short_run = last + 1 == dims.len() && (2..LONG).contains(&dims[*last]);
    if !is_short_run || rows < LONG || outer.contains(&(last - 1)) {
        return Ok(None);
    }
    let partial = reduce_in_stages(ir, reduction, x, outer)?;
    ir.reduce(reduction, partial, &[node.shape.rank()]).map(Some)
}

/// A sum of 20,000 elements becomes nine sums of 2,048, their total, and the sum of the 1,568 that are left.
pub(super) fn stage_long_reductions(ir: &mut Legalizer, node: &Node) -> Result<Option<Value>> {
    let Op::Reduce { reduction, axes } = node.op else { return Ok(None) };
    reduce_in_stages(ir, *reduction, node.operands[0], axes).map(Some)
}

/// Pads the operand of a window's reduction, and takes large windows one axis at a time.
pub(super) fn windows_by_axes(ir: &mut Legalizer, node: &Node) -> Result<Option<Value>> {
    let Op::ReduceWindow { reduction, mut windows } = node.op.clone() else { return Ok(None) };
    let identity = ir.constant(reduction.identity(node.shape.dtype())?);
    let padded = ir.pad(node.operands[0], identity, take_padding(&mut windows))?;
    reduce_window_by_axes(ir, reduction, padded, windows).map(Some)
}

pub(super) fn take_padding(windows: &mut [Window]) -> Vec<Padding> {
    windows.iter_mut().map(|window| std::mem::take(&mut window.padding)).collect()
}

pub(super) fn reduce_in_stages(
    ir: &mut Builder,
    reduction: Reduction,
    x: Value,
    axes: &[usize],
) -> Result<Value> {
    let dims = ir.dims(x);
    let count: usize = axes.iter().map(|&axis| dims[axis]).product();
    let &[outer, ref inner @ ..] = axes else { return Ok(x) };
    let is_outermost = dims[..outer].iter().all(|&size| size == 1);
    let block = if count > LONGEST_REDUCTION {
        REDUCTION_BLOCK / (count / dims[outer])
    } else if is_outermost
        && ir.shape(x).len() >= SHARED_REDUCTION
        && dims[outer] >= SHARED_BLOCKS
        && count > SHARED_BLOCKS * SHARED_BLOCKS
    {
        dims[outer] / SHARED_BLOCKS
    } else {
        return ir.reduce(reduction, x, axes);
    };
    if block <= 1 {
        let partial = reduce_in_stages(ir, reduction, x, inner)?;
        return reduce_in_stages(ir, reduction, partial, &[outer]);
    }
    let blocks = dims[outer] / block;
    let whole = ir.slice_axis(x, outer, 0..blocks * block)?;
    let whole = ir.reshape(whole, &[&dims[..outer], &[blocks, block], &dims[outer + 1..]].concat())?;
    let within_block: Dims = axes.iter().map(|axis| axis + 1).collect();
    let partial = ir.reduce(reduction, whole, &within_block)?;
    let total = reduce_in_stages(ir, reduction, partial, &[outer])?;
    if blocks * block == dims[outer] {
        return Ok(total);
    }
    let rest = ir.slice_axis(x, outer, blocks * block..dims[outer])?;
    let rest = ir.reduce(reduction, rest, axes)?;
    ir.binary(reduction.combiner(), total, rest)
}

/// Windows that overlap share the results of their first axis, if that saves more than storing them costs.
fn reduce_window_by_axes(
    ir: &mut Builder,
    reduction: Reduction,
    x: Value,
    mut windows: Vec<Window>,
) -> Result<Value> {
    const STORE_COST: f64 = 4.0;
    let Some(axis) = windows.iter().position(|window| window.size > 1) else {
        return ir.reduce_window(reduction, x, windows);
    };
    let others = || windows.iter().zip(ir.dims(x)).skip(axis + 1);
    let (first, rest) =
        (windows[axis].size as f64, others().map(|(window, _)| window.size as f64).product::<f64>());
    let shrinking: f64 = others().map(|(window, size)| size as f64 / window.positions(size) as f64).product();
    if (first + STORE_COST) * shrinking + rest >= first * rest {
        return ir.reduce_window(reduction, x, windows);
    }
    let mut along_first = vec![Window::UNIT; windows.len()];
    along_first[..=axis].swap_with_slice(&mut windows[..=axis]);
    let partial = ir.reduce_window(reduction, x, along_first)?;
    reduce_window_by_axes(ir, reduction, partial, windows)
}
