use std::fs;
use std::path::Path;

use tensorkiln::{Model, Options, Tensor};

use crate::{assert_fails, fixture, load, x, y};

const TF2_FILES: [&str; 3] =
    ["saved_model.pb", "variables/variables.index", "variables/variables.data-00000-of-00001"];

fn copy_tf2(to: &Path, files: &[&str]) {
    fs::create_dir_all(to.join("variables")).unwrap();
    for file in files {
        fs::copy(fixture("tf2").join(file), to.join(file)).unwrap();
    }
}

fn affine(model: &Model) -> tensorkiln::Result<Tensor> {
    Ok(model.default_signature()?.call([("x", x())])?["y"].clone())
}

#[test]
fn every_form_of_model_gives_the_same_answer() {
    for name in ["tf2", "tf2/saved_model.pb", "tf1", "tf1/../tf1/"] {
        assert_eq!(affine(&load(name)), Ok(y()), "{name}");
    }
    for name in ["frozen.pb", "frozen.pbtxt", "training/model.meta", "training/model"] {
        assert_eq!(load(name).run(&["y"], &[("x", x())], &[]), Ok(vec![y()]), "{name}");
    }
    let in_memory = Model::from_graph_def(fs::read(fixture("frozen.pb")).unwrap(), &Options::new()).unwrap();
    assert_eq!(in_memory.run(&["y"], &[("x", x())], &[]), Ok(vec![y()]));
}

#[test]
fn the_main_op_runs_after_restoring() {
    let outputs = load("tf1").signature("shifted").unwrap().call([("x", x())]).unwrap();
    assert_eq!(outputs["y"].as_slice::<f32>().unwrap(), [122.5, 127.5, 149.5, 163.5]);
}

#[test]
fn tags_pick_a_graph() {
    let model = Model::load_with(fixture("tf1"), &Options::new().tags(["serve", "gpu"])).unwrap();
    assert_eq!(affine(&model).unwrap().as_slice::<f32>().unwrap(), [22.0, 28.0, 49.0, 64.0]);
}

#[test]
fn a_table_is_filled_from_its_asset() {
    let words = Tensor::from_strings(&[3], ["kiln", "oven", "clay"]).unwrap();
    let outputs = load("vocabulary").default_signature().unwrap().call([("words", words)]).unwrap();
    assert_eq!(outputs["ids"].as_slice::<i64>().unwrap(), [2, -1, 0]);
}

#[test]
fn a_serving_folder_may_have_any_name_and_go_away() {
    let base = tempfile::Builder::new().prefix("modèle [v2] *").tempdir().unwrap();
    copy_tf2(&base.path().join("17"), &TF2_FILES);
    let model = Model::load(base.path()).unwrap();
    drop(base);
    assert_eq!(affine(&model), Ok(y()));
}

#[cfg(unix)]
#[test]
fn a_model_s_files_may_be_links_to_elsewhere() {
    let snapshot = tempfile::tempdir().unwrap();
    copy_tf2(snapshot.path(), &[]);
    for file in TF2_FILES {
        std::os::unix::fs::symlink(fixture("tf2").join(file), snapshot.path().join(file)).unwrap();
    }
    for path in [snapshot.path(), &snapshot.path().join("saved_model.pb")] {
        assert_eq!(affine(&Model::load(path).unwrap()), Ok(y()));
    }
}

#[test]
fn missing_variables_fail_only_the_calls_that_need_them() {
    let folder = tempfile::tempdir().unwrap();
    copy_tf2(folder.path(), &TF2_FILES[..1]);
    let model = Model::load(folder.path()).unwrap();
    assert_fails(affine(&model), "variables.index is missing");
    assert!(model.signature("scale").unwrap().call([("x", x())]).is_ok());
}

#[test]
fn a_missing_shard_is_named() {
    let folder = tempfile::tempdir().unwrap();
    copy_tf2(folder.path(), &TF2_FILES[..2]);
    assert_fails(Model::load(folder.path()), "variables.data-00000-of-00001");
}
