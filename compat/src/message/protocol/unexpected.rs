//! Messages that no receive has matched yet.

use super::{Engine, Header, Id};
use crate::message::crates::Crate;
use crate::message::ring::INLINE;
use smallvec::{SmallVec, smallvec};

/// One such message.
pub(in crate::message) struct Message {
    pub(super) pe: usize,
    pub(in crate::message) len: usize,
    pub(super) name: Id,
    /// The send that waits to be accepted, or [`NAMELESS`](super::NAMELESS).
    pub(super) send: Id,
    pub(super) body: Body,
}

pub(super) enum Body {
    Eager(SmallVec<[Piece; 1]>),
    /// Still with the sender: at this offset in its segment, or [`PRIVATE`](super::PRIVATE).
    Offered(usize),
}

/// The payload of a record.
pub(super) enum Piece {
    Short([u8; INLINE], u8),
    /// In the crate that it came in, which saves a copy.
    Held(Crate, usize),
    Copied(Box<[u8]>),
}

impl Piece {
    fn copy_of(payload: &[u8]) -> Self {
        let mut bytes = [0; INLINE];
        let Some(room) = bytes.get_mut(..payload.len()) else {
            return Self::Copied(payload.into());
        };
        room.copy_from_slice(payload);
        Self::Short(bytes, payload.len() as u8)
    }
}

impl Engine {
    /// Keeps an eager message that is one record.
    pub(super) fn keep_whole(&mut self, pe: usize, header: Header, payload: &[u8]) {
        self.keep(pe, header, smallvec![Piece::copy_of(payload)]);
    }

    /// Keeps the eager message that is next in a ring, and moves past it.
    ///
    /// # Safety
    /// All of its pieces have come.
    #[inline(never)]
    pub(super) unsafe fn keep_next(&mut self, reader: usize) {
        let (reader, stock) = (&mut self.readers[reader], &mut self.stock);
        // SAFETY: the caller's promise.
        let (pe, header) = (reader.pe, *unsafe { reader.peek() }.0);
        let (mut pieces, mut len) = (SmallVec::new(), 0);
        while pieces.is_empty() || len < header.len() {
            // SAFETY: as above, and the payload is either held or copied first.
            unsafe {
                let payload = reader.peek().1;
                let held = payload.len() > INLINE && stock.hold(Crate::size_for(payload.len()));
                len += payload.len();
                pieces.extend((!held).then(|| Piece::copy_of(payload)));
                reader.pass(|lent, _| {
                    held.then(|| pieces.push(Piece::Held(lent, payload.len()))).is_some()
                });
            }
        }
        self.keep(pe, header, pieces);
    }

    fn keep(&mut self, pe: usize, header: Header, pieces: SmallVec<[Piece; 1]>) {
        let (len, name, send) = (header.len(), header.number, header.waiting_send());
        self.unexpected
            .push(header.key, Message { pe, len, name, send, body: Body::Eager(pieces) });
    }

    /// Shows each of `pieces` to `read`, and frees it.
    pub(super) fn use_up(&mut self, pieces: &[Piece], read: impl Fn(&mut Self, &[u8])) {
        for piece in pieces {
            match *piece {
                Piece::Short(ref bytes, len) => read(self, &bytes[..len.into()]),
                Piece::Copied(ref bytes) => read(self, bytes),
                Piece::Held(held, len) => {
                    // SAFETY: the crate is this rank's, and nobody writes it before it is released.
                    read(self, unsafe { std::slice::from_raw_parts(held.start(self.job), len) });
                    self.stock.release(held, Crate::size_for(len));
                }
            }
        }
    }

    /// Drops a message that its sender has withdrawn.
    pub(super) fn discard(&mut self, message: Message) {
        if let Body::Eager(pieces) = &message.body {
            self.use_up(pieces, |_, _| ());
            self.repay(message.pe, message.len);
        }
    }
}
