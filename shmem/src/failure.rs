//! How a mistake ends the job.
//!
//! The library never panics to report one. A program can replace the panic hook and catch the
//! unwinding, and would then go on with a team that is out of step with its other members.

use farside_runtime::{Result, fatal};
use std::backtrace::{Backtrace, BacktraceStatus};
use std::fmt::Display;
use std::panic::{Location, PanicHookInfo};

/// Ends the job, naming the line of the program that made the call.
#[cold]
#[inline(never)]
#[track_caller]
pub(crate) fn fail(cause: impl Display) -> ! {
    fatal(&Location::caller().to_string(), cause)
}

pub(crate) trait OrFail<T> {
    /// The value, or the end of the job.
    fn or_fail(self) -> T;
}

impl<T> OrFail<T> for Result<T> {
    #[inline(always)]
    #[track_caller]
    fn or_fail(self) -> T {
        match self {
            Ok(value) => value,
            Err(cause) => fail(cause),
        }
    }
}

/// Ends the job unless `count` elements from `start` on lie within `len`.
#[inline(always)]
#[track_caller]
pub(crate) fn check_range(start: usize, count: usize, len: usize) {
    #[cold]
    #[inline(never)]
    #[track_caller]
    fn refuse(start: usize, count: usize, len: usize) -> ! {
        if count == 1 {
            fail(format_args!("index {start} is out of range for {len} elements"))
        }
        fail(format_args!("{count} elements from index {start} are out of range for {len}"))
    }
    let inside = if count == 1 { start < len } else { start <= len && count <= len - start };
    if !inside {
        refuse(start, count, len)
    }
}

/// The panic hook of a PE.
pub(crate) fn end_job(panic: &PanicHookInfo<'_>) {
    let payload = panic.payload();
    let text = payload.downcast_ref::<String>().map(String::as_str);
    let text = text.or(payload.downcast_ref::<&str>().copied()).unwrap_or("no message");
    let place = panic.location().map_or_else(String::new, Location::to_string);
    let trace = Backtrace::capture();
    if trace.status() == BacktraceStatus::Captured {
        fatal(&place, format_args!("panicked: {text}\n{trace}"))
    }
    fatal(&place, format_args!("panicked: {text}"))
}

/// Calls `work`, and ends the job if a panic that the hook did not see unwinds out of it.
#[inline(always)]
pub(crate) fn without_unwinding<T>(what: &'static str, work: impl FnOnce() -> T) -> T {
    struct Trap(&'static str);
    impl Drop for Trap {
        fn drop(&mut self) {
            fatal(self.0, "a panic is unwinding through it")
        }
    }
    let trap = Trap(what);
    let value = work();
    std::mem::forget(trap);
    value
}
