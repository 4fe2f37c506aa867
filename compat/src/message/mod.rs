//! Point-to-point messages and requests.
//!
//! One [`Engine`] per process matches messages and moves them, through a [`ring`] for each peer on
//! the node and through the [`network`] to all others. It runs inside MPI calls, and inside any long
//! wait of the runtime, so a rank that is blocked in a collective or in OpenSHMEM still makes
//! progress. It takes a lock only if several threads may call MPI.

mod buffered;
mod calls;
mod crates;
mod matching;
mod network;
mod probe;
mod protocol;
pub mod request;
mod ring;
mod short;
mod slots;
pub mod task;

pub use buffered::Attached;
pub use calls::{Mode, Transfer};
pub(crate) use matching::Key;
pub use probe::Matched;
pub use protocol::Engine;
pub use short::Order;
pub(crate) use slots::Id;

use crate::{Result, world};
use farside_runtime::Job;
use farside_runtime::wait::{self, Waiter};
use std::cell::UnsafeCell;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicBool, AtomicU8, Ordering};
use std::sync::{Mutex, MutexGuard};

/// No thread may enter: MPI is not running.
const CLOSED: u8 = 0;
/// The main thread may enter, and no other calls MPI.
const FREE: u8 = 1;
/// The main thread is inside.
const TAKEN: u8 = 2;
/// Any thread may enter under the lock.
const LOCKED: u8 = 3;

struct Home(UnsafeCell<Option<Engine>>);
// SAFETY: only the holder of a `Guard` touches the engine.
unsafe impl Sync for Home {}

static HOME: Home = Home(UnsafeCell::new(None));
static DOOR: AtomicU8 = AtomicU8::new(CLOSED);
static LOCK: Mutex<()> = Mutex::new(());
/// Whether the network should be polled.
static SPANS_NODES: AtomicBool = AtomicBool::new(false);

/// The right to use the engine.
struct Guard(Option<MutexGuard<'static, ()>>);

#[inline(always)]
fn enter() -> Result<Guard> {
    enter_alone().map_or_else(enter_slowly, Ok)
}

/// Enters if that needs no lock.
#[inline(always)]
fn enter_alone() -> Option<Guard> {
    if DOOR.load(Ordering::Relaxed) != FREE {
        return None;
    }
    DOOR.store(TAKEN, Ordering::Relaxed);
    Some(Guard(None))
}

#[inline(never)]
fn enter_slowly() -> Result<Guard> {
    world::check_running()?;
    crate::ensure!(
        DOOR.load(Ordering::Relaxed) == LOCKED,
        ERR_OTHER,
        "called while another call communicates: from a reduction function, or from a second \
         thread without MPI_THREAD_MULTIPLE"
    );
    // The lock is held briefly and often, so to sleep on it would cost each holder a system call.
    let backoff = crossbeam_utils::Backoff::new();
    loop {
        if let Ok(lock) = LOCK.try_lock() {
            return Ok(Guard(Some(lock)));
        }
        backoff.snooze();
    }
}

/// For the runtime's callbacks, which come on any thread and perhaps from inside the engine.
fn try_enter() -> Option<Guard> {
    match DOOR.load(Ordering::Acquire) {
        FREE if world::is_main_thread() => enter().ok(), // [door]
        LOCKED => {
            let lock = LOCK.try_lock().ok()?;
            (DOOR.load(Ordering::Relaxed) == LOCKED).then(|| Guard(Some(lock)))
        }
        _ => None,
    }
}

impl Drop for Guard {
    #[inline(always)]
    fn drop(&mut self) {
        if self.0.is_none() {
            DOOR.store(FREE, Ordering::Relaxed);
        }
    }
}

impl Deref for Guard {
    type Target = Engine;

    #[inline(always)]
    fn deref(&self) -> &Engine {
        // SAFETY: the door opens only while there is an engine, and to one guard at a time.
        unsafe { (*HOME.0.get()).as_ref().unwrap_unchecked() }
    }
}

impl DerefMut for Guard {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut Engine {
        // SAFETY: as for `deref`.
        unsafe { (*HOME.0.get()).as_mut().unwrap_unchecked() }
    }
}

/// Collective. Makes the engine.
pub(crate) fn start(job: &'static Job, threads: bool) -> Result {
    let engine = Engine::new(job);
    // SAFETY: the door is closed.
    unsafe { *HOME.0.get() = Some(engine) };
    DOOR.store(if threads { LOCKED } else { FREE }, Ordering::Release); // [door]
    wait::set_progress_hook(Some(|| try_enter().is_some_and(|mut engine| engine.progress())));
    SPANS_NODES.store(job.plan().spans_nodes(), Ordering::Relaxed);
    network::start(job)
}

/// Closes the engine. It is never dropped, since peers may still be reading its rings.
pub(crate) fn stop() {
    wait::set_progress_hook(None);
    let _lock = LOCK.lock().unwrap();
    DOOR.store(CLOSED, Ordering::Relaxed);
}

/// Whether several threads may call MPI.
fn has_threads() -> bool {
    DOOR.load(Ordering::Relaxed) == LOCKED
}

/// Whether `pe` is known to be in finalize. A long wait asks this again and again.
pub(crate) fn has_left(pe: usize) -> bool {
    try_enter().is_some_and(|mut engine| engine.has_left(pe))
}

/// Lets the others find out that this rank starts no more sends or receives.
pub(crate) fn leave() -> Result {
    enter().map(|mut engine| engine.leave())
}

/// Makes progress once, and then runs `check`.
#[inline]
fn poll<T>(check: impl FnOnce(&mut Engine) -> Option<T>) -> Result<Option<T>> {
    if SPANS_NODES.load(Ordering::Relaxed) {
        network::poll();
    }
    let mut engine = enter()?;
    let moved = engine.progress();
    // Streams take turns, and the next call may be a long time away.
    for _ in 0..16 {
        if !(moved && !engine.is_drained() && engine.progress()) {
            break;
        }
    }
    engine.overdue = false;
    let found = check(&mut engine);
    drop(engine);
    if !moved && found.is_none() {
        wait::idle();
    }
    Ok(found)
}

/// Makes progress until `check` gives a value.
#[inline(always)]
fn wait_for<T>(check: impl FnMut(&mut Engine) -> Option<T>) -> Result<T> {
    wait_beside(check, || false)
}

/// The same, and calls `outside` between its visits to the engine, which says whether it did anything.
#[inline(always)]
fn wait_beside<T>(
    mut check: impl FnMut(&mut Engine) -> Option<T>,
    mut outside: impl FnMut() -> bool,
) -> Result<T> {
    let mut waiter = Waiter::default();
    loop {
        let mut engine = enter()?;
        loop {
            engine.overdue |= waiter.is_overdue();
            let found = check(&mut engine);
            engine.overdue = false;
            if let Some(value) = found {
                return Ok(value);
            }
            if !engine.progress() {
                break;
            }
            waiter = Waiter::default();
        }
        drop(engine);

        if !outside() {
            waiter.pause();
        }
    }
}

/// Moves whatever can be moved without waiting, for a polling call of a layer above.
pub fn progress() -> Result {
    poll(|_| Some(())).map(drop)
}
