//! Moves private pages onto a memory file without changing their addresses, so that peers can map
//! them, and copies them out again. The executable's `globals` and `busy` windows both go this way.
//!
//! The allocator and this library may keep their state in the very pages that move, so nothing here
//! allocates or writes a static.

use super::procfs;
use farside_transports::shm::{self, MemoryFile};
use rustix::mm::{MapFlags, ProtFlags};
use std::io;
use std::ops::Range;
use std::ptr::with_exposed_provenance_mut as pointer;

/// A file that adopted pages live in.
pub(super) struct Backing {
    pub file: MemoryFile,
    pub inode: u64,
}

/// Whole pages, and the offset in a file that belongs to the first.
#[derive(Clone)]
pub(super) struct Stretch {
    pub pages: Range<usize>,
    pub offset: usize,
}

impl Backing {
    pub fn new(file: MemoryFile) -> io::Result<Self> {
        Ok(Self { inode: rustix::fs::fstat(&file)?.st_ino, file })
    }

    /// Programs close descriptors that they do not know.
    pub fn is_open(&self) -> bool {
        rustix::fs::fstat(&self.file).is_ok_and(|file| file.st_ino == self.inode)
    }

    /// Writes the pages of `stretch` that are not all zeros to the file. Of those in `zero_filled`,
    /// it does not read, and so does not fault in, any that the kernel says were never touched.
    ///
    /// # Safety
    /// The pages are readable, and nothing writes them meanwhile.
    pub unsafe fn save(&self, stretch: &Stretch, zero_filled: &Range<usize>) -> io::Result<()> {
        const PRESENT_OR_SWAPPED: u64 = 0b11 << 62;
        let (page, range) = (rustix::param::page_size(), &stretch.pages);
        let (pagemap, mut entries) = (procfs::open(c"/proc/self/pagemap"), [0_u64; 512]);
        let write = |pages: Range<usize>| {
            // SAFETY: the caller's promise.
            let bytes = unsafe { std::slice::from_raw_parts(pointer(pages.start), pages.len()) };
            let offset = stretch.offset + (pages.start - range.start);
            match bytes.len() {
                0 => Ok(()),
                len if rustix::io::pwrite(&self.file, bytes, offset as u64)? == len => Ok(()),
                _ => Err(io::Error::from(io::ErrorKind::OutOfMemory)),
            }
        };
        for first in range.clone().step_by(entries.len() * page) {
            let entries = &mut entries[..((range.end - first) / page).min(512)];
            // An entry that cannot be read counts as touched.
            entries.fill(PRESENT_OR_SWAPPED);
            if let Ok(pagemap) = &pagemap {
                let bytes = bytemuck::cast_slice_mut::<_, u8>(entries);
                _ = rustix::io::pread(pagemap, bytes, (first / page * 8) as u64);
            }
            let mut unsaved = first;
            for (address, entry) in (first..).step_by(page).zip(&*entries) {
                let untouched = entry & PRESENT_OR_SWAPPED == 0 && zero_filled.contains(&address);
                // SAFETY: the caller's promise.
                let words = || unsafe { std::slice::from_raw_parts(pointer(address), page / 8) };
                if untouched || words().iter().all(|word: &u64| *word == 0) {
                    write(unsaved..address)?;
                    unsaved = address + page;
                }
            }
            write(unsaved..first + entries.len() * page)?;
        }
        Ok(())
    }

    /// Maps the file over `stretch`, shared or private.
    ///
    /// # Safety
    /// The file holds what the pages hold, until the call has returned.
    pub unsafe fn map(&self, stretch: &Stretch, sharing: MapFlags) {
        // SAFETY: the caller's promise.
        unsafe { replace(&stretch.pages, sharing, Some((&self.file, stretch.offset))) }
    }

    /// Copies `stretch`, which is mapped at `source`, to the zeros at `dest`. Holes are skipped,
    /// because reading one commits it.
    ///
    /// # Safety
    /// Both addresses are valid for its length.
    pub unsafe fn copy_out(&self, stretch: &Stretch, source: usize, dest: usize) {
        let (open, end) = (self.is_open(), stretch.offset + stretch.pages.len());
        let mut next = stretch.offset;
        while next < end {
            let found = open.then(|| self.file.next_data(next).ok()).flatten();
            let Some(data) = found.unwrap_or(Some(next..end)).filter(|data| data.start < end)
            else {
                return;
            };
            let at = data.start - stretch.offset;
            next = end.min(data.end);
            // SAFETY: the data lies inside both.
            unsafe { shm::copy(pointer(dest + at), pointer(source + at), next - data.start) };
        }
    }
}

/// Puts a stretch of a file, or else zeros, in the place of `pages`. After a failure the old pages
/// may be gone, so that ends the job.
///
/// It does not go through libc, where a network library's hook could write the very pages. Such a
/// hook has nothing to learn, because pinned pages never move.
///
/// # Safety
/// Nothing relies on contents that the new mapping lacks.
pub(super) unsafe fn replace(
    pages: &Range<usize>,
    flags: MapFlags,
    from: Option<(&MemoryFile, usize)>,
) {
    let (access, flags) = (ProtFlags::READ | ProtFlags::WRITE, flags | MapFlags::FIXED);
    let (at, len) = (pointer(pages.start), pages.len());
    // SAFETY: the caller's promise.
    let mapped = unsafe {
        match from {
            Some((file, offset)) => rustix::mm::mmap(at, len, access, flags, file, offset as u64),
            None => rustix::mm::mmap_anonymous(at, len, access, flags),
        }
    };
    if let Err(cause) = mapped {
        crate::fatal("memory", format_args!("cannot move the pages at {pages:x?}: {cause}"));
    }
}
