//! What the processor and the GPU are, and which ops their back ends compile.

use std::collections::BTreeMap;

use itertools::Itertools;
use tensorkiln_cpu::CpuDevice;
pub use tensorkiln_cpu::Peaks;
use tensorkiln_cuda::Gpu;
use tensorkiln_error::Result;
use tensorkiln_runtime::{OpSet, OpSets};

use crate::Device;

/// How the CPU back end uses this processor.
pub struct Processor {
    /// Such as `avx2`.
    pub instruction_set: String,
    /// Whether fused loops become machine code, rather than run on precompiled kernels.
    pub generates_code: bool,
}

/// Fails if the environment names an instruction set that the processor lacks.
pub fn processor() -> Result<Processor> {
    let cpu = CpuDevice::from_environment(None)?;
    Ok(Processor { instruction_set: cpu.isa().to_string(), generates_code: cpu.generates_code() })
}

/// The best rates that this many threads reach, or one for each core. It takes a few tenths of a second.
pub fn measure_peaks(threads: Option<usize>) -> Result<Peaks> {
    Ok(CpuDevice::from_environment(threads)?.measure_peaks())
}

/// A line about the GPU, or why there is none to use.
pub fn card() -> Result<String> {
    Ok(Gpu::get()?.card().to_string())
}

/// A back end, as far as it is known without its hardware.
#[derive(Clone, Copy)]
pub struct BackEnd(pub(super) &'static OpSet);

impl BackEnd {
    /// `XLA_CPU_JIT` or `XLA_GPU_JIT`.
    pub fn named(name: &str) -> Result<Self> {
        OpSets::standard().get(name).map(Self)
    }

    /// The one that compiles for a device.
    pub fn of(device: Device) -> Self {
        Self(if device == Device::Cuda { &OpSet::GPU } else { &OpSet::CPU })
    }

    /// As [`Self::named`] takes it.
    pub fn name(self) -> &'static str {
        self.0.name
    }

    /// Whether arrays must travel between it and the host.
    pub fn has_own_memory(self) -> bool {
        self.0.device_kind != OpSet::CPU.device_kind
    }

    /// Each op that it compiles, with the names of the types that each of its attrs allows. All are sorted.
    pub fn ops(self) -> impl Iterator<Item = (&'static str, BTreeMap<String, Vec<&'static str>>)> {
        self.0.ops().map(|(op, constraints)| {
            let attrs = constraints.into_iter();
            (
                op,
                attrs
                    .map(|(attr, types)| (attr, types.iter().map(|ty| ty.long_name()).sorted().collect()))
                    .collect(),
            )
        })
    }
}
