//! Runs conformance cases through the public API, for developers: one JSON case a line in, one JSON reply a line out.
//!
//! A panic ends the process, so that the runner counts it as a crash.

use std::error::Error;
use std::io::{self, Write};

use base64::prelude::{BASE64_STANDARD, Engine};
use clap::Parser;
use serde_json::{Value, from_value, json};
use tensorkiln::{DType, Device, ErrorKind, Model, Options, Tensor};

/// A request that breaks the protocol, as opposed to a case that fails.
type Protocol<T> = Result<T, Box<dyn Error>>;

/// Reads conformance cases from standard input and writes their results to standard output.
#[derive(Parser)]
struct Arguments {
    #[arg(long, default_value_t)]
    device: Device,
}

fn main() -> Protocol<()> {
    let options = Options::new().device(Arguments::parse().device);
    for line in io::stdin().lines() {
        let case: Value = serde_json::from_str(&line?)?;
        let model = Model::from_graph_def(unbase64(&case["graph"])?, &options);
        let steps = case["steps"].as_array().ok_or("a case has no steps")?;
        let replies = steps.iter().map(|step| match &model {
            Ok(model) => run_step(model, step),
            Err(error) => Ok(failure(error)),
        });
        let reply = json!({"steps": replies.collect::<Protocol<Vec<_>>>()?}).to_string();
        writeln!(io::stdout(), "{reply}")?;
    }
    Ok(())
}

fn run_step(model: &Model, step: &Value) -> Protocol<Value> {
    let names =
        |key: &str| step[key].as_array().into_iter().flatten().filter_map(Value::as_str).collect::<Vec<_>>();
    let feeds = step["feeds"].as_object().into_iter().flatten();
    let feeds =
        feeds.map(|(name, tensor)| Ok((name.as_str(), decode(tensor)?))).collect::<Protocol<Vec<_>>>()?;
    Ok(match model.run(&names("fetches"), &feeds, &names("targets")) {
        Ok(values) => json!({"values": values.iter().map(encode).collect::<Protocol<Vec<_>>>()?}),
        Err(error) => failure(&error),
    })
}

fn failure(error: &tensorkiln::Error) -> Value {
    // Otherwise a bug would pass every step that expects an error.
    assert_ne!(error.kind(), ErrorKind::Internal, "{error}");
    json!({"error": error.to_string(), "unsupported": error.kind() == ErrorKind::Unsupported})
}

fn unbase64(text: &Value) -> Protocol<Vec<u8>> {
    Ok(BASE64_STANDARD.decode(text.as_str().ok_or("expected a base64 string")?)?)
}

fn decode(tensor: &Value) -> Protocol<Tensor> {
    let dtype: DType = tensor["dtype"].as_str().unwrap_or_default().parse()?;
    let shape: Vec<usize> = from_value(tensor["shape"].clone())?;
    Ok(match &tensor["data"] {
        Value::Array(strings) => {
            Tensor::from_strings(&shape, strings.iter().map(unbase64).collect::<Protocol<Vec<_>>>()?)?
        }
        bytes => Tensor::from_bytes(dtype, &shape, &unbase64(bytes)?)?,
    })
}

fn encode(tensor: &Tensor) -> Protocol<Value> {
    let data: Value = match tensor.dtype() {
        DType::String => tensor.strings()?.map(|string| BASE64_STANDARD.encode(string)).collect(),
        _ => BASE64_STANDARD.encode(tensor.as_bytes()?).into(),
    };
    Ok(json!({"dtype": tensor.dtype().to_string(), "shape": tensor.shape(), "data": data}))
}
