//! Constants, placeholders, identities and assertions.

use tensorkiln_error::{ensure, invalid};
use tensorkiln_graph::PartialShape;
use tensorkiln_hlo::Piece;
use tensorkiln_tensor::{ByteString, DType, Tensor};

use crate::trace::lower_literal;
use crate::{Attempt, Lowering, Registry};

pub(crate) fn register(ops: &mut Registry) {
    ops.add("Const", constant);
    ops.add("HostConst", constant);
    ops.add("NoOp", |_| Ok(())).forwarding();
    for op in ["Identity", "IdentityN"] {
        ops.add(op, identity).forwarding();
    }

    for op in [
        "RefIdentity",
        "Snapshot",
        "StopGradient",
        "PreventGradient",
        "GuaranteeConst",
        "DeepCopy",
        "DebugGradientIdentity",
        "DebugGradientRefIdentity",
        "PlaceholderWithDefault",
        "_ListToArray",
        "_ArrayToList",
        "_EagerConst",
    ] {
        ops.add(op, identity).on_objects();
    }
    ops.add("Placeholder", placeholder);
    ops.add("PlaceholderV2", placeholder);
    ops.add("Assert", assert);
}

fn identity(cx: &mut Lowering) -> Attempt {
    cx.set_all_outputs(cx.operands.iter().cloned())
}

fn constant(cx: &mut Lowering) -> Attempt {
    let (value, dtype) =
        (lower_literal(cx.ir, cx.attr("value")?, &cx.tracer.budget)?, cx.attr::<DType>("dtype")?);
    ensure!(cx.dtype(value) == dtype, "`value` is {}, but `dtype` is {dtype}", cx.ir.shape(value));
    cx.output(value)
}

/// A placeholder that is fed is never lowered.
fn placeholder(cx: &mut Lowering) -> Attempt {
    let (dtype, shape) = (cx.attr::<DType>("dtype")?, cx.attr::<&PartialShape>("shape")?);
    Err(invalid!("placeholder {:?} needs a value of {dtype}{shape}", cx.node.name).into())
}

fn assert(cx: &mut Lowering) -> Attempt {
    let condition = cx.input_of_rank("condition", 0)?;
    let holds = cx.known(condition)?.map(|known| known.to_scalar::<bool>()).transpose()?;
    if holds == Some(true) {
        return Ok(());
    }
    let limit = usize::try_from(cx.attr::<i64>("summarize")?).unwrap_or(usize::MAX);
    let (mut message, mut shown) = (vec![Piece::from("assertion failed:")], Vec::new());
    for item in cx.inputs("data")? {
        let known = if holds.is_some() || cx.dtype(item) == DType::String { cx.known(item)? } else { None };
        let piece = match known {
            Some(tensor) => Piece::Text(plain_summary(&tensor, limit)),
            None => {
                shown.push(item);
                Piece::Summary { operand: shown.len() - 1, limit }
            }
        };
        message.extend(if cx.rank(item) == 0 {
            [" [".into(), piece, "]".into()]
        } else {
            [" ".into(), piece, "".into()]
        });
    }
    if holds.is_some() && shown.is_empty() {
        // Failing now puts this message before the shape errors that the assertion guards against.
        let check = tensorkiln_hlo::Check { kind: tensorkiln_error::ErrorKind::InvalidArgument, message };
        return Err(check.failure(&[], 0, &[], &None).into());
    }
    Ok(cx.ir.check(condition, message, &shown)?)
}

/// A lone string is shown without quotes.
fn plain_summary(tensor: &Tensor, limit: usize) -> String {
    match tensor.as_slice::<ByteString>() {
        Ok([text]) if tensor.rank() == 0 => String::from_utf8_lossy(text).into_owned(),
        _ => tensor.summary(limit),
    }
}
