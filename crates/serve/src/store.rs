//! Paths on S3, Google Cloud Storage and Azure. Endpoints and keys come from the environment.

use std::env::var;
use std::fmt::Display;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use futures_util::TryStreamExt;
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::azure::{AzureConfigKey, MicrosoftAzureBuilder};
use object_store::gcp::{GoogleCloudStorageBuilder, GoogleConfigKey};
pub use object_store::path::Path as Key;
use object_store::{ClientConfigKey, ListResult, ObjectMeta, ObjectStore, ObjectStoreScheme, RetryConfig};
use reqwest::Url;
use tensorkiln::unstable::errors::{ensure, invalid};
use tensorkiln::unstable::files::read_error;
use tensorkiln::{Error, ErrorKind, Result};
use tokio::runtime::Runtime;

/// A download may take any time, so long as it moves. Plain HTTP is used only if an endpoint asks for it.
const CLIENT: [(ClientConfigKey, &str); 3] = [
    (ClientConfigKey::Timeout, "1day"),
    (ClientConfigKey::ReadTimeout, "30s"),
    (ClientConfigKey::AllowHttp, "true"),
];

/// Takes off a `file://`, and refuses a URL that is of no store.
pub fn resolve(path: &Path) -> Result<PathBuf> {
    match path.to_str().and_then(|text| text.strip_prefix("file://")) {
        Some(local) => Ok(local.into()),
        None => locate(path).map(|_| path.into()),
    }
}

/// The contents of a file, wherever it is.
pub fn read(file: &Path) -> Result<Vec<u8>> {
    let file = &resolve(file)?;
    let Some(store) = Store::open(file)? else {
        return std::fs::read(file).map_err(|error| read_error(file, error));
    };
    let mut contents = Vec::new();
    store.download(&store.key, &mut contents).map(|_| contents)
}

/// Absent for a local path.
fn locate(path: &Path) -> Result<Option<(&str, ObjectStoreScheme, Key)>> {
    use ObjectStoreScheme::{AmazonS3, GoogleCloudStorage, MicrosoftAzure};
    let Some(url) = path.to_str().filter(|text| text.contains("://")) else { return Ok(None) };
    ensure!(!url.contains('?'), "a URL cannot have a query; put keys and tokens in the environment");
    match Url::parse(url).ok().and_then(|parsed| ObjectStoreScheme::parse(&parsed).ok()) {
        Some((scheme @ (AmazonS3 | GoogleCloudStorage | MicrosoftAzure), key)) => {
            Ok(Some((url, scheme, key)))
        }
        _ => Err(invalid!(
            "{url} is not on S3, Google Cloud Storage or Azure; mount it, or copy it to a local folder"
        )),
    }
}

/// A client whose calls block, so it is not for the threads that serve connections.
pub struct Store {
    url: String,
    /// What the URL names inside its bucket.
    pub key: Key,
    client: Box<dyn ObjectStore>,
    runtime: Runtime,
}

impl Store {
    /// Absent for a local path.
    pub fn open(path: &Path) -> Result<Option<Self>> {
        let Some((url, scheme, key)) = locate(path)? else { return Ok(None) };
        // `object_store` has no other way to be told. It fails only if it has been done before.
        _ = crate::tls::ciphers().install_default();
        let client = connect(url, scheme).map_err(|error| failure(url, error))?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        Ok(Some(Self {
            url: url.into(),
            key,
            client,
            runtime: runtime.map_err(|error| failure(url, error))?,
        }))
    }

    /// The objects and folders right under the URL.
    pub fn children(&self) -> Result<ListResult> {
        self.wait(self.client.list_with_delimiter(Some(&self.key)))
    }

    /// The objects at any depth.
    pub fn objects(&self, folder: &Key) -> Result<Vec<ObjectMeta>> {
        self.wait(self.client.list(Some(folder)).try_collect())
    }

    /// Returns the number of bytes.
    pub fn download(&self, object: &Key, to: &mut impl Write) -> Result<u64> {
        let mut pieces = self.wait(self.client.get_opts(object, <_>::default()))?.into_stream();
        let mut length = 0;
        while let Some(piece) = self.wait(pieces.try_next())? {
            to.write_all(&piece)
                .map_err(|error| Error::new(ErrorKind::Io, format!("cannot save {object}: {error}")))?;
            length += piece.len() as u64;
        }
        Ok(length)
    }

    fn wait<T>(&self, work: impl Future<Output = object_store::Result<T>>) -> Result<T> {
        self.runtime.block_on(work).map_err(|error| failure(&self.url, error))
    }
}

fn failure(url: &str, error: impl Display) -> Error {
    Error::new(ErrorKind::Io, format!("cannot read {url}: {error}"))
}

fn connect(url: &str, scheme: ObjectStoreScheme) -> object_store::Result<Box<dyn ObjectStore>> {
    // The next poll tries again, and other models wait meanwhile.
    let retry = RetryConfig { max_retries: 3, retry_timeout: Duration::from_secs(60), ..<_>::default() };
    macro_rules! build {
        ($builder:expr, $key:ident) => {{
            let builder = $builder.with_url(url).with_retry(retry);
            Box::new(
                CLIENT
                    .iter()
                    .fold(builder, |it, &(key, value)| it.with_config($key::Client(key), value))
                    .build()?,
            )
        }};
    }
    Ok(match scheme {
        ObjectStoreScheme::AmazonS3 => build!(s3_from_environment(), AmazonS3ConfigKey),
        ObjectStoreScheme::GoogleCloudStorage => {
            build!(GoogleCloudStorageBuilder::from_env(), GoogleConfigKey)
        }
        _ => build!(MicrosoftAzureBuilder::from_env(), AzureConfigKey),
    })
}

/// Adds TensorFlow's own variables to those of AWS.
fn s3_from_environment() -> AmazonS3Builder {
    let setting = |name| var(name).ok().filter(|value| !value.is_empty());
    let is_off = |name| setting(name).is_some_and(|value| value == "0");
    let mut builder = AmazonS3Builder::from_env();
    if let Some(endpoint) = setting("S3_ENDPOINT") {
        let scheme = if is_off("S3_USE_HTTPS") { "http" } else { "https" };
        let has_scheme = endpoint.contains("://");
        builder = builder.with_endpoint(if has_scheme { endpoint } else { format!("{scheme}://{endpoint}") });
    }
    if let (Some(region), None) = (setting("S3_REGION"), setting("AWS_REGION")) {
        builder = builder.with_region(region);
    }
    if is_off("S3_VERIFY_SSL") {
        builder =
            builder.with_config(AmazonS3ConfigKey::Client(ClientConfigKey::AllowInvalidCertificates), "true");
    }
    builder
}
