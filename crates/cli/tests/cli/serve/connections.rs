//! gRPC over TLS and Unix sockets, and `--grpc_channel_arguments`.

use std::error::Error;
use std::io::{Read, Write};
use std::sync::Arc;

use rcgen::{BasicConstraints, Certificate, CertificateParams, CertifiedIssuer, IsCa, KeyPair};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::pki_types::PrivateKeyDer;
use tokio_rustls::rustls::{ClientConfig, RootCertStore};

use super::grpc::{GRPC_PREDICT, begin_call, field, finish_call, predict_request, repeated_request, runtime};
use super::{PREDICT, SPIN, Server};
use crate::{Scratch, fails};

// Kinds of frame in HTTP/2.
#[cfg(unix)]
const HEADERS: u8 = 1;
#[cfg(unix)]
const RESET: u8 = 3;
const SETTINGS: u8 = 4;
const PING: u8 = 6;

type Identity = (Certificate, KeyPair);

struct Authority(CertifiedIssuer<'static, KeyPair>);

impl Authority {
    fn new() -> Self {
        let mut parameters = CertificateParams::default();
        parameters.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        Self(CertifiedIssuer::self_signed(parameters, KeyPair::generate().unwrap()).unwrap())
    }

    fn issue(&self) -> Identity {
        let key = KeyPair::generate().unwrap();
        (CertificateParams::new(["localhost".into()]).unwrap().signed_by(&key, &self.0).unwrap(), key)
    }

    /// An `SSLConfig` for a server whose certificate this issues.
    fn config(&self, verifies_clients: bool) -> String {
        let (certificate, key) = self.issue();
        let (key, certificate, own) = (key.serialize_pem(), certificate.pem(), self.0.pem());
        format!(
            "server_key: {key:?} server_cert: {certificate:?} custom_ca: {own:?} client_verify: {verifies_clients}"
        )
    }

    /// The length of the answer to a large call, from a client that trusts this.
    fn call(&self, server: &Server, identity: Option<Identity>) -> Result<usize, Box<dyn Error>> {
        let mut roots = RootCertStore::empty();
        roots.add(self.0.der().clone())?;
        #[allow(deprecated, reason = "there is only one provider of ciphers")]
        let builder = ClientConfig::builder().with_root_certificates(roots);
        let mut config = match identity {
            None => builder.with_no_client_auth(),
            Some((certificate, key)) => builder.with_client_auth_cert(
                vec![certificate.der().clone()],
                PrivateKeyDer::try_from(key.serialize_der())?,
            )?,
        };
        config.alpn_protocols = vec![b"h2".into()];
        runtime().block_on(async {
            let stream = TcpStream::connect(("127.0.0.1", server.grpc_port)).await?;
            let stream =
                TlsConnector::from(Arc::new(config)).connect("localhost".try_into()?, stream).await?;
            assert_eq!(stream.get_ref().1.alpn_protocol(), Some(&b"h2"[..]));
            let response = begin_call(stream, GRPC_PREDICT, &[], &repeated_request("", "x", 50_000)).await?;
            Ok(finish_call(response).await.1.len())
        })
    }
}

#[test]
fn grpc_is_served_over_tls_and_only_so() {
    let (scratch, authority) = (Scratch::new(), Authority::new());
    let server = Server::of("model", &["--ssl_config_file", &scratch.write("ssl", authority.config(false))]);
    assert!(authority.call(&server, None).unwrap() > 200_000);
    let plain = async {
        let stream = TcpStream::connect(("127.0.0.1", server.grpc_port)).await.unwrap();
        begin_call(stream, GRPC_PREDICT, &[], &predict_request("", "x")).await
    };
    assert!(runtime().block_on(plain).is_err());
    assert!(server.log.contains("protects only gRPC"), "{}", server.log);
}

#[test]
fn clients_may_have_to_show_a_certificate() {
    let (scratch, authority) = (Scratch::new(), Authority::new());
    let server = Server::of("model", &["--ssl_config_file", &scratch.write("ssl", authority.config(true))]);
    assert!(authority.call(&server, Some(authority.issue())).unwrap() > 200_000);
    assert!(authority.call(&server, None).is_err());
    assert!(authority.call(&server, Some(Authority::new().issue())).is_err());
}

#[test]
fn the_server_s_own_certificate_may_be_of_the_first_version() {
    let (scratch, (certificate, key)) = (Scratch::new(), Authority::new().issue());
    let mut der = certificate.der().to_vec();
    let version = der.windows(5).position(|field| field == b"\xa0\x03\x02\x01\x02").unwrap() + 4;
    der[version] = 0;
    let certificate = pem::encode(&pem::Pem::new("CERTIFICATE", der));
    let config = format!("server_cert: {certificate:?} server_key: {:?}", key.serialize_pem());
    let server = Server::of("model", &["--ssl_config_file", &scratch.write("ssl", config)]);
    assert!(server.log.contains("serving gRPC with TLS"), "{}", server.log);
}

#[test]
fn a_bad_tls_config_ends_the_command() {
    let (scratch, authority) = (Scratch::new(), Authority::new());
    let (certificate, other_key) = (authority.issue().0.pem(), authority.issue().1.serialize_pem());
    let garbage = pem::encode(&pem::Pem::new("CERTIFICATE", *b"no certificate"));
    for (config, message) in [
        (format!("server_cert: {garbage:?} server_key: {other_key:?}"), "server_cert and server_key"),
        (String::new(), "server_cert holds no certificate"),
        (format!("server_cert: {certificate:?} server_key: 'key.pem'"), "server_key holds no private key"),
        (format!("server_cert: {certificate:?} server_key: {other_key:?}"), "server_cert and server_key"),
        (format!("server_cert: {certificate:?} client_verify: true"), "custom_ca holds no certificate"),
    ] {
        fails(
            1,
            &["serve", "--model_base_path=tf2", "--ssl_config_file", &scratch.write("ssl", config)],
            message,
        );
    }
}

#[cfg(unix)]
#[test]
fn grpc_is_served_on_a_unix_socket() {
    let scratch = Scratch::new();
    let (path, file) = (scratch.path("socket"), scratch.write("file", "kept"));
    // As a server that was killed leaves it.
    drop(Server::of("model", &["--grpc_socket_path", &path]));
    let mut server = Server::of("model", &["--grpc_socket_path", &path, "--port=0"]);
    for taken in [&path, &file] {
        let (status, _, log) =
            crate::tensorkiln(&["serve", "--model_base_path=tf2", "--port=0", "--grpc_socket_path", taken]);
        assert!(status == Some(1) && log.contains("cannot listen for gRPC on unix:"), "{log}");
    }
    let call = async {
        let stream = tokio::net::UnixStream::connect(&path).await.unwrap();
        finish_call(begin_call(stream, GRPC_PREDICT, &[], &predict_request("", "x")).await.unwrap()).await
    };
    assert_eq!(runtime().block_on(call).0, 0);
    server.terminate();
    assert!(server.process.wait().unwrap().success());
    assert!(!std::fs::exists(path).unwrap() && std::fs::read(file).unwrap() == b"kept");
}

/// Starts HTTP/2 with these frames, each a kind, its flags, its stream and its payload, and then only listens. Gives the
/// kind and the payload of each of the server's frames.
fn frames_after(
    mut stream: impl Read + Write,
    sent: &[(u8, u8, u8, &[u8])],
) -> impl Iterator<Item = (u8, Vec<u8>)> {
    stream.write_all(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n").unwrap();
    for &(kind, flags, id, payload) in [(SETTINGS, 0, 0, &[][..])].iter().chain(sent) {
        stream
            .write_all(&[&[0, 0, payload.len() as u8, kind, flags, 0, 0, 0, id], payload].concat())
            .unwrap();
    }
    std::iter::from_fn(move || {
        let mut head = [0; 9];
        stream.read_exact(&mut head).ok()?;
        let mut payload = vec![0; u16::from_be_bytes([head[1], head[2]]).into()];
        stream.read_exact(&mut payload).ok().map(|()| (head[3], payload))
    })
}

#[cfg(unix)]
#[test]
fn a_socket_s_path_may_be_the_authority() {
    let scratch = Scratch::new();
    let _server = Server::of("model", &["--grpc_socket_path", &scratch.path("socket")]);
    let stream = std::os::unix::net::UnixStream::connect(scratch.path("socket")).unwrap();
    // A POST over HTTP to `/`, with the authority as gRPC's C library writes it.
    let request = (HEADERS, 5, 1, &b"\x83\x86\x84\x40\x0a:authority\x0ctmp%2Fsocket"[..]);
    let answer =
        frames_after(stream, &[request]).map(|(kind, _)| kind).find(|kind| [HEADERS, RESET].contains(kind));
    assert_eq!(answer, Some(HEADERS));
}

#[test]
fn streams_are_limited_and_a_client_that_answers_no_ping_is_dropped() {
    let arguments = "grpc.max_concurrent_streams=7,grpc.keepalive_time_ms=20,grpc.keepalive_timeout_ms=20";
    let server = Server::of("model", &["--grpc_channel_arguments", arguments]);
    let stream = std::net::TcpStream::connect(("127.0.0.1", server.grpc_port)).unwrap();
    let frames: Vec<_> = frames_after(stream, &[]).collect();
    assert!(frames[0].1.chunks(6).any(|setting| setting == [0, 3, 0, 0, 0, 7]), "{frames:?}");
    assert!(frames.iter().any(|&(kind, _)| kind == PING), "{frames:?}");
}

#[test]
fn messages_have_the_sizes_that_the_channel_arguments_allow() {
    let sizes = "grpc.max_receive_message_length=300,grpc.max_send_message_length=500,grpc.so_reuseport=0";
    let server = Server::of("model", &["--max_request_bytes=100", "--grpc_channel_arguments", sizes]);
    assert!(server.log.contains("ignoring grpc.so_reuseport"), "{}", server.log);
    let padded = |bytes| [predict_request("", "x"), field(15, &vec![0; bytes])].concat();
    assert_eq!([200, 300].map(|bytes| server.grpc(GRPC_PREDICT, None, &padded(bytes)).0), [0, 8]);

    let server = Server::of("model", &["--grpc_channel_arguments", &sizes.replace("300", "-1")]);
    assert_eq!(
        [100, 200].map(|floats| server.grpc(GRPC_PREDICT, None, &repeated_request("", "x", floats)).0),
        [0, 8]
    );
    fails(2, &["serve", "--grpc_channel_arguments=grpc.max_connection_age_ms=soon"], "must be an integer");
}

#[test]
fn old_and_idle_connections_are_sent_away() {
    for arguments in ["grpc.max_connection_age_ms=100", "grpc.max_connection_idle_ms=100"] {
        let server = Server::of("model", &["--grpc_channel_arguments", arguments]);
        runtime().block_on(async {
            let stream = TcpStream::connect(("127.0.0.1", server.grpc_port)).await.unwrap();
            let (_client, connection) = h2::client::handshake(stream).await.unwrap();
            let ended = tokio::time::timeout(super::PATIENCE, connection).await;
            assert!(ended.is_ok(), "{arguments}");
        });
    }
}

#[test]
fn a_call_outlives_its_connections_age_but_not_the_grace() {
    let age = "--grpc_channel_arguments=grpc.max_connection_age_ms=1500";
    let server = Server::of("model", &[age, "--tensorflow_inter_op_parallelism=1", "--grpc_timeout_in_ms=0"]);
    let busy = server.begin_post(PREDICT, SPIN);
    server.await_load(1, 0);
    std::thread::scope(|scope| {
        let waiting = scope.spawn(|| server.grpc(GRPC_PREDICT, None, &predict_request("", "x")).0);
        server.await_load(1, 1);
        std::thread::sleep(std::time::Duration::from_secs(2));
        drop(busy);
        assert_eq!(waiting.join().unwrap(), 0);
    });

    let server = Server::of("model", &[&format!("{age},grpc.max_connection_age_grace_ms=100")]);
    let endless = async {
        let stream = TcpStream::connect(("127.0.0.1", server.grpc_port)).await.unwrap();
        begin_call(stream, GRPC_PREDICT, &[], &predict_request("spin", "step")).await
    };
    assert!(runtime().block_on(endless).is_err());
    server.await_load(0, 0);
}
