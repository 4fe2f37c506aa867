//! The table of counters. They belong to the process, and only ever rise.

use super::{COUNTING, counting, lock, now, switch};
use std::ffi::CStr;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// What a counter's value is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    /// A number of events.
    Events,
    /// A sum of bytes.
    Bytes,
    /// A sum of nanoseconds.
    Nanoseconds,
    /// The highest level so far.
    Peak,
}

macro_rules! counters {
    ($($counter:ident $name:literal $unit:ident $meaning:literal)*) => {
        /// One of this PE's counters.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum Counter {
            $(#[doc = $meaning] $counter,)*
        }

        impl Counter {
            /// All counters.
            pub const ALL: &[Self] = &[$(Self::$counter),*];
            const ROWS: &[(&CStr, Unit, &str)] = &[$(($name, Unit::$unit, $meaning)),*];
        }
    };
}

counters! {
    Calls c"calls" Events "Calls of all routines."
    CallTime c"call_ns" Nanoseconds "Time in all routines."
    WaitTime c"wait_ns" Nanoseconds "The part of that time spent waiting for other PEs or the network."
    Puts c"puts" Events "The program's puts."
    BytesPut c"bytes_put" Bytes "Bytes in the program's puts."
    Gets c"gets" Events "The program's gets."
    BytesGot c"bytes_got" Bytes "Bytes in the program's gets."
    Atomics c"atomics" Events "The program's atomics, accumulates and signal updates."
    BytesAtomic c"bytes_atomic" Bytes "Bytes that those work on."
    Sends c"sends" Events "Messages that the program has sent."
    BytesSent c"bytes_sent" Bytes "Bytes in those messages."
    Receives c"receives" Events "Messages that the program has received."
    BytesReceived c"bytes_received" Bytes "Bytes in those messages."
    Locks c"locks" Events "Locks taken, of OpenSHMEM and of windows."
    Flushes c"flushes" Events "Quiets and window flushes that the program has called."
    InternalAtomics c"internal_atomics" Events "The library's own atomics on lock words."
    InternalBytesSent c"internal_bytes_sent" Bytes "Bytes that the library has sent as messages for collectives."
    InternalBytesReceived c"internal_bytes_received" Bytes "Bytes that it has received so."
    Unexpected c"unexpected_messages" Events "Messages that came before their receive."
    UnexpectedPeak c"unexpected_queue_peak" Peak "The most of those that have waited at once."
    PostedPeak c"posted_queue_peak" Peak "The most receives that have waited for a message at once."
    MatchTime c"match_ns" Nanoseconds "Time spent matching messages with receives."
    OutOfSequence c"out_of_sequence_messages" Events "Network packets that came before their turn."
    OutOfSequencePeak c"out_of_sequence_queue_peak" Peak "The most of those that have waited at once, from one PE."
    Batches c"batches" Events "Batches of small operations and messages sent to other nodes."
    BatchBytes c"batch_bytes" Bytes "Bytes in those batches, with their headers."
    BatchPeak c"batch_bytes_peak" Peak "Bytes in the largest batch."
}

static VALUES: [AtomicU64; Counter::ALL.len()] = [const { AtomicU64::new(0) }; _];

impl Counter {
    /// Its name in tables, `shmemx.h` and MPI_T.
    pub fn name(self) -> &'static str {
        self.c_name().to_str().expect("names are ASCII")
    }

    /// The same for C.
    pub fn c_name(self) -> &'static CStr {
        Self::ROWS[self as usize].0
    }

    /// What its value is.
    pub fn unit(self) -> Unit {
        Self::ROWS[self as usize].1
    }

    /// What it counts.
    pub fn meaning(self) -> &'static str {
        Self::ROWS[self as usize].2
    }

    /// The counter with this name.
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|counter| counter.name() == name)
    }

    /// What this PE has counted while counting was on.
    pub fn read(self) -> u64 {
        VALUES[self as usize].load(Relaxed)
    }

    #[cold]
    #[inline(never)]
    pub(super) fn record(self, amount: u64) {
        let value = &VALUES[self as usize];
        match self.unit() {
            Unit::Peak => value.fetch_max(amount, Relaxed),
            _ => value.fetch_add(amount, Relaxed),
        };
    }
}

/// Keeps this PE counting for as long as it lives.
#[derive(Debug)]
#[must_use = "counting stops when this is dropped"]
pub struct Counting(());

static USERS: Mutex<usize> = Mutex::new(0);

impl Counting {
    /// Starts counting, unless that is on already.
    pub fn start() -> Self {
        let mut users = lock(&USERS);
        *users += 1;
        switch(COUNTING, true);
        Self(())
    }
}

impl Drop for Counting {
    fn drop(&mut self) {
        let mut users = lock(&USERS);
        *users -= 1;
        switch(COUNTING, *users > 0);
    }
}

/// Adds to a counter.
#[inline(always)]
pub fn count(counter: Counter, amount: usize) {
    if counting() {
        counter.record(amount as u64);
    }
}

/// Raises a [`Unit::Peak`] counter to `level`, which is called only while counting.
#[inline(always)]
pub fn peak(counter: Counter, level: impl FnOnce() -> usize) {
    if counting() {
        counter.record(level() as u64);
    }
}

/// Adds the time that `work` takes to a counter.
#[inline(always)]
pub fn timed<T>(counter: Counter, work: impl FnOnce() -> T) -> T {
    let start = counting().then(now);
    let value = work();
    if let Some(start) = start {
        counter.record(now() - start);
    }
    value
}
