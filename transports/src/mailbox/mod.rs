//! Messages between the processes of one node, through memory that they all map.
//!
//! This is how a job without a network reaches memory that a peer has not shared. Each process has one mailbox: a
//! ring of slots that many fill and its owner empties. All-zero memory is an empty mailbox, so none is touched
//! before it is used, and a message can be left before its owner has started.

mod ring;

use std::cell::UnsafeCell;
use std::os::fd::RawFd;
use std::ptr::{self, NonNull};
use std::slice;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};

use rustix::thread::futex;

use crate::fabric::{
    Endpoint, Error, Events, Fabric, Local, Properties, Quality, Result, Token, Worker,
};

use ring::Ring;

const SLOTS: usize = 32;
const MAX_MESSAGE: usize = 16 * 1024 - 8;

/// The size of one mailbox, in whole pages of any size.
pub const MAILBOX_BYTES: usize = size_of::<Mailbox>().next_multiple_of(64 * 1024);

#[repr(C)]
struct Slot {
    len: UnsafeCell<usize>,
    bytes: UnsafeCell<[u8; MAX_MESSAGE]>,
}

#[repr(C)]
struct Mailbox {
    ring: Ring<AtomicU32, SLOTS>,
    slots: [Slot; SLOTS],
}

// SAFETY: the ring gives each slot to one sender, and then to the owner.
unsafe impl Sync for Mailbox {}

/// Opens the fabric for process `own` of those whose mailboxes are listed. It makes one worker, whose address is
/// [`address(own)`](address).
///
/// # Safety
/// Each pointer is to [`MAILBOX_BYTES`] page-aligned bytes that were zero at first, serve no other purpose and
/// outlive the worker. All processes list the same mailboxes in the same order.
pub unsafe fn open(mailboxes: &[NonNull<u8>], own: usize) -> Box<dyn Fabric> {
    let properties = Properties {
        library: "shared memory".into(),
        provider: "mailbox".into(),
        remarks: Vec::new(),
        quality: Quality::Fallback,
        max_message: MAX_MESSAGE,
        rma: None,
    };
    // SAFETY: the caller's promise. Zero is a valid value of every field.
    let mailboxes = mailboxes.iter().map(|start| unsafe { start.cast().as_ref() }).collect();
    Box::new(Mailboxes { properties, mailboxes, own, has_worker: AtomicBool::new(false) })
}

/// The address of a process's worker, which needs no exchange.
pub fn address(process: usize) -> Vec<u8> {
    process.to_le_bytes().to_vec()
}

struct Mailboxes {
    properties: Properties,
    mailboxes: Vec<&'static Mailbox>,
    own: usize,
    has_worker: AtomicBool,
}

impl Fabric for Mailboxes {
    fn properties(&self) -> &Properties {
        &self.properties
    }

    fn worker(&self) -> Result<Box<dyn Worker>> {
        if self.has_worker.swap(true, Relaxed) {
            return Err(Error::Failed("a mailbox has only one worker".into()));
        }
        let (mailboxes, own) = (self.mailboxes.clone(), self.own);
        Ok(Box::new(Owner { mailboxes, own, endpoints: Vec::new(), done: Vec::new() }))
    }
}

struct Owner {
    mailboxes: Vec<&'static Mailbox>,
    own: usize,
    endpoints: Vec<&'static Mailbox>,
    done: Vec<Token>,
}

impl Mailbox {
    /// # Safety
    /// `body` is readable for `body_len` bytes.
    unsafe fn leave(&self, head: &[u8], body: *const u8, body_len: usize) -> Result<()> {
        assert!(head.len() + body_len <= MAX_MESSAGE);
        let fill = |index: usize| {
            let (slot, bytes) = (&self.slots[index], self.slots[index].bytes.get().cast::<u8>());
            // SAFETY: the slot is ours, and has room for both parts.
            unsafe {
                slot.len.get().write(head.len() + body_len);
                ptr::copy_nonoverlapping(head.as_ptr(), bytes, head.len());
                ptr::copy_nonoverlapping(body, bytes.add(head.len()), body_len);
            }
        };
        if self.ring.push(fill).ok_or(Error::Busy)? {
            _ = futex::wake(&self.ring.doorbell, futex::Flags::empty(), 1);
        }
        Ok(())
    }
}

impl Worker for Owner {
    fn address(&self) -> Vec<u8> {
        address(self.own)
    }

    fn connect(&mut self, address: &[u8]) -> Result<Endpoint> {
        let mailbox = address
            .try_into()
            .ok()
            .and_then(|index| self.mailboxes.get(usize::from_le_bytes(index)));
        self.endpoints
            .push(mailbox.ok_or_else(|| Error::Failed("there is no such mailbox".into()))?);
        Ok(Endpoint(self.endpoints.len() as u32 - 1))
    }

    fn send(&mut self, to: Endpoint, message: &[u8]) -> Result<()> {
        // SAFETY: the body is empty.
        unsafe { self.endpoints[to.0 as usize].leave(message, ptr::dangling(), 0) }
    }

    unsafe fn send_with(
        &mut self,
        to: Endpoint,
        head: &[u8],
        body: Local,
        token: Token,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.endpoints[to.0 as usize].leave(head, body.start, body.len) }?;
        self.done.push(token);
        Ok(())
    }

    fn progress(&mut self, events: &mut dyn Events) -> bool {
        let mailbox = self.mailboxes[self.own];
        let mut worked = !self.done.is_empty();
        self.done.drain(..).for_each(|token| events.done(token, 0));
        let mut read = |index: usize| {
            let Slot { len, bytes } = &mailbox.slots[index];
            // SAFETY: the slot is ours, and its sender has written that many bytes.
            events.message(unsafe {
                slice::from_raw_parts(bytes.get().cast(), MAX_MESSAGE.min(*len.get()))
            });
        };
        worked |= (0..SLOTS).take_while(|_| mailbox.ring.pop(&mut read)).count() > 0;
        worked
    }

    fn wait_fd(&self) -> Option<RawFd> {
        None
    }

    fn doorbell(&self) -> Option<NonNull<AtomicU32>> {
        Some(NonNull::from(&*self.mailboxes[self.own].ring.doorbell))
    }

    fn arm(&mut self) -> bool {
        self.done.is_empty() && self.mailboxes[self.own].ring.arm()
    }

    fn disconnect(&mut self) -> bool {
        true
    }
}
