mod calls;
mod changing_files;
mod channels;
mod conversion;
mod datasets;
mod devices;
mod functions;
mod host;
mod layers;
mod limits;
#[cfg(unix)]
mod links;
mod loading;
mod restoring;
mod rounding;
mod scale;
mod training;
mod unstable;
mod writing;

use std::path::{Path, PathBuf};

use tensorkiln::{Model, Result, Tensor};

/// Written by `tools/make_fixtures.py`.
fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/fixtures").join(name)
}

/// Written by `tools/recorded`. The Python tests compare these models' results with TensorFlow's.
fn recorded(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/recorded").join(name)
}

/// The files of a fixture's folder, relative to it.
fn files_of(name: &str) -> Vec<PathBuf> {
    let entries = ["", "assets", "variables"].map(|part| fixture(name).join(part).read_dir());
    let paths = entries.into_iter().flatten().flatten().map(|entry| entry.unwrap().path());
    paths.filter(|path| path.is_file()).map(|path| path.strip_prefix(fixture(name)).unwrap().into()).collect()
}

fn copy_fixture(name: &str, to: &Path) {
    for file in files_of(name) {
        std::fs::create_dir_all(to.join(&file).parent().unwrap()).unwrap();
        std::fs::copy(fixture(name).join(&file), to.join(&file)).unwrap();
    }
}

fn load(name: &str) -> Model {
    Model::load(fixture(name)).unwrap()
}

/// An input of the affine layer that most fixtures hold.
fn x() -> Tensor {
    Tensor::new(&[2, 3], [1.0f32, 2.0, 3.0, 4.0, 5.0, 6.0]).unwrap()
}

/// The layer's output for [`x`].
fn y() -> Tensor {
    Tensor::new(&[2, 2], [22.5f32, 27.5, 49.5, 63.5]).unwrap()
}

fn pair(first: f32, second: f32) -> Tensor {
    Tensor::new(&[2], [first, second]).unwrap()
}

/// The first output of a signature.
fn call(model: &Model, signature: &str, inputs: &[(&str, Tensor)]) -> Result<Tensor> {
    Ok(model.signature(signature)?.call(inputs.iter().cloned())?.into_vec().remove(0))
}

#[track_caller]
fn assert_fails<T>(result: Result<T>, expected: &str) {
    let message = result.err().expect("it should fail").to_string();
    assert!(message.contains(expected), "{message:?} lacks {expected:?}");
}
