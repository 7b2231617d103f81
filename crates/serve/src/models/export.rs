//! What a version's folder held when it was read, and how far a copy over it has come since.
//!
//! Only the checkpoint has checksums, so any graph loads with any assets. A mixture is told by which files have
//! been written: a copy is done when all that its graph needs are new.

use std::collections::BTreeMap;
use std::fs::File;
use std::hash::{DefaultHasher, Hasher};
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::fingerprint;
use super::folder::{ASSETS, FINGERPRINT, GRAPHS, INDEX, Stamp};

/// Programs that copy write whole blocks, of some multiple of this size.
const BLOCK_BYTES: u64 = 4096;

/// Files that were written less than this far apart are taken to be of one copy.
const ONE_BURST: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Export {
    pub folder: PathBuf,
    pub files: Stamp,
    /// Of the graph, the assets and the index, which has the checksums of the weights.
    contents: BTreeMap<PathBuf, Option<Contents>>,
    has_foreign_fingerprint: bool,
    /// Whether every file of it was seen to be written. One that was only found may have been half copied.
    pub is_known_whole: bool,
}

#[derive(Clone, Copy, Default, PartialEq)]
struct Contents {
    hash: u64,
    length: u64,
    ends_a_line: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Progress {
    /// Every file is new.
    Whole,
    /// What is new ends a copy that was under way when the older export was read.
    Resumed,
    /// This file is old or looks cut short. Either a copy has paused, or the file is meant to stay as it is.
    Partial(PathBuf),
    /// The fingerprint announces a checkpoint that has not come.
    Mixed,
}

impl Export {
    pub fn read(folder: &Path, files: Stamp) -> Self {
        let counted = files.0.keys().filter(|file| file.starts_with(ASSETS) || is_graph_or_index(file));
        Self {
            contents: counted
                .map(|file| (file.clone(), Contents::of(&folder.join(file), u64::MAX).ok()))
                .collect(),
            has_foreign_fingerprint: fingerprint::names_another_checkpoint(folder),
            folder: folder.into(),
            files,
            is_known_whole: false,
        }
    }

    pub fn is_same_model(&self, other: &Self) -> bool {
        self.contents == other.contents
    }

    /// How far this has replaced `older`. `assets` are those that its graph names: others may be left over.
    pub fn progress(&self, older: &Self, assets: &[PathBuf]) -> Progress {
        let is_new = |file: &Path| self.files.0.get(file) != older.files.0.get(file);
        let is_announced = self.has_foreign_fingerprint && !older.has_foreign_fingerprint;
        if is_announced && is_new(FINGERPRINT.as_ref()) && !is_new(INDEX.as_ref()) {
            return Progress::Mixed;
        }
        if let Some(asset) = self.cut_asset(older) {
            return Progress::Partial(asset.into());
        }
        let needed = self.files.0.keys().filter(|file| is_graph_or_index(file) || assets.contains(file));
        let (new, old): (Vec<_>, Vec<_>) = needed.map(PathBuf::as_path).partition(|file| is_new(file));
        match (&new[..], old.first()) {
            (_, None) => Progress::Whole,
            ([asset], _) if self.has_grown(older, asset) => Progress::Resumed,
            _ if !older.is_known_whole && self.came_together(older, &new, &old) == Some(true) => {
                Progress::Resumed
            }
            (_, Some(file)) => Progress::Partial(file.into()),
        }
    }

    /// The asset that was written last of all files, if it ends as its namesake in `older` does not.
    pub fn cut_asset(&self, older: &Self) -> Option<&Path> {
        self.files.last_written().filter(|file| file.starts_with(ASSETS)).find(|&file| {
            let [now, before] = [self, older].map(|export| export.contents.get(file).copied().flatten());
            let ends_a_block =
                |contents: Option<Contents>| contents.is_some_and(|it| it.length % BLOCK_BYTES == 0);
            let ends_a_line = |contents: Option<Contents>| contents.is_some_and(|it| it.ends_a_line);
            now != before && (ends_a_block(now) || (ends_a_line(before) && !ends_a_line(now)))
        })
    }

    /// Whether a copy had stalled inside this asset.
    fn has_grown(&self, older: &Self, asset: &Path) -> bool {
        let Some(&Some(before)) = older.contents.get(asset) else { return false };
        asset.starts_with(ASSETS)
            && older.files.last_written().any(|file| file == asset)
            && self.files.0[asset].length > before.length
            && Contents::of(&self.folder.join(asset), before.length).is_ok_and(|start| start == before)
    }

    /// Whether the `old` files belong with the `new` ones: they were written after those that these replaced, and
    /// either nearer in time to the new ones, or into a folder that its fingerprint showed to be a mixture.
    fn came_together(&self, older: &Self, new: &[&Path], old: &[&Path]) -> Option<bool> {
        let times = |export: &Self, files: &[&Path]| -> Vec<_> {
            files.iter().filter_map(|&file| Some(export.files.0.get(file)?.changed)).collect()
        };
        let (replaced, kept, arrived) = (times(older, new), times(self, old), times(self, new));
        let gap_before = kept.iter().min()?.duration_since(*replaced.iter().max()?).ok()?;
        let gap_after = arrived.iter().min()?.duration_since(*kept.iter().max()?).ok()?;
        let is_mended = older.has_foreign_fingerprint && !self.has_foreign_fingerprint;
        Some(is_mended || gap_before > gap_after.max(ONE_BURST))
    }
}

fn is_graph_or_index(file: &Path) -> bool {
    GRAPHS.into_iter().chain([INDEX]).any(|name| file == Path::new(name))
}

impl Contents {
    /// Of no more than the first `limit` bytes.
    fn of(file: &Path, limit: u64) -> io::Result<Self> {
        let mut reader = BufReader::with_capacity(1 << 16, File::open(file)?.take(limit));
        let (mut hasher, mut contents) = (DefaultHasher::new(), Self::default());
        while let block @ [.., last] = reader.fill_buf()? {
            let length = block.len();
            hasher.write(block);
            (contents.length, contents.ends_a_line) = (contents.length + length as u64, *last == b'\n');
            reader.consume(length);
        }
        Ok(Self { hash: hasher.finish(), ..contents })
    }
}
