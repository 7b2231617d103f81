//! NVRTC, which compiles CUDA C. It needs no GPU.

use std::ffi::{CString, c_char, c_int};
use std::ptr::null;

use cudarc::nvrtc::sys;
use itertools::Itertools;
use libloading::Library;
use tensorkiln_error::{Result, unsupported};

use super::search::{OLDEST_CUDA, Search, Wanted};
use super::{Signature, call, checked, output};

/// Subnormals are flushed, as on the CPU. Only products fuse their multiply-adds, so that what a lowering rounds
/// on purpose is rounded. Lambdas and constants need no annotation.
const OPTIONS: [&str; 4] =
    ["--std=c++17", "--ftz=true", "--fmad=false", "--device-as-default-execution-space"];

pub struct Nvrtc {
    library: &'static Library,
}

impl Nvrtc {
    /// That of CUDA `newest`, or else an older one.
    pub fn load(search: &Search, newest: u32) -> Result<Self> {
        let wanted = Wanted::of_toolkit("NVRTC", "libnvrtc", "nvidia-cuda-nvrtc", OLDEST_CUDA..=newest);
        search.load(&wanted).map(|library| Self { library })
    }

    /// Machine code for a compute capability such as 90. Unlike PTX, that runs on every driver of its major version.
    pub fn compile(&self, source: &str, capability: u32) -> Result<Vec<u8>> {
        let text = |text: &str| CString::new(text).expect("generated text has no zero byte");
        let architecture = format!("--gpu-architecture=sm_{capability}");
        let options = OPTIONS.into_iter().chain([&*architecture]).map(text).collect_vec();
        let pointers = options.iter().map(|option| option.as_ptr()).collect_vec();
        let (source, name) = (text(source), c"kernels.cu");
        // SAFETY: the strings outlive the program, which nothing uses once it is destroyed.
        unsafe {
            let mut program = output(|it| {
                call!(self.library, nvrtcCreateProgram(it, source.as_ptr(), name.as_ptr(), 0, null(), null()))
            })?;
            let image = self.build(program, &pointers);
            call!(self.library, nvrtcDestroyProgram(&raw mut program)).and(image)
        }
    }

    /// # Safety
    /// The program is alive, and each option ends with a zero byte.
    unsafe fn build(&self, program: sys::nvrtcProgram, options: &[*const c_char]) -> Result<Vec<u8>> {
        let library = self.library;
        // SAFETY: the caller's promise, and each buffer has the size that NVRTC gave for it.
        unsafe {
            let declared: unsafe fn(_, _, _) -> _ = sys::nvrtcCompileProgram;
            let compile = declared.find(library, "nvrtcCompileProgram")?;
            let status = compile(program, options.len() as c_int, options.as_ptr());
            if status == sys::nvrtcResult::NVRTC_ERROR_INVALID_OPTION {
                return Err(unsupported!("this NVRTC cannot compile for this GPU; install a newer one"));
            }
            if let Err(error) = checked("compiling a kernel", status.result()) {
                let mut log = vec![0u8; output(|len| call!(library, nvrtcGetProgramLogSize(program, len)))?];
                call!(library, nvrtcGetProgramLog(program, log.as_mut_ptr().cast()))?;
                return Err(error.note("log", String::from_utf8_lossy(&log).trim_end_matches(['\0', '\n'])));
            }
            let mut image = vec![0u8; output(|len| call!(library, nvrtcGetCUBINSize(program, len)))?];
            call!(library, nvrtcGetCUBIN(program, image.as_mut_ptr().cast())).map(|()| image)
        }
    }
}
