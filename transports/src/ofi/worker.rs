//! Operations and their completions.
//!
//! Every operation takes a slot of the [`Pool`] and asks for a completion, with explicit flags. None is injected:
//! an injected write may lose its delivery guarantee, and an injected operation that fails names no peer.
//!
//! Where the provider [completes writes early](super::choose::Traits::completes_early), a flush ends with a read of
//! the target's spare word. The target's NIC answers a read only after it has placed the writes before it.

use std::collections::VecDeque;
use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::os::fd::RawFd;
use std::ptr::{self, null_mut};
use std::slice;

use libc::iovec;

use super::Provider;
use super::api::call;
use super::lane::{Lane, atomic_codes, foreign_address};
use super::memory::{self, Key, Registration};
use super::peer::Peer;
use super::pool::{Owner, Pool, Slot};
use super::sys::*;
use crate::fabric::{
    Atomic, AtomicOp, Endpoint, Error, Events, Local, Quality, Region, Remote, RemoteRegion,
    Result, Token, Worker,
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

/// What the provider's call needs to know about the slot and the peer.
struct Posting {
    buffer: *mut u8,
    descriptor: Pointer,
    context: Pointer,
    address: u64,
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
    domain: std::sync::Arc<super::lane::Domain>,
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

    fn post_receives(&mut self) -> Result<()> {
        while let Some(&index) = self.unposted_receives.last() {
            let (buffer, len) =
                (self.pool.large_buffer(index).cast(), self.provider().sizes.message);
            let (descriptor, context) =
                (self.pool_descriptor(), self.pool.context(Owner::Receive(index)));
            // SAFETY: the buffer and the context are this receive's alone, and outlive the endpoint.
            let result = unsafe {
                call!(
                    self.lane.receive(),
                    msg.recv(buffer, len, descriptor, FI_ADDR_UNSPEC, context)
                )
            };
            if result as c_int == -FI_EAGAIN {
                break;
            }
            self.unposted_receives.pop();
            self.provider().api.check("fi_recv", result as c_int)?;
        }
        Ok(())
    }

    /// Takes a slot with room for `len` bytes, and has `post` hand it to the provider's function `name`.
    fn start(
        &mut self,
        name: &str,
        to: Endpoint,
        len: usize,
        then: Then,
        post: impl FnOnce(&Lane, Posting) -> isize,
    ) -> Result<()> {
        let address = self.peer(to).address;
        let slot = self.pool.take(len).ok_or(Error::Busy)?;
        let context = self.pool.context(Owner::Slot(slot.index));
        let posting = Posting {
            buffer: self.pool.buffer(slot),
            descriptor: self.pool_descriptor(),
            context,
            address,
        };
        let result = post(&self.lane, posting) as c_int;
        if result == 0 {
            self.operations[slot.index] = Some(Operation { slot, to, then });
            self.peer(to).accepted();
            return Ok(());
        }
        self.pool.give_back(slot);
        if result != -FI_EAGAIN {
            return Err(self.provider().api.error(name, result));
        }
        if self.provider().traits.quality == Quality::Tcp && self.peer(to).refused() {
            self.lost.push(to);
        }
        Err(Error::Busy)
    }

    /// Sends a copy of both parts of `copied`, followed by `lent`.
    ///
    /// # Safety
    /// `lent` stays readable until the operation completes, and is registered if the provider asks for that.
    unsafe fn message(
        &mut self,
        to: Endpoint,
        copied: [&[u8]; 2],
        lent: Option<Local>,
        then: Then,
    ) -> Result<()> {
        let len = copied[0].len() + copied[1].len();
        let (body, body_descriptor) = lent.map_or((span(null_mut(), 0), null_mut()), |body| {
            (span(body.start, body.len), self.descriptor(body))
        });
        // SAFETY: the slot's buffer holds `len` bytes. The provider keeps none of the arrays.
        self.start("fi_sendmsg", to, len, then, |lane, slot| unsafe {
            ptr::copy_nonoverlapping(copied[0].as_ptr(), slot.buffer, copied[0].len());
            ptr::copy_nonoverlapping(
                copied[1].as_ptr(),
                slot.buffer.add(copied[0].len()),
                copied[1].len(),
            );
            let (parts, mut descriptors) =
                ([span(slot.buffer, len), body], [slot.descriptor, body_descriptor]);
            let message = fi_msg {
                msg_iov: parts.as_ptr(),
                desc: descriptors.as_mut_ptr(),
                iov_count: 1 + usize::from(lent.is_some()),
                addr: slot.address,
                context: slot.context,
                data: 0,
            };
            call!(lane.transmit, msg.sendmsg(&message, FI_COMPLETION | FI_INJECT_COMPLETE))
        })
    }

    /// Writes if `then` is [`Then::Delivered`], and otherwise reads.
    ///
    /// # Safety
    /// A lent buffer lasts until the operation completes, and `place` has room for it.
    unsafe fn transfer(
        &mut self,
        to: Endpoint,
        place: Key,
        buffer: Buffer,
        then: Then,
    ) -> Result<()> {
        let write = matches!(then, Then::Delivered { .. });
        let (room, lent_descriptor) = match buffer {
            Buffer::Lent(local) => (0, self.descriptor(local)),
            Buffer::Copied(bytes) => (bytes.len(), null_mut()),
        };
        let name = if write { "fi_writemsg" } else { "fi_readmsg" };
        // SAFETY: the slot's buffer holds `room` bytes. The provider keeps none of the structures.
        self.start(name, to, room, then, |lane, slot| unsafe {
            let (local, mut descriptor) = match buffer {
                Buffer::Lent(local) => (span(local.start, local.len), lent_descriptor),
                Buffer::Copied(bytes) => {
                    ptr::copy_nonoverlapping(bytes.as_ptr(), slot.buffer, room);
                    (span(slot.buffer, room), slot.descriptor)
                }
            };
            let remote = fi_rma_iov { addr: place.address, len: local.iov_len, key: place.key };
            let message = fi_msg_rma {
                msg_iov: &local,
                desc: &mut descriptor,
                iov_count: 1,
                addr: slot.address,
                rma_iov: &remote,
                rma_iov_count: 1,
                context: slot.context,
                data: 0,
            };
            if write {
                call!(lane.transmit, rma.writemsg(&message, FI_COMPLETION | FI_DELIVERY_COMPLETE))
            } else {
                call!(lane.transmit, rma.readmsg(&message, FI_COMPLETION))
            }
        })
    }

    /// # Safety
    /// As for [`transfer`](Self::transfer).
    unsafe fn write(&mut self, source: Buffer, target: Remote, token: Option<Token>) -> Result<()> {
        let then = Then::Delivered { span: self.peer(target.endpoint).span(), token };
        // SAFETY: the caller's promise.
        unsafe { self.transfer(target.endpoint, self.place(target), source, then) }?;
        self.peer(target.endpoint).put_started();
        Ok(())
    }

    fn finish(&mut self, index: usize) -> Option<Operation> {
        let operation = self.operations[index].take()?;
        self.pool.give_back(operation.slot);
        self.peer(operation.to).completed();
        Some(operation)
    }

    fn complete(&mut self, entry: fi_cq_msg_entry, events: &mut dyn Events) {
        let operation = match self.pool.owner(entry.op_context) {
            Some(Owner::Receive(index)) => {
                let len = entry.len.min(self.provider().sizes.message);
                // SAFETY: the provider has given the buffer back, and it holds a whole message.
                events
                    .message(unsafe { slice::from_raw_parts(self.pool.large_buffer(index), len) });
                return self.unposted_receives.push(index);
            }
            Some(Owner::Slot(index)) => self.finish(index),
            None => None,
        };
        let Some(Operation { slot, to, then }) = operation else { return };
        match then {
            Then::Nothing => {}
            Then::Report(token) => events.done(token, 0),
            Then::Delivered { span, token } => {
                token.into_iter().for_each(|token| events.done(token, 0));
                self.peer(to).put_delivered(span);
                self.settle_flushes(to, events);
            }
            Then::Fetched(token) => {
                // SAFETY: `atomic` put its operands there, and the slot has not been taken again.
                events.done(token, unsafe { (*self.pool.buffer(slot).cast::<Operands>()).old });
            }
            Then::Probed(token) => {
                self.peer(to).probes -= 1;
                events.done(token, 0);
            }
        }
    }

    #[cold]
    fn fail(&mut self, events: &mut dyn Events) {
        let Some((context, cause)) = self.lane.read_error() else { return };
        let peer = match self.pool.owner(context) {
            Some(Owner::Slot(index)) => self.finish(index).map(|operation| operation.to),
            Some(Owner::Receive(index)) => {
                self.unposted_receives.push(index);
                None
            }
            None => None,
        };
        events.failed(peer, &cause);
    }

    fn settle_flushes(&mut self, to: Endpoint, events: &mut dyn Events) {
        while let Some(due) = self.peer(to).next_due() {
            if due.after_puts && self.probe.is_some() {
                self.peer(to).probes += 1;
                self.unposted_probes.push_back((to, due.token));
            } else {
                events.done(due.token, 0);
            }
        }
    }

    fn post_probes(&mut self, events: &mut dyn Events) {
        while let Some(&(to, token)) = self.unposted_probes.front() {
            let place = self.peer(to).probe;
            // SAFETY: the peer's spare word has 8 bytes.
            match unsafe { self.transfer(to, place, Buffer::Copied(&[0; 8]), Then::Probed(token)) }
            {
                Ok(()) => {}
                Err(Error::Busy) => return,
                Err(Error::Failed(cause)) => events.failed(Some(to), &cause),
            }
            self.unposted_probes.pop_front();
        }
    }
}

/// The origin's side of a transfer: the caller's memory, or a copy in the slot.
#[derive(Clone, Copy)]
enum Buffer<'a> {
    Lent(Local),
    Copied(&'a [u8]),
}

fn span(start: *mut u8, len: usize) -> iovec {
    iovec { iov_base: start.cast(), iov_len: len }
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
        let mut entries = [MaybeUninit::uninit(); 32];
        let read = self.lane.read(&mut entries);
        let happened =
            read as c_int != -FI_EAGAIN || !self.flushed.is_empty() || !self.lost.is_empty();
        match read as c_int {
            0.. => {
                for entry in &entries[..read as usize] {
                    // SAFETY: the provider has filled in this many.
                    self.complete(unsafe { entry.assume_init() }, events);
                }
            }
            code if code == -FI_EAGAIN => {}
            code if code == -FI_EAVAIL => self.fail(events),
            code => events.failed(None, &self.provider().api.error("fi_cq_read", code).to_string()),
        }
        if let Err(error) = self.post_receives() {
            events.failed(None, &error.to_string());
        }
        while let Some(to) = self.flushed.pop() {
            self.settle_flushes(to, events);
        }
        self.post_probes(events);
        while let Some(peer) = self.lost.pop() {
            events.failed(Some(peer), "libfabric: the connection closed, and cannot be made again");
        }
        happened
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
        let (place, (datatype, op)) = (self.place(target), atomic_codes(atomic.op, atomic.width));
        let compares = atomic.op == AtomicOp::CompareSwap;
        let name = if compares { "fi_compare_atomicmsg" } else { "fi_fetch_atomicmsg" };
        // SAFETY: a slot's buffer is aligned, and is the provider's until the operation completes.
        self.start(
            name,
            target.endpoint,
            size_of::<Operands>(),
            Then::Fetched(token),
            |lane, mut slot| unsafe {
                let operands = slot.buffer.cast::<Operands>();
                operands.write(Operands {
                    operand: atomic.operand,
                    compare: atomic.compare,
                    old: 0,
                });
                let [operand, compare, old] = [
                    &raw mut (*operands).operand,
                    &raw mut (*operands).compare,
                    &raw mut (*operands).old,
                ]
                .map(|word| fi_ioc { addr: word.cast(), count: 1 });
                let remote = fi_rma_ioc { addr: place.address, count: 1, key: place.key };
                let desc = &raw mut slot.descriptor;
                let message = fi_msg_atomic {
                    msg_iov: &operand,
                    desc,
                    iov_count: 1,
                    addr: slot.address,
                    rma_iov: &remote,
                    rma_iov_count: 1,
                    datatype,
                    op,
                    context: slot.context,
                    data: 0,
                };
                if compares {
                    call!(
                        lane.transmit,
                        atomic.compwritemsg(
                            &message,
                            &compare,
                            desc,
                            1,
                            &old,
                            desc,
                            1,
                            FI_COMPLETION
                        )
                    )
                } else {
                    call!(
                        lane.transmit,
                        atomic.readwritemsg(&message, &old, desc, 1, FI_COMPLETION)
                    )
                }
            },
        )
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
