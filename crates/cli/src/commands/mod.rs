//! One file for each subcommand: its arguments, and an `execute` method.

mod bench;
mod inspect;
mod run;

use clap::Subcommand;
use tensorkiln::Result;

#[derive(Subcommand)]
pub enum Command {
    Run(run::Run),
    Inspect(inspect::Inspect),
    Bench(bench::Bench),
}

impl Command {
    pub fn execute(&self) -> Result<()> {
        match self {
            Self::Run(command) => command.execute(),
            Self::Inspect(command) => command.execute(),
            Self::Bench(command) => command.execute(),
        }
    }
}
