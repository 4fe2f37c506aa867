//! The instructions for x86-64.

use std::arch::asm;

word_access! {
    1 => "movzx {v:e}, byte ptr [{at}]", "mov [{at}], {v:l}";
    2 => "movzx {v:e}, word ptr [{at}]", "mov [{at}], {v:x}";
    4 => "mov {v:e}, [{at}]", "mov [{at}], {v:e}";
    _ => "mov {v}, [{at}]", "mov [{at}], {v}";
}

/// Below this, vector moves stay in the first-level cache.
const VECTORS: usize = 24 << 10;
/// From here on two buffers no longer fit the last level, and streaming stores do best.
const STREAMING: usize = 12 << 20;

/// # Safety
/// As for [`super::copy`], and `len` is over 16.
#[inline]
pub unsafe fn copy_long<const STRING: usize>(dest: *mut u8, source: *const u8, len: usize) {
    if len > 64 {
        // SAFETY: the caller's promise.
        return unsafe { copy_lines::<STRING>(dest, source, len) };
    }
    // SAFETY: the first and last 16 bytes, and if there are over 32 the two pieces next to
    // them, lie inside the buffers and cover them.
    unsafe {
        asm!(
            "movups {a}, [{s}]",
            "movups {b}, [{s} + {n} - 16]",
            "cmp {n}, 32",
            "jbe 2f",
            "movups {c}, [{s} + 16]",
            "movups {e}, [{s} + {n} - 32]",
            "movups [{d} + 16], {c}",
            "movups [{d} + {n} - 32], {e}",
            "2:",
            "movups [{d}], {a}",
            "movups [{d} + {n} - 16], {b}",
            d = in(reg) dest, s = in(reg) source, n = in(reg) len,
            a = out(xmm_reg) _, b = out(xmm_reg) _, c = out(xmm_reg) _, e = out(xmm_reg) _,
            options(nostack),
        );
    }
}

/// # Safety
/// As for [`super::copy`], and `len` is over 64.
#[inline(never)]
unsafe fn copy_lines<const STRING: usize>(dest: *mut u8, source: *const u8, len: usize) {
    let modern = is_modern();
    // SAFETY: each copies exactly `len` bytes, with instructions that this processor has.
    unsafe {
        if modern && len >= STRING && try_string_move(dest, source, len) {
            return;
        }
        if modern && len < VECTORS {
            copy_avx512::<0>(dest, source, len);
        } else if modern && len >= STREAMING {
            stream_avx512(dest, source, len);
        } else {
            asm!("call {}", in(reg) libc::memmove as *const (), in("rdi") dest,
                in("rsi") source, in("rdx") len, clobber_abi("C"));
        }
    }
}

/// # Safety
/// As for [`copy_lines`].
#[inline(never)]
pub unsafe fn fetch_lines(dest: *mut u8, source: *const u8, len: usize) {
    // A string move wins if it is long and has no bytes to shift.
    let aligned = (dest.addr() ^ source.addr()).is_multiple_of(64);
    // SAFETY: the caller's promise, and the processor has the instructions.
    unsafe {
        if is_modern() && !(aligned && len > 8 << 10) {
            copy_avx512::<1024>(dest, source, len)
        } else {
            copy_lines::<0>(dest, source, len)
        }
    }
}

/// Copies past the caches and returns true, if the `whole` destination would not stay in them.
///
/// # Safety
/// As for [`super::copy`].
#[inline(always)]
pub unsafe fn try_streaming(dest: *mut u8, source: *const u8, len: usize, whole: usize) -> bool {
    let streams = len >= 4096 && whole >= STREAMING && is_modern();
    if streams {
        // SAFETY: the caller's promise, and the processor has the instructions.
        unsafe { stream_avx512(dest, source, len) };
    }
    streams
}

/// VBMI2 marks the processors that run 64-byte moves without lowering their clock.
#[inline(always)]
fn is_modern() -> bool {
    is_x86_feature_detected!("avx512vbmi2")
}

/// Copies with `rep movsb` and returns true, unless the destination is just past the source in
/// its page, where some processors run that slowly.
///
/// # Safety
/// As for [`super::copy`].
#[inline(always)]
unsafe fn try_string_move(dest: *mut u8, source: *const u8, len: usize) -> bool {
    if (1..64).contains(&(dest.addr().wrapping_sub(source.addr()) % 4096)) {
        return false;
    }
    // SAFETY: it moves exactly `len` bytes.
    unsafe {
        asm!("rep movsb", inout("rdi") dest => _, inout("rsi") source => _,
            inout("rcx") len => _, options(nostack, preserves_flags));
    }
    true
}

/// Writes whole lines of `dest` past the caches.
///
/// # Safety
/// As for [`copy_avx512`], and `len` is at least 1024.
#[inline(never)]
unsafe fn stream_avx512(dest: *mut u8, source: *const u8, len: usize) {
    let start = 128 - dest.addr() % 64;
    let end = start + (len - start - 128) / 128 * 128;
    // SAFETY: the three parts lie inside the buffers and cover them. The fence orders the
    // streaming stores as if they were ordinary ones.
    unsafe {
        copy_avx512::<0>(dest, source, start);
        asm!(
            "sfence",
            "2:",
            "prefetcht0 [{s} + {i} + 2048]",
            "prefetcht0 [{s} + {i} + 2112]",
            "vmovdqu64 zmm16, [{s} + {i}]",
            "vmovdqu64 zmm17, [{s} + {i} + 64]",
            "vmovntdq [{d} + {i}], zmm16",
            "vmovntdq [{d} + {i} + 64], zmm17",
            "add {i}, 128",
            "cmp {i}, {end}",
            "jb 2b",
            "sfence",
            d = in(reg) dest, s = in(reg) source, end = in(reg) end, i = inout(reg) start => _,
            out("zmm16") _, out("zmm17") _, options(nostack),
        );
        copy_avx512::<0>(dest.add(end), source.add(end), len - end);
    }
}

/// Moves the first and last 64 bytes wherever they lie, and between them whole lines of `dest`.
/// Unless `AHEAD` is 0 it prefetches the source at that distance. Registers from 16 up need no
/// `vzeroupper`.
///
/// # Safety
/// As for [`copy_lines`], and the processor has AVX-512.
#[inline(always)]
unsafe fn copy_avx512<const AHEAD: usize>(dest: *mut u8, source: *const u8, len: usize) {
    // SAFETY: a line is moved only while it starts before the last 64 bytes.
    unsafe {
        asm!(
            "vmovdqu64 zmm16, [{s}]",
            "vmovdqu64 zmm20, [{s} + {last}]",
            "vmovdqu64 [{d}], zmm16",
            "lea {bound}, [{last} - 192]",
            "jmp 3f",
            ".p2align 4",
            "2:",
            ".if {ahead}",
            "prefetcht0 [{s} + {i} + {ahead}]",
            "prefetcht0 [{s} + {i} + {ahead} + 64]",
            "prefetcht0 [{s} + {i} + {ahead} + 128]",
            "prefetcht0 [{s} + {i} + {ahead} + 192]",
            ".endif",
            "vmovdqu64 zmm16, [{s} + {i}]",
            "vmovdqu64 zmm17, [{s} + {i} + 64]",
            "vmovdqu64 zmm18, [{s} + {i} + 128]",
            "vmovdqu64 zmm19, [{s} + {i} + 192]",
            "vmovdqa64 [{d} + {i}], zmm16",
            "vmovdqa64 [{d} + {i} + 64], zmm17",
            "vmovdqa64 [{d} + {i} + 128], zmm18",
            "vmovdqa64 [{d} + {i} + 192], zmm19",
            "add {i}, 256",
            "3:",
            "cmp {i}, {bound}",
            "jl 2b",
            "jmp 5f",
            "4:",
            "vmovdqu64 zmm16, [{s} + {i}]",
            "vmovdqa64 [{d} + {i}], zmm16",
            "add {i}, 64",
            "5:",
            "cmp {i}, {last}",
            "jl 4b",
            "vmovdqu64 [{d} + {last}], zmm20",
            d = in(reg) dest, s = in(reg) source, last = in(reg) len - 64,
            i = inout(reg) 64 - dest.addr() % 64 => _, bound = out(reg) _, ahead = const AHEAD,
            out("zmm16") _, out("zmm17") _, out("zmm18") _, out("zmm19") _, out("zmm20") _,
            options(nostack),
        );
    }
}
