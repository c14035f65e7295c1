//! The machine's cores, and its allocator.

/// The cores that this process may use.
pub fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// Has glibc keep up to 32 MiB of freed memory in each heap. That spares a process that makes and
/// drops large values a page fault for each 4 KiB of them. A user's `MALLOC_TRIM_THRESHOLD_` stands.
pub fn keep_freed_memory() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    if std::env::var_os("MALLOC_TRIM_THRESHOLD_").is_none() {
        use nix::libc::{M_MMAP_THRESHOLD, M_TRIM_THRESHOLD, mallopt};
        for threshold in [M_MMAP_THRESHOLD, M_TRIM_THRESHOLD] {
            // SAFETY: it takes the allocator's lock, and changes only when memory is given back.
            #[allow(unsafe_code)]
            unsafe {
                mallopt(threshold, 32 << 20);
            }
        }
    }
}
