use std::cmp::Reverse;

use clap::Args;
use itertools::Itertools;
use tensorkiln::Result;
use tensorkiln::unstable::arrays::TensorSpecExt;
use tensorkiln::unstable::stored::{Census, Interface, StoredModel, Variables};

use crate::arguments::ModelPath;
use crate::print::{byte_count, print_lines};

/// Show a model's signatures, ops and weights, without running it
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
        lines.extend(interfaces(&model));
        let census = model.census()?;
        lines.push(ops_line(&census));
        lines.extend(model.variables()?.map(variables_line));
        lines.push(format!("constants: {}", byte_count(census.constant_bytes)));
        print_lines(lines)
    }
}

fn interfaces(model: &StoredModel) -> Vec<String> {
    let mut all = model.signatures().map(|(name, it)| (format!("signature {name}"), it)).collect_vec();
    if all.is_empty() {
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
