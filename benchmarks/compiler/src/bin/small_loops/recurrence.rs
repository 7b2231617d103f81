//! A variance that follows its own past, as in a GARCH model, kept at every step.

use tensorkiln_error::Result;
use tensorkiln_hlo::{Builder, Value};
use tensorkiln_tensor::DType;

use crate::{Loop, signal};

pub const LOOP: Loop = Loop { name: "Scalar recurrence", input: || signal(&[100_000]), by_hand, in_ir };

fn by_hand(returns: &[f64]) -> Vec<f64> {
    let mut variance = 1.0;
    let step = |x: &f64| {
        variance = x * x * 0.1 + 0.01 + variance * 0.85;
        variance
    };
    returns.iter().map(step).collect()
}

fn in_ir(ir: &mut Builder, returns: Value) -> Result<Value> {
    let steps = ir.dims(returns)[0];
    let first = [ir.full(DType::F64, &[1], 1.0)?, ir.zeros(DType::F64, &[steps])?];
    let last = ir.repeat(steps, &[returns], &first, |ir, step, returns, state| {
        let x = ir.dynamic_slice(returns[0], &[step], &[1])?;
        let news = ir.mul(x, x).and_then(|it| ir.mul(it, 0.1)).and_then(|it| ir.add(it, 0.01))?;
        let variance = ir.mul(state[0], 0.85).and_then(|past| ir.add(news, past))?;
        Ok(vec![variance, ir.dynamic_update_slice(state[1], variance, &[step])?])
    })?;
    Ok(last[1])
}
