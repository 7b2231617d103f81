//! glibc keeps freed blocks for later, which would leave an unloaded version's weights resident.
#![allow(unsafe_code)]

pub fn release_free_pages() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    {
        // SAFETY: this is the function's signature in glibc. It takes any number, from any thread.
        unsafe extern "C" {
            safe fn malloc_trim(spare_bytes: usize) -> std::ffi::c_int;
        }
        malloc_trim(0);
    }
}
