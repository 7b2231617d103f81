//! Van der Pol's oscillator, solved by Bogacki and Shampine's method, which adapts its steps.

use std::array::from_fn;

use tensorkiln_error::Result;
use tensorkiln_hlo::{BinaryOp, Builder, Reduction, Value};
use tensorkiln_tensor::{DType, Tensor};

use crate::Loop;

pub const LOOP: Loop =
    Loop { name: "Adaptive Runge-Kutta", input: || Ok(Tensor::vector(vec![2.0, 0.0])), by_hand, in_ir };

const END: f64 = 50.0;
const FIRST_STEP: f64 = 0.01;
const TOLERANCE: f64 = 1e-9;

/// The weights of the earlier slopes for each stage, the last of which is the result, and for the error.
const STAGES: [&[f64]; 3] = [&[0.5], &[0.0, 0.75], &[2.0 / 9.0, 1.0 / 3.0, 4.0 / 9.0]];
const ERROR: &[f64] = &[-5.0 / 72.0, 1.0 / 12.0, 1.0 / 9.0, -1.0 / 8.0];

fn by_hand(start: &[f64]) -> Vec<f64> {
    let slope = |[x, v]: [f64; 2]| [v, (1.0 - x * x) * v - x];
    let (mut time, mut step, mut y) = (0.0, FIRST_STEP, [start[0], start[1]]);
    let mut first = slope(y);
    while time < END {
        let (h, mut slopes, mut next) = (step.min(END - time), [first; 4], y);
        let change = |slopes: &[[f64; 2]; 4], weights: &[f64], axis: usize| {
            let terms = weights.iter().zip(slopes).filter(|(weight, _)| **weight != 0.0);
            h * terms.map(|(weight, slope)| weight * slope[axis]).sum::<f64>()
        };
        for (stage, weights) in STAGES.into_iter().enumerate() {
            next = from_fn(|axis| y[axis] + change(&slopes, weights, axis));
            slopes[stage + 1] = slope(next);
        }
        let error = change(&slopes, ERROR, 0).abs().max(change(&slopes, ERROR, 1).abs()) / TOLERANCE;
        if error <= 1.0 {
            (time, y, first) = (time + h, next, slopes[3]);
        }
        step = h * (0.9 * error.powf(-1.0 / 3.0)).clamp(0.2, 5.0);
    }
    y.to_vec()
}

fn slope(ir: &mut Builder, y: Value) -> Result<Value> {
    let (x, v) = (ir.index_axis(y, 0, 0)?, ir.index_axis(y, 0, 1)?);
    let damping = ir.mul(x, x).and_then(|it| ir.sub(1.0, it)).and_then(|it| ir.mul(it, v))?;
    ir.sub(damping, x).and_then(|force| ir.stack(&[v, force], 0))
}

fn change(ir: &mut Builder, slopes: &[Value], weights: &[f64], step: Value) -> Result<Value> {
    let mut sum = None;
    for (&weight, &slope) in weights.iter().zip(slopes).filter(|(weight, _)| **weight != 0.0) {
        let term = ir.mul(slope, weight)?;
        sum = Some(sum.map_or(Ok(term), |sum| ir.add(sum, term))?);
    }
    ir.mul(sum.expect("some weight is not zero"), step)
}

fn in_ir(ir: &mut Builder, start: Value) -> Result<Value> {
    let first = [ir.scalar(DType::F64, 0.0)?, ir.scalar(DType::F64, FIRST_STEP)?, start, slope(ir, start)?];
    let trip = |ir: &mut Builder, state: &[Value]| {
        let &[time, step, y, first] = state else { unreachable!("the state has four parts") };
        let (h, mut slopes, mut next) =
            (ir.sub(END, time).and_then(|left| ir.min(step, left))?, vec![first], y);
        for weights in STAGES {
            next = change(ir, &slopes, weights, h).and_then(|it| ir.add(y, it))?;
            slopes.push(slope(ir, next)?);
        }
        let errors = change(ir, &slopes, ERROR, h).and_then(|it| ir.abs(it))?;
        let error = ir.reduce_all(Reduction::Max, errors).and_then(|it| ir.div(it, TOLERANCE))?;
        let growth = ir.binary(BinaryOp::Pow, error, -1.0 / 3.0).and_then(|it| ir.mul(it, 0.9))?;
        let step = ir.clamp(growth, 0.2, 5.0).and_then(|it| ir.mul(h, it))?;
        let (is_good, later) = (ir.le(error, 1.0)?, ir.add(time, h)?);
        let mut either = |new, old| ir.select(is_good, new, old);
        Ok(vec![either(later, time)?, step, either(next, y)?, either(slopes[3], first)?])
    };
    Ok(ir.while_loop(&first, |ir, state| ir.lt(state[0], END), trip)?[2])
}
