//! Teams: whose turn it is, how they are split, and when they are freed.
//!
//! A team's shared memory may go only when no member can touch it again. Dropping a team notes it,
//! and a later split frees those that all their members have noted.

use crate::agreement::{Kind, Request, collect};
use crate::failure::{OrFail, fail, without_unwinding};
use crate::raw::{self, Library};
use farside_collectives::Group;
use farside_runtime::{ErrorKind, Result, observed_call};
use std::cell::Cell;
use std::collections::HashMap;
use std::marker::PhantomData;
use std::sync::Mutex;

/// The teams that this PE has dropped and not yet freed.
static DROPPED: Mutex<Vec<raw::Team>> = Mutex::new(Vec::new());

/// Frees the dropped teams of a job in which every PE has finished.
pub(crate) fn clear() {
    DROPPED.lock().unwrap().clear();
}

/// Some of the job's PEs, numbered from 0, and their collective operations.
///
/// All members make a team's collective calls in the same order, with the same lengths and root.
/// If they do not, the job ends. A team can move to another thread but cannot be shared with one.
/// Dropping it is not collective.
///
/// ```
/// # shmem::Shmem::run(4, |shmem| {
/// if let Some(evens) = shmem.split_strided(0, 2, 2)? {
///     assert_eq!(evens.collect(&[shmem.my_pe()]), [0, 2]);
/// }
/// let (row, column) = shmem.split_2d(2)?;
/// assert_eq!(2 * column.my_pe() + row.my_pe(), shmem.my_pe());
/// # Ok(()) });
/// ```
pub struct Team<'p> {
    /// One of the library's, or from a box if `owned`. No other `Team` has it.
    raw: *const raw::Team,
    owned: bool,
    /// Whether a collective is under way. A reduction runs the program's code in the middle of one.
    busy: Cell<bool>,
    parent: PhantomData<&'p raw::Team>,
}

// SAFETY: a raw team may be used by any one thread at a time.
unsafe impl Send for Team<'_> {}

impl Team<'_> {
    pub(crate) fn predefined(raw: &'static raw::Team) -> Self {
        Self { raw, owned: false, busy: Cell::new(false), parent: PhantomData }
    }

    fn own(raw: raw::Team) -> Self {
        let raw = Box::into_raw(Box::new(raw));
        Self { raw, owned: true, busy: Cell::new(false), parent: PhantomData }
    }

    #[inline(always)]
    pub(crate) fn raw(&self) -> &raw::Team {
        // SAFETY: see the field.
        unsafe { &*self.raw }
    }

    pub(crate) fn is_world(&self) -> bool {
        Library::current().is_ok_and(|library| std::ptr::eq(library.world(), self.raw))
    }

    /// Calls `work` as the only collective of this team that is under way on this PE.
    #[inline(always)]
    #[track_caller]
    pub(crate) fn take_turn<T>(&self, work: impl FnOnce(&raw::Team) -> T) -> T {
        if self.busy.replace(true) {
            fail("a reduction's operation made a collective call on the team that is reducing");
        }
        let value = without_unwinding("a collective call", || work(self.raw()));
        self.busy.set(false);
        value
    }

    /// Runs a collective. A failure leaves the members out of step, so it ends the job.
    #[inline(always)]
    #[track_caller]
    pub(crate) fn with_group<T>(&self, work: impl FnOnce(&mut Group) -> Result<T>) -> T {
        // SAFETY: this call has the team's turn.
        self.take_turn(|team| work(unsafe { team.group() })).or_fail()
    }

    /// This PE's number in the team.
    #[inline]
    pub fn my_pe(&self) -> usize {
        self.raw().my_pe()
    }

    /// The number of members.
    #[inline]
    pub fn n_pes(&self) -> usize {
        self.raw().members().len()
    }

    /// The number in `other` of this team's `pe`, if that is a member of both.
    pub fn translate(&self, pe: usize, other: &Team<'_>) -> Option<usize> {
        self.raw().translate(pe, other.raw())
    }

    /// Collective. Makes a team of `size` members from `start` on, `stride` apart. The others get
    /// `None`. If there are no such members, all get an [`InvalidArgument`] error.
    ///
    /// [`InvalidArgument`]: ErrorKind::InvalidArgument
    #[track_caller]
    pub fn split_strided(
        &self,
        start: usize,
        stride: isize,
        size: usize,
    ) -> Result<Option<Team<'_>>> {
        let _call = observed_call!(blocking "Team::split_strided");
        // SAFETY: `split` gives this call the team's turn.
        let team = self
            .split(|team| unsafe { team.split_strided(start as isize, stride, size as isize) })?;
        Ok(team.map(Team::own))
    }

    /// Collective. Lays the members out in rows of `width`, and returns this PE's row and column.
    /// The last row may be short. A width of 0 is an [`InvalidArgument`] error on all members.
    ///
    /// [`InvalidArgument`]: ErrorKind::InvalidArgument
    #[track_caller]
    pub fn split_2d(&self, width: usize) -> Result<(Team<'_>, Team<'_>)> {
        let _call = observed_call!(blocking "Team::split_2d");
        let width = width.min(self.n_pes()) as isize;
        // SAFETY: `split` gives this call the team's turn.
        let teams = self.split(|team| unsafe { team.split_2d(width) })?;
        Ok(teams.map(Team::own).into())
    }

    #[track_caller]
    fn split<T>(&self, make: impl FnOnce(&raw::Team) -> Result<T>) -> Result<T> {
        self.with_group(free_dropped);
        match self.take_turn(make) {
            Err(cause) if cause.kind() != ErrorKind::InvalidArgument => fail(cause),
            teams => teams,
        }
    }
}

/// Collective. Frees the teams that all their members have dropped, if those are all in `group`.
fn free_dropped(group: &mut Group) -> Result {
    let mut dropped = std::mem::take(&mut *DROPPED.lock().unwrap());
    let ids: Vec<_> = dropped.iter().map(raw::Team::id).collect();
    let request = Request::new(Kind::Split, 0, 0, format_args!("splits a team"));
    if !request.agree(group, ids.len() as u64)? || !ids.is_empty() {
        let mut drops = HashMap::<u64, usize>::new();
        collect(group, &ids)?.into_iter().for_each(|id| *drops.entry(id).or_default() += 1);
        dropped.retain(|team| drops[&team.id()] < team.members().len());
        DROPPED.lock().unwrap().append(&mut dropped);
    }
    Ok(())
}

impl Drop for Team<'_> {
    fn drop(&mut self) {
        if self.owned {
            // SAFETY: `own` made this box.
            DROPPED.lock().unwrap().push(*unsafe { Box::from_raw(self.raw.cast_mut()) });
        }
    }
}

impl std::fmt::Debug for Team<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Team").field("my_pe", &self.my_pe()).field("n_pes", &self.n_pes()).finish()
    }
}
