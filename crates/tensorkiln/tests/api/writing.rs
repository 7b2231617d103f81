//! Models that write files, and checkpoints that a caller restores.

use std::fs;
use std::path::Path;

use tensorkiln::{Model, Nest, Options, Result, Tensor};

use crate::{assert_fails, call, fixture, load, recorded, x, y};

fn tuning(options: Options) -> Model {
    Model::load_with(recorded("tuning"), &options).unwrap()
}

fn on_path(model: &Model, function: &str, path: impl AsRef<Path>) -> Result<Nest> {
    model.function(function)?.call([path.as_ref().to_str().unwrap().into()])
}

fn kernel(model: &Model) -> Vec<f32> {
    model.variable("kernel").unwrap().read().unwrap().as_slice().unwrap().to_vec()
}

fn train(model: &Model) {
    call(model, "train", &[("by", Tensor::scalar(1.0f32))]).unwrap();
}

const WRITERS: [&str; 4] = ["save", "in_slices", "write", "note"];

#[test]
fn a_model_writes_nothing_unless_a_folder_is_writable() {
    let folder = tempfile::tempdir().unwrap();
    let model = tuning(Options::new().allow_folder(folder.path()));
    for function in WRITERS {
        assert_fails(on_path(&model, function, folder.path().join("new/file")), "may not write");
    }
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
}

#[test]
fn a_model_writes_only_below_the_writable_folder() {
    let folder = tempfile::tempdir().unwrap();
    let [writable, other] = ["writable", "other"].map(|name| folder.path().join(name));
    [&writable, &other].iter().for_each(|it| fs::create_dir(it).unwrap());
    let model = tuning(Options::new().writable_folder(&writable));
    for function in WRITERS {
        for path in [other.join("file"), writable.join("../other/file"), writable.clone()] {
            assert_fails(on_path(&model, function, path), "may not write");
        }
    }
    #[cfg(unix)]
    {
        std::os::unix::fs::symlink(&other, writable.join("link")).unwrap();
        for function in WRITERS {
            assert_fails(on_path(&model, function, writable.join("link/new/file")), "symbolic link");
        }
    }
    assert_eq!((folder.path().read_dir().unwrap().count(), other.read_dir().unwrap().count()), (2, 0));
    on_path(&model, "write", writable.join("run/prefix")).unwrap();
    let names = writable.join("run").read_dir().unwrap().map(|entry| entry.unwrap().file_name());
    assert!(itertools::sorted(names).eq(["prefix.data-00000-of-00001", "prefix.index"]));
}

#[test]
fn what_tensorflow_saved_is_restored() {
    let (by_op, by_caller) = (tuning(Options::new()), tuning(Options::new()));
    on_path(&by_op, "restore", "trained.ckpt").unwrap();
    by_caller.restore_checkpoint(recorded("tuning/trained")).unwrap();
    for model in [by_op, by_caller] {
        assert_eq!(kernel(&model), [11.0, 12.0, 13.0, 14.0]);
        assert_eq!(model.variable("label").unwrap().read(), Tensor::from_strings(&[2], ["trained", "once"]));
    }
}

#[test]
fn a_damaged_file_of_save_is_an_error() {
    let (folder, whole) = (tempfile::tempdir().unwrap(), fs::read(recorded("tuning/trained.ckpt")).unwrap());
    let (model, path) = (tuning(Options::new().allow_folder(folder.path())), folder.path().join("file"));
    for len in (0..whole.len()).step_by(7) {
        for damaged in [&whole[..len], &whole[len + 1..]] {
            fs::write(&path, damaged).unwrap();
            assert_fails(on_path(&model, "restore", &path), "cannot read");
        }
    }
}

#[test]
fn a_restored_checkpoint_undoes_training_and_may_then_be_removed() {
    let (folder, model) = (tempfile::tempdir().unwrap(), tuning(Options::new()));
    train(&model);
    model.save_checkpoint(folder.path().join("first")).unwrap();
    train(&model);
    model.restore_checkpoint(folder.path().join("first")).unwrap();
    assert_fails(on_path(&model, "read", folder.path().join("first")), "outside the model's folder");
    drop(folder);
    assert_eq!(kernel(&model), [2.0, 3.0, 4.0, 5.0]);
    assert_eq!(kernel(&tuning(Options::new()).resume(&model.snapshot().unwrap()).unwrap()), kernel(&model));
}

#[test]
fn a_checkpoint_that_does_not_fit_changes_nothing() {
    let (folder, model) = (tempfile::tempdir().unwrap(), tuning(Options::new()));
    let stored = tensorkiln_graph::Checkpoint::open(&recorded("tuning/trained")).unwrap();
    let key = "steps/.ATTRIBUTES/VARIABLE_VALUE";
    let (vector, float) =
        (tensorkiln_tensor::Tensor::vector(vec![1i64]), tensorkiln_tensor::Tensor::scalar(1.0f32));
    for (steps, expected) in
        [(None, "it is not there"), (Some(vector), "has shape []"), (Some(float), "not i64")]
    {
        let others = stored
            .names()
            .filter(|&name| name != key)
            .map(|name| (name.to_owned(), stored.read(name).unwrap()));
        let (tensors, prefix) =
            (others.chain(steps.map(|it| (key.to_owned(), it))).collect(), folder.path().join("other"));
        tensorkiln_graph::write_checkpoint(&prefix, &tensors, tensorkiln_limits::Budget::UNLIMITED).unwrap();
        assert_fails(model.restore_checkpoint(prefix), expected);
        assert_eq!(kernel(&model), [1.0, 2.0, 3.0, 4.0]);
    }
    assert_fails(model.restore_checkpoint(folder.path().join("none")), "cannot read");
}

#[test]
fn graphs_of_tensorflow_1_are_restored_with_or_without_a_saver() {
    for prefix in ["training/model", "no_saver/model"] {
        let model = load(prefix);
        assert_fails(model.restore_checkpoint(recorded("tuning/trained")), "checkpoint");
        model.restore_checkpoint(fixture(prefix)).unwrap();
        assert_eq!(model.run(&["y"], &[("x", x())], &[]), Ok(vec![y()]));
    }
}
