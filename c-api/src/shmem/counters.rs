//! The counters of `shmemx.h`.

use super::entry_points::ROUTINES;
use super::write;
use farside_runtime::observe::{self, Counter, Counting};
use farside_runtime::{Result, ensure};
use std::ffi::{CStr, c_char, c_int};
use std::sync::Mutex;

pub(super) fn switch(on: bool) -> Result {
    static COUNTING: Mutex<Option<Counting>> = Mutex::new(None);
    *COUNTING.lock().unwrap() = on.then(Counting::start);
    Ok(())
}

/// A routine's name stands for the number of its calls.
pub(super) unsafe fn read(name: *const c_char, value: *mut u64) -> Result<c_int> {
    ensure!(!name.is_null(), InvalidArgument, "the counter's name is NULL");
    // SAFETY: the crate's contract.
    let name = unsafe { CStr::from_ptr(name) }.to_string_lossy();
    let calls = || ROUTINES.split(' ').any(|known| known == name).then(|| observe::calls(&name));
    let Some(count) = Counter::named(&name).map(Counter::read).or_else(calls) else { return Ok(1) };
    // SAFETY: the crate's contract.
    unsafe { write(value, count) }.map(|()| 0)
}

pub(super) fn name(index: c_int) -> *const c_char {
    Counter::ALL.get(index as usize).map_or(std::ptr::null(), |counter| counter.c_name().as_ptr())
}
