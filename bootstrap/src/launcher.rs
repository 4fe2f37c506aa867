//! A PE's connection to its launcher, whichever protocol that speaks.

use crate::environment::{Contact, contact};
use crate::{Error, ending, lock, pmi, pmix};
use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, OnceLock};

/// What each launcher protocol provides. All of it may be called from any thread.
pub trait Protocol: Send + Sync {
    fn rank_and_size(&self) -> (usize, usize);
    fn put(&self, key: &str, value: &[u8]) -> Result<(), Error>;
    fn barrier(&self) -> Result<(), Error>;
    fn get(&self, rank: usize, key: &str) -> Result<Vec<u8>, Error>;
    /// Tells the launcher whether the other PEs depend on this one, if it cares to know.
    fn set_active(&self, _active: bool) {}
    /// Announces an orderly exit.
    fn finalize(&self) {}
    /// Asks for the job to be ended. PMI-1 does that without a connection, in [`pmi::abort`].
    fn abort(&self, _status: i32) {}
}

/// The connection to whatever started this process.
pub struct Launcher {
    protocol: Box<dyn Protocol>,
    active: AtomicBool,
    /// The process that connected. Its forked children share the connection and must not end it.
    process: u32,
}

static LAUNCHER: OnceLock<Result<Launcher, Error>> = OnceLock::new();

impl Launcher {
    /// Connects on the first call. The connection lasts until the process exits.
    /// A process that no launcher started is a job of one PE.
    pub fn connect() -> Result<&'static Self, Error> {
        LAUNCHER.get_or_init(Self::open).as_ref().map_err(Error::clone)
    }

    fn open() -> Result<Self, Error> {
        let protocol: Box<dyn Protocol> = match contact()? {
            Contact::Pmi(contact) => Box::new(pmi::Client::connect(contact)?),
            Contact::Pmix => Box::new(pmix::Client::connect()?),
            Contact::Alone => Box::new(Alone::default()),
        };
        ending::at_exit(disconnect);
        Ok(Self { protocol, active: AtomicBool::new(false), process: std::process::id() })
    }

    /// This PE's number.
    pub fn rank(&self) -> usize {
        self.protocol.rank_and_size().0
    }

    /// The number of PEs in the job.
    pub fn size(&self) -> usize {
        self.protocol.rank_and_size().1
    }

    /// Publishes `value`, of any length, for all PEs to read after the next [`barrier`].
    /// A key is at most 40 characters of `[a-z0-9-]`, and each PE may put it once.
    ///
    /// [`barrier`]: Self::barrier
    pub fn put(&self, key: &str, value: &[u8]) -> Result<(), Error> {
        self.protocol.put(key, value)
    }

    /// Sleeps until every PE has called this, and makes their earlier puts visible.
    pub fn barrier(&self) -> Result<(), Error> {
        self.protocol.barrier()
    }

    /// What PE `rank` put under `key` before a barrier. Works from any thread, also while another
    /// is in [`barrier`](Self::barrier).
    pub fn get(&self, rank: usize, key: &str) -> Result<Vec<u8>, Error> {
        let value = self.protocol.get(rank, key);
        value.map_err(|error| Error(format!("cannot read {key:?} of PE {rank}: {error}")))
    }

    /// Marks the time from init to the end of finalize, in which this PE's exit ends the job.
    pub fn set_active(&self, active: bool) {
        if self.is_ours() {
            self.active.store(active, Relaxed);
            self.protocol.set_active(active);
        }
    }

    fn is_ours(&self) -> bool {
        self.process == std::process::id()
    }
}

/// Asks the launcher to end the job, connecting first if need be.
pub fn request_abort(status: i32) {
    // A forked child lacks the library's thread, and would wait for it forever.
    if let Some(launcher) = Launcher::connect().ok().filter(|launcher| launcher.is_ours()) {
        launcher.protocol.abort(status);
    }
}

fn disconnect(status: i32) {
    let Some(Ok(launcher)) = LAUNCHER.get() else { return };
    if ending::is_ending() {
        // The connection is still needed to end the job.
        return;
    }
    if launcher.active.load(Relaxed) {
        ending::exiting_while_active(status);
    } else {
        launcher.protocol.finalize();
    }
}

/// The store of a job of one PE.
#[derive(Default)]
struct Alone(Mutex<HashMap<String, Vec<u8>>>);

impl Protocol for Alone {
    fn rank_and_size(&self) -> (usize, usize) {
        (0, 1)
    }

    fn put(&self, key: &str, value: &[u8]) -> Result<(), Error> {
        lock(&self.0).insert(key.into(), value.into());
        Ok(())
    }

    fn barrier(&self) -> Result<(), Error> {
        Ok(())
    }

    fn get(&self, rank: usize, key: &str) -> Result<Vec<u8>, Error> {
        let value = lock(&self.0).get(key).filter(|_| rank == 0).cloned();
        value.ok_or_else(|| Error("no such key".into()))
    }
}
