//! Properties that hold for every random program.

use std::collections::HashSet;
use std::mem::discriminant;

use tensorkiln_hlo::testing::{RandomProgram, random_program};
use tensorkiln_hlo::{Builder, Computation, Context, Op, interpret, optimize, text, verify};
use tensorkiln_tensor::{DType, Tensor};

/// `TENSORKILN_SEEDS=1000..5000` picks other programs.
fn programs() -> impl Iterator<Item = RandomProgram> {
    let seeds = std::env::var("TENSORKILN_SEEDS").unwrap_or("0..200".into());
    let (first, end) = seeds.split_once("..").expect("a range of seeds");
    (first.parse().unwrap()..end.parse().unwrap()).map(random_program)
}

#[test]
fn programs_are_varied_and_a_wrong_element_shows() {
    fn collect(computation: &Computation, ops: &mut HashSet<std::mem::Discriminant<Op>>) {
        for instruction in computation.instructions() {
            ops.insert(discriminant(&instruction.op));
            instruction.op.regions().for_each(|region| collect(region, ops));
        }
    }
    let (mut ops, mut failing, mut count) = (HashSet::new(), 0, 0);
    for program in programs() {
        verify(&program.computation).unwrap();
        collect(&program.computation, &mut ops);
        count += 1;
        let Ok(mut results) = interpret(&program.computation, &program.arguments, Context::ISOLATED) else {
            failing += 1;
            continue;
        };
        let is_float = |result: &&mut Tensor| result.dtype() == DType::F32;
        let elements = results.iter_mut().find(is_float).map(|result| result.as_mut_slice::<f32>().unwrap());
        let finite = elements.into_iter().flatten().filter(|x| x.is_finite() && x.abs() > 1e-3);
        if let Some(largest) = finite.max_by(|x, y| x.abs().total_cmp(&y.abs())) {
            *largest *= 1.005;
            assert!(program.difference(&Ok(results)).is_some(), "seed {}", program.seed);
        }
    }
    assert!(ops.len() >= 28, "only {} kinds of op", ops.len());
    assert!(failing > 0 && failing * 10 < count, "{failing} of {count} programs fail a check");
}

#[test]
fn optimized_programs_agree_with_the_originals() {
    for program in programs() {
        let optimized = optimize(program.computation.clone(), Context::ISOLATED).unwrap();
        program.assert_agrees(&interpret(&optimized, &program.arguments, Context::ISOLATED));
    }
}

#[test]
fn text_round_trips() {
    for RandomProgram { computation, seed, .. } in programs() {
        // The text lists the parameters first.
        let mut ir = Builder::new();
        let shapes = computation.shapes(computation.parameters());
        let parameters: Vec<_> = shapes.into_iter().map(|shape| ir.parameter(shape)).collect();
        let results = ir.inline(&computation, &parameters).unwrap();
        let (written, constants) = text::print(&computation);
        assert!(text::parse(&written, &constants).unwrap() == ir.finish(&results), "seed {seed}:\n{written}");
    }
}
