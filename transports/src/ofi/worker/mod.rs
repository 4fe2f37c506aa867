//! A worker's state, and its side of the contract.

mod complete;
mod post;

use std::collections::VecDeque;
use std::os::fd::RawFd;
use std::ptr::null_mut;
use std::slice;
use std::sync::Arc;

use self::post::Buffer;
use super::Provider;
use super::lane::{Domain, Lane, foreign_address};
use super::memory::{self, Key, Registration};
use super::peer::Peer;
use super::pool::{Pool, Slot};
use super::sys::*;
use crate::fabric::{
    Atomic, Endpoint, Error, Events, Local, Region, Remote, RemoteRegion, Result, Token, Worker,
};

/// What to do when an operation completes.
#[derive(Clone, Copy)]
enum Then {
    Nothing,
    Report(Token),
    Delivered { span: u64, token: Option<Token> },
    Fetched(Token),
    Probed(Token),
}

#[derive(Clone, Copy)]
struct Operation {
    slot: Slot,
    to: Endpoint,
    then: Then,
}

/// An atomic's part of its slot's buffer. At width 4 the first half of each field counts, which is its low half.
#[repr(C)]
struct Operands {
    operand: u64,
    compare: u64,
    old: u64,
}

const _: () = assert!(cfg!(target_endian = "little"));

/// Fields are dropped in this order. The pool outlives the endpoint, which holds its receive buffers.
pub struct OfiWorker {
    regions: Vec<Option<Registration>>,
    probe: Option<Registration>,
    lane: Lane,
    pool_region: Option<Registration>,
    /// Keeps the domain open for `pool_region`.
    domain: Arc<Domain>,
    pool: Pool,
    operations: Vec<Option<Operation>>,
    peers: Vec<Peer>,
    imported: Vec<Key>,
    unposted_receives: Vec<usize>,
    unposted_probes: VecDeque<(Endpoint, Token)>,
    /// Peers for which a flush may be due though no put has completed.
    flushed: Vec<Endpoint>,
    lost: Vec<Endpoint>,
}

// SAFETY: the pointers are descriptors of this worker's own regions, which belong to no thread.
unsafe impl Send for OfiWorker {}

impl OfiWorker {
    pub fn new(lane: Lane) -> Result<Self> {
        let sizes = lane.domain.provider.sizes;
        let mut worker = Self {
            regions: Vec::new(),
            probe: None,
            pool_region: None,
            domain: lane.domain.clone(),
            pool: Pool::new(sizes)?,
            lane,
            operations: vec![None; sizes.slots],
            peers: Vec::new(),
            imported: Vec::new(),
            unposted_receives: (0..sizes.receives).rev().collect(),
            unposted_probes: VecDeque::new(),
            flushed: Vec::new(),
            lost: Vec::new(),
        };
        let (lane, pool) = (&worker.lane, &worker.pool);
        // SAFETY: the worker drops both regions before its pool and its domain.
        unsafe {
            if worker.provider().asks(FI_MR_LOCAL) {
                let (start, len) = (pool.memory.as_mut_ptr(), pool.memory.len());
                worker.pool_region = Some(Registration::new(lane, start, len, memory::LOCAL)?);
            }
            if worker.provider().traits.completes_early {
                worker.probe = Some(Registration::new(lane, pool.spare_word(), 8, FI_REMOTE_READ)?);
            }
        }
        worker.post_receives()?;
        Ok(worker)
    }

    fn provider(&self) -> &Provider {
        &self.domain.provider
    }

    fn pool_descriptor(&self) -> Pointer {
        self.pool_region.as_ref().map_or(null_mut(), |region| region.descriptor)
    }

    fn descriptor(&self, local: Local) -> Pointer {
        let region = local.region.and_then(|region| self.regions[region.0 as usize].as_ref());
        region.map_or(null_mut(), |region| region.descriptor)
    }

    fn peer(&mut self, endpoint: Endpoint) -> &mut Peer {
        &mut self.peers[endpoint.0 as usize]
    }

    fn place(&self, remote: Remote) -> Key {
        let start = self.imported[remote.region.0 as usize];
        Key { address: start.address + remote.offset as u64, ..start }
    }
}

impl Worker for OfiWorker {
    fn address(&self) -> Vec<u8> {
        let probe = self.probe.as_ref().map_or(&[][..], |probe| bytemuck::bytes_of(&probe.key));
        [probe, &self.lane.address].concat()
    }

    fn connect(&mut self, address: &[u8]) -> Result<Endpoint> {
        let probe_len = if self.probe.is_some() { size_of::<Key>() } else { 0 };
        let (probe, lane) = address.split_at_checked(probe_len).ok_or_else(foreign_address)?;
        let probe = bytemuck::try_pod_read_unaligned(probe).unwrap_or_default();
        self.peers.push(Peer::new(self.lane.resolve(lane)?, probe));
        Ok(Endpoint(self.peers.len() as u32 - 1))
    }

    fn send(&mut self, to: Endpoint, message: &[u8]) -> Result<()> {
        // SAFETY: nothing is lent.
        unsafe { self.message(to, [message, &[]], None, Then::Nothing) }
    }

    unsafe fn send_with(
        &mut self,
        to: Endpoint,
        head: &[u8],
        body: Local,
        token: Token,
    ) -> Result<()> {
        let provider = self.provider();
        let can_lend = provider.gathers && (body.region.is_some() || !provider.asks(FI_MR_LOCAL));
        // SAFETY: the caller keeps the body readable.
        unsafe {
            if can_lend {
                self.message(to, [head, &[]], Some(body), Then::Report(token))
            } else {
                self.message(
                    to,
                    [head, slice::from_raw_parts(body.start, body.len)],
                    None,
                    Then::Report(token),
                )
            }
        }
    }

    fn progress(&mut self, events: &mut dyn Events) -> bool {
        self.poll(events)
    }

    fn wait_fd(&self) -> Option<RawFd> {
        self.lane.queue.fd
    }

    fn arm(&mut self) -> bool {
        let starved = self.unposted_receives.len() == self.provider().sizes.receives;
        !starved
            && self.flushed.is_empty()
            && self.unposted_probes.is_empty()
            && self.lost.is_empty()
            && self.lane.arm()
    }

    /// Connections close with the endpoint, which would discard the sends that it still holds.
    fn disconnect(&mut self) -> bool {
        self.pool.is_idle()
    }

    unsafe fn register(
        &mut self,
        start: *mut u8,
        len: usize,
        exposed: bool,
    ) -> Result<(Region, Vec<u8>)> {
        // SAFETY: the caller keeps the range mapped, and the worker drops its regions first.
        let with = |access| unsafe { Registration::new(&self.lane, start, len, access) };
        let region = if exposed {
            with(memory::EXPOSED)
        } else {
            with(memory::LOCAL).or_else(|_| with(memory::SOURCE))
        }?;
        let key = if exposed { bytemuck::bytes_of(&region.key).to_vec() } else { Vec::new() };
        let index = self.regions.iter().position(Option::is_none).unwrap_or_else(|| {
            self.regions.push(None);
            self.regions.len() - 1
        });
        self.regions[index] = Some(region);
        Ok((Region(index as u32), key))
    }

    fn deregister(&mut self, region: Region) {
        self.regions[region.0 as usize] = None;
    }

    fn import(&mut self, _from: Endpoint, key: &[u8]) -> Result<RemoteRegion> {
        let key = bytemuck::try_pod_read_unaligned(key)
            .map_err(|_| Error::Failed(format!("{} bytes are not a libfabric key", key.len())))?;
        self.imported.push(key);
        Ok(RemoteRegion(self.imported.len() as u32 - 1))
    }

    unsafe fn put(&mut self, source: Local, target: Remote, token: Token) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.write(Buffer::Lent(source), target, Some(token)) }
    }

    unsafe fn put_copy(&mut self, source: &[u8], target: Remote) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.write(Buffer::Copied(source), target, None) }
    }

    unsafe fn get(&mut self, dest: Local, source: Remote, token: Token) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            self.transfer(
                source.endpoint,
                self.place(source),
                Buffer::Lent(dest),
                Then::Report(token),
            )
        }
    }

    unsafe fn atomic(&mut self, atomic: Atomic, target: Remote, token: Token) -> Result<()> {
        self.update(atomic, target, token)
    }

    fn flush(&mut self, to: Endpoint, token: Token) -> Result<()> {
        self.peer(to).flush(token);
        self.flushed.push(to);
        Ok(())
    }
}

impl Drop for OfiWorker {
    fn drop(&mut self) {
        // An endpoint does not close while a region is bound to it.
        if self.provider().asks(FI_MR_ENDPOINT) {
            self.pool_region = None;
        }
    }
}
