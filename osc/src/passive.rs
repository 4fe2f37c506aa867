//! Passive-target epochs: locks and flushes.
//!
//! A lock on this node is taken at once. One on another node is asked for with the first message
//! that must leave, which for `MPI_Win_lock_all` is the first operation on that target.

use crate::lock::{Claim, Mode};
use crate::peer::{Link, Near, Peer, epoch};
use crate::window::{Window, check_assertions};
use crate::wire::{Record, ask};
use farside_compat::{Result, abi, ensure, error};
use farside_runtime::observe::{self, Counter};
use farside_runtime::wait;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, SeqCst};
use std::sync::atomic::fence;

/// The value of [`Window::unclaimed`] that names no rank.
pub const NOBODY: usize = usize::MAX;

#[inline(always)]
fn acquire(near: &Near, rank: usize, mode: Mode) {
    #[cold]
    fn wait_for(near: &Near, rank: usize, mode: Mode, mut claim: Claim) {
        let step = || near.control.lock().step(mode, &mut claim).then_some(());
        observe::describing(|f| write!(f, "(rank {rank})"), || wait::until(step));
    }
    let mut claim = Claim::default();
    if !near.control.lock().step(mode, &mut claim) {
        wait_for(near, rank, mode, claim);
    }
}

impl Window {
    /// `MPI_Win_lock`.
    #[inline(always)]
    pub fn lock(&self, kind: i32, rank: i32, assertions: i32) -> Result {
        let (mode, held) = match kind {
            abi::LOCK_SHARED => (Mode::Shared, epoch::SHARED),
            abi::LOCK_EXCLUSIVE => (Mode::Exclusive, epoch::EXCLUSIVE),
            _ => {
                return Err(error!(
                    ERR_LOCKTYPE,
                    "{kind} is neither MPI_LOCK_SHARED nor MPI_LOCK_EXCLUSIVE"
                ));
            }
        };
        check_assertions(assertions, abi::MODE_NOCHECK)?;
        let Some(peer) = self.peer(rank)? else { return Ok(()) };
        self.check_no_group_access()?;
        ensure!(
            peer.epoch.load(Relaxed) == epoch::NONE,
            ERR_RMA_SYNC,
            "rank {rank} is locked already"
        );
        observe::count(Counter::Locks, 1);
        self.epoch.store(epoch::NONE, Relaxed);
        self.may_hold_locks.store(true, Relaxed);
        if assertions != 0 {
            peer.epoch.store(epoch::UNCHECKED, Relaxed);
            return Ok(());
        }
        if self.unclaimed.load(Relaxed) != NOBODY {
            self.take_earlier_lock()?;
        }
        match &peer.near {
            Some(near) => acquire(near, peer.rank, mode),
            None => self.lock_later(peer, mode)?,
        }
        peer.epoch.store(held, Relaxed);
        Ok(())
    }

    #[inline(never)]
    fn lock_later(&self, peer: &Peer, mode: Mode) -> Result {
        self.unclaimed.store(peer.rank, Relaxed);
        self.with_link(peer, |link| link.outbox.claim(mode))
    }

    /// Programs avoid deadlock by taking locks in order, so only the last may be left for later.
    #[inline(never)]
    fn take_earlier_lock(&self) -> Result {
        let earlier = self.peers.get(self.unclaimed.swap(NOBODY, Relaxed));
        // With other threads about, the earlier lock may be theirs, and may wait for ours to go.
        earlier
            .filter(|_| !self.threads)
            .map_or(Ok(()), |peer| self.with_link(peer, |link| link.outbox.send()))
    }

    /// `MPI_Win_unlock`.
    #[inline(always)]
    pub fn unlock(&self, rank: i32) -> Result {
        let Some(peer) = self.peer(rank)? else { return Ok(()) };
        let mode = match peer.epoch.load(Relaxed) {
            epoch::SHARED => Some(Mode::Shared),
            epoch::EXCLUSIVE => Some(Mode::Exclusive),
            epoch::UNCHECKED => None,
            _ => return Err(error!(ERR_RMA_SYNC, "MPI_Win_lock has not locked rank {rank}")),
        };
        peer.epoch.store(epoch::NONE, Relaxed);
        let completed = match (&peer.near, mode) {
            (Some(near), Some(mode)) => {
                let completed = self.complete_peer(peer, true);
                near.control.lock().release(mode);
                completed
            }
            (None, Some(mode)) => self.unlock_by_message(peer, mode),
            (_, None) => self.complete_peer(peer, true).map(|()| fence(SeqCst)),
        };
        self.take_a_turn();
        completed
    }

    #[inline(never)]
    fn unlock_by_message(&self, peer: &Peer, mode: Mode) -> Result {
        self.with_link(peer, |Link { outbox, .. }| {
            outbox.add_record(Record::of_lock(ask::UNLOCK, mode, 0))?;
            outbox.complete(true)
        })
    }

    /// `MPI_Win_lock_all`.
    pub fn lock_all(&self, assertions: i32) -> Result {
        check_assertions(assertions, abi::MODE_NOCHECK)?;
        self.check_no_access()?;
        observe::count(Counter::Locks, 1);
        for peer in self.peers.iter().filter(|_| assertions == 0) {
            peer.near.inspect(|near| acquire(near, peer.rank, Mode::Shared));
        }
        self.epoch.store(if assertions == 0 { epoch::SHARED } else { epoch::UNCHECKED }, Relaxed);
        Ok(())
    }

    /// Takes the lock of a target on another node, if `MPI_Win_lock_all` has left that for now.
    pub(crate) fn join_lock_all(&self, peer: &Peer, link: &mut Link) -> Result {
        if peer.near.is_none() && !link.locked && self.epoch.load(Relaxed) == epoch::SHARED {
            link.locked = true;
            link.outbox.claim(Mode::Shared)?;
            link.outbox.send()?;
        }
        Ok(())
    }

    /// `MPI_Win_unlock_all`.
    pub fn unlock_all(&self) -> Result {
        let held = self.epoch.load(Relaxed);
        ensure!(epoch::is_passive(held), ERR_RMA_SYNC, "MPI_Win_lock_all has not been called");
        self.epoch.store(epoch::NONE, Relaxed);
        for peer in
            self.peers.iter().filter(|peer| peer.near.is_none() && peer.link.get().is_some())
        {
            self.with_link(peer, |link| match std::mem::take(&mut link.locked) {
                true => link.outbox.add_record(Record::of_lock(ask::UNLOCK, Mode::Shared, 0)),
                false => Ok(()),
            })?;
        }
        let completed = self.complete_peers(true);
        fence(SeqCst);
        for near in self.peers.iter().filter_map(|peer| peer.near).filter(|_| held == epoch::SHARED)
        {
            near.control.lock().release(Mode::Shared);
        }
        self.take_a_turn();
        completed
    }

    /// The target of a call that needs a passive epoch, or `None` for `MPI_PROC_NULL`.
    #[inline(always)]
    pub(crate) fn locked_peer(&self, rank: i32) -> Result<Option<&Peer>> {
        let Some(peer) = self.peer(rank)? else { return Ok(None) };
        let passive = epoch::is_passive(self.epoch.load(Relaxed) | peer.epoch.load(Relaxed));
        ensure!(passive, ERR_RMA_SYNC, "rank {rank} is not locked");
        Ok(Some(peer))
    }

    /// `MPI_Win_flush`, or unless `remotely`, `MPI_Win_flush_local`.
    #[inline(always)]
    pub fn flush(&self, rank: i32, remotely: bool) -> Result {
        let Some(peer) = self.locked_peer(rank)? else { return Ok(()) };
        self.complete_peer(peer, remotely)?;
        self.end_flush(remotely);
        Ok(())
    }

    /// `MPI_Win_flush_all`, or unless `remotely`, `MPI_Win_flush_local_all`.
    #[inline(always)]
    pub fn flush_all(&self, remotely: bool) -> Result {
        let passive = epoch::is_passive(self.epoch.load(Relaxed)) || self.first_locked().is_some();
        ensure!(passive, ERR_RMA_SYNC, "no rank is locked");
        self.complete_peers(remotely)?;
        self.end_flush(remotely);
        Ok(())
    }

    #[inline(always)]
    fn end_flush(&self, remotely: bool) {
        self.complete_stores(remotely);
        observe::count(Counter::Flushes, 1);
        self.take_a_turn();
    }

    /// Notes a store to a target. Threads would contend for the flag's line if each wrote it.
    #[inline(always)]
    pub(crate) fn note_store(&self) {
        if !self.written.load(Relaxed) {
            self.written.store(true, Relaxed);
        }
    }

    #[inline(always)]
    fn complete_stores(&self, remotely: bool) {
        fence(AcqRel);
        if remotely && self.written.load(Relaxed) {
            if !self.threads {
                self.written.store(false, Relaxed);
            }
            // A put is complete only once later loads cannot overtake it.
            fence(SeqCst);
        }
    }

    /// [`flush`](Self::flush), if that has no more to do than order loads and stores. It counts nothing.
    #[inline(always)]
    pub fn try_flush(&self, rank: i32, remotely: bool) -> Option<()> {
        let (peer, turns) =
            (self.peers.get(rank as usize)?, self.turns.load(Relaxed).checked_add(1)?);
        let passive = epoch::is_passive(self.epoch.load(Relaxed) | peer.epoch.load(Relaxed));
        // [idle]
        (passive && !peer.busy.load(Acquire)).then(|| {
            self.turns.store(turns, Relaxed);
            self.complete_stores(remotely);
        })
    }

    /// `MPI_Win_sync`.
    pub fn sync(&self) {
        fence(SeqCst);
        self.take_a_turn();
    }

    /// A program that polls a window waits nowhere else, so now and then this does what a wait would.
    #[inline(always)]
    fn take_a_turn(&self) {
        thread_local!(static TURNS: AtomicU8 = const { AtomicU8::new(0) });
        let wraps = |turns: &AtomicU8| {
            turns.store(turns.load(Relaxed).wrapping_add(1), Relaxed);
            turns.load(Relaxed) == 0
        };
        let due = if self.threads { TURNS.with(wraps) } else { wraps(&self.turns) };
        if due {
            wait::idle();
        }
    }

    /// Completes the messages to `peer`.
    #[inline(always)]
    pub(crate) fn complete_peer(&self, peer: &Peer, remotely: bool) -> Result {
        #[inline(never)]
        fn slowly(window: &Window, peer: &Peer, remotely: bool) -> Result {
            window.with_link(peer, |link| link.outbox.complete(remotely))
        }
        if peer.busy.load(Acquire) { slowly(self, peer, remotely) } else { Ok(()) } // [idle]
    }

    /// Completes the messages to all targets, even if one has an error to report.
    #[inline(always)]
    pub(crate) fn complete_peers(&self, remotely: bool) -> Result {
        #[inline(never)]
        fn slowly(window: &Window, remotely: bool) -> Result {
            let busy = || window.peers.iter().filter(|peer| peer.busy.load(Relaxed));
            for peer in busy().filter(|_| remotely) {
                window.with_link(peer, |link| {
                    link.outbox.send().and_then(|()| link.outbox.hurry())
                })?;
            }
            let outcomes = window.peers.iter().map(|peer| window.complete_peer(peer, remotely));
            outcomes.fold(Ok(()), Result::and)
        }
        if self.busy_peers.load(Acquire) == 0 { Ok(()) } else { slowly(self, remotely) } // [idle]
    }
}
