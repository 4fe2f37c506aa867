//! Algorithms with one receiver of each result, and those between two groups.
//!
//! In the latter, ranks from the schedule's size on name the other group's members.

use super::{Buffer, Schedule, Span, Step};

impl Schedule {
    /// Sends and receives at once. Messages between two ranks match in the order of the lists.
    #[inline]
    pub fn exchange(
        &mut self,
        outgoing: impl IntoIterator<Item = (usize, Span)>,
        incoming: impl IntoIterator<Item = (usize, Span)>,
    ) {
        outgoing.into_iter().for_each(|(to, from)| self.push(Step::Send { to, from }));
        incoming.into_iter().for_each(|(from, into)| self.push(Step::Receive { from, into }));
        self.push(Step::Wait);
    }

    /// Combines every `source` into `dest` on the root, up a binomial tree. The two may be the same
    /// memory. Neighbouring runs of ranks merge, and the one that holds the root merges on the root.
    pub fn reduce(&mut self, dest: Span, source: Span, width: usize, root: usize) {
        self.in_segments((source.len, width), |all, part| {
            all.reduce_segment(dest.part(part.clone()), source.part(part), root)
        });
    }

    fn reduce_segment(&mut self, dest: Span, source: Span, root: usize) {
        let (rank, mut so_far, mut spare) = (self.rank, source, None);
        for distance in super::algorithms::distances(self.size) {
            let holder =
                |first: usize, len| if (first..first + len).contains(&root) { root } else { first };
            let other = (rank & !(distance - 1)) ^ distance;
            if other >= self.size {
                continue;
            }
            let peer = holder(other, distance);
            if rank != holder(rank & !(2 * distance - 1), 2 * distance) {
                return self.exchange([(peer, so_far)], []);
            }
            let [theirs, into] = *spare.get_or_insert_with(|| {
                [
                    self.scratch(source.len),
                    if rank == root { dest } else { self.scratch(source.len) },
                ]
            });
            self.exchange([], [(peer, theirs)]);
            let (left, right) = if rank < peer { (so_far, theirs) } else { (theirs, so_far) };
            self.push(Step::Combine { left, right, into });
            so_far = into;
        }
        if so_far == source {
            self.push(Step::Copy { from: source, into: dest });
        }
    }

    /// Sets `dest` to the combination of all ranks' `piece` for this rank. Its buffer may be theirs.
    ///
    /// Pieces come from the ranks below this one, downward, and then from the last rank downward. So
    /// each joins one of two runs as it arrives, and its place is free for the next round.
    pub fn reduce_scatter(&mut self, dest: Span, piece: impl Fn(usize) -> Span) {
        let (own, last, stride) = (self.rank, self.size - 1, dest.len.next_multiple_of(16));
        let sums = [own > 0, own < last].map(|used| self.scratch(if used { dest.len } else { 0 }));
        let places = self.scratch;
        let place = |schedule: &mut Self, from: usize, position: usize| {
            if from == last {
                return sums[1];
            }
            let start = places + position * stride;
            schedule.scratch = schedule.scratch.max(start + stride);
            Buffer::Scratch.span(start..start + dest.len)
        };
        // In place, `dest` is the start of the source, where it may straddle this rank's piece.
        let apart = piece(own).start == dest.start || piece(own).start >= dest.start + dest.len;
        let result = if apart { dest } else { sums[usize::from(own < last)] };
        let (mut runs, mut next) = ([piece(own), sums[1]], 1);
        while next < self.size {
            let first = next;
            let incoming = |all: &mut Self, from, position| Some(place(all, from, position));
            next = self.round_with_all(first, |to| Some(piece(to)), incoming);
            for distance in first..next {
                let from = self.behind(distance);
                if from != last {
                    let (left, run) =
                        (place(self, from, distance - first), usize::from(from > own));
                    let into = if (own, from) == (last, 0) { result } else { sums[run] };
                    self.push(Step::Combine { left, right: runs[run], into });
                    runs[run] = into;
                }
            }
        }
        if own < last {
            self.push(Step::Combine { left: runs[0], right: runs[1], into: result });
            runs[0] = result;
        }
        self.push(Step::Copy { from: runs[0], into: dest });
    }

    /// Combines each group's `source`, and gives the result to the other group's first rank, which
    /// gets `len` bytes in the span that is returned.
    pub fn reduce_across(&mut self, source: Span, width: usize, len: usize) -> Span {
        let first = self.rank == 0;
        let (ours, theirs) = (self.scratch(if first { source.len } else { 0 }), self.scratch(len));
        self.reduce(ours, source, width, 0);
        if first {
            self.exchange([(self.size, ours)], [(self.size, theirs)]);
        }
        theirs
    }

    /// A barrier of both groups.
    pub fn barrier_across(&mut self) {
        let nothing = self.scratch(0);
        self.barrier();
        if self.rank == 0 {
            self.exchange([(self.size, nothing)], [(self.size, nothing)]);
        }
        self.broadcast(nothing, 0);
    }
}
