//! `tensorkiln serve`, as its clients see it. `tools/make_serving_fixtures.py` describes the models.

mod batching;
mod connections;
#[cfg(unix)]
mod container;
mod flags;
mod grpc;
mod limits;
mod overwriting;
mod rest;
mod sending;
mod services;
mod stores;
mod versions;

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::Value;

/// Only a test that fails waits this long.
const PATIENCE: Duration = Duration::from_secs(120);

const PREDICT: &str = "/v1/models/m:predict";

/// A call that never ends.
const SPIN: &str = r#"{"signature_name": "spin", "inputs": 1}"#;

fn serving_fixtures() -> PathBuf {
    crate::fixtures().join("../serving")
}

fn serve_command() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_tensorkiln"));
    command.arg("serve");
    command
}

fn unused_ports<const N: usize>() -> [u16; N] {
    [(); N]
        .map(|()| TcpListener::bind("127.0.0.1:0").unwrap())
        .map(|listener| listener.local_addr().unwrap().port())
}

struct Server {
    process: Child,
    grpc_port: u16,
    rest_port: u16,
    /// Up to when it began to serve.
    log: String,
}

impl Server {
    /// Serves the highest version in the folder as `m`.
    fn of(base_path: &str, flags: &[&str]) -> Self {
        Self::start(&[&["--model_name=m", "--model_base_path", base_path], flags].concat())
    }

    fn start(flags: &[&str]) -> Self {
        Self::start_with(&serve_command, flags)
    }

    fn start_with(make_command: &dyn Fn() -> Command, flags: &[&str]) -> Self {
        let [grpc_port, rest_port] = unused_ports();
        let mut command = make_command();
        command.args([format!("--port={grpc_port}"), format!("--rest_api_port={rest_port}")]);
        command.arg("--file_system_poll_wait_seconds=0.05").args(flags).current_dir(serving_fixtures());
        let mut server = Self {
            process: command.stderr(Stdio::piped()).spawn().unwrap(),
            grpc_port,
            rest_port,
            log: String::new(),
        };
        // The pipe is then closed, which the server must not mind.
        for line in BufReader::new(server.process.stderr.take().unwrap()).lines() {
            server.log += &line.unwrap();
            if server.log.contains(&format!("serving REST on 127.0.0.1:{rest_port}")) {
                return server;
            }
        }
        assert!(server.log.contains("Address already in use"), "{}", server.log);
        Self::start_with(make_command, flags)
    }

    /// Sends a request and does not wait. `headers` ends with a line break.
    fn send(&self, method: &str, path: &str, headers: &str, body: &[u8]) -> Pending {
        let mut stream = TcpStream::connect(("127.0.0.1", self.rest_port)).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        let head = format!("{method} {path} HTTP/1.1\r\nHost: test\r\nConnection: close\r\n{headers}\r\n");
        stream.write_all(&[head.as_bytes(), body].concat()).unwrap();
        Pending(stream)
    }

    fn begin_post(&self, path: &str, body: &str) -> Pending {
        self.send("POST", path, &format!("Content-Length: {}\r\n", body.len()), body.as_bytes())
    }

    fn post(&self, path: &str, body: &str) -> Reply {
        self.begin_post(path, body).reply()
    }

    fn get(&self, path: &str) -> Reply {
        self.send("GET", path, "", b"").reply()
    }

    fn terminate(&self) {
        let signal = format!("kill -TERM {}", self.process.id());
        assert!(Command::new("sh").args(["-c", &signal]).status().unwrap().success());
    }

    /// The value on the line of the metrics that starts with `series`.
    fn metric(&self, series: &str) -> f64 {
        let page = self.get("/metrics").body;
        page.lines().find_map(|line| line.strip_prefix(series)?.trim().parse().ok()).unwrap_or(0.0)
    }

    /// Waits until this many requests are running, and this many are queued.
    fn await_load(&self, running: u8, queued: u8) {
        eventually(|| {
            self.metric("tensorkiln_requests_in_flight") == f64::from(running + queued)
                && self.metric("tensorkiln_queued_requests") == f64::from(queued)
        });
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}

struct Pending(TcpStream);

impl Pending {
    fn reply(mut self) -> Reply {
        let mut text = String::new();
        self.0.read_to_string(&mut text).unwrap();
        let (head, body) = text.split_once("\r\n\r\n").expect("a response");
        Reply { status: head[9..12].parse().unwrap(), head: head.into(), body: body.trim_end().into() }
    }
}

#[derive(Debug)]
struct Reply {
    status: u16,
    head: String,
    body: String,
}

impl Reply {
    #[track_caller]
    fn is(&self, body: &str) {
        assert_eq!((self.status, self.body.as_str()), (200, body));
    }

    #[track_caller]
    fn is_error(&self, status: u16, expected: &str) {
        let has_message = self.json()["error"].as_str().is_some_and(|message| message.contains(expected));
        assert!(self.status == status && has_message, "{self:?} is no {status} with {expected:?}");
    }

    fn json(&self) -> Value {
        assert!(self.head.contains("content-type: application/json"), "{self:?}");
        serde_json::from_str(&self.body).unwrap()
    }
}

#[track_caller]
fn eventually(mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < PATIENCE, "it never came to hold");
        std::thread::sleep(Duration::from_millis(10));
    }
}
