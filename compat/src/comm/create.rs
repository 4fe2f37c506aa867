//! Making communicators from others.

use super::{Comm, Topology};
use crate::abi::{self, COMM_NULL, Handle, UNDEFINED};
use crate::errhandler::Errhandler;
use crate::message::{Mode, Transfer};
use crate::{Buffer, Group, Info, Object, Ref, Result, ensure, error, world};
use farside_collectives::{Members, derive_id};
use std::hash::Hash;
use std::sync::Arc;

/// The members whose choice has `color`, ordered by their keys.
fn colored(members: &Members, choices: &[[i32; 2]], color: i32) -> Members {
    let mut chosen: Vec<_> =
        members.iter().zip(choices).filter(|(_, choice)| choice[0] == color).collect();
    chosen.sort_by_key(|(_, choice)| choice[1]);
    Members::listed(&chosen.iter().map(|&(pe, _)| pe).collect::<Vec<_>>())
}

fn pes(members: &Members) -> Vec<usize> {
    members.iter().collect()
}

impl Comm {
    /// A communicator that has no parent. Its members tell it from others by `purpose`.
    fn orphan(
        purpose: impl Hash,
        local: &Members,
        remote: Option<Members>,
        info: Option<&Info>,
        handler: &Object<Errhandler>,
    ) -> Result<Ref<Self>> {
        let own = world::job()?.rank();
        ensure!(local.rank_of(own).is_some(), ERR_GROUP, "this process is not in the group");
        let id = Object::<Self>::named(abi::COMM_WORLD).next_id(purpose);
        let comm = Self::new(id, own, local.clone(), remote);
        comm.handler.set::<Self>(handler)?;
        comm.set_hints(info)?;
        Ok(Ref::new(comm))
    }

    /// `MPI_Comm_create_from_group`.
    pub fn from_group(
        group: &Group,
        tag: &[u8],
        info: Option<&Info>,
        handler: &Object<Errhandler>,
    ) -> Result<Handle> {
        if group.0.is_empty() {
            return Ok(COMM_NULL);
        }
        Ok(Self::orphan((tag, pes(&group.0)), &group.0, None, info, handler)?.into_handle())
    }

    /// `MPI_Intercomm_create_from_groups`. Only the leader looks at the remote group.
    pub unsafe fn from_groups(
        (local, leader): (&Group, i32),
        (remote, other): (Handle, i32),
        tag: &[u8],
        info: Option<&Info>,
        handler: &Object<Errhandler>,
    ) -> Result<Handle> {
        if local.0.is_empty() || remote == abi::GROUP_EMPTY {
            return Ok(COMM_NULL);
        }
        let (near, mut far) = (pes(&local.0), Vec::new());
        let side = Self::orphan((tag, &near), &local.0, None, None, handler)?;
        if side.rank == leader as usize {
            // SAFETY: the caller's promise.
            far = pes(unsafe { &Object::<Group>::get(remote)?.0 });
            ensure!((other as usize) < far.len(), ERR_RANK, "the remote group has no rank {other}");
        }
        side.share_list(&mut far, leader)?;
        let purpose = (tag, (&near).min(&far), (&near).max(&far));
        Ok(Self::orphan(purpose, &local.0, Some(Members::listed(&far)), info, handler)?
            .into_handle())
    }
}

impl Object<Comm> {
    fn child(&self, id: u64, local: Members, remote: Option<Members>) -> Comm {
        Comm {
            handler: self.handler.clone(),
            ..Comm::new(id, self.local.pe(self.rank), local, remote)
        }
    }

    /// A communicator of the first `size` ranks, which has `topology`. The others get none.
    pub(super) fn with_topology(&self, size: usize, topology: Topology) -> Result<Handle> {
        self.check_intra()?;
        ensure!(
            size <= self.size(),
            ERR_ARG,
            "the topology needs {size} ranks, and there are {}",
            self.size()
        );
        let id = self.next_id(());
        let members = self.local.subset(0, 1, size).filter(|_| self.rank < size);
        Ok(members.map_or(COMM_NULL, |members| self.arranged(id, members, topology)))
    }

    pub(super) fn arranged(&self, id: u64, members: Members, topology: Topology) -> Handle {
        Ref::new(Comm { topology: Some(Arc::new(topology)), ..self.child(id, members, None) })
            .into_handle()
    }

    /// A communicator of the same groups for a layer above, with nothing else of this one's.
    /// Every member calls it, and none waits.
    pub fn private_copy(&self) -> Ref<Comm> {
        Ref::new(self.child(self.next_id(()), self.local.clone(), self.remote().ok().cloned()))
    }

    /// `MPI_Comm_dup` and its kin. It waits for no other rank.
    pub fn duplicate(&self, info: Option<&Info>) -> Result<Handle> {
        let child = self.child(self.next_id(()), self.local.clone(), self.remote().ok().cloned());
        let child = Ref::new(Comm { topology: self.topology.clone(), ..child });
        child.set_hints(info)?;
        self.copy_attributes(&child)?;
        Ok(child.into_handle())
    }

    fn check_subgroup(&self, group: &Group) -> Result {
        let within = group.is_within(&Group(self.local.clone()));
        ensure!(within, ERR_GROUP, "the group has ranks that the communicator lacks");
        Ok(())
    }

    /// `MPI_Comm_create`.
    pub fn create(&self, group: &Group) -> Result<Handle> {
        self.check_subgroup(group)?;
        let rank = group.rank()?;
        if self.inter {
            return self.split(if rank == UNDEFINED { UNDEFINED } else { 0 }, rank, None);
        }
        let id = self.next_id(());
        let child = || self.child(derive_id((id, group.0.pe(0))), group.0.clone(), None);
        Ok(if rank == UNDEFINED { COMM_NULL } else { Ref::new(child()).into_handle() })
    }

    /// `MPI_Comm_create_group`.
    pub fn create_group(&self, group: &Group, tag: i32) -> Result<Handle> {
        self.check_intra()?;
        self.check_subgroup(group)?;
        ensure!(tag >= 0, ERR_TAG, "tag {tag} is negative");
        if group.rank()? == UNDEFINED {
            return Ok(COMM_NULL);
        }
        let id = self.next_id((tag, pes(&group.0)));
        Ok(Ref::new(self.child(id, group.0.clone(), None)).into_handle())
    }

    /// `MPI_Comm_split`.
    pub fn split(&self, color: i32, key: i32, info: Option<&Info>) -> Result<Handle> {
        ensure!(color >= 0 || color == UNDEFINED, ERR_ARG, "color {color} is negative");
        let id = derive_id((self.next_id(()), color));
        let (near, far) = self.gather_values([color, key])?;
        let remote = self.inter.then(|| colored(&self.peers, &far, color));
        if color == UNDEFINED || remote.as_ref().is_some_and(Members::is_empty) {
            return Ok(COMM_NULL);
        }
        let child = self.child(id, colored(&self.local, &near, color), remote);
        child.set_hints(info)?;
        Ok(Ref::new(child).into_handle())
    }

    /// `MPI_Comm_split_type`. The one resource that it knows is a node's memory.
    pub fn split_type(&self, kind: i32, key: i32, info: Option<&Info>) -> Result<Handle> {
        let job = world::job()?;
        let node = |pe| job.plan().node_of(pe) as i32;
        let hint = |key| info.and_then(|info| info.hint(key));
        let by_node = match kind {
            UNDEFINED => false,
            abi::COMM_TYPE_SHARED => true,
            abi::COMM_TYPE_HW_GUIDED | abi::COMM_TYPE_RESOURCE_GUIDED => {
                hint("mpi_hw_resource_type").as_deref() == Some("mpi_shared_memory")
            }
            abi::COMM_TYPE_HW_UNGUIDED => self.local.iter().any(|pe| node(pe) != node(job.rank())),
            _ => return Err(error!(ERR_ARG, "{kind} is not a type of split")),
        };
        if let Some(info) = info.filter(|_| by_node && kind == abi::COMM_TYPE_HW_UNGUIDED) {
            info.set(b"mpi_hw_resource_type", b"mpi_shared_memory")?;
        }
        self.split(if by_node { node(job.rank()) } else { UNDEFINED }, key, info)
    }

    /// `MPI_Intercomm_create`. Only the leader looks at `bridge`, its peer communicator.
    pub unsafe fn connect(
        &self,
        leader: i32,
        bridge: Handle,
        other: i32,
        tag: i32,
    ) -> Result<Handle> {
        self.check_intra()?;
        self.peer(leader)?;
        // Each side's list is its share of the id, and then its PEs.
        let own: Vec<u64> =
            [self.next_id(())].into_iter().chain(self.local.iter().map(|pe| pe as u64)).collect();
        let words =
            |list: &[u64]| Buffer::new(list.as_ptr().cast(), list.len() as i64, abi::UINT64_T);
        let into = |list: &mut [u64]| words(list).at(list.as_mut_ptr().cast());
        let (mut len, mut theirs) = ([0], Vec::new());
        // SAFETY: the caller's promise, and the buffers are those locals.
        unsafe {
            if self.rank == leader as usize {
                let bridge = Object::<Comm>::get(bridge)?;
                bridge.peer(other)?;
                let swap = |out: Buffer, back: Buffer| {
                    let receive = Transfer::new(Mode::Receive, back, other, tag, bridge)?;
                    Transfer::new(Mode::Standard, out, other, tag, bridge)?
                        .exchange(receive, bridge, false, None)
                };
                swap(words(&[own.len() as u64]), into(&mut len))?;
                theirs.resize(len[0] as usize, 0);
                swap(words(&own), into(&mut theirs))?;
            }
        }
        self.share_list(&mut theirs, leader)?;
        let remote =
            Members::listed(&theirs[1..].iter().map(|&pe| pe as usize).collect::<Vec<_>>());
        let known = crate::group::ranks_by_pe(&self.local);
        ensure!(
            !remote.iter().any(|pe| known.contains_key(&pe)),
            ERR_COMM,
            "the two groups overlap"
        );
        let id = derive_id((own[0].min(theirs[0]), own[0].max(theirs[0])));
        Ok(Ref::new(self.child(id, self.local.clone(), Some(remote))).into_handle())
    }

    /// `MPI_Intercomm_merge`.
    pub fn merge(&self, high: bool) -> Result<Handle> {
        let (remote, id) = (self.remote()?, self.next_id(()));
        let (near, far) = self.gather_values(u8::from(high))?;
        let first = (near[0], self.local.pe(0)) < (far[0], remote.pe(0));
        let (low, high) = if first { (&self.local, remote) } else { (remote, &self.local) };
        let members = Members::listed(&low.iter().chain(high.iter()).collect::<Vec<_>>());
        Ok(Ref::new(self.child(id, members, None)).into_handle())
    }
}
