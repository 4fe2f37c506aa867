//! What a program does with requests: start, test, wait, cancel and free them.

use super::slots::{Extra, State};
use super::task::{Generalized, drive};
use super::{Engine, Guard, enter, enter_alone, has_threads, poll, wait_beside};
use crate::abi::{self, Handle, REQUEST_NULL, REQUEST_SENT, UNDEFINED};
use crate::errhandler::Culprit;
use crate::{Error, Result, Status, ensure, error};
use farside_runtime::wait;

/// From so many requests on, a wait for all may be for a burst.
const BURST: usize = 16;

/// How a call treats the requests that it is given.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ask {
    /// It blocks, and completes them.
    Wait,
    /// It completes those that are done.
    Test,
    /// It only reports those that are done.
    Peek,
}

impl Ask {
    #[inline(always)]
    fn until<T>(
        self,
        handles: &[Handle],
        check: impl FnMut(&mut Engine) -> Option<Result<T>>,
    ) -> Result<Option<T>> {
        if self == Self::Wait {
            return wait_beside(check, || drive(handles))?.map(Some);
        }
        drive(handles);
        poll(check)?.transpose()
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    /// Null, or inactive.
    Idle,
    Pending,
    Done,
}

impl Engine {
    /// If all `handles` wait for short messages from one neighbour, waits briefly for the last of those.
    /// A receiver that is close behind a sender takes each line from it just before it is written.
    fn allow_head_start(&self, handles: &[Handle]) -> Option<()> {
        let source = |&handle: &Handle| {
            let slot = &self.slots[self.slots.get(handle)?];
            (slot.state == State::Posted && slot.data.len() <= 1024).then_some(slot.pe)
        };
        let pe = source(handles.first()?)?;
        handles.iter().all(|handle| source(handle) == Some(pe)).then_some(())?;
        let reader = self.reader_of(pe)?;
        wait::briefly(|| reader.has(handles.len() as u32 - 1))
    }

    /// A request that it finds done stays so, even if another thread then cancels it.
    #[inline(always)]
    fn phase(&mut self, handle: Handle) -> Result<Phase> {
        let id = match handle {
            REQUEST_NULL => return Ok(Phase::Idle),
            REQUEST_SENT => return Ok(Phase::Done),
            _ => self.slots.find(handle)?,
        };
        let state = &mut self.slots[id].state;
        Ok(match state {
            State::Inactive => Phase::Idle,
            State::Sent | State::Done => {
                *state = State::Done;
                Phase::Done
            }
            _ => Phase::Pending,
        })
    }

    /// The same for a request that the caller cannot do without.
    #[inline(always)]
    fn needed_phase(&mut self, handle: Handle) -> Result<Phase> {
        let phase = self.phase(handle)?;
        // Another thread could still cancel it.
        if phase == Phase::Pending && self.overdue && !has_threads() {
            let id = self.slots.find(handle)?;
            let comm = self.slots[id].comm.clone();
            self.give_up_if_forsaken(id, comm.as_deref().map(|comm| &**comm));
        }
        Ok(phase)
    }
}

/// Gives the outcome of a request that is not pending, and completes it unless asked to peek.
/// `engine` is `None` while this thread is outside it.
#[inline(always)]
fn retire(
    engine: &mut Option<Guard>,
    handle: &mut Handle,
    status: Option<&mut Status>,
    ask: Ask,
) -> Result {
    if matches!(*handle, REQUEST_NULL | REQUEST_SENT) {
        if let Some(status) = status {
            *status = Status::EMPTY;
        }
        if ask != Ask::Peek {
            *handle = REQUEST_NULL;
        }
        return Ok(());
    }
    let inside = match engine {
        Some(inside) => inside,
        None => engine.insert(enter()?),
    };
    let id = inside.slots.find(*handle)?;
    let slot = &inside.slots[id];
    if slot.extra.is_some() | slot.error.is_some() | (ask == Ask::Peek) {
        return retire_slowly(engine, handle, status, ask);
    }
    if let Some(status) = status {
        status.fill(&slot.status);
    }
    *handle = REQUEST_NULL;
    inside.slots.release(id);
    Ok(())
}

#[inline(never)]
fn retire_slowly(
    engine: &mut Option<Guard>,
    handle: &mut Handle,
    status: Option<&mut Status>,
    ask: Ask,
) -> Result {
    let inside = engine.as_mut().expect("the caller has entered");
    let id = inside.slots.find(*handle)?;
    let (slot, mut ignored) = (&mut inside.slots[id], Status::EMPTY);
    let status = status.unwrap_or(&mut ignored);
    if slot.state == State::Inactive {
        *status = Status::EMPTY;
        return Ok(());
    }
    status.fill(&slot.status);
    let error = if ask == Ask::Peek { slot.error.clone() } else { slot.error.take() };
    let error = error.map(|error| error.blame(slot.comm.as_deref().map(Culprit::of)));
    let generalized = match slot.extra.as_deref() {
        Some(&Extra::Generalized(request)) => Some(request),
        _ => None,
    };
    match slot.extra.as_deref() {
        _ if ask == Ask::Peek => {}
        Some(Extra::Persistent(_) | Extra::Task { persistent: true, .. }) => {
            slot.state = State::Inactive
        }
        _ => {
            inside.slots.release(id);
            *handle = REQUEST_NULL;
        }
    }
    let Some(request) = generalized else { return error.map_or(Ok(()), Err) };
    *engine = None;
    let mut answer = Status::EMPTY;
    let queried = request.query(&mut answer);
    status.fill(&answer);
    queried.and(if ask == Ask::Peek { Ok(()) } else { request.free() })
}

/// Retires the requests at `indices`, with a status for each in turn. If any has failed, each status
/// gets its code.
#[inline(always)]
fn retire_each(
    handles: &mut [Handle],
    indices: impl ExactSizeIterator<Item = usize>,
    mut statuses: Option<&mut [Status]>,
    ask: Ask,
) -> Result {
    let (mut engine, mut failures, count) = (Some(enter()?), Vec::new(), indices.len());
    for (place, index) in indices.enumerate() {
        let status = statuses.as_deref_mut().map(|statuses| &mut statuses[place]);
        if let Err(error) = retire(&mut engine, &mut handles[index], status, ask) {
            failures.push((place, index, error));
        }
    }
    if failures.is_empty() {
        return Ok(());
    }
    Err(in_status(&failures, statuses.map(|statuses| &mut statuses[..count])))
}

#[cold]
fn in_status(failures: &[(usize, usize, Error)], statuses: Option<&mut [Status]>) -> Error {
    if let Some(statuses) = statuses {
        statuses.iter_mut().for_each(|status| status.error = abi::SUCCESS);
        for (place, index, error) in failures {
            statuses[*place].error = error.code(&format!("request {index}"));
        }
    }
    let (_, index, first) = &failures[0];
    error!(ERR_IN_STATUS, "request {index} has failed: {first}").blame(first.culprit())
}

/// Whether the request is done.
#[inline(always)]
pub fn one(handle: &mut Handle, status: Option<&mut Status>, ask: Ask) -> Result<bool> {
    let settled = |engine: &mut Engine| {
        engine.needed_phase(*handle).map(|phase| (phase != Phase::Pending).then_some(()))
    };
    let done = ask.until(&[*handle], |engine| settled(engine).transpose())?.is_some();
    if done {
        retire(&mut None, handle, status, ask)?;
    }
    Ok(done)
}

/// Whether all are done.
#[inline]
pub fn all(handles: &mut [Handle], statuses: Option<&mut [Status]>, ask: Ask) -> Result<bool> {
    if ask == Ask::Wait
        && handles.len() >= BURST
        && let Some(engine) = enter_alone()
    {
        engine.allow_head_start(&handles[..(handles.len() / 2).min(2 * BURST)]);
    }
    let mut rest = &handles[..];
    let done = ask.until(handles, |engine| {
        while let [first, others @ ..] = rest {
            match engine.needed_phase(*first) {
                Ok(Phase::Pending) => return None,
                Ok(_) => rest = others,
                Err(error) => return Some(Err(error)),
            }
        }
        Some(Ok(()))
    })?;
    let indices = 0..handles.len();
    done.map(|()| retire_each(handles, indices, statuses, ask))
        .transpose()
        .map(|done| done.is_some())
}

/// Finds up to as many requests that are done as `indices` holds. Gives their number, which is
/// `MPI_UNDEFINED` if none is active.
fn find_done(handles: &[Handle], indices: &mut [i32], ask: Ask) -> Result<Option<i32>> {
    let mut look = |engine: &mut Engine| {
        let (mut found, mut pending) = (0, false);
        for (index, &handle) in handles.iter().enumerate() {
            match engine.phase(handle)? {
                Phase::Done if found == indices.len() => break,
                Phase::Done => (indices[found], found) = (index as i32, found + 1),
                phase => pending |= phase == Phase::Pending,
            }
        }
        Ok(if found != 0 { Some(found as i32) } else { (!pending).then_some(UNDEFINED) })
    };
    ask.until(handles, |engine| look(engine).transpose())
}

/// Whether one is done or none is active. `index` says which, or is `MPI_UNDEFINED`.
pub fn any(
    handles: &mut [Handle],
    index: &mut i32,
    status: Option<&mut Status>,
    ask: Ask,
) -> Result<bool> {
    *index = UNDEFINED;
    if find_done(handles, std::slice::from_mut(index), ask)?.is_none() {
        return Ok(false);
    }
    let mut null = REQUEST_NULL;
    retire(&mut None, handles.get_mut(*index as usize).unwrap_or(&mut null), status, ask)
        .map(|()| true)
}

/// Sets `count` to the number that are done, or to `MPI_UNDEFINED` if none is active.
pub fn some(
    handles: &mut [Handle],
    count: &mut i32,
    indices: &mut [i32],
    statuses: Option<&mut [Status]>,
    ask: Ask,
) -> Result {
    *count = find_done(handles, indices, ask)?.unwrap_or(0);
    let found = indices[..(*count).max(0) as usize].iter().map(|&index| index as usize);
    retire_each(handles, found, statuses, ask)
}

/// `MPI_Start`.
pub unsafe fn start(handle: Handle) -> Result {
    let mut engine = enter()?;
    let id = engine.slots.find(handle)?;
    let slot = &mut engine.slots[id];
    let comm = slot.comm.clone();
    let blame = |error: Error| error.blame(comm.as_deref().map(Culprit::of));
    if slot.state != State::Inactive {
        return Err(blame(error!(ERR_REQUEST, "request {handle:#x} is active or not persistent")));
    }
    let (Some(Extra::Persistent(transfer)), Some(comm)) = (slot.extra.as_deref(), &comm) else {
        engine.start_task(id);
        return Ok(());
    };
    // SAFETY: the caller's promise.
    unsafe { transfer.clone().begin(&mut engine, comm, Some(id), false) }.map(drop).map_err(blame)
}

/// `MPI_Cancel`.
pub fn cancel(handle: Handle) -> Result {
    let mut engine = enter()?;
    if handle == REQUEST_SENT {
        return Ok(());
    }
    let id = engine.slots.find(handle)?;
    let slot = &engine.slots[id];
    if let Some(&Extra::Generalized(request)) = slot.extra.as_deref() {
        let done = slot.state == State::Done;
        drop(engine);
        return request.cancel(done);
    }
    ensure!(slot.state != State::Inactive, ERR_REQUEST, "request {handle:#x} is not active");
    engine.cancel(id);
    Ok(())
}

/// `MPI_Request_free`. The operation goes on.
pub fn free(handle: &mut Handle) -> Result {
    let mut engine = enter()?;
    let mut finished = None;
    if *handle != REQUEST_SENT {
        let id = engine.slots.find(*handle)?;
        let slot = &mut engine.slots[id];
        match slot.extra.as_deref_mut() {
            Some(Extra::Generalized(request)) if slot.state != State::Done => {
                request.abandoned = true
            }
            Some(&mut Extra::Generalized(request)) => {
                finished = Some(request);
                engine.detach(id);
            }
            Some(Extra::Polled(_)) => engine.slots.release(id),
            _ => engine.detach(id),
        }
    }
    drop(engine);
    *handle = REQUEST_NULL;
    finished.as_ref().map_or(Ok(()), Generalized::free)
}
