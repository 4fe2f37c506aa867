//! Puts, gets and atomics, as records or as direct operations.
//!
//! The caller of each method promises that the local buffers are valid until the operation is done with them, as
//! its [`Completion`] says, and that lengths are not 0.

use super::channel::{Channel, Then};
use super::direct::Ticket;
use super::link::{Awaited, Link};
use super::port::State;
use super::wire::{Blocks, Words};
use crate::{Atomic, Completion, Result, Strided, shm};
use farside_transports::fabric::Local;

impl Channel {
    /// Adds a put or a non-fetching atomic to an open batch if that takes no lock, and `pe` is on another node. This
    /// is the whole path of an operation in a stream, so the caller need not have checked `pe`.
    #[inline(always)]
    unsafe fn join_stream(&self, pe: usize, words: Words, source: *const u8, len: usize) -> bool {
        let Some(mut state) = self.port.state.enter_biased() else { return false };
        let Some(link) =
            state.links.existing(pe).filter(|link| !link.mapped && link.takes(&words, len))
        else {
            return false;
        };
        // SAFETY: there is room, and the caller answers for the source.
        unsafe { shm::copy(link.append(&words, len, None), source, len) };
        link.needed = link.sealed + 1;
        true
    }

    /// A put of a few bytes, if it can [join a stream](Self::join_stream).
    #[inline(always)]
    pub(crate) unsafe fn stream_put(
        &self,
        pe: usize,
        offset: usize,
        source: *const u8,
        len: usize,
    ) -> bool {
        // SAFETY: the caller's promise.
        unsafe { self.join_stream(pe, Words::put(offset, len), source, len) }
    }

    /// An atomic whose result is not wanted, if it can [join a stream](Self::join_stream).
    #[inline(always)]
    pub(crate) fn stream_update(&self, pe: usize, offset: usize, atomic: Atomic) -> bool {
        // SAFETY: there is no data.
        !self.core.config.nic_atomics
            && unsafe {
                self.join_stream(pe, Words::atomic(offset, atomic, false), std::ptr::dangling(), 0)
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
}
