//! Advice to the kernel about a PE's own pages. All of it may be refused without harm.

use super::HUGE_PAGE;
use std::ops::Range;

/// Applies `advice` to the whole `unit`s inside `range`, and returns those.
///
/// # Safety
/// The range is mapped, and the advice destroys nothing that is still wanted.
unsafe fn advise(range: Range<usize>, unit: usize, advice: libc::c_int) -> Option<Range<usize>> {
    let whole = range.start.next_multiple_of(unit)..range.end / unit * unit;
    let start = std::ptr::with_exposed_provenance_mut(whole.start);
    // SAFETY: the caller's promise. It goes through libc, where registration caches see it.
    (!whole.is_empty() && unsafe { libc::madvise(start, whole.len(), advice) } == 0)
        .then_some(whole)
}

/// Says whether core dumps include `range`. Dumping a hole would commit it.
pub(super) fn dump(range: Range<usize>, included: bool) {
    // SAFETY: this advice changes no contents.
    unsafe {
        advise(range, HUGE_PAGE, if included { libc::MADV_DODUMP } else { libc::MADV_DONTDUMP })
    };
}

/// Asks that pages of `range` be huge when they are first touched.
pub(super) fn prefer_huge(range: Range<usize>) {
    // SAFETY: this advice changes no contents.
    unsafe { advise(range, HUGE_PAGE, libc::MADV_HUGEPAGE) };
}

/// Commits the huge pages inside `range` now. Most systems give shared memory huge pages only so.
///
/// # Safety
/// The range is mapped.
pub(super) unsafe fn commit_huge(range: Range<usize>) {
    const MADV_COLLAPSE: libc::c_int = 25;
    for start in (range.start.next_multiple_of(HUGE_PAGE)..range.end / HUGE_PAGE * HUGE_PAGE)
        .step_by(HUGE_PAGE)
    {
        // SAFETY: neither the read, which gives the kernel a page to start from, nor the advice
        // changes any contents.
        unsafe {
            farside_transports::shm::load(std::ptr::with_exposed_provenance::<u8>(start));
            if advise(start..start + HUGE_PAGE, HUGE_PAGE, MADV_COLLAPSE).is_none() {
                return;
            }
        }
    }
}

/// Gives the whole pages inside `range` back to the kernel, and returns them. They then read as 0.
///
/// # Safety
/// The range is mapped, and its contents are not wanted.
pub(super) unsafe fn discard(range: Range<usize>) -> Option<Range<usize>> {
    // SAFETY: the caller's promise.
    unsafe { advise(range, rustix::param::page_size(), libc::MADV_REMOVE) }
}

/// Places the pages of shared `ranges` on this PE's NUMA nodes, whichever PE touches them first.
/// A policy that the user set, with `numactl` for example, is left in charge.
pub(super) fn keep_near(ranges: impl Iterator<Item = Range<usize>>) {
    const MPOL_PREFERRED_MANY: libc::c_int = 5;
    let mut policy = libc::MPOL_DEFAULT;
    // SAFETY: the call writes only `policy`.
    unsafe {
        libc::syscall(libc::SYS_get_mempolicy, &raw mut policy, 0_usize, 0_usize, 0_usize, 0_usize)
    };
    if policy != libc::MPOL_DEFAULT {
        return;
    }
    let nodes = crate::host::numa_nodes();
    let one_node = nodes.iter().map(|bits| bits.count_ones()).sum::<u32>() == 1;
    let mode = if one_node { libc::MPOL_PREFERRED } else { MPOL_PREFERRED_MANY };
    for range in ranges {
        // SAFETY: the call reads only `nodes`, and moves no page.
        unsafe {
            libc::syscall(
                libc::SYS_mbind,
                range.start,
                range.len(),
                mode,
                nodes.as_ptr(),
                64 * nodes.len(),
                0_usize,
            )
        };
    }
}
