//! The origin's side: what a context does with memory that is not mapped.
//!
//! A short operation that finds an open batch with room takes the port's lock, writes its record and returns.
//! Everything else goes through [`Channel::issue`].

use super::core::Core;
use super::direct::Ticket;
use super::link::{Awaited, Link};
use super::messages::{KINDS, Outgoing};
use super::port::{Port, State};
use super::wire::{Blocks, Words};
use crate::wait::Waiter;
use crate::{Atomic, Completion, Result, Strided, shm};
use farside_transports::fabric::Local;
use std::mem;
use std::sync::Arc;
use std::sync::atomic::Ordering;

/// A stream of operations. Those to one PE that travel as messages take effect in order. Any number of threads
/// may use it at once. Channels may share a port, and then also wait for each other's operations.
///
/// The caller of each unsafe method promises that the local buffers are valid until the operation is done with
/// them, as its [`Completion`] says, and that lengths are not 0.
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
    fn after(when: Completion, blocking: Self) -> Self {
        if when == Completion::Blocking { blocking } else { Self::Return }
    }
}

/// Turns of a wait that poll only this channel's port and the first, before the job's policy takes over.
const OWN_TURNS: u32 = 64;

#[allow(clippy::missing_safety_doc, reason = "the type's documentation gives the one contract")]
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
                (waiter, idle_turns) = (Waiter::default(), 0);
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
    fn join_batch(
        &self,
        pe: usize,
        words: &Words,
        len: usize,
        write: impl FnOnce(&mut Link),
    ) -> bool {
        let mut state = self.port.lock();
        state.links.existing(pe).filter(|link| link.takes(words, len)).map(write).is_some()
    }

    /// Issues one record with `len` bytes of data and reply. If it is to go at once, `direct` may perform it instead.
    #[inline(never)]
    fn issue_record(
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

    fn dispatch(state: &mut State, index: usize, at_once: bool) {
        let link = &mut state.links.all[index];
        link.hurry |= at_once;
        if at_once && link.needed == link.last_packet() && mem::take(&mut state.quiet_follows) {
            link.want(link.needed);
        }
    }

    #[inline(always)]
    pub(crate) unsafe fn put(
        &self,
        pe: usize,
        offset: usize,
        source: *const u8,
        len: usize,
        when: Completion,
    ) -> Result {
        let local = Local { start: source.cast_mut(), len, region: None };
        // SAFETY: the caller answers for the source, and the record has room for it.
        unsafe {
            if len >= self.core.config.limits.long {
                return self.put_long(pe, offset, local, None, when);
            }
            let words = Words::put(offset, len);
            let write = move |link: &mut Link| {
                shm::copy(link.append(&words, len, None), source, len);
                link.need();
            };
            if self.join_batch(pe, &words, len, write) {
                return Ok(());
            }
            let direct = move |state: &mut State, index| {
                state.try_short(&self.core, index, offset, local, true, when)
            };
            self.issue_record(pe, (words, len), Then::Return, direct, write)
        }
    }

    /// A long put, and then an atomic by message if there is one.
    unsafe fn put_long(
        &self,
        pe: usize,
        offset: usize,
        local: Local,
        signal: Option<Words>,
        when: Completion,
    ) -> Result {
        let add_signal = |state: &mut State, index| {
            if let Some(words) = signal {
                // SAFETY: there is room, and neither data nor a reply.
                unsafe { state.links.with_room(index, &words, 0).append(&words, 0, None) };
            }
            let link = &mut state.links.all[index];
            link.need();
            link.hurry = true;
            Self::dispatch(state, index, true);
            Then::after(when, Then::FreeBuffers)
        };
        // SAFETY: the caller answers for the source until a quiet, or until the wait for its tickets here.
        if unsafe { self.transfer(pe, offset, local, true) }? {
            if signal.is_none() {
                return self.free_buffers(when);
            }
            self.complete_direct()?;
            return self.issue(pe, add_signal);
        }
        let piece = self.core.config.limits.piece;
        self.issue(pe, |state, index| {
            let links = &mut state.links;
            for at in (0..local.len).step_by(piece) {
                let body = Local {
                    start: local.start.wrapping_add(at),
                    len: piece.min(local.len - at),
                    ..local
                };
                let token = links.add_ticket(Ticket { link: index, ..Ticket::default() });
                links.all[index].lend(
                    &Words::put(offset + at, body.len),
                    &[],
                    (body, token),
                    None,
                    &mut links.buffers,
                );
            }
            add_signal(state, index)
        })
    }

    fn free_buffers(&self, when: Completion) -> Result {
        if when == Completion::Nonblocking {
            self.port.pace.defer(&self.core.alarm);
            return Ok(());
        }
        let mut end = None;
        self.until(|state| {
            let tickets = &state.links.tickets;
            tickets.reached(*end.get_or_insert(tickets.next())).then_some(())
        })
    }

    #[inline(always)]
    pub(crate) unsafe fn get(
        &self,
        dest: *mut u8,
        pe: usize,
        offset: usize,
        len: usize,
        when: Completion,
    ) -> Result {
        let local = Local { start: dest, len, region: None };
        // SAFETY: the caller answers for the destination.
        unsafe {
            if len >= self.core.config.limits.long {
                return self.get_long(pe, offset, local, when);
            }
            let words = Words::get(offset, len);
            let write = move |link: &mut Link| {
                link.append(&words, 0, Some(Awaited::bytes(dest, len)));
                link.need();
            };
            if when == Completion::Nonblocking && self.join_batch(pe, &words, len, write) {
                return Ok(());
            }
            let direct = move |state: &mut State, index| {
                state.try_short(&self.core, index, offset, local, false, when)
            };
            self.issue_record(
                pe,
                (words, len),
                Then::after(when, Then::AwaitReplies),
                direct,
                write,
            )
        }
    }

    unsafe fn get_long(&self, pe: usize, offset: usize, local: Local, when: Completion) -> Result {
        // SAFETY: the caller answers for the destination until a quiet, or until the wait here.
        if unsafe { self.transfer(pe, offset, local, false) }? {
            return self.free_buffers(when);
        }
        let limits = &self.core.config.limits;
        let step = limits.window / 4 / limits.piece * limits.piece;
        for at in (0..local.len).step_by(step) {
            let len = step.min(local.len - at);
            self.issue(pe, |state, index| {
                let (words, reply) = (
                    Words::get(offset + at, len),
                    Awaited::bytes(local.start.wrapping_add(at), len),
                );
                let link = state.links.with_room(index, &words, len);
                // SAFETY: there is room, and the caller answers for the destination.
                unsafe { link.append(&words, 0, Some(reply)) };
                link.need();
                link.hurry = true;
                if at + len == local.len {
                    Then::after(when, Then::AwaitReplies)
                } else {
                    Then::Return
                }
            })?;
        }
        Ok(())
    }

    /// Calls `each` with the number of the first block and the target's blocks, for runs that fit one record.
    fn runs(
        &self,
        first: usize,
        shape: &Strided,
        stride: isize,
        mut each: impl FnMut(isize, Blocks) -> Result,
    ) -> Result {
        let step = (self.core.config.limits.piece / shape.block).max(1);
        (0..shape.count).step_by(step).try_for_each(|done| {
            let (first, count) =
                (first.wrapping_add_signed(done as isize * stride), step.min(shape.count - done));
            each(done as isize, Blocks { first, block: shape.block, count, stride })
        })
    }

    /// Blocking. The blocks travel packed.
    pub(crate) unsafe fn put_strided(
        &self,
        pe: usize,
        first: usize,
        source: *const u8,
        shape: &Strided,
    ) -> Result {
        self.runs(first, shape, shape.dest_stride, |done, blocks| {
            let source = source.wrapping_offset(done * shape.source_stride);
            let (words, len) = (Words::strided(true, blocks), blocks.bytes());
            // SAFETY: the caller answers for the source, and the record has room for the blocks.
            unsafe {
                if blocks.count == 1 {
                    return self.put(pe, blocks.first, source, len, Completion::Blocking);
                }
                let packing = Blocks { stride: shape.source_stride, ..blocks }.gather();
                self.issue_record(
                    pe,
                    (words, len),
                    Then::Return,
                    |_, _| false,
                    |link| {
                        shm::copy_strided(link.append(&words, len, None), source, &packing);
                        link.need();
                    },
                )
            }
        })
    }

    /// Blocking. The blocks travel packed.
    pub(crate) unsafe fn get_strided(
        &self,
        dest: *mut u8,
        pe: usize,
        first: usize,
        shape: &Strided,
    ) -> Result {
        if shape.block >= self.core.config.limits.long {
            for block in 0..shape.count as isize {
                let (dest, offset) = (
                    dest.wrapping_offset(block * shape.dest_stride),
                    first.wrapping_add_signed(block * shape.source_stride),
                );
                // SAFETY: the caller answers for the destination until the quiet.
                unsafe { self.get(dest, pe, offset, shape.block, Completion::Nonblocking) }?;
            }
            return self.quiet();
        }
        self.runs(first, shape, shape.source_stride, |done, blocks| {
            let dest = dest.wrapping_offset(done * shape.dest_stride);
            let reply = Awaited::blocks(dest, blocks.block, blocks.count, shape.dest_stride);
            let then = if done as usize + blocks.count == shape.count {
                Then::AwaitReplies
            } else {
                Then::Return
            };
            let words = Words::strided(false, blocks);
            self.issue_record(
                pe,
                (words, blocks.bytes()),
                then,
                |_, _| false,
                |link| {
                    // SAFETY: there is room, and the caller answers for the destination until the last run is answered.
                    unsafe { link.append(&words, 0, Some(reply)) };
                    link.need();
                },
            )
        })
    }

    /// `old`, if given, gets `atomic.width` bytes.
    #[inline(always)]
    pub(crate) unsafe fn atomic(
        &self,
        pe: usize,
        offset: usize,
        atomic: Atomic,
        old: Option<*mut u8>,
        when: Completion,
    ) -> Result {
        if self.core.config.nic_atomics {
            // SAFETY: the caller answers for `old` until a quiet, or until the wait here.
            return unsafe { self.native_atomic(pe, offset, atomic, old) }
                .and_then(|()| self.free_buffers(when));
        }
        let (words, len) = (
            Words::atomic(offset, atomic, old.is_some()),
            old.map_or(0, |_| atomic.width as usize),
        );
        let write = move |link: &mut Link| {
            // SAFETY: there is room, and the caller answers for `old`.
            unsafe { link.append(&words, 0, old.map(|old| Awaited::bytes(old, len))) };
            link.need();
        };
        if when == Completion::Nonblocking && self.join_batch(pe, &words, len, write) {
            return Ok(());
        }
        self.issue_record(
            pe,
            (words, len),
            Then::after(when, Then::AwaitReplies),
            |_, _| false,
            write,
        )
    }

    pub(crate) unsafe fn put_signal(
        &self,
        pe: usize,
        (offset, source, len): (usize, *const u8, usize),
        (word, update): (usize, Atomic),
        when: Completion,
    ) -> Result {
        let signal = Words::atomic(word, update, false);
        // SAFETY: the caller answers for the source, and the room is for both records.
        unsafe {
            if self.core.config.nic_atomics {
                self.put(pe, offset, source, len, when)?;
                self.fence()?;
                return self.native_atomic(pe, word, update, None);
            }
            if len >= self.core.config.limits.long {
                return self.put_long(
                    pe,
                    offset,
                    Local { start: source.cast_mut(), len, region: None },
                    Some(signal),
                    when,
                );
            }
            let words = Words::put(offset, len);
            self.issue_record(
                pe,
                (words, len + signal.len),
                Then::Return,
                |_, _| false,
                |link| {
                    shm::copy(link.append(&words, len, None), source, len);
                    link.append(&signal, 0, None);
                    link.need();
                },
            )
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

    /// Sends a message to the handler of `kind` on `pe`, batched like a put. `head` has at most
    /// [`MAX_HEAD`](super::MAX_HEAD) bytes, and `body` any length. Both may be reused on return. It waits only for
    /// the target's engine, never for its program. [`quiet`](Self::quiet) does not wait for it.
    #[inline]
    pub fn post(&self, pe: usize, kind: u8, head: &[u8], body: &[u8]) -> Result {
        // SAFETY: there is no reply.
        unsafe { self.send_message(pe, &Outgoing::new(kind, head, body), false) }
    }

    /// As [`post`](Self::post), but `quiet` waits until the handler has run and `reply` holds what it wrote. The
    /// reply has at most [`Net::piece`](super::Net::piece) bytes, and may have none.
    ///
    /// # Safety
    /// `reply` stays valid for writes until a `quiet`, or until a later [`mark`](Self::mark) has been reached.
    #[inline]
    pub unsafe fn request(
        &self,
        pe: usize,
        kind: u8,
        head: &[u8],
        body: &[u8],
        reply: *mut [u8],
    ) -> Result {
        assert!(reply.len() <= self.core.config.limits.piece, "a reply is too long");
        let mut message = Outgoing { reply: reply.cast(), ..Outgoing::new(kind, head, body) };
        message.envelope.reply_len = reply.len();
        // SAFETY: the caller's promise.
        unsafe { self.send_message(pe, &message, true) }
    }

    unsafe fn send_message(&self, pe: usize, message: &Outgoing, needed: bool) -> Result {
        assert!(usize::from(message.envelope.kind) < KINDS, "there is no such kind of message");
        let (core, long) = (&*self.core, message.body.len() >= self.core.config.limits.long);
        let words = Words::message(message.envelope, message.head.len(), message.body.len());
        let write = |link: &mut Link| {
            // SAFETY: there is room, and the caller answers for the reply.
            unsafe { message.append(link, &words, message.body, message.envelope.reply_len) };
            if needed {
                link.need();
            }
        };
        if !long {
            let len = message.head.len() + message.body.len() + message.envelope.reply_len;
            return match self.join_batch(pe, &words, len, write) {
                true => Ok(()),
                false => self.issue_record(pe, (words, len), Then::Return, |_, _| false, write),
            };
        }
        self.issue(pe, |state, index| {
            // SAFETY: `issue` waits for the tickets, and the caller answers for the reply.
            unsafe { state.links.enqueue(core, index, message, true) };
            if needed {
                state.links.all[index].need();
            }
            Self::dispatch(state, index, true);
            Then::FreeBuffers
        })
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
