//! The shapes that PJRT's arguments take, as safe types.
//!
//! A function's arguments are one struct, which its caller fills. Values of the pointer types here are either found
//! in such a struct, where the interface promises that they are valid, or are made from memory that outlives their use.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::{ptr, slice};

use tensorkiln_error::{Result, internal, invalid};

use crate::status::Failure;

/// A struct with the two fields that all of PJRT's begin with. Newer callers add fields at the end.
#[repr(C)]
pub(crate) struct Versioned<T> {
    size: usize,
    extensions: usize,
    fields: T,
}

impl<T> Versioned<T> {
    pub const fn new(fields: T) -> Self {
        Self { size: size_of::<Self>(), extensions: 0, fields }
    }

    pub fn fields(&self) -> &T {
        &self.fields
    }
}

/// The arguments of a function that tells one thing about one object.
#[repr(C)]
pub(crate) struct Query<Subject, Answer> {
    pub subject: Subject,
    pub answer: Out<Answer>,
}

/// A field that the function fills.
pub(crate) type Out<T> = MaybeUninit<T>;

impl<Subject, Answer> Query<Subject, Answer> {
    pub fn reply(&mut self, answer: Answer) -> Result<()> {
        self.answer.write(answer);
        Ok(())
    }
}

/// A pointer that is only passed on or ignored.
pub(crate) type Opaque = *const c_void;

/// A pointer and a count.
#[repr(C)]
pub(crate) struct List<T> {
    start: Elements<T>,
    len: usize,
}

// SAFETY: it only gives shared access.
unsafe impl<T: Sync> Sync for List<T> {}

impl<T> List<T> {
    /// The interface says for how long the caller may read a list: as long as the object that was asked lives.
    pub const fn of(items: &[T]) -> Self {
        Self { start: Elements(items.as_ptr().cast_mut()), len: items.len() }
    }

    pub fn get(&self) -> &[T] {
        // SAFETY: the count belongs to the pointer.
        unsafe { self.start.get(self.len) }
    }
}

impl List<u8> {
    pub const fn text(text: &str) -> Self {
        Self::of(text.as_bytes())
    }
}

/// The start of a list whose length is told elsewhere. It may be null if that is zero.
#[repr(transparent)]
pub(crate) struct Elements<T>(*mut T);

impl<T> Elements<T> {
    /// As for [`List::of`].
    pub fn of(items: &[T]) -> Self {
        Self(items.as_ptr().cast_mut())
    }

    pub fn as_ptr(&self) -> *mut T {
        self.0
    }

    /// # Safety
    /// There are `len` items.
    pub unsafe fn get(&self, len: usize) -> &[T] {
        // SAFETY: the caller's promise.
        if len == 0 { &[] } else { unsafe { slice::from_raw_parts(self.0, len) } }
    }

    /// # Safety
    /// There is room for `len` items, which nothing else uses meanwhile.
    pub unsafe fn room(&mut self, len: usize) -> &mut [Out<T>] {
        // SAFETY: the caller's promise.
        if len == 0 { &mut [] } else { unsafe { slice::from_raw_parts_mut(self.0.cast(), len) } }
    }
}

/// An object of ours that the caller holds, and must destroy.
#[repr(transparent)]
pub(crate) struct Handle<T>(*const T);

impl<T> Handle<T> {
    pub const NONE: Self = Self(ptr::null());

    pub fn new(object: T) -> Self {
        Self(Arc::into_raw(Arc::new(object)))
    }

    pub fn get(&self) -> Result<&T> {
        // SAFETY: a handle that is not null holds its object.
        unsafe { self.0.as_ref() }.ok_or_else(|| invalid!("a PJRT function was given a null object"))
    }

    /// One more hold on the same object, which must be destroyed too.
    pub fn share(&self) -> Result<Self> {
        self.get()?;
        // SAFETY: the pointer came from `Arc::into_raw`, and its object lives.
        unsafe { Arc::increment_strong_count(self.0) };
        Ok(Self(self.0))
    }

    /// Gives up one hold. The arguments of every `Destroy` function are one handle.
    pub fn destroy(&mut self) -> Result<()> {
        let object = std::mem::replace(&mut self.0, ptr::null());
        if !object.is_null() {
            // SAFETY: the pointer came from `Arc::into_raw`, and the caller has given up its hold.
            drop(unsafe { Arc::from_raw(object) });
        }
        Ok(())
    }
}

/// Calls the Rust form of a PJRT function. No panic gets past it.
///
/// # Safety
/// `arguments` is the struct of the function that `function` implements, and keeps the interface's promises.
pub(crate) unsafe fn enter<T>(arguments: *mut c_void, function: fn(&mut T) -> Result<()>) -> Handle<Failure> {
    let call = || {
        // SAFETY: every version of the struct begins with its size, which leaves out the padding at its end.
        let size = unsafe { *arguments.cast::<usize>() };
        if size.next_multiple_of(align_of::<usize>()) < size_of::<Versioned<T>>() {
            return Err(invalid!("this jaxlib is too old for Tensorkiln's PJRT plug-in"));
        }
        // SAFETY: the caller's promise, and the struct is large enough.
        function(unsafe { &mut (*arguments.cast::<Versioned<T>>()).fields })
    };
    let outcome = catch_unwind(AssertUnwindSafe(call)).unwrap_or_else(|panic| {
        let message = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref().copied());
        Err(internal!("Tensorkiln has a bug: {}", message.unwrap_or("it panicked")))
    });
    Failure::handle(outcome.err().as_ref())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn failure_of(size: usize, function: fn(&mut [usize; 2]) -> Result<()>) -> Option<String> {
        let mut arguments = Versioned { size, extensions: 0, fields: [0usize; 2] };
        // SAFETY: the struct is the function's.
        let mut failure = unsafe { enter((&raw mut arguments).cast(), function) };
        let message = failure.get().ok().map(|failure| failure.message().to_owned());
        failure.destroy().unwrap();
        message
    }

    #[test]
    fn a_panic_becomes_an_error() {
        assert_eq!(failure_of(32, |_| Ok(())), None);
        assert_eq!(failure_of(32, |_| panic!("no {}", 7)).unwrap(), "Tensorkiln has a bug: no 7");
    }

    #[test]
    fn a_struct_that_lacks_fields_is_refused() {
        assert!(failure_of(24, |_| Ok(())).unwrap().contains("too old"));
    }
}
