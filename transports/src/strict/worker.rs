//! A worker of the strict fabric: it holds each call against the contract, and turns it into steps.

use std::os::fd::{AsRawFd, RawFd};
use std::ptr;
use std::sync::atomic::Ordering::Release;
use std::sync::atomic::{AtomicU32, AtomicU64};

use rustix::event::{EventfdFlags, eventfd};

use super::world::{Station, Step, World};
use super::{Strict, station_of};
use crate::fabric::{
    Atomic, Endpoint, Error, Events, Local, MAX_INLINE, Region, Remote, RemoteRegion, Result,
    Token, Worker,
};

pub struct StrictWorker {
    network: Strict,
    own: usize,
    fd: RawFd,
    endpoints: Vec<usize>,
    imported: Vec<(Endpoint, Region)>,
    closed: bool,
}

impl StrictWorker {
    pub fn new(network: &Strict) -> Self {
        let wake = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK).expect("an eventfd");
        let (fd, mut world) = (wake.as_raw_fd(), network.world());
        let (steps, regions, endpoints, imported) = Default::default();
        world.stations.push(Station {
            steps,
            regions,
            write_back: None,
            wake,
            armed: false,
            cut: false,
        });
        let (network, own) = (network.clone(), world.stations.len() - 1);
        Self { network, own, fd, endpoints, imported, closed: false }
    }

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
