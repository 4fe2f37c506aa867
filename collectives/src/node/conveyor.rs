//! Long collectives on memory that the other members cannot map.
//!
//! Each slot gets a large *tray*, under the same stamps as its payload, and data crosses a tray at a
//! time. So one member copies in while another copies out, nothing leaves the caches, and no step is
//! needed to release buffers. The first member allocates all trays when they are first needed.

use super::board::Board;
use super::island::Island;
use super::steps::Stamps;
use crate::call::Call;
use farside_runtime::Result;
use farside_runtime::memory::{HUGE_PAGE, LINE, PoolBlock};
use farside_runtime::reduce::Combine;
use farside_runtime::shm::{copy_part, fetch_part, overwrite};
use std::ops::Range;

/// Up to this many bytes from all members together, each reduces everything itself in one step.
const SHORT_REDUCTION: usize = 16 << 10;

pub(super) struct Conveyor {
    /// Whether the members have agreed to use it.
    wanted: bool,
    /// The address of the trays, or 0.
    start: usize,
    /// The first member's.
    memory: Option<PoolBlock>,
}

impl Conveyor {
    pub(super) fn new(wanted: bool) -> Self {
        Self { wanted, start: 0, memory: None }
    }
}

/// The part of `0..len` that is `index` in pieces of `size`.
fn piece(index: usize, size: usize, len: usize) -> Range<usize> {
    len.min(index * size)..len.min((index + 1) * size)
}

impl Island {
    /// Whether collectives that do not fit a payload go by tray.
    #[inline]
    pub(super) fn conveys(&self) -> bool {
        self.conveyor.wanted && self.len() > 1
    }

    fn tray_size(&self) -> usize {
        if self.len() <= 16 { 64 << 10 } else { (self.len() * 4 * LINE).max(32 << 10) }
    }

    /// The part of a tray that is for one member.
    pub(super) fn share(&self) -> usize {
        self.tray_size() / self.len() / LINE * LINE
    }

    /// How much of `len` bytes crosses at a time when they all go one way.
    fn portion(&self, len: usize) -> usize {
        (len / 3).next_multiple_of(LINE).clamp(8 << 10, self.tray_size())
    }

    /// The tray of `member` in this step. Trays move on by one member with each use, so that a
    /// member fills one that it has read, and whose lines are in its cache.
    pub(super) fn tray(&self, member: usize) -> *mut u8 {
        let place = (member + self.steps.lap(&self.board) as usize) % self.len();
        let index = place * Board::BANKS as usize + self.steps.bank(&self.board) as usize;
        std::ptr::with_exposed_provenance_mut(self.conveyor.start + index * self.tray_size())
    }

    /// The other members, from a different one on for each.
    fn others(&self) -> impl Iterator<Item = usize> + use<> {
        (self.own() + 1..self.len()).chain(0..self.own())
    }

    #[cold]
    fn lay_trays(&mut self, call: Call) -> Result {
        let len = self.len() * Board::BANKS as usize * self.tray_size();
        if self.own() == 0 {
            let align = if len < HUGE_PAGE { 4096 } else { HUGE_PAGE };
            let block = self.conveyor.memory.insert(PoolBlock::new(self.board.job, len, align)?);
            self.board.job.segments().prepare(block.offsets());
        }
        let offset = self.conveyor.memory.as_ref().map_or(0, |block| block.offsets().start);
        // SAFETY: the payload is that local, which the first member's holds once it has posted.
        let offset = unsafe {
            self.post(call, (&raw const offset).cast(), size_of::<usize>())?;
            self.gather(call)?;
            self.payload(0).cast::<usize>().read()
        };
        self.conveyor.start = self.address(0, offset).expose_provenance();
        Ok(())
    }

    /// Takes a step in which `fill` writes this member's tray.
    #[inline]
    pub(super) fn convey(&mut self, call: Call, fill: impl FnOnce(&Self, *mut u8)) -> Result {
        if self.conveyor.start == 0 {
            self.lay_trays(call)?;
        }
        self.steps.begin(&self.board)?;
        fill(self, self.tray(self.own()));
        self.stamp(call);
        Ok(())
    }

    /// Copies `data` on `root` to everyone's.
    pub(super) unsafe fn convey_broadcast(
        &mut self,
        call: Call,
        data: *mut u8,
        root: usize,
    ) -> Result {
        let size = self.portion(call.len);
        for part in (0..call.len.div_ceil(size)).map(|index| piece(index, size, call.len)) {
            // SAFETY: the part lies inside every member's data, and fits a tray.
            unsafe {
                let at = data.add(part.start);
                if self.own() == root {
                    self.convey(call, |_, tray| overwrite(tray, at, part.len()))?;
                    continue;
                }
                self.convey(call, |_, _| ())?;
                self.steps.await_one(&self.board, root)?;
                self.check(root, call)?;
                fetch_part(at, self.tray(root), part.len(), call.len);
            }
        }
        Ok(())
    }

    /// Takes `count` steps in which all members `fill` their trays, do something `meanwhile`, and
    /// `read` the others'.
    ///
    /// It fills one tray ahead, which hides the wait for stamps. Such a stamp vouches only for the
    /// reads before the previous step. That is enough, since a member has seen all stamps of step
    /// `s + 2` before it refills the bank of `s`. The last stamp is an ordinary one.
    #[inline]
    fn stream(
        &mut self,
        call: Call,
        count: usize,
        fill: impl Fn(&Self, usize, *mut u8),
        meanwhile: impl Fn(usize),
        read: impl Fn(&Self, usize),
    ) -> Result {
        const { assert!(Board::BANKS >= 4) };
        let mut filled = 0;
        for index in 0..count {
            while filled <= index || (filled == index + 1 && filled + 1 < count) {
                self.convey(call, |island, tray| fill(island, filled, tray))?;
                filled += 1;
            }
            meanwhile(index);
            let ahead = (filled - index - 1) as i32;
            self.steps.shift(-ahead);
            let outcome = self.gather(call).map(|()| read(self, index));
            self.steps.shift(ahead);
            outcome?;
        }
        Ok(())
    }

    /// Copies `source` to `place(member)` of every member's `dest`.
    pub(super) unsafe fn convey_gather(
        &mut self,
        call: Call,
        (dest, source): (*mut u8, *const u8),
        longest: usize,
        place: impl Fn(usize) -> Range<usize>,
    ) -> Result {
        let (size, own) = (self.tray_size(), self.own());
        let part = |member, index| {
            let part = piece(index, size, place(member).len());
            (dest.wrapping_add(place(member).start + part.start), part)
        };
        // SAFETY: each part lies inside its member's source and place, and fits a tray.
        unsafe {
            let fill = |_: &Self, index, tray| {
                let (_, mine) = part(own, index);
                overwrite(tray, source.wrapping_add(mine.start), mine.len());
            };
            let keep = |index| {
                let (to, mine) = part(own, index);
                if source.wrapping_add(mine.start) != to {
                    copy_part(to, source.wrapping_add(mine.start), mine.len(), call.len);
                }
            };
            self.stream(call, longest.div_ceil(size), fill, keep, |island, index| {
                for member in island.others() {
                    let (to, part) = part(member, index);
                    fetch_part(to, island.tray(member), part.len(), call.len);
                }
            })
        }
    }

    /// An all-to-all of blocks of `len` bytes, side by side. The buffers are disjoint.
    ///
    /// A member's blocks cross as one row, in the order of their distance ahead of it. Short blocks
    /// thus share a tray, and a long one is read from start to end.
    pub(super) unsafe fn convey_all_to_all(
        &mut self,
        call: Call,
        (dest, source): (*mut u8, *const u8),
        len: usize,
    ) -> Result {
        let (own, members) = (self.own(), self.len());
        let (size, stride) = (self.tray_size(), len.next_multiple_of(LINE));
        let row = (members - 1) * stride;
        let count = row.div_ceil(size);
        // For each block in a step: its distance, its bytes there, and where they start in the tray.
        let parts = |index| {
            let Range { start, end } = piece(index, size, row);
            (start / stride..end.div_ceil(stride)).map(move |block| {
                let first = block * stride;
                let bytes = start.saturating_sub(first)..len.min(end - first);
                (block + 1, bytes, first.saturating_sub(start))
            })
        };
        let ahead = |distance| own + distance - if own + distance < members { 0 } else { members };
        // SAFETY: each part lies inside its block and its tray.
        unsafe {
            let fill = |_: &Self, index, tray: *mut u8| {
                for (distance, bytes, offset) in parts(index) {
                    let at = ahead(distance) * len + bytes.start;
                    overwrite(tray.add(offset), source.add(at), bytes.len());
                }
            };
            let keep = |index| {
                let bytes = piece(index, stride.div_ceil(count), len);
                let at = own * len + bytes.start;
                copy_part(dest.add(at), source.add(at), bytes.len(), call.len);
            };
            self.stream(call, count, fill, keep, |island, index| {
                for (distance, bytes, offset) in parts(index) {
                    let from = ahead(members - distance);
                    let to = dest.add(from * len + bytes.start);
                    fetch_part(to, island.tray(from).add(offset), bytes.len(), call.len);
                }
            })
        }
    }

    /// Sets `out` to the combination of `own` with what the others' trays hold at `offset`.
    unsafe fn combine_trays(
        &self,
        out: *mut u8,
        own: *const u8,
        offset: usize,
        len: usize,
        operation: &dyn Combine,
    ) {
        // SAFETY: the caller has room at `offset` in its own tray too, where nobody else looks.
        unsafe {
            let spare = self.tray(self.own()).add(offset);
            let operand = |member| {
                if member == self.own() { own } else { self.tray(member).add(offset).cast_const() }
            };
            (1..self.len()).fold(operand(0), |so_far, member| {
                let into =
                    if member + 1 == self.len() || out.cast_const() != own { out } else { spare };
                operation.combine(into, so_far, operand(member), len / operation.width());
                into
            });
        }
    }

    /// A reduction to `root`, whose elements fit a tray. The others only fill trays, and can run ahead.
    pub(super) unsafe fn convey_to_root(
        &mut self,
        call: Call,
        (dest, source): (*mut u8, *const u8),
        operation: &dyn Combine,
        root: usize,
    ) -> Result {
        let width = operation.width();
        let size = self.portion(call.len).max(width) / width * width;
        for part in (0..call.len.div_ceil(size)).map(|index| piece(index, size, call.len)) {
            // SAFETY: the part lies inside the buffers, and fits a tray.
            unsafe {
                let operand = source.add(part.start);
                if self.own() != root {
                    self.convey(call, |_, tray| overwrite(tray, operand, part.len()))?;
                    continue;
                }
                self.convey(call, |_, _| ())?;
                self.gather(call)?;
                self.combine_trays(dest.add(part.start), operand, 0, part.len(), operation);
            }
        }
        Ok(())
    }

    /// A reduction to all, whose elements fit a [`share`](Self::share). In one step the members hand
    /// each other a slice to combine, and in the next they show the results.
    pub(super) unsafe fn convey_reduction(
        &mut self,
        call: Call,
        (dest, source): (*mut u8, *const u8),
        operation: &dyn Combine,
    ) -> Result {
        let (len, width, own, members) = (call.len, operation.width(), self.own(), self.len());
        // SAFETY: every slice lies inside both buffers, and fits a share.
        unsafe {
            // Between two members, slices would move just as many bytes.
            if len * members <= SHORT_REDUCTION || members == 2 {
                let size = self.tray_size() / width * width;
                let part = |index| (index * size, piece(index, size, len).len());
                let fill = |_: &Self, index, tray| {
                    overwrite(tray, source.add(part(index).0), part(index).1)
                };
                return self.stream(
                    call,
                    len.div_ceil(size),
                    fill,
                    |_| (),
                    |island, index| {
                        let (start, bytes) = part(index);
                        let operand = if source == dest && members > 2 {
                            island.tray(own)
                        } else {
                            source.add(start)
                        };
                        island.combine_trays(dest.add(start), operand, 0, bytes, operation);
                    },
                );
            }
            let (share, size) =
                (self.share(), (self.share() / width).min((len / width).div_ceil(members)) * width);
            for round in 0..len.div_ceil(size * members) {
                let slice = |member| piece(round * members + member, size, len);
                self.convey(call, |island, tray| {
                    for member in island.others() {
                        overwrite(
                            tray.add(member * share),
                            source.add(slice(member).start),
                            slice(member).len(),
                        );
                    }
                })?;
                self.gather(call)?;
                let (mine, result) = (slice(own), dest.add(slice(own).start));
                self.combine_trays(
                    result,
                    source.add(mine.start),
                    own * share,
                    mine.len(),
                    operation,
                );
                self.convey(call, |_, tray| overwrite(tray, result, mine.len()))?;
                self.gather(call)?;
                for member in self.others() {
                    fetch_part(
                        dest.add(slice(member).start),
                        self.tray(member),
                        slice(member).len(),
                        len,
                    );
                }
            }
        }
        Ok(())
    }
}
