//! Messages: those of other layers, tagged ones for collectives, and the engine's own.
//!
//! All are records on a link, so they keep their order with each other and with batched operations. A long body
//! travels in pieces. Another layer's handler gets each piece as it comes; the engine puts its own together.

use super::channel::{Channel, Then};
use super::core::Core;
use super::direct::Ticket;
use super::link::{Awaited, Link};
use super::port::{Links, State};
use super::tagged::Head;
use super::wire::{Envelope, HEADER, MAX_WORDS, Words};
use crate::Result;
use farside_transports::fabric::{Local, MAX_INLINE, Region};
use std::ops::Range;
use std::{mem, ptr, slice};

/// Other layers number their kinds of message below this.
pub const KINDS: usize = 32;
/// The longest head of a message.
pub const MAX_HEAD: usize = MAX_INLINE - HEADER - MAX_WORDS;

/// No machine holds a longer message.
const LONGEST: usize = 1 << 46;

// The engine's own kinds. The head of each but the first is one number, which its comment names.

/// See [`Head`].
pub(super) const TAGGED: u8 = KINDS as u8;
/// How many bytes of tagged messages no longer count against their sender.
pub(super) const CREDIT: u8 = TAGGED + 1;
/// Unused. The sender wants to hear when this PE begins to finalize, and then that it has.
pub(super) const WATCHING: u8 = TAGGED + 2;
pub(super) const LEAVING: u8 = TAGGED + 3;
/// Unused. The body is the address of the sender's port.
pub(super) const INTRODUCTION: u8 = TAGGED + 4;
/// How many keys the sender has.
pub(super) const KEYS_WANTED: u8 = TAGGED + 5;
/// The start and end of a range, whose key is the body.
pub(super) const KEY: u8 = TAGGED + 6;
/// Whether a registration failed.
pub(super) const KEYS_END: u8 = TAGGED + 7;

/// Takes one kind of message. See [`Net::register`](super::Net::register).
pub type Handler = Box<dyn Fn(Incoming<'_>) + Send + Sync>;

/// A message, or one piece of it. The bytes have no alignment.
pub struct Incoming<'a> {
    /// The sender.
    pub pe: usize,
    /// The head, which comes with every piece.
    pub head: &'a [u8],
    /// The bytes of the body from `at` on. A body of up to [`Net::piece`](super::Net::piece) bytes comes whole, and
    /// a longer one in pieces of that size, with nothing else from its channel in between.
    pub body: &'a [u8],
    /// Where this piece belongs in the body.
    pub at: usize,
    /// The length of the whole body.
    pub total: usize,
    /// With the last piece of a [`Channel::request`]: the zeroed bytes that go back to its sender.
    pub reply: &'a mut [u8],
    /// For messages of the handler's own.
    pub outbox: Outbox<'a>,
}

/// How a handler sends.
pub struct Outbox<'a>(&'a mut Vec<Chore>);

impl Outbox<'_> {
    /// Sends a copy on the default channel, as soon as the handler has returned. It never waits for room, so the
    /// layer's own protocol must bound what it sends this way.
    pub fn post(&mut self, pe: usize, kind: u8, head: &[u8], body: &[u8]) {
        self.0.push(Chore::Post { pe, kind, head: head.to_vec(), body: body.to_vec() });
    }
}

/// Work that a handler cannot do, because it needs the worker or another link.
pub(super) enum Chore {
    Post { pe: usize, kind: u8, head: Vec<u8>, body: Vec<u8> },
    Connect { link: usize, address: Vec<u8> },
    SendKeys { link: usize, known: usize },
    Import { link: usize, range: Range<usize>, key: Vec<u8> },
    KeysEnd { link: usize, refused: bool },
    Deregister(Region),
}

/// One message.
pub(super) struct Outgoing<'a> {
    pub envelope: Envelope,
    pub head: &'a [u8],
    pub body: &'a [u8],
    pub reply: *mut u8,
}

impl<'a> Outgoing<'a> {
    pub fn new(kind: u8, head: &'a [u8], body: &'a [u8]) -> Self {
        assert!(head.len() <= MAX_HEAD, "the head of a message is too long");
        Self {
            envelope: Envelope { kind, at: 0, total: body.len(), reply_len: 0 },
            head,
            body,
            reply: ptr::null_mut(),
        }
    }

    /// Copies the head and `piece` into a record.
    ///
    /// # Safety
    /// As for [`Link::append`].
    #[inline]
    pub unsafe fn append(&self, link: &mut Link, words: &Words, piece: &[u8], reply_len: usize) {
        // SAFETY: the caller's promise.
        unsafe {
            let data = link.append(words, self.head.len() + piece.len(), self.awaited(reply_len));
            ptr::copy_nonoverlapping(self.head.as_ptr(), data, self.head.len());
            ptr::copy_nonoverlapping(piece.as_ptr(), data.add(self.head.len()), piece.len());
        }
    }

    #[inline]
    fn awaited(&self, reply_len: usize) -> Option<Awaited> {
        (reply_len > 0).then(|| Awaited::bytes(self.reply, reply_len))
    }
}

impl Links {
    /// Adds a message to a link, in pieces if need be. With `lend`, long pieces are not copied.
    ///
    /// # Safety
    /// With `lend`, the body stays valid until the tickets so far are done. The reply's destination stays valid
    /// until the last packet is acknowledged.
    #[inline]
    pub unsafe fn enqueue(&mut self, core: &Core, index: usize, message: &Outgoing, lend: bool) {
        let (limits, head) = (&core.config.limits, message.head);
        let (mut rest, mut at) = (message.body, 0);
        loop {
            let piece;
            (piece, rest) = rest.split_at(rest.len().min(limits.piece));
            let reply_len = if rest.is_empty() { message.envelope.reply_len } else { 0 };
            let words = Words::message(
                Envelope { at, reply_len, ..message.envelope },
                head.len(),
                piece.len(),
            );
            if lend && piece.len() >= limits.long {
                let body =
                    Local { start: piece.as_ptr().cast_mut(), len: piece.len(), region: None };
                let token = self.add_ticket(Ticket { link: index, ..Ticket::default() });
                self.all[index].lend(
                    &words,
                    head,
                    (body, token),
                    message.awaited(reply_len),
                    &mut self.buffers,
                );
            } else {
                let link = self.with_room(index, &words, head.len() + piece.len() + reply_len);
                // SAFETY: there is room for the head and the piece, and the caller answers for the reply.
                unsafe { message.append(link, &words, piece, reply_len) };
            }
            at += piece.len();
            if rest.is_empty() {
                break;
            }
        }
    }

    fn enqueue_now(&mut self, core: &Core, index: usize, message: &Outgoing) {
        assert_eq!(message.envelope.reply_len, 0);
        // SAFETY: nothing is lent, and there is no reply.
        unsafe { self.enqueue(core, index, message, false) };
        self.all[index].hurry = true;
        self.stir(index);
    }

    /// Sends one of the engine's own messages at the next transmission, whatever room there is.
    pub fn tell(&mut self, core: &Core, index: usize, kind: u8, number: u128, body: &[u8]) {
        self.enqueue_now(core, index, &Outgoing::new(kind, &number.to_le_bytes(), body));
    }

    /// Takes a record that has passed [`Core::check_message`], and whose reply fits a packet.
    pub fn deliver(
        &mut self,
        core: &Core,
        index: usize,
        envelope: Envelope,
        head: &[u8],
        body: &[u8],
    ) {
        let Envelope { kind, at, total, reply_len } = envelope;
        let link = &mut self.all[index];
        let pe = link.pe;
        if let Some(handler) =
            core.handlers.get(usize::from(kind)).and_then(|handler| handler.get())
        {
            let mut reply: &mut [u8] = &mut [];
            if reply_len > 0 {
                // SAFETY: the bytes are ours until the link is next used, and are initialized first.
                unsafe {
                    let start = link.reply(reply_len, &mut self.buffers);
                    start.write_bytes(0, reply_len);
                    reply = slice::from_raw_parts_mut(start, reply_len);
                }
            }
            handler(Incoming {
                pe,
                head,
                body,
                at,
                total,
                reply,
                outbox: Outbox(&mut self.chores),
            });
            return;
        }
        let is_last = at + body.len() == total;
        link.next_piece = if is_last { 0 } else { at + body.len() };
        let tagged = (kind == TAGGED).then(|| bytemuck::pod_read_unaligned::<Head>(head));
        if !tagged.is_some_and(|head| core.inbox.land(pe, head, envelope, &mut link.gathered, body))
        {
            if at == 0 {
                link.gathered = core.inbox.buffer(total);
            } else if link.gathered.len() != at {
                // Its start went to a receive that has been withdrawn.
                return;
            }
            if link.gathered.try_reserve_exact(total - at).is_err() {
                let len = crate::settings::Bytes(total);
                return core.fail(
                    crate::error!(OutOfMemory, "no memory for a message of {len} from PE {pe}"),
                    false,
                );
            }
            link.gathered.extend_from_slice(body);
        }
        if !is_last {
            return;
        }
        let body = mem::take(&mut link.gathered);
        if let Some(head) = tagged {
            return core.inbox.take(pe, head, total, body);
        }
        let number = bytemuck::pod_read_unaligned::<u128>(head);
        let (low, high) = (number as usize, (number >> 64) as usize);
        let chore = match kind {
            INTRODUCTION => Chore::Connect { link: index, address: body },
            KEYS_WANTED => Chore::SendKeys { link: index, known: low },
            KEY => Chore::Import { link: index, range: low..high, key: body },
            KEYS_END => Chore::KeysEnd { link: index, refused: low != 0 },
            _ => {
                if core.inbox.note(pe, kind, number) {
                    self.tell(core, index, LEAVING, 0, &[]);
                }
                return;
            }
        };
        self.chores.push(chore);
    }
}

impl Core {
    /// Checks a record. `gathered` follows how much of one of the engine's own messages has come.
    #[inline]
    pub fn check_message(
        &self,
        envelope: Envelope,
        head: &[u8],
        body: &[u8],
        gathered: &mut usize,
    ) -> Result<(), &'static str> {
        let Envelope { kind, at, total, reply_len } = envelope;
        let head_len = if kind == TAGGED { size_of::<Head>() } else { size_of::<u128>() };
        match self.handlers.get(usize::from(kind)) {
            Some(handler) if handler.get().is_some() => Ok(()),
            None if kind <= KEYS_END && head.len() == head_len && reply_len == 0 => {
                let in_place = at == *gathered && total <= LONGEST;
                *gathered = if at + body.len() == total { 0 } else { at + body.len() };
                in_place.then_some(()).ok_or("a piece is out of place")
            }
            _ => Err("nothing here takes its kind"),
        }
    }
}

impl State {
    pub fn do_chores(&mut self, core: &Core) {
        let mut chores = mem::take(&mut self.links.chores);
        for chore in chores.drain(..) {
            let mut outcome = Ok(());
            match chore {
                Chore::Deregister(region) if !self.closed => self.worker.deregister(region),
                _ if self.closed => {}
                Chore::Post { pe, kind, head, body } => {
                    let index = self.links.index(pe, 0);
                    self.links.enqueue_now(core, index, &Outgoing::new(kind, &head, &body));
                }
                Chore::Connect { link, address } if self.links.all[link].endpoint.is_none() => {
                    outcome = self.connect(core, link, None, &address).map(drop);
                }
                Chore::SendKeys { link, known } => self.send_keys(core, link, known),
                Chore::Import { link, range, key } => outcome = self.import_key(link, range, &key),
                Chore::KeysEnd { link, refused } => {
                    let link = &mut self.links.all[link];
                    (link.key_answers, link.keys_refused) = (link.key_requests, refused);
                }
                Chore::Connect { .. } | Chore::Deregister(_) => {}
            }
            outcome.unwrap_or_else(|error| core.fail(error, false));
        }
        self.links.chores = chores;
    }
}

impl Channel {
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
}
