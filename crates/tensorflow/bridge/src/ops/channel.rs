//! Sending and receiving. All these ops are matched by `tensor_name` alone.

use tensorkiln_device::{ChannelEnd, Side};
use tensorkiln_error::{Result, invalid};
use tensorkiln_graph::{Node, PartialShape};
use tensorkiln_hlo::Op;
use tensorkiln_tensor::{DType, Shape};

use crate::{Attempt, Lowering, Registry, decline};

pub(crate) fn register(ops: &mut Registry) {
    for op in ["XlaSend", "_XLASend", "_Send", "_HostSend", "Send"] {
        ops.add(op, send).on_channel(Side::Send);
    }
    for op in ["XlaRecv", "_XLARecv", "_Recv", "_HostRecv", "Recv"] {
        ops.add(op, receive).on_channel(Side::Receive);
    }
}

/// The end of a channel that a node is, if any.
pub fn channel_end(node: &Node) -> Option<ChannelEnd> {
    let side = Registry::standard().rule(&node.op)?.channel_side?;
    Some(ChannelEnd { name: node.attr::<&str>("tensor_name").ok()?.into(), side })
}

/// What a receiving node declares of its value.
pub fn received_form(node: &Node) -> Result<(DType, PartialShape)> {
    let dtype = node.output_types()?[0].dtype()?;
    let Some(shape) = node.attrs.optional::<PartialShape>("shape")? else {
        return Ok((dtype, PartialShape::UNKNOWN));
    };
    shape.fully_known().ok_or_else(|| invalid!("`shape` must be fully known, but is {shape}"))?;
    Ok((dtype, shape))
}

fn send(cx: &mut Lowering) -> Attempt {
    let (channel, value) = (cx.attr::<&str>("tensor_name")?.into(), cx.input("tensor")?);
    Ok(cx.ir.push_many(Op::Send { channel }, &[value]).map(drop)?)
}

fn receive(cx: &mut Lowering) -> Attempt {
    let (channel, (dtype, shape)) = (cx.attr::<&str>("tensor_name")?.into(), received_form(cx.node)?);
    let dims = shape.fully_known().ok_or(decline("its shape is known only when a value arrives"))?;
    let value = cx.ir.push(Op::Recv { channel, shape: Shape::new(dtype, &dims)? }, &[])?;
    cx.output(value)
}
