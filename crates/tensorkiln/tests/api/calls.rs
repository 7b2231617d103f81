use std::thread;

use tensorkiln::{DType, Device, ErrorKind, Model, Options, Tensor};

use crate::{assert_fails, fixture, load, x, y};

#[test]
fn each_device_gives_the_answer() {
    for device in [Device::Cpu, Device::Interpreter] {
        let model = Model::load_with(fixture("tf2"), &Options::new().device(device).threads(2)).unwrap();
        assert_eq!(model.default_signature().unwrap().call([("x", x())]).unwrap()["y"], y());
    }
}

#[test]
fn a_signature_describes_itself_and_outlives_its_model() {
    let signature = load("tf2").default_signature().unwrap().clone();
    let input = &signature.inputs()[0];
    assert_eq!(
        (input.name(), input.dtype(), input.shape()),
        ("x", Some(DType::F32), Some(&[None, Some(3)][..]))
    );
    assert_eq!(signature.call([("x", x())]).unwrap().into_vec(), [y()]);
}

#[test]
fn wrong_calls_show_the_right_ones() {
    let model = load("tf2");
    let affine = model.default_signature().unwrap();
    assert_fails(
        model.signature("predict"),
        "its signatures are: echo, increment, rows, scale, serving_default",
    );
    assert_fails(affine.call([("input", x())]), "has no input \"input\"; its inputs are: x f32[?, 3]");
    assert_fails(affine.call(Vec::<(&str, Tensor)>::new()), "needs input \"x\"");
    assert_fails(affine.call([("x", x()), ("x", x())]), "given twice");
    assert_fails(affine.call([("x", y())]), "input \"x\" must have shape [?, 3], but has [2, 2]");
    let text = Tensor::from_strings(&[1, 3], ["a", "b", "c"]).unwrap();
    assert_fails(affine.call([("x", text)]), "input \"x\": expected f32 elements, but got string[1, 3]");
}

#[test]
fn an_input_with_a_default_may_be_left_out() {
    let model = load("tf2");
    let scale = model.signature("scale").unwrap();
    assert_eq!(scale.call([("x", Tensor::scalar(2))]).unwrap()["scaled"], Tensor::scalar(6.0f32));
    let both = [("x", Tensor::scalar(2)), ("factor", Tensor::scalar(0.5))];
    assert_eq!(scale.call(both).unwrap()["scaled"], Tensor::scalar(1.0f32));
}

#[test]
fn a_failed_op_names_its_node_and_leaves_the_model_usable() {
    let model = load("tf2");
    let rows = |index: i32| model.signature("rows")?.call([("indices", Tensor::new(&[1], [index])?)]);
    assert_eq!(rows(3).unwrap_err().kind(), ErrorKind::InvalidArgument);
    assert_fails(rows(3), "Gather");
    assert_eq!(rows(2).unwrap()["rows"].as_slice::<f32>().unwrap(), [5.0, 6.0]);
}

#[test]
fn any_tensor_may_be_fed() {
    let model = load("frozen.pb");
    assert_eq!(model.run(&["y", "x:0"], &[("x", x())], &[]).unwrap(), [y(), x()]);
    let product = Tensor::new(&[1, 2], [1.0, 2.0]).unwrap();
    assert_eq!(
        model.run(&["y:0"], &[("product:0", product)], &[]).unwrap()[0].as_slice::<f32>().unwrap(),
        [1.5, 1.5]
    );
    assert_fails(model.run(&["z"], &[], &[]), "no node \"z\"");
    assert_fails(model.run(&["y"], &[("x", y())], &[]), "must have shape [?, 3]");
    assert_fails(model.run(&["y"], &[("X", x())], &[]), "no node \"X\"; its placeholders are: x:0 f32[?, 3]");
    assert_fails(model.default_signature(), "its likely outputs are: y:0");
}

#[test]
fn concurrent_calls_of_many_shapes_get_their_own_answers() {
    let model = load("tf2");
    let affine = model.default_signature().unwrap();
    thread::scope(|scope| {
        for thread in 0..4 {
            scope.spawn(move || {
                for call in 0..40 {
                    let (rows, value) = (1 + call % 5, (100 * thread + call) as f32);
                    let x = Tensor::new(&[rows, 3], [value, 0.0, 0.0].repeat(rows)).unwrap();
                    let outputs = affine.call([("x", x)]).unwrap();
                    assert_eq!(
                        outputs["y"].as_slice::<f32>().unwrap(),
                        [value + 0.5, 2.0 * value - 0.5].repeat(rows)
                    );
                }
            });
        }
    });
}

#[test]
fn concurrent_updates_lose_nothing_and_stay_in_their_model() {
    let add = |model: &Model, by: i64| {
        model.signature("increment").unwrap().call([("by", Tensor::scalar(by))]).unwrap()
    };
    let model = load("tf2");
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| (0..50).for_each(|_| drop(add(&model, 1))));
        }
    });
    assert_eq!(add(&model, 0)["count"], Tensor::scalar(210i64));
    assert_eq!(add(&load("tf2"), 0)["count"], Tensor::scalar(10i64));
}
