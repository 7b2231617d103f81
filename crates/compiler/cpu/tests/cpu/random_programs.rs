use std::ops::Range;
use std::sync::Arc;

use tensorkiln_cpu::{CpuDevice, Isa};
use tensorkiln_hlo::testing::{random_program, random_sum};
use tensorkiln_hlo::{Alias, Program};
use tensorkiln_tensor::guard::{Edge, with_guards};

use crate::support::{compile, device, generating_devices, portable, run};

/// `TENSORKILN_SEEDS=1000..50000` searches further.
fn seeds() -> Range<u64> {
    let Ok(range) = std::env::var("TENSORKILN_SEEDS") else { return 0..300 };
    let (start, end) = range.split_once("..").expect("a range of seeds");
    start.parse().unwrap()..end.parse().unwrap()
}

fn agrees_with_the_interpreter(device: &Arc<CpuDevice>, seeds: impl Iterator<Item = u64>) {
    let difference = |seed| {
        let program = random_program(seed);
        let results = run(&*compile(device, program.computation.clone()), &program.arguments);
        program.difference(&results).map(|difference| format!("seed {seed}: {difference}"))
    };
    let differences: Vec<_> = seeds.filter_map(difference).take(10).collect();
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}

#[test]
fn generated_code_agrees_with_the_interpreter() {
    agrees_with_the_interpreter(&device(2), seeds());
}

#[test]
fn every_other_instruction_set_agrees_with_the_interpreter() {
    for isa in Isa::available().into_iter().filter(|isa| isa.name() != Isa::detect().name()) {
        agrees_with_the_interpreter(&CpuDevice::new(Some(3), isa), seeds());
    }
}

#[test]
fn each_sum_is_as_accurate_as_its_own_terms_allow() {
    let devices: Vec<_> = Isa::available()
        .into_iter()
        .zip([3, 2].into_iter().cycle())
        .map(|(isa, threads)| CpuDevice::new(Some(threads), isa))
        .collect();
    for seed in seeds().step_by(2) {
        let sum = random_sum(seed);
        for device in &devices {
            let results =
                run(&*compile(device, sum.computation.clone()), std::slice::from_ref(&sum.argument)).unwrap();
            assert_eq!(sum.difference(&results[0]), None, "seed {seed} on {}", device.isa());
        }
    }
}

#[test]
fn no_kernel_leaves_its_buffers() {
    let mut devices = generating_devices();
    devices.extend(Some(portable(3)).filter(|device| !device.generates_code()));
    for device in devices {
        for (first, edge) in [Edge::Start, Edge::End].into_iter().enumerate() {
            with_guards(edge, || agrees_with_the_interpreter(&device, seeds().skip(first).step_by(2)));
        }
    }
}

/// Every result that has the shape of a parameter reuses that parameter's memory.
#[test]
fn updates_in_place_agree_with_the_interpreter() {
    let device = device(2);
    let mut updates = 0;
    for seed in seeds() {
        let program = random_program(seed);
        let (computation, mut aliases) = (program.computation.clone(), Vec::<Alias>::new());
        for (argument, tensor) in program.arguments.iter().enumerate() {
            let fits = |&result: &usize| {
                computation.shape(computation.results()[result]) == tensor.shape()
                    && aliases.iter().all(|alias| alias.result != result)
            };
            let result = (0..computation.results().len()).find(fits);
            aliases.extend(result.map(|result| Alias { result, argument }));
        }
        updates += aliases.len();
        program.assert_agrees(&run(&*compile(&device, Program { computation, aliases }), &program.arguments));
    }
    assert!(updates > 0);
}
