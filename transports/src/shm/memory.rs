//! Memory without a name, and the address space that it is mapped into.

use rustix::fs::{MemfdFlags, SeekFrom};
use rustix::io::Errno;
use rustix::mm::{MapFlags, ProtFlags};
use rustix::process::{Resource, getrlimit};
use std::ffi::CStr;
use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

/// A memfd. Its pages exist once they are touched, and go with the last process that holds it.
#[derive(Debug)]
pub struct MemoryFile(OwnedFd);

impl MemoryFile {
    /// The longest file that this process may create.
    pub fn max_len() -> usize {
        getrlimit(Resource::Fsize).current.map_or(usize::MAX, |limit| limit as usize)
    }

    /// Creates `len` bytes of zeros. Allocates nothing from the process's heap.
    pub fn create(label: &CStr, len: usize) -> io::Result<Self> {
        if len > Self::max_len() {
            // Trying would raise SIGXFSZ.
            return Err(Errno::FBIG.into());
        }
        // A program that starts with a standard stream closed must not print into this file.
        let file = rustix::fs::memfd_create(label, MemfdFlags::CLOEXEC)?;
        let file = rustix::io::fcntl_dupfd_cloexec(file, 3)?;
        rustix::fs::ftruncate(&file, len as u64)?;
        Ok(Self(file))
    }

    /// The next stretch at or after `from` that is not a hole.
    pub fn next_data(&self, from: usize) -> io::Result<Option<Range<usize>>> {
        let start = match rustix::fs::seek(&self.0, SeekFrom::Data(from as u64)) {
            Err(Errno::NXIO) => return Ok(None),
            start => start?,
        };
        Ok(Some(start as usize..rustix::fs::seek(&self.0, SeekFrom::Hole(start))? as usize))
    }

    /// Maps `part` of the file at `at`, shared, in place of whatever is there.
    ///
    /// # Safety
    /// The caller owns those addresses, and nothing relies on what they held.
    pub unsafe fn map_at(&self, at: *mut u8, part: Range<usize>) -> io::Result<()> {
        let access = ProtFlags::READ | ProtFlags::WRITE;
        let flags = MapFlags::SHARED | MapFlags::FIXED | MapFlags::NORESERVE;
        // SAFETY: the caller gives up the old mapping.
        unsafe { rustix::mm::mmap(at.cast(), part.len(), access, flags, self, part.start as u64)? };
        Ok(())
    }
}

impl AsFd for MemoryFile {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl From<OwnedFd> for MemoryFile {
    fn from(file: OwnedFd) -> Self {
        Self(file)
    }
}

/// A range of addresses with no memory behind it. Dropping it unmaps all that was put there.
#[derive(Debug)]
pub struct Reservation {
    start: usize,
    len: usize,
}

impl Reservation {
    /// Reserves `len` bytes.
    pub fn new(len: usize) -> io::Result<Self> {
        let (anywhere, flags) = (std::ptr::null_mut(), MapFlags::PRIVATE | MapFlags::NORESERVE);
        // SAFETY: the kernel picks addresses that are free.
        let start =
            unsafe { rustix::mm::mmap_anonymous(anywhere, len, ProtFlags::empty(), flags)? };
        Ok(Self { start: start.expose_provenance(), len })
    }

    /// The first address.
    pub fn start(&self) -> *mut u8 {
        std::ptr::with_exposed_provenance_mut(self.start)
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        // SAFETY: the range is ours. It goes through libc, where registration caches see it.
        unsafe { libc::munmap(self.start().cast(), self.len) };
    }
}
