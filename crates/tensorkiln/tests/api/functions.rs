use std::collections::BTreeMap;
use std::fs;

use tensorkiln::{Model, Nest, ObjectKind, Options, Tensor};

use crate::{assert_fails, call, load, pair, recorded};

fn objects() -> Model {
    Model::load(recorded("objects")).unwrap()
}

fn row(first: f32, second: f32) -> Tensor {
    Tensor::new(&[1, 2], [first, second]).unwrap()
}

#[test]
fn a_python_value_chooses_the_trace() {
    let function = objects().function("").unwrap();
    assert_eq!(function.name(), "__call__");
    assert_eq!(function.call([row(1.0, 2.0).into()]), Ok(row(16.5, 31.5).into()));
    let trained = function.call_with([], [("training", true.into()), ("x", row(1.0, 2.0).into())]);
    assert_eq!(trained, Ok(row(-16.5, -31.5).into()));
    assert_fails(
        function.call([row(1.0, 2.0).into(), "yes".into()]),
        "training=True) -> f32[?, 2]; training cannot be",
    );
}

#[test]
fn arguments_and_results_are_nested() {
    let inputs =
        [("a", row(1.0, 2.0).into()), ("b", Nest::List(vec![5.into(), 2.into()])), ("times", 3.into())];
    let inputs = Nest::Dict(BTreeMap::from(inputs.map(|(key, value)| (key.to_owned(), value))));
    let words = Nest::List(vec!["w".into()]);
    let result =
        objects().function("nested").unwrap().call([inputs, Nest::Tuple(vec![1.0.into(), words])]).unwrap();
    let expected = [
        Tensor::from_strings(&[1], ["w"]).unwrap(),
        Tensor::scalar(1.0f32),
        row(3.0, 6.0),
        Tensor::scalar(3.0f32),
    ];
    assert_eq!(result.tensors(), expected.each_ref());
    assert_eq!(result.get("z").unwrap().get("1"), Some(&Nest::None));
}

#[test]
fn a_trace_is_a_signature_whose_tensors_are_named_by_their_places() {
    let function = objects().function("combine").unwrap();
    let scalars = [("others.1", 10.0f32), ("shift", 100.0), ("others.0", 1.0)]
        .map(|(name, it)| (name, Tensor::scalar(it)));
    let given = scalars.into_iter().chain([("x", row(1.0, 2.0))]).map(|(name, it)| (name.to_owned(), it));
    let (trace, inputs) = function.bind(given).unwrap();
    assert_eq!(format!("{trace:?}"), format!("{:?}", function.traces().unwrap()[2]));
    assert_eq!(trace.call(inputs).unwrap()["output"], Tensor::scalar(82.0f32));
}

#[test]
fn variables_of_one_name_are_told_apart_and_functions_see_what_is_assigned() {
    let model = objects();
    let scale = |path| model.variable(path).unwrap().read().unwrap().as_slice::<f32>().unwrap()[0];
    assert_eq!(["layers.0.scale", "layers.1.scale", "heads.with.dot.scale"].map(scale), [2.0, 3.0, 5.0]);
    let layer = model.function("layers.1").unwrap();
    assert_eq!(layer.call([row(1.0, 2.0).into()]), Ok(row(3.0, 6.0).into()));
    model.variable("layers.1.scale").unwrap().assign(Tensor::scalar(4i32)).unwrap();
    assert_eq!(layer.call([row(1.0, 2.0).into()]), Ok(row(4.0, 8.0).into()));
    assert_fails(model.variable("bias").unwrap().assign(row(0.0, 0.0)), "must have shape [2]");
}

#[test]
fn what_is_not_there_is_named() {
    let model = objects();
    assert!(
        matches!(model.object("words.file").unwrap().kind(), Ok(ObjectKind::Asset(path)) if path.is_file())
    );
    assert_eq!(model.object("itself.itself"), model.object(""));
    assert_fails(model.object("layers.2"), r#""layers" has no attribute "2"; it has: 0, 1"#);
    assert_fails(model.function("words"), "cannot be called; the model's functions are: __call__, combine");
    assert_fails(model.variable("words"), "is no variable");
    assert_fails(model.default_signature(), "no signatures; its functions are: __call__");
    assert_fails(load("tf1").function("serve"), "no functions or attributes");
    assert_eq!(load("frozen.pb").function_names(), Ok(Vec::new()));
}

/// The object graph ends the file, so it alone is damaged.
#[test]
fn a_damaged_object_graph_gives_errors_and_no_panic() {
    let (folder, original) =
        (tempfile::tempdir().unwrap(), fs::read(recorded("saved_again/saved_model.pb")).unwrap());
    for part in ["variables/variables.index", "variables/variables.data-00000-of-00001", "assets/words.txt"] {
        fs::create_dir_all(folder.path().join(part).parent().unwrap()).unwrap();
        fs::copy(recorded("saved_again").join(part), folder.path().join(part)).unwrap();
    }
    let start = original.windows(20).position(|bytes| bytes == b"_generic_user_object").unwrap();
    let (mut answers, mut errors) = (0, 0);
    for position in (start..original.len()).step_by(97) {
        let mut damaged = original.clone();
        damaged[position] ^= 1 << (position % 7);
        fs::write(folder.path().join("saved_model.pb"), damaged).unwrap();
        let model = Model::load(folder.path()).unwrap();
        assert_eq!(call(&model, "serving_default", &[("x", row(1.0, 2.0))]), Ok(row(16.5, 31.5)));
        let results = model.function_names().and_then(|names| {
            names.iter().try_for_each(|name| model.function(name)?.traces().map(drop))?;
            model.function("__call__")?.call([row(1.0, 2.0).into()])
        });
        *if results.is_ok() { &mut answers } else { &mut errors } += 1;
    }
    assert!(answers > 0 && errors > 0, "{answers} answers and {errors} errors");
}

#[test]
fn inputs_that_name_one_tensor_must_agree() {
    let folder = tempfile::tempdir().unwrap();
    let model = "meta_graphs {
        graph_def { node { name: 'x' op: 'Placeholder' attr { key: 'dtype' value { type: DT_FLOAT } } } }
        signature_def { key: 'both' value {
            inputs { key: 'a' value { name: 'x:0' dtype: DT_FLOAT } }
            inputs { key: 'b' value { name: 'x' dtype: DT_FLOAT } }
            outputs { key: 'y' value { name: 'x:0' dtype: DT_FLOAT } }
        } }
    }";
    fs::write(folder.path().join("saved_model.pbtxt"), model).unwrap();
    let (model, x) = (Model::load_with(folder.path(), &Options::new()).unwrap(), pair(1.0, f32::NAN));
    for names in [&["a", "b"][..], &["a"], &["b"]] {
        let inputs: Vec<_> = names.iter().map(|&name| (name, x.clone())).collect();
        assert_eq!(call(&model, "both", &inputs), Ok(x.clone()));
    }
    assert_fails(call(&model, "both", &[("a", x), ("b", pair(1.0, 2.0))]), "are given different values");
    assert_fails(call(&model, "both", &[]), "needs input");
}
