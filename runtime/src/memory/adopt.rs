//! Moves private pages onto a memory file without changing their addresses, so that peers can map
//! them.
//!
//! A forked child must not share them. Just before a fork, the parent copies them to private
//! memory, and the child moves that copy into place before anything else runs. That holds because
//! our handlers are registered before all others: the last to prepare, and the first in the child.

use super::image;
use farside_transports::shm::{self, MemoryFile};
use rustix::fs::{Mode, OFlags};
use rustix::mm::{MapFlags, MremapFlags, ProtFlags};
use std::cell::RefCell;
use std::io;
use std::ops::Range;
use std::ptr::with_exposed_provenance_mut as pointer;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

/// Page ranges that live in one file, each at its distance from the first one's start.
pub(super) struct Adopted {
    file: MemoryFile,
    inode: u64,
    ranges: &'static [Range<usize>],
}

static ADOPTED: OnceLock<Adopted> = OnceLock::new();
/// Set in a forked child, whose pages are private again.
static FORKED: AtomicBool = AtomicBool::new(false);

thread_local! {
    /// The copies for the fork that this thread is making, one for each range.
    static SNAPSHOTS: RefCell<Vec<usize>> = const { RefCell::new(Vec::new()) };
}

/// The file that holds the adopted pages, if they are still shared.
pub(super) fn file() -> Option<&'static MemoryFile> {
    adopted().map(|adopted| &adopted.file)
}

fn adopted() -> Option<&'static Adopted> {
    ADOPTED.get().filter(|_| !FORKED.load(Ordering::Relaxed))
}

/// Adopts `ranges`, which are whole pages in rising order. On an error nothing has changed.
///
/// # Safety
/// They are private, writable memory of the executable. This is the only thread, and the first call.
pub(super) unsafe fn adopt(ranges: &'static [Range<usize>]) -> io::Result<()> {
    let base = ranges[0].start;
    let file = MemoryFile::create(c"farside-globals", ranges[ranges.len() - 1].end - base)?;
    let inode = rustix::fs::fstat(&file)?.st_ino;
    // The allocator and this library may keep their state in these very pages, so from here to the
    // last `map_at` nothing allocates, writes a static or runs a signal handler.
    let signals = BlockedSignals::new();
    for range in ranges {
        save(range.clone(), |address, page| {
            let written = rustix::io::pwrite(&file, page, (address - base) as u64)?;
            if written == page.len() { Ok(()) } else { Err(io::ErrorKind::OutOfMemory.into()) }
        })?;
    }
    for range in ranges {
        let part = range.start - base..range.end - base;
        // SAFETY: the file holds what the pages held.
        if let Err(cause) = unsafe { file.map_at(pointer(range.start), part) } {
            crate::fatal("start-up", format_args!("cannot map the global variables: {cause}"));
        }
    }
    drop(signals);
    ADOPTED.get_or_init(|| Adopted { file, inode, ranges });
    // SAFETY: the handlers live as long as the process.
    unsafe { libc::pthread_atfork(Some(before_fork), Some(in_parent), Some(in_child)) };
    Ok(())
}

/// Calls `keep` on each page of `range` that is not all zeros. It does not read, and so does not
/// fault in, the pages of a large `.bss` that the kernel says were never touched.
fn save(
    range: Range<usize>,
    mut keep: impl FnMut(usize, &[u8]) -> io::Result<()>,
) -> io::Result<()> {
    const PRESENT_OR_SWAPPED: u64 = 0b11 << 62;
    let page = rustix::param::page_size();
    let zero_filled =
        image::zero_filled().find(|zeros| zeros.start < range.end && range.start < zeros.end);
    let zero_filled = zero_filled.unwrap_or_default();
    let pagemap =
        rustix::fs::open(c"/proc/self/pagemap", OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty());
    let mut entries = [0_u64; 2048];
    for first in range.clone().step_by(entries.len() * page) {
        let entries = &mut entries[..((range.end - first) / page).min(2048)];
        // An entry that cannot be read counts as touched.
        entries.fill(PRESENT_OR_SWAPPED);
        if let Ok(pagemap) = &pagemap {
            let _ = rustix::io::pread(
                pagemap,
                bytemuck::cast_slice_mut::<_, u8>(entries),
                (first / page * 8) as u64,
            );
        }
        for (address, entry) in (first..).step_by(page).zip(entries) {
            if *entry & PRESENT_OR_SWAPPED == 0 && zero_filled.contains(&address) {
                continue;
            }
            // SAFETY: the page is mapped, and nothing writes it meanwhile.
            let words = unsafe { std::slice::from_raw_parts(pointer::<u64>(address), page / 8) };
            if words.iter().any(|&word| word != 0) {
                keep(address, bytemuck::cast_slice(words))?;
            }
        }
    }
    Ok(())
}

impl Adopted {
    /// Copies `range` to new private memory. Holes are skipped, because reading one commits it.
    fn snapshot(&self, range: &Range<usize>) -> io::Result<usize> {
        let (access, flags) =
            (ProtFlags::READ | ProtFlags::WRITE, MapFlags::PRIVATE | MapFlags::NORESERVE);
        // SAFETY: the kernel picks addresses that are free.
        let copy = unsafe {
            rustix::mm::mmap_anonymous(std::ptr::null_mut(), range.len(), access, flags)?
        };
        // Programs close descriptors that they do not know, and then nothing tells of the holes.
        let still_open = rustix::fs::fstat(&self.file).is_ok_and(|file| file.st_ino == self.inode);
        let base = self.ranges[0].start;
        let mut next = range.start;
        while next < range.end {
            let data = if still_open {
                self.file.next_data(next - base)?
            } else {
                Some(next - base..range.end - base)
            };
            let Some(data) = data.filter(|data| base + data.start < range.end) else { break };
            let start = base + data.start;
            next = range.end.min(base + data.end);
            // SAFETY: the stretch lies inside both the range and its copy.
            unsafe {
                shm::copy(copy.cast::<u8>().add(start - range.start), pointer(start), next - start)
            };
        }
        Ok(copy.expose_provenance())
    }
}

extern "C" fn before_fork() {
    let Some(adopted) = adopted() else { return };
    // Allocates before it copies, in case the allocator's state is among the copied pages.
    SNAPSHOTS.with_borrow_mut(|snapshots| {
        snapshots.reserve(adopted.ranges.len());
        snapshots.extend(adopted.ranges.iter().map(|range| {
            adopted.snapshot(range).unwrap_or_else(|cause| {
                crate::fatal("fork", format_args!("cannot copy the global variables: {cause}"))
            })
        }));
    });
}

/// Hands each range and its copy to `dispose`.
fn after_fork(dispose: impl Fn(&Range<usize>, *mut libc::c_void)) {
    let Some(adopted) = adopted() else { return };
    SNAPSHOTS.with_borrow_mut(|snapshots| {
        adopted
            .ranges
            .iter()
            .zip(snapshots.drain(..))
            .for_each(|(range, copy)| dispose(range, pointer(copy)));
    });
}

extern "C" fn in_parent() {
    // SAFETY: the copy is ours and is not used again.
    after_fork(|range, copy| _ = unsafe { rustix::mm::munmap(copy, range.len()) });
}

extern "C" fn in_child() {
    after_fork(|range, copy| {
        let (len, home) = (range.len(), pointer(range.start));
        // SAFETY: the copy holds what the range held at the fork, and this is the only thread.
        if unsafe { rustix::mm::mremap_fixed(copy, len, len, MremapFlags::MAYMOVE, home) }.is_err()
        {
            // To go on would write into the parent's variables.
            std::process::abort();
        }
    });
    FORKED.store(true, Ordering::Relaxed);
}

/// Blocks all signals of this thread while it lives.
struct BlockedSignals(libc::sigset_t);

impl BlockedSignals {
    fn new() -> Self {
        // SAFETY: a zeroed set is valid, and the calls write only the two sets.
        unsafe {
            let (mut all, mut before) = (std::mem::zeroed(), std::mem::zeroed());
            libc::sigfillset(&mut all);
            libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut before);
            Self(before)
        }
    }
}

impl Drop for BlockedSignals {
    fn drop(&mut self) {
        // SAFETY: the set came from the kernel.
        unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &self.0, std::ptr::null_mut()) };
    }
}
