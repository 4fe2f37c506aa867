//! Copies of equal blocks that lie at equal distances.

use super::copy::{copy, load, store};

/// The shape of a strided transfer, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Strided {
    /// The length of each block.
    pub block: usize,
    /// The number of blocks.
    pub count: usize,
    /// From the start of one block to the next, at the destination.
    pub dest_stride: isize,
    /// The same at the source.
    pub source_stride: isize,
}

impl Strided {
    /// Whether it moves nothing.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.block == 0 || self.count == 0
    }

    /// What the side with this `stride` touches: how far below its first block the lowest one
    /// starts, and the length from there to the end of the highest. The length saturates.
    #[inline]
    pub fn reach(&self, stride: isize) -> (usize, usize) {
        if self.is_empty() {
            return (0, 0);
        }
        let distance = stride.unsigned_abs().saturating_mul(self.count - 1);
        (if stride < 0 { distance } else { 0 }, distance.saturating_add(self.block))
    }
}

/// Copies the blocks of `shape`. They may race, as for [`copy`].
///
/// # Safety
/// Every block is valid for reads at `source` and for writes at `dest`.
pub unsafe fn copy_strided(dest: *mut u8, source: *const u8, shape: &Strided) {
    let dense =
        shape.dest_stride == shape.block as isize && shape.source_stride == shape.dest_stride;
    // SAFETY: each arm moves exactly the blocks.
    unsafe {
        match shape.block {
            block if dense => copy(dest, source, block * shape.count),
            1 => each_word::<u8>(dest, source, shape),
            2 => each_word::<u16>(dest, source, shape),
            4 => each_word::<u32>(dest, source, shape),
            8 => each_word::<u64>(dest, source, shape),
            16 => each_block(dest, source, shape, |from| from, |to, from| copy(to, from, 16)),
            block => each_block(dest, source, shape, |from| from, |to, from| copy(to, from, block)),
        }
    }
}

/// # Safety
/// As for [`copy_strided`], with blocks of the size of `T`, an integer.
#[inline(always)]
unsafe fn each_word<T: Copy>(dest: *mut u8, source: *const u8, shape: &Strided) {
    // SAFETY: the caller's promise.
    unsafe {
        each_block(
            dest,
            source,
            shape,
            |from| load::<T>(from.cast()),
            |to, word| store(to.cast(), word),
        )
    }
}

/// Calls `take` on each source block, and `give` on its destination. It takes four before it gives
/// them, which nearly doubles the rate for words.
#[inline(always)]
fn each_block<T>(
    mut dest: *mut u8,
    mut source: *const u8,
    &Strided { count, dest_stride, source_stride, .. }: &Strided,
    take: impl Fn(*const u8) -> T,
    give: impl Fn(*mut u8, T),
) {
    let mut take_next = || {
        let taken = take(source);
        source = source.wrapping_offset(source_stride);
        taken
    };
    let mut give_next = |taken| {
        give(dest, taken);
        dest = dest.wrapping_offset(dest_stride);
    };
    for _ in 0..count / 4 {
        [take_next(), take_next(), take_next(), take_next()].into_iter().for_each(&mut give_next);
    }
    (0..count % 4).for_each(|_| give_next(take_next()));
}
