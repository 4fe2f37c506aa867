//! The protocol that keeps the members of a board in step.
//!
//! Every member takes the same numbered steps. For step `s` it fills its slot in bank `s % BANKS`
//! and then stamps the slot with `s`. A stamp also says that the member has finished reading all
//! earlier steps. So a slot may be filled again once every member has stamped the step after its
//! last use, and a member that needs nothing from the others can run `BANKS - 1` steps ahead.
//!
//! A member that has seen everyone's stamp has passed a barrier, in the time of one cache miss. No
//! member relays for another, so with more PEs than cores each needs to run only once.

use farside_runtime::Result;
use std::sync::atomic::Ordering;

/// Where the stamps live. The model checker has its own.
pub(super) trait Stamps {
    /// A power of two, at least 2.
    const BANKS: u32;
    fn members(&self) -> usize;
    fn own(&self) -> usize;
    fn load(&self, member: usize, bank: u32, order: Ordering) -> u32;
    fn store(&self, bank: u32, stamp: u32, order: Ordering);
    /// Returns once `ready` does.
    fn wait(&self, member: usize, bank: u32, ready: impl Fn(u32) -> bool) -> Result;
}

/// One member's progress.
#[derive(Default)]
pub(super) struct Steps {
    current: u32,
    /// A step that all members are known to have stamped.
    floor: u32,
}

impl Steps {
    /// Starts the next step. When it returns, this member's slot in [`bank`](Self::bank) is free.
    #[inline]
    pub(super) fn begin<S: Stamps>(&mut self, stamps: &S) -> Result {
        self.current = self.current.wrapping_add(1);
        if self.current.wrapping_sub(self.floor) >= S::BANKS {
            self.await_all_at(stamps, self.current.wrapping_sub(S::BANKS - 1))?;
        }
        Ok(())
    }

    #[inline]
    pub(super) fn bank<S: Stamps>(&self, _: &S) -> u32 {
        self.current % S::BANKS
    }

    /// How often each bank has been used. It wraps.
    #[inline]
    pub(super) fn lap<S: Stamps>(&self, _: &S) -> u32 {
        self.current / S::BANKS
    }

    /// Turns to an earlier step that has been posted, in order to read it, or back again.
    #[inline]
    pub(super) fn shift(&mut self, steps: i32) {
        self.current = self.current.wrapping_add_signed(steps);
    }

    /// Publishes the slot.
    #[inline]
    pub(super) fn post<S: Stamps>(&self, stamps: &S) {
        stamps.store(self.bank(stamps), self.current, Ordering::Release); // [stamp]
    }

    /// Waits until the slot of `member` for this step may be read.
    #[inline]
    pub(super) fn await_one<S: Stamps>(&self, stamps: &S, member: usize) -> Result {
        Self::await_at(stamps, member, self.current)
    }

    /// Waits until every slot for this step may be read.
    #[inline]
    pub(super) fn await_all<S: Stamps>(&mut self, stamps: &S) -> Result {
        self.await_all_at(stamps, self.current)
    }

    #[inline]
    fn await_all_at<S: Stamps>(&mut self, stamps: &S, step: u32) -> Result {
        for member in (0..stamps.members()).filter(|&member| member != stamps.own()) {
            Self::await_at(stamps, member, step)?;
        }
        self.floor = step;
        Ok(())
    }

    #[inline]
    fn await_at<S: Stamps>(stamps: &S, member: usize, step: u32) -> Result {
        let bank = step % S::BANKS;
        let reached = |stamp: u32| stamp.wrapping_sub(step) as i32 >= 0;
        while !reached(stamps.load(member, bank, Ordering::Acquire)) {
            // [stamp]
            stamps.wait(member, bank, reached)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use loom::cell::UnsafeCell;
    use loom::sync::atomic::AtomicU32;
    use std::rc::Rc;

    type Slot = (AtomicU32, UnsafeCell<u32>);

    struct Model {
        slots: Rc<Vec<[Slot; 2]>>,
        own: usize,
    }

    impl Stamps for Model {
        const BANKS: u32 = 2;
        fn members(&self) -> usize {
            self.slots.len()
        }
        fn own(&self) -> usize {
            self.own
        }
        fn load(&self, member: usize, bank: u32, order: Ordering) -> u32 {
            self.slots[member][bank as usize].0.load(order)
        }
        fn store(&self, bank: u32, stamp: u32, order: Ordering) {
            self.slots[self.own][bank as usize].0.store(stamp, order);
        }
        fn wait(&self, _: usize, _: u32, _: impl Fn(u32) -> bool) -> Result {
            loom::thread::yield_now();
            Ok(())
        }
    }

    /// Each entry of `roots` is a step: a broadcast from that root, or else an exchange among all.
    /// Loom fails the test if a slot is read and written without an order between the two.
    fn check(members: usize, start: u32, roots: &'static [Option<usize>]) {
        let member = move |model: Model| {
            let mut steps = Steps { current: start, floor: start };
            for (turn, root) in (1..).zip(roots) {
                steps.begin(&model).unwrap();
                let bank = steps.bank(&model) as usize;
                // SAFETY: loom checks every access to the cell.
                model.slots[model.own][bank].1.with_mut(|data| unsafe { *data = turn });
                steps.post(&model);
                root.map_or_else(|| steps.await_all(&model), |_| Ok(())).unwrap();
                for peer in root.map_or(0..members, |root| root..root + 1) {
                    steps.await_one(&model, peer).unwrap();
                    // SAFETY: as above.
                    assert_eq!(model.slots[peer][bank].1.with(|data| unsafe { *data }), turn);
                }
            }
        };
        let mut checker = loom::model::Builder::new();
        checker.preemption_bound = Some(2);
        checker.check(move || {
            let bank = || (AtomicU32::new(start), UnsafeCell::new(0));
            let slots = Rc::new((0..members).map(|_| [bank(), bank()]).collect::<Vec<_>>());
            let models = (1..members).map(|own| Model { slots: slots.clone(), own });
            let threads: Vec<_> =
                models.map(|model| loom::thread::spawn(move || member(model))).collect();
            member(Model { slots, own: 0 });
            threads.into_iter().for_each(|thread| thread.join().unwrap());
        });
    }

    #[test]
    fn barriers_publish_and_protect_slots_across_the_counters_wrap() {
        check(2, u32::MAX - 1, &[None, None, None]);
    }

    #[test]
    fn a_root_that_runs_ahead_overwrites_nothing_unread() {
        check(2, 0, &[Some(0), Some(0), Some(0), None]);
    }
}
