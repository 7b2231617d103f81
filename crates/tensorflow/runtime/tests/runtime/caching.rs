use tensorkiln_hlo::Op;
use tensorkiln_runtime::SessionOptions;
use tensorkiln_tensor::Tensor;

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
