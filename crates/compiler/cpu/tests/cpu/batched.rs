use tensorkiln_hlo::testing::sample_tensor;
use tensorkiln_hlo::{Context, interpret, text};

use crate::support::{compile, device, run};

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
    let arguments = [sample_tensor(computation.shape(computation.parameters()[0]), 1, false).unwrap()];
    let expected = interpret(&computation, &arguments, Context::ISOLATED).unwrap();
    assert!(run(&*compile(&device(3), computation), &arguments).unwrap() == expected);
}
