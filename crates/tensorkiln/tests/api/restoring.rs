//! State that a model must have after loading, and state that it must not.

use std::fs;

use tensorkiln::{Model, Tensor};

use crate::{assert_fails, call, copy_fixture, fixture, load, x, y};

#[test]
fn a_graph_with_no_saver_gets_its_variables_by_name() {
    let affine = |model: &Model| model.run(&["y"], &[("x", x())], &[]);
    let model = load("no_saver/model.meta");
    assert_eq!(affine(&model), Ok(vec![y()]));

    let folder = tempfile::tempdir().unwrap();
    fs::copy(fixture("no_saver/model.meta"), folder.path().join("copy.meta")).unwrap();
    assert_fails(affine(&Model::load(folder.path().join("copy")).unwrap()), "not initialised");
    model.save_checkpoint(folder.path().join("copy")).unwrap();
    assert_eq!(affine(&Model::load(folder.path().join("copy")).unwrap()), Ok(vec![y()]));
}

#[test]
fn a_prefix_may_be_a_folder_or_look_like_a_saved_model() {
    for prefix in ["", "saved_model", "saved_model.ckpt"] {
        let folder = tempfile::tempdir().unwrap();
        for suffix in [".meta", ".index", ".data-00000-of-00001"] {
            let copy = folder.path().join(format!("{prefix}{suffix}"));
            fs::copy(fixture(&format!("training/model{suffix}")), copy).unwrap();
        }
        for name in [prefix, &format!("{prefix}.meta")] {
            let model = Model::load(folder.path().join(name)).unwrap();
            assert_eq!(model.run(&["y"], &[("x", x())], &[]), Ok(vec![y()]), "{name:?}");
        }
    }
}

#[test]
fn anonymous_tables_keep_their_entries() {
    for name in ["anonymous/first", "anonymous/again"] {
        let word = Tensor::from_strings(&[], ["kiln"]).unwrap();
        assert_eq!(
            call(&load(name), "serving_default", &[("word", word)]),
            Tensor::new(&[3], [1i64, 2, 3]),
            "{name}"
        );
    }
}

#[test]
fn a_table_whose_checkpoint_is_missing_does_not_load_empty() {
    let folder = tempfile::tempdir().unwrap();
    copy_fixture("anonymous/first", folder.path());
    fs::remove_dir_all(folder.path().join("variables")).unwrap();
    assert_fails(Model::load(folder.path()), "variables.index is missing");
}

#[test]
fn only_a_meta_file_runs_its_table_initialisers() {
    let graph = "graph_def {
        node { name: 'v' op: 'VariableV2' attr { key: 'dtype' value { type: DT_INT32 } } attr { key: 'shape' value { shape {} } } }
        node { name: 'seven' op: 'Const' attr { key: 'dtype' value { type: DT_INT32 } }
            attr { key: 'value' value { tensor { dtype: DT_INT32 int_val: 7 } } } }
        node { name: 'fill' op: 'Assign' input: ['v', 'seven'] attr { key: 'T' value { type: DT_INT32 } } } }
        collection_def { key: 'table_initializer' value { node_list { value: 'fill' } } }";
    let folder = tempfile::tempdir().unwrap();
    let value = |name: &str, text: &str| {
        fs::write(folder.path().join(name), text).unwrap();
        Model::load(folder.path().join(name)).unwrap().run(&["v"], &[], &[])
    };
    assert_eq!(value("model.meta", graph), Ok(vec![Tensor::scalar(7)]));
    assert_fails(value("saved_model.pbtxt", &format!("meta_graphs {{ {graph} }}")), "not initialised");
}
