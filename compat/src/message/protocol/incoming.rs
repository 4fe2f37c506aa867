//! The receiver's half.

use super::unexpected::Body;
use super::*;
use crate::message::slots::{Slot, State};
use crate::{Data, Status, error};
use farside_runtime::observe::{self, Flow};
use farside_runtime::{shm, wait};

/// The most records that one look at a ring takes, so that no sender starves the others.
const TURN: usize = 256;

impl Slot {
    /// Notes the message that this receive has matched, and returns how much of it fits.
    #[inline(always)]
    fn matched(&mut self, pe: usize, key: Key, len: usize) -> usize {
        let fits = len.min(self.data.len());
        if !key.is_collective() {
            observe::transfer(Flow::Receive, pe, fits);
        }
        if fits < len {
            self.truncated(key, len);
        }
        self.status = Status::new(key.source, key.tag, fits);
        fits
    }

    #[cold]
    fn truncated(&mut self, key: Key, len: usize) {
        let (room, Key { source, tag, .. }) = (self.data.len(), key);
        self.error = Some(if key.is_collective() {
            error!(ERR_TRUNCATE, "PE {source} sent {len} bytes where {room} were due")
        } else {
            error!(
                ERR_TRUNCATE,
                "the message from rank {source} with tag {tag} has {len} bytes, but the buffer holds {room}"
            )
        });
    }
}

impl Engine {
    /// Starts the receive `id`, for a message from `pe` or from [`Slot::ANYBODY`].
    #[inline(always)]
    pub(in crate::message) unsafe fn receive_as(
        &mut self,
        id: Id,
        pe: usize,
        key: Key,
        data: Data,
    ) {
        self.slots[id].post(pe, key, data);
        match self.unexpected.take(key) {
            None => self.posted.push(key, id),
            Some((key, message)) => self.accept(id, key, message),
        }
    }

    /// Starts a receive.
    #[inline(always)]
    pub(crate) unsafe fn receive(&mut self, pe: usize, key: Key, data: Data) -> Id {
        let id = self.slots.take(State::Posted);
        // SAFETY: the caller's promise.
        unsafe { self.receive_as(id, pe, key, data) };
        id
    }

    /// Gives `message` to the receive `id`, which has its buffer.
    #[inline(never)]
    pub(in crate::message) fn accept(&mut self, id: Id, key: Key, message: Message) {
        let Message { pe, len, send, .. } = message;
        let place = match message.body {
            Body::Eager(pieces) => {
                self.begin_eager(id, (pe, send), key, len);
                return self.use_up(&pieces, |engine, piece| engine.fill(id, piece));
            }
            Body::Offered(place) => place,
        };
        let slot = &mut self.slots[id];
        (slot.state, slot.moved, slot.goal) = (State::Active, 0, slot.matched(pe, key, len));
        if place != PRIVATE {
            let source = if pe == self.job.rank() {
                std::ptr::with_exposed_provenance_mut(place)
            } else {
                self.job.segments().address(pe, place).expect("only a neighbour names a place")
            };
            // SAFETY: the sender's buffer stays as it is until the answer below.
            unsafe { slot.data.write(0..std::mem::take(&mut slot.goal), source) };
        }
        let wanted = slot.goal;
        if wanted == 0 {
            self.slots.complete(id);
        }
        self.control(pe, Header::plain(Kind::Accept, send), [id as usize, wanted, 0]);
    }

    /// Readies the receive `id` for the pieces of an eager message, for which `send` may wait.
    #[inline(always)]
    fn begin_eager(&mut self, id: Id, (pe, send): (usize, Id), key: Key, len: usize) {
        if send != NAMELESS {
            self.control(pe, Header::plain(Kind::Accept, send), [0; 3]);
        }
        let slot = &mut self.slots[id];
        slot.matched(pe, key, len);
        (slot.state, slot.moved, slot.goal) = (State::Active, 0, len);

        self.repay(pe, len);
    }

    /// Notes that an eager message of `len` bytes takes no room any more.
    #[inline(always)]
    pub(super) fn repay(&mut self, pe: usize, len: usize) {
        let peer = &mut self.peers[pe];
        peer.owed += len + OVERHEAD;
        if peer.owed >= self.refund {
            self.return_credit(pe);
        }
    }

    #[cold]
    fn return_credit(&mut self, pe: usize) {
        let owed = std::mem::take(&mut self.peers[pe].owed);
        self.control(pe, Header::plain(Kind::Credit, owed as u32), [0; 3]);
    }

    /// Copies the next piece of a message, or the part of it that fits.
    #[inline(always)]
    fn fill(&mut self, id: Id, piece: &[u8]) {
        let slot = &mut self.slots[id];
        let (start, room) = (slot.moved, slot.data.len());
        slot.moved += piece.len();
        // SAFETY: whoever started the receive vouched for its buffer until it completes.
        unsafe {
            let (start, end) = (start.min(room), slot.moved.min(room));
            match slot.data.as_dense() {
                Some(buffer) => shm::fetch_part(
                    buffer.wrapping_add(start),
                    piece.as_ptr(),
                    end - start,
                    slot.goal,
                ),
                None => slot.data.write(start..end, piece.as_ptr()),
            }
        }
        if slot.moved == slot.goal {
            self.slots.complete(id);
        }
    }

    /// The ring from `pe`, if there is such a PE and it has made one.
    pub(in crate::message) fn reader_of(&self, pe: usize) -> Option<&Reader> {
        Some(&self.readers[self.peers.get(pe)?.reader?])
    }

    /// The reader of the ring from `pe`, if the engine has nothing to do but wait for that. Now and
    /// then it refuses, so that a program that only ever receives there still serves the other rings.
    #[inline(always)]
    pub(in crate::message) fn idle_reader(&mut self, pe: usize) -> Option<usize> {
        self.short_receives = self.short_receives.wrapping_add(1);
        let idle = self.posted.is_empty()
            & self.unexpected.is_empty()
            & self.behind.is_empty()
            & self.tasks.is_empty();
        self.peers[pe].reader.filter(|_| idle & !self.short_receives.is_multiple_of(32))
    }

    #[inline(always)]
    pub(in crate::message) fn has_record(&self, reader: usize) -> bool {
        self.readers[reader].has(0)
    }

    /// Receives what is next in a ring, if that is an eager message that matches and fits.
    ///
    /// # Safety
    /// It [has](Self::has_record) come, no receive is posted, and `start` has `room`.
    #[inline(always)]
    pub(in crate::message) unsafe fn receive_short(
        &mut self,
        reader: usize,
        wanted: Key,
        start: *mut u8,
        room: usize,
    ) -> Option<Status> {
        let reader = &mut self.readers[reader];
        // SAFETY: the caller's promise.
        let (&header, first) = unsafe { reader.peek() };
        let (pe, len, mut filled) = (reader.pe, header.len(), first.len());
        if !(header.is(Kind::Eager) && len <= room && wanted.accepts(header.key)) {
            return None;
        }
        // SAFETY: as above, and the pieces add up to `len`.
        unsafe {
            shm::fetch(start, first.as_ptr(), filled);
            reader.consume(&mut self.stock);
            while filled < len {
                // The sender is writing them, and needs nothing from this rank.
                wait::until(|| wait::briefly(|| reader.has(0)));
                let piece = reader.peek().1;
                shm::fetch(start.add(filled), piece.as_ptr(), piece.len());
                filled += piece.len();
                reader.consume(&mut self.stock);
            }
        }
        self.repay(pe, len);
        Some(Status::new(header.key.source, header.key.tag, len))
    }

    /// Takes records from a ring. After the first it leaves an unexpected message there, where its
    /// receive may yet find it without a copy.
    #[inline(never)]
    pub(super) fn drain(&mut self, index: usize) -> bool {
        let (pe, mut taken) = (self.readers[index].pe, 0);
        while taken < TURN && self.has_record(index) {
            // SAFETY: it has come.
            let (header, payload) = unsafe { self.readers[index].peek() };
            let (key, len) = (header.key, header.len());
            if !header.is(Kind::Eager) && !header.is(Kind::Confirm) {
                self.handle(pe, header, payload);
            } else if let Some((_, id)) = self.posted.take(key) {
                self.peers[pe].filling = id;
                self.begin_eager(id, (pe, header.waiting_send()), key, len);
                self.fill(id, payload);
            } else if taken == 0 && self.readers[index].has(pieces_in(len) as u32 - 1) {
                // SAFETY: all of its pieces have come.
                unsafe { self.keep_next(index) };
                return true;
            } else {
                break;
            }
            // SAFETY: it has been dealt with.
            unsafe { self.readers[index].consume(&mut self.stock) };
            taken += 1;
            // A look at the next cell would take its line from the sender, who is about to write it.
            if self.posted.is_empty() && len == payload.len() {
                break;
            }
        }
        taken != 0
    }

    /// Acts on a record. An eager one is whole.
    #[inline(never)]
    pub(in crate::message) fn handle(&mut self, pe: usize, &header: &Header, payload: &[u8]) {
        let Header { key, number, .. } = header;
        let words = || bytemuck::pod_read_unaligned::<Words>(payload);
        match header.kind() {
            Kind::Eager | Kind::Confirm => match self.posted.take(key) {
                Some((_, id)) => {
                    self.begin_eager(id, (pe, header.waiting_send()), key, header.len());
                    self.fill(id, payload)
                }
                None => self.keep_whole(pe, header, payload),
            },
            Kind::More => self.fill(self.peers[pe].filling, payload),
            Kind::Stream => self.fill(number, payload),
            Kind::Offer => {
                let [len, place, send] = words();
                let body = Body::Offered(place);
                let message = Message { pe, len, name: number, send: send as Id, body };
                match self.posted.take(key) {
                    Some((_, id)) => self.accept(id, key, message),
                    None => self.unexpected.push(key, message),
                }
            }
            Kind::Accept => {
                let ([receive, wanted, _], slot) = (words(), &mut self.slots[number]);
                (slot.state, slot.moved, slot.goal) = (State::Active, 0, wanted);
                if wanted == 0 {
                    return self.slots.complete(number);
                }
                self.emit(pe, Outgoing::Stream { send: number, receive: receive as Id });
            }
            Kind::Credit => self.peers[pe].credit += number as usize,
            Kind::Withdraw => self.on_withdraw(pe, header, words()),
            Kind::Withdrawn => self.on_withdrawn(number, words()),
            Kind::Watch => self.on_watch(pe),
            Kind::Farewell => self.on_farewell(pe),
        }
    }
}
