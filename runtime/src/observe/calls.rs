//! Counts and times the program's calls, and the data that they move.
//!
//! Only a thread's outermost call is the program's. What that calls in turn is part of it.

use super::trace::{self, Record};
use super::{Counter, counting, lock, now};
use std::cell::Cell;
use std::collections::BTreeMap;
use std::marker::PhantomData;
use std::panic::Location;
use std::sync::Mutex;
use std::sync::atomic::{AtomicPtr, AtomicU64, Ordering};

/// Starts a [`Call`] of the routine with this name. It ends when the value is dropped.
///
/// A C entry point that waits is named by its symbol, `farside_` and the name. Rust's routines have
/// no such symbol, so those that can wait for long use `observed_call!(blocking "name")`.
#[macro_export]
macro_rules! observed_call {
    (blocking $name:expr) => {{
        static SITE: $crate::observe::Site = $crate::observe::Site::new();
        SITE.enter_blocking($name)
    }};
    ($name:expr) => {{
        static SITE: $crate::observe::Site = $crate::observe::Site::new();
        SITE.enter($name)
    }};
}

/// What is known about one routine.
pub(super) struct Tally {
    pub(super) name: &'static str,
    pub(super) calls: AtomicU64,
    pub(super) nanoseconds: AtomicU64,
}

static TALLIES: Mutex<BTreeMap<&'static str, &'static Tally>> = Mutex::new(BTreeMap::new());

impl Tally {
    fn named(name: &'static str) -> &'static Self {
        let new = || &*Box::leak(Box::new(Self { name, calls: 0.into(), nanoseconds: 0.into() }));
        lock(&TALLIES).entry(name).or_insert_with(new)
    }

    /// Those of all routines that have been called.
    pub(super) fn all() -> Vec<&'static Self> {
        lock(&TALLIES).values().copied().collect()
    }
}

/// How often this PE has called a routine while counting was on.
pub fn calls(routine: &str) -> u64 {
    lock(&TALLIES).get(routine).map_or(0, |tally| tally.calls.load(Ordering::Relaxed))
}

/// A call of the Rust interface, and the line that made it.
type Named = Option<(&'static str, &'static Location<'static>)>;

// None has a destructor, so they also work in exit handlers.
thread_local! {
    static CURRENT: Cell<Option<(&'static Tally, Record)>> = const { Cell::new(None) };
    static NAMED: Cell<Named> = const { Cell::new(None) };
}

/// Where [`observed_call!`] keeps its routine's tally. It starts as zeros, and so costs no memory.
#[derive(Default)]
pub struct Site(AtomicPtr<Tally>);

/// A call in progress on this thread.
#[must_use = "the call ends when this is dropped"]
pub struct Call {
    counted: bool,
    thread: PhantomData<*const ()>,
}

/// A [`Call`] whose waits show its name and its caller's line.
#[must_use = "the call ends when this is dropped"]
pub struct BlockingCall {
    outer: Named,
    _call: Call,
}

impl Site {
    /// A site that has not been entered.
    pub const fn new() -> Self {
        Self(AtomicPtr::new(std::ptr::null_mut()))
    }

    /// See [`observed_call!`].
    #[inline(always)]
    pub fn enter(&self, name: &'static str) -> Call {
        Call { counted: counting() && self.begin(name), thread: PhantomData }
    }

    /// See [`observed_call!`].
    #[inline(always)]
    #[track_caller]
    pub fn enter_blocking(&self, name: &'static str) -> BlockingCall {
        let outer = NAMED.get();
        NAMED.set(outer.or(Some((name, Location::caller()))));
        BlockingCall { outer, _call: self.enter(name) }
    }

    #[cold]
    #[inline(never)]
    fn begin(&self, name: &'static str) -> bool {
        if in_call() {
            return false;
        }
        // SAFETY: the pointer is null, or a tally, and those are never freed.
        let known = unsafe { self.0.load(Ordering::Acquire).as_ref() }; // [tally]
        let tally = known.unwrap_or_else(|| {
            let tally = Tally::named(name);
            self.0.store(std::ptr::from_ref(tally).cast_mut(), Ordering::Release); // [tally]
            tally
        });
        tally.calls.fetch_add(1, Ordering::Relaxed);
        Counter::Calls.record(1);
        CURRENT.set(Some((tally, Record::call(name, now()))));
        true
    }
}

impl Drop for Call {
    #[inline(always)]
    fn drop(&mut self) {
        if self.counted {
            end_call();
        }
    }
}

impl Drop for BlockingCall {
    #[inline(always)]
    fn drop(&mut self) {
        NAMED.set(self.outer);
    }
}

/// Ends this thread's call, if it is in one. Finalize does so early, to be part of the results.
#[cold]
#[inline(never)]
pub(super) fn end_call() {
    let Some((tally, mut record)) = CURRENT.take() else { return };
    record.nanoseconds = now() - record.start;
    tally.nanoseconds.fetch_add(record.nanoseconds, Ordering::Relaxed);
    Counter::CallTime.record(record.nanoseconds);
    trace::record(&record);
}

/// Whether this thread is in a call that is counted.
pub(super) fn in_call() -> bool {
    CURRENT.get().is_some()
}

/// The call of the Rust interface that this thread is in.
pub(super) fn named_call() -> Named {
    NAMED.get()
}

/// Counts time that this thread's call has waited.
pub(super) fn waited(nanoseconds: u64) {
    let Some((tally, record)) = CURRENT.get() else { return };
    Counter::WaitTime.record(nanoseconds);
    CURRENT.set(Some((tally, Record { waited: record.waited + nanoseconds, ..record })));
}

/// What a transfer does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Flow {
    /// It writes to the other PE.
    Put,
    /// It reads from the other PE.
    Get,
    /// It is an atomic, an accumulate or a signal update at the other PE.
    Atomic,
    /// It is a message to the other PE.
    Send,
    /// It is a message from the other PE.
    Receive,
}

impl Flow {
    /// Its name in a trace, and the counters of its transfers and of their bytes.
    pub(super) fn row(self) -> (&'static str, Counter, Counter) {
        match self {
            Self::Put => ("put", Counter::Puts, Counter::BytesPut),
            Self::Get => ("get", Counter::Gets, Counter::BytesGot),
            Self::Atomic => ("atomic", Counter::Atomics, Counter::BytesAtomic),
            Self::Send => ("send", Counter::Sends, Counter::BytesSent),
            Self::Receive => ("receive", Counter::Receives, Counter::BytesReceived),
        }
    }
}

/// Counts one transfer that the program asked for. `pe` is in the job's numbering.
#[inline(always)]
pub fn transfer(flow: Flow, pe: usize, bytes: usize) {
    #[cold]
    #[inline(never)]
    fn counted(flow: Flow, pe: usize, bytes: u64) {
        let (_, transfers, volume) = flow.row();
        transfers.record(1);
        volume.record(bytes);
        let moved = |record| Record { route: Some((flow, pe)), transfers: 1, bytes, ..record };
        match CURRENT.get() {
            Some((tally, call)) if call.route.is_none() => CURRENT.set(Some((tally, moved(call)))),
            call => {
                let name = call.map_or("progress", |(tally, _)| tally.name);
                trace::record(&moved(Record { calls: 0, ..Record::call(name, now()) }));
            }
        }
    }
    if counting() {
        counted(flow, pe, bytes as u64);
    }
}

/// Notes what a collective gives this PE: pairs of a PE in the job's numbering, and its bytes.
#[inline(always)]
pub fn collective<I: IntoIterator<Item = (usize, usize)>>(shares: impl FnOnce() -> I) {
    if counting() {
        trace::collective(shares);
    }
}
