//! Errors, and how one ends the job.

use crate::observe;
use std::fmt;
use std::io::Write;

/// The result of a call into the runtime.
pub type Result<T = (), E = Error> = std::result::Result<T, E>;

/// What kind of thing went wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The library is not initialized.
    NotInitialized,
    /// A PE number is out of range.
    InvalidPe,
    /// An address is not symmetric.
    NotSymmetric,
    /// Some other argument is wrong.
    InvalidArgument,
    /// PEs disagree on a collective call.
    Mismatch,
    /// The memory asked for is not to be had.
    OutOfMemory,
    /// A setting is malformed or cannot be met.
    Setting,
    /// The kernel or the launcher refused something.
    System,
    /// A transport failed, or a peer is gone.
    Network,
}

/// A failure and its cause. It is one word, so that a `Result` stays in a register.
#[derive(Clone, Debug)]
pub struct Error(Box<(ErrorKind, String)>);

impl Error {
    /// An error whose `message` names the cause and the offending value.
    #[cold]
    #[inline(never)]
    pub fn new(kind: ErrorKind, message: fmt::Arguments<'_>) -> Self {
        Self(Box::new((kind, message.to_string())))
    }

    /// What kind of thing went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.0.0
    }
}

/// Makes an [`Error`] from the name of its kind and a format string.
#[macro_export]
macro_rules! error {
    ($kind:ident, $($message:tt)+) => {
        $crate::Error::new($crate::ErrorKind::$kind, format_args!($($message)+))
    };
}

/// Returns an [`error!`] unless the condition holds.
#[macro_export]
macro_rules! ensure {
    ($condition:expr, $($error:tt)+) => {
        if !$condition {
            return Err($crate::error!($($error)+));
        }
    };
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.1)
    }
}

impl std::error::Error for Error {}

impl From<farside_bootstrap::Error> for Error {
    fn from(error: farside_bootstrap::Error) -> Self {
        error!(System, "{error}")
    }
}

/// This process's rank, as far as it is known.
pub(crate) fn own_rank() -> usize {
    let joined = crate::Job::current().map(|job| job.rank());
    joined.unwrap_or_else(|_| farside_bootstrap::rank_hint().unwrap_or(0))
}

fn line(routine: &str, cause: &dyn fmt::Display) -> String {
    format!("farside: PE {}: {routine}: {cause}", own_rank())
}

/// Ends the whole job with status 1 and one line that names the PE, the routine and the cause.
/// While checks are on, it also names the line of the program that made the call.
#[cold]
#[inline(never)]
pub fn fatal(routine: &str, cause: impl fmt::Display) -> ! {
    match observe::checking().then(observe::source_line).flatten() {
        Some(place) => end_job(routine, &format_args!("{cause}, at {place}")),
        None => end_job(routine, &cause),
    }
}

pub(crate) fn end_job(routine: &str, cause: &dyn fmt::Display) -> ! {
    abort(1, Some(&line(routine, cause)))
}

/// Ends the whole job with `status`, and keeps this PE's trace.
pub fn abort(status: i32, message: Option<&str>) -> ! {
    observe::trace::flush();
    farside_bootstrap::abort(status, message)
}

/// Prints the same line as [`fatal`], and goes on.
#[cold]
pub fn warn(routine: &str, cause: impl fmt::Display) {
    // A closed standard error is no reason to stop.
    let _ = std::io::stderr().write_all((line(routine, &cause) + "\n").as_bytes());
}

/// From now on, a panic on any thread ends the whole job with its message instead of unwinding.
pub fn end_job_on_panic() {
    std::panic::set_hook(Box::new(|panic| {
        fatal("internal error", panic.to_string().replace('\n', " "))
    }));
}
