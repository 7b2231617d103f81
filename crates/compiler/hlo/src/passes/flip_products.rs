//! Turns `(Aᵀ B)ᵀ` into `Bᵀ A`. That is how JAX writes the gradient of a weight, and every step of an optimiser would
//! otherwise read it across its rows.

use std::sync::Arc;

use smallvec::smallvec;
use tensorkiln_error::Result;
use tensorkiln_tensor::Dims;

use crate::{Builder, Computation, Instruction, Op, Value};

pub(super) fn flip_products(computation: Computation) -> Result<Computation> {
    Ok(flipped(&computation)?.unwrap_or(computation))
}

/// Nothing, if no product is flipped.
fn flipped(old: &Computation) -> Result<Option<Computation>> {
    let mut uses = vec![0; old.values().len()];
    let operands = old.instructions().iter().flat_map(|instruction| &instruction.operands);
    operands.chain(old.results()).for_each(|value| uses[value.index()] += 1);
    let mut regions = Vec::new();
    for region in old.instructions().iter().flat_map(|instruction| instruction.op.regions()) {
        regions.push(flipped(region)?);
    }
    if regions.iter().all(Option::is_none)
        && old.instructions().iter().all(|it| row_axes(old, it, &uses).is_none())
    {
        return Ok(None);
    }
    let (mut ir, mut regions) = (Builder::new(), regions.into_iter());
    let results = ir.translate(old, |ir, instruction, operands| {
        if let (Some(rows), Op::Transpose { permutation }) =
            (row_axes(old, instruction, &uses), &instruction.op)
        {
            return Ok(smallvec![flip(ir, operands[0], rows, permutation)?]);
        }
        let mut op = instruction.op.clone();
        for (region, new) in op.regions_mut().zip(&mut regions) {
            new.into_iter().for_each(|new| *region = Arc::new(new));
        }
        ir.push_many(op, operands)
    })?;
    Ok(Some(ir.finish(&results)))
}

fn before_reshape(computation: &Computation, value: Value) -> Value {
    let instruction = computation.definition(value);
    if matches!(instruction.op, Op::Reshape { .. }) { instruction.operands[0] } else { value }
}

/// For a transpose that puts the columns of a product before its rows, how many of its operand's axes are the rows.
/// The product has no other use, and its right operand is no constant, which is best left where it is packed.
fn row_axes(computation: &Computation, instruction: &Instruction, uses: &[usize]) -> Option<usize> {
    let (Op::Transpose { permutation }, &[x]) = (&instruction.op, &instruction.operands[..]) else {
        return None;
    };
    let product = before_reshape(computation, x);
    let Instruction { op: Op::Dot, operands, .. } = computation.definition(product) else { return None };
    let (&[rows, _], dims) = (computation.shape(product).dims(), computation.shape(x).dims()) else {
        return None;
    };
    let source = |operand| &computation.definition(before_reshape(computation, operand)).op;
    let pays = uses[x.index()] == 1
        && uses[product.index()] == 1
        && matches!(source(operands[0]), Op::Transpose { .. })
        && !matches!(source(operands[1]), Op::Constant(_));
    let ends_with_rows = |&count: &usize| {
        dims[..count].iter().product::<usize>() == rows
            && permutation[dims.len() - count..].iter().all(|&axis| axis < count)
    };
    (1..dims.len()).find(ends_with_rows).filter(|_| pays)
}

fn flip(ir: &mut Builder, x: Value, rows: usize, permutation: &[usize]) -> Result<Value> {
    let (operands, mut dims) = (ir.definition(before_reshape(ir, x)).operands.clone(), ir.dims(x));
    let (lhs, rhs) = (ir.transpose_matrices(operands[1])?, ir.transpose_matrices(operands[0])?);
    dims.rotate_left(rows);
    let product = ir.dot(lhs, rhs)?;
    let product = ir.reshape(product, &dims)?;
    ir.transpose(
        product,
        &permutation.iter().map(|axis| (axis + dims.len() - rows) % dims.len()).collect::<Dims>(),
    )
}
