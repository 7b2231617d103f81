//! gRPC's reflection, with which a client such as `grpcurl` needs no `.proto` files.

use axum::Router;
use axum::middleware::map_response;
use tonic_reflection::server::Builder;

use crate::connection::Endless;

/// Written by `tools/export_serving_schema.py`.
const SCHEMA: &[u8] = include_bytes!("../../data/services.binpb");

/// A question holds only the name of a file or a symbol.
const MAX_QUESTION_BYTES: usize = 4096;

/// Clients still differ in which of the two versions they speak.
pub fn router<S: Clone + Send + Sync + 'static>() -> Router<S> {
    let builder = || Builder::configure().register_encoded_file_descriptor_set(SCHEMA);
    let current = builder().build_v1().expect("the schema is valid");
    let old = builder().build_v1alpha().expect("the schema is valid");
    let path = |version| format!("/grpc.reflection.{version}.ServerReflection/ServerReflectionInfo");
    Router::new()
        .route_service(&path("v1"), current.max_decoding_message_size(MAX_QUESTION_BYTES))
        .route_service(&path("v1alpha"), old.max_decoding_message_size(MAX_QUESTION_BYTES))
        .route_layer(map_response(async |response| Endless::mark(response)))
}
