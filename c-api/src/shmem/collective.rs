//! Collectives: from C's types to bytes, and from handles and active sets to teams.
// Each function hands the crate's contract on to that of `shmem::raw::collective`.
#![allow(unsafe_op_in_unsafe_fn)]

use super::rma::{bytes, shape};
use crate::kernels::Reducible;
use farside_collectives::{Prefix, derive_id};
use farside_runtime::{Result, error, observe};
use shmem::raw::{ActiveSet, Team, TeamHandle, collective};
use std::ffi::{c_int, c_long};

#[inline]
pub(super) unsafe fn on_team(team: TeamHandle, run: impl FnOnce(&Team) -> Result) -> Result<c_int> {
    run(team.get()?.ok_or_else(|| error!(InvalidArgument, "the team is SHMEM_TEAM_INVALID"))?)
        .map(|()| 0)
}

#[inline]
pub(super) fn on_set(
    [start, log_stride, size]: [c_int; 3],
    sync: *mut c_long,
    run: impl FnOnce(&Team) -> Result,
) -> Result {
    run(ActiveSet { start, log_stride, size, sync: sync.cast() }.team()?)
}

pub(super) fn count(count: c_int) -> Result<usize> {
    usize::try_from(count)
        .map_err(|_| error!(InvalidArgument, "the number of elements, {count}, is negative"))
}

pub(super) unsafe fn broadcast<T>(
    team: &Team,
    dest: *mut T,
    source: *const T,
    count: usize,
    root: c_int,
    to_root: bool,
) -> Result {
    collective::broadcast(
        team,
        dest.cast(),
        source.cast(),
        bytes::<T>(count),
        root as usize,
        to_root,
    )
}

pub(super) unsafe fn collect<T>(
    team: &Team,
    dest: *mut T,
    source: *const T,
    count: usize,
) -> Result {
    collective::collect(team, dest.cast(), source.cast(), bytes::<T>(count))
}

pub(super) unsafe fn fcollect<T>(
    team: &Team,
    dest: *mut T,
    source: *const T,
    count: usize,
) -> Result {
    collective::fcollect(team, dest.cast(), source.cast(), bytes::<T>(count))
}

pub(super) unsafe fn alltoall<T>(
    team: &Team,
    dest: *mut T,
    source: *const T,
    strides: [isize; 2],
    count: usize,
) -> Result {
    collective::alltoall(team, dest.cast(), source.cast(), &shape::<T>(strides, 1, count))
}

pub(super) unsafe fn reduce<T: Reducible<O>, O>(
    team: &Team,
    dest: *mut T,
    source: *const T,
    count: usize,
    prefix: Option<Prefix>,
) -> Result {
    collective::reduce(team, (dest.cast(), source.cast()), count, &T::KERNEL, prefix)?;
    if observe::checking() { same_operation(team, std::any::type_name::<O>()) } else { Ok(()) }
}

/// The reduction itself has compared only its length and the width of its elements.
#[cold]
unsafe fn same_operation(team: &Team, operation: &str) -> Result {
    let Some((pe, _)) = team.group().agree([derive_id(operation), 0, 0])? else { return Ok(()) };
    let name = operation.rsplit(':').next().unwrap_or(operation).to_lowercase();
    Err(error!(Mismatch, "PEs disagree: this one reduces with {name}, but PE {pe} does not"))
}
