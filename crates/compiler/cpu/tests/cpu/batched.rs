use tensorkiln_cpu::CpuBackend;
use tensorkiln_device::{Backend, Program};
use tensorkiln_hlo::testing::sample_tensor;
use tensorkiln_hlo::{Isolated, interpret, text};

#[test]
fn algorithms_split_among_threads_give_the_same_results() {
    let source = "fn(x: f32[7,3,40,40]) {
        best = arg_reduce x descending axis=2
        totals = scan x sum axis=1 reverse=true exclusive=false
        top, places = top_k x descending k=3
        spectrum = fft x real length=40
        factors, swaps, rows = lu x
        psi = special x digamma
        return best totals top places spectrum factors swaps rows psi
    }";
    let computation = text::parse(source, &[]).unwrap();
    let mut arguments = [sample_tensor(computation.shape(computation.parameters()[0]), 1, false).unwrap()];
    let expected = interpret(&computation, &arguments, &Isolated).unwrap();
    let executable = CpuBackend::new(Some(3)).compile(Program { computation, updated: vec![] }).unwrap();
    assert!(executable.run(&mut arguments, &Isolated).unwrap() == expected);
}
