//! What ranks say to each other. Records between two ranks arrive in order, on either route.
//!
//! A short message goes at once: `Eager`, and on a node `More` for its further pieces, so that the
//! receiver copies one piece while the sender copies the next. Any other is announced by an `Offer`.
//! Its receive answers `Accept`, and the sender streams `Stream` records. If the receiver can address
//! the sender's buffer it copies the message itself, and accepts 0 bytes. Both kinds of first record
//! are matched in the order of their arrival, which keeps MPI's order.
//!
//! Eager messages use up credit, which the receiver returns as they are matched. A sender without
//! credit makes offers, so a flood holds the sender back and never blocks other messages.

mod incoming;
mod outgoing;

pub(super) use incoming::Message;

use super::matching::{Key, Queue};
use super::network;
use super::ring::{Directory, Reader, Writer};
use super::slots::{Id, Slots};
use crate::Result;
use bytemuck::{Pod, Zeroable};
use farside_runtime::Job;
use outgoing::Outgoing;
use std::collections::VecDeque;

// What `Header::number` holds, and the payload.
/// The message's length; its first piece.
const EAGER: u32 = 0;
/// Nothing; the next piece.
const MORE: u32 = 1;
/// The send; its length, and its offset in the sender's segment or [`PRIVATE`].
const OFFER: u32 = 2;
/// The send; the receive, and the bytes that it wants.
const ACCEPT: u32 = 3;
/// The receive; the next piece.
const STREAM: u32 = 4;
/// A send whose offer is to be dropped, if it is not matched yet.
const WITHDRAW: u32 = 5;
/// A send whose offer was dropped.
const WITHDRAWN: u32 = 6;
/// Credit that is returned.
const CREDIT: u32 = 7;

const PRIVATE: usize = usize::MAX;
/// The credit that a message takes besides its bytes.
const OVERHEAD: usize = 96;
/// The length of a piece of an eager message on a node.
const PIECE: usize = 8 << 10;

/// The front of every record.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(super) struct Header {
    key: Key,
    kind: u32,
    number: u32,
}

impl Header {
    fn plain(kind: u32, number: u32) -> Self {
        Self { key: Key::default(), kind, number }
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
}

/// The state of all messages and requests.
pub struct Engine {
    job: &'static Job,
    peers: Vec<Peer>,
    directory: Directory,
    readers: Vec<Reader>,
    /// The peers that have a backlog.
    behind: Vec<usize>,
    /// Credit goes back in amounts of this size.
    refund: usize,
    /// Set inside the network's callback, which must not send.
    pub(super) muted: bool,
    pub(super) slots: Slots,
    pub(super) posted: Queue<Id, false>,
    pub(super) unexpected: Queue<Message, true>,
    /// The requests whose tasks are running.
    pub(super) tasks: Vec<Id>,
}

impl Engine {
    pub(super) fn new(job: &'static Job) -> Result<Self> {
        let credit = ((128 << 20) / job.size()).clamp(1 << 20, 32 << 20);
        let peer = |pe| {
            let near = job.segments().control(pe).is_some();
            let (route, longest) = if near {
                (Route::Unused, Writer::longest(job))
            } else {
                (Route::Network, network::longest())
            };
            Peer { route, longest, credit, owed: 0, filling: 0, backlog: VecDeque::new() }
        };
        Ok(Self {
            job,
            peers: (0..job.size()).map(peer).collect(),
            directory: Directory::publish(job)?,
            readers: Vec::new(),
            behind: Vec::new(),
            refund: credit / 4,
            muted: false,
            slots: Slots::default(),
            posted: Queue::new(),
            unexpected: Queue::new(),
            tasks: Vec::new(),
        })
    }

    /// Moves whatever can be moved without waiting, and returns whether anything was.
    #[inline]
    pub(super) fn progress(&mut self) -> bool {
        self.directory.update(self.job, &mut self.readers);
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
        if !self.tasks.is_empty() {
            moved |= self.run_tasks();
        }
        moved
    }
}
