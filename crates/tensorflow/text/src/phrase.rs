//! A tokenizer whose tokens are runs of whole words.

use tensorkiln_error::Result;
use tensorkiln_host::kit::{Splits, StringsBuilder};
use tensorkiln_host::{Call, Registry};
use tensorkiln_tensor::{ByteString, DType, Tensor};

use crate::darts::Darts;
use crate::flatbuffer::{Model, Table};
use crate::spans::detokenize;
use crate::split::words;

pub fn register(ops: &mut Registry) {
    Phrases::add_op(ops, "PhraseTokenize", Phrases::tokenize);
    Phrases::add_op(ops, "TFText>PhraseDetokenize", Phrases::detokenize);
}

const ENDINGS: [&[u8]; 11] = [b".", b",", b"!", b"?", b"'d", b"'ll", b"'m", b"'re", b"'s", b"'t", b"'ve"];

struct Phrases {
    /// The chance, in per cent, that a phrase is taken although a longer one may fit.
    haste: i32,
    unknown: ByteString,
    unknown_id: i32,
    vocabulary: Option<Vec<ByteString>>,
    trie: Darts,
    spaces: ByteString,
    /// Those that count as words of their own.
    endings: &'static [&'static [u8]],
}

impl Model for Phrases {
    const INPUT: &str = "phrase_model";

    fn read(root: Table) -> Result<Self> {
        Ok(Self {
            haste: root.scalar(0)?,
            unknown: root.bytes(1)?,
            unknown_id: root.scalar(2)?,
            vocabulary: root.scalar::<bool>(3)?.then_some(root.strings(4)?),
            trie: Darts::nested_in(root, 5)?,
            spaces: root.bytes(6)?,
            endings: if root.scalar(7)? { &ENDINGS } else { &[] },
        })
    }
}

impl Phrases {
    fn tokenize(&self, cx: &mut Call) -> Result<()> {
        let input = cx.input_of_rank("input_values", 1)?;
        let (mut tokens, mut ids, mut rows) = (StringsBuilder::new(cx.budget), Vec::new(), Splits::default());
        let (mut spaced, mut random) = (Vec::new(), fastrand::Rng::new());
        for text in input.as_slice::<ByteString>()? {
            cx.budget.poll()?;
            self.space_out(text, &mut spaced);
            let mut rest = &spaced[..];
            while !rest.is_empty() {
                let (mut phrase, mut is_taken) = (None, false);
                self.trie.prefixes(rest, |len, id| {
                    if !is_taken && rest.get(len) == Some(&b' ') {
                        (phrase, is_taken) = (Some((len, id)), random.i32(0..100) < self.haste);
                    }
                });
                let len = phrase
                    .map(|(len, _)| len)
                    .or_else(|| memchr::memchr(b' ', rest))
                    .unwrap_or(rest.len() - 1);
                tokens.join([if phrase.is_some() { &rest[..len] } else { &self.unknown }], b"")?;
                ids.push(phrase.map_or(i64::from(self.unknown_id), |(_, id)| id.into()));
                rest = &rest[len + 1..];
            }
            rows.end_row(ids.len());
        }
        cx.set_all([tokens.finish_vector()?, Tensor::vector(ids), rows.tensor(DType::I64)?])
    }

    /// Writes the words with one space after each.
    fn space_out(&self, text: &[u8], spaced: &mut Vec<u8>) {
        spaced.clear();
        words(text, &self.spaces, |word| {
            let word = &text[word];
            spaced.extend_from_slice(word);
            if let Some(ending) = self.endings.iter().find(|ending| word.ends_with(ending)) {
                spaced.insert(spaced.len() - ending.len(), b' ');
            }
            spaced.push(b' ');
        });
    }

    fn detokenize(&self, cx: &mut Call) -> Result<()> {
        detokenize(cx, self.vocabulary.as_deref(), |texts, position, phrase| {
            if position > 0 && !self.endings.contains(&&phrase[..]) {
                texts.append(b" ")?;
            }
            texts.append(phrase)
        })
    }
}
