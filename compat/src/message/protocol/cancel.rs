//! Cancelling.
//!
//! A message is named after the request that sent it. `Withdraw` asks its receiver to drop it, which
//! succeeds unless a receive has matched it. Requests are reused, so older messages may have the same
//! key and name. But a live request's is the newest, and is matched last.

use super::outgoing::Outgoing;
use super::{Engine, Header, Id, Kind, NAMELESS, OVERHEAD, Words};
use crate::Status;
use crate::message::slots::{Slot, State};

impl Engine {
    /// Cancels the request `id`, or lets it go on if it is too late for that.
    pub(in crate::message) fn cancel(&mut self, id: Id) {
        let Slot { state, key, pe, .. } = self.slots[id];
        if self.take_back(id) {
            self.end_cancelled(id);
        } else if matches!(state, State::Offered | State::Sent) {
            self.slots[id].state = State::Active;
            // A send that waits to be accepted will hear from its receiver anyway.
            let needs_answer = usize::from(state == State::Sent);
            self.control(pe, Header::new(Kind::Withdraw, key, id, 0), [needs_answer, 0, 0]);
        }
    }

    /// Undoes the start of `id` if no other rank knows of it, and returns whether that was so.
    pub(super) fn take_back(&mut self, id: Id) -> bool {
        let slot = &self.slots[id];
        match slot.state {
            State::Posted => self.posted.withdraw(slot.key, |&posted| posted == id).is_some(),
            State::Offered => {
                let peer = &mut self.peers[slot.pe];
                let is_it =
                    |queued: &Outgoing| matches!(*queued, Outgoing::Eager(_, send) if send == id);
                let Some(place) = peer.backlog.iter().rposition(is_it) else { return false };
                peer.backlog.remove(place);
                peer.credit += slot.data.len() + OVERHEAD;
                true
            }
            _ => false,
        }
    }

    pub(super) fn on_withdraw(&mut self, pe: usize, header: Header, [needs_answer, ..]: Words) {
        let name = header.number;
        let message = self
            .unexpected
            .withdraw(header.key, |message| (message.pe, message.name) == (pe, name));
        let words = match &message {
            Some(message) => [1, message.send as usize, 0],
            None if needs_answer != 0 => [0; 3],
            None => return,
        };
        self.control(pe, Header::plain(Kind::Withdrawn, name), words);
        message.into_iter().for_each(|message| self.discard(message));
    }

    /// `carrier` is the send that waited for the message's receive, if one did. For a buffered
    /// message that is not the program's request.
    pub(super) fn on_withdrawn(&mut self, id: Id, [dropped, carrier, _]: Words) {
        if dropped == 0 {
            return self.slots.complete(id);
        }
        if ![id, NAMELESS].contains(&(carrier as Id)) {
            self.slots.complete(carrier as Id);
        }
        self.end_cancelled(id);
    }

    fn end_cancelled(&mut self, id: Id) {
        let status = &mut self.slots[id].status;
        *status = Status::EMPTY;
        status.set_cancelled(true);
        self.slots.complete(id);
    }
}
