//! The readers of the models that tokenizers and decision forests bring with them.

use std::fs;

use prost::bytes::Bytes;
use tensorkiln_error::Result;
use tensorkiln_graph::{Attrs, Files, Node};
use tensorkiln_hlo::Context;
use tensorkiln_host::{Call, Host};
use tensorkiln_tensor::{ByteString, Element, Tensor};
use tensorkiln_value::Value;

use crate::tolerate;

fn run(host: &Host, context: &Context, op: &str, attrs: Attrs, inputs: &[&Value]) -> Result<Vec<Value>> {
    let node = Node::new("node", op, Vec::new(), attrs);
    let function = tensorkiln_runtime::host_ops().function(&node)?;
    let (mut inputs, mut outputs) =
        (Vec::from_iter(inputs.iter().copied().cloned()), vec![None; node.output_count]);
    Call::run(&function, &node, host, context.budget, &mut inputs, &mut outputs)?;
    Ok(outputs.into_iter().flatten().collect())
}

fn scalar(value: impl Element) -> Value {
    Tensor::scalar(value).into()
}

fn vector<T: Element>(values: impl IntoIterator<Item = T>) -> Value {
    Tensor::vector(values.into_iter().collect()).into()
}

/// The first part, which has its length in two bytes before it, and the rest.
fn part(input: &[u8]) -> (&[u8], &[u8]) {
    let (len, rest) = input.split_first_chunk().unwrap_or((&[0; 2], &[]));
    rest.split_at(rest.len().min(u16::from_le_bytes(*len).into()))
}

/// The input is a part with a text, and then a model, which each reader tries. The text's bytes serve as ids too.
pub fn tokenizer(input: &[u8], context: &Context) -> Result<()> {
    let ((text, model), host) = (part(input), Host::default());
    let attempt = |op, attrs, inputs: &[&Value]| tolerate(run(&host, context, op, attrs, inputs));
    let (texts, bytes) = (&vector([ByteString::from(text)]), &vector(model.iter().copied()));
    let (ids, rows) =
        (&vector(text.iter().map(|&byte| i32::from(byte % 16))), &vector([0, text.len() as i64]));
    let (alpha, flag) = (&scalar(0.5f32), &scalar(text.len() % 2 == 0));
    attempt("FastBertNormalize", Attrs::new().with("get_offsets", true), &[texts, bytes]);
    for (op, inputs) in [
        ("FastWordpieceTokenizeWithOffsets", &[texts, bytes][..]),
        ("TFText>FastWordpieceDetokenize", &[ids, rows, bytes]),
        ("PhraseTokenize", &[texts, bytes]),
        ("TFText>PhraseDetokenize", &[ids, rows, bytes]),
        ("TFText>FastSentencepieceTokenize", &[bytes, texts, &scalar(0), alpha, flag, flag, flag]),
        ("TFText>FastSentencepieceDetokenize", &[bytes, ids, rows]),
    ] {
        attempt(op, Attrs::new(), inputs);
    }
    let attrs = Attrs::new().with("model", Bytes::copy_from_slice(model));
    let handle = &run(&host, context, "SentencepieceOp", attrs, &[])?[0];
    for count in [0, 3, -1] {
        let inputs = [handle, texts, &scalar(count), alpha, flag, flag, flag];
        attempt("SentencepieceTokenizeWithOffsetsOp", Attrs::new(), &inputs);
    }
    attempt("SentencepieceDetokenizeOp", Attrs::new(), &[handle, ids, rows, flag, flag, flag]);
    Ok(())
}

/// The input is a part with the numbers of numerical, boolean, categorical and set features and of outputs, a part
/// for each of the forest's three headers, and then its nodes.
pub fn forest(input: &[u8], context: &Context) -> Result<()> {
    /// Enough examples for a sweep, and one more.
    const BATCH: usize = 17;
    let (&[numbers, booleans, categories, sets, outputs], mut rest) = part(input) else { return Ok(()) };
    let folder = tempfile::tempdir().unwrap();
    let own_headers =
        ["gradient_boosted_trees_header.pb", "random_forest_header.pb", "isolation_forest_header.pb"];
    for names in [&["header.pb"][..], &["data_spec.pb"], &own_headers] {
        let (contents, after) = part(rest);
        names.iter().for_each(|name| fs::write(folder.path().join(name), contents).unwrap());
        rest = after;
    }
    fs::write(folder.path().join("nodes-00000-of-00001"), rest).unwrap();

    let host = Host { files: Files::in_folders(vec![folder.path().into()]), ..Host::default() };
    let call = |op, attrs, inputs: &[&Value]| run(&host, context, op, attrs, inputs);
    let handle = &call("SimpleMLCreateModelResource", Attrs::new(), &[])?[0];
    let path = scalar(ByteString::from(folder.path().as_os_str().as_encoded_bytes()));
    call("SimpleMLLoadModelFromPathWithHandle", Attrs::new(), &[handle, &path])?;

    let values = |width: u8| (0..BATCH * usize::from(width)).map(|position| position as i32 % 11 - 2);
    let floats = |width: u8| {
        let floats = values(width).map(|value| if value == -1 { f32::NAN } else { value as f32 });
        Tensor::from_vec(&[BATCH, width.into()], floats.collect()).map(Value::from)
    };
    let inputs = [
        &floats(numbers)?,
        &floats(booleans)?,
        &Tensor::from_vec(&[BATCH, categories.into()], values(categories).collect())?.into(),
        &vector(values(sets)),
        &vector(0..=BATCH as i64 * i64::from(sets)),
        &vector((0..=BATCH as i64).map(|example| example * i64::from(sets))),
        handle,
    ];
    call("SimpleMLInferenceLeafIndexOpWithHandle", Attrs::new(), &inputs)?;
    call("SimpleMLInferenceOpWithHandle", Attrs::new().with("dense_output_dim", i64::from(outputs)), &inputs)
        .map(drop)
}
