//! Declares the symbol versions that a program asks for if it was linked to TensorFlow's own library.
//!
//! Such a program runs without them too, but glibc's loader then prints a warning at each start. Only LLD takes a
//! version script beside the one that rustc writes, and Cargo does not say which linker is in use, so this tries it.

use std::env::var;
use std::process::{Command, Stdio};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=versions.lds");
    if var("CARGO_CFG_TARGET_OS")? != "linux" {
        return Ok(());
    }
    // Some dependencies have C functions of their own, which are not ours to export.
    println!("cargo::rustc-link-arg-cdylib=-Wl,--exclude-libs,ALL");
    let script = format!("-Wl,--version-script={}/versions.lds", var("CARGO_MANIFEST_DIR")?);
    let mut link_nothing = Command::new(var("RUSTC")?);
    link_nothing
        .args(["-", "--crate-type=cdylib", "--target", &var("TARGET")?, "--out-dir", &var("OUT_DIR")?])
        .args(var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")))
        .args(var("CARGO_ENCODED_RUSTFLAGS")?.split_terminator('\x1f'))
        .arg(format!("-Clink-arg={script}"));
    if link_nothing.stdin(Stdio::null()).output()?.status.success() {
        println!("cargo::rustc-link-arg-cdylib={script}");
    }
    Ok(())
}
