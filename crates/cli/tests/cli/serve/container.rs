//! The commands of the container image, run outside it.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::{Server, serving_fixtures};
use crate::Scratch;

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

/// One of the image's commands, with the image's environment, where `tensorkiln` is this program.
fn in_image(command: &str, bin: &Scratch, tensorkiln: &str) -> Command {
    _ = symlink(tensorkiln, bin.path("tensorkiln"));
    let dockerfile = fs::read_to_string(root().join("Dockerfile")).unwrap();
    let settings =
        dockerfile.lines().filter_map(|line| line.strip_prefix("ENV ")).flat_map(str::split_whitespace);
    let (scripts, mut process) = (root().join("docker"), Command::new(root().join("docker").join(command)));
    process.env_clear().env("PATH", format!("{}:{}", scripts.display(), bin.path("")));
    process.envs(settings.filter_map(|setting| setting.split_once('=')));
    process
}

#[test]
fn the_commands_ask_for_every_address_and_the_usual_ports() {
    let arguments = |command: &str, given: &[&str]| {
        let bin = Scratch::new();
        String::from_utf8(in_image(command, &bin, "/bin/echo").args(given).output().unwrap().stdout).unwrap()
    };
    let usual = "--port=8500 --rest_api_port=8501 --model_name=model --model_base_path=/models/model";
    assert_eq!(
        arguments("tf_serving_entrypoint.sh", &["--more"]),
        format!("serve --host=0.0.0.0 {usual} --more\n")
    );
    assert_eq!(arguments("tensorflow_model_server", &["--port=9000"]), "serve --host=0.0.0.0 --port=9000\n");
}

#[test]
fn the_entry_point_serves_the_named_model_and_stops_on_a_signal() {
    let (bin, models) = (Scratch::new(), Scratch::new());
    fs::create_dir(models.path("with space")).unwrap();
    symlink(serving_fixtures().join("model"), models.path("with space/m")).unwrap();
    let entry_point = || {
        let mut command = in_image("tf_serving_entrypoint.sh", &bin, env!("CARGO_BIN_EXE_tensorkiln"));
        command
            .env("MODEL_NAME", "m")
            .env("MODEL_BASE_PATH", models.path("with space"))
            .arg("--host=127.0.0.1");
        command
    };
    let mut server = Server::start_with(&entry_point, &[]);
    assert_eq!(server.answering(), 2.0);
    server.terminate();
    assert!(server.process.wait().unwrap().success());
}
