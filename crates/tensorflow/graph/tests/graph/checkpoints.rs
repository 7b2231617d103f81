use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use tempfile::TempDir;
use tensorkiln_graph::{Checkpoint, join_slices, write_checkpoint};
use tensorkiln_limits::Budget;
use tensorkiln_tensor::{ByteString, Tensor, f16};

use crate::{assert_fails, fixture};

fn sharded() -> Checkpoint {
    Checkpoint::open(&fixture("sharded/values")).unwrap()
}

fn contents(checkpoint: &Checkpoint) -> tensorkiln_error::Result<BTreeMap<String, Tensor>> {
    checkpoint.names().map(|name| Ok((name.to_owned(), checkpoint.read(name)?))).collect()
}

/// A copy of the sharded checkpoint, and its prefix.
fn scratch_copy() -> (TempDir, PathBuf) {
    let folder = tempfile::tempdir().unwrap();
    for entry in fs::read_dir(fixture("sharded")).unwrap().flatten() {
        fs::copy(entry.path(), folder.path().join(entry.file_name())).unwrap();
    }
    let prefix = folder.path().join("values");
    (folder, prefix)
}

#[test]
fn tensorflow_s_tensors_are_read() {
    let all = contents(&sharded()).unwrap();
    assert_eq!(Vec::from_iter(all.keys()), ["flags", "halves", "matrix", "misaligned", "nothing", "strings"]);
    assert_eq!(all["flags"], Tensor::vector(vec![true, false, true]));
    assert_eq!(all["halves"], Tensor::vector(vec![f16::from_f32(1.5), f16::from_f32(-2.0)]));
    assert_eq!(all["misaligned"], Tensor::vector(vec![1e100, -1.0]));
    assert_eq!(all["nothing"].dims(), [0, 3]);
    assert_eq!(all["matrix"], Tensor::from_vec(&[4, 100], (0..400).collect::<Vec<i32>>()).unwrap());
    let strings = [&b""[..], b"a\0b", &[b'x'; 200], b"\xff"].map(ByteString::from);
    assert_eq!(all["strings"], Tensor::from_vec(&[2, 2], strings.to_vec()).unwrap());
}

#[test]
fn a_slice_is_cut_across_the_stored_ones() {
    let checkpoint = sharded();
    let corner = Tensor::from_vec(&[3, 2], vec![69, 70, 169, 170, 269, 270]).unwrap();
    assert_eq!(checkpoint.read_slice("matrix", "4 100 0,3:69,2"), Ok(corner));
    assert_eq!(checkpoint.read_slice("misaligned", "2 1,1"), Ok(Tensor::vector(vec![-1.0])));
    assert_fails(checkpoint.read_slice("matrix", "4 100 3,2:-"), "is no slice of a tensor of shape [4, 100]");
    assert_fails(checkpoint.read_slice("matrix", "4 99 -:-"), "expects shape [4, 99]");
    assert_fails(checkpoint.read("absent"), "cannot read \"absent\" from checkpoint");
}

#[test]
fn what_is_written_reads_back_even_over_a_mapped_checkpoint() {
    let (_folder, prefix) = scratch_copy();
    let original = contents(&sharded()).unwrap();
    write_checkpoint(&prefix, &original, Budget::UNLIMITED).unwrap();
    let mapped = contents(&Checkpoint::open(&prefix).unwrap()).unwrap();
    write_checkpoint(&prefix, &BTreeMap::from([("x".to_owned(), Tensor::scalar(1))]), Budget::UNLIMITED)
        .unwrap();
    assert_eq!(mapped, original);
    assert_eq!(Checkpoint::open(&prefix).unwrap().read("x"), Ok(Tensor::scalar(1)));
}

#[test]
fn a_damaged_shard_is_named() {
    let (folder, prefix) = scratch_copy();
    let shard = folder.path().join("values.data-00001-of-00002");
    let read = |name| Checkpoint::open(&prefix).unwrap().read(name);
    let mut bytes = fs::read(&shard).unwrap();
    bytes[5] ^= 1;
    fs::write(&shard, &bytes).unwrap();
    assert_fails(read("matrix"), "fails its checksum");
    fs::write(&shard, &bytes[..4]).unwrap();
    assert_fails(read("matrix"), "values.data-00001-of-00002 is truncated");
    fs::write(&shard, "version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 840\n").unwrap();
    assert_fails(read("matrix"), "git lfs pull");
    fs::remove_file(&shard).unwrap();
    assert_fails(read("matrix"), "values.data-00001-of-00002: No such file");
    assert!(read("flags").is_ok());
}

#[test]
fn no_damage_to_the_index_gives_wrong_values() {
    let (folder, prefix) = scratch_copy();
    let path = folder.path().join("values.index");
    let (index, expected) = (fs::read(&path).unwrap(), contents(&sharded()).unwrap());
    for position in 0..index.len() {
        let mut changed = index.clone();
        changed[position] ^= 0x81;
        fs::write(&path, changed).unwrap();
        // The footer's padding and the empty meta-index are never read.
        assert!(
            Checkpoint::open(&prefix)
                .and_then(|checkpoint| contents(&checkpoint))
                .iter()
                .all(|read| *read == expected)
        );
        fs::write(&path, &index[..position]).unwrap();
        assert_fails(Checkpoint::open(&prefix), "truncated");
    }
}

#[test]
fn slices_may_not_overlap() {
    let joined =
        |specs: [&str; 2]| join_slices(&specs.map(|spec| (spec.to_owned(), Tensor::vector(vec![1, 2]))));
    assert_eq!(joined(["4 2,2", "4 0,2"]), Ok(Tensor::vector(vec![1, 2, 1, 2])));
    assert_fails(joined(["4 1,2", "4 0,2"]), "its slices overlap");
}
