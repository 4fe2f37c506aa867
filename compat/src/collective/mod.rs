//! Collectives.
//!
//! Each routine describes its buffers as two [`Side`]s, which show them packed, and builds a schedule
//! between them. The blocking, nonblocking and persistent forms all play that schedule over
//! point-to-point messages. The commonest blocking calls go to a [`Group`] instead, which works with
//! loads and stores within a node.

mod movement;
mod reduction;
mod side;

pub use side::{Pieces, Types};

use crate::abi::{self, Handle, REQUEST_NULL};
use crate::message::task::{self, Task};
use crate::message::{Engine, Id, Key};
use crate::op::Reducer;
use crate::{Comm, Data, Error, Object, Result, Status, world};
use farside_collectives::schedule::{Link, Run, Schedule};
use farside_collectives::{Group, Members};
use farside_runtime::observe::{self, Counter};
use farside_runtime::reduce::Combine;
use side::Side;
use std::cell::UnsafeCell;
use std::sync::Mutex;

/// Which form of a collective was called. All but the first return a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Form {
    Blocking,
    Nonblocking,
    Persistent,
}

/// A communicator's [`Group`], which its first blocking collective opens.
#[derive(Default)]
pub(crate) struct Direct(UnsafeCell<Option<Group>>);

// SAFETY: a communicator has one collective call at a time.
unsafe impl Sync for Direct {}

/// Groups of freed communicators whose memory other ranks still use.
static LINGERING: Mutex<Vec<Group>> = Mutex::new(Vec::new());

impl Drop for Direct {
    fn drop(&mut self) {
        let Some(group) = self.0.get_mut().take() else { return };
        let mut lingering = LINGERING.lock().unwrap();
        lingering.push(group);
        // Closing fails only while it waits.
        lingering.extract_if(.., |group| group.can_close()).for_each(|group| drop(group.close()));
    }
}

/// A collective call in the making.
pub struct Call<'a> {
    comm: &'a Object<Comm>,
    form: Form,
}

impl Object<Comm> {
    /// Begins a collective.
    #[inline(always)]
    pub fn collective(&self, form: Form) -> Call<'_> {
        Call { comm: self, form }
    }
}

/// Where a rank stands in a collective with a root.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    Root,
    /// The root has this rank in the schedule.
    Leaf(usize),
    /// In the root's group of an intercommunicator.
    Bystander,
}

impl Call<'_> {
    /// The group, if this call can use it.
    #[inline(always)]
    #[allow(clippy::mut_from_ref, reason = "a communicator has one collective call at a time")]
    unsafe fn direct(&self) -> Result<Option<&mut Group>> {
        if self.form != Form::Blocking || self.comm.is_inter() {
            return Ok(None);
        }
        // SAFETY: the caller's promise.
        let group = unsafe { &mut *self.comm.direct.0.get() };
        if group.is_none() {
            *group = Some(self.open()?);
        }
        Ok(group.as_mut())
    }

    #[cold]
    fn open(&self) -> Result<Group> {
        let mut group =
            Group::open(world::job()?, self.comm.context(), self.comm.members().clone())?;
        group.expect_private_buffers();
        Ok(group)
    }

    #[inline]
    fn role(&self, root: i32) -> Result<Role> {
        let (comm, rank) = (self.comm, root as usize);
        match root {
            abi::ROOT if comm.is_inter() => Ok(Role::Root),
            abi::PROC_NULL if comm.is_inter() => Ok(Role::Bystander),
            _ if rank >= comm.peers().len() => Err(comm.out_of_range(abi::ERR_ROOT, "root", root)),
            _ if rank == comm.rank() && !comm.is_inter() => Ok(Role::Root),
            _ => Ok(Role::Leaf(self.peer(rank))),
        }
    }

    /// The rank in a schedule of one of the communicator's peers.
    fn peer(&self, rank: usize) -> usize {
        if self.comm.is_inter() { self.comm.size() + rank } else { rank }
    }

    fn schedule(&self) -> Schedule {
        Schedule::new(self.comm.rank(), self.comm.size())
    }

    #[inline(never)]
    fn play(
        self,
        schedule: Schedule,
        source: Side,
        dest: Side,
        reducer: Option<Reducer>,
    ) -> Result<Handle> {
        let Self { comm, form } = self;
        let own = comm.members().pe(comm.rank()) as i32;
        let key = Key { context: comm.context() + 1, source: own, tag: comm.next_tag() };
        let (groups, run) = ([comm.members().clone(), comm.peers().clone()], Run::new(schedule));
        let mut play = Play { run, groups, key, source, dest, reducer, failure: None };
        match form {
            Form::Blocking => task::run(&mut play).map(|()| REQUEST_NULL),
            _ => task::spawn(Box::new(play), Some(comm), form == Form::Persistent),
        }
    }

    /// `MPI_Barrier`.
    #[inline]
    pub unsafe fn barrier(self) -> Result<Handle> {
        // SAFETY: the caller's promise.
        match unsafe { self.direct()? } {
            Some(group) => Ok(group.barrier().map(|()| REQUEST_NULL)?),
            None => self.barrier_by_messages(),
        }
    }

    fn barrier_by_messages(self) -> Result<Handle> {
        let mut schedule = self.schedule();
        if self.comm.is_inter() {
            schedule.barrier_across()
        } else {
            schedule.barrier()
        }
        self.play(schedule, Side::none(), Side::none(), None)
    }
}

/// Returns once all ranks have called it and all that this one has sent has left.
pub(crate) fn last_barrier(all: &Object<Comm>) -> Result {
    all.collective(Form::Blocking).barrier_by_messages()?;

    task::drain()
}

/// A schedule and all that it needs to be played.
struct Play {
    run: Run<Id>,
    /// The local group, and the one that the schedule's higher ranks name.
    groups: [Members; 2],
    /// That of its sends. Its source is a PE.
    key: Key,
    source: Side,
    dest: Side,
    reducer: Option<Reducer>,
    /// The first error. The run goes on, so that the other ranks do not hang.
    failure: Option<Error>,
}

impl Task for Play {
    fn start(&mut self) {
        self.run.rewind();
        // SAFETY: whoever made the call vouched for its buffers.
        unsafe {
            self.source.load();
            if self.dest.partial {
                self.dest.load();
            }
        }
    }

    fn advance(&mut self, engine: &mut Engine) -> Option<Result<Status>> {
        let mut link =
            Messages { engine, groups: &self.groups, key: self.key, failure: &mut self.failure };
        let buffers = (self.dest.start(), self.source.start().cast_const());
        let reducer = self.reducer.as_ref().map(|reducer| reducer as &dyn Combine);
        // SAFETY: whoever made the call vouched for its buffers, whose sides gave the spans.
        unsafe {
            if !self.run.advance(&mut link, buffers, reducer).expect("this link never fails") {
                return None;
            }
            self.dest.store();
        }
        Some(self.failure.take().map_or(Ok(Status::EMPTY), Err))
    }
}

struct Messages<'a> {
    engine: &'a mut Engine,
    groups: &'a [Members; 2],
    key: Key,
    failure: &'a mut Option<Error>,
}

impl Messages<'_> {
    fn pe(&self, rank: usize) -> usize {
        let [local, remote] = self.groups;
        local.get(rank).unwrap_or_else(|| remote.pe(rank - local.len()))
    }
}

impl Link for Messages<'_> {
    type Pending = Id;

    unsafe fn send(
        &mut self,
        to: usize,
        start: *const u8,
        len: usize,
    ) -> farside_runtime::Result<Option<Id>> {
        observe::count(Counter::InternalBytesSent, len);
        // SAFETY: the caller's promise.
        Ok(unsafe { self.engine.send(self.pe(to), self.key, Data::dense(start.cast_mut(), len)) })
    }

    unsafe fn receive(
        &mut self,
        from: usize,
        start: *mut u8,
        len: usize,
    ) -> farside_runtime::Result<Id> {
        observe::count(Counter::InternalBytesReceived, len);
        let key = Key { source: self.pe(from) as i32, ..self.key };
        // SAFETY: the caller's promise.
        Ok(unsafe { self.engine.receive(key, Data::dense(start, len)) })
    }

    fn test(&mut self, &mut id: &mut Id) -> farside_runtime::Result<bool> {
        let Some(outcome) = self.engine.finish(id, None) else { return Ok(false) };
        *self.failure = self.failure.take().or(outcome.err());
        Ok(true)
    }
}
