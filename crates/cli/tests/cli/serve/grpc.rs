use std::net::TcpStream;

use tokio::io::{AsyncRead, AsyncWrite};

use super::{PREDICT, Server, serving_fixtures};

/// A call whose answer has begun. Its client reads nothing more until it is finished.
pub struct GrpcCall {
    pub socket: TcpStream,
    response: http::Response<h2::RecvStream>,
    runtime: tokio::runtime::Runtime,
}

impl Server {
    /// The status code and the response.
    pub fn grpc(&self, method: &str, timeout: Option<&str>, message: &[u8]) -> (u8, Vec<u8>) {
        self.begin_grpc(method, timeout.map(|timeout| ("grpc-timeout", timeout)).as_slice(), message).finish()
    }

    pub fn begin_grpc(&self, method: &str, headers: &[(&str, &str)], message: &[u8]) -> GrpcCall {
        let socket = TcpStream::connect(("127.0.0.1", self.grpc_port)).unwrap();
        socket.set_nonblocking(true).unwrap();
        socket.set_nodelay(true).unwrap();
        let begin = async {
            let stream = tokio::net::TcpStream::from_std(socket.try_clone().unwrap()).unwrap();
            begin_call(stream, method, headers, message).await.unwrap()
        };
        let runtime = runtime();
        GrpcCall { response: runtime.block_on(begin), socket, runtime }
    }
}

pub fn runtime() -> tokio::runtime::Runtime {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap()
}

pub async fn begin_call(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    method: &str,
    headers: &[(&str, &str)],
    message: &[u8],
) -> Result<http::Response<h2::RecvStream>, h2::Error> {
    let (mut client, connection) = h2::client::handshake(stream).await?;
    tokio::spawn(connection);
    let head =
        http::Request::post(format!("http://test/{method}")).header("content-type", "application/grpc");
    let head = headers.iter().fold(head, |head, &(name, value)| head.header(name, value));
    let (response, mut body) = client.send_request(head.body(()).unwrap(), false)?;
    let is_packed = u8::from(headers.iter().any(|&(name, _)| name == "grpc-encoding"));
    body.send_data([&[is_packed][..], &(message.len() as u32).to_be_bytes(), message].concat().into(), true)?;
    response.await
}

/// The status code and the response.
pub async fn finish_call(response: http::Response<h2::RecvStream>) -> (u8, Vec<u8>) {
    let ((head, mut body), mut frame) = (response.into_parts(), Vec::new());
    while let Some(data) = body.data().await {
        let data = data.unwrap();
        body.flow_control().release_capacity(data.len()).unwrap();
        frame.extend_from_slice(&data);
    }
    let trailers = body.trailers().await.unwrap().unwrap_or(head.headers);
    (trailers["grpc-status"].to_str().unwrap().parse().unwrap(), frame.get(5..).unwrap_or_default().to_vec())
}

impl GrpcCall {
    pub fn finish(self) -> (u8, Vec<u8>) {
        self.runtime.block_on(finish_call(self.response))
    }

    /// The next of a stream of short messages.
    pub fn next(&mut self) -> Vec<u8> {
        self.runtime.block_on(self.response.body_mut().data()).unwrap().unwrap()[5..].to_vec()
    }
}

/// `tools/check_serving_client.py` records these with TensorFlow Serving's own client.
#[test]
fn recorded_exchanges_are_answered_byte_for_byte() {
    let server = Server::start(&["--model_config_file=models.config"]);
    let recorded = std::fs::read_to_string(serving_fixtures().join("grpc.tsv")).unwrap();
    let bytes = |hex: &str| {
        (0..hex.len()).step_by(2).map(|at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap()).collect()
    };
    assert!(recorded.lines().count() > 30);
    for line in recorded.lines() {
        let [name, method, request, code, response] = line.split('\t').collect::<Vec<_>>()[..] else {
            panic!()
        };
        let request: Vec<_> = bytes(request);
        let answer = server.grpc(&format!("tensorflow.serving.{method}"), None, &request);
        assert_eq!(answer, (code.parse().unwrap(), bytes(response)), "{name}");
    }
}

fn varint(value: usize) -> Vec<u8> {
    if value < 0x80 { vec![value as u8] } else { [vec![value as u8 | 0x80], varint(value >> 7)].concat() }
}

pub fn field(number: u8, contents: &[u8]) -> Vec<u8> {
    [&[number << 3 | 2][..], &varint(contents.len()), contents].concat()
}

/// A `PredictRequest` of a few bytes, whose one input is a vector of this many ones.
pub fn repeated_request(signature: &str, input: &str, length: usize) -> Vec<u8> {
    let shape = field(2, &[vec![0x08], varint(length)].concat());
    request_with(signature, input, &[vec![0x08, 1], field(2, &shape), field(5, &1f32.to_le_bytes())].concat())
}

fn request_with(signature: &str, input: &str, tensor: &[u8]) -> Vec<u8> {
    let spec = [field(1, b"m"), field(3, signature.as_bytes())].concat();
    [field(1, &spec), field(2, &[field(1, input.as_bytes()), field(2, tensor)].concat())].concat()
}

/// A `PredictRequest` with one input, which is the float 1.
pub fn predict_request(signature: &str, input: &str) -> Vec<u8> {
    request_with(signature, input, &[&[0x08, 1][..], &field(4, &1f32.to_le_bytes())].concat())
}

pub fn contains(message: &[u8], part: &[u8]) -> bool {
    message.windows(part.len()).any(|window| window == part)
}

pub const GRPC_PREDICT: &str = "tensorflow.serving.PredictionService/Predict";

#[test]
fn metadata_health_and_tensor_content() {
    let server = Server::of("model", &["--enable_serialization_as_tensor_content"]);
    let request = [field(1, &field(1, b"m")), field(2, b"signature_def")].concat();
    let (code, metadata) =
        server.grpc("tensorflow.serving.PredictionService/GetModelMetadata", None, &request);
    assert!(code == 0 && contains(&metadata, b"/tensorflow.serving.SignatureDefMap"));
    assert!(contains(&metadata, b"tensorflow/serving/classify"));
    assert_eq!(server.grpc("grpc.health.v1.Health/Check", None, b""), (0, vec![0x08, 1]));
    let (code, response) = server.grpc(GRPC_PREDICT, None, &predict_request("", "x"));
    assert!(code == 0 && contains(&response, &field(4, &3.5f32.to_le_bytes())));
}

#[test]
fn bad_and_slow_calls_are_refused() {
    let flags =
        ["--max_request_bytes=100", "--grpc_timeout_in_ms=200", "--tensorflow_inter_op_parallelism=1"];
    let server = Server::of("model", &flags);
    assert_eq!(server.grpc("tensorflow.serving.SessionService/SessionRun", None, b"").0, 12);
    assert_eq!(server.grpc(GRPC_PREDICT, None, &[0xff; 100]).0, 3);
    assert_eq!(server.grpc(GRPC_PREDICT, None, &[0xff; 101]).0, 8);
    for timeout in [Some("50m"), None] {
        assert_eq!(server.grpc(GRPC_PREDICT, timeout, &predict_request("spin", "step")).0, 4);
    }
    server.post(PREDICT, r#"{"inputs": 0}"#).is(r#"{"outputs":3.0}"#);
}

#[test]
fn a_request_may_be_deflated() {
    let mut packer = flate2::write::ZlibEncoder::new(Vec::new(), flate2::Compression::default());
    std::io::Write::write_all(&mut packer, &predict_request("", "x")).unwrap();
    let (server, packed) = (Server::of("model", &[]), packer.finish().unwrap());
    let call = server.begin_grpc(GRPC_PREDICT, &[("grpc-encoding", "deflate")], &packed);
    assert_eq!(call.response.headers()["grpc-accept-encoding"], "identity,deflate,gzip");
    let (code, response) = call.finish();
    assert!(code == 0 && contains(&response, &3.5f32.to_le_bytes()));
    assert_eq!(server.begin_grpc(GRPC_PREDICT, &[("grpc-encoding", "snappy")], &packed).finish().0, 12);
}

#[test]
fn a_signature_need_only_name_its_tensors() {
    let server = Server::of("rigid", &["--enable_model_warmup=false"]);
    let (code, response) = server.grpc(GRPC_PREDICT, None, &repeated_request("bare", "x", 4));
    assert!(code == 0 && contains(&response, &2f32.to_le_bytes().repeat(4)));
    server
        .post(PREDICT, r#"{"signature_name": "bare", "inputs": [1, 2, 3, 4]}"#)
        .is(r#"{"outputs":[2.0,4.0,6.0,8.0]}"#);
}
