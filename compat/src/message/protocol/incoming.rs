//! The receiver's half.

use super::*;
use crate::message::slots::{Slot, State};
use crate::{Data, Status, error};
use farside_runtime::observe::{self, Flow};

/// A message that no receive has matched yet.
pub(in crate::message) struct Message {
    pe: usize,
    pub(in crate::message) len: usize,
    body: Body,
}

enum Body {
    Short([u8; SHORT]),
    Long(Vec<u8>),
    Offer { send: Id, place: usize },
}

const SHORT: usize = 32;
/// The most records that one look at a ring takes, so that no sender starves the others.
const TURN: usize = 256;

impl Slot {
    /// Notes the message that this receive has matched, and returns how much of it fits.
    #[inline(always)]
    fn matched(&mut self, pe: usize, key: Key, len: usize) -> usize {
        let fits = len.min(self.data.len());
        // Collectives have the odd contexts.
        if key.context & 1 == 0 {
            observe::transfer(Flow::Receive, pe, fits);
        }
        if fits < len {
            self.truncated(key, len);
        }
        self.status = Status::new(key.source, key.tag, fits);
        fits
    }

    #[cold]
    fn truncated(&mut self, Key { source, tag, .. }: Key, len: usize) {
        let room = self.data.len();
        self.error = Some(error!(
            ERR_TRUNCATE,
            "the message from rank {source} with tag {tag} has {len} bytes, but the buffer holds {room}"
        ));
    }
}

impl Engine {
    /// Starts the receive `id`.
    #[inline(always)]
    pub(in crate::message) unsafe fn receive_as(&mut self, id: Id, key: Key, data: Data) {
        let slot = &mut self.slots[id];
        (slot.state, slot.key, slot.pe, slot.data) = (State::Posted, key, Slot::NOBODY, data);
        match self.unexpected.take(key) {
            None => self.posted.push(key, id),
            Some((key, message)) => self.accept(id, key, message),
        }
    }

    /// Starts a receive.
    #[inline(always)]
    pub(crate) unsafe fn receive(&mut self, key: Key, data: Data) -> Id {
        let id = self.slots.take(State::Posted);
        // SAFETY: the caller's promise.
        unsafe { self.receive_as(id, key, data) };
        id
    }

    /// Gives `message` to the receive `id`, which has its buffer.
    #[inline(never)]
    pub(in crate::message) fn accept(
        &mut self,
        id: Id,
        key: Key,
        Message { pe, len, body }: Message,
    ) {
        let (send, place) = match body {
            Body::Short(bytes) => return self.begin_eager(id, pe, key, len, &bytes[..len]),
            Body::Long(bytes) => return self.begin_eager(id, pe, key, len, &bytes),
            Body::Offer { send, place } => (send, place),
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
        self.control(pe, Header::plain(ACCEPT, send), [id as usize, wanted]);
    }

    #[inline(always)]
    fn begin_eager(&mut self, id: Id, pe: usize, key: Key, len: usize, first: &[u8]) {
        let slot = &mut self.slots[id];
        slot.matched(pe, key, len);
        (slot.state, slot.moved, slot.goal) = (State::Active, 0, len);
        self.fill(id, first);
        let peer = &mut self.peers[pe];
        peer.owed += len + OVERHEAD;
        if peer.owed >= self.refund {
            let owed = std::mem::take(&mut peer.owed);
            self.control(pe, Header::plain(CREDIT, owed as u32), [0; 2]);
        }
    }

    /// Copies the next piece of a message, or the part of it that fits.
    #[inline(always)]
    fn fill(&mut self, id: Id, piece: &[u8]) {
        let slot = &mut self.slots[id];
        let (start, room) = (slot.moved, slot.data.len());
        slot.moved += piece.len();
        // SAFETY: whoever started the receive vouched for its buffer until it completes.
        unsafe { slot.data.write(start.min(room)..slot.moved.min(room), piece.as_ptr()) };
        if slot.moved == slot.goal {
            self.slots.complete(id);
        }
    }

    /// Takes records from a ring. After the first it leaves an unexpected message there, where its
    /// receive may yet find it without a copy.
    #[inline(never)]
    pub(super) fn drain(&mut self, index: usize) -> bool {
        let mut reader = self.readers[index];
        let (pe, mut taken) = (reader.pe, 0);
        while taken < TURN && reader.has(0) {
            let before = reader;
            // SAFETY: it has come.
            let (header, payload) = unsafe { reader.read() };
            let len = header.number as usize;
            if header.kind != EAGER {
                self.handle(pe, header, payload);
            } else if let Some((_, id)) = self.posted.take(header.key) {
                self.peers[pe].filling = id;
                self.begin_eager(id, pe, header.key, len, payload);
            } else if taken == 0 && before.has(len.saturating_sub(1) as u32 / PIECE as u32) {
                // SAFETY: all of its pieces have come.
                self.keep(pe, header, payload, || unsafe { reader.read().1 });
            } else {
                reader = before;
                break;
            }
            reader.release();
            taken += 1;
        }
        self.readers[index] = reader;
        taken != 0
    }

    /// Keeps an unexpected eager message.
    #[inline(never)]
    fn keep<'a>(
        &mut self,
        pe: usize,
        header: Header,
        first: &[u8],
        mut more: impl FnMut() -> &'a [u8],
    ) {
        let len = header.number as usize;
        let body = if len <= SHORT {
            let mut bytes = [0; SHORT];
            bytes[..len].copy_from_slice(first);
            Body::Short(bytes)
        } else {
            let mut bytes = Vec::with_capacity(len);
            bytes.extend_from_slice(first);
            while bytes.len() < len {
                bytes.extend_from_slice(more());
            }
            Body::Long(bytes)
        };
        self.unexpected.push(header.key, Message { pe, len, body });
    }

    /// Acts on a record. An eager one is whole.
    #[inline(never)]
    pub(in crate::message) fn handle(&mut self, pe: usize, header: Header, payload: &[u8]) {
        let Header { key, kind, number } = header;
        let words = || bytemuck::pod_read_unaligned::<[usize; 2]>(payload);
        match kind {
            EAGER => match self.posted.take(key) {
                Some((_, id)) => self.begin_eager(id, pe, key, number as usize, payload),
                None => self.keep(pe, header, payload, || unreachable!("the message is whole")),
            },
            MORE => self.fill(self.peers[pe].filling, payload),
            STREAM => self.fill(number, payload),
            OFFER => {
                let [len, place] = words();
                let message = Message { pe, len, body: Body::Offer { send: number, place } };
                match self.posted.take(key) {
                    Some((_, id)) => self.accept(id, key, message),
                    None => self.unexpected.push(key, message),
                }
            }
            ACCEPT => {
                let ([receive, wanted], slot) = (words(), &mut self.slots[number]);
                (slot.state, slot.moved, slot.goal) = (State::Active, 0, wanted);
                if wanted == 0 {
                    return self.slots.complete(number);
                }
                self.emit(pe, Outgoing::Stream { send: number, receive: receive as Id });
            }
            WITHDRAW => {
                let meant = |message: &Message| {
                    message.pe == pe
                        && matches!(message.body, Body::Offer { send, .. } if send == number)
                };
                if self.unexpected.withdraw(key, meant).is_some() {
                    self.control(pe, Header::plain(WITHDRAWN, number), [0; 2]);
                }
            }
            WITHDRAWN => {
                self.slots[number].status.set_cancelled(true);
                self.slots.complete(number);
            }
            CREDIT => self.peers[pe].credit += number as usize,
            _ => unreachable!("record of kind {kind} from rank {pe}"),
        }
    }
}
