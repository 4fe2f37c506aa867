//! The MPI entry points, and what their expressions in the tables use.

mod convert;
mod queries;
mod windows;
#[macro_use]
mod tool;

use convert::*;
use farside_collectives::Prefix;
use farside_compat::attribute::{self, Attributed, Keyval};
use farside_compat::collective::Form;
use farside_compat::collective::Types::{Each, Same};
use farside_compat::comm::{self, Grid, Neighbours};
use farside_compat::datatype::Representation::{self, Native};
use farside_compat::datatype::Width;
use farside_compat::errhandler::{self, Culprit, Errhandler, Handled, HandlerSlot};
use farside_compat::message::request::{self, Ask};
use farside_compat::message::{Attached, Matched, Mode, Order, task};
use farside_compat::{
    Buffer, Comm, Datatype, Error, Group, Handle, Info, Object, Op, Result, Status,
};
use farside_compat::{abi, error, memory, op, world};
use farside_runtime::observed_call;
use queries::*;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::LazyLock;
use windows::*;

/// Every routine that can fail goes through here.
#[inline(always)]
fn enter(
    routine: &'static str,
    culprit: impl FnOnce() -> Option<Culprit>,
    body: impl FnOnce() -> Result,
) -> c_int {
    match body() {
        Ok(()) => abi::SUCCESS,
        Err(error) => fail(routine, error, culprit),
    }
}

#[cold]
#[inline(never)]
fn fail(routine: &str, error: Error, culprit: impl FnOnce() -> Option<Culprit>) -> c_int {
    errhandler::raise(routine, error, culprit())
}

fn init(level: c_int) -> Result<c_int> {
    op::FOREIGN_KERNELS.get_or_init(|| crate::kernels::for_mpi);
    world::init(level)
}

/// `MPI_FILE_NULL`, the only file that there is.
const NO_FILE: Handle = 0;
static FILE_HANDLER: LazyLock<HandlerSlot> =
    LazyLock::new(|| HandlerSlot::starting_as(abi::ERRORS_RETURN));

/// The body of every routine that is not supported. A handle that the routine lacks is null.
#[unsafe(no_mangle)]
unsafe extern "C" fn farside_unsupported(
    routine: *const c_char,
    comm: Handle,
    handler: Handle,
) -> c_int {
    // SAFETY: the stub passes its name, and the program's handles.
    let (routine, given) = unsafe {
        let given = Culprit::find::<Comm>(comm).or_else(|| Culprit::unborn(handler));
        (CStr::from_ptr(routine).to_string_lossy(), given)
    };
    let on_file = routine.starts_with("MPI_File_") || routine.starts_with("MPI_Register_datarep");
    let culprit = if on_file { Some(FILE_HANDLER.culprit(NO_FILE)) } else { given };
    let error = error!(ERR_UNSUPPORTED_OPERATION, "Farside does not have this routine");
    errhandler::raise(&routine, error, culprit)
}

#[allow(
    non_snake_case,
    unused_unsafe,
    unused_parens,
    dead_code,
    unreachable_code,
    unused_variables
)]
#[allow(clippy::all, clippy::undocumented_unsafe_blocks, reason = "generated")]
mod entries {
    use super::*;
    include!(concat!(env!("OUT_DIR"), "/mpi.rs"));
}
