//! Where an op that cannot run here comes from, and what its user can do about it.

use itertools::Itertools;
use tensorkiln_error::Error;

use crate::{OpDef, op_table};

const OUTSIDE: &str = "export the model without that step and do it before or after the call";
const SUPPLY: &str = "export the model without that step, or supply the op with `Options::host_op` in Rust";
const UNCONVERTED: &str = "load the SavedModel as it was before it was converted";

/// The beginnings of ops' names, their source and the way out. The first row that fits counts.
const ORIGINS: &[(&[&str], &str, &str)] = &[
    (
        &["PyFunc", "EagerPyFunc"],
        "`tf.py_function` or `tf.numpy_function`, whose Python code is not saved with a model",
        "write that function with TensorFlow's ops, or run it outside the model",
    ),
    (&["TRTEngineOp", "CreateTRT", "InitializeTRT"], "TF-TRT", UNCONVERTED),
    (&["NeuronOp"], "AWS Neuron", UNCONVERTED),
    (&["TPU"], "TensorFlow's support for TPUs", "export the model for the CPU"),
    (&["_Mkl"], "TensorFlow's oneDNN rewrites", UNCONVERTED),
    (&["TFText>"], TEXT, SUPPLY),
    (
        &["SentencepieceEncode", "SentencepieceDecode", "SentencepieceGet", "SentencepieceIdToPiece"],
        "tf-sentencepiece",
        "export the model with tensorflow-text's `SentencepieceTokenizer`",
    ),
    (
        &["SimpleML"],
        "the training ops of TensorFlow Decision Forests",
        "export the trained model with `model.save`",
    ),
    (
        &["Scann>", "Addons>Scann", "Addons>TensorsToScann"],
        "ScaNN",
        "export the model with a brute-force index",
    ),
    (
        &["Addons>"],
        "TensorFlow Addons",
        "use its pure-TensorFlow form, `tfa.options.disable_custom_kernel()`, or supply the op with `Options::host_op` in Rust",
    ),
    (&["IO>"], "TensorFlow I/O", OUTSIDE),
    (
        &["TFRA>"],
        "TensorFlow Recommenders Addons",
        "export the embeddings in a variable and a `StaticHashTable`",
    ),
    (&["Horovod"], "Horovod", "export the model without its distributed optimizer and layers"),
    (&["Tfq"], "TensorFlow Quantum", SUPPLY),
    (&["Reverb"], "Reverb", OUTSIDE),
    (&["DecodeProtoSparse", "DecodeProtoMap", "EquiJoin", "RunLengthBefore"], "struct2tensor", OUTSIDE),
    (
        &["RangeEncode", "RangeDecode", "EntropyEncode", "EntropyDecode", "CreateRange"],
        "TensorFlow Compression",
        SUPPLY,
    ),
];

const TEXT: &str = "tensorflow-text";

fn origin(op: &str) -> (&'static str, &'static str) {
    match ORIGINS.iter().find(|(beginnings, ..)| beginnings.iter().any(|it| op.starts_with(it))) {
        Some(&(_, source, way_out)) => (source, way_out),
        None if op_table::is_of_a_library(op) => (TEXT, SUPPLY),
        None if OpDef::lookup(op).is_some() => ("TensorFlow itself", SUPPLY),
        None => ("a library that is not known here, or a later TensorFlow", SUPPLY),
    }
}

/// Adds to an error about missing ops where each comes from, and the way out.
pub fn with_advice<'a>(error: Error, ops: impl IntoIterator<Item = &'a str>) -> Error {
    let by_origin =
        ops.into_iter().map(|op| (origin(op), op)).sorted().dedup().chunk_by(|&(origin, _)| origin);
    by_origin.into_iter().fold(error, |error, ((source, way_out), ops)| {
        let ops = ops.map(|(_, op)| op).collect_vec();
        let verb = if ops.len() == 1 { "comes" } else { "come" };
        error.note("help", format_args!("{} {verb} from {source}; {way_out}", ops.join(", ")))
    })
}

#[cfg(test)]
mod tests {
    use tensorkiln_error::unsupported;

    use super::*;

    #[test]
    fn each_library_is_named_once_with_its_ops() {
        let ops =
            ["IO>DecodeMp3", "MaxSpanningTree", "IO>AudioResample", "FIFOQueueV2", "ZeroOut", "EagerPyFunc"];
        let text = with_advice(unsupported!("missing"), ops).to_string();
        assert_eq!(text.lines().count(), 6, "{text}");
        for part in [
            "IO>AudioResample, IO>DecodeMp3 come from TensorFlow I/O; export",
            "MaxSpanningTree comes from tensorflow-text;",
            "FIFOQueueV2 comes from TensorFlow itself;",
            "ZeroOut comes from a library that is not known here",
            "EagerPyFunc comes from `tf.py_function`",
        ] {
            assert!(text.contains(part), "{text}");
        }
    }
}
