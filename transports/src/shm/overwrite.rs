//! Copies into memory that another core has just read, such as a ring's.

/// [`copy`](super::copy) for a destination whose lines are in another core's cache.
///
/// Ordinary stores fetch each line before they replace it, which between dies takes three times as
/// long as a string move, which only invalidates it.
///
/// # Safety
/// As for [`copy`](super::copy).
#[inline]
pub unsafe fn overwrite(dest: *mut u8, source: *const u8, len: usize) {
    // A string move is slow to start, and slow if the destination is just past the source in its page.
    #[cfg(target_arch = "x86_64")]
    if len >= 1024 && !(1..64).contains(&(dest.addr().wrapping_sub(source.addr()) % 4096)) {
        // SAFETY: it moves exactly `len` bytes.
        return unsafe {
            std::arch::asm!("rep movsb", inout("rdi") dest => _, inout("rsi") source => _,
                inout("rcx") len => _, options(nostack, preserves_flags));
        };
    }
    // SAFETY: the caller's promise.
    unsafe { super::copy(dest, source, len) }
}
