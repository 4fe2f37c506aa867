//! The conversation between one port and one peer: an ordered stream each way, over a fabric that keeps no order.
//!
//! Requests gather in a *batch*. A sealed batch waits in the *backlog* until the *window* has room for its cost,
//! which is its length and that of the replies that it asks for. The cost comes back when the peer acknowledges
//! it. So replies never wait for room, and what one link holds at either end is bounded by the window.
//!
//! Acknowledgements ride on any packet going the other way. The peer sends one for its own sake only if a packet
//! is marked urgent, or at its next tick.

use super::core::Limits;
use super::wire::{HEADER, Header, MAX_WORDS, REPLIES, URGENT, Words};
use crate::observe::{self, Counter};
use crate::shm::{self, Strided};
use farside_transports::fabric::{self, Endpoint, Local, RemoteRegion, Token, Worker};
use std::collections::{HashMap, VecDeque};
use std::mem;
use std::ops::Range;
use std::time::Duration;

/// What any packet costs besides its bytes, so that the window also bounds their number.
const PACKET_COST: usize = 256;
/// The token of every reply that is sent straight from the segment.
pub(super) const LENT_REPLY: Token = Token::MAX;

/// A packet that has not been sent. Its header is still blank.
struct Packet {
    bytes: Vec<u8>,
    /// What follows `bytes`, without a copy.
    body: Option<(Local, Token)>,
    /// For a reply, what it acknowledges. For a request, its cost.
    count: u64,
}

/// Where the bytes of a reply go: `count` blocks, `stride` apart, of which `filled` bytes have come.
pub(super) struct Awaited {
    dest: *mut u8,
    block: usize,
    count: usize,
    stride: isize,
    filled: usize,
}

impl Awaited {
    #[inline]
    pub fn bytes(dest: *mut u8, len: usize) -> Self {
        Self::blocks(dest, len, 1, 0)
    }

    #[inline]
    pub fn blocks(dest: *mut u8, block: usize, count: usize, stride: isize) -> Self {
        Self { dest, block, count, stride, filled: 0 }
    }
}

/// Packet buffers for reuse.
pub(super) struct Buffers {
    spare: Vec<Vec<u8>>,
    capacity: usize,
}

impl Buffers {
    const KEPT: usize = 8;

    pub fn new(limits: &Limits) -> Self {
        // A record's words are always written whole.
        Self { spare: Vec::new(), capacity: limits.packet + MAX_WORDS }
    }

    /// A buffer that holds a blank header.
    fn take(&mut self) -> Vec<u8> {
        let mut buffer = self.spare.pop().unwrap_or_else(|| Vec::with_capacity(self.capacity));
        buffer.extend([0; HEADER]);
        buffer
    }

    fn give(&mut self, mut buffer: Vec<u8>) {
        if buffer.capacity() >= self.capacity && self.spare.len() < Self::KEPT {
            buffer.clear();
            self.spare.push(buffer);
        }
    }
}

/// Request packets are numbered from 1, and the counts here are such numbers.
#[derive(Default)]
pub(super) struct Link {
    /// Empty while no batch is open.
    batch: Vec<u8>,
    /// How many more bytes of records and replies the open batch takes. It is 0 if there is none.
    room: usize,
    /// What `room` was when the batch was opened.
    batch_budget: usize,
    pub sealed: u64,
    /// The last packet that holds something for which a quiet waits.
    pub needed: u64,
    awaited: VecDeque<Awaited>,

    pub pe: usize,
    /// Missing until first use, or for a peer's other ports, until they have introduced themselves.
    pub endpoint: Option<Endpoint>,
    /// This PE also reaches memory of the peer by plain stores.
    pub mapped: bool,
    /// The peer's port.
    pub port: u16,
    /// The open batch is to go as soon as the backlog has.
    pub hurry: bool,
    backlog: VecDeque<Packet>,
    backlog_bytes: usize,
    /// The cost of each packet that is sent and not acknowledged, and their sum.
    costs: VecDeque<usize>,
    in_flight: usize,
    pub acknowledged: u64,
    /// The packet whose acknowledgement somebody is waiting for, and the last one that was marked urgent.
    wanted: u64,
    asked: u64,
    cost_since_asking: usize,
    sequence: u32,

    /// The number of the next packet to carry out, and those that came before their turn.
    pub expected: u32,
    pub early: HashMap<u32, Vec<u8>>,
    executed: u64,
    reported: u64,
    report_now: bool,
    reply: Vec<u8>,
    replies: VecDeque<Packet>,
    /// The pieces so far of a message that the engine itself puts together.
    pub gathered: Vec<u8>,
    /// Where the next piece of that message belongs.
    pub next_piece: usize,

    /// The peer's registered ranges of offsets, in the order in which it listed them.
    pub keys: Vec<(Range<usize>, RemoteRegion)>,
    /// How often keys were asked for, and how often the answer has come.
    pub key_requests: u32,
    pub key_answers: u32,
    pub keys_refused: bool,
    /// Tickets that are not done, and whether there are direct puts that no flush covers.
    pub tickets: usize,
    pub unflushed: bool,
    /// The port's count of fences when the link was last known to have nothing from before one.
    pub fences: u64,
    /// The port's count of waits when an operation last went at once.
    pub waits: Option<u64>,
    /// How long the peer has been quiet while it owed an answer.
    pub silence: Duration,
    /// Which of the port's lists hold this link.
    pub listed: u8,
}

impl Link {
    pub fn new(pe: usize, port: u16) -> Self {
        Self { pe, port, ..Self::default() }
    }

    pub fn has_batch(&self) -> bool {
        !self.batch.is_empty()
    }

    /// Whether the open batch takes a record with `len` bytes of data and reply.
    #[inline(always)]
    pub fn takes(&self, words: &Words, len: usize) -> bool {
        words.len + len <= self.room
    }

    /// Sees to it that the link [`takes`](Self::takes) a record with at most [`Limits::piece`] bytes each of data
    /// and reply, or a get of any length.
    pub fn make_room(&mut self, words: &Words, len: usize, buffers: &mut Buffers) {
        if self.takes(words, len) {
            return;
        }
        if self.has_batch() {
            self.seal(buffers);
        }
        self.batch = buffers.take();
        self.room = (buffers.capacity - MAX_WORDS - HEADER).max(words.len + len);
        self.batch_budget = self.room;
    }

    /// Adds a record, and returns where its `len` bytes of data go.
    ///
    /// # Safety
    /// The link [`takes`](Self::takes) the record. The caller writes the data at once, and keeps the reply's
    /// destination valid until the packet is acknowledged.
    #[inline(always)]
    pub unsafe fn append(&mut self, words: &Words, len: usize, reply: Option<Awaited>) -> *mut u8 {
        let end = self.batch.len();
        self.room -= words.len + len;
        if let Some(reply) = reply {
            self.room -= reply.block * reply.count;
            self.awaited.push_back(reply);
        }
        debug_assert!(end + MAX_WORDS.max(words.len + len) <= self.batch.capacity());
        // SAFETY: the buffer has capacity for `room` more bytes, and for whole words after them.
        unsafe {
            let record = self.batch.as_mut_ptr().add(end);
            record.cast::<[u64; 3]>().write_unaligned(words.words);
            self.batch.set_len(end + words.len + len);
            record.add(words.len)
        }
    }

    /// The number that the last record's packet has, or will have.
    #[inline(always)]
    pub fn last_packet(&self) -> u64 {
        self.sealed + u64::from(self.has_batch())
    }

    /// Makes a quiet wait for everything so far.
    #[inline(always)]
    pub fn need(&mut self) {
        self.needed = self.last_packet();
    }

    /// Has packet `number` sent and acknowledged without delay.
    pub fn want(&mut self, number: u64) {
        self.wanted = self.wanted.max(number);
    }

    /// Moves the open batch to the backlog.
    fn seal(&mut self, buffers: &mut Buffers) {
        let bytes = if self.has_batch() { mem::take(&mut self.batch) } else { buffers.take() };
        if bytes.len() > HEADER {
            observe::count(Counter::Batches, 1);
            observe::count(Counter::BatchBytes, bytes.len());
            observe::peak(Counter::BatchPeak, || bytes.len());
        }
        let cost = mem::take(&mut self.batch_budget) - mem::take(&mut self.room);
        self.hurry = false;
        self.enqueue(bytes, None, cost);
    }

    /// Adds a packet of one record, whose `body` is not copied.
    pub fn lend(
        &mut self,
        words: &Words,
        head: &[u8],
        body: (Local, Token),
        reply: Option<Awaited>,
        buffers: &mut Buffers,
    ) {
        if self.has_batch() {
            self.seal(buffers);
        }
        let cost = body.0.len + reply.as_ref().map_or(0, |reply| reply.block);
        self.awaited.extend(reply);
        self.enqueue([&[0; HEADER], words.bytes(), head].concat(), Some(body), cost);
    }

    fn enqueue(&mut self, bytes: Vec<u8>, body: Option<(Local, Token)>, cost: usize) {
        self.sealed += 1;
        self.backlog_bytes += bytes.len() + PACKET_COST;
        self.backlog.push_back(Packet { bytes, body, count: (cost + PACKET_COST) as u64 });
    }

    /// Whether the origin should wait before it adds more.
    pub fn is_congested(&self, limits: &Limits) -> bool {
        self.backlog_bytes > limits.window / 4
    }

    /// Whether requests are left to be sent, or to be finished by the fabric.
    pub fn has_unsent(&self) -> bool {
        self.has_batch() || !self.backlog.is_empty() || self.tickets > 0
    }

    /// Whether the peer owes us anything.
    pub fn is_owed(&self) -> bool {
        self.acknowledged < self.last_packet() || self.tickets > 0 || self.unflushed
    }

    /// Whether we have anything for the peer that the next tick must send.
    pub fn owes(&self) -> bool {
        self.reported < self.executed || !self.replies.is_empty() || self.has_batch()
    }

    /// Has what was carried out acknowledged at the next [`transmit`](Self::transmit).
    pub fn report(&mut self) {
        self.report_now = true;
    }

    /// Takes the count of acknowledged packets from a header. Returns false if it cannot be true.
    pub fn acknowledge(&mut self, count: u32) -> bool {
        let news = count.wrapping_sub(self.acknowledged as u32) as usize;
        if news > self.costs.len() {
            return false;
        }
        self.in_flight -= self.costs.drain(..news).sum::<usize>();
        self.acknowledged += news as u64;
        true
    }

    /// Hands out the bytes of a packet of replies. Returns false, and writes nothing, if more came than is awaited.
    pub fn accept_replies(&mut self, mut bytes: &[u8]) -> bool {
        let mut wanted = self.awaited.iter().map(|reply| reply.block * reply.count - reply.filled);
        let mut surplus = bytes.len();
        while surplus > 0 {
            let Some(len) = wanted.next() else { return false };
            surplus = surplus.saturating_sub(len);
        }
        while let Some(reply) = self.awaited.front_mut().filter(|_| !bytes.is_empty()) {
            let (block, mut whole) = (reply.block, 0);
            let mut len = bytes.len().min(block - reply.filled);
            // SAFETY: `append`'s caller keeps the blocks valid, and neither copy goes past them or past `bytes`.
            unsafe {
                if reply.count > 1 && len == block {
                    whole = reply.count.min(bytes.len() / block);
                    len = whole * block;
                    let shape = Strided {
                        block,
                        count: whole,
                        dest_stride: reply.stride,
                        source_stride: block as isize,
                    };
                    shm::copy_strided(reply.dest, bytes.as_ptr(), &shape);
                } else {
                    shm::copy(reply.dest.add(reply.filled), bytes.as_ptr(), len);
                    reply.filled += len;
                    if reply.filled == block {
                        (whole, reply.filled) = (1, 0);
                    }
                }
            }
            bytes = &bytes[len..];
            reply.dest = reply.dest.wrapping_offset(reply.stride.wrapping_mul(whole as isize));
            reply.count -= whole;
            if reply.count == 0 {
                self.awaited.pop_front();
            }
        }
        true
    }

    /// Returns where the next `len` bytes of reply go, at most [`Limits::piece`].
    ///
    /// # Safety
    /// The caller writes them at once.
    #[inline]
    pub unsafe fn reply(&mut self, len: usize, buffers: &mut Buffers) -> *mut u8 {
        if self.reply.len() + len + MAX_WORDS > self.reply.capacity().min(buffers.capacity) {
            self.seal_reply();
            self.reply = buffers.take();
        }
        let end = self.reply.len();
        assert!(end + len <= self.reply.capacity());
        // SAFETY: just checked.
        unsafe {
            self.reply.set_len(end + len);
            self.reply.as_mut_ptr().add(end)
        }
    }

    /// Replies with bytes of the segment, which are not copied.
    pub fn lend_reply(&mut self, body: Local) {
        self.seal_reply();
        self.replies.push_back(Packet {
            bytes: vec![0; HEADER],
            body: Some((body, LENT_REPLY)),
            count: self.executed,
        });
    }

    fn seal_reply(&mut self) {
        if !self.reply.is_empty() {
            self.replies.push_back(Packet {
                bytes: mem::take(&mut self.reply),
                body: None,
                count: self.executed,
            });
        }
    }

    /// Counts a request packet as carried out.
    pub fn finish_packet(&mut self) {
        self.executed += 1;
        self.seal_reply();
        if let Some(last) = self.replies.back_mut() {
            last.count = self.executed;
        }
    }

    /// Sends replies, then what the window admits of the backlog, then an acknowledgement if one is due. `header`
    /// names this side.
    pub fn transmit(
        &mut self,
        worker: &mut dyn Worker,
        to: Endpoint,
        header: Header,
        limits: &Limits,
        buffers: &mut Buffers,
    ) -> fabric::Result<()> {
        let mut send = |sequence: &mut u32, packet: &mut Packet, flags, acknowledged: u64| {
            let header =
                Header { flags, sequence: *sequence, acknowledged: acknowledged as u32, ..header };
            packet.bytes[..HEADER].copy_from_slice(bytemuck::bytes_of(&header));
            match packet.body {
                // SAFETY: whoever lent the body keeps it until its token is done.
                Some((body, token)) => unsafe { worker.send_with(to, &packet.bytes, body, token) },
                None => worker.send(to, &packet.bytes),
            }
            .map(|()| *sequence = sequence.wrapping_add(1))
        };
        while let Some(packet) = self.replies.front_mut() {
            let acknowledged = packet.count;
            send(&mut self.sequence, packet, REPLIES, acknowledged)?;
            buffers.give(mem::take(&mut packet.bytes));
            self.replies.pop_front();
            self.reported = acknowledged;
        }
        self.hurry &= self.has_batch();
        loop {
            let unasked = self.wanted > self.asked.max(self.acknowledged);
            if self.backlog.is_empty() && (unasked || self.hurry && self.has_batch()) {
                self.seal(buffers);
            }
            let Some(packet) = self.backlog.front_mut() else { break };
            let (cost, number) =
                (packet.count as usize, self.acknowledged + self.costs.len() as u64 + 1);
            if self.in_flight + cost > limits.window {
                break;
            }
            // No packet costs much over half the window, so when it is full, an acknowledgement is on its way.
            let urgent = unasked && number >= self.wanted
                || self.cost_since_asking + cost > limits.window / 3;
            send(&mut self.sequence, packet, if urgent { URGENT } else { 0 }, self.executed)?;
            self.backlog_bytes -= packet.bytes.len() + PACKET_COST;
            buffers.give(mem::take(&mut packet.bytes));
            self.backlog.pop_front();
            self.costs.push_back(cost);
            self.in_flight += cost;
            self.reported = self.executed;
            self.cost_since_asking += cost;
            if urgent {
                (self.asked, self.cost_since_asking) = (number, 0);
            }
        }
        if self.report_now && self.reported < self.executed {
            let mut packet = Packet { bytes: buffers.take(), body: None, count: 0 };
            send(&mut self.sequence, &mut packet, REPLIES, self.executed)?;
            buffers.give(packet.bytes);
            self.reported = self.executed;
        }
        self.report_now = false;
        Ok(())
    }
}
