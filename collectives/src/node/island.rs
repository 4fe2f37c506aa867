//! What the collectives within a node are made of: steps with a payload, and buffers that peers can reach.

use super::board::{Board, PAYLOAD};
use super::conveyor::Conveyor;
use super::steps::{Stamps, Steps};
use crate::call::Call;
use crate::{Habits, Members};
use farside_runtime::memory::{LINE, PoolBlock};
use farside_runtime::{Job, Result, shm};
use std::cell::UnsafeCell;

/// Consecutive members of a group that share a node.
///
/// The unsafe methods' callers promise that each buffer is valid for what the collective does with
/// it, and that no other thread uses it meanwhile.
pub(crate) struct Island {
    pub(super) board: Board,
    pub(super) steps: Steps,
    pub(super) conveyor: Conveyor,
    staging: Option<PoolBlock>,
    /// A copy of this member's payload. A peer that reads the slot may take its line away.
    own_payload: Box<UnsafeCell<[u128; PAYLOAD / 16]>>,
}

/// A member's buffers, as offsets in its segment. A destination that peers cannot map is `None`.
#[derive(Clone, Copy)]
pub(super) struct Buffers {
    pub(super) source: usize,
    pub(super) dest: Option<usize>,
}

impl Island {
    /// A staging block above this size is not kept for the next call.
    const KEPT_STAGING: usize = 4 << 20;

    /// Collective over `pes`. This PE has rank `own`.
    pub(crate) fn open(
        job: &'static Job,
        id: u64,
        pes: Members,
        own: usize,
        habits: Habits,
    ) -> Result<Self> {
        Ok(Self {
            board: Board::open(job, id, pes, own, habits.has_left)?,
            steps: Steps::default(),
            conveyor: Conveyor::new(habits.private_buffers),
            staging: None,
            own_payload: Box::new([0; PAYLOAD / 16].into()),
        })
    }

    /// Collective.
    pub(crate) fn close(self) -> Result {
        self.board.close()
    }

    pub(crate) fn can_close(&self) -> bool {
        self.board.can_close()
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.board.members()
    }

    #[inline]
    pub(crate) fn own(&self) -> usize {
        self.board.own()
    }

    /// The payload of `member` in this step.
    #[inline]
    pub(super) fn payload(&self, member: usize) -> *mut u8 {
        if member == self.own() {
            return self.own_payload.get().cast();
        }
        self.board.slot(member, self.steps.bank(&self.board)).payload()
    }

    /// Takes a step whose payload is `len` bytes at `source`, and waits for nobody.
    #[inline]
    pub(super) unsafe fn post(&mut self, call: Call, source: *const u8, len: usize) -> Result {
        assert!(len <= PAYLOAD);
        self.steps.begin(&self.board)?;
        let slot = self.board.slot(self.own(), self.steps.bank(&self.board));
        // SAFETY: both have room, and `begin` made the slot ours.
        unsafe {
            shm::copy(self.payload(self.own()), source, len);
            shm::copy(slot.payload(), source, len);
        }
        self.stamp(call);
        Ok(())
    }

    /// Publishes this member's slot.
    #[inline]
    pub(super) fn stamp(&self, call: Call) {
        self.board.slot(self.own(), self.steps.bank(&self.board)).set_call(call);
        self.steps.post(&self.board);
    }

    #[inline]
    pub(super) fn check(&self, member: usize, call: Call) -> Result {
        let theirs = self.board.slot(member, self.steps.bank(&self.board)).call();
        call.expect_of(|| self.board.pes.pe(member), theirs)
    }

    /// Waits until all members have posted `call`.
    #[inline]
    pub(super) fn gather(&mut self, call: Call) -> Result {
        self.steps.await_all(&self.board)?;
        (0..self.len())
            .filter(|&member| member != self.own())
            .try_for_each(|member| self.check(member, call))
    }

    #[inline]
    fn announce(&mut self, call: Call) -> Result {
        // SAFETY: no bytes are read.
        unsafe { self.post(call, std::ptr::dangling(), 0) }
    }

    #[inline]
    pub(crate) fn barrier(&mut self) -> Result {
        self.meet(Call::BARRIER)
    }

    /// A barrier at which all members must be in `call`.
    #[inline]
    pub(crate) fn meet(&mut self, call: Call) -> Result {
        self.announce(call)?;
        self.gather(call)
    }

    /// The step after which no member uses another's buffers.
    pub(super) fn release(&mut self) -> Result {
        self.meet(Call::RELEASE)
    }

    /// Frees a large staging block. Peers must be done with it.
    pub(super) fn trim(&mut self) {
        self.staging.take_if(|block| block.offsets().len() > Self::KEPT_STAGING);
    }

    /// The offset of a buffer, if the other members can reach it.
    pub(super) fn shared(&self, start: *const u8, len: usize) -> Option<usize> {
        self.board.job.shared_offset_of(start, len)
    }

    /// The offset of `len` bytes that the other members can reach.
    pub(super) fn staging(&mut self, len: usize) -> Result<usize> {
        self.staging.take_if(|block| block.offsets().len() < len);
        if self.staging.is_none() {
            let block = PoolBlock::new(self.board.job, len, LINE)?;
            self.board.job.segments().prepare(block.offsets());
            self.staging = Some(block);
        }
        Ok(self.staging.as_ref().map_or(0, |block| block.offsets().start))
    }

    /// The offset of `source`, or of a copy if peers cannot reach it or it is about to be `spoilt`.
    pub(super) unsafe fn expose(
        &mut self,
        source: *const u8,
        len: usize,
        spoilt: bool,
    ) -> Result<usize> {
        if let Some(offset) = self.shared(source, len).filter(|_| !spoilt) {
            return Ok(offset);
        }
        let offset = self.staging(len)?;
        // SAFETY: the staging block has room, and no peer is using it between collectives.
        unsafe { shm::copy(self.address(self.own(), offset), source, len) };
        Ok(offset)
    }

    #[inline]
    pub(super) fn address(&self, member: usize, offset: usize) -> *mut u8 {
        self.board
            .job
            .segments()
            .address(self.board.pes.pe(member), offset)
            .expect("the members share a node")
    }

    /// Takes a step that tells all members of this one's buffers, and waits for theirs.
    pub(super) fn trade(&mut self, call: Call, buffers: Buffers) -> Result {
        let words = [buffers.source, buffers.dest.unwrap_or(usize::MAX)];
        // SAFETY: the payload is that local.
        unsafe { self.post(call, words.as_ptr().cast(), size_of_val(&words))? };
        self.gather(call)
    }

    /// What `member` gave to [`trade`](Self::trade) in this step.
    #[inline]
    pub(super) fn buffers(&self, member: usize) -> Buffers {
        // SAFETY: the member made the same call, so this is what its payload holds.
        let [source, dest] = unsafe { self.payload(member).cast::<[usize; 2]>().read() };
        Buffers { source, dest: Some(dest).filter(|&dest| dest != usize::MAX) }
    }
}

#[inline]
pub(crate) fn overlap(a: *const u8, a_len: usize, b: *const u8, b_len: usize) -> bool {
    a < b.wrapping_add(b_len) && b < a.wrapping_add(a_len)
}
