//! Shows what a job is doing: counters, traces, what each PE waits for, and checks.
//!
//! Every hook is inlined, and while nothing is observed it is one test of a byte that the mapped
//! path reads anyway. An interface uses them so:
//!
//! | Where | Hook |
//! |---|---|
//! | At the top of each routine | `let _call = observed_call!("MPI_Put");` |
//! | Where the program's data moves | [`transfer`], [`collective`] |
//! | At any other event | [`count`], [`peak`], [`timed`] |
//! | Around a wait whose first look has failed | [`describing`] |
//! | Where a handle is made and freed | [`created`], [`destroyed`] |
//!
//! Waits need no hook to be timed and published: a [`Waiter`](crate::wait::Waiter) does that.

mod blocks;
mod board;
mod calls;
mod counters;
mod deadlock;
mod handles;
mod session;
mod stats;
pub mod status;
mod symbols;
pub mod trace;
mod waits;

pub use blocks::{RED_ZONE, check_block, mark_block, mark_freed, mark_lock};
pub use calls::{BlockingCall, Call, Flow, Site, calls, collective, transfer};
pub use counters::{Counter, Counting, Unit, count, peak, timed};
pub use handles::{created, destroyed};
pub(crate) use session::Session;
pub use symbols::Address;
pub(crate) use symbols::source_line;
pub use waits::{Wait, describing};

use crate::route::ROUTES;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard, PoisonError};

const COUNTING: u8 = 1;
const CHECKING: u8 = 2;

/// Whether any hook has work to do.
#[inline(always)]
pub fn active() -> bool {
    ROUTES.observed.load(Relaxed) != 0
}

/// [`active`] for the start of an atomic on `pe`, at the cost of no instruction. It is also true of
/// some atomics that have nothing to observe.
#[inline(always)]
pub fn active_for_atomic(pe: usize) -> bool {
    !ROUTES.is_unobserved_atomic(pe)
}

/// Whether calls are counted, which they also are for a trace.
#[inline(always)]
pub fn counting() -> bool {
    ROUTES.observed.load(Relaxed) & COUNTING != 0
}

/// Whether the job runs with `FARSIDE_CHECK=1`.
#[inline(always)]
pub fn checking() -> bool {
    ROUTES.observed.load(Relaxed) & CHECKING != 0
}

fn switch(bit: u8, on: bool) {
    ROUTES.change_observation(|_, bits| *bits = if on { *bits | bit } else { *bits & !bit });
}

/// Nanoseconds on a clock that all processes of a machine share.
fn now() -> u64 {
    let time = rustix::time::clock_gettime(rustix::time::ClockId::Monotonic);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

/// A program's panic is no reason to lose what was observed.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn thread_id() -> i32 {
    rustix::thread::gettid().as_raw_nonzero().get()
}
