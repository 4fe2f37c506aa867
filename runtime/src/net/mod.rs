//! The engine for memory that is not mapped. Addresses are offsets into the target's segment.
//!
//! It adds to a [fabric](farside_transports::fabric) all that the fabric does not promise. A [`Channel`] turns
//! operations into records (`wire`) on a `link`, which orders and acknowledges them within a window, or hands them
//! to the fabric (`direct`). Links belong to a `port`: one of the fabric's workers, under a lock. The target checks
//! and carries out records (`receive`, `messages`), on a thread that waits or on the progress `thread`. `start`
//! connects all this to the job, on the library that `choose` picks. The rest knows the job only as a `Host`, so
//! tests run many engines in one process.

mod channel;
mod choose;
mod core;
mod direct;
mod landing;
mod link;
mod lock;
mod messages;
mod operations;
mod port;
mod receive;
mod start;
mod tagged;
#[cfg(test)]
mod tests;
mod thread;
mod wire;

pub use self::core::Hook;
pub use channel::{Channel, Mark};
pub use choose::describe;
pub use landing::{Label, Wanted};
pub use messages::{Handler, Incoming, KINDS, MAX_HEAD, Outbox};

use self::core::{Config, Core, Host};
use crate::{Result, error};
use farside_transports::fabric::{Fabric, Quality, Worker};
use port::Port;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex, OnceLock};
use std::thread::JoinHandle;

/// One PE's engine.
pub struct Net {
    default: Channel,
    /// How many channels have been made, and how many ports they can have.
    pool: Mutex<(usize, usize)>,
    thread: Mutex<Option<JoinHandle<()>>>,
}

impl Net {
    /// Starts an engine whose first port is `worker`.
    fn new(
        fabric: Box<dyn Fabric>,
        worker: Box<dyn Worker>,
        config: Config,
        host: Box<dyn Host>,
    ) -> Result<Self> {
        let core = Arc::new(Core {
            ports: (0..config.ports).map(|_| OnceLock::new()).collect(),
            rma: fabric.properties().rma,
            fabric,
            config,
            host,
            alarm: thread::Alarm::new(worker.doorbell())?,
            inbox: tagged::Inbox::new(config.limits.window),
            handlers: Default::default(),
            hooks: Mutex::default(),
            has_hooks: false.into(),
            news: false.into(),
            closing: false.into(),
            failure: OnceLock::new(),
        });
        let port = core.ports[0].get_or_init(|| Arc::new(Port::new(&core, 0, worker))).clone();
        let thread = Mutex::new(Some(thread::start(core.clone())?));
        Ok(Self { default: Channel { port, core }, pool: Mutex::new((0, config.ports)), thread })
    }

    /// Completes all operations, and shuts down between two calls of `barrier`, which does not use the fabric.
    fn shut_down(&self, barrier: impl Fn() -> Result) -> Result {
        let core = &self.default.core;
        let Some(thread) = self.thread.lock().unwrap().take() else { return Ok(()) };
        let ports = core.ports.iter().filter_map(OnceLock::get);
        let channels: Vec<_> =
            ports.map(|port| Channel { port: port.clone(), core: core.clone() }).collect();
        let close = || {
            self.default.leave();
            channels
                .iter()
                .try_for_each(|channel| channel.complete_links(link::Link::last_packet))?;
            core.closing.store(true, Ordering::Relaxed);
            barrier()?;
            for channel in &channels {
                channel.until(|state| {
                    state.closed = state.links.lent_replies == 0;
                    (state.closed && state.worker.disconnect()).then_some(())
                })?;
            }
            barrier()
        };
        let closed = close();
        _ = core.failure.set(error!(NotInitialized, "called after finalize"));
        thread::stop(core, thread);
        closed
    }

    /// Ends the progress thread, and completes nothing.
    pub(crate) fn halt(&self) {
        if let Some(thread) = self.thread.lock().unwrap().take() {
            thread::stop(&self.default.core, thread);
        }
    }

    /// Keeps all threads out of the fabric for good, because the process is about to end.
    pub(crate) fn lock_out(&self) {
        std::mem::forget(self.pool.lock());
        self.default.core.open_ports().for_each(|port| std::mem::forget(port.lock()));
    }

    /// Native atomics cannot do without registration, so with them a failure is reported by the allocation.
    pub(crate) fn heap_grew(&self, _extent: usize) -> Result {
        let Channel { port, core } = &self.default;
        if core.config.nic_atomics { port.lock().expose(core) } else { Ok(()) }
    }

    /// Whether a device may hold on to pages that the fabric has been given.
    pub(crate) fn pins_memory(&self) -> bool {
        self.default.core.fabric.properties().quality >= Quality::LayeredRdma
    }

    /// Has the progress thread take a turn soon.
    pub(crate) fn wake_thread(&self) {
        self.default.core.alarm.ring();
    }

    /// The channel of the default context, of tagged messages, and of what handlers send.
    #[inline]
    pub fn default_channel(&self) -> &Channel {
        &self.default
    }

    /// A new channel. It has a port of its own while they last, and otherwise shares one.
    pub fn channel(&self) -> Channel {
        let core = self.default.core.clone();
        let (made, ports) = &mut *self.pool.lock().unwrap();
        *made += 1;
        if *made < *ports {
            match core.fabric.worker() {
                Ok(worker) => {
                    _ = core.ports[*made].set(Arc::new(Port::new(&core, *made as u16, worker)))
                }
                Err(cause) => {
                    tracing::debug!("contexts share {made} workers: {cause}");
                    *ports = *made;
                }
            }
        }
        let number = (*made - 1).checked_rem(*ports - 1).map_or(0, |turn| turn + 1);
        Channel { port: core.ports[number].get().expect("ports are made in order").clone(), core }
    }

    /// Whether the engine works through a mailbox, and has nothing to do. A wait then need not poll.
    #[inline]
    pub(crate) fn is_dormant(&self) -> bool {
        self.default.core.alarm.is_armed() && !self.default.port.busy.load(Ordering::Relaxed)
    }

    /// Every turn of a wait calls this: it sends all batches, serves peers, runs the hooks, and makes the progress
    /// thread stand aside. Returns whether anything happened.
    pub fn poll(&self) -> bool {
        let core = &*self.default.core;
        let mut worked =
            core.news.load(Ordering::Relaxed) && core.news.swap(false, Ordering::Relaxed);
        for (number, port) in core.open_ports().enumerate().filter(|_| !self.is_dormant()) {
            if (number == 0 || port.busy.load(Ordering::Relaxed))
                && let Some(mut state) = port.try_lock()
            {
                state.hurry();
                worked |= port.poll(core, &mut state);
                state.doze_off(core, port);
            }
        }
        core.run_hooks() | worked
    }

    /// Sends `body`, which may be reused on return. `pe` may be on this node.
    ///
    /// Unless it [`has_room`](Self::has_room), it first waits until `pe` takes earlier messages or asks for one
    /// that has not come.
    pub fn send(&self, pe: usize, tag: u64, label: Label, body: &[u8]) -> Result {
        self.default.send_tagged(pe, tag, label, body)
    }

    /// Whether a [`send`](Self::send) to `pe`, of any length, returns whatever the program there does.
    pub fn has_room(&self, pe: usize) -> bool {
        self.default.core.inbox.has_room(pe)
    }

    /// Lets a long message go straight to its buffer. Receives from one PE are expected in their order.
    ///
    /// # Safety
    /// The buffer stays valid and unused until [`try_receive`](Self::try_receive) has given an answer for it, or
    /// until its tag is [withdrawn](Self::withdraw).
    pub unsafe fn expect(&self, wanted: &Wanted) {
        // SAFETY: the caller's promise.
        unsafe { self.default.core.inbox.expect(wanted) }
    }

    /// Takes the oldest whole message from that PE with that tag, and gives its label and length. If those are the
    /// ones wanted, the buffer holds it. It makes no progress.
    ///
    /// # Safety
    /// As for [`expect`](Self::expect), which it implies.
    pub unsafe fn try_receive(&self, wanted: &Wanted) -> Option<(Label, usize)> {
        // SAFETY: the caller's promise.
        unsafe { self.default.receive_tagged(wanted) }
    }

    /// Gives up all expected receives with `tag`. A message that has begun to fill one is lost.
    pub fn withdraw(&self, tag: u64) {
        self.default.core.inbox.withdraw(tag);
    }

    /// Whether `pe` has begun to finalize, and all its tagged messages have come. The first call for a PE sends it
    /// a message, so this is for waits that have become long.
    pub fn has_left(&self, pe: usize) -> bool {
        self.default.has_left(pe)
    }

    /// The longest body that a handler gets whole, and the longest reply. It is a multiple of 64, at least 896, and
    /// the same on all PEs.
    #[inline]
    pub fn piece(&self) -> usize {
        self.default.core.config.limits.piece
    }

    /// Sets the handler for a `kind` below [`KINDS`], once. No PE may send that kind before its target has done so.
    ///
    /// Handlers run one at a time, under the default channel's lock, on the progress thread or inside any call on
    /// the engine. So a handler must not block or call the engine, and no thread may call the engine while it holds
    /// a lock that a handler takes.
    pub fn register(&self, kind: u8, handler: Handler) {
        let fresh = self.default.core.handlers[usize::from(kind)].set(handler).is_ok();
        assert!(fresh, "messages of kind {kind} have a handler already");
    }

    /// Adds work for every [`poll`](Self::poll), and for the progress thread whenever it has woken.
    ///
    /// Hooks run one at a time, and may call the engine. They can run inside any call that waits, so what
    /// [`register`](Self::register) says of locks holds for them too.
    pub fn add_hook(&self, hook: Hook) {
        let core = &self.default.core;
        core.hooks.lock().unwrap().push(hook);
        core.has_hooks.store(true, Ordering::Relaxed);
    }
}

impl Drop for Net {
    fn drop(&mut self) {
        self.halt();
    }
}
