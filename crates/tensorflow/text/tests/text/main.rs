//! `tools/make_text_cases.py` makes the recording.

#[path = "../../../host/tests/common/replay.rs"]
mod replay;

use std::collections::BTreeMap;

use bytes::Bytes;
use fastrand::Rng;
use itertools::Itertools;
use tensorkiln_graph::{Attrs, Node, Port};
use tensorkiln_host::Host;
use tensorkiln_tensor::{ByteString, DType, Tensor};
use tensorkiln_value::Value;

use self::replay::{Outcomes, Replay, mutated};

/// How many damaged forms of each input are tried.
const MUTANTS: usize = 12;

fn replayed() -> Replay {
    let mut replay = Replay::new(include_bytes!("recording.pb.gz"), tensorkiln_text::register);
    replay.check_all();
    replay
}

fn nodes_of<'a>(replay: &'a Replay, op: &'a str) -> impl Iterator<Item = &'a Node> {
    replay.nodes.iter().filter(move |node| node.op == op)
}

fn text(value: &str) -> Value {
    Tensor::scalar(ByteString::from(value)).into()
}

#[test]
fn every_op_gives_what_tensorflow_text_gives() {
    replayed();
}

#[test]
fn damaged_models_splits_and_ids_are_refused_or_harmless() {
    let (replay, random, mut outcomes) = (replayed(), &mut Rng::with_seed(0), Outcomes::default());
    for node in replay.nodes.iter().filter(|node| node.op != "Const") {
        let inputs = replay.inputs(node);
        for (position, input) in inputs.iter().enumerate() {
            let Some(input) = input.as_tensor().ok().filter(|input| input.dtype().is_integer()) else {
                continue;
            };
            for _ in 0..if input.dtype() == DType::U8 { MUTANTS } else { 1 } {
                let (mut bytes, mut inputs) = (mutated(input.as_bytes().unwrap(), random), inputs.clone());
                inputs[position] = if input.dtype() == DType::U8 {
                    Tensor::vector(bytes).into()
                } else {
                    bytes.resize(input.shape().byte_size(), 0);
                    Tensor::from_bytes(input.shape().clone(), &bytes).unwrap().into()
                };
                outcomes.add(replay.run(node, inputs));
            }
        }
    }
    outcomes.assert_mixed();
}

#[test]
fn a_damaged_sentencepiece_model_is_refused_or_harmless() {
    let (mut replay, random, mut outcomes) = (replayed(), &mut Rng::with_seed(0), Outcomes::default());
    for (id, mut node) in
        replay.nodes.clone().into_iter().enumerate().filter(|(_, node)| node.op == "SentencepieceOp")
    {
        let model: Bytes = node.attr("model").unwrap();
        for _ in 0..2 * MUTANTS {
            // Most changes only spoil the framing of the message, so every other one is past the first pieces.
            let (head, tail) = model.split_at(random.usize(..model.len()));
            node.attrs.set("model", Bytes::from([head, &mutated(tail, random)].concat()));
            replay.host = Host::default();
            let Some(handle) = outcomes.add(replay.run(&node, Vec::new())) else { continue };
            replay.values.insert(id, handle);
            for user in
                replay.nodes.iter().filter(|user| user.inputs.first().is_some_and(|port| port.node == id))
            {
                outcomes.add(replay.run(user, replay.inputs(user)));
            }
        }
    }
    outcomes.assert_mixed();
}

#[test]
fn a_delimiter_that_may_be_empty_is_an_error_and_no_endless_loop() {
    let replay = replayed();
    let node = nodes_of(&replay, "RegexSplitWithOffsets").next().unwrap();
    let error = replay.run(node, vec![text("a b"), text(r"(\s*)"), text("")]).err().unwrap();
    assert!(error.message().contains("matches an empty string"), "{error}");
}

/// This crate gives the parser of regular expressions more properties than RE2 has.
#[test]
fn a_pattern_may_name_only_categories_and_scripts() {
    let replay = replayed();
    let node = nodes_of(&replay, "RegexSplitWithOffsets").next().unwrap();
    for (name, is_known) in [("Lu", true), ("Yi", true), ("Greek", true), ("Any", true), ("Dash", false)] {
        let inputs = vec![text("a"), text(&format!(r"(\p{{{name}}})")), text("")];
        assert_eq!(replay.run(node, inputs).is_ok(), is_known, "{name}");
    }
}

/// tensorflow-text 2.21 crashes on these, so the results follow from the op's definition.
#[test]
fn a_dense_tensor_has_n_grams_along_its_last_axis() {
    let replay = replayed();
    let strings = |dims: &[usize], all: &str| {
        Tensor::from_vec(dims, all.split_whitespace().map(ByteString::from).collect()).unwrap()
    };
    for (width, expected) in [(2i64, strings(&[2, 2], "a-b b-c d-e e-f")), (5, strings(&[2, 0], ""))] {
        let attrs = Attrs::new().with("width", width).with("axis", -1i64).with("string_separator", "-");
        let node =
            Node::new("n", "TFText>NgramsStringJoin", vec![Port::new(0, 0)], attrs.with("RAGGED_RANK", 0i64));
        let outputs = replay.run(&node, vec![strings(&[2, 3], "a b c d e f").into()]).unwrap();
        assert!(*outputs[0].as_tensor().unwrap() == expected);
    }
}

/// How often each division of a text comes up in 2,000 draws, with the recording's model of this number.
fn draws(replay: &Replay, model: usize, count: i32, alpha: f32) -> BTreeMap<Vec<i32>, usize> {
    let is_plain = |node: &&Node| node.attr("out_type") == Ok(DType::I32);
    let node = nodes_of(replay, "SentencepieceTokenizeOp").filter(is_plain).nth(model).unwrap();
    let mut inputs = replay.inputs(node);
    inputs[1] = Tensor::vector(vec![ByteString::from("singing cats"); 2000]).into();
    (inputs[2], inputs[3]) = (Tensor::scalar(count).into(), Tensor::scalar(alpha).into());
    let outputs = replay.run(node, inputs).unwrap();
    let (ids, splits) = (outputs[0].as_tensor().unwrap(), outputs[1].as_tensor().unwrap().to_i64s().unwrap());
    let rows = splits
        .windows(2)
        .map(|row| ids.as_slice::<i32>().unwrap()[row[0] as usize..row[1] as usize].to_vec());
    rows.counts().into_iter().collect()
}

#[test]
fn samples_follow_the_model_s_scores() {
    const UNIGRAM: usize = 0;
    const BYTE_PAIRS: usize = 3;
    let replay = replayed();
    let best = |model| draws(&replay, model, 0, 0.0).into_keys().collect_vec();
    // With no weight on the scores the best three are equally likely; 150 is seven standard deviations.
    let even = draws(&replay, UNIGRAM, 3, 0.0);
    assert!(even.len() == 3 && even.values().all(|count| count.abs_diff(667) < 150), "{even:?}");
    let all = draws(&replay, UNIGRAM, -1, 0.0);
    assert!(all.len() > 3 && all.values().all(|count| count.abs_diff(2000 / all.len()) < 150), "{all:?}");
    for count in [3, -1] {
        assert_eq!(draws(&replay, UNIGRAM, count, 1000.0).into_keys().collect_vec(), best(UNIGRAM));
    }
    assert_eq!(draws(&replay, BYTE_PAIRS, -1, 0.0).into_keys().collect_vec(), best(BYTE_PAIRS));
    assert!(draws(&replay, BYTE_PAIRS, -1, 0.5).len() > 3);
    // The letters and the two spaces, but for the symbol "at"
    assert_eq!(draws(&replay, BYTE_PAIRS, -1, 1.0).into_keys().map(|ids| ids.len()).collect_vec(), [12]);
}
