//! Puts, gets and atomics on symmetric memory.
//!
//! Each operation is an inlined mapped path and one cold call. A mapped operation is complete when
//! it returns, but for the CPU's store buffer, so `fence` and `quiet` are CPU fences.

use crate::net::Channel;
use crate::route::{Access, ROUTES, Route};
use crate::shm::{self, Atomic, AtomicOp, Strided, Width};
use crate::{Job, Result, error};
use std::mem::MaybeUninit;
use std::sync::OnceLock;
use std::sync::atomic::{Ordering, fence};

/// When an operation is done with the origin's buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Completion {
    /// When it returns.
    Blocking,
    /// By the end of the next `quiet`.
    Nonblocking,
}

/// What becomes of the value that an atomic operation replaces.
#[derive(Clone, Copy)]
enum Old {
    Unwanted,
    Returned,
    Stored(*mut u8),
}

impl Old {
    /// # Safety
    /// As for [`Atomic::apply`], and a place for the value is valid.
    #[inline(always)]
    unsafe fn apply(self, atomic: Atomic, word: *mut u8) -> u64 {
        // SAFETY: the caller's promise.
        unsafe {
            let value = atomic.apply(word);
            if let Self::Stored(place) = self {
                atomic.width.store(place, value);
            }
            value
        }
    }
}

/// A stream of operations that is ordered and completed apart from all others. Any number of
/// threads may use it at once.
///
/// Targets are a symmetric address and a PE, and both are checked. The local buffer is not: every
/// unsafe method's caller promises that it is valid for the whole transfer until the operation is
/// done with it, and that no Rust reference forbids the access at either end.
pub struct Context {
    /// Made on first use. The default context has none of its own.
    channel: Option<OnceLock<Channel>>,
}

impl Default for Context {
    fn default() -> Self {
        Self::new()
    }
}

#[allow(clippy::missing_safety_doc, reason = "the type's documentation gives the one contract")]
impl Context {
    /// A new context, which must be quiet and dropped before the job ends.
    pub const fn new() -> Self {
        Self { channel: Some(OnceLock::new()) }
    }

    /// A handle to the job's default context.
    pub const fn shared() -> Self {
        Self { channel: None }
    }

    #[inline]
    fn channel(&self, job: &'static Job) -> Result<&Channel> {
        let net =
            job.net().ok_or_else(|| error!(Network, "no route to memory that is not mapped"))?;
        Ok(self
            .channel
            .as_ref()
            .map_or(net.default_channel(), |own| own.get_or_init(|| net.channel())))
    }

    /// The channel and the target's offset, for an operation that may be able to join an open batch. It
    /// refuses nothing: what it does not recognise takes the cold path.
    #[inline(always)]
    fn stream(&self, address: *const u8, len: usize) -> Option<(&Channel, usize)> {
        let job = Job::current().ok()?;
        let channel = match &self.channel {
            None => job.net()?.default_channel(),
            Some(own) => own.get()?,
        };
        Some((channel, job.offset_of(address, len)?))
    }

    /// The channel, if anything may have been sent on it.
    fn used_channel(&self) -> Result<Option<&Channel>> {
        let net = Job::current()?.net();
        Ok(self.channel.as_ref().map_or(net.map(|net| net.default_channel()), OnceLock::get))
    }

    /// Copies `len` bytes to `dest` on `pe`.
    #[inline(always)]
    pub unsafe fn put(
        &self,
        dest: *mut u8,
        source: *const u8,
        len: usize,
        pe: usize,
        when: Completion,
    ) -> Result {
        // SAFETY: the route vouches for the target, and the caller for the rest.
        unsafe {
            let Some(target) = ROUTES.mapped(Access::Write, dest, len, pe) else {
                return self.put_cold(dest, source, len, pe, when);
            };
            shm::copy(target, source, len);
        }
        Ok(())
    }

    #[cold]
    #[inline(never)]
    unsafe fn put_cold(
        &self,
        dest: *mut u8,
        source: *const u8,
        len: usize,
        pe: usize,
        when: Completion,
    ) -> Result {
        let job = Job::current()?;
        // SAFETY: as in `put`.
        unsafe {
            match job.route(Access::Write, dest, len, pe)? {
                Route::Mapped(target) => shm::copy(target, source, len),
                Route::Remote(offset) => self.channel(job)?.put(pe, offset, source, len, when)?,
            }
        }
        Ok(())
    }

    /// Copies `len` bytes from `source` on `pe`.
    #[inline(always)]
    pub unsafe fn get(
        &self,
        dest: *mut u8,
        source: *const u8,
        len: usize,
        pe: usize,
        when: Completion,
    ) -> Result {
        // SAFETY: the route vouches for the target, and the caller for the rest.
        unsafe {
            let Some(target) = ROUTES.mapped(Access::Read, source, len, pe) else {
                return self.get_cold(dest, source, len, pe, when);
            };
            shm::copy(dest, target, len);
        }
        Self::delivered();
        Ok(())
    }

    #[cold]
    #[inline(never)]
    unsafe fn get_cold(
        &self,
        dest: *mut u8,
        source: *const u8,
        len: usize,
        pe: usize,
        when: Completion,
    ) -> Result {
        let job = Job::current()?;
        // SAFETY: as in `get`.
        unsafe {
            match job.route(Access::Read, source, len, pe)? {
                Route::Mapped(target) => shm::copy(dest, target, len),
                Route::Remote(offset) => self.channel(job)?.get(dest, pe, offset, len, when)?,
            }
        }
        Self::delivered();
        Ok(())
    }

    /// A get has its data when it returns, so no later access may pass its loads.
    #[inline(always)]
    fn delivered() {
        fence(Ordering::Acquire);
    }

    /// Writes one value, which has no padding, to `dest` on `pe`.
    #[inline(always)]
    pub unsafe fn put_value<T: Copy>(&self, dest: *mut T, value: T, pe: usize) -> Result {
        /// Keeps the value in a register on the mapped path.
        #[inline(never)]
        unsafe fn unmapped<T>(dest: *mut T, value: T, pe: usize, context: &Context) -> Result {
            // SAFETY: both are done with `value` when they return.
            unsafe {
                let (source, len) = ((&raw const value).cast(), size_of::<T>());
                match context.stream(dest.cast(), len) {
                    Some((channel, offset)) if channel.stream_put(pe, offset, source, len) => {
                        Ok(())
                    }
                    _ => cold(dest, value, pe, context),
                }
            }
        }
        #[cold]
        #[inline(never)]
        unsafe fn cold<T>(dest: *mut T, value: T, pe: usize, context: &Context) -> Result {
            // SAFETY: a blocking put is done with `value` when it returns.
            unsafe {
                context.put_cold(
                    dest.cast(),
                    (&raw const value).cast(),
                    size_of::<T>(),
                    pe,
                    Completion::Blocking,
                )
            }
        }
        // SAFETY: the route vouches for the target, and the caller for the rest.
        unsafe {
            let Some(target) = ROUTES.mapped_word(Access::Write, dest.cast(), size_of::<T>(), pe)
            else {
                std::hint::cold_path();
                return unmapped(dest, value, pe, self);
            };
            shm::store(target.cast(), value);
        }
        Ok(())
    }

    /// Reads one value, for which any bits are valid, from `source` on `pe`.
    #[inline(always)]
    pub unsafe fn get_value<T: Copy>(&self, source: *const T, pe: usize) -> Result<T> {
        #[cold]
        #[inline(never)]
        unsafe fn cold<T>(source: *const T, pe: usize, context: &Context) -> Result<T> {
            let mut value = MaybeUninit::<T>::uninit();
            // SAFETY: a blocking get has filled `value` when it returns.
            unsafe {
                context.get_cold(
                    value.as_mut_ptr().cast(),
                    source.cast(),
                    size_of::<T>(),
                    pe,
                    Completion::Blocking,
                )?;
                Ok(value.assume_init())
            }
        }
        // SAFETY: the route vouches for the target, and the caller for the rest.
        unsafe {
            let Some(target) = ROUTES.mapped_word(Access::Read, source.cast(), size_of::<T>(), pe)
            else {
                return cold(source, pe, self);
            };
            let value = shm::load(target.cast());
            Self::delivered();
            Ok(value)
        }
    }

    /// The route to the first block of `shape`, whose blocks lie `stride` apart at the target.
    #[inline(always)]
    fn route_strided(
        access: Access,
        first: *const u8,
        shape: &Strided,
        stride: isize,
        pe: usize,
    ) -> Result<Route> {
        let (below, len) = shape.reach(stride);
        let lowest = first.wrapping_sub(below);
        let route = match ROUTES.mapped(access, lowest, len, pe) {
            Some(target) => Route::Mapped(target),
            None => Job::current()?.route(access, lowest, len, pe)?,
        };
        Ok(match route {
            Route::Mapped(target) => Route::Mapped(target.wrapping_add(below)),
            Route::Remote(offset) => Route::Remote(offset + below),
        })
    }

    /// Copies the blocks of `shape` to `pe`. It is blocking.
    pub unsafe fn put_strided(
        &self,
        dest: *mut u8,
        source: *const u8,
        shape: &Strided,
        pe: usize,
    ) -> Result {
        // SAFETY: the route vouches for the target, and the caller for the rest.
        unsafe {
            match Self::route_strided(Access::Write, dest, shape, shape.dest_stride, pe)? {
                Route::Mapped(target) => shm::copy_strided(target, source, shape),
                Route::Remote(offset) => {
                    self.channel(Job::current()?)?.put_strided(pe, offset, source, shape)?
                }
            }
        }
        Ok(())
    }

    /// Copies the blocks of `shape` from `pe`. It is blocking.
    pub unsafe fn get_strided(
        &self,
        dest: *mut u8,
        source: *const u8,
        shape: &Strided,
        pe: usize,
    ) -> Result {
        // SAFETY: the route vouches for the target, and the caller for the rest.
        unsafe {
            match Self::route_strided(Access::Read, source, shape, shape.source_stride, pe)? {
                Route::Mapped(target) => shm::copy_strided(dest, target, shape),
                Route::Remote(offset) => {
                    self.channel(Job::current()?)?.get_strided(dest, pe, offset, shape)?
                }
            }
        }
        Self::delivered();
        Ok(())
    }

    /// Applies `atomic` to `word` on `pe`, by the next `quiet`.
    #[inline(always)]
    pub unsafe fn update(&self, word: *mut u8, atomic: Atomic, pe: usize) -> Result {
        // SAFETY: the caller's promise.
        unsafe { self.atomic(word, atomic, pe, Old::Unwanted, drop) }
    }

    /// Applies `atomic` to `word` on `pe`, and returns the old value.
    #[inline(always)]
    pub unsafe fn fetch(&self, word: *mut u8, atomic: Atomic, pe: usize) -> Result<u64> {
        // SAFETY: the caller's promise.
        unsafe { self.atomic(word, atomic, pe, Old::Returned, |old| old) }
    }

    /// Applies `atomic` to `word` on `pe`, and writes the old value to `old` by the next `quiet`.
    #[inline(always)]
    pub unsafe fn fetch_into(
        &self,
        old: *mut u8,
        word: *mut u8,
        atomic: Atomic,
        pe: usize,
    ) -> Result {
        // SAFETY: the caller's promise.
        unsafe { self.atomic(word, atomic, pe, Old::Stored(old), drop) }
    }

    /// `keep` drops an unwanted value early enough for `xor` and its kin to be one instruction.
    #[inline(always)]
    unsafe fn atomic<T>(
        &self,
        word: *mut u8,
        atomic: Atomic,
        pe: usize,
        old: Old,
        keep: fn(u64) -> T,
    ) -> Result<T> {
        // SAFETY: the route vouches for the word and its alignment, and the caller for `old`.
        unsafe {
            match ROUTES.mapped(Access::Atomic, word, atomic.width as usize, pe) {
                Some(target) => Ok(keep(old.apply(atomic, target))),
                None if matches!(old, Old::Unwanted) && atomic.op != AtomicOp::CompareSwap => {
                    std::hint::cold_path();
                    self.update_unmapped(word, atomic.operand, pe, atomic.op, atomic.width)
                        .map(|()| keep(0))
                }
                // Taken apart, it stays in registers on the mapped path.
                None => self
                    .atomic_cold(
                        word,
                        (atomic.op, atomic.width),
                        (atomic.operand, atomic.expected),
                        pe,
                        old,
                    )
                    .map(keep),
            }
        }
    }

    #[inline(never)]
    unsafe fn update_unmapped(
        &self,
        word: *mut u8,
        operand: u64,
        pe: usize,
        op: AtomicOp,
        width: Width,
    ) -> Result {
        #[cold]
        #[inline(never)]
        unsafe fn cold(
            context: &Context,
            word: *mut u8,
            operand: u64,
            pe: usize,
            op: AtomicOp,
            width: Width,
        ) -> Result {
            // SAFETY: the caller's promise.
            unsafe { context.atomic_cold(word, (op, width), (operand, 0), pe, Old::Unwanted) }
                .map(drop)
        }
        let atomic = Atomic { op, width, operand, expected: 0 };
        let aligned = word.addr() & (width as usize - 1) == 0;
        match self.stream(word, width as usize) {
            Some((channel, offset)) if aligned && channel.stream_update(pe, offset, atomic) => {
                Ok(())
            }
            // SAFETY: the caller's promise.
            _ => unsafe { cold(self, word, operand, pe, op, width) },
        }
    }

    #[cold]
    #[inline(never)]
    unsafe fn atomic_cold(
        &self,
        word: *mut u8,
        (op, width): (AtomicOp, Width),
        (operand, expected): (u64, u64),
        pe: usize,
        old: Old,
    ) -> Result<u64> {
        let (job, atomic) = (Job::current()?, Atomic { op, width, operand, expected });
        let mut returned = 0_u64;
        let (place, when) = match old {
            Old::Unwanted => (None, Completion::Nonblocking),
            Old::Stored(place) => (Some(place), Completion::Nonblocking),
            // Four bytes fill the low half, on a little-endian machine.
            Old::Returned => (Some((&raw mut returned).cast()), Completion::Blocking),
        };
        // SAFETY: as in `atomic`. A blocking atomic is done with `returned` when it returns.
        unsafe {
            match job.route(Access::Atomic, word, width as usize, pe)? {
                Route::Mapped(target) => return Ok(old.apply(atomic, target)),
                Route::Remote(offset) => {
                    self.channel(job)?.atomic(pe, offset, atomic, place, when)?
                }
            }
        }
        Ok(returned)
    }

    /// A put, and then `update` of the 8-byte `signal` on the same PE, which arrives after the data.
    #[inline(always)]
    pub unsafe fn put_signal(
        &self,
        (dest, source, len): (*mut u8, *const u8, usize),
        (signal, update): (*mut u8, Atomic),
        pe: usize,
        when: Completion,
    ) -> Result {
        debug_assert!(update == Atomic::wide(update.op, update.operand));
        // SAFETY: the route vouches for the target, and the caller for the rest.
        unsafe {
            let Some(target) = ROUTES.mapped(Access::Write, dest, len, pe) else {
                return self.put_signal_cold(
                    (dest, source),
                    len,
                    (signal, update.operand),
                    (update.op, when),
                    pe,
                );
            };
            shm::copy(target, source, len);
            // An atomic that writes releases the data.
            self.update(signal, update, pe)
        }
    }

    #[cold]
    #[inline(never)]
    unsafe fn put_signal_cold(
        &self,
        (dest, source): (*mut u8, *const u8),
        len: usize,
        (signal, operand): (*mut u8, u64),
        (op, when): (AtomicOp, Completion),
        pe: usize,
    ) -> Result {
        let (job, update) = (Job::current()?, Atomic::wide(op, operand));
        let data = job.route(Access::Write, dest, len, pe)?;
        // SAFETY: as in `put_signal`.
        unsafe {
            if let (Route::Remote(data), Route::Remote(word)) =
                (&data, job.route(Access::Atomic, signal, update.width as usize, pe)?)
            {
                return self.channel(job)?.put_signal(
                    pe,
                    (*data, source, len),
                    (word, update),
                    when,
                );
            }
            self.put_cold(dest, source, len, pe, when)?;
            // The two take different routes, so the data must have arrived first.
            if matches!(data, Route::Remote(_)) {
                self.quiet()?;
            }
            fence(Ordering::SeqCst);
            self.update(signal, update, pe)
        }
    }

    /// Earlier writes to each PE arrive there before later ones.
    #[inline(always)]
    pub fn fence(&self) -> Result {
        #[cold]
        fn cold(context: &Context) -> Result {
            context.used_channel()?.map_or(Ok(()), Channel::fence)
        }
        fence(Ordering::Release);
        if ROUTES.all_mapped() { Ok(()) } else { cold(self) }
    }

    /// All earlier operations are complete, and visible to every PE.
    #[inline(always)]
    pub fn quiet(&self) -> Result {
        self.complete_remote()?;
        fence(Ordering::SeqCst);
        Ok(())
    }

    /// Completes the operations that are not loads and stores. That is all of `quiet` that is
    /// needed before a release store, such as the one that enters a barrier.
    #[inline(always)]
    pub fn complete_remote(&self) -> Result {
        #[cold]
        fn cold(context: &Context) -> Result {
            context.used_channel()?.map_or(Ok(()), Channel::quiet)
        }
        if ROUTES.all_mapped() { Ok(()) } else { cold(self) }
    }
}
