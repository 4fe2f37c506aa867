//! Contexts, and the list through which a collective completes them all.

use crate::counters::counted;
use crate::failure::OrFail;
use crate::raw::Ctx;
use crate::{Scope, Team};
use farside_runtime::observe::{Counter, count};
use farside_runtime::{Job, Result};
use std::collections::BTreeMap;
use std::marker::PhantomData;
use std::sync::{Arc, Mutex};

/// Every context that has been made and not dropped, by its address. One that was forgotten stays
/// here, so its operations are still completed before memory changes mode or is reused.
static CONTEXTS: Mutex<BTreeMap<usize, Arc<Ctx>>> = Mutex::new(BTreeMap::new());

pub(crate) static DEFAULT: Context<'static> = Context { raw: Ctx::DEFAULT, team: PhantomData };

/// Completes what any thread has started on any context.
pub(crate) fn complete_all() -> Result {
    if Job::current()?.net().is_none() {
        return Ok(());
    }
    Ctx::DEFAULT.context().complete_remote()?;
    CONTEXTS.lock().unwrap().values().try_for_each(|ctx| ctx.context().complete_remote())
}

/// Drops the forgotten contexts of a job that is ending. They are complete.
pub(crate) fn clear() {
    CONTEXTS.lock().unwrap().clear();
}

/// A stream of operations that is ordered and completed apart from all others.
///
/// Threads may share one, but across nodes a thread is faster with its own. Dropping it completes
/// its operations.
///
/// ```
/// # shmem::Shmem::run(2, |shmem| {
/// let data = shmem.alloc::<u64, shmem::Shared>(2)?;
/// let peer = 1 - shmem.my_pe();
/// std::thread::scope(|threads| {
///     for index in 0..2 {
///         let (context, data) = (shmem.create_context(), &data);
///         threads.spawn(move || data.via(&context, peer).write(index, 7));
///     }
/// });
/// shmem.barrier();
/// assert_eq!(data.local().to_vec(), [7, 7]);
/// # Ok(()) });
/// ```
pub struct Context<'t> {
    /// The default one, or an entry of [`CONTEXTS`] that only dropping `self` removes.
    raw: *const Ctx,
    team: PhantomData<&'t Ctx>,
}

// SAFETY: it stands for a `&Ctx`, which any thread may use.
unsafe impl Send for Context<'_> {}
// SAFETY: as above.
unsafe impl Sync for Context<'_> {}

impl Team<'_> {
    /// A new context, whose operations number PEs as this team does. It is not collective.
    pub fn create_context(&self) -> Context<'_> {
        let ctx = Arc::new(Ctx::new(Some(self.raw()).filter(|_| !self.is_world())));
        let raw = Arc::as_ptr(&ctx);
        CONTEXTS.lock().unwrap().insert(raw.addr(), ctx);
        Context { raw, team: PhantomData }
    }
}

impl Context<'_> {
    #[inline(always)]
    pub(crate) fn raw(&self) -> &Ctx {
        // SAFETY: see the field.
        unsafe { &*self.raw }
    }

    /// Orders this context's writes to each PE: earlier ones arrive there before later ones.
    ///
    /// ```
    /// # use shmem::*;
    /// # Shmem::run(2, |shmem| {
    /// let (data, ready) = (shmem.alloc::<f64, Shared>(1)?, shmem.alloc::<u32, Atomic>(1)?);
    /// let peer = 1 - shmem.my_pe();
    /// data.on(peer).write(0, 2.5);
    /// shmem.context().fence();
    /// ready.on(peer).store(0, 1);
    ///
    /// ready.wait_until(0, Cmp::Eq, 1);
    /// assert_eq!(data.local().read(0), 2.5);
    /// # Ok(()) });
    /// ```
    #[inline(always)]
    #[track_caller]
    pub fn fence(&self) {
        counted!("Context::fence", [], self.raw().context().fence()).or_fail();
    }

    /// Returns once this context's earlier operations are complete and visible to every PE.
    #[inline(always)]
    #[track_caller]
    pub fn quiet(&self) {
        count(Counter::Flushes, 1);
        counted!("Context::quiet", [], self.raw().context().quiet()).or_fail();
    }

    /// Calls `body` with a [`Scope`] for nonblocking operations, and then [`quiet`](Self::quiet).
    #[inline(always)]
    #[track_caller]
    pub fn scope<'env, R>(&'env self, body: impl FnOnce(&Scope<'env>) -> R) -> R {
        Scope::run(self, body)
    }
}

impl Drop for Context<'_> {
    fn drop(&mut self) {
        self.quiet();
        CONTEXTS.lock().unwrap().remove(&self.raw.addr());
    }
}

impl std::fmt::Debug for Context<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Context").finish_non_exhaustive()
    }
}
