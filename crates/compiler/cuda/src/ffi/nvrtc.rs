//! NVRTC, which compiles CUDA C. It needs no GPU.

use std::ffi::{CString, c_char, c_int};
use std::ptr::null;

use itertools::Itertools;
use tensorkiln_error::{Result, internal, unsupported};

use super::search::{Search, Wanted};
use super::{Handle, Status, call, functions, text_at};

const INVALID_OPTION: Status = 5;

/// Subnormals are flushed, as on the CPU. Only products fuse their multiply-adds, so that what a lowering rounds
/// on purpose is rounded. Lambdas and constants need no annotation.
const OPTIONS: [&str; 4] =
    ["--std=c++17", "--ftz=true", "--fmad=false", "--device-as-default-execution-space"];

functions!(Api {
    fn nvrtcGetErrorString(status: Status) -> *const c_char;
    fn nvrtcCreateProgram(
        program: *mut Handle, source: *const c_char, name: *const c_char, header_count: c_int,
        headers: *const *const c_char, header_names: *const *const c_char
    ) -> Status;
    fn nvrtcDestroyProgram(program: *mut Handle) -> Status;
    fn nvrtcCompileProgram(program: Handle, option_count: c_int, options: *const *const c_char) -> Status;
    fn nvrtcGetProgramLogSize(program: Handle, bytes: *mut usize) -> Status;
    fn nvrtcGetProgramLog(program: Handle, log: *mut c_char) -> Status;
    fn nvrtcGetCUBINSize(program: Handle, bytes: *mut usize) -> Status;
    fn nvrtcGetCUBIN(program: Handle, image: *mut c_char) -> Status;
});

pub struct Nvrtc {
    api: Api,
}

impl Nvrtc {
    /// That of CUDA `newest`, or else an older one.
    pub fn load(search: &Search, newest: u32) -> Result<Self> {
        let wanted = Wanted::of_toolkit("NVRTC", "libnvrtc", "nvidia-cuda-nvrtc", newest);
        search.load(&wanted, Api::bind).map(|api| Self { api })
    }

    /// Machine code for a compute capability such as 90. Unlike PTX, that runs on every driver of its major version.
    pub fn compile(&self, source: &str, capability: u32) -> Result<Vec<u8>> {
        let text = |text: &str| CString::new(text).expect("generated text has no zero byte");
        let architecture = format!("--gpu-architecture=sm_{capability}");
        let options = OPTIONS.into_iter().chain([&*architecture]).map(text).collect_vec();
        let pointers = options.iter().map(|option| option.as_ptr()).collect_vec();
        let (source, mut program) = (text(source), Handle::default());
        // SAFETY: the strings outlive the program, and each buffer has the size that NVRTC gave for it.
        unsafe {
            call!(
                self,
                nvrtcCreateProgram(&mut program, source.as_ptr(), c"kernels.cu".as_ptr(), 0, null(), null())
            )?;
            let status = (self.api.nvrtcCompileProgram)(program, pointers.len() as c_int, pointers.as_ptr());
            let (size, read) = match status {
                0 => (self.api.nvrtcGetCUBINSize, self.api.nvrtcGetCUBIN),
                _ => (self.api.nvrtcGetProgramLogSize, self.api.nvrtcGetProgramLog),
            };
            let mut len = 0;
            let output = self.check("sizing its output", size(program, &mut len)).and_then(|()| {
                let mut bytes = vec![0u8; len.max(1)];
                self.check("reading its output", read(program, bytes.as_mut_ptr().cast())).map(|()| bytes)
            });
            (self.api.nvrtcDestroyProgram)(&mut program);
            let output = output?;
            let log = || String::from_utf8_lossy(&output).trim_end_matches(['\0', '\n']).to_owned();
            self.check("compiling", status).map_err(|error| error.note("log", log()))?;
            Ok(output)
        }
    }

    fn check(&self, action: &str, status: Status) -> Result<()> {
        match status {
            0 => Ok(()),
            INVALID_OPTION => {
                Err(unsupported!("this NVRTC cannot compile for this GPU; install a newer one"))
            }
            // SAFETY: it gives a static string.
            _ => Err(internal!("NVRTC failed in {action}: {}", unsafe {
                text_at((self.api.nvrtcGetErrorString)(status))
            })),
        }
    }
}
