//! What only the emulator can show: what the driver is asked, and what happens when a library is missing or fails.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_long};
use std::os::unix::fs::symlink;

use tensorkiln_cuda::{Gpu, Libraries, Search, Settings};
use tensorkiln_device::DeviceTensor;
use tensorkiln_error::ErrorKind;
use tensorkiln_hlo::{Alias, Context, Program};
use tensorkiln_tensor::Tensor;

use crate::support::{EMULATOR, Loaded, arguments_of, assert_agrees, device_on, program};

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

/// For this thread, sets the card's `capability`, or how many of the next calls of a function fail.
fn set(what: &CStr, value: c_long) {
    // SAFETY: it is the emulator, which has this function. It is never unloaded, so that it keeps the setting.
    unsafe {
        let library = Box::leak(Box::new(libloading::Library::new(EMULATOR.join("emulator.so")).unwrap()));
        library.get::<unsafe extern "C" fn(*const c_char, c_long)>(b"emulator_set").unwrap()(
            what.as_ptr(),
            value,
        );
    }
}

/// With a pool that no other test disturbs.
fn own_gpu(libraries: &[&str]) -> tensorkiln_error::Result<&'static Gpu> {
    assert!(
        std::env::var_os("TENSORKILN_TEST_GPU").is_none(),
        "a process has one driver: pass `--skip emulated`"
    );
    let folder = tempfile::tempdir_in(&*EMULATOR).unwrap().keep();
    libraries.iter().for_each(|name| symlink(EMULATOR.join("emulator.so"), folder.join(name)).unwrap());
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
    let mut call = || drop(loaded.executable.run(&mut arguments, Context::ISOLATED).unwrap());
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
        Loaded::new(device.clone(), computation.into())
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
        let error = device_on(gpu, ALWAYS).plan(program(text), Context::ISOLATED).map(drop).unwrap_err();
        assert!(error.message().contains(wheel), "{error}");
        device_on(gpu, Settings::default())
            .plan(program(text), Context::ISOLATED)
            .expect("so small a product needs no library");
    }
}

#[test]
fn a_spoiled_recording_is_tried_again_ever_more_rarely() {
    let layers = || program("fn(x: f32[8, 8]) { y = dot x x; z = dot y x; return z }");
    for (spoiled, recordings, replays) in [(1, 2, 37), (3, 4, 29), (1000, 6, 0)] {
        let device = device_on(own_gpu(&ALL).unwrap(), ALWAYS);
        let [other, loaded] = [(); 2].map(|()| Loaded::new(device.clone(), layers()));
        let arguments = arguments_of(&layers().computation, false);
        let expected =
            tensorkiln_hlo::interpret(&layers().computation, &arguments, Context::ISOLATED).unwrap();
        // The pool settles in the first call, and gives the same addresses from then on. Whether that call
        // had them too is up to the system, so another executable makes it.
        other.run(&arguments).unwrap();
        set(c"cuStreamEndCapture", spoiled);
        let calls = || (0..40).for_each(|_| assert_eq!(loaded.run(&arguments).unwrap(), expected));
        assert_eq!(counted([c"recording", c"replay"], calls), [recordings, replays]);
    }
}

/// Products with a fused bias and with an epilogue of their own, and a convolution whose input is copied for cuDNN.
const LAYERS: &str = "fn(x: f32[8, 8], b: f32[8], image: f32[1, 4, 4, 2], filter: f32[2, 2, 2, 4]) {
    p = dot x x; bias = broadcast b [8, 8] axes=[1]; y = add p bias; q = dot y x; z = neg q
    c = conv image filter [2 padding=(1, 0), 2] groups=1; d = abs c; return z d }";

/// How often each library does its work in two calls, whose answers must be right.
fn library_calls(gpu: &'static Gpu) -> [c_long; 2] {
    counted([c"gemm", c"convolution"], || assert_agrees(device_on(gpu, ALWAYS), program(LAYERS), false))
}

#[test]
fn generated_kernels_replace_a_library_that_does_not_start() {
    for (function, expected) in [(c"cublasLtCreate", [0, 2]), (c"cudnnCreate", [4, 0])] {
        set(function, 1);
        assert_eq!(library_calls(own_gpu(&ALL).unwrap()), expected);
    }
}

#[test]
fn generated_kernels_replace_a_call_that_a_library_refuses() {
    let (gemm, convolution) = (c"cublasLtMatmul", c"cudnnConvolutionForward");
    for (function, refusals, expected) in [(gemm, 1, [2, 2]), (gemm, 2, [0, 2]), (convolution, 1, [4, 0])] {
        set(function, refusals);
        assert_eq!(library_calls(own_gpu(&ALL).unwrap()), expected);
    }
}

#[test]
fn an_update_before_a_refused_call_happens_once() {
    let text = "fn(v: f32[2, 2]) { w = add v v; y = dot w w; return y w }";
    let updating = Program { aliases: vec![Alias { result: 1, argument: 0 }], ..program(text) };
    let loaded = Loaded::new(device_on(own_gpu(&ALL).unwrap(), ALWAYS), updating);
    let full = |value: f32| Tensor::from_vec(&[2, 2], vec![value; 4]).unwrap();
    let mut arguments = loaded.upload(&[full(1.0)]);
    set(c"cublasLtMatmul", 1);
    let outputs = loaded.executable.run(&mut arguments, Context::ISOLATED).unwrap();
    assert_eq!(crate::support::download(outputs), [full(8.0), full(2.0)]);
}

#[test]
fn cudnn_is_not_even_loaded_for_a_card_that_it_has_dropped() {
    set(c"capability", 70);
    assert_eq!(library_calls(own_gpu(&[ALL[0], "libnvrtc.so.12", "libcublasLt.so.12"]).unwrap()), [4, 0]);
    set(c"capability", 75);
    assert_eq!(library_calls(own_gpu(&ALL).unwrap()), [4, 2]);
}

#[test]
fn cudnn_is_used_only_with_the_cublas_that_it_was_built_for() {
    set(c"cuDNN's CUDA", 12090);
    assert_eq!(library_calls(own_gpu(&ALL).unwrap()), [4, 0]);
    assert_eq!(library_calls(own_gpu(&[&ALL[..], &["libcublasLt.so.12"]].concat()).unwrap()), [4, 2]);
    set(c"cuDNN's CUDA", 14000);
    assert_eq!(library_calls(own_gpu(&[&ALL[..], &["libcublasLt.so.14"]].concat()).unwrap()), [4, 0]);
}

#[test]
fn memory_that_was_lent_is_used_again_only_after_all_streams_are_done() {
    let loaded = Loaded::new(device_on(own_gpu(&ALL).unwrap(), Settings::default()), program(PRODUCT));
    let upload = || DeviceTensor::upload(&loaded.device, &Tensor::scalar(1)).unwrap();
    let address = tensorkiln_cuda::lend(&upload()).unwrap();
    for waits in [1, 0] {
        let again = || assert_eq!(tensorkiln_cuda::address_of(&upload()).unwrap(), address);
        assert_eq!(counted([c"synchronisation"], again), [waits]);
    }
}
