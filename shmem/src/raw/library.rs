//! What exists between init and finalize.

use super::active_set::ActiveSets;
use super::handles::Handles;
use super::{Ctx, Heap, STANDARD, Team, VENDOR};
use farside_collectives::{Members, derive_id};
use farside_runtime::{Job, Result, error, settings};
use std::cell::UnsafeCell;
use std::io::Write;
use std::sync::Mutex;
use std::sync::atomic::{AtomicPtr, AtomicU8, Ordering};

/// How a program uses threads. Every level is supported, at no cost to the others.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ThreadLevel {
    /// It has one thread.
    Single,
    /// Only its main thread makes calls.
    Funneled,
    /// Its threads make calls one at a time.
    Serialized,
    /// Its threads make calls at will.
    Multiple,
}

impl ThreadLevel {
    /// In the order of their C values.
    pub const ALL: [Self; 4] = [Self::Single, Self::Funneled, Self::Serialized, Self::Multiple];
}

/// The initialized library.
pub struct Library {
    job: &'static Job,
    world: Team,
    shared: Team,
    heap: UnsafeCell<Heap>,
    /// The highest level that any PE has asked for.
    level: AtomicU8,
    pub(super) handles: Handles,
    pub(super) active_sets: ActiveSets,
}

// SAFETY: only collectives of the world team use the heap, and they come from one thread at a time.
unsafe impl Sync for Library {}

/// Calls of init that no finalize has matched.
static DEPTH: Mutex<usize> = Mutex::new(0);
static CURRENT: AtomicPtr<Library> = AtomicPtr::new(std::ptr::null_mut());

impl Library {
    /// Initializes the library, or counts one more use of it.
    ///
    /// # Safety
    /// This is a collective of the world team: see [`Team::group`].
    pub unsafe fn init(level: ThreadLevel) -> Result<&'static Self> {
        let mut depth = DEPTH.lock().unwrap();
        if *depth == 0 {
            CURRENT.store(Box::into_raw(Box::new(Self::start()?)), Ordering::Release); // [library]
        }
        *depth += 1;
        let library = Self::current()?;
        // SAFETY: the caller's promise.
        let levels = unsafe { library.world.group() }.gather_values(level as u8)?;
        library.level.fetch_max(levels.into_iter().max().unwrap_or(0), Ordering::Relaxed);
        Ok(library)
    }

    fn start() -> Result<Self> {
        let job = Job::join()?;
        if let Some(pe) = job.plan().odd_executable() {
            return Err(error!(Mismatch, "PE {pe} runs a different executable than PE 0"));
        }
        let settings = job.settings();
        if job.rank() == 0 && (settings.version || settings.info) {
            let details = if settings.info { settings::describe() } else { String::new() };
            // A closed standard output is no reason to stop.
            let _ = write!(
                std::io::stdout(),
                "{VENDOR} (OpenSHMEM {}.{})\n{details}",
                STANDARD.0,
                STANDARD.1
            );
        }
        Ok(Self {
            job,
            world: Team::open(job, derive_id("shmem world"), Members::all(job.size()))?,
            shared: Team::open(job, derive_id("shmem shared"), Members::listed(job.neighbours()))?,
            heap: UnsafeCell::new(Heap::new(job)),
            level: AtomicU8::new(0),
            handles: Handles::default(),
            active_sets: ActiveSets::default(),
        })
    }

    /// A barrier that undoes one [`init`](Self::init). The last one releases everything.
    ///
    /// # Safety
    /// As for `init`. After the last one, nothing that came from the library is used again.
    pub unsafe fn finalize() -> Result {
        if Job::is_ending() {
            // Programs call it from their exit handlers.
            return Ok(());
        }
        let mut depth = DEPTH.lock().unwrap();
        let library = Self::current()?;
        *depth -= 1;
        if *depth == 0 {
            library.handles.quiet_all()?;
        }
        // SAFETY: the caller's promise.
        unsafe { library.barrier_all()? };
        if *depth > 0 {
            return Ok(());
        }
        // SAFETY: `init` made this box, and the caller promises that it is no longer used.
        let library =
            unsafe { Box::from_raw(CURRENT.swap(std::ptr::null_mut(), Ordering::Relaxed)) };
        // After the barrier, only the world team can still be in use.
        let Self { world, heap, shared, handles, active_sets, .. } = *library;
        drop((shared, handles, active_sets));
        world.destroy()?;
        // SAFETY: all that came from the job has been dropped.
        unsafe {
            heap.into_inner().release();
            Job::leave()
        }
    }

    /// Runs the C program's exit handlers, and ends the whole job with `status`. The library is
    /// closed first, so that no collective in a handler releases PEs that wait in another.
    pub fn exit(status: i32) -> ! {
        /// Where leak checkers find the library.
        #[used]
        static CLOSED: AtomicPtr<Library> = AtomicPtr::new(std::ptr::null_mut());
        Job::exit(status, || {
            CLOSED.store(CURRENT.swap(std::ptr::null_mut(), Ordering::Relaxed), Ordering::Relaxed);
        })
    }

    /// The library, if it is initialized.
    #[inline]
    pub fn current() -> Result<&'static Self> {
        // SAFETY: the pointer is null or alive, by the contract of `finalize`.
        unsafe { CURRENT.load(Ordering::Acquire).as_ref() }.ok_or_else(Job::absent) // [library]
    }

    /// The job.
    #[inline]
    pub fn job(&self) -> &'static Job {
        self.job
    }

    /// The team of all PEs.
    #[inline]
    pub fn world(&self) -> &Team {
        &self.world
    }

    /// The team of this node's PEs.
    #[inline]
    pub fn shared(&self) -> &Team {
        &self.shared
    }

    /// The thread level that is provided.
    #[inline]
    pub fn thread_level(&self) -> ThreadLevel {
        ThreadLevel::ALL[usize::from(self.level.load(Ordering::Relaxed))]
    }

    /// Completes the default context's operations and waits for all PEs.
    ///
    /// # Safety
    /// This is a collective of the world team: see [`Team::group`].
    #[inline]
    pub unsafe fn barrier_all(&self) -> Result {
        // SAFETY: the caller's promise.
        unsafe { self.world.barrier() }
    }

    /// Calls `use_heap` with the symmetric heap and the group for its collective methods.
    ///
    /// # Safety
    /// This is a collective of the world team: see [`Team::group`].
    #[inline]
    pub unsafe fn with_heap<T>(
        &self,
        use_heap: impl FnOnce(&mut Heap, &mut farside_collectives::Group) -> Result<T>,
    ) -> Result<T> {
        Ctx::DEFAULT.context().complete_remote()?;
        // SAFETY: the caller's promise makes both exclusive.
        unsafe { use_heap(&mut *self.heap.get(), self.world.group()) }
    }
}
