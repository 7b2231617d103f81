//! TensorFlow Serving's config files: the models, the batching parameters, the monitoring and TLS.

mod schema;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use bytes::Bytes;
use itertools::Itertools;
use tensorkiln::Result;
use tensorkiln::unstable::errors::{ensure, invalid};
use tensorkiln::unstable::protos::text_to_binary;

use crate::proto::decode;
use crate::{Flags, store};
pub(crate) use schema::SslConfig;

/// In the folder of a version.
pub(crate) const OWN_BATCHING_FILE: &str = "batching_params.pbtxt";

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct ModelConfig {
    pub name: String,
    pub base_path: PathBuf,
    pub policy: Policy,
    pub labels: BTreeMap<String, i64>,
}

/// Which versions to serve.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Policy {
    Latest(usize),
    Specific(Vec<i64>),
}

impl ModelConfig {
    /// An empty file means no models at the start. Later on it is more likely half written, and is refused.
    pub fn from_flags(flags: &Flags, is_start: bool) -> Result<Vec<Self>> {
        match (flags.model_config_file(), flags.model_base_path()) {
            (Some(file), _) => {
                read(file, "ModelServerConfig", |encoded| match is_start && encoded.is_empty() {
                    true => Ok(Vec::new()),
                    false => Self::from_proto(encoded),
                })
            }
            (None, Some(base_path)) => Ok(vec![Self::new(flags.model_name.clone(), base_path.into())?]),
            (None, None) => Err(invalid!("give --model_base_path or --model_config_file")),
        }
    }

    /// From a serialised `ModelServerConfig`.
    pub fn from_proto(encoded: Bytes) -> Result<Vec<Self>> {
        let list = decode::<schema::ModelServerConfig>(encoded)?.model_config_list;
        let list = list.ok_or_else(|| invalid!("the config has no model_config_list"))?;
        let models: Vec<Self> = list.config.into_iter().map(Self::from_entry).try_collect()?;
        match models.iter().map(|model| &model.name).duplicates().next() {
            Some(name) => Err(invalid!("model {name:?} is listed twice")),
            None => Ok(models),
        }
    }

    fn from_entry(entry: schema::ModelConfig) -> Result<Self> {
        let (name, platform) = (entry.name, entry.model_platform);
        ensure!(
            matches!(platform.as_str(), "" | "tensorflow"),
            "model {name:?} has the platform {platform:?}, and only \"tensorflow\" is served"
        );
        let policy = match entry.model_version_policy {
            schema::VersionPolicy { latest, all: None, specific: None } => {
                Policy::Latest(latest.unwrap_or(0).max(1) as usize)
            }
            schema::VersionPolicy { latest: None, all: Some(()), specific: None } => {
                Policy::Latest(usize::MAX)
            }
            schema::VersionPolicy { latest: None, all: None, specific: Some(list) } => {
                Policy::Specific(list.value)
            }
            _ => return Err(invalid!("model {name:?} has more than one of latest, all and specific")),
        };
        Ok(Self { policy, labels: entry.version_labels, ..Self::new(name, entry.base_path.into())? })
    }

    fn new(name: String, base_path: PathBuf) -> Result<Self> {
        let shown = base_path.to_string_lossy();
        ensure!(!name.is_empty(), "the model in {shown:?} has no name");
        ensure!(!shown.is_empty(), "model {name:?} has no base_path");
        let base_path =
            store::resolve(&base_path).map_err(|error| error.context(format_args!("model {name:?}")))?;
        Ok(Self { name, base_path, policy: Policy::Latest(1), labels: BTreeMap::new() })
    }
}

/// Sizes count rows, which lie along the first axis of every input.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Batching {
    pub max_request_rows: usize,
    pub max_batch_rows: usize,
    pub max_queued_rows: usize,
    /// How long a request waits for others to fill its batch.
    pub timeout: Duration,
    pub threads: usize,
    /// In increasing order. Empty if any size will do.
    pub allowed_sizes: Vec<usize>,
    /// Whether the signature was exported for the one size that is allowed.
    pub is_rigid: bool,
}

impl Batching {
    pub fn from_flags(flags: &Flags) -> Result<Option<Self>> {
        match (flags.enable_batching, flags.batching_parameters_file()) {
            (true, Some(file)) => read(file, "BatchingParameters", Self::from_proto).map(Some),
            (true, None) => Self::from_proto(Bytes::new()).map(Some),
            (false, Some(_)) => Err(invalid!("--batching_parameters_file needs --enable_batching")),
            (false, None) => Ok(None),
        }
    }

    /// The parameters for the version in `folder`, where `self` are the server's.
    pub fn of_version(&self, folder: &Path, flags: &Flags) -> Result<Option<Self>> {
        let own = folder.join(OWN_BATCHING_FILE);
        match flags.enable_per_model_batching_parameters {
            true => own.exists().then(|| read(&own, "BatchingParameters", Self::from_proto)).transpose(),
            false => Ok(Some(self.clone())),
        }
    }

    /// For a signature that takes exactly this many rows, which must be an allowed size.
    pub fn rigid(&self, rows: usize) -> Option<Self> {
        let rigid =
            || Self { max_batch_rows: rows, allowed_sizes: vec![rows], is_rigid: true, ..self.clone() };
        self.allowed_sizes.contains(&rows).then(rigid)
    }

    fn from_proto(encoded: Bytes) -> Result<Self> {
        let given: schema::BatchingParameters = decode(encoded)?;
        let at_least = |least: usize, name: &str, value: i64| {
            let accepted = usize::try_from(value).ok().filter(|&value| value >= least);
            accepted.ok_or_else(|| invalid!("{name} is {value}, and must be at least {least}"))
        };
        let max_request_rows = at_least(1, "max_batch_size", given.max_batch_size.unwrap_or(1000))?;
        let max_batch_rows = match given.max_execution_batch_size {
            Some(rows) if given.enable_large_batch_splitting == Some(true) => {
                at_least(1, "max_execution_batch_size", rows)?
            }
            _ => max_request_rows,
        };
        let sizes = given.allowed_batch_sizes.into_iter().map(|size| at_least(1, "a batch size", size));
        let allowed_sizes: Vec<_> = sizes.try_collect()?;
        // With splitting, TensorFlow Serving's server wants the one limit, and its library the other.
        let or_split = (max_batch_rows != max_request_rows)
            .then(|| format!(", or max_execution_batch_size, {max_batch_rows}"));
        ensure!(
            allowed_sizes.is_sorted_by(|a, b| a < b)
                && allowed_sizes.last().is_none_or(|last| [max_request_rows, max_batch_rows].contains(last)),
            "allowed_batch_sizes are {allowed_sizes:?}, and must increase up to max_batch_size, {max_request_rows}{}",
            or_split.unwrap_or_default()
        );
        let batches = at_least(1, "max_enqueued_batches", given.max_enqueued_batches.unwrap_or(10))?;
        let micros = at_least(0, "batch_timeout_micros", given.batch_timeout_micros.unwrap_or(0))?;
        Ok(Self {
            max_request_rows,
            max_batch_rows,
            max_queued_rows: batches.saturating_mul(max_batch_rows).max(max_request_rows),
            timeout: Duration::from_micros(micros as u64),
            threads: at_least(1, "num_batch_threads", given.num_batch_threads.unwrap_or(i32::MAX.into()))?,
            allowed_sizes,
            is_rigid: false,
        })
    }
}

/// The path that the monitoring config gives to the metrics.
pub(crate) fn metrics_path(flags: &Flags) -> Result<Option<String>> {
    let Some(file) = flags.monitoring_config_file() else { return Ok(None) };
    let config: schema::MonitoringConfig = read(file, "MonitoringConfig", decode)?;
    Ok(Some(format!("/{}", config.prometheus_config.path.trim_start_matches('/'))))
}

/// Has `interpret` make something of the TLS config, if there is one.
pub(crate) fn ssl<T>(flags: &Flags, interpret: fn(SslConfig) -> Result<T>) -> Result<Option<T>> {
    flags
        .ssl_config_file()
        .map(|file| read(file, "SSLConfig", |encoded| interpret(decode(encoded)?)))
        .transpose()
}

fn read<T>(file: &Path, message: &str, interpret: impl FnOnce(Bytes) -> Result<T>) -> Result<T> {
    let text = store::read(file)?;
    // A comment may be in any encoding.
    let encoded = text_to_binary(String::from_utf8_lossy(&text).as_bytes(), schema::of(message));
    encoded.and_then(interpret).map_err(|error| error.context(file.display()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse<T>(text: &str, message: &str, interpret: fn(Bytes) -> Result<T>) -> Result<T> {
        text_to_binary(text.as_bytes(), schema::of(message)).and_then(interpret)
    }

    fn models(text: &str) -> Result<Vec<ModelConfig>> {
        parse(text, "ModelServerConfig", ModelConfig::from_proto)
    }

    fn batching(text: &str) -> Result<Batching> {
        parse(text, "BatchingParameters", Batching::from_proto)
    }

    #[test]
    fn a_model_config_reads_as_people_type_it() {
        let text = "\u{feff}# Ours.\r\nmodel_config_list: {\r\n\
            config: { name: 'a', base_path: \"/a\", model_platform: \"tensorflow\", },\r\n\
            config { name: 'b' base_path: '/' 'b' # joined\r\n model_version_policy: { all: {} } };\r\n\
            config < name: 'c' base_path: 'c' model_version_policy { latest { num_versions: 2 } } >\r\n\
            config { name: 'd' base_path: 'd' model_version_policy { specific { versions: 3 versions: [5, 7] } }\r\n\
            \tversion_labels { key: 'stable' value: 3 } version_labels { key: 'zero' value: 0 } }\r\n}";
        let read = models(text).unwrap();
        let summary = read.iter().map(|model| (model.base_path.to_str().unwrap(), model.policy.clone()));
        assert_eq!(
            summary.collect_vec(),
            [
                ("/a", Policy::Latest(1)),
                ("/b", Policy::Latest(usize::MAX)),
                ("c", Policy::Latest(2)),
                ("d", Policy::Specific(vec![3, 5, 7]))
            ]
        );
        assert_eq!(read[3].labels, BTreeMap::from([("stable".into(), 3), ("zero".into(), 0)]));
        assert_eq!(models("model_config_list {}").unwrap(), []);
    }

    #[test]
    fn a_bad_model_config_names_the_cause() {
        for (entries, expected) in [
            ("config { name: 'a' \n base_pth: 'a' }", "line 2: field 'base_pth'"),
            ("config { name: 'a' }", "has no base_path"),
            ("config { name: 'a' base_path: 'hdfs://b/a' }", "local folder"),
            ("config { name: 'a' base_path: 'a' model_platform: 'onnx' }", "\"onnx\""),
            ("config { name: 'a' base_path: 'a' } config { name: 'a' base_path: 'b' }", "twice"),
            (
                "config { name: 'a' base_path: 'a' model_version_policy { all {} latest {} } }",
                "more than one",
            ),
        ] {
            let error = models(&format!("model_config_list {{ {entries} }}")).unwrap_err();
            assert!(error.message().contains(expected), "{error}");
        }
        assert!(models("# half saved").unwrap_err().message().contains("no model_config_list"));
    }

    #[test]
    fn batching_parameters_are_read_and_checked() {
        let text =
            "max_batch_size { value: 64 } batch_timeout_micros { value: 500 } num_batch_threads { value: 3 }
            max_enqueued_batches { value: 100 } allowed_batch_sizes: [2, 8] pad_variable_length_inputs: true
            enable_large_batch_splitting { value: True } max_execution_batch_size { value: 8 }
            thread_pool_name { value: 'pool' }";
        let expected = Batching {
            max_request_rows: 64,
            max_batch_rows: 8,
            max_queued_rows: 800,
            timeout: Duration::from_micros(500),
            threads: 3,
            allowed_sizes: vec![2, 8],
            is_rigid: false,
        };
        assert_eq!(batching(text).unwrap(), expected);
        let ending_in = |last| batching(&text.replace("[2, 8]", &format!("[2, {last}]")));
        assert_eq!(ending_in(64).unwrap(), Batching { allowed_sizes: vec![2, 64], ..expected });
        assert!(
            ending_in(9)
                .unwrap_err()
                .message()
                .contains("max_batch_size, 64, or max_execution_batch_size, 8")
        );
        assert!(batching("max_batch_size { value: 0 }").unwrap_err().message().contains("at least 1"));
        assert!(batching("allowed_batch_sizes: 4").unwrap_err().message().contains("max_batch_size, 1000"));
    }
}
