//! Initialization and queries.

use super::write;
use farside_runtime::{Result, check_symmetric, ensure, error};
use shmem::raw::{Library, ThreadLevel, VENDOR};
use std::ffi::{c_char, c_int};

pub(super) unsafe fn init() -> Result {
    // SAFETY: the crate's contract.
    unsafe { Library::init(ThreadLevel::Serialized) }.map(drop)
}

pub(super) unsafe fn init_thread(requested: c_int, provided: *mut c_int) -> Result<c_int> {
    let level = ThreadLevel::ALL.get(requested as usize);
    let level =
        level.ok_or_else(|| error!(InvalidArgument, "{requested} is not a SHMEM_THREAD_ level"))?;
    // SAFETY: the crate's contract.
    unsafe {
        let library = Library::init(*level)?;
        if let Some(provided) = provided.as_mut() {
            *provided = library.thread_level() as c_int;
        }
    }
    Ok(0)
}

/// Only the first call counts. The finalize that it implies happens for any program at its exit.
pub(super) unsafe fn start_pes() -> Result {
    // SAFETY: the crate's contract.
    Library::current().map(drop).or_else(|_| unsafe { init() })
}

pub(super) fn global_exit(status: c_int) -> Result {
    Library::exit(status)
}

pub(super) fn addr_accessible(address: *const u8, pe: c_int) -> Result<c_int> {
    let job = Library::current()?.job();
    Ok(job.check_pe(pe as usize).and_then(|()| check_symmetric(address, 1, false)).is_ok().into())
}

pub(super) unsafe fn get_name(name: *mut c_char) -> Result {
    ensure!(!name.is_null(), InvalidArgument, "the buffer for the name is NULL");
    // SAFETY: the buffer holds SHMEM_MAX_NAME_LEN bytes.
    unsafe {
        name.cast::<u8>().copy_from(VENDOR.as_ptr(), VENDOR.len());
        write(name.add(VENDOR.len()), 0)
    }
}
