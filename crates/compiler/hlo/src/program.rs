use tensorkiln_tensor::Shape;

use crate::Computation;

/// A computation, and which of its results may reuse which arguments.
#[derive(Clone, Debug)]
pub struct Program {
    pub computation: Computation,
    /// No result and no argument is named twice.
    pub aliases: Vec<Alias>,
}

/// A result that takes over the memory of an argument of the same shape.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Alias {
    pub result: usize,
    pub argument: usize,
}

impl Program {
    /// For each result, the argument that it reuses, if any.
    pub fn reused_arguments(&self) -> Vec<Option<usize>> {
        let mut reused = vec![None; self.computation.results().len()];
        self.aliases.iter().for_each(|alias| reused[alias.result] = Some(alias.argument));
        reused
    }

    /// The shapes of the results that need memory of their own, in order.
    pub fn outputs(&self) -> Vec<Shape> {
        let results = std::iter::zip(self.computation.results(), self.reused_arguments());
        results
            .filter(|(_, reused)| reused.is_none())
            .map(|(&it, _)| self.computation.shape(it).clone())
            .collect()
    }
}

/// A program that leaves its arguments alone.
impl From<Computation> for Program {
    fn from(computation: Computation) -> Self {
        Self { computation, aliases: Vec::new() }
    }
}
