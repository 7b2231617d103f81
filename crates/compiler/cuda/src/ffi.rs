//! NVIDIA's libraries, loaded at run time. Each module declares the few functions that it calls.

pub(crate) mod cublas;
pub(crate) mod cudnn;
pub(crate) mod driver;
pub(crate) mod nvrtc;
pub(crate) mod search;

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr;

use tensorkiln_tensor::DType;

/// An opaque pointer of a library's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(transparent)]
pub(crate) struct Handle(usize);

/// An address in the card's memory. It is passed as a pointer is, since CUDA runs only on 64-bit hosts.
pub(crate) type DevicePointer = u64;

/// Each library's own enum, in which 0 is success.
type Status = c_int;

/// Declares a table of a library's functions.
macro_rules! functions {
    ($table:ident { $(fn $name:ident($($parameter:ident: $type:ty),*) -> $result:ty;)* }) => {
        #[allow(non_snake_case, reason = "the library's names")]
        pub(crate) struct $table {
            $(pub $name: unsafe extern "C" fn($($parameter: $type),*) -> $result,)*
        }

        impl $table {
            fn bind(library: &'static libloading::Library) -> Result<Self, libloading::Error> {
                // SAFETY: the signatures are those of the library's header, and it is never unloaded.
                unsafe { Ok(Self { $($name: *library.get(concat!(stringify!($name), "\0").as_bytes())?,)* }) }
            }
        }
    };
}
use functions;

/// Calls a function of `$library.api`, and has `$library.check` make a result of its status.
macro_rules! call {
    ($library:expr, $name:ident($($argument:expr),*)) => {
        $library.check(stringify!($name), ($library.api.$name)($($argument),*))
    };
}
pub(crate) use call;

/// # Safety
/// `text` is null, or ends with a zero byte.
pub(crate) unsafe fn text_at(text: *const c_char) -> String {
    // SAFETY: the caller's promise.
    if text.is_null() { "unknown".into() } else { unsafe { CStr::from_ptr(text) }.to_string_lossy().into() }
}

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

/// An object of a library's, which is destroyed with this.
struct Owned {
    handle: Handle,
    destroy: unsafe extern "C" fn(Handle) -> Status,
}

impl Owned {
    /// # Safety
    /// `destroy` takes what `create` makes.
    unsafe fn new(
        create: impl FnOnce(*mut Handle) -> tensorkiln_error::Result<()>,
        destroy: unsafe extern "C" fn(Handle) -> Status,
    ) -> tensorkiln_error::Result<Self> {
        let mut handle = Handle::default();
        create(&mut handle).map(|()| Self { handle, destroy })
    }
}

impl Drop for Owned {
    fn drop(&mut self) {
        // SAFETY: the promise made to `new`.
        unsafe { (self.destroy)(self.handle) };
    }
}
