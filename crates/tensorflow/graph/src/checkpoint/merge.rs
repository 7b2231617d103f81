//! Making one checkpoint of those that a sharded saver wrote.

use std::collections::BTreeMap;
use std::fs;

use tensorkiln_error::{Result, ensure};
use tensorkiln_limits::Budget;
use tensorkiln_tensor::ByteString;

use super::{Checkpoint, index_path, shard_path, write_checkpoint};
use crate::Files;

#[derive(Clone, Copy)]
pub struct Merging {
    pub may_lack_parts: bool,
    /// Whether a folder that held parts is removed, if it is then empty.
    pub removes_folders: bool,
}

/// The parts are removed once the whole is written, so the model must be allowed to write where they are.
pub fn merge_checkpoints(
    parts: &[ByteString],
    whole: &[u8],
    how: Merging,
    files: &Files,
    budget: &Budget,
) -> Result<()> {
    let (whole, mut tensors, mut merged) = (files.place_to_write(whole)?, BTreeMap::new(), Vec::new());
    for part in parts {
        let prefix = files.place_to_write(part)?;
        if how.may_lack_parts && !index_path(&prefix).exists() {
            continue;
        }
        let checkpoint = Checkpoint::named(part, files, budget)?;
        for name in checkpoint.names() {
            ensure!(
                tensors.insert(name.to_owned(), checkpoint.read(name)?).is_none(),
                "two checkpoints hold {name:?}"
            );
        }
        merged.push((prefix, checkpoint.shard_count()));
    }
    ensure!(!merged.is_empty(), "there is no checkpoint to merge");
    write_checkpoint(&whole, &tensors, budget)?;
    let real_index = index_path(&whole).canonicalize().ok();
    for (prefix, shards) in merged.iter().filter(|(it, _)| index_path(it).canonicalize().ok() != real_index) {
        // What cannot be removed does no harm.
        let paths = (0..*shards).map(|shard| shard_path(prefix, shard, *shards));
        let _ = std::iter::once(index_path(prefix)).chain(paths).try_for_each(fs::remove_file);
        let _ = prefix
            .parent()
            .filter(|it| how.removes_folders && !files.is_writable_root(it))
            .map(fs::remove_dir);
    }
    Ok(())
}
