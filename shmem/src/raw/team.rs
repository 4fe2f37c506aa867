//! Teams, and how they are split.

use super::Ctx;
use farside_collectives::{Group, Members, derive_id};
use farside_runtime::{Job, Result, error};
use std::cell::UnsafeCell;
use std::sync::atomic::{AtomicU64, Ordering};

/// A team that this PE belongs to. Dropping it is as for [`Group`].
pub struct Team {
    job: &'static Job,
    id: u64,
    members: Members,
    rank: usize,
    /// The number of contexts that the program asked for. Any number can be made regardless.
    pub num_contexts: i32,
    splits: AtomicU64,
    group: UnsafeCell<Group>,
}

// SAFETY: the group is reached only through `group`, whose callers take turns.
unsafe impl Sync for Team {}

impl Team {
    /// Collective over `members`.
    pub(super) fn open(job: &'static Job, id: u64, members: Members) -> Result<Self> {
        let group = Group::open(job, id, members.clone())?;
        Ok(Self {
            job,
            id,
            members,
            rank: group.rank(),
            num_contexts: 0,
            splits: AtomicU64::new(0),
            group: group.into(),
        })
    }

    /// Collective.
    pub fn destroy(self) -> Result {
        self.group.into_inner().close()
    }

    /// A number that all members know the team by, and that no other team of theirs has.
    pub fn id(&self) -> u64 {
        self.id
    }

    /// This PE's number in the team.
    #[inline]
    pub fn my_pe(&self) -> usize {
        self.rank
    }

    /// The members, as PEs of the world team.
    #[inline]
    pub fn members(&self) -> &Members {
        &self.members
    }

    /// The number in `other` of this team's `pe`, if it is in both.
    pub fn translate(&self, pe: usize, other: &Self) -> Option<usize> {
        other.members.rank_of(self.members.get(pe)?)
    }

    /// The team's collectives.
    ///
    /// # Safety
    /// No other collective of this team is under way on this PE while the result lives.
    #[inline]
    #[allow(clippy::mut_from_ref, reason = "the standard makes the program take turns")]
    pub unsafe fn group(&self) -> &mut Group {
        // SAFETY: the caller's promise.
        unsafe { &mut *self.group.get() }
    }

    /// Completes the default context's operations and waits for all members.
    ///
    /// # Safety
    /// As for [`group`](Self::group).
    #[inline]
    pub unsafe fn barrier(&self) -> Result {
        Ctx::DEFAULT.context().complete_remote()?;
        // SAFETY: the caller's promise.
        unsafe { self.group() }.barrier()
    }

    /// Checks that all members split alike, and returns a number for this split.
    ///
    /// # Safety
    /// As for [`group`](Self::group).
    unsafe fn begin_split(&self, arguments: [isize; 3]) -> Result<u64> {
        // SAFETY: the caller's promise.
        let group = unsafe { self.group() };
        if let Some((pe, theirs)) = group.agree(arguments.map(|value| value as u64))? {
            let theirs = theirs.map(|value| value as isize);
            return Err(error!(
                Mismatch,
                "PEs disagree: this one splits by {arguments:?}, but PE {pe} by {theirs:?}"
            ));
        }
        Ok(self.splits.fetch_add(1, Ordering::Relaxed))
    }

    fn child(&self, split: (u64, u8), members: Members) -> Result<Self> {
        Self::open(self.job, derive_id((self.id, split, members.pe(0))), members)
    }

    /// Makes a team of `size` members from `start` on, `stride` apart. The others get `None`. A
    /// triplet that names no such members is an `InvalidArgument` on all of them.
    ///
    /// # Safety
    /// As for [`group`](Self::group).
    pub unsafe fn split_strided(
        &self,
        start: isize,
        stride: isize,
        size: isize,
    ) -> Result<Option<Self>> {
        // SAFETY: the caller's promise.
        let split = unsafe { self.begin_split([start, stride, size])? };
        let members =
            self.members.subset(start as usize, stride, size as usize).ok_or_else(|| {
                let pes = self.members.len();
                error!(
                    InvalidArgument,
                    "start {start}, stride {stride} and size {size} do not fit a team of {pes} PEs"
                )
            })?;
        members.rank_of(self.job.rank()).map(|_| self.child((split, 0), members)).transpose()
    }

    /// Lays the members out in rows of `width`, and makes teams of this PE's row and column. A
    /// width below 1 is an `InvalidArgument` on all members.
    ///
    /// # Safety
    /// As for [`group`](Self::group).
    pub unsafe fn split_2d(&self, width: isize) -> Result<[Self; 2]> {
        // SAFETY: the caller's promise.
        let split = unsafe { self.begin_split([width, 0, 0])? };
        let [row, column] = axes(&self.members, self.rank, width)
            .ok_or_else(|| error!(InvalidArgument, "a row of {width} PEs is not possible"))?;
        Ok([self.child((split, 0), row)?, self.child((split, 1), column)?])
    }
}

/// The row and the column of `rank`. The last row may be short.
fn axes(members: &Members, rank: usize, width: isize) -> Option<[Members; 2]> {
    let width = usize::try_from(width).ok()?.min(members.len());
    let x = rank.checked_rem(width)?;
    let row = members.subset(rank - x, 1, width.min(members.len() - (rank - x)))?;
    Some([row, members.subset(x, width as isize, (members.len() - x).div_ceil(width))?])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rows_and_columns_hold_the_ranks_with_the_same_coordinate() {
        for size in 1..20_usize {
            let reversed = Members::all(size).subset(size - 1, -1, size).unwrap();
            for (rank, width) in
                (0..size).flat_map(|rank| (1..size + 3).map(move |width| (rank, width)))
            {
                let [row, column] = axes(&reversed, rank, width as isize).unwrap();
                let with = |keep: &dyn Fn(usize) -> bool| -> Vec<_> {
                    (0..size).filter(|&r| keep(r)).map(|r| size - 1 - r).collect()
                };
                assert!(row.iter().eq(with(&|other| other / width == rank / width)));
                assert!(column.iter().eq(with(&|other| other % width == rank % width)));
            }
            assert!(axes(&reversed, 0, 0).is_none() && axes(&reversed, 0, -1).is_none());
        }
    }
}
