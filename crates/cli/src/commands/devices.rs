use std::env::consts::ARCH;
use std::num::NonZero;
use std::thread::available_parallelism;

use clap::Args;
use tensorkiln::unstable::machine;
use tensorkiln::{Device, Result};

use crate::print::print_lines;

/// List the devices that models can run on here
#[derive(Args)]
pub struct Devices {}

impl Devices {
    pub fn execute(&self) -> Result<()> {
        let cores = available_parallelism().map_or(1, NonZero::get);
        let cpu = machine::processor()?;
        let loops = if cpu.generates_code { "generated code" } else { "no generated code" };
        let gpu = machine::card().inspect_err(|error| eprintln!("note: {}", error.message()));
        let lines = [
            format!(
                "{:<12} /device:CPU:0  {ARCH}, {cores} cores, {}, {loops}",
                Device::Cpu,
                cpu.instruction_set
            ),
            format!("{:<12} /device:CPU:0  the slow reference", Device::Interpreter),
        ];
        print_lines(
            lines.into_iter().chain(gpu.map(|gpu| format!("{:<12} /device:GPU:0  {gpu}", Device::Cuda))),
        )
    }
}
