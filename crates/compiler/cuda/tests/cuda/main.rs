//! These run on the emulator in `../emulator`, or with `TENSORKILN_TEST_GPU=1` and `--skip emulated` on a card.
#![cfg(all(target_os = "linux", target_arch = "x86_64"))]

mod calls;
mod emulated;
mod kernels;
mod nvrtc;
mod plans;
mod random_programs;
mod support;
