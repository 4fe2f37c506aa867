//! Each setting is a string, which init reads. An empty one is not set.

use super::{Outcome, State, Text, find, indexed, needed, offer, offer_text};
use farside_compat::abi;
use farside_runtime::Job;
use farside_runtime::settings::{Setting, TABLE};
use std::ffi::CStr;

/// The size of a buffer for any value. It holds the longest path.
const LEN: i32 = 4096;

/// The number of control variables.
pub const COUNT: usize = TABLE.len();

/// `MPI_T_cvar_get_index`.
pub unsafe fn index(name: *const u8, index: *mut i32) -> Outcome {
    // SAFETY: the crate's contract.
    unsafe { find(TABLE, name, index, |setting, name| setting.name == name) }
}

/// `MPI_T_cvar_get_info`.
pub unsafe fn info(
    index: i32,
    [name, description]: [Text; 2],
    enumeration: *mut usize,
    [verbosity, datatype, bind, scope]: [*mut i32; 4],
) -> Outcome {
    let setting = indexed(TABLE, index)?;
    // SAFETY: the crate's contract.
    unsafe {
        offer_text(name, setting.name);
        offer_text(description, &format!("{} Takes {}.", setting.meaning, setting.values));
        offer(enumeration, 0);
        offer(verbosity, abi::T_VERBOSITY_USER_BASIC);
        offer(datatype, abi::CHAR);
        offer(bind, abi::T_BIND_NO_OBJECT);
        offer(scope, abi::T_SCOPE_ALL_EQ);
    }
    Ok(())
}

/// `MPI_T_cvar_handle_alloc`.
pub unsafe fn allocate(index: i32, handle: *mut usize, count: *mut i32) -> Outcome {
    indexed(TABLE, index)?;
    let mut state = State::get()?;
    // SAFETY: the crate's contract.
    let (handle, count) = unsafe { (needed(handle)?, needed(count)?) };
    (*handle, *count) = (state.new_handle(), LEN);
    state.controls.insert(*handle, index as usize);
    Ok(())
}

/// `MPI_T_cvar_handle_free`.
pub unsafe fn free(handle: *mut usize) -> Outcome {
    let mut state = State::get()?;
    // SAFETY: the crate's contract.
    let handle = unsafe { needed(handle) }?;
    state.controls.remove(handle).map(|_| *handle = 0).ok_or(abi::T_ERR_INVALID_HANDLE)
}

fn setting(handle: usize, buffer: *const u8) -> Outcome<&'static Setting> {
    let index = *State::get()?.controls.get(&handle).ok_or(abi::T_ERR_INVALID_HANDLE)?;
    if buffer.is_null() { Err(abi::T_ERR_INVALID) } else { Ok(&TABLE[index]) }
}

/// `MPI_T_cvar_read`.
pub unsafe fn read(handle: usize, buffer: *mut u8) -> Outcome {
    let (value, mut len) = (setting(handle, buffer)?.find().unwrap_or_default().1, LEN);
    // SAFETY: the crate's contract, by which the buffer has the handle's count of bytes.
    unsafe { offer_text((buffer, &raw mut len), &value) };
    Ok(())
}

/// `MPI_T_cvar_write`.
pub unsafe fn write(handle: usize, buffer: *const u8) -> Outcome {
    let setting = setting(handle, buffer)?;
    if Job::current().is_ok() {
        return Err(abi::T_ERR_CVAR_SET_NOT_NOW);
    }
    // SAFETY: the crate's contract.
    let value = unsafe { CStr::from_ptr(buffer.cast()) }.to_str().ok();
    value.and_then(|value| setting.set(value).ok()).ok_or(abi::T_ERR_INVALID)
}
