//! Sorts and reductions that take a body.

use tensorkiln_hlo::{Algorithm, Builder, Computation, Context, Op, Value, interpret};
use tensorkiln_tensor::Tensor;

use crate::support::{count, parse};

fn run(
    arguments: &[Tensor],
    build: impl FnOnce(&mut Builder, &[Value]) -> Vec<Value>,
) -> (Computation, Vec<Vec<i64>>) {
    let mut ir = Builder::new();
    let parameters: Vec<_> = arguments.iter().map(|x| ir.parameter(x.shape().clone())).collect();
    let results = build(&mut ir, &parameters);
    let computation = ir.finish(&results);
    let results = interpret(&computation, arguments, Context::ISOLATED).unwrap();
    (computation, results.iter().map(|result| result.to_i64s().unwrap()).collect())
}

#[test]
fn comparators_sort_stably_and_the_usual_ones_need_no_network() {
    type Key = fn(i32, i32) -> (i32, i32);
    let comparators: [(&str, bool, Key); 6] = [
        ("r = lt a b", true, |a, _| (a, 0)),
        ("r = lt y x", true, |_, x| (-x, 0)),
        ("p = mul a x; q = mul b y; r = gt q p", true, |a, x| (a * x, 0)),
        (
            "less = lt a b; tie = eq b a; next = gt x y; both = and next tie; r = or both less",
            true,
            |a, x| (a, -x),
        ),
        ("d = sub a b; zero = constant i32[] 0; r = lt d zero", false, |a, _| (a, 0)),
        ("p = add a y; q = add b x; r = lt p q", false, |a, x| (a - x, 0)),
    ];
    for (body, recognised, key) in comparators {
        let comparator = parse(&format!("fn(a: i32[], b: i32[], x: i32[], y: i32[]) {{ {body}; return r }}"));
        for size in [0, 1, 2, 16, 37] {
            let mut pairs: Vec<_> = (0..size).map(|i| (i * 7 % 5 - 2, i * 11 % 13 - 6)).collect();
            let (first, second): (Vec<_>, Vec<_>) = pairs.iter().copied().unzip();
            let columns = [first, second].map(|column| Tensor::from_vec(&[pairs.len(), 1], column).unwrap());
            let (computation, sorted) =
                run(&columns, |ir, operands| ir.sort_with(operands, 0, &comparator).unwrap());
            pairs.sort_by_key(|&(a, x)| key(a, x));
            let expected: (Vec<_>, Vec<_>) = pairs.iter().map(|&(a, x)| (i64::from(a), i64::from(x))).unzip();
            assert_eq!(sorted, [expected.0, expected.1], "{body}");
            assert_eq!(
                count(&computation, |op| matches!(op, Op::Algorithm(Algorithm::Sort { .. }))),
                recognised.into()
            );
        }
    }
}

#[test]
fn a_reduction_keeps_its_elements_in_order() {
    // Joins two numbers, each given with ten to the power of its length.
    let join = parse(
        "fn(a: i64[], p: i64[], b: i64[], q: i64[]) { shifted = mul a q; digits = add shifted b; power = mul p q; return digits power }",
    );
    let digits = Tensor::from_vec(&[3, 2, 2], (0..12i64).map(|i| i % 10).collect()).unwrap();
    let powers = Tensor::from_vec(&[3, 2, 2], vec![10i64; 12]).unwrap();
    let arguments = [digits, powers, Tensor::scalar(7i64), Tensor::scalar(10i64)];
    let (_, reduced) =
        run(&arguments, |ir, all| ir.reduce_with(&all[..2], &all[2..], &[2, 0], &join).unwrap());
    assert_eq!(reduced, [[7_014_589, 7_236_701], [10_000_000; 2]]);
}
