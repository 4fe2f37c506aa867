//! How a PE waits: it spins, then yields, then sleeps.
//!
//! With more PEs than cores it never spins, nor while its yields find other threads waiting for the
//! core. A plain store wakes nobody, so a wait on user memory
//! sleeps for an eighth of the time waited so far, and at most a millisecond. A wait on one of the
//! library's own words is woken through a futex.

use crate::net::Net;
use crate::route::ROUTES;
use crate::{Job, observe};
use rustix::thread::futex;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicPtr, AtomicU32, Ordering};
use std::time::{Duration, Instant};

/// Turns that check again at once. A pause instruction can take as long as a cache miss.
const EAGER_TURNS: u32 = 256;
/// The same for a loop that does nothing but check.
const BRIEF_TURNS: u32 = 4096;
/// Turns before the first yield, which is some microseconds.
const SPINNING_TURNS: u32 = EAGER_TURNS + 256;
/// The same while it polls a network, which is some tens of round trips.
const POLLING_TURNS: u32 = 2048;
/// How long it yields before it sleeps.
const YIELDING: Duration = Duration::from_millis(2);
const LONGEST_NAP: Duration = Duration::from_millis(1);
/// The longest sleep on a futex, after which a waiter looks whether its peer has left.
const LONGEST_SLEEP: Duration = Duration::from_millis(100);

/// One wait in progress.
#[derive(Default)]
pub struct Waiter {
    turns: u32,
    yielding_since: Option<Instant>,
    /// How long it had waited when it last slept.
    slept_after: Duration,
    observed: observe::Wait,
}

impl Waiter {
    /// Lets a little time pass.
    #[inline]
    pub fn pause(&mut self) {
        if let Some(nap) = self.turn() {
            std::thread::sleep(nap.min(LONGEST_NAP));
        }
    }

    /// Lets time pass for one who has `others` ahead in a queue. Checking less often leaves the
    /// contended word to them.
    #[inline]
    pub fn pause_behind(&mut self, others: u32) {
        if !is_crowded() {
            (0..others.min(64) * 4).for_each(|_| std::hint::spin_loop());
        }
        self.pause();
    }

    /// Lets a little time pass, while `word` holds `seen`. Whoever changes it calls [`wake`].
    #[inline]
    pub fn pause_on(&mut self, word: &AtomicU32, seen: u32, sleepers: &AtomicU32) {
        let Some(nap) = self.turn() else { return };
        // The waker does not fence between its store and its look at `sleepers`. If the two sides
        // miss each other, the time limit ends the sleep.
        let longest =
            if ROUTES.all_mapped() && hook().is_none() { LONGEST_SLEEP } else { LONGEST_NAP };
        let limit = futex::Timespec { tv_sec: 0, tv_nsec: nap.min(longest).as_nanos() as _ };
        sleepers.fetch_add(1, Ordering::SeqCst);
        // Whatever the outcome, the caller checks again.
        let _ = futex::wait(word, futex::Flags::empty(), seen, Some(&limit));
        sleepers.fetch_sub(1, Ordering::Relaxed);
    }

    /// Goes back to spinning, because something has happened.
    pub fn restart(&mut self) {
        (self.turns, self.yielding_since, self.slept_after) = (0, None, Duration::ZERO);
        self.observed.progressed();
    }

    /// Whether the wait has been long, so that slow checks no longer matter.
    #[inline]
    pub fn has_slept(&self) -> bool {
        !self.slept_after.is_zero()
    }

    /// Whether the wait has been so long that it is worth a message to find out why.
    #[inline]
    pub fn is_overdue(&self) -> bool {
        self.slept_after.as_secs() != 0
    }

    /// Spins or yields once, or says how long to sleep.
    #[inline]
    fn turn(&mut self) -> Option<Duration> {
        self.observed.turn();
        if self.turns < SPINNING_TURNS && ROUTES.all_mapped() && !is_crowded() {
            self.spin();
            return None;
        }
        self.slow_turn()
    }

    #[inline]
    fn spin(&mut self) {
        self.turns += 1;
        if self.turns > EAGER_TURNS {
            std::hint::spin_loop();
        }
    }

    #[cold]
    fn slow_turn(&mut self) -> Option<Duration> {
        let patience = match net() {
            _ if is_crowded() => 0,
            Some(net) if !net.is_dormant() => POLLING_TURNS,
            _ if self.turns < SPINNING_TURNS => {
                self.spin();
                return None;
            }
            _ => 0,
        };
        if progress() {
            self.restart();
            return None;
        }
        // Polling a network takes the place of the pause instruction.
        if self.turns < patience {
            self.turns += 1;
            return None;
        }
        let now = Instant::now();
        let waited = now - *self.yielding_since.get_or_insert(now);
        if waited < YIELDING {
            give_way(now);
            return None;
        }
        self.slept_after = waited;
        self.observed.nap();
        Some(waited / 8)
    }
}

/// Wakes all that sleep in [`Waiter::pause_on`] on `word`.
#[inline]
pub fn wake(word: &AtomicU32, sleepers: &AtomicU32) {
    if sleepers.load(Ordering::Relaxed) != 0 {
        // It fails only for a bad address.
        let _ = futex::wake(word, futex::Flags::empty(), i32::MAX as u32);
    }
}

/// Waits until `check` gives a value.
#[inline]
pub fn until<T>(mut check: impl FnMut() -> Option<T>) -> T {
    let mut waiter = Waiter::default();
    loop {
        if let Some(value) = check() {
            return value;
        }
        waiter.pause();
    }
}

/// Looks for about a microsecond whether `ready` holds, and lets nothing else happen meanwhile.
#[inline(always)]
pub fn briefly(mut ready: impl FnMut() -> bool) -> Option<()> {
    let turns = if is_crowded() { 1 } else { BRIEF_TURNS };
    (0..turns).any(|_| ready()).then_some(())
}

/// For a polling call that found nothing: the program is probably waiting.
#[inline]
pub fn idle() {
    if (ROUTES.all_mapped() && hook().is_none() || !progress()) && is_crowded() {
        give_way(Instant::now());
    }
}

/// Not 0 if one of the last few yields of this process let another thread run briefly. The kernel
/// may let a yield return at once although a thread is waiting.
static CONTENDED: AtomicU32 = AtomicU32::new(0);
const REMEMBERED_YIELDS: u32 = 16;

#[inline(always)]
fn is_crowded() -> bool {
    ROUTES.crowded() || CONTENDED.load(Ordering::Relaxed) != 0
}

/// Yields, and notes whether that took longer than it does when nobody else wants the core.
#[inline(never)]
fn give_way(now: Instant) {
    static TWO_SWITCHES: LazyLock<Duration> = LazyLock::new(|| {
        let system_call = |_| {
            let start = Instant::now();
            std::hint::black_box(rustix::process::getppid());
            start.elapsed()
        };
        3 * (0..8).map(system_call).min().unwrap_or_default() + Duration::from_nanos(600)
    });
    std::thread::yield_now();
    if !ROUTES.crowded() {
        // A thread that keeps the core for long is computing, and would get it at every wait.
        let contended = (*TWO_SWITCHES..Duration::from_micros(100)).contains(&now.elapsed());
        let before = CONTENDED.load(Ordering::Relaxed);
        let after = if contended { REMEMBERED_YIELDS } else { before.saturating_sub(1) };
        if after != before {
            CONTENDED.store(after, Ordering::Relaxed);
        }
    }
}

fn net() -> Option<&'static Net> {
    if ROUTES.all_mapped() { None } else { Job::current().ok()?.net() }
}

fn progress() -> bool {
    net().is_some_and(Net::poll) | hook().is_some_and(|hook| hook())
}

static HOOK: AtomicPtr<()> = AtomicPtr::new(std::ptr::null_mut());

/// Has every wait that outlasts its spinning call `hook`, on any thread, and at least once a
/// millisecond. The hook returns whether it got anything done.
pub fn set_progress_hook(hook: Option<fn() -> bool>) {
    HOOK.store(hook.map_or(std::ptr::null_mut(), |hook| hook as *mut ()), Ordering::Relaxed);
}

fn hook() -> Option<fn() -> bool> {
    // SAFETY: it is null or such a function.
    unsafe { std::mem::transmute::<*mut (), Option<fn() -> bool>>(HOOK.load(Ordering::Relaxed)) }
}
