//! `fingerprint.pb`, which names the checkpoint of its export by a hash of the index.
//!
//! It has no hash of the assets. Those of the graph are of a form that only TensorFlow's own serialiser makes.

use std::path::Path;

use prost::Message;
use tensorkiln::{Model, Options, Tensor};

use super::folder::{FINGERPRINT, INDEX};

#[derive(Message)]
struct FingerprintDef {
    #[prost(uint64, tag = "5")]
    checkpoint_hash: u64,
}

/// The hash is FarmHash's `Fingerprint64`, which is also what this op computes.
const HASH_GRAPH: &str = r#"
    node { name: "data" op: "Placeholder" attr { key: "dtype" value { type: DT_STRING } } }
    node { name: "method" op: "Placeholder" attr { key: "dtype" value { type: DT_STRING } } }
    node { name: "hash" op: "Fingerprint" input: "data" input: "method" attr { key: "T" value { type: DT_STRING } } }
"#;

/// Whether the folder has a fingerprint that was made for another checkpoint than the one there.
pub fn names_another_checkpoint(folder: &Path) -> bool {
    let differs = || {
        let stored = FingerprintDef::decode(&std::fs::read(folder.join(FINGERPRINT)).ok()?[..]).ok()?;
        let actual = hash(std::fs::read(folder.join(INDEX)).ok()?).ok()?;
        Some(stored.checkpoint_hash != 0 && actual != stored.checkpoint_hash.to_le_bytes())
    };
    differs() == Some(true)
}

fn hash(data: Vec<u8>) -> tensorkiln::Result<Vec<u8>> {
    let feeds = [
        ("data", Tensor::from_strings(&[1], [data])?),
        ("method", Tensor::from_strings(&[], ["farmhash64"])?),
    ];
    let outputs =
        Model::from_graph_def(HASH_GRAPH, &Options::new().threads(1))?.run(&["hash"], &feeds, &[])?;
    Ok(outputs[0].as_bytes()?.to_vec())
}
