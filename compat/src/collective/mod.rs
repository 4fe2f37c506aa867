//! Collectives.
//!
//! Each routine describes its buffers as two [`Side`]s, which show them packed, and builds a schedule
//! between them. The blocking, nonblocking and persistent forms all play that schedule over
//! point-to-point messages. The commonest blocking calls go to a [`Group`] instead, which works with
//! loads and stores within a node.

mod internal;
mod movement;
mod play;
mod reduction;
mod side;

pub use side::{Pieces, Types};

use crate::abi::{self, Handle, REQUEST_NULL};
use crate::message::task;
use crate::{Comm, Object, Result, message, world};
use farside_collectives::schedule::Schedule;
use farside_collectives::{Group, Habits};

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
        let habits = Habits { private_buffers: true, has_left: message::has_left };
        Ok(Group::open_with(
            world::job()?,
            self.comm.context(),
            self.comm.members().clone(),
            habits,
        )?)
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

    #[inline(always)]
    fn schedule(&self) -> Schedule {
        Schedule::new(self.comm.rank(), self.comm.size())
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

/// Returns once all ranks have called it, and no message needs this rank any more.
pub(crate) fn last_barrier(all: &Object<Comm>) -> Result {
    message::leave()?;
    all.skip_to_last_tags();
    // Requests that were freed may match during the first round, and senders serve them in the second.
    for _ in 0..2 {
        task::settle()?;
        all.collective(Form::Blocking).barrier_by_messages()?;
    }
    task::settle()
}
