use std::fs;
use std::path::Path;

use tensorkiln_graph::MetaGraph;

use crate::{assert_fails, fixture};

fn load(path: impl AsRef<Path>) -> tensorkiln_error::Result<MetaGraph> {
    MetaGraph::load(path.as_ref(), None)
}

fn describe(model: &MetaGraph, signature: &str) -> Vec<String> {
    let signature = &model.signatures[signature];
    signature.inputs.iter().chain(&signature.outputs).map(ToString::to_string).collect()
}

#[test]
fn a_tf2_model_has_signatures_assets_and_an_init_op() {
    let model = load(fixture("vocabulary")).unwrap();
    assert_eq!(Vec::from_iter(model.signatures.keys()), ["lookup"]);
    assert_eq!(describe(&model, "lookup"), ["words string[?]", "ids i64[?]"]);
    assert_eq!(fs::read_to_string(&model.assets[0].path).unwrap(), "clay\nglaze\nkiln\n");
    assert_eq!(model.init_ops, ["NoOp"]);
    assert!(model.saver.unwrap().index_file().exists());
}

#[test]
fn tags_must_match_exactly() {
    let tagged = |tags: &[&str]| {
        MetaGraph::load(&fixture("tf1"), Some(&Vec::from_iter(tags.iter().map(|&tag| tag.to_owned()))))
    };
    assert_eq!(load(fixture("tf1")).unwrap().tags, ["serve"]);
    assert!(tagged(&["gpu", "serve"]).unwrap().signatures.contains_key("product"));
    assert_fails(tagged(&["gpu"]), r#"the sets of tags are: {"serve"}, {"gpu", "serve"}"#);
}

#[test]
fn a_sparse_input_becomes_three() {
    let expected =
        ["items.dense_shape i64[?]", "items.indices i64[?, ?]", "items.values f32[?]", "total f32[]"];
    assert_eq!(describe(&load(fixture("tf1")).unwrap(), "total"), expected);
}

#[test]
fn the_highest_version_is_taken_by_number() {
    let base = tempfile::tempdir().unwrap();
    for (version, model) in [("9", "tf1"), ("00000010", "vocabulary"), ("temp-11", "tf2")] {
        fs::create_dir(base.path().join(version)).unwrap();
        fs::copy(fixture(model).join("saved_model.pb"), base.path().join(version).join("saved_model.pb"))
            .unwrap();
    }
    assert!(load(base.path()).unwrap().signatures.contains_key("lookup"));
}

#[test]
fn other_formats_are_named_with_the_way_out() {
    let cases: [(&str, &[u8], &str); 9] = [
        ("model.h5", b"\x89HDF\r\n", "keras.models.load_model"),
        ("renamed.pb", b"\x89HDF\r\n", "keras.models.load_model"),
        ("model.keras", b"PK\x03\x04", "JAX_PLATFORMS=tensorkiln"),
        ("converted.pb", b"\x1c\0\0\0TFL3", "TensorFlow Lite"),
        ("model.onnx", b"\x08\x08", "ONNX"),
        ("model.tar.gz", b"\x1f\x8b", "unpack it"),
        ("variables.index", b"\0", "part of a checkpoint"),
        ("saved_model.pb", b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("empty.pb", b"", "it is empty"),
    ];
    for (name, contents, expected) in cases {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join(name), contents).unwrap();
        assert_fails(load(folder.path().join(name)), expected);
        assert_fails(load(folder.path()), name);
    }
}

#[test]
fn a_truncated_model_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let whole = fs::read(fixture("tf2/saved_model.pb")).unwrap();
    for length in (0..40).chain((40..whole.len()).step_by(997)) {
        fs::write(folder.path().join("saved_model.pb"), &whole[..length]).unwrap();
        assert_fails(load(folder.path()), "truncated");
    }
}

#[test]
fn an_asset_cannot_leave_its_folder() {
    let folder = tempfile::tempdir().unwrap();
    let text = "meta_graphs { graph_def { node { name: 'a' op: 'NoOp' } } asset_file_def { filename: '../../secret' } }";
    fs::write(folder.path().join("saved_model.pbtxt"), text).unwrap();
    assert_fails(load(folder.path()), "outside the model's assets folder");
}

#[test]
fn a_custom_op_is_defined_by_the_model_s_own_list() {
    let folder = tempfile::tempdir().unwrap();
    let text = "meta_graphs {
        meta_info_def { stripped_op_list { op {
            name: 'Novel'
            output_arg { name: 'parts' type: DT_FLOAT number_attr: 'N' }
            attr { name: 'N' type: 'int' default_value { i: 3 } }
        } } }
        graph_def { node { name: 'a' op: 'Novel' } } }";
    fs::write(folder.path().join("saved_model.pbtxt"), text).unwrap();
    let node = &load(folder.path()).unwrap().graph.body[0];
    assert_eq!((node.output_range("parts"), node.validate()), (Ok(0..3), Ok(())));
}

#[test]
fn the_saver_s_nodes_are_not_likely_outputs() {
    let body = &load(fixture("training/model.meta")).unwrap().graph.body;
    assert_eq!(body.likely_outputs(), [body.port_named("y").unwrap()]);
}
