//! The rules for loops and cases.

use tensorkiln_hlo::{Computation, Op};

use crate::support::{check_pass, check_unchanged, count, optimize_and_compare, parse};

/// A loop with a counter `i` below `limit`, and more `state` that starts as `first` and ends as `last`.
fn counted(limit: i32, [first, state, last]: [&str; 3], body: &str, next: &str) -> String {
    format!(
        "zero = constant i32[] 0
        trips, {last} = while zero {first}
            fn(i: i32[], {state}) {{ limit = constant i32[] {limit}; go = lt i limit; return go }}
            fn(i: i32[], {state}) {{ {body}; one = constant i32[] 1; next = add i one; return next {next} }}"
    )
}

fn loop_body(computation: &Computation) -> &Computation {
    computation.instructions().iter().find_map(|instruction| instruction.op.regions().nth(1)).unwrap()
}

#[test]
fn constants_move_in_and_invariant_work_moves_out() {
    let state = ["x w b", "h: f32[1,2], w: f32[2,2], b: f32[1,2]", "y, w2, b2"];
    let before = counted(3, state, "p = dot h w; e = abs b; s = add p e", "s w b");
    let state = ["x e", "h: f32[1,2], e: f32[1,2]", "y, e2"];
    let after = counted(3, state, "w = constant f32[2,2] [1,2,3,4]; p = dot h w; s = add p e", "s e");
    check_pass(
        &format!(
            "fn(x: f32[1,2], b: f32[1,2]) {{ w = constant f32[2,2] [1,2,3,4]; {before}; return y b2 trips }}"
        ),
        &format!(
            "fn(x: f32[1,2], b: f32[1,2]) {{ e = abs b; {after}; three = constant i32[] 3; return y b three }}"
        ),
    );
}

#[test]
fn an_assignment_stays_in_its_loop() {
    let state = ["v x", "v: f32[2], x: f32[2]", "last, y"];
    let looped = counted(3, state, "new = assigned x variable=0", "new x");
    let optimized =
        optimize_and_compare(&parse(&format!("fn(v: f32[2], x: f32[2]) {{ {looped}; return last }}")));
    assert!(loop_body(&optimized).instructions().iter().any(|it| matches!(it.op, Op::Assigned { .. })));
}

#[test]
fn unused_state_and_a_second_counter_go() {
    let state = ["x x zero", "a: i32[], unused: i32[], j: i32[]", "y, z, k"];
    let before = counted(
        4,
        state,
        "b = add a j; c = mul unused a; step = constant i32[] 1; j2 = add step j",
        "b c j2",
    );
    let after = counted(4, ["x", "a: i32[]", "y"], "b = add a i", "b");
    check_pass(
        &format!("fn(x: i32[]) {{ {before}; return y }}"),
        &format!("fn(x: i32[]) {{ {after}; return y }}"),
    );
}

#[test]
fn swapped_state_stays() {
    let swapping = counted(3, ["x y", "a: i32[], b: i32[]", "c, d"], "e = neg a", "b e");
    check_unchanged(&format!("fn(x: i32[], y: i32[]) {{ {swapping}; return c }}"));
}

#[test]
fn a_counter_s_range_removes_checks_that_it_proves() {
    let program = |limit, body| {
        format!("fn(x: i32[]) {{ {}; return y }}", counted(limit, ["x", "a: i32[]", "y"], body, "b"))
    };
    let checked = r#"last = constant i32[] 4; ok = le i last; check ok internal ["outside"]; index = min i last; b = add a index"#;
    check_pass(&program(5, checked), &program(5, "b = add a i"));
    check_unchanged(&program(6, checked));
    let unsigned = r#"u = bitcast i u32; size = constant u32[] 5; ok = lt u size; check ok internal ["outside"]; b = add a i"#;
    check_pass(&program(5, unsigned), &program(5, "b = add a i"));
    check_unchanged(&program(6, unsigned));
}

#[test]
fn a_counter_that_wraps_around_has_no_range() {
    check_unchanged(
        r#"fn() {
            start = constant i8[] 0
            end = while start
                fn(i: i8[]) { limit = constant i8[] 125; go = lt i limit; return go }
                fn(i: i8[]) {
                    zero = constant i8[] 0; ok = ge i zero; check ok internal ["wrapped"]
                    step = constant i8[] 100; next = add i step; return next
                }
            return end
        }"#,
    );
}

#[test]
fn loops_of_no_trip_or_one_dissolve() {
    let program = |limit| {
        format!("fn(x: f32[3]) {{ {}; return y }}", counted(limit, ["x", "a: f32[3]", "y"], "b = exp a", "b"))
    };
    check_pass(&program(0), "fn(x: f32[3]) { return x }");
    check_pass(&program(1), "fn(x: f32[3]) { y = exp x; return y }");
}

#[test]
fn a_case_on_a_constant_is_its_branch() {
    let branches = "[fn(a: f32[3]) { b = neg a; return b }, fn(a: f32[3]) { b = abs a; return b }]";
    for (index, op) in [(0, "neg"), (1, "abs"), (-1, "abs")] {
        check_pass(
            &format!("fn(x: f32[3]) {{ i = constant i32[] {index}; y = case i x {branches}; return y }}"),
            &format!("fn(x: f32[3]) {{ y = {op} x; return y }}"),
        );
    }
    check_unchanged(&format!("fn(x: f32[3], i: i32[]) {{ y = case i x {branches}; return y }}"));
}

#[test]
fn a_projection_of_each_step_s_input_is_done_for_all_steps_at_once() {
    let dots_in_body = |trips| {
        let state =
            ["first xs u w", "h: f32[2,3], xs: f32[2,6,4], u: f32[4,3], w: f32[3,3]", "y, xs2, u2, w2"];
        let body = "entry = dynamic_slice xs i i i [2,1,4]; x = reshape entry [2,4]
            projected = dot x u; carried = dot h w; sum = add projected carried; new = tanh sum";
        let recurrence = counted(trips, state, body, "new xs u w");
        let program = format!(
            "fn(first: f32[2,3], xs: f32[2,6,4], u: f32[4,3], w: f32[3,3]) {{ {recurrence}; return y }}"
        );
        count(loop_body(&optimize_and_compare(&parse(&program))), |op| *op == Op::Dot)
    };
    assert_eq!(dots_in_body(6), 1);
    // Most of the larger product would be wasted.
    assert_eq!(dots_in_body(2), 2);
}
