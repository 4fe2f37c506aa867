//! The collectives that only move data.

use super::side::{Need, Side, check_apart, check_fits};
use super::{Call, Pieces, Role};
use crate::abi::{Handle, PROC_NULL, REQUEST_NULL};
use crate::{Buffer, Data, Result, ensure};
use farside_collectives::schedule::{self, Schedule, Span};
use farside_runtime::Strided;

/// Adds the copy of a rank's piece for itself to the last round.
#[inline(always)]
fn copy_own(schedule: &mut Schedule, from: Span, into: Span) -> Result {
    check_fits(from.len, into.len)?;
    schedule.copy_meanwhile(from, into.part(0..from.len));
    Ok(())
}

fn check_equal(len: usize, room: usize) -> Result {
    check_fits(len, room)?;
    ensure!(len == room, ERR_COUNT, "this rank sends {len} bytes, where {room} are due");
    Ok(())
}

impl Call<'_> {
    /// `MPI_Bcast`.
    #[inline]
    pub unsafe fn broadcast(self, buffer: Buffer, root: i32) -> Result<Handle> {
        let role = self.role(root)?;
        // SAFETY: the caller's promise.
        unsafe {
            let data = if role == Role::Bystander { Data::EMPTY } else { buffer.data()? };
            let Some(group) = self.direct()? else { return self.broadcast_by_messages(data, role) };
            let mut packed = data.staged(role == Role::Root);
            group.broadcast(packed.start(), packed.start(), data.len(), root as usize)?;
            if role != Role::Root {
                packed.store();
            }
        }
        Ok(REQUEST_NULL)
    }

    pub(super) fn broadcast_by_messages(self, data: Data, role: Role) -> Result<Handle> {
        let (mut schedule, side) = (self.schedule(), Side::one(data));
        match (role, self.comm.is_inter()) {
            (Role::Root, true) => schedule.exchange([(self.peer(0), side.outgoing(0))], []),
            (Role::Root, false) => schedule.broadcast(side.outgoing(0), self.comm.rank()),
            (Role::Leaf(root), true) => {
                schedule.exchange([], (self.comm.rank() == 0).then(|| (root, side.incoming(0))));
                schedule.broadcast(side.incoming(0), 0);
            }
            (Role::Leaf(root), false) => schedule.broadcast(side.incoming(0), root),
            (Role::Bystander, _) => {}
        }
        let (source, dest) =
            if role == Role::Root { (side, Side::none()) } else { (Side::none(), side) };
        self.play(schedule, source, dest, None)
    }

    /// `MPI_Gather` and `MPI_Gatherv` if `inward`, or else `MPI_Scatter` and `MPI_Scatterv`.
    pub unsafe fn around_root(
        self,
        inward: bool,
        own: Buffer,
        all: Pieces,
        root: i32,
    ) -> Result<Handle> {
        let (mut schedule, comm, role) = (self.schedule(), self.comm, self.role(root)?);
        let local_root = role == Role::Root && !comm.is_inter();
        // SAFETY: the caller's promise.
        let (one, many) = unsafe {
            let one = match role {
                Role::Root if local_root && own.is_in_place() && inward => {
                    all.piece(comm.rank())?
                }
                Role::Root if local_root && !own.is_in_place() => own.data()?,
                Role::Leaf(_) => own.data()?,
                _ => Data::EMPTY,
            };
            let many =
                (role == Role::Root).then(|| Side::of(&all, comm.peers().len(), Need::Nothing));
            (Side::one(one), many.transpose()?.unwrap_or_else(Side::none))
        };
        let others = (0..comm.peers().len()).filter(|&rank| !local_root || rank != comm.rank());
        match (role, inward) {
            (Role::Root, true) => {
                schedule.exchange([], others.map(|rank| (self.peer(rank), many.incoming(rank))))
            }
            (Role::Root, false) => {
                schedule.exchange(others.map(|rank| (self.peer(rank), many.outgoing(rank))), [])
            }
            (Role::Leaf(root), true) => schedule.exchange([(root, one.outgoing(0))], []),
            (Role::Leaf(root), false) => schedule.exchange([], [(root, one.incoming(0))]),
            (Role::Bystander, _) => {}
        }
        if local_root && inward {
            copy_own(&mut schedule, one.outgoing(0), many.incoming(comm.rank()))?;
        } else if local_root && !own.is_in_place() {
            copy_own(&mut schedule, many.outgoing(comm.rank()), one.incoming(0))?;
        }
        let (source, mut dest) = if inward { (one, many) } else { (many, one) };
        dest.storage.last_stop = true;
        self.play(schedule, source, dest, None)
    }

    /// `MPI_Allgather` and `MPI_Allgatherv`.
    pub unsafe fn all_gather(self, own: Buffer, all: Pieces) -> Result<Handle> {
        let (comm, size) = (self.comm, self.comm.peers().len());
        // SAFETY: the caller's promise.
        unsafe {
            let in_place = own.is_in_place() && !comm.is_inter();
            let source = Side::one(if in_place { all.piece(comm.rank())? } else { own.data()? });
            let dest =
                Side::of(&all, size, if comm.is_inter() { Need::Nothing } else { Need::Row })?;
            let bound =
                |rank: usize| rank.checked_sub(1).map_or(0, |before| dest.bytes(before).end);
            if let Some(group) = self.direct()? {
                check_equal(source.bytes(0).len(), dest.bytes(comm.rank()).len())?;
                source.storage.load();
                group.all_gather_between(dest.start(), source.start(), bound)?;
                dest.storage.store();
                return Ok(REQUEST_NULL);
            }
            let mut schedule = self.schedule();
            if comm.is_inter() {
                let outgoing = (0..size).map(|rank| (self.peer(rank), source.outgoing(0)));
                schedule.exchange(
                    outgoing,
                    (0..size).map(|rank| (self.peer(rank), dest.incoming(rank))),
                );
            } else {
                copy_own(&mut schedule, source.outgoing(0), dest.incoming(comm.rank()))?;
                schedule.all_gather(schedule::Buffer::Dest.span(0..bound(size)), bound);
            }
            self.play(schedule, source, dest, None)
        }
    }

    /// `MPI_Alltoall` and its `v` and `w` forms.
    pub unsafe fn all_to_all(self, outgoing: Pieces, incoming: Pieces) -> Result<Handle> {
        let (comm, size) = (self.comm, self.comm.peers().len());
        // SAFETY: the caller's promise.
        unsafe {
            let mut dest = Side::of(&incoming, size, Need::Nothing)?;
            dest.storage.last_stop = true;
            let in_place = outgoing.is_in_place() && !comm.is_inter();
            let source = if in_place {
                Side::of(&incoming, size, Need::Copy)
            } else {
                Side::of(&outgoing, size, Need::Nothing)
            }?;
            if let Pieces::Even(_) = incoming {
                let (len, room) = (source.bytes(0).len(), dest.bytes(0).len());
                check_apart(outgoing.start(), incoming.start(), len.min(room))?;
                if let Some(group) = self.direct()? {
                    check_equal(len, room)?;
                    let shape = Strided {
                        block: len,
                        count: 1,
                        dest_stride: room as isize,
                        source_stride: len as isize,
                    };
                    source.storage.load();
                    group.all_to_all(dest.start(), source.start(), &shape)?;
                    dest.storage.store();
                    return Ok(REQUEST_NULL);
                }
            }
            let mut schedule = self.schedule();
            if comm.is_inter() {
                let outgoing = (0..size).map(|rank| (self.peer(rank), source.outgoing(rank)));
                schedule.exchange(
                    outgoing,
                    (0..size).map(|rank| (self.peer(rank), dest.incoming(rank))),
                );
            } else {
                schedule.all_to_all(
                    |rank| Some(source.outgoing(rank)),
                    |rank| Some(dest.incoming(rank)),
                );
                let (from, into) = (source.outgoing(comm.rank()), dest.incoming(comm.rank()));
                let address =
                    |side: &Side, span: Span| side.start().addr().wrapping_add(span.start);
                check_apart(address(&source, from), address(&dest, into), from.len)?;
                copy_own(&mut schedule, from, into)?;
            }
            self.play(schedule, source, dest, None)
        }
    }

    /// The neighbor collectives. With `same`, every neighbour gets the first outgoing piece.
    pub unsafe fn with_neighbours(
        self,
        outgoing: Pieces,
        same: bool,
        incoming: Pieces,
    ) -> Result<Handle> {
        let [sources, destinations] = self.comm.neighbours()?;
        // SAFETY: the caller's promise.
        let (source, mut dest) = unsafe {
            let pieces = if same { destinations.len().min(1) } else { destinations.len() };
            (
                Side::of(&outgoing, pieces, Need::Nothing)?,
                Side::of(&incoming, sources.len(), Need::Nothing)?,
            )
        };
        // Pieces from beyond a grid's edge keep what they held.
        (dest.storage.partial, dest.storage.last_stop) = (sources.contains(&PROC_NULL), true);
        // On a grid, what is sent downward arrives from above. That matters if one rank is on both sides.
        let flip = usize::from(self.comm.grid().is_ok());
        let real = |&(rank, _): &(usize, Span)| rank != PROC_NULL as usize;
        let sends = destinations
            .iter()
            .zip(0..)
            .map(|(&to, i)| (to as usize, source.outgoing(if same { 0 } else { i })));
        let receives =
            (0..sources.len()).map(|i| (sources[i ^ flip] as usize, dest.incoming(i ^ flip)));
        let mut schedule = self.schedule();
        schedule.exchange(sends.filter(real), receives.filter(real));
        self.play(schedule, source, dest, None)
    }
}
