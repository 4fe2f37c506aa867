//! What this PE has done, counted while a [`Counting`] lives or `FARSIDE_STATS=1` is set.
//!
//! ```
//! use shmem::counters::{Counter, Counting, calls};
//!
//! shmem::Shmem::run(2, |shmem| {
//!     let data = shmem.alloc::<u64, shmem::Shared>(4)?;
//!     let _counting = Counting::start();
//!     data.on(0).write(0, 1);
//!     data.on(1).put(1, &[2, 3]);
//!     shmem.barrier();
//!     assert_eq!((Counter::Puts.read(), Counter::BytesPut.read()), (2, 24));
//!     assert_eq!(calls("Team::barrier"), 1);
//!     Ok(())
//! });
//! ```
//!
//! `read` and `write` are counted only through a [`Remote`](crate::Remote) that was made while
//! counting was on.

pub use farside_runtime::observe::{Counter, Counting, Unit, calls};

/// Evaluates `work`. While counting is on, it does so out of line, as a call of the routine `name`,
/// or of its `_nbi` twin if that is `when`, which makes the transfers that are listed.
macro_rules! counted {
    ($name:literal $(or $when:ident)?, [$($flow:ident($pe:expr, $bytes:expr)),*], $work:expr) => {
        if farside_runtime::observe::counting() {
            $crate::counters::out_of_line(move || {
                $(let _twin = ($when == farside_runtime::Completion::Nonblocking)
                    .then(|| farside_runtime::observed_call!(concat!($name, "_nbi")));)?
                // Only the outermost call counts.
                let _call = farside_runtime::observed_call!($name);
                $(farside_runtime::observe::transfer(farside_runtime::observe::Flow::$flow, $pe, $bytes);)*
                $work
            })
        } else {
            $work
        }
    };
}

pub(crate) use counted;

#[cold]
#[inline(never)]
pub(crate) fn out_of_line<T>(work: impl FnOnce() -> T) -> T {
    work()
}
