//! What a worker remembers of a peer: which flushes wait for which puts, and whether it still answers.
//!
//! libfabric has no flush. Instead, every put completes on delivery, in any order. Flushes cut the puts to a peer
//! into numbered *spans*, and a flush is due once its own span and all earlier ones have drained. Later puts never
//! hold it up.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::memory::Key;
use crate::fabric::Token;

/// A connection that has worked, is idle, and takes nothing for this long and this many tries, is lost.
const PATIENCE: (Duration, u32) = (Duration::from_secs(2), 20);

#[derive(Default)]
struct Span {
    undelivered: usize,
    has_puts: bool,
}

/// A flush whose puts have all completed.
pub struct Due {
    pub token: Token,
    /// There were puts since the flush before it, or that one may not be done yet.
    pub after_puts: bool,
}

#[derive(Default)]
pub struct Peer {
    /// Its `fi_addr_t`.
    pub address: u64,
    /// Its spare word, where the provider completes writes early.
    pub probe: Key,
    /// How many reads of that word are waiting or in flight.
    pub probes: usize,
    /// The number of the first span in `closed`.
    first: u64,
    closed: VecDeque<(Span, Token)>,
    open: Span,
    in_flight: usize,
    has_answered: bool,
    refused: Option<(Instant, u32)>,
}

impl Peer {
    pub fn new(address: u64, probe: Key) -> Self {
        Self { address, probe, ..Self::default() }
    }

    /// The number of the span that a put would join now.
    pub fn span(&self) -> u64 {
        self.first + self.closed.len() as u64
    }

    pub fn put_started(&mut self) {
        self.open.undelivered += 1;
        self.open.has_puts = true;
    }

    pub fn put_delivered(&mut self, span: u64) {
        let closed = self.closed.get_mut((span - self.first) as usize);
        closed.map_or(&mut self.open, |(span, _)| span).undelivered -= 1;
    }

    pub fn flush(&mut self, token: Token) {
        self.closed.push_back((std::mem::take(&mut self.open), token));
    }

    pub fn next_due(&mut self) -> Option<Due> {
        if self.closed.front()?.0.undelivered > 0 {
            return None;
        }
        let (span, token) = self.closed.pop_front()?;
        self.first += 1;
        Some(Due { token, after_puts: span.has_puts || self.probes > 0 })
    }

    pub fn accepted(&mut self) {
        self.in_flight += 1;
        self.refused = None;
    }

    pub fn completed(&mut self) {
        self.in_flight -= 1;
        self.has_answered = true;
    }

    /// Notes `FI_EAGAIN` from a TCP provider, and returns whether the peer is gone. These providers report no
    /// error when an idle connection closes. They try to connect again, for ever.
    #[cold]
    pub fn refused(&mut self) -> bool {
        if !self.has_answered || self.in_flight > 0 {
            return false;
        }
        let (since, tries) = self.refused.get_or_insert_with(|| (Instant::now(), 0));
        *tries += 1;
        let gone = *tries >= PATIENCE.1 && since.elapsed() >= PATIENCE.0;
        if gone {
            self.refused = None;
        }
        gone
    }
}
