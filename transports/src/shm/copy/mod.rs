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
    // From here on both buffers no longer fit the first-level cache, and a string move wins because
    // it does not read the lines that it overwrites.
    // SAFETY: the caller's promise.
    unsafe { copy_as::<{ 24 << 10 }>(dest, source, len) }
}

/// [`copy`] for a destination that another core reads, such as a ring or the target of a put.
///
/// Ordinary stores fetch each line before they replace it, which between dies takes three times as
/// long as a string move, which only invalidates it.
///
/// # Safety
/// As for [`copy`].
#[inline]
pub unsafe fn overwrite(dest: *mut u8, source: *const u8, len: usize) {
    // SAFETY: the caller's promise.
    unsafe { copy_as::<1024>(dest, source, len) }
}

/// [`copy`] for a source that another core has just written, whose lines are best asked for early.
///
/// # Safety
/// As for [`copy`].
#[inline]
pub unsafe fn fetch(dest: *mut u8, source: *const u8, len: usize) {
    // SAFETY: the caller's promise.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        if len >= 2048 {
            return arch::fetch_lines(dest, source, len);
        }
        copy(dest, source, len)
    }
}

/// [`fetch`] for one part of a destination that has `whole` bytes. If those would not stay in the
/// caches anyway, it writes past them, and so does not read the lines that it replaces.
///
/// # Safety
/// As for [`copy`].
#[inline]
pub unsafe fn fetch_part(dest: *mut u8, source: *const u8, len: usize, whole: usize) {
    // SAFETY: the caller's promise.
    unsafe {
        if !arch::try_streaming(dest, source, len, whole) {
            fetch(dest, source, len)
        }
    }
}

/// The same for [`copy`].
///
/// # Safety
/// As for [`copy`].
#[inline]
pub unsafe fn copy_part(dest: *mut u8, source: *const u8, len: usize, whole: usize) {
    // SAFETY: the caller's promise.
    unsafe {
        if !arch::try_streaming(dest, source, len, whole) {
            copy(dest, source, len)
        }
    }
}

/// A string move is slow to start, so it is used from `STRING` bytes on.
///
/// # Safety
/// As for [`copy`].
#[inline(always)]
unsafe fn copy_as<const STRING: usize>(dest: *mut u8, source: *const u8, len: usize) {
    // SAFETY: each branch stays within `len` bytes.
    unsafe {
        if len > 16 {
            return arch::copy_long::<STRING>(dest, source, len);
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

#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
mod arch;

#[cfg(test)]
mod tests {
    #[test]
    fn copies_many_megabytes_to_just_past_the_same_place_in_a_page() {
        let source: Vec<u8> = (0..251).cycle().take(13_000_001).collect();
        let mut dest = vec![0xff_u8; source.len() + 8192];
        let to = source.as_ptr().addr().wrapping_sub(dest.as_ptr().addr()) % 4096 + 18;
        // SAFETY: there is room for the offset and the length.
        unsafe { super::copy(dest[to..].as_mut_ptr(), source.as_ptr(), source.len()) };
        assert!(dest[to..][..source.len()] == source);
        assert_eq!([dest[to - 1], dest[to + source.len()]], [0xff; 2]);
    }

    #[test]
    fn copies_exactly_its_range_at_every_length_and_alignment() {
        let source: Vec<u8> = (0..70_000_u32).map(|i| (i % 251) as u8 + 1).collect();
        let mut dest = vec![0; source.len()];
        for len in (0..700).chain([4096, 24_575, 24_576, 65_537]) {
            let same_phase = source.as_ptr().addr().wrapping_sub(dest.as_ptr().addr()) % 64;
            let places = [(0, 0), (1, 0), (0, 3), (17, 40), (63, 63), (same_phase, 0)];
            let copies: [unsafe fn(_, _, _); _] =
                [super::copy, super::overwrite, super::fetch, |dest, source, len| {
                    // SAFETY: as below.
                    unsafe { super::fetch_part(dest, source, len, usize::MAX) }
                }];
            for ((to, from), copy) in
                places.into_iter().flat_map(|place| copies.map(|copy| (place, copy)))
            {
                let dest = &mut dest[..len + 200];
                dest.fill(0);
                // SAFETY: both buffers have room for the offset and the length.
                unsafe { copy(dest[to..].as_mut_ptr(), source[from..].as_ptr(), len) };
                assert_eq!(dest[to..to + len], source[from..from + len]);
                assert!(dest[..to].iter().chain(&dest[to + len..]).all(|&byte| byte == 0));
            }
        }
    }
}
