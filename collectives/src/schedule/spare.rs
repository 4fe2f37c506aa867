//! The memory of a thread's last run, kept for its next.
//!
//! Allocating would take longer than a short collective, and the allocator returns the pages of a
//! long one's scratch to the kernel.

use super::Step;
use std::cell::Cell;

/// More bytes than this are not kept.
const MOST: usize = 16 << 20;

thread_local! {
    static STEPS: Cell<Vec<Step>> = const { Cell::new(Vec::new()) };
    static SCRATCH: Cell<Vec<u128>> = const { Cell::new(Vec::new()) };
}

// A thread's variables are gone while its destructors and exit handlers run, hence `try_with`.

/// An empty list.
#[inline]
pub(super) fn steps() -> Vec<Step> {
    STEPS.try_with(Cell::take).unwrap_or_default()
}

/// An empty vector with room for `len` bytes.
#[inline]
pub(super) fn scratch(len: usize) -> Vec<u128> {
    if len == 0 {
        return Vec::new();
    }
    let spare = SCRATCH.try_with(Cell::take).ok().filter(|spare| spare.capacity() * 16 >= len);
    spare.unwrap_or_else(|| Vec::with_capacity(len.div_ceil(16)))
}

#[inline]
pub(super) fn keep(steps: Vec<Step>, scratch: Vec<u128>) {
    fn keep_in<T>(place: &'static std::thread::LocalKey<Cell<Vec<T>>>, mut memory: Vec<T>) {
        if (1..=MOST).contains(&(memory.capacity() * size_of::<T>())) {
            memory.clear();
            _ = place.try_with(|place| place.set(memory));
        }
    }
    keep_in(&STEPS, steps);
    keep_in(&SCRATCH, scratch);
}
