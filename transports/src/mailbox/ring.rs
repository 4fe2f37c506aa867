//! Whose turn it is at each slot of a mailbox.
//!
//! A sender takes the next ticket once that ticket's slot has been emptied, writes the slot, and stamps it with
//! the ticket. The owner reads slots in ticket order. A sleeping owner has set its doorbell; owner and sender
//! each write their own word and then read the other's, so one of them notices.

use crossbeam_utils::CachePadded;
use std::sync::atomic::Ordering::{self, Acquire, Relaxed, Release, SeqCst};

/// A 32-bit atomic: the real one, or the model checker's.
pub(super) trait Word {
    fn get(&self, order: Ordering) -> u32;
    fn set(&self, value: u32, order: Ordering);
    fn update(&self, change: impl FnMut(u32) -> Option<u32>) -> Option<u32>;
    fn fence();
}

macro_rules! word {
    ($library:ident) => {
        impl Word for $library::sync::atomic::AtomicU32 {
            fn get(&self, order: Ordering) -> u32 {
                self.load(order)
            }
            fn set(&self, value: u32, order: Ordering) {
                self.store(value, order)
            }
            fn update(&self, change: impl FnMut(u32) -> Option<u32>) -> Option<u32> {
                self.fetch_update(Relaxed, Relaxed, change).ok()
            }
            fn fence() {
                $library::sync::atomic::fence(SeqCst)
            }
        }
    };
}

word!(std);

/// All zeros is an empty ring. Tickets wrap, so `SLOTS` is a power of two.
#[repr(C)]
pub(super) struct Ring<W, const SLOTS: usize> {
    tickets: CachePadded<W>,
    emptied: CachePadded<W>,
    pub doorbell: CachePadded<W>,
    /// One more than the ticket whose message is in each slot.
    stamps: [W; SLOTS],
}

impl<W: Word, const SLOTS: usize> Ring<W, SLOTS> {
    /// Has `fill` write a slot, unless all are full. Returns whether the owner must be woken.
    pub fn push(&self, fill: impl FnOnce(usize)) -> Option<bool> {
        // A ticket that is out of date counts as negative here, and then fails to be exchanged.
        let ahead = |ticket: u32| ticket.wrapping_sub(self.emptied.get(Acquire)) as i32; // [emptied]
        let ticket = self
            .tickets
            .update(|ticket| (ahead(ticket) < SLOTS as i32).then_some(ticket.wrapping_add(1)))?;
        let index = ticket as usize % SLOTS;
        fill(index);
        self.stamps[index].set(ticket.wrapping_add(1), Release); // [filled]
        W::fence();
        Some(self.doorbell.update(|armed| (armed != 0).then_some(0)).is_some())
    }

    /// The next ticket, if its slot has been filled.
    fn next(&self) -> Option<u32> {
        let ticket = self.emptied.get(Relaxed);
        let stamp = self.stamps[ticket as usize % SLOTS].get(Acquire); // [filled]
        (stamp == ticket.wrapping_add(1)).then_some(ticket)
    }

    /// For the owner: has `read` take the next slot, and returns false if that is not filled yet.
    pub fn pop(&self, read: impl FnOnce(usize)) -> bool {
        let Some(ticket) = self.next() else { return false };
        read(ticket as usize % SLOTS);
        self.emptied.set(ticket.wrapping_add(1), Release); // [emptied]
        true
    }

    /// For the owner: sets the doorbell unless a slot is filled, and returns whether it may sleep on it.
    pub fn arm(&self) -> bool {
        self.doorbell.set(1, Relaxed);
        W::fence();
        let empty = self.next().is_none();
        if !empty {
            self.doorbell.set(0, Relaxed);
        }
        empty
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use loom::cell::UnsafeCell;
    use loom::sync::atomic::AtomicU32;
    use std::rc::Rc;

    word!(loom);

    /// Two senders offer three messages to two slots, while the tickets wrap. Loom fails the test if a slot is read
    /// and written without an order between the two.
    #[test]
    fn no_message_or_wake_up_is_lost() {
        let mut checker = loom::model::Builder::new();
        checker.preemption_bound = Some(3);
        checker.check(|| {
            let word = |value| CachePadded::new(AtomicU32::new(value));
            let stamps = [u32::MAX - 2, u32::MAX - 1].map(AtomicU32::new);
            let ring = Ring {
                tickets: word(u32::MAX - 1),
                emptied: word(u32::MAX - 1),
                doorbell: word(0),
                stamps,
            };
            let shared = Rc::new((ring, [0, 0].map(UnsafeCell::new)));
            let senders = [&[1, 2][..], &[4]].map(|messages| {
                let shared = shared.clone();
                loom::thread::spawn(move || {
                    let fill = |index: usize, message| {
                        // SAFETY: loom checks every access to the cell.
                        shared.1[index].with_mut(|slot| unsafe { *slot = message })
                    };
                    let push =
                        |&message| Some((message, shared.0.push(|index| fill(index, message))?));
                    messages.iter().filter_map(push).collect::<Vec<(u32, bool)>>()
                })
            });
            let (ring, mut received) = (&shared.0, 0);
            // SAFETY: as above.
            let mut pop =
                || ring.pop(|index| received += shared.1[index].with(|slot| unsafe { *slot }));
            pop();
            let asleep = ring.arm();
            let sent = senders.map(|sender| sender.join().unwrap()).concat();
            let slept_through = asleep && !sent.iter().any(|&(_, woke)| woke);
            while pop() {
                assert!(!slept_through);
            }
            assert!(sent.len() >= 2 && received == sent.iter().map(|&(message, _)| message).sum());
        });
    }
}
