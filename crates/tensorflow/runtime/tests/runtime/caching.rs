use tensorkiln_hlo::{BinaryOp, Op, Program};
use tensorkiln_runtime::SessionOptions;
use tensorkiln_tensor::Tensor;

use crate::attrs;
use crate::builder::*;

#[test]
fn the_least_recently_used_shape_makes_room() {
    let mut g = Nodes::default();
    let x = g.input(I32);
    let y = g.op("Neg", &[x]);
    let model = g.load_with(SessionOptions { cache_capacity: 2, ..SessionOptions::default() });
    let lowerings = [1, 2, 1, 3, 1, 2].map(|len| {
        assert_eq!(model.fetch(&[(x, ints(0..len))], y), ints((0..len).map(|value| -value)));
        model.session.statistics().lowerings
    });
    assert_eq!(lowerings, [1, 2, 2, 3, 3, 4]);
}

#[test]
fn a_light_cluster_is_compiled_once_its_new_shape_recurs() {
    let mut g = Nodes::default();
    let x = g.input(I32);
    let y = g.op("Neg", &[x]);
    let model = g.load();
    let compilations = [1, 2, 2, 2, 2].map(|len| {
        model.fetch(&[(x, ints(0..len))], y);
        model.programs().len()
    });
    assert_eq!(compilations, [1, 1, 1, 2, 2]);
}

#[test]
fn work_on_floats_is_never_interpreted_first() {
    let mut g = Nodes::default();
    let x = g.input(F32);
    let y = g.with_int("Sum", x, 0);
    let model = g.load();
    let compilations = [1, 2, 2, 2, 3].map(|len| {
        model.fetch(&[(x, ones(&[len]))], y);
        model.programs().len()
    });
    assert_eq!(compilations, [1, 2, 2, 2, 3]);
}

#[test]
fn a_cut_that_other_inputs_needed_does_not_change_what_is_fused() {
    let mut g = Nodes::default();
    let (predicate, x) = (g.input(BOOL), g.input(F32));
    let squares = g.op("Mul", &[x, x]);
    let chosen = g.branch(predicate, squares, |g, x| g.op("Unique", &[x]), |_, x| x);
    let y = g.op("AddV2", &[chosen, chosen]);
    let model = g.load();
    for (taken, len) in [(true, 2), (false, 2), (true, 3), (false, 3)] {
        model.fetch(&[(predicate, flag(taken)), (x, ones(&[len]))], y);
    }
    let has =
        |program: &Program, op| program.computation.instructions().iter().any(|it| it.op == Op::Binary(op));
    assert_eq!(
        model.programs().iter().filter(|it| has(it, BinaryOp::Mul) && has(it, BinaryOp::Add)).count(),
        2
    );
}

#[test]
fn varying_shapes_are_not_cut_off_where_a_product_meets_a_sum() {
    let mut g = Nodes::default();
    let (varying, x) = (g.input(F32), g.input(F32));
    let total = g.op("MatMul", &[x, x]);
    let y = g.op("AddV2", &[total, varying]);
    let model = g.load();
    for dims in [&[1][..], &[32], &[1, 32]] {
        model.fetch(&[(varying, ones(dims)), (x, ones(&[32, 32]))], y);
    }
    assert_eq!(model.programs().len(), 3);
    assert_eq!(model.programs_with(|op| matches!(op, Op::Dot)), 3);
}

#[test]
fn costly_work_on_constants_is_left_to_compiled_code() {
    let mut g = Nodes::default();
    let (matrix, axes) = (g.constant(ones(&[80, 80])), g.constant(ints([0, 1])));
    let product = g.op("MatMul", &[matrix, matrix]);
    let total = g.op("Max", &[product, axes]);
    let size = g.op_with("Cast", &[total], attrs!(DstT = I32));
    let (zero, one) = (g.int(0), g.int(1));
    let counted = g.op("Range", &[zero, size, one]);
    let model = g.load();
    assert_eq!(model.fetch(&[], size), int(80));
    assert_eq!(model.fetch(&[], counted), ints(0..80));
    assert_eq!(model.programs_with(|op| matches!(op, Op::Dot)), 2);
}

#[test]
fn a_fed_shape_joins_the_key_without_a_cut() {
    let mut g = Nodes::default();
    let (x, shape) = (g.input(F32), g.input(I32));
    let negated = g.op("Neg", &[x]);
    let y = g.op("Reshape", &[negated, shape]);
    let model = g.load();
    for dims in [[2, 3], [3, 2], [2, 3]] {
        assert_eq!(
            model.fetch(&[(x, ones(&[6])), (shape, ints(dims))], y).dims(),
            dims.map(|size| size as usize)
        );
    }
    assert_eq!(model.session.statistics().lowerings, 2);
}

#[test]
fn heavy_work_is_not_compiled_again_for_shapes_that_it_does_not_see() {
    let mut g = Nodes::default();
    let (varying, x) = (g.input(F32), g.input(F32));
    let total = g.with_int("Sum", varying, 0);
    let scaled = g.op("Mul", &[x, total]);
    let y = g.op("MatMul", &[scaled, x]);
    let model = g.load();
    for len in 1..8 {
        let expected = Tensor::from_vec(&[32, 32], vec![32.0 * len as f32; 1024]).unwrap();
        assert_eq!(model.fetch(&[(varying, ones(&[len])), (x, ones(&[32, 32]))], y), expected);
    }
    assert_eq!(model.programs_with(|op| matches!(op, Op::Dot)), 2);
}

#[test]
fn a_network_is_not_compiled_again_for_each_size_of_picture() {
    let mut g = Nodes::default();
    let (picture, size, filter) = (g.input(F32), g.constant(ints([8, 8])), g.constant(ones(&[3, 3, 3, 256])));
    let resized = g.op("ResizeBilinear", &[picture, size]);
    let features = g.op_with("Conv2D", &[resized, filter], attrs!(strides = vec![1i64; 4], padding = "SAME"));
    let y = g.with_int("Mean", features, 1);
    let model = g.load();
    (9..15).for_each(|side| drop(model.fetch(&[(picture, ones(&[1, side, side + 1, 3]))], y)));
    assert_eq!(model.programs_with(|op| matches!(op, Op::Conv(_))), 2);
}

#[test]
fn concurrent_first_calls_compile_once() {
    let mut g = Nodes::default();
    let x = g.input(I32);
    let y = g.op("Square", &[x]);
    let model = &g.load();
    std::thread::scope(|threads| {
        for value in 0..4 {
            threads.spawn(move || assert_eq!(model.fetch(&[(x, int(value))], y), int(value * value)));
        }
    });
    assert_eq!(model.programs().len(), 1);
}
