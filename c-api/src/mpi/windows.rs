//! What the expressions in the table of window routines use.

use super::convert::checked;
use farside_compat::{Buffer, Handle, Result};
pub(super) use farside_osc::{Call, Memory, Target, Window};
use std::ffi::c_void;

#[inline(always)]
pub(super) fn target(
    rank: i32,
    displacement: i64,
    count: impl Into<i64>,
    datatype: Handle,
) -> Target {
    Target { rank, displacement, count: count.into(), datatype }
}

#[inline(always)]
pub(super) fn side(start: *const c_void, count: impl Into<i64>, datatype: Handle) -> Buffer {
    Buffer::new(start, count.into(), datatype)
}

/// Whether the short path of an entry point has done its call.
#[inline(always)]
pub(super) fn quickly(path: impl FnOnce() -> Option<()>) -> bool {
    !farside_runtime::observe::active() && path().is_some()
}

/// Runs `call`, and stores the address that it gives through `baseptr`.
///
/// # Safety
/// `baseptr` is null or points to a pointer.
pub(super) unsafe fn with_base<T>(
    baseptr: *mut c_void,
    call: impl FnOnce() -> Result<(T, *mut u8)>,
) -> Result<T> {
    // SAFETY: the caller's promise.
    let slot = unsafe { checked(baseptr.cast(), "baseptr")? };
    let value;
    (value, *slot) = call()?;
    Ok(value)
}
