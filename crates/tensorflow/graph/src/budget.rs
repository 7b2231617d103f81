//! Limits on a whole graph. A few bytes can stand for a long list of tensors, or for many copies of a function.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use tensorkiln_error::{Error, ErrorKind, Result};

/// In a graph and the functions read so far; and in a call, once functions are inlined.
const MAX_NODES: usize = 1 << 22;

/// The inputs and outputs of those nodes.
const MAX_TENSORS: usize = 1 << 24;

/// How large a graph has become.
#[derive(Clone, Copy, Default)]
pub struct Size {
    nodes: usize,
    tensors: usize,
}

impl Size {
    /// Call this before allocating, or else for no more than one node.
    pub fn grow(&mut self, nodes: usize, tensors: usize) -> Result<()> {
        *self = Self { nodes: self.nodes + nodes, tensors: self.tensors + tensors };
        let excess = match *self {
            Self { nodes, .. } if nodes > MAX_NODES => format!("{MAX_NODES} nodes"),
            Self { tensors, .. } if tensors > MAX_TENSORS => {
                format!("{MAX_TENSORS} inputs and outputs of nodes")
            }
            _ => return Ok(()),
        };
        Err(Error::new(
            ErrorKind::ResourceExhausted,
            format!("with its functions the graph has more than {excess}"),
        ))
    }
}

/// The size of the bodies that have been read.
#[derive(Default)]
pub(crate) struct Budget {
    nodes: AtomicUsize,
    tensors: AtomicUsize,
}

impl Budget {
    /// Reads one more. One that fails is dropped, and does not count.
    pub fn spend<T>(&self, read: impl FnOnce(&mut Size) -> Result<T>) -> Result<T> {
        let before = Size { nodes: self.nodes.load(Relaxed), tensors: self.tensors.load(Relaxed) };
        let mut after = before;
        let body = read(&mut after)?;
        self.nodes.fetch_add(after.nodes - before.nodes, Relaxed);
        self.tensors.fetch_add(after.tensors - before.tensors, Relaxed);
        Ok(body)
    }
}
