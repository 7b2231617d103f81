//! gRPC's own services, health and reflection.

use std::process::Command;

use super::Server;
use super::grpc::{contains, field};
use super::versions::install;
use crate::Scratch;

const CHECK: &str = "grpc.health.v1.Health/Check";
const WATCH: &str = "grpc.health.v1.Health/Watch";

const SERVING: [u8; 2] = [0x08, 1];
const NOT_SERVING: [u8; 2] = [0x08, 2];
const SERVICE_UNKNOWN: [u8; 2] = [0x08, 3];

#[test]
fn only_known_services_are_healthy() {
    let server = Server::of("model", &[]);
    for service in ["", "tensorflow.serving.PredictionService", "ModelService"] {
        assert_eq!(server.grpc(CHECK, None, &field(1, service.as_bytes())), (0, SERVING.into()), "{service}");
    }
    assert_eq!(server.grpc(CHECK, None, &field(1, b"other")).0, 5);
    assert_eq!(server.begin_grpc(WATCH, &[], &field(1, b"other")).next(), SERVICE_UNKNOWN);
}

#[test]
#[cfg_attr(windows, ignore = "there is no SIGTERM")]
fn a_watch_follows_the_server_from_its_first_version_to_its_end() {
    let scratch = Scratch::new();
    // A watch with nothing to say is no answer that lies unread.
    let mut server = Server::of(&scratch.path(""), &["--send_timeout_in_ms=50"]);
    let mut watch = server.begin_grpc(WATCH, &[], b"");
    assert_eq!(watch.next(), NOT_SERVING);
    std::thread::sleep(std::time::Duration::from_millis(2500));
    install(&scratch, 1, "model/1");
    assert_eq!(watch.next(), SERVING);
    server.terminate();
    assert_eq!(watch.finish(), (0, NOT_SERVING.into()));
    assert!(server.process.wait().unwrap().success());
}

#[test]
fn reflection_lists_the_services_and_gives_their_messages() {
    let server = Server::of("model", &[]);
    for version in ["v1", "v1alpha"] {
        let method = format!("grpc.reflection.{version}.ServerReflection/ServerReflectionInfo");
        let has = |question: Vec<u8>, part: &str| {
            contains(&server.grpc(&method, None, &question).1, part.as_bytes())
        };
        for service in [
            "tensorflow.serving.PredictionService",
            "tensorflow.serving.ModelService",
            "grpc.health.v1.Health",
        ] {
            assert!(has(field(7, b""), service), "{service}");
        }
        assert!(has(field(4, b"tensorflow.serving.PredictionService"), "MultiInference"));
        assert!(has(field(4, b"tensorflow.TensorProto"), "float_val"));
    }
}

#[test]
#[ignore = "needs grpcurl; scripts/check-clients runs it"]
fn grpcurl_needs_no_proto_files() {
    let server = Server::of("model", &[]);
    let grpcurl = |request: &str, words: &[&str]| {
        let address = format!("127.0.0.1:{}", server.grpc_port);
        let output = Command::new("grpcurl")
            .args(["-plaintext", "-d", request, &address])
            .args(words)
            .output()
            .unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap().split_whitespace().collect::<String>()
    };
    assert!(
        grpcurl("", &["list"])
            .contains("tensorflow.serving.ModelServicetensorflow.serving.PredictionService")
    );
    let request =
        r#"{"model_spec": {"name": "m"}, "inputs": {"x": {"dtype": "DT_FLOAT", "float_val": [1]}}}"#;
    assert!(
        grpcurl(request, &["tensorflow.serving.PredictionService/Predict"]).contains(r#""floatVal":[3.5]"#)
    );
    let request = r#"{"model_spec": {"name": "m"}, "metadata_field": "signature_def"}"#;
    let metadata = grpcurl(request, &["tensorflow.serving.PredictionService/GetModelMetadata"]);
    assert!(metadata.contains(r#""methodName":"tensorflow/serving/classify""#), "{metadata}");
    assert_eq!(grpcurl("{}", &[CHECK]), r#"{"status":"SERVING"}"#);
}
