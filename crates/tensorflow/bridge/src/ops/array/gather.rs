//! Picking entries by index.

use tensorkiln_error::ensure;
use tensorkiln_hlo::Value;
use tensorkiln_tensor::Dims;

use super::indices::{check_range, check_vector_range, ignores_bad_indices, vectors_in_range};
use crate::{Attempt, Lowering, Registry};

pub(super) fn register(ops: &mut Registry) {
    ops.add("Gather", |cx| gather(cx, cx.input("params")?));
    ops.add("GatherV2", |cx| gather(cx, cx.input("params")?));
    ops.add("ResourceGather", |cx| {
        let params = cx.read_variable("resource")?;
        gather(cx, params)
    });
    ops.add("GatherNd", |cx| gather_nd(cx, cx.input("params")?));
    ops.add("ResourceGatherNd", |cx| {
        let params = cx.read_variable("resource")?;
        gather_nd(cx, params)
    });
}

fn gather(cx: &mut Lowering, params: Value) -> Attempt {
    let indices = cx.input("indices")?;
    let (dims, index_dims) = (cx.dims(params), cx.dims(indices));
    let (asked, index_rank) = (cx.optional_attr::<i64>("batch_dims")?.unwrap_or(0), index_dims.len() as i64);
    ensure!(
        (-index_rank..=index_rank).contains(&asked),
        "`batch_dims` is {asked}, but `indices` has rank {index_rank}"
    );
    let batch = (if asked < 0 { asked + index_rank } else { asked }) as usize;
    ensure!(batch < dims.len(), "`params` must have more than {batch} axes, but is {}", cx.ir.shape(params));
    ensure!(dims[..batch] == index_dims[..batch], "the first {batch} axes of `params` and `indices` differ");
    let mut axis = batch;
    if cx.has_input("axis") {
        cx.input_of_rank("axis", 0)?;
        axis = cx.constant_axis("axis", dims.len())?;
        ensure!(axis >= batch, "axis {axis} is one of the {batch} batch axes");
    }
    // Where there is nothing to copy, only the kernel for variables still looks at the indices.
    if !dims[..axis].contains(&0) && (!dims[axis + 1..].contains(&0) || cx.has_input("resource")) {
        check_range(cx.ir, indices, "indices", dims[axis])?;
    }
    let vectors = cx.ir.expand_dims(indices, index_dims.len())?;
    let picked = cx.ir.gather(params, vectors, axis, batch)?;
    cx.output(picked)
}

fn gather_nd(cx: &mut Lowering, params: Value) -> Attempt {
    let indices = cx.input("indices")?;
    let (dims, mut points) = (cx.dims(params), cx.dims(indices));
    let fits = points.pop().is_some_and(|depth| depth <= dims.len()) && !dims.is_empty();
    ensure!(fits, "{} is not an array of indices into {}", cx.ir.shape(indices), cx.ir.shape(params));
    ensure!(
        points.contains(&0) || !dims.contains(&0),
        "cannot gather from the empty {}",
        cx.ir.shape(params)
    );
    let mut picked = cx.ir.gather(params, indices, 0, 0)?;
    if ignores_bad_indices(cx)? {
        let valid = vectors_in_range(cx.ir, indices, &dims)?;
        let valid = cx.ir.broadcast(valid, &cx.dims(picked), &(0..points.len()).collect::<Dims>())?;
        let zero = cx.ir.zeros(cx.dtype(params), &[])?;
        picked = cx.ir.select(valid, picked, zero)?;
    } else {
        check_vector_range(cx.ir, indices, "indices", &dims)?;
    }
    cx.output(picked)
}
