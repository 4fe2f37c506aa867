//! The progress thread, which serves peers and sends batches while the program does not call the library.
//!
//! For each port it is in one of three states. While the program polls the port, the thread stands aside and only
//! looks in at each tick, or less often if the program leaves nothing to be sent later.
//! While the port is in use but not polled, it sleeps on the worker's descriptor between
//! ticks. After a tick without use it stops ticking, and the next use rings its [`Alarm`].

use super::core::Core;
use super::port::Port;
use crate::{Result, error};
use rustix::event::{EventfdFlags, PollFd, PollFlags, eventfd, poll};
use rustix::thread::futex;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd, RawFd};
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU32, Ordering};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

const TICK: Duration = Duration::from_micros(900);
/// The longest that it stands aside. Each look takes the core from a polling PE for tens of microseconds.
const DOZE: Duration = Duration::from_millis(4);
/// How soon it looks again at a port that is locked, or whose fabric is busy.
const RETRY: Duration = Duration::from_micros(50);
/// How often it looks for silent peers, while nothing else is left to do.
pub(super) const WATCH: Duration = Duration::from_millis(100);
/// This many polls since the last look mean that the program is waiting, and serves the port itself.
const ATTENDED: u32 = 8;

/// What wakes the thread.
pub(super) struct Alarm {
    fd: OwnedFd,
    /// The first worker's futex word, on which the thread sleeps instead if there is one.
    doorbell: Option<NonNull<AtomicU32>>,
    rung: AtomicU32,
    stop: AtomicBool,
}

// SAFETY: the doorbell is an atomic that lives as long as the engine.
unsafe impl Send for Alarm {}
// SAFETY: as above.
unsafe impl Sync for Alarm {}

impl Alarm {
    pub fn new(doorbell: Option<NonNull<AtomicU32>>) -> Result<Self> {
        let fd = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK);
        let fd = fd.map_err(|cause| error!(System, "cannot make an event descriptor: {cause}"))?;
        Ok(Self { fd, doorbell, rung: 0.into(), stop: false.into() })
    }

    pub fn doorbell(&self) -> Option<&AtomicU32> {
        // SAFETY: it lives as long as the first worker, and so as the engine.
        self.doorbell.map(|word| unsafe { word.as_ref() })
    }

    /// Whether there is a doorbell, and nothing has come since it was set.
    #[inline]
    pub fn is_armed(&self) -> bool {
        self.doorbell().is_some_and(|word| word.load(Ordering::Relaxed) != 0)
    }

    /// No call here can fail in a way that matters: a full counter is as good as a raised one.
    #[cold]
    pub fn ring(&self) {
        match self.doorbell() {
            Some(word) => {
                self.rung.store(1, Ordering::SeqCst);
                _ = futex::wake(&self.rung, futex::Flags::PRIVATE, 1);
                word.store(0, Ordering::SeqCst);
                _ = futex::wake(word, futex::Flags::empty(), 1);
            }
            None => _ = rustix::io::write(&self.fd, &1_u64.to_ne_bytes()),
        }
    }

    /// Sleeps until it rings, an armed worker has work, or the time is up. It may return early.
    fn sleep(&self, armed: &[Option<RawFd>], limit: Option<Duration>) {
        let timeout = limit.map(|limit| limit.try_into().expect("a short time"));
        match self.doorbell() {
            // The doorbell is not set, so that peers do not ring it.
            Some(_) if armed.is_empty() => {
                _ = futex::wait(&self.rung, futex::Flags::PRIVATE, 0, timeout.as_ref());
                self.rung.store(0, Ordering::SeqCst);
            }
            Some(word) => {
                // Arming may have undone the ring's store to the word, but not the one to this flag.
                if self.rung.swap(0, Ordering::SeqCst) == 0 {
                    _ = futex::wait(word, futex::Flags::empty(), 1, timeout.as_ref());
                }
            }
            None => {
                // SAFETY: a worker's descriptor stays open for as long as the engine lives.
                let workers =
                    armed.iter().flatten().map(|&fd| unsafe { BorrowedFd::borrow_raw(fd) });
                let fds = [self.fd.as_fd()].into_iter().chain(workers);
                let mut fds: Vec<_> =
                    fds.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
                if poll(&mut fds, timeout.as_ref()).is_ok() && !fds[0].revents().is_empty() {
                    _ = rustix::io::read(&self.fd, &mut [0; 8]);
                }
            }
        }
    }
}

pub(super) fn start(core: Arc<Core>) -> Result<JoinHandle<()>> {
    let builder = std::thread::Builder::new().name("farside".into());
    let spawned =
        farside_transports::library::without_signals(|| builder.spawn(move || run(&core)));
    spawned.map_err(|cause| error!(System, "cannot start the progress thread: {cause}"))
}

pub(super) fn stop(core: &Core, thread: JoinHandle<()>) {
    core.alarm.stop.store(true, Ordering::SeqCst);
    core.alarm.ring();
    // A panic there has been reported already.
    _ = thread.join();
}

/// Asks for the shortest time slice. From Linux 6.12 on, that lets the thread preempt a computing PE on its core as
/// soon as it wakes, without a greater share. Older kernels ignore the request.
fn ask_for_short_slices() {
    // SAFETY: both calls get a structure of the size that they are told, in which zero is valid throughout.
    unsafe {
        let mut attributes: libc::sched_attr = std::mem::zeroed();
        let read = libc::syscall(
            libc::SYS_sched_getattr,
            0,
            &raw mut attributes,
            size_of::<libc::sched_attr>(),
            0,
        );
        if read == 0 && attributes.sched_policy == libc::SCHED_OTHER as u32 {
            attributes.sched_runtime = 100_000;
            libc::syscall(libc::SYS_sched_setattr, 0, &raw const attributes, 0);
        }
    }
}

fn run(core: &Core) {
    ask_for_short_slices();
    let mut watches: Vec<Watch> = core.ports.iter().map(|_| Watch::default()).collect();
    let mut armed = Vec::new();
    while !core.alarm.stop.load(Ordering::SeqCst) {
        crate::memory::threads::checkpoint();
        armed.clear();
        let looks = core
            .open_ports()
            .zip(&mut watches)
            .filter_map(|(port, watch)| watch.look(core, port, &mut armed));
        let limit = looks.min();
        if core.run_hooks() {
            core.news.store(true, Ordering::Relaxed);
        } else if limit != Some(Duration::ZERO) {
            core.alarm.sleep(&armed, limit);
        }
    }
}

/// What the thread remembers of a port.
#[derive(Default)]
struct Watch {
    polls: u32,
    /// Since when the program has polled without a break, and left nothing for later.
    attended_since: Option<Instant>,
}

impl Watch {
    /// Serves the port once, and returns how long it can be left alone if its worker does not signal.
    fn look(
        &mut self,
        core: &Core,
        port: &Port,
        armed: &mut Vec<Option<RawFd>>,
    ) -> Option<Duration> {
        let polls = port.polls.load(Ordering::Relaxed);
        let attended = polls.wrapping_sub(std::mem::replace(&mut self.polls, polls)) >= ATTENDED;
        let aside = self.stand_aside(&port.pace, attended);
        let Some(mut state) = port.try_lock() else {
            port.tick_due.store(true, Ordering::Relaxed);
            return aside.or(Some(RETRY));
        };
        let mut in_use = state.used || !state.unwatched;
        let next_tick = TICK.checked_sub(state.ticked.elapsed()).unwrap_or_else(|| {
            state.tick(core, port);
            in_use = std::mem::take(&mut state.used);
            TICK
        });
        let worked = state.progress(core);
        if worked {
            state.used = true;
            core.news.store(true, Ordering::Relaxed);
        }
        let links = &state.links;
        let owes =
            links.lent_replies > 0 || links.active.iter().any(|&index| links.all[index].owes());
        let ticking = attended || in_use || worked || owes;
        state.unwatched = !ticking;
        if attended {
            return aside;
        }
        if worked || !state.worker.arm() {
            return Some(Duration::ZERO);
        }
        let fd = state.worker.wait_fd();
        armed.push(fd);
        if state.links.is_stalled() {
            Some(RETRY)
        } else if ticking || fd.is_none() && state.worker.doorbell().is_none() {
            Some(next_tick)
        } else {
            (!state.links.active.is_empty()).then_some(WATCH)
        }
    }

    /// How long to leave a port to the program, if that is polling it.
    fn stand_aside(&mut self, pace: &Pace, attended: bool) -> Option<Duration> {
        let since = *self.attended_since.get_or_insert_with(Instant::now);
        let nap = (since.elapsed() / 2).clamp(TICK, DOZE);
        let dozing = attended && nap > TICK;
        let deferred =
            pace.0.swap(if dozing { Pace::DOZING } else { Pace::TICKING }, Ordering::Relaxed)
                == Pace::DEFERRED;
        if deferred || !attended {
            self.attended_since = None;
            _ = pace.0.compare_exchange(
                Pace::DOZING,
                Pace::TICKING,
                Ordering::Relaxed,
                Ordering::Relaxed,
            );
        }
        attended.then_some(if deferred { TICK } else { nap })
    }
}

/// Keeps the thread from dozing through a port's ticks while the program relies on them.
#[derive(Default)]
pub(super) struct Pace(AtomicU8);

impl Pace {
    const TICKING: u8 = 0;
    const DEFERRED: u8 = 1;
    const DOZING: u8 = 2;

    /// The program returns from a call with something still to be sent.
    #[inline]
    pub fn defer(&self, alarm: &Alarm) {
        if self.0.load(Ordering::Relaxed) != Self::DEFERRED
            && self.0.swap(Self::DEFERRED, Ordering::Relaxed) == Self::DOZING
        {
            alarm.ring();
        }
    }
}
