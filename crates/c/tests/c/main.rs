//! The library, as programs in C see it.
#![cfg(target_os = "linux")]

mod beside_tensorflow;

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use itertools::Itertools;
use tensorkiln::unstable::protos::{message_type, text_to_binary};

/// A path from the crate's folder.
fn source(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// Returns its output.
#[track_caller]
fn succeed(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(
        output.status.success(),
        "{command:?}: {}\n{}",
        output.status,
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8(output.stdout).unwrap()
}

/// A folder in which the library is installed, with the files that the programs read.
struct Site(tempfile::TempDir);

impl Site {
    fn new() -> Self {
        let site = Self(tempfile::tempdir().unwrap());
        let library = std::env::current_exe().unwrap().with_file_name("libtensorflow.so");
        succeed(site.command(source("install.sh")).arg(".").arg(library));
        symlink(source("../../tests/fixtures"), site.path("fixtures")).unwrap();
        symlink(source("../../examples/digits/model"), site.path("digits")).unwrap();
        let write = |name, contents: &[u8]| fs::write(site.path(name), contents).unwrap();
        let graph = |text: &[u8]| text_to_binary(text, message_type("GraphDef")).unwrap();
        write("graph.pb", &graph(include_bytes!("graph.pbtxt")));
        write("unknown_op.pb", &graph(b"node { name: 'a' op: 'Absent' }"));
        write("training.pb", &graph_def_in(&fs::read(site.path("fixtures/training/model.meta")).unwrap()));
        fs::create_dir(site.path("damaged")).unwrap();
        write("damaged/saved_model.pb", &[0x08, 0x01, 0, 0, 0, 0]);
        site
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn command(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new(program.as_ref());
        command.current_dir(&self.0).env("LD_LIBRARY_PATH", self.path("lib"));
        command.env("CORES", std::thread::available_parallelism().unwrap().to_string());
        command
    }

    /// Builds a program, and returns its path.
    fn build(&self, file: &str, flags: &[&str]) -> PathBuf {
        let program = self.path("program");
        let mut compiler = self.command("cc");
        succeed(
            compiler
                .args(["-Wall", "-Werror", "-g", "-pthread", "-o"])
                .arg(&program)
                .arg(source(file))
                .args(flags),
        );
        program
    }

    /// Builds a program with our header and our library, and returns its output.
    fn run(&self, file: &str, arguments: &[&str]) -> String {
        succeed(self.command(self.build(file, &["-Iinclude", "-Llib", "-ltensorflow"])).args(arguments))
    }

    fn exported(&self) -> Vec<String> {
        let symbols =
            succeed(self.command("nm").args(["-D", "--defined-only", "-j", "lib/libtensorflow.so"]));
        symbols.lines().map(String::from).collect()
    }
}

fn graph_def_in(meta_graph_def: &[u8]) -> Vec<u8> {
    #[derive(prost::Message)]
    struct MetaGraphDef {
        #[prost(bytes = "vec", tag = "2")]
        graph_def: Vec<u8>,
    }
    <MetaGraphDef as prost::Message>::decode(meta_graph_def).unwrap().graph_def
}

fn sorted(lines: &str) -> String {
    lines.lines().sorted().map(|line| format!("{line}\n")).collect()
}

/// The names of the API's functions in a header, after the preprocessor.
fn declared(header: &str) -> Vec<&str> {
    let declarations = header.split(';').filter(|it| !it.contains(['{', '}']) && !it.contains("inline"));
    let words = declarations.flat_map(|it| it.split_inclusive(|c: char| !c.is_alphanumeric() && c != '_'));
    let functions = words.filter_map(|word| word.strip_suffix('('));
    functions.filter(|name| ["TF_", "TFE_", "TSL_"].iter().any(|prefix| name.starts_with(prefix))).collect()
}

#[test]
fn models_load_and_run_as_in_tensorflow() {
    Site::new().run("tests/c/shared.c", &[]);
}

#[test]
fn operations_are_described_as_in_tensorflow() {
    assert_eq!(sorted(&Site::new().run("tests/c/describe.c", &[])), include_str!("described.txt"));
}

#[test]
fn thread_counts_hold_and_what_cannot_be_done_is_an_error() {
    Site::new().run("tests/c/own.c", &[]);
}

#[test]
fn the_example_runs_in_c_and_cpp() {
    let site = Site::new();
    assert_eq!(site.run("../../examples/digits/digits.c", &["digits"]), "1\n");
    let mut compiler = site.command("g++");
    compiler.args(["-Wall", "-Werror", "-xc++"]).arg(source("../../examples/digits/digits.c"));
    succeed(compiler.args(["-Iinclude", "-Llib", "-ltensorflow"]));
    assert_eq!(succeed(site.command("./a.out").arg("digits")), "1\n");
}

#[test]
fn the_header_declares_only_what_is_exported_and_nothing_else_is() {
    let site = Site::new();
    let header = succeed(site.command("cc").args(["-E", "-P", "include/tensorflow/c/c_api.h"]));
    let (declared, exported) = (declared(&header), site.exported());
    assert!(declared.len() > 100);
    assert_eq!(declared.iter().find(|name| !exported.iter().any(|it| it == *name)), None);
    assert_eq!(exported.iter().find(|name| !name.starts_with("TF") && !name.starts_with("TSL_")), None);
}

#[test]
fn a_program_that_was_linked_to_another_libtensorflow_runs() {
    // Like TensorFlow's release, this one has a numbered name and versioned symbols.
    let site = Site::new();
    let functions = site.exported().into_iter().map(|name| format!("void {name}(void) {{}}\n")).join("");
    fs::write(site.path("other.c"), functions).unwrap();
    fs::write(site.path("other.lds"), "VERS_1.0 { global: *; };").unwrap();
    let names = "-Wl,-soname,libtensorflow.so.2,--version-script,other.lds";
    succeed(site.command("cc").args(["-shared", "-fPIC", names, "other.c", "-o", "other.so"]));
    let program = site.build("../../examples/digits/digits.c", &["-Iinclude", "other.so"]);
    let output = site.command(program).arg("digits").output().unwrap();
    assert_eq!(output.stdout, b"1\n");
    // Elsewhere the default linker cannot declare the version: see build.rs.
    if cfg!(target_arch = "x86_64") {
        assert_eq!(String::from_utf8_lossy(&output.stderr), "");
    }
}
