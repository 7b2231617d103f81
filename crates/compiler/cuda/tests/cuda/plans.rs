//! What is launched.

use tensorkiln_cuda::{Libraries, Settings};
use tensorkiln_hlo::Context;

use crate::kernels::{CONTROL, ON_THE_HOST};
use crate::support::{device, device_on, gpu, program};

/// Without the numbers of blocks, which depend on the card.
#[track_caller]
fn assert_plan(text: &str, tf32: bool, expected: &[&str]) {
    let plan = device_on(gpu(), Settings { tf32, libraries: Libraries::WhereFaster })
        .plan(program(text), Context::ISOLATED)
        .unwrap()
        .to_string();
    let line = |line: &str| line.replace(|it: char| it.is_ascii_digit() || "<>".contains(it), "");
    assert_eq!(plan.lines().map(line).collect::<Vec<_>>(), expected);
}

#[test]
fn a_softmax_is_one_kernel() {
    let text = "fn(x: f32[4096, 1024]) {
        top = reduce x max [1]; tops = broadcast top [4096, 1024] axes=[0]; low = sub x tops; e = exp low
        total = reduce e sum [1]; totals = broadcast total [4096, 1024] axes=[0]; y = div e totals
        return y
    }";
    assert_plan(text, false, &["kernel bands"]);
}

#[test]
fn independent_and_light_steps_share_a_kernel() {
    let text = "fn(x: f32[300, 301], f: f32[]) { y = pad x f [(1, 1), (2, 2)]; return y }";
    assert_plan(text, false, &["kernel map | map | map | map | map"]);
    let text = "fn(x: f32[2, 32], w: f32[32, 32]) { a = dot x w; b = tanh a; c = dot b w; s = reduce c sum [1]; return s }";
    assert_plan(text, false, &["kernel product, product, reduce"]);
}

#[test]
fn a_loop_is_one_kernel_unless_it_needs_the_host() {
    let plan = |text| device(Libraries::Never).plan(program(text), Context::ISOLATED).unwrap().to_string();
    let (whole, driven) = (plan(CONTROL), plan(ON_THE_HOST));
    let has_all = |line: &str| line.matches("while").count() == 2 && line.contains("case");
    assert!(whole.lines().any(has_all), "{whole}");
    assert!(driven.contains("\nwhile\n") && driven.contains("\n    on the host: special\n"), "{driven}");
}

#[test]
fn large_products_go_to_the_libraries() {
    let dense = |rows: usize, last: &str| {
        format!(
            "fn(x: f32[{rows}, 512], w: f32[512, 512], b: f32[512]) {{
                p = dot x w; bs = broadcast b [{rows}, 512] axes=[1]; q = add p bs; y = {last}; return y
            }}"
        )
    };
    assert_plan(&dense(128, "add q x"), false, &["kernel product"]);
    assert_plan(&dense(128, "add q x"), true, &["cuBLASLt + bias + matrix"]);
    assert_plan(&dense(4096, "tanh q"), false, &["cuBLASLt", "kernel map"]);
    assert_plan("fn(x: f16[512, 512]) { y = dot x x; return y }", false, &["cuBLASLt"]);
    let conv = "fn(x: f32[8, 56, 56, 64], w: f32[3, 3, 64, 64]) { y = conv x w [3 padding=(1, 1), 3 padding=(1, 1)] groups=1; return y }";
    assert_plan(conv, false, &["kernel transpose", "cuDNN"]);
}
