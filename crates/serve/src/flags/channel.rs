//! `--grpc_channel_arguments`: settings of gRPC's own library, of which those that clients notice are honoured.

use std::str::FromStr;
use std::time::Duration;

/// gRPC's settings are C's `int`, and its largest value means no limit.
const UNLIMITED: usize = i32::MAX as usize;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ChannelArguments {
    pub max_age: Option<Duration>,
    /// How long calls may go on once their connection is too old.
    pub max_age_grace: Option<Duration>,
    pub max_idle: Option<Duration>,
    pub ping_interval: Option<Duration>,
    pub ping_timeout: Option<Duration>,
    pub max_streams: Option<u32>,
    pub max_received_bytes: Option<usize>,
    pub max_sent_bytes: Option<usize>,
    /// The keys that have no effect.
    pub ignored: Vec<String>,
}

impl FromStr for ChannelArguments {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut all = Self::default();
        for entry in text.split(',').map(str::trim).filter(|entry| !entry.is_empty()) {
            let (key, value) = entry.split_once('=').ok_or_else(|| format!("{entry:?} is not KEY=VALUE"))?;
            let limit = || match value.trim().parse::<i64>() {
                Ok(limit) => Ok(usize::try_from(limit).map_or(UNLIMITED, |limit| limit.min(UNLIMITED))),
                Err(_) => Err(format!("{key} is {value:?}, and must be an integer")),
            };
            let time = || limit().map(|ms| (ms < UNLIMITED).then(|| Duration::from_millis(ms.max(1) as u64)));
            match key.trim() {
                "grpc.max_connection_age_ms" => all.max_age = time()?,
                "grpc.max_connection_age_grace_ms" => all.max_age_grace = time()?,
                "grpc.max_connection_idle_ms" => all.max_idle = time()?,
                "grpc.keepalive_time_ms" => all.ping_interval = time()?,
                "grpc.keepalive_timeout_ms" => all.ping_timeout = time()?,
                "grpc.max_concurrent_streams" => all.max_streams = Some(limit()? as u32),
                "grpc.max_receive_message_length" => all.max_received_bytes = Some(limit()?),
                "grpc.max_send_message_length" => all.max_sent_bytes = Some(limit()?),
                _ => all.ignored.push(key.into()),
            }
        }
        Ok(all)
    }
}
