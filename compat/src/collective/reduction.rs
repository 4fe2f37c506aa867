//! The collectives that combine data. Operands are always combined in the order of their ranks.

use super::side::{Side, check_apart};
use super::{Call, Role};
use crate::abi::{Handle, REQUEST_NULL};
use crate::datatype::Numbers;
use crate::op::Reducer;
use crate::{Buffer, Data, Datatype, Object, Result, error};
use farside_collectives::Prefix;
use farside_collectives::schedule::{Span, Step};
use farside_runtime::reduce::Combine;
use std::ffi::c_void;

impl Call<'_> {
    /// Checks the source that goes with `dest`, which `MPI_IN_PLACE` may name.
    #[inline(always)]
    unsafe fn operand(&self, source: *const c_void, dest: Buffer) -> Result<Data> {
        let source = dest.at(source);
        // SAFETY: the caller's promise.
        let data = unsafe {
            if source.is_in_place() && !self.comm.is_inter() { dest } else { source }.data()?
        };
        check_apart(source.start.addr(), dest.start.addr(), data.len())?;
        Ok(data)
    }

    /// `MPI_Reduce`.
    pub unsafe fn reduce(
        self,
        source: *const c_void,
        dest: Buffer,
        op: Handle,
        root: i32,
    ) -> Result<Handle> {
        let (role, inter) = (self.role(root)?, self.comm.is_inter());
        // SAFETY: the caller's promise.
        let (from, to, reducer) = unsafe {
            let (from, to) = match role {
                Role::Root if inter => (Data::EMPTY, dest.data()?),
                Role::Root => (self.operand(source, dest)?, dest.data()?),
                Role::Leaf(_) => (dest.at(source).data()?, Data::EMPTY),
                Role::Bystander => (Data::EMPTY, Data::EMPTY),
            };
            let reducer = (role != Role::Bystander).then(|| Reducer::new(op, dest.datatype));
            let reducer = reducer.transpose()?;
            if let Some((group, reducer)) = self.direct()?.zip(reducer.as_ref())
                && group.can_reduce(from.len(), reducer.width())
            {
                let (mut operand, mut result) = (from.staged(true), to.staged(false));
                group.reduce(
                    (result.start(), operand.start()),
                    from.len(),
                    reducer,
                    root as usize,
                )?;
                result.store();
                return Ok(REQUEST_NULL);
            }
            (Side::one(from), Side::one(to), reducer)
        };
        let (mut schedule, width) = (self.schedule(), reducer.as_ref().map_or(1, Reducer::width));
        match (role, inter) {
            (Role::Root, true) => schedule.exchange([], [(self.peer(0), to.incoming(0))]),
            (Role::Leaf(root), true) => {
                let sum = schedule.scratch(from.bytes(0).len());
                schedule.reduce(sum, from.outgoing(0), width, 0);
                schedule.exchange((self.comm.rank() == 0).then_some((root, sum)), []);
            }
            (Role::Bystander, _) => {}
            (_, false) => schedule.reduce(to.incoming(0), from.outgoing(0), width, root as usize),
        }
        self.play(schedule, from, to, reducer)
    }

    /// `MPI_Allreduce`.
    #[inline]
    pub unsafe fn all_reduce(
        self,
        source: *const c_void,
        dest: Buffer,
        op: Handle,
    ) -> Result<Handle> {
        // SAFETY: the caller's promise.
        unsafe {
            let (to, from) = (dest.data()?, self.operand(source, dest)?);
            let reducer = Reducer::new(op, dest.datatype)?;
            if let Some(group) = self.direct()? {
                let (mut operand, mut result) = (from.staged(true), to.staged(false));
                group.all_reduce(
                    result.start(),
                    operand.start(),
                    to.len() / reducer.width(),
                    &reducer,
                )?;
                result.store();
                return Ok(REQUEST_NULL);
            }
            let (mut schedule, from, to) = (self.schedule(), Side::one(from), Side::one(to));
            let into = to.incoming(0);
            if self.comm.is_inter() {
                let from = schedule.reduce_across(from.outgoing(0), reducer.width(), into.len);
                if self.comm.rank() == 0 {
                    schedule.push(Step::Copy { from, into });
                }
                schedule.broadcast(into, 0);
            } else {
                schedule.all_reduce(into, from.outgoing(0), reducer.width());
            }
            self.play(schedule, from, to, Some(reducer))
        }
    }

    /// `MPI_Reduce_scatter`, or without `counts` its block form, in which `dest` has the count.
    pub unsafe fn reduce_scatter(
        self,
        source: *const c_void,
        dest: Buffer,
        counts: Option<Numbers>,
        op: Handle,
    ) -> Result<Handle> {
        let (rank, size) = (self.comm.rank(), self.comm.size());
        // The elements before each rank's piece, and then all of them. Even pieces need no list.
        let mut ends = Vec::new();
        let each = error::count(dest.count, "count")?;
        if let Some(counts) = counts {
            ends.reserve(size + 1);
            ends.push(0_usize);
            for index in 0..size {
                // SAFETY: the caller's promise.
                let count = error::count(unsafe { counts.get(index) }?, "count")?;
                ends.push(ends[index].saturating_add(count));
            }
        }
        let end = |rank: usize| ends.get(rank).copied().unwrap_or(each.saturating_mul(rank));
        let elements = |count: usize| Buffer { count: count.min(i64::MAX as usize) as i64, ..dest };
        // SAFETY: the caller's promise.
        let (from, to, reducer, width) = unsafe {
            let from = Side::one(self.operand(source, elements(end(size)))?);
            let to = Side::one(elements(end(rank + 1) - end(rank)).data()?);
            (
                from,
                to,
                Reducer::new(op, dest.datatype)?,
                Object::<Datatype>::get(dest.datatype)?.size(),
            )
        };
        let piece = |all: Span, rank| all.part(end(rank) * width..end(rank + 1) * width);
        let (mut schedule, all, into) = (self.schedule(), from.outgoing(0), to.incoming(0));
        if !self.comm.is_inter() {
            schedule.reduce_scatter(into, |rank| piece(all, rank));
            return self.play(schedule, from, to, Some(reducer));
        }
        let sums =
            schedule.reduce_across(all, reducer.width(), if rank == 0 { all.len } else { 0 });
        if rank == 0 {
            schedule.exchange((1..size).map(|rank| (rank, piece(sums, rank))), []);
            schedule.push(Step::Copy { from: sums.part(0..into.len), into });
        } else {
            schedule.exchange([], [(0, into)]);
        }
        self.play(schedule, from, to, Some(reducer))
    }

    /// `MPI_Scan` and `MPI_Exscan`.
    pub unsafe fn scan(
        self,
        source: *const c_void,
        dest: Buffer,
        op: Handle,
        prefix: Prefix,
    ) -> Result<Handle> {
        self.comm.check_intra()?;
        let gets_nothing = prefix == Prefix::Exclusive && self.comm.rank() == 0;
        // SAFETY: the caller's promise.
        let (from, to, reducer) = unsafe {
            let to = if gets_nothing { Data::EMPTY } else { dest.data()? };
            let (from, reducer) = (self.operand(source, dest)?, Reducer::new(op, dest.datatype)?);
            // Between two ranks it is one message, for which the first need not wait.
            if self.comm.size() > 2
                && let Some(group) = self.direct()?.filter(|group| group.is_one_island())
            {
                let (mut operand, mut result) = (from.staged(true), to.staged(false));
                let count = from.len() / reducer.width();
                group.scan(result.start(), operand.start(), count, &reducer, prefix)?;
                result.store();
                return Ok(REQUEST_NULL);
            }
            (Side::one(from), Side::one(to), reducer)
        };
        let (mut schedule, into) = (self.schedule(), to.incoming(0).part(from.bytes(0)));
        schedule.scan(into, from.outgoing(0), reducer.width(), prefix);
        self.play(schedule, from, to, Some(reducer))
    }
}
