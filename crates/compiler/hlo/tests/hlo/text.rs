use tensorkiln_hlo::text;

use crate::support::parse;

const SAMPLE: &str = r#"fn(v0: f32[2, 3], v1: i32[]) {
  v2: f32[3, 2] = transpose v0 [1, 0] @"model/\"t\" (Transpose)"
  v3 = constant c64[2] [(1.0, -0.0), (-inf, -NaN)]
  v4 = constant string[] "a\x00\xff\n"
  v5 = constant u64[1] [18446744073709551615]
  v6: f32[3, 3] = reduce_window v2 max [1, 2 stride=2 dilation=3 padding=(3, 3, 1)]
  v7: f32[3, 1], v8: i64[3, 1] = top_k v6 descending k=1
  v9: f32[3, 3] = scan v6 log_sum_exp axis=1 reverse=true exclusive=false
  v10: i32[] = while v1 fn(v0: i32[]) {
    v1: bool[] = lt v0 v0
    check v1 v0 invalid_argument ["got ", element 0, position, summary 0 limit=3]
    return v1
  } fn(v0: i32[]) {
    v1: i32[] = recv "in" i32[]
    send v1 "out"
    return v1
  }
  return v10 v2
}"#;

fn error(text: &str) -> String {
    text::parse(text, &[]).unwrap_err().to_string()
}

#[test]
fn text_prints_as_it_was_written() {
    assert_eq!(parse(SAMPLE).to_string(), SAMPLE);
}

#[test]
fn a_large_constant_is_a_handle() {
    let computation = parse("fn() { w = constant f32[100] 2; return w }");
    let (written, constants) = text::print(&computation);
    assert_eq!(written, "fn() {\n  v0 = constant f32[100] #0\n  return v0\n}");
    assert_eq!(text::parse(&written, &constants).unwrap(), computation);
    assert_eq!(error(&written), "line 2: no constant #0 of shape f32[100] was given");
}

#[test]
fn errors_name_the_line_and_the_cause() {
    assert_eq!(error("fn(x: f32[2]) {\n y = cube x\n return y }"), "line 2: there is no op `cube`");
    assert_eq!(error("fn(x: f32[2]) { y: f32[3] = neg x; return y }"), "line 1: `y` is f32[2]");
    assert_eq!(error("fn(x: f32[2]) { x = neg x; return x }"), "line 1: the name `x` is taken");
    assert_eq!(error("fn(x: f32[2]) { y = not x; return y }"), "line 1: not: not is not defined for f32[2]");
    assert_eq!(error("fn() { return y }"), "line 1: expected `}`, but found `y`");
    assert_eq!(error("fn() { c = constant i8[] 200; return c }"), "line 1: 200 is not a i8");
}

#[test]
fn deep_nesting_is_refused() {
    assert_eq!(error(&"fn() { while ".repeat(100_000)), "line 1: computations are nested more than 64 deep");
}

#[test]
fn damaged_text_never_panics() {
    for cut in 0..SAMPLE.len() {
        assert!(text::parse(&SAMPLE[..cut], &[]).is_err());
        for filler in ["", "é", "9999999999999", "\""] {
            let _ = text::parse(&[&SAMPLE[..cut], filler, &SAMPLE[cut + 1..]].concat(), &[]);
        }
    }
}
