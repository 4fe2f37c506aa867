//! A window: its state, what a program can ask of it, and its end.

use crate::hints::Hints;
use crate::peer::{Peer, epoch};
use crate::serve::{self, Exposure};
use farside_collectives::Members;
use farside_compat::attribute::{Attributed, Attributes};
use farside_compat::errhandler::{Handled, HandlerSlot};
use farside_compat::object::Kind;
use farside_compat::{Error, Group, Handle, Info, Object, Result, abi, ensure, error, kind, world};
use farside_runtime::Job;
use std::ffi::c_void;
use std::ptr::with_exposed_provenance_mut as pointer;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU32, AtomicUsize};
use std::sync::{Arc, Mutex};

/// One rank's part in a window.
///
/// The program orders the calls that open and close an epoch with those inside it, so the epoch's
/// state needs only relaxed accesses.
pub struct Window {
    pub(crate) peers: Box<[Peer]>,
    /// The access epoch that covers all targets.
    pub(crate) epoch: AtomicU8,
    /// Between start and complete, and between post and wait.
    pub(crate) started: AtomicBool,
    pub(crate) exposed: AtomicBool,
    /// Set by each `MPI_Win_lock`, so that other calls rarely have to look at every target.
    pub(crate) may_hold_locks: AtomicBool,
    /// A store to a target may have been made since the last flush. With `threads` it stays set.
    pub(crate) written: AtomicBool,
    /// Calls may come from several threads at once.
    pub(crate) threads: bool,
    /// Counts the calls that a program may poll with. When it wraps, one of them gives way.
    /// With `threads` each counts for itself, and this stays at its maximum.
    pub(crate) turns: AtomicU8,
    /// What the control block's count of completions will be when the exposure epoch ends.
    pub(crate) completions_due: AtomicU32,
    /// How many peers are [busy](Peer::busy).
    pub(crate) busy_peers: AtomicUsize,
    /// The last target on another node that was locked, and may not have been asked yet.
    pub(crate) unclaimed: AtomicUsize,
    /// The ranks of the last start, and of the last post.
    pub(crate) targets: Mutex<Vec<usize>>,
    pub(crate) origins: Mutex<Vec<usize>>,
    pub(crate) job: &'static Job,
    /// What all its ranks call it in messages.
    pub(crate) id: u64,
    pub(crate) rank: usize,
    pub(crate) members: Members,
    /// `None` once it is freed.
    pub(crate) group: Mutex<Option<farside_collectives::Group>>,
    pub(crate) exposure: Arc<Exposure>,
    pub(crate) flavor: i32,
    pub(crate) hints: Mutex<Hints>,
    pub(crate) attributes: Attributes,
    pub(crate) handler: HandlerSlot,
}

impl Kind for Window {
    kind!(Window, WIN_NULL, ERR_WIN, "window");
    const LEAKED: Option<&str> = Some("windows");

    fn excuse() -> Result {
        world::check_running()
    }
}

impl Handled for Window {
    fn handler(&self) -> &HandlerSlot {
        &self.handler
    }
}

impl Attributed for Window {
    fn attributes(&self) -> &Attributes {
        &self.attributes
    }

    fn predefined_attribute(&self, key: Handle) -> Option<Option<*mut c_void>> {
        let own = &self.peers[self.rank];
        let value: *const c_void = match key {
            abi::WIN_BASE => pointer(own.base),
            abi::WIN_SIZE => (&raw const own.size).cast(),
            // On these little-endian machines it also reads as an `int`.
            abi::WIN_DISP_UNIT => (&raw const own.unit).cast(),
            abi::WIN_CREATE_FLAVOR => (&raw const self.flavor).cast(),
            abi::WIN_MODEL => std::ptr::from_ref(&abi::WIN_UNIFIED).cast(),
            _ => return None,
        };
        Some(Some(value.cast_mut()))
    }
}

/// Refuses the bits of `assertions` that are not `allowed`.
#[inline(always)]
pub(crate) fn check_assertions(assertions: i32, allowed: i32) -> Result {
    #[cold]
    fn refusal(bits: i32) -> Error {
        error!(ERR_ASSERT, "this call takes no assertion {bits:#x}")
    }
    if assertions & !allowed == 0 { Ok(()) } else { Err(refusal(assertions & !allowed)) }
}

pub(crate) fn check_size(size: i64) -> Result<usize> {
    usize::try_from(size).map_err(|_| error!(ERR_SIZE, "size {size} is negative"))
}

/// The addresses of `size` bytes of the program's at `base`.
pub(crate) fn check_memory(base: *mut u8, size: i64) -> Result<std::ops::Range<usize>> {
    let (start, len) = (base.expose_provenance(), check_size(size)?);
    ensure!(len == 0 || start != 0, ERR_BASE, "the base is null, with size {size}");
    let end = start.checked_add(len);
    end.map(|end| start..end).ok_or_else(|| error!(ERR_SIZE, "{size} bytes do not fit at {base:p}"))
}

impl Window {
    pub(crate) fn is_dynamic(&self) -> bool {
        self.flavor == abi::WIN_FLAVOR_DYNAMIC
    }

    /// The target of `rank`, or `None` for `MPI_PROC_NULL`.
    #[inline(always)]
    pub(crate) fn peer(&self, rank: i32) -> Result<Option<&Peer>> {
        #[cold]
        fn refusal(rank: i32, size: usize) -> Error {
            error!(ERR_RANK, "rank {rank} is out of range: the window has {size} ranks")
        }
        match self.peers.get(rank as usize) {
            None if rank != abi::PROC_NULL => Err(refusal(rank, self.peers.len())),
            peer => Ok(peer),
        }
    }

    /// A rank that `MPI_Win_lock` holds.
    pub(crate) fn first_locked(&self) -> Option<usize> {
        let peers = if self.may_hold_locks.load(Relaxed) { &*self.peers } else { &[] };
        peers.iter().position(|peer| epoch::is_passive(peer.epoch.load(Relaxed)))
    }

    #[inline(always)]
    pub(crate) fn check_no_group_access(&self) -> Result {
        let all = epoch::is_passive(self.epoch.load(Relaxed));
        ensure!(!all, ERR_RMA_SYNC, "the epoch of MPI_Win_lock_all is still open");
        ensure!(
            !self.started.load(Relaxed),
            ERR_RMA_SYNC,
            "the epoch of MPI_Win_start is still open"
        );
        Ok(())
    }

    /// Refuses if an access epoch is open. One that a fence has opened may just be left.
    pub(crate) fn check_no_access(&self) -> Result {
        if let Some(rank) = self.first_locked() {
            return Err(error!(ERR_RMA_SYNC, "rank {rank} is still locked"));
        }
        self.may_hold_locks.store(false, Relaxed);
        self.check_no_group_access()
    }

    pub(crate) fn check_not_exposed(&self) -> Result {
        ensure!(
            !self.exposed.load(Relaxed),
            ERR_RMA_SYNC,
            "the epoch of MPI_Win_post is still open"
        );
        Ok(())
    }

    pub(crate) fn check_no_epoch(&self) -> Result {
        self.check_no_access().and_then(|()| self.check_not_exposed())
    }

    fn check_dynamic(&self) -> Result {
        ensure!(self.is_dynamic(), ERR_RMA_FLAVOR, "the window is not from MPI_Win_create_dynamic");
        Ok(())
    }

    /// `MPI_Win_attach`.
    pub fn attach(&self, base: *mut u8, size: i64) -> Result {
        self.check_dynamic()?;
        let addresses = check_memory(base, size)?;
        self.exposure.regions.lock().unwrap().add(self.job, self.exposure.control, addresses)
    }

    /// `MPI_Win_detach`.
    pub fn detach(&self, base: *const u8) -> Result {
        self.check_dynamic()?;
        let region = self.exposure.regions.lock().unwrap().remove(base.addr())?;
        self.exposure.control.next_generation();
        region.inspect(|region| region.withdraw());
        Ok(())
    }

    /// `MPI_Win_shared_query`: the size, the unit and the address here. Memory that loads and stores
    /// cannot always reach has size 0.
    pub fn shared_query(&self, rank: i32) -> Result<((usize, usize), *mut u8)> {
        ensure!(!self.is_dynamic(), ERR_RMA_FLAVOR, "a dynamic window has no memory to query");
        let first = || self.peers.iter().find(|peer| peer.size > 0 && peer.mapped.is_some());
        let peer = self.peer(rank)?.or_else(first).unwrap_or(&self.peers[0]);
        Ok(((peer.mapped.map_or(0, |_| peer.size), peer.unit), pointer(peer.mapped.unwrap_or(0))))
    }

    /// `MPI_Win_get_group`.
    pub fn group(&self) -> Handle {
        Group::handle_for(self.members.clone())
    }

    /// `MPI_Win_set_info`.
    pub fn set_info(&self, info: Option<&Info>) {
        self.hints.lock().unwrap().set(info, false);
    }

    /// `MPI_Win_get_info`.
    pub fn info(&self) -> Result<Handle> {
        self.hints.lock().unwrap().report().map(Info::into_handle)
    }

    /// `MPI_Win_free`.
    pub unsafe fn free(handle: &mut Handle) -> Result {
        let last = |window: &Object<Self>| {
            window.check_no_epoch()?;
            window.delete_attributes()?;
            // A fence's epoch may have been left open. If that hid a mistake, the window stays.
            window.complete_peers(true)?;
            let mut group = window.group.lock().unwrap().take().expect("it is freed once");
            let closed = group.barrier().and_then(|()| group.close());
            serve::close(window.id);
            Ok(closed?)
        };
        // SAFETY: the caller's promise.
        unsafe { Object::free(handle, last) }
    }

    /// At `MPI_Finalize`: the program may free the memory of windows that it has not freed.
    pub(crate) fn forget_all() {
        serve::close_all();
        Self::table().forget_all();
    }
}
