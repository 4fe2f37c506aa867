//! Copies of equal blocks that lie at equal distances.

use super::copy::{copy, move_four_words, move_word};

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
            1 => each_block(dest, source, shape, |to, from| move_word::<1>(to, from)),
            2 => each_block(dest, source, shape, |to, from| move_word::<2>(to, from)),
            4 => each_block(dest, source, shape, |to, from| move_word::<4>(to, from)),
            8 => each_word(dest, source, shape),
            12 => each_block(dest, source, shape, |to, from| copy(to, from, 12)),
            16 => each_block(dest, source, shape, |to, from| copy(to, from, 16)),
            24 => each_block(dest, source, shape, |to, from| copy(to, from, 24)),
            block => each_block(dest, source, shape, |to, from| copy(to, from, block)),
        }
    }
}

/// # Safety
/// As for [`copy_strided`], with blocks of 8 bytes.
#[inline(always)]
unsafe fn each_word(mut dest: *mut u8, mut source: *const u8, shape: &Strided) {
    let &Strided { count, dest_stride, source_stride, .. } = shape;
    // SAFETY: the caller's promise.
    unsafe {
        for _ in 0..count / 4 {
            move_four_words(dest, dest_stride, source, source_stride);
            dest = dest.wrapping_offset(dest_stride.wrapping_mul(4));
            source = source.wrapping_offset(source_stride.wrapping_mul(4));
        }
        let rest = Strided { count: count % 4, ..*shape };
        each_block(dest, source, &rest, |to, from| move_word::<8>(to, from));
    }
}

/// Calls `step` on each pair of blocks, four to a turn so that address arithmetic overlaps.
#[inline(always)]
fn each_block(
    mut dest: *mut u8,
    mut source: *const u8,
    &Strided { count, dest_stride, source_stride, .. }: &Strided,
    step: impl Fn(*mut u8, *const u8),
) {
    let mut turn = |blocks: isize| {
        for k in 0..blocks {
            step(dest.wrapping_offset(k * dest_stride), source.wrapping_offset(k * source_stride));
        }
        dest = dest.wrapping_offset(blocks.wrapping_mul(dest_stride));
        source = source.wrapping_offset(blocks.wrapping_mul(source_stride));
    };
    (0..count / 4).for_each(|_| turn(4));
    (0..count % 4).for_each(|_| turn(1));
}
