//! Moving blocks of an image's pixels to and from its batch or its channels.

use std::iter::zip;

use itertools::{Itertools, chain};
use tensorkiln_error::{Result, ensure, invalid};
use tensorkiln_hlo::{Builder, Padding, Value};
use tensorkiln_tensor::{Dims, element_count};

use super::indices::constant_pairs;
use crate::{Attempt, Lowering, Registry};

pub(super) fn register(ops: &mut Registry) {
    ops.add("SpaceToBatch", space_to_batch);
    ops.add("SpaceToBatchND", space_to_batch);
    ops.add("BatchToSpace", batch_to_space);
    ops.add("BatchToSpaceND", batch_to_space);
    ops.add("SpaceToDepth", |cx| in_channels_last(cx, space_to_depth));
    ops.add("DepthToSpace", |cx| in_channels_last(cx, depth_to_space));
}

/// Splits the axes of `x` into `split`, reorders those, and merges them into `merged`.
fn regroup(ir: &mut Builder, x: Value, split: &[usize], order: &[usize], merged: &[usize]) -> Result<Value> {
    let x = ir.reshape(x, split)?;
    let x = ir.transpose(x, order)?;
    ir.reshape(x, merged)
}

/// The input, and the size of a block along each of its spatial axes.
fn input_and_block(cx: &mut Lowering) -> Attempt<(Value, Dims)> {
    if let Some(size) = cx.optional_attr("block_size")? {
        return Ok((cx.input_of_rank("input", 4)?, Dims::from_elem(size, 2)));
    }
    let (x, block) = (cx.input("input")?, cx.constant_sizes("block_shape")?);
    ensure!(!block.contains(&0), "`block_shape` must be positive, but is {block:?}");
    ensure!(cx.rank(x) > block.len(), "{} has no batch and {} spatial axes", cx.ir.shape(x), block.len());
    Ok((x, block))
}

fn space_to_batch(cx: &mut Lowering) -> Attempt {
    let (x, block) = input_and_block(cx)?;
    let count = block.len();
    let mut padding = vec![Padding::NONE; cx.rank(x)];
    for (axis, [low, high]) in constant_pairs(cx, "paddings", count)?.into_iter().enumerate() {
        padding[axis + 1] = Padding::edges(low, high);
    }
    let padded = cx.ir.pad_with_zeros(x, padding)?;
    let dims = cx.dims(padded);
    let (batch, spatial, rest) = (dims[0], &dims[1..=count], &dims[count + 1..]);
    let divides = zip(spatial, &block).all(|(size, &block)| size.is_multiple_of(block));
    ensure!(divides, "the padded sizes {spatial:?} are not multiples of the block's, {block:?}");
    let grid = zip(spatial, &block).map(|(size, block)| size / block).collect_vec();
    // [batch, (grid, block).., rest] -> [block.., batch, grid.., rest]
    let split =
        chain!([batch], grid.iter().interleave(&block).copied(), [rest.iter().product()]).collect_vec();
    let order = chain!((1..=count).map(|i| 2 * i), [0], (0..=count).map(|i| 2 * i + 1)).collect_vec();
    let merged = [&[element_count(&[&[batch], &block[..]].concat())?], &grid[..], rest].concat();
    let moved = regroup(cx.ir, padded, &split, &order, &merged)?;
    cx.output(moved)
}

fn batch_to_space(cx: &mut Lowering) -> Attempt {
    let (x, block) = input_and_block(cx)?;
    let (count, dims, pixels) = (block.len(), cx.dims(x), element_count(&block)?);
    ensure!(dims[0].is_multiple_of(pixels), "a batch of {} does not fill blocks of {block:?}", dims[0]);
    let (batch, grid, rest) = (dims[0] / pixels, &dims[1..=count], &dims[count + 1..]);
    // [block.., batch, grid.., rest] -> [batch, (grid, block).., rest]
    let split = [&block[..], &[batch], grid, &[rest.iter().product()]].concat();
    let order = chain!([count], (count + 1..=2 * count).interleave(0..count), [2 * count + 1]).collect_vec();
    let spatial = zip(grid, &block).map(|(size, &block)| size.saturating_mul(block)).collect_vec();
    let mut moved = regroup(cx.ir, x, &split, &order, &[&[batch], &spatial[..], rest].concat())?;
    for (axis, ([low, high], size)) in (1..).zip(zip(constant_pairs(cx, "crops", count)?, spatial)) {
        ensure!(low + high <= size, "cannot crop [{low}, {high}] from axis {axis}, of size {size}");
        moved = cx.ir.slice_axis(moved, axis, low..size - high)?;
    }
    cx.output(moved)
}

type ImageOp = fn(&mut Builder, Value, [usize; 4], usize) -> Result<Value>;

/// Applies an op on NHWC images, which also gets their dimensions and the block size, in the node's format.
fn in_channels_last(cx: &mut Lowering, op: ImageOp) -> Attempt {
    /// How many channels `NCHW_VECT_C` keeps in its last axis.
    const LANES: usize = 4;
    let (x, block, format) = (cx.input("input")?, cx.attr("block_size")?, cx.attr::<&str>("data_format")?);
    let result = match (format, &cx.dims(x)[..]) {
        ("NHWC", &[n, h, w, c]) => op(cx.ir, x, [n, h, w, c], block)?,
        ("NCHW", &[n, c, h, w]) => {
            let x = cx.ir.move_axis(x, 1, 3)?;
            let y = op(cx.ir, x, [n, h, w, c], block)?;
            cx.ir.move_axis(y, 3, 1)?
        }
        ("NCHW_VECT_C", &[n, c, h, w, LANES]) => {
            let x = cx.ir.move_axis(x, 1, 3)?;
            let y = op(cx.ir, x, [n, h, w, c * LANES], block)?;
            let dims = cx.dims(y);
            let y = cx.ir.reshape(y, &[&dims[..3], &[dims[3] / LANES, LANES]].concat())?;
            cx.ir.move_axis(y, 3, 1)?
        }
        _ => return Err(invalid!("{} is not in the format {format}", cx.ir.shape(x)).into()),
    };
    cx.output(result)
}

fn space_to_depth(ir: &mut Builder, x: Value, [n, h, w, c]: [usize; 4], block: usize) -> Result<Value> {
    ensure!(
        h.is_multiple_of(block) && w.is_multiple_of(block),
        "a {h} by {w} image has no blocks of {block}"
    );
    let (h, w, depth) = (h / block, w / block, element_count(&[block, block, c])?);
    regroup(ir, x, &[n, h, block, w, block, c], &[0, 1, 3, 2, 4, 5], &[n, h, w, depth])
}

fn depth_to_space(ir: &mut Builder, x: Value, [n, h, w, depth]: [usize; 4], block: usize) -> Result<Value> {
    let pixels = element_count(&[block, block])?;
    ensure!(depth.is_multiple_of(pixels), "{depth} channels do not fill blocks of {block} by {block}");
    let (c, [height, width]) = (depth / pixels, [h, w].map(|size| size.saturating_mul(block)));
    regroup(ir, x, &[n, h, w, block, block, c], &[0, 1, 3, 2, 4, 5], &[n, height, width, c])
}
