//! The ops of tensorflow-text, as host ops. Internal to Tensorkiln.
//!
//! The formats of the embedded models, and the rules by which text is divided, are those of tensorflow-text and
//! SentencePiece (The TF.Text Authors and Google, Apache License 2.0). Their kernels define the answers, oddities
//! included. Where one would read out of bounds or never end, the op here fails.
#![forbid(unsafe_code)]

mod bert_normalizer;
mod chars;
mod darts;
mod fast_wordpiece;
mod features;
mod flatbuffer;
mod normalize;
mod phrase;
mod sentencepiece;
mod sentences;
mod sequence;
mod spans;
mod split;
mod tags;
mod trim;
mod wordpiece;

use tensorkiln_host::Registry;

pub fn register(ops: &mut Registry) {
    bert_normalizer::register(ops);
    fast_wordpiece::register(ops);
    features::register(ops);
    normalize::register(ops);
    phrase::register(ops);
    sentencepiece::register(ops);
    sentences::register(ops);
    sequence::register(ops);
    split::register(ops);
    tags::register(ops);
    trim::register(ops);
    wordpiece::register(ops);
}
