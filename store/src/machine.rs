//! The machine's cores, and its allocator.

use std::mem::MaybeUninit;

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

pub(crate) const HUGE_PAGE: usize = 2 << 20;

/// An empty vector with room for `len` bytes, in huge pages where the kernel has them. What is never
/// written takes no memory.
pub fn large_buffer(len: u64) -> Vec<u8> {
    // Beyond this, it grows as any vector does.
    const MOST_RESERVED: u64 = 256 << 20;

    let mut buffer: Vec<u8> = Vec::new();
    if buffer.try_reserve_exact(len.min(MOST_RESERVED) as usize).is_ok() {
        advise_huge_pages(buffer.spare_capacity_mut());
    }
    buffer
}

/// Asks for huge pages behind a large allocation. Taking small pages one by one would cost more than
/// filling them.
pub fn advise_huge_pages<T>(memory: &mut [MaybeUninit<T>]) {
    if size_of_val(memory) >= 2 * HUGE_PAGE {
        #[cfg(target_os = "linux")]
        {
            let start = memory.as_mut_ptr().cast::<u8>();
            let skipped = start.addr().next_multiple_of(HUGE_PAGE) - start.addr();
            let len = (size_of_val(memory) - skipped) / HUGE_PAGE * HUGE_PAGE;
            // SAFETY: the pages are the caller's own, and this advice doesn't change what they hold.
            #[allow(unsafe_code)]
            unsafe {
                nix::libc::madvise(start.add(skipped).cast(), len, nix::libc::MADV_HUGEPAGE);
            }
        }
    }
}
