//! Collective ops and hints to a partitioner, in a program that has one replica.

use tensorkiln_error::{ensure, invalid, unsupported};
use tensorkiln_graph::PartialShape;
use tensorkiln_tensor::DType;

use super::messages::tile_counts;
use crate::{Attempt, Lowering, Registry};

pub(super) fn register(ops: &mut Registry) {
    ops.add("XlaSharding", pass_on);
    ops.add("XlaOptimizationBarrier", pass_on);
    ops.add("XlaSetBound", pass_on);
    ops.add("XlaReplicaId", |cx| {
        let id = cx.ir.integer(DType::I32, 0)?;
        cx.output(id)
    });
    ops.add("XlaAllReduce", all_reduce);
    ops.add("XlaReduceScatter", reduce_scatter);
    ops.add("XlaSpmdFullToShardShape", whole_shard);
    ops.add("XlaSpmdShardToFullShape", shard_to_full_shape);
    ops.add("CollectiveReduceV2", collective_reduce);
    ops.add("CollectiveAssignGroupV2", assign_group);
}

fn pass_on(cx: &mut Lowering) -> Attempt {
    cx.set_all_outputs(cx.inputs("input")?)
}

/// A reduction over a group of one changes nothing.
fn reduce_over(cx: &mut Lowering, members: usize) -> Attempt {
    if members > 1 {
        return Err(unsupported!("the op spans {members} devices, but a model runs on one").into());
    }
    pass_on(cx)
}

/// An empty assignment stands for all the replicas.
fn all_reduce(cx: &mut Lowering) -> Attempt {
    let members = cx.ir.shape(cx.input_of_rank("group_assignment", 2)?).len();
    reduce_over(cx, members)
}

fn reduce_scatter(cx: &mut Lowering) -> Attempt {
    cx.constant_axis("scatter_dimension", cx.rank(cx.input("input")?))?;
    all_reduce(cx)
}

fn collective_reduce(cx: &mut Lowering) -> Attempt {
    let members = cx.constant_size("group_size")?;
    ensure!(members > 0, "`group_size` must be positive, but is 0");
    reduce_over(cx, members)
}

fn whole_shard(cx: &mut Lowering) -> Attempt {
    let (tiles, rank) = (tile_counts(cx, "manual_sharding")?, cx.rank(cx.input("input")?));
    if tiles.iter().take(rank).any(|&count| count != 1) {
        return Err(unsupported!(
            "the op cuts a tensor into {tiles:?} shards, but a model runs on one device"
        )
        .into());
    }
    pass_on(cx)
}

fn shard_to_full_shape(cx: &mut Lowering) -> Attempt {
    whole_shard(cx)?;
    let (full, shard) = (cx.attr::<&PartialShape>("full_shape")?, cx.ir.shape(cx.input("input")?));
    ensure!(full.accepts(shard.dims()), "the only shard is {shard}, but `full_shape` is {full}");
    Ok(())
}

/// Each row of the assignment is a group, whose key counts from `base_key`.
fn assign_group(cx: &mut Lowering) -> Attempt {
    let size = cx.dims(cx.input_of_rank("group_assignment", 2)?)[1];
    let (devices, device) = (cx.constant_ints("group_assignment")?, cx.constant_int("device_index")?);
    let place = devices.iter().position(|&member| member == device);
    let place = place.ok_or_else(|| invalid!("device {device} is in none of the groups {devices:?}"))?;
    let outputs =
        [cx.ir.integer(DType::I32, size as i64)?, cx.ir.add(cx.input_of_rank("base_key", 0)?, place / size)?];
    cx.set_all_outputs(outputs)
}
