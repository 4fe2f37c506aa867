//! The lock of one rank's window, in shared memory.
//!
//! An origin advances its [`Claim`] step by step and never blocks, so the same code serves an origin
//! on the node and a target that acts for one elsewhere. The target keeps nothing about who waits.
//!
//! Writers take tickets and go in turn. A reader lets the writers that came before it go first, then
//! counts itself in, which keeps out later ones. So nobody starves. But origins hold several locks,
//! and a reader that a writer waits for may itself be waiting for a reader behind that writer. So
//! while a writer is stalled, readers may pass it in every other period, and the periods double:
//! such a cycle is broken, and some closed period outlasts any reader.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Shared,
    Exclusive,
}

/// All zeros is a free lock.
#[derive(Default)]
#[repr(C, align(64))]
pub struct Lock {
    /// [`WRITER`], and the readers that hold it or will as soon as the writer is done.
    holders: AtomicU32,
    tickets: AtomicU32,
    /// The ticket whose turn it is.
    turn: AtomicU32,
    /// When that ticket's owner first found the lock held, or 0.
    stalled_since: AtomicU64,
}

const WRITER: u32 = 1 << 31;

/// How far an origin has come. It must go on until it has the lock.
#[derive(Clone, Copy, Default)]
pub struct Claim(pub u64);

impl Claim {
    /// The low half is a writer's ticket, or the first ticket that a reader need not wait for.
    const QUEUED: u64 = 1 << 32;
    /// A reader that is among the holders.
    const COUNTED: u64 = 2 << 32;
}

/// Milliseconds, never 0, on a clock that the node's processes share.
fn now() -> u64 {
    (farside_compat::world::time() * 1e3) as u64 + 1
}

impl Lock {
    const FIRST_PERIOD_MS: u64 = 4;

    /// Returns whether the lock is now held.
    #[inline]
    pub fn step(&self, mode: Mode, claim: &mut Claim) -> bool {
        self.step_at(mode, claim, now)
    }

    #[inline(always)]
    fn step_at(&self, mode: Mode, claim: &mut Claim, now: impl Fn() -> u64) -> bool {
        let take = || self.holders.compare_exchange(0, WRITER, Acquire, Relaxed).is_ok(); // [unlock]
        if claim.0 == 0 {
            let mut ticket = self.tickets.load(Relaxed);
            if mode == Mode::Exclusive {
                if ticket == self.turn.load(Relaxed) && take() {
                    return true;
                }
                ticket = self.tickets.fetch_add(1, Relaxed);
            }
            claim.0 = Claim::QUEUED | u64::from(ticket);
        }
        if claim.0 == Claim::COUNTED {
            return self.holders.load(Acquire) & WRITER == 0; // [unlock]
        }
        let ticket = claim.0 as u32;
        let ahead = ticket.wrapping_sub(self.turn.load(Acquire)) as i32; // [turn]
        if mode == Mode::Shared {
            if ahead > 0 && !self.readers_may_pass(now()) {
                return false;
            }
            claim.0 = Claim::COUNTED;
            return self.holders.fetch_add(1, Acquire) & WRITER == 0; // [unlock]
        }
        if ahead == 0 && self.holders.load(Relaxed) == 0 && take() {
            self.stalled_since.store(0, Relaxed);
            self.turn.store(ticket.wrapping_add(1), Release); // [turn]
            return true;
        }
        if ahead == 0 && self.stalled_since.load(Relaxed) == 0 {
            self.stalled_since.store(now(), Relaxed);
        }
        false
    }

    fn readers_may_pass(&self, now: u64) -> bool {
        let since = self.stalled_since.load(Relaxed);
        let periods = now.saturating_sub(since) / Self::FIRST_PERIOD_MS;
        since != 0 && periods.checked_ilog2().is_some_and(|period| period % 2 == 0)
    }

    #[inline]
    pub fn release(&self, mode: Mode) {
        self.holders.fetch_sub(if mode == Mode::Shared { 1 } else { WRITER }, Release); // [unlock]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Plays origins that each take a row of locks, hold them all for `hold` ms and start again.
    /// Returns how often each got through, and checks exclusion throughout.
    fn play(plans: &[&[(usize, Mode)]], hold: u64, mut seed: u64) -> Vec<u32> {
        let locks: [Lock; 2] = Default::default();
        let mut origins = vec![(0, Claim::default(), 0); plans.len()];
        let mut rounds = vec![0; plans.len()];
        for tick in 0..200_000 {
            seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            let (who, now) = ((seed >> 33) as usize % plans.len(), tick / 10 + 1);
            let (held, claim, until) = &mut origins[who];
            match plans[who].get(*held) {
                Some(&(lock, mode)) if locks[lock].step_at(mode, claim, || now) => {
                    (*held, *claim, *until) =
                        (*held + 1, Claim::default(), now + hold + who as u64);
                    let holders =
                        plans.iter().zip(&origins).flat_map(|(plan, origin)| &plan[..origin.0]);
                    let modes: Vec<_> =
                        holders.filter(|held| held.0 == lock).map(|held| held.1).collect();
                    assert!(modes.len() == 1 || !modes.contains(&Mode::Exclusive));
                }
                None if now >= *until => {
                    plans[who].iter().for_each(|&(lock, mode)| locks[lock].release(mode));
                    (*held, rounds[who]) = (0, rounds[who] + 1);
                }
                _ => {}
            }
        }
        rounds
    }

    #[test]
    fn crossed_readers_and_writers_exclude_each_other_and_all_get_through() {
        let (read, write) = (Mode::Shared, Mode::Exclusive);
        let crossed: [&[_]; 5] = [
            &[(0, read), (1, read)],
            &[(1, read), (0, read)],
            &[(0, write)],
            &[(1, write)],
            &[(0, write)],
        ];
        let relay: [&[_]; 4] = [&[(0, read)], &[(0, read)], &[(0, read)], &[(0, write)]];
        for (seed, hold) in (0..8).zip([0, 1, 30, 100].into_iter().cycle()) {
            for plans in [&crossed[..], &relay] {
                let rounds = play(plans, hold, seed);
                assert!(rounds.iter().all(|&rounds| rounds >= 10), "{rounds:?} with {hold} ms");
            }
        }
    }
}
