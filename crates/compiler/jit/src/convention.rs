//! The functions through which Rust and generated code call each other.
//!
//! On x86-64 they follow System V on every system, Windows too, so that there is one kind of code to generate and to
//! test. Rust saves the registers that Windows expects to be kept.
#![allow(unsafe_code)]

use crate::library::Evaluate;

macro_rules! in_convention {
    ($abi:literal) => {
        /// `(addresses, strides, rows, columns)`.
        pub(crate) type Rows = unsafe extern $abi fn(*mut usize, *const isize, usize, usize);

        /// `(bases, poll, its argument)`.
        pub(crate) type SmallProgram<F> = unsafe extern $abi fn(*const usize, extern $abi fn(&F) -> bool, &F) -> u32;

        pub(crate) type Library = unsafe extern $abi fn(*mut u8, usize, usize);

        pub(crate) extern $abi fn poll<F: Fn() -> bool>(may_go_on: &F) -> bool {
            may_go_on()
        }

        /// # Safety
        /// As for [`Evaluate::call`].
        pub(crate) unsafe extern $abi fn library<T: Evaluate>(vectors: *mut u8, lanes: usize, request: usize) {
            // SAFETY: the caller's promise.
            unsafe { T::call(vectors, lanes, request) }
        }
    };
}

#[cfg(target_arch = "x86_64")]
in_convention!("sysv64");
#[cfg(not(target_arch = "x86_64"))]
in_convention!("C");
