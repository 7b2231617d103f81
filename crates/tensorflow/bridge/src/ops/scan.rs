//! Running sums and products.

use tensorkiln_hlo::{Fold, Scan};

use crate::{Attempt, Lowering, Registry};

pub(crate) fn register(ops: &mut Registry) {
    ops.add("Cumsum", |cx| scan(cx, Fold::Sum));
    ops.add("Cumprod", |cx| scan(cx, Fold::Product));
    ops.add("CumulativeLogsumexp", |cx| scan(cx, Fold::LogSumExp));
}

fn scan(cx: &mut Lowering, fold: Fold) -> Attempt {
    let x = cx.input("x")?;
    cx.input_of_rank("axis", 0)?;
    let axis = cx.constant_axis("axis", cx.rank(x))?;
    let totals =
        cx.ir.scan(x, Scan { fold, axis, reverse: cx.attr("reverse")?, exclusive: cx.attr("exclusive")? })?;
    cx.output(totals)
}
