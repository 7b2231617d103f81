//! `grpc.health.v1.Health`. Each of its messages has one field, so prost takes them as a `String` and an `i32`.

use std::sync::Arc;

use axum::Router;
use axum::extract::{Request, State};
use axum::response::Response;
use axum::routing::post;
use futures_util::stream::unfold;
use prost::Message;

use super::{MODEL, PREDICTION, transport};
use crate::connection::Endless;
use crate::proto::decode;
use crate::server::Server;
use crate::status::{Result, status};

const SERVING: i32 = 1;
const NOT_SERVING: i32 = 2;
const SERVICE_UNKNOWN: i32 = 3;

/// The empty name is the whole server's. TensorFlow Serving registers the short ones.
const SERVICES: [&str; 5] = ["", PREDICTION, MODEL, "PredictionService", "ModelService"];

pub fn router() -> Router<Arc<Server>> {
    Router::new()
        .route("/grpc.health.v1.Health/Check", post(check))
        .route("/grpc.health.v1.Health/Watch", post(watch))
}

async fn check(State(server): State<Arc<Server>>, request: Request) -> Response {
    transport::respond(service_in(&server, request).await.and_then(|service| {
        match state(&server, &service) {
            SERVICE_UNKNOWN => Err(status!(NotFound, "there is no service {service:?}")),
            state => Ok(state.encode_to_vec()),
        }
    }))
}

/// Sends the state, and then each change of it until the server stops.
async fn watch(State(server): State<Arc<Server>>, request: Request) -> Response {
    let states = service_in(&server, request).await.map(|service| {
        unfold((server.catalog.is_closing.subscribe(), None), move |(mut is_closing, sent)| {
            let (server, service) = (server.clone(), service.clone());
            async move {
                loop {
                    let is_last = *is_closing.borrow_and_update();
                    match state(&server, &service) {
                        now if Some(now) != sent => {
                            return Some((now.encode_to_vec(), (is_closing, Some(now))));
                        }
                        _ if is_last => return None,
                        _ => is_closing.changed().await.ok()?,
                    }
                }
            }
        })
    });
    Endless::mark(transport::respond_with(states))
}

/// A full server is still healthy, so the request is not counted among those in flight.
async fn service_in(server: &Server, request: Request) -> Result<String> {
    let message = transport::receive(request, (1024, "for a health check"), None);
    let message =
        tokio::time::timeout(server.flags.grpc_timeout().unwrap_or(std::time::Duration::MAX), message);
    Ok(decode(message.await.map_err(|_| status!(DeadlineExceeded, "the request did not come"))??)?)
}

fn state(server: &Server, service: &str) -> i32 {
    let is_ready = || server.catalog.check_ready().is_ok() && !*server.catalog.is_closing.borrow();
    match SERVICES.contains(&service) {
        true if is_ready() => SERVING,
        true => NOT_SERVING,
        false => SERVICE_UNKNOWN,
    }
}
