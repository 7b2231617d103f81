use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use tensorkiln_error::Result;
use tensorkiln_hlo::{Builder, Computation, Op, Value};

/// A copy of the instructions that some values need.
pub(super) struct Extract {
    pub computation: Computation,
    /// What each of its parameters stands for in the original.
    pub parameters: Vec<Value>,
}

/// Copies `results`, the values in `pending`, the instructions at `positions`, and all that those need. The
/// original's parameters, and the values for which `stop` holds, become parameters.
pub(super) fn extract(
    from: &Computation,
    results: &[Value],
    mut pending: Vec<Value>,
    mut positions: Vec<usize>,
    stop: impl Fn(Value) -> bool,
) -> Result<Extract> {
    let mut ir = Builder::new();
    let mut parameters = Vec::new();
    let mut copies: FxHashMap<Value, Option<Value>> = FxHashMap::default();
    pending.extend(results);
    pending.extend(positions.iter().flat_map(|&position| &from.instructions()[position].operands));
    while let Some(value) = pending.pop() {
        if copies.insert(value, None).is_some() {
            continue;
        }
        let definition = from.definition(value);
        if matches!(definition.op, Op::Parameter { .. }) || stop(value) {
            parameters.push(value);
        } else {
            positions.push(from.position(value));
            pending.extend(&definition.operands);
        }
    }
    parameters.sort_unstable();
    positions.sort_unstable();
    positions.dedup();
    for &value in &parameters {
        copies.insert(value, Some(ir.parameter(from.shape(value).clone())));
    }
    let copy = |copies: &FxHashMap<_, Option<Value>>, value| copies[value].expect("definitions come first");
    for instruction in positions.into_iter().map(|position| &from.instructions()[position]) {
        let operands: SmallVec<[Value; 4]> = instruction.operands.iter().map(|x| copy(&copies, x)).collect();
        ir.set_origin(instruction.origin.clone());
        let copied = ir.push_many(instruction.op.clone(), &operands)?;
        copies.extend(instruction.results().zip(copied.into_iter().map(Some)));
    }
    let results: Vec<_> = results.iter().map(|result| copy(&copies, result)).collect();
    Ok(Extract { computation: ir.finish(&results), parameters })
}
