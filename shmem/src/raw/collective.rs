//! The standard's collectives on symmetric buffers. Lengths are in bytes.
//!
//! # Safety
//! Each function is a collective of its team: see [`Team::group`]. Nothing else writes its buffers
//! or reads `dest` meanwhile.
#![allow(clippy::missing_safety_doc, reason = "the module's documentation gives the one contract")]

use super::Team;
use farside_collectives::Prefix;
use farside_runtime::reduce::Combine;
use farside_runtime::{Result, Strided, check_symmetric, ensure};

#[inline]
fn check(dest: *mut u8, dest_len: usize, source: *const u8, source_len: usize) -> Result {
    check_symmetric(dest, dest_len, true)?;
    check_symmetric(source, source_len, false)
}

/// Copies the root's `source` to every `dest`, but to the root's own only if `to_root`.
pub unsafe fn broadcast(
    team: &Team,
    dest: *mut u8,
    source: *const u8,
    len: usize,
    root: usize,
    to_root: bool,
) -> Result {
    let is_root = team.my_pe() == root;
    let skipped = is_root && !to_root;
    check(dest, if skipped { 0 } else { len }, source, if is_root { len } else { 0 })?;
    // SAFETY: the buffers were checked.
    unsafe {
        team.group().broadcast(if skipped { source.cast_mut() } else { dest }, source, len, root)
    }
}

/// Joins sources of one length.
pub unsafe fn fcollect(team: &Team, dest: *mut u8, source: *const u8, len: usize) -> Result {
    check(dest, len.saturating_mul(team.members().len()), source, len)?;
    // SAFETY: the buffers were checked.
    unsafe { team.group().all_gather(dest, source, len) }
}

/// Joins sources of any lengths.
pub unsafe fn collect(team: &Team, dest: *mut u8, source: *const u8, len: usize) -> Result {
    check_symmetric(source, len, false)?;
    // SAFETY: the buffers are checked before they are used.
    unsafe {
        let mut ends = team.group().gather_values(len)?;
        (1..ends.len()).for_each(|rank| ends[rank] += ends[rank - 1]);
        check_symmetric(dest, ends[ends.len() - 1], true)?;
        team.group().all_gather_between(dest, source, |rank| {
            rank.checked_sub(1).map_or(0, |before| ends[before])
        })
    }
}

/// Sends one piece of `shape` to each member.
pub unsafe fn alltoall(team: &Team, dest: *mut u8, source: *const u8, shape: &Strided) -> Result {
    let whole = Strided { count: shape.count.saturating_mul(team.members().len()), ..*shape };
    let [dst, sst] = [shape.dest_stride, shape.source_stride];
    let elements = |stride| stride / shape.block as isize;
    ensure!(
        dst > 0 && sst > 0,
        InvalidArgument,
        "strides {} and {} must be at least 1",
        elements(dst),
        elements(sst)
    );
    check(dest, whole.reach(dst).1, source, whole.reach(sst).1)?;
    // SAFETY: the buffers were checked.
    unsafe { team.group().all_to_all(dest, source, shape) }
}

/// Combines `count` elements of all members, or with a `prefix` of those up to this one.
pub unsafe fn reduce(
    team: &Team,
    (dest, source): (*mut u8, *const u8),
    count: usize,
    operation: &dyn Combine,
    prefix: Option<Prefix>,
) -> Result {
    let len = count.saturating_mul(operation.width());
    check(dest, len, source, len)?;
    // SAFETY: the buffers were checked.
    unsafe {
        let Some(prefix) = prefix else {
            return team.group().all_reduce(dest, source, count, operation);
        };
        team.group().scan(dest, source, count, operation, prefix)?;
        // The standard scans only sums, and all zero bits are the empty sum of every type.
        if prefix == Prefix::Exclusive && team.my_pe() == 0 && len > 0 {
            dest.write_bytes(0, len);
        }
    }
    Ok(())
}
