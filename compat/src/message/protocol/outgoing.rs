//! The sender's half.

use super::*;
use crate::message::ring::INLINE;
use crate::message::slots::State;
use crate::{Data, Status};
use farside_runtime::shm;
use std::ops::Range;

/// The length of a streamed piece between nodes.
const NETWORK_PIECE: usize = 4 << 20;

/// After so many bytes a stream lets the one that comes the other way have a turn. That keeps the
/// crates in use few enough for the cache.
const STREAM_TURN: usize = 64 << 10;

/// Something that waits for room.
#[derive(Clone, Copy)]
pub(super) enum Outgoing {
    Control(Header, Words),
    /// The first record's header, and the send.
    Eager(Header, Id),
    Stream {
        send: Id,
        receive: Id,
    },
}

/// The way to one peer.
struct Way<'a> {
    pe: usize,
    route: &'a mut Route,
    stock: &'a mut Stock,
}

impl Way<'_> {
    /// Sends these `bytes` of `data` as one record, or nothing. An `urgent` one does not wait for company.
    #[inline(always)]
    unsafe fn record(
        &mut self,
        header: Header,
        data: &Data,
        bytes: Range<usize>,
        urgent: bool,
    ) -> bool {
        let len = bytes.end - bytes.start;
        // SAFETY: the caller vouches for the buffer, and the ring has room.
        unsafe {
            match self.route {
                Route::Ring(ring) => {
                    if !ring.has_room(self.stock, 1, len) {
                        return false;
                    }
                    ring.write(
                        self.stock,
                        header,
                        len,
                        #[inline(always)]
                        |payload| data.export(bytes, payload),
                    );
                }
                Route::Network => network::post(self.pe, header, data, bytes, urgent),
                Route::Unused => return false,
            }
        }
        true
    }

    /// Sends a whole eager message, or nothing.
    #[inline(always)]
    unsafe fn eager(&mut self, header: Header, data: &Data, urgent: bool) -> bool {
        // SAFETY: the caller's promise.
        unsafe {
            match self.route {
                Route::Ring(ring) => pieces(
                    ring,
                    self.stock,
                    header,
                    #[inline(always)]
                    |bytes, to| data.export(bytes, to),
                ),
                _ => self.record(header, data, 0..data.len(), urgent),
            }
        }
    }
}

/// Sends all pieces of an eager message on a node, or none. `export` copies a range of it.
#[inline(always)]
unsafe fn pieces(
    ring: &mut Writer,
    stock: &mut Stock,
    header: Header,
    export: impl Fn(Range<usize>, *mut u8),
) -> bool {
    let Header { key: Key { context, source, tag }, kind_and_len, number } = header;
    let len = header.len();
    // SAFETY: the caller's promise, and the ring has room.
    unsafe {
        if len > INLINE {
            return crated_pieces(
                ring,
                stock,
                (context, source),
                (tag, number),
                kind_and_len,
                export,
            );
        }
        let fits = ring.has_room(stock, 1, len);
        if fits {
            ring.write(
                stock,
                header,
                len,
                #[inline(always)]
                |payload| export(0..len, payload),
            );
        }
        fits
    }
}

/// It is apart, and takes the header in pairs of registers, so that a short send stores little but
/// its cell. A burst is as fast as the stores that the processor can queue behind a cache miss.
#[inline(never)]
unsafe fn crated_pieces(
    ring: &mut Writer,
    stock: &mut Stock,
    (context, source): (u64, i32),
    (tag, number): (i32, u32),
    kind_and_len: u32,
    export: impl Fn(Range<usize>, *mut u8),
) -> bool {
    let mut header = Header { key: Key { context, source, tag }, kind_and_len, number };
    let len = header.len();
    let (piece, mut start) = (piece_for(len), 0);
    if !ring.has_room(stock, pieces_in(len), piece.min(len)) {
        return false;
    }
    while start < len {
        let end = len.min(start + piece);
        // SAFETY: the ring has room.
        unsafe {
            ring.write(
                stock,
                header,
                end - start,
                #[inline(always)]
                |payload| export(start..end, payload),
            )
        };
        (header.kind_and_len, start) = (Kind::More as u32, end);
    }
    true
}

impl Engine {
    /// Sends a message at once if that is possible. An `urgent` one does not wait for company.
    #[inline(always)]
    pub(in crate::message) unsafe fn try_send(
        &mut self,
        pe: usize,
        label: (Key, Id),
        data: &Data,
        urgent: bool,
    ) -> bool {
        // SAFETY: the caller's promise.
        self.on_credit(
            pe,
            label,
            data.len(),
            #[inline(always)]
            |mut way, header| unsafe { way.eager(header, data, urgent) },
        )
    }

    /// The same for `len` bytes at `start`, if they are for a ring.
    #[inline(always)]
    pub(in crate::message) unsafe fn send_short(
        &mut self,
        pe: usize,
        label: (Key, Id),
        start: *const u8,
        len: usize,
    ) -> Option<()> {
        self.on_credit(
            pe,
            label,
            len,
            #[inline(always)]
            |Way { route, stock, .. }, header| {
                let Route::Ring(ring) = route else { return false };
                // SAFETY: the caller's promise.
                unsafe {
                    pieces(
                        ring,
                        stock,
                        header,
                        #[inline(always)]
                        move |bytes, to| {
                            shm::overwrite(
                                to,
                                start.wrapping_add(bytes.start),
                                bytes.end - bytes.start,
                            )
                        },
                    )
                }
            },
        )
        .then_some(())
    }

    /// Lets `send` try an eager message of `len` bytes if one may go now, and charges for it.
    #[inline(always)]
    fn on_credit(
        &mut self,
        pe: usize,
        (key, name): (Key, Id),
        len: usize,
        send: impl FnOnce(Way, Header) -> bool,
    ) -> bool {
        let (peer, cost) = (&mut self.peers[pe], len + OVERHEAD);
        let allowed = len <= peer.longest && cost <= peer.credit && peer.backlog.is_empty();
        let way = Way { pe, route: &mut peer.route, stock: &mut self.stock };
        let sent = allowed && send(way, Header::new(Kind::Eager, key, name, len));
        if sent {
            peer.credit -= cost;
        }
        sent
    }

    /// Starts the send `id`. A `synchronous` one completes only once it is matched, and has its own `name`.
    #[inline(never)]
    pub(in crate::message) unsafe fn send_as(
        &mut self,
        id: Id,
        pe: usize,
        (key, name): (Key, Id),
        data: Data,
        synchronous: bool,
    ) {
        let (peer, slot, len) = (&mut self.peers[pe], &mut self.slots[id], data.len());
        (slot.status, slot.key, slot.pe, slot.data) = (Status::EMPTY, key, pe, data);
        slot.state = State::Offered;
        if len <= peer.longest && len + OVERHEAD <= peer.credit {
            peer.credit -= len + OVERHEAD;
            let kind = if synchronous { Kind::Confirm } else { Kind::Eager };
            return self.emit(pe, Outgoing::Eager(Header::new(kind, key, name, len), id));
        }
        let start = slot.data.as_dense().filter(|_| !matches!(peer.route, Route::Network));
        let place = match start {
            Some(start) if pe == self.job.rank() => Some(start.expose_provenance()),
            _ => start.and_then(|start| self.job.shared_offset_of(start, len)),
        };
        let words = [len, place.unwrap_or(PRIVATE), id as usize];
        self.control(pe, Header::new(Kind::Offer, key, name, 0), words);
    }

    /// Starts a send for the request `name`, and returns a send of its own unless it is done already.
    #[inline]
    pub(crate) unsafe fn send(
        &mut self,
        pe: usize,
        key: Key,
        name: Option<Id>,
        data: Data,
    ) -> Option<Id> {
        let label = (key, name.unwrap_or(NAMELESS));
        // SAFETY: the caller's promise.
        unsafe {
            if self.try_send(pe, label, &data, true) {
                return None;
            }
            let id = self.slots.take(State::Active);
            self.send_as(id, pe, label, data, false);
            Some(id)
        }
    }

    #[inline(never)]
    pub(super) fn control(&mut self, pe: usize, header: Header, words: Words) {
        self.emit(pe, Outgoing::Control(header, words));
    }

    pub(super) fn emit(&mut self, pe: usize, outgoing: Outgoing) {
        let first = self.peers[pe].backlog.is_empty();
        if first && !self.muted && self.push(pe, outgoing, &mut false) {
            return;
        }
        self.peers[pe].backlog.push_back(outgoing);
        if first {
            self.behind.push(pe);
        }
    }

    /// Sends as much of `outgoing` as fits, and returns whether that was all.
    fn push(&mut self, pe: usize, outgoing: Outgoing, moved: &mut bool) -> bool {
        let Peer { route, longest, reader, .. } = &mut self.peers[pe];
        let has_incoming = || reader.is_some_and(|reader| self.readers[reader].has(0));
        if matches!(route, Route::Unused) {
            *route = Writer::connect(self.job, pe).map_or(Route::Unused, Route::Ring);
        }
        let (near, mut way) =
            (!matches!(route, Route::Network), Way { pe, route, stock: &mut self.stock });
        // SAFETY: whoever started a send vouched for its buffer until it completes.
        let sent = unsafe {
            match outgoing {
                Outgoing::Control(header, mut words) => {
                    let data = Data::dense(words.as_mut_ptr().cast(), size_of_val(&words));
                    way.record(header, &data, 0..data.len(), true)
                }
                Outgoing::Eager(header, send) => {
                    let sent = way.eager(header, &self.slots[send].data, true);
                    if sent && header.is(Kind::Eager) {
                        self.slots.end(send, State::Sent);
                    }
                    sent
                }
                Outgoing::Stream { send, receive } => {
                    let slot = &mut self.slots[send];
                    let header = Header::plain(Kind::Stream, receive);
                    let piece =
                        if near { piece_for(slot.goal).min(*longest) } else { NETWORK_PIECE };
                    while slot.moved < slot.goal {
                        let end = slot.goal.min(slot.moved + piece);
                        if !way.record(header, &slot.data, slot.moved..end, true) {
                            return false;
                        }
                        (slot.moved, *moved) = (end, true);
                        self.streamed += piece;
                        if self.streamed >= STREAM_TURN && end < slot.goal && has_incoming() {
                            return false;
                        }
                    }
                    self.slots.complete(send);
                    true
                }
            }
        };
        *moved |= sent;
        sent
    }

    #[inline(never)]
    pub(super) fn catch_up(&mut self) -> bool {
        self.streamed = 0;
        let (mut behind, mut moved) = (std::mem::take(&mut self.behind), false);
        behind.retain(|&pe| {
            while let Some(&outgoing) = self.peers[pe].backlog.front() {
                if !self.push(pe, outgoing, &mut moved) {
                    return true;
                }
                self.peers[pe].backlog.pop_front();
            }
            false
        });
        self.behind = behind;
        moved
    }

    /// Whether everything that was sent has left.
    pub(in crate::message) fn is_drained(&self) -> bool {
        self.behind.is_empty()
    }
}
