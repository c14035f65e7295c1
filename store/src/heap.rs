//! Keeping freed memory for the next batch or page.

/// The allocator then keeps up to twice this.
const KEPT_BYTES: usize = 16 << 20;

/// Spares a process that makes and drops large values a page fault for each 4 KiB of them.
///
/// glibc hands free memory back to the kernel once there is twice the largest block that was ever
/// freed, so this frees a large one, untouched. Any large array would do the same. It changes
/// nothing under another allocator, or where the user has set glibc's thresholds.
pub fn keep_freed_memory() {
    let mut block = Vec::<u8>::new();
    let _ = block.try_reserve_exact(KEPT_BYTES);
    std::hint::black_box(block);
}
