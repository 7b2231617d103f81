use std::num::NonZero;
use std::thread::available_parallelism;

use clap::Args;
use tensorkiln::{Device, Result};

use crate::print::print_lines;

/// List the devices that models can run on here
#[derive(Args)]
pub struct Devices {}

impl Devices {
    pub fn execute(&self) -> Result<()> {
        let cores = available_parallelism().map_or(1, NonZero::get);
        let line = |device| match device {
            Device::Cpu => format!("{device:<12} /device:CPU:0  {}, {cores} cores", std::env::consts::ARCH),
            Device::Interpreter => format!("{device:<12} /device:CPU:0  the slow reference"),
            _ => format!("{device:<12} /device:GPU:0"),
        };
        print_lines(tensorkiln::devices().into_iter().map(line))
    }
}
