//! A model as it lies on disk: a graph, and what it takes to make it ready to run.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use itertools::Itertools;
use tensorkiln_error::{Result, bad_model, invalid};

use crate::files::OpenFile;
use crate::proto::{self, CollectionDef, MetaGraphDef, decode};
use crate::{
    Graph, Objects, SignatureDef, VariablePart, checkpoint, import, locate, read_error, state, text,
};

const INIT_SIGNATURE: &str = "__saved_model_init_op";
const TRAIN_SIGNATURE: &str = "__saved_model_train_op";

/// A SavedModel, a `.meta` file or a frozen graph, which has nothing but its graph.
pub struct MetaGraph {
    pub graph: Arc<Graph>,
    /// The contents of the graph's file. Constants and functions hold on to those of a binary one anyway.
    pub source: Bytes,
    /// The canonical path of the folder that holds the graph's file, if it came from one.
    pub folder: Option<PathBuf>,
    /// The folder that holds that file once symbolic links are followed.
    pub(crate) real_folder: Option<PathBuf>,
    /// Present if the form of the model has such a folder.
    pub(crate) assets_folder: Option<PathBuf>,
    pub tags: Vec<String>,
    /// Empty if it is not recorded.
    pub tensorflow_version: String,
    pub signatures: BTreeMap<String, SignatureDef>,
    /// Each `SignatureDef` as it is stored, that of the init op included.
    pub encoded_signatures: BTreeMap<String, Bytes>,
    /// Fed to the restore op and the init ops.
    pub assets: Vec<Asset>,
    pub saver: Option<Saver>,
    /// Where there is no saver: the prefix of a checkpoint that holds variables under their nodes' names.
    pub checkpoint_by_name: Option<PathBuf>,
    /// The variables of which that checkpoint holds several under one name.
    pub variable_parts: Vec<VariablePart>,
    /// Nodes to run once, after restoring.
    pub init_ops: Vec<String>,
    /// The Python objects that TensorFlow 2 saved, if it did.
    pub objects: Option<Arc<Objects>>,
}

/// A file whose path is the value of a tensor.
#[derive(Clone)]
pub struct Asset {
    pub tensor: String,
    pub path: PathBuf,
}

/// To restore the variables, feed `checkpoint` to `filename_tensor` and run `restore_op`.
#[derive(Clone)]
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

#[derive(Clone, Copy, PartialEq)]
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
        if contents.first() == Some(&SCHEMA_VERSION) {
            Self::SavedModel
        } else if name.ends_with(".meta") {
            Self::MetaGraph
        } else if name.starts_with("saved_model.") {
            Self::SavedModel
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
        let contents = OpenFile::new(&file)?.unless_pointer()?.contents()?;
        if let Some(advice) = locate::foreign_format(&file, &contents) {
            return Err(bad_model!("{} is {advice}", file.display()));
        }
        // The file itself may be a link into a store of blobs, so only its folder is resolved.
        let folder = Path::new(".").join(&file).with_file_name("");
        let folder = folder.canonicalize().map_err(|error| read_error(&folder, error))?;
        let format = Format::of(&file, &contents);
        let read = || {
            let contents = format.to_binary(contents.clone())?;
            match format {
                Format::SavedModel => {
                    let def = choose(decode(&contents, "the file")?, tags)?;
                    Self::from_proto(def, format, &folder, folder.join("variables").join("variables"))
                }
                Format::MetaGraph => {
                    // The prefix of a file that is named just `.meta` is its folder.
                    let stem = file.file_stem().filter(|_| file.extension().is_some()).unwrap_or_default();
                    Self::from_proto(decode(&contents, "the file")?, format, &folder, folder.join(stem))
                }
                Format::Graph => Self::bare(Graph::decode(contents)?),
            }
        };
        let model = read().map_err(|error| error.context(format_args!("cannot load {}", file.display())))?;
        let real_folder = file.canonicalize().ok().and_then(|real| Some(real.parent()?.to_owned()));
        Ok(Self { folder: Some(folder), real_folder, source: contents, ..model })
    }

    /// From a `GraphDef` in binary or text form.
    pub fn from_graph_def(contents: Bytes) -> Result<Self> {
        let graph = Graph::decode(Format::Graph.to_binary(contents.clone())?)?;
        Ok(Self { source: contents, ..Self::bare(graph)? })
    }

    fn bare(graph: Graph) -> Result<Self> {
        if graph.body.nodes().is_empty() {
            return Err(bad_model!("it has no nodes: it is empty, truncated or no TensorFlow graph"));
        }
        Ok(Self {
            graph: Arc::new(graph),
            source: Bytes::new(),
            folder: None,
            real_folder: None,
            assets_folder: None,
            tags: Vec::new(),
            tensorflow_version: String::new(),
            signatures: BTreeMap::new(),
            encoded_signatures: BTreeMap::new(),
            assets: Vec::new(),
            saver: None,
            checkpoint_by_name: None,
            variable_parts: Vec::new(),
            init_ops: Vec::new(),
            objects: None,
        })
    }

    fn from_proto(mut def: MetaGraphDef, format: Format, folder: &Path, checkpoint: PathBuf) -> Result<Self> {
        let mut graph = import::graph(&def.graph_def, &def.info.stripped_op_list)?;
        let decoded = def
            .signature_def
            .iter()
            .map(|entry| Ok((entry.key.clone(), SignatureDef::decode(&entry.value)?)));
        let mut signatures = decoded.collect::<Result<BTreeMap<_, _>>>()?;
        signatures.remove(TRAIN_SIGNATURE);
        let init_ops = init_ops(&def, format, signatures.remove(INIT_SIGNATURE))?;
        signatures.values_mut().for_each(|signature| signature.fill_types(&graph.body));
        let assets = assets(&def, folder)?;
        let assets_folder =
            (format == Format::SavedModel || !assets.is_empty()).then(|| folder.join("assets"));
        let index = checkpoint::index_path(&checkpoint);
        let saver =
            def.saver_def.take().filter(|saver| !saver.restore_op_name.is_empty()).map(|saver| Saver {
                filename_tensor: saver.filename_tensor_name,
                restore_op: saver.restore_op_name,
                save_tensor: saver.save_tensor_name,
                checkpoint: checkpoint.clone(),
            });
        let checkpoint_by_name = (saver.is_none() && index.exists()).then_some(checkpoint);
        let variable_parts = if saver.is_none() { variable_parts(&def)? } else { Vec::new() };

        let restored = state::needed_by(&graph.body, saver.iter().map(|saver| &saver.restore_op));
        // A variable without a value fails the calls that need it, but an empty table would just answer.
        let table = restored.iter().filter(|&&id| graph.body[id].is_mutable_table()).min();
        if let Some(&table) = table.filter(|_| format == Format::SavedModel && !index.exists()) {
            let (name, index) = (&graph.body[table].name, index.display());
            return Err(bad_model!(
                "table {name:?} cannot be restored, as {index} is missing; copy the whole model"
            ));
        }
        for id in state::needed_by(&graph.body, &init_ops).into_iter().chain(restored) {
            state::keep_table(graph.body.node_mut(id));
        }
        let (tags, tensorflow_version) = (def.info.tags, def.info.tensorflow_version);
        let encoded_signatures =
            def.signature_def.into_iter().map(|entry| (entry.key, entry.value)).collect();
        let model = Self {
            tags,
            tensorflow_version,
            signatures,
            encoded_signatures,
            assets,
            assets_folder,
            saver,
            checkpoint_by_name,
            variable_parts,
            init_ops,
            ..Self::bare(graph)?
        };
        Ok(Self { objects: Objects::of(&model, def.object_graph_def).map(Arc::new), ..model })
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

fn init_ops(def: &MetaGraphDef, format: Format, init_signature: Option<SignatureDef>) -> Result<Vec<String>> {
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
    match format {
        // It has no init op; the program that wrote it ran these.
        Format::MetaGraph => Ok(collection(def, "table_initializer")?.node_list.value),
        _ => Ok(Vec::new()),
    }
}

fn variable_parts(def: &MetaGraphDef) -> Result<Vec<VariablePart>> {
    let part = |encoded| {
        let variable: proto::VariableDef = decode(encoded, "a variable's entry")?;
        Ok(variable.save_slice_info.map(|info| VariablePart::new(&variable.variable_name, info)))
    };
    collection(def, "variables")?.bytes_list.value.iter().map(part).flatten_ok().collect()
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
