//! The OpenSHMEM routines.

mod collective;
mod counters;
mod heap;
mod rma;
mod setup;
mod team;
mod wait;

use farside_runtime::{Error, Result, ensure, fatal};

/// Runs the body of every routine. An error ends the job.
#[inline(always)]
fn enter<T>(routine: &'static str, body: impl FnOnce() -> Result<T>) -> T {
    /// Seems to return. A call that does not would give the mapped path a stack frame.
    #[cold]
    #[inline(never)]
    fn fail<T>(routine: &'static str, cause: Error) -> T {
        std::hint::black_box::<fn(&str, Error) -> T>(|routine, cause| fatal(routine, cause))(
            routine, cause,
        )
    }
    body().unwrap_or_else(|cause| fail(routine, cause))
}

/// Stores a result through a pointer of the program's.
unsafe fn write<T>(place: *mut T, value: T) -> Result {
    ensure!(!place.is_null(), InvalidArgument, "the pointer for a result is NULL");
    // SAFETY: the crate's contract.
    unsafe { place.write(value) };
    Ok(())
}

#[allow(
    non_snake_case,
    dead_code,
    unused_unsafe,
    clippy::undocumented_unsafe_blocks,
    clippy::unused_unit,
    reason = "generated"
)]
mod entry_points {
    use super::collective::{count, on_set, on_team};
    use super::rma::Target;
    use super::team::TeamConfig;
    use super::{collective, counters, enter, heap, rma, setup, team, wait, write};
    use crate::kernels::LongDouble;
    use ::shmem::Op;
    use ::shmem::raw::{CtxHandle, Library, STANDARD, TeamHandle, lock};
    use farside_collectives::Prefix;
    use farside_runtime::Completion::{Blocking, Nonblocking};
    use farside_runtime::observe::{active, active_for_atomic};
    use farside_runtime::observed_call;
    use farside_runtime::reduce::{And, Complex, Max, Min, Or, Product, Sum, Xor};
    use std::ffi::{c_char, c_int, c_long};
    use std::mem::MaybeUninit;

    include!(concat!(env!("OUT_DIR"), "/shmem.rs"));
}
