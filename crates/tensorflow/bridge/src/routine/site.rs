//! Where steps are placed, and what follows from that: the value of `DeviceIndex`.

use tensorkiln_device::DeviceName;
use tensorkiln_error::{ErrorKind, Result};
use tensorkiln_graph::{Attrs, FuncRef, Node};
use tensorkiln_tensor::{DType, Tensor};

use super::NodeRef;

/// The surroundings of a node, which a function inherits from its caller.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Site {
    pub device: DeviceName,
    /// Whether a node's own `device` counts.
    pub follows_graph: bool,
    /// Whether the node must be compiled, by the user's choice or by that of a function around it.
    pub must_compile: bool,
    /// Whether a function around it has `jit_compile=True`, so that TensorFlow would run it with XLA.
    pub is_jit_compiled: bool,
}

impl Default for Site {
    fn default() -> Self {
        Self { device: DeviceName::cpu(), follows_graph: false, must_compile: false, is_jit_compiled: false }
    }
}

impl Site {
    /// The site of a node here, if that is another.
    pub(super) fn of(&self, node: &Node) -> Result<Option<Self>> {
        let named = if self.follows_graph { DeviceName::parse(&node.device) } else { Ok(None) };
        let site = named
            .map_err(|error| error.with_kind(ErrorKind::BadModel))?
            .map(|device| Self { device, ..*self });
        Ok(site.as_ref().unwrap_or(self).under(&node.attrs).or(site))
    }

    /// The site inside a function or a call with these attrs, if that is another.
    pub(super) fn under(&self, attrs: &Attrs) -> Option<Self> {
        let is_jit_compiled = attrs.optional("_XlaMustCompile") == Ok(Some(true));
        is_jit_compiled.then(|| Self { must_compile: true, is_jit_compiled, ..self.clone() })
    }

    /// What a `DeviceIndex` node gives here.
    pub(super) fn device_index(&self, node: &Node) -> Result<usize> {
        let names: Vec<&[u8]> = node.attr("device_names")?;
        let position = names.iter().position(|&name| name == self.device.kind.as_bytes());
        Ok(position.filter(|_| !self.must_compile).unwrap_or(names.len()))
    }
}

/// The constant that stands for a `DeviceIndex` node.
pub(super) fn index_constant(node: &Node, index: usize) -> NodeRef {
    let attrs = Attrs::new().with("dtype", DType::I32).with("value", Tensor::scalar(index as i32));
    NodeRef::like(node, "Const", attrs)
}

/// The call that stands for a `Case` node whose index is known.
pub(super) fn call_of_branch(case: &Node, index: usize) -> Result<NodeRef> {
    let branches: Vec<&FuncRef> = case.attr("branches")?;
    let attrs = Attrs::new()
        .with("f", branches[index.min(branches.len() - 1)].clone())
        .with("Tin", case.input_types()?.split_off(1))
        .with("Tout", case.output_types()?);
    Ok(NodeRef::like(case, "StatefulPartitionedCall", attrs))
}
