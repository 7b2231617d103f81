use clap::Args;
use itertools::Itertools;
use tensorkiln::Result;
use tensorkiln::unstable::errors::{unsupported, with_advice};
use tensorkiln::unstable::machine::BackEnd;
use tensorkiln::unstable::stored::{Asked, StoredModel, Verdict};

use crate::arguments::ModelPath;
use crate::print::print_lines;

/// Tell what of a model compiles, what runs on the host and what is missing, without running it
#[derive(Args)]
#[command(after_help = "Example:
  tensorkiln check examples/digits/model --device cuda")]
pub struct Check {
    #[command(flatten)]
    model: ModelPath,

    /// cpu, interpreter or cuda, or XLA_CPU_JIT or XLA_GPU_JIT; none needs its hardware
    #[arg(long, default_value = "cpu")]
    device: String,

    /// Check only this signature [default: all]
    #[arg(long, value_name = "KEY", conflicts_with = "fetches")]
    signature: Option<String>,

    /// Check only this function [default, with no signatures: all]
    #[arg(long, value_name = "PATH", conflicts_with_all = ["signature", "fetches"])]
    function: Option<String>,

    /// Check only what this tensor needs [default, with neither signatures nor functions: the nodes that no other uses]
    #[arg(long = "fetch", value_name = "TENSOR")]
    fetches: Vec<String>,
}

impl Check {
    pub fn execute(&self) -> Result<()> {
        let back_end = self.device.parse().map(BackEnd::of).or_else(|_| BackEnd::named(&self.device))?;
        let asked = match (&self.signature, &self.function, &self.fetches[..]) {
            (Some(name), ..) => Asked::Signature(name),
            (None, Some(path), _) => Asked::Function(path),
            (None, None, []) => Asked::Everything,
            (None, None, fetches) => Asked::Fetches(fetches),
        };
        let model = self.model.read()?;
        let mut support = model.support(back_end, asked)?;

        let mut lines = Vec::new();
        for (verdict, heading) in
            [(Verdict::Compiled, "compiled"), (Verdict::OnHost, "on the host"), (Verdict::Missing, "missing")]
        {
            let ops = support.findings.entry(verdict).or_default();
            lines.push(format!("{heading}: {} nodes", ops.values().map(|nodes| nodes.len()).sum::<usize>()));
            for (op, nodes) in ops {
                let example = nodes.first().filter(|_| verdict != Verdict::Compiled);
                let example = example.map(|name| format!(", such as {name}")).unwrap_or_default();
                lines.push(format!("  {:>6} {op}{example}", nodes.len()));
            }
        }
        if back_end.has_own_memory() {
            lines.push(format!("transfers: {}", support.transfers.len()));
            lines.extend(support.transfers.iter().map(|transfer| format!("  {transfer}")));
        }
        if matches!(asked, Asked::Everything) && model.signatures().next().is_some() {
            lines.extend(lacking_functions(&model, back_end));
        }
        print_lines(lines)?;
        match &support.findings[&Verdict::Missing] {
            missing if missing.is_empty() => Ok(()),
            missing => {
                let error =
                    unsupported!("the model needs what is not supported: {}", missing.keys().format(", "));
                // An op that exists, but not for this node, has the reason after its name.
                Err(with_advice(error, missing.keys().map(String::as_str).filter(|op| !op.contains(' '))))
            }
        }
    }
}

/// A line for each function of the saved module itself that cannot run. The signatures do not need those, so they fail
/// no check.
fn lacking_functions(model: &StoredModel, back_end: BackEnd) -> Vec<String> {
    let line = |path: String| {
        let lack = match model.support(back_end, Asked::Function(&path)) {
            Ok(support) => {
                format!("it needs {}", support.findings.get(&Verdict::Missing)?.keys().format(", "))
            }
            Err(error) => error.message().to_owned(),
        };
        Some(format!("function {path} cannot run: {lack}"))
    };
    model.function_names().into_iter().flatten().filter(|path| !path.contains('.')).filter_map(line).collect()
}
