//! `tools/make_forest_cases.py` makes the recording.

#[path = "../../../host/tests/common/replay.rs"]
mod replay;

use std::fs;
use std::io::Write;

use fastrand::Rng;
use flate2::write::GzEncoder;
use tempfile::TempDir;
use tensorkiln_host::Files;
use tensorkiln_tensor::{ByteString, Tensor};

use self::replay::{Outcomes, Replay, mutated};

/// With the forests' files in a folder, as `edit` leaves them.
fn unpacked(edit: impl Fn(&str, &[u8]) -> Vec<u8>) -> (Replay, TempDir) {
    let mut replay = Replay::new(include_bytes!("recording.pb.gz"), tensorkiln_forest::register);
    let folder = tempfile::tempdir().unwrap();
    for (id, node) in replay.nodes.iter().enumerate() {
        if let Some(name) = node.name.strip_prefix("files/") {
            let contents = replay.values[&id][0].as_tensor().unwrap().as_bytes().unwrap();
            fs::write(folder.path().join(name), edit(name, contents)).unwrap();
        } else if node.name == "folder" {
            let path = ByteString::from(folder.path().to_str().unwrap());
            replay.values.insert(id, vec![Tensor::scalar(path).into()]);
        }
    }
    replay.host.files = Files::in_folders(vec![folder.path().into()]);
    (replay, folder)
}

#[test]
fn every_kind_of_forest_predicts_as_in_tensorflow() {
    unpacked(|_, contents| contents.into()).0.check_all();
}

#[test]
fn gzipped_nodes_are_read() {
    let (mut replay, _folder) = unpacked(|name, contents| {
        if !name.contains("nodes-") {
            return contents.into();
        }
        assert_eq!(contents[..8], *b"BS\x01\0\0\0\0\0");
        let mut file = GzEncoder::new(b"BS\x01\0\x01\0\0\0".to_vec(), flate2::Compression::fast());
        file.write_all(&contents[8..]).unwrap();
        file.finish().unwrap()
    });
    replay.check_all();
}

#[test]
fn a_forest_is_read_only_from_where_the_model_may_read() {
    let (mut replay, _folder) = unpacked(|_, contents| contents.into());
    replay.host.files = Files::default();
    let load = replay.nodes.iter().find(|node| node.op == "SimpleMLLoadModelFromPath").unwrap();
    let error = replay.run(load, replay.inputs(load)).err().unwrap();
    assert!(error.message().contains("outside the model's folder"), "{error}");
    let predict = replay.nodes.iter().find(|node| node.op == "SimpleMLInferenceOp").unwrap();
    let error = replay.run(predict, replay.inputs(predict)).err().unwrap();
    assert!(error.message().contains("has not been loaded"), "{error}");
}

#[test]
fn damaged_files_and_inputs_are_refused_or_harmless() {
    /// How many damaged forms of each file are tried.
    const MUTANTS: usize = 6;
    let (mut replay, folder) = unpacked(|_, contents| contents.into());
    replay.check_all();
    let (random, mut outcomes) = (&mut Rng::with_seed(0), Outcomes::default());
    let loads =
        replay.nodes.iter().enumerate().filter(|(_, node)| node.op == "SimpleMLLoadModelFromPathWithHandle");
    for (id, load) in loads {
        let predict = replay.nodes[id + 1..].iter().find(|node| node.op != "Const").unwrap();
        let mut inputs = replay.inputs(predict);
        let position = random.usize(..6);
        let input = inputs[position].as_tensor().unwrap().clone();
        let mut bytes = mutated(input.as_bytes().unwrap(), random);
        bytes.resize(input.shape().byte_size(), 0);
        inputs[position] = Tensor::from_bytes(input.shape().clone(), &bytes).unwrap().into();
        outcomes.add(replay.run(predict, inputs));

        let prefix = format!("files/{}", load.attr::<&str>("file_prefix").unwrap());
        for file in replay.nodes.iter().filter(|node| node.name.starts_with(&prefix)) {
            let path = folder.path().join(file.name.trim_start_matches("files/"));
            let original = fs::read(&path).unwrap();
            for _ in 0..MUTANTS {
                fs::write(&path, mutated(&original, random)).unwrap();
                if outcomes.add(replay.run(load, replay.inputs(load))).is_some() {
                    outcomes.add(replay.run(predict, replay.inputs(predict)));
                }
            }
            fs::write(&path, original).unwrap();
        }
    }
    outcomes.assert_mixed();
}
