//! Copies that may race with another PE's loads and stores.
//!
//! A racing `memcpy` is undefined in Rust, so every access here is inline assembly, which the
//! compiler must treat like relaxed atomic accesses to each byte. A race gives a mix of old and new
//! bytes and nothing worse.
//!
//! Up to 16 bytes, each byte is written once, and 1, 2, 4 or 8 bytes take a single store. Programs
//! put flags that way, and a second store could undo the target's reset of the flag.

use std::arch::asm;
use std::mem::MaybeUninit;

/// Copies `len` bytes.
///
/// # Safety
/// `source` is valid for reads and `dest` for writes of `len` bytes. They are equal or disjoint.
#[inline]
pub unsafe fn copy(dest: *mut u8, source: *const u8, len: usize) {
    // SAFETY: each branch stays within `len` bytes.
    unsafe {
        if len > 16 {
            return arch::copy_long(dest, source, len);
        }
        if len == 8 {
            return move_word::<8>(dest, source);
        }
        if len == 16 {
            move_word::<8>(dest, source);
            return move_word::<8>(dest.add(8), source.add(8));
        }
        if len & 8 != 0 {
            move_word::<8>(dest, source);
        }
        if len & 4 != 0 {
            move_word::<4>(dest.add(len & 8), source.add(len & 8));
        }
        if len & 2 != 0 {
            move_word::<2>(dest.add(len & 12), source.add(len & 12));
        }
        if len & 1 != 0 {
            move_word::<1>(dest.add(len & 14), source.add(len & 14));
        }
    }
}

/// [`copy`] for a destination whose lines are in another core's cache, such as a ring's.
///
/// Ordinary stores fetch each line before they replace it, which between dies takes three times as
/// long as a string move, which only invalidates it.
///
/// # Safety
/// As for [`copy`].
#[inline]
pub unsafe fn overwrite(dest: *mut u8, source: *const u8, len: usize) {
    // SAFETY: the caller's promise.
    unsafe {
        // A string move is slow to start.
        #[cfg(target_arch = "x86_64")]
        if len >= 1024 && arch::try_string_move(dest, source, len) {
            return;
        }
        copy(dest, source, len);
    }
}

/// Reads a value that need not be aligned.
///
/// # Safety
/// `source` is valid for reads, and every bit pattern is a valid `T`.
#[inline(always)]
pub unsafe fn load<T: Copy>(source: *const T) -> T {
    let mut value = MaybeUninit::<T>::uninit();
    let (to, from) = (value.as_mut_ptr().cast::<u8>(), source.cast::<u8>());
    // SAFETY: each arm fills exactly the bytes of `value`.
    unsafe {
        match size_of::<T>() {
            1 => to.write(arch::load::<1>(from) as u8),
            2 => to.cast::<u16>().write_unaligned(arch::load::<2>(from) as u16),
            4 => to.cast::<u32>().write_unaligned(arch::load::<4>(from) as u32),
            8 => to.cast::<u64>().write_unaligned(arch::load::<8>(from)),
            len => copy(to, from, len),
        }
        value.assume_init()
    }
}

/// Writes a value that need not be aligned.
///
/// # Safety
/// `dest` is valid for writes, and `T` has no padding.
#[inline(always)]
pub unsafe fn store<T: Copy>(dest: *mut T, value: T) {
    let (to, from) = (dest.cast::<u8>(), (&raw const value).cast::<u8>());
    // SAFETY: each arm reads exactly the bytes of `value`, which are all initialized.
    unsafe {
        match size_of::<T>() {
            1 => arch::store::<1>(to, from.read().into()),
            2 => arch::store::<2>(to, from.cast::<u16>().read_unaligned().into()),
            4 => arch::store::<4>(to, from.cast::<u32>().read_unaligned().into()),
            8 => arch::store::<8>(to, from.cast::<u64>().read_unaligned()),
            len => copy(to, from, len),
        }
    }
}

/// Moves `N` bytes, which is 1, 2, 4 or 8, with one load and one store.
///
/// # Safety
/// As for [`copy`].
#[inline(always)]
pub(super) unsafe fn move_word<const N: usize>(dest: *mut u8, source: *const u8) {
    // SAFETY: the caller vouches for both addresses.
    unsafe { arch::store::<N>(dest, arch::load::<N>(source)) }
}

/// Moves four words of 8 bytes that lie these strides apart. Indexed addresses need no arithmetic
/// between the moves, which doubles their rate.
///
/// # Safety
/// As for [`copy`], for each word.
#[inline(always)]
pub(super) unsafe fn move_four_words(
    dest: *mut u8,
    dest_stride: isize,
    source: *const u8,
    source_stride: isize,
) {
    macro_rules! moves {
        ($($line:literal),+) => {
            // SAFETY: four loads and four stores, at the places that the caller vouches for.
            unsafe {
                asm!($($line),+, d = in(reg) dest, d1 = in(reg) dest_stride,
                    d2 = in(reg) dest_stride.wrapping_mul(2), d3 = in(reg) dest_stride.wrapping_mul(3),
                    s = in(reg) source, s1 = in(reg) source_stride,
                    s2 = in(reg) source_stride.wrapping_mul(2), s3 = in(reg) source_stride.wrapping_mul(3),
                    a = out(reg) _, b = out(reg) _, options(nostack, preserves_flags))
            }
        };
    }
    #[cfg(target_arch = "x86_64")]
    moves! {
        "mov {a}, [{s}]", "mov {b}, [{s} + {s1}]", "mov [{d}], {a}", "mov [{d} + {d1}], {b}",
        "mov {a}, [{s} + {s2}]", "mov {b}, [{s} + {s3}]", "mov [{d} + {d2}], {a}", "mov [{d} + {d3}], {b}"
    }
    #[cfg(target_arch = "aarch64")]
    moves! {
        "ldr {a}, [{s}]", "ldr {b}, [{s}, {s1}]", "str {a}, [{d}]", "str {b}, [{d}, {d1}]",
        "ldr {a}, [{s}, {s2}]", "ldr {b}, [{s}, {s3}]", "str {a}, [{d}, {d2}]", "str {b}, [{d}, {d3}]"
    }
}

/// Defines `load` and `store` from the instructions for 1, 2, 4 and 8 bytes.
macro_rules! word_access {
    ($($bytes:pat => $load:literal, $store:literal;)*) => {
        /// # Safety
        /// `at` is valid for reads of `N` bytes.
        #[inline(always)]
        pub unsafe fn load<const N: usize>(at: *const u8) -> u64 {
            let value;
            match N {
                // SAFETY: one load of `N` bytes.
                $($bytes => unsafe {
                    asm!($load, v = lateout(reg) value, at = in(reg) at,
                        options(nostack, preserves_flags, readonly))
                },)*
            }
            value
        }

        /// # Safety
        /// `at` is valid for writes of `N` bytes.
        #[inline(always)]
        pub unsafe fn store<const N: usize>(at: *mut u8, value: u64) {
            match N {
                // SAFETY: one store of `N` bytes.
                $($bytes => unsafe {
                    asm!($store, v = in(reg) value, at = in(reg) at,
                        options(nostack, preserves_flags))
                },)*
            }
        }
    };
}

#[cfg(target_arch = "x86_64")]
mod arch {
    use super::asm;

    word_access! {
        1 => "movzx {v:e}, byte ptr [{at}]", "mov [{at}], {v:l}";
        2 => "movzx {v:e}, word ptr [{at}]", "mov [{at}], {v:x}";
        4 => "mov {v:e}, [{at}]", "mov [{at}], {v:e}";
        _ => "mov {v}, [{at}]", "mov [{at}], {v}";
    }

    /// From here on both buffers no longer fit the first-level cache, and `rep movsb` wins because
    /// it does not read the lines that it overwrites.
    const STRING_MOVE: usize = 24 << 10;

    /// # Safety
    /// As for [`super::copy`], and `len` is over 16.
    #[inline]
    pub unsafe fn copy_long(dest: *mut u8, source: *const u8, len: usize) {
        if len > 64 {
            // SAFETY: the caller's promise.
            return unsafe { copy_lines(dest, source, len) };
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
    unsafe fn copy_lines(dest: *mut u8, source: *const u8, len: usize) {
        // VBMI2 marks the processors that run 64-byte moves without lowering their clock.
        let modern = is_x86_feature_detected!("avx512vbmi2");
        // SAFETY: each copies exactly `len` bytes, with instructions that this processor has.
        unsafe {
            if modern && len < STRING_MOVE {
                copy_avx512(dest, source, len);
            } else if !(modern && try_string_move(dest, source, len)) {
                asm!("call {}", in(reg) libc::memmove as *const (), in("rdi") dest,
                    in("rsi") source, in("rdx") len, clobber_abi("C"));
            }
        }
    }

    /// Copies with `rep movsb` and returns true, unless the destination is just past the source in
    /// its page, where some processors run that slowly.
    ///
    /// # Safety
    /// As for [`super::copy`].
    #[inline(always)]
    pub unsafe fn try_string_move(dest: *mut u8, source: *const u8, len: usize) -> bool {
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

    /// Moves the first and last 64 bytes wherever they lie, and between them whole lines of `dest`.
    /// Registers from 16 up need no `vzeroupper`.
    ///
    /// # Safety
    /// As for [`copy_lines`], and the processor has AVX-512.
    #[inline(always)]
    unsafe fn copy_avx512(dest: *mut u8, source: *const u8, len: usize) {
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
                i = inout(reg) 64 - dest.addr() % 64 => _, bound = out(reg) _,
                out("zmm16") _, out("zmm17") _, out("zmm18") _, out("zmm19") _, out("zmm20") _,
                options(nostack),
            );
        }
    }
}

#[cfg(target_arch = "aarch64")]
mod arch {
    use super::asm;

    word_access! {
        1 => "ldrb {v:w}, [{at}]", "strb {v:w}, [{at}]";
        2 => "ldrh {v:w}, [{at}]", "strh {v:w}, [{at}]";
        4 => "ldr {v:w}, [{at}]", "str {v:w}, [{at}]";
        _ => "ldr {v}, [{at}]", "str {v}, [{at}]";
    }

    /// # Safety
    /// As for [`super::copy`].
    #[inline]
    pub unsafe fn copy_long(dest: *mut u8, source: *const u8, len: usize) {
        // SAFETY: a call of `memmove` by the C convention, hidden from the compiler.
        unsafe {
            asm!("blr {}", in(reg) libc::memmove as *const (), in("x0") dest, in("x1") source,
                in("x2") len, clobber_abi("C"));
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn copies_exactly_its_range_at_every_length_and_alignment() {
        let source: Vec<u8> = (0..70_000_u32).map(|i| (i % 251) as u8 + 1).collect();
        let mut dest = vec![0; source.len()];
        for len in (0..700).chain([4096, 24_575, 24_576, 65_537]) {
            let same_phase = source.as_ptr().addr().wrapping_sub(dest.as_ptr().addr()) % 64;
            for (to, from) in [(0, 0), (1, 0), (0, 3), (17, 40), (63, 63), (same_phase, 0)] {
                let dest = &mut dest[..len + 200];
                dest.fill(0);
                // SAFETY: both buffers have room for the offset and the length.
                unsafe { super::copy(dest[to..].as_mut_ptr(), source[from..].as_ptr(), len) };
                assert_eq!(dest[to..to + len], source[from..from + len]);
                assert!(dest[..to].iter().chain(&dest[to + len..]).all(|&byte| byte == 0));
            }
        }
    }
}
