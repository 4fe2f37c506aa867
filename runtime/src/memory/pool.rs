//! Memory that one PE allocates alone, and that the others of its node can address.

use super::Allocator;
use crate::settings::Bytes;
use crate::{Job, Layout, Result, error};
use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};

pub(crate) struct Pool(Mutex<Allocator>);

impl Pool {
    pub(crate) fn new(layout: &Layout) -> Self {
        Self(Mutex::new(Allocator::new(layout.heap - layout.pool)))
    }
}

/// A block of this PE's pool, which holds whatever was there before. Dropping it frees it.
pub struct PoolBlock {
    job: &'static Job,
    offsets: Range<usize>,
}

impl PoolBlock {
    /// Takes `len` bytes at a multiple of `align`, a power of two up to a huge page. All pools and
    /// heaps of the node share one budget.
    pub fn new(job: &'static Job, len: usize, align: usize) -> Result<Self> {
        let pes = job.neighbours().len();
        let budget = job.plan().memory_per_pe().saturating_sub(job.heap_extent()) * pes;
        let refusal = |used: usize| {
            let room =
                Bytes(budget.saturating_sub(used).min(job.layout().heap - job.layout().pool));
            error!(
                OutOfMemory,
                "cannot allocate {} of shared memory: at most {room} are left",
                Bytes(len)
            )
        };
        let mut allocator = job.pool().0.lock().unwrap();
        let block = allocator
            .allocate(len, align)
            .ok_or_else(|| refusal(used(job).load(Ordering::Relaxed)))?;
        let charge = |used: usize| Some(used + block.len()).filter(|&used| used <= budget);
        if let Err(used) = used(job).fetch_update(Ordering::Relaxed, Ordering::Relaxed, charge) {
            allocator.free(block.start);
            return Err(refusal(used));
        }
        let pool = job.layout().pool;
        Ok(Self { job, offsets: pool + block.start..pool + block.end })
    }

    /// Where it lies in this PE's segment.
    #[inline]
    pub fn offsets(&self) -> Range<usize> {
        self.offsets.clone()
    }

    /// Its first byte.
    #[inline]
    pub fn start(&self) -> *mut u8 {
        self.job.segments().own(self.offsets.start)
    }

    /// Stops charging for a block that holds no pages, and never hands out its offsets again.
    pub(super) fn retire(self) {
        used(self.job).fetch_sub(self.offsets.len(), Ordering::Relaxed);
        std::mem::forget(self);
    }
}

fn used(job: &Job) -> &AtomicUsize {
    &job.segments().control(job.neighbours()[0]).expect("a neighbour is mapped").pooled
}

impl Drop for PoolBlock {
    fn drop(&mut self) {
        // SAFETY: the block is ours, and its owner is done with it.
        unsafe { self.job.discard(self.offsets()) };
        self.job.pool().0.lock().unwrap().free(self.offsets.start - self.job.layout().pool);
        used(self.job).fetch_sub(self.offsets.len(), Ordering::Relaxed);
    }
}
