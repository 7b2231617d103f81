//! The real NVRTC, which needs no GPU. `scripts/test` installs its wheel.

use tensorkiln_cuda::{Libraries, Nvrtc, Search};
use tk_device::Program;
use tk_hlo::testing::random_program;

use crate::kernels::all_programs;
use crate::random_programs::seeds;
use crate::support::device;

fn nvrtc() -> Nvrtc {
    Nvrtc::load(&Search::from_environment(), 13).unwrap_or_else(|error| panic!("{error}"))
}

#[test]
fn every_kind_of_kernel_compiles_for_hopper() {
    let random =
        seeds(0..6).map(|seed| Program { computation: random_program(seed).computation, updated: vec![] });
    let (nvrtc, device) = (nvrtc(), device(Libraries::Never));
    for program in all_programs().into_iter().chain(random) {
        let image = nvrtc.compile(&device.plan(program).unwrap().source(), 90);
        assert!(image.unwrap_or_else(|error| panic!("{error}")).starts_with(b"\x7fELF"));
    }
}

#[test]
fn its_errors_are_shown() {
    assert!(nvrtc().compile("no C", 90).unwrap_err().to_string().contains("kernels.cu(1)"));
    assert!(nvrtc().compile("", 7).unwrap_err().message().contains("install a newer one"));
}
