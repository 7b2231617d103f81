use std::path::Path;
use std::{fs, thread};

use tensorkiln::{Model, Options, Tensor};
use tensorkiln_graph::Checkpoint;

use crate::{assert_fails, call, fixture, load, pair};

/// A variable `v` that `assign` sets to `x`, and to which `add` adds `x` if that is finite.
fn counter() -> Model {
    let f32_as = |attr| format!("attr {{ key: '{attr}' value {{ type: DT_FLOAT }} }}");
    let (dtype, t) = (f32_as("dtype"), f32_as("T"));
    let graph = format!(
        "node {{ name: 'x' op: 'Placeholder' {dtype} }}
         node {{ name: 'v' op: 'VarHandleOp' {dtype} attr {{ key: 'shape' value {{ shape {{ unknown_rank: true }} }} }} }}
         node {{ name: 'assign' op: 'AssignVariableOp' input: ['v', 'x'] {dtype} }}
         node {{ name: 'finite' op: 'CheckNumerics' input: 'x' {t} attr {{ key: 'message' value {{ s: 'bad step' }} }} }}
         node {{ name: 'add' op: 'AssignAddVariableOp' input: ['v', 'finite'] {dtype} }}
         node {{ name: 'read' op: 'ReadVariableOp' input: 'v' {dtype} }}"
    );
    let model = Model::from_graph_def(graph, &Options::new()).unwrap();
    model.run(&[], &[("x", pair(0.0, 0.0))], &["assign"]).unwrap();
    model
}

fn add(model: &Model, x: Tensor) -> tensorkiln::Result<Vec<Tensor>> {
    model.run(&[], &[("x", x)], &["add"])
}

fn read(model: &Model) -> Tensor {
    model.run(&["read"], &[], &[]).unwrap().remove(0)
}

#[test]
fn an_update_is_in_place_unless_the_value_is_held() {
    let model = counter();
    let address = |tensor: &Tensor| tensor.as_bytes().unwrap().as_ptr();
    add(&model, pair(1.0, 1.0)).unwrap();
    let first = address(&read(&model));
    add(&model, pair(1.0, 1.0)).unwrap();
    let held = read(&model);
    assert_eq!(address(&held), first);
    add(&model, pair(1.0, 1.0)).unwrap();
    assert_eq!((held, read(&model)), (pair(2.0, 2.0), pair(3.0, 3.0)));
}

#[test]
fn a_failed_call_leaves_no_half_of_an_update() {
    let model = counter();
    add(&model, pair(1.0, 1.0)).unwrap();
    assert_fails(add(&model, pair(1.0, f32::NAN)), "bad step");
    assert_eq!(read(&model), pair(1.0, 1.0));
}

#[test]
fn concurrent_updates_lose_nothing() {
    let model = counter();
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| (0..100).for_each(|_| drop(add(&model, pair(1.0, 2.0)).unwrap())));
        }
    });
    assert_eq!(read(&model), pair(400.0, 800.0));
}

fn files_in(folder: &Path) -> Vec<String> {
    let names = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    itertools::sorted(names).collect()
}

#[test]
fn a_model_loads_from_the_checkpoint_that_it_saved_over_its_own() {
    let folder = tempfile::tempdir().unwrap();
    let variables = folder.path().join("variables");
    fs::copy(fixture("tf2/saved_model.pb"), folder.path().join("saved_model.pb")).unwrap();
    let mut model = load("tf2");
    for count in [15i64, 20, 25] {
        assert_eq!(
            call(&model, "increment", &[("by", Tensor::scalar(5i64))]).unwrap(),
            Tensor::scalar(count)
        );
        model.save_checkpoint(variables.join("variables")).unwrap();
        assert_eq!(files_in(&variables), ["variables.data-00000-of-00001", "variables.index"]);
        model = Model::load(folder.path()).unwrap();
    }
}

/// These have TensorFlow 2's object graph, and TensorFlow 1's partitioned variables.
#[test]
fn an_unchanged_model_saves_what_tensorflow_did() {
    let contents = |prefix: &Path| {
        let checkpoint = Checkpoint::open(prefix).unwrap();
        // TensorFlow's own two savers give the variables in the object graph different labels.
        let value = |name| (name != "_CHECKPOINTABLE_OBJECT_GRAPH").then(|| checkpoint.read(name).unwrap());
        checkpoint.names().map(|name| (name.to_owned(), value(name))).collect::<Vec<_>>()
    };
    for (model, original) in [("tf2", "tf2/variables/variables"), ("training/model.meta", "training/model")] {
        let folder = tempfile::tempdir().unwrap();
        load(model).save_checkpoint(folder.path().join("saved")).unwrap();
        assert_eq!(contents(&folder.path().join("saved")), contents(&fixture(original)), "{model}");
    }
}

#[test]
fn a_graph_without_a_saver_saves_its_variables_by_name() {
    let folder = tempfile::tempdir().unwrap();
    let prefix = folder.path().join("saved");
    counter().save_checkpoint(&prefix).unwrap();
    assert_eq!(
        Checkpoint::open(&prefix).unwrap().read("v").unwrap(),
        tensorkiln_tensor::Tensor::vector(vec![0.0f32; 2])
    );
    assert_fails(load("frozen.pb").save_checkpoint(&prefix), "no variable");
    assert_fails(counter().save_checkpoint(prefix.with_extension("index").join("below")), "cannot write");
}
