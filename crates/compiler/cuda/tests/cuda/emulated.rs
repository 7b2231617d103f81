//! What only the emulator can show: what the driver is asked, and what happens when a library is missing.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_long};
use std::os::unix::fs::symlink;

use tensorkiln_cuda::{Gpu, Libraries, Search, Settings};
use tensorkiln_error::ErrorKind;
use tensorkiln_hlo::Isolated;
use tensorkiln_tensor::Tensor;

use crate::support::{EMULATOR, Loaded, arguments_of, device_on, program};

/// How often this thread does each of these things in `work`.
fn counted<const N: usize>(things: [&CStr; N], work: impl FnOnce()) -> [c_long; N] {
    // SAFETY: it is the emulator, which has this function.
    let counts = || unsafe {
        let library = libloading::Library::new(EMULATOR.join("emulator.so")).unwrap();
        let count = library.get::<unsafe extern "C" fn(*const c_char) -> c_long>(b"emulator_count").unwrap();
        things.map(|thing| count(thing.as_ptr()))
    };
    let before = counts();
    work();
    let after = counts();
    std::array::from_fn(|index| after[index] - before[index])
}

/// With a pool that no other test disturbs.
fn own_gpu(libraries: &[&str]) -> tensorkiln_error::Result<&'static Gpu> {
    let folder = tempfile::tempdir_in(&*EMULATOR).unwrap().keep();
    libraries.iter().for_each(|name| symlink(EMULATOR.join(name), folder.join(name)).unwrap());
    Gpu::open(Search::only([folder]))
}

const ALL: [&str; 4] = ["libcuda.so.1", "libnvrtc.so.13", "libcublasLt.so.13", "libcudnn.so.9"];
const ALWAYS: Settings = Settings { libraries: Libraries::Always, tf32: false };
const PRODUCT: &str = "fn(x: f32[2, 2]) { y = dot x x; return y }";
const CONVOLUTION: &str = "fn(x: f32[2, 2, 2, 2]) { y = conv x x [2, 2] groups=1; return y }";

#[test]
fn a_warm_call_is_one_graph_and_nothing_else() {
    let layers = program("fn(x: f32[8, 8]) { y = dot x x; z = tanh y; w = dot z x; return w }");
    let arguments = arguments_of(&layers.computation, false);
    let loaded = Loaded::new(device_on(own_gpu(&ALL).unwrap(), ALWAYS), layers);
    let mut arguments = loaded.upload(&arguments);
    let mut call = || drop(loaded.executable.run(&mut arguments, &Isolated).unwrap());
    let things = [c"replay", c"launch", c"gemm", c"allocation", c"upload", c"download", c"copy"];
    assert_eq!(counted(things, &mut call), [0, 1, 2, 2, 0, 0, 0]);
    call();
    assert_eq!(counted(things, &mut call), [1, 0, 0, 0, 0, 0, 0]);
}

#[test]
fn weights_are_uploaded_once_for_all_shapes() {
    let (device, weights) =
        (device_on(own_gpu(&ALL).unwrap(), Settings::default()), [Tensor::vector((0..64).collect())]);
    let load = |rows| {
        let text = format!(
            "fn(i: i32[{rows}, 1]) {{ w = constant i32[64] #0; y = gather w i axis=0 batch=0; return y }}"
        );
        let computation = tensorkiln_hlo::text::parse(&text, &weights).unwrap();
        Loaded::new(device.clone(), tensorkiln_device::Program { computation, updated: vec![] })
    };
    assert_eq!(counted([c"upload"], || drop([load(2), load(3)])), [1]);
}

#[test]
fn tf32_is_used_only_when_asked_for() {
    let (gpu, fine) = (own_gpu(&ALL).unwrap(), 1.0 + 1.0 / 4096.0);
    for (text, dims, terms) in [(PRODUCT, &[2, 2][..], 2.0), (CONVOLUTION, &[2, 2, 2, 2], 8.0)] {
        let x = Tensor::from_vec(dims, vec![fine; dims.iter().product()]).unwrap();
        let first = |tf32| {
            let loaded = Loaded::new(device_on(gpu, Settings { tf32, ..ALWAYS }), program(text));
            loaded.run(std::slice::from_ref(&x)).unwrap()[0].as_slice::<f32>().unwrap()[0]
        };
        assert_eq!([first(false), first(true)], [terms * fine * fine, terms]);
    }
}

#[test]
fn a_missing_library_is_named_with_its_wheel_when_it_is_needed() {
    let error = own_gpu(&ALL[..1]).map(drop).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unsupported);
    assert!(
        error
            .message()
            .contains("NVRTC (libnvrtc.so.13 or libnvrtc.so.12); run `pip install nvidia-cuda-nvrtc`")
    );
    for (present, text, wheel) in [(2, PRODUCT, "nvidia-cublas`"), (3, CONVOLUTION, "nvidia-cudnn-cu13`")] {
        let gpu = own_gpu(&ALL[..present]).unwrap();
        let error = device_on(gpu, ALWAYS).plan(program(text)).map(drop).unwrap_err();
        assert!(error.message().contains(wheel), "{error}");
        device_on(gpu, Settings::default()).plan(program(text)).expect("so small a product needs no library");
    }
}
