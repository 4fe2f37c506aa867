//! The words of one rank's window that origins change: by instructions from its node, and through
//! its message handler from elsewhere.

use crate::lock::Lock;
use farside_runtime::memory::{LINE, PoolBlock};
use farside_runtime::{Job, Result};
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU8, AtomicU32, AtomicU64, Ordering};

/// A byte for each rank follows it. For a rank on this node it counts the owner's `MPI_Win_post`s to
/// that rank, and for any other, that rank's posts to the owner.
#[repr(C)]
struct Block {
    lock: Lock,
    generation: Generation,
    completions: AtomicU32,
}

#[repr(C, align(64))]
struct Generation(AtomicU64);

const POSTS: usize = std::mem::offset_of!(Block, completions) + size_of::<AtomicU32>();

/// A control block of this node. It lives until all ranks have entered `MPI_Win_free`.
#[derive(Clone, Copy)]
pub struct Control(NonNull<Block>);

// SAFETY: the block is all atomics.
unsafe impl Send for Control {}
// SAFETY: as above.
unsafe impl Sync for Control {}

impl Control {
    /// The memory for one in a window of `ranks`.
    pub fn allocate(job: &'static Job, ranks: usize) -> Result<PoolBlock> {
        let block = PoolBlock::new(job, POSTS + ranks, LINE)?;
        // SAFETY: the block is ours alone so far.
        unsafe { block.start().write_bytes(0, block.offsets().len()) };
        Ok(block)
    }

    /// The one at `offset` of `pe`, if that is on this node.
    ///
    /// # Safety
    /// The offset came from [`allocate`](Self::allocate), and the block outlives the result's use.
    pub unsafe fn find(job: &Job, pe: usize, offset: usize) -> Option<Self> {
        NonNull::new(job.segments().address(pe, offset)?.cast()).map(Self)
    }

    #[inline(always)]
    fn block(&self) -> &Block {
        // SAFETY: the contract of `find`.
        unsafe { self.0.as_ref() }
    }

    #[inline(always)]
    pub fn lock(&self) -> &Lock {
        &self.block().lock
    }

    /// Changes whenever a region goes or moves, so that origins forget what they knew.
    #[inline(always)]
    pub fn generation(&self) -> u64 {
        self.block().generation.0.load(Ordering::Acquire) // [generation]
    }

    pub fn next_generation(&self) {
        self.block().generation.0.fetch_add(1, Ordering::Release); // [generation]
    }

    /// How many access epochs on this rank have ended.
    pub fn completions(&self) -> u32 {
        self.block().completions.load(Ordering::Acquire) // [complete]
    }

    pub fn add_completion(&self) {
        self.block().completions.fetch_add(1, Ordering::Release); // [complete]
    }

    /// # Safety
    /// The window has that `rank`.
    unsafe fn post_count(&self, rank: usize) -> &AtomicU8 {
        // SAFETY: `allocate` made room for it.
        unsafe { self.0.byte_add(POSTS + rank).cast().as_ref() }
    }

    /// The count of posts in the byte of `rank`. It is never more than one ahead of the starts.
    ///
    /// # Safety
    /// The window has that rank.
    pub unsafe fn posts(&self, rank: usize) -> u8 {
        // SAFETY: the caller's promise.
        unsafe { self.post_count(rank) }.load(Ordering::Acquire) // [post]
    }

    /// # Safety
    /// The window has that `rank`.
    pub unsafe fn set_posts(&self, rank: usize, count: u8) {
        // SAFETY: the caller's promise.
        unsafe { self.post_count(rank) }.store(count, Ordering::Release); // [post]
    }
}
