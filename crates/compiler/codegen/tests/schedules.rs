//! What programs are scheduled as. That the steps compute the right values is tested in the back ends.

use std::sync::Arc;

use tensorkiln_codegen::{
    Action, ConvShape, ConvTraits, Precomputed, Rule, Schedule, Step, Target, Tuning, schedule,
};
use tensorkiln_error::Result;
use tensorkiln_hlo::{Alias, Computation, Context, Program, interpret, text};

struct TwoCores;

impl Target for TwoCores {
    fn rules(&self) -> &[Rule] {
        Rule::ALL
    }

    fn tuning(&self) -> Tuning {
        Tuning {
            threads: 2,
            lanes: 8,
            short_row: 16,
            band_bytes: 64 << 10,
            max_slab_iterations: usize::MAX,
            window_bytes: 192 << 10,
            unshared_bytes: 0,
        }
    }

    fn conv_traits(&self, _: ConvShape) -> ConvTraits {
        ConvTraits { pads: true, works_by_rows: true }
    }

    fn precompute(&self, recipe: Computation, context: &Context) -> Result<Arc<Precomputed>> {
        Ok(Arc::new(Precomputed { value: interpret(&recipe, &[], context)?.remove(0), recipe }))
    }
}

fn lines(steps: &[Step]) -> Vec<String> {
    let of_step = |step: &Step| match &step.action {
        Action::While { body, .. } => format!("while {{ {} }}", lines(body).join("; ")),
        action => action.to_string(),
    };
    steps.iter().map(of_step).collect()
}

#[track_caller]
fn check(program: &str, updated: &[usize], expected: &[&str]) -> Schedule {
    let aliases = updated.iter().enumerate().map(|(result, &argument)| Alias { result, argument }).collect();
    let schedule = schedule(
        &Program { computation: text::parse(program, &[]).unwrap(), aliases },
        &TwoCores,
        Context::ISOLATED,
    )
    .unwrap();
    assert_eq!(lines(&schedule.steps), expected);
    schedule
}

#[test]
fn views_and_elementwise_ops_make_one_kernel() {
    let program = "fn(x: f32[6, 20], y: f32[4]) {
        t = transpose x [1, 0]; r = reshape t [5, 4, 6]; b = broadcast y [5, 4, 6] axes=[1]
        s = add r b; e = exp s; return e }";
    assert_eq!(check(program, &[], &["loop [5, 4, 6] add exp"]).arena_bytes, 0);
}

#[test]
fn work_is_not_repeated_under_a_broadcast() {
    let program =
        "fn(x: f32[8], y: f32[9, 8]) { e = exp x; b = broadcast e [9, 8] axes=[1]; s = add b y; return s }";
    check(program, &[], &["loop [8] exp", "loop [9, 8] add"]);
}

#[test]
fn a_reshape_that_no_loop_can_follow_is_stored() {
    let program =
        "fn(x: f32[3, 4]) { t = transpose x [1, 0]; r = reshape t [3, 4]; u = transpose r [1, 0]; return u }";
    check(program, &[], &["loop [4, 3]", "loop [4, 3]"]);
}

#[test]
fn a_softmax_runs_in_bands_and_needs_no_arena() {
    let program = "fn(x: f32[512, 256]) {
        m = reduce x max [1]; mb = broadcast m [512, 256] axes=[0]; d = sub x mb; e = exp d
        s = reduce e sum [1]; sb = broadcast s [512, 256] axes=[0]; q = div e sb; return q }";
    let bands =
        "bands of [512, 256] reduce-max | [512, 256] sub exp | [512, 256] reduce-sum | [512, 256] div";
    assert_eq!(check(program, &[], &[bands]).arena_bytes, 0);
}

#[test]
fn a_product_reads_through_a_transpose_and_takes_its_epilogue() {
    let program = "fn(x: f32[5, 7], w: f32[9, 7], b: f32[9]) {
        t = transpose w [1, 0]; p = dot x t; bb = broadcast b [5, 9] axes=[1]; s = add p bb; y = tanh s; return y }";
    assert_eq!(check(program, &[], &["matmul [5, 7] [7, 9] then add tanh"]).arena_bytes, 0);
}

#[test]
fn a_wide_layer_between_two_products_is_never_stored_whole() {
    let program = "fn(x: f32[512, 16]) {
        u = constant f32[16, 256] 1.0; v = constant f32[256, 16] 2.0; h = dot x u; y = dot h v; return y }";
    let pipeline = "pipeline of matmul [512, 16] [16, 256] | matmul [512, 256] [256, 16]";
    assert_eq!(check(program, &[], &[pipeline]).arena_bytes, 0);
}

#[test]
fn weights_are_cast_once_but_a_broadcast_is_not_expanded() {
    let program = "fn(x: f32[5, 7]) {
        half = constant f16[7, 9] 1.0; w = convert half f32; p = dot x w
        row = constant f32[9] 2.0; rows = broadcast row [5, 9] axes=[1]; e = neg rows; y = add p e; return y }";
    assert_eq!(check(program, &[], &["matmul [5, 7] [7, 9] then neg add"]).precomputed.len(), 1);
}

#[test]
fn a_matrix_times_a_vector_is_a_reduction() {
    check(
        "fn(x: f32[5, 70], v: f32[70, 1]) { y = dot x v; return y }",
        &[],
        &["loop [5, 70] mul reduce-sum"],
    );
}

#[test]
fn a_variable_is_updated_in_place() {
    let program = "fn(v: f32[1000], d: f32[]) { b = broadcast d [1000] axes=[]; n = add v b; return n }";
    assert_eq!(check(program, &[0], &["loop [1000] add"]).arena_bytes, 0);
}

#[test]
fn a_variable_that_is_read_elsewhere_is_updated_through_a_copy() {
    let program = "fn(v: f32[9, 9]) { t = transpose v [1, 0]; n = add v t; return n }";
    check(program, &[0], &["loop [9, 9] add", "copy f32[9, 9]"]);
}

#[test]
fn a_variable_holds_no_intermediate_value_when_a_check_fails() {
    let program = r#"fn(v: f32[9], u: f32[1], i: i32[], ok: bool[]) {
        a = neg v; check ok invalid_argument ["no"]; n = dynamic_update_slice a u i; return n }"#;
    assert!(
        check(program, &[0], &["loop [9] neg", "check", "dynamic_update_slice", "copy f32[9]"]).arena_bytes
            > 0
    );
}

#[test]
fn a_loop_updates_its_state_in_place() {
    let program = "fn(list: f32[100, 8], row: f32[1, 8], i: i32[]) {
        l, r, n = while list row i
          fn(l: f32[100, 8], r: f32[1, 8], i: i32[]) { end = constant i32[] 100; go = lt i end; return go }
          fn(l: f32[100, 8], r: f32[1, 8], i: i32[]) {
            zero = constant i32[] 0; one = constant i32[] 1
            m = dynamic_update_slice l r i zero; j = add i one; return m r j }
        return l }";
    check(program, &[], &["copy f32[100, 8]", "copy i32[]", "while { dynamic_update_slice; loop [1] add }"]);
}
