//! NVIDIA's libraries, loaded at run time and declared by `cudarc`.
//!
//! The driver is called through `cudarc`'s own functions. Those open the first library of a name that the system
//! offers, whatever its version, which will not do for the other three: they are called through [`call`].

pub(crate) mod cublas;
pub(crate) mod cudnn;
pub(crate) mod nvrtc;
pub(crate) mod search;

use std::ffi::c_void;
use std::fmt::Debug;
use std::mem::MaybeUninit;
use std::ptr;

pub(crate) use cudarc::driver::sys::CUdeviceptr as DevicePointer;
use cudarc::driver::sys::{CUresult, CUstream};
use libloading::Library;
use tensorkiln_error::{Error, ErrorKind, Result, internal, unsupported};
use tensorkiln_tensor::DType;

/// An opaque pointer of a library's.
#[derive(Clone, Copy)]
pub(crate) struct Handle<T>(pub T);

// SAFETY: CUDA's objects belong to a context and not to a thread. The unsafe calls that take one say who else may.
unsafe impl<T> Send for Handle<*mut T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Handle<*mut T> {}

pub(crate) type Stream = Handle<CUstream>;

/// For `map_err` on a call of the driver.
pub(crate) fn failed(action: &'static str) -> impl Fn(cudarc::driver::DriverError) -> Error {
    move |error| {
        let is_exhaustion = error.0 == CUresult::CUDA_ERROR_OUT_OF_MEMORY;
        let kind = if is_exhaustion { ErrorKind::ResourceExhausted } else { ErrorKind::Internal };
        let text = error.error_string().unwrap_or(c"unknown").to_string_lossy();
        Error::new(kind, format!("{action} failed with CUDA error {}: {text}", error.0 as u32))
    }
}

/// The type of one of `cudarc`'s functions, which has the signature of a C function.
trait Signature: Sized {
    type C: Copy;

    /// # Safety
    /// `self` is `cudarc`'s function of that name.
    unsafe fn find(self, library: &'static Library, name: &str) -> Result<Self::C> {
        // SAFETY: the caller's promise, and the library is never unloaded.
        let symbol = unsafe { library.get::<Self::C>(name.as_bytes()) };
        symbol.map(|function| *function).map_err(|error| unsupported!("{name} is missing: {error}"))
    }
}

macro_rules! signatures {
    () => {};
    ($first:ident $($other:ident)*) => {
        impl<$first, $($other,)* Status> Signature for unsafe fn($first, $($other),*) -> Status {
            type C = unsafe extern "C" fn($first, $($other),*) -> Status;
        }
        signatures!($($other)*);
    };
}
signatures!(A B C D E F G H I J K L M N O P);

/// Calls a function of the `sys` module that is in scope, as `$library` defines it, and checks its status.
macro_rules! call {
    (@type $argument:expr) => { _ };
    ($library:expr, $name:ident($($argument:expr),*)) => {{
        let declared: unsafe fn($(call!(@type $argument)),*) -> _ = sys::$name;
        let function = $crate::ffi::Signature::find(declared, $library, stringify!($name));
        function.and_then(|function| $crate::ffi::checked(stringify!($name), function($($argument),*).result()))
    }};
}
use call;

fn checked(function: &str, outcome: Result<(), impl Debug>) -> Result<()> {
    outcome.map_err(|error| internal!("{function} failed with {error:?}"))
}

/// What a C function gives through a pointer.
///
/// # Safety
/// If `write` succeeds, it has written the value.
pub(crate) unsafe fn output<T, E>(write: impl FnOnce(*mut T) -> Result<(), E>) -> Result<T, E> {
    let mut value = MaybeUninit::uninit();
    // SAFETY: the caller's promise.
    write(value.as_mut_ptr()).map(|()| unsafe { value.assume_init() })
}

/// An object of a library's, which is destroyed with this.
struct Owned<T: Copy> {
    handle: Handle<T>,
    library: &'static Library,
    destroy: fn(&'static Library, T) -> Result<()>,
}

impl<T: Copy> Drop for Owned<T> {
    fn drop(&mut self) {
        _ = (self.destroy)(self.library, self.handle.0);
    }
}

/// Makes an [`Owned`] with a function whose first parameter receives the object.
macro_rules! owned {
    ($library:expr, $create:ident($($argument:expr),*), $destroy:ident) => {
        $crate::ffi::output(|it| call!($library, $create(it $(, $argument)*))).map(|it| $crate::ffi::Owned {
            handle: $crate::ffi::Handle(it),
            library: $library,
            destroy: |library, it| call!(library, $destroy(it)),
        })
    };
}
use owned;

/// A factor of 0 or 1, as the libraries take it for arrays of `dtype`.
fn scale(factor: usize, dtype: DType) -> *const c_void {
    static NARROW: [f32; 2] = [0.0, 1.0];
    static WIDE: [f64; 2] = [0.0, 1.0];
    if dtype == DType::F64 {
        ptr::from_ref(&WIDE[factor]).cast()
    } else {
        ptr::from_ref(&NARROW[factor]).cast()
    }
}

/// An address on the card, as the libraries take it.
fn on_card(address: DevicePointer) -> *mut c_void {
    ptr::without_provenance_mut(address as usize)
}
