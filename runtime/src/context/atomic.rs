//! A context's atomics, and puts with a signal.
//!
//! The cold functions take an operation apart into arguments, so that on the mapped path it stays in
//! registers.

use super::{Completion, Context};
use crate::route::{Access, ROUTES, Route};
use crate::shm::{self, Atomic, AtomicOp, Width};
use crate::{Job, Result};
use std::sync::atomic::{Ordering, fence};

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

#[allow(clippy::missing_safety_doc, reason = "the type's documentation gives the one contract")]
impl Context {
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
            shm::overwrite(target, source, len);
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
}
