//! Active-target epochs: fence, and post, start, complete and wait.
//!
//! A post tells each origin its new count of posts, which that origin's start waits for. A complete
//! adds one to each target's count of completions, after the epoch's operations and by their route.
//! On a node both counts lie in the target's block, so that one cache line goes back and forth.

use crate::peer::{Link, epoch};
use crate::window::{Window, check_assertions};
use crate::wire::{Head, KIND, Record, ask};
use bytemuck::bytes_of;
use farside_compat::abi::{MODE_NOCHECK, MODE_NOPRECEDE, MODE_NOPUT, MODE_NOSTORE, MODE_NOSUCCEED};
use farside_compat::{Group, Result, ensure, error};
use farside_runtime::{observe, wait};
use std::sync::atomic::Ordering::{Acquire, Relaxed};

impl Window {
    /// `MPI_Win_fence`.
    pub fn fence(&self, assertions: i32) -> Result {
        check_assertions(assertions, MODE_NOSTORE | MODE_NOPUT | MODE_NOPRECEDE | MODE_NOSUCCEED)?;
        self.check_no_epoch()?;
        let completed = self.complete_peers(true);
        self.group.lock().unwrap().as_mut().expect("the window has not been freed").barrier()?;
        let next = if assertions & MODE_NOSUCCEED == 0 { epoch::ACTIVE } else { epoch::NONE };
        self.epoch.store(next, Relaxed);
        completed
    }

    /// The window's rank of each member of `group`.
    fn ranks_of(&self, group: &Group, ranks: &mut Vec<usize>) -> Result {
        ranks.clear();
        group.0.iter().zip(0..).try_for_each(|(pe, index)| {
            let rank = self.members.rank_of(pe);
            ranks.push(rank.ok_or_else(|| {
                error!(ERR_GROUP, "rank {index} of the group is not in the window")
            })?);
            Ok(())
        })
    }

    /// Sends now what the engine has batched.
    fn push(&self) {
        self.job.net().inspect(|net| net.default_channel().push());
    }

    /// `MPI_Win_post`.
    pub fn post(&self, group: &Group, assertions: i32) -> Result {
        check_assertions(assertions, MODE_NOCHECK | MODE_NOSTORE | MODE_NOPUT)?;
        self.check_not_exposed()?;
        let (origins, mut sent) = (&mut *self.origins.lock().unwrap(), false);
        self.ranks_of(group, origins)?;
        self.completions_due
            .store(self.completions_due.load(Relaxed).wrapping_add(origins.len() as u32), Relaxed);
        self.exposed.store(true, Relaxed);
        for peer in
            origins.iter().map(|&rank| &self.peers[rank]).filter(|_| assertions & MODE_NOCHECK == 0)
        {
            let count = peer.posts.load(Relaxed).wrapping_add(1);
            peer.posts.store(count, Relaxed);
            if peer.near.is_some() {
                // SAFETY: this is one of the window's ranks.
                unsafe { self.exposure.control.set_posts(peer.rank, count) };
                continue;
            }
            let head = Head { window: self.id, status_len: 0 };
            let record = Record { count: count.into(), ..Record::new(ask::POST, self.rank) };
            let net = self.job.net().expect("a job that spans nodes has a network");
            net.default_channel().post(peer.pe, KIND, bytes_of(&head), bytes_of(&record))?;
            sent = true;
        }
        if sent {
            self.push();
        }
        Ok(())
    }

    /// `MPI_Win_start`. It waits for the targets' posts.
    pub fn start(&self, group: &Group, assertions: i32) -> Result {
        check_assertions(assertions, MODE_NOCHECK)?;
        self.check_no_access()?;
        let targets = &mut *self.targets.lock().unwrap();
        self.ranks_of(group, targets)?;
        self.epoch.store(epoch::NONE, Relaxed);
        self.started.store(true, Relaxed);
        for &rank in &*targets {
            let peer = &self.peers[rank];
            peer.epoch.store(epoch::ACTIVE, Relaxed);
            if assertions == 0 {
                let seen = peer.starts.load(Relaxed);
                peer.starts.store(seen.wrapping_add(1), Relaxed);
                let far = (self.exposure.control, rank);
                let (control, index) = peer.near.map_or(far, |near| (near.control, self.rank));
                // SAFETY: both are ranks of the window.
                let posted = || (unsafe { control.posts(index) } != seen).then_some(());
                observe::describing(
                    |f| write!(f, "(the post of rank {rank})"),
                    || wait::until(posted),
                );
            }
        }
        Ok(())
    }

    /// `MPI_Win_complete`.
    pub fn complete(&self) -> Result {
        ensure!(self.started.load(Relaxed), ERR_RMA_SYNC, "MPI_Win_start has not been called");
        self.started.store(false, Relaxed);
        let (targets, mut sent) = (self.targets.lock().unwrap(), false);
        for peer in targets.iter().map(|&rank| &self.peers[rank]) {
            peer.epoch.store(epoch::NONE, Relaxed);
            // [idle]
            if let Some(near) = peer.near.filter(|_| !peer.busy.load(Acquire)) {
                near.control.add_completion();
                continue;
            }
            self.with_link(peer, |Link { outbox, .. }| {
                outbox.add_record(Record::new(ask::COMPLETE, 0)).and_then(|()| outbox.send())
            })?;
            sent = true;
        }
        if !sent {
            return Ok(());
        }
        self.push();
        targets
            .iter()
            .map(|&rank| self.complete_peer(&self.peers[rank], false))
            .fold(Ok(()), Result::and)
    }

    /// `MPI_Win_wait` if `blocking`, and otherwise `MPI_Win_test`. Returns whether the epoch has ended.
    pub fn wait(&self, blocking: bool) -> Result<bool> {
        ensure!(self.exposed.load(Relaxed), ERR_RMA_SYNC, "MPI_Win_post has not been called");
        let due = self.completions_due.load(Relaxed);
        let missing = || due.wrapping_sub(self.exposure.control.completions()) as i32;
        if blocking {
            let describe = |f: &mut std::fmt::Formatter| {
                write!(f, "({} origins have not completed)", missing())
            };
            observe::describing(describe, || wait::until(|| (missing() <= 0).then_some(())));
        } else if missing() > 0 {
            wait::idle();
            return Ok(false);
        }
        self.exposed.store(false, Relaxed);
        Ok(true)
    }
}
