//! The instructions for AArch64.

use std::arch::asm;

word_access! {
    1 => "ldrb {v:w}, [{at}]", "strb {v:w}, [{at}]";
    2 => "ldrh {v:w}, [{at}]", "strh {v:w}, [{at}]";
    4 => "ldr {v:w}, [{at}]", "str {v:w}, [{at}]";
    _ => "ldr {v}, [{at}]", "str {v}, [{at}]";
}

/// # Safety
/// As for [`super::copy`].
#[inline]
pub unsafe fn copy_long<const STRING: usize>(dest: *mut u8, source: *const u8, len: usize) {
    // SAFETY: a call of `memmove` by the C convention, hidden from the compiler.
    unsafe {
        asm!("blr {}", in(reg) libc::memmove as *const (), in("x0") dest, in("x1") source,
            in("x2") len, clobber_abi("C"));
    }
}

/// These processors notice a stream of whole lines themselves.
///
/// # Safety
/// It touches nothing.
#[inline(always)]
pub unsafe fn try_streaming(_: *mut u8, _: *const u8, _: usize, _: usize) -> bool {
    false
}
