//! The two ways in which lowering a step can end early.

use std::fmt;

use tensorkiln_error::Error;

/// The result of whatever may cut the cluster. What cannot returns a plain `Result`, which `?` converts.
pub type Attempt<T = ()> = Result<T, Stop>;

#[derive(Debug, PartialEq)]
pub enum Stop {
    /// The step is sound, but the cluster must be cut at it.
    Cut(Obstacle),
    /// The call fails.
    Failed(Error),
}

/// Why a step cannot join the steps before it in one cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Obstacle {
    /// It needs the value of an input that the cluster computes.
    NeedsValue,
    /// It must run outside compiled code, for the reason given.
    Host(&'static str),
}

/// Cuts the cluster at a node that cannot be compiled as it stands. The host op of the same name runs in its place.
pub fn decline(reason: &'static str) -> Stop {
    Stop::Cut(Obstacle::Host(reason))
}

/// [Declines](decline) if the condition does not hold.
pub fn decline_unless(condition: bool, reason: &'static str) -> Attempt {
    if condition { Ok(()) } else { Err(decline(reason)) }
}

impl Stop {
    /// Changes a failure's error, and leaves a cut as it is.
    pub(crate) fn map_error(self, change: impl FnOnce(Error) -> Error) -> Self {
        match self {
            Self::Cut(_) => self,
            Self::Failed(error) => Self::Failed(change(error)),
        }
    }
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl fmt::Display for Obstacle {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::NeedsValue => "its shape depends on a value that is computed from data",
            Self::Host(reason) => reason,
        })
    }
}
