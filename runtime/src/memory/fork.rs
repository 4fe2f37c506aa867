//! A forked child must not share adopted pages with its parent.
//!
//! Just before a fork, the parent copies them to private memory, and the child moves the copies
//! into place before anything else runs. That holds if our handlers are registered before all
//! others: the last to prepare, and the first in the child. If they are not, only pages that hold
//! nothing but window memory are ever adopted.
//!
//! Pages of the C heap may hold the allocator's state and that of streams, which libc resets in the
//! child before any handler. So the progress thread is parked from the copy until the fork, and the
//! parent then waits for the child's move.

use super::adopt::{Backing, Stretch};
use super::busy::Ledger;
use super::threads::Parked;
use super::{globals, procfs};
use rustix::mm::{MapFlags, MremapFlags, ProtFlags};
use rustix::pipe::PipeFlags;
use std::cell::Cell;
use std::io;
use std::mem::ManuallyDrop;
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::ptr::with_exposed_provenance_mut as pointer;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{MutexGuard, Once};

/// Set in a forked child, whose pages are all private.
static FORKED: AtomicBool = AtomicBool::new(false);

/// A fork under way. Making one does not use the allocator, which another handler may have locked.
struct Fork {
    copies: Option<&'static Snapshot>,
    /// The child closes it once its pages are private.
    pipe: Option<(OwnedFd, OwnedFd)>,
    parked: Option<Parked>,
    ledger: MutexGuard<'static, Ledger>,
}

thread_local!(static FORK: Cell<Option<ManuallyDrop<Fork>>> = const { Cell::new(None) });

/// Lies on a page of its own, which the copy of `home` follows.
struct Snapshot {
    home: Range<usize>,
    next: Option<&'static Snapshot>,
}

pub(super) fn is_child() -> bool {
    FORKED.load(Ordering::Relaxed)
}

pub(super) fn register_handlers() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        // SAFETY: the handlers live as long as the process.
        _ = unsafe { libc::pthread_atfork(Some(prepare), Some(parent), Some(child)) }
    });
}

fn fail(cause: io::Error) -> ! {
    crate::fatal("fork", format_args!("cannot copy the memory that peers share: {cause}"))
}

impl Fork {
    fn copy(copies: &mut Option<&'static Snapshot>, backing: &Backing, stretch: &Stretch) {
        let (access, page) = (ProtFlags::READ | ProtFlags::WRITE, rustix::param::page_size());
        let (home, flags) = (stretch.pages.clone(), MapFlags::PRIVATE | MapFlags::NORESERVE);
        // SAFETY: the kernel picks free addresses, with room for the header and the copy.
        unsafe {
            let made = rustix::mm::mmap_anonymous(pointer(0), page + home.len(), access, flags);
            let header = made.unwrap_or_else(|cause| fail(cause.into())).cast::<Snapshot>();
            backing.copy_out(stretch, home.start, header.expose_provenance() + page);
            header.write(Snapshot { home, next: *copies });
            *copies = Some(&*header);
        }
    }

    /// Hands each copy and its home to `keep`, and unmaps what is left.
    fn dispose(&mut self, keep: impl Fn(*mut libc::c_void, Range<usize>) -> bool) {
        let page = rustix::param::page_size();
        while let Some(snapshot) = self.copies {
            let (header, home) = (std::ptr::from_ref(snapshot).addr(), snapshot.home.clone());
            self.copies = snapshot.next;
            let left = if keep(pointer(header + page), home.clone()) { 0 } else { home.len() };
            // SAFETY: the mapping is ours, and is not used again.
            _ = unsafe { rustix::mm::munmap(pointer(header), page + left) };
        }
    }
}

extern "C" fn prepare() {
    if is_child() {
        return;
    }
    let mut fork = Fork { copies: None, pipe: None, parked: None, ledger: Ledger::lock() };
    if let Some(home) = fork.ledger.home() {
        fork.parked = Parked::new();
        let pipe = rustix::pipe::pipe_with(PipeFlags::CLOEXEC);
        fork.pipe = Some(pipe.unwrap_or_else(|cause| fail(cause.into())));
        let listed = procfs::mappings(|mapping| {
            if let Some(stretch) = home.adopted(&mapping).filter(|_| mapping.access[0] == b'r') {
                Fork::copy(&mut fork.copies, &home.backing, &stretch);
            }
        });
        listed.unwrap_or_else(|cause| fail(cause));
    }
    if let Some((backing, stretches)) = globals::adopted() {
        stretches.for_each(|stretch| Fork::copy(&mut fork.copies, backing, &stretch));
    }
    FORK.set(Some(ManuallyDrop::new(fork)));
}

extern "C" fn parent() {
    let Some(mut fork) = FORK.take().map(ManuallyDrop::into_inner) else { return };
    // SAFETY: `fork` may have failed, and its caller then reads this.
    let errno = unsafe { *libc::__errno_location() };
    fork.dispose(|_, _| false);
    if let Some((moved, own_end)) = fork.pipe.take() {
        drop(own_end);
        _ = rustix::io::retry_on_intr(|| rustix::io::read(&moved, &mut [0]));
    }
    drop(fork);
    // SAFETY: as above.
    unsafe { *libc::__errno_location() = errno };
}

extern "C" fn child() {
    let Some(mut fork) = FORK.take().map(ManuallyDrop::into_inner) else { return };
    fork.dispose(|copy, home| {
        let (len, flags) = (home.len(), MremapFlags::MAYMOVE);
        // SAFETY: the copy holds what its home held at the fork, and this is the only thread.
        let moved = unsafe { rustix::mm::mremap_fixed(copy, len, len, flags, pointer(home.start)) };
        // To go on would write into the parent's memory.
        moved.is_ok() || std::process::abort()
    });
    FORKED.store(true, Ordering::Relaxed);
}
