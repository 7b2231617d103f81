mod commands;
mod devices;
mod files;
mod functions;
mod inputs;
mod limits;
mod outputs;
mod recompiling;
mod seeing_inside;
mod serve;

use std::path::{Path, PathBuf};
use std::process::Command;

/// Written by `tools/make_fixtures.py`.
fn fixtures() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/fixtures")
}

/// Runs the command in the fixtures' folder; returns its exit status, output and error output.
fn tensorkiln(arguments: &[&str]) -> (Option<i32>, String, String) {
    let output = Command::new(env!("CARGO_BIN_EXE_tensorkiln"))
        .args(arguments)
        .current_dir(fixtures())
        .output()
        .unwrap();
    (
        output.status.code(),
        String::from_utf8(output.stdout).unwrap(),
        String::from_utf8(output.stderr).unwrap(),
    )
}

#[track_caller]
fn succeeds(arguments: &[&str]) -> String {
    let (status, output, errors) = tensorkiln(arguments);
    assert_eq!((status, errors.as_str()), (Some(0), ""), "{arguments:?}");
    output
}

#[track_caller]
fn fails(status: i32, arguments: &[&str], expected: &str) {
    let (actual, output, errors) = tensorkiln(arguments);
    assert_eq!((actual, output.as_str()), (Some(status), ""), "{arguments:?}: {errors}");
    assert!(errors.starts_with("error: ") && errors.contains(expected), "{errors:?} lacks {expected:?}");
}

/// A folder for a test's own files.
struct Scratch(tempfile::TempDir);

impl Scratch {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn path(&self, name: &str) -> String {
        self.0.path().join(name).to_str().unwrap().to_owned()
    }

    fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> String {
        std::fs::write(self.path(name), contents).unwrap();
        self.path(name)
    }
}

/// What `run` prints for the affine layer that most fixtures hold, given `[[1, 2, 3], [4, 5, 6]]`.
const Y: &str = "y: f32[2, 2]\n  [22.5, 27.5]\n  [49.5, 63.5]\n";
