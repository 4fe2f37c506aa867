//! Between C's pointers and Rust's references.

use farside_compat::abi::{self, Handle};
use farside_compat::collective::{Pieces, Types};
use farside_compat::datatype::Numbers;
use farside_compat::object::Kind;
use farside_compat::{Buffer, Error, Ref, Result, Status, ensure, error};
use std::ffi::{CStr, c_char, c_void};

/// A value as a result of type `T`. A number that does not fit is `MPI_UNDEFINED`.
pub(super) trait Give<T> {
    fn give(self) -> T;
}

macro_rules! give_numbers {
    ($($from:ty),+) => {$(
        impl<T: TryFrom<$from> + From<i32>> Give<T> for $from {
            #[inline(always)]
            fn give(self) -> T {
                self.try_into().unwrap_or(abi::UNDEFINED.into())
            }
        }
    )+};
}

give_numbers!(bool, i32, i64, isize, usize);

impl<K: Kind> Give<Handle> for Ref<K> {
    fn give(self) -> Handle {
        self.into_handle()
    }
}

#[cold]
fn null(name: &str) -> Error {
    error!(ERR_ARG, "{name} is null")
}

#[inline(always)]
pub(super) unsafe fn checked<'a, T>(pointer: *mut T, name: &str) -> Result<&'a mut T> {
    // SAFETY: the caller's promise.
    unsafe { pointer.as_mut() }.ok_or_else(|| null(name))
}

pub(super) unsafe fn text<'a>(start: *const c_char, name: &str) -> Result<&'a [u8]> {
    let class = match name {
        "key" => abi::ERR_INFO_KEY,
        "value" => abi::ERR_INFO_VALUE,
        _ => abi::ERR_ARG,
    };
    if start.is_null() {
        return Err(Error::new(class, format_args!("{name} is null")));
    }
    // SAFETY: the caller's promise.
    Ok(unsafe { CStr::from_ptr(start) }.to_bytes())
}

/// Writes as much of `text` as fits in `room` bytes with its terminator, and returns how much.
pub(super) unsafe fn put_text(start: *mut u8, text: &[u8], room: i32) -> Result<usize> {
    let len = text.len().min(room as usize - 1);
    // SAFETY: the caller's promise.
    unsafe { put_array(start, room.into(), &[&text[..len], &[0]].concat())? };
    Ok(len)
}

/// Refuses a negative length with `MPI_ERR_ARG`.
pub(super) fn length(length: i32) -> Result<i32> {
    ensure!(length >= 0, ERR_ARG, "length {length} is negative");
    Ok(length)
}

pub(super) fn dimensions(count: i32) -> Result<i32> {
    ensure!(count >= 0, ERR_DIMS, "there are {count} dimensions");
    Ok(count)
}

#[inline(always)]
pub(super) unsafe fn array<'a, T>(start: *const T, len: impl Into<i64>) -> Result<&'a [T]> {
    let len = check_array(start, len.into())?;
    // SAFETY: the caller's promise.
    Ok(if len == 0 { &[] } else { unsafe { std::slice::from_raw_parts(start, len) } })
}

#[inline(always)]
pub(super) unsafe fn array_mut<'a, T>(start: *mut T, len: i32) -> Result<&'a mut [T]> {
    let len = check_array(start, len.into())?;
    // SAFETY: the caller's promise.
    Ok(if len == 0 { &mut [] } else { unsafe { std::slice::from_raw_parts_mut(start, len) } })
}

#[inline(always)]
fn check_array<T>(start: *const T, len: i64) -> Result<usize> {
    let len = error::count(len, "count")?;
    if len != 0 && start.is_null() { Err(null("an array")) } else { Ok(len) }
}

/// Writes `values` to an array that must have `room` for them.
pub(super) unsafe fn put_array<T: Copy>(start: *mut T, room: i64, values: &[T]) -> Result {
    let len = values.len();
    ensure!(len as i64 <= room, ERR_ARG, "an array of {room} is too short for {len} entries");
    if check_array(start, len as i64)? != 0 {
        // SAFETY: the caller's promise.
        unsafe { start.copy_from_nonoverlapping(values.as_ptr(), len) };
    }
    Ok(())
}

/// Writes as many of `values` as there is `room` for.
pub(super) unsafe fn put_prefix(start: *mut i32, room: i32, values: &[i32]) -> Result {
    // SAFETY: the caller's promise.
    unsafe { put_array(start, room.into(), &values[..values.len().min(length(room)? as usize)]) }
}

pub(super) unsafe fn numbers(start: impl Into<Numbers>, count: impl Into<i64>) -> Result<Vec<i64>> {
    // SAFETY: the caller's promise.
    unsafe { start.into().first(count.into()) }
}

#[inline(always)]
pub(super) unsafe fn status_or_ignore<'a>(status: *mut Status) -> Result<Option<&'a mut Status>> {
    // SAFETY: the caller's promise.
    (status.addr() != abi::STATUS_IGNORE).then(|| unsafe { checked(status, "status") }).transpose()
}

#[inline(always)]
pub(super) unsafe fn statuses_or_ignore<'a>(
    start: *mut Status,
    len: i32,
) -> Result<Option<&'a mut [Status]>> {
    // SAFETY: the caller's promise.
    (start.addr() != abi::STATUS_IGNORE).then(|| unsafe { array_mut(start, len) }).transpose()
}

pub(super) unsafe fn whole_status<'a>(status: *mut Status) -> Result<&'a mut Status> {
    // SAFETY: the caller's promise.
    unsafe { status_or_ignore(status)? }
        .ok_or_else(|| error!(ERR_ARG, "MPI_STATUS_IGNORE is not allowed here"))
}

/// Sets the flag of a test. A request that has failed is complete too.
#[inline(always)]
pub(super) fn flagged(flag: &mut i32, done: Result<bool>) -> Result {
    *flag = (!matches!(done, Ok(false))).into();
    done.map(drop)
}

#[inline(always)]
pub(super) fn even(start: *const c_void, count: i64, datatype: Handle) -> Pieces {
    Pieces::Even(Buffer::new(start, count, datatype))
}

pub(super) fn varied(
    start: *const c_void,
    counts: impl Into<Numbers>,
    places: impl Into<Numbers>,
    types: Types,
) -> Pieces {
    Pieces::Varied(start, counts.into(), places.into(), types)
}
