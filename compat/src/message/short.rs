//! The short paths of sends and receives: a predefined datatype, and one thread that calls MPI.
//!
//! Each leaves to [`Transfer`] whatever it does not recognise, mistakes included, and has then done
//! nothing. They keep their arguments in registers. The general path passes structures on the stack,
//! and to read those back the processor waits for all earlier stores, the last message's included.

use super::protocol::NAMELESS;
use super::slots::{Slots, State};
use super::{Key, Mode, Transfer, enter_alone};
use crate::abi::{ANY_TAG, Handle};
use crate::{Buffer, Comm, Data, Object, Result, Status};
use farside_runtime::{observe, wait};

/// A send or a receive as the program put it. `rank` is the destination or the source.
#[derive(Clone, Copy)]
#[allow(missing_docs)]
pub struct Order {
    pub mode: Mode,
    pub buffer: Buffer,
    pub rank: i32,
    pub tag: i32,
}

impl Order {
    /// From the arguments of a call.
    #[inline(always)]
    pub fn new(mode: Mode, buffer: Buffer, rank: i32, tag: i32) -> Self {
        Self { mode, buffer, rank, tag }
    }

    /// Checks it, for the general path.
    #[inline(always)]
    pub unsafe fn check(self, comm: &Comm) -> Result<Transfer> {
        // SAFETY: the caller's promise.
        unsafe { Transfer::new(self.mode, self.buffer, self.rank, self.tag, comm) }
    }

    /// The peer's PE, the key and the length, if the order is plain.
    #[inline(always)]
    fn plain(self, comm: &Comm) -> Option<(usize, Key, usize)> {
        let (source, lowest_tag) = match self.mode {
            Mode::Standard => (comm.rank() as i32, 0),
            Mode::Receive => (self.rank, ANY_TAG),
            Mode::Buffered | Mode::Synchronous => return None,
        };
        let (pe, len) = (comm.peers().get(self.rank as usize)?, self.buffer.plain_len()?);
        (self.tag >= lowest_tag).then_some((
            pe,
            Key { context: comm.context(), source, tag: self.tag },
            len,
        ))
    }

    /// The blocking form, for an eager message on the node. A receive must be the only one.
    #[inline(always)]
    pub unsafe fn try_run(self, comm: &Comm, status: Option<&mut Status>) -> Option<()> {
        let (pe, key, len) = self.plain(comm)?;
        let mut engine = enter_alone()?;
        // SAFETY: the caller's promise.
        unsafe {
            if self.mode == Mode::Standard {
                return engine.send_short(pe, (key, NAMELESS), self.buffer.start, len);
            }

            let reader = engine.idle_reader(pe)?;
            wait::briefly(|| engine.has_record(reader))?;
            let outcome = engine.receive_short(reader, key, self.buffer.start, len)?;
            if let Some(status) = status {
                status.fill(&outcome);
            }
        }
        Some(())
    }

    /// `MPI_Sendrecv` and its replacing form, by whichever path suits.
    #[inline(always)]
    pub unsafe fn exchange(
        self,
        back: Self,
        comm: &Comm,
        replace: bool,
        mut status: Option<&mut Status>,
    ) -> Result {
        // SAFETY: the caller's promise.
        unsafe {
            if observe::active()
                || back.plain(comm).and_then(|_| self.try_run(comm, None)).is_none()
            {
                return self.check(comm)?.exchange(back.check(comm)?, comm, replace, status);
            }
            match back.try_run(comm, status.as_deref_mut()) {
                Some(()) => Ok(()),
                None => back.check(comm)?.run(comm, status),
            }
        }
    }

    /// The nonblocking form: a send as above, or a receive while no message is unexpected.
    #[inline(always)]
    pub unsafe fn try_start(self, comm: &Object<Comm>, request: *mut Handle) -> Option<()> {
        let (pe, key, len) = self.plain(comm)?;
        let mut engine = enter_alone()?;
        // SAFETY: the caller's promise.
        let (request, id) = (unsafe { request.as_mut() }?, engine.slots.next()?);
        if self.mode == Mode::Standard {
            // SAFETY: the caller's promise.
            unsafe { engine.send_short(pe, (key, id), self.buffer.start, len) }?;
            engine.slots.take(State::Sent);
            engine.slots[id].sent(pe, key);
            *request = Slots::handle(id);
            return Some(());
        }
        engine.unexpected.is_empty().then_some(())?;
        engine.slots.take(State::Posted);
        engine.slots[id].post(pe, key, Data::dense(self.buffer.start, len));
        engine.posted.push(key, id);
        *request = engine.publish(id, comm);
        Some(())
    }
}
