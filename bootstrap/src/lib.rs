//! Ranks, key-value exchange and local process launch for Farside.
//!
//! A PE talks to whatever started it through [`Launcher`], and ends its job with [`abort`].
//! The [`job`] module is the other side: it starts and supervises the PEs of one node.

mod ending;
mod environment;
pub mod job;
mod launcher;
mod pmi;
mod pmix;

pub use ending::{abort, at_exit, exit, is_ending, on_load};
pub use environment::{check_can_load, rank_hint};
pub use job::signals::without_signals;
pub use launcher::Launcher;

/// Why the launcher could not be reached, or did not do what it was asked.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

/// Locks a mutex whose data stays valid if a holder panics.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
