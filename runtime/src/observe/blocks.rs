//! Knows where each block of the symmetric heap ends, and which locks this PE holds.
//!
//! Blocks are the same on all PEs, so an origin checks a transfer by itself. Two tables give the
//! address at which the block around an address ends: a coarse one for each granule whose first
//! byte is in a block, and a fine one for each line of a block's first, partial granule. A look-up
//! is one or two loads and takes no lock. The program orders its allocations before their use, so
//! relaxed accesses do.

use super::board::Pages;
use super::{CHECKING, checking, switch};
use crate::memory::LINE;
use crate::route::ROUTES;
use crate::{Error, Job, Result, error};
use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize, Ordering::Relaxed};

/// What an allocation takes besides, so that an index just past its end is in no other block.
pub const RED_ZONE: usize = LINE;
const GRANULE: usize = 16 << 10;
/// The entry of a freed block. It is below every address.
const FREED: usize = 1;

static COARSE: AtomicPtr<AtomicUsize> = AtomicPtr::new(std::ptr::null_mut());
static FINE: AtomicPtr<AtomicUsize> = AtomicPtr::new(std::ptr::null_mut());
/// A flag for each word of the segment.
static HELD: AtomicPtr<AtomicBool> = AtomicPtr::new(std::ptr::null_mut());

/// Checks are on while this lives. No operation runs when it is made or dropped.
pub(super) struct Tables {
    _pages: Pages,
}

impl Tables {
    pub(super) fn new(job: &Job) -> Result<Self> {
        let (layout, entry) = (job.layout(), size_of::<usize>());
        let [coarse, fine] = [GRANULE, LINE].map(|step| layout.heap_limit() / step * entry);
        let pages = Pages::new(c"farside-check", coarse + fine + layout.end / size_of::<u64>())?;
        COARSE.store(pages.start().cast(), Relaxed);
        FINE.store(pages.start().wrapping_add(coarse).cast(), Relaxed);
        HELD.store(pages.start().wrapping_add(coarse + fine).cast(), Relaxed);
        switch(CHECKING, true);
        Ok(Self { _pages: pages })
    }
}

impl Drop for Tables {
    fn drop(&mut self) {
        switch(CHECKING, false);
    }
}

/// The coarse and the fine entry for an offset of the heap.
///
/// # Safety
/// Checks are on, and the offset is below the heap's limit.
#[inline(always)]
unsafe fn entries(offset: usize) -> [&'static AtomicUsize; 2] {
    // SAFETY: the tables cover the heap.
    unsafe {
        [&*COARSE.load(Relaxed).add(offset / GRANULE), &*FINE.load(Relaxed).add(offset / LINE)]
    }
}

#[inline(always)]
fn fill(block: Range<usize>, entry: usize) {
    if checking() && !block.is_empty() {
        fill_tables(block, entry);
    }
}

#[cold]
fn fill_tables(block: Range<usize>, entry: usize) {
    let last = ROUTES.heap_offset(block.end - 1).expect("a block is in the heap");
    let start = ROUTES.heap_offset(block.start).expect("a block is in the heap");
    let whole = start.next_multiple_of(GRANULE);
    let lines = (start..whole.min(last + 1)).step_by(LINE).map(|offset| (offset, 1));
    for (offset, table) in lines.chain((whole..=last).step_by(GRANULE).map(|offset| (offset, 0))) {
        // SAFETY: checks are on, and the block is in the heap.
        (unsafe { entries(offset) })[table].store(entry, Relaxed);
    }
}

/// The heap has given out these addresses, of which the program asked for the first `size`.
#[inline]
pub fn mark_block(block: Range<usize>, size: usize) {
    let end = block.start + size;
    fill(block, end);
}

/// The program has freed the block at these addresses.
#[inline]
pub fn mark_freed(block: Range<usize>) {
    fill(block, FREED);
}

/// While checks are on, refuses `len` bytes that start in the heap and are not within one block.
#[inline(always)]
pub fn check_block(address: *const u8, len: usize) -> Result {
    let Some(offset) = ROUTES.heap_offset(address.addr()).filter(|_| checking()) else {
        return Ok(());
    };
    let end = address.addr().saturating_add(len);
    // SAFETY: both were tested above.
    let [coarse, fine] = unsafe { entries(offset) };
    if end <= coarse.load(Relaxed) || end <= fine.load(Relaxed) || len == 0 {
        return Ok(());
    }
    Err(refusal(address.addr(), len, [coarse, fine]))
}

#[cold]
#[inline(never)]
fn refusal(start: usize, len: usize, entries: [&AtomicUsize; 2]) -> Error {
    let ends = entries.map(|entry| entry.load(Relaxed));
    let near = |&end: &usize| end > FREED && start < end.next_multiple_of(LINE) + RED_ZONE;
    let fault = match ends.into_iter().filter(near).max() {
        Some(end) => match start.saturating_add(len) - end {
            1 => "overrun their heap block, 1 byte past the end".to_owned(),
            excess => format!("overrun their heap block, {excess} bytes past the end"),
        },
        None if ends.contains(&FREED) => "lie in a heap block that has been freed".to_owned(),
        None => "lie in no block of the heap".to_owned(),
    };
    error!(NotSymmetric, "{len} bytes at address {start:#x} {fault}")
}

/// While checks are on, notes whether this PE holds the lock at `word`, and returns whether it did.
#[inline]
pub fn mark_lock(word: *const u8, held: bool) -> Option<bool> {
    if !checking() {
        return None;
    }
    let offset = Job::current().ok()?.offset_of(word, size_of::<u64>())?;
    // SAFETY: checks are on, and the table covers the segment.
    let flag = unsafe { &*HELD.load(Relaxed).add(offset / size_of::<u64>()) };
    // Only the holder changes it, so the lock itself orders these.
    let before = flag.load(Relaxed);
    flag.store(held, Relaxed);
    Some(before)
}
