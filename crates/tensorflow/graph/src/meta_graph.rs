//! A model as it lies on disk: a graph, and what it takes to make it ready to run.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use itertools::Itertools;
use tensorkiln_error::{Result, bad_model, invalid};

use crate::proto::{self, CollectionDef, MetaGraphDef, decode};
use crate::{Graph, SignatureDef, checkpoint, files, import, locate, read_error, text};

const INIT_SIGNATURE: &str = "__saved_model_init_op";
const TRAIN_SIGNATURE: &str = "__saved_model_train_op";

/// A SavedModel, a `.meta` file or a frozen graph, which has nothing but its graph.
pub struct MetaGraph {
    pub graph: Arc<Graph>,
    /// The canonical path of the folder that holds the graph's file, if it came from one.
    pub folder: Option<PathBuf>,
    pub tags: Vec<String>,
    /// Empty if it is not recorded.
    pub tensorflow_version: String,
    pub signatures: BTreeMap<String, SignatureDef>,
    /// Each `SignatureDef` as it is stored, that of the init op included.
    pub encoded_signatures: BTreeMap<String, Bytes>,
    /// Fed to the restore op and the init ops.
    pub assets: Vec<Asset>,
    pub saver: Option<Saver>,
    /// Nodes to run once, after restoring.
    pub init_ops: Vec<String>,
}

/// A file whose path is the value of a tensor.
pub struct Asset {
    pub tensor: String,
    pub path: PathBuf,
}

/// To restore the variables, feed `checkpoint` to `filename_tensor` and run `restore_op`.
pub struct Saver {
    pub filename_tensor: String,
    pub restore_op: String,
    /// Fetching it would save them.
    pub save_tensor: String,
    /// The prefix of the checkpoint's files.
    pub checkpoint: PathBuf,
}

impl Saver {
    pub fn index_file(&self) -> PathBuf {
        checkpoint::index_path(&self.checkpoint)
    }
}

#[derive(Clone, Copy)]
enum Format {
    SavedModel,
    MetaGraph,
    Graph,
}

impl Format {
    fn of(path: &Path, contents: &[u8]) -> Self {
        /// The tag of `saved_model_schema_version`, which no `GraphDef` starts with.
        const SCHEMA_VERSION: u8 = 0x08;
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        if name.starts_with("saved_model.") || contents.first() == Some(&SCHEMA_VERSION) {
            Self::SavedModel
        } else if name.ends_with(".meta") {
            Self::MetaGraph
        } else {
            Self::Graph
        }
    }

    fn message(self) -> &'static str {
        match self {
            Self::SavedModel => "SavedModel",
            Self::MetaGraph => "MetaGraphDef",
            Self::Graph => "GraphDef",
        }
    }

    fn to_binary(self, contents: Bytes) -> Result<Bytes> {
        match text::is_text(&contents) {
            true => text::text_to_binary(&contents, text::message_type(self.message())),
            false => Ok(contents),
        }
    }
}

impl MetaGraph {
    /// Loads any form of model, binary or text. Without `tags`, a SavedModel's only graph is taken, or else the one
    /// tagged `serve`.
    pub fn load(path: &Path, tags: Option<&[String]>) -> Result<Self> {
        let file = locate::graph_file(path)?;
        let contents = files::shared_bytes(files::map(&file)?);
        if let Some(advice) = locate::foreign_format(&file, &contents) {
            return Err(bad_model!("{} is {advice}", file.display()));
        }
        // The file itself may be a link into a store of blobs, so only its folder is resolved.
        let folder = Path::new(".").join(&file).with_file_name("");
        let folder = folder.canonicalize().map_err(|error| read_error(&folder, error))?;
        let format = Format::of(&file, &contents);
        let read = || {
            let contents = format.to_binary(contents)?;
            match format {
                Format::SavedModel => {
                    let def = choose(decode(&contents, "the file")?, tags)?;
                    Self::from_proto(def, &folder, folder.join("variables").join("variables"))
                }
                Format::MetaGraph => {
                    let checkpoint = folder.join(file.file_stem().unwrap_or_default());
                    Self::from_proto(decode(&contents, "the file")?, &folder, checkpoint)
                }
                Format::Graph => Self::bare(Graph::decode(contents)?),
            }
        };
        let model = read().map_err(|error| error.context(format_args!("cannot load {}", file.display())))?;
        Ok(Self { folder: Some(folder), ..model })
    }

    /// From a `GraphDef` in binary or text form.
    pub fn from_graph_def(contents: Bytes) -> Result<Self> {
        Self::bare(Graph::decode(Format::Graph.to_binary(contents)?)?)
    }

    fn bare(graph: Graph) -> Result<Self> {
        if graph.body.nodes().is_empty() {
            return Err(bad_model!("it has no nodes: it is empty, truncated or no TensorFlow graph"));
        }
        Ok(Self {
            graph: Arc::new(graph),
            folder: None,
            tags: Vec::new(),
            tensorflow_version: String::new(),
            signatures: BTreeMap::new(),
            encoded_signatures: BTreeMap::new(),
            assets: Vec::new(),
            saver: None,
            init_ops: Vec::new(),
        })
    }

    fn from_proto(def: MetaGraphDef, folder: &Path, checkpoint: PathBuf) -> Result<Self> {
        let bare = Self::bare(import::graph(&def.graph_def, &def.info.stripped_op_list)?)?;
        let decoded = def
            .signature_def
            .iter()
            .map(|entry| Ok((entry.key.clone(), SignatureDef::decode(&entry.value)?)));
        let mut signatures = decoded.collect::<Result<BTreeMap<_, _>>>()?;
        signatures.remove(TRAIN_SIGNATURE);
        let init_ops = init_ops(&def, signatures.remove(INIT_SIGNATURE))?;
        let assets = assets(&def, folder)?;
        let saver = def.saver_def.filter(|saver| !saver.restore_op_name.is_empty()).map(|saver| Saver {
            filename_tensor: saver.filename_tensor_name,
            restore_op: saver.restore_op_name,
            save_tensor: saver.save_tensor_name,
            checkpoint,
        });
        let (tags, tensorflow_version) = (def.info.tags, def.info.tensorflow_version);
        let encoded_signatures =
            def.signature_def.into_iter().map(|entry| (entry.key, entry.value)).collect();
        Ok(Self { tags, tensorflow_version, signatures, encoded_signatures, assets, saver, init_ops, ..bare })
    }
}

/// The graph whose set of tags equals the one asked for.
fn choose(mut model: proto::SavedModel, tags: Option<&[String]>) -> Result<MetaGraphDef> {
    if model.meta_graphs.is_empty() {
        return Err(bad_model!("it has no graph: it is empty, truncated or no SavedModel"));
    }
    let wanted = match tags {
        Some(tags) => tags.iter().map(String::as_str).collect(),
        None if model.meta_graphs.len() == 1 => return Ok(model.meta_graphs.remove(0)),
        None => BTreeSet::from(["serve"]),
    };
    let offered: Vec<BTreeSet<_>> =
        model.meta_graphs.iter().map(|def| def.info.tags.iter().map(String::as_str).collect()).collect();
    let index = offered.iter().position(|tags| *tags == wanted).ok_or_else(|| {
        invalid!("no graph has the tags {wanted:?}; the sets of tags are: {:?}", offered.iter().format(", "))
    })?;
    Ok(model.meta_graphs.swap_remove(index))
}

/// Empty if there is none of that name.
fn collection(def: &MetaGraphDef, name: &str) -> Result<CollectionDef> {
    let entry = def.collection_def.iter().find(|entry| entry.key == name);
    entry.map_or(Ok(CollectionDef::default()), |entry| decode(&entry.value, "a collection"))
}

fn init_ops(def: &MetaGraphDef, init_signature: Option<SignatureDef>) -> Result<Vec<String>> {
    if let Some(signature) = init_signature {
        return Ok(signature.outputs.into_iter().map(|output| output.tensor).collect());
    }
    for name in ["saved_model_main_op", "legacy_init_op"] {
        match collection(def, name)?.node_list.value {
            nodes if nodes.is_empty() => {}
            nodes if nodes.len() == 1 => return Ok(nodes),
            nodes => {
                return Err(bad_model!("collection {name} must hold one node, but holds {}", nodes.len()));
            }
        }
    }
    // A `.meta` file has no init op; the program that wrote it ran these.
    Ok(collection(def, "table_initializer")?.node_list.value)
}

fn assets(def: &MetaGraphDef, folder: &Path) -> Result<Vec<Asset>> {
    let mut encoded = def.asset_file_def.clone();
    if encoded.is_empty() {
        encoded
            .extend(collection(def, "saved_model_assets")?.any_list.value.into_iter().map(|any| any.value));
    }
    let asset = |encoded| {
        let def: proto::AssetFileDef = decode(encoded, "an asset's entry")?;
        if !Path::new(&def.filename).components().all(|part| matches!(part, Component::Normal(_))) {
            return Err(bad_model!("asset {:?} is outside the model's assets folder", def.filename));
        }
        Ok(Asset { tensor: def.tensor_info.name, path: folder.join("assets").join(def.filename) })
    };
    encoded.iter().map(asset).collect()
}
