use std::fs;
use std::path::Path;

use super::grpc::field;
use super::{PREDICT, SPIN, Server, eventually, serving_fixtures};
use crate::Scratch;

pub const GRAPH: &str = "saved_model.pb";
pub const INDEX: &str = "variables/variables.index";
pub const DATA: &str = "variables/variables.data-00000-of-00001";
const WARMUP: &str = "assets.extra/tf_serving_warmup_requests";

pub fn fixture(model: &str, file: &str) -> Vec<u8> {
    fs::read(serving_fixtures().join(model).join(file)).unwrap()
}

pub fn put(scratch: &Scratch, version: u32, file: &str, contents: &[u8]) {
    let path = scratch.path(&format!("{version}/{file}"));
    fs::create_dir_all(Path::new(&path).parent().unwrap()).unwrap();
    fs::write(path, contents).unwrap();
}

pub fn install(scratch: &Scratch, version: u32, model: &str) {
    for file in [GRAPH, INDEX, DATA] {
        put(scratch, version, file, &fixture(model, file));
    }
}

impl Server {
    /// Which of the two fixtures answers.
    pub fn answering(&self) -> f64 {
        self.post(PREDICT, r#"{"inputs": 0}"#).json()["outputs"].as_f64().expect("an answer") - 1.0
    }

    pub fn await_state(&self, version: u32, state: &str, error: &str) {
        eventually(|| {
            let found =
                &self.get(&format!("/v1/models/m/versions/{version}")).json()["model_version_status"][0];
            found["state"] == state && found["status"]["error_message"].as_str().unwrap().contains(error)
        });
    }
}

#[test]
fn versions_are_swapped_with_no_failed_request() {
    let scratch = Scratch::new();
    install(&scratch, 1, "model/1");
    let server = Server::of(&scratch.path(""), &[]);
    std::thread::scope(|scope| {
        let swaps = scope.spawn(|| {
            for version in 2..=5 {
                install(&scratch, version, &format!("model/{}", 2 - version % 2));
                server.await_state(version - 1, "END", "");
                assert_eq!(server.answering(), f64::from(2 - version % 2));
            }
            // To roll back is to delete.
            fs::remove_dir_all(scratch.path("5")).unwrap();
            server.await_state(4, "AVAILABLE", "");
        });
        while !swaps.is_finished() {
            assert!([1.0, 2.0].contains(&server.answering()));
        }
    });
    assert_eq!(server.answering(), 2.0);
}

#[test]
fn a_half_copied_version_leaves_the_old_one_serving() {
    let scratch = Scratch::new();
    install(&scratch, 1, "model/1");
    let server = Server::of(&scratch.path(""), &[]);
    let whole = |file| fixture("model/2", file);
    for (file, contents, error) in [
        (WARMUP, &whole(WARMUP)[..100], "holds no saved_model.pb"),
        (GRAPH, &whole(GRAPH)[..9000], "truncated"),
        (GRAPH, &whole(GRAPH), "variables.index is missing"),
        (INDEX, &whole(INDEX), "variables.data"),
        (DATA, &[0; 12], "checksum"),
        (DATA, &whole(DATA), "tf_serving_warmup_requests: it is truncated"),
    ] {
        put(&scratch, 2, file, contents);
        server.await_state(2, "END", error);
        assert_eq!(server.answering(), 1.0);
    }
    put(&scratch, 2, WARMUP, &whole(WARMUP));
    server.await_state(2, "AVAILABLE", "");
    assert_eq!(server.answering(), 2.0);

    // What is served no longer depends on its files.
    for file in [GRAPH, INDEX, DATA] {
        put(&scratch, 2, file, b"");
    }
    server.post(PREDICT, r#"{"inputs": [0, 2, 4]}"#).is(r#"{"outputs":[3.0,4.0,5.0]}"#);
    assert_eq!(server.get("/v1/models/m/metadata").status, 200);
}

#[test]
fn a_version_with_an_unknown_op_is_not_served() {
    let scratch = Scratch::new();
    install(&scratch, 1, "model/1");
    install(&scratch, 2, "model/2");
    let mut graph = fixture("model/2", GRAPH);
    let node = graph.windows(10).position(|bytes| bytes == b"\x0a\x01y\x12\x05AddV2").unwrap();
    graph[node + 9] = b'9';
    put(&scratch, 2, GRAPH, &graph);
    let server = Server::of(&scratch.path(""), &[]);
    server.await_state(2, "END", "AddV9");
    assert_eq!(server.answering(), 1.0);
}

#[test]
fn an_asset_that_grows_is_read_again() {
    let scratch = Scratch::new();
    install(&scratch, 1, "../fixtures/vocabulary");
    put(&scratch, 1, "assets/words.txt", b"clay\n");
    let server = Server::of(&scratch.path(""), &["--partial_copy_wait_seconds=inf"]);
    put(&scratch, 1, "assets/words.txt", b"clay\nglaze\nkiln\n");
    let request = r#"{"signature_name": "lookup", "inputs": ["kiln"]}"#;
    eventually(|| server.post(PREDICT, request).body == r#"{"outputs":[2]}"#);
}

#[test]
fn a_version_stays_loaded_for_its_last_request() {
    let scratch = Scratch::new();
    let server = Server::of(&scratch.path(""), &[]);
    server.get("/readyz").is_error(503, "no version");
    install(&scratch, 1, "model/1");
    server.await_state(1, "AVAILABLE", "");
    let busy = server.begin_post(PREDICT, SPIN);
    eventually(|| server.metric("tensorkiln_requests_in_flight") == 1.0);
    install(&scratch, 2, "model/2");
    server.await_state(1, "UNLOADING", "");
    drop(busy);
    server.await_state(1, "END", "");
}

#[test]
fn only_a_warm_up_file_may_have_effects() {
    let count = r#"{"signature_name": "count", "inputs": [0]}"#;
    Server::of("model/2", &[]).post(PREDICT, count).is(r#"{"outputs":[101]}"#);
    Server::of("model/2", &["--enable_model_warmup=false"]).post(PREDICT, count).is(r#"{"outputs":[1]}"#);
    Server::of("model/1", &[]).post(PREDICT, count).is(r#"{"outputs":[1]}"#);
}

#[test]
fn the_config_file_is_read_again() {
    let scratch = Scratch::new();
    let configure = |name: &str, version: u32| {
        let policy = format!("model_version_policy {{ specific {{ versions: {version} }} }}");
        scratch.write(
            "config",
            format!("model_config_list {{ config {{ name: '{name}' base_path: 'model' {policy} }} }}"),
        )
    };
    let server = Server::start(&[
        "--model_config_file",
        &configure("m", 1),
        "--model_config_file_poll_wait_seconds=0.05",
    ]);
    assert_eq!(server.answering(), 1.0);
    configure("m", 2);
    eventually(|| server.answering() == 2.0);
    configure("n", 1);
    server.await_state(2, "END", "");
    server.post(PREDICT, r#"{"inputs": 0}"#).is_error(404, "Latest(m)");
    server.post("/v1/models/n:predict", r#"{"inputs": 0}"#).is(r#"{"outputs":2.0}"#);
    server.get("/readyz").is("ok");
}

#[test]
fn only_a_new_label_may_be_for_a_missing_version() {
    let reload = |server: &Server, labels: &[(&str, u8)]| {
        let label = |&(name, version): &(&str, u8)| {
            field(8, &[field(1, name.as_bytes()), vec![0x10, version]].concat())
        };
        let model = [field(1, b"m"), field(2, b"model"), labels.iter().flat_map(label).collect()].concat();
        let request = field(1, &field(1, &field(1, &model)));
        server.grpc("tensorflow.serving.ModelService/HandleReloadConfigRequest", None, &request).0
    };
    let server = Server::of("model", &["--allow_version_labels_for_unavailable_models"]);
    assert_eq!(reload(&server, &[("stable", 2), ("next", 7)]), 0);
    assert_eq!(reload(&server, &[("stable", 7), ("next", 7)]), 9);
    server.post("/v1/models/m/labels/stable:predict", r#"{"inputs": 0}"#).is(r#"{"outputs":3.0}"#);
    assert_eq!(reload(&server, &[("stable", 2), ("next", 7)]), 0);
    assert_eq!(reload(&Server::of("model", &[]), &[("next", 7)]), 9);
}

#[test]
fn an_empty_config_is_filled_later_but_not_emptied() {
    let scratch = Scratch::new();
    let config = scratch.write("config", "# Nothing yet.\n");
    let server =
        Server::start(&["--model_config_file", &config, "--model_config_file_poll_wait_seconds=0.05"]);
    server.post(PREDICT, r#"{"inputs": 0}"#).is_error(404, "Latest(m)");
    scratch.write("config", "model_config_list { config { name: 'm' base_path: 'model' } }");
    eventually(|| {
        server.get("/readyz").status == 200 && server.post(PREDICT, r#"{"inputs": 0}"#).status == 200
    });
    scratch.write("config", "");
    std::thread::sleep(std::time::Duration::from_millis(300));
    assert_eq!(server.answering(), 2.0);
}
