use std::fmt::Display;
use std::io::{self, Write};

use tensorkiln::{Error, ErrorKind, Result};

/// Writes lines to standard output. A reader that stops early, such as `head`, is no error.
pub fn print_lines(lines: impl IntoIterator<Item: Display>) -> Result<()> {
    let mut out = io::stdout().lock();
    match lines.into_iter().try_for_each(|line| writeln!(out, "{line}")) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(Error::new(ErrorKind::Io, format!("cannot write to standard output: {error}")))
        }
        _ => Ok(()),
    }
}
