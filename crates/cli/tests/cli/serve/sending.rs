//! Answers that are larger than a socket's buffers, for clients that read them slowly or not at all.

use std::net::TcpStream;
use std::time::Duration;

use super::grpc::{GRPC_PREDICT, GrpcCall, repeated_request};
use super::{PREDICT, Pending, Server, eventually};

const ZERO: &str = r#"{"inputs": 0}"#;

/// Makes a gRPC answer of 16 MB.
const FLOATS: usize = 4_000_000;

/// Longer than a closing connection waits for a silent client.
const SLOW: Duration = Duration::from_secs(3);

const SMALL_BOUND: [&str; 2] = ["--max_request_bytes=20000000", "--max_in_flight_bytes=40000000"];

impl Server {
    /// Returns when the first byte of the answer has come.
    fn begin_rest_answer(&self, letters: usize) -> Pending {
        let body = format!(
            r#"{{"signature_name": "pair", "inputs": {{"text": "{}", "index": 0}}}}"#,
            "a".repeat(letters)
        );
        let pending = self.begin_post(PREDICT, &body);
        pending.0.peek(&mut [0]).unwrap();
        pending
    }

    fn begin_grpc_answer(&self) -> GrpcCall {
        self.begin_grpc(GRPC_PREDICT, &[], &repeated_request("", "x", FLOATS))
    }
}

#[test]
#[cfg_attr(windows, ignore = "there is no SIGTERM")]
fn sigterm_waits_for_answers_that_are_being_read() {
    let mut server = Server::of("model", &["--send_timeout_in_ms=0"]);
    // The first fits in the system's buffers, and the second does not.
    let rest = [600_000, 15_000_000].map(|letters| (letters, server.begin_rest_answer(letters)));
    let grpc = server.begin_grpc_answer();
    server.terminate();
    eventually(|| TcpStream::connect(("127.0.0.1", server.rest_port)).is_err());
    std::thread::sleep(SLOW);
    let (code, answer) = grpc.finish();
    assert!(code == 0 && answer.len() > 4 * FLOATS, "{code} after {} bytes", answer.len());
    for (letters, pending) in rest.into_iter().rev() {
        assert!(server.process.try_wait().unwrap().is_none() || !cfg!(target_os = "linux"));
        let answer = pending.reply().json();
        assert_eq!(answer["outputs"]["text_bytes"]["b64"].as_str().unwrap().len(), letters / 3 * 4);
    }
    assert_eq!(server.process.wait().unwrap().code(), Some(0));
}

#[test]
#[cfg_attr(windows, ignore = "there is no SIGTERM")]
fn sigterm_does_not_wait_for_ever_on_clients_that_do_not_read() {
    let mut server = Server::of("model", &["--send_timeout_in_ms=1000"]);
    let _unread =
        (server.begin_rest_answer(600_000), server.begin_rest_answer(15_000_000), server.begin_grpc_answer());
    server.terminate();
    eventually(|| server.process.try_wait().unwrap().is_some());
    assert_eq!(server.process.wait().unwrap().code(), Some(0));
}

#[test]
fn unsent_answers_count_until_they_are_read() {
    let server = Server::of("model", &[&SMALL_BOUND[..], &["--send_timeout_in_ms=0"]].concat());
    let (rest, grpc) = (server.begin_rest_answer(15_000_000), server.begin_grpc_answer());
    // They hold 36 MB, so there is room for a small request, and not for one of 8 MB.
    assert_eq!(server.post(PREDICT, ZERO).status, 200);
    assert_eq!(server.grpc(GRPC_PREDICT, None, &repeated_request("", "x", FLOATS / 2)).0, 14);
    assert_eq!((rest.reply().status, grpc.finish().0), (200, 0));
    eventually(|| server.grpc(GRPC_PREDICT, None, &repeated_request("", "x", FLOATS)).0 == 0);
}

#[test]
fn no_call_starts_while_answers_are_over_the_bound() {
    let flags = ["--max_request_bytes=1000", "--max_in_flight_bytes=2000", "--send_timeout_in_ms=0"];
    let server = Server::of("unruly", &flags);
    let range = |size: usize| format!(r#"{{"signature_name": "range", "inputs": {size}}}"#);
    let unread = server.begin_post(PREDICT, &range(2_000_000));
    unread.0.peek(&mut [0]).unwrap();
    server.post(PREDICT, &range(1)).is_error(503, "--max_in_flight_bytes");
    assert_eq!(server.grpc("grpc.health.v1.Health/Check", None, b"\x0a\x00").0, 0);
    assert!(unread.reply().body.ends_with(",1999999]}"));
    eventually(|| server.post(PREDICT, &range(1)).status == 200);
}

#[test]
fn a_client_that_stops_reading_is_dropped() {
    let server = Server::of("model", &[&SMALL_BOUND[..], &["--send_timeout_in_ms=500"]].concat());
    let (rest, grpc) = (server.begin_rest_answer(15_000_000), server.begin_grpc_answer());
    // The server resets both connections.
    eventually(|| rest.0.take_error().unwrap().is_some());
    eventually(|| grpc.socket.take_error().unwrap().is_some());
    eventually(|| server.grpc(GRPC_PREDICT, None, &repeated_request("", "x", FLOATS)).0 == 0);
}
