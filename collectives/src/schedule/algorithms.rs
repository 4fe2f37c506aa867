//! The algorithms. All take any number of ranks, and all but all-to-all take logarithmic rounds.
//! Reductions combine operands in the order of their ranks, so they need not commute.

use super::{Schedule, Span, Step};
use std::ops::Range;

/// From this length on, an algorithm that moves fewer bytes beats one with fewer rounds.
const LONG: usize = 64 << 10;
/// How many peers an all-to-all talks to at once.
const WINDOW: usize = 32;
/// The lengths of messages that pile up between sender and receiver. Shorter ones take no room to
/// speak of, and longer ones wait for their receives.
const PILING: Range<usize> = 8 << 10..256 << 10;
/// Longer data is cut into segments, unless the ranks are so many that their shares would be short.
const SEGMENT: usize = 2 << 20;

/// Which operands a scan combines for a rank.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Prefix {
    /// Those of the lower ranks, and its own.
    Inclusive,
    /// Those of the lower ranks.
    Exclusive,
}

/// 1, 2, 4 and so on, below `limit`.
pub(super) fn distances(limit: usize) -> impl DoubleEndedIterator<Item = usize> {
    (0..limit.next_power_of_two().ilog2()).map(|power| 1 << power)
}

impl Schedule {
    /// `distance` is at most the size. A division would take as long as a short message.
    #[inline]
    fn ahead(&self, distance: usize) -> usize {
        let rank = self.rank + distance;
        if rank < self.size { rank } else { rank - self.size }
    }

    #[inline]
    pub(super) fn behind(&self, distance: usize) -> usize {
        self.ahead(self.size - distance)
    }

    #[inline]
    fn send(&mut self, to: usize, from: Span) {
        self.push(Step::Send { to, from });
    }

    #[inline]
    fn receive(&mut self, from: usize, into: Span) {
        self.push(Step::Receive { from, into });
    }

    fn swap(&mut self, peer: usize, from: Span, into: Span) {
        self.exchange([(peer, from)], [(peer, into)]);
    }

    /// Dissemination.
    pub fn barrier(&mut self) {
        let nothing = self.scratch(0);
        for distance in distances(self.size) {
            self.exchange([(self.ahead(distance), nothing)], [(self.behind(distance), nothing)]);
        }
    }

    /// Copies the root's `data` to everyone's, down a binomial tree. A long message is scattered
    /// down the tree and then gathered, so that no rank sends it more than twice.
    pub fn broadcast(&mut self, data: Span, root: usize) {
        self.in_segments((data.len, 1), |all, part| all.broadcast_segment(data.part(part), root));
    }

    fn broadcast_segment(&mut self, data: Span, root: usize) {
        let (size, place) = (self.size, self.behind(root));
        let scatter = data.len >= LONG && size > 4;
        let bound = |place: usize| data.len.min(place * data.len.div_ceil(size));
        let below = |place, reach| {
            if scatter { data.part(bound(place)..bound(place + reach)) } else { data }
        };
        let reach = if place == 0 { size } else { 1 << place.trailing_zeros() };
        if place != 0 {
            self.receive(self.behind(reach), below(place, reach));
            self.push(Step::Wait);
        }
        for distance in distances(reach).rev().filter(|distance| place + distance < size) {
            self.send(self.ahead(distance), below(place + distance, distance));
        }
        self.push(Step::Wait);
        if scatter {
            self.gather_around(place, Some(root), data, bound);
        }
    }

    /// Rank `r` holds bytes `bound(r)..bound(r + 1)` of `data`, and afterwards all of it.
    pub fn all_gather(&mut self, data: Span, bound: impl Fn(usize) -> usize) {
        self.gather_around(self.rank, None, data, bound);
    }

    /// Bruck's algorithm: each round doubles the run of blocks that a rank holds, from its own
    /// `place` on. A run that wraps around travels as two messages. Nothing goes to `full`.
    fn gather_around(
        &mut self,
        place: usize,
        full: Option<usize>,
        data: Span,
        bound: impl Fn(usize) -> usize,
    ) {
        let size = self.size;
        for distance in distances(size) {
            let count = distance.min(size - distance);
            let spans = |first: usize| {
                let wrapped =
                    (first + count > size).then(|| data.part(0..bound(first + count - size)));
                [data.part(bound(first)..bound(size.min(first + count)))].into_iter().chain(wrapped)
            };
            if full != Some(self.rank) {
                spans((place + distance) % size)
                    .for_each(|span| self.receive(self.ahead(distance), span));
            }
            if full != Some(self.behind(distance)) {
                spans(place).for_each(|span| self.send(self.behind(distance), span));
            }
            self.push(Step::Wait);
        }
    }

    /// Sends `outgoing(r)` to each rank `r` and receives `incoming(r)` from it. A pair of ranks for
    /// which both sides give `None` is left out, and so is this rank itself.
    pub fn all_to_all(
        &mut self,
        outgoing: impl Fn(usize) -> Option<Span>,
        incoming: impl Fn(usize) -> Option<Span>,
    ) {
        let mut next = 1;
        while next < self.size {
            next = self.round_with_all(next, &outgoing, |_, from, _| incoming(from));
        }
    }

    /// One round of an all-to-all, with the ranks at distances from `first` on. It returns the first
    /// that is left. `incoming` also gets each sender's position in the round.
    ///
    /// A round ends once [`LONG`] bytes have piled up, so that they are received while they are in
    /// the caches. Ranks need not agree where: the one whose round ends first finds all its peers ready.
    #[inline(always)]
    pub(super) fn round_with_all(
        &mut self,
        first: usize,
        outgoing: impl Fn(usize) -> Option<Span>,
        mut incoming: impl FnMut(&mut Self, usize, usize) -> Option<Span>,
    ) -> usize {
        let (mut distance, mut bytes) = (first, 0);
        while distance < self.size.min(first + WINDOW) && bytes < LONG {
            let (to, from) = (self.ahead(distance), self.behind(distance));
            if let Some(span) = outgoing(to) {
                self.send(to, span);
                bytes += if PILING.contains(&span.len) { span.len } else { 0 };
            }
            incoming(self, from, distance - first).inspect(|&span| self.receive(from, span));
            distance += 1;
        }
        self.push(Step::Wait);
        distance
    }

    /// Appends `algorithm` for one segment of `len` bytes after another, in elements of `width`.
    /// Segments follow each other through a tree, and share scratch that stays in the caches.
    #[inline(always)]
    pub(super) fn in_segments(
        &mut self,
        (len, width): (usize, usize),
        algorithm: impl Fn(&mut Self, Range<usize>),
    ) {
        let most = SEGMENT.max(self.size * LONG);
        if len <= most {
            return algorithm(self, 0..len);
        }
        let segment = (len / width).div_ceil(len.div_ceil(most)) * width;
        let (before, mut end) = (self.scratch, self.scratch);
        for start in (0..len).step_by(segment) {
            self.scratch = before;
            algorithm(self, start..len.min(start + segment));
            end = end.max(self.scratch);
        }
        self.scratch = end;
    }

    /// Sets everyone's `dest` to the combination of all sources, in elements of `width` bytes. The
    /// two may be the same memory.
    ///
    /// Neighbours pair off until a power of two is left. Those swap and combine at doubling
    /// distances. For a long array each round halves the part that a rank is responsible for, and
    /// the parts are gathered in the reverse order.
    pub fn all_reduce(&mut self, dest: Span, source: Span, width: usize) {
        self.in_segments((dest.len, width), |all, part| {
            all.all_reduce_segment(dest.part(part.clone()), source.part(part), width)
        });
    }

    fn all_reduce_segment(&mut self, dest: Span, source: Span, width: usize) {
        let (rank, core, len) = (self.rank, 1 << self.size.ilog2(), dest.len);
        let paired = self.size - core;
        if self.size == 1 {
            return self.push(Step::Copy { from: source, into: dest });
        }
        if rank < 2 * paired && rank % 2 == 1 {
            self.exchange([(rank - 1, source)], []);
            return self.exchange([], [(rank - 1, dest)]);
        }
        // Between two ranks halving moves just as many bytes, and only shares the combining.
        let halves = len >= if core == 2 { 8 * LONG } else { LONG };
        let theirs = self.scratch(if halves && rank >= 2 * paired { len / 2 + width } else { len });
        let combine = |peer: usize, own: Span, part: Range<usize>| {
            let (own, theirs) = (own.part(part.clone()), theirs.part(0..part.len()));
            let (left, right) = if rank < peer { (own, theirs) } else { (theirs, own) };
            Step::Combine { left, right, into: dest.part(part) }
        };
        let mut so_far = source;
        if rank < 2 * paired {
            self.exchange([], [(rank + 1, theirs)]);
            self.push(combine(rank + 1, so_far, 0..len));
            so_far = dest;
        }
        let place = rank - (rank / 2).min(paired);
        let (mut kept, mut given) = (0..len, Vec::new());
        for distance in distances(core) {
            let peer = (place ^ distance) + (place ^ distance).min(paired);
            let mut sent = kept.clone();
            if halves {
                let middle = kept.start + kept.len() / width / 2 * width;
                let (low, high) = (kept.start..middle, middle..kept.end);
                (kept, sent) = if rank < peer { (low, high) } else { (high, low) };
                given.push((peer, kept.clone(), sent.clone()));
            }
            self.swap(peer, so_far.part(sent), theirs.part(0..kept.len()));
            self.push(combine(peer, so_far, kept.clone()));
            so_far = dest;
        }
        for (peer, kept, sent) in given.into_iter().rev() {
            self.swap(peer, dest.part(kept), dest.part(sent));
        }
        if rank < 2 * paired {
            self.exchange([(rank + 1, dest)], []);
        }
    }

    /// Sets `dest` to a prefix of the ranks' sources, by recursive doubling. The two may be the
    /// same memory. An exclusive prefix leaves the `dest` of rank 0 alone.
    pub fn scan(&mut self, dest: Span, source: Span, width: usize, prefix: Prefix) {
        self.in_segments((dest.len, width), |all, part| {
            all.scan_segment(dest.part(part.clone()), source.part(part), prefix)
        });
    }

    fn scan_segment(&mut self, dest: Span, source: Span, prefix: Prefix) {
        let theirs = self.scratch(dest.len);
        let inclusive = if prefix == Prefix::Inclusive { dest } else { self.scratch(dest.len) };
        self.push(Step::Copy { from: source, into: inclusive });
        for distance in distances(self.size) {
            if self.rank >= distance {
                self.receive(self.rank - distance, theirs);
            }
            if self.rank + distance < self.size {
                self.send(self.rank + distance, inclusive);
            }
            self.push(Step::Wait);
            if self.rank < distance {
                continue;
            }
            self.push(Step::Combine { left: theirs, right: inclusive, into: inclusive });
            match (prefix, distance) {
                (Prefix::Inclusive, _) => {}
                (Prefix::Exclusive, 1) => self.push(Step::Copy { from: theirs, into: dest }),
                (Prefix::Exclusive, _) => {
                    self.push(Step::Combine { left: theirs, right: dest, into: dest })
                }
            }
        }
    }
}
