use std::fmt;
use std::sync::Arc;

use tensorkiln_error::{Result, invalid};

/// A device's type and its number among those of that type. It prints as `/device:TPU:1`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct DeviceName {
    pub kind: Arc<str>,
    pub index: u32,
}

impl DeviceName {
    pub fn new(kind: &str, index: u32) -> Self {
        Self { kind: kind.into(), index }
    }

    pub fn cpu() -> Self {
        Self::new("CPU", 0)
    }

    /// Reads `/job:worker/replica:0/task:0/device:GPU:1`, `/gpu:1`, `GPU:1` or `GPU`. Everything runs in this
    /// process, so the job, replica and task are ignored; with no more than those, there is no device.
    pub fn parse(text: &str) -> Result<Option<Self>> {
        let malformed = || invalid!("{text:?} is no device name; an example is \"/device:TPU:1\"");
        let mut name = None;
        for part in text.split('/').filter(|part| !part.is_empty()) {
            let part = part.strip_prefix("device:").unwrap_or(part);
            let (kind, index) = part.split_once(':').unwrap_or((part, "*"));
            if matches!(kind, "job" | "replica" | "task" | "*") {
                continue;
            }
            let is_word = kind.starts_with(|first: char| first.is_ascii_alphabetic())
                && kind.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_');
            let index = if index == "*" { Some(0) } else { index.parse().ok() };
            let index = index.filter(|_| is_word && name.is_none()).ok_or_else(malformed)?;
            name = Some(Self::new(&kind.to_ascii_uppercase(), index));
        }
        Ok(name)
    }
}

impl fmt::Display for DeviceName {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "/device:{}:{}", self.kind, self.index)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_parses() {
        let parse = |text| DeviceName::parse(text).map(|name| name.map(|name| name.to_string()));
        for text in ["/job:w/replica:0/task:3/device:GPU:1", "/device:GPU:1", "/gpu:1", "GPU:1"] {
            assert_eq!(parse(text), Ok(Some("/device:GPU:1".into())), "{text}");
        }
        assert_eq!(parse("/device:XLA_CPU:*"), Ok(Some("/device:XLA_CPU:0".into())));
        for text in ["", "/job:worker/task:1", "/device:*:*"] {
            assert_eq!(parse(text), Ok(None), "{text}");
        }
        for text in ["/device:GPU:x", "/device:GPU:-1", "/cpu:0/gpu:0", "/device::0", "a b"] {
            assert!(parse(text).is_err(), "{text}");
        }
    }
}
