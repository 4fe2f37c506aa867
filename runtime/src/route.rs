//! The one decision that each operation makes: is its target mapped here?
//!
//! The inlined answer reads one cache line and one table entry, and takes no lock. Whatever it does
//! not recognise, mistakes included, goes to the cold [`Job::route`].

use crate::memory::{globals, image};
use crate::observe::{check_block, checking};
use crate::settings::Atomics;
use crate::{Job, Result, ensure, error};
use std::cell::UnsafeCell;
use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU32, AtomicUsize};

/// What the mapped path needs. A program orders init, finalize and the heap's growth before the
/// operations that depend on them, so relaxed accesses do.
///
/// Every instruction here counts: random atomics overlap their cache misses only as far as the
/// processor's window reaches.
#[repr(C, align(64))]
pub(crate) struct Routes {
    /// Plain loads, unlike atomic ones, fold into the instructions that use them.
    fixed: UnsafeCell<Fixed>,
    heap_extent: AtomicUsize,
    /// The job runs, and all its operations are loads and stores.
    all_mapped: AtomicBool,
    crowded: AtomicBool,
    /// What [`observe`](crate::observe) has switched on.
    pub(crate) observed: AtomicU8,
    /// `atomic_pes` while nothing is observed, and otherwise 0.
    unobserved_atomic_pes: AtomicU32,
}

// SAFETY: `fixed` is written only by init and finalize, during which no operation runs.
unsafe impl Sync for Routes {}

struct Fixed {
    /// The length of `heaps`. While it is 0, nothing takes the mapped path.
    pes: u32,
    /// The same for atomics.
    atomic_pes: u32,
    /// [`Segments::heaps`](crate::memory::Segments::heaps).
    heaps: *const usize,
    heap: usize,
    /// The largest range of the globals, if they are mapped.
    globals: usize,
    globals_len: usize,
    /// From that range in a segment up to the heap.
    globals_to_heap: usize,
}

impl Fixed {
    const CLOSED: Self = Self {
        pes: 0,
        atomic_pes: 0,
        heaps: std::ptr::null(),
        heap: 0,
        globals: 0,
        globals_len: 0,
        globals_to_heap: 0,
    };
}

pub(crate) static ROUTES: Routes = Routes {
    fixed: UnsafeCell::new(Fixed::CLOSED),
    heap_extent: AtomicUsize::new(0),
    all_mapped: AtomicBool::new(false),
    crowded: AtomicBool::new(false),
    observed: AtomicU8::new(0),
    unobserved_atomic_pes: AtomicU32::new(0),
};

/// A copy of `atomic_pes`, for threads that switch counting on during an init or a finalize.
static ATOMIC_PES: Mutex<u32> = Mutex::new(0);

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
    /// # Safety
    /// No operation runs meanwhile.
    pub(crate) unsafe fn open(&self, job: &Job) {
        let mapped = globals().filter(|_| job.plan().globals_mapped());
        let largest =
            mapped.and_then(|globals| globals.ranges().iter().max_by_key(|range| range.len()));
        let largest = largest.cloned().unwrap_or_default();
        let fixed = Fixed {
            pes: job.size() as u32,
            atomic_pes: if job.uses_nic_atomics() { 0 } else { job.size() as u32 },
            heaps: job.segments().heaps().as_ptr(),
            heap: job.segments().own(job.layout().heap).addr(),
            globals: largest.start,
            globals_len: largest.len(),
            globals_to_heap: job.layout().heap
                - mapped.map_or(0, |globals| largest.start - globals.span().start),
        };
        let atomic_pes = fixed.atomic_pes;
        // SAFETY: the caller's promise.
        unsafe { self.fixed.get().write(fixed) };
        self.change_observation(|pes, _| *pes = atomic_pes);
        self.all_mapped.store(true, Relaxed);
        self.crowded.store(job.plan().is_crowded(job.rank()), Relaxed);
    }

    /// # Safety
    /// No operation runs meanwhile.
    pub(crate) unsafe fn close(&self) {
        self.change_observation(|pes, _| *pes = 0);
        // SAFETY: the caller's promise.
        unsafe { self.fixed.get().write(Fixed::CLOSED) };
        self.heap_extent.store(0, Relaxed);
        self.all_mapped.store(false, Relaxed);
    }

    #[inline(always)]
    fn fixed(&self) -> &Fixed {
        // SAFETY: only operations call this, and they do not run while it is written.
        unsafe { &*self.fixed.get() }
    }

    /// Lets `change` set the copy of `atomic_pes` and the bits of `observed`.
    pub(crate) fn change_observation(&self, change: impl FnOnce(&mut u32, &mut u8)) {
        let mut pes = ATOMIC_PES.lock().unwrap();
        let mut bits = self.observed.load(Relaxed);
        change(&mut pes, &mut bits);
        self.observed.store(bits, Relaxed);
        self.unobserved_atomic_pes.store(if bits == 0 { *pes } else { 0 }, Relaxed);
    }

    /// Stands in for an atomic's own test of `pe`, which the compiler then leaves out.
    #[inline(always)]
    pub(crate) fn is_unobserved_atomic(&self, pe: usize) -> bool {
        if pe >= self.unobserved_atomic_pes.load(Relaxed) as usize {
            return false;
        }
        // SAFETY: the bound above is `atomic_pes` or 0 whenever an operation runs.
        unsafe { std::hint::assert_unchecked(pe < self.fixed().atomic_pes as usize) };
        true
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
        self.heap_extent.load(Relaxed)
    }

    /// The offset of `address` in the part of this PE's heap that has ever been allocated.
    #[inline(always)]
    pub(crate) fn heap_offset(&self, address: usize) -> Option<usize> {
        Some(address.wrapping_sub(self.fixed().heap)).filter(|&offset| offset < self.heap_extent())
    }

    pub(crate) fn set_heap_extent(&self, extent: usize) {
        self.heap_extent.store(extent, Relaxed);
    }

    /// The distance, wrapping, from the heap of a segment to a symmetric address's place in it.
    /// `fits` is given the address's offset in a region, and the region's length.
    #[inline(always)]
    fn locate(&self, address: usize, fits: impl Fn(usize, usize) -> bool) -> Option<usize> {
        let fixed = self.fixed();
        let offset = address.wrapping_sub(fixed.heap);
        if fits(offset, self.heap_extent()) {
            return Some(offset);
        }
        // Not rare, but only one of the two can be the straight path.
        std::hint::cold_path();
        let offset = address.wrapping_sub(fixed.globals);
        fits(offset, fixed.globals_len).then(|| offset.wrapping_sub(fixed.globals_to_heap))
    }

    #[inline(always)]
    fn heap_relative(&self, address: usize, len: usize) -> Option<usize> {
        self.locate(address, |offset, region| offset.saturating_add(len) <= region)
    }

    #[inline(always)]
    fn heap_of(&self, access: Access, pe: usize) -> Option<*mut u8> {
        let fixed = self.fixed();
        if pe >= if access == Access::Atomic { fixed.atomic_pes } else { fixed.pes } as usize {
            return None;
        }
        // SAFETY: while `pes` is not 0, the table is alive and has that many entries.
        let heap = unsafe { fixed.heaps.add(pe).read() };
        (heap != 0).then(|| std::ptr::with_exposed_provenance_mut(heap))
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
        if access == Access::Atomic {
            return self.mapped_word(access, address, len, pe);
        }
        Some(self.heap_of(access, pe)?.wrapping_add(self.heap_relative(address.addr(), len)?))
    }

    /// [`mapped`](Self::mapped) for a `len` that is a constant. Regions are whole cache lines, so
    /// an aligned word that starts inside one also ends there.
    #[inline(always)]
    pub(crate) fn mapped_word(
        &self,
        access: Access,
        address: *const u8,
        len: usize,
        pe: usize,
    ) -> Option<*mut u8> {
        let heap = self.heap_of(access, pe)?;
        let relative = if len.is_power_of_two() && len <= size_of::<u64>() {
            if !address.addr().is_multiple_of(len) {
                std::hint::cold_path();
                return None;
            }
            self.locate(address.addr(), |offset, region| offset < region)
        } else {
            self.heap_relative(address.addr(), len)
        };
        Some(heap.wrapping_add(relative?))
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
    pub(crate) fn uses_nic_atomics(&self) -> bool {
        self.settings().atomics == Atomics::Nic && self.plan().spans_nodes()
    }

    /// For each PE, where its symmetric heap starts here, or 0 unless a put to it is a plain store
    /// and a get a plain load. The answer holds until the job ends.
    pub fn direct_heaps(&self) -> Box<[usize]> {
        let start = |pe| ROUTES.heap_of(Access::Write, pe).map_or(0, <*mut u8>::expose_provenance);
        (0..self.size()).map(start).collect()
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
    fn checked(address: *const u8, len: usize) -> Result {
        check_block(address, len)
    }
    #[cold]
    fn slow(address: *const u8, len: usize, access: Access) -> Result {
        let job = Job::current()?;
        check_block(address, len)?;
        job.route(access, address, len, job.rank()).map(drop)
    }
    if len != 0 && ROUTES.heap_relative(address.addr(), len).is_some() {
        return if checking() { checked(address, len) } else { Ok(()) };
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
