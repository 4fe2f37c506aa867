//! Sends, receives and probes.

use super::protocol::Message;
use super::slots::{Extra, Id, Slot, Slots, State};
use super::task::{self, Task};
use super::{Engine, Key, enter, poll, wait_for};
use crate::abi::{self, ANY_SOURCE, ANY_TAG, Handle, PROC_NULL};
use crate::datatype::Bytes;
use crate::errhandler::Culprit;
use crate::object::Kind;
use crate::{Buffer, Comm, Data, Object, Ref, Result, Status, ensure, kind};
use farside_runtime::observe::{self, Flow};
use std::fmt::Formatter;
use std::sync::Mutex;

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
    /// A send's target.
    pe: usize,
}

/// The key of a receive, unless it is from `MPI_PROC_NULL`.
#[inline(always)]
fn wanted(comm: &Comm, source: i32, tag: i32) -> Result<Option<Key>> {
    ensure!(tag >= ANY_TAG, ERR_TAG, "tag {tag} is negative");
    if source != ANY_SOURCE && source != PROC_NULL {
        comm.peer(source)?;
    }
    Ok((source != PROC_NULL).then_some(Key { context: comm.context(), source, tag }))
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
            return Ok(Self { mode, data, key: wanted(comm, rank, tag)?, pe: 0 });
        }
        ensure!(tag >= 0, ERR_TAG, "tag {tag} is negative");
        if rank == PROC_NULL {
            return Ok(Self { mode, data, key: None, pe: 0 });
        }
        let key = Key { context: comm.context(), source: comm.rank() as i32, tag };
        Ok(Self { mode, data, key: Some(key), pe: comm.peer(rank)? })
    }

    /// Starts it, in the slot `given` or in a new one. Returns that, unless it is a finished send.
    #[inline(always)]
    pub(super) unsafe fn begin(
        self,
        engine: &mut Engine,
        comm: &Comm,
        given: Option<Id>,
        urgent: bool,
    ) -> Result<Option<Id>> {
        let Self { mode, data, key, pe } = self;
        if mode != Mode::Receive && key.is_some() {
            observe::transfer(Flow::Send, pe, data.len());
        }
        let slot = |engine: &mut Engine| given.unwrap_or_else(|| engine.slots.take(State::Active));
        // SAFETY: whoever made the transfer vouched for its buffer.
        unsafe {
            match (mode, key) {
                (Mode::Receive, Some(key)) => {
                    let id = slot(engine);
                    engine.receive_as(id, key, data);
                    Ok(Some(id))
                }
                (Mode::Receive, None) => {
                    let id = slot(engine);
                    engine.slots[id].status = Status::NOBODY;
                    engine.slots.complete(id);
                    Ok(Some(id))
                }
                (_, None) => Ok(None),
                (Mode::Standard, Some(key)) if engine.try_send(pe, key, &data, urgent) => Ok(None),
                (Mode::Buffered, Some(key)) => {
                    let mut parcel = comm.attached().wrap(engine, &data)?;
                    if let Some(id) = engine.send(pe, key, parcel.bytes.data()) {
                        engine.slots[id].extra = Some(Box::new(Extra::Buffered(parcel)));
                        engine.detach(id);
                    }
                    Ok(None)
                }
                (_, Some(key)) => {
                    let id = slot(engine);
                    engine.send_as(id, pe, key, data, mode == Mode::Synchronous);
                    Ok(Some(id))
                }
            }
        }
    }

    /// The blocking form.
    #[inline(always)]
    pub unsafe fn run(self, comm: &Comm, status: Option<&mut Status>) -> Result {
        // SAFETY: the caller's promise.
        let started = unsafe { self.begin(&mut *enter()?, comm, None, true)? };
        started.map_or(Ok(()), |id| await_request(id, status))
    }

    /// The nonblocking form.
    #[inline(always)]
    pub unsafe fn start(self, comm: &Object<Comm>) -> Result<Handle> {
        let mut engine = enter()?;
        // SAFETY: the caller's promise.
        let started = unsafe { self.begin(&mut engine, comm, None, false)? };
        Ok(started.map_or(abi::REQUEST_SENT, |id| engine.publish(id, comm)))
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
        exchange.send.map(|id| await_request(id, None)).transpose()?;
        await_request(exchange.receive, status)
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
fn await_request(id: Id, mut status: Option<&mut Status>) -> Result {
    let (key, pe) = {
        let mut engine = enter()?;
        if let Some(outcome) = engine.finish(id, status.as_deref_mut()) {
            return outcome;
        }
        let slot = &engine.slots[id];
        (slot.key, Some(slot.pe).filter(|&pe| pe != Slot::NOBODY))
    };
    let describe = |f: &mut Formatter<'_>| match pe {
        Some(pe) => write!(f, "(to PE {pe}, tag {})", key.tag),
        None => write!(f, "{key}"),
    };
    observe::describing(describe, || wait_for(|engine| engine.finish(id, status.as_deref_mut())))?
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
        if slot.state != State::Done {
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
        if matches!(self.slots[id].state, State::Done | State::Inactive) {
            self.slots.release_detached(id);
        }
    }
}

/// Waits until `look` finds something, or looks once.
fn search<T>(blocking: bool, mut look: impl FnMut(&mut Engine) -> Option<T>) -> Result<Option<T>> {
    if blocking { wait_for(look).map(Some) } else { poll(&mut look) }
}

impl Object<Comm> {
    /// `MPI_Probe` and `MPI_Iprobe`.
    pub fn probe(&self, source: i32, tag: i32, blocking: bool) -> Result<Option<Status>> {
        let Some(key) = wanted(self, source, tag)? else { return Ok(Some(Status::NOBODY)) };
        search(blocking, |engine| {
            engine
                .unexpected
                .peek(key)
                .map(|(key, message)| Status::new(key.source, key.tag, message.len))
        })
    }

    /// `MPI_Mprobe` and `MPI_Improbe`.
    pub fn match_probe(
        &self,
        source: i32,
        tag: i32,
        blocking: bool,
    ) -> Result<Option<(Handle, Status)>> {
        let Some(key) = wanted(self, source, tag)? else {
            return Ok(Some((abi::MESSAGE_NO_PROC, Status::NOBODY)));
        };
        Ok(search(blocking, |engine| engine.unexpected.take(key))?.map(|(key, message)| {
            let status = Status::new(key.source, key.tag, message.len);
            let matched = Matched { comm: self.share(), key, message: Mutex::new(Some(message)) };
            (Ref::new(matched).into_handle(), status)
        }))
    }
}

/// A message that a probe has taken for one receive.
pub struct Matched {
    comm: Ref<Comm>,
    key: Key,
    message: Mutex<Option<Message>>,
}

impl Kind for Matched {
    kind!(Matched, MESSAGE_NULL, ERR_REQUEST, "message");
}

impl Matched {
    /// `MPI_Imrecv`.
    pub unsafe fn start(handle: &mut Handle, buffer: Buffer) -> Result<Handle> {
        // SAFETY: the caller's promise.
        unsafe {
            if *handle == abi::MESSAGE_NO_PROC {
                let own = Object::<Comm>::get(abi::COMM_SELF)?;
                let request =
                    Transfer::new(Mode::Receive, buffer, PROC_NULL, 0, own)?.start(own)?;
                *handle = abi::MESSAGE_NULL;
                return Ok(request);
            }
            let matched = Object::<Self>::get(*handle)?.share();
            let data =
                buffer.data().map_err(|error| error.blame(Some(Culprit::of(&matched.comm))))?;
            let mut engine = enter()?;
            Object::<Self>::free(handle, |_| Ok(()))?;
            let message = matched.message.lock().unwrap().take().expect("its handle is freed once");
            let id = engine.slots.take(State::Active);
            engine.slots[id].data = data;
            engine.accept(id, matched.key, message);
            Ok(engine.publish(id, &matched.comm))
        }
    }
}
