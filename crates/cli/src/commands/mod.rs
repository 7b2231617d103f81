//! One file for each subcommand: its arguments, and an `execute` method.

mod bench;
mod check;
mod completions;
mod devices;
mod explain;
mod inspect;
mod ops;
mod profile;
mod run;
mod serve;
mod verify;

pub use bench::parse_seconds;
use clap::Subcommand;
use tensorkiln::Result;

use crate::kernels::Recorder;

#[derive(Subcommand)]
pub enum Command {
    Run(run::Run),
    Serve(Box<serve::Serve>),
    Inspect(inspect::Inspect),
    Bench(bench::Bench),
    Profile(profile::Profile),
    Explain(explain::Explain),
    Verify(verify::Verify),
    Check(check::Check),
    Ops(ops::Ops),
    Devices(devices::Devices),
    Completions(completions::Completions),
}

impl Command {
    pub fn execute(&self) -> Result<()> {
        match self {
            Self::Run(command) => command.execute(),
            Self::Serve(command) => command.execute(),
            Self::Inspect(command) => command.execute(),
            Self::Bench(command) => command.execute(),
            Self::Profile(command) => command.execute(),
            Self::Explain(command) => command.execute(),
            Self::Verify(command) => command.execute(),
            Self::Check(command) => command.execute(),
            Self::Ops(command) => command.execute(),
            Self::Devices(command) => command.execute(),
            Self::Completions(command) => command.execute(),
        }
    }

    /// What takes the kernels' events, if the command times them.
    pub fn recorder(&self) -> Option<&Recorder> {
        match self {
            Self::Profile(command) => Some(&command.recorder),
            Self::Explain(command) => Some(&command.recorder),
            _ => None,
        }
    }
}
