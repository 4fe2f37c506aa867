//! Buffers that wait for a long tagged message, which then needs no buffer of its own.
//!
//! Each sender and tag has at most one, and it is for the oldest message that has not been taken.

use super::wire::Envelope;
use farside_transports::shm;
use std::collections::BTreeMap;

/// What a tagged message says of itself.
pub type Label = [usize; 2];

/// A receive of a tagged message.
#[derive(Clone, Copy)]
#[allow(missing_docs)]
pub struct Wanted {
    pub pe: usize,
    pub tag: u64,
    pub label: Label,
    pub buffer: *mut [u8],
}

impl Wanted {
    /// Whether a message is what this is for.
    pub(super) fn suits(&self, label: Label, len: usize) -> bool {
        (self.label, self.buffer.len()) == (label, len)
    }
}

/// To copy a shorter message again costs less than to look for its buffer.
pub(super) const SHORTEST: usize = 8 << 10;

struct Landing {
    wanted: Wanted,
    filled: usize,
}

// SAFETY: whoever adds it lends its buffer to any thread.
unsafe impl Send for Landing {}

/// By sender and tag.
#[derive(Default)]
pub(super) struct Landings(BTreeMap<(usize, u64), Landing>);

impl Landings {
    /// Does nothing if an earlier receive is still waiting.
    ///
    /// # Safety
    /// The buffer stays valid and unused until it is removed.
    pub unsafe fn add(&mut self, &wanted: &Wanted) {
        self.0.entry((wanted.pe, wanted.tag)).or_insert(Landing { wanted, filled: 0 });
    }

    pub fn remove(&mut self, pe: usize, tag: u64) {
        self.0.remove(&(pe, tag));
    }

    pub fn remove_all(&mut self, tag: u64) {
        self.0.retain(|&(_, other), _| other != tag);
    }

    /// Copies the pieces of a message that came `earlier` and then `piece` to its buffer, if it has one.
    pub fn fill(
        &mut self,
        (pe, tag, label): (usize, u64, Label),
        Envelope { at, total, .. }: Envelope,
        earlier: &[u8],
        piece: &[u8],
    ) -> bool {
        let Some(Landing { wanted, filled }) = self.0.get_mut(&(pe, tag)) else { return false };
        if !wanted.suits(label, total) || *filled + earlier.len() != at {
            return false;
        }
        assert!(piece.len() <= total - at);
        for bytes in [earlier, piece] {
            // SAFETY: the buffer has been lent, and has `total` bytes.
            unsafe {
                shm::copy(wanted.buffer.cast::<u8>().add(*filled), bytes.as_ptr(), bytes.len())
            };
            *filled += bytes.len();
        }
        true
    }
}
