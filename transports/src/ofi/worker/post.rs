//! Handing operations to the provider.
//!
//! Every operation takes a slot of the pool and asks for a completion, with explicit flags. None is injected: an
//! injected write may lose its delivery guarantee, and an injected operation that fails names no peer.

use std::ffi::c_int;
use std::ptr::{self, null_mut};

use libc::iovec;

use super::{OfiWorker, Operands, Operation, Then};
use crate::fabric::{Atomic, AtomicOp, Endpoint, Error, Local, Quality, Remote, Result, Token};
use crate::ofi::api::call;
use crate::ofi::lane::{Lane, atomic_codes};
use crate::ofi::memory::Key;
use crate::ofi::pool::Owner;
use crate::ofi::sys::*;

/// What the provider's call needs to know about the slot and the peer.
struct Posting {
    buffer: *mut u8,
    descriptor: Pointer,
    context: Pointer,
    address: u64,
}

/// The origin's side of a transfer: the caller's memory, or a copy in the slot.
#[derive(Clone, Copy)]
pub(super) enum Buffer<'a> {
    Lent(Local),
    Copied(&'a [u8]),
}

fn span(start: *mut u8, len: usize) -> iovec {
    iovec { iov_base: start.cast(), iov_len: len }
}

impl OfiWorker {
    pub(super) fn post_receives(&mut self) -> Result<()> {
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
    pub(super) unsafe fn message(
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
    pub(super) unsafe fn transfer(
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
    pub(super) unsafe fn write(
        &mut self,
        source: Buffer,
        target: Remote,
        token: Option<Token>,
    ) -> Result<()> {
        let then = Then::Delivered { span: self.peer(target.endpoint).span(), token };
        // SAFETY: the caller's promise.
        unsafe { self.transfer(target.endpoint, self.place(target), source, then) }?;
        self.peer(target.endpoint).put_started();
        Ok(())
    }

    pub(super) fn update(&mut self, atomic: Atomic, target: Remote, token: Token) -> Result<()> {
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
}
