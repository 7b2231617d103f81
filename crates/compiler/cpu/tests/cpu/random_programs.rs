use std::ops::Range;

use tensorkiln_cpu::{CpuBackend, Isa};
use tensorkiln_device::{Backend, Program};
use tensorkiln_hlo::testing::{random_program, random_sum};
use tensorkiln_hlo::{Builder, Isolated};
use tensorkiln_tensor::guard::{Edge, with_guards};

/// `TENSORKILN_SEEDS=1000..50000` searches further.
fn seeds() -> Range<u64> {
    let Ok(range) = std::env::var("TENSORKILN_SEEDS") else { return 0..300 };
    let (start, end) = range.split_once("..").expect("a range of seeds");
    start.parse().unwrap()..end.parse().unwrap()
}

fn agrees_with_the_interpreter(backend: &CpuBackend, seeds: impl Iterator<Item = u64>) {
    let difference = |seed| {
        let program = random_program(seed);
        let executable =
            backend.compile(Program { computation: program.computation.clone(), updated: vec![] });
        let results = executable.unwrap().run(&mut program.arguments.clone(), &Isolated);
        program.difference(&results).map(|difference| format!("seed {seed}: {difference}"))
    };
    let differences: Vec<_> = seeds.filter_map(difference).take(10).collect();
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}

#[test]
fn generated_code_agrees_with_the_interpreter() {
    agrees_with_the_interpreter(&CpuBackend::new(Some(2)), seeds());
}

#[test]
fn every_other_instruction_set_agrees_with_the_interpreter() {
    for isa in Isa::available().into_iter().filter(|isa| isa.name() != Isa::detect().name()) {
        agrees_with_the_interpreter(&CpuBackend::new(Some(3)).with_isa(isa), seeds());
    }
}

#[test]
fn each_sum_is_as_accurate_as_its_own_terms_allow() {
    let backends = [CpuBackend::new(Some(2)), CpuBackend::portable(Some(3))];
    for seed in seeds().step_by(2) {
        let sum = random_sum(seed);
        for backend in &backends {
            let executable =
                backend.compile(Program { computation: sum.computation.clone(), updated: vec![] });
            let results = executable.unwrap().run(&mut [sum.argument.clone()], &Isolated).unwrap();
            assert_eq!(sum.difference(&results[0]), None, "seed {seed} on {}", backend.isa());
        }
    }
}

#[cfg(unix)]
#[test]
fn no_kernel_leaves_its_buffers() {
    for backend in [CpuBackend::new(Some(2)), CpuBackend::portable(Some(3))] {
        for (first, edge) in [Edge::Start, Edge::End].into_iter().enumerate() {
            with_guards(edge, || agrees_with_the_interpreter(&backend, seeds().skip(first).step_by(2)));
        }
    }
}

/// Every result that has the shape of a parameter is also made that parameter's new value.
#[test]
fn updates_in_place_agree_with_the_interpreter() {
    let backend = CpuBackend::new(Some(2));
    let mut updates = 0;
    for seed in seeds() {
        let program = random_program(seed);
        let mut ir = Builder::new();
        let parameters: Vec<_> = program.arguments.iter().map(|x| ir.parameter(x.shape().clone())).collect();
        let mut outputs: Vec<_> =
            ir.inline(&program.computation, &parameters).unwrap().into_iter().map(Some).collect();
        let (mut updated, mut positions, mut new_values) = (Vec::new(), Vec::new(), Vec::new());
        for (index, &parameter) in parameters.iter().enumerate() {
            let fits =
                |output: &Option<_>| output.is_some_and(|output| ir.shape(output) == ir.shape(parameter));
            if let Some(position) = outputs.iter().position(fits) {
                updated.push(index);
                positions.push(position);
                new_values.extend(outputs[position].take());
            }
        }
        updates += updated.len();
        let results: Vec<_> = outputs.iter().flatten().copied().chain(new_values).collect();
        let executable =
            backend.compile(Program { computation: ir.finish(&results), updated: updated.clone() });
        let mut arguments = program.arguments.clone();
        let all_results = executable.unwrap().run(&mut arguments, &Isolated).map(|returned| {
            let mut returned = returned.into_iter();
            let result = |position| match positions.iter().position(|&taken| taken == position) {
                Some(update) => arguments[updated[update]].clone(),
                None => returned.next().unwrap(),
            };
            (0..outputs.len()).map(result).collect()
        });
        program.assert_agrees(&all_results);
    }
    assert!(updates > 0);
}
