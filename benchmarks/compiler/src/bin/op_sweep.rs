//! Times each op of the IR in each type, to find the cliffs that no model shows. An entry is the time over that in
//! `f32`, or in `i32` for an op that floats lack. Words on the command line pick ops by name.

use std::time::Duration;

use itertools::Itertools;
use tensorkiln_benchmarks::{compiled, median_time};
use tensorkiln_error::Result;
use tensorkiln_hlo::{BinaryOp, Builder, Comparison, Convolution, Op, Padding, Reduction, UnaryOp, Window};
use tensorkiln_tensor::DType::{self, BF16, C64, C128, F16, F32, F64, I8, I16, I32, I64, U32, U64};
use tensorkiln_tensor::{Tensor, element_count};

const TYPES: [DType; 12] = [F32, F64, F16, BF16, I8, I16, I32, U32, I64, U64, C64, C128];

/// Small enough for the second-level cache, so that memory hides nothing.
const MATRIX: &[usize] = &[64, 128];

/// An op, and the dimensions of its operands.
fn cases() -> Vec<(String, Op, Vec<&'static [usize]>)> {
    let unary = UnaryOp::ALL.iter().map(|&op| (op.name().into(), Op::Unary(op), vec![MATRIX]));
    let binary = BinaryOp::ALL.iter().map(|&op| (op.name().into(), Op::Binary(op), vec![MATRIX; 2]));
    let conversions = [F32, I32].map(|to| (format!("to {to}"), Op::Convert(to), vec![MATRIX]));
    let reductions =
        [Reduction::Sum, Reduction::Max].into_iter().cartesian_product(0..2).map(|(reduction, axis)| {
            (
                format!("{} of axis {axis}", reduction.name()),
                Op::Reduce { reduction, axes: [axis][..].into() },
                vec![MATRIX],
            )
        });
    let window = Window { size: 3, padding: Padding::edges(1, 1), ..Window::UNIT };
    let conv = |groups| Op::Conv(Convolution { windows: vec![window; 2], groups });
    let others: [(&str, _, Vec<&[usize]>); 6] = [
        ("lt", Op::Compare(Comparison::Lt), vec![MATRIX; 2]),
        ("transpose", Op::Transpose { permutation: [1, 0][..].into() }, vec![MATRIX]),
        ("dot", Op::Dot, vec![MATRIX, &[128, 128]]),
        ("matrix times vector", Op::Dot, vec![MATRIX, &[128, 1]]),
        ("conv", conv(1), vec![&[1, 16, 16, 32], &[3, 3, 32, 32]]),
        ("depthwise conv", conv(32), vec![&[1, 16, 16, 32], &[3, 3, 1, 32]]),
    ];
    let others = others.map(|(name, op, dims)| (name.into(), op, dims));
    unary.chain(binary).chain(conversions).chain(reductions).chain(others).collect()
}

/// Numbers that every op takes: from 1 to 7 for integers, and between 0 and 1 for the rest.
fn operand(dtype: DType, dims: &[usize]) -> Result<Tensor> {
    let scale = if dtype.is_integer() { 1.0 } else { 0.13 };
    Tensor::from_f64s(
        dtype,
        dims,
        &(0..element_count(dims)?).map(|at| (1 + at % 7) as f64 * scale).collect_vec(),
    )
}

/// Nothing, if the op is not defined for the type.
fn time(op: &Op, dtype: DType, dims: &[&[usize]]) -> Result<Option<f64>> {
    let (operands, mut trial): (Vec<_>, _) =
        (dims.iter().map(|dims| operand(dtype, dims)).try_collect()?, Builder::new());
    let parameters = operands.iter().map(|operand| trial.parameter(operand.shape().clone())).collect_vec();
    if *op == Op::Convert(dtype) || trial.push(op.clone(), &parameters).is_err() {
        return Ok(None);
    }
    let call = compiled(&operands, |ir, operands| ir.push(op.clone(), operands))?;
    call()?;
    Ok(Some(median_time(Duration::from_millis(10), call)))
}

fn main() -> Result<()> {
    let wanted = std::env::args().skip(1).collect_vec();
    println!("| op | µs | {} |\n|{}", TYPES.iter().format(" | "), "---|".repeat(2 + TYPES.len()));
    for (name, op, dims) in cases().into_iter().filter(|case| wanted.is_empty() || wanted.contains(&case.0)) {
        let times: Vec<_> = TYPES.iter().map(|&dtype| time(&op, dtype, &dims)).try_collect()?;
        let of = |dtype| times[TYPES.iter().position(|&it| it == dtype)?];
        let unit = of(F32).or(of(I32)).or(of(C64)).expect("every op takes one of these");
        let mut ratios =
            times.iter().map(|time| time.map_or(String::new(), |time| format!("{:.1}", time / unit)));
        println!("| {name} | {:.1} | {} |", 1e6 * unit, ratios.join(" | "));
    }
    Ok(())
}
