use clap::Args;
use itertools::Itertools;
use serde_json::{Value, json};
use tensorkiln::unstable::machine::BackEnd;
use tensorkiln::{Device, Result};

use crate::print::print_lines;

/// List the ops that compile for a back end
#[derive(Args)]
#[command(after_help = "Example:
  tensorkiln ops --device XLA_GPU_JIT --json")]
pub struct Ops {
    /// XLA_CPU_JIT or XLA_GPU_JIT; neither needs its hardware
    #[arg(long, default_value = BackEnd::of(Device::Cpu).name())]
    device: String,

    /// Print an object that gives, for each op, the types that each of its attrs allows
    #[arg(long)]
    json: bool,
}

impl Ops {
    pub fn execute(&self) -> Result<()> {
        let ops = BackEnd::named(&self.device)?.ops();
        if !self.json {
            return print_lines(ops.map(|(op, _)| op));
        }
        let entries = ops.map(|(op, constraints)| format!("  {}: {}", Value::from(op), json!(constraints)));
        print_lines([format!("{{\n{}\n}}", entries.format(",\n"))])
    }
}
