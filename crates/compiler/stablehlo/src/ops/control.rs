//! Calls, loops, branches and tuples; and the ops that do nothing on one device.

use std::iter::zip;
use std::sync::Arc;

use itertools::Itertools;
use tensorkiln_error::{Error, Result, bad_model, unsupported};
use tensorkiln_hlo::{Op, Value};
use tensorkiln_tensor::DType;

use super::{Lowered, Table, one};
use crate::context::Cx;
use crate::lower::Bindings;
use crate::module::Type;

pub(super) fn register(ops: &mut Table) {
    ops.add("call_v1", "callee", |cx| call(cx, "callee"));
    ops.add("while_v1", "", while_loop);
    ops.add("case_v1", "", |cx| case(cx, cx.operands::<1>()?[0]));
    ops.add("if_v1", "", |cx| {
        let otherwise = cx.ir.not(cx.operands::<1>()?[0])?;
        let index = cx.ir.convert(otherwise, DType::I32)?;
        case(cx, index)
    });
    ops.add("get_tuple_element_v1", "index", get_tuple_element);
    ops.add(
        "tuple_v1 after_all_v1 create_token_v1 optimization_barrier_v1 builtin.unrealized_conversion_cast \
         sdy.sharding_constraint sdy.reshard sdy.propagation_barrier",
        "",
        |cx| Ok(cx.operands.to_vec()),
    );
    ops.add("sdy.sharding_group", "", |_| Ok(Vec::new()));
    ops.add("replica_id_v1 partition_id_v1", "", |cx| one(cx.ir.integer(DType::U32, 0)));
    ops.add("all_reduce_v1 all_reduce_v2 reduce_scatter_v1", "channel_id replica_groups", collective);
    ops.add("all_gather_v1 all_gather_v2", "all_gather_dim channel_id replica_groups", collective);
    ops.add("all_to_all_v1 all_to_all_v2", "channel_id concat_dimension replica_groups", collective);
    ops.add("collective_broadcast_v1", "channel_id replica_groups", collective);
    ops.add("collective_permute_v1", "channel_id source_target_pairs", collective_permute);
}

pub(super) fn call(cx: &mut Cx, attribute: &str) -> Lowered {
    let function = cx.function(attribute)?;
    cx.lowerer.region(cx.ir, &mut Bindings::default(), function, cx.operands)
}

fn while_loop(cx: &mut Cx) -> Lowered {
    let (condition, body, first) = (cx.region(0)?, cx.region(1)?, cx.operands);
    // A size may reach the body as state that it hands on unchanged.
    let returned = body.operations.last().map_or(&[][..], |end| &end.operands);
    let mut constants = Vec::new();
    for ((argument, &result), &operand) in zip(zip(body.arguments.clone(), returned), &cx.operation.operands)
    {
        for array in cx.bindings.arrays(&[operand])? {
            constants.push(if argument == result { cx.constant(array)? } else { None });
        }
    }
    let captured = cx.captured(&cx.operation.regions)?;
    let state = [first, &captured].concat();
    let template = cx.ir.nested();
    let mut build = |region, hands_on_captures: bool| -> Result<_> {
        let mut inner = template.clone();
        let parameters = state.iter().map(|&array| inner.parameter(cx.ir.shape(array).clone())).collect_vec();
        let (own, inside) = parameters.split_at(first.len());
        let arguments = zip(own, &constants)
            .map(|(&own, constant)| constant.clone().map_or(own, |known| inner.constant(known)))
            .collect_vec();
        let mut results = cx.lower_into(&mut inner, region, &arguments, [&captured, inside])?;
        if hands_on_captures {
            for (result, (&own, _)) in
                zip(&mut results, zip(own, &constants)).filter(|(_, (_, constant))| constant.is_some())
            {
                *result = own;
            }
            results.extend(inside);
        }
        Ok(Arc::new(inner.finish(&results)))
    };
    let op = Op::While { condition: build(condition, false)?, body: build(body, true)? };
    let last = cx.ir.push_many(op, &state)?;
    Ok(zip(zip(first, last), constants)
        .map(|((&first, last), constant)| if constant.is_some() { first } else { last })
        .collect())
}

/// With a known index the other branches are not even read: they may hold another platform's code.
fn case(cx: &mut Cx, index: Value) -> Lowered {
    let regions = &cx.operation.regions;
    if let Some(index) = cx.known(index)? {
        let taken = cx.region((index.to_scalar::<i32>()? as usize).min(regions.len().saturating_sub(1)))?;
        return cx.lowerer.region(cx.ir, cx.bindings, taken, &[]);
    }
    let (captured, mut branches) = (cx.captured(regions)?, Vec::new());
    for region in regions {
        let mut inner = cx.ir.nested();
        let inside = captured.iter().map(|&array| inner.parameter(cx.ir.shape(array).clone())).collect_vec();
        let results = cx.lower_into(&mut inner, region, &[], [&captured, &inside])?;
        branches.push(Arc::new(inner.finish(&results)));
    }
    Ok(cx.ir.push_many(Op::Case { branches }, &[&[index], &captured[..]].concat())?.into_vec())
}

fn get_tuple_element(cx: &mut Cx) -> Lowered {
    let index = cx.size("index")?;
    match cx.operation.operands.first().map(|&tuple| &cx.lowerer.module.types[tuple]) {
        Some(Type::Tuple(members)) if index < members.len() => {
            Ok(cx.operands.iter().skip(members[..index].iter().sum()).take(members[index]).copied().collect())
        }
        _ => Err(bad_model!("the operand is not a tuple with a member {index}")),
    }
}

fn collective(cx: &mut Cx) -> Lowered {
    match cx.integers("replica_groups")?[..] {
        [] | [0] => Ok(cx.operands.to_vec()),
        ref replicas => Err(needs_replicas(replicas)),
    }
}

/// A replica that nobody sends to gets zeros.
fn collective_permute(cx: &mut Cx) -> Lowered {
    let [x] = cx.operands()?;
    match cx.integers("source_target_pairs")?[..] {
        [] => one(cx.ir.zeros(cx.ir.dtype(x), &cx.ir.dims(x))),
        [0, 0] => Ok(vec![x]),
        ref replicas => Err(needs_replicas(replicas)),
    }
}

fn needs_replicas(replicas: &[i64]) -> Error {
    unsupported!("the module needs the replicas {replicas:?}, but there is only one")
}
