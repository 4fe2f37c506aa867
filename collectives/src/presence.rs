//! Whether a member that is waited for will ever come.

use farside_runtime::wait::Waiter;
use farside_runtime::{Result, ensure};

/// Says whether a PE has finalized the interface that a group belongs to, although it may still be
/// using another. It is asked again and again, once a wait is overdue.
pub type HasLeft = fn(pe: usize) -> bool;

/// Whether `pe` has left the interface, or else by `left_job` the whole job. It costs nothing
/// during a short wait. A PE does its part before it leaves, so look for that afterwards.
#[inline]
pub(crate) fn is_gone(
    waiter: &Waiter,
    pe: usize,
    has_left: HasLeft,
    left_job: impl FnOnce(usize) -> bool,
) -> bool {
    waiter.has_slept() && (left_job(pe) || waiter.is_overdue() && has_left(pe))
}

pub(crate) fn check_present(pe: usize, gone: bool) -> Result {
    ensure!(!gone, Mismatch, "PE {pe} has finalized or exited without making this collective call");
    Ok(())
}
