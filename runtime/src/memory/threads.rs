//! Who else could write a page while it is being moved, and how they are held off.
//!
//! The progress thread is parked. Other threads cannot be, so the kernel must stop them at the page.

use super::procfs;
use crate::Job;
use linux_raw_sys::{general as abi, ioctl};
use rustix::mm::UserfaultfdFlags;
use rustix::thread::futex;
use std::io;
use std::ops::Range;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::sync::Mutex;
use std::sync::atomic::{AtomicI32, AtomicU32, Ordering};
use std::time::{Duration, Instant};

/// The threads that UCX, libfabric or PMIx started. They never touch the program's data.
static LIBRARIES: Mutex<Vec<i32>> = Mutex::new(Vec::new());
static PROGRESS_THREAD: AtomicI32 = AtomicI32::new(0);
thread_local!(static IS_PROGRESS_THREAD: std::cell::Cell<bool> = const { std::cell::Cell::new(false) });

/// The ids of this process's threads.
pub(crate) fn tasks() -> io::Result<Vec<i32>> {
    let mut tasks = Vec::new();
    procfs::numbered(c"/proc/self/task", |_, _, task| tasks.push(task)).map(|()| tasks)
}

/// Runs `start`. If this is the only thread, all that appear meanwhile belong to libraries.
pub(crate) fn noting_libraries<T>(start: impl FnOnce() -> T) -> T {
    let before = tasks().unwrap_or_default();
    let started = start();
    if let ([own], Ok(mut after)) = (&before[..], tasks()) {
        after.retain(|task| task != own);
        *LIBRARIES.lock().unwrap() = after;
    }
    started
}

/// How many threads there are, besides the progress thread.
pub(super) struct Census {
    pub program: usize,
    pub libraries: usize,
}

impl Census {
    pub fn take() -> io::Result<Self> {
        let (mut tasks, libraries) = (tasks()?, LIBRARIES.lock().unwrap());
        tasks.retain(|&task| task != PROGRESS_THREAD.load(Ordering::Relaxed));
        let libraries = tasks.iter().filter(|task| libraries.contains(task)).count();
        Ok(Self { program: tasks.len() - libraries, libraries })
    }

    /// Whether only the caller and the progress thread can write some pages. With `neighbours`,
    /// these may also hold anyone's data.
    pub fn is_alone(&self, neighbours: bool) -> bool {
        self.program == 1 && !is_progress_thread() && (self.libraries == 0 || !neighbours)
    }
}

pub(super) fn is_progress_thread() -> bool {
    IS_PROGRESS_THREAD.get()
}

const RUNNING: u32 = 0;
const ASKED: u32 = 1;
const PARKED: u32 = 2;
static PARKING: AtomicU32 = AtomicU32::new(RUNNING);

/// Where the progress thread parks. It holds no lock here.
pub(crate) fn checkpoint() {
    if !IS_PROGRESS_THREAD.replace(true) {
        PROGRESS_THREAD.store(rustix::thread::gettid().as_raw_pid(), Ordering::Relaxed);
    }
    // [parked]
    while PARKING.compare_exchange(ASKED, PARKED, Ordering::Release, Ordering::Relaxed).is_ok() {
        _ = futex::wake(&PARKING, futex::Flags::PRIVATE, 1);
        // [resumed]
        while PARKING.load(Ordering::Acquire) == PARKED {
            _ = futex::wait(&PARKING, futex::Flags::PRIVATE, PARKED, None);
        }
    }
}

/// While it lives, the progress thread does nothing. There is one at a time.
pub(super) struct Parked(());

impl Parked {
    /// Gives up if the thread does not stop, as when it needs a lock of the caller's.
    pub fn new() -> Option<Self> {
        let parked = Self(());
        let Some(net) = Job::current().ok().and_then(Job::net) else { return Some(parked) };
        let (start, nap) = (Instant::now(), futex::Timespec { tv_sec: 0, tv_nsec: 1_000_000 });
        PARKING.store(ASKED, Ordering::Release); // [resumed]
        // [parked]
        while PARKING.load(Ordering::Acquire) != PARKED {
            if start.elapsed() > Duration::from_millis(500) {
                return None;
            }
            net.wake_thread();
            _ = futex::wait(&PARKING, futex::Flags::PRIVATE, ASKED, Some(&nap));
        }
        Some(parked)
    }
}

impl Drop for Parked {
    fn drop(&mut self) {
        PARKING.store(RUNNING, Ordering::Release); // [resumed]
        _ = futex::wake(&PARKING, futex::Flags::PRIVATE, 1);
    }
}

/// A userfaultfd that also stops writes by the kernel. The kind that any user may have would make
/// other threads' system calls fail instead. Dropping it lets the stopped threads try again.
pub(super) struct Freezer(OwnedFd);

impl Freezer {
    pub fn new() -> io::Result<Self> {
        // SAFETY: the descriptor does nothing until a range is registered.
        let created = unsafe { rustix::mm::userfaultfd(UserfaultfdFlags::CLOEXEC) };
        let freezer = Self(created.or_else(|_| Self::from_device())?);
        let features = abi::UFFD_FEATURE_WP_UNPOPULATED | abi::UFFD_FEATURE_WP_HUGETLBFS_SHMEM;
        let api =
            abi::uffdio_api { api: abi::UFFD_API.into(), features: features.into(), ioctls: 0 };
        freezer.request(ioctl::UFFDIO_API, api).map(|()| freezer)
    }

    /// An administrator may grant it through the device's permissions.
    fn from_device() -> io::Result<OwnedFd> {
        let device = procfs::open(c"/dev/userfaultfd")?;
        let new = libc::_IO(abi::USERFAULTFD_IOC, 0);
        // SAFETY: the request takes flags, and returns a new descriptor.
        match unsafe { libc::ioctl(device.as_raw_fd(), new, libc::O_CLOEXEC as libc::c_ulong) } {
            ..0 => Err(io::Error::last_os_error()),
            // SAFETY: as above.
            fd => Ok(unsafe { OwnedFd::from_raw_fd(fd) }),
        }
    }

    fn request<T>(&self, number: u32, mut argument: T) -> io::Result<()> {
        // SAFETY: each caller pairs the request with its structure.
        match unsafe { libc::ioctl(self.0.as_raw_fd(), number as _, &raw mut argument) } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    }

    /// From now on every write to `pages` waits. The caller must not write them, nor take a lock
    /// that a writer may hold, such as the allocator's.
    pub fn freeze(&self, pages: &Range<usize>) -> io::Result<()> {
        const PROTECT: u64 = 1;
        let range = abi::uffdio_range { start: pages.start as u64, len: pages.len() as u64 };
        let mode = abi::UFFDIO_REGISTER_MODE_WP.into();
        self.request(ioctl::UFFDIO_REGISTER, abi::uffdio_register { range, mode, ioctls: 0 })?;
        self.request(ioctl::UFFDIO_WRITEPROTECT, abi::uffdio_writeprotect { range, mode: PROTECT })
    }
}
