//! Turns `dot(inputs[i], weights)` in a loop, where only `i` changes, into `dot(inputs, weights)[i]`.
//!
//! Each row of a product depends on the same row of its left operand alone, so the elements are the same. The new
//! product is invariant and gets hoisted: the weights are then read once and not on every trip, by a kernel that has
//! many rows to work on. A recurrent layer's input projection is the usual case.

use itertools::Itertools;
use tensorkiln_error::Result;

use super::counters::Trips;
use super::invariants::Invariants;
use crate::{Builder, Computation, Instruction, Op, Value};

/// The most memory that one loop's products for all steps may take.
const MAX_BYTES: usize = 32 << 20;

/// The left operand of a product is entry `index` of `axis` of `inputs`.
struct Projection {
    inputs: Value,
    axis: usize,
    index: Value,
}

/// The body with such products rewritten, if it has any.
pub(super) fn batch(body: &Invariants, trips: Trips) -> Result<Option<Computation>> {
    let (region, mut bytes) = (body.region, 0usize);
    let find = |instruction| {
        let projection = projection(body, instruction)?;
        let steps = region.shape(projection.inputs).dims()[projection.axis];
        let total =
            bytes.saturating_add(region.shape(instruction.result()).byte_size().saturating_mul(steps));
        // Steps that the loop never reaches are wasted work, so they must be the fewer.
        (trips.least >= 2.max(steps.div_ceil(2) as i128) && total <= MAX_BYTES).then(|| {
            bytes = total;
            projection
        })
    };
    let projections = region.instructions().iter().map(find).collect_vec();
    if projections.iter().all(Option::is_none) {
        return Ok(None);
    }
    let (mut ir, mut copies) = (Builder::new(), Vec::<Value>::new());
    for (instruction, projection) in region.instructions().iter().zip(projections) {
        ir.set_origin(instruction.origin.clone());
        let operands = instruction.operands.iter().map(|operand| copies[operand.index()]).collect_vec();
        let Some(Projection { inputs, axis, index }) = projection else {
            copies.extend(ir.push_many(instruction.op.clone(), &operands)?);
            continue;
        };
        let (rows, depth, columns) =
            (ir.dims(operands[0])[0], ir.dims(operands[0])[1], ir.dims(operands[1])[1]);
        let inputs = ir.move_axis(copies[inputs.index()], axis, 0)?;
        let steps = ir.dims(inputs)[0];
        let inputs = ir.reshape(inputs, &[steps * rows, depth])?;
        let products = ir.dot(inputs, operands[1])?;
        let products = ir.reshape(products, &[steps, rows, columns])?;
        let product = ir.dynamic_slice(products, &[copies[index.index()]], &[1, rows, columns])?;
        copies.push(ir.reshape(product, &[rows, columns])?);
    }
    Ok(Some(ir.finish(&region.results().iter().map(|result| copies[result.index()]).collect_vec())))
}

fn projection(body: &Invariants, instruction: &Instruction) -> Option<Projection> {
    let (region, (Op::Dot, &[left, weights])) = (body.region, (&instruction.op, &instruction.operands[..]))
    else {
        return None;
    };
    let mut entry = region.definition(left);
    if let Op::Reshape { .. } = entry.op {
        entry = region.definition(entry.operands[0]);
    }
    let (Op::DynamicSlice { dims }, [inputs, starts @ ..]) = (&entry.op, &entry.operands[..]) else {
        return None;
    };
    let axis = (0..dims.len())
        .filter(|&axis| dims[axis] != region.shape(*inputs).dims()[axis])
        .exactly_one()
        .ok()?;
    let fits = dims[axis] == 1 && region.rank(left) == 2 && body.outside(left).is_none();
    (fits && body.outside(*inputs).and(body.outside(weights)).is_some()).then(|| Projection {
        inputs: *inputs,
        axis,
        index: starts[axis],
    })
}
