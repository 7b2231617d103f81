use std::iter::zip;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, LazyLock};

use tensorkiln_cpu::{CpuDevice, Isa};
use tensorkiln_cuda::{CudaDevice, Gpu, Libraries, Search, Settings};
use tensorkiln_device::{Device, DeviceTensor, Executable, ShapedBuffer};
use tensorkiln_error::Result;
use tensorkiln_hlo::testing::sample_tensor;
use tensorkiln_hlo::{Computation, Context, Program, interpret};
use tensorkiln_tensor::{DType, Shape, Tensor};

/// Where the emulator's libraries are. The first use builds them.
pub static EMULATOR: LazyLock<PathBuf> = LazyLock::new(|| {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("cuda-emulator");
    let flags = std::env::var("TENSORKILN_EMULATOR_BUILD_FLAGS").unwrap_or_default();
    let mut build = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/emulator/build.sh"));
    assert!(build.arg(&folder).args(flags.split_whitespace()).status().unwrap().success());
    folder
});

pub fn gpu() -> &'static Gpu {
    static GPU: LazyLock<&Gpu> = LazyLock::new(|| match std::env::var_os("TENSORKILN_TEST_GPU") {
        Some(_) => Gpu::get().unwrap(),
        None => Gpu::open(Search::only([EMULATOR.clone()])).unwrap(),
    });
    *GPU
}

pub fn device_on(gpu: &'static Gpu, settings: Settings) -> Arc<CudaDevice> {
    Arc::new(CudaDevice::new(gpu, settings, CpuDevice::new(Some(1), Isa::detect())))
}

pub fn device(libraries: Libraries) -> Arc<CudaDevice> {
    device_on(gpu(), Settings { libraries, tf32: false })
}

pub fn program(text: &str) -> Program {
    tensorkiln_hlo::text::parse(text, &[]).unwrap_or_else(|error| panic!("{error}\n{text}")).into()
}

pub struct Loaded {
    pub device: Arc<dyn Device>,
    pub executable: Box<dyn Executable>,
}

impl Loaded {
    pub fn new(device: Arc<CudaDevice>, program: Program) -> Self {
        let executable =
            device.clone().compile(program, Context::ISOLATED).unwrap_or_else(|error| panic!("{error}"));
        assert!(executable.home().is_some(), "the program was left to the host");
        Self { device, executable }
    }

    pub fn of(text: &str) -> Self {
        Self::new(device(Libraries::WhereFaster), program(text))
    }

    pub fn upload(&self, tensors: &[Tensor]) -> ShapedBuffer {
        tensors.iter().map(|tensor| DeviceTensor::upload(&self.device, tensor).unwrap()).collect()
    }

    pub fn run(&self, arguments: &[Tensor]) -> Result<Vec<Tensor>> {
        self.run_in(arguments, Context::ISOLATED)
    }

    pub fn run_in(&self, arguments: &[Tensor], context: &Context) -> Result<Vec<Tensor>> {
        self.executable.run(&mut self.upload(arguments), context).map(download)
    }
}

pub fn download(arrays: ShapedBuffer) -> Vec<Tensor> {
    arrays.to_host().unwrap()
}

/// Small numbers, whose sums are exact in any order.
pub fn arguments_of(computation: &Computation, edges: bool) -> Vec<Tensor> {
    let shapes = computation.shapes(computation.parameters());
    zip(0.., &shapes).map(|(seed, shape)| sample_tensor(shape, seed, edges).unwrap()).collect()
}

/// Runs twice, since the emulator changes the order of its threads and the second call is a graph.
#[track_caller]
pub fn assert_agrees(device: Arc<CudaDevice>, program: Program, edges: bool) {
    let (arguments, text) = (arguments_of(&program.computation, edges), program.computation.to_string());
    let expected = interpret(&program.computation, &arguments, Context::ISOLATED).unwrap();
    let loaded = Loaded::new(device, program);
    for _ in 0..2 {
        for (number, (got, want)) in zip(loaded.run(&arguments).unwrap(), &expected).enumerate() {
            if let Some(difference) = difference(&got, want) {
                panic!("result {number} {difference} in\n{text}");
            }
        }
    }
}

/// Floats may differ by what functions of a few units in the last place and long sums of them do.
fn difference(got: &Tensor, want: &Tensor) -> Option<String> {
    let dtype = want.dtype().real();
    if got.shape() != want.shape() || !dtype.is_float() {
        return (got != want).then(|| format!("is {got:?}, not {want:?}"));
    }
    let parts = Shape::new(dtype, &[want.shape().byte_size() / dtype.size()]).unwrap();
    let [got, want] = [got, want].map(|it| it.reinterpreted(parts.clone()).unwrap().to_f64s().unwrap());
    let tolerance = match dtype {
        DType::F64 => 1e-13,
        DType::F32 => 1e-5,
        DType::F16 => 1.0 / 1024.0,
        _ => 1.0 / 128.0,
    };
    let agrees = |(got, want): (&f64, &f64)| {
        got == want
            || got.is_nan() && want.is_nan()
            || want.is_finite() && (got - want).abs() <= tolerance * (want.abs() + 0.01)
    };
    let position = zip(&got, &want).position(|pair| !agrees(pair))?;
    Some(format!("has {} at {position}, not {}", got[position], want[position]))
}
