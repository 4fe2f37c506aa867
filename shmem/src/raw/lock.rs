//! First-come-first-served locks.
//!
//! A lock is a ticket lock in one PE's copy of the symmetric word. The low half counts the holder
//! and the waiters, and the high half is the ticket being served. Their sum is the next ticket.
//! Releasing adds one to the high half and takes one from the low half in a single addition, so
//! neither can carry into the other however long the lock lives.
//!
//! # Safety
//! The word is used for nothing but these functions, and was 0 on every PE before the first.
#![allow(clippy::missing_safety_doc, reason = "the module's documentation gives the one contract")]

use super::Ctx;
use super::wait::MIXER;
use farside_runtime::observe::{self, Address, Counter};
use farside_runtime::wait::{self, Waiter};
use farside_runtime::{Atomic, AtomicOp, Context, Job, Result, ensure};

/// The lock's word, wherever it is. The model checker has its own.
trait Word {
    fn fetch(&self, atomic: Atomic) -> Result<u64>;
    fn update(&self, atomic: Atomic) -> Result;
    /// Lets time pass in proportion to the number of PEs `ahead`.
    fn pause(&mut self, ahead: u32);
}

const READ: Atomic = Atomic::wide(AtomicOp::Fetch, 0);

fn serving(state: u64) -> u32 {
    (state >> 32) as u32
}

#[inline]
fn acquire(word: &mut impl Word) -> Result {
    let mut state = word.fetch(Atomic::wide(AtomicOp::Add, 1))?;
    let ticket = serving(state).wrapping_add(state as u32);
    while serving(state) != ticket {
        word.pause(ticket.wrapping_sub(serving(state)));
        state = word.fetch(READ)?;
    }
    Ok(())
}

#[inline]
fn try_acquire(word: &impl Word) -> Result<bool> {
    let mut state = word.fetch(READ)?;
    while state as u32 == 0 {
        let seen = word
            .fetch(Atomic { expected: state, ..Atomic::wide(AtomicOp::CompareSwap, state + 1) })?;
        if seen == state {
            return Ok(true);
        }
        state = seen;
    }
    Ok(false)
}

#[inline]
fn release(word: &impl Word) -> Result {
    word.update(Atomic::wide(AtomicOp::Add, (1 << 32) - 1))
}

/// If `OBSERVED`, its operations are counted.
struct Symmetric<const OBSERVED: bool> {
    address: *mut u8,
    home: usize,
    waiter: Waiter,
}

impl<const OBSERVED: bool> Symmetric<OBSERVED> {
    /// Locks are spread over the PEs by their offsets. A bad address fails at its first operation.
    #[inline]
    fn new(lock: *mut u64) -> Result<Self> {
        let job = Job::current()?;
        if OBSERVED {
            observe::check_block(lock.cast(), size_of::<u64>())?;
        }
        let offset = job.offset_of(lock.cast(), size_of::<u64>()).unwrap_or(0);
        let scattered = offset.wrapping_mul(MIXER) >> 32;
        Ok(Self {
            address: lock.cast(),
            home: (scattered * job.size()) >> 32,
            waiter: Waiter::default(),
        })
    }

    #[inline(always)]
    fn context(&self) -> &Context {
        if OBSERVED {
            observe::count(Counter::InternalAtomics, 1);
        }
        Ctx::DEFAULT.context()
    }

    #[inline(always)]
    fn taken(&self) {
        if OBSERVED {
            observe::count(Counter::Locks, 1);
            observe::mark_lock(self.address, true);
        }
    }

    #[inline(always)]
    fn set(mut self) -> Result {
        acquire(&mut self).inspect(|()| self.taken())
    }

    #[inline(always)]
    fn test(self) -> Result<bool> {
        try_acquire(&self).inspect(|&taken| if taken { self.taken() } else { wait::idle() })
    }

    #[inline(always)]
    fn clear(self) -> Result {
        ensure!(
            !OBSERVED || observe::mark_lock(self.address, false) != Some(false),
            InvalidArgument,
            "this PE does not hold the lock {}",
            Address(self.address.addr())
        );
        // The release itself orders the stores.
        Ctx::DEFAULT.context().complete_remote()?;
        release(&self)
    }
}

impl<const OBSERVED: bool> Word for Symmetric<OBSERVED> {
    #[inline(always)]
    fn fetch(&self, atomic: Atomic) -> Result<u64> {
        // SAFETY: the module's contract.
        unsafe { self.context().fetch(self.address, atomic, self.home) }
    }

    #[inline(always)]
    fn update(&self, atomic: Atomic) -> Result {
        // SAFETY: the module's contract.
        unsafe { self.context().update(self.address, atomic, self.home) }
    }

    #[inline]
    fn pause(&mut self, ahead: u32) {
        let lock = Address(self.address.addr());
        observe::describing(
            |f| write!(f, "({lock}), behind {ahead} in its queue"),
            || self.waiter.pause_behind(ahead - 1),
        );
    }
}

/// Waits for the lock and takes it.
pub unsafe fn set(lock: *mut u64) -> Result {
    if observe::active() {
        Symmetric::<true>::new(lock)?.set()
    } else {
        Symmetric::<false>::new(lock)?.set()
    }
}

/// Takes the lock if it is free, and returns whether it was.
pub unsafe fn test(lock: *mut u64) -> Result<bool> {
    if observe::active() {
        Symmetric::<true>::new(lock)?.test()
    } else {
        Symmetric::<false>::new(lock)?.test()
    }
}

/// Completes the default context's operations, and releases the lock, which this PE holds.
pub unsafe fn clear(lock: *mut u64) -> Result {
    if observe::active() {
        Symmetric::<true>::new(lock)?.clear()
    } else {
        Symmetric::<false>::new(lock)?.clear()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use loom::cell::UnsafeCell;
    use loom::sync::atomic::{AtomicU64, Ordering};
    use std::rc::Rc;

    /// The word, and the count that it protects.
    #[derive(Clone)]
    struct Model(Rc<(AtomicU64, UnsafeCell<u32>)>);

    impl Word for Model {
        fn fetch(&self, Atomic { op, operand, expected, .. }: Atomic) -> Result<u64> {
            let word = &self.0.0;
            Ok(match op {
                AtomicOp::Fetch => word.load(op.ordering()),
                AtomicOp::Add => word.fetch_add(operand, op.ordering()),
                _ => word
                    .compare_exchange(expected, operand, op.ordering(), Ordering::Acquire)
                    .unwrap_or_else(|old| old),
            })
        }
        fn update(&self, atomic: Atomic) -> Result {
            self.fetch(atomic).map(drop)
        }
        fn pause(&mut self, _: u32) {
            loom::thread::yield_now();
        }
    }

    /// Takes the lock, counts and releases. Loom fails the test if two counts are not ordered.
    fn count(mut model: Model, waits: bool) -> u32 {
        let taken =
            if waits { acquire(&mut model).map(|()| true) } else { try_acquire(&model) }.unwrap();
        if taken {
            // SAFETY: loom checks every access to the cell.
            model.0.1.with_mut(|count| unsafe { *count += 1 });
            release(&model).unwrap();
        }
        taken.into()
    }

    #[test]
    fn holders_exclude_each_other_across_the_tickets_wrap() {
        let mut checker = loom::model::Builder::new();
        checker.preemption_bound = Some(3);
        for rivals in [&[true][..], &[false, false]] {
            checker.check(move || {
                let model = Model(Rc::new((AtomicU64::new(u64::MAX << 32), UnsafeCell::new(0))));
                let start = |&waits| {
                    let model = model.clone();
                    loom::thread::spawn(move || count(model, waits))
                };
                let threads: Vec<_> = rivals.iter().map(start).collect();
                let own = count(model.clone(), true) + count(model.clone(), false);
                let holds =
                    own + threads.into_iter().map(|thread| thread.join().unwrap()).sum::<u32>();
                // SAFETY: as above.
                assert_eq!(model.0.1.with(|count| unsafe { *count }), holds);
                assert_eq!(model.fetch(READ).unwrap(), u64::from(holds - 1) << 32);
            });
        }
    }
}
