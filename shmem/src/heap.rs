//! Blocks of the symmetric heap, and when they are reused.
//!
//! Dropping a [`Block`] only notes it. Each later call that allocates or changes a mode *settles*:
//! a PE takes its notes, completes the operations of all its contexts, and compares its request
//! and its notes with the other PEs'. A block that all have noted has no handle and no operation
//! left anywhere, so all free it, in the same order, and their allocators stay alike. Each note is
//! exchanged once, so blocks that only some PEs have dropped do not slow later calls.

use crate::agreement::{Kind, Request, collect};
use crate::failure::OrFail;
use crate::raw::Heap;
use crate::{Shmem, context};
use farside_collectives::Group;
use farside_runtime::{ErrorKind, Result};
use std::sync::Mutex;

/// The offsets of the blocks that this PE has dropped since it last settled.
static DROPPED: Mutex<Vec<u64>> = Mutex::new(Vec::new());

/// From this size on, an allocation is worth a second barrier to reuse dropped memory at once.
const LARGE: usize = 1 << 20;

/// This PE's claim on a block of every PE's heap.
pub(crate) struct Block<'s> {
    /// This PE's copy.
    pub(crate) start: *mut u8,
    /// From the start of the heap. No two blocks that are claimed or noted have the same.
    pub(crate) offset: usize,
    pub(crate) align: usize,
    pub(crate) my_pe: usize,
    /// [`Job::direct_heaps`](farside_runtime::Job::direct_heaps).
    pub(crate) heaps: &'s [usize],
}

// SAFETY: a block only names memory. The type that holds it decides who may access that.
unsafe impl Send for Block<'_> {}
// SAFETY: as above.
unsafe impl Sync for Block<'_> {}

impl Drop for Block<'_> {
    fn drop(&mut self) {
        DROPPED.lock().unwrap().push(self.offset as u64);
    }
}

/// Forgets the notes of a job that has ended.
pub(crate) fn clear() {
    DROPPED.lock().unwrap().clear();
}

impl Shmem {
    /// Collective. Takes `len` bytes that start with a copy of `initial` and are otherwise zero.
    /// The request covers `len` and `align`.
    #[track_caller]
    pub(crate) fn take_block(
        &self,
        request: Request<'_>,
        (len, align): (usize, usize),
        initial: &[u8],
    ) -> Result<Block<'_>> {
        let reserve = |heap: &mut Heap| {
            let start = match heap.reserve(len, align, initial.len() < len) {
                Err(cause) if cause.kind() != ErrorKind::OutOfMemory => return Err(cause),
                start => start,
            };
            // SAFETY: the block has `len` bytes, and no PE has a handle to it yet.
            Ok(start
                .inspect(|at| unsafe { at.copy_from(initial.as_ptr(), initial.len().min(len)) }))
        };
        let start = self.with_heap(|heap, world| {
            let early = if len < LARGE { reserve(heap)?.ok() } else { None };
            self.settle_in(heap, world, request)?;
            if let Some(start) = early {
                return Ok(Ok(start));
            }
            let start = reserve(heap)?;
            let (found, how) = if start.is_ok() { (1, "has") } else { (0, "lacks") };
            Request::new(Kind::Allocate, found, 0, format_args!("{how} room for {len} bytes"))
                .agree(world, 0)?;
            Ok(start)
        })?;
        let offset = start.addr() - self.heap_start().addr();
        Ok(Block { start, offset, align, my_pe: self.my_pe(), heaps: &self.heaps })
    }

    /// Collective. When it returns, every PE has made `request` and completed its operations.
    #[track_caller]
    pub(crate) fn settle(&self, request: Request<'_>) {
        self.with_heap(|heap, world| self.settle_in(heap, world, request));
    }

    fn settle_in(&self, heap: &mut Heap, world: &mut Group, request: Request<'_>) -> Result {
        const SEVERAL: u64 = u64::MAX;
        // The notes come first: another thread may use a block and drop it at any time.
        let dropped = std::mem::take(&mut *DROPPED.lock().unwrap());
        context::complete_all()?;
        let summary = match dropped[..] {
            [] => 0,
            [offset] => offset + 1,
            _ => SEVERAL,
        };
        let mut unused = dropped;
        if !request.agree(world, summary)? || summary == SEVERAL {
            let mut drops = self.drops.borrow_mut();
            unused = collect(world, &unused)?;
            unused.retain(|&offset| {
                let pes = drops.remove(&offset).unwrap_or(0) + 1;
                if pes < self.n_pes() {
                    drops.insert(offset, pes);
                }
                pes == self.n_pes()
            });
        }
        unused.into_iter().try_for_each(|offset| {
            // SAFETY: every PE has dropped the block, and then completed its operations.
            unsafe { heap.unreserve(self.heap_start().add(offset as usize)) }
        })
    }

    #[track_caller]
    fn with_heap<T>(&self, work: impl FnOnce(&mut Heap, &mut Group) -> Result<T>) -> T {
        // SAFETY: this call has the world team's turn.
        self.take_turn(|_| unsafe { self.library.with_heap(work) }).or_fail()
    }

    fn heap_start(&self) -> *mut u8 {
        let job = self.library.job();
        job.segments().own(job.layout().heap)
    }
}
