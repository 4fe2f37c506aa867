//! The symmetric heap.
//!
//! Every PE runs the same allocator on the same requests, and the limit is the same on all, so they
//! reach the same offsets and the same refusals without talking. The barrier that the standard puts
//! in each call also compares the requests.

use farside_collectives::Group;
use farside_runtime::memory::{Allocator, Segments};
use farside_runtime::observe::{self, RED_ZONE};
use farside_runtime::settings::Bytes;
use farside_runtime::{Error, Job, Result, ensure, error, shm};
use std::fmt;
use std::ops::Range;

/// This PE's symmetric heap. Methods that take the `world` group are collective, and a refusal of
/// kind `OutOfMemory` reaches every PE and changes nothing.
pub struct Heap {
    job: &'static Job,
    allocator: Allocator,
    in_use: usize,
}

/// What a PE asks of its heap: a kind, a size, and an alignment or an offset.
#[derive(Clone, Copy)]
struct Request([u64; 3]);

impl Request {
    const ALLOCATE: u64 = 0;
    const FREE: u64 = 1;
    const RESIZE: u64 = 2;

    #[inline]
    fn agree(self, world: &mut Group) -> Result {
        let Some((pe, theirs)) = world.agree(self.0)? else { return Ok(()) };
        Err(error!(Mismatch, "PEs disagree: this one {self}, but PE {pe} {}", Self(theirs)))
    }
}

impl fmt::Display for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            [Self::ALLOCATE, size, 1] => write!(f, "asks for {size} bytes"),
            [Self::ALLOCATE, size, align] => write!(f, "asks for {size} bytes aligned to {align}"),
            [Self::FREE, _, offset] => write!(f, "frees the block at heap offset {offset}"),
            [_, size, offset] => {
                write!(f, "resizes the block at heap offset {offset} to {size} bytes")
            }
        }
    }
}

/// What to take from the allocator for `size` bytes, if there is room.
fn guarded(size: usize) -> usize {
    if observe::checking() { size.saturating_add(RED_ZONE) } else { size }
}

/// Writes zeros. For a few pages `memset` uses a string store, which is slower than a copy.
///
/// # Safety
/// `start` is valid for writes of `len` bytes.
unsafe fn clear(start: *mut u8, len: usize) {
    static ZEROS: [u8; 8 << 10] = [0; _];
    // SAFETY: the caller's promise.
    unsafe {
        if len <= ZEROS.len() {
            shm::copy(start, ZEROS.as_ptr(), len)
        } else {
            start.write_bytes(0, len)
        }
    }
}

impl Heap {
    pub(super) fn new(job: &'static Job) -> Self {
        Self { job, allocator: Allocator::new(job.layout().heap_limit()), in_use: 0 }
    }

    fn address(&self, offset: usize) -> *mut u8 {
        self.job.segments().own(self.job.layout().heap + offset)
    }

    fn offset(&self, address: *mut u8) -> usize {
        address.addr().wrapping_sub(self.address(0).addr())
    }

    fn in_segment(&self, block: &Range<usize>) -> Range<usize> {
        let heap = self.job.layout().heap;
        heap + block.start..heap + block.end
    }

    fn addresses(&self, block: &Range<usize>) -> Range<usize> {
        self.address(block.start).addr()..self.address(block.end).addr()
    }

    /// Allocates `size` bytes at a multiple of `align`, and ends with a barrier.
    pub fn allocate(
        &mut self,
        world: &mut Group,
        size: usize,
        align: usize,
        zeroed: bool,
    ) -> Result<*mut u8> {
        ensure!(
            align.is_power_of_two(),
            InvalidArgument,
            "alignment {align} is not a power of two"
        );
        let block = self.reserve(size, align, zeroed);
        Request([Request::ALLOCATE, size as u64, align as u64]).agree(world)?;
        block
    }

    /// Starts with a barrier, and frees the block at `address`.
    ///
    /// # Safety
    /// No PE uses the block once it has made this call.
    pub unsafe fn free(&mut self, world: &mut Group, address: *mut u8) -> Result {
        let block =
            self.allocator.free(self.offset(address)).ok_or_else(|| self.not_a_block(address))?;
        Request([Request::FREE, 0, block.start as u64]).agree(world)?;
        // SAFETY: all PEs have made the call.
        unsafe { self.vacated(block) };
        Ok(())
    }

    /// Changes the size of the block at `address`, between two barriers. The block may move.
    ///
    /// # Safety
    /// As for [`free`](Self::free), unless the call is refused.
    pub unsafe fn resize(
        &mut self,
        world: &mut Group,
        address: *mut u8,
        size: usize,
    ) -> Result<*mut u8> {
        let start = self.offset(address);
        let old = self.allocator.block_at(start).filter(|block| block.start == start);
        let old = old.ok_or_else(|| self.not_a_block(address))?;
        Request([Request::RESIZE, size as u64, start as u64]).agree(world)?;
        // SAFETY: all PEs have made the call, and a block that moves has grown.
        let address = unsafe {
            if let Some(new) = self.allocator.resize(start, guarded(size)) {
                self.vacated(new.end.min(old.end)..old.end);
                self.occupied(old.end.min(new.end)..new.end, false)?;
                observe::mark_block(self.addresses(&new), size);
                address
            } else {
                let moved = self.reserve(size, 1, false)?;
                shm::copy(moved, address, old.len());
                self.unreserve(address)?;
                moved
            }
        };
        world.barrier()?;
        Ok(address)
    }

    /// The local half of an allocation. Every PE makes the same calls in the same order, and peers
    /// may use the block only after a barrier that follows.
    pub fn reserve(&mut self, size: usize, align: usize, zeroed: bool) -> Result<*mut u8> {
        let max_align = Segments::max_align(self.job.layout());
        ensure!(
            align <= max_align,
            OutOfMemory,
            "cannot align to {}: the limit is {}",
            Bytes(align),
            Bytes(max_align)
        );
        let block = self.allocator.allocate(guarded(size), align);
        let Some(block) = block.or_else(|| self.allocator.allocate(size, align)) else {
            let (size, limit, used) =
                (Bytes(size), Bytes(self.job.layout().heap_limit()), Bytes(self.in_use));
            return Err(error!(
                OutOfMemory,
                "cannot allocate {size}: the symmetric heap's limit is {limit} per PE, with {used} in use"
            ));
        };
        self.occupied(block.clone(), zeroed)?;
        observe::mark_block(self.addresses(&block), size);
        Ok(self.address(block.start))
    }

    /// The local half of a free. Every PE makes the same calls in the same order.
    ///
    /// # Safety
    /// No PE uses the block any more.
    pub unsafe fn unreserve(&mut self, address: *mut u8) -> Result {
        let block =
            self.allocator.free(self.offset(address)).ok_or_else(|| self.not_a_block(address))?;
        // SAFETY: the caller's promise.
        unsafe { self.vacated(block) };
        Ok(())
    }

    /// Readies a range that the allocator has just given out.
    fn occupied(&mut self, block: Range<usize>, zeroed: bool) -> Result {
        self.in_use += block.len();
        // What lies past the extent has never been written.
        let used = self.in_segment(&(block.start..block.end.min(self.job.heap_extent())));
        if zeroed && !used.is_empty() {
            // SAFETY: the range is not in use yet.
            unsafe {
                let clean = self.job.discard(used.clone()).unwrap_or(used.end..used.end);
                for dirty in [used.start..clean.start, clean.end..used.end] {
                    clear(self.job.segments().own(dirty.start), dirty.len());
                }
            }
        }
        self.job.segments().prepare(self.in_segment(&block));
        self.job.extend_heap(block.end)
    }

    /// # Safety
    /// No PE uses the range any more.
    unsafe fn vacated(&mut self, block: Range<usize>) {
        self.in_use -= block.len();
        observe::mark_freed(self.addresses(&block));
        // SAFETY: the caller's promise.
        unsafe { self.job.discard(self.in_segment(&block)) };
    }

    /// Gives the pages back, in case another interface keeps the job running.
    ///
    /// # Safety
    /// No PE uses the heap any more.
    pub(super) unsafe fn release(self) {
        // SAFETY: the caller's promise.
        unsafe { self.job.discard(self.in_segment(&(0..self.job.heap_extent()))) };
    }

    #[cold]
    fn not_a_block(&self, address: *mut u8) -> Error {
        let offset = self.offset(address);
        let why = match self.allocator.block_at(offset) {
            Some(_) => "points into the middle of a block",
            None if offset < self.job.heap_extent() => "has already been freed (double free)",
            None => "is not in the symmetric heap",
        };
        error!(InvalidArgument, "address {address:p} {why}")
    }
}
