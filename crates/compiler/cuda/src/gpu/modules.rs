//! Compiles kernels on all cores, loads them and launches them.

use std::cmp::Reverse;
use std::ffi::{CString, c_int, c_uint};
use std::iter::zip;
use std::num::NonZero;
use std::sync::{Arc, Weak};
use std::thread;

use cudarc::driver::result::{self as driver, module, occupancy};
use cudarc::driver::sys::{CUfunction, CUmodule};
use itertools::Itertools;
use rustc_hash::FxHashMap;
use tensorkiln_error::{Error, ErrorKind, Result, internal};

use super::{Gpu, Queue};
use crate::ffi::{DevicePointer, Handle, Stream, failed};
use crate::phases::THREADS;
use crate::plan::kernels::{kernel_name, module_source};

/// Less source than this is compiled sooner than NVRTC gets ready for another module.
const MODULE_BYTES: usize = 2 << 10;

/// NVRTC recurses deeply on a large kernel.
const COMPILER_STACK_BYTES: usize = 64 << 20;

/// More blocks than this on each multiprocessor only make a grid's barriers slower.
const COOPERATING_BLOCKS: usize = 4;

struct Module {
    gpu: &'static Gpu,
    handle: Handle<CUmodule>,
}

impl Drop for Module {
    fn drop(&mut self) {
        if let Ok(_queue) = self.gpu.wait().and_then(|()| self.gpu.queue()) {
            // SAFETY: its kernels are gone, and their launches are done.
            _ = unsafe { module::unload(self.handle.0) };
        }
    }
}

pub(crate) struct LoadedKernel {
    function: Handle<CUfunction>,
    /// How many blocks a cooperative launch may have.
    resident_blocks: usize,
    _module: Arc<Module>,
}

/// By source.
pub(super) type Known = FxHashMap<String, Weak<LoadedKernel>>;

impl Gpu {
    /// A kernel for each source. Those that other code holds are not compiled again.
    pub(crate) fn kernels(&'static self, sources: &[String]) -> Result<Vec<Arc<LoadedKernel>>> {
        let mut kernels =
            sources.iter().map(|source| self.kernels.lock().get(source)?.upgrade()).collect_vec();
        let missing = kernels
            .iter()
            .positions(Option::is_none)
            .sorted_by_key(|&it| Reverse(sources[it].len()))
            .collect_vec();
        let bytes: usize = missing.iter().map(|&number| sources[number].len()).sum();
        let cores = thread::available_parallelism().map_or(1, NonZero::get);
        let count = bytes.div_ceil(MODULE_BYTES).min(cores).min(missing.len());
        // Dealt out in turn, from the longest on.
        let modules = (0..count)
            .map(|first| missing[first..].iter().copied().step_by(count).collect_vec())
            .collect_vec();
        let compile = |members: &[usize]| {
            self.nvrtc.compile(
                &module_source(members.iter().map(|&number| &*sources[number])),
                self.card.capability,
            )
        };
        let images: Vec<_> = thread::scope(|scope| {
            let start = |members| {
                let started = thread::Builder::new()
                    .stack_size(COMPILER_STACK_BYTES)
                    .spawn_scoped(scope, move || compile(members));
                started.map_err(|error| {
                    Error::new(ErrorKind::ResourceExhausted, format!("cannot start a thread: {error}"))
                })
            };
            let compilers: Vec<_> = modules.iter().map(Vec::as_slice).map(start).try_collect()?;
            compilers
                .into_iter()
                .map(|it| it.join().map_err(|_| internal!("compiling a kernel panicked"))?)
                .try_collect()
        })?;
        for (members, image) in zip(modules, images) {
            let module = Arc::new(self.load(&image)?);
            for (position, number) in members.into_iter().enumerate() {
                let kernel = kernels[number].insert(Arc::new(self.kernel(&module, position)?));
                super::remember(&mut self.kernels.lock(), sources[number].clone(), kernel);
            }
        }
        Ok(kernels.into_iter().flatten().collect())
    }

    fn load(&'static self, image: &[u8]) -> Result<Module> {
        let _queue = self.queue()?;
        // SAFETY: the image is NVRTC's, and the driver copies it.
        let handle =
            unsafe { module::load_data(image.as_ptr().cast()) }.map_err(failed("loading kernels"))?;
        Ok(Module { gpu: self, handle: Handle(handle) })
    }

    fn kernel(&'static self, module: &Arc<Module>, position: usize) -> Result<LoadedKernel> {
        let name = CString::new(kernel_name(position)).expect("a name has no zero byte");
        let (_queue, failed) = (self.queue()?, failed("loading a kernel"));
        // SAFETY: the module is loaded.
        let function = unsafe { module::get_function(module.handle.0, name) }.map_err(&failed)?;
        // SAFETY: so is the function.
        let blocks = unsafe { occupancy::max_active_block_per_multiprocessor(function, THREADS as c_int, 0) };
        let resident_blocks =
            (blocks.map_err(&failed)? as usize).min(COOPERATING_BLOCKS) * self.card.multiprocessors;
        Ok(LoadedKernel { function: Handle(function), resident_blocks, _module: module.clone() })
    }
}

impl Queue {
    /// A cooperative launch gets no more blocks than can run at once.
    ///
    /// # Safety
    /// `pointers` and `blocks` are what the kernel was written for.
    pub unsafe fn launch(
        &self,
        kernel: &LoadedKernel,
        blocks: u32,
        is_cooperative: bool,
        pointers: &[DevicePointer],
        stream: Stream,
    ) -> Result<()> {
        let mut parameters =
            pointers.iter().map(|pointer| std::ptr::from_ref(pointer).cast_mut().cast()).collect_vec();
        let (function, threads) = (kernel.function.0, (THREADS as c_uint, 1, 1));
        // SAFETY: the caller's promise. The driver copies the parameters.
        let launched = unsafe {
            if is_cooperative {
                let grid = (blocks.min(kernel.resident_blocks as u32), 1, 1);
                driver::launch_cooperative_kernel(function, grid, threads, 0, stream.0, &mut parameters)
            } else {
                driver::launch_kernel(function, (blocks, 1, 1), threads, 0, stream.0, &mut parameters)
            }
        };
        launched.map_err(failed("launching a kernel"))
    }
}
