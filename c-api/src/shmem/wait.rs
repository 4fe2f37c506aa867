//! Waits and tests: from C's arrays and masks to a watch.

use farside_runtime::{Result, error};
use shmem::raw::wait::{Cmp, Watch};
use std::ffi::c_int;
use std::fmt::Display;

pub(super) const NE: c_int = Cmp::Ne as c_int;

#[inline]
pub(super) unsafe fn one<T: Copy + Ord + Display>(
    word: *const T,
    cmp: c_int,
    value: T,
) -> Result<Watch<T, impl Fn(usize) -> Option<T>>> {
    // SAFETY: the crate's contract.
    unsafe { Watch::new(word, 1, comparison(cmp)?, move |_| Some(value)) }
}

/// Programs spin on this, so it gives others a turn.
#[inline]
pub(super) unsafe fn fetch_signal(signal: *const u64) -> Result<u64> {
    farside_runtime::wait::idle();
    // SAFETY: the crate's contract.
    unsafe { one(signal, Cmp::Ge as c_int, 0) }.map(|watch| watch.wait_first())
}

/// A word whose `status` is not 0 is left out.
#[inline]
pub(super) unsafe fn many<T: Copy + Ord + Display>(
    words: *const T,
    len: usize,
    status: *const c_int,
    cmp: c_int,
    value: impl Fn(usize) -> T,
) -> Result<Watch<T, impl Fn(usize) -> Option<T>>> {
    // SAFETY: the crate's contract. The watch asks only about indices below `len`.
    unsafe {
        Watch::new(words, len, comparison(cmp)?, move |i| {
            (status.is_null() || *status.add(i) == 0).then(|| value(i))
        })
    }
}

#[inline]
fn comparison(cmp: c_int) -> Result<Cmp> {
    Cmp::ALL
        .get(cmp as usize)
        .copied()
        .ok_or_else(|| error!(InvalidArgument, "{cmp} is not a SHMEM_CMP_ comparison"))
}
