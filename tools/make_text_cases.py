"""Records what tensorflow-text's ops give for made-up text, for the tests of crates/tensorflow/text.

Needs TensorFlow 2.21, tensorflow-text and sentencepiece. `--thorough` adds large models, more text and every
code point. That recording is for one run of the tests, and too large to commit.
"""

import argparse
import io
import itertools
import random
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import sentencepiece
import tensorflow as tf
import tensorflow_text as text
from recorded_ops import Recording
from sentencepiece import sentencepiece_model_pb2
from tensorflow_text.python.ops import (
    boise_offset_converter,
    ngrams_op,
    regex_split_ops,
    trimmer_ops,
    whitespace_tokenizer,
)

CRATES = Path(__file__).resolve().parent.parent / "crates" / "tensorflow"
CORE_OPS = {line.split("\t")[0] for line in (CRATES / "graph" / "data" / "ops.tsv").read_text().splitlines()}

WORDS = "the a cat cats sat on mat unable un able sing singing ring it is was can't we'll café naïve Zürich"
WORDS += " 東京 日本 мир Привет κόσμος"
MARKS = ". , ! ? ... … ( ) [ ] \" ' '' - # ## $ 12 3.5 :) :-( >:( U.S. A.B.C. 。 ！ 」 « » <sep> <s> [UNK] ▁"
ODDITIES = "É ß İ ﬁ ½ Ｆｕ ① ｶﾞ 한국 e\u0301 \u0323\u0307 \u0307\u0323 \u0345 ᾷ \u212b \u1100\u1161 \u11a8 \u0344 ǅ Σ"
ODDITIES += " 🙂 \u200d \u00ad \ufffd \u0958 \u09c7 \u09be \0 \x7f xyzzyxyzzyxyzzy"
SPACES = [" "] * 12 + ["", "", "", "", "  ", "\t", "\n", "\u00a0", "\u3000", " \r\n"]
BROKEN = [b"\xff", b"\xe6\x9d", b"\x80", b"\xc0\xaf", b"\xed\xa0\x80", b"\xf4\x90\x80\x80"]
PIECES = ["[UNK]", *WORDS.lower().split()[:14], *"bcest東.,#!é", *(f"##{end}" for end in "s ing able a t e é".split())]
RULES = "41\t61\nFB01\t66 69\n65 301\tE9\n3000\t20\n9\t20\nAD\t\nBD\t20 31 20 20 32\n"


def texts(rng: random.Random, count: int, is_valid: bool = False) -> list[bytes]:
    parts = [part.encode() for part in WORDS.split() * 3 + MARKS.split() + ODDITIES.split(" ")]
    parts += [] if is_valid else BROKEN

    def one() -> bytes:
        pairs = ((rng.choice(SPACES).encode(), rng.choice(parts)) for _ in range(rng.randrange(1, 9)))
        return b"".join([*itertools.chain(*pairs), rng.choice(SPACES).encode()][rng.randrange(2) :])

    return [b"", b" ", b"##", *(one() for _ in range(count))]


def ids(rng: random.Random, limit: int, count: int) -> tf.RaggedTensor:
    rows = [[rng.randrange(limit) for _ in range(rng.randrange(6))] for _ in range(count)]
    return tf.ragged.constant(rows, tf.int32)


def normalizers(rng: random.Random, count: int, is_thorough: bool) -> None:
    x = texts(rng, count)
    if is_thorough:
        points = [chr(code) for code in range(0x110000) if not 0xD800 <= code < 0xE000]
        whole = ["".join(points[at : at + 64]).encode() for at in range(0, len(points), 64)]
        text.case_fold_utf8(whole)
        for form in ("NFC", "NFKC", "NFKD"):
            text.normalize_utf8(whole, form)
        text.FastBertNormalizer(True).normalize_with_offsets(x)
    text.case_fold_utf8(x)
    for form in ("NFC", "nfd", "NFKC", "NFKD"):
        text.normalize_utf8(x, form)
        _, maps = text.normalize_utf8_with_offsets_map(x, form)
        text.find_source_offsets(maps, np.tile(np.arange(-1, 40), (len(x), 1)))
    text.FastBertNormalizer().normalize(x)
    text.FastBertNormalizer().normalize_with_offsets(x)


def splitters(rng: random.Random, count: int) -> None:
    x, valid = texts(rng, count), texts(rng, count, is_valid=True)
    text.WhitespaceTokenizer().tokenize_with_offsets(x)
    codes = tf.strings.unicode_decode(x, "UTF-8")
    whitespace_tokenizer.gen_whitespace_tokenizer.whitespace_tokenize_with_offsets(codes.values, codes.row_splits)
    for keeps in (False, True):
        text.UnicodeScriptTokenizer(keeps).tokenize_with_offsets(x)
        labels = tf.ragged.constant([[rng.randrange(2) for _ in line] for line in valid])
        text.SplitMergeTokenizer().tokenize_with_offsets(valid, labels, keeps)
        logits = np.array([[[rng.randrange(3), 1] for _ in range(120)] for _ in valid], np.float32)
        text.SplitMergeFromLogitsTokenizer(keeps).tokenize_with_offsets(valid, logits)
    for pattern, kept in [(r"\s+|\p{P}", r"\p{P}"), (r"^t|s\b|\p{Han}", "s|東"), (r"(a|e)t", "")]:
        text.regex_split_with_offsets(x, pattern, kept)
    for pattern in ("c(a)t", "a", "(a"):
        regex_split_ops.gen_regex_split_ops.regex_split_with_offsets(x, pattern, "a")
    text.ByteSplitter().split_with_offsets(x[:8])
    text.StateBasedSentenceBreaker().break_sentences_with_offsets(x)
    words = tf.ragged.constant([rng.choices([*MARKS.split(), "cat", "is"], k=9) for _ in range(count)])
    flags = words.with_values(np.array(rng.choices([0, 0, 0, 0x80, 0x100], k=9 * count), np.int64))
    text.sentence_fragments(words, flags, flags, flags)


def wordpieces(rng: random.Random, count: int) -> None:
    x = texts(rng, count)
    words = [word for line in x for word in line.split(b" ")]
    pairs = tf.lookup.KeyValueTensorInitializer(PIECES, np.arange(len(PIECES)) - 2)
    table = tf.lookup.StaticHashTable(pairs, -1)
    for unknown, isolates, limit in [("[UNK]", False, None), (None, False, 2), ("?", True, 3), (None, True, None)]:
        text.WordpieceTokenizer(table, "##", 12, limit, tf.string, unknown, isolates).tokenize_with_offsets(words)
    for mark, is_for_words in [("##", False), ("##", True), ("", True), ("s", True)]:
        fast = text.FastWordpieceTokenizer(PIECES, mark, 9, tf.int32, "[UNK]", is_for_words, mark != "s")
        fast.tokenize_with_offsets(words if is_for_words else x)
        fast.detokenize(ids(rng, len(PIECES), 20))
    phrases = ["<UNK>", "the", "the cat", "cat", "a", "a cat sat", "on", "can", "'t", ".", "it", "it is", "is"]
    for chance, splits in [(0, False), (0, True), (100, True)]:
        tokenizer = text.PhraseTokenizer(phrases, tf.int32, "<UNK>", True, chance, splits)
        tokenizer.tokenize([*x, b"the cat. a cat sat on it is"])
        tokenizer.detokenize(ids(rng, len(phrases), 20))


def train(rng: random.Random, rules: str | None, **options: Any) -> bytes:
    model = io.BytesIO()
    with tempfile.NamedTemporaryFile("w") as file:
        print(rules, end="", file=file, flush=True)
        options |= {"normalization_rule_tsv": file.name} if rules else {}
        options |= {"denormalization_rule_tsv": file.name} if options.pop("denormalizes", False) else {}
        corpus = (" ".join(rng.choices(WORDS.split() + MARKS.split()[:6], k=9)) for _ in range(200))
        size = 340 if options.get("byte_fallback") else 80
        quiet = {"hard_vocab_limit": False, "minloglevel": 2, "num_threads": 1}
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=corpus, model_writer=model, vocab_size=size, **quiet, **options
        )
    proto = sentencepiece_model_pb2.ModelProto.FromString(model.getvalue())
    for spec in (proto.normalizer_spec, proto.denormalizer_spec):
        spec.ClearField("normalization_rule_tsv")
    if options.get("byte_fallback"):
        for piece in proto.pieces[260::5]:
            piece.type = piece.UNUSED
    return bytes(proto.SerializeToString())


def sentencepieces(rng: random.Random, count: int, rules: str | None, options: dict[str, Any]) -> None:
    x, model = texts(rng, count), train(rng, rules, **options)
    size = len(sentencepiece_model_pb2.ModelProto.FromString(model).pieces)
    plain = text.SentencepieceTokenizer(model)
    framed = text.SentencepieceTokenizer(model, tf.string, reverse=True, add_bos=True, add_eos=True)
    plain.vocab_size()
    plain.string_to_id(tf.concat([plain.id_to_string(tf.range(size)), ["nothing", ""]], 0))
    plain.detokenize(plain.tokenize(x))
    plain.detokenize(ids(rng, size, count))
    plain.detokenize([[size]])
    if options.get("bos_id") == -1:
        framed.tokenize(x)
    else:
        framed.detokenize(framed.tokenize_with_offsets(x)[0])
    text.SentencepieceTokenizer(model, nbest_size=4, return_nbest=True).tokenize_with_offsets(x[: count // 3])
    if not options.get("byte_fallback"):
        for is_framed in (False, True):
            text.FastSentencepieceTokenizer(model, is_framed, is_framed, is_framed).tokenize(x)
        text.FastSentencepieceTokenizer(model).detokenize(ids(rng, size, count))


SENTENCEPIECE_OPTIONS: list[dict[str, Any]] = [
    {"user_defined_symbols": ["<sep>", "ﬁ"]},
    {"byte_fallback": True, "remove_extra_whitespaces": False, "denormalizes": True},
    {"treat_whitespace_as_suffix": True, "bos_id": -1},
    {"model_type": "bpe", "user_defined_symbols": ["<sep>", "at"], "split_by_whitespace": False},
    {"model_type": "bpe", "byte_fallback": True, "remove_extra_whitespaces": False, "add_dummy_prefix": False},
    {"model_type": "word"},
    {"model_type": "char", "user_defined_symbols": ["<sep>"], "unk_surface": "?"},
]


def features(rng: random.Random, count: int) -> None:
    segments = [ids(rng, 4, count) for _ in range(3)]
    values, splits = [rows.values for rows in segments], [rows.row_splits for rows in segments]
    for limit in (0, 4, 8):
        trimmer_ops.gen_trimmer_ops.tf_text_round_robin_trim(limit, values, splits)
        trimmer_ops.gen_trimmer_ops.tf_text_round_robin_generate_masks(limit, values, splits)
    for alpha in (-1.0, 0.3, 1.0):
        text.metrics.rouge_l(segments[0], segments[1], alpha)
    words = tf.strings.split(texts(rng, count))
    join = partial(ngrams_op.gen_ngrams_op.tf_text_ngrams_string_join, axis=-1, string_separator="|")
    join(words.values, [tf.constant([0, count + 3], tf.int64), words.row_splits], width=2)
    for width in (1, 3):
        text.ngrams(words, width, reduction_type=text.Reduction.STRING_JOIN)
    text.utf8_binarize(words.values[:40], 3, 9, 77)

    def ranges(length: int) -> list[tf.RaggedTensor]:
        bounds = np.array([sorted(rng.choices(range(20), k=2 * length)) for _ in range(count)], np.int32)
        return [tf.RaggedTensor.from_tensor(bounds[:, side::2]) for side in (0, 1)]

    tokens, spans = ranges(5), ranges(3)
    for is_strict in (False, True):
        types = spans[0].with_values(rng.choices(["x", "y"], k=3 * count))
        boise_offset_converter.offsets_to_boise_tags(*tokens, *spans, types, is_strict)
    tags = tokens[0].with_values(rng.choices(["O", "B-x", "I-y", "E-x", "S-y", "?"], k=5 * count))
    boise_offset_converter.boise_tags_to_offsets(*tokens, tags)


def sequences(rng: random.Random, count: int) -> None:
    """The scores are few and exact, so that there are ties."""

    def drawn(choices: list[Any], *shape: int) -> Any:
        return np.reshape(rng.choices(choices, k=int(np.prod(shape))), shape)

    values = [np.float32(value) for value in (0, 0.5, 1, 3)]
    scores, lengths = drawn(values, count, 5, 3), drawn([0, 1, 3, 5], count)
    for decode in (text.viterbi_constrained_sequence, text.greedy_constrained_sequence):
        decode(scores, lengths, use_start_and_end_states=False)
        for adds, has_ends in itertools.product([False, True], repeat=2):
            size = 3 + has_ends
            decode(scores, lengths, drawn([False, True], size, size), drawn(values, size, size), adds, has_ends)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--thorough", action="store_true")
    is_thorough = parser.parse_args().thorough
    rng, count = random.Random(0), 1000 if is_thorough else 40
    recording = Recording(lambda op: op not in CORE_OPS or op in ("HashTableV2", "LookupTableImportV2"))
    recording.add("normalizers", partial(normalizers, rng, count, is_thorough))
    for family in (splitters, wordpieces, features, sequences):
        recording.add(family.__name__, partial(family, rng, count))
    for options in SENTENCEPIECE_OPTIONS:
        recording.add("sentencepieces", partial(sentencepieces, rng, count, RULES, options))
    if is_thorough:
        for kind in ("unigram", "bpe"):
            recording.add("nfkc", partial(sentencepieces, rng, count, None, {"model_type": kind}))
    recording.write(CRATES / "text" / "tests" / "text" / "recording.pb.gz")


if __name__ == "__main__":
    main()
