//! A model's status and metadata, in the JSON form of their protocol buffers.

use prost_reflect::{DynamicMessage, SerializeOptions};
use serde_json::{Map, json, value};
use tensorkiln::unstable::protos::message_type;

use crate::models::{Catalog, Version};
use crate::proto::ModelSpec;
use crate::status::{Code, Result, code_name, status};

pub fn status(catalog: &Catalog, spec: &ModelSpec) -> Result<Vec<u8>> {
    let versions = catalog.standings(spec)?.into_iter().map(|(version, standing)| {
        let (code, message) =
            standing.error.map_or((Code::Ok, String::new()), |error| (error.code, error.message));
        json!({
            "version": version.to_string(),
            "state": standing.state.name(),
            "status": {"error_code": code_name(code), "error_message": message},
        })
    });
    Ok(format!("{:#}\n", json!({"model_version_status": versions.collect::<Vec<_>>()})).into())
}

pub fn metadata(version: &Version) -> Result<Vec<u8>> {
    let options = SerializeOptions::new().use_proto_field_name(true).skip_default_fields(false);
    let mut signatures = Map::new();
    for (name, encoded) in &version.encoded_signatures {
        let damaged =
            |error: &dyn std::error::Error| status!(Internal, "signature {name:?} is damaged: {error}");
        let def = DynamicMessage::decode(message_type("SignatureDef"), encoded.clone());
        let def = def.map_err(|error| damaged(&error))?.serialize_with_options(value::Serializer, &options);
        signatures.insert(name.clone(), def.map_err(|error| damaged(&error))?);
    }
    let page = json!({
        "model_spec": {"name": version.name, "signature_name": "", "version": version.number.to_string()},
        "metadata": {"signature_def": {"signature_def": signatures}},
    });
    Ok(format!("{page:#}\n").into())
}
