//! C's strings and arrays.

use std::borrow::Cow;
use std::ffi::{CStr, CString, c_char};
use std::marker::PhantomData;

/// A `const char*` argument. Only a caller in C can make one.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Text<'a>(*const c_char, PhantomData<&'a CStr>);

impl<'a> Text<'a> {
    /// Null is the empty string.
    pub fn as_c_str(self) -> &'a CStr {
        // SAFETY: the header asks for a string that ends in a zero and outlasts the call.
        if self.0.is_null() { c"" } else { unsafe { CStr::from_ptr(self.0) } }
    }

    pub fn get(self) -> Cow<'a, str> {
        self.as_c_str().to_string_lossy()
    }
}

/// A zero inside the text is written as `\0`.
pub fn c_string(text: &str) -> CString {
    CString::new(text.replace('\0', "\\0")).unwrap_or_default()
}

/// Empty if the pointer is null or the length negative.
///
/// # Safety
/// Otherwise `items` points to that many values, which do not change during `'a`.
pub unsafe fn array<'a, T>(items: *const T, length: impl TryInto<usize>) -> &'a [T] {
    match length.try_into() {
        // SAFETY: the caller's promise.
        Ok(length) if !items.is_null() => unsafe { std::slice::from_raw_parts(items, length) },
        _ => &[],
    }
}

/// Writes as many items as there is room for.
///
/// # Safety
/// Unless it is null, `target` has room for `room` values.
pub unsafe fn fill<T>(target: *mut T, room: impl TryInto<usize>, items: impl IntoIterator<Item = T>) {
    let room = if target.is_null() { 0 } else { room.try_into().unwrap_or(0) };
    for (index, item) in items.into_iter().take(room).enumerate() {
        // SAFETY: the caller's promise.
        unsafe { target.add(index).write(item) };
    }
}

/// The item at an index that C gave.
pub fn at<T>(items: &[T], index: impl TryInto<usize>) -> Option<&T> {
    items.get(index.try_into().ok()?)
}
