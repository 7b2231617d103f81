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

/// Such as `1.5 kB`.
pub fn byte_count(bytes: usize) -> String {
    scaled(bytes, "B")
}

/// An amount of some unit, with the prefix that suits it.
pub fn scaled(amount: usize, unit: &str) -> String {
    let prefixes = [(1e9, "G"), (1e6, "M"), (1e3, "k")];
    match prefixes.into_iter().find(|&(scale, _)| amount as f64 >= scale) {
        Some((scale, prefix)) => format!("{:.1} {prefix}{unit}", amount as f64 / scale),
        None => format!("{amount} {unit}"),
    }
}

/// Such as `1 node` or `2 nodes`.
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
