//! The reasons not to move a program's pages.

use super::procfs::{self, Mapping};
use rustix::fs::{AtFlags, FileType, OFlags};
use std::ops::{ControlFlow, Range};
use std::os::fd::BorrowedFd;
use std::sync::OnceLock;

/// Why memory is left where it is.
pub type Refusal = &'static str;

pub(super) const UNREADABLE: Refusal = "/proc/self cannot be read";

/// Refuses if a device or the kernel may hold on to pages, and would go on using the old ones.
/// It does not allocate.
pub(super) fn check_nothing_pinned() -> Result<(), Refusal> {
    let mut verdict = Ok(());
    let read = procfs::lines(c"/proc/self/status", |line| {
        let mut fields = procfs::fields(line);
        if matches!(fields.next(), Some(b"VmPin:")) && fields.next() != Some(b"0") {
            verdict = Err("the process has pinned pages");
        }
        ControlFlow::Continue(())
    });
    let listed = procfs::numbered(c"/proc/self/fd", |folder, name, fd| {
        // A descriptor that another thread has just closed gives errors, and pins nothing.
        let Ok(file) = rustix::fs::statat(folder, name, AtFlags::empty()) else { return };
        // SAFETY: the flags are only read, whatever the number stands for by now.
        let flags = rustix::fs::fcntl_getfl(unsafe { BorrowedFd::borrow_raw(fd) });
        let (kind, mut link) = (FileType::from_raw_mode(file.st_mode), [0; 32]);
        _ = rustix::fs::readlinkat_raw(folder, name, &mut link);
        // Terminals and the likes of /dev/null are the devices known to be harmless.
        let harmless = matches!(rustix::fs::major(file.st_rdev), 1 | 4 | 5 | 136..=143);
        if kind == FileType::CharacterDevice && !harmless {
            verdict = Err("a device is open, which may pin pages");
        } else if link.starts_with(b"anon_inode:[io_uring]")
            || kind != FileType::Fifo && flags.is_ok_and(|flags| flags.contains(OFlags::DIRECT))
        {
            verdict = Err("direct or asynchronous input may be under way");
        }
    });
    read.and(listed).map_err(|_| UNREADABLE).and(verdict)
}

/// Around the first thread's control block and `errno`, which the kernel and a forked child write
/// before any handler runs. It is set only if our fork handlers come before all others.
static FIRST_THREAD: OnceLock<Range<usize>> = OnceLock::new();

/// Notes that the caller is the first thread, and that no fork handler precedes ours.
pub(super) fn note_early_start() {
    // SAFETY: both calls only return addresses.
    let (a, b) = unsafe { (libc::pthread_self() as usize, libc::__errno_location().addr()) };
    FIRST_THREAD.get_or_init(|| a.min(b) - 4096..a.max(b) + 4096);
}

/// Whether whatever else lies on these `pages` survives a fork once they are shared.
pub(super) fn neighbours_can_move(pages: &Range<usize>) -> bool {
    FIRST_THREAD.get().is_some_and(|thread| !overlap(thread, pages))
}

pub(super) fn overlap(a: &Range<usize>, b: &Range<usize>) -> bool {
    a.start < b.end && b.start < a.end
}

/// What some pages are.
#[derive(Clone, Copy)]
pub(super) enum Kind {
    /// Private, and zeros where they were never touched.
    Anonymous,
    /// Private again, after they were adopted and given back.
    Returned,
    /// Adopted, from this offset of the file on.
    Adopted(usize),
}

/// Cuts `pages` into stretches of one kind, or says why they must stay. `is_ours` knows the file.
pub(super) fn survey(
    pages: &Range<usize>,
    is_ours: impl Fn(&Mapping) -> bool,
) -> Result<Vec<(Range<usize>, Kind)>, Refusal> {
    /// Each mapping of a process counts against a limit, of 65,530 by default.
    const MOST_MAPPINGS: usize = 16 << 10;
    /// A longer inaccessible stretch is a reservation, and not a stack's guard.
    const LONGEST_GUARD: usize = 1 << 20;
    let (mut parts, mut next, mut seen) = (Vec::new(), pages.start, 0);
    let (mut guard_end, mut inside, mut refusal) = (0, false, None);
    let own_stack = (&raw const seen).addr();
    let mut look = |line: &[u8]| {
        if let Some(flags) = line.strip_prefix(b"VmFlags:").filter(|_| inside) {
            // Readable, writable, accounted for, and advice on paging.
            let plain = |flag: &[u8]| {
                matches!(flag, b"rd" | b"wr" | b"sh" | b"mr" | b"mw" | b"me" | b"ms")
                    || matches!(flag, b"ac" | b"nr" | b"sd" | b"hg" | b"nh" | b"sr" | b"rr")
            };
            if !procfs::fields(flags).all(plain) {
                return Err("it is locked, guarded or has other special properties");
            }
            return Ok(next == pages.end);
        }
        if let Some(key) = line.strip_prefix(b"ProtectionKey:").filter(|_| inside) {
            return (key.trim_ascii() == b"0").then_some(false).ok_or("it has a protection key");
        }
        let Some(mapping) = Mapping::parse(line) else { return Ok(false) };
        let Range { start, end } = mapping.addresses;
        let guarded = guard_end == start;
        if mapping.access == b"---p" && end - start <= LONGEST_GUARD {
            guard_end = end;
        }
        (seen, inside) = (seen + 1, end > next);
        if !inside {
            return (seen < MOST_MAPPINGS).then_some(false).ok_or("there are too many mappings");
        }
        let kind = match (mapping.access, mapping.name) {
            _ if start > next => return Err("it is not all mapped"),
            (b"rw-s", _) if is_ours(&mapping) => Kind::Adopted(mapping.offset + (next - start)),
            (b"rw-p", _) if is_ours(&mapping) => Kind::Returned,
            (_, b"[stack]") => return Err("it is on a stack"),
            _ if guarded || mapping.addresses.contains(&own_stack) => {
                return Err("it is on a stack");
            }
            (b"rw-p", _) if mapping.inode == 0 => Kind::Anonymous,
            _ => return Err("it is shared, file-backed or protected"),
        };
        parts.push((next..end.min(pages.end), kind));
        next = end.min(pages.end);
        Ok(false)
    };
    let mut done = false;
    let read = procfs::lines(c"/proc/self/smaps", |line| {
        match look(line) {
            Ok(false) => return ControlFlow::Continue(()),
            Ok(true) => done = true,
            Err(cause) => refusal = Some(cause),
        }
        ControlFlow::Break(())
    });
    if done { Ok(parts) } else { Err(refusal.filter(|_| read.is_ok()).unwrap_or(UNREADABLE)) }
}
