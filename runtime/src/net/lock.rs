//! A port's lock: a spin lock that one streaming thread can take without an atomic instruction.
//!
//! The first thread to stream on a port becomes its *owner* for good. While the lock is *biased*, the owner enters
//! by raising a flag and then checking that the bias still stands. Any other thread takes the spin lock, withdraws
//! the bias, and waits for the flag to drop. The two need a fence between their store and their load. The other
//! thread runs it for both with `membarrier`, so the owner pays nothing. The owner restores the bias only after
//! [`STREAM`] more entries, which bounds the cost of withdrawing it.

use rustix::thread::{MembarrierCommand, membarrier};
use std::cell::UnsafeCell;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize, compiler_fence};

const STREAM: usize = 256;

static CAN_BIAS: AtomicBool = AtomicBool::new(false);

/// Lets locks be biased, if the kernel allows. This takes milliseconds once the process has several threads.
pub(super) fn allow_bias() {
    CAN_BIAS.store(membarrier(MembarrierCommand::RegisterPrivateExpedited).is_ok(), Relaxed);
}

/// Not 0, and different in any two live threads.
#[inline(always)]
fn this_thread() -> usize {
    let pointer;
    // SAFETY: this reads the thread pointer, as the platform's ABI for thread-local storage defines it.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!("mov {}, fs:0", out(reg) pointer, options(nostack, preserves_flags, readonly, pure));
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!("mrs {}, tpidr_el0", out(reg) pointer, options(nostack, preserves_flags, nomem, pure));
    }
    pointer
}

pub(super) struct Lock<T> {
    held: AtomicBool,
    /// The owner is inside by the bias. Only the owner writes this.
    inside: AtomicBool,
    /// The owner while the lock is biased, and otherwise 0. This and the next two are written under `held`.
    bias: AtomicUsize,
    owner: AtomicUsize,
    entries: AtomicUsize,
    value: UnsafeCell<T>,
}

// SAFETY: one thread at a time has a guard.
unsafe impl<T: Send> Sync for Lock<T> {}

pub(super) struct Guard<'a, T> {
    value: &'a UnsafeCell<T>,
    /// `held` or `inside`.
    flag: &'a AtomicBool,
}

impl<T> Lock<T> {
    pub fn new(value: T) -> Self {
        let (held, inside, bias, owner, entries) = Default::default();
        Self { held, inside, bias, owner, entries, value: value.into() }
    }

    /// Fails if another thread is inside.
    #[inline]
    pub fn try_lock(&self) -> Option<Guard<'_, T>> {
        // [unlocked]
        if self.held.load(Relaxed) || self.held.swap(true, Acquire) {
            return None;
        }
        let guard = Guard { value: &self.value, flag: &self.held };
        if ![0, this_thread()].contains(&self.bias.load(Relaxed)) {
            self.bias.store(0, SeqCst);
            membarrier(MembarrierCommand::PrivateExpedited)
                .expect("the process has registered for it");
        }
        (!self.inside.load(Acquire)).then_some(guard) // [unlocked]
    }

    #[inline]
    pub fn lock(&self) -> Guard<'_, T> {
        loop {
            if let Some(guard) = self.try_lock() {
                return guard;
            }
            // The holder may be on this core.
            std::thread::yield_now();
        }
    }

    /// Enters if the lock is biased to this thread.
    #[inline(always)]
    pub fn enter_biased(&self) -> Option<Guard<'_, T>> {
        if self.bias.load(Relaxed) != this_thread() {
            return None;
        }
        self.inside.store(true, Relaxed);
        let guard = Guard { value: &self.value, flag: &self.inside };
        compiler_fence(SeqCst);
        // Only this thread sets the bias, so nobody else has been inside since it last was.
        (self.bias.load(Relaxed) != 0).then_some(guard)
    }

    /// As [`lock`](Self::lock), for what may be one of a stream of short visits.
    #[inline]
    pub fn lock_streaming(&self) -> Guard<'_, T> {
        self.enter_biased().unwrap_or_else(|| {
            let (guard, entries) = (self.lock(), self.entries.load(Relaxed) + 1);
            self.entries.store(entries % STREAM, Relaxed);
            if entries == STREAM
                && CAN_BIAS.load(Relaxed)
                && [0, this_thread()].contains(&self.owner.load(Relaxed))
            {
                self.owner.store(this_thread(), Relaxed);
                self.bias.store(this_thread(), Relaxed);
            }
            guard
        })
    }
}

impl<T> Deref for Guard<'_, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: a guard that has been handed out is the only one.
        unsafe { &*self.value.get() }
    }
}

impl<T> DerefMut for Guard<'_, T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: as above.
        unsafe { &mut *self.value.get() }
    }
}

impl<T> Drop for Guard<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        self.flag.store(false, Release); // [unlocked]
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::hint::black_box;

    #[test]
    fn no_increment_is_lost_while_the_bias_comes_and_goes() {
        allow_bias();
        let (lock, finished) = (Lock::new(0_usize), AtomicBool::new(false));
        let increment = |mut guard: Guard<usize>| *guard = black_box(*guard) + 1;
        std::thread::scope(|scope| {
            let visitor = scope.spawn(|| {
                let visits = (0..).take_while(|_| !finished.load(Relaxed)).map(|_| {
                    increment(lock.lock());
                    std::thread::sleep(std::time::Duration::from_micros(20));
                });
                visits.count()
            });
            let mut biased = 0;
            for _ in 0..2_000_000 {
                biased += usize::from(lock.bias.load(Relaxed) != 0);
                increment(lock.lock_streaming());
            }
            finished.store(true, Relaxed);
            let visits = visitor.join().unwrap();
            assert_eq!(*lock.lock(), 2_000_000 + visits);
            assert_eq!(biased > 0, CAN_BIAS.load(Relaxed));
        });
    }
}
