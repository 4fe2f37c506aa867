//! What ranks say to each other. Records between two ranks arrive in order, on either route.
//!
//! A short message goes at once: `Eager`, and on a node `More` for its further pieces, so that the
//! receiver copies one piece while the sender copies the next. A synchronous one is `Confirm`, which
//! its receive answers with `Accept`. Any other is announced by an `Offer`. Its receive answers
//! `Accept`, and the sender streams `Stream` records. If the receiver can address the sender's buffer
//! it copies the message itself, and accepts 0 bytes. All kinds of first record are matched in the
//! order of their arrival, which keeps MPI's order.
//!
//! Eager messages use up credit, which the receiver returns as they are matched. A sender without
//! credit makes offers, so a flood holds the sender back and never blocks other messages.

mod cancel;
mod farewell;
mod incoming;
mod outgoing;
mod unexpected;

pub(super) use unexpected::Message;

use super::crates::{self, Stock};
use super::matching::{Key, Queue};
use super::network;
use super::ring::{Directory, Reader, Writer};
use super::slots::{Id, Slots};

use bytemuck::{Pod, Zeroable};
use farside_runtime::Job;
use outgoing::Outgoing;
use std::collections::VecDeque;

/// What a record is. Each says what [`Header::number`] holds, and then the payload.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
enum Kind {
    /// The message's name; its first piece.
    Eager,
    /// The same, and the name is a send that waits to be accepted.
    Confirm,
    /// Nothing; the next piece.
    More,
    /// The message's name; its length, its offset in the sender's segment or [`PRIVATE`], and its send.
    Offer,
    /// The send; the receive, and the bytes that it wants.
    Accept,
    /// The receive; the next piece.
    Stream,
    /// Credit that is returned.
    Credit,
    /// See [`cancel`].
    Withdraw,
    Withdrawn,
    /// See [`farewell`].
    Watch,
    Farewell,
}

/// The name of a message that no request stands for, so that it cannot be cancelled.
pub(super) const NAMELESS: Id = Id::MAX;
/// What [`Header`] has room for.
const LONGEST_EAGER: usize = (1 << 24) - 1;
const PRIVATE: usize = usize::MAX;
/// The credit that a message takes besides its bytes.
const OVERHEAD: usize = 96;
/// The shortest piece into which a message is cut on a node.
const PIECE: usize = 8 << 10;

/// The length of the pieces of a message on a node. Each costs about a cache miss, and the first is
/// copied in while nothing is copied out.
#[inline(always)]
fn piece_for(len: usize) -> usize {
    (len / 8).next_power_of_two().clamp(PIECE, crates::LARGEST)
}

/// How many pieces an eager message has on a node.
#[inline(always)]
fn pieces_in(len: usize) -> usize {
    (len.saturating_sub(1) >> piece_for(len).trailing_zeros()) + 1
}

/// The front of every record.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(super) struct Header {
    key: Key,
    /// The kind in the low byte, and above it the length of an eager message.
    kind_and_len: u32,
    number: u32,
}

/// The payload of a record that carries no data.
type Words = [usize; 3];

impl Header {
    #[inline(always)]
    fn new(kind: Kind, key: Key, number: u32, len: usize) -> Self {
        Self { key, kind_and_len: kind as u32 | (len as u32) << 8, number }
    }

    fn plain(kind: Kind, number: u32) -> Self {
        Self::new(kind, Key::default(), number, 0)
    }

    #[inline(always)]
    fn is(&self, kind: Kind) -> bool {
        self.kind_and_len as u8 == kind as u8
    }

    fn kind(&self) -> Kind {
        use Kind::*;
        [Eager, Confirm, More, Offer, Accept, Stream, Credit, Withdraw, Withdrawn, Watch, Farewell]
            [self.kind_and_len as u8 as usize]
    }

    /// The send that waits until this eager message is matched, or [`NAMELESS`].
    #[inline(always)]
    fn waiting_send(&self) -> Id {
        if self.is(Kind::Confirm) { self.number } else { NAMELESS }
    }

    #[inline(always)]
    fn len(&self) -> usize {
        self.kind_and_len as usize >> 8
    }
}

enum Route {
    /// On this node, and not sent to yet.
    Unused,
    Ring(Writer),
    Network,
}

struct Peer {
    route: Route,
    /// Which of the readers is for its ring.
    reader: Option<usize>,
    /// The longest eager message.
    longest: usize,
    /// What this rank may still send eagerly.
    credit: usize,
    /// The peer's credit that is due back.
    owed: usize,
    /// The receive that `More` records fill.
    filling: Id,
    /// What did not fit the ring yet, in order.
    backlog: VecDeque<Outgoing>,
    watch: farewell::Watch,
}

/// The state of all messages and requests.
pub struct Engine {
    job: &'static Job,
    peers: Vec<Peer>,
    directory: Directory,
    stock: Stock,
    readers: Vec<Reader>,
    /// The peers that have a backlog.
    behind: Vec<usize>,
    /// The bytes that have been streamed since the backlog last had its turn.
    streamed: usize,
    /// A count, which wraps.
    short_receives: u8,
    /// Credit goes back in amounts of this size.
    refund: usize,
    /// Set inside the network's callback, which must not send.
    pub(super) muted: bool,
    /// Set for a wait that should look whether its peer has finalized.
    pub(super) overdue: bool,
    stage: farewell::Stage,
    pub(super) slots: Slots,
    pub(super) posted: Queue<Id, false>,
    pub(super) unexpected: Queue<Message, true>,
    /// The requests whose tasks are running.
    pub(super) tasks: Vec<Id>,
}

impl Engine {
    pub(super) fn new(job: &'static Job) -> Self {
        let credit = ((128 << 20) / job.size()).clamp(1 << 20, 32 << 20);
        let peer = |pe| {
            let near = job.segments().control(pe).is_some();
            let (route, longest) = if near {
                (Route::Unused, Writer::longest(job))
            } else {
                (Route::Network, network::longest().min(LONGEST_EAGER))
            };
            let (backlog, watch) = Default::default();
            Peer { route, reader: None, longest, credit, owed: 0, filling: 0, backlog, watch }
        };
        Self {
            job,
            peers: (0..job.size()).map(peer).collect(),
            directory: Directory::publish(job),
            stock: Stock::new(job),
            readers: Vec::new(),
            behind: Vec::new(),
            streamed: 0,
            short_receives: 0,
            refund: credit / 4,
            muted: false,
            overdue: false,
            stage: farewell::Stage::Running,
            slots: Slots::default(),
            posted: Queue::new(),
            unexpected: Queue::new(),
            tasks: Vec::new(),
        }
    }

    #[cold]
    fn add_readers(&mut self) {
        for reader in self.directory.discover(self.job) {
            self.peers[reader.pe].reader = Some(self.readers.len());
            self.readers.push(reader);
        }
    }

    /// Moves whatever can be moved without waiting, and returns whether anything was.
    #[inline]
    pub(super) fn progress(&mut self) -> bool {
        self.move_messages() | (!self.tasks.is_empty() && self.run_tasks())
    }

    /// The same without running tasks, so that a task may call it.
    #[inline(always)]
    pub(crate) fn move_messages(&mut self) -> bool {
        if self.directory.has_more_than(self.readers.len()) {
            self.add_readers();
        }
        let mut moved = false;
        for index in 0..self.readers.len() {
            if self.readers[index].has(0) {
                moved |= self.drain(index);
            }
        }
        if network::has_mail() {
            moved |= network::collect(self);
        }
        if !self.behind.is_empty() {
            moved |= self.catch_up();
        }

        moved
    }
}
