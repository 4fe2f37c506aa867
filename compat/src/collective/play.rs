//! Plays a collective's schedule over point-to-point messages.

use super::side::{Side, Storage};
use super::{Call, Form};
use crate::abi::{Handle, REQUEST_NULL};
use crate::message::task::{self, Task};
use crate::message::{Engine, Id, Key};
use crate::op::Reducer;
use crate::{Comm, Data, Error, Ref, Result, Status, error};
use farside_collectives::schedule::{Link, Run, Schedule};
use farside_runtime::observe::{self, Counter};
use farside_runtime::reduce::Combine;
use std::ops::Deref;

impl Call<'_> {
    #[inline(always)]
    pub(super) fn play(
        self,
        schedule: Schedule,
        source: Side,
        dest: Side,
        reducer: Option<Reducer>,
    ) -> Result<Handle> {
        let Self { comm, form } = self;
        let own = comm.members().pe(comm.rank()) as i32;
        let key = Key { context: comm.context() + 1, source: own, tag: comm.next_tag() };
        let (run, source, dest) = (Run::new(schedule), source.storage, dest.storage);
        if form == Form::Blocking {
            let mut play = Play { run, comm: &**comm, key, source, dest, reducer, failure: None };
            return task::run(&mut play).map(|()| REQUEST_NULL);
        }
        let play =
            Play { run, comm: Kept(comm.share()), key, source, dest, reducer, failure: None };
        task::spawn(Box::new(play), Some(comm), form == Form::Persistent)
    }
}

/// A communicator that the program may free while a request still runs.
struct Kept(Ref<Comm>);

impl Deref for Kept {
    type Target = Comm;

    fn deref(&self) -> &Comm {
        &self.0
    }
}

/// A schedule and all that it needs to be played.
struct Play<C> {
    run: Run<Pending>,
    comm: C,
    /// That of its sends. Its source is a PE.
    key: Key,
    source: Storage,
    dest: Storage,
    reducer: Option<Reducer>,
    /// The first error. The run goes on, so that the other ranks do not hang.
    failure: Option<Error>,
}

/// A request, and the least that it must have received.
type Pending = (Id, usize);

impl<C: Deref<Target = Comm> + Send> Task for Play<C> {
    #[inline]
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
        let (comm, key, failure) = (&*self.comm, self.key, &mut self.failure);
        let mut link = Messages { engine, comm, key, roomy: self.dest.is_roomy(), failure };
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
    comm: &'a Comm,
    key: Key,
    /// Whether a message may be shorter than its receive.
    roomy: bool,
    failure: &'a mut Option<Error>,
}

impl Messages<'_> {
    /// Ranks past the local group's name the remote one's.
    #[inline(always)]
    fn pe(&self, rank: usize) -> usize {
        let local = self.comm.members();
        local.get(rank).unwrap_or_else(|| self.comm.peers().pe(rank - local.len()))
    }

    #[cold]
    fn fail(&mut self, outcome: Result, status: Status, due: usize) {
        let (pe, len) = (status.source, status.bytes());
        let short = || error!(ERR_COUNT, "PE {pe} sent {len} bytes where {due} were due");
        self.failure.get_or_insert_with(|| outcome.err().unwrap_or_else(short));
    }
}

impl Link for Messages<'_> {
    type Pending = Pending;

    #[inline(always)]
    unsafe fn send(
        &mut self,
        to: usize,
        start: *const u8,
        len: usize,
    ) -> farside_runtime::Result<Option<Pending>> {
        observe::count(Counter::InternalBytesSent, len);
        let data = Data::dense(start.cast_mut(), len);
        // SAFETY: the caller's promise.
        Ok(unsafe { self.engine.send(self.pe(to), self.key, None, data) }.map(|id| (id, 0)))
    }

    #[inline(always)]
    unsafe fn receive(
        &mut self,
        from: usize,
        start: *mut u8,
        len: usize,
    ) -> farside_runtime::Result<Pending> {
        observe::count(Counter::InternalBytesReceived, len);
        let pe = self.pe(from);
        observe::collective(|| [(pe, len)]);
        let key = Key { source: pe as i32, ..self.key };
        // SAFETY: the caller's promise.
        let id = unsafe { self.engine.receive(pe, key, Data::dense(start, len)) };
        Ok((id, if self.roomy { 0 } else { len }))
    }

    #[inline(always)]
    fn test(&mut self, &mut (id, due): &mut Pending) -> farside_runtime::Result<bool> {
        let mut status = Status::EMPTY;
        let Some(outcome) = self.engine.finish(id, Some(&mut status)) else { return Ok(false) };
        if outcome.is_err() || status.bytes() < due {
            self.fail(outcome, status, due);
        }
        Ok(true)
    }

    fn tend(&mut self) {
        while self.engine.move_messages() {}
    }
}
