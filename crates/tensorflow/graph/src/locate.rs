//! Finds the file that holds the graph, from whatever path a user has.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use tensorkiln_error::{Result, bad_model, unsupported};

use crate::read_error;

const SAVED_MODEL_FILES: [&str; 2] = ["saved_model.pb", "saved_model.pbtxt"];

/// Accepts a file, a SavedModel's folder, a folder of numbered versions, or a checkpoint's prefix.
pub fn graph_file(path: &Path) -> Result<PathBuf> {
    let beside_checkpoint = path.with_added_extension("meta");
    match path.metadata() {
        Ok(metadata) if metadata.is_dir() => in_folder(path),
        Ok(_) => Ok(path.to_owned()),
        Err(_) if beside_checkpoint.is_file() => Ok(beside_checkpoint),
        Err(error) => Err(read_error(path, error)),
    }
}

fn saved_model_in(folder: &Path) -> Option<PathBuf> {
    // A broken link is found too, so that the error names it.
    SAVED_MODEL_FILES.iter().map(|name| folder.join(name)).find(|path| path.symlink_metadata().is_ok())
}

fn in_folder(folder: &Path) -> Result<PathBuf> {
    if let Some(file) = saved_model_in(folder) {
        return Ok(file);
    }
    // A saver that was given the folder as its prefix writes this name.
    if folder.join(".meta").is_file() {
        return Ok(folder.join(".meta"));
    }
    let listing = folder.read_dir().map_err(|error| read_error(folder, error))?;
    let children: Vec<_> = listing.filter_map(|entry| Some(entry.ok()?.path())).sorted().collect();
    let versions = children.iter().filter_map(|child| Some((name_of(child).parse::<u64>().ok()?, child)));
    if let Some((_, newest)) = versions.filter(|(_, child)| child.is_dir()).max() {
        return saved_model_in(newest)
            .ok_or_else(|| bad_model!("{} holds no saved_model.pb", newest.display()));
    }
    if children.iter().any(|child| name_of(child) == "saved_model.cpb") {
        return Err(unsupported!(
            "{} is saved in chunks; save it without `experimental_image_format`",
            folder.display()
        ));
    }
    let is_model = |child: &&PathBuf| {
        matches!(child.extension().and_then(OsStr::to_str), Some("pb" | "pbtxt" | "meta"))
            || saved_model_in(child).is_some()
    };
    let candidates = children.iter().filter(is_model).map(|child| child.display()).take(8).join(", ");
    let foreign = || children.iter().find_map(|child| Some((child, foreign_format(child, &[])?)));
    let hint = match foreign() {
        _ if !candidates.is_empty() => format!("; name one of these instead: {candidates}"),
        Some((child, advice)) => format!("; {} is {advice}", name_of(child)),
        None => String::new(),
    };
    Err(bad_model!("{} holds no saved_model.pb{hint}", folder.display()))
}

fn name_of(path: &Path) -> &str {
    path.file_name().and_then(OsStr::to_str).unwrap_or_default()
}

/// For a file in a format that is often mistaken for a SavedModel: what it is, and the way out.
pub(crate) fn foreign_format(path: &Path, contents: &[u8]) -> Option<&'static str> {
    let extension = path.extension().and_then(OsStr::to_str).unwrap_or_default().to_ascii_lowercase();
    let named = |extensions: &[&str]| extensions.contains(&extension.as_str());
    let holds =
        |offset: usize, magic: &[u8]| contents.get(offset..).is_some_and(|rest| rest.starts_with(magic));
    Some(if named(&["h5", "hdf5", "keras"]) || holds(0, b"\x89HDF") {
        "a Keras file; to get a SavedModel, run `keras.models.load_model(FILE).export(FOLDER)` in Python. \
         Or, with no TensorFlow, install `tensorkiln[jax]` and run Keras 3 with KERAS_BACKEND=jax JAX_PLATFORMS=tensorkiln"
    } else if named(&["tflite"]) || holds(4, b"TFL3") {
        "a TensorFlow Lite model; use the SavedModel that it was converted from"
    } else if named(&["onnx"]) {
        "an ONNX model; use the SavedModel that it was converted from, or make one with onnx2tf"
    } else if named(&["pt", "pth", "safetensors"]) {
        "a file of another framework's weights; export the model from TensorFlow with `tf.saved_model.save`"
    } else if named(&["zip", "tar", "gz", "tgz"]) || holds(0, b"PK\x03\x04") || holds(0, b"\x1f\x8b") {
        "an archive; unpack it, and name the folder that holds saved_model.pb"
    } else if named(&["index"]) || extension.starts_with("data-") {
        "part of a checkpoint, which has weights but no graph; name the SavedModel's folder or the .meta file"
    } else {
        return None;
    })
}
