//! `TF_TString`, an element of a tensor of strings.
//!
//! Its layout is part of the API, since TensorFlow's header has inline functions that read, grow and `free` one. It is
//! three words, of which the first byte's low two bits give the form. The length is stored above those bits.

use std::ffi::{c_int, c_void};

use crate::abi::array;

/// A byte of length, and then the text itself with a zero after it.
const SMALL: u8 = 0;
/// The length, the capacity, and a block from `malloc`.
const LARGE: u8 = 1;
/// The length and the text's distance from this string, in 32 bits each.
const OFFSET: u8 = 2;
/// The length, the text, and perhaps an [`Owner`] of it.
const VIEW: u8 = 3;

const SMALL_CAPACITY: usize = size_of::<TString>() - 2;

#[derive(Clone, Copy)]
#[repr(C)]
pub union TString {
    bytes: [u8; 3 * size_of::<usize>()],
    halves: [u32; 2],
    large: Large,
    view: View,
}

#[derive(Clone, Copy)]
#[repr(C)]
struct Large {
    length_and_form: usize,
    capacity: usize,
    text: *mut u8,
}

#[derive(Clone, Copy)]
#[repr(C)]
struct View {
    length_and_form: usize,
    text: *const u8,
    owner: *mut Owner,
}

#[repr(C)]
struct Owner {
    retain: unsafe extern "C" fn(*mut Owner),
    release: unsafe extern "C" fn(*mut Owner) -> bool,
    object: *mut c_void,
}

impl TString {
    const EMPTY: Self = Self { bytes: [0; _] };

    /// Whoever keeps it must [`clear`](Self::clear) it in the end.
    pub fn new(text: &[u8]) -> Self {
        let length = text.len();
        if length <= SMALL_CAPACITY {
            let mut bytes = [0; _];
            bytes[0] = (length as u8) << 2 | SMALL;
            bytes[1..=length].copy_from_slice(text);
            return Self { bytes };
        }
        let size = (length + 1).next_multiple_of(16);
        // SAFETY: the block is checked, and has room for the text and a zero.
        unsafe {
            let block = libc::malloc(size).cast::<u8>();
            if block.is_null() {
                std::alloc::handle_alloc_error(std::alloc::Layout::for_value(text));
            }
            block.copy_from_nonoverlapping(text.as_ptr(), length);
            block.add(length).write(0);
            let length_and_form = length << 2 | usize::from(LARGE);
            Self { large: Large { length_and_form, capacity: size - 1, text: block } }
        }
    }

    fn form(&self) -> u8 {
        // SAFETY: every form starts with this byte.
        unsafe { self.bytes[0] & 3 }
    }

    pub fn text(&self) -> &[u8] {
        // SAFETY: the form says which field holds, and a string that has been initialised points to its text.
        unsafe {
            match self.form() {
                SMALL => &self.bytes[1..=usize::from(self.bytes[0] >> 2).min(SMALL_CAPACITY)],
                LARGE => array(self.large.text, self.large.length_and_form >> 2),
                OFFSET => {
                    let address = std::ptr::from_ref(self).addr() + self.halves[1] as usize;
                    array(std::ptr::with_exposed_provenance(address), self.halves[0] >> 2)
                }
                _ => array(self.view.text, self.view.length_and_form >> 2),
            }
        }
    }

    /// Frees what it holds.
    pub fn clear(&mut self) {
        // SAFETY: the form says which field holds. The string is then emptied, so nothing is freed twice.
        unsafe {
            match self.form() {
                LARGE => libc::free(self.large.text.cast()),
                VIEW if !self.view.owner.is_null() => _ = ((*self.view.owner).release)(self.view.owner),
                _ => return,
            }
        }
        *self = Self::EMPTY;
    }

    fn replace(&mut self, new: Self) {
        self.clear();
        *self = new;
    }
}

#[unsafe(no_mangle)]
extern "C" fn TF_StringInit(string: &mut std::mem::MaybeUninit<TString>) {
    string.write(TString::EMPTY);
}

#[unsafe(no_mangle)]
unsafe extern "C" fn TF_StringCopy(string: *mut TString, text: *const u8, length: usize) {
    // SAFETY: the header's promise. The text may be the string's own, so it is copied first.
    unsafe {
        let copy = TString::new(array(text, length));
        (*string).replace(copy);
    }
}

#[unsafe(no_mangle)]
extern "C" fn TF_StringAssignView(string: &mut TString, text: *const u8, length: usize) {
    let length_and_form = length << 2 | usize::from(VIEW);
    string.replace(TString { view: View { length_and_form, text, owner: std::ptr::null_mut() } });
}

#[unsafe(no_mangle)]
extern "C" fn TF_StringGetDataPointer(string: &TString) -> *const u8 {
    string.text().as_ptr()
}

#[unsafe(no_mangle)]
extern "C" fn TF_StringGetType(string: &TString) -> c_int {
    string.form().into()
}

#[unsafe(no_mangle)]
extern "C" fn TF_StringGetSize(string: &TString) -> usize {
    string.text().len()
}

#[unsafe(no_mangle)]
extern "C" fn TF_StringGetCapacity(string: &TString) -> usize {
    match string.form() {
        SMALL => SMALL_CAPACITY,
        // SAFETY: the form says so.
        LARGE => unsafe { string.large.capacity },
        _ => 0,
    }
}

#[unsafe(no_mangle)]
extern "C" fn TF_StringDealloc(string: &mut TString) {
    string.clear();
}
