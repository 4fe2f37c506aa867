//! The shared memory of a group on one node: a slot for each member in each bank.
//!
//! The first member takes it from its pool and offers it under the group's id, so a group needs no
//! symmetric memory and no parent to come into being, and there can be any number of them.

use super::steps::Stamps;
use crate::Members;
use crate::call::Call;
use crate::presence::{HasLeft, check_present, is_gone};
use farside_runtime::memory::PoolBlock;
use farside_runtime::wait::{self, Waiter};
use farside_runtime::{Job, Result};
use std::cell::UnsafeCell;
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering};

/// The most bytes that travel in a slot. The first 48 share a cache line with the stamp.
pub(super) const PAYLOAD: usize = 496;

#[repr(C, align(128))]
pub(super) struct Slot {
    stamp: AtomicU32,
    what: AtomicU32,
    len: AtomicUsize,
    payload: UnsafeCell<[u8; PAYLOAD]>,
}

impl Slot {
    /// Aligned to 16 bytes. The stamps order all access to it.
    #[inline]
    pub(super) fn payload(&self) -> *mut u8 {
        self.payload.get().cast()
    }

    #[inline]
    pub(super) fn call(&self) -> Call {
        Call { what: self.what.load(Ordering::Relaxed), len: self.len.load(Ordering::Relaxed) }
    }

    #[inline]
    pub(super) fn set_call(&self, call: Call) {
        self.what.store(call.what, Ordering::Relaxed);
        self.len.store(call.len, Ordering::Relaxed);
    }
}

/// Comes before the slots.
#[repr(C, align(128))]
struct Header {
    sleepers: AtomicU32,
    /// The members besides the first that use the board.
    attached: AtomicUsize,
    detached: AtomicUsize,
}

pub(super) struct Board {
    pub(super) job: &'static Job,
    pub(super) pes: Members,
    own: usize,
    has_left: HasLeft,
    header: *const Header,
    /// The first member's.
    memory: Option<PoolBlock>,
}

// SAFETY: the header and slots are shared between processes as it is.
unsafe impl Send for Board {}

impl Board {
    /// Collective over `pes`, which are on this node. This PE has rank `own`.
    pub(super) fn open(
        job: &'static Job,
        id: u64,
        pes: Members,
        own: usize,
        has_left: HasLeft,
    ) -> Result<Self> {
        let host = pes.pe(0);
        let offers = &job.segments().control(host).expect("the members share a node").offers;
        let key = id | 1;
        if own != 0 {
            let mut waiter = Waiter::default();
            let offer = loop {
                let gone = is_gone(&waiter, host, has_left, |pe| job.is_leaving(pe));
                // [offer]
                if let Some(offer) =
                    offers.iter().find(|offer| offer.key.load(Ordering::Acquire) == key)
                {
                    break offer;
                }
                check_present(host, gone)?;
                waiter.pause();
            };
            let header = job.segments().address(host, offer.offset.load(Ordering::Relaxed));
            let header = header.expect("as above").cast();
            let board = Self { job, pes, own, has_left, header, memory: None };
            board.header().attached.fetch_add(1, Ordering::Release); // [attached]
            return Ok(board);
        }
        let len = size_of::<Header>() + pes.len() * Self::BANKS as usize * size_of::<Slot>();
        let memory = PoolBlock::new(job, len, align_of::<Slot>())?;
        // SAFETY: the block is ours alone so far.
        unsafe { memory.start().write_bytes(0, len) };
        let claim = |slot: &AtomicUsize| {
            slot.compare_exchange(0, memory.offsets().start, Ordering::Acquire, Ordering::Relaxed)
                .is_ok() // [slot]
        };
        let offer = wait::until(|| offers.iter().find(|offer| claim(&offer.offset)));
        offer.key.store(key, Ordering::Release); // [offer]
        let board =
            Self { job, pes, own, has_left, header: memory.start().cast(), memory: Some(memory) };
        let all = board.await_others(&board.header().attached); // [attached]
        offer.key.store(0, Ordering::Relaxed);
        offer.offset.store(0, Ordering::Release); // [slot]
        all.map(|()| board)
    }

    /// Collective. The memory goes once all members are done with it.
    pub(super) fn close(self) -> Result {
        if self.memory.is_some() {
            return self.await_others(&self.header().detached); // [detached]
        }
        self.header().detached.fetch_add(1, Ordering::Release); // [detached]
        Ok(())
    }

    /// Whether [`close`](Self::close) would return at once.
    pub(super) fn can_close(&self) -> bool {
        self.memory.is_none()
            || self.header().detached.load(Ordering::Acquire) + 1 == self.pes.len() // [detached]
    }

    fn await_others(&self, count: &AtomicUsize) -> Result {
        let mut waiter = Waiter::default();
        loop {
            // A member counts itself before it leaves, so those that left are counted by now.
            // To look at every member costs a page table for each, which a short wait is not worth.
            let left =
                self.pes.iter().filter(|&pe| waiter.is_overdue() && self.is_gone(&waiter, pe));
            let (leavers, last) = left.fold((0, 0), |(leavers, _), pe| (leavers + 1, pe));
            let counted = count.load(Ordering::Acquire);
            if counted + 1 == self.pes.len() {
                return Ok(());
            }
            check_present(last, leavers > counted)?;
            waiter.pause();
        }
    }

    #[inline]
    fn is_gone(&self, waiter: &Waiter, pe: usize) -> bool {
        is_gone(waiter, pe, self.has_left, |pe| self.job.is_leaving(pe))
    }

    #[inline]
    fn header(&self) -> &Header {
        // SAFETY: the board stays mapped while the job runs.
        unsafe { &*self.header }
    }

    #[inline]
    pub(super) fn slot(&self, member: usize, bank: u32) -> &Slot {
        debug_assert!(member < self.pes.len() && bank < Self::BANKS);
        // SAFETY: `open` made that many slots after the header.
        unsafe {
            &*self.header.add(1).cast::<Slot>().add(member * Self::BANKS as usize + bank as usize)
        }
    }
}

impl Stamps for Board {
    const BANKS: u32 = 4;

    #[inline]
    fn members(&self) -> usize {
        self.pes.len()
    }

    #[inline]
    fn own(&self) -> usize {
        self.own
    }

    #[inline]
    fn load(&self, member: usize, bank: u32, order: Ordering) -> u32 {
        self.slot(member, bank).stamp.load(order)
    }

    #[inline]
    fn store(&self, bank: u32, stamp: u32, order: Ordering) {
        let word = &self.slot(self.own, bank).stamp;
        word.store(stamp, order);
        wait::wake(word, &self.header().sleepers);
    }

    fn wait(&self, member: usize, bank: u32, ready: impl Fn(u32) -> bool) -> Result {
        let (word, mut waiter) = (&self.slot(member, bank).stamp, Waiter::default());
        loop {
            let gone = self.is_gone(&waiter, self.pes.pe(member));
            let seen = word.load(Ordering::Relaxed);
            if ready(seen) {
                return Ok(());
            }
            if gone {
                return check_present(self.pes.pe(member), gone);
            }
            waiter.pause_on(word, seen, &self.header().sleepers);
        }
    }
}
