//! Each counter, and the calls of each routine, as an `unsigned long long`.
//!
//! The counters belong to the process, so a handle keeps the difference that they have made while
//! it was started. A peak cannot be taken apart so: its handles are continuous and read-only, and
//! give the highest level that the process has seen while it counted.

use super::{Outcome, State, Text, find, indexed, needed, offer, offer_text};
use farside_compat::abi;
use farside_runtime::observe::{self, Counter, Counting, Unit};
use std::collections::BTreeMap;
use std::sync::LazyLock;

/// `MPI_T_PVAR_ALL_HANDLES`.
const ALL_HANDLES: usize = usize::MAX;

/// The counters, and then the calls of each routine.
pub static ALL: LazyLock<Vec<Variable>> = LazyLock::new(|| {
    let calls = crate::mpi::entries::ROUTINES.split(' ').map(Variable::Calls);
    Counter::ALL.iter().copied().map(Variable::Counter).chain(calls).collect()
});

/// A performance variable.
#[derive(Clone, Copy)]
pub enum Variable {
    /// One of the runtime's counters.
    Counter(Counter),
    /// The number of calls of a routine.
    Calls(&'static str),
}

impl Variable {
    fn texts(self) -> [String; 2] {
        match self {
            Self::Counter(counter) => [counter.name(), counter.meaning()].map(str::to_owned),
            Self::Calls(routine) => [format!("calls_{routine}"), format!("Calls of {routine}.")],
        }
    }

    fn class(self) -> i32 {
        let Self::Counter(counter) = self else { return abi::T_PVAR_CLASS_COUNTER };
        match counter.unit() {
            Unit::Events => abi::T_PVAR_CLASS_COUNTER,
            Unit::Bytes => abi::T_PVAR_CLASS_AGGREGATE,
            Unit::Nanoseconds => abi::T_PVAR_CLASS_TIMER,
            Unit::Peak => abi::T_PVAR_CLASS_HIGHWATERMARK,
        }
    }

    fn is_peak(self) -> bool {
        self.class() == abi::T_PVAR_CLASS_HIGHWATERMARK
    }

    fn read(self) -> u64 {
        match self {
            Self::Counter(counter) => counter.read(),
            Self::Calls(routine) => observe::calls(routine),
        }
    }
}

pub(super) struct Handle {
    variable: Variable,
    /// The value, less the variable's own while it is started.
    base: u64,
    started: Option<Counting>,
}

pub(super) type Session = BTreeMap<usize, Handle>;

impl Handle {
    fn running_part(&self) -> u64 {
        if self.started.is_some() { self.variable.read() } else { 0 }
    }

    /// Returns the old value.
    fn replace(&mut self, value: u64) -> u64 {
        let running = self.running_part();
        std::mem::replace(&mut self.base, value.wrapping_sub(running)).wrapping_add(running)
    }

    fn switch(&mut self, on: bool) {
        let value = self.base.wrapping_add(self.running_part());
        self.started = on.then(Counting::start);
        self.replace(value);
    }
}

/// `MPI_T_pvar_get_index`.
pub unsafe fn index(name: *const u8, class: i32, index: *mut i32) -> Outcome {
    // SAFETY: the crate's contract.
    unsafe { find(&ALL, name, index, |it, name| it.class() == class && it.texts()[0] == name) }
}

/// `MPI_T_pvar_get_info`.
pub unsafe fn info(
    index: i32,
    texts: [Text; 2],
    enumeration: *mut usize,
    [verbosity, class, datatype, bind, readonly, continuous, atomic]: [*mut i32; 7],
) -> Outcome {
    let variable = *indexed(&ALL, index)?;
    let is_counter = matches!(variable, Variable::Counter(_));
    // SAFETY: the crate's contract.
    unsafe {
        texts.into_iter().zip(variable.texts()).for_each(|(place, text)| offer_text(place, &text));
        offer(enumeration, 0);
        offer(
            verbosity,
            if is_counter { abi::T_VERBOSITY_USER_BASIC } else { abi::T_VERBOSITY_USER_DETAIL },
        );
        offer(class, variable.class());
        offer(datatype, abi::UNSIGNED_LONG_LONG);
        offer(bind, abi::T_BIND_NO_OBJECT);
        offer(readonly, variable.is_peak().into());
        offer(continuous, variable.is_peak().into());
        offer(atomic, (!variable.is_peak()).into());
    }
    Ok(())
}

/// `MPI_T_pvar_session_create`.
pub unsafe fn create_session(session: *mut usize) -> Outcome {
    let mut state = State::get()?;
    // SAFETY: the crate's contract.
    let session = unsafe { needed(session) }?;
    *session = state.new_handle();
    state.sessions.insert(*session, Session::new());
    Ok(())
}

/// `MPI_T_pvar_session_free`.
pub unsafe fn free_session(session: *mut usize) -> Outcome {
    let mut state = State::get()?;
    // SAFETY: the crate's contract.
    let session = unsafe { needed(session) }?;
    state.sessions.remove(session).map(|_| *session = 0).ok_or(abi::T_ERR_INVALID_SESSION)
}

fn in_session<T>(session: usize, work: impl FnOnce(&mut Session) -> Outcome<T>) -> Outcome<T> {
    work(State::get()?.sessions.get_mut(&session).ok_or(abi::T_ERR_INVALID_SESSION)?)
}

/// `MPI_T_pvar_handle_alloc`.
pub unsafe fn allocate(session: usize, index: i32, handle: *mut usize, count: *mut i32) -> Outcome {
    let (variable, number) = (*indexed(&ALL, index)?, State::get()?.new_handle());
    in_session(session, |session| {
        // SAFETY: the crate's contract.
        let (handle, count) = unsafe { (needed(handle)?, needed(count)?) };
        (*handle, *count) = (number, 1);
        let started = variable.is_peak().then(Counting::start);
        session.insert(number, Handle { variable, base: 0, started });
        Ok(())
    })
}

/// `MPI_T_pvar_handle_free`.
pub unsafe fn free(session: usize, handle: *mut usize) -> Outcome {
    in_session(session, |session| {
        // SAFETY: the crate's contract.
        let handle = unsafe { needed(handle) }?;
        session.remove(handle).map(|_| *handle = 0).ok_or(abi::T_ERR_INVALID_HANDLE)
    })
}

/// Changes one handle, which gives `refusal` if it is a peak's, or all that are not.
fn change(session: usize, handle: usize, refusal: i32, work: impl FnMut(&mut Handle)) -> Outcome {
    in_session(session, |session| {
        if handle != ALL_HANDLES
            && session.get(&handle).ok_or(abi::T_ERR_INVALID_HANDLE)?.variable.is_peak()
        {
            return Err(refusal);
        }
        let chosen = session.range_mut(if handle == ALL_HANDLES { 0 } else { handle }..=handle);
        chosen.map(|(_, it)| it).filter(|it| !it.variable.is_peak()).for_each(work);
        Ok(())
    })
}

/// `MPI_T_pvar_start` and `MPI_T_pvar_stop`.
pub fn switch(session: usize, handle: usize, on: bool) -> Outcome {
    change(session, handle, abi::T_ERR_PVAR_NO_STARTSTOP, |handle| handle.switch(on))
}

/// `MPI_T_pvar_reset`.
pub fn reset(session: usize, handle: usize) -> Outcome {
    change(session, handle, abi::T_ERR_PVAR_NO_WRITE, |handle| _ = handle.replace(0))
}

/// What an access to a handle's value does.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    /// `MPI_T_pvar_read`.
    Read,
    /// `MPI_T_pvar_write`.
    Write,
    /// `MPI_T_pvar_readreset`.
    ReadAndReset,
}

/// Moves a value between a handle and `buffer`.
pub unsafe fn access(session: usize, handle: usize, buffer: *mut u64, access: Access) -> Outcome {
    in_session(session, |session| {
        let handle = session.get_mut(&handle).ok_or(abi::T_ERR_INVALID_HANDLE)?;
        // SAFETY: the crate's contract. The program's buffer is written only by the reads.
        unsafe {
            match access {
                _ if buffer.is_null() => return Err(abi::T_ERR_INVALID),
                Access::Read => {
                    buffer.write_unaligned(handle.base.wrapping_add(handle.running_part()))
                }
                _ if handle.variable.is_peak() => return Err(abi::T_ERR_PVAR_NO_WRITE),
                Access::Write => _ = handle.replace(buffer.read_unaligned()),
                Access::ReadAndReset => buffer.write_unaligned(handle.replace(0)),
            }
        }
        Ok(())
    })
}
