//! One version of a model, in memory.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use bytes::Bytes;
use tensorkiln::unstable::calls::Scope;
use tensorkiln::unstable::errors::bad_model;
use tensorkiln::unstable::stored::StoredModel;
use tensorkiln::{Limits, Options, Result};

use super::{Signature, folder};
use crate::Flags;
use crate::call::DEFAULT_SIGNATURE;
use crate::config::Batching;
use crate::proto::ModelSpec;

/// An init op that never ends must not keep later versions from loading.
const SETUP_LIMIT: Duration = Duration::from_secs(600);

pub struct Version {
    pub name: String,
    pub number: i64,
    pub path: PathBuf,
    pub signatures: Vec<Signature>,
    pub encoded_signatures: BTreeMap<String, Bytes>,
}

impl Version {
    /// `stored` is the graph in the folder at `path`.
    pub(super) fn load(
        name: &str,
        number: i64,
        path: &Path,
        stored: StoredModel,
        options: Options,
        batching: Option<Batching>,
        flags: &Flags,
    ) -> Result<Self> {
        // It may load all the same, but it is not ready to replace another version.
        if let Some(file) = stored.missing_file() {
            return Err(bad_model!("{} is missing", file.display()));
        }
        let encoded_signatures = stored.encoded_signatures().clone();
        let options =
            options.preload(true).threads(flags.threads_per_call()).device(flags.device).tf32(flags.tf32);
        let options = flags.allowed_folders.iter().fold(options, Options::allow_folder);
        let setup = Scope::new(&Limits::new().timeout(SETUP_LIMIT));
        let model = setup.clone().load(stored, &options)?;
        let signatures: Vec<_> = model
            .signatures()
            .iter()
            .map(|it| Signature::new(it, batching.as_ref(), setup.clone()))
            .collect();
        check_callable(&signatures)?;
        Ok(Self { name: name.into(), number, path: path.into(), signatures, encoded_signatures })
    }

    pub fn model_spec(&self) -> ModelSpec {
        ModelSpec { name: self.name.clone(), version: Some(self.number), ..ModelSpec::default() }
    }
}

pub(super) fn read_graph(path: &Path, flags: &Flags) -> Result<StoredModel> {
    if !folder::has_graph(path) {
        return Err(bad_model!("{} holds no saved_model.pb", path.display()));
    }
    StoredModel::read(path, flags.tags().as_deref())
}

/// The default signature must be able to run, or if there is none, then some other one.
fn check_callable(signatures: &[Signature]) -> Result<()> {
    let rank = |signature: &&Signature| (signature.name() == DEFAULT_SIGNATURE, signature.fault.is_none());
    let main = signatures.iter().max_by_key(rank).ok_or_else(|| bad_model!("the model has no signatures"))?;
    main.fault.clone().map_or(Ok(()), |error| Err(error.note("signature", main.name())))
}
