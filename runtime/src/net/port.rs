//! A port: one of the fabric's workers and its links, under one lock.
//!
//! Every request goes to its target's first port. The other ports only make requests and take the replies.
//!
//! An operation goes at once if it is the first to its peer since the port last waited, for a few peers, or if the
//! port has sent nothing for a while. The others join a batch, which goes when it is full, when anybody waits, or
//! at the next tick.

use super::channel::Mark;
use super::core::Core;
use super::direct::Tickets;
use super::link::{Buffers, Link};
use super::lock::{Guard, Lock};
use super::messages::{Chore, INTRODUCTION};
use super::receive::Receiver;
use super::thread::{Pace, WATCH};
use super::wire::{Header, Words};
use crate::{Result, error};
use farside_transports::fabric::{self, Endpoint, Worker};
use std::collections::HashMap;
use std::mem;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::time::{Duration, Instant};

/// How many peers get an operation at once between two waits.
const EAGER_PEERS: u32 = 8;
/// A port that has sent nothing for this long is not in a stream.
const PAUSE: Duration = Duration::from_micros(50);

/// After this many polls in vain, a mailbox counts as idle.
const IDLE_POLLS: u32 = 4096;

/// Bits of [`Link::listed`].
const READY: u8 = 1;
const OPEN: u8 = 2;
const ACTIVE: u8 = 4;

pub(super) struct Port {
    pub state: Lock<State>,
    /// Counts the program's polls, so that the progress thread knows when to stand aside.
    pub polls: AtomicU32,
    pub pace: Pace,
    /// The progress thread found the port locked, and leaves its tick to the next poll.
    pub tick_due: AtomicBool,
    /// Some link may be waiting for something, or have something to send.
    pub busy: AtomicBool,
    /// Some operations do not travel in their link's order, so a fence has work to do.
    pub unordered: AtomicBool,
}

pub(super) struct State {
    pub worker: Box<dyn Worker>,
    pub links: Links,
    /// The keys of the ranges that the worker has exposed.
    pub exposed: Vec<(Range<usize>, Vec<u8>)>,
    pub fences: u64,
    /// Some link is [`mapped`](Link::mapped).
    pub maps_peers: bool,
    /// An empty list, kept for its capacity.
    pub marks: Vec<Mark>,
    /// The program has used the port since the last tick.
    pub used: bool,
    /// The progress thread is not ticking for this port, and must be told when it is used.
    pub unwatched: bool,
    /// A quiet came after the last operation that went at once, so one will probably follow the next.
    pub quiet_follows: bool,
    /// The worker is disconnecting, and takes no more operations.
    pub closed: bool,
    waits: u64,
    eager_left: u32,
    last_send: Instant,
    /// Polls since anything came.
    idle_polls: u32,
    pub ticked: Instant,
}

// SAFETY: its raw pointers are buffers that callers have lent to the port, whichever thread runs it.
unsafe impl Send for State {}

/// All of a port but its worker, which is what handlers can reach.
pub(super) struct Links {
    pub all: Vec<Link>,
    /// The index in `all` of the link to each PE's first port, or `u32::MAX`.
    by_pe: Vec<u32>,
    guests: HashMap<(usize, u16), usize>,
    /// For each endpoint, the PE and its machine's name if that is known.
    peers: Vec<(usize, Option<String>)>,
    /// The links that have something to send, an open batch, and anything at all outstanding.
    ready: Vec<usize>,
    open: Vec<usize>,
    pub active: Vec<usize>,
    pub buffers: Buffers,
    pub tickets: Tickets,
    /// Replies that are being sent straight from the segment.
    pub lent_replies: usize,
    /// What handlers have left to be done with the worker.
    pub chores: Vec<Chore>,
    number: u16,
}

impl Port {
    pub fn new(core: &Core, number: u16, worker: Box<dyn Worker>) -> Self {
        let links = Links {
            all: Vec::new(),
            by_pe: vec![u32::MAX; core.config.size],
            guests: HashMap::new(),
            peers: Vec::new(),
            ready: Vec::new(),
            open: Vec::new(),
            active: Vec::new(),
            buffers: Buffers::new(&core.config.limits),
            tickets: Tickets::default(),
            lent_replies: 0,
            chores: Vec::new(),
            number,
        };
        let state = State {
            worker,
            links,
            exposed: Vec::new(),
            fences: 0,
            maps_peers: false,
            marks: Vec::new(),
            used: false,
            unwatched: true,
            quiet_follows: false,
            closed: false,
            waits: 0,
            eager_left: EAGER_PEERS,
            last_send: Instant::now(),
            idle_polls: 0,
            ticked: Instant::now(),
        };
        let unordered =
            core.config.nic_atomics || core.rma.is_some_and(|rma| rma.faster_from != usize::MAX);
        Self {
            state: Lock::new(state),
            polls: 0.into(),
            pace: Pace::default(),
            tick_due: false.into(),
            busy: false.into(),
            unordered: unordered.into(),
        }
    }

    #[inline(always)]
    pub fn lock(&self) -> Guard<'_, State> {
        self.state.lock()
    }

    #[inline]
    pub fn try_lock(&self) -> Option<Guard<'_, State>> {
        self.state.try_lock()
    }

    /// Makes progress for the program.
    pub fn poll(&self, core: &Core, state: &mut State) -> bool {
        self.polls.store(self.polls.load(Ordering::Relaxed).wrapping_add(1), Ordering::Relaxed);
        state.touch(core);
        if self.tick_due.load(Ordering::Relaxed) {
            state.tick(core, self);
        }
        state.progress(core)
    }
}

impl Links {
    /// The link to `pe`, if there is one.
    #[inline(always)]
    pub fn existing(&mut self, pe: usize) -> Option<&mut Link> {
        self.all.get_mut(*self.by_pe.get(pe)? as usize)
    }

    /// The index of the link to a port of `pe`, which is made on first use.
    #[inline]
    pub fn index(&mut self, pe: usize, port: u16) -> usize {
        let next = self.all.len();
        let index = match port {
            0 if self.by_pe[pe] == u32::MAX => {
                self.by_pe[pe] = next as u32;
                next
            }
            0 => self.by_pe[pe] as usize,
            _ => *self.guests.entry((pe, port)).or_insert(next),
        };
        if index == next {
            self.all.push(Link::new(pe, port));
        }
        index
    }

    /// Notes that a link may have something to send.
    #[inline]
    pub fn stir(&mut self, index: usize) {
        let link = &mut self.all[index];
        let bits = READY | ACTIVE | if link.has_batch() { OPEN } else { 0 };
        for (bit, list) in
            [(READY, &mut self.ready), (OPEN, &mut self.open), (ACTIVE, &mut self.active)]
        {
            if bits & !link.listed & bit != 0 {
                list.push(index);
            }
        }
        link.listed |= bits;
    }

    /// The link, once it [takes](Link::takes) the record.
    #[inline]
    pub fn with_room(&mut self, index: usize, words: &Words, len: usize) -> &mut Link {
        self.all[index].make_room(words, len, &mut self.buffers);
        &mut self.all[index]
    }

    /// Whether the fabric has refused a packet for now.
    pub fn is_stalled(&self) -> bool {
        !self.ready.is_empty()
    }

    /// Ends the job, and names the peer if the fabric could.
    #[cold]
    pub fn lose(&self, core: &Core, endpoint: Option<Endpoint>, cause: &str) {
        let named = endpoint.and_then(|endpoint| self.peers.get(endpoint.0 as usize));
        let peer = match named {
            Some((pe, Some(machine))) => format!("PE {pe} on {machine}"),
            Some((pe, None)) => format!("PE {pe}"),
            None => {
                let owing = self.all.iter().filter(|link| link.is_owed()).take(8);
                let pes: Vec<_> = owing.map(|link| link.pe.to_string()).collect();
                format!("a peer (answers are due from PEs [{}])", pes.join(", "))
            }
        };
        core.fail(error!(Network, "lost contact with {peer}: {cause}"), true);
    }
}

impl State {
    /// Notes that the program is using the port, and has the progress thread tick for it.
    #[inline]
    pub fn touch(&mut self, core: &Core) {
        self.used = true;
        if self.unwatched {
            self.unwatched = false;
            core.alarm.ring();
        }
    }

    /// The index of the link on which the program makes requests to `pe`.
    #[inline]
    pub fn link_to(&mut self, core: &Core, port: &Port, pe: usize) -> usize {
        let new = self.links.existing(pe).is_none_or(|link| link.waits.is_none());
        let index = self.links.index(pe, 0);
        if new {
            self.links.all[index].waits = Some(u64::MAX);
            if core.host.maps(pe) {
                (self.maps_peers, self.links.all[index].mapped) = (true, true);
                port.unordered.store(true, Ordering::Relaxed);
            }
            if self.links.number != 0 {
                self.links.tell(core, index, INTRODUCTION, 0, &self.worker.address());
            }
        }
        index
    }

    /// Decides whether the next operation on a link goes at once.
    pub fn goes_at_once(&mut self, index: usize) -> bool {
        let link = &mut self.links.all[index];
        if link.has_batch() {
            return false;
        }
        if link.waits != Some(self.waits) && self.eager_left > 0 {
            link.waits = Some(self.waits);
            self.eager_left -= 1;
            self.last_send = Instant::now();
            return true;
        }
        mem::replace(&mut self.last_send, Instant::now()).elapsed() > PAUSE
    }

    /// Notes that a stream has filled a batch.
    pub fn note_stream(&mut self) {
        self.last_send = Instant::now();
    }

    /// Has every open batch sent, because somebody is waiting.
    #[inline]
    pub fn hurry(&mut self) {
        self.waits += 1;
        self.eager_left = EAGER_PEERS;
        while let Some(index) = self.links.open.pop() {
            let link = &mut self.links.all[index];
            link.hurry = link.has_batch();
            if link.listed & READY == 0 {
                self.links.ready.push(index);
            }
            link.listed = link.listed & !OPEN | READY;
        }
    }

    pub fn connect(
        &mut self,
        core: &Core,
        index: usize,
        machine: Option<String>,
        address: &[u8],
    ) -> Result<Endpoint> {
        let link = &mut self.links.all[index];
        let pe = link.pe;
        let connected = self.worker.connect(address);
        let endpoint =
            connected.map_err(|cause| error!(Network, "cannot connect to PE {pe}: {cause}"))?;
        tracing::debug!(
            "port {} of PE {} connects to PE {pe}",
            self.links.number,
            core.config.rank
        );
        link.endpoint = Some(endpoint);
        self.links.peers.push((pe, machine));
        Ok(endpoint)
    }

    /// Sends what can be sent.
    pub fn transmit(&mut self, core: &Core) {
        let (key, pe, port) = (core.config.key, core.config.rank as u32, self.links.number);
        let header = Header { key, pe, port, flags: 0, sequence: 0, acknowledged: 0 };
        let mut ready = mem::take(&mut self.links.ready);
        ready.retain(|&index| {
            let link = &self.links.all[index];
            let endpoint = match link.endpoint {
                _ if self.closed => None,
                None if link.port == 0 => (core.host.locate(link.pe))
                    .and_then(|(machine, address)| {
                        self.connect(core, index, Some(machine), &address)
                    })
                    .map_err(|error| core.fail(error, true))
                    .ok(),
                known => known,
            };
            let Links { all, buffers, .. } = &mut self.links;
            let sent = endpoint.map(|to| {
                all[index].transmit(&mut *self.worker, to, header, &core.config.limits, buffers)
            });
            match sent {
                Some(Err(fabric::Error::Busy)) => return true,
                Some(Err(fabric::Error::Failed(cause))) => self.links.lose(core, endpoint, &cause),
                Some(Ok(())) | None => {}
            }
            self.links.all[index].listed &= !READY;
            false
        });
        self.links.ready = ready;
    }

    /// Sends, receives and answers. Returns whether anything came or completed.
    pub fn progress(&mut self, core: &Core) -> bool {
        if self.links.is_stalled() {
            self.transmit(core);
        }
        let worked = self.worker.progress(&mut Receiver { core, links: &mut self.links });
        self.idle_polls = if worked { 0 } else { self.idle_polls.saturating_add(1) };
        if !self.links.chores.is_empty() {
            self.do_chores(core);
        }
        if self.links.is_stalled() {
            self.transmit(core);
        }
        worked
    }

    /// Sets the doorbell of a mailbox that has been idle for a while, so that waits can go back to plain spinning.
    #[inline]
    pub fn doze_off(&mut self, core: &Core, port: &Port) {
        if self.idle_polls >= IDLE_POLLS && core.alarm.doorbell().is_some() {
            self.idle_polls = 0;
            self.prune(port);
            self.worker.arm();
        }
    }

    /// Drops the links that have nothing outstanding from the active list.
    pub fn prune(&mut self, port: &Port) {
        let Links { all, active, .. } = &mut self.links;
        active.retain(|&index| {
            let link = &mut all[index];
            let keep = link.is_owed() || link.owes();
            if !keep {
                link.listed &= !ACTIVE;
            }
            keep
        });
        port.busy.store(!active.is_empty(), Ordering::Release); // [idle port]
    }

    /// Sends everything that was held back in the hope of company, and notices peers that no longer answer.
    pub fn tick(&mut self, core: &Core, port: &Port) {
        // A long gap means that this process was stopped, and probably its peers with it.
        let elapsed = mem::replace(&mut self.ticked, Instant::now()).elapsed().min(2 * WATCH);
        port.tick_due.store(false, Ordering::Relaxed);
        self.hurry();
        for position in 0..self.links.active.len() {
            let index = self.links.active[position];
            self.flush(core, index);
            let link = &mut self.links.all[index];
            link.report();
            link.silence = if link.is_owed() { link.silence + elapsed } else { Duration::ZERO };
            if let Some(limit) = core.config.timeout.filter(|&limit| link.silence > limit) {
                let (endpoint, seconds) = (link.endpoint, limit.as_secs_f64());
                let cause = format!(
                    "it has not answered for {seconds} s (FARSIDE_TIMEOUT sets this limit)"
                );
                self.links.lose(core, endpoint, &cause);
            }
            if self.links.all[index].owes() {
                self.links.stir(index);
            }
        }
        self.prune(port);
    }
}
