//! What a model may ask of its host: files, and ops that the user brings.

use std::fs;
use std::path::Path;

use tensorkiln::{Error, ErrorKind, Model, Options, Result, Tensor};

use crate::assert_fails;

/// `y = OP(x)` on strings, with the definition of the custom op `Shout`.
const SAVED_MODEL: &str = r#"meta_graphs {
    meta_info_def {
        tags: "serve"
        stripped_op_list { op {
            name: "Shout" input_arg { name: "text" type: DT_STRING } output_arg { name: "loud" type: DT_STRING }
        } }
    }
    graph_def {
        node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_STRING } } }
        node { name: "y" op: "OP" input: "x" }
    }
}"#;

fn run(folder: &Path, op: &str, options: &Options, input: &str) -> Result<Tensor> {
    fs::write(folder.join("saved_model.pbtxt"), SAVED_MODEL.replace("OP", op)).unwrap();
    Ok(Model::load_with(folder, options)?.run(&["y"], &[("x", text(input))], &[])?.remove(0))
}

fn text(value: impl Into<Vec<u8>>) -> Tensor {
    Tensor::from_strings(&[], [value]).unwrap()
}

#[test]
fn a_model_reads_files_only_in_its_own_folder_and_those_allowed() {
    let root = tempfile::tempdir().unwrap();
    let [own, other] = ["model", "data"].map(|name| {
        let folder = root.path().join(name);
        fs::create_dir(&folder).unwrap();
        fs::write(folder.join("file"), name).unwrap();
        folder
    });
    let (plain, outside) = (Options::new(), other.join("file").display().to_string());
    assert_eq!(run(&own, "ReadFile", &plain, "file"), Ok(text("model")));
    assert_fails(run(&own, "ReadFile", &plain, "absent"), "cannot read");
    for path in [&outside, "../data/file"] {
        assert_fails(run(&own, "ReadFile", &plain, path), "outside the model's folder");
    }
    assert_eq!(run(&own, "ReadFile", &plain.allow_folder(other), &outside), Ok(text("data")));
}

#[test]
fn a_custom_op_runs_the_user_s_function() {
    let folder = tempfile::tempdir().unwrap();
    let shout = |options: Options| run(folder.path(), "Shout", &options, "hello");
    assert_fails(shout(Options::new()), "not supported: Shout");

    let louder = Options::new().host_op("Shout", |inputs| {
        Ok(vec![Tensor::from_strings(
            inputs[0].shape(),
            inputs[0].strings()?.map(<[u8]>::to_ascii_uppercase),
        )?])
    });
    assert_eq!(shout(louder), Ok(text("HELLO")));

    let mistyped = Options::new().host_op("Shout", |_| Ok(vec![Tensor::scalar(1)]));
    assert_fails(shout(mistyped), "returned [i32], but its definition declares [string]");
    let failing = Options::new().host_op("Shout", |_| Err(Error::new(ErrorKind::InvalidArgument, "hoarse")));
    assert_fails(shout(failing), "hoarse\n  node:   y (Shout)");
}

#[test]
fn tensorkiln_s_own_op_is_preferred() {
    let (folder, options) =
        (tempfile::tempdir().unwrap(), Options::new().host_op("StringStrip", |_| Ok(vec![])));
    assert_eq!(run(folder.path(), "StringStrip", &options, " a "), Ok(text("a")));
}
