//! TLS for gRPC, from `--ssl_config_file`.

use std::fmt::Display;
use std::io;
use std::sync::Arc;

use itertools::Itertools;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{CertificateError, RootCertStore, ServerConfig};
use tensorkiln::unstable::errors::{ensure, invalid};
use tensorkiln::{Error, Result};
use tokio_rustls::TlsAcceptor;
use tracing::{debug, warn};

use crate::config::SslConfig;

#[allow(
    deprecated,
    reason = "it has no post-quantum key exchange, but the other provider takes minutes to build"
)]
pub fn ciphers() -> rustls::crypto::CryptoProvider {
    rustls::crypto::ring::default_provider()
}

pub fn acceptor(config: SslConfig) -> Result<TlsAcceptor> {
    let provider = Arc::new(ciphers());
    let clients = match config.client_verify {
        false => WebPkiClientVerifier::no_client_auth(),
        true => {
            let mut roots = RootCertStore::empty();
            for root in certificates(&config.custom_ca, "custom_ca")? {
                roots.add(root).map_err(bad("custom_ca"))?;
            }
            WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone())
                .build()
                .map_err(bad("custom_ca"))?
        }
    };
    let chain = certificates(&config.server_cert, "server_cert")?;
    // The parser's own message may quote the key.
    let key = PrivateKeyDer::from_pem_slice(config.server_key.as_bytes())
        .map_err(|_| invalid!("server_key holds no private key in PEM form"))?;
    let key = provider.key_provider.load_private_key(key).map_err(bad("server_key"))?;
    let identity = CertifiedKey::new(chain, key);
    match identity.keys_match() {
        // rustls does not look into a certificate of X.509's first version, which may still be good to a client.
        Ok(()) | Err(rustls::Error::InvalidCertificate(CertificateError::Other(_))) => {}
        Err(error) => return Err(bad("server_cert and server_key")(error)),
    }
    let builder = ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let builder = builder.map_err(bad("the ciphers"))?.with_client_cert_verifier(clients);
    let mut server = builder.with_cert_resolver(Arc::new(SingleCertAndKey::from(identity)));
    server.alpn_protocols = vec![b"h2".into()];
    Ok(Arc::new(server).into())
}

/// A client is told little of why its certificate is refused, so the log says it.
pub fn log_failed_handshake(error: &io::Error) {
    match error.get_ref().and_then(|cause| cause.downcast_ref()) {
        Some(rustls::Error::InvalidCertificate(why)) => warn!(
            "refusing a client's certificate ({why}); it must be of X.509 version 3, be issued by custom_ca, \
             and not be an authority's own"
        ),
        _ => debug!("TLS did not start: {error}"),
    }
}

fn certificates(pem: &str, field: &str) -> Result<Vec<CertificateDer<'static>>> {
    let all: Vec<_> = CertificateDer::pem_slice_iter(pem.as_bytes()).try_collect().map_err(bad(field))?;
    ensure!(!all.is_empty(), "{field} holds no certificate in PEM form");
    Ok(all)
}

fn bad<E: Display>(what: &str) -> impl Fn(E) -> Error {
    move |error| invalid!("cannot use {what}: {error}")
}
