//! `/v1/models/NAME[/versions/N | /labels/L][/metadata | :VERB]`, where all but the names ignore case.

use axum::http;
use itertools::Itertools;
use percent_encoding::percent_decode_str;

use crate::examples::Method;
use crate::proto::ModelSpec;
use crate::status::{Result, status};

#[derive(Clone, Copy, PartialEq)]
pub enum Verb {
    Status,
    Metadata,
    Predict,
    Infer(Method),
}

impl Verb {
    /// As the metrics have it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Status => "status",
            Self::Metadata => "metadata",
            Self::Predict => "predict",
            Self::Infer(Method::Classify) => "classify",
            Self::Infer(Method::Regress) => "regress",
        }
    }
}

pub fn parse(method: &http::Method, path: &str) -> Result<(ModelSpec, Verb)> {
    let is = str::eq_ignore_ascii_case;
    let malformed = || status!(InvalidArgument, "Malformed request: {method} {path}");
    let (resource, suffix) = path.split_once(':').map_or((path, None), |(left, right)| (left, Some(right)));
    let segments = resource.split('/').collect_vec();
    let (name, mut rest) = match &segments[..] {
        ["", v1, models, name, rest @ ..] if is(v1, "v1") && is(models, "models") && !name.is_empty() => {
            (name, rest)
        }
        ["", v1, models] if is(v1, "v1") && is(models, "models") => {
            return Err(status!(InvalidArgument, "Missing model name in request."));
        }
        ["", v1, _, ..] if is(v1, "v1") => return Err(malformed()),
        _ => return Err(status!(NotFound, "there is nothing at {path}; models are at /v1/models/NAME")),
    };
    let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let mut spec = ModelSpec { name: decode(name), ..ModelSpec::default() };
    match rest {
        [kind, number, tail @ ..]
            if is(kind, "versions") && number.bytes().all(|byte| byte.is_ascii_digit()) =>
        {
            (spec.version, rest) = (Some(number.parse().map_err(|_| malformed())?), tail);
        }
        [kind, label, tail @ ..] if is(kind, "labels") => {
            (spec.version_label, rest) = (Some(decode(label)), tail)
        }
        _ => {}
    }
    let posted = [Verb::Predict, Verb::Infer(Method::Classify), Verb::Infer(Method::Regress)];
    let verb = match (method.as_str(), rest, suffix) {
        ("GET", [], None) => Some(Verb::Status),
        ("GET", [last], None) if is(last, "metadata") => Some(Verb::Metadata),
        ("POST", [], Some(suffix)) => posted.into_iter().find(|verb| is(verb.name(), suffix)),
        _ => None,
    };
    Ok((spec, verb.ok_or_else(malformed)?))
}
