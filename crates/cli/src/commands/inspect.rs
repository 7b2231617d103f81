use std::cmp::Reverse;

use clap::Args;
use itertools::Itertools;
use tensorkiln::Result;
use tensorkiln::unstable::arrays::TensorSpecExt;
use tensorkiln::unstable::stored::{Census, Interface, StoredModel, Variables};

use crate::arguments::ModelPath;
use crate::print::{byte_count, print_lines};

/// Show a model's signatures, functions, ops and weights, without running it
#[derive(Args)]
#[command(after_help = "Example:
  tensorkiln inspect examples/digits/model")]
pub struct Inspect {
    #[command(flatten)]
    model: ModelPath,
}

impl Inspect {
    pub fn execute(&self) -> Result<()> {
        let model = self.model.read()?;
        let mut lines = Vec::new();
        lines.extend(model.tensorflow_version().map(|version| format!("written by: TensorFlow {version}")));
        if !model.tags().is_empty() {
            lines.push(format!("tags: {}", model.tags().join(", ")));
        }
        let functions = functions(&model)?;
        lines.extend(interfaces(&model, !functions.is_empty()));
        lines.extend(functions);
        let census = model.census()?;
        lines.push(ops_line(&census));
        lines.extend(model.variables()?.map(variables_line));
        lines.push(format!("constants: {}", byte_count(census.constant_bytes)));
        print_lines(lines)
    }
}

fn interfaces(model: &StoredModel, has_functions: bool) -> Vec<String> {
    let mut all = model.signatures().map(|(name, it)| (format!("signature {name}"), it)).collect_vec();
    if all.is_empty() && !has_functions {
        all.push((
            "no signatures; the placeholders and likely outputs are:".to_owned(),
            model.likely_interface(),
        ));
    }
    let mut lines = Vec::new();
    for (heading, Interface { inputs, outputs }) in all {
        lines.push(heading);
        for input in inputs {
            lines.push(format!("  input  {input}{}", if input.has_default() { " (optional)" } else { "" }));
        }
        lines.extend(outputs.iter().map(|output| format!("  output {output}")));
    }
    lines
}

fn functions(model: &StoredModel) -> Result<Vec<String>> {
    /// Keras 2 saves a function for each layer, so only the nearest are shown with their traces.
    const SHOWN: usize = 20;
    let (names, mut lines) = (model.function_names()?, Vec::new());
    let (nearest, others) = names.split_at(names.len().min(SHOWN));
    for name in nearest {
        lines.push(format!("function {name}"));
        lines.extend(model.traces(name)?.iter().map(|trace| format!("  {trace}")));
    }
    lines.extend((!others.is_empty()).then(|| format!("more functions: {}", others.join(", "))));
    Ok(lines)
}

fn ops_line(Census { ops, .. }: &Census) -> String {
    let by_count = ops.iter().sorted_by_key(|&(_, count)| Reverse(count));
    let counts = by_count.map(|(op, count)| format!("\n  {count:>6} {op}")).join("");
    format!("ops: {} nodes of {} kinds{counts}", ops.values().sum::<usize>(), ops.len())
}

fn variables_line(variables: Variables) -> String {
    match variables {
        Variables::Missing(index) => format!("variables: {} is missing", index.display()),
        Variables::Stored { tensors, elements, bytes } => {
            format!("variables: {}, {elements} elements in {tensors} tensors", byte_count(bytes))
        }
    }
}
