//! Where requests live.

use super::buffered::Parcel;
use super::calls::Transfer;
use super::matching::Key;
use super::task::{Generalized, Poll, Task};
use crate::abi::{self, FIRST_INDEX, Handle, REQUEST_NULL};
use crate::{Comm, Data, Error, Ref, Result, Status, error};
use std::ops::{Index, IndexMut};

/// A request's index.
pub(crate) type Id = u32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    Vacant,
    /// Persistent, and not started.
    Inactive,
    /// A receive that no message has matched.
    Posted,
    /// A send that waits for room, or for its receive.
    Offered,
    /// Past the point where it can be cancelled.
    Active,
    /// A send that is done, but whose message can be withdrawn until it is matched.
    Sent,
    Done,
}

impl State {
    #[inline(always)]
    pub(super) fn is_done(self) -> bool {
        matches!(self, Self::Sent | Self::Done)
    }
}

/// What few requests need.
pub(super) enum Extra {
    /// What to start, each time.
    Persistent(Transfer),
    Buffered(#[allow(dead_code, reason = "it is held for its memory")] Parcel),
    /// The task is away while it runs.
    Task {
        task: Option<Box<dyn Task>>,
        persistent: bool,
    },
    Generalized(Generalized),
    /// The function is away while it runs.
    Polled(Option<Poll>),
}

pub(super) struct Slot {
    pub(super) state: State,
    /// Nobody will wait for it, so it goes when it is done.
    pub(super) detached: bool,
    pub(super) status: Status,
    pub(super) data: Data,
    /// The bytes of the message that have been moved, and that will be.
    pub(super) moved: usize,
    pub(super) goal: usize,
    /// What it is matched by, and the PE at the other end.
    pub(super) key: Key,
    pub(super) pe: usize,
    /// Whose handler gets its error.
    pub(super) comm: Option<Ref<Comm>>,
    pub(super) error: Option<Error>,
    pub(super) extra: Option<Box<Extra>>,
}

#[derive(Default)]
pub(super) struct Slots {
    all: Vec<Slot>,
    vacant: Vec<Id>,
}

impl Slots {
    /// A slot with no data, communicator, error or extra, which is not detached.
    #[inline(always)]
    pub(super) fn take(&mut self, state: State) -> Id {
        let id = self.vacant.pop().unwrap_or_else(|| self.grow());
        self[id].state = state;
        id
    }

    /// The slot that [`take`](Self::take) would give, unless it would make one.
    #[inline(always)]
    pub(super) fn next(&self) -> Option<Id> {
        self.vacant.last().copied()
    }

    #[cold]
    fn grow(&mut self) -> Id {
        assert!(FIRST_INDEX + self.all.len() < abi::INDICES, "too many requests are outstanding");
        self.all.push(Slot {
            state: State::Vacant,
            detached: false,
            status: Status::EMPTY,
            data: Data::EMPTY,
            moved: 0,
            goal: 0,
            key: Key::default(),
            pe: 0,
            comm: None,
            error: None,
            extra: None,
        });
        self.all.len() as Id - 1
    }

    #[inline(always)]
    pub(super) fn release(&mut self, id: Id) {
        let slot = &mut self[id];
        (slot.state, slot.detached) = (State::Vacant, false);
        (slot.data, slot.comm) = (Data::EMPTY, None);
        if slot.extra.is_some() || slot.error.is_some() {
            slot.clear();
        }
        self.vacant.push(id);
    }

    /// Marks it as done, with the status and the error that it has.
    #[inline(always)]
    pub(super) fn complete(&mut self, id: Id) {
        self.end(id, State::Done);
    }

    /// The same, in either of the states that are done.
    #[inline(always)]
    pub(super) fn end(&mut self, id: Id, state: State) {
        self[id].state = state;
        if self[id].detached {
            self.release_detached(id);
        }
    }

    #[cold]
    pub(super) fn release_detached(&mut self, id: Id) {
        if let Some(error) = self[id].error.take() {
            farside_runtime::fatal("a request that was freed", error);
        }
        self.release(id);
    }

    #[inline(always)]
    pub(super) fn handle(id: Id) -> Handle {
        abi::handle_at(REQUEST_NULL, FIRST_INDEX + id as usize)
    }

    /// Whether a message has been matched, and has not all been moved.
    pub(super) fn any_under_way(&self) -> bool {
        self.all.iter().any(|slot| slot.state == State::Active && slot.moved < slot.goal)
    }

    /// The request that the program's `handle` names.
    #[inline(always)]
    pub(super) fn get(&self, handle: Handle) -> Option<Id> {
        let id = handle.wrapping_sub(Self::handle(0)) as Id;
        self.all
            .get(id as usize)
            .filter(|slot| slot.state != State::Vacant && !slot.detached)
            .map(|_| id)
    }

    /// The same, or why there is none.
    #[inline(always)]
    pub(super) fn find(&self, handle: Handle) -> Result<Id> {
        self.get(handle).ok_or_else(|| match handle {
            REQUEST_NULL => error!(ERR_REQUEST, "the request is null"),
            _ => error!(ERR_REQUEST, "request {handle:#x} does not exist or has been freed"),
        })
    }
}

impl Slot {
    /// The PE of a receive from any source.
    pub(super) const ANYBODY: usize = usize::MAX;

    /// Makes it a receive that no message has matched.
    #[inline(always)]
    pub(super) fn post(&mut self, pe: usize, key: Key, data: Data) {
        (self.state, self.key, self.pe, self.data) = (State::Posted, key, pe, data);
    }

    /// Makes it a send whose message has left.
    #[inline(always)]
    pub(super) fn sent(&mut self, pe: usize, key: Key) {
        (self.state, self.status, self.key, self.pe) = (State::Sent, Status::EMPTY, key, pe);
    }

    #[inline(never)]
    fn clear(&mut self) {
        (self.error, self.extra) = (None, None);
    }
}

impl Index<Id> for Slots {
    type Output = Slot;

    #[inline(always)]
    fn index(&self, id: Id) -> &Slot {
        &self.all[id as usize]
    }
}

impl IndexMut<Id> for Slots {
    #[inline(always)]
    fn index_mut(&mut self, id: Id) -> &mut Slot {
        &mut self.all[id as usize]
    }
}
