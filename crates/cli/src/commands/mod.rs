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
pub use serve::tolerate_unknown_flags;
use tensorkiln::{Options, Result};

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
    /// `options` gives those that each model starts from.
    pub fn execute(&self, options: impl Fn() -> Options + Send + 'static) -> Result<()> {
        match self {
            Self::Run(command) => command.execute(options()),
            Self::Serve(command) => command.execute(options),
            Self::Inspect(command) => command.execute(),
            Self::Bench(command) => command.execute(options()),
            Self::Profile(command) => command.execute(options()),
            Self::Explain(command) => command.execute(options()),
            Self::Verify(command) => command.execute(options()),
            Self::Check(command) => command.execute(),
            Self::Ops(command) => command.execute(),
            Self::Devices(command) => command.execute(),
            Self::Completions(command) => command.execute(),
        }
    }
}
