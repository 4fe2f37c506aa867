//! Sends and receives, by the general path.

use super::protocol::NAMELESS;
use super::slots::{Extra, Id, Slot, Slots, State};
use super::task::{self, Task};
use super::{Engine, Key, enter, wait_for};
use crate::abi::{ANY_SOURCE, ANY_TAG, Handle, PROC_NULL};
use crate::datatype::Bytes;
use crate::{Buffer, Comm, Data, Object, Result, Status, ensure};
use farside_runtime::observe::{self, Flow};
use std::fmt::Formatter;

/// What a transfer does. A ready send is a standard one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Mode {
    Standard,
    Buffered,
    Synchronous,
    Receive,
}

/// A send or a receive whose arguments have been checked.
#[derive(Clone)]
pub struct Transfer {
    mode: Mode,
    data: Data,
    /// `None` with `MPI_PROC_NULL`.
    key: Option<Key>,
    /// The PE at the other end.
    pe: usize,
}

/// The key of a receive, unless it is from `MPI_PROC_NULL`, and the PE that it is from.
#[inline(always)]
pub(super) fn wanted(comm: &Comm, source: i32, tag: i32) -> Result<(Option<Key>, usize)> {
    ensure!(tag >= ANY_TAG, ERR_TAG, "tag {tag} is negative");
    let pe = if source == ANY_SOURCE || source == PROC_NULL {
        Slot::ANYBODY
    } else {
        comm.peer(source)?
    };
    Ok(((source != PROC_NULL).then_some(Key { context: comm.context(), source, tag }), pe))
}

impl Transfer {
    /// Checks the arguments. `rank` is the destination or the source.
    #[inline(always)]
    pub unsafe fn new(
        mode: Mode,
        buffer: Buffer,
        rank: i32,
        tag: i32,
        comm: &Comm,
    ) -> Result<Self> {
        // SAFETY: the caller's promise.
        let data = unsafe { buffer.data()? };
        if mode == Mode::Receive {
            let (key, pe) = wanted(comm, rank, tag)?;
            return Ok(Self { mode, data, key, pe });
        }
        ensure!(tag >= 0, ERR_TAG, "tag {tag} is negative");
        if rank == PROC_NULL {
            return Ok(Self { mode, data, key: None, pe: 0 });
        }
        let key = Key { context: comm.context(), source: comm.rank() as i32, tag };
        Ok(Self { mode, data, key: Some(key), pe: comm.peer(rank)? })
    }

    /// Starts it, in the slot `given` or in a new one, and returns that. A send that is done at once
    /// takes no new slot.
    #[inline(always)]
    pub(super) unsafe fn begin(
        self,
        engine: &mut Engine,
        comm: &Comm,
        given: Option<Id>,
        urgent: bool,
    ) -> Result<Option<Id>> {
        let Self { mode, data, key, pe } = self;
        let slot = |engine: &mut Engine| given.unwrap_or_else(|| engine.slots.take(State::Active));
        let Some(key) = key else {
            let id = slot(engine);
            engine.slots[id].status =
                if mode == Mode::Receive { Status::NOBODY } else { Status::EMPTY };
            engine.slots.complete(id);
            return Ok(Some(id));
        };
        if mode != Mode::Receive {
            observe::transfer(Flow::Send, pe, data.len());
        }
        // SAFETY: whoever made the transfer vouched for its buffer.
        unsafe {
            match mode {
                Mode::Receive => {
                    let id = slot(engine);
                    engine.receive_as(id, pe, key, data);
                    return Ok(Some(id));
                }
                Mode::Standard
                    if engine.try_send(pe, (key, given.unwrap_or(NAMELESS)), &data, urgent) => {}
                Mode::Buffered => {
                    let mut parcel = comm.attached().wrap(engine, &data)?;
                    if let Some(carrier) = engine.send(pe, key, given, parcel.bytes.data()) {
                        engine.slots[carrier].extra = Some(Box::new(Extra::Buffered(parcel)));
                        engine.detach(carrier);
                    }
                }
                Mode::Standard | Mode::Synchronous => {
                    let id = slot(engine);
                    engine.send_as(id, pe, (key, id), data, mode == Mode::Synchronous);
                    return Ok(Some(id));
                }
            }
        }
        if let Some(id) = given {
            engine.slots[id].sent(pe, key);
        }
        Ok(given)
    }

    /// The blocking form.
    #[inline(always)]
    pub unsafe fn run(self, comm: &Comm, status: Option<&mut Status>) -> Result {
        // SAFETY: the caller's promise.
        let started = unsafe { self.begin(&mut *enter()?, comm, None, true)? };
        started.map_or(Ok(()), |id| await_request(id, comm, status))
    }

    /// The nonblocking form.
    #[inline(always)]
    pub unsafe fn start(self, comm: &Object<Comm>) -> Result<Handle> {
        let mut engine = enter()?;
        let id = engine.slots.take(State::Active);
        // SAFETY: the caller's promise.
        if let Err(error) = unsafe { self.begin(&mut engine, comm, Some(id), false) } {
            engine.slots.release(id);
            return Err(error);
        }
        Ok(engine.publish(id, comm))
    }

    /// The persistent form.
    pub fn keep(self, comm: &Object<Comm>) -> Result<Handle> {
        let mut engine = enter()?;
        let id = engine.slots.take(State::Inactive);
        engine.slots[id].extra = Some(Box::new(Extra::Persistent(self)));
        Ok(engine.publish(id, comm))
    }

    /// Starts this send and `receive`. To `replace`, it sends a copy.
    #[inline(always)]
    unsafe fn pair(mut self, receive: Self, comm: &Comm, replace: bool) -> Result<Exchange> {
        let mut engine = enter()?;
        // SAFETY: the caller's promise, and the copy lasts as long as the exchange.
        unsafe {
            let mut copy = replace.then(|| self.data.packed());
            self.data = copy.as_mut().map_or(self.data, Bytes::data);
            let send = self.begin(&mut engine, comm, None, true)?;
            let receive =
                receive.begin(&mut engine, comm, None, true)?.expect("a receive has a slot");
            Ok(Exchange { send, receive, _copy: copy })
        }
    }

    /// `MPI_Sendrecv` and its replacing form.
    #[inline(always)]
    pub unsafe fn exchange(
        self,
        receive: Self,
        comm: &Comm,
        replace: bool,
        status: Option<&mut Status>,
    ) -> Result {
        // SAFETY: the caller's promise.
        let exchange = unsafe { self.pair(receive, comm, replace)? };
        exchange.send.map(|id| await_request(id, comm, None)).transpose()?;
        await_request(exchange.receive, comm, status)
    }

    /// The nonblocking form of [`exchange`](Self::exchange).
    pub unsafe fn start_exchange(
        self,
        receive: Self,
        comm: &Object<Comm>,
        replace: bool,
    ) -> Result<Handle> {
        // SAFETY: the caller's promise.
        task::spawn(Box::new(unsafe { self.pair(receive, comm, replace)? }), Some(comm), false)
    }
}

struct Exchange {
    send: Option<Id>,
    receive: Id,
    _copy: Option<Bytes>,
}

impl Task for Exchange {
    fn advance(&mut self, engine: &mut Engine) -> Option<Result<Status>> {
        self.send.take_if(|&mut id| engine.finish(id, None).is_some());
        let mut status = Status::EMPTY;
        let outcome =
            self.send.is_none().then(|| engine.finish(self.receive, Some(&mut status)))??;
        Some(outcome.map(|()| status))
    }
}

#[inline(always)]
fn await_request(id: Id, comm: &Comm, mut status: Option<&mut Status>) -> Result {
    let (key, target) = {
        let mut engine = enter()?;
        if let Some(outcome) = engine.finish(id, status.as_deref_mut()) {
            return outcome;
        }
        let slot = &engine.slots[id];
        (slot.key, (slot.state == State::Offered).then_some(slot.pe))
    };
    let describe = |f: &mut Formatter<'_>| match target {
        Some(pe) => write!(f, "(to PE {pe}, tag {})", key.tag),
        None => write!(f, "{key}"),
    };
    let check = |engine: &mut Engine| {
        if engine.overdue {
            engine.give_up_if_forsaken(id, Some(comm));
        }
        engine.finish(id, status.as_deref_mut())
    };
    observe::describing(describe, || wait_for(check))?
}

impl Engine {
    /// Gives the program a request.
    #[inline(always)]
    pub(super) fn publish(&mut self, id: Id, comm: &Object<Comm>) -> Handle {
        self.slots[id].comm = Some(comm.share());
        Slots::handle(id)
    }

    /// If one of the library's own requests is done, frees it and gives its outcome.
    #[inline(always)]
    pub(crate) fn finish(&mut self, id: Id, status: Option<&mut Status>) -> Option<Result> {
        let slot = &mut self.slots[id];
        if !slot.state.is_done() {
            if self.overdue {
                self.give_up_if_forsaken(id, None);
            }
            return None;
        }
        if let Some(status) = status {
            status.fill(&slot.status);
        }
        let outcome = slot.error.take().map_or(Ok(()), Err);
        self.slots.release(id);
        Some(outcome)
    }

    /// Lets a request go when it is done.
    pub(super) fn detach(&mut self, id: Id) {
        self.slots[id].detached = true;
        if matches!(self.slots[id].state, State::Sent | State::Done | State::Inactive) {
            self.slots.release_detached(id);
        }
    }
}
