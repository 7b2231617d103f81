//! Evaluating values while building.

use tensorkiln_error::Result;
use tensorkiln_hlo::{Builder, Context, Op, Reduction, optimize};
use tensorkiln_tensor::{DType, Shape, Tensor};

use crate::support::count;

#[test]
fn the_known_part_of_a_shape_resolves() -> Result<()> {
    let mut ir = Builder::new();
    let (batch, rest) =
        (ir.parameter(Shape::new(DType::I32, &[1])?), ir.constant(Tensor::vector(vec![4, 5])));
    let shape = ir.concat(&[batch, rest], 0)?;
    let doubled = ir.mul(shape, 2)?;
    let (head, tail) = (ir.slice_axis(doubled, 0, 0..2)?, ir.slice_axis(doubled, 0, 1..3)?);
    let last = ir.integer(DType::I32, 2)?;
    let picked = ir.take(shape, last, 0)?;
    assert!(ir.is_constant(rest) && !ir.is_constant(tail));
    assert_eq!(ir.evaluate(head)?, None);
    assert_eq!(ir.evaluate(tail)?, Some(Tensor::vector(vec![8, 10])));
    assert_eq!(ir.evaluate(picked)?, Some(Tensor::scalar(5)));
    assert_eq!(ir.evaluate(doubled)?, None);
    Ok(())
}

#[test]
fn a_long_chain_needs_no_stack_and_nothing_beside_it() -> Result<()> {
    let mut ir = Builder::new();
    ir.zeros(DType::F64, &[1 << 45])?;
    let one = ir.integer(DType::I32, 1)?;
    let total = (1..30_000).try_fold(one, |total, _| ir.add(total, one))?;
    assert_eq!(ir.evaluate(total)?, Some(Tensor::scalar(30_000)));
    Ok(())
}

#[test]
fn an_endless_loop_is_unknown() -> Result<()> {
    let mut ir = Builder::new();
    let always = ir.scalar(DType::Bool, 1.0)?;
    let last = ir.while_loop(&[always], |_, state| Ok(state[0]), |_, state| Ok(state.to_vec()))?;
    assert_eq!(ir.evaluate(last[0])?, None);
    Ok(())
}

#[test]
fn costly_work_is_left_to_run_time() -> Result<()> {
    for (size, is_known) in [(8, true), (1800, false)] {
        let mut ir = Builder::new();
        let matrix = ir.iota(DType::F32, &[size, size], 1)?;
        let product = ir.dot(matrix, matrix)?;
        let total = ir.reduce_all(Reduction::Sum, product)?;
        assert_eq!((ir.is_constant(total), ir.evaluate(total)?.is_some()), (is_known, is_known));
        let optimized = optimize(ir.finish(&[total]), Context::ISOLATED)?;
        assert_eq!(count(&optimized, |op| *op == Op::Dot), usize::from(!is_known));
    }
    Ok(())
}

#[test]
fn so_is_a_loop_whose_cheap_trips_add_up() -> Result<()> {
    for (trips, is_known) in [(3, true), (50_000, false)] {
        let mut ir = Builder::new();
        let first = ir.iota(DType::I32, &[1 << 17], 0)?;
        let last =
            ir.repeat(trips, &[], &[first], |ir, _, _, state| Ok(vec![ir.reverse(state[0], &[0])?]))?;
        assert_eq!(ir.evaluate(last[0])?.is_some(), is_known);
    }
    Ok(())
}
