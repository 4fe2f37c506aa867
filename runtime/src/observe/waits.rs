//! Times waits, and publishes the long ones.
//!
//! A short wait records nothing. One that has lasted a [`PERIOD`] has time to spare, so only then
//! does it find out which routine it is in, from the stack.

use super::status::{self, Blocked};
use super::{calls, checking, counting, deadlock, lock, now, symbols, thread_id, trace};
use std::cell::Cell;
use std::collections::BTreeMap;
use std::fmt::{self, Formatter};
use std::sync::Mutex;

/// Nanoseconds until a wait is published, and from one update to the next.
const PERIOD: u64 = 200_000_000;
/// A wait that does not sleep looks at the clock once in so many turns.
const TURNS: u32 = 1024;

type Describe<'a> = dyn Fn(&mut Formatter<'_>) -> fmt::Result + 'a;

thread_local! {
    static DESCRIPTION: Cell<Option<*const Describe<'static>>> = const { Cell::new(None) };
    /// Whether a wait of this thread is being timed. Those inside it are part of it.
    static TIMING: Cell<bool> = const { Cell::new(false) };
}

/// Runs `wait`. If that takes long, `describe` writes what follows the routine's name, such as
/// `(flag == 1), now 0`. It is called between the wait's turns, and must not wait itself.
#[inline]
pub fn describing<T>(
    describe: impl Fn(&mut Formatter<'_>) -> fmt::Result,
    wait: impl FnOnce() -> T,
) -> T {
    struct Restore(Option<*const Describe<'static>>);
    impl Drop for Restore {
        #[inline]
        fn drop(&mut self) {
            DESCRIPTION.set(self.0);
        }
    }
    // SAFETY: only the lifetime changes, and the pointer is taken back before `describe` is dropped.
    let erased = unsafe {
        std::mem::transmute::<*const Describe<'_>, *const Describe<'static>>(&raw const describe)
    };
    let _outer = Restore(DESCRIPTION.replace(Some(erased)));
    wait()
}

/// The part of a [`Waiter`](crate::wait::Waiter) that observes it. It stays with one thread.
#[derive(Default)]
pub struct Wait {
    turns: u32,
    long: Option<Box<Long>>,
}

impl Wait {
    /// Every pause calls this.
    #[inline(always)]
    pub fn turn(&mut self) {
        if self.turns.is_multiple_of(TURNS) && (self.turns != 0 || counting()) {
            self.look();
        }
        self.turns = self.turns.wrapping_add(1);
    }

    /// Work was done during the wait, so this PE is not stuck.
    #[inline]
    pub fn progressed(&mut self) {
        if let Some(long) = &mut self.long {
            long.progressed = true;
        }
    }

    /// A pause calls this before it sleeps.
    #[cold]
    pub fn nap(&mut self) {
        let long = self.look();
        // A PE that waits for one that has crashed is about to be ended.
        if !std::mem::replace(&mut long.slept, true) {
            trace::flush_calls();
        }
    }

    #[cold]
    #[inline(never)]
    fn look(&mut self) -> &mut Long {
        let time = now();
        let long = self.long.get_or_insert_with(|| {
            let timed = counting() && !TIMING.replace(true);
            let (slept, progressed, origin) = Default::default();
            Box::new(Long { since: time, due: time + PERIOD, timed, slept, progressed, origin })
        });
        if time >= long.due {
            long.publish();
            long.due = now() + PERIOD;
        }
        long
    }
}

struct Long {
    since: u64,
    due: u64,
    timed: bool,
    slept: bool,
    progressed: bool,
    /// Once it is published: the routine, and the line that called it.
    origin: Option<(String, String)>,
}

/// The published wait of each thread, and how often it has been found unchanged.
pub(super) type Published = BTreeMap<i32, (Blocked, u32)>;

static PUBLISHED: Mutex<Published> = Mutex::new(BTreeMap::new());

impl Long {
    fn publish(&mut self) {
        let first = self.origin.is_none();
        let (routine, place) = self.origin.get_or_insert_with(|| match calls::named_call() {
            Some((routine, place)) => (routine.to_owned(), place.to_string()),
            None => (
                symbols::Stack::capture()
                    .entry_point()
                    .unwrap_or_else(|| "a wait in the library".to_owned()),
                checking().then(symbols::source_line).flatten().unwrap_or_default(),
            ),
        });
        // SAFETY: `describing` keeps the closure alive while the pointer is set.
        let detail = fmt::from_fn(|f| DESCRIPTION.get().map_or(Ok(()), |it| unsafe { (*it)(f) }));
        let blocked =
            Blocked { what: format!("{routine}{detail}"), place: place.clone(), since: self.since };
        if first {
            trace::mark("farside_waiting", Some(&blocked.what));
        }
        let mut published = lock(&PUBLISHED);
        let before = published.remove(&thread_id()).filter(|(old, _)| *old == blocked);
        let unchanged = before.filter(|_| !self.progressed).map(|(_, looks)| looks + 1);
        self.progressed = false;
        published.insert(thread_id(), (blocked, unchanged.unwrap_or(0)));
        show(&published, unchanged.is_none());
    }
}

impl Drop for Long {
    #[cold]
    fn drop(&mut self) {
        if self.timed {
            TIMING.set(false);
            calls::waited(now() - self.since);
        }
        if self.origin.is_some() {
            let mut published = lock(&PUBLISHED);
            published.remove(&thread_id());
            show(&published, true);
        }
    }
}

fn show(published: &Published, changed: bool) {
    let lines: String = published.values().map(|(blocked, _)| blocked.line()).collect();
    status::show(&lines);
    if checking() {
        deadlock::update(published, &lines, changed);
    }
}

/// Shows that this PE is in `what`, where it waits for the launcher and so has no waiter.
pub(super) fn show_phase(what: &str) {
    status::show(&Blocked { what: what.to_owned(), place: String::new(), since: now() }.line());
}
