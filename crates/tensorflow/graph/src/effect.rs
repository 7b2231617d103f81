use crate::Node;

/// What an op does beyond computing its outputs from its inputs, from the least to the most.
///
/// TensorFlow's own mark, [`Node::is_stateful`], cannot tell: it is set on ops that only read, and missing from those
/// that write through a reference. So this is a column of the table of ops.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Effect {
    Pure,
    /// It finds or reads a variable, a table or a file. Running it twice in a row changes nothing.
    Reads,
    /// It must run exactly as often as the graph says, but leaves nothing to later calls. It may assert, print or use
    /// a tensor array. A loop, a branch or a call also has the effects of its functions.
    Local,
    /// It draws random numbers from a generator that no other node sees.
    Draws,
    /// It changes a variable, a table, a channel or a file.
    Writes,
}

impl Effect {
    /// From its name in the table of ops.
    pub(crate) fn parse(name: &str) -> Option<Self> {
        Some(match name {
            "pure" => Self::Pure,
            "reads" => Self::Reads,
            "local" => Self::Local,
            "draws" => Self::Draws,
            "writes" => Self::Writes,
            _ => return None,
        })
    }
}

impl Node {
    /// An unknown op may do anything.
    pub fn effect(&self) -> Effect {
        self.def().map_or(Effect::Writes, |def| def.effect)
    }
}
