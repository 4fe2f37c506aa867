//! The running job: one per process, shared by every interface that the program uses.

use crate::memory::{Pool, Segments, globals};
use crate::net::Net;
use crate::observe::{Session, trace};
use crate::route::ROUTES;
use crate::settings::{Bytes, Settings};
use crate::{Layout, Plan, Result, ensure, error, log};
use farside_bootstrap::Launcher;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicPtr, Ordering};
use std::sync::{Mutex, OnceLock};

/// This process's part in the job.
pub struct Job {
    // Dropped first, while the memory that it uses is still mapped.
    net: OnceLock<Net>,
    launcher: &'static Launcher,
    rank: usize,
    size: usize,
    generation: u64,
    settings: Settings,
    plan: Plan,
    neighbours: Vec<usize>,
    segments: Segments,
    pool: Pool,
    session: Session,
}

struct Membership {
    /// Calls of `join` that no `leave` has matched.
    depth: usize,
    /// How often the job has been started.
    generations: u64,
}

static MEMBERSHIP: Mutex<Membership> = Mutex::new(Membership { depth: 0, generations: 0 });
static CURRENT: AtomicPtr<Job> = AtomicPtr::new(std::ptr::null_mut());
static HAS_RUN: AtomicBool = AtomicBool::new(false);

impl Job {
    /// Joins the job. The first call is collective; later ones only count.
    pub fn join() -> Result<&'static Self> {
        let mut membership = MEMBERSHIP.lock().unwrap();
        if membership.depth == 0 {
            let generation = membership.generations;
            membership.generations += 1;
            crate::memory::threads::noting_libraries(|| Self::start(generation))?;
        }
        membership.depth += 1;
        Self::current()
    }

    fn start(generation: u64) -> Result {
        let settings = Settings::from_environment()?;
        let session = Session::new(&settings, generation)?;
        let launcher = Launcher::connect()?;
        let (rank, size) = (launcher.rank(), launcher.size());
        launcher.set_active(true);
        log::start(&settings, rank);
        let plan = Plan::agree(launcher, generation, &settings)?;
        if plan.spans_nodes() {
            farside_bootstrap::check_can_load("a network library")?;
        }
        let node = plan.node_of(rank);
        let neighbours: Vec<_> = (0..size).filter(|&pe| plan.node_of(pe) == node).collect();
        // The node's first PE hands descriptors over to all the others.
        crate::host::allow_sockets(neighbours.len());
        let segments = Segments::map(launcher, &plan, &neighbours)?;
        let (pes, limit) = (neighbours.len(), Bytes(plan.layout().heap_limit()));
        tracing::debug!("node {node} has {pes} of {size} PEs; a heap can grow to {limit}");
        globals().inspect(|globals| globals.log());

        let (net, pool) = (OnceLock::new(), Pool::new(plan.layout()));
        let job = Self {
            net,
            launcher,
            rank,
            size,
            generation,
            settings,
            plan,
            neighbours,
            segments,
            pool,
            session,
        };
        let job: &'static Self = Box::leak(Box::new(job));
        // SAFETY: no operation may run before the first `join` returns.
        unsafe { ROUTES.open(job) };
        CURRENT.store(std::ptr::from_ref(job).cast_mut(), Ordering::Release); // [job]
        Net::start(job)?;
        // Coming after the network library's own handlers, it runs before them.
        if !HAS_RUN.swap(true, Ordering::Relaxed) {
            farside_bootstrap::at_exit(finish_at_exit);
        }
        job.session.start(job)
    }

    /// Undoes one [`join`](Self::join). The last call is collective, and releases everything.
    ///
    /// # Safety
    /// After the last call, nothing uses the job, its memory, or any context or block made from it.
    pub unsafe fn leave() -> Result {
        let mut membership = MEMBERSHIP.lock().unwrap();
        let job = Self::current()?;
        membership.depth -= 1;
        if membership.depth > 0 {
            return Ok(());
        }
        job.finish()?;
        // SAFETY: `start` leaked this box, and the caller promises that it is no longer used.
        unsafe {
            ROUTES.close();
            drop(Box::from_raw(CURRENT.swap(std::ptr::null_mut(), Ordering::Relaxed)));
        }
        Ok(())
    }

    /// Completes all operations and waits for every PE to do the same.
    fn finish(&self) -> Result {
        let control = self.segments.control(self.rank).expect("own segment is mapped");
        control.leaving.store(true, Ordering::Release); // [leaving]
        self.session.finish(self, || match self.net() {
            Some(net) => net.stop(),
            None => Ok(self.launcher.barrier()?),
        })?;
        self.launcher.set_active(false);
        Ok(())
    }

    /// Runs `prepare` and a C program's exit handlers, and ends the whole job with `status`.
    pub fn exit(status: i32, prepare: impl FnOnce()) -> ! {
        farside_bootstrap::exit(status, || {
            // The handlers may not get as far as ours.
            trace::flush();
            prepare();
        })
    }

    /// Whether this thread is ending the whole job.
    pub fn is_ending() -> bool {
        farside_bootstrap::is_ending()
    }

    /// The job, between the first [`join`](Self::join) and the last [`leave`](Self::leave).
    #[inline]
    pub fn current() -> Result<&'static Self> {
        // SAFETY: the pointer is null or a live job, by the contract of `leave`.
        unsafe { CURRENT.load(Ordering::Acquire).as_ref() }.ok_or_else(Self::absent) // [job]
    }

    /// The error for a call that comes before init or after finalize.
    #[cold]
    pub fn absent() -> crate::Error {
        let when = match HAS_RUN.load(Ordering::Relaxed) {
            false => "before init",
            true if Self::is_ending() => "after a global exit",
            true => "after finalize",
        };
        error!(NotInitialized, "called {when}, while the library is not initialized")
    }

    /// This PE's number.
    #[inline]
    pub fn rank(&self) -> usize {
        self.rank
    }

    /// The number of PEs.
    #[inline]
    pub fn size(&self) -> usize {
        self.size
    }

    /// The PEs of this node in rising order, this one included.
    pub fn neighbours(&self) -> &[usize] {
        &self.neighbours
    }

    /// The connection to the launcher. Keys must carry the [`generation`](Self::generation).
    pub fn launcher(&self) -> &'static Launcher {
        self.launcher
    }

    /// How often this process had started the job before.
    pub fn generation(&self) -> u64 {
        self.generation
    }

    /// This PE's settings.
    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// What all PEs agreed on.
    #[inline]
    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    /// The layout of every segment.
    #[inline]
    pub fn layout(&self) -> &Layout {
        self.plan.layout()
    }

    /// The segments of this node.
    #[inline]
    pub fn segments(&self) -> &Segments {
        &self.segments
    }

    pub(crate) fn pool(&self) -> &Pool {
        &self.pool
    }

    /// The engine for memory that is not mapped, if the job needs one.
    #[inline]
    pub fn net(&self) -> Option<&Net> {
        self.net.get()
    }

    /// Sends all operations on memory that is not mapped through `net` from now on.
    pub(crate) fn install_net(&self, net: Net) -> &Net {
        let net = self.net.get_or_init(|| net);
        ROUTES.use_net();
        net
    }

    /// Whether `pe` is on this node and has begun its last finalize.
    pub fn is_leaving(&self, pe: usize) -> bool {
        self.segments.control(pe).is_some_and(|control| control.leaving.load(Ordering::Acquire)) // [leaving]
    }

    /// Refuses a PE number that is out of range.
    #[inline]
    pub fn check_pe(&self, pe: usize) -> Result {
        let (asked, last) = (pe as isize, self.size - 1);
        ensure!(pe <= last, InvalidPe, "PE {asked} is out of range: the job has PEs 0 to {last}");
        Ok(())
    }

    /// How far the heap has ever been allocated, in whole pages. Only that part is symmetric.
    #[inline]
    pub fn heap_extent(&self) -> usize {
        ROUTES.heap_extent()
    }

    /// Raises the heap's extent to at least `extent`. One thread calls this at a time, and every PE
    /// has called it before any PE uses the new part.
    #[inline]
    pub fn extend_heap(&self, extent: usize) -> Result {
        let old_extent = self.heap_extent();
        if extent <= old_extent {
            return Ok(());
        }
        let extent = extent.next_multiple_of(rustix::param::page_size());
        assert!(extent <= self.layout().heap_limit());
        self.segments.heap_grew(old_extent, extent);
        ROUTES.set_heap_extent(extent);
        self.net().map_or(Ok(()), |net| net.heap_grew(extent))
    }

    /// Lets the kernel take back the pages of a large block of this PE's segment, and returns the
    /// offsets that now read as 0.
    ///
    /// # Safety
    /// The block's contents are not wanted.
    #[inline]
    pub unsafe fn discard(&self, block: Range<usize>) -> Option<Range<usize>> {
        if self.net().is_some_and(Net::pins_memory) {
            return None;
        }
        // SAFETY: the caller's promise, and nothing is pinned.
        unsafe { self.segments.discard(block) }
    }
}

/// A program that exits with 0 is finalized. Its memory stays, because later handlers and other
/// threads may use it. Any other status is a failure, on which the launcher ends the job.
fn finish_at_exit(status: i32) {
    let Ok(job) = Job::current() else { return };
    if status == 0 && !Job::is_ending() {
        return job.finish().unwrap_or_else(|cause| crate::fatal("exit", cause));
    }
    // Threads must be out of the network library before that library's destructors run.
    if let Some(net) = job.net() {
        net.halt();
        // Only here is there a time limit, for a later handler that would wait for the locks.
        if Job::is_ending() {
            net.lock_out();
        }
    }
    trace::flush();
}
