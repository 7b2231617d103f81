use std::ops::Range;

use tensorkiln_cuda::{Gpu, Libraries, Settings};
use tensorkiln_device::has_strings;
use tensorkiln_hlo::testing::{RandomProgram, random_program};

use crate::support::{Loaded, device_on, gpu};

/// Those without strings.
pub fn programs(seeds: Range<u64>) -> impl Iterator<Item = RandomProgram> {
    seeds.map(random_program).filter(|program| !has_strings(&program.computation))
}

/// `TENSORKILN_SEEDS=1000..5000` searches further.
pub fn seeds(default: Range<u64>) -> Range<u64> {
    let Ok(range) = std::env::var("TENSORKILN_SEEDS") else { return default };
    let (start, end) = range.split_once("..").expect("a range of seeds");
    start.parse().unwrap()..end.parse().unwrap()
}

/// Odd seeds give the libraries all that they take.
fn agree_with_the_interpreter(gpu: &'static Gpu, seeds: Range<u64>) {
    let difference = |program: RandomProgram| {
        let seed = program.seed;
        let libraries = if seed % 2 == 1 { Libraries::Always } else { Libraries::Never };
        let device = device_on(gpu, Settings { libraries, tf32: false });
        let loaded = Loaded::new(device, program.computation.clone().into());
        let difference = (0..2).find_map(|_| program.difference(&loaded.run(&program.arguments)));
        difference.map(|difference| format!("seed {seed}: {difference}"))
    };
    let differences: Vec<_> = programs(seeds).filter_map(difference).take(10).collect();
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}

#[test]
fn a_few_agree_with_the_interpreter() {
    agree_with_the_interpreter(gpu(), seeds(0..24));
}

#[test]
#[ignore = "needs a GPU"]
fn many_agree_with_the_interpreter_on_a_card() {
    agree_with_the_interpreter(Gpu::get().unwrap(), 24..200);
}
