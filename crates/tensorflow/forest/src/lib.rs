//! The ops that run a decision forest from YDF or TensorFlow Decision Forests. Internal to Tensorkiln.
//!
//! A forest is a set of files among a model's assets, in the format of Yggdrasil Decision Forests (Google, Apache
//! License 2.0). [`model`] reads them, [`builder`] lays the trees out, and [`trees`] and [`sweep`] find the leaves.
#![forbid(unsafe_code)]

mod builder;
mod examples;
mod model;
mod proto;
mod records;
mod sweep;
mod trees;

use std::sync::Arc;

use parking_lot::RwLock;
use tensorkiln_error::{Result, ensure, invalid};
use tensorkiln_host::{Call, Registry};
use tensorkiln_tensor::{ByteString, Tensor};
use tensorkiln_value::{Resource, ResourceName};

use self::examples::Examples;
use self::model::Forest;

pub fn register(ops: &mut Registry) {
    ops.add("SimpleMLCreateModelResource", |cx| {
        cx.output(Resource::new(Slot::named(cx, ResourceName::of(cx.node, false)?)?))
    });
    ops.add("SimpleMLLoadModelFromPathWithHandle", |cx| {
        for output in cx.attr::<Vec<&str>>("output_types")? {
            ensure!(output == "LEAVES", "{output:?} is no kind of output");
        }
        Slot::by_handle(cx)?.load(cx, cx.attr("file_prefix")?)
    });
    ops.add("SimpleMLInferenceOpWithHandle", |cx| predict(&*Slot::by_handle(cx)?.forest()?, cx));
    ops.add("SimpleMLInferenceLeafIndexOpWithHandle", |cx| {
        let forest = Slot::by_handle(cx)?.forest()?;
        cx.output(forest.leaves(&Examples::new(cx, &forest.widths)?, cx.budget)?)
    });
    // TensorFlow 1 passes a forest by name.
    ops.add("SimpleMLLoadModelFromPath", |cx| {
        let slot = Slot::by_identifier(cx)?;
        slot.forest().map(drop).or_else(|_| slot.load(cx, b""))
    });
    ops.add("SimpleMLInferenceOp", |cx| predict(&*Slot::by_identifier(cx)?.forest()?, cx));
}

fn predict(forest: &Forest, cx: &mut Call) -> Result<()> {
    let (declared, width) = (cx.attr::<usize>("dense_output_dim")?, forest.labels.len());
    ensure!(declared == width, "`dense_output_dim` is {declared}, but the forest has {width} outputs");
    let predictions: Tensor = forest.predict(&Examples::new(cx, &forest.widths)?, cx.budget)?;
    cx.set_all([predictions, forest.labels.clone()])
}

/// What a handle refers to. It is empty until the model's initialiser has run.
#[derive(Default)]
struct Slot(RwLock<Option<Arc<Forest>>>);

impl Slot {
    fn named(cx: &Call, name: ResourceName) -> Result<Arc<Self>> {
        cx.host.resources.get_or_create(name, || Ok(Self::default()))
    }

    fn by_handle(cx: &Call) -> Result<Arc<Self>> {
        cx.resource("model_handle", "decision forest")
    }

    fn by_identifier(cx: &Call) -> Result<Arc<Self>> {
        let name = cx.attr::<&[u8]>("model_identifier")?.into();
        Self::named(cx, ResourceName::Shared { container: b"decision_forests".into(), name })
    }

    fn load(&self, cx: &Call, prefix: &[u8]) -> Result<()> {
        let folder = cx.input("path")?.to_scalar::<ByteString>()?;
        let separator: &[u8] = if folder.is_empty() || folder.ends_with(b"/") { b"" } else { b"/" };
        let stem = [&folder, separator, prefix].concat();
        let read = |name: &str| cx.host.files.read(&[&stem, name.as_bytes()].concat(), cx.budget);
        let forest = Forest::read(&read, cx.budget).map_err(|error| {
            error.context(format_args!("cannot load the forest in {}*", String::from_utf8_lossy(&stem)))
        })?;
        *self.0.write() = Some(Arc::new(forest));
        Ok(())
    }

    fn forest(&self) -> Result<Arc<Forest>> {
        self.0.read().clone().ok_or_else(|| invalid!("the decision forest has not been loaded"))
    }
}
