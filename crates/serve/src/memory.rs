//! How the server divides the memory that it may use.

use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};
use tensorkiln::unstable::calls::Scope;
use tensorkiln::{Error, ErrorKind, Limits, Result};

use crate::Flags;

/// In bytes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Budget {
    /// For the inputs and the answers of all requests.
    pub in_flight: usize,
    pub one_call: usize,
    pub all_calls: Option<usize>,
}

impl Budget {
    pub fn from_flags(flags: &Flags) -> Result<Self> {
        let unknown =
            |error| Error::new(ErrorKind::Io, format!("cannot tell how much memory there is: {error}"));
        Ok(Self::within(usable_bytes().map_err(unknown)?, flags))
    }

    /// The bound on a set of calls together.
    pub fn scope_of_all_calls(&self) -> Scope {
        Scope::new(&self.all_calls.into_iter().fold(Limits::new(), Limits::max_memory))
    }

    fn within(memory: usize, flags: &Flags) -> Self {
        let in_flight = flags.max_in_flight_bytes.unwrap_or((memory / 8).min(2 << 30));
        Self {
            // The largest request fits by itself, with room for its framing.
            in_flight: in_flight.max(flags.max_request_bytes.saturating_mul(2)),
            one_call: flags.max_call_memory_bytes.unwrap_or(memory / 2),
            // More than one call may have, so that a greedy one leaves the others room.
            all_calls: flags.max_call_memory_bytes.is_none().then_some(memory / 4 * 3),
        }
    }
}

/// The machine's memory, or this process's cgroup's if that is less.
fn usable_bytes() -> Result<usize, sysinfo::Error> {
    let (mut system, process) = (System::new()?, sysinfo::get_current_pid()?);
    system.refresh_memory();
    system.refresh_processes_specifics(
        ProcessesToUpdate::Some(&[process]),
        false,
        ProcessRefreshKind::nothing(),
    );
    let cgroup = system.process(process).and_then(sysinfo::Process::cgroup_limits);
    let bytes = cgroup.map_or(u64::MAX, |cgroup| cgroup.total_memory).min(system.total_memory());
    // Zero stands for unknown, as where /proc is not mounted.
    Ok(usize::try_from(bytes).ok().filter(|&bytes| bytes > 0).unwrap_or(usize::MAX))
}

#[cfg(test)]
mod tests {
    use clap::{Args, Command, FromArgMatches};

    use super::*;

    fn budget(memory: usize, flags: &[&str]) -> Budget {
        let matches = Flags::augment_args(Command::new("serve").no_binary_name(true)).get_matches_from(flags);
        Budget::within(memory, &Flags::from_arg_matches(&matches).unwrap())
    }

    #[test]
    fn defaults_follow_the_memory_and_flags_replace_them() {
        assert_eq!(
            budget(4 << 30, &[]),
            Budget { in_flight: 512 << 20, one_call: 2 << 30, all_calls: Some(3 << 30) }
        );
        assert_eq!([1 << 30, 64 << 30].map(|memory| budget(memory, &[]).in_flight), [256 << 20, 2 << 30]);
        let flags = ["--max_in_flight_bytes=900", "--max_request_bytes=10", "--max_call_memory_bytes=70"];
        assert_eq!(budget(8, &flags), Budget { in_flight: 900, one_call: 70, all_calls: None });
    }
}
