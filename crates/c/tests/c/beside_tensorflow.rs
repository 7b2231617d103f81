//! Checks with the header and the libraries in TensorFlow's wheel. `scripts/check-clients` runs them.

use super::{Site, declared, sorted, succeed};

/// The folder of the installed Python package.
fn tensorflow() -> String {
    std::env::var("TENSORKILN_TEST_TENSORFLOW").expect("TENSORKILN_TEST_TENSORFLOW names TensorFlow's folder")
}

/// Builds a program with nothing of ours.
fn build(site: &Site, file: &str) -> std::path::PathBuf {
    let folder = tensorflow();
    let libraries =
        ["-l:libtensorflow_cc.so.2", "-l:libtensorflow_framework.so.2", "-Wl,--allow-shlib-undefined"];
    site.build(file, &[&["-isystem", &format!("{folder}/include"), "-L", &folder], &libraries[..]].concat())
}

#[test]
#[ignore = "needs TensorFlow"]
fn tensorflow_passes_the_same_tests() {
    let site = Site::new();
    let run = |file| succeed(site.command(build(&site, file)).env("LD_LIBRARY_PATH", tensorflow()));
    run("tests/c/shared.c");
    let described = sorted(&run("tests/c/describe.c"));
    if described != include_str!("described.txt") {
        std::fs::write(super::source("tests/c/described.txt"), described).unwrap();
        panic!("described.txt was not TensorFlow's output, and now is");
    }
}

#[test]
#[ignore = "needs TensorFlow and valgrind"]
fn programs_built_for_tensorflow_run_on_ours_under_valgrind() {
    let site = Site::new();
    // The wheel has its C API in a library of this name.
    std::os::unix::fs::symlink("libtensorflow.so", site.path("lib/libtensorflow_cc.so.2")).unwrap();
    for file in ["tests/c/shared.c", "tests/c/describe.c", "tests/c/own.c"] {
        let checks = ["--error-exitcode=1", "--leak-check=full", "--errors-for-leak-kinds=definite,indirect"];
        succeed(site.command("valgrind").args(checks).arg(build(&site, file)));
    }
}

#[test]
#[ignore = "needs TensorFlow"]
fn every_function_of_its_headers_is_exported() {
    let (site, include) = (Site::new(), format!("{}/include", tensorflow()));
    let eager = format!("{include}/tensorflow/c/eager/c_api.h");
    let header = succeed(site.command("cc").args(["-E", "-P", "-I", &include, &eager]));
    let public = header.split(';').filter(|it| it.contains("visibility") || it.contains("extern"));
    let (public, exported) = (public.collect::<Vec<_>>().join(";"), site.exported());
    let declared = declared(&public);
    assert!(declared.len() > 250);
    assert_eq!(declared.iter().find(|name| !exported.iter().any(|it| it == *name)), None);
}
