//! Teams and contexts, with C's conventions for invalid handles and return codes.

use super::write;
use farside_runtime::{ErrorKind, Result, ensure, error, mapped_address};
use shmem::raw::{CtxHandle, Team, TeamHandle};
use std::ffi::{c_int, c_long};

/// `shmem_team_config_t`.
#[repr(C)]
pub(super) struct TeamConfig {
    num_contexts: c_int,
}

/// `SHMEM_TEAM_NUM_CONTEXTS`.
const NUM_CONTEXTS: c_long = 1;

/// A new team's configuration, the mask for it, and where its handle goes.
type Order = (*const TeamConfig, c_long, *mut TeamHandle);

/// Hands the outcome of a split to the program. Arguments that name no team give a return code.
unsafe fn deliver<const N: usize>(
    orders: [Order; N],
    teams: Option<Result<[Option<Team>; N]>>,
) -> Result<c_int> {
    let teams = teams
        .filter(|teams| !matches!(teams, Err(cause) if cause.kind() == ErrorKind::InvalidArgument));
    let failed = teams.is_none();
    for ((config, mask, handle), mut team) in
        orders.into_iter().zip(teams.unwrap_or(Ok([const { None }; N]))?)
    {
        // SAFETY: the crate's contract.
        unsafe {
            if let Some(team) = team.as_mut().filter(|_| mask & NUM_CONTEXTS != 0) {
                let config = config.as_ref().ok_or_else(|| {
                    error!(InvalidArgument, "config is NULL, but its mask is {mask}")
                })?;
                team.num_contexts = config.num_contexts;
            }
            write(handle, team.map_or(Ok(TeamHandle::INVALID), TeamHandle::new)?)?;
        }
    }
    Ok(failed.into())
}

pub(super) unsafe fn split_strided(
    parent: TeamHandle,
    triplet: [c_int; 3],
    order: Order,
) -> Result<c_int> {
    let [start, stride, size] = triplet.map(|value| value as isize);
    // SAFETY: the crate's contract.
    unsafe {
        deliver(
            [order],
            parent.get()?.map(|parent| Ok([parent.split_strided(start, stride, size)?])),
        )
    }
}

pub(super) unsafe fn split_2d(
    parent: TeamHandle,
    width: c_int,
    orders: [Order; 2],
) -> Result<c_int> {
    // SAFETY: the crate's contract.
    unsafe {
        deliver(orders, parent.get()?.map(|parent| Ok(parent.split_2d(width as isize)?.map(Some))))
    }
}

pub(super) unsafe fn get_config(
    team: TeamHandle,
    mask: c_long,
    config: *mut TeamConfig,
) -> Result<c_int> {
    // SAFETY: the crate's contract.
    unsafe {
        let Some(team) = team.get()? else { return Ok(1) };
        if mask & NUM_CONTEXTS != 0 {
            write(config, TeamConfig { num_contexts: team.num_contexts })?;
        }
    }
    Ok(0)
}

pub(super) unsafe fn translate(from: TeamHandle, pe: c_int, to: TeamHandle) -> Result<c_int> {
    // SAFETY: the crate's contract.
    let teams = unsafe { from.get()?.zip(to.get()?) };
    Ok(teams.and_then(|(from, to)| from.translate(pe as usize, to)).map_or(-1, |pe| pe as c_int))
}

/// Programs use this to ask whether an address is reachable, so one that is not symmetric is no error.
pub(super) unsafe fn ptr(team: TeamHandle, address: *const u8, pe: c_int) -> Result<*mut u8> {
    // SAFETY: the crate's contract.
    let Some(members) = (unsafe { team.get()? }).map(Team::members) else {
        return Ok(std::ptr::null_mut());
    };
    let last = members.len() - 1;
    ensure!(
        pe as usize <= last,
        InvalidPe,
        "PE {pe} is out of range: the team has PEs 0 to {last}"
    );
    Ok(mapped_address(address, members.pe(pe as usize)).ok().flatten().unwrap_or_default())
}

/// No option changes anything: every context is safe to share and takes no lock on a node.
pub(super) unsafe fn create_ctx(team: TeamHandle, handle: *mut CtxHandle) -> Result<c_int> {
    // SAFETY: the crate's contract.
    unsafe {
        let ctx = CtxHandle::new(team)?;
        write(handle, ctx).map(|()| (ctx == CtxHandle::INVALID).into())
    }
}
