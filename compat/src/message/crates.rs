//! Shared memory for the payloads that do not fit a ring's cell.
//!
//! A *crate* changes hands with its message: the receiver keeps it for its own next send, to any
//! rank of the node. Its lines are then in the cache that is about to write them, which halves the
//! traffic between cores. A rank that has enough lets the sender take the crate back, and one that
//! has too few makes more in its pool. Crates last as long as the job.

use super::ring::{MOST_CELLS, permanent, window};
use farside_runtime::Job;
use farside_runtime::memory::{HUGE_PAGE, LINE};
use std::ops::Range;

/// Sizes are powers of two between these.
const SMALLEST: usize = 256;
pub(super) const LARGEST: usize = 32 << 10;
const SIZES: usize = (LARGEST / SMALLEST).ilog2() as usize + 1;

/// How far into a page a batch starts. Programs' large buffers start early in theirs, and a copy
/// is slow if its destination lies just past its source.
const SKEW: usize = 2048;

/// The PE whose pool holds it in the low bits, and above them its offset there in cache lines.
#[derive(Clone, Copy)]
pub(super) struct Crate(u64);

impl Crate {
    const PE_BITS: u32 = 24;

    fn new(pe: usize, offset: usize) -> Self {
        Self(((offset / LINE) << Self::PE_BITS | pe) as u64)
    }

    /// The size of the crate for `len` bytes.
    #[inline(always)]
    pub(super) fn size_for(len: usize) -> usize {
        len.max(SMALLEST).next_power_of_two()
    }

    #[inline(always)]
    pub(super) fn start(self, job: &Job) -> *mut u8 {
        let (pe, lines) =
            (self.0 as usize % (1 << Self::PE_BITS), self.0 as usize >> Self::PE_BITS);
        job.segments().address(pe, lines * LINE).expect("crates stay on their node")
    }
}

/// The crates that a rank holds, by size, with the one that it touched last on top.
pub(super) struct Stock {
    stacks: [Vec<Crate>; SIZES],
    /// How many more are [held](Self::hold).
    held: [usize; SIZES],
    /// The offsets of the latest huge page that hold no crates yet.
    unused: Range<usize>,
    /// The most bytes of crates that can be under way to one peer.
    window: usize,
}

/// How many crates of a size are made at a time.
#[inline(always)]
fn batch(size: usize) -> usize {
    ((8 * LARGEST) >> size.trailing_zeros()).min(64)
}

#[inline(always)]
fn index(size: usize) -> usize {
    (size / SMALLEST).trailing_zeros() as usize
}

impl Stock {
    pub(super) fn new(job: &Job) -> Self {
        Self { stacks: Default::default(), held: [0; SIZES], unused: 0..0, window: window(job) }
    }

    #[inline(always)]
    pub(super) fn of(&mut self, size: usize) -> &mut Vec<Crate> {
        &mut self.stacks[index(size)]
    }

    /// Whether it has fewer than a stream to one peer would have made. With a lower limit, two ranks
    /// would pass their surplus back and forth for ever.
    #[inline(always)]
    fn wants(&self, size: usize) -> bool {
        let most = batch(size) + (self.window >> size.trailing_zeros()).min(MOST_CELLS);
        self.stacks[index(size)].len() + self.held[index(size)] < most
    }

    /// Keeps a crate that has been emptied, and returns whether it has.
    #[inline(always)]
    pub(super) fn keep(&mut self, emptied: Crate, size: usize) -> bool {
        self.wants(size).then(|| self.of(size).push(emptied)).is_some()
    }

    /// Whether a full crate may be kept, until it is [released](Self::release).
    pub(super) fn hold(&mut self, size: usize) -> bool {
        self.wants(size).then(|| self.held[index(size)] += 1).is_some()
    }

    pub(super) fn release(&mut self, emptied: Crate, size: usize) {
        self.held[index(size)] -= 1;
        self.of(size).push(emptied);
    }

    /// Makes crates of `size` if there are few, so that a stream need not look for one at every send.
    pub(super) fn top_up(&mut self, job: &'static Job, size: usize) {
        let count = batch(size);
        if self.of(size).len() < count / 4 {
            let first = self.make_room(job, count * size);
            let new = (0..count).rev().map(|index| Crate::new(job.rank(), first + index * size));
            self.of(size).splice(0..0, new);
        }
    }

    /// The offset of `len` new bytes. Crates lie in huge pages, since they wander from rank
    /// to rank, and each would take a fault for every page.
    fn make_room(&mut self, job: &'static Job, len: usize) -> usize {
        if self.unused.len() < len {
            let start = permanent(job, HUGE_PAGE, HUGE_PAGE);
            job.segments().prepare(start..start + HUGE_PAGE);
            self.unused = start + SKEW..start + HUGE_PAGE;
        }
        self.unused.start += len;
        self.unused.start - len
    }
}
