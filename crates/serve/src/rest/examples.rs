//! `:classify` and `:regress`, whose examples are JSON objects.

use std::sync::Arc;

use bytes::Bytes;
use prost::Message;
use tensorkiln::Result;
use tensorkiln::unstable::errors::{ensure, invalid};

use crate::backlog::Share;
use crate::examples::{self, Method};
use crate::json::{Reader, Scalar, write};
use crate::proto::{Example, ExampleList, Feature, ITEM_BYTES, Inference, Input, ModelSpec};
use crate::server::{Server, offload};
use crate::status;

pub async fn answer(
    server: &Arc<Server>,
    method: Method,
    spec: ModelSpec,
    body: Bytes,
    share: &Arc<Share>,
) -> status::Result<Vec<u8>> {
    let (limit, lender) = (server.flags.max_request_bytes, share.clone());
    let (spec, examples) = offload(body.len(), move || {
        let [signature, context, examples] =
            Reader::members(&body, ["signature_name", "context", "examples"])?;
        let overhead = super::count(&body, b'{') * ITEM_BYTES + super::count(&body, b',') * size_of::<i64>();
        lender.lend(overhead, || {
            let input = Input { example_list: Some(read_list(context, examples)?), ..Input::default() };
            let spec = super::with_signature(spec, signature)?;
            Ok((spec, examples::to_tensor(input, limit, |bytes| lender.grow(bytes))?))
        })
    })
    .await?;
    let (_, results) =
        server.infer(method, server.catalog.find(&spec)?, &spec.signature_name, examples, share).await?;
    offload(results.encoded_len(), move || Ok(write_response(&results))).await
}

fn read_list(context: Option<Reader>, examples: Option<Reader>) -> Result<ExampleList> {
    let mut json = examples.ok_or_else(|| invalid!("Missing 'examples' key"))?;
    ensure!(json.is_array(), "'examples' must be a list, but is {}", json.excerpt());
    let context = context.map(|mut json| read_example(&mut json)).transpose()?.unwrap_or_default();
    let mut examples = Vec::new();
    json.array(|json| read_example(json).map(|example| examples.push(example)))?;
    Ok(ExampleList { examples, context })
}

/// A serialised `tf.Example`.
fn read_example(json: &mut Reader) -> Result<Bytes> {
    ensure!(json.is_object(), "an example must be an object, but is {}", json.excerpt());
    let mut example = Example::default();
    json.object(|json, name| {
        let name = String::from_utf8_lossy(name);
        let feature = read_feature(json).map_err(|error| error.context(format_args!("feature {name:?}")))?;
        example.features.feature.insert(name.into(), feature);
        Ok(())
    })?;
    Ok(example.encode_to_vec().into())
}

/// The spelling decides the type: `1` is an integer, and `1.0` a float.
fn read_feature(json: &mut Reader) -> Result<Feature> {
    let mut feature = Feature::default();
    let mut add = |json: &mut Reader| {
        let Feature { bytes_list: strings, float_list: floats, int64_list: integers } = &mut feature;
        match json.scalar()? {
            Scalar::Text(text) => strings.get_or_insert_default().value.push(text.into_owned().into()),
            Scalar::Bool(value) => integers.get_or_insert_default().value.push(value.into()),
            Scalar::Integer(text) => {
                let value = text.parse().map_err(|_| invalid!("{text} is no int64"))?;
                integers.get_or_insert_default().value.push(value);
            }
            Scalar::Decimal(text) => {
                let value: f64 = text.parse().map_err(|_| invalid!("{text} is no float"))?;
                floats.get_or_insert_default().value.push(value as f32);
            }
            Scalar::Null => return Err(invalid!("null is no value; leave the feature out")),
        }
        let kinds = u8::from(strings.is_some()) + u8::from(floats.is_some()) + u8::from(integers.is_some());
        ensure!(kinds == 1, "its values must be all strings, all integers (1) or all floats (1.0)");
        Ok(())
    };
    if json.is_array() { json.array(add).map(drop) } else { add(json) }?;
    Ok(feature)
}

fn write_response(results: &Inference) -> Vec<u8> {
    let mut out = b"{\"results\":".to_vec();
    match results {
        Inference::Values(result) => {
            write::list(&mut out, &result.regressions, |out, &value| write::float(out, value))
        }
        Inference::Classes(result) => write::list(&mut out, &result.classifications, |out, example| {
            write::list(out, &example.classes, |out, class| {
                out.push(b'[');
                write::string(out, &class.label);
                out.push(b',');
                write::float(out, class.score);
                out.push(b']');
            });
        }),
    }
    out.extend_from_slice(b"}\n");
    out
}
