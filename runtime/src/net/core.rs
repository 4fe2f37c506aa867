//! What all of an engine's ports and threads share, and what it needs from the job around it.

use super::messages::{Handler, KINDS};
use super::port::Port;
use super::tagged::Inbox;
use super::thread::Alarm;
use super::wire::{HEADER, MAX_PACKET};
use crate::{Error, Result, error};
use farside_transports::fabric::{self, Fabric, MAX_INLINE, Rma};
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

/// The job, as an engine sees it. Tests supply their own.
pub(super) trait Host: Send + Sync {
    /// The address of `len` bytes at `offset` of this PE's segment, if peers may access them.
    fn resolve(&self, offset: usize, len: usize) -> Option<*mut u8>;

    /// Offsets that `resolve` admits, at consecutive addresses, and the address of the first. Most requests go here.
    fn heap(&self) -> (Range<usize>, *mut u8);

    /// The ranges to register for direct operations, with their addresses. They only ever grow at their ends.
    fn exposed(&self) -> Vec<(Range<usize>, *mut u8)>;

    /// The name of the machine that `pe` is on, and the address of its first port.
    fn locate(&self, pe: usize) -> Result<(String, Vec<u8>)>;

    /// Whether this PE also reaches memory of `pe` by plain stores.
    fn maps(&self, pe: usize) -> bool;

    /// The engine cannot go on. `peer_lost` says that another process may have ended first.
    fn fail(&self, error: &Error, peer_lost: bool);
}

/// An engine's settings. All but the last three are the same on every PE.
#[derive(Clone, Copy)]
pub(super) struct Config {
    pub size: usize,
    pub key: u64,
    pub limits: Limits,
    pub nic_atomics: bool,
    pub rank: usize,
    /// How many ports there may be, and whether threads outnumber cores.
    pub ports: usize,
    pub crowded: bool,
    pub timeout: Option<Duration>,
}

/// The sizes of buffers, in bytes.
#[derive(Clone, Copy, Debug)]
pub(super) struct Limits {
    /// What one link may have unacknowledged.
    pub window: usize,
    /// The longest packet.
    pub packet: usize,
    /// The most data in one record: a multiple of 64.
    pub piece: usize,
    /// From this length on, data is sent from where it lies instead of being copied into a batch.
    pub long: usize,
}

impl Limits {
    /// The windows of all links to one port come to about this much, up to some thousands of PEs.
    const ALL_WINDOWS: usize = 128 << 20;

    pub fn for_job(size: usize, max_message: usize) -> Self {
        Self::new((Self::ALL_WINDOWS / size).clamp(32 << 10, 4 << 20), max_message)
    }

    pub fn new(window: usize, max_message: usize) -> Self {
        let packet = max_message.min(window / 4).min(MAX_PACKET);
        let piece = (packet - MAX_INLINE.max(HEADER)) / 64 * 64;
        Self { window, packet, piece, long: (piece / 2).min(16 << 10) }
    }
}

/// Something for another layer to do whenever the engine has made progress. It returns whether it did anything.
pub type Hook = Box<dyn FnMut() -> bool + Send>;

pub(super) struct Core {
    // Dropped before the fabric. The first is the one to which all requests come.
    pub ports: Box<[OnceLock<Arc<Port>>]>,
    pub fabric: Box<dyn Fabric>,
    pub rma: Option<Rma>,
    pub config: Config,
    pub host: Box<dyn Host>,
    pub alarm: Alarm,
    pub inbox: Inbox,
    pub handlers: [OnceLock<Handler>; KINDS],
    pub hooks: Mutex<Vec<Hook>>,
    pub has_hooks: AtomicBool,
    /// The progress thread has done something that no poll has reported yet.
    pub news: AtomicBool,
    /// All operations are complete, so a peer's going away is no longer a failure.
    pub closing: AtomicBool,
    /// Why every call now fails.
    pub failure: OnceLock<Error>,
}

impl Core {
    pub fn home(&self) -> &Arc<Port> {
        self.ports[0].get().expect("the first port is made with the engine")
    }

    pub fn open_ports(&self) -> impl Iterator<Item = &Port> {
        self.ports.iter().map_while(|port| port.get().map(Arc::as_ref))
    }

    #[inline]
    pub fn check(&self) -> Result {
        self.failure.get().map_or(Ok(()), |failure| Err(failure.clone()))
    }

    #[cold]
    pub fn fail(&self, error: Error, peer_lost: bool) {
        if self.failure.get().is_none() && !(peer_lost && self.closing.load(Ordering::Relaxed)) {
            self.host.fail(&error, peer_lost);
            _ = self.failure.set(error);
        }
    }

    /// Runs the hooks, unless they are running already, here or on another thread.
    #[inline]
    pub fn run_hooks(&self) -> bool {
        let hooks = self.has_hooks.load(Ordering::Relaxed).then(|| self.hooks.try_lock().ok());
        hooks
            .flatten()
            .is_some_and(|mut hooks| hooks.iter_mut().fold(false, |any, hook| hook() | any))
    }
}

impl From<fabric::Error> for Error {
    fn from(error: fabric::Error) -> Self {
        error!(Network, "{error}")
    }
}
