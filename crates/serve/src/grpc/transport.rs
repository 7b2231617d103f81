//! Serialised messages in gRPC's framing.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::Request;
use axum::http::{HeaderMap, HeaderName, HeaderValue, header};
use axum::response::{IntoResponse, Response};
use bytes::{Buf, BufMut, Bytes};
use tokio_stream::{Stream, StreamExt};
use tonic::codec::{CompressionEncoding, DecodeBuf, Decoder, EncodeBody, EncodeBuf, Encoder, Streaming};

use crate::backlog::Share;
use crate::status::{Code, Result, Status, status};

/// A message's largest size, and the setting that says so.
pub type SizeLimit = (usize, &'static str);

pub fn too_large(what: &str, (bytes, setting): SizeLimit) -> Status {
    status!(ResourceExhausted, "the {what} has more than the limit of {bytes} bytes ({setting})")
}

pub async fn receive(request: Request, limit: SizeLimit, share: Option<Arc<Share>>) -> Result<Bytes> {
    let encoding = match request.headers().get("grpc-encoding").map(|value| value.as_bytes()) {
        None | Some(b"identity") => None,
        Some(b"gzip") => Some(CompressionEncoding::Gzip),
        Some(b"deflate") => Some(CompressionEncoding::Deflate),
        Some(other) => {
            return Err(status!(
                Unimplemented,
                "grpc-encoding {} is neither gzip nor deflate",
                other.escape_ascii()
            ));
        }
    };
    let sent = share.clone();
    let counted = request.into_body().into_data_stream().map(move |data| -> tonic::Result<Bytes> {
        let data = data.map_err(|error| tonic::Status::from_error(error.into_inner()))?;
        sent.iter().try_for_each(|share| share.grow(data.len()))?;
        Ok(data)
    });
    let mut messages =
        Streaming::new_request(Serialised, Body::from_stream(counted), encoding, Some(limit.0));
    let convert = |error: tonic::Status| match error.code() {
        Code::OutOfRange | Code::ResourceExhausted => too_large("request", limit),
        code => Status::new(code, error.message()),
    };
    let first = messages.message().await.map_err(convert)?;
    if let (Some(share), Some(unpacked)) = (share, &first) {
        share.grow_to(unpacked.len())?;
    }
    match (first, messages.message().await.map_err(convert)?) {
        (Some(message), None) => Ok(message),
        _ => Err(status!(Unimplemented, "a call takes exactly one request")),
    }
}

pub fn respond(outcome: Result<Vec<u8>>) -> Response {
    respond_with(outcome.map(tokio_stream::once))
}

pub fn respond_with(outcome: Result<impl Stream<Item = Vec<u8>> + Send + 'static>) -> Response {
    let mut response = match outcome {
        Ok(messages) => {
            let body = EncodeBody::new_server(Serialised, messages.map(Ok), None, <_>::default(), None);
            ([(header::CONTENT_TYPE, tonic::metadata::GRPC_CONTENT_TYPE)], Body::new(body)).into_response()
        }
        Err(error) => tonic::Status::from(error).into_http(),
    };
    response.headers_mut().insert(
        const { HeaderName::from_static("grpc-accept-encoding") },
        HeaderValue::from_static("identity,deflate,gzip"),
    );
    response
}

/// The time that the client allows, from a header such as `grpc-timeout: 250m`.
pub fn deadline(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get("grpc-timeout")?.to_str().ok()?;
    let (count, unit) = text.split_at_checked(text.len().checked_sub(1)?)?;
    let unit = match unit {
        "H" => Duration::from_secs(3600),
        "M" => Duration::from_secs(60),
        "S" => Duration::from_secs(1),
        "m" => Duration::from_millis(1),
        "u" => Duration::from_micros(1),
        "n" => Duration::from_nanos(1),
        _ => return None,
    };
    unit.checked_mul(count.parse().ok()?)
}

/// Passes messages on as they are, so that large ones can be decoded away from the I/O threads.
struct Serialised;

impl Decoder for Serialised {
    type Item = Bytes;
    type Error = tonic::Status;

    fn decode(&mut self, message: &mut DecodeBuf) -> tonic::Result<Option<Bytes>> {
        Ok(Some(message.copy_to_bytes(message.remaining())))
    }
}

impl Encoder for Serialised {
    type Item = Vec<u8>;
    type Error = tonic::Status;

    fn encode(&mut self, message: Vec<u8>, frame: &mut EncodeBuf) -> tonic::Result<()> {
        frame.put_slice(&message);
        Ok(())
    }
}
