//! Base paths in object stores. Each server gets an endpoint on loopback, keys, and no other environment.

mod mock;

use std::process::{Command, Stdio};

use super::versions::{DATA, GRAPH, INDEX, fixture};
use super::{PREDICT, Server, eventually, serve_command, unused_ports};
use crate::Scratch;
use mock::MockStore;

const FILES: [&str; 3] = [GRAPH, INDEX, DATA];

const S3_KEYS: [(&str, &str); 2] =
    [("AWS_ACCESS_KEY_ID", "tester"), ("AWS_SECRET_ACCESS_KEY", "only-for-tests")];

/// Its temporary files are in `scratch`.
fn serve(scratch: &Scratch, environment: &[(&str, &str)], flags: &[&str]) -> Server {
    let command = || {
        let mut command = serve_command();
        command.env_clear().envs(std::env::var("SystemRoot").map(|root| ("SystemRoot", root)));
        command
            .envs(["HOME", "TMPDIR", "TMP"].map(|name| (name, scratch.path(""))))
            .envs(environment.iter().copied());
        command
    };
    Server::start_with(&command, &[&["--model_name=m"], flags].concat())
}

fn serve_from_s3(scratch: &Scratch, address: &str, flags: &[&str]) -> Server {
    serve(scratch, &[S3_KEYS[0], S3_KEYS[1], ("AWS_ENDPOINT_URL", &format!("http://{address}"))], flags)
}

impl MockStore {
    fn install(&self, version: u32, model: &str) {
        self.put_all(FILES.map(|file| (format!("m/{version}/{file}"), fixture(model, file))));
    }
}

#[test]
fn each_store_is_read_with_its_own_keys() {
    let (store, scratch) = (MockStore::start(), Scratch::new());
    store.install(1, "model/1");
    store.install(2, "model/2");
    store.put_all(
        ["m/", "m/2/", "m/2/variables/", "m/2/assets/", "m2/3/other"].map(|name| (name.into(), Vec::new())),
    );
    let endpoint = format!("http://{}", store.address);
    let as_in_tensorflow = [S3_KEYS[0], S3_KEYS[1], ("S3_ENDPOINT", &store.address), ("S3_USE_HTTPS", "0")];
    let google = [("GOOGLE_BASE_URL", &*endpoint), ("GOOGLE_BEARER_TOKEN", "token")];
    let azure = [
        ("AZURE_STORAGE_ENDPOINT", &*endpoint),
        ("AZURE_STORAGE_ACCOUNT_NAME", "account"),
        ("AZURE_STORAGE_ACCOUNT_KEY", "a2V5"),
    ];
    for (path, environment, credential, answer) in [
        ("s3://bucket/m", &as_in_tensorflow[..], "Credential=tester/", 2.0),
        ("gs://bucket/m/", &google, "Bearer token", 2.0),
        ("az://bucket/m/1", &azure, "SharedKey account:", 1.0),
    ] {
        assert_eq!(serve(&scratch, environment, &["--model_base_path", path]).answering(), answer, "{path}");
        assert!(store.state().requests.iter().any(|head| head.contains(credential)), "{path}");
    }
}

#[cfg(unix)]
#[test]
fn a_failed_or_partial_download_leaves_the_old_version_serving() {
    let (store, scratch) = (MockStore::start(), Scratch::new());
    store.install(1, "model/1");
    store.put_all([(
        "config".into(),
        b"model_config_list { config { name: 'm' base_path: 's3://bucket/m' } }".into(),
    )]);
    let mut server = serve_from_s3(&scratch, &store.address, &["--model_config_file=s3://bucket/config"]);

    store.put_all([(format!("m/2/{GRAPH}"), fixture("model/2", GRAPH))]);
    server.await_state(2, "END", "variables.index is missing");
    assert_eq!(server.answering(), 1.0);

    store.state().cut = Some(INDEX);
    store.install(2, "model/2");
    server.await_state(2, "END", "cannot read s3://bucket/m");
    assert_eq!(server.answering(), 1.0);
    store.state().cut = None;
    eventually(|| server.answering() == 2.0);
    let downloads =
        |file| store.state().requests.iter().filter(|head| head.contains(&format!("/m/2/{file} "))).count();
    assert_eq!(downloads(DATA), 1);

    // Another export is written over the served one, and half of it cannot be had.
    store.state().cut = Some(INDEX);
    let before = downloads(INDEX);
    store.install(2, "model/1");
    eventually(|| downloads(INDEX) > before + 4);
    assert_eq!(server.answering(), 2.0);
    store.state().cut = None;
    eventually(|| server.answering() == 1.0);

    store.state().is_down = true;
    let before = store.state().requests.len();
    eventually(|| store.state().requests.len() > before + 2);
    assert_eq!(server.answering(), 1.0);
    store.state().is_down = false;

    let copies = || {
        let mut find = Command::new("find");
        let found = find.args([&scratch.path(""), "-name", GRAPH]).output().unwrap().stdout;
        found.iter().filter(|&&byte| byte == b'\n').count()
    };
    eventually(|| copies() == 1);
    server.terminate();
    assert!(server.process.wait().unwrap().success());
    assert_eq!(std::fs::read_dir(scratch.path("")).unwrap().count(), 0);
}

#[test]
#[ignore = "needs minio and curl; scripts/check-clients runs it"]
fn versions_come_and_go_on_a_real_s3_server() {
    let (data, scratch, [port]) = (Scratch::new(), Scratch::new(), unused_ports());
    let (address, [(_, user), (_, password)]) = (format!("127.0.0.1:{port}"), S3_KEYS);
    let mut minio = Command::new("minio");
    minio
        .args(["server", "--quiet", "--address", &address, &data.path("objects")])
        .env("HOME", data.path(""));
    minio.envs([
        ("MINIO_ROOT_USER", user),
        ("MINIO_ROOT_PASSWORD", password),
        ("MINIO_BROWSER", "off"),
        ("MINIO_UPDATE", "off"),
    ]);
    // It is killed as one of our own is.
    let minio = Server {
        process: minio.stdout(Stdio::null()).spawn().unwrap(),
        grpc_port: 0,
        rest_port: port,
        log: String::new(),
    };
    let send = |method: &str, path: &str, body: &[u8]| {
        let mut curl = Command::new("curl");
        curl.args([
            "-sf",
            "--noproxy",
            "*",
            "-o",
            "/dev/null",
            "--aws-sigv4",
            "aws:amz:us-east-1:s3",
            "-u",
            &format!("{user}:{password}"),
        ]);
        curl.args([
            "-H",
            "x-amz-content-sha256: UNSIGNED-PAYLOAD",
            "-X",
            method,
            &format!("http://{address}/bucket{path}"),
        ]);
        curl.args(["--data-binary", &format!("@{}", data.write("body", body))]).status().unwrap().success()
    };
    let upload = |version: u32, file| {
        assert!(send("PUT", &format!("/m/{version}/{file}"), &fixture(&format!("model/{version}"), file)))
    };
    eventually(|| send("PUT", "", b""));
    FILES.into_iter().for_each(|file| upload(1, file));
    let server = serve_from_s3(&scratch, &address, &["--model_base_path=s3://bucket/m"]);
    assert_eq!(server.answering(), 1.0);

    for (file, error) in [(GRAPH, "variables.index is missing"), (INDEX, "variables.data")] {
        upload(2, file);
        server.await_state(2, "END", error);
        assert_eq!(server.answering(), 1.0);
    }
    upload(2, DATA);
    eventually(|| server.answering() == 2.0);
    FILES.into_iter().for_each(|file| assert!(send("DELETE", &format!("/m/2/{file}"), b"")));
    eventually(|| server.answering() == 1.0);

    let mut stranger = serve_command();
    stranger.env_clear().envs([
        S3_KEYS[0],
        ("AWS_SECRET_ACCESS_KEY", "wrong"),
        ("AWS_ENDPOINT_URL", &format!("http://{address}")),
    ]);
    let refused = stranger.arg("--model_base_path=s3://bucket/m").output().unwrap();
    assert!(
        refused.status.code() == Some(1)
            && String::from_utf8_lossy(&refused.stderr).contains("SignatureDoesNotMatch")
    );

    drop(minio);
    std::thread::sleep(std::time::Duration::from_secs(2));
    server.post(PREDICT, r#"{"inputs": 0}"#).is(r#"{"outputs":2.0}"#);
}
