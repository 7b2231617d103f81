use std::path::{Component, Path, PathBuf};

use tensorkiln_error::{Error, ErrorKind, Result, invalid};

/// The folders in which a graph may name files.
#[derive(Clone, Debug, Default)]
pub struct Files {
    pub model_dir: Option<PathBuf>,
    /// Further folders that the caller allows.
    pub allowed: Vec<PathBuf>,
}

impl Files {
    /// Checks that a path from a graph stays, lexically, in an allowed folder. A relative path that is not
    /// already inside one is taken from the model's folder.
    pub fn resolve(&self, path: &[u8]) -> Result<PathBuf> {
        let text = str::from_utf8(path).map_err(|_| invalid!("the path {path:?} is not UTF-8"))?;
        let given = Path::new(text);
        let from_model = self.model_dir.as_ref().map(|folder| folder.join(given));
        let allowed =
            |path: &PathBuf| self.model_dir.iter().chain(&self.allowed).any(|root| inside(path, root));
        std::iter::once(given.to_owned()).chain(from_model).find(allowed).ok_or_else(|| {
            invalid!(
                "the graph names the file {text:?}, which is outside the model's folder and those allowed"
            )
        })
    }

    /// The contents of a file that a graph names.
    pub fn read(&self, path: &[u8]) -> Result<Vec<u8>> {
        let path = self.resolve(path)?;
        tensorkiln_tensor::limits::admit(path.metadata().map_or(0, |file| file.len() as usize))?;
        std::fs::read(&path)
            .map_err(|error| Error::new(ErrorKind::Io, format!("cannot read {path:?}: {error}")))
    }
}

fn inside(path: &Path, root: &Path) -> bool {
    let descends = |part| matches!(part, Component::Normal(_) | Component::CurDir);
    path.strip_prefix(root).is_ok_and(|rest| rest.components().all(descends))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_stay_in_the_model_s_folder() {
        let files = Files { model_dir: Some("models/a".into()), allowed: vec![] };
        assert_eq!(files.resolve(b"models/a/assets/v").unwrap(), Path::new("models/a/assets/v"));
        assert_eq!(files.resolve(b"assets/v").unwrap(), Path::new("models/a/assets/v"));
        for outside in ["/data/v", "../b/v", "models/a/../b/v"] {
            assert!(files.resolve(outside.as_bytes()).is_err(), "{outside}");
        }
        assert!(Files::default().resolve(b"v").is_err());
    }
}
