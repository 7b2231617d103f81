use std::io::Write;
use std::net::TcpStream;

use super::grpc::{GRPC_PREDICT, field, repeated_request};
use super::{PREDICT, SPIN, Server, eventually};

const ONE_THREAD: &str = "--tensorflow_inter_op_parallelism=1";
const ZERO: &str = r#"{"inputs": 0}"#;
const THREE: &str = r#"{"outputs":3.0}"#;

#[test]
fn large_and_deep_requests_are_refused() {
    let server = Server::of("model", &["--max_request_bytes=1000"]);
    server.post(PREDICT, &format!("{ZERO:1000}")).is(THREE);
    server.post(PREDICT, &format!("{ZERO:1001}")).is_error(413, "1000 bytes (--max_request_bytes)");
    server
        .post(PREDICT, &format!(r#"{{"inputs": {}"#, "[".repeat(900)))
        .is_error(400, "nested more than 128");
    let chunks = format!("3e9\r\n{ZERO:1001}\r\n0\r\n\r\n");
    server
        .send("POST", PREDICT, "Transfer-Encoding: chunked\r\n", chunks.as_bytes())
        .reply()
        .is_error(413, "1000");
    let examples = serde_json::json!({"context": {"text": "x".repeat(500)}, "examples": [{}, {}, {}]});
    server.post("/v1/models/m:regress", &examples.to_string()).is_error(413, "context");
    // This client reads nothing until it has sent all.
    server.post(PREDICT, &" ".repeat(20 << 20)).is_error(413, "1000");
}

#[test]
fn a_slow_call_or_a_slow_client_times_out() {
    let server = Server::of("model", &["--rest_api_timeout_in_ms=200", ONE_THREAD]);
    server.post(PREDICT, SPIN).is_error(504, "200ms");
    server.send("POST", PREDICT, "Content-Length: 100\r\n", b"{").reply().is_error(504, "200ms");
    eventually(|| server.post(PREDICT, ZERO).body == THREE);
}

#[test]
fn a_call_has_only_so_much_memory() {
    let server = Server::of("model", &["--max_call_memory_bytes=100000"]);
    server
        .post(PREDICT, &serde_json::json!({"inputs": vec![0; 100_000]}).to_string())
        .is_error(429, "memory");
    server.post(PREDICT, ZERO).is(THREE);
}

#[test]
fn a_full_queue_refuses_and_a_client_that_leaves_frees_its_place() {
    let server = Server::of("model", &["--max_queued_requests=1", ONE_THREAD]);
    let busy = server.begin_post(PREDICT, SPIN);
    server.await_load(1, 0);
    let leaving = server.begin_post(PREDICT, ZERO);
    server.await_load(1, 1);
    server.post(PREDICT, ZERO).is_error(503, "--max_queued_requests");
    drop(leaving);
    eventually(|| server.metric("tensorkiln_requests_in_flight") == 1.0);
    let waiting = server.begin_post(PREDICT, ZERO);
    server.await_load(1, 1);
    drop(busy);
    waiting.reply().is(THREE);
}

#[test]
fn requests_in_flight_have_only_so_many_bytes_together() {
    let server = Server::of("model", &["--max_request_bytes=1000", "--max_in_flight_bytes=2500", ONE_THREAD]);
    let large = format!("{ZERO:1000}");
    let busy = server.begin_post(PREDICT, &format!("{SPIN:1000}"));
    server.await_load(1, 0);
    let waiting = server.begin_post(PREDICT, &large);
    server.await_load(1, 1);
    server.post(PREDICT, &large).is_error(503, "--max_in_flight_bytes");
    assert_eq!(server.grpc(GRPC_PREDICT, None, &[0; 900]).0, 14);
    drop(busy);
    waiting.reply().is(THREE);
    (0..3).for_each(|_| server.post(PREDICT, &large).is(THREE));
}

#[test]
fn requests_count_as_they_are_unpacked() {
    let server =
        Server::of("model", &["--max_request_bytes=10000", "--max_in_flight_bytes=20000", ONE_THREAD]);
    let busy = server.begin_post(PREDICT, &format!("{SPIN:10000}"));
    server.await_load(1, 0);
    // Each 0 becomes four bytes, which leaves 3,600.
    let waiting = server.begin_post(PREDICT, &serde_json::json!({"inputs": vec![0; 1600]}).to_string());
    server.await_load(1, 1);
    let refused = |reply: super::Reply| reply.is_error(503, "--max_in_flight_bytes");
    let gzip = |plain: &[u8]| {
        let mut packer = flate2::write::GzEncoder::new(Vec::new(), <_>::default());
        packer.write_all(plain).unwrap();
        packer.finish().unwrap()
    };

    refused(server.post(PREDICT, &serde_json::json!({"inputs": vec![0; 1000]}).to_string()));
    let packed = gzip(format!("{ZERO:5000}").as_bytes());
    let headers = format!("Content-Encoding: gzip\r\nContent-Length: {}\r\n", packed.len());
    refused(server.send("POST", PREDICT, &headers, &packed).reply());
    for (context, count) in [(1000, 5), (0, 200)] {
        let examples = vec![serde_json::json!({}); count];
        let body = serde_json::json!({"signature_name": "regress", "context": {"text": "x".repeat(context)}, "examples": examples});
        refused(server.post("/v1/models/m:regress", &body.to_string()));

        let list = [field(1, b"").repeat(count), field(2, &vec![0; context])].concat();
        let spec = [field(1, b"m"), field(3, b"regress")].concat();
        let request = [field(1, &spec), field(2, &field(2, &list))].concat();
        assert_eq!(server.grpc("tensorflow.serving.PredictionService/Regress", None, &request).0, 14);
    }
    assert_eq!(server.grpc(GRPC_PREDICT, None, &repeated_request("", "x", 1250)).0, 14);
    assert_eq!(
        server.begin_grpc(GRPC_PREDICT, &[("grpc-encoding", "gzip")], &gzip(&[0; 5000])).finish().0,
        14
    );

    drop(busy);
    assert_eq!(waiting.reply().status, 200);
    eventually(|| server.grpc(GRPC_PREDICT, None, &repeated_request("", "x", 2500)).0 == 0);
}

#[test]
fn by_default_a_call_has_less_memory_than_the_machine() {
    let request = format!(r#"{{"signature_name": "range", "inputs": {}}}"#, 1u64 << 44);
    Server::of("unruly", &[]).post(PREDICT, &request).is_error(429, "its memory is limited to");
}

#[test]
#[cfg_attr(windows, ignore = "there is no SIGTERM")]
fn sigterm_drains_and_exits_with_zero() {
    let mut server = Server::of("model", &[]);
    let _idle = TcpStream::connect(("127.0.0.1", server.grpc_port)).unwrap();
    let (sent, rest) = ZERO.as_bytes().split_at(5);
    let mut unfinished = server.send("POST", PREDICT, &format!("Content-Length: {}\r\n", ZERO.len()), sent);
    server.await_load(1, 0);
    server.terminate();
    eventually(|| TcpStream::connect(("127.0.0.1", server.rest_port)).is_err());
    unfinished.0.write_all(rest).unwrap();
    unfinished.reply().is(THREE);
    assert_eq!(server.process.wait().unwrap().code(), Some(0));
}

#[test]
fn an_answer_too_large_to_write_is_refused() {
    // The output takes 400 kB, and about twice that again once it is encoded.
    let flags = ["--max_request_bytes=300000", "--max_in_flight_bytes=1", "--max_call_memory_bytes=1000000"];
    let request = serde_json::json!({"inputs": vec![0; 100_000]}).to_string();
    Server::of("model", &flags).post(PREDICT, &request).is_error(429, "the answer needs");
}
