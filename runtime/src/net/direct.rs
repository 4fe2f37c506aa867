//! Operations that the fabric performs itself, and the keys that they need.
//!
//! A PE registers nothing until a peer asks for its keys. It then registers what it has allocated so far, and
//! later only what has been added. The peer goes on by message meanwhile, unless it needs a native atomic.
//!
//! Direct operations keep no order, among themselves or with a link's packets. So a fence completes the direct
//! operations before it, and a direct operation after a fence first waits for its link's earlier packets.

use super::channel::Channel;
use super::core::Core;
use super::messages::{Chore, KEY, KEYS_END, KEYS_WANTED};
use super::port::{Links, State};
use crate::{Atomic, AtomicOp, Completion, Result, Width, ensure, error};
use farside_transports::fabric::{self, Local, MAX_INLINE, Region, Remote, Token, Worker};
use std::collections::VecDeque;
use std::ops::Range;
use std::time::Duration;

/// The most operations that a port lets the fabric hold before it starts another direct one.
const MAX_TICKETS: usize = 1024;

/// What to do when the fabric has finished with an operation.
#[derive(Default)]
pub(super) struct Ticket {
    pub link: usize,
    pub old: Option<(*mut u8, Width)>,
    pub region: Option<Region>,
}

/// The operations that hold a buffer of the program's, or that a quiet must wait for. Tokens count up.
#[derive(Default)]
pub(super) struct Tickets {
    /// From the oldest that is not done.
    open: VecDeque<Option<Ticket>>,
    first: Token,
    /// The token after the last direct operation's.
    direct: Token,
    /// How many links have direct puts that no flush covers.
    unflushed: usize,
}

impl Tickets {
    pub fn next(&self) -> Token {
        self.first + self.open.len() as Token
    }

    /// Whether a direct operation may be incomplete.
    pub fn has_direct(&self) -> bool {
        self.unflushed > 0 || !self.reached(self.direct)
    }

    /// Whether all tokens below `end` are done.
    pub fn reached(&self, end: Token) -> bool {
        self.first >= end
    }
}

impl Links {
    pub fn add_ticket(&mut self, ticket: Ticket) -> Token {
        self.all[ticket.link].tickets += 1;
        self.tickets.open.push_back(Some(ticket));
        self.tickets.next() - 1
    }

    pub fn finish_ticket(&mut self, token: Token, fetched: u64) {
        let Tickets { open, first, .. } = &mut self.tickets;
        let ticket = open[(token - *first) as usize].take().expect("a token is done once");
        while open.front().is_some_and(Option::is_none) {
            open.pop_front();
            *first += 1;
        }
        let link = &mut self.all[ticket.link];
        (link.tickets, link.silence) = (link.tickets - 1, Duration::ZERO);
        if let Some((old, width)) = ticket.old {
            // SAFETY: the atomic's caller keeps `old` valid until it is complete.
            unsafe { width.store(old, fetched) };
        }
        self.chores.extend(ticket.region.map(Chore::Deregister));
    }

    fn set_unflushed(&mut self, index: usize, unflushed: bool) {
        let before = std::mem::replace(&mut self.all[index].unflushed, unflushed);
        self.tickets.unflushed =
            self.tickets.unflushed + usize::from(unflushed) - usize::from(before);
    }

    /// The first piece of `len` bytes at `offset` of a peer that one key covers.
    fn piece(&self, index: usize, offset: usize, len: usize) -> Option<(Remote, usize)> {
        let link = &self.all[index];
        let (range, region) = link.keys.iter().rfind(|(range, _)| range.contains(&offset))?;
        let remote =
            Remote { endpoint: link.endpoint?, region: *region, offset: offset - range.start };
        Some((remote, len.min(range.end - offset)))
    }

    /// Whether keys cover the whole range. If not, it asks for more.
    fn has_keys(&mut self, core: &Core, index: usize, offset: usize, len: usize) -> bool {
        let mut covered = 0;
        while let Some((_, piece)) = self.piece(index, offset + covered, len - covered) {
            covered += piece;
            if covered == len {
                return true;
            }
        }
        let link = &mut self.all[index];
        if link.key_requests == link.key_answers && !link.keys_refused {
            link.key_requests += 1;
            let known = link.keys.len() as u128;
            self.tell(core, index, KEYS_WANTED, known, &[]);
        }
        false
    }
}

impl State {
    /// Registers what has been allocated since the last time.
    pub fn expose(&mut self, core: &Core) -> Result {
        for (range, address) in core.host.exposed() {
            let known = self
                .exposed
                .iter()
                .map(|(known, _)| known)
                .filter(|known| range.contains(&known.start));
            let new = known.map(|known| known.end).max().unwrap_or(range.start)..range.end;
            if !new.is_empty() {
                // SAFETY: symmetric memory is writable, and stays mapped for as long as the engine lives.
                let registered = unsafe {
                    self.worker.register(address.add(new.start - range.start), new.len(), true)
                };
                let (_, key) = registered.map_err(|cause| {
                    let len = crate::settings::Bytes(new.len());
                    error!(
                        Network,
                        "cannot register {len} of symmetric memory (see ulimit -l): {cause}"
                    )
                })?;
                tracing::debug!("registered offsets {:#x} to {:#x}", new.start, new.end);
                self.exposed.push((new, key));
            }
        }
        Ok(())
    }

    /// Answers a peer that has the first `known` keys.
    pub fn send_keys(&mut self, core: &Core, index: usize, known: usize) {
        let exposed = self.expose(core);
        for (range, key) in self.exposed.iter().skip(known) {
            self.links.tell(core, index, KEY, range.start as u128 | (range.end as u128) << 64, key);
        }
        self.links.tell(core, index, KEYS_END, exposed.is_err().into(), &[]);
        match exposed {
            Err(error) if core.config.nic_atomics => core.fail(error, false),
            Err(error) => {
                tracing::warn!("{error}; PE {} will use messages instead", self.links.all[index].pe)
            }
            Ok(()) => {}
        }
    }

    pub fn import_key(&mut self, index: usize, range: Range<usize>, key: &[u8]) -> Result {
        let link = &mut self.links.all[index];
        let endpoint =
            link.endpoint.ok_or_else(|| error!(Network, "PE {} sent a key unasked", link.pe))?;
        link.keys.push((range, self.worker.import(endpoint, key)?));
        Ok(())
    }

    /// Starts an operation, with a ticket if it takes a token. Returns false if the fabric is busy.
    fn start(
        &mut self,
        core: &Core,
        index: usize,
        ticket: Option<Ticket>,
        operation: impl FnOnce(&mut dyn Worker, Token) -> fabric::Result<()>,
    ) -> bool {
        match operation(&mut *self.worker, self.links.tickets.next()) {
            Ok(()) => {
                if let Some(ticket) = ticket {
                    self.links.tickets.direct =
                        self.links.add_ticket(Ticket { link: index, ..ticket }) + 1;
                }
                self.links.stir(index);
                return true;
            }
            Err(fabric::Error::Busy) => {}
            Err(fabric::Error::Failed(cause)) => {
                self.links.lose(core, self.links.all[index].endpoint, &cause)
            }
        }
        false
    }

    /// Starts a flush of the link's direct puts, if there are any. Returns false if the fabric is busy.
    pub fn flush(&mut self, core: &Core, index: usize) -> bool {
        let link = &self.links.all[index];
        let Some(to) = link.endpoint.filter(|_| link.unflushed) else { return true };
        let started = self
            .start(core, index, Some(Ticket::default()), |worker, token| worker.flush(to, token));
        self.links.set_unflushed(index, !started);
        started
    }

    /// Flushes all links. Once that has started, returns the token that marks the end of all direct operations.
    pub fn flush_all(&mut self, core: &Core) -> Option<Token> {
        let all = (0..self.links.active.len())
            .all(|position| self.flush(core, self.links.active[position]));
        all.then_some(self.links.tickets.direct)
    }

    /// Starts a short put or get directly, if that takes no waiting.
    ///
    /// # Safety
    /// As for [`Channel::transfer`].
    pub unsafe fn try_short(
        &mut self,
        core: &Core,
        index: usize,
        offset: usize,
        local: Local,
        put: bool,
        when: Completion,
    ) -> bool {
        let Some(rma) =
            core.rma.filter(|rma| local.len >= rma.faster_from && local.len <= rma.max_transfer)
        else {
            return false;
        };
        let copied = put && local.len <= MAX_INLINE;
        // Registering a short buffer, or waiting until it is free again, costs more than copying it into a packet.
        let worthwhile =
            copied || !rma.registers_local && (!put || when == Completion::Nonblocking);
        let link = &self.links.all[index];
        if !worthwhile
            || link.acknowledged < link.needed
            || !self.links.has_keys(core, index, offset, local.len)
        {
            return false;
        }
        let Some((remote, _)) =
            self.links.piece(index, offset, local.len).filter(|piece| piece.1 == local.len)
        else {
            return false;
        };
        // SAFETY: one key covers the target, and the caller answers for the buffer.
        let started =
            self.start(core, index, (!copied).then(Ticket::default), |worker, token| unsafe {
                match put {
                    _ if copied => {
                        worker.put_copy(std::slice::from_raw_parts(local.start, local.len), remote)
                    }
                    true => worker.put(local, remote, token),
                    false => worker.get(local, remote, token),
                }
            });
        if started && put {
            self.links.set_unflushed(index, true);
        }
        started
    }
}

impl Channel {
    /// Waits until no packet to `pe` from before a fence is incomplete, and returns the link's index.
    fn pass_fence(&self, pe: usize) -> Result<usize> {
        let (index, fences, unsettled) = self.with_link(pe, |state, index| {
            let link = &state.links.all[index];
            (index, state.fences, link.fences != state.fences && link.acknowledged < link.needed)
        })?;
        if unsettled {
            self.reach(self.mark(pe)?)?;
        }
        self.port.lock().links.all[index].fences = fences;
        Ok(index)
    }

    /// Starts a long put or get directly, and returns false if it must go by message instead.
    ///
    /// # Safety
    /// `local` is valid until the tickets so far are done.
    pub(super) unsafe fn transfer(
        &self,
        pe: usize,
        offset: usize,
        local: Local,
        put: bool,
    ) -> Result<bool> {
        let core = &*self.core;
        let Some(rma) = core.rma.filter(|rma| local.len >= rma.faster_from) else {
            return Ok(false);
        };
        if !self
            .with_link(pe, |state, index| state.links.has_keys(core, index, offset, local.len))?
        {
            return Ok(false);
        }
        let index = self.pass_fence(pe)?;
        let mut at = 0;
        while at < local.len {
            let (remote, piece) = {
                let mut state = self.port.lock();
                let rest = rma.max_transfer.min(local.len - at);
                let (remote, len) =
                    state.links.piece(index, offset + at, rest).expect("keys are never lost");
                let start = local.start.wrapping_add(at);
                // SAFETY: the ticket releases the region, and the caller keeps the buffer until then.
                let register = || unsafe { state.worker.register(start, len, false) };
                match rma.registers_local.then(register) {
                    // Messages need no registration. Moving some of the bytes twice does no harm.
                    Some(Err(_)) => {
                        drop(state);
                        return self.complete_direct().map(|()| false);
                    }
                    region => (
                        remote,
                        Local { start, len, region: region.and_then(|made| Some(made.ok()?.0)) },
                    ),
                }
            };
            self.start_when_free(|state| {
                let ticket = Ticket { region: piece.region, ..Ticket::default() };
                // SAFETY: a key covers the piece, and the caller answers for the buffer.
                let started = state.start(core, index, Some(ticket), |worker, token| unsafe {
                    if put {
                        worker.put(piece, remote, token)
                    } else {
                        worker.get(piece, remote, token)
                    }
                });
                if started && put {
                    state.links.set_unflushed(index, true);
                }
                started
            })?;
            at += piece.len;
        }
        Ok(true)
    }

    fn start_when_free(&self, mut start: impl FnMut(&mut State) -> bool) -> Result {
        self.until(|state| {
            let started = state.links.tickets.open.len() < MAX_TICKETS && start(state);
            started.then(|| self.mark_busy(state))
        })
    }

    /// Starts an atomic on the fabric.
    ///
    /// # Safety
    /// `old` is valid until the tickets so far are done.
    pub(super) unsafe fn native_atomic(
        &self,
        pe: usize,
        offset: usize,
        atomic: Atomic,
        old: Option<*mut u8>,
    ) -> Result {
        use fabric::AtomicOp as Native;
        let (core, width) = (&*self.core, atomic.width as usize);
        let (op, operand) = match atomic.op {
            AtomicOp::Fetch => (Native::Add, 0),
            AtomicOp::Set | AtomicOp::Swap => (Native::Swap, atomic.operand),
            AtomicOp::CompareSwap => (Native::CompareSwap, atomic.operand),
            AtomicOp::Add => (Native::Add, atomic.operand),
            AtomicOp::And => (Native::And, atomic.operand),
            AtomicOp::Or => (Native::Or, atomic.operand),
            AtomicOp::Xor => (Native::Xor, atomic.operand),
        };
        let native = fabric::Atomic { op, width, operand, compare: atomic.expected };
        let index = self.pass_fence(pe)?;
        let mut answers = None;
        let word = self.until(|state| {
            // The first answer may be to a question from before the word was allocated.
            let now = state.links.all[index].key_answers;
            let hopeless =
                now >= *answers.get_or_insert(now) + 2 || state.links.all[index].keys_refused;
            let known = state.links.has_keys(core, index, offset, width);
            self.mark_busy(state);
            (known || hopeless)
                .then(|| state.links.piece(index, offset, width).filter(|piece| piece.1 == width))
        })?;
        ensure!(
            word.is_some(),
            Network,
            "PE {pe} has not registered offset {offset:#x} for atomics"
        );
        self.start_when_free(|state| {
            let ticket = Ticket { old: old.map(|old| (old, atomic.width)), ..Ticket::default() };
            // SAFETY: a key covers the word.
            state.start(core, index, Some(ticket), |worker, token| unsafe {
                worker.atomic(native, word.unwrap().0, token)
            })
        })
    }

    /// Waits until all direct operations so far have taken effect.
    pub(super) fn complete_direct(&self) -> Result {
        let mut end = None;
        self.until(|state| {
            end = end.or_else(|| state.flush_all(&self.core));
            end.filter(|&end| state.links.tickets.reached(end)).map(drop)
        })
    }
}
