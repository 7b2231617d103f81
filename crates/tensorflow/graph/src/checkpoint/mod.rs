//! TensorFlow's checkpoints (TensorBundle): `PREFIX.index`, a sorted table of entries, and the data shards.

mod checksum;
mod merge;
mod parallel;
mod reader;
mod single_file;
mod slice;
mod stored;
mod table;
mod writer;

use std::path::{Path, PathBuf};

pub use checksum::checksum;
pub use merge::{Merging, merge_checkpoints};
pub use reader::Checkpoint;
pub use single_file::SingleFile;
pub use slice::join_slices;
pub(crate) use stored::Stored;
pub use writer::write_checkpoint;

/// The newest version of the format.
const VERSION: i32 = 1;

pub(crate) fn index_path(prefix: &Path) -> PathBuf {
    with_suffix(prefix, ".index")
}

fn shard_path(prefix: &Path, shard: i32, shards: i32) -> PathBuf {
    with_suffix(prefix, &format!(".data-{shard:05}-of-{shards:05}"))
}

fn with_suffix(prefix: &Path, suffix: &str) -> PathBuf {
    let mut path = prefix.as_os_str().to_owned();
    path.push(suffix);
    path.into()
}
