use std::collections::HashMap;
use std::sync::Arc;

use tensorkiln_hlo::testing::assert_same_results;
use tensorkiln_hlo::{Builder, Computation, Context, Op, Value, evaluate, optimize, text};

pub fn parse(text: &str) -> Computation {
    text::parse(text, &[]).unwrap()
}

/// Optimises `before`, compares the result with `after`, and interprets both on plain and edge values.
///
/// The order of instructions without effects does not matter, and `constant f32[4] 1` stands for a broadcast too.
#[track_caller]
pub fn check_pass(before: &str, after: &str) {
    let optimized = optimize_and_compare(&parse(before));
    let (actual, expected) = (canonical(&optimized).to_string(), canonical(&parse(after)).to_string());
    assert!(actual == expected, "expected\n{expected}\nbut got\n{actual}");
}

#[track_caller]
pub fn check_unchanged(text: &str) {
    check_pass(text, text);
}

#[track_caller]
pub fn optimize_and_compare(original: &Computation) -> Computation {
    let optimized = optimize(original.clone(), Context::ISOLATED).unwrap();
    assert_same_results(original, &optimized, true);
    optimized
}

/// How many instructions, in nested regions too, have an op that `counts`.
pub fn count(computation: &Computation, counts: fn(&Op) -> bool) -> usize {
    let in_op =
        |op: &Op| usize::from(counts(op)) + op.regions().map(|region| count(region, counts)).sum::<usize>();
    computation.instructions().iter().map(|instruction| in_op(&instruction.op)).sum()
}

/// The instructions in the order in which effects and results need them, with a constant for each use.
fn canonical(old: &Computation) -> Computation {
    fn visit(old: &Computation, position: usize, ir: &mut Builder, done: &mut HashMap<usize, Vec<Value>>) {
        let instruction = &old.instructions()[position];
        let operands: Vec<_> = instruction.operands.iter().map(|&x| copy(old, x, ir, done)).collect();
        let mut op = instruction.op.clone();
        op.regions_mut().for_each(|region| *region = Arc::new(canonical(region)));
        done.insert(position, ir.push_many(op, &operands).unwrap().into_vec());
    }
    fn copy(
        old: &Computation,
        value: Value,
        ir: &mut Builder,
        done: &mut HashMap<usize, Vec<Value>>,
    ) -> Value {
        let instruction = old.definition(value);
        let source = instruction.operands.first().and_then(|&x| old.as_constant(x)).filter(|x| x.rank() == 0);
        match (&instruction.op, source) {
            (Op::Constant(tensor), _) => return ir.constant(tensor.clone()),
            (op @ Op::Broadcast { .. }, Some(scalar)) => {
                let filled = evaluate(op, std::slice::from_ref(scalar), &old.shapes(&[value]));
                return ir.constant(filled.unwrap().remove(0));
            }
            _ if !done.contains_key(&old.position(value)) => visit(old, old.position(value), ir, done),
            _ => {}
        }
        done[&old.position(value)][instruction.results().position(|result| result == value).unwrap()]
    }
    let (mut ir, mut done) = (Builder::new(), HashMap::new());
    for &parameter in old.parameters() {
        done.insert(old.position(parameter), vec![ir.parameter(old.shape(parameter).clone())]);
    }
    for position in (0..old.instructions().len()).filter(|&i| old.instructions()[i].op.has_effect()) {
        visit(old, position, &mut ir, &mut done);
    }
    let results: Vec<_> = old.results().iter().map(|&x| copy(old, x, &mut ir, &mut done)).collect();
    ir.finish(&results)
}
