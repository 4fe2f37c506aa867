//! The sender's half.

use super::*;
use crate::message::slots::State;
use crate::{Data, Status};

/// The length of a streamed piece on a node.
const STREAM_PIECE: usize = 32 << 10;

/// Something that waits for room.
#[derive(Clone, Copy)]
pub(super) enum Outgoing {
    Control(Header, [usize; 2]),
    Eager(Id),
    Stream { send: Id, receive: Id },
}

impl Route {
    /// Sends a whole eager message, or nothing.
    #[inline(always)]
    unsafe fn eager(&mut self, pe: usize, key: Key, data: &Data, urgent: bool) -> bool {
        let len = data.len();
        let header = Header { key, kind: EAGER, number: len as u32 };
        // SAFETY: the caller vouches for the buffer, and the ring has room.
        unsafe {
            match self {
                Self::Ring(ring) if len <= PIECE => {
                    let fits = ring.has_room(1, len, PIECE);
                    if fits {
                        ring.write(header, len, |payload| data.export(0..len, payload));
                    }
                    fits
                }
                Self::Ring(ring) => Self::eager_pieces(ring, header, data),
                Self::Network => {
                    network::post(pe, header, data, 0..len, urgent);
                    true
                }
                Self::Unused => false,
            }
        }
    }

    #[inline(never)]
    unsafe fn eager_pieces(ring: &mut Writer, mut header: Header, data: &Data) -> bool {
        let fits = ring.has_room(data.len().div_ceil(PIECE), data.len(), PIECE);
        for start in (0..data.len()).step_by(PIECE).filter(|_| fits) {
            let bytes = start..data.len().min(start + PIECE);
            // SAFETY: the caller vouches for the buffer, and the ring has room.
            unsafe { ring.write(header, bytes.len(), |payload| data.export(bytes, payload)) };
            header.kind = MORE;
        }
        fits
    }

    /// Sends one record with as many of these bytes as suits the route, and returns how many.
    unsafe fn piece(
        &mut self,
        pe: usize,
        header: Header,
        data: &Data,
        bytes: std::ops::Range<usize>,
        longest: usize,
    ) -> usize {
        let most = if matches!(self, Self::Network) { 4 << 20 } else { longest.min(STREAM_PIECE) };
        let len = bytes.len().min(most);
        let bytes = bytes.start..bytes.start + len;
        // SAFETY: the caller vouches for the buffer, and the ring has room.
        unsafe {
            match self {
                Self::Ring(ring) => {
                    if !ring.has_room(1, len, most) {
                        return 0;
                    }
                    ring.write(header, len, |payload| data.export(bytes, payload));
                }
                Self::Network => network::post(pe, header, data, bytes, true),
                Self::Unused => return 0,
            }
        }
        len
    }
}

impl Engine {
    /// Sends a message at once if that is possible. An `urgent` one does not wait for company.
    #[inline(always)]
    pub(crate) unsafe fn try_send(
        &mut self,
        pe: usize,
        key: Key,
        data: &Data,
        urgent: bool,
    ) -> bool {
        let (peer, cost) = (&mut self.peers[pe], data.len() + OVERHEAD);
        let allowed = data.len() <= peer.longest && cost <= peer.credit && peer.backlog.is_empty();
        // SAFETY: the caller's promise.
        let sent = allowed && unsafe { peer.route.eager(pe, key, data, urgent) };
        if sent {
            peer.credit -= cost;
        }
        sent
    }

    /// Starts the send `id`. A `synchronous` one completes only once it is matched.
    #[inline(never)]
    pub(in crate::message) unsafe fn send_as(
        &mut self,
        id: Id,
        pe: usize,
        key: Key,
        data: Data,
        synchronous: bool,
    ) {
        let (peer, slot, len) = (&mut self.peers[pe], &mut self.slots[id], data.len());
        (slot.status, slot.key, slot.pe, slot.data) = (Status::EMPTY, key, pe, data);
        let start = slot.data.as_dense().filter(|_| !matches!(peer.route, Route::Network));
        let place = match start {
            Some(start) if pe == self.job.rank() => Some(start.expose_provenance()),
            _ => start.and_then(|start| self.job.shared_offset_of(start, len)),
        };
        if !synchronous && len <= peer.longest && len + OVERHEAD <= peer.credit {
            peer.credit -= len + OVERHEAD;
            slot.state = State::Active;
            return self.emit(pe, Outgoing::Eager(id));
        }
        slot.state = State::Offered;
        self.control(pe, Header { key, kind: OFFER, number: id }, [len, place.unwrap_or(PRIVATE)]);
    }

    /// Starts a send, and returns its request unless it is done already.
    #[inline]
    pub(crate) unsafe fn send(&mut self, pe: usize, key: Key, data: Data) -> Option<Id> {
        // SAFETY: the caller's promise.
        unsafe {
            if self.try_send(pe, key, &data, true) {
                return None;
            }
            let id = self.slots.take(State::Active);
            self.send_as(id, pe, key, data, false);
            Some(id)
        }
    }

    /// Asks the receiver to drop the offer of `id`.
    pub(in crate::message) fn withdraw(&mut self, id: Id) {
        let slot = &mut self.slots[id];
        slot.state = State::Active;
        let (pe, header) = (slot.pe, Header { key: slot.key, kind: WITHDRAW, number: id });
        self.control(pe, header, [0; 2]);
    }

    pub(super) fn control(&mut self, pe: usize, header: Header, words: [usize; 2]) {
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
        let Peer { route, longest, .. } = &mut self.peers[pe];
        if matches!(route, Route::Unused) {
            let ring = Writer::connect(self.job, pe);
            let ring =
                ring.unwrap_or_else(|cause| farside_runtime::fatal("sending a message", cause));
            *route = ring.map_or(Route::Unused, Route::Ring);
        }
        // SAFETY: whoever started a send vouched for its buffer until it completes.
        let finished = unsafe {
            match outgoing {
                Outgoing::Control(header, mut words) => {
                    let data = Data::dense(words.as_mut_ptr().cast(), size_of_val(&words));
                    let sent = route.piece(pe, header, &data, 0..data.len(), *longest) != 0;
                    *moved |= sent;
                    return sent;
                }
                Outgoing::Eager(send) => {
                    let slot = &self.slots[send];
                    route.eager(pe, slot.key, &slot.data, true).then_some(send)
                }
                Outgoing::Stream { send, receive } => {
                    let (slot, header) = (&mut self.slots[send], Header::plain(STREAM, receive));
                    while slot.moved < slot.goal {
                        match route.piece(pe, header, &slot.data, slot.moved..slot.goal, *longest) {
                            0 => return false,
                            len => (slot.moved, *moved) = (slot.moved + len, true),
                        }
                    }
                    Some(send)
                }
            }
        };
        *moved |= finished.is_some();
        finished.map(|send| self.slots.complete(send)).is_some()
    }

    #[inline(never)]
    pub(super) fn catch_up(&mut self) -> bool {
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
