//! The tool information interface, MPI_T. Settings are its control variables, and counters its
//! performance variables. There are no enumerations, events or event sources.
//!
//! It works before init and after finalize, on any thread. A failure is a plain return code, and
//! goes to no error handler. A handle is a number that is never used twice.

pub mod category;
pub mod control;
pub mod performance;

use farside_compat::abi;
use std::collections::BTreeMap;
use std::ffi::CStr;
use std::sync::{Mutex, MutexGuard};

/// Gives the return code of one of this module's functions.
macro_rules! tool {
    ($call:expr) => {{
        #[allow(unused_imports, reason = "each call uses some of them")]
        use $crate::mpi::tool::{category::Member, *};
        unsafe { $call }.err().unwrap_or(abi::SUCCESS)
    }};
}

/// The failure is one of the `T_ERR_` codes.
pub type Outcome<T = ()> = Result<T, i32>;

/// A buffer for a string, and the place of its length.
pub type Text = (*mut u8, *mut i32);

struct State {
    /// Calls of init that no finalize has matched.
    depth: usize,
    last_handle: usize,
    /// The index of each handle's control variable.
    controls: BTreeMap<usize, usize>,
    sessions: BTreeMap<usize, performance::Session>,
}

static STATE: Mutex<State> = Mutex::new(State {
    depth: 0,
    last_handle: 0,
    controls: BTreeMap::new(),
    sessions: BTreeMap::new(),
});

impl State {
    fn get() -> Outcome<MutexGuard<'static, Self>> {
        Some(STATE.lock().unwrap())
            .filter(|state| state.depth > 0)
            .ok_or(abi::T_ERR_NOT_INITIALIZED)
    }

    fn new_handle(&mut self) -> usize {
        self.last_handle += 1;
        self.last_handle
    }
}

/// `MPI_T_init_thread`.
pub unsafe fn init(required: i32, provided: *mut i32) -> Outcome {
    STATE.lock().unwrap().depth += 1;
    // SAFETY: the crate's contract.
    unsafe { offer(provided, required.clamp(abi::THREAD_SINGLE, abi::THREAD_MULTIPLE)) };
    Ok(())
}

/// `MPI_T_finalize`.
pub fn finalize() -> Outcome {
    let mut state = State::get()?;
    state.depth -= 1;
    if state.depth == 0 {
        state.controls.clear();
        state.sessions.clear();
    }
    Ok(())
}

/// Answers a query with `value`.
pub unsafe fn answer(place: *mut i32, value: usize) -> Outcome {
    drop(State::get()?);
    // SAFETY: the crate's contract.
    *unsafe { needed(place) }? = value as i32;
    Ok(())
}

/// Refuses a query about something of which there are none.
pub fn refuse(code: i32) -> Outcome {
    State::get().and(Err(code))
}

/// Refuses a handle to something of which there are none.
pub fn no_such_handle() -> Outcome {
    refuse(abi::T_ERR_INVALID_HANDLE)
}

/// An argument that may not be null.
unsafe fn needed<'a, T>(place: *mut T) -> Outcome<&'a mut T> {
    // SAFETY: the crate's contract.
    unsafe { place.as_mut() }.ok_or(abi::T_ERR_INVALID)
}

/// Stores a result, unless the program does not want it.
unsafe fn offer<T>(place: *mut T, value: T) {
    if !place.is_null() {
        // SAFETY: the crate's contract.
        unsafe { place.write(value) };
    }
}

/// Stores as much of `text` as fits and its length with the null, or only its whole length.
unsafe fn offer_text((buffer, len): Text, text: &str) {
    // SAFETY: the crate's contract, by which the buffer has `len` bytes.
    unsafe {
        let Some(len) = len.as_mut() else { return };
        let mut bytes = text.as_bytes();
        if *len > 0 && !buffer.is_null() {
            bytes = &bytes[..bytes.len().min(*len as usize - 1)];
            buffer.copy_from(bytes.as_ptr(), bytes.len());
            buffer.add(bytes.len()).write(0);
        }
        *len = bytes.len() as i32 + 1;
    }
}

fn indexed<T>(all: &[T], index: i32) -> Outcome<&T> {
    drop(State::get()?);
    all.get(index as usize).ok_or(abi::T_ERR_INVALID_INDEX)
}

/// Answers with the index of the one of `all` that `is_named`.
unsafe fn find<T>(
    all: &[T],
    name: *const u8,
    index: *mut i32,
    is_named: impl Fn(&T, &str) -> bool,
) -> Outcome {
    drop(State::get()?);
    // SAFETY: the crate's contract.
    unsafe {
        let name =
            CStr::from_ptr((!name.is_null()).then_some(name.cast()).ok_or(abi::T_ERR_INVALID)?);
        let name = name.to_string_lossy();
        answer(index, all.iter().position(|it| is_named(it, &name)).ok_or(abi::T_ERR_INVALID_NAME)?)
    }
}
