//! Finding out that a peer has finalized, so that waiting for it is an error and not a hang.
//!
//! A rank whose wait is overdue sends `Watch` to the peer that it waits for, once. That answers
//! `Farewell` when it is in `MPI_Finalize`, after everything else that it has sent. Ranks that never
//! wait long pay nothing.

use super::{Engine, Header, Id, Kind};
use crate::message::slots::{Slot, State};
use crate::{Comm, Status, error};

/// How far this rank has got.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Stage {
    Running,
    /// In finalize, with receives that may still match.
    Lingering,
    Finalizing,
}

/// Where things stand with one peer.
#[derive(Default)]
pub(super) struct Watch {
    watched: bool,
    watching: bool,
    left: bool,
}

impl Engine {
    /// Tells those who watch, now or later, that this rank starts no more sends or receives.
    pub(in crate::message) fn leave(&mut self) {
        self.stage = if self.posted.is_empty() { Stage::Finalizing } else { Stage::Lingering };
        for pe in 0..self.peers.len() {
            if self.peers[pe].watch.watching {
                self.on_watch(pe);
            }
        }
    }

    pub(super) fn on_watch(&mut self, pe: usize) {
        self.peers[pe].watch.watching = true;
        if self.stage == Stage::Finalizing {
            self.control(pe, Header::plain(Kind::Farewell, 0), [0; 3]);
        }
    }

    pub(super) fn on_farewell(&mut self, pe: usize) {
        (self.peers[pe].watch.left, self.overdue) = (true, true);
    }

    /// Whether `pe` is known to have finalized. If it is not, this rank will now learn when it has.
    pub(in crate::message) fn has_left(&mut self, pe: usize) -> bool {
        // The barrier in finalize is the one thing that a rank does after its farewell.
        if pe == self.job.rank() || self.stage != Stage::Running {
            return false;
        }
        if !std::mem::replace(&mut self.peers[pe].watch.watched, true) {
            self.control(pe, Header::plain(Kind::Watch, 0), [0; 3]);
        }
        self.peers[pe].watch.left
    }

    /// Whether nobody is left to send what a receive from `pe` on `comm` waits for.
    pub(in crate::message) fn is_forsaken(&mut self, pe: usize, comm: Option<&Comm>) -> bool {
        if pe != Slot::ANYBODY {
            return self.has_left(pe);
        }
        // This rank could send to itself from another thread.
        let (own, threads) = (self.job.rank(), crate::message::has_threads());
        let alone = comm.is_some_and(|comm| {
            let mut senders = comm.peers().iter().filter(|&pe| pe != own || threads).peekable();
            senders.peek().is_some() && senders.all(|pe| self.has_left(pe))
        });
        // What it has sent to itself may still be under way.
        alone && !self.move_messages()
    }

    /// Fails the request `id` if it waits for a rank that has finalized. Nobody can cancel it any more.
    #[cold]
    pub(in crate::message) fn give_up_if_forsaken(&mut self, id: Id, comm: Option<&Comm>) {
        let Slot { state, pe, key, .. } = self.slots[id];
        if !matches!(state, State::Posted | State::Offered) || !self.is_forsaken(pe, comm) {
            return;
        }
        self.take_back(id);
        let error = match state {
            _ if key.is_collective() => {
                error!(ERR_OTHER, "PE {pe} has finalized without making this collective call")
            }
            State::Posted => key.never_sent(),
            _ => {
                let tag = key.tag;
                error!(
                    ERR_OTHER,
                    "PE {pe} has finalized without receiving the message with tag {tag}"
                )
            }
        };
        (self.slots[id].status, self.slots[id].error) = (Status::EMPTY, Some(error));
        self.slots.complete(id);
    }
}
