//! A PE's part in the job, from its start to its end.

use crate::agreement::{Kind, Request};
use crate::failure::{self, OrFail, fail, without_unwinding};
use crate::raw::{Library, ThreadLevel};
use crate::{Context, Launch, Outcome, Scope, Team, context, heap, team};
use farside_runtime::observed_call;
use std::cell::RefCell;
use std::collections::HashMap;
use std::io::Write;
use std::ops::Deref;
use std::sync::atomic::{AtomicBool, Ordering};

/// This PE's part in a running job. It dereferences to the [`Team`] of all PEs.
///
/// Everything that it makes borrows it, so nothing outlives the job. It stays on the thread that
/// called [`run`](Self::run), which keeps its collective calls in one order. Arrays, contexts,
/// locks and new teams can go to other threads.
///
/// ```
/// use shmem::{Atomic, Shmem};
///
/// Shmem::run(2, |shmem| {
///     let hits = shmem.alloc::<usize, Atomic>(1)?;
///     std::thread::scope(|threads| {
///         for _ in 0..3 {
///             threads.spawn(|| hits.on(0).add(0, 1));
///         }
///     });
///     shmem.barrier();
///     assert_eq!(hits.on(0).load(0), 3 * shmem.n_pes());
///     Ok(())
/// });
/// ```
pub struct Shmem {
    // These live until the job ends. Methods lend them for no longer than `self` is borrowed.
    pub(crate) library: &'static Library,
    world: Team<'static>,
    node: Team<'static>,
    pub(crate) heaps: Box<[usize]>,
    /// For each block that only some PEs have dropped, by its offset, how many have.
    pub(crate) drops: RefCell<HashMap<u64, usize>>,
}

impl Shmem {
    /// Runs `body` on every PE of a job, and returns when all have finished.
    ///
    /// Under `oshrun`, `srun` or `mpiexec`, this process is one of the PEs, and the launcher decides
    /// their number. Otherwise it starts `pes` copies of the program on this machine, or of the
    /// current `#[test]`. Each copy runs from the start up to this call, passing over earlier calls
    /// of `run`, and exits after `body`.
    ///
    /// If `body` returns an error or anything else ends the job, the process exits with the job's
    /// status. A test panics with the job's message instead, which `#[should_panic]` can match.
    ///
    /// # Panics
    /// If it has to start PEs and cannot: `pes` is 0, or the caller is neither the main thread nor
    /// a test's own.
    #[track_caller]
    pub fn run(pes: usize, body: impl FnOnce(&Self) -> Outcome) {
        Launch::new(pes).run(body);
    }

    /// Joins the job that this process was started in, runs `body`, and leaves.
    #[track_caller]
    pub(crate) fn take_part(body: impl FnOnce(&Self) -> Outcome) {
        static RUNNING: AtomicBool = AtomicBool::new(false);
        // [running]
        if RUNNING.swap(true, Ordering::Acquire) {
            fail("Shmem::run is already running in this process");
        }
        let outer_hook = std::panic::take_hook();
        std::panic::set_hook(Box::new(failure::end_job));
        // SAFETY: only this thread is past the check above.
        let library = unsafe { Library::init(ThreadLevel::Multiple) }.or_fail();
        let shmem = Self {
            library,
            world: Team::predefined(library.world()),
            node: Team::predefined(library.shared()),
            heaps: library.job().direct_heaps(),
            drops: RefCell::default(),
        };
        if let Err(cause) = without_unwinding("Shmem::run", || body(&shmem)) {
            fail(cause);
        }
        let call = observed_call!(blocking "the end of Shmem::run");
        shmem.settle(Request::new(Kind::Finish, 0, 0, format_args!("has finished")));
        drop(call);
        drop(shmem);
        heap::clear();
        context::clear();
        team::clear();
        // SAFETY: every handle borrowed `shmem`, and what was dropped or forgotten is cleared.
        unsafe { Library::finalize() }.or_fail();
        std::panic::set_hook(outer_hook);
        RUNNING.store(false, Ordering::Release); // [running]
    }

    /// The team of the PEs on this node.
    ///
    /// ```
    /// # shmem::Shmem::run(2, |shmem| {
    /// let leader = shmem.node().translate(0, shmem);
    /// assert!(leader.is_some_and(|pe| pe <= shmem.my_pe()));
    /// # Ok(()) });
    /// ```
    pub fn node(&self) -> &Team<'_> {
        &self.node
    }

    /// The default context, which [`Symmetric::on`](crate::Symmetric::on) uses. Threads can share it.
    #[inline(always)]
    pub fn context(&self) -> &Context<'_> {
        &context::DEFAULT
    }

    /// [`Context::fence`] on the default context.
    #[inline(always)]
    #[track_caller]
    pub fn fence(&self) {
        self.context().fence();
    }

    /// [`Context::quiet`] on the default context.
    #[inline(always)]
    #[track_caller]
    pub fn quiet(&self) {
        self.context().quiet();
    }

    /// [`Context::scope`] on the default context.
    #[inline(always)]
    #[track_caller]
    pub fn scope<'env, R>(&'env self, body: impl FnOnce(&Scope<'env>) -> R) -> R {
        self.context().scope(body)
    }

    /// Collective. Frees now the arrays that every PE has dropped. Allocating does so too.
    #[track_caller]
    pub fn reclaim(&self) {
        let _call = observed_call!(blocking "Shmem::reclaim");
        self.settle(Request::new(Kind::Reclaim, 0, 0, format_args!("reclaims memory")));
    }

    /// Ends the whole job at once with `status`. It flushes this PE's standard output, and runs no
    /// destructor.
    ///
    /// ```
    /// # shmem::Shmem::run(2, |shmem| {
    /// if shmem.my_pe() == 1 {
    ///     shmem.exit(0);
    /// }
    /// shmem.barrier();
    /// unreachable!("PE 1 never arrives");
    /// # });
    /// ```
    pub fn exit(&self, status: u8) -> ! {
        // A closed standard output is no reason to go on.
        let _ = std::io::stdout().flush();
        farside_runtime::abort(status.into(), None)
    }
}

impl Deref for Shmem {
    type Target = Team<'static>;

    #[inline(always)]
    fn deref(&self) -> &Self::Target {
        &self.world
    }
}

impl std::fmt::Debug for Shmem {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Shmem").field(&self.world).finish()
    }
}
