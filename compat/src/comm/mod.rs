//! Communicators.
//!
//! A communicator's context is a 64-bit hash of its parent's and of how many that has made, so all
//! members know it without a word, and there can be any number of communicators. Point-to-point
//! messages carry the context, and collectives the context plus one.

mod create;
mod graph;
mod grid;
mod inter;

pub use graph::{Edges, Graph, Neighbours};
pub use grid::{Grid, balance};

use crate::abi::{self, Handle};
use crate::attribute::{Attributed, Attributes};
use crate::collective::Direct;
use crate::errhandler::{Handled, HandlerSlot};
use crate::message::Attached;
use crate::object::Kind;
use crate::{Error, Group, Info, Object, Result, ensure, error, kind, memory, world};
use farside_collectives::{Members, derive_id};
use farside_runtime::Job;
use graph::Topology;
use std::collections::BTreeMap;
use std::ffi::c_void;
use std::hash::Hash;
use std::sync::atomic::{AtomicI32, AtomicU32, Ordering};
use std::sync::{Arc, Mutex};

/// A communicator.
pub struct Comm {
    context: u64,
    rank: usize,
    /// Whom its ranks name in a send: the remote group, or else the local one.
    peers: Members,
    local: Members,
    inter: bool,
    /// Counts the collectives that use messages, for their tags.
    collectives: AtomicU32,
    pub(crate) direct: Direct,
    /// How many contexts have been made from this one, for each purpose.
    offspring: Mutex<BTreeMap<u64, u64>>,
    topology: Option<Arc<Topology>>,
    hints: Info,
    attached: Attached,
    handler: HandlerSlot,
    attributes: Attributes,
}

impl Kind for Comm {
    kind!(Comm, COMM_NULL, ERR_COMM, "communicator");
    const LEAKED: Option<&str> = Some("communicators");

    fn excuse() -> Result {
        world::check_running()
    }
}

impl Handled for Comm {
    fn handler(&self) -> &HandlerSlot {
        &self.handler
    }
}

static UNIVERSE_SIZE: AtomicI32 = AtomicI32::new(0);

impl Attributed for Comm {
    fn attributes(&self) -> &Attributes {
        &self.attributes
    }

    fn predefined_attribute(&self, key: Handle) -> Option<Option<*mut c_void>> {
        let value: *const i32 = match key {
            abi::TAG_UB => &i32::MAX,
            abi::HOST => &abi::PROC_NULL,
            abi::IO => &abi::ANY_SOURCE,
            abi::WTIME_IS_GLOBAL => &0,
            abi::UNIVERSE_SIZE => UNIVERSE_SIZE.as_ptr(),
            abi::LASTUSEDCODE => error::LAST_USED.as_ptr(),
            abi::APPNUM => return Some(None),
            _ => return None,
        };
        Some(Some(value.cast_mut().cast()))
    }
}

/// The hints that the standard defines for communicators. They are kept, and change nothing.
const ASSERTIONS: [&str; 5] = [
    "mpi_assert_no_any_tag",
    "mpi_assert_no_any_source",
    "mpi_assert_exact_length",
    "mpi_assert_allow_overtaking",
    "mpi_assert_strict_persistent_collective_ordering",
];

impl Comm {
    /// `local` includes this process, `own`.
    fn new(id: u64, own: usize, local: Members, remote: Option<Members>) -> Self {
        Self {
            context: id & !1,
            rank: local.rank_of(own).expect("only members make a communicator"),
            inter: remote.is_some(),
            peers: remote.unwrap_or_else(|| local.clone()),
            local,
            collectives: AtomicU32::new(0),
            direct: Direct::default(),
            offspring: Mutex::default(),
            topology: None,
            hints: Info::default(),
            attached: Attached::default(),
            handler: HandlerSlot::default(),
            attributes: Attributes::default(),
        }
    }

    pub(crate) fn predefine_for(job: &Job) {
        UNIVERSE_SIZE.store(job.size() as i32, Ordering::Relaxed);
        for (handle, name, members) in [
            (abi::COMM_WORLD, "MPI_COMM_WORLD", Members::all(job.size())),
            (abi::COMM_SELF, "MPI_COMM_SELF", Members::listed(&[job.rank()])),
        ] {
            let comm = Self::new(derive_id((name, members.pe(0))), job.rank(), members, None);
            comm.attributes.set_name(name.as_bytes());
            Object::predefine(handle, comm);
        }
    }

    /// This process's rank.
    #[inline(always)]
    pub fn rank(&self) -> usize {
        self.rank
    }

    /// The size of the local group.
    #[inline(always)]
    pub fn size(&self) -> usize {
        self.local.len()
    }

    /// The local group.
    #[inline(always)]
    pub fn members(&self) -> &Members {
        &self.local
    }

    /// Whom its ranks name in a send: the remote group, or else the local one.
    #[inline(always)]
    pub fn peers(&self) -> &Members {
        &self.peers
    }

    /// The PE of a peer's `rank`.
    #[inline(always)]
    pub fn peer(&self, rank: i32) -> Result<usize> {
        self.peers.get(rank as usize).ok_or_else(|| self.out_of_range(abi::ERR_RANK, "rank", rank))
    }

    #[cold]
    pub(crate) fn out_of_range(&self, class: i32, what: &str, rank: i32) -> Error {
        let (group, last) =
            (if self.inter { "remote group" } else { "communicator" }, self.peers.len() - 1);
        Error::new(
            class,
            format_args!("{what} {rank} is out of range: the {group} has ranks 0 to {last}"),
        )
    }

    /// Whether it is an intercommunicator.
    #[inline(always)]
    pub fn is_inter(&self) -> bool {
        self.inter
    }

    /// Refuses an intercommunicator.
    #[inline]
    pub fn check_intra(&self) -> Result {
        ensure!(!self.inter, ERR_COMM, "an intercommunicator is not allowed here");
        Ok(())
    }

    /// The remote group.
    pub fn remote(&self) -> Result<&Members> {
        ensure!(self.inter, ERR_COMM, "this is not an intercommunicator");
        Ok(&self.peers)
    }

    #[inline(always)]
    pub(crate) fn context(&self) -> u64 {
        self.context
    }

    /// The tag of the next collective. A communicator has one such call at a time.
    #[inline]
    pub(crate) fn next_tag(&self) -> i32 {
        let count = self.collectives.load(Ordering::Relaxed);
        self.collectives.store(count.wrapping_add(1), Ordering::Relaxed);
        (count & i32::MAX as u32) as i32
    }

    /// Brings the tags back in step for the last two collectives, whatever calls have failed on some ranks.
    pub(crate) fn skip_to_last_tags(&self) {
        self.collectives.store(i32::MAX as u32 - 1, Ordering::Relaxed);
    }

    /// A new id, which is the same on all members that have asked as often for this `purpose`.
    pub fn next_id(&self, purpose: impl Hash) -> u64 {
        let purpose = derive_id(purpose);
        let mut offspring = self.offspring.lock().unwrap();
        let count = offspring.entry(purpose).or_default();
        *count += 1;
        derive_id((self.context, purpose, *count))
    }

    /// Its place for a buffer for buffered sends.
    pub fn attached(&self) -> &Attached {
        &self.attached
    }

    /// `MPI_Comm_compare`.
    pub fn compare(&self, other: &Self) -> i32 {
        let compare = |a: &Members, b: &Members| Group(a.clone()).compare(&Group(b.clone()));
        if std::ptr::eq(self, other) {
            return abi::IDENT;
        }
        if self.inter != other.inter {
            return abi::UNEQUAL;
        }
        // The results are numbered from the most alike to the least.
        compare(&self.local, &other.local)
            .max(compare(&self.peers, &other.peers))
            .max(abi::CONGRUENT)
    }

    /// Takes the hints that it knows.
    pub fn set_hints(&self, info: Option<&Info>) -> Result {
        for key in ASSERTIONS {
            if let Some(value @ ("true" | "false")) =
                info.and_then(|info| info.hint(key)).as_deref()
            {
                self.hints.set(key.as_bytes(), value.as_bytes())?;
            }
        }
        Ok(())
    }

    /// Its hints.
    pub fn hints(&self) -> Result<Info> {
        let all = Info::default();
        for key in ASSERTIONS {
            all.set(key.as_bytes(), self.hints.hint(key).as_deref().unwrap_or("false").as_bytes())?;
        }
        all.set(b"mpi_memory_alloc_kinds", memory::KINDS.as_bytes())?;
        Ok(all)
    }

    /// `MPI_Comm_free`. It waits for no other rank.
    pub unsafe fn free(handle: &mut Handle) -> Result {
        let last = |comm: &Object<Self>| {
            comm.delete_attributes()?;
            comm.attached.detach().map(drop)
        };
        // SAFETY: the caller's promise.
        unsafe { Object::free_own(handle, last) }
    }
}
