//! Reductions whose arithmetic is a function of the graph.

use std::sync::Arc;

use itertools::Itertools;
use tensorkiln_hlo::{Computation, Value};
use tensorkiln_tensor::Shape;

use super::windows;
use crate::{Attempt, Lowering, Registry};

pub(super) fn register(ops: &mut Registry) {
    ops.add("XlaReduce", |cx| reduce(cx, "input", "init_value"));
    ops.add("XlaVariadicReduce", |cx| reduce(cx, "input", "init_value"));
    ops.add("XlaVariadicReduceV2", |cx| reduce(cx, "inputs", "init_values"));
    ops.add("XlaReduceWindow", reduce_window);
    ops.add("XlaSelectAndScatter", select_and_scatter);
}

/// The function in `attr`, which takes an element of each of `arrays`, twice.
pub(super) fn scalar_body(cx: &mut Lowering, attr: &str, arrays: &[Value]) -> Attempt<Arc<Computation>> {
    let scalars = arrays.repeat(2).into_iter().map(|array| Shape::scalar(cx.dtype(array))).collect_vec();
    cx.computation(cx.attr(attr)?, &scalars)
}

fn reduce(cx: &mut Lowering, inputs: &str, initial: &str) -> Attempt {
    let (inputs, initial) = (cx.inputs(inputs)?, cx.inputs(initial)?);
    let (axes, body) = (cx.attr::<Vec<usize>>("dimensions_to_reduce")?, scalar_body(cx, "reducer", &inputs)?);
    let reduced = cx.ir.reduce_with(&inputs, &initial, &axes, &body)?;
    cx.set_all_outputs(reduced)
}

fn reduce_window(cx: &mut Lowering) -> Attempt {
    let (x, initial) = (cx.input("input")?, cx.input("init_value")?);
    let windows =
        windows(cx, cx.rank(x), Some("window_dimensions"), Some(["base_dilations", "window_dilations"]))?;
    let body = scalar_body(cx, "computation", &[x])?;
    let reduced = cx.ir.reduce_window_general(&[x], &[initial], &windows, &body)?;
    cx.set_all_outputs(reduced)
}

fn select_and_scatter(cx: &mut Lowering) -> Attempt {
    let arrays @ [x, ..] = [cx.input("operand")?, cx.input("source")?, cx.input("init_value")?];
    let windows = windows(cx, cx.rank(x), Some("window_dimensions"), None)?;
    let (select, combine) = (scalar_body(cx, "select", &[x])?, scalar_body(cx, "scatter", &[x])?);
    let scattered = cx.ir.select_and_scatter(arrays, &windows, &select, &combine)?;
    cx.output(scattered)
}
