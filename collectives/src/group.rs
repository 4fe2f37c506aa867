//! The collectives of a group, from those of its islands and schedules between them.

use crate::call::{Call, Kind};
use crate::link::NetLink;
use crate::node::{Island, overlap};
use crate::presence::HasLeft;
use crate::schedule::{Buffer, Schedule, Span};
use crate::{Members, Prefix};
use farside_runtime::reduce::{Combine, Kernel, Max};
use farside_runtime::shm::{self, Strided};
use farside_runtime::{Job, Result, error};

/// How an interface uses a group. All members give the same.
#[derive(Clone, Copy)]
pub struct Habits {
    /// Makes long collectives suit buffers that peers cannot map. Buffers are then dense, and a
    /// source and a destination overlap only to work in place, which an all-to-all does not.
    pub private_buffers: bool,
    /// See [`HasLeft`].
    pub has_left: HasLeft,
}

/// PEs that make the same collective calls in the same order.
///
/// Consecutive ranks on one node form an *island*, whose first member speaks for it on the network.
/// Buffers may be any memory, and those that peers can map are not copied. The caller of an unsafe
/// method promises that its buffers are valid for what the collective does with them, and that
/// nothing else writes them or reads `dest` meanwhile. A source and a destination may overlap.
///
/// Dropping a group is not collective. It is right only once every member is known to have
/// returned from the group's last call; otherwise use [`close`](Self::close).
pub struct Group {
    job: &'static Job,
    id: u64,
    members: Members,
    rank: usize,
    island: Island,
    /// The first rank of each island, and then the number of members.
    bounds: Vec<usize>,
    /// This member's island.
    home: usize,
    has_left: HasLeft,
}

#[allow(clippy::missing_safety_doc, reason = "the type's documentation gives the one contract")]
impl Group {
    /// Collective over `members`, which include this PE. No other live group of theirs has `id`.
    pub fn open(job: &'static Job, id: u64, members: Members) -> Result<Self> {
        Self::open_with(job, id, members, Habits { private_buffers: false, has_left: |_| false })
    }

    /// The same for an interface with other `habits` than OpenSHMEM's.
    pub fn open_with(job: &'static Job, id: u64, members: Members, habits: Habits) -> Result<Self> {
        let rank = members.rank_of(job.rank()).expect("only members open a group");
        let node = |rank| job.plan().node_of(members.pe(rank));
        let mut bounds = vec![0];
        if job.plan().spans_nodes() {
            bounds.extend((1..members.len()).filter(|&rank| node(rank) != node(rank - 1)));
        }
        bounds.push(members.len());
        let home = bounds.partition_point(|&first| first <= rank) - 1;
        let (first, end) = (bounds[home], bounds[home + 1]);
        let pes = members.subset(first, 1, end - first).expect("an island is part of its group");
        let island = Island::open(job, id, pes, rank - first, habits)?;
        Ok(Self { job, id, members, rank, island, bounds, home, has_left: habits.has_left })
    }

    /// Collective.
    pub fn close(self) -> Result {
        self.island.close()
    }

    /// Whether [`close`](Self::close) would return at once.
    pub fn can_close(&self) -> bool {
        self.island.can_close()
    }

    /// This PE's rank.
    #[inline]
    pub fn rank(&self) -> usize {
        self.rank
    }

    /// The members.
    #[inline]
    pub fn members(&self) -> &Members {
        &self.members
    }

    #[inline]
    fn islands(&self) -> usize {
        self.bounds.len() - 1
    }

    /// Whether its collectives need no network.
    #[inline]
    pub fn is_one_island(&self) -> bool {
        self.islands() == 1
    }

    /// Tells a trace that this member gets `bytes(rank)` from each rank.
    #[inline(always)]
    fn note(&self, bytes: impl Fn(usize) -> usize) {
        farside_runtime::observe::collective(|| self.members.iter().zip((0..).map(bytes)));
    }

    /// Plays a schedule whose rank `i` is the group's `rank_of(i)`.
    unsafe fn play(
        &self,
        (call, schedule): (Call, Schedule),
        rank_of: impl Fn(usize) -> usize,
        buffers: (*mut u8, *const u8),
        operation: Option<&dyn Combine>,
    ) -> Result {
        let net = self.job.net().expect("a job that spans nodes has a network");
        let link = NetLink {
            net,
            tag: self.id,
            call,
            has_left: self.has_left,
            pe_of: |i| self.members.pe(rank_of(i)),
        };
        // SAFETY: the caller's promise.
        unsafe { link.play(schedule, buffers, operation) }
    }

    /// The islands' first members play `build` into `data`, and give the outcome to their islands.
    #[cold]
    unsafe fn across_islands(
        &mut self,
        call: Call,
        (data, source): (*mut u8, *const u8),
        operation: Option<&dyn Combine>,
        build: impl FnOnce(&mut Schedule, Span, &[usize]),
    ) -> Result {
        // SAFETY: both buffers have `call.len` bytes on every member.
        unsafe {
            if self.island.own() == 0 {
                let mut schedule = Schedule::new(self.home, self.islands());
                build(&mut schedule, Buffer::Dest.span(0..call.len), &self.bounds);
                self.play(
                    (call, schedule),
                    |island| self.bounds[island],
                    (data, source),
                    operation,
                )?;
            }
            self.island.broadcast(call, data, data, 0)
        }
    }

    /// Returns once all members have called it. It releases and acquires their loads and stores.
    #[inline]
    pub fn barrier(&mut self) -> Result {
        self.island.barrier()?;
        if self.is_one_island() {
            return Ok(());
        }
        let none = std::ptr::dangling_mut();
        // SAFETY: there is no data.
        unsafe {
            self.across_islands(Call::BARRIER, (none, none), None, |schedule, _, _| {
                schedule.barrier()
            })
        }
    }

    /// Makes sure that all members are in `call`. A root would otherwise wait for nobody, and so
    /// never find that another member takes itself for the root.
    #[cold]
    fn compare(&mut self, call: Call) -> Result {
        self.island.meet(call)?;
        if self.is_one_island() || self.island.own() != 0 {
            return Ok(());
        }
        let (mut schedule, none) =
            (Schedule::new(self.home, self.islands()), std::ptr::dangling_mut());
        schedule.barrier();
        // SAFETY: there is no data.
        unsafe { self.play((call, schedule), |island| self.bounds[island], (none, none), None) }
    }

    /// A barrier that also compares `values`. If they are not the same on all members, every member
    /// gets a PE whose values differ from its own, and those values.
    #[inline]
    pub fn agree(&mut self, values: [u64; 3]) -> Result<Option<(usize, [u64; 3])>> {
        // The greatest of each value and of its complement are a member's own only if all are equal.
        let own = [values, values.map(|value| !value)];
        let mut greatest = own;
        let call = Call::new(Kind::Agreement, 0, size_of_val(&own));
        // SAFETY: the buffers are those locals.
        unsafe {
            self.reduce_as(
                call,
                (greatest.as_mut_ptr().cast(), own.as_ptr().cast()),
                &Kernel::of::<u64, Max>(),
            )?;
        }
        if greatest == own {
            return Ok(None);
        }
        let all = self.gather_values(values)?;
        Ok(self.members.iter().zip(all).find(|&(_, theirs)| theirs != values))
    }

    /// Every member's `value`, by rank.
    pub fn gather_values<T: bytemuck::Pod>(&mut self, value: T) -> Result<Vec<T>> {
        let mut all = vec![value; self.members.len()];
        let (dest, source) = (all.as_mut_ptr().cast(), (&raw const value).cast());
        // SAFETY: the buffers are those locals.
        unsafe { self.gather_unobserved(dest, source, |rank| rank * size_of::<T>())? };
        Ok(all)
    }

    /// Copies `len` bytes from `source` on `root` to every `dest`. The root's may be its source.
    pub unsafe fn broadcast(
        &mut self,
        dest: *mut u8,
        source: *const u8,
        len: usize,
        root: usize,
    ) -> Result {
        if root >= self.members.len() {
            let (root, last) = (root as isize, self.members.len() - 1);
            return Err(error!(
                InvalidPe,
                "root PE {root} is out of range: the collective has PEs 0 to {last}"
            ));
        }
        self.note(|rank| if rank == root { len } else { 0 });
        let call = Call::new(Kind::Broadcast, root, len);
        if farside_runtime::observe::checking() {
            self.compare(call)?;
        }
        let origin = self.bounds.partition_point(|&first| first <= root) - 1;
        // The root speaks for its island.
        let speaker = |island| if island == origin { root } else { self.bounds[island] };
        let data = if self.rank == root { source } else { dest };
        let local_root = speaker(self.home) - self.bounds[self.home];
        // SAFETY: the caller's promise. The root's schedule only reads.
        unsafe {
            if self.islands() > 1 && self.rank == speaker(self.home) {
                let mut schedule = Schedule::new(self.home, self.islands());
                schedule.broadcast(Buffer::Dest.span(0..len), origin);
                self.play((call, schedule), speaker, (data.cast_mut(), data), None)?;
            }
            self.island.broadcast(call, dest, data, local_root)
        }
    }

    /// Puts every member's `len` bytes side by side in every `dest`.
    #[inline]
    pub unsafe fn all_gather(&mut self, dest: *mut u8, source: *const u8, len: usize) -> Result {
        // SAFETY: the caller's promise.
        unsafe { self.all_gather_between(dest, source, |rank| rank * len) }
    }

    /// Puts the source of each rank `r` at `bound(r)..bound(r + 1)` of every `dest`. The bounds
    /// rise from 0 and are the same on all members.
    #[inline]
    pub unsafe fn all_gather_between(
        &mut self,
        dest: *mut u8,
        source: *const u8,
        bound: impl Fn(usize) -> usize,
    ) -> Result {
        self.note(|rank| bound(rank + 1) - bound(rank));
        // SAFETY: the caller's promise.
        unsafe { self.gather_unobserved(dest, source, bound) }
    }

    /// The same, for the library's own exchanges too, which a trace does not show.
    #[inline]
    unsafe fn gather_unobserved(
        &mut self,
        dest: *mut u8,
        source: *const u8,
        bound: impl Fn(usize) -> usize,
    ) -> Result {
        let call = Call::new(Kind::Gather, 0, bound(self.members.len()));
        let first = self.bounds[self.home];
        // SAFETY: the caller's promise.
        unsafe {
            self.island.all_gather(call, dest, source, |member| {
                bound(first + member)..bound(first + member + 1)
            })?;
            if self.is_one_island() {
                return Ok(());
            }
            self.across_islands(call, (dest, dest), None, |schedule, data, bounds| {
                schedule.all_gather(data, |island| bound(bounds[island]));
            })
        }
    }

    /// Each buffer is a row of pieces of `shape`, one for each member. Copies piece `i` of rank `j`
    /// to piece `j` of rank `i`. The strides are at least the block.
    pub unsafe fn all_to_all(
        &mut self,
        dest: *mut u8,
        source: *const u8,
        shape: &Strided,
    ) -> Result {
        self.note(|_| shape.block * shape.count);
        if self.is_one_island() {
            // SAFETY: the caller's promise.
            return unsafe { self.island.all_to_all(dest, source, shape) };
        }
        let (size, piece, dense) =
            (self.members.len(), shape.block * shape.count, shape.block as isize);
        let whole = Strided { count: shape.count * size, ..*shape };
        let len = size * piece;
        let direct = (shape.dest_stride, shape.source_stride) == (dense, dense)
            && !overlap(dest, len, source, len);
        let mut packed = Vec::<u8>::with_capacity(if direct { 0 } else { 2 * len });
        let outgoing = packed.as_mut_ptr();
        let (incoming, outgoing) =
            if direct { (dest, source.cast_mut()) } else { (outgoing.wrapping_add(len), outgoing) };

        let local = self.bounds[self.home]..self.bounds[self.home + 1];
        let place = |buffer: Buffer, rank| {
            (!local.contains(&rank)).then(|| buffer.span(rank * piece..(rank + 1) * piece))
        };
        let mut schedule = Schedule::new(self.rank, size);
        schedule.all_to_all(|rank| place(Buffer::Source, rank), |rank| place(Buffer::Dest, rank));
        let call = Call::new(Kind::AllToAll, shape.block, len);
        // SAFETY: `outgoing` and `incoming` are dense rows of `len` bytes.
        unsafe {
            if !direct {
                shm::copy_strided(outgoing, source, &Strided { dest_stride: dense, ..whole });
            }
            self.play((call, schedule), |rank| rank, (incoming, outgoing), None)?;
            let skipped = local.start * piece;
            let shape = Strided { dest_stride: dense, source_stride: dense, ..*shape };
            self.island.all_to_all(
                incoming.wrapping_add(skipped),
                outgoing.wrapping_add(skipped),
                &shape,
            )?;
            if !direct {
                shm::copy_strided(dest, incoming, &Strided { source_stride: dense, ..whole });
            }
        }
        Ok(())
    }

    /// Sets every `dest` to the combination of all sources, of `count` elements each, in the order
    /// of their ranks. Every member gets the same bits.
    #[inline]
    pub unsafe fn all_reduce(
        &mut self,
        dest: *mut u8,
        source: *const u8,
        count: usize,
        operation: &dyn Combine,
    ) -> Result {
        let call = Call::new(Kind::Reduction, operation.width(), count * operation.width());
        self.note(|_| call.len);
        // SAFETY: the caller's promise.
        unsafe { self.reduce_as(call, (dest, source), operation) }
    }

    #[inline]
    unsafe fn reduce_as(
        &mut self,
        call: Call,
        (dest, mut source): (*mut u8, *const u8),
        operation: &dyn Combine,
    ) -> Result {
        // SAFETY: the caller's promise.
        unsafe {
            if self.is_one_island() {
                return self.island.reduce(call, (dest, source), operation, None);
            }
            if self.island.len() > 1 || overlap(dest, call.len, source, call.len) {
                self.island.reduce(call, (dest, source), operation, None)?;
                source = dest;
            }
            self.across_islands(call, (dest, source), Some(operation), |schedule, data, _| {
                schedule.all_reduce(data, Buffer::Source.span(0..call.len), operation.width());
            })
        }
    }

    /// Whether [`reduce`](Self::reduce) can take `len` bytes in elements of `width`.
    #[inline]
    pub fn can_reduce(&self, len: usize, width: usize) -> bool {
        self.is_one_island() && self.island.can_reduce_to_one(len, width)
    }

    /// As [`all_reduce`](Self::all_reduce), but only `root` has a `dest`.
    #[inline]
    pub unsafe fn reduce(
        &mut self,
        (dest, source): (*mut u8, *const u8),
        len: usize,
        operation: &dyn Combine,
        root: usize,
    ) -> Result {
        let call = Call::new(Kind::RootedReduction, root, len);
        if farside_runtime::observe::checking() {
            self.compare(call)?;
        }
        self.note(|_| if self.rank == root { len } else { 0 });
        // SAFETY: the caller's promise.
        unsafe { self.island.reduce_to(call, (dest, source), operation, root) }
    }

    /// Sets each `dest` to the combination of the sources up to its own. An exclusive prefix leaves
    /// the `dest` of rank 0 alone. The buffers are equal or disjoint.
    pub unsafe fn scan(
        &mut self,
        dest: *mut u8,
        source: *const u8,
        count: usize,
        operation: &dyn Combine,
        prefix: Prefix,
    ) -> Result {
        let len = count * operation.width();
        self.note(|rank| if rank < self.rank { len } else { 0 });
        let kind =
            if prefix == Prefix::Inclusive { Kind::InclusiveScan } else { Kind::ExclusiveScan };
        let call = Call::new(kind, operation.width(), len);
        // SAFETY: the caller's promise.
        unsafe {
            if self.is_one_island() {
                return self.island.reduce(call, (dest, source), operation, Some(prefix));
            }
            let mut schedule = Schedule::new(self.rank, self.members.len());
            let [into, from] = [Buffer::Dest, Buffer::Source].map(|buffer| buffer.span(0..len));
            schedule.scan(into, from, operation.width(), prefix);
            self.play((call, schedule), |rank| rank, (dest, source), Some(operation))
        }
    }
}
