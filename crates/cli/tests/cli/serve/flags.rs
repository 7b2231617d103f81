use super::{PREDICT, Server};
use crate::{Scratch, fails};

#[test]
fn flags_are_taken_as_tensorflow_serving_spells_them() {
    let flags = "--model_name=other --model_name=m --model_config_file= --enable_batching --enable_batching=False \
        --rest_api_enable_cors_support=1 --file_system_poll_wait_seconds -1 --rest_api_num_threads=48 \
        --flush_filesystem_caches --ssl_config_file= --prefer_tflite_model=false --saved_model_tags=serve,gpu \
        --tensorflow_session_parallelism=0 --model_base_path ../fixtures/tf1";
    let server = Server::start(&flags.split_whitespace().collect::<Vec<_>>());
    let reply = server.post(PREDICT, r#"{"signature_name": "product", "inputs": [[1, 2, 3]]}"#);
    reply.is(r#"{"outputs":[[22.0,28.0]]}"#);
    assert_eq!(server.metric(r#"tensorkiln_batch_rows_count{model_name="m"}"#), 0.0);
    for reply in [reply, server.send("OPTIONS", PREDICT, "", b"").reply()] {
        assert!(reply.status == 200 && reply.head.contains("access-control-allow-origin: *"), "{reply:?}");
    }
}

#[test]
fn what_tensorflow_serving_starts_with_is_at_most_a_warning() {
    let flags = "/usr/bin/tensorflow_model_server --skip_initialize_tpu=True --load_retry_interval_micros=-1 \
        --tensorflow_intra_op_parallelism=-1 --tensorflow_inter_op_parallelism -1 --tensorflow_session_parallelism=-1 \
        --use_alts_credentials=False --prefer_tflite_model=False --from_the_future=secret --also_new -1 -short -v=1 --verbose";
    let base_path = format!("file://{}", super::serving_fixtures().join("model").display());
    let server = Server::of(&base_path, &flags.split_whitespace().collect::<Vec<_>>());
    assert_eq!(server.answering(), 2.0);
    for ignored in
        ["--from_the_future,", "--also_new,", "--short,", "the argument \"/usr/bin/tensorflow_model_server\""]
    {
        assert!(server.log.contains(&format!("ignoring {ignored}")), "{}", server.log);
    }
    assert!(!server.log.contains("secret") && !server.log.contains("tpu"), "{}", server.log);
    let version = concat!("TensorFlow ModelServer: Tensorkiln ", env!("CARGO_PKG_VERSION"), "\n");
    assert_eq!(crate::succeeds(&["serve", "--version"]), version);
}

#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
#[test]
fn a_model_is_served_on_the_emulated_gpu() {
    let (emulator, sources) =
        (Scratch::new(), concat!(env!("CARGO_MANIFEST_DIR"), "/../compiler/cuda/tests/emulator"));
    assert!(
        std::process::Command::new(format!("{sources}/build.sh"))
            .arg(emulator.path(""))
            .status()
            .unwrap()
            .success()
    );
    let command = || {
        let mut command = super::serve_command();
        command.env("TENSORKILN_CUDA_PATH", emulator.path(""));
        command
    };
    let flags =
        ["--model_name=m", "--model_base_path=rigid", "--enable_model_warmup=false", "--device", "cuda"];
    let server = Server::start_with(&command, &[&flags[..], &["--rest_api_timeout_in_ms=0"]].concat());
    server.post(PREDICT, r#"{"inputs": [[1], [2], [3], [4]]}"#).is(r#"{"outputs":[2.0,4.0,6.0,8.0]}"#);
    assert!(std::fs::read_dir(emulator.path("kernels")).unwrap().count() > 0);
}

#[test]
fn what_cannot_be_served_ends_the_command() {
    let scratch = Scratch::new();
    let config = scratch.write("config", "model_config_list {\n  config { nam: 'm' }\n}");
    scratch.write("saved_model.pb", "");
    fails(1, &["serve"], "--model_base_path or --model_config_file");
    fails(1, &["serve", "--model_base_path=absent"], "cannot read absent");
    fails(1, &["serve", "--model_config_file", &config], "line 2: field 'nam'");
    fails(1, &["serve", "--model_base_path=arrays", "--file_system_poll_wait_seconds=0"], "no version");
    fails(1, &["serve", "--model_base_path=tf2", "--batching_parameters_file=x"], "needs --enable_batching");
    fails(1, &["serve", "--model_base_path=hdfs://models/m"], "copy it to a local folder");
    for unsafe_to_ignore in ["--use_alts_credentials", "--ssl-config-file=x", "--require_mtls=True"] {
        fails(1, &["serve", "--model_base_path=tf2", unsafe_to_ignore], "seems meant to protect the server");
    }
    fails(2, &["run", "serve", "--unknown"], "unexpected argument '--unknown'");

    let (status, _, log) = crate::tensorkiln(&["serve", "--model_base_path", &scratch.path("")]);
    assert!(status == Some(1) && log.contains("error: version 1 of model default: cannot load"), "{log}");
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let port = format!("--port={}", taken.local_addr().unwrap().port());
    let (status, _, log) = crate::tensorkiln(&["serve", "--model_base_path=tf2", &port]);
    assert!(status == Some(1) && log.contains("error: cannot listen for gRPC on 127.0.0.1:"), "{log}");
}

#[test]
fn a_model_reads_files_in_the_folders_that_are_allowed() {
    let folders = [(); 3].map(|()| Scratch::new());
    let server = Server::of(
        "unruly",
        &["--allow-folder", &folders[0].path(""), "--allow_folder", &folders[1].path("")],
    );
    let [first, second, other] = folders.each_ref().map(|folder| {
        let request = serde_json::json!({"signature_name": "read", "inputs": folder.write("file", "text")});
        server.post(PREDICT, &request.to_string())
    });
    first.is(r#"{"outputs":"text"}"#);
    second.is(r#"{"outputs":"text"}"#);
    other.is_error(400, "outside the model's folder");
}

#[test]
fn the_dumps_of_two_models_do_not_replace_each_other() {
    let lowered = |names: &[&str]| {
        let scratch = crate::Scratch::new();
        let models = names.iter().map(|name| {
            format!(
                "config {{ name: '{name}' base_path: '{}' }}",
                super::serving_fixtures().join("model").display()
            )
        });
        let config =
            scratch.write("config", format!("model_config_list {{ {} }}", models.collect::<String>()));
        let _server = Server::start(&["--model_config_file", &config, "--dump-hlo", &scratch.path("ir")]);
        let files = std::fs::read_dir(scratch.path("ir")).unwrap().map(|entry| entry.unwrap().file_name());
        files.filter(|name| name.to_string_lossy().ends_with("-00-lowered.hlo")).count()
    };
    let of_one = lowered(&["m"]);
    assert!(of_one > 0);
    assert_eq!(lowered(&["m", "n"]), 2 * of_one);
}
