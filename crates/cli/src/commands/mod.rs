//! One file for each subcommand: its arguments, and an `execute` method.

mod bench;
mod check;
mod devices;
mod inspect;
mod ops;
mod profile;
mod run;

pub use bench::parse_seconds;
use clap::Subcommand;
use tensorkiln::Result;

#[derive(Subcommand)]
pub enum Command {
    Run(run::Run),
    Inspect(inspect::Inspect),
    Bench(bench::Bench),
    Profile(profile::Profile),
    Check(check::Check),
    Ops(ops::Ops),
    Devices(devices::Devices),
}

impl Command {
    pub fn execute(&self) -> Result<()> {
        match self {
            Self::Run(command) => command.execute(),
            Self::Inspect(command) => command.execute(),
            Self::Bench(command) => command.execute(),
            Self::Profile(command) => command.execute(),
            Self::Check(command) => command.execute(),
            Self::Ops(command) => command.execute(),
            Self::Devices(command) => command.execute(),
        }
    }
}
