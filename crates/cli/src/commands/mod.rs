//! One file for each subcommand: its arguments, and an `execute` method.

mod bench;
mod inspect;
mod profile;
mod run;

use clap::Subcommand;
use tensorkiln::Result;

#[derive(Subcommand)]
pub enum Command {
    Run(run::Run),
    Inspect(inspect::Inspect),
    Bench(bench::Bench),
    Profile(profile::Profile),
}

impl Command {
    pub fn execute(&self) -> Result<()> {
        match self {
            Self::Run(command) => command.execute(),
            Self::Inspect(command) => command.execute(),
            Self::Bench(command) => command.execute(),
            Self::Profile(command) => command.execute(),
        }
    }
}
