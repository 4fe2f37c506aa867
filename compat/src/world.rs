//! Starting and ending MPI in this process.

use crate::abi::{self, THREAD_MULTIPLE, THREAD_SERIALIZED, THREAD_SINGLE};
use crate::object::Kind;
use crate::{Comm, Info, Object, Result, collective, ensure, error, message};
use farside_runtime::Job;
use std::cell::Cell;
use std::sync::Mutex;
use std::sync::atomic::{AtomicI32, AtomicU8, Ordering};

const UNSTARTED: u8 = 0;
const RUNNING: u8 = 1;
const FINALIZED: u8 = 2;
static PHASE: AtomicU8 = AtomicU8::new(UNSTARTED);
static THREAD_LEVEL: AtomicI32 = AtomicI32::new(THREAD_SINGLE);
thread_local!(static IS_MAIN: Cell<bool> = const { Cell::new(false) });

/// Starts MPI with the thread level that is asked for, and returns that.
pub fn init(level: i32) -> Result<i32> {
    ensure!(!is_initialized(), ERR_OTHER, "MPI can be initialized only once");
    let level = level.clamp(THREAD_SINGLE, THREAD_MULTIPLE);
    let job = Job::join()?;
    THREAD_LEVEL.store(level, Ordering::Relaxed);
    IS_MAIN.set(true);
    message::start(job, level >= THREAD_SERIALIZED)?;
    Comm::predefine_for(job);
    Object::<Info>::named(abi::INFO_ENV).set(b"maxprocs", job.size().to_string().as_bytes())?;
    PHASE.store(RUNNING, Ordering::Release); // [phase]
    Ok(level)
}

static AT_FINALIZE: Mutex<Vec<fn()>> = Mutex::new(Vec::new());

/// Has `work` run in finalize, once every rank has entered that.
pub fn at_finalize(work: fn()) {
    AT_FINALIZE.lock().unwrap().push(work);
}

/// Ends MPI. OpenSHMEM, if it is in use, goes on.
pub unsafe fn finalize() -> Result {
    check_running()?;
    let [own, all] = [abi::COMM_SELF, abi::COMM_WORLD].map(Object::<Comm>::named);
    own.delete_attributes()?;
    all.delete_attributes()?;
    collective::last_barrier(all)?;
    std::mem::take(&mut *AT_FINALIZE.lock().unwrap()).into_iter().for_each(|work| work());
    // Objects that the program has not freed refer to the job, so they must never be dropped.
    Comm::table().forget_all();
    PHASE.store(FINALIZED, Ordering::Release); // [phase]
    // SAFETY: no MPI call runs beside this one, and later ones are refused.
    unsafe {
        message::stop();
        Ok(Job::leave()?)
    }
}

/// Ends the whole job with `code` as its status, or 1 if that would read as success.
pub fn abort(code: i32) -> ! {
    let rank = job().map_or_else(|_| farside_bootstrap::rank_hint().unwrap_or(0), Job::rank);
    let status = if code != 0 && code % 256 == 0 { 1 } else { code };
    let line = format!("farside: PE {rank}: MPI_Abort: the program ended the job with code {code}");
    farside_runtime::abort(status, Some(&line))
}

/// Whether MPI has ever been started.
pub fn is_initialized() -> bool {
    PHASE.load(Ordering::Acquire) != UNSTARTED // [phase]
}

/// Whether MPI has been ended.
pub fn is_finalized() -> bool {
    PHASE.load(Ordering::Acquire) == FINALIZED // [phase]
}

/// Refuses a call before init or after finalize.
#[inline]
pub fn check_running() -> Result {
    match PHASE.load(Ordering::Acquire) {
        RUNNING => Ok(()), // [phase]
        UNSTARTED => Err(error!(ERR_OTHER, "called before MPI_Init")),
        _ => Err(error!(ERR_OTHER, "called after MPI_Finalize")),
    }
}

/// The job, while MPI runs.
#[inline]
pub fn job() -> Result<&'static Job> {
    check_running()?;
    Ok(Job::current()?)
}

/// The thread level that init gave.
#[inline]
pub fn thread_level() -> i32 {
    THREAD_LEVEL.load(Ordering::Relaxed)
}

/// Whether this thread called init.
pub fn is_main_thread() -> bool {
    IS_MAIN.get()
}

/// The name of this machine.
pub fn processor_name() -> Vec<u8> {
    rustix::system::uname().nodename().to_bytes().to_vec()
}

const CLOCK: rustix::time::ClockId = rustix::time::ClockId::Monotonic;

fn seconds(time: rustix::time::Timespec) -> f64 {
    time.tv_sec as f64 + time.tv_nsec as f64 * 1e-9
}

/// Seconds on a clock that all ranks of a machine share.
pub fn time() -> f64 {
    seconds(rustix::time::clock_gettime(CLOCK))
}

/// The resolution of [`time`].
pub fn tick() -> f64 {
    seconds(rustix::time::clock_getres(CLOCK))
}
