//! Constants, and ops that move elements. A `dynamic_` op takes as operands the sizes that are otherwise attributes.

use itertools::{Itertools, izip};
use tensorkiln_error::{Result, bad_model, ensure, unsupported};
use tensorkiln_hlo::{BinaryOp, IndexDimensions, Op, SignedPadding, Value};
use tensorkiln_tensor::{DType, Dims};

use super::{Lowered, Table, one};
use crate::context::{Cx, to_size};
use crate::module::Attribute;

pub(super) fn register(ops: &mut Table) {
    ops.add("constant_v1", "value", constant);
    ops.arithmetic("iota_v1", "iota_dimension", |cx| iota(cx, cx.result_shape(0)?.dims()));
    ops.arithmetic("dynamic_iota_v1", "iota_dimension", |cx| {
        let dims = cx.known_sizes(cx.operands::<1>()?[0])?;
        iota(cx, &dims)
    });
    ops.add("get_dimension_size_v1", "dimension", |cx| {
        let (dims, axis) = (cx.ir.dims(cx.operands::<1>()?[0]), cx.size("dimension")?);
        let size = dims.get(axis).and_then(|&size| i32::try_from(size).ok());
        one(cx.ir.integer(
            DType::I32,
            size.ok_or_else(|| bad_model!("{dims:?} has no 32-bit size at {axis}"))?.into(),
        ))
    });

    ops.add("reshape_v1", "", |cx| one(cx.ir.reshape(cx.operands::<1>()?[0], cx.result_shape(0)?.dims())));
    ops.add("dynamic_reshape_v1", "", |cx| {
        let (x, dims) = with_dims(cx)?;
        one(cx.ir.reshape(x, &dims))
    });
    ops.add("broadcast_v1", "broadcast_sizes", |cx| {
        let [x] = cx.operands()?;
        one(cx.ir.broadcast_to(x, &[cx.sizes("broadcast_sizes")?, cx.ir.dims(x)].concat()))
    });
    ops.add("broadcast_in_dim_v1", "broadcast_dimensions", |cx| {
        broadcast(cx, cx.operands::<1>()?[0], cx.result_shape(0)?.dims())
    });
    ops.add("dynamic_broadcast_in_dim_v1", "broadcast_dimensions", |cx| {
        let (x, dims) = with_dims(cx)?;
        broadcast(cx, x, &dims)
    });
    ops.add("transpose_v1", "permutation", |cx| {
        one(cx.ir.transpose(cx.operands::<1>()?[0], &cx.sizes("permutation")?))
    });
    ops.add("reverse_v1", "dimensions", |cx| {
        one(cx.ir.reverse(cx.operands::<1>()?[0], &cx.sizes("dimensions")?))
    });
    ops.add("concatenate_v1", "dimension", |cx| one(cx.ir.concat(cx.operands, cx.size("dimension")?)));

    ops.add("pad_v1", "edge_padding_high edge_padding_low interior_padding", |cx| {
        let amounts = [
            cx.integers("edge_padding_low")?,
            cx.integers("edge_padding_high")?,
            cx.integers("interior_padding")?,
        ];
        pad(cx, cx.operands()?, amounts)
    });
    ops.add("dynamic_pad_v1", "", |cx| {
        let [x, fill, low, high, interior] = cx.operands()?;
        let amounts = [cx.known_integers(low)?, cx.known_integers(high)?, cx.known_integers(interior)?];
        pad(cx, [x, fill], amounts)
    });
    ops.add("slice_v1", "limit_indices start_indices strides", |cx| {
        slice(
            cx,
            cx.operands::<1>()?[0],
            [cx.sizes("start_indices")?, cx.sizes("limit_indices")?, cx.sizes("strides")?],
        )
    });
    ops.add("real_dynamic_slice_v1", "", real_dynamic_slice);
    ops.add("dynamic_slice_v1", "slice_sizes", |cx| {
        one(cx.ir.push(Op::DynamicSlice { dims: cx.sizes("slice_sizes")? }, cx.operands))
    });
    ops.add("dynamic_update_slice_v1", "", |cx| one(cx.ir.push(Op::DynamicUpdateSlice, cx.operands)));

    ops.add(
        "gather_v1",
        "collapsed_slice_dims index_vector_dim indices_are_sorted offset_dims slice_sizes start_index_map",
        gather,
    );
    ops.add(
        "gather_v2",
        "collapsed_slice_dims index_vector_dim indices_are_sorted offset_dims operand_batching_dims slice_sizes \
         start_index_map start_indices_batching_dims",
        gather,
    );
    ops.add(
        "dynamic_gather_v1",
        "collapsed_slice_dims index_vector_dim indices_are_sorted offset_dims start_index_map",
        gather,
    );
    ops.add(
        "dynamic_gather_v2",
        "collapsed_slice_dims index_vector_dim indices_are_sorted offset_dims operand_batching_dims start_index_map \
         start_indices_batching_dims",
        gather,
    );
    ops.add(
        "scatter_v1",
        "index_vector_dim indices_are_sorted inserted_window_dims scatter_dims_to_operand_dims unique_indices \
         update_window_dims",
        scatter,
    );
    ops.add(
        "scatter_v2",
        "index_vector_dim indices_are_sorted input_batching_dims inserted_window_dims scatter_dims_to_operand_dims \
         scatter_indices_batching_dims unique_indices update_window_dims",
        scatter,
    );
}

fn with_dims(cx: &mut Cx) -> Result<(Value, Dims)> {
    let [x, dims] = cx.operands()?;
    Ok((x, cx.known_sizes(dims)?))
}

fn constant(cx: &mut Cx) -> Lowered {
    cx.result_dtype(0)?;
    let Attribute::Tensor(tensor) = cx.attribute("value")? else {
        return Err(bad_model!("a constant has no elements"));
    };
    let elements = cx.ir.constant(tensor.0.clone());
    one(cx.ir.broadcast_to(elements, tensor.1.dims()))
}

fn iota(cx: &mut Cx, dims: &[usize]) -> Lowered {
    one(cx.ir.iota(cx.result_dtype(0)?, dims, cx.size("iota_dimension")?))
}

/// StableHLO's axes need not ascend.
fn broadcast(cx: &mut Cx, x: Value, dims: &[usize]) -> Lowered {
    let (axes, permutation): (Dims, Dims) =
        cx.sizes("broadcast_dimensions")?.into_iter().zip(0..).sorted().unzip();
    let ordered = cx.ir.transpose(x, &permutation)?;
    one(cx.ir.broadcast(ordered, dims, &axes))
}

fn pad(cx: &mut Cx, [x, fill]: [Value; 2], [lows, highs, interiors]: [Vec<i64>; 3]) -> Lowered {
    let padding = izip!(lows, highs, interiors)
        .map(|(low, high, interior)| Ok(SignedPadding { low, high, interior: to_size(interior)? }));
    one(cx.ir.pad_general(x, fill, &padding.collect::<Result<Vec<_>>>()?))
}

fn slice(cx: &mut Cx, x: Value, [starts, limits, strides]: [Dims; 3]) -> Lowered {
    let count = |(&start, &limit, &stride): (&usize, &usize, &usize)| {
        Some(limit.checked_sub(start).filter(|_| stride > 0)?.div_ceil(stride))
    };
    let dims: Option<Dims> = izip!(&starts, &limits, &strides).map(count).collect();
    let dims =
        dims.ok_or_else(|| bad_model!("there is no slice from {starts:?} to {limits:?} by {strides:?}"))?;
    one(cx.ir.strided_slice(x, &starts, &strides, &dims))
}

/// A static slice of polymorphic size, or a dynamic one whose limits are its starts plus such sizes.
fn real_dynamic_slice(cx: &mut Cx) -> Lowered {
    let [x, starts, limits, strides] = cx.operands()?;
    let strides = cx.known_sizes(strides)?;
    if cx.known(starts)?.is_some() {
        let bounds = [cx.known_sizes(starts)?, cx.known_sizes(limits)?, strides];
        return slice(cx, x, bounds);
    }
    let sum = cx.ir.definition(limits);
    let dims = match (&sum.op, &sum.operands[..]) {
        (Op::Binary(BinaryOp::Add), &[first, sizes] | &[sizes, first])
            if first == starts && strides.iter().all(|&stride| stride == 1) =>
        {
            cx.known_sizes(sizes)?
        }
        _ => return Err(unsupported!("a slice's size depends on the arguments' elements")),
    };
    let starts: Vec<_> = (0..dims.len()).map(|axis| cx.ir.index_axis(starts, 0, axis)).try_collect()?;
    one(cx.ir.dynamic_slice(x, &starts, &dims))
}

fn index_dimensions(
    cx: &Cx,
    [block_axes, collapsed, operand_batch, index_batch, index_map]: [&str; 5],
) -> Result<IndexDimensions> {
    Ok(IndexDimensions {
        block_axes: cx.sizes(block_axes)?,
        collapsed: cx.sizes(collapsed)?,
        operand_batch: cx.sizes(operand_batch)?,
        index_batch: cx.sizes(index_batch)?,
        index_map: cx.sizes(index_map)?,
        index_vector_axis: cx.size("index_vector_dim")?,
    })
}

fn gather(cx: &mut Cx) -> Lowered {
    let ([x, indices], sizes) = match *cx.operands {
        [x, indices, sizes] => ([x, indices], cx.known_sizes(sizes)?),
        _ => (cx.operands()?, cx.sizes("slice_sizes")?),
    };
    let names = [
        "offset_dims",
        "collapsed_slice_dims",
        "operand_batching_dims",
        "start_indices_batching_dims",
        "start_index_map",
    ];
    one(cx.ir.gather_general(x, indices, &index_dimensions(cx, names)?, &sizes))
}

fn scatter(cx: &mut Cx) -> Lowered {
    let (all, count) = (cx.operands, cx.operands.len() / 2);
    ensure!(all.len() == 2 * count + 1, "a scatter cannot have {} operands", all.len());
    let names = [
        "update_window_dims",
        "inserted_window_dims",
        "input_batching_dims",
        "scatter_indices_batching_dims",
        "scatter_dims_to_operand_dims",
    ];
    let (numbers, combine) = (index_dimensions(cx, names)?, cx.body(cx.region(0)?)?);
    let (operands, updates) =
        (cx.promoted(&all[..count], &combine)?, cx.promoted(&all[count + 1..], &combine)?);
    cx.ir.scatter_general(&operands, all[count], &updates, &numbers, &combine)
}
