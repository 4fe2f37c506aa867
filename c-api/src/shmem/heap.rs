//! The symmetric heap, with C's conventions for null and zero.

use farside_runtime::{ErrorKind, Result, warn};
use shmem::raw::Library;
use std::ptr::null_mut;

/// Every PE is refused alike, so one of them says why.
fn null_if_refused(routine: &str, library: &Library, outcome: Result<*mut u8>) -> Result<*mut u8> {
    match outcome {
        Err(cause) if cause.kind() == ErrorKind::OutOfMemory => {
            if library.job().rank() == 0 {
                warn(routine, cause);
            }
            Ok(null_mut())
        }
        outcome => outcome,
    }
}

pub(super) unsafe fn allocate(
    routine: &str,
    size: usize,
    align: usize,
    zeroed: bool,
) -> Result<*mut u8> {
    let library = Library::current()?;
    if size == 0 {
        return Ok(null_mut());
    }
    // SAFETY: the crate's contract.
    null_if_refused(routine, library, unsafe {
        library.with_heap(|heap, world| heap.allocate(world, size, align, zeroed))
    })
}

pub(super) unsafe fn free(address: *mut u8) -> Result {
    if address.is_null() {
        return Ok(());
    }
    // SAFETY: the crate's contract.
    unsafe { Library::current()?.with_heap(|heap, world| heap.free(world, address)) }
}

pub(super) unsafe fn resize(routine: &str, address: *mut u8, size: usize) -> Result<*mut u8> {
    let library = Library::current()?;
    // SAFETY: the crate's contract.
    unsafe {
        if address.is_null() {
            allocate(routine, size, 1, false)
        } else if size == 0 {
            free(address).map(|()| null_mut())
        } else {
            null_if_refused(
                routine,
                library,
                library.with_heap(|heap, world| heap.resize(world, address, size)),
            )
        }
    }
}
