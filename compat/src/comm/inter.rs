//! Making intercommunicators, and merging them.
//!
//! Only each side's leader knows the other side, and tells its own. A leader that fails tells them
//! nothing, so that they fail too and none is left waiting.

use super::Comm;
use super::create::pes;
use crate::abi::{self, COMM_NULL, Handle};
use crate::errhandler::Errhandler;
use crate::message::{Mode, Transfer};
use crate::{Buffer, Group, Info, Object, Ref, Result, ensure, error};
use farside_collectives::{Members, derive_id};

impl Comm {
    /// `MPI_Intercomm_create_from_groups`. Only the leader looks at the remote group.
    pub unsafe fn from_groups(
        (local, leader): (&Group, i32),
        (remote, remote_leader): (Handle, i32),
        tag: &[u8],
        info: Option<&Info>,
        handler: &Object<Errhandler>,
    ) -> Result<Handle> {
        if local.0.is_empty() || remote == abi::GROUP_EMPTY {
            return Ok(COMM_NULL);
        }
        let near = pes(&local.0);
        let side = Self::orphan((tag, &near), &local.0, None, None, handler)?;
        let far = side.ask_leader(leader, || {
            // SAFETY: the caller's promise.
            let far = pes(unsafe { &Object::<Group>::get(remote)?.0 });
            let known = (remote_leader as usize) < far.len();
            ensure!(known, ERR_RANK, "the remote group has no rank {remote_leader}");
            Ok(far)
        })?;
        let purpose = (tag, (&near).min(&far), (&near).max(&far));
        let remote = side.other_side(&far)?;
        Ok(Self::orphan(purpose, &local.0, Some(remote), info, handler)?.into_handle())
    }

    /// The group of these PEs, none of which may be a member of this communicator.
    fn other_side(&self, pes: &[usize]) -> Result<Members> {
        let remote = Group(Members::listed(pes));
        if let Some(pe) = remote.filtered(&self.local, true).next() {
            return Err(error!(ERR_COMM, "the two groups overlap: both have PE {pe}"));
        }
        Ok(remote.0)
    }

    /// Swaps lists with rank `other`. The messages have a context of their own, so that no receive
    /// of the program's takes them, whatever its tag.
    fn swap_lists(&self, own: &[usize], other: i32, tag: i32) -> Result<Vec<usize>> {
        self.peer(other)?;
        let (id, remote) = (derive_id((self.context, "leaders")), self.remote().ok().cloned());
        let aside = Self::new(id, self.local.pe(self.rank), self.local.clone(), remote);
        let swap = |out: &[usize], back: &mut [usize]| {
            let words = |start: *const usize, len| Buffer::new(start.cast(), len as i64, abi::AINT);
            let (out, back) =
                (words(out.as_ptr(), out.len()), words(back.as_mut_ptr(), back.len()));
            // SAFETY: the buffers are those slices, and the exchange is over when this returns.
            unsafe {
                let send = Transfer::new(Mode::Standard, out, other, tag, &aside)?;
                let receive = Transfer::new(Mode::Receive, back, other, tag, &aside)?;
                send.exchange(receive, &aside, false, None)
            }
        };
        let mut len = [0];
        swap(&[own.len()], &mut len)?;
        let mut theirs = vec![0; len[0]];
        swap(own, &mut theirs).map(|()| theirs)
    }
}

impl Object<Comm> {
    /// Gives every rank the list that `leader` finds, which is never empty.
    fn ask_leader(
        &self,
        leader: i32,
        find: impl FnOnce() -> Result<Vec<usize>>,
    ) -> Result<Vec<usize>> {
        if leader as usize >= self.size() {
            return Err(self.out_of_range(abi::ERR_RANK, "local_leader", leader));
        }
        let found = if self.rank == leader as usize { find() } else { Ok(Vec::new()) };
        let mut list = found.clone().unwrap_or_default();
        self.share_list(&mut list, leader)?;
        found?;
        ensure!(!list.is_empty(), ERR_OTHER, "the call failed on the leader, rank {leader}");
        Ok(list)
    }

    /// `MPI_Intercomm_create`. Only the leader looks at `bridge`, its peer communicator.
    pub unsafe fn connect(
        &self,
        leader: i32,
        bridge: Handle,
        remote_leader: i32,
        tag: i32,
    ) -> Result<Handle> {
        self.check_intra()?;
        // Each side's list is its share of the id, and then its PEs.
        let own: Vec<_> =
            [self.next_id(()) as usize].into_iter().chain(self.local.iter()).collect();
        let theirs = self.ask_leader(leader, || {
            // SAFETY: the caller's promise.
            unsafe { Self::get(bridge)? }.swap_lists(&own, remote_leader, tag)
        })?;
        let id = derive_id((own[0].min(theirs[0]), own[0].max(theirs[0])));
        let remote = self.other_side(&theirs[1..])?;
        Ok(Ref::new(self.child(id, self.local.clone(), Some(remote))).into_handle())
    }

    /// `MPI_Intercomm_merge`. If both sides are `high` or neither is, their first PEs decide.
    pub fn merge(&self, high: bool) -> Result<Handle> {
        let (remote, id) = (self.remote()?, self.next_id(()));
        let (near, far) = self.gather_values(u8::from(high))?;
        let first = (near[0], self.local.pe(0)) < (far[0], remote.pe(0));
        let (low, high) = if first { (&self.local, remote) } else { (remote, &self.local) };
        let members = Members::listed(&low.iter().chain(high.iter()).collect::<Vec<_>>());
        Ok(Ref::new(self.child(id, members, None)).into_handle())
    }
}
