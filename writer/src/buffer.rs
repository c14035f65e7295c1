//! Memory for a shard in the making.

const HUGE_PAGE: usize = 2 << 20;

/// A larger shard grows as any vector does.
const MAX_RESERVED: u64 = 256 << 20;

/// An empty vector with room for a shard, in huge pages where the kernel has them. Taking small
/// pages one by one would cost more than filling them. What is never written takes no memory.
pub(crate) fn for_shard(size_limit: Option<u64>) -> Vec<u8> {
    let mut buffer: Vec<u8> = Vec::new();
    let len = size_limit.unwrap_or(MAX_RESERVED).min(MAX_RESERVED) as usize;
    if len >= 4 * HUGE_PAGE && buffer.try_reserve_exact(len).is_ok() {
        #[cfg(target_os = "linux")]
        {
            let skipped =
                buffer.as_ptr().addr().next_multiple_of(HUGE_PAGE) - buffer.as_ptr().addr();
            let pages = &mut buffer.spare_capacity_mut()[skipped..];
            let len = pages.len() - pages.len() % HUGE_PAGE;
            // SAFETY: the pages are the vector's own, and this advice doesn't change what they hold.
            #[allow(unsafe_code)]
            unsafe {
                nix::libc::madvise(pages.as_mut_ptr().cast(), len, nix::libc::MADV_HUGEPAGE);
            }
        }
    }
    buffer
}
