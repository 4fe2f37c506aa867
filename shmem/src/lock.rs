//! Locks with guards.

use crate::failure::OrFail;
use crate::{Atomic, Shmem, Symmetric, raw};
use bytemuck::{Pod, Zeroable};
use farside_runtime::{Result, observed_call};

/// A type that programs cannot name, so that no PE can allocate a lock's word as something else.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(transparent)]
struct LockWord(u64);

/// A lock that one thread of one PE holds at a time, first come, first served.
///
/// ```
/// # shmem::Shmem::run(3, |shmem| {
/// let (lock, total) = (shmem.alloc_lock()?, shmem.alloc::<usize, shmem::Shared>(1)?);
/// let guard = lock.lock();
/// total.on(0).write(0, total.on(0).read(0) + 1);
/// drop(guard);
///
/// shmem.barrier();
/// assert_eq!(total.on(0).read(0), shmem.n_pes());
/// # Ok(()) });
/// ```
#[derive(Debug)]
pub struct Lock<'s>(Symmetric<'s, LockWord, Atomic>);

/// Holds a [`Lock`]. Dropping it completes the default context's operations, then releases the lock.
#[derive(Debug)]
#[must_use = "the lock is released when the guard is dropped"]
pub struct LockGuard<'a>(&'a Lock<'a>);

impl Shmem {
    /// Collective. A new lock, which is free. It fails as [`alloc`](Self::alloc) does.
    #[track_caller]
    pub fn alloc_lock(&self) -> Result<Lock<'_>> {
        Ok(Lock(self.alloc(1)?))
    }
}

impl Lock<'_> {
    /// Waits for the lock and takes it. A thread that holds it already waits for ever.
    #[inline]
    #[track_caller]
    pub fn lock(&self) -> LockGuard<'_> {
        let _call = observed_call!(blocking "Lock::lock");
        // SAFETY: the word started as 0, and only this module reaches it.
        unsafe { raw::lock::set(self.0.start().cast()) }.or_fail();
        LockGuard(self)
    }

    /// Takes the lock if it is free.
    #[inline]
    #[track_caller]
    pub fn try_lock(&self) -> Option<LockGuard<'_>> {
        let _call = observed_call!("Lock::try_lock");
        // SAFETY: as in `lock`.
        unsafe { raw::lock::test(self.0.start().cast()) }.or_fail().then(|| LockGuard(self))
    }
}

impl Drop for LockGuard<'_> {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: as in `lock`, and this guard holds the lock.
        unsafe { raw::lock::clear(self.0.0.start().cast()) }.or_fail();
    }
}
