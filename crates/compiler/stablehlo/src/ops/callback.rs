//! The custom call with which Tensorkiln's JAX plug-in reaches a Python function.

use tensorkiln_error::{Result, unsupported};
use tensorkiln_hlo::{ChannelName, Op};
use tensorkiln_tensor::{DType, Shape};

use super::Lowered;
use super::custom::setting;
use crate::CallbackSite;
use crate::context::{Cx, static_shape};

pub(super) fn call(cx: &mut Cx) -> Lowered {
    let number = setting(cx, "number")? as u64;
    let arrays = cx.types(cx.operation.results.clone()).iter().filter(|declared| declared.arrays() > 0);
    let results: Vec<_> = arrays.map(|declared| static_shape(Some(declared))).collect::<Result<_>>()?;
    let channel = ChannelName::from(format!("callback {}", cx.lowerer.callbacks.len()));
    for &argument in cx.operands {
        cx.ir.push_many(Op::Send { channel: channel.clone() }, &[argument])?;
    }
    let mut receive =
        |shape: &Shape| cx.ir.push(Op::Recv { channel: channel.clone(), shape: shape.clone() }, &[]);
    receive(&Shape::scalar(DType::Bool))?;
    let values = results.iter().map(receive).collect();
    cx.lowerer.callbacks.push(CallbackSite { number, channel, results });
    values
}

/// For a route on which there is no Python to call.
pub(crate) fn refuse(sites: &[CallbackSite]) -> Result<()> {
    if sites.is_empty() { Ok(()) } else { Err(unsupported!("a saved module cannot call back into Python")) }
}
