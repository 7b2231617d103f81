//! NumPy's `.npz` format: a ZIP archive of `.npy` files.

use std::io::{self, BufWriter, Cursor, Write};
use std::path::Path;

use tensorkiln::unstable::errors::{ensure, invalid};
use tensorkiln::unstable::files::write_whole;
use tensorkiln::{Result, Tensor};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use super::npy;

pub const MAGIC: &[u8] = b"PK";

pub fn read(contents: &[u8]) -> Result<Vec<(String, Tensor)>> {
    let mut archive = ZipArchive::new(Cursor::new(contents))
        .map_err(|error| invalid!("it is truncated or damaged ({error})"))?;
    let count = archive.len();
    let read_entry = |index| {
        let mut entry = archive.by_index(index).map_err(|error| invalid!("{error}"))?;
        let name = String::from_utf8_lossy(entry.name_raw()).into_owned();
        let name = name.strip_suffix(".npy").unwrap_or(&name);
        let tensor = npy::read(&mut entry).map_err(|error| error.context(format_args!("array {name:?}")))?;
        // The checksum is only compared at the end of the entry.
        let surplus = io::Read::read(&mut entry, &mut [0])
            .map_err(|error| invalid!("array {name:?} is damaged ({error})"))?;
        ensure!(surplus == 0, "array {name:?} is longer than its header says");
        Ok((name.to_owned(), tensor))
    };
    (0..count).map(read_entry).collect()
}

/// Writes the file whole or not at all.
pub fn write_npz(path: &Path, tensors: Vec<(&str, Tensor)>) -> Result<()> {
    for (name, tensor) in &tensors {
        if let Some(position) = npy::string_that_looks_padded(tensor) {
            return Err(invalid!(
                "string {position} of {name:?} ends in a zero byte, which NumPy would drop; write a .json file instead"
            ));
        }
    }
    write_whole(path, |file| {
        let mut archive = ZipWriter::new(file);
        let options =
            SimpleFileOptions::default().compression_method(CompressionMethod::Stored).large_file(true);
        for (name, tensor) in tensors {
            archive.start_file(format!("{name}.npy"), options)?;
            let mut entry = BufWriter::new(&mut archive);
            npy::write(&mut entry, &tensor)?;
            entry.flush()?;
        }
        archive.finish().map(drop).map_err(io::Error::from)
    })
}
