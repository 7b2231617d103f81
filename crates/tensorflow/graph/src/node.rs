use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use tensorkiln_error::{Result, ensure, internal, unsupported};

use crate::op_def::{flat_types, ranges, total_count};
use crate::{ArgDef, Attr, Attrs, DataType, FromAttr, FuncRef, OpDef};

/// A node's position in its [`crate::Body`].
pub type NodeId = usize;

/// One output of a node. `index` counts tensors, whichever named argument they belong to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Port {
    pub node: NodeId,
    pub index: usize,
}

impl Port {
    pub fn new(node: NodeId, index: usize) -> Self {
        Self { node, index }
    }
}

/// One op in a graph or a function.
///
/// A node that names a function as its op is loaded as a `PartitionedCall` or `StatefulPartitionedCall` of it. A
/// node with an unknown op or bad attrs loads too, and fails [`Self::validate`], which is for those that must run.
#[derive(Clone, Debug)]
pub struct Node {
    pub name: String,
    pub op: String,
    pub device: String,
    pub inputs: Vec<Port>,
    pub control_inputs: Vec<NodeId>,
    /// With the op's defaults filled in.
    pub attrs: Attrs,
    /// For a node that fails [`Self::validate`], just enough for the edges that leave it.
    pub output_count: usize,
    def: Option<Arc<OpDef>>,
}

impl Node {
    /// A node of one of TensorFlow's ops, with no device and no control inputs.
    pub fn new(name: impl Into<String>, op: &str, inputs: Vec<Port>, attrs: Attrs) -> Self {
        Self { inputs, ..Self::with_def(name.into(), op.to_owned(), OpDef::lookup(op), attrs) }
    }

    pub(crate) fn with_def(name: String, op: String, def: Option<Arc<OpDef>>, mut attrs: Attrs) -> Self {
        let output_count = def.as_ref().map_or(0, |def| {
            def.fill_defaults(&mut attrs);
            total_count(&def.outputs, &attrs).unwrap_or(0)
        });
        let (inputs, control_inputs) = (Vec::new(), Vec::new());
        Self { name, op, device: String::new(), inputs, control_inputs, attrs, output_count, def }
    }

    pub fn def(&self) -> Result<&OpDef> {
        self.def.as_deref().ok_or_else(|| unsupported!("op {} is not one of TensorFlow's own", self.op))
    }

    /// TensorFlow's mark, by which it decides what a function must run. An unknown op counts as stateful. For what the
    /// op really does, see [`Self::effect`].
    pub fn is_stateful(&self) -> bool {
        self.def.as_ref().is_none_or(|def| def.is_stateful)
    }

    /// The functions in the attrs that its op declares.
    pub fn named_functions(&self) -> impl Iterator<Item = &FuncRef> {
        let declared = self.attrs.iter().filter(|(name, _)| !name.starts_with('_'));
        let items = declared.flat_map(|(_, attr)| match attr {
            Attr::List(items) => items,
            _ => std::slice::from_ref(attr),
        });
        items.filter_map(|item| if let Attr::Func(function) = item { Some(&**function) } else { None })
    }

    pub fn is_placeholder(&self) -> bool {
        matches!(self.op.as_str(), "Placeholder" | "PlaceholderV2" | "PlaceholderWithDefault")
    }

    /// An attr as a Rust type: `node.attr::<i64>("axis")`, `node.attr::<Vec<DType>>("Tout")`.
    pub fn attr<'a, T: FromAttr<'a>>(&'a self, name: &str) -> Result<T> {
        self.attrs.get(name)
    }

    /// The positions in [`Self::inputs`] of the named argument.
    pub fn input_range(&self, arg: &str) -> Result<Range<usize>> {
        self.range(&self.def()?.inputs, arg)?.ok_or_else(|| internal!("{} has no input `{arg}`", self.op))
    }

    /// The output indices of the named argument.
    pub fn output_range(&self, arg: &str) -> Result<Range<usize>> {
        self.range(&self.def()?.outputs, arg)?.ok_or_else(|| internal!("{} has no output `{arg}`", self.op))
    }

    fn range(&self, args: &[ArgDef], name: &str) -> Result<Option<Range<usize>>> {
        for entry in ranges(args, &self.attrs) {
            let (arg, range) = entry?;
            if arg.name == name {
                return Ok(Some(range));
            }
        }
        Ok(None)
    }

    /// The argument that an input position belongs to.
    pub fn input_arg(&self, position: usize) -> Option<&ArgDef> {
        self.arg_at(&self.def.as_ref()?.inputs, position)
    }

    /// The argument that an output index belongs to.
    pub fn output_arg(&self, index: usize) -> Option<&ArgDef> {
        self.arg_at(&self.def.as_ref()?.outputs, index)
    }

    fn arg_at<'a>(&'a self, args: &'a [ArgDef], position: usize) -> Option<&'a ArgDef> {
        let mut ranges = ranges(args, &self.attrs).map_while(Result::ok);
        ranges.find(|(_, range)| range.contains(&position)).map(|(arg, _)| arg)
    }

    /// The type that the op and its attrs declare for each input.
    pub fn input_types(&self) -> Result<Vec<DataType>> {
        flat_types(&self.def()?.inputs, &self.attrs)
    }

    /// The type that the op and its attrs declare for each output.
    pub fn output_types(&self) -> Result<Vec<DataType>> {
        flat_types(&self.def()?.outputs, &self.attrs)
    }

    /// Checks the attrs and the number of inputs against the op's definition, as TensorFlow does.
    pub fn validate(&self) -> Result<()> {
        let def = self.def()?;
        for attr in &def.attrs {
            let value = self.attrs.find(&attr.name);
            attr.check(value.ok_or_else(|| tensorkiln_error::invalid!("attr `{}` is missing", attr.name))?)?;
        }
        let (expected, given) = (total_count(&def.inputs, &self.attrs)?, self.inputs.len());
        ensure!(expected == given, "{} takes {expected} inputs here, but has {given}", self.op);
        total_count(&def.outputs, &self.attrs).map(drop)
    }
}

/// As errors name a node: `dense/MatMul (MatMul)`.
impl fmt::Display for Node {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} ({})", self.name, self.op)
    }
}
