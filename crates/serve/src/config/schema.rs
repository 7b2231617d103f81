//! The messages of the config files, with upstream's names: once to parse their text, and once to use them.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use prost::Message;
use prost_reflect::prost_types::field_descriptor_proto::{Label, Type};
use prost_reflect::prost_types::{DescriptorProto, FieldDescriptorProto, FileDescriptorProto};
use prost_reflect::{DescriptorPool, MessageDescriptor};

use crate::proto::Int64List;

/// A field's name, number and type. `*` marks a repeated one.
type Field = (&'static str, i32, &'static str);

const MESSAGES: &[(&str, &[Field])] = &[
    ("ModelServerConfig", &[("model_config_list", 1, "ModelConfigList")]),
    ("ModelConfigList", &[("config", 1, "*ModelConfig")]),
    (
        "ModelConfig",
        &[
            ("name", 1, "string"),
            ("base_path", 2, "string"),
            ("model_platform", 4, "string"),
            ("model_version_policy", 7, "ServableVersionPolicy"),
            ("version_labels", 8, "*VersionLabel"),
        ],
    ),
    (
        "ServableVersionPolicy",
        &[("latest", 100, "Latest"), ("all", 101, "All"), ("specific", 102, "Specific")],
    ),
    ("Latest", &[("num_versions", 1, "uint32")]),
    ("All", &[]),
    ("Specific", &[("versions", 1, "*int64")]),
    ("VersionLabel", &[("key", 1, "string"), ("value", 2, "int64")]),
    (
        "BatchingParameters",
        &[
            ("max_batch_size", 1, "Int64Value"),
            ("batch_timeout_micros", 2, "Int64Value"),
            ("max_enqueued_batches", 3, "Int64Value"),
            ("num_batch_threads", 4, "Int64Value"),
            ("thread_pool_name", 5, "StringValue"),
            ("allowed_batch_sizes", 6, "*int64"),
            ("pad_variable_length_inputs", 7, "bool"),
            ("enable_large_batch_splitting", 8, "BoolValue"),
            ("max_execution_batch_size", 9, "Int64Value"),
        ],
    ),
    ("MonitoringConfig", &[("prometheus_config", 1, "PrometheusConfig")]),
    ("PrometheusConfig", &[("enable", 1, "bool"), ("path", 2, "string")]),
    (
        "SSLConfig",
        &[
            ("server_key", 1, "string"),
            ("server_cert", 2, "string"),
            ("custom_ca", 3, "string"),
            ("client_verify", 4, "bool"),
        ],
    ),
    ("Int64Value", &[("value", 1, "int64")]),
    ("StringValue", &[("value", 1, "string")]),
    ("BoolValue", &[("value", 1, "bool")]),
];

pub fn of(message: &str) -> MessageDescriptor {
    static POOL: LazyLock<DescriptorPool> = LazyLock::new(|| {
        let message = |&(name, fields): &(&str, &[Field])| DescriptorProto {
            name: Some(name.into()),
            field: fields.iter().map(field).collect(),
            ..Default::default()
        };
        let (name, message_type) = (Some("config.proto".into()), MESSAGES.iter().map(message).collect());
        let mut pool = DescriptorPool::new();
        let file = FileDescriptorProto { name, message_type, ..Default::default() };
        pool.add_file_descriptor_proto(file).expect("the table is valid");
        pool
    });
    POOL.get_message_by_name(message).expect("the table has it")
}

fn field(&(name, number, declared): &Field) -> FieldDescriptorProto {
    let item = declared.trim_start_matches('*');
    let scalar = Type::from_str_name(&format!("TYPE_{}", item.to_uppercase()));
    FieldDescriptorProto {
        name: Some(name.into()),
        number: Some(number),
        label: Some(if item == declared { Label::Optional } else { Label::Repeated }.into()),
        r#type: Some(scalar.unwrap_or(Type::Message).into()),
        type_name: scalar.is_none().then(|| item.into()),
        ..Default::default()
    }
}

#[derive(Message)]
pub struct ModelServerConfig {
    #[prost(message, optional, tag = "1")]
    pub model_config_list: Option<ModelConfigList>,
}

#[derive(Message)]
pub struct ModelConfigList {
    #[prost(message, repeated, tag = "1")]
    pub config: Vec<ModelConfig>,
}

#[derive(Message)]
pub struct ModelConfig {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, tag = "2")]
    pub base_path: String,
    #[prost(string, tag = "4")]
    pub model_platform: String,
    #[prost(message, required, tag = "7")]
    pub model_version_policy: VersionPolicy,
    #[prost(btree_map = "string, int64", tag = "8")]
    pub version_labels: BTreeMap<String, i64>,
}

#[derive(Message)]
pub struct VersionPolicy {
    #[prost(message, optional, tag = "100")]
    pub latest: Option<u32>,
    #[prost(message, optional, tag = "101")]
    pub all: Option<()>,
    #[prost(message, optional, tag = "102")]
    pub specific: Option<Int64List>,
}

#[derive(Message)]
pub struct BatchingParameters {
    #[prost(message, optional, tag = "1")]
    pub max_batch_size: Option<i64>,
    #[prost(message, optional, tag = "2")]
    pub batch_timeout_micros: Option<i64>,
    #[prost(message, optional, tag = "3")]
    pub max_enqueued_batches: Option<i64>,
    #[prost(message, optional, tag = "4")]
    pub num_batch_threads: Option<i64>,
    #[prost(int64, repeated, tag = "6")]
    pub allowed_batch_sizes: Vec<i64>,
    #[prost(message, optional, tag = "8")]
    pub enable_large_batch_splitting: Option<bool>,
    #[prost(message, optional, tag = "9")]
    pub max_execution_batch_size: Option<i64>,
}

#[derive(Message)]
pub struct MonitoringConfig {
    #[prost(message, required, tag = "1")]
    pub prometheus_config: PrometheusConfig,
}

#[derive(Message)]
pub struct PrometheusConfig {
    #[prost(string, tag = "2")]
    pub path: String,
}

/// The strings are PEM itself, not the names of files.
#[derive(Message)]
pub struct SslConfig {
    #[prost(string, tag = "1")]
    pub server_key: String,
    #[prost(string, tag = "2")]
    pub server_cert: String,
    #[prost(string, tag = "3")]
    pub custom_ca: String,
    #[prost(bool, tag = "4")]
    pub client_verify: bool,
}
