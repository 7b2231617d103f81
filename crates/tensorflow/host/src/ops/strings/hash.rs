//! Hashing strings into buckets, and fingerprints.

use tensorkiln_error::{Result, ensure, invalid};
use tensorkiln_tensor::{ByteString, DType, Tensor};

use crate::hashes::{fingerprint, keyed, murmur};
use crate::rows::row_layout;
use crate::{Call, Registry};

pub(super) fn register(ops: &mut Registry) {
    ops.add("StringToHashBucket", |cx| buckets(cx, "string_tensor", murmur));
    ops.add("StringToHashBucketFast", |cx| buckets(cx, "input", fingerprint));
    ops.add("StringToHashBucketStrong", |cx| {
        let key: Vec<i64> = cx.attr("key")?;
        let &[first, second] = &key[..] else {
            return Err(invalid!("`key` must be two numbers, not {key:?}"));
        };
        buckets(cx, "input", |text| keyed([first as u64, second as u64], text))
    });
    ops.add("Fingerprint", fingerprint_rows);
}

fn buckets(cx: &mut Call, name: &str, hash: impl Fn(&[u8]) -> u64) -> Result<()> {
    let (input, count) = (cx.input(name)?, cx.attr::<usize>("num_buckets")? as u64);
    let buckets = input.as_slice::<ByteString>()?.iter().map(|text| (hash(text) % count) as i64);
    cx.output(Tensor::from_vec(input.dims(), buckets.collect())?)
}

fn fingerprint_rows(cx: &mut Call) -> Result<()> {
    let (data, method) = (cx.input("data")?, cx.scalar::<ByteString>("method")?);
    ensure!(*method == *b"farmhash64", "{:?} is not a fingerprint method", String::from_utf8_lossy(&method));
    let (rows, width) = row_layout(&data)?;
    let of_strings: Vec<u8>;
    let (bytes, row_size) = if data.dtype() == DType::String {
        of_strings =
            data.as_slice::<ByteString>()?.iter().flat_map(|text| fingerprint(text).to_le_bytes()).collect();
        if width == 1 {
            return cx.output(Tensor::from_vec(&[rows, 8], of_strings)?);
        }
        (&of_strings[..], width * 8)
    } else {
        (data.as_bytes()?, width * data.dtype().size())
    };
    let mut output = cx.budget.with_room(rows * 8)?;
    output.extend((0..rows).flat_map(|row| fingerprint(&bytes[row * row_size..][..row_size]).to_le_bytes()));
    cx.output(Tensor::from_vec(&[rows, 8], output)?)
}
