//! What an origin keeps for each target, and how it picks the route of an operation.
//!
//! While messages to a target are outstanding its shortcut is clear, and an operation that could be
//! loads and stores first waits for them. So a change of route keeps the order of accumulates.

use crate::control::Control;
use crate::outbox::{Outbox, not_attached};
use crate::route::{Atlas, Mapped, Shortcut};
use crate::transfer::Transfer;
use crate::update::{Place, Stripes};
use crate::window::Window;
use farside_compat::{Result, abi, error};
use farside_runtime::copy_plan::Run;
use std::ops::ControlFlow::{Break, Continue};
use std::ops::Range;
use std::ptr::with_exposed_provenance_mut as pointer;
use std::sync::atomic::{AtomicBool, AtomicU8, Ordering};
use std::sync::{Mutex, OnceLock};

/// Values of [`Peer::epoch`] and [`Window::epoch`]. The odd ones are passive.
pub mod epoch {
    pub const NONE: u8 = 0;
    /// After a fence for the window, and after a start for a target.
    pub const ACTIVE: u8 = 2;
    pub const SHARED: u8 = 1;
    pub const EXCLUSIVE: u8 = 3;
    /// With `MPI_MODE_NOCHECK`, so that no lock is taken.
    pub const UNCHECKED: u8 = 5;

    #[inline(always)]
    pub fn is_passive(epoch: u8) -> bool {
        epoch & 1 != 0
    }
}

/// The shared words of a target on this node.
#[derive(Clone, Copy)]
pub struct Near {
    pub control: Control,
    pub stripes: &'static Stripes,
}

/// One target. What the short paths read comes first.
#[repr(C, align(64))]
pub struct Peer {
    pub shortcut: Shortcut,
    pub unit: usize,
    pub near: Option<Near>,
    /// The access epoch that names this target.
    pub epoch: AtomicU8,
    /// Its outbox is not idle.
    pub busy: AtomicBool,
    /// How often it has been named in this rank's posts, and in its starts.
    pub posts: AtomicU8,
    pub starts: AtomicU8,
    /// The address of its window in its own process, and the size.
    pub base: usize,
    pub size: usize,
    /// Where all of its window is mapped for good.
    pub mapped: Option<usize>,
    pub rank: usize,
    pub pe: usize,
    pub link: OnceLock<Box<Mutex<Link>>>,
}

impl Peer {
    /// The place of the byte at `offset` of its window, which is mapped at `here`.
    #[inline(always)]
    pub fn place(&self, here: *mut u8, offset: usize) -> Option<Place<'static>> {
        Some(Place {
            here,
            there: self.base.wrapping_add(offset),
            stripes: self.near.as_ref()?.stripes,
        })
    }
}

/// What it takes to reach memory that is not mapped for good.
pub struct Link {
    pub outbox: Outbox,
    atlas: Atlas,
    /// The lock of the current `MPI_Win_lock_all` has been taken on another node.
    pub locked: bool,
}

/// How far an operation has come.
pub enum Issued {
    Done,
    /// It is done when the outbox's message of this number is.
    Sent(u64),
}

impl Window {
    /// Runs `work` on the link to `peer`.
    pub(crate) fn with_link<T>(&self, peer: &Peer, work: impl FnOnce(&mut Link) -> T) -> T {
        let link = peer.link.get_or_init(|| {
            let net = self.job.net().expect("a window that needs the engine has started it");
            let outbox = Outbox::new(net, peer.pe, peer.rank, self.id, self.is_dynamic());
            Box::new(Mutex::new(Link { outbox, atlas: Atlas::default(), locked: false }))
        });
        let link = &mut *link.lock().unwrap();
        let value = work(link);
        let busy = !link.outbox.is_idle();
        if peer.busy.load(Ordering::Relaxed) != busy {
            peer.busy.store(busy, Ordering::Release); // [idle]
            self.busy_peers.fetch_add(if busy { 1 } else { usize::MAX }, Ordering::Release); // [idle]
        }
        value
    }

    /// Issues `transfer` at `displacement` of `peer`. With `promptly`, no batch holds it back.
    ///
    /// # Safety
    /// Its buffers are valid, the result until the operation is done.
    #[inline]
    pub(crate) unsafe fn issue(
        &self,
        peer: &Peer,
        displacement: i64,
        transfer: &Transfer,
        promptly: bool,
    ) -> Result<Issued> {
        let (offset, offsets) = self.check_range(peer, displacement, transfer)?;
        let there = peer.base.wrapping_add(offset);
        let shortcut = |near: Near| peer.shortcut.find(&near.control, offsets.start, offsets.len());
        let known =
            peer.near.and_then(shortcut).map(|here| here.addr().wrapping_sub(offsets.start));
        let base = match known {
            Some(base) => base,
            _ if peer.rank == self.rank => self.find_own(peer, there, transfer)?,
            _ => {
                let sent_or_base = self.with_link(peer, |link| {
                    if let Some(base) = self.find_mapped(peer, link, &offsets)? {
                        return Ok(Continue(base));
                    }
                    // SAFETY: the caller's promise.
                    unsafe { self.send(peer, link, transfer, there, promptly) }.map(Break)
                });
                match sent_or_base? {
                    Break(sent) => return Ok(sent),
                    Continue(base) => base,
                }
            }
        };
        self.note_store();
        let place = peer.place(pointer(base.wrapping_add(offset)), offset);
        // SAFETY: the caller's promise, and all the target's bytes are mapped from `base` on.
        unsafe { transfer.apply(place.expect("mapped memory is on this node")) };
        Ok(Issued::Done)
    }

    /// Issues `transfer` as messages, at `address` of `peer`.
    ///
    /// # Safety
    /// As for [`issue`](Self::issue).
    #[inline]
    unsafe fn send(
        &self,
        peer: &Peer,
        link: &mut Link,
        transfer: &Transfer,
        address: usize,
        promptly: bool,
    ) -> Result<Issued> {
        self.join_lock_all(peer, link)?;
        // SAFETY: the caller's promise.
        unsafe { link.outbox.add(transfer, address)? };
        // The batch can wait for the unlock or the complete, which has to send a message anyway.
        let held =
            link.outbox.is_unclaimed() || peer.epoch.load(Ordering::Relaxed) == epoch::ACTIVE;
        if promptly || !held {
            link.outbox.send()?;
        }
        Ok(Issued::Sent(link.outbox.sent()))
    }

    /// The displacement in bytes, and the offsets of all that the operation reaches.
    fn check_range(
        &self,
        peer: &Peer,
        displacement: i64,
        transfer: &Transfer,
    ) -> Result<(usize, Range<usize>)> {
        let (offset, bounds) =
            (i128::from(displacement) * peer.unit as i128, &transfer.layout.bounds);
        let (start, end) = (offset + bounds.start, offset + bounds.end);
        let Peer { rank, size, .. } = *peer;
        if start >= 0 && end <= if self.is_dynamic() { isize::MAX as i128 } else { size as i128 } {
            return Ok((offset as usize, start as usize..end as usize));
        }
        Err(match self.flavor {
            abi::WIN_FLAVOR_DYNAMIC => not_attached(rank, start as usize, (end - start) as usize),
            _ => error!(
                ERR_RMA_RANGE,
                "displacement {displacement} reaches bytes {start} to {end} of rank {rank}, whose window has {size}"
            ),
        })
    }

    /// Checks an access at `address` of this rank's own regions, and returns its base.
    fn find_own(&self, peer: &Peer, address: usize, transfer: &Transfer) -> Result<usize> {
        let (regions, mut refusal) = (self.exposure.regions.lock().unwrap(), None);
        transfer.layout.plan.for_each_run(0..transfer.len, |run| {
            let outside = regions
                .first_outside(Run { offset: run.offset.wrapping_add_unsigned(address), ..run });
            refusal = refusal
                .take()
                .or(outside.map(|address| not_attached(peer.rank, address, run.block)));
        });
        if let Some(&Range { start, end }) = regions.at(address).map(|region| &region.addresses) {
            let mapped = Mapped { offsets: start - peer.base..end - peer.base, here: start };
            peer.shortcut.set(self.exposure.control.generation(), &mapped);
        }
        refusal.map_or(Ok(peer.base), Err)
    }

    /// Where the base of `peer` would be here, if loads and stores are the route to `offsets`.
    fn find_mapped(
        &self,
        peer: &Peer,
        link: &mut Link,
        offsets: &Range<usize>,
    ) -> Result<Option<usize>> {
        let Some(Near { control, .. }) = peer.near else { return Ok(None) };
        let generation = control.generation();
        link.atlas.renew(generation);
        let mapped = match link.atlas.find(offsets.start) {
            Some(mapped) => mapped,
            // Its one region has not moved yet.
            None if generation == 0 && !self.is_dynamic() => Mapped::default(),
            None => match link.outbox.locate(peer.base + offsets.start)? {
                found if found.region[1] == 0 => {
                    return Err(not_attached(peer.rank, offsets.start, offsets.len()));
                }
                found => link.atlas.learn(self.job, peer.pe, peer.base, &found),
            },
        };
        let base = mapped.base_for(offsets);
        if base.is_some() {
            link.outbox.settle()?;
            peer.shortcut.set(generation, &mapped);
        } else {
            peer.shortcut.clear();
        }
        Ok(base)
    }
}
