//! The one decision that each operation makes: is its target mapped here?
//!
//! The inlined answer reads one cache line and one table entry, and takes no lock. Whatever it does
//! not recognise, mistakes included, goes to the cold [`Job::route`].

use crate::memory::{globals, image};
use crate::settings::Atomics;
use crate::{Job, Result, ensure, error};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, AtomicUsize};

/// What the mapped path needs. Only init, finalize and the heap's growth write it, and a program
/// orders those before its operations, so relaxed accesses do.
#[repr(C, align(64))]
pub(crate) struct Routes {
    /// The length of `heaps`. While it is 0, nothing takes the mapped path.
    pes: AtomicU32,
    /// The same for atomics.
    atomic_pes: AtomicU32,
    /// [`Segments::heaps`](crate::memory::Segments::heaps).
    heaps: AtomicPtr<usize>,
    heap: Span,
    /// The largest range of the globals, if they are mapped.
    globals: Span,
    /// From that range in a segment up to the heap.
    globals_to_heap: AtomicUsize,
    /// The job runs, and all its operations are loads and stores.
    all_mapped: AtomicBool,
    crowded: AtomicBool,
}

struct Span {
    start: AtomicUsize,
    len: AtomicUsize,
}

impl Span {
    const fn empty() -> Self {
        Self { start: AtomicUsize::new(0), len: AtomicUsize::new(0) }
    }

    fn set(&self, start: usize, len: usize) {
        self.start.store(start, Relaxed);
        self.len.store(len, Relaxed);
    }

    #[inline(always)]
    fn offset_of(&self, address: usize, len: usize) -> Option<usize> {
        let offset = address.wrapping_sub(self.start.load(Relaxed));
        (offset.saturating_add(len) <= self.len.load(Relaxed)).then_some(offset)
    }
}

pub(crate) static ROUTES: Routes = Routes {
    pes: AtomicU32::new(0),
    atomic_pes: AtomicU32::new(0),
    heaps: AtomicPtr::new(std::ptr::null_mut()),
    heap: Span::empty(),
    globals: Span::empty(),
    globals_to_heap: AtomicUsize::new(0),
    all_mapped: AtomicBool::new(false),
    crowded: AtomicBool::new(false),
};

const _: () = assert!(size_of::<Routes>() == 64, "the mapped path reads one cache line");

/// What an operation does at its target.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Access {
    Read,
    Write,
    /// An atomic operation on one word, which must be aligned.
    Atomic,
}

impl Routes {
    pub(crate) fn open(&self, job: &Job) {
        self.heaps.store(job.segments().heaps().as_ptr().cast_mut(), Relaxed);
        self.heap.set(job.segments().own(job.layout().heap).addr(), 0);
        if let Some(globals) = globals().filter(|_| job.plan().globals_mapped()) {
            let largest =
                globals.ranges().iter().max_by_key(|range| range.len()).expect("never empty");
            self.globals.set(largest.start, largest.len());
            self.globals_to_heap
                .store(job.layout().heap - (largest.start - globals.span().start), Relaxed);
        }
        self.pes.store(job.size() as u32, Relaxed);
        self.atomic_pes.store(if job.uses_nic_atomics() { 0 } else { job.size() as u32 }, Relaxed);
        self.all_mapped.store(true, Relaxed);
        self.crowded.store(job.plan().is_crowded(job.rank()), Relaxed);
    }

    pub(crate) fn close(&self) {
        self.pes.store(0, Relaxed);
        self.atomic_pes.store(0, Relaxed);
        self.heap.set(0, 0);
        self.globals.set(0, 0);
        self.all_mapped.store(false, Relaxed);
    }

    pub(crate) fn use_net(&self) {
        self.all_mapped.store(false, Relaxed);
    }

    #[inline(always)]
    pub(crate) fn all_mapped(&self) -> bool {
        self.all_mapped.load(Relaxed)
    }

    #[inline(always)]
    pub(crate) fn crowded(&self) -> bool {
        self.crowded.load(Relaxed)
    }

    #[inline(always)]
    pub(crate) fn heap_extent(&self) -> usize {
        self.heap.len.load(Relaxed)
    }

    pub(crate) fn set_heap_extent(&self, extent: usize) {
        self.heap.len.store(extent, Relaxed);
    }

    /// The distance, wrapping, from the heap of a segment to a symmetric address's place in it.
    #[inline(always)]
    fn heap_relative(&self, address: usize, len: usize) -> Option<usize> {
        self.heap.offset_of(address, len).or_else(|| {
            Some(
                self.globals
                    .offset_of(address, len)?
                    .wrapping_sub(self.globals_to_heap.load(Relaxed)),
            )
        })
    }

    /// Where `len` bytes at a symmetric `address` of `pe` are mapped, in all the common cases.
    #[inline(always)]
    pub(crate) fn mapped(
        &self,
        access: Access,
        address: *const u8,
        len: usize,
        pe: usize,
    ) -> Option<*mut u8> {
        let pes = if access == Access::Atomic { &self.atomic_pes } else { &self.pes };
        if pe >= pes.load(Relaxed) as usize
            || access == Access::Atomic && !address.addr().is_multiple_of(len)
        {
            return None;
        }
        // SAFETY: while `pes` is not 0, the table is alive and has that many entries.
        let heap = unsafe { self.heaps.load(Relaxed).add(pe).read() };
        if heap == 0 {
            return None;
        }
        let target = heap.wrapping_add(self.heap_relative(address.addr(), len)?);
        Some(std::ptr::with_exposed_provenance_mut(target))
    }
}

/// How an operation reaches its target.
pub(crate) enum Route {
    Mapped(*mut u8),
    /// By the network or a message, to this offset of the target's segment.
    Remote(usize),
}

impl Job {
    /// Whether every atomic goes through the transport.
    pub fn uses_nic_atomics(&self) -> bool {
        self.settings().atomics == Atomics::Nic && self.plan().spans_nodes()
    }

    /// The offset in any segment of `len` bytes at a symmetric `address`.
    #[inline]
    pub fn offset_of(&self, address: *const u8, len: usize) -> Option<usize> {
        if let Some(relative) = ROUTES.heap_relative(address.addr(), len) {
            return Some(self.layout().heap.wrapping_add(relative));
        }
        let globals = globals().filter(|globals| globals.hold(address.addr(), len))?;
        Some(address.addr() - globals.span().start)
    }

    /// The offset of `len` bytes at `address` in this PE's segment, if its neighbours map them.
    #[inline]
    pub fn shared_offset_of(&self, address: *const u8, len: usize) -> Option<usize> {
        let layout = self.layout();
        let offset = address.addr().wrapping_sub(self.segments().own(0).addr());
        if (layout.pool..layout.end).contains(&offset) && len <= layout.end - offset {
            return Some(offset);
        }
        self.offset_of(address, len).filter(|_| self.plan().globals_mapped())
    }

    /// The address of `len` bytes at `offset` of this PE's segment, if peers may access them: they
    /// are globals, pool, or heap that has been allocated.
    #[inline]
    pub fn resolve(&self, offset: usize, len: usize) -> Option<*mut u8> {
        let layout = self.layout();
        if offset >= layout.pool {
            let inside = offset.checked_add(len)? <= layout.heap + self.heap_extent();
            return inside.then(|| self.segments().own(offset));
        }
        let globals = globals()?;
        let address = globals.span().start + offset;
        globals.hold(address, len).then(|| std::ptr::with_exposed_provenance_mut(address))
    }

    /// The full decision, with the reason for a refusal.
    #[inline]
    pub(crate) fn route(
        &self,
        access: Access,
        address: *const u8,
        len: usize,
        pe: usize,
    ) -> Result<Route> {
        self.check_pe(pe)?;
        ensure!(
            access != Access::Atomic || address.addr().is_multiple_of(len),
            InvalidArgument,
            "address {address:p} is misaligned: an atomic operation needs a multiple of {len}"
        );
        let Some(offset) = self.offset_of(address, len) else {
            // Every PE has the same constants, and no bytes need no address.
            let local =
                len == 0 || access == Access::Read && image::is_constant(address.addr(), len);
            return if local {
                Ok(Route::Mapped(address.cast_mut()))
            } else {
                Err(self.not_symmetric(address, len))
            };
        };
        let mapped = if access == Access::Atomic && self.uses_nic_atomics() {
            None
        } else if pe == self.rank() || len == 0 {
            Some(address.cast_mut())
        } else {
            let shared = offset >= self.layout().heap || self.plan().globals_mapped();
            self.segments().address(pe, offset).filter(|_| shared)
        };
        Ok(mapped.map_or(Route::Remote(offset), Route::Mapped))
    }

    #[cold]
    fn not_symmetric(&self, address: *const u8, len: usize) -> crate::Error {
        if self.offset_of(address, 1).is_some() {
            return error!(
                NotSymmetric,
                "{len} bytes at address {address:p} run past the end of symmetric memory"
            );
        }
        let places =
            "neither in the symmetric heap nor a writable global variable of the executable";
        error!(NotSymmetric, "address {address:p} is not symmetric: it is {places}")
    }
}

/// Refuses `len` bytes at `address` unless they are symmetric. Constants count if not `written`.
#[inline]
pub fn check_symmetric(address: *const u8, len: usize, written: bool) -> Result {
    #[cold]
    fn slow(address: *const u8, len: usize, access: Access) -> Result {
        let job = Job::current()?;
        job.route(access, address, len, job.rank()).map(drop)
    }
    if len != 0 && ROUTES.heap_relative(address.addr(), len).is_some() {
        return Ok(());
    }
    slow(address, len, if written { Access::Write } else { Access::Read })
}

/// Where loads and stores reach the symmetric `address` of `pe`, if anywhere.
pub fn mapped_address(address: *const u8, pe: usize) -> Result<Option<*mut u8>> {
    Ok(match Job::current()?.route(Access::Read, address, 1, pe)? {
        Route::Mapped(target) => Some(target),
        Route::Remote(_) => None,
    })
}
