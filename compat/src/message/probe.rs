//! Probes, and the messages that matched probes take.

use super::calls::wanted;
use super::protocol::Message;
use super::slots::State;
use super::{Engine, Key, Mode, Transfer, enter, poll, wait_for};
use crate::abi::{self, Handle, PROC_NULL};
use crate::errhandler::Culprit;
use crate::object::Kind;
use crate::{Buffer, Comm, Object, Ref, Result, Status, kind};
use std::sync::Mutex;

impl Object<Comm> {
    /// Waits until `look` finds a message from `source`, or looks once.
    fn search<T>(
        &self,
        (key, pe): (Key, usize),
        blocking: bool,
        mut look: impl FnMut(&mut Engine) -> Option<T>,
    ) -> Result<Option<T>> {
        if !blocking {
            return poll(look);
        }
        let hopeless = |engine: &mut Engine| engine.overdue && engine.is_forsaken(pe, Some(self));
        wait_for(|engine| {
            look(engine).map(Ok).or_else(|| hopeless(engine).then(|| Err(key.never_sent())))
        })?
        .map(Some)
    }

    /// `MPI_Probe` and `MPI_Iprobe`.
    pub fn probe(&self, source: i32, tag: i32, blocking: bool) -> Result<Option<Status>> {
        let (Some(key), pe) = wanted(self, source, tag)? else { return Ok(Some(Status::NOBODY)) };
        self.search((key, pe), blocking, |engine| {
            let (key, message) = engine.unexpected.peek(key)?;
            Some(Status::new(key.source, key.tag, message.len))
        })
    }

    /// `MPI_Mprobe` and `MPI_Improbe`.
    pub fn match_probe(
        &self,
        source: i32,
        tag: i32,
        blocking: bool,
    ) -> Result<Option<(Handle, Status)>> {
        let (Some(key), pe) = wanted(self, source, tag)? else {
            return Ok(Some((abi::MESSAGE_NO_PROC, Status::NOBODY)));
        };
        let found = self.search((key, pe), blocking, |engine| engine.unexpected.take(key))?;
        Ok(found.map(|(key, message)| {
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
