//! Tensors in the files and arguments that users have: NumPy's formats and JSON.

mod json;
mod json_writer;
mod npy;
mod npz;

use std::fs;
use std::path::Path;

use json::Json;
use tensorkiln::unstable::errors::invalid;
use tensorkiln::unstable::files::read_error;
use tensorkiln::{Result, Tensor};

/// Named tensors from a `.npz` file or a JSON object.
pub fn read_named(path: &Path) -> Result<Vec<(String, Tensor)>> {
    parse_file(path, |contents| match contents {
        _ if contents.starts_with(npz::MAGIC) => npz::read(contents),
        _ if contents.starts_with(npy::MAGIC) => {
            Err(invalid!("it holds one array with no name; use --input NAME=FILE"))
        }
        _ => Json::parse(contents)
            .map_err(|error| invalid!("it is no .npz file, and {error}"))?
            .named_tensors(),
    })
}

/// As a JSON object if the name ends in `.json`, and otherwise as a `.npz` file.
pub fn write_named(path: &Path, tensors: Vec<(&str, Tensor)>) -> Result<()> {
    match path.extension() {
        Some(extension) if extension.eq_ignore_ascii_case("json") => json_writer::write_json(path, tensors),
        _ => npz::write_npz(path, tensors),
    }
}

/// The VALUE of `--input NAME=VALUE`. `@FILE` gives one string, in a tensor of the given rank.
pub fn read_argument(value: &str, rank: usize) -> Result<Tensor> {
    if let Some(path) = value.strip_prefix('@') {
        return parse_file(path.as_ref(), |contents| Tensor::from_strings(&vec![1; rank], [contents]));
    }
    let path = Path::new(value);
    match Json::parse(value.as_bytes()) {
        Ok(literal) => literal.tensor(),
        Err(_) if path.exists() || [".npy", ".json"].iter().any(|suffix| value.ends_with(suffix)) => {
            read_one(path)
        }
        Err(error) => Err(invalid!(
            "there is no such file, and {error}; a string needs double quotes, as in '\"text\"'"
        )),
    }
}

fn read_one(path: &Path) -> Result<Tensor> {
    parse_file(path, |contents| match contents {
        _ if contents.starts_with(npy::MAGIC) => npy::read(contents),
        _ if contents.starts_with(npz::MAGIC) => Err(invalid!("it holds named arrays; use --inputs FILE")),
        _ => Json::parse(contents)
            .map_err(|error| {
                invalid!(
                    "it is no .npy file, and {error}; to pass its bytes as a string, put @ before its name"
                )
            })?
            .tensor(),
    })
}

fn parse_file<T>(path: &Path, parse: impl FnOnce(&[u8]) -> Result<T>) -> Result<T> {
    let contents = fs::read(path).map_err(|error| read_error(path, error))?;
    parse(&contents).map_err(|error| error.context(format_args!("cannot read {}", path.display())))
}
