//! Memory through which other processes see what this one is doing.

use crate::memory::{Control, HUGE_PAGE};
use crate::{Job, Result, error};
use farside_transports::shm::{MemoryFile, Reservation};
use std::ffi::CStr;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64, Ordering::Relaxed};

/// Zeros without a name in any file system, which take memory only once they are used.
pub(super) struct Pages {
    _file: MemoryFile,
    place: Reservation,
}

impl Pages {
    pub(super) fn new(label: &CStr, len: usize) -> Result<Self> {
        let map = || {
            let (file, place) = (MemoryFile::create(label, len)?, Reservation::new(len)?);
            // SAFETY: the addresses were reserved just now.
            unsafe { file.map_at(place.start(), 0..len)? };
            // SAFETY: this changes no contents. A core dump would fill all the holes.
            unsafe { libc::madvise(place.start().cast(), len, libc::MADV_DONTDUMP) };
            std::io::Result::Ok(Self { _file: file, place })
        };
        map().map_err(|cause| error!(System, "cannot map {len} bytes for {label:?}: {cause}"))
    }

    pub(super) fn start(&self) -> *mut u8 {
        self.place.start()
    }
}

/// Text that ends at its first zero. A reader that races with the writer may see a mix.
#[repr(transparent)]
pub(super) struct Text([AtomicU8; 4000]);

impl Text {
    /// What does not fit is left out.
    pub(super) fn write(&self, text: &str) {
        let bytes = text.bytes().take(self.0.len() - 1).chain([0]);
        self.0.iter().zip(bytes).for_each(|(cell, byte)| cell.store(byte, Relaxed));
    }

    pub(super) fn read(&self) -> String {
        let bytes = self.0.iter().map(|cell| cell.load(Relaxed)).take_while(|&byte| byte != 0);
        String::from_utf8_lossy(&bytes.collect::<Vec<_>>()).into_owned()
    }
}

/// What a PE shows to its node. It lies between the control block and the mailbox, and is touched
/// only by checks and by a trace that fails.
#[repr(C)]
pub(super) struct Board {
    /// See `deadlock`.
    pub(super) stuck: AtomicU64,
    /// On the board of the node's first PE: whether any PE has said so.
    pub(super) deadlock_reported: AtomicBool,
    trace_failed: AtomicBool,
    pub(super) waits: Text,
}

impl Board {
    /// From the start of the control block, and just below the mailbox at 1 MiB.
    const OFFSET: usize = 960 << 10;

    /// The board of `pe`, which is on this node.
    pub(super) fn of(job: &Job, pe: usize) -> &Self {
        const { assert!(size_of::<Control>() <= Self::OFFSET) };
        const { assert!(Self::OFFSET + size_of::<Self>() <= HUGE_PAGE / 2) };
        let board = job.segments().address(pe, job.layout().control + Self::OFFSET);
        // SAFETY: it is mapped while the job lives, and is all atomics, for which zero is valid.
        unsafe { &*board.expect("a neighbour is mapped").cast() }
    }
}

/// Whether no PE of this node has called this before.
pub(super) fn first_trace_failure() -> bool {
    !Job::current()
        .is_ok_and(|job| Board::of(job, job.neighbours()[0]).trace_failed.swap(true, Relaxed))
}
