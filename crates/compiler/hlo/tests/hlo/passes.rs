//! Each pass alone, and the rules for straight-line code together.

use std::path::Path;

use tensorkiln_error::Result;
use tensorkiln_hlo::Context;
use tensorkiln_hlo::passes::Pass;
use tensorkiln_hlo::testing::check_rewrites;
use tensorkiln_hlo::{Builder, Op, optimize};
use tensorkiln_tensor::{DType, Shape, Tensor};

use crate::support::{check_pass, check_unchanged, count, optimize_and_compare, parse};

#[test]
fn each_pass_does_what_its_file_says() {
    let names: Vec<_> = Pass::ALL.iter().map(|pass| pass.name).collect();
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/passes");
    check_rewrites(&folder, &names, true, |pass, it| (Pass::ALL[pass].run)(it.clone()).unwrap());
}

#[test]
fn equal_work_is_done_once_and_unused_work_not_at_all() {
    let before = "fn(x: f32[4], unused: i32[]) { a = exp x; b = exp x; c = add a b; d = neg c; return c }";
    assert_eq!(
        optimize(parse(before), Context::ISOLATED).unwrap(),
        parse("fn(x: f32[4], unused: i32[]) { a = exp x; c = add a a; return c }")
    );
}

#[test]
fn neutral_operands_vanish() {
    let program =
        |dtype, op, y| format!("fn(x: {dtype}[9]) {{ y = constant {dtype}[9] {y}; z = {op} x y; return z }}");
    let vanishing = [
        ("f32", "mul", "1"),
        ("f32", "div", "1"),
        ("f32", "pow", "1"),
        ("f32", "add", "-0"),
        ("f16", "sub", "0"),
    ];
    for (dtype, op, y) in vanishing.into_iter().chain([
        ("f32", "max", "-inf"),
        ("i32", "add", "0"),
        ("u8", "max", "0"),
        ("bool", "and", "true"),
    ]) {
        check_pass(&program(dtype, op, y), &format!("fn(x: {dtype}[9]) {{ return x }}"));
    }
    // The sign of zero, NaN, infinity and rounding keep these.
    for (dtype, op, y) in [
        ("f32", "add", "0"),
        ("f32", "mul", "0"),
        ("c64", "mul", "(1, 0)"),
        ("f32", "div", "3"),
        ("f16", "pow", "3"),
    ] {
        check_unchanged(&program(dtype, op, y));
    }
    check_pass(&program("f32", "div", "4"), &program("f32", "mul", "0.25"));
}

#[test]
fn small_powers_become_products_and_roots() {
    let power =
        |exponent| format!("fn(x: f32[30]) {{ e = constant f32[30] {exponent}; y = pow x e; return y }}");
    check_pass(&power("3"), "fn(x: f32[30]) { s = mul x x; y = mul s x; return y }");
    for exponent in ["0", "2", "-1", "0.5"] {
        let optimized = optimize_and_compare(&parse(&power(exponent))).to_string();
        assert!(!optimized.contains("pow"), "{optimized}");
    }
}

#[test]
fn only_a_lossless_conversion_is_skipped() {
    check_pass(
        "fn(x: f16[9]) { a = convert x f32; b = convert a f16; return b }",
        "fn(x: f16[9]) { return x }",
    );
    check_pass(
        "fn(x: i32[9]) { a = convert x i64; b = convert a i32; return b }",
        "fn(x: i32[9]) { return x }",
    );
    check_unchanged("fn(x: f32[9]) { a = convert x f16; b = convert a f32; return b }");
    check_unchanged("fn(x: i8[9]) { a = convert x u8; b = convert a i32; return b }");
}

#[test]
fn abs_of_an_integer_square_stays() {
    // 12 * 12 wraps to -112 in i8, so a square can be negative.
    check_unchanged("fn(x: i8[4]) { p = mul x x; a = abs p; return a }");
}

#[test]
fn checks_that_cannot_fail_vanish_and_the_others_keep_their_order() {
    check_pass(
        r#"fn(x: u8[4], a: bool[], b: bool[]) {
            wide = convert x i32; size = constant i32[4] 256; inside = lt wide size
            check b internal ["b"]; check inside internal ["x"]; check a internal ["a"]; check b internal ["again"]
            y = select inside wide size; return y
        }"#,
        r#"fn(x: u8[4], a: bool[], b: bool[]) { check b internal ["b"]; check a internal ["a"]; y = convert x i32; return y }"#,
    );
}

#[test]
fn arithmetic_on_broadcasts_happens_before_them() {
    check_pass(
        "fn(x: f32[5, 2]) {
            v = constant f32[2] [3, 15]; variance = broadcast v [5, 2] axes=[1]; epsilon = constant f32[5, 2] 1
            sum = add variance epsilon; scale = rsqrt sum; y = mul x scale; return y
        }",
        "fn(x: f32[5, 2]) { s = constant f32[2] [0.5, 0.25]; scale = broadcast s [5, 2] axes=[1]; y = mul x scale; return y }",
    );
    check_unchanged(
        "fn(x: f32[3]) { a = broadcast x [3, 3] axes=[0]; b = broadcast x [3, 3] axes=[1]; c = sub a b; return c }",
    );
}

#[test]
fn chains_of_views_merge() {
    check_pass(
        "fn(x: f32[2,3]) { a = transpose x [1,0]; b = transpose a [1,0]; return b }",
        "fn(x: f32[2,3]) { return x }",
    );
    check_pass(
        "fn(x: f32[2,3]) { a = reshape x [6,1]; b = transpose a [1,0]; c = reshape b [2,3]; return c }",
        "fn(x: f32[2,3]) { return x }",
    );
    check_pass(
        "fn(x: f32[20]) { a = slice x [9] starts=[1] strides=[2]; b = slice a [3] starts=[2] strides=[3]; return b }",
        "fn(x: f32[20]) { b = slice x [3] starts=[5] strides=[6]; return b }",
    );
    check_pass(
        "fn(x: f32[6]) { a = reshape x [1,6]; b = broadcast a [4,6] axes=[0,1]; c = transpose b [1,0]; d = reshape c [6,2,2]; return d }",
        "fn(x: f32[6]) { d = broadcast x [6,2,2] axes=[0]; return d }",
    );
    check_unchanged("fn(x: f32[6]) { a = broadcast x [4,6] axes=[1]; b = reshape a [24]; return b }");
    check_unchanged("fn(x: f32[2,3]) { a = transpose x [1,0]; b = reshape a [6]; return b }");
}

#[test]
fn a_slice_of_one_part_takes_that_part() {
    let slice = |start| {
        format!(
            "fn(x: i32[2], y: i32[3]) {{ a = concat x y axis=0; b = slice a [3] starts=[{start}] strides=[1]; return b }}"
        )
    };
    check_pass(&slice(2), "fn(x: i32[2], y: i32[3]) { return y }");
    check_unchanged(&slice(1));
}

#[test]
fn known_positions_make_static_slices() {
    let slice = "fn(x: f32[5]) { y = slice x [2] starts=[3] strides=[1]; return y }";
    check_pass("fn(x: f32[5]) { i = constant i32[] 9; y = dynamic_slice x i [2]; return y }", slice);
    check_pass(
        "fn(x: f32[5]) { i = constant i32[2, 1] [3, 4]; y = gather x i axis=0 batch=0; return y }",
        slice,
    );
    check_unchanged(
        "fn(x: f32[5]) { i = constant i32[2, 1] [4, 5]; y = gather x i axis=0 batch=0; return y }",
    );
}

#[test]
fn only_zero_padding_folds_into_a_convolution() {
    let padded = |fill| {
        format!("fn(x: i32[1,5,2], w: i32[3,2,2]) {{
            fill = constant i32[] {fill}; p = pad x fill [(0,0), (2,1), (0,0)]; y = conv p w [3 padding=(1,0)] groups=1; return y
        }}")
    };
    check_pass(
        &padded(0),
        "fn(x: i32[1,5,2], w: i32[3,2,2]) { y = conv x w [3 padding=(3,1)] groups=1; return y }",
    );
    check_unchanged(&padded(1));
}

#[test]
fn a_window_over_every_prefix_is_a_scan() {
    let window =
        |padding| format!("fn(x: i32[2,5]) {{ y = reduce_window x sum [1, 5 padding={padding}]; return y }}");
    let scan = |reverse| {
        format!("fn(x: i32[2,5]) {{ y = scan x sum axis=1 reverse={reverse} exclusive=false; return y }}")
    };
    check_pass(&window("(4,0)"), &scan(false));
    check_pass(&window("(0,4)"), &scan(true));
    check_unchanged(&window("(3,1)"));
}

#[test]
fn a_channels_first_network_keeps_only_its_first_transpose() {
    let network = parse(
        "fn(x: f32[2,3,6,5], w: f32[1,1,3,3], narrow: f32[1,6,4], bias: f32[3]) {
            a = transpose x [0,2,3,1]; b = conv a w [1, 1] groups=1; c = transpose b [0,3,1,2]
            spread = broadcast bias [2,3,6,5] axes=[1]; d = add c spread; residual = add x d
            zeros = constant f32[2,3,6,5] 0; e = max residual zeros
            one = constant f32[] 1; f = pad e one [(0,0), (0,0), (1,1), (0,0)]; g = reduce_window f max [1, 1, 3, 1]
            mean = reduce g sum [2,3]; gate = broadcast mean [2,3,6,5] axes=[0,1]; h = mul g gate
            both = concat h d axis=1; flat = reshape both [2,6,30]
            i = transpose flat [0,2,1]; j = conv i narrow [1] groups=1; k = transpose j [0,2,1]; y = reduce k max [2]
            return y
        }",
    );
    assert_eq!(count(&optimize_and_compare(&network), |op| matches!(op, Op::Transpose { .. })), 1);
    check_unchanged("fn(x: f32[2,3], y: f32[3,2]) { a = transpose x [1,0]; b = add a y; return b }");
}

#[test]
fn weights_are_not_copied_and_broadcasts_not_expanded() -> Result<()> {
    let weights = Tensor::vector((0..90_000).map(|i| i as f32).collect());
    let mut ir = Builder::new();
    let (flat, same) = (ir.constant(weights.clone()), ir.constant(Tensor::vector(vec![7f32; 90_000])));
    let matrix = ir.reshape(flat, &[300, 300])?;
    let (rows, columns) = (ir.iota(DType::I32, &[300, 300], 0)?, ir.iota(DType::I32, &[300, 300], 1)?);
    let results = [ir.transpose_matrices(matrix)?, ir.neg(flat)?, ir.exp(same)?, ir.lt(rows, columns)?];
    let optimized = optimize(ir.finish(&results), Context::ISOLATED)?;
    let constants = optimized.values().filter_map(|value| optimized.as_constant(value));
    assert!(
        constants
            .filter(|constant| constant.len() > 300)
            .all(|constant| constant.as_ptr() == weights.as_ptr())
    );
    Ok(())
}

#[test]
fn a_long_chain_needs_no_stack() -> Result<()> {
    let mut ir = Builder::new();
    let first = ir.parameter(Shape::new(DType::F32, &[1])?);
    let joined = (0..5_000).try_fold(first, |joined, _| ir.concat(&[joined, first], 0))?;
    let head = ir.slice_axis(joined, 0, 0..2)?;
    assert!(optimize(ir.finish(&[head]), Context::ISOLATED)?.instructions().len() < 5_002);
    Ok(())
}
