//! What the expressions in the table of window routines use.

use super::convert::checked;
use farside_compat::{Handle, Result};
pub(super) use farside_osc::{Call, Memory, Target, Window};
use std::ffi::c_void;

#[inline(always)]
pub(super) fn target(rank: i32, displacement: i64, count: i64, datatype: Handle) -> Target {
    Target { rank, displacement, count, datatype }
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
