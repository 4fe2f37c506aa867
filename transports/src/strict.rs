//! A fabric for tests, within one process, that does all that [the contract](crate::fabric) allows and TCP never
//! does, as a seed decides. It panics when a caller breaks the contract.
//!
//! - Messages, the pieces of a put, and completions are each held back and reordered.
//! - Nothing happens at a worker unless that worker makes progress.
//! - A borrowed buffer is read at the last moment, and a put's token can be done long before its data lands.
//! - Calls are refused as busy, at random and when a short queue is full.
//! - An atomic reads its word in one step and writes it in another, so it loses a CPU's update in between.
//! - Every transfer must lie in live regions, of the right workers.

use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::{ptr, slice};

use rustix::event::{EventfdFlags, eventfd};

use crate::fabric::{
    Atomic, AtomicOp, Endpoint, Error, Events, Fabric, Local, MAX_INLINE, MIN_MESSAGE, Properties,
    Quality, Region, Remote, RemoteRegion, Result, Rma, Token, Worker,
};

/// A small seeded generator (SplitMix64).
#[derive(Clone, Debug)]
pub struct Random(pub u64);

impl Random {
    /// The next 64 bits.
    pub fn word(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ (mixed >> 31)
    }

    /// A number below `limit`.
    pub fn below(&mut self, limit: usize) -> usize {
        (self.word() % limit as u64) as usize
    }

    /// One of `choices`.
    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }
}

/// The network. Its clones are the same network, so each process of a test job gets one as its [`Fabric`].
#[derive(Clone)]
pub struct Strict {
    properties: Properties,
    world: Arc<Mutex<World>>,
}

struct World {
    random: Random,
    queue_depth: usize,
    stations: Vec<Station>,
    issued: u64,
}

// SAFETY: the pointers in it are buffers that callers have lent, and are used under the lock.
unsafe impl Send for World {}

/// What the network holds for one worker.
struct Station {
    steps: Vec<Step>,
    /// The start, length and exposure of each live region.
    regions: Vec<Option<(usize, usize, bool)>>,
    /// Write-backs of atomics come before anything else at the next progress.
    write_back: Option<(*mut u8, usize, u64, usize, Step)>,
    wake: OwnedFd,
    armed: bool,
    cut: bool,
}

/// Something that will happen during a station's progress.
enum Step {
    /// At the origin: read the body, and send the message on.
    Compose {
        to: usize,
        head: Vec<u8>,
        body: Local,
        token: Token,
    },
    /// At the origin: read the source, and send it on in pieces.
    Load {
        id: u64,
        to: usize,
        source: Local,
        dest: *mut u8,
        token: Token,
    },
    /// At the origin, once the earlier puts have landed.
    Flush {
        id: u64,
        to: usize,
        token: Token,
    },
    Message(Vec<u8>),
    Store {
        id: u64,
        from: usize,
        dest: *mut u8,
        bytes: Vec<u8>,
    },
    Read {
        from: usize,
        source: *mut u8,
        dest: Local,
        token: Token,
    },
    Atomic {
        from: usize,
        word: *mut u8,
        atomic: Atomic,
        token: Token,
    },
    /// At the origin: deliver what a get read, and report it.
    Arrive {
        dest: Local,
        bytes: Vec<u8>,
        token: Token,
    },
    Done(Token, u64),
    Failed(usize),
}

impl Strict {
    /// A network whose limits, registration mode and every decision come from `seed`.
    pub fn new(seed: u64) -> Self {
        let mut random = Random(seed);
        let properties = Properties {
            library: format!("strict transport, seed {seed}"),
            provider: "strict".into(),
            remarks: Vec::new(),
            quality: Quality::Rdma,
            max_message: random.pick(&[MIN_MESSAGE, 1500, 8192]),
            rma: Some(Rma {
                max_transfer: random.pick(&[3000, 1 << 20]),
                faster_from: [0, 2000, usize::MAX, 0][seed as usize % 4],
                registers_local: !seed.is_multiple_of(3),
                atomics: true,
            }),
        };
        let world = World {
            queue_depth: random.pick(&[2, 16, 256]),
            random,
            stations: Vec::new(),
            issued: 0,
        };
        Self { properties, world: Arc::new(Mutex::new(world)) }
    }

    /// Cuts off the worker with this address. The others are told if `noticed`, and otherwise just hear nothing.
    pub fn cut(&self, address: &[u8], noticed: bool) {
        let (mut world, lost) = (self.world(), station_of(address));
        world.stations[lost].cut = true;
        for station in (0..world.stations.len()).filter(|_| noticed) {
            world.schedule(station, Step::Failed(lost));
        }
    }

    /// How many bytes the worker with this address has exposed.
    pub fn exposed_bytes(&self, address: &[u8]) -> usize {
        let world = self.world();
        world.stations[station_of(address)]
            .regions
            .iter()
            .flatten()
            .filter(|r| r.2)
            .map(|region| region.1)
            .sum()
    }

    /// How many bytes of messages are waiting for the worker with this address.
    pub fn queued_bytes(&self, address: &[u8]) -> usize {
        let size = |step: &Step| if let Step::Message(bytes) = step { bytes.len() } else { 0 };
        self.world().stations[station_of(address)].steps.iter().map(size).sum()
    }

    fn world(&self) -> MutexGuard<'_, World> {
        self.world.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn station_of(address: &[u8]) -> usize {
    usize::from_le_bytes(address.try_into().expect("an address of the strict transport"))
}

impl Fabric for Strict {
    fn properties(&self) -> &Properties {
        &self.properties
    }

    fn worker(&self) -> Result<Box<dyn Worker>> {
        let wake = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK).expect("an eventfd");
        let (fd, mut world) = (wake.as_raw_fd(), self.world());
        let (steps, regions) = Default::default();
        world.stations.push(Station {
            steps,
            regions,
            write_back: None,
            wake,
            armed: false,
            cut: false,
        });
        let (network, own) = (self.clone(), world.stations.len() - 1);
        Ok(Box::new(StrictWorker {
            network,
            own,
            fd,
            endpoints: Vec::new(),
            imported: Vec::new(),
            closed: false,
        }))
    }
}

impl World {
    fn schedule(&mut self, at: usize, step: Step) {
        let station = &mut self.stations[at];
        if !station.cut {
            station.steps.push(step);
            if std::mem::take(&mut station.armed) {
                rustix::io::write(&station.wake, &1u64.to_ne_bytes())
                    .expect("a write to an eventfd");
            }
        }
    }

    /// Sends a put on its way, in two pieces if it is longer than a word.
    fn store(&mut self, id: u64, from: usize, to: usize, dest: *mut u8, bytes: &[u8]) {
        let cut = if bytes.len() > 8 { 1 + self.random.below(bytes.len() - 1) } else { 0 };
        self.schedule(to, Step::Store { id, from, dest, bytes: bytes[..cut].to_vec() });
        self.schedule(
            to,
            Step::Store { id, from, dest: dest.wrapping_add(cut), bytes: bytes[cut..].to_vec() },
        );
    }

    /// Carries out one step at `own`, and returns a message or completion to report, or the step if it must wait.
    ///
    /// # Safety
    /// The step's buffers are still lent to it, as the contract says.
    unsafe fn take(&mut self, own: usize, step: Step) -> Option<Step> {
        // SAFETY: the caller's promise, for all the copies here.
        let read = |start: *mut u8, len| unsafe { slice::from_raw_parts(start, len) }.to_vec();
        // SAFETY: as above.
        let write = |dest, bytes: Vec<u8>| unsafe { ptr::copy(bytes.as_ptr(), dest, bytes.len()) };
        match step {
            Step::Compose { to, head, body, token } => {
                self.schedule(to, Step::Message([head, read(body.start, body.len)].concat()));
                self.schedule(own, Step::Done(token, 0));
            }
            Step::Load { id, to, source, dest, token } => {
                self.store(id, own, to, dest, &read(source.start, source.len));
                self.schedule(own, Step::Done(token, 0));
            }
            Step::Flush { id: flush, to, token } => {
                let loading = |step: &Step| matches!(*step, Step::Load { id, to: t, .. } if id < flush && t == to);
                let flying = |step: &Step| matches!(*step, Step::Store { id, from, .. } if id < flush && from == own);
                let target = &self.stations[to];
                let waits = target.cut
                    || target.steps.iter().any(flying)
                    || self.stations[own].steps.iter().any(loading);
                self.schedule(own, if waits { step } else { Step::Done(token, 0) });
            }
            Step::Store { dest, bytes, .. } => write(dest, bytes),
            Step::Read { from, source, dest, token } => {
                self.schedule(from, Step::Arrive { dest, bytes: read(source, dest.len), token });
            }
            Step::Arrive { dest, bytes, token } => {
                write(dest.start, bytes);
                return Some(Step::Done(token, 0));
            }
            Step::Atomic { from, word, atomic: Atomic { op, width, operand, compare }, token } => {
                // SAFETY: the word is aligned, and in a live region.
                let old = unsafe {
                    match width {
                        4 => AtomicU32::from_ptr(word.cast()).load(Acquire).into(),
                        _ => AtomicU64::from_ptr(word.cast()).load(Acquire),
                    }
                };
                let new = match op {
                    AtomicOp::Add => old.wrapping_add(operand),
                    AtomicOp::And => old & operand,
                    AtomicOp::Or => old | operand,
                    AtomicOp::Xor => old ^ operand,
                    AtomicOp::CompareSwap if (old ^ compare) << (64 - 8 * width) != 0 => old,
                    AtomicOp::Swap | AtomicOp::CompareSwap => operand,
                };
                self.stations[own].write_back =
                    Some((word, width, new, from, Step::Done(token, old)));
            }
            Step::Message(_) | Step::Done(..) | Step::Failed(_) => return Some(step),
        }
        None
    }
}

struct StrictWorker {
    network: Strict,
    own: usize,
    fd: RawFd,
    endpoints: Vec<usize>,
    imported: Vec<(Endpoint, Region)>,
    closed: bool,
}

impl StrictWorker {
    /// Admits an operation, or refuses it as busy. `issue` gets its number and the target's station.
    fn admit(&self, to: Endpoint, issue: impl FnOnce(&mut World, u64, usize)) -> Result<()> {
        assert!(!self.closed, "an operation after disconnect");
        let mut world = self.network.world();
        if world.stations[self.own].steps.len() >= world.queue_depth || world.random.below(8) == 0 {
            return Err(Error::Busy);
        }
        world.issued += 1;
        let id = world.issued;
        if !world.stations[self.own].cut {
            issue(&mut world, id, self.endpoints[to.0 as usize]);
        }
        Ok(())
    }

    fn resolve(&self, remote: Remote, len: usize) -> *mut u8 {
        let (endpoint, region) = self.imported[remote.region.0 as usize];
        assert_eq!(endpoint, remote.endpoint, "a key was used on another endpoint than its own");
        let station = self.endpoints[endpoint.0 as usize];
        let region = self.network.world().stations[station].regions[region.0 as usize];
        let (start, size, _) = region.expect("a transfer to a region that has been released");
        assert!(len > 0 && remote.offset + len <= size, "a transfer leaves its target's region");
        ptr::with_exposed_provenance_mut(start + remote.offset)
    }

    fn check(&self, local: Local) {
        let rma = self.network.properties.rma.unwrap();
        assert!(local.len <= rma.max_transfer, "a transfer is too long");
        assert!(local.region.is_some() || !rma.registers_local, "a local buffer is not registered");
        if let Some(region) = local.region {
            let region = self.network.world().stations[self.own].regions[region.0 as usize];
            let (start, size, _) = region.expect("a transfer from a region that has been released");
            let offset = local.start.addr().checked_sub(start);
            assert!(
                offset.is_some_and(|offset| offset + local.len <= size),
                "a local buffer leaves its region"
            );
        }
    }
}

impl Worker for StrictWorker {
    fn address(&self) -> Vec<u8> {
        self.own.to_le_bytes().to_vec()
    }

    fn connect(&mut self, address: &[u8]) -> Result<Endpoint> {
        assert!(
            !self.endpoints.contains(&station_of(address)),
            "a second connection to one address"
        );
        self.endpoints.push(station_of(address));
        Ok(Endpoint(self.endpoints.len() as u32 - 1))
    }

    fn send(&mut self, to: Endpoint, message: &[u8]) -> Result<()> {
        assert!(
            (1..=self.network.properties.max_message).contains(&message.len()),
            "a message is too long"
        );
        self.admit(to, |world, _, to| world.schedule(to, Step::Message(message.to_vec())))
    }

    unsafe fn send_with(
        &mut self,
        to: Endpoint,
        head: &[u8],
        body: Local,
        token: Token,
    ) -> Result<()> {
        assert!(
            (1..=MAX_INLINE).contains(&head.len()) && body.len > 0,
            "a head or body has a wrong length"
        );
        assert!(
            head.len() + body.len <= self.network.properties.max_message,
            "a message is too long"
        );
        self.admit(to, |world, _, to| {
            world.schedule(self.own, Step::Compose { to, head: head.to_vec(), body, token })
        })
    }

    fn progress(&mut self, events: &mut dyn Events) -> bool {
        let mut world = self.network.world();
        if let Some((word, width, new, from, done)) = world.stations[self.own].write_back.take() {
            // SAFETY: the word is aligned, and in a live region.
            unsafe {
                match width {
                    4 => AtomicU32::from_ptr(word.cast()).store(new as u32, Release),
                    _ => AtomicU64::from_ptr(word.cast()).store(new, Release),
                }
            }
            world.schedule(from, done);
        }
        let mut reports = Vec::new();
        for _ in 0..world.random.below(6) {
            let station = &world.stations[self.own];
            let waiting = station.steps.len();
            if waiting == 0 || station.cut || station.write_back.is_some() {
                break;
            }
            let index = world.random.below(waiting);
            let step = world.stations[self.own].steps.swap_remove(index);
            // SAFETY: callers lend their buffers until the token is done.
            reports.extend(unsafe { world.take(self.own, step) });
        }
        drop(world);
        for report in &reports {
            match *report {
                Step::Message(ref bytes) => events.message(bytes),
                Step::Done(token, fetched) => events.done(token, fetched),
                Step::Failed(lost) => {
                    if let Some(index) = self.endpoints.iter().position(|&station| station == lost)
                    {
                        events.failed(Some(Endpoint(index as u32)), "the connection was reset");
                    }
                }
                _ => unreachable!("only these are reported"),
            }
        }
        !reports.is_empty()
    }

    fn wait_fd(&self) -> Option<RawFd> {
        Some(self.fd)
    }

    fn arm(&mut self) -> bool {
        let station = &mut self.network.world().stations[self.own];
        _ = rustix::io::read(&station.wake, &mut [0; 8]);
        station.armed = station.cut || (station.steps.is_empty() && station.write_back.is_none());
        station.armed
    }

    fn disconnect(&mut self) -> bool {
        self.closed = true;
        let mut world = self.network.world();
        let lent = |step: &Step| {
            matches!(step, Step::Compose { .. } | Step::Load { .. } | Step::Arrive { .. })
        };
        assert!(
            !world.stations[self.own].steps.iter().any(lent),
            "disconnect with an operation in flight"
        );
        world.random.below(2) == 0
    }

    unsafe fn register(
        &mut self,
        start: *mut u8,
        len: usize,
        exposed: bool,
    ) -> Result<(Region, Vec<u8>)> {
        assert!(len > 0, "an empty region");
        let regions = &mut self.network.world().stations[self.own].regions;
        regions.push(Some((start.expose_provenance(), len, exposed)));
        let region = regions.len() as u32 - 1;
        let key = if exposed {
            [self.address().as_slice(), &region.to_le_bytes()].concat()
        } else {
            Vec::new()
        };
        Ok((Region(region), key))
    }

    fn deregister(&mut self, region: Region) {
        self.network.world().stations[self.own].regions[region.0 as usize]
            .take()
            .expect("a region released twice");
    }

    fn import(&mut self, from: Endpoint, key: &[u8]) -> Result<RemoteRegion> {
        let (address, region) = key.split_last_chunk().expect("a key of an exposed region");
        assert_eq!(station_of(address), self.endpoints[from.0 as usize], "a key of another worker");
        self.imported.push((from, Region(u32::from_le_bytes(*region))));
        Ok(RemoteRegion(self.imported.len() as u32 - 1))
    }

    unsafe fn put(&mut self, source: Local, target: Remote, token: Token) -> Result<()> {
        self.check(source);
        let dest = self.resolve(target, source.len);
        self.admit(target.endpoint, |world, id, to| {
            world.schedule(self.own, Step::Load { id, to, source, dest, token })
        })
    }

    unsafe fn put_copy(&mut self, source: &[u8], target: Remote) -> Result<()> {
        assert!(source.len() <= MAX_INLINE, "a put is too long to copy");
        let dest = self.resolve(target, source.len());
        self.admit(target.endpoint, |world, id, to| world.store(id, self.own, to, dest, source))
    }

    unsafe fn get(&mut self, dest: Local, source: Remote, token: Token) -> Result<()> {
        self.check(dest);
        let (endpoint, source, from) = (source.endpoint, self.resolve(source, dest.len), self.own);
        self.admit(endpoint, |world, _, to| {
            world.schedule(to, Step::Read { from, source, dest, token })
        })
    }

    unsafe fn atomic(&mut self, atomic: Atomic, target: Remote, token: Token) -> Result<()> {
        let (word, from) = (self.resolve(target, atomic.width), self.own);
        assert!(
            matches!(atomic.width, 4 | 8) && word.addr() % atomic.width == 0,
            "a misaligned atomic"
        );
        self.admit(target.endpoint, |world, _, to| {
            world.schedule(to, Step::Atomic { from, word, atomic, token })
        })
    }

    fn flush(&mut self, to: Endpoint, token: Token) -> Result<()> {
        self.admit(to, |world, id, to| world.schedule(self.own, Step::Flush { id, to, token }))
    }
}
