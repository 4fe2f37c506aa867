//! Completions, failures and flushes.
//!
//! Where the provider completes writes early, a flush ends with a *probe*: a read of the target's spare word. The
//! target's NIC answers a read only after it has placed the writes before it.

use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::slice;

use super::post::Buffer;
use super::{OfiWorker, Operands, Operation, Then};
use crate::fabric::{Endpoint, Error, Events};
use crate::ofi::pool::Owner;
use crate::ofi::sys::*;

impl OfiWorker {
    pub(super) fn poll(&mut self, events: &mut dyn Events) -> bool {
        let mut entries = [MaybeUninit::uninit(); 32];
        let read = self.lane.read(&mut entries);
        let happened = (read != 0 && read as c_int != -FI_EAGAIN)
            || !self.flushed.is_empty()
            || !self.lost.is_empty();
        match read as c_int {
            0.. => {
                for entry in &entries[..read as usize] {
                    // SAFETY: the provider has filled in this many.
                    self.complete(unsafe { entry.assume_init() }, events);
                }
            }
            code if code == -FI_EAGAIN => {}
            code if code == -FI_EAVAIL => self.fail(events),
            code => events.failed(None, &self.provider().api.error("fi_cq_read", code).to_string()),
        }
        if let Err(error) = self.post_receives() {
            events.failed(None, &error.to_string());
        }
        while let Some(to) = self.flushed.pop() {
            self.settle_flushes(to, events);
        }
        self.post_probes(events);
        while let Some(peer) = self.lost.pop() {
            events.failed(Some(peer), "libfabric: the connection closed, and cannot be made again");
        }
        happened
    }

    fn finish(&mut self, index: usize) -> Option<Operation> {
        let operation = self.operations[index].take()?;
        self.pool.give_back(operation.slot);
        self.peer(operation.to).completed();
        Some(operation)
    }

    fn complete(&mut self, entry: fi_cq_msg_entry, events: &mut dyn Events) {
        let operation = match self.pool.owner(entry.op_context) {
            Some(Owner::Receive(index)) => {
                let len = entry.len.min(self.provider().sizes.message);
                // SAFETY: the provider has given the buffer back, and it holds a whole message.
                events
                    .message(unsafe { slice::from_raw_parts(self.pool.large_buffer(index), len) });
                return self.unposted_receives.push(index);
            }
            Some(Owner::Slot(index)) => self.finish(index),
            None => None,
        };
        let Some(Operation { slot, to, then }) = operation else { return };
        match then {
            Then::Nothing => {}
            Then::Report(token) => events.done(token, 0),
            Then::Delivered { span, token } => {
                token.into_iter().for_each(|token| events.done(token, 0));
                self.peer(to).put_delivered(span);
                self.settle_flushes(to, events);
            }
            Then::Fetched(token) => {
                // SAFETY: `atomic` put its operands there, and the slot has not been taken again.
                events.done(token, unsafe { (*self.pool.buffer(slot).cast::<Operands>()).old });
            }
            Then::Probed(token) => {
                self.peer(to).probes -= 1;
                events.done(token, 0);
            }
        }
    }

    #[cold]
    fn fail(&mut self, events: &mut dyn Events) {
        let Some((context, cause)) = self.lane.read_error() else { return };
        let peer = match self.pool.owner(context) {
            Some(Owner::Slot(index)) => self.finish(index).map(|operation| operation.to),
            Some(Owner::Receive(index)) => {
                self.unposted_receives.push(index);
                None
            }
            None => None,
        };
        events.failed(peer, &cause);
    }

    fn settle_flushes(&mut self, to: Endpoint, events: &mut dyn Events) {
        while let Some(due) = self.peer(to).next_due() {
            if due.after_puts && self.probe.is_some() {
                self.peer(to).probes += 1;
                self.unposted_probes.push_back((to, due.token));
            } else {
                events.done(due.token, 0);
            }
        }
    }

    fn post_probes(&mut self, events: &mut dyn Events) {
        while let Some(&(to, token)) = self.unposted_probes.front() {
            let place = self.peer(to).probe;
            // SAFETY: the peer's spare word has 8 bytes.
            match unsafe { self.transfer(to, place, Buffer::Copied(&[0; 8]), Then::Probed(token)) }
            {
                Ok(()) => {}
                Err(Error::Busy) => return,
                Err(Error::Failed(cause)) => events.failed(Some(to), &cause),
            }
            self.unposted_probes.pop_front();
        }
    }
}
