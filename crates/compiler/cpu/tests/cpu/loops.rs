//! Small loops, which become one function, and loops of many rows, which run in bands.

use std::time::Duration;

use tensorkiln_error::ErrorKind;
use tensorkiln_hlo::testing::sample_tensor;
use tensorkiln_hlo::{Computation, Context, interpret, text};
use tensorkiln_limits::{Budget, Limits};
use tensorkiln_tensor::guard::{Edge, with_guards};
use tensorkiln_tensor::{DType, Tensor};

use crate::support::{compile, device, run, shared, steps_of};

/// A loop of `trips` over a state, whose body also has the counter `i`, and returns the `next` of each name.
fn looping(state: &[(&str, String)], body: &str, next: &str) -> Computation {
    let typed: String = state.iter().map(|(name, shape)| format!(", {name}: {shape}")).collect();
    let names: Vec<_> = state.iter().map(|it| it.0).collect();
    let last: Vec<_> = names.iter().map(|name| format!("last_{name}")).collect();
    let source = format!(
        "fn(trips: i32[]{typed}) {{ first = constant i32[] 0
            n, t, {} = while first trips {}
                fn(i: i32[], trips: i32[]{typed}) {{ more = lt i trips; return more }}
                fn(i: i32[], trips: i32[]{typed}) {{
                    one = constant i32[] 1; zero = constant i32[] 0; j = add i one; {body}; return j trips {next} }}
            return {} }}",
        last.join(", "),
        names.join(" "),
        last.join(" ")
    );
    text::parse(&source.replace("\n                fn", " fn"), &[]).unwrap()
}

fn arguments(computation: &Computation, trips: i32) -> Vec<Tensor> {
    let shapes = computation.shapes(&computation.parameters()[1..]);
    [Tensor::scalar(trips)]
        .into_iter()
        .chain((1..).zip(shapes).map(|(seed, it)| sample_tensor(&it, seed, false).unwrap()))
        .collect()
}

#[track_caller]
fn check(computation: Computation, trips: &[i32]) {
    check_as("1 while", computation, trips);
}

/// One of the steps must have these words.
#[track_caller]
fn check_as(words: &str, computation: Computation, trips: &[i32]) {
    if device(1).generates_code() {
        let steps = steps_of(computation.clone());
        assert!(steps.iter().any(|it| it.contains(words)), "{steps:?}");
    }
    for (&trips, edge) in trips.iter().zip([Edge::End, Edge::Start].into_iter().cycle()) {
        let arguments = arguments(&computation, trips);
        let actual = with_guards(edge, || run(&*compile(&device(2), computation.clone()), &arguments));
        let expected = interpret(&computation, &arguments, Context::ISOLATED);
        let values =
            |results: &Vec<Tensor>| results.iter().map(|it| it.to_f64s().unwrap()).collect::<Vec<_>>();
        assert_eq!(
            actual.as_ref().map(values),
            expected.as_ref().map(values),
            "{trips} trips of {computation}"
        );
    }
}

#[test]
fn a_scan_reads_and_writes_rows_of_every_width() {
    for dtype in [DType::I8, DType::U16, DType::I32, DType::I64, DType::F16, DType::F32, DType::F64] {
        for width in [1, 2, 3, 7, 12] {
            let (row, all) = (format!("{dtype}[1, {width}]"), format!("{dtype}[20, {width}]"));
            let body = format!(
                "x = dynamic_slice xs i zero [1, {width}]; r = reverse sum [1]; s = add r x; m = dynamic_update_slice ys s j zero"
            );
            check(looping(&[("xs", all.clone()), ("ys", all), ("sum", row)], &body, "xs m s"), &[0, 1, 25]);
        }
    }
}

#[test]
fn small_products_and_reductions_are_written_out() {
    for (dtype, size) in [("f32", 2), ("f32", 4), ("f64", 3), ("f64", 5), ("i32", 4), ("i64", 6), ("i8", 4)] {
        let matrix = format!("{dtype}[{size}, {size}]");
        let body = format!(
            "t = transpose a [1, 0]; p = dot a b; q = dot p t; r = reduce q max [1]; s = reduce q sum [0, 1]
            c = broadcast r [{size}, {size}] axes=[1]; d = broadcast s [{size}, {size}] axes=[]; e = sub c d; f = sign e"
        );
        check(looping(&[("a", matrix.clone()), ("b", matrix)], &body, "b f"), &[1, 6]);
    }
}

#[test]
fn gathers_clamp_and_scatters_skip() {
    let body = "k = broadcast i [3, 1] axes=[]; moved = add at k; g = gather table moved axis=0 batch=0
        u = scatter table at g sum; w = scatter u moved g max";
    check(looping(&[("table", "i64[6, 3]".into()), ("at", "i32[3, 1]".into())], body, "w moved"), &[1, 2, 5]);
}

#[test]
fn branches_keep_the_state_that_is_in_registers() {
    let body = "three = constant i32[] 3; k = rem i three; y, z = case k a b [fn(a: f64[], b: f64[4]) { n = neg a; return n b }, \
        fn(a: f64[], b: f64[4]) { s = reduce b sum [0]; t = add a s; r = reverse b [0]; return t r }]";
    check(looping(&[("a", "f64[]".into()), ("b", "f64[4]".into())], body, "y z"), &[0, 1, 2, 10]);
}

#[test]
fn a_failed_check_shows_the_values_of_its_trip() {
    let body = r#"k = broadcast i [6] axes=[]; y = add x k; limit = constant i32[6] 40; ok = lt y limit
        check ok y invalid_argument ["got ", element 0, " at ", position]"#;
    let computation = looping(&[("x", "i32[6]".into())], body, "y");
    assert!(interpret(&computation, &arguments(&computation, 100), Context::ISOLATED).is_err());
    check(computation, &[2, 100]);
}

#[test]
fn a_long_loop_survives_its_polls_and_ends_with_its_budget() {
    let computation = looping(&[("x", "i32[]".into())], "y = add x i", "y");
    let executable = compile(&device(1), computation.clone());
    let sum = run(&*executable, &[Tensor::scalar(2_000_000), Tensor::scalar(0)]).unwrap();
    assert_eq!(sum, [Tensor::scalar((1_999_999i64 * 1_000_000) as i32)]);

    let budget = Budget::default().within(&Limits { timeout: Some(Duration::ZERO), ..Limits::default() });
    let outcome = executable.run(&mut shared(&arguments(&computation, i32::MAX)), &Context::new(&budget));
    assert_eq!(outcome.err().map(|error| error.kind()), Some(ErrorKind::Timeout));
}

#[test]
fn bands_of_independent_rows_go_through_all_the_trips() {
    let state = [
        ("xs", "f32[3, 4099, 8]"),
        ("ys", "f32[3, 4099, 8]"),
        ("h", "f32[4099, 8]"),
        ("w", "f32[8, 8]"),
        ("t2", "f32[]"),
    ];
    let body = "row = dynamic_slice xs i zero zero [1, 4099, 8]; x = reshape row [4099, 8]; p = dot h w; s = reduce p max [1]
        b = broadcast s [4099, 8] axes=[0]; d = sub p b; c = broadcast t2 [4099, 8] axes=[]; e = add d c; f = add e x; g = sign f
        out = reshape g [1, 4099, 8]; m = dynamic_update_slice ys out i zero zero; u = neg t2";
    let computation = looping(&state.map(|(name, shape)| (name, shape.to_owned())), body, "xs m g w u");
    check_as("while in", computation.clone(), &[0, 4]);

    let budget =
        Budget::default().within(&Limits { timeout: Some(Duration::from_millis(20)), ..Limits::default() });
    let outcome = compile(&device(2), computation.clone())
        .run(&mut shared(&arguments(&computation, i32::MAX)), &Context::new(&budget));
    assert_eq!(outcome.err().map(|error| error.kind()), Some(ErrorKind::Timeout));
}

#[test]
fn a_check_fails_in_every_band_alike() {
    let body = r#"four = constant i32[] 4; ok = lt i four; check ok i invalid_argument ["trip ", element 0]
        k = broadcast i [70001, 2] axes=[]; r = reverse x [1]; y = add r k"#;
    check_as("while in", looping(&[("x", "i32[70001, 2]".into())], body, "y"), &[3, 9]);
}

/// Twenty rounds that turn `a0` and `b0` into `a20` and `b20`. Each begins with `before`, which makes `c` from `a`.
fn rounds(dims: &str, before: impl Fn(usize) -> String) -> String {
    let round = |n| {
        let (before, next) = (before(n), n + 1);
        format!(
            "{before}; a{next} = add c{n} b{n}; l{n} = shl b{n} left; r{n} = shr b{n} right; o{n} = or l{n} r{n}; b{next} = xor o{n} a{next}; "
        )
    };
    format!(
        "left = constant u32{dims} 13; right = constant u32{dims} 19; {}",
        String::from_iter((0..20).map(round))
    )
}

/// The steps that shift, of a function whose results are checked.
fn shifting_steps(source: &str) -> Vec<String> {
    let computation = text::parse(source, &[]).unwrap();
    let shapes = computation.shapes(computation.parameters());
    let arguments: Vec<_> = shapes.iter().map(|shape| sample_tensor(shape, 7, false).unwrap()).collect();
    let actual = run(&*compile(&device(2), computation.clone()), &arguments);
    assert_eq!(actual, interpret(&computation, &arguments, Context::ISOLATED));
    steps_of(computation).into_iter().filter(|step| step.contains("shl")).collect()
}

#[test]
fn rounds_that_feed_two_words_are_one_loop() {
    let plain = rounds("[999]", |n| format!("c{n} = not a{n}"));
    // A small loop computes each round's key, and only the loops that add one have two levels.
    let keyed = rounds("[333, 3]", |n| {
        let (next, key) = (n + 1, n / 5 * 5);
        format!("k{next} = mul k{n} k0; w{n} = broadcast k{key} [333, 3] axes=[0]; c{n} = add a{n} w{n}")
    });
    let stacked = "x = reshape a20 [999, 1]; y = reshape b20 [999, 1]; both = concat x y axis=1; return both";
    let halves = "x = slice b20 [333, 1] starts=[0, 0] strides=[1, 1]; y = slice b20 [333, 1] starts=[0, 1] strides=[1, 1]
        z = slice b20 [333, 1] starts=[0, 2] strides=[1, 1]; s = mul x y; t = sub s z; return t";
    for source in [
        format!("fn(a0: u32[999], b0: u32[999]) {{ {plain} return a20 b20 }}"),
        format!("fn(a0: u32[999], b0: u32[999]) {{ {plain} {stacked} }}"),
        format!("fn(a0: u32[333, 3], b0: u32[333, 3], k0: u32[333]) {{ {keyed} return a20 b20 }}"),
        format!("fn(a0: u32[333, 3], b0: u32[333, 3], k0: u32[333]) {{ {keyed} {halves} }}"),
    ] {
        let steps = shifting_steps(&source);
        assert_eq!(steps.iter().map(|step| step.matches("shl").count()).sum::<usize>(), 20, "{steps:#?}");
        assert!(steps.len() == 1 || !device(1).generates_code(), "{steps:#?}");
    }
}

#[test]
fn a_row_may_be_picked_by_any_type_of_integer() {
    let body = "k = convert i u16; first = constant u16[] 0; row = dynamic_slice xs k first [1, 65536]; y = add h row";
    let state = [("xs", "i32[3, 65536]".into()), ("h", "i32[1, 65536]".into())];
    check_as("while", looping(&state, body, "xs y"), &[4]);
}

#[test]
fn a_long_body_gives_its_oldest_values_back_to_memory() {
    let products = (0..60).map(|n| {
        format!("t{n} = transpose x{n} [1, 0]; p{n} = add t{n} x0; x{} = reverse p{n} [1]; ", n + 1)
    });
    let sums = (0..60).map(|n| format!("s{} = sub x{n} s{n}; ", n + 1));
    let body = String::from_iter(products.chain(sums)) + "y = neg s60";
    let state = [("x0", "i64[8, 8]".into()), ("s0", "i64[8, 8]".into())];
    check_as("small program", looping(&state, &body, "x60 y"), &[2]);
}
