//! Making communicators from others, and from groups.

use super::{Comm, Topology};
use crate::abi::{self, COMM_NULL, Handle, UNDEFINED};
use crate::errhandler::Errhandler;
use crate::{Group, Info, Object, Ref, Result, ensure, error, world};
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

pub(super) fn pes(members: &Members) -> Vec<usize> {
    members.iter().collect()
}

impl Comm {
    /// A communicator that has no parent. Its members tell it from others by `purpose`.
    pub(super) fn orphan(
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
}

impl Object<Comm> {
    pub(super) fn child(&self, id: u64, local: Members, remote: Option<Members>) -> Comm {
        Comm {
            handler: self.handler.clone(),
            ..Comm::new(id, self.local.pe(self.rank), local, remote)
        }
    }

    /// A communicator of the first `size` ranks, which has `topology`. The others get none.
    pub(super) fn with_topology(&self, size: usize, topology: Topology) -> Result<Handle> {
        let (rank, id) = (self.map(size)?, self.next_id(()));
        let members = self.local.subset(0, 1, size).filter(|_| rank != UNDEFINED);
        Ok(members.map_or(COMM_NULL, |members| self.arranged(id, members, topology)))
    }

    pub(super) fn arranged(&self, id: u64, members: Members, topology: Topology) -> Handle {
        Ref::new(Comm { topology: Some(Arc::new(topology)), ..self.child(id, members, None) })
            .into_handle()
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
        group.filtered(&self.local, false).next().map_or(Ok(()), |pe| {
            Err(error!(ERR_GROUP, "the group has PE {pe}, which the communicator lacks"))
        })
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
}
