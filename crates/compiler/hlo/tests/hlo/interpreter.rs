//! Each op's definition, on small values whose results follow from it.

use std::f64::consts::{E, FRAC_PI_2, LN_2, PI};

use tensorkiln_error::{Error, ErrorKind, Result};
use tensorkiln_hlo::testing::Tolerance;
use tensorkiln_hlo::{Context, Op, UnaryOp, evaluate, evaluate_within, interpret};
use tensorkiln_limits::Budget;
use tensorkiln_tensor::{C128, Tensor};

use crate::support::parse;

fn run(body: &str) -> Result<Tensor> {
    Ok(interpret(&parse(&format!("fn() {{ {body}; return result }}")), &[], Context::ISOLATED)?.remove(0))
}

/// `op` takes the constants as `a`, `b`, `c` and `d`.
#[track_caller]
fn check(constants: &[&str], op: &str, expected: &str) {
    let defined: String =
        ('a'..).zip(constants).map(|(name, text)| format!("{name} = constant {text}; ")).collect();
    let actual = run(&format!("{defined} result = {op}")).unwrap();
    let expected = run(&format!("result = constant {expected}")).unwrap();
    assert_eq!(Tolerance::default().difference(&expected, &actual), None, "{op} gave {actual:?}");
}

#[test]
fn integers_wrap_and_never_trap() {
    let operands = ["i8[5] [-128, 7, -7, -1, 2]", "i8[5] [-1, 0, 2, -3, 7]"];
    check(&operands, "div a b", "i8[5] [-128, -1, -3, 0, 0]");
    check(&operands, "rem a b", "i8[5] [0, 7, -1, -1, 2]");
    check(&operands, "pow a b", "i8[5] [0, 1, 49, -1, -128]");
    check(&operands, "shl a b", "i8[5] [0, 7, -28, 0, 0]");
    check(&operands, "shr a b", "i8[5] [-1, 7, -2, -1, 0]");
    check(&operands, "abs a", "i8[5] [-128, 7, 7, 1, 2]");
    check(&operands, "clz b", "i8[5] [0, 8, 6, 0, 5]");
    check(&["u8[2] [255, 255]", "u8[2] [1, 8]"], "shr a b", "u8[2] [127, 0]");
}

#[test]
fn floats_keep_nan_and_the_sign_of_zero() {
    for dtype in ["f16", "bf16", "f32", "f64"] {
        let typed = |elements: &str| format!("{dtype}[4] [{elements}]");
        let operands = [&*typed("NaN, -0, 2.5, -0.5"), &*typed("1, NaN, -inf, 3")];
        check(&operands, "max a b", &typed("NaN, NaN, 2.5, 3"));
        check(&operands, "min a b", &typed("NaN, NaN, -inf, -0.5"));
        check(&operands, "sign a", &typed("NaN, -0, 1, -1"));
        check(&operands, "round a", &typed("NaN, -0, 2, -0"));
        check(&operands, "ge a b", "bool[4] [false, false, true, false]");
        check(&operands, "ne a a", "bool[4] [true, false, false, false]");
    }
}

#[test]
fn conversions_saturate_or_wrap() {
    check(&["f32[4] [NaN, -1.9, 300, -inf]"], "convert a i8", "i8[4] [0, -1, 127, -128]");
    check(&["i32[2] [-1, 256]"], "convert a u8", "u8[2] [255, 0]");
    check(&["c64[2] [(0, 1), (0, 0)]"], "convert a bool", "bool[2] [true, false]");
    check(&["c64[1] [(2, 1)]"], "convert a f16", "f16[1] [2]");
    check(&["u16[1] [258]"], "bitcast a u8", "u8[1, 2] [2, 1]");
}

#[test]
fn strings_move_compare_and_join() {
    let operands = [r#"string[2] ["a", "bc"]"#, r#"string[2] ["b", ""]"#, "bool[2] [false, true]"];
    check(&operands, "add a b", r#"string[2] ["ab", "bc"]"#);
    check(&operands, "lt a b", "bool[2] [true, false]");
    check(&operands, "select c a b", r#"string[2] ["b", "bc"]"#);
    check(&operands, "reverse a [0]", r#"string[2] ["bc", "a"]"#);
}

const MATRIX: &str = "i32[2, 3] [1, 2, 3, 4, 5, 6]";

#[test]
fn elements_move() {
    check(&[], "iota i32[2, 3] axis=0", "i32[2, 3] [0, 0, 0, 1, 1, 1]");
    check(&[MATRIX], "transpose a [1, 0]", "i32[3, 2] [1, 4, 2, 5, 3, 6]");
    check(&[MATRIX], "reverse a [1]", "i32[2, 3] [3, 2, 1, 6, 5, 4]");
    check(&[MATRIX], "slice a [1, 2] starts=[1, 0] strides=[1, 2]", "i32[1, 2] [4, 6]");
    check(&["i32[2, 1] [7, 8]"], "broadcast a [2, 1, 2] axes=[0, 2]", "i32[2, 1, 2] [7, 7, 8, 8]");
    check(&[MATRIX, "i32[2, 1] [7, 8]"], "concat b a axis=1", "i32[2, 4] [7, 1, 2, 3, 8, 4, 5, 6]");
    check(&["i32[2] [1, 2]", "i32[] 9"], "pad a b [(1, 1, 2)]", "i32[6] [9, 1, 9, 9, 2, 9]");
}

#[test]
fn starts_and_gathers_clamp_and_scatters_skip() {
    let operands = [MATRIX, "i32[] -4", "u64[] 18446744073709551615", "i32[1, 2] [8, 9]"];
    check(&operands, "dynamic_slice a b c [1, 2]", "i32[1, 2] [2, 3]");
    check(&operands, "dynamic_update_slice a d c b", "i32[2, 3] [1, 2, 3, 8, 9, 6]");
    check(&[MATRIX, "i64[2, 1] [7, -1]"], "gather a b axis=1 batch=0", "i32[2, 2] [3, 1, 6, 4]");
    check(&[MATRIX, "i64[2, 1] [7, -1]"], "gather a b axis=1 batch=1", "i32[2] [3, 4]");
    check(&["i32[0] []", "i32[2, 1] 0"], "gather a b axis=0 batch=0", "i32[2] 0");
    let operands = [MATRIX, "i32[4, 2] [1, 1, 0, 3, 1, 1, -1, 0]", "i32[4] [10, 20, 30, 40]"];
    check(&operands, "scatter a b c replace", "i32[2, 3] [1, 2, 3, 4, 30, 6]");
    check(&operands, "scatter a b c sum", "i32[2, 3] [1, 2, 3, 4, 45, 6]");
}

#[test]
fn elements_combine() {
    check(&[MATRIX], "reduce a product [0]", "i32[3] [4, 10, 18]");
    check(&["i8[0, 2] []"], "reduce a max [0]", "i8[2] -128");
    check(&[MATRIX], "reduce_window a sum [2, 2 stride=2 padding=(0, 1)]", "i32[1, 2] [12, 9]");
    check(&[MATRIX], "reduce_window a min [1, 2 dilation=2]", "i32[2, 1] [1, 4]");
    check(
        &["i32[4] [1, 5, 5, 2]", "i32[3] [1, 10, 100]"],
        "scatter_to_window_max a b [2]",
        "i32[4] [0, 11, 100, 0]",
    );
    check(&[MATRIX, "i32[3, 1] [1, 10, 100]"], "dot a b", "i32[2, 1] [321, 654]");
    let operands = ["i32[1, 3, 2] [1, 2, 3, 4, 5, 6]", "i32[2, 1, 2] [1, 1, 10, -1]"];
    check(&operands, "conv a b [2 padding=(1, 0)] groups=2", "i32[1, 3, 2] [10, -2, 31, -2, 53, -2]");
    check(&operands, "conv a b [2 padding=(0, 0, 1)] groups=2", "i32[1, 4, 2] [1, 2, 30, -4, 3, 4, 50, -6]");
}

#[test]
fn long_sums_stay_accurate() {
    check(&["f32[100000] 0.1"], "reduce a sum [0]", "f32[] 10000");
    check(&["f16[4096] 1"], "reduce a sum [0]", "f16[] 4096");
}

#[test]
fn control_flow_runs_and_a_check_names_its_element() {
    let doubling = "while a b fn(x: i32[], n: i32[]) { go = lt x n; return go } fn(x: i32[], n: i32[]) { y = add x x; return y n }";
    let result = run(&format!("a = constant i32[] 3; b = constant i32[] 20; result, limit = {doubling}"));
    assert_eq!(result.unwrap(), Tensor::scalar(24));
    check(
        &["i32[] -1"],
        "case a a [fn(x: i32[]) { return x }, fn(x: i32[]) { y = neg x; return y }]",
        "i32[] 1",
    );
    let failing = r#"check ok result invalid_argument [element 0, " at ", position] @"n""#;
    let error = run(&format!(
        "result = constant {MATRIX}; five = constant i32[2, 3] 5; ok = lt result five; {failing}"
    ));
    assert_eq!(error.unwrap_err().to_string(), "5 at [1, 1]\n  node: n");
}

#[test]
fn a_huge_array_is_an_error() {
    assert_eq!(
        run("result = iota f64[8, 17592186044416] axis=0").unwrap_err().kind(),
        ErrorKind::ResourceExhausted
    );
}

#[test]
fn an_update_writes_into_an_operand_that_it_owns() {
    let target = Tensor::vector(vec![1, 2, 3]);
    let (address, shape) = (target.as_ptr(), target.shape().clone());
    let operands = vec![target, Tensor::vector(vec![9]), Tensor::scalar(1)];
    let updated =
        evaluate_within(&Op::DynamicUpdateSlice, operands, &[shape], Budget::UNLIMITED).unwrap().remove(0);
    assert_eq!((updated.as_ptr(), &updated), (address, &Tensor::vector(vec![1, 9, 3])));
}

#[test]
fn complex_functions_respect_cuts_zeros_and_infinities() {
    use UnaryOp::*;
    let (inf, acosh_2, half_log_3) = (f64::INFINITY, 2f64.acosh(), 0.5 * 3f64.ln());
    let cases = [
        (Sqrt, (-4.0, 0.0), (0.0, 2.0)),
        (Sqrt, (-4.0, -0.0), (0.0, -2.0)),
        (Sqrt, (f64::NAN, inf), (inf, inf)),
        (Sqrt, (-inf, 1.0), (0.0, inf)),
        (Log, (-0.0, -0.0), (-inf, -PI)),
        (Log1p, (1e-20, 1e-20), (1e-20, 1e-20)),
        (Exp, (1.0, -0.0), (E, -0.0)),
        (Exp, (inf, 0.0), (inf, 0.0)),
        (Expm1, (1e-20, 1e-20), (1e-20, 1e-20)),
        (Tanh, (1000.0, 1.0), (1.0, 0.0)),
        (Tan, (1.0, -1000.0), (0.0, -1.0)),
        (Asin, (2.0, 0.0), (FRAC_PI_2, acosh_2)),
        (Asin, (2.0, -0.0), (FRAC_PI_2, -acosh_2)),
        (Acos, (-2.0, 0.0), (PI, -acosh_2)),
        (Acosh, (-2.0, -0.0), (acosh_2, -PI)),
        (Asinh, (-0.0, 2.0), (-acosh_2, FRAC_PI_2)),
        (Asinh, (1e300, 0.0), (1e300f64.ln() + LN_2, 0.0)),
        (Atanh, (2.0, -0.0), (half_log_3, -FRAC_PI_2)),
        (Atanh, (1.0, 0.0), (inf, 0.0)),
        (Atan, (-0.0, 2.0), (-FRAC_PI_2, half_log_3)),
    ];
    for (op, x, y) in cases {
        let [x, y] = [x, y].map(|(re, im)| Tensor::scalar(C128::new(re, im)));
        let actual = evaluate(&Op::Unary(op), std::slice::from_ref(&x), &[x.shape().clone()]).unwrap();
        let tolerance = Tolerance { relative: 1e-15, ..Tolerance::default() };
        assert_eq!(tolerance.difference(&y, &actual[0]), None, "{op:?} of {x:?}");
    }
}

#[test]
fn an_op_of_many_terms_ends_with_the_budget() {
    let budget = Budget::UNLIMITED.for_threads();
    budget.end(Error::new(ErrorKind::Timeout, "late"));
    for body in [
        "dot x x",
        "conv x x [4] groups=1",
        "reduce_window x max [1, 2, 2]",
        "scatter_to_window_max x x [1, 1, 1]",
        "sort x [ascending]",
        "qr x",
    ] {
        let results = if body == "qr x" { "y, scales" } else { "y" };
        let computation = parse(&format!("fn(x: f32[4, 4, 4]) {{ {results} = {body}; return y }}"));
        let (x, instruction) =
            (computation.shape(computation.parameters()[0]), &computation.instructions()[1]);
        let operands = vec![Tensor::zeros(x.clone()).unwrap(); instruction.operands.len()];
        let shapes = computation.shapes(&Vec::from_iter(instruction.results()));
        let error = evaluate_within(&instruction.op, operands, &shapes, &budget).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Timeout, "{body}");
    }
}
