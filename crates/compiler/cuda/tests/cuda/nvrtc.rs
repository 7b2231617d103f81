//! The real NVRTC, which needs no GPU. `scripts/test` installs its wheel.

use tensorkiln_cuda::{Libraries, Nvrtc, Search};
use tensorkiln_hlo::Context;

use crate::kernels::all_programs;
use crate::random_programs::{programs, seeds};
use crate::support::{device, program};

fn nvrtc() -> Nvrtc {
    Nvrtc::load(&Search::from_environment(), 13).unwrap_or_else(|error| panic!("{error}"))
}

#[test]
fn every_kind_of_kernel_compiles_for_hopper() {
    let random = programs(seeds(0..6)).map(|it| it.computation.into());
    let (nvrtc, device) = (nvrtc(), device(Libraries::Never));
    for program in all_programs().into_iter().chain(random) {
        let image = nvrtc.compile(&device.plan(program, Context::ISOLATED).unwrap().source(), 90);
        assert!(image.unwrap_or_else(|error| panic!("{error}")).starts_with(b"\x7fELF"));
    }
}

#[test]
fn so_do_kernels_whose_indices_need_64_bits() {
    let text = "fn(x: f32[3000000000, 2], w: f32[2, 2], image: u8[9, 30000, 30000, 1], taps: u8[2, 2, 1, 1], i: i64[5, 1]) {
        product = dot x w; sums = reduce x sum [1]; rows = gather x i axis=0 batch=0; sorted = sort x [ascending]
        best = arg_reduce x descending axis=1; running = scan x sum axis=0 reverse=false exclusive=false
        filtered = conv image taps [2 padding=(1, 0), 2] groups=1
        return product sums rows sorted best running filtered
    }";
    let source = device(Libraries::Never).plan(program(text), Context::ISOLATED).unwrap().source();
    assert!(source.contains("typedef u64 U") && !source.contains("typedef u32 U"));
    nvrtc().compile(&source, 90).unwrap_or_else(|error| panic!("{error}"));
}

#[test]
fn its_errors_are_shown() {
    assert!(nvrtc().compile("no C", 90).unwrap_err().to_string().contains("kernels.cu(1)"));
    assert!(nvrtc().compile("", 7).unwrap_err().message().contains("install a newer one"));
}
