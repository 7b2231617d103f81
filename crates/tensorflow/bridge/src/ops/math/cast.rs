//! Changing the element type.

use tensorkiln_graph::DataType;
use tensorkiln_tensor::DType::{self, BF16, Bool, F16, F32, F64, I32, I64};

use crate::formula::{Term, formula};
use crate::{Attempt, Lowering, Registry};

pub(crate) fn register(ops: &mut Registry) {
    ops.add("Cast", cast).on_objects();
}

fn cast(cx: &mut Lowering) -> Attempt {
    if cx.attr::<DataType>("SrcT")? == cx.attr("DstT")? {
        return cx.output(cx.symbol("x")?.clone());
    }
    let (x, to, truncate) = (cx.input("x")?, cx.attr::<DType>("DstT")?, cx.attr::<bool>("Truncate")?);
    let y = formula(cx.ir, [x], |[x]| {
        let x = if truncate { truncated(x, to) } else { x };
        if x.dtype().is_complex() && to == Bool { x.real() } else { x }.cast(to)
    })?;
    cx.output(y)
}

/// Clears the mantissa bits that `to` lacks, so that the cast rounds towards zero. TensorFlow does so only for
/// these pairs of types.
fn truncated(x: Term, to: DType) -> Term {
    let (word, dropped) = match (x.dtype().real(), to.real()) {
        (F64, F32) => (I64, 29),
        (F64, F16) => (I64, 42),
        (F32, F16) => (I32, 13),
        (_, BF16) if x.dtype() == F32 => (I32, 16),
        _ => return x,
    };
    if x.dtype().is_complex() {
        return truncated(x.real(), to).complex(truncated(x.imag(), to));
    }
    x.is_nan().select(x, (x.bitcast(word) & (-1i64 << dropped)).bitcast(x.dtype()))
}
