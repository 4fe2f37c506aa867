//! The origin's side: issuing an operation on a link, and waiting for it.
//!
//! A short operation that finds an open batch with room takes the port's lock, writes its record and returns.
//! Everything else goes through [`Channel::issue`].

use super::core::Core;
use super::link::Link;
use super::port::{Port, State};
use super::wire::Words;
use crate::wait::Waiter;
use crate::{Completion, Result};
use std::mem;
use std::sync::Arc;
use std::sync::atomic::Ordering;

/// A stream of operations. Those to one PE that travel as messages take effect in order. Any number of threads
/// may use it at once. Channels may share a port, and then also wait for each other's operations.
pub struct Channel {
    // Dropped before the fabric.
    pub(super) port: Arc<Port>,
    pub(super) core: Arc<Core>,
}

/// A point in a channel's messages to one PE.
#[derive(Clone, Copy, Debug)]
pub struct Mark {
    link: usize,
    packet: u64,
}

/// What to wait for after an operation has been issued, besides room for the next.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Then {
    Return,
    /// Until the fabric has finished with the buffers that it was lent.
    FreeBuffers,
    /// Until the replies have come.
    AwaitReplies,
}

impl Then {
    pub(super) fn after(when: Completion, blocking: Self) -> Self {
        if when == Completion::Blocking { blocking } else { Self::Return }
    }
}

/// Turns of a wait that poll only this channel's port and the first, before the job's policy takes over.
const OWN_TURNS: u32 = 64;

impl Channel {
    /// Makes progress until `check` gives a value. It sends no batch early.
    pub(super) fn until<T>(&self, mut check: impl FnMut(&mut State) -> Option<T>) -> Result<T> {
        let (core, home) = (&*self.core, self.core.home());
        let (mut waiter, mut idle_turns) = (Waiter::default(), 0);
        loop {
            core.check()?;
            let mut state = self.port.lock();
            let mut value = check(&mut state);
            let mut worked = value.is_none() && self.port.poll(core, &mut state);
            if worked {
                value = check(&mut state);
            }
            if let Some(value) = value {
                return Ok(value);
            }
            drop(state);
            if !Arc::ptr_eq(home, &self.port) {
                worked |= home.try_lock().is_some_and(|mut state| home.poll(core, &mut state));
            }
            if worked {
                waiter.restart();
                idle_turns = 0;
            } else if idle_turns < OWN_TURNS && !core.config.crowded {
                idle_turns += 1;
            } else {
                waiter.pause();
            }
        }
    }

    /// Sends what can be sent, and notes that the port has something outstanding.
    pub(super) fn mark_busy(&self, state: &mut State) {
        state.transmit(&self.core);
        self.port.busy.store(true, Ordering::Relaxed);
        state.touch(&self.core);
    }

    /// Runs `work` on the link to `pe`, and sends what it has made ready.
    #[inline]
    pub(super) fn with_link<T>(
        &self,
        pe: usize,
        work: impl FnOnce(&mut State, usize) -> T,
    ) -> Result<T> {
        self.core.check()?;
        let mut state = self.port.lock();
        let index = state.link_to(&self.core, &self.port, pe);
        let value = work(&mut state, index);
        state.links.stir(index);
        self.mark_busy(&mut state);
        Ok(value)
    }

    /// Runs `add`, which puts an operation on the link to `pe`, and waits as it says.
    pub(super) fn issue(&self, pe: usize, add: impl FnOnce(&mut State, usize) -> Then) -> Result {
        let (core, limits) = (&*self.core, &self.core.config.limits);
        let (index, then, streaming, tickets, packet) = self.with_link(pe, |state, index| {
            let before = (state.links.all[index].sealed, state.links.tickets.next());
            let then = add(state, index);
            let (link, tickets) = (&mut state.links.all[index], state.links.tickets.next());
            let streaming = link.sealed != before.0 || link.is_congested(limits);
            // An operation that went directly has a ticket instead of a reply.
            let packet =
                (then == Then::AwaitReplies && link.needed > before.0).then_some(link.needed);
            if let Some(packet) = packet {
                link.want(packet);
            }
            if then == Then::AwaitReplies {
                state.links.stir(index);
                state.hurry();
            }
            (
                index,
                then,
                streaming,
                (then != Then::Return && tickets != before.1).then_some(tickets),
                packet,
            )
        })?;
        if then == Then::Return && self.port.lock().links.all[index].has_unsent() {
            self.port.pace.defer(&core.alarm);
        }
        if streaming {
            // A stream must see its acknowledgements, and serve the peers that stream to it.
            let mut state = self.port.lock();
            self.port.poll(core, &mut state);
            state.note_stream();
        } else if tickets.is_none() && packet.is_none() {
            return Ok(());
        }
        self.until(|state| {
            let link = &state.links.all[index];
            let answered = packet.is_none_or(|packet| link.acknowledged >= packet);
            let freed = tickets.is_none_or(|end| state.links.tickets.reached(end));
            (answered && freed && !link.is_congested(limits)).then_some(())
        })
    }

    /// Adds a record with `len` bytes of data and reply to the open batch, if it has room.
    #[inline(always)]
    pub(super) fn join_batch(
        &self,
        pe: usize,
        words: &Words,
        len: usize,
        write: impl FnOnce(&mut Link),
    ) -> bool {
        let mut state = self.port.state.lock_streaming();
        state.links.existing(pe).filter(|link| link.takes(words, len)).map(write).is_some()
    }

    /// Issues one record with `len` bytes of data and reply. If it is to go at once, `direct` may perform it instead.
    #[inline(never)]
    pub(super) fn issue_record(
        &self,
        pe: usize,
        (words, len): (Words, usize),
        then: Then,
        direct: impl FnOnce(&mut State, usize) -> bool,
        write: impl FnOnce(&mut Link),
    ) -> Result {
        self.issue(pe, |state, index| {
            let at_once = match then {
                Then::AwaitReplies => !state.links.all[index].has_batch(),
                _ => state.goes_at_once(index),
            };
            if !(at_once && direct(state, index)) {
                write(state.links.with_room(index, &words, len));
                Self::dispatch(state, index, at_once);
            }
            then
        })
    }

    pub(super) fn dispatch(state: &mut State, index: usize, at_once: bool) {
        let link = &mut state.links.all[index];
        link.hurry |= at_once;
        if at_once && link.needed == link.last_packet() && mem::take(&mut state.quiet_follows) {
            link.want(link.needed);
        }
    }

    /// Orders earlier operations to each PE before later ones, plain stores included.
    #[inline]
    pub(crate) fn fence(&self) -> Result {
        if self.port.unordered.load(Ordering::Relaxed) && self.is_busy() {
            self.fence_unordered()
        } else {
            Ok(())
        }
    }

    fn fence_unordered(&self) -> Result {
        let mut state = self.port.lock();
        state.fences += 1;
        let links = &state.links;
        let incomplete = |&index: &usize| {
            links.all[index].mapped && links.all[index].acknowledged < links.all[index].needed
        };
        let (direct, mapped) =
            (links.tickets.has_direct(), state.maps_peers && links.active.iter().any(incomplete));
        drop(state);
        if mapped {
            return self.complete_links(|link| if link.mapped { link.needed } else { 0 });
        }
        if direct { self.complete_direct() } else { Ok(()) }
    }

    #[inline]
    fn is_busy(&self) -> bool {
        self.port.busy.load(Ordering::Acquire) // [idle port]
    }

    /// Completes all operations and [`request`](Self::request)s so far.
    #[inline]
    pub fn quiet(&self) -> Result {
        if self.is_busy() { self.complete_links(|link| link.needed) } else { Ok(()) }
    }

    /// Waits for all direct operations and lent buffers, and on each link for the packet that `last` names.
    pub(super) fn complete_links(&self, last: impl Fn(&Link) -> u64) -> Result {
        let (mut marks, mut tickets) = (None, None);
        self.until(|state| {
            let marks = marks.get_or_insert_with(|| {
                let mut marks = mem::take(&mut state.marks);
                for position in 0..state.links.active.len() {
                    let index = state.links.active[position];
                    let packet = last(&state.links.all[index]);
                    if packet > state.links.all[index].acknowledged {
                        marks.push(Self::want(state, index, packet));
                        state.quiet_follows = true;
                    }
                }
                state.hurry();
                marks
            });
            tickets =
                tickets.or_else(|| state.flush_all(&self.core).map(|_| state.links.tickets.next()));
            while marks
                .last()
                .is_some_and(|mark| state.links.all[mark.link].acknowledged >= mark.packet)
            {
                marks.pop();
            }
            (marks.is_empty() && state.links.tickets.reached(tickets?)).then(|| {
                state.marks = mem::take(marks);
                state.transmit(&self.core);
                state.prune(&self.port);
            })
        })
    }

    fn want(state: &mut State, link: usize, packet: u64) -> Mark {
        state.links.all[link].want(packet);
        state.links.stir(link);
        Mark { link, packet }
    }

    /// Sends all batches now.
    pub fn push(&self) {
        let mut state = self.port.lock();
        state.hurry();
        state.transmit(&self.core);
    }

    /// Sends all messages to `pe` now, and marks the point after them.
    pub fn mark(&self, pe: usize) -> Result<Mark> {
        self.with_link(pe, |state, index| {
            state.quiet_follows = true;
            Self::want(state, index, state.links.all[index].last_packet())
        })
    }

    /// Whether the messages before `mark` have been handled, and their replies have come. It makes no progress.
    pub fn reached(&self, mark: Mark) -> bool {
        self.port.lock().links.all[mark.link].acknowledged >= mark.packet
    }

    /// Waits until `mark` has been [`reached`](Self::reached).
    pub fn reach(&self, mark: Mark) -> Result {
        self.port.lock().hurry();
        self.until(|state| (state.links.all[mark.link].acknowledged >= mark.packet).then_some(()))
    }
}
