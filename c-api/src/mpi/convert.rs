//! Between C's pointers and Rust's references.
//!
//! A pointer may be null, which is an error that gives the parameter's `name`. For any other, the
//! caller of an `unsafe fn` vouches that it points to what the standard says.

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
fn null(class: i32, name: &str) -> Error {
    Error::new(class, format_args!("{name} is null"))
}

#[inline(always)]
pub(super) unsafe fn checked<'a, T>(pointer: *mut T, name: &str) -> Result<&'a mut T> {
    // SAFETY: the caller's promise.
    unsafe { pointer.as_mut() }.ok_or_else(|| null(abi::ERR_ARG, name))
}

/// A string. A null one is an error of `class`.
pub(super) unsafe fn text<'a>(start: *const c_char, name: &str, class: i32) -> Result<&'a [u8]> {
    if start.is_null() {
        return Err(null(class, name));
    }
    // SAFETY: the caller's promise.
    Ok(unsafe { CStr::from_ptr(start) }.to_bytes())
}

/// Refuses a negative number with an error of `class`.
pub(super) fn not_negative(value: i32, name: &str, class: i32) -> Result<i32> {
    if value < 0 {
        return Err(Error::new(class, format_args!("{name} {value} is negative")));
    }
    Ok(value)
}

/// The length of an array, which may be null only if it is empty.
#[inline(always)]
fn check_array<T>(start: *const T, name: &str, len: i64) -> Result<usize> {
    let len = error::count(len, "count")?;
    if len != 0 && start.is_null() { Err(null(abi::ERR_ARG, name)) } else { Ok(len) }
}

#[inline(always)]
pub(super) unsafe fn array<'a, T>(
    start: *const T,
    name: &str,
    len: impl Into<i64>,
) -> Result<&'a [T]> {
    let len = check_array(start, name, len.into())?;
    // SAFETY: the caller's promise.
    Ok(if len == 0 { &[] } else { unsafe { std::slice::from_raw_parts(start, len) } })
}

#[inline(always)]
pub(super) unsafe fn array_mut<'a, T>(start: *mut T, name: &str, len: i32) -> Result<&'a mut [T]> {
    let len = check_array(start, name, len.into())?;
    // SAFETY: the caller's promise.
    Ok(if len == 0 { &mut [] } else { unsafe { std::slice::from_raw_parts_mut(start, len) } })
}

pub(super) fn widened(numbers: &[impl Copy + Into<i64>]) -> Vec<i64> {
    numbers.iter().map(|&number| number.into()).collect()
}

/// An array for results. It is checked only when there is something to write.
pub(super) struct Output<T> {
    pub(super) start: *mut T,
    name: &'static str,
    room: i64,
}

impl<T: Copy> Output<T> {
    /// # Safety
    /// `start` is null or has `room` entries.
    pub(super) unsafe fn new(start: *mut T, name: &'static str, room: impl Into<i64>) -> Self {
        Self { start, name, room: room.into() }
    }

    /// Writes all of `values`, or fails.
    pub(super) fn put(self, values: &[T]) -> Result {
        let (Self { start, name, room }, len) = (self, values.len());
        ensure!(len as i64 <= room, ERR_ARG, "{name} has room for {room} entries, and needs {len}");
        if check_array(start, name, len as i64)? != 0 {
            // SAFETY: the contract of `new`.
            unsafe { start.copy_from_nonoverlapping(values.as_ptr(), len) };
        }
        Ok(())
    }

    /// Writes as many of `values` as there is room for.
    pub(super) fn put_prefix(self, values: &[T]) -> Result {
        let len = values.len().min(self.room as usize);
        self.put(&values[..len])
    }
}

impl Output<u8> {
    /// Writes as much of `text` as fits with its terminator, and returns how much.
    pub(super) fn put_text(self, text: &[u8]) -> Result<usize> {
        let len = text.len().min((self.room as usize).saturating_sub(1));
        self.put_prefix(&[&text[..len], &[0]].concat()).map(|()| len)
    }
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
    (start.addr() != abi::STATUS_IGNORE)
        .then(|| unsafe { array_mut(start, "statuses", len) })
        .transpose()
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
