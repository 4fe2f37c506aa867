//! Requests that are more than one send or receive: tasks, which the engine drives, and generalized
//! requests, which the program does.

use super::slots::{Extra, Id, Slots, State};
use super::{Engine, enter, wait_for};
use crate::abi::{self, Handle};
use crate::{Comm, Error, Object, Result, Status, error};
use std::ffi::c_void;
use std::sync::atomic::{AtomicBool, Ordering};

/// An operation that goes on inside later calls. Its methods make no MPI call and do not wait.
pub trait Task: Send {
    /// Prepares a run. A persistent task has many.
    fn start(&mut self) {}

    /// Does what it can, and gives the outcome once there is one. An error that should not go to the
    /// request's communicator carries its own [`blame`](Error::blame).
    fn advance(&mut self, engine: &mut Engine) -> Option<Result<Status>>;
}

/// Gives the program a request for `task`, which starts now unless it is `persistent`.
pub fn spawn(task: Box<dyn Task>, comm: Option<&Object<Comm>>, persistent: bool) -> Result<Handle> {
    let mut engine = enter()?;
    let id = engine.slots.take(State::Inactive);
    let slot = &mut engine.slots[id];
    slot.extra = Some(Box::new(Extra::Task { task: Some(task), persistent }));
    slot.comm = comm.map(Object::share);
    if !persistent {
        engine.start_task(id);
    }
    Ok(Slots::handle(id))
}

/// Gives the outcome of an operation once there is one.
pub type Poll = Box<dyn FnMut() -> Option<Result> + Send>;

/// Whether [`polled`] has ever been called.
static ANY_POLLED: AtomicBool = AtomicBool::new(false);

/// Gives the program a request for which tests and waits call `poll`, with no lock held. If the
/// program frees the request first, `poll` is dropped.
pub fn polled(poll: Poll) -> Result<Handle> {
    let mut engine = enter()?;
    let id = engine.slots.take(State::Active);
    engine.slots[id].extra = Some(Box::new(Extra::Polled(Some(poll))));
    ANY_POLLED.store(true, Ordering::Relaxed);
    Ok(Slots::handle(id))
}

/// Polls those of `handles` that came from [`polled`], and returns whether one has completed.
#[inline(always)]
pub(super) fn drive(handles: &[Handle]) -> bool {
    ANY_POLLED.load(Ordering::Relaxed)
        && handles.iter().filter_map(|&handle| drive_one(handle)).count() != 0
}

#[inline(never)]
fn drive_one(handle: Handle) -> Option<()> {
    let mut engine = (!abi::is_predefined(handle)).then(enter)?.ok()?;
    let id = engine.slots.find(handle).ok()?;
    let Extra::Polled(poll) = engine.slots[id].extra.as_deref_mut()? else { return None };
    let mut poll = poll.take()?;
    drop(engine);
    let outcome = poll();
    let mut engine = enter().ok()?;
    let slot = &mut engine.slots[id];
    let Some(outcome) = outcome else {
        **slot.extra.as_mut()? = Extra::Polled(Some(poll));
        return None;
    };
    (slot.state, slot.status, slot.error) = (State::Done, Status::EMPTY, outcome.err());
    Some(())
}

/// Runs `task` to its end.
pub(crate) fn run(task: &mut impl Task) -> Result {
    task.start();
    wait_for(|engine| task.advance(engine))?.map(drop)
}

/// Waits until all that was sent has left this process, and all that was matched has arrived.
pub(crate) fn settle() -> Result {
    let is_quiet = |engine: &mut Engine| {
        !engine.move_messages() && engine.is_drained() && !engine.slots.any_under_way()
    };
    wait_for(|engine| is_quiet(engine).then_some(()))
}

impl Engine {
    fn task(&mut self, id: Id) -> &mut Option<Box<dyn Task>> {
        match self.slots[id].extra.as_deref_mut() {
            Some(Extra::Task { task, .. }) => task,
            _ => unreachable!("the request has a task"),
        }
    }

    pub(super) fn start_task(&mut self, id: Id) {
        self.slots[id].state = State::Active;
        self.task(id).as_mut().expect("it is not running").start();
        if !self.advance_task(id) {
            self.tasks.push(id);
        }
    }

    /// Returns whether it has finished.
    fn advance_task(&mut self, id: Id) -> bool {
        let mut task = self.task(id).take().expect("it is not running");
        let outcome = task.advance(self);
        *self.task(id) = Some(task);
        let slot = &mut self.slots[id];
        match outcome {
            None => return false,
            Some(Ok(status)) => slot.status = status,
            Some(Err(error)) => (slot.status, slot.error) = (Status::EMPTY, Some(error)),
        }
        self.slots.complete(id);
        true
    }

    #[inline(never)]
    pub(super) fn run_tasks(&mut self) -> bool {
        let mut tasks = std::mem::take(&mut self.tasks);
        let before = tasks.len();
        tasks.retain(|&id| !self.advance_task(id));
        self.tasks = tasks;
        self.tasks.len() < before
    }
}

/// Fills the status of a generalized request.
pub type QueryFn = unsafe extern "C" fn(*mut c_void, *mut Status) -> i32;
/// Frees one.
pub type FreeFn = unsafe extern "C" fn(*mut c_void) -> i32;
/// Cancels one, which may be complete.
pub type CancelFn = unsafe extern "C" fn(*mut c_void, i32) -> i32;

/// A generalized request. Its functions run outside the engine, since they may make any call.
#[derive(Clone, Copy)]
pub struct Generalized {
    query: Option<QueryFn>,
    free: Option<FreeFn>,
    cancel: Option<CancelFn>,
    state: usize,
    /// The program has freed its handle, but may still use it to complete the request.
    pub(super) abandoned: bool,
}

impl Generalized {
    /// `MPI_Grequest_start`.
    pub fn start(
        query: Option<QueryFn>,
        free: Option<FreeFn>,
        cancel: Option<CancelFn>,
        state: *mut c_void,
    ) -> Result<Handle> {
        let mut engine = enter()?;
        let id = engine.slots.take(State::Active);
        let request =
            Self { query, free, cancel, state: state.expose_provenance(), abandoned: false };
        engine.slots[id].extra = Some(Box::new(Extra::Generalized(request)));
        Ok(Slots::handle(id))
    }

    /// `MPI_Grequest_complete`.
    pub fn complete(handle: Handle) -> Result {
        let mut engine = enter()?;
        let id = engine.slots.find(handle)?;
        let Some(&Extra::Generalized(request)) = engine.slots[id].extra.as_deref() else {
            return Err(error!(ERR_REQUEST, "request {handle:#x} is not a generalized request"));
        };
        if !request.abandoned {
            engine.slots.complete(id);
            return Ok(());
        }
        engine.slots.release(id);
        drop(engine);
        request.free()
    }

    fn state(&self) -> *mut c_void {
        std::ptr::with_exposed_provenance_mut(self.state)
    }

    pub(super) fn query(&self, status: &mut Status) -> Result {
        // SAFETY: the program gave this function for just this call.
        let code = self.query.map_or(abi::SUCCESS, |query| unsafe { query(self.state(), status) });
        Error::check(code, "query")
    }

    pub(super) fn free(&self) -> Result {
        // SAFETY: as above.
        Error::check(self.free.map_or(abi::SUCCESS, |free| unsafe { free(self.state()) }), "free")
    }

    pub(super) fn cancel(&self, done: bool) -> Result {
        // SAFETY: as above.
        let code =
            self.cancel.map_or(abi::SUCCESS, |cancel| unsafe { cancel(self.state(), done.into()) });
        Error::check(code, "cancel")
    }
}
