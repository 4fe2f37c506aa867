//! Ends a job from inside a PE without losing what any PE has printed.
//!
//! Under a launcher C's `stdout` is line-buffered, so that a crash loses no finished line. Before
//! our own supervisor kills the other PEs, it sends them [`flush_signal`], on which they flush all
//! C streams and exit.
//!
//! The first thread to call [`abort`] or [`exit`] sets the status and sees the ending through.
//! `exit` is C's, and the last of its handlers is ours, which ends the job as `abort` does.

use crate::environment::{Contact, contact};
use crate::pmi;
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::fs::FileType;
use rustix::process::Pid;
use std::ffi::{c_int, c_void};
use std::io::Write;
use std::ptr::null_mut;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

unsafe extern "C" {
    static mut stdin: *mut libc::FILE;
    static mut stdout: *mut libc::FILE;
    fn ftrylockfile(stream: *mut libc::FILE) -> c_int;
    fn funlockfile(stream: *mut libc::FILE);
    fn __fpending(stream: *mut libc::FILE) -> usize;
    fn __flbf(stream: *mut libc::FILE) -> c_int;
    fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
}

/// How long [`exit`] gives the exit handlers, which may be waiting for other PEs or threads.
const HANDLER_TIME: Duration = Duration::from_secs(5);

/// The thread that is ending the job, and the job's status.
static ENDING: OnceLock<(Pid, i32)> = OnceLock::new();

/// Has `handler` called with the status when this process, and not a child of it, calls `exit`.
pub fn at_exit(handler: fn(i32)) {
    extern "C" fn call(status: c_int, entry: *mut c_void) {
        // SAFETY: it is the box below, and libc calls each handler once.
        let (process, handler) = *unsafe { Box::from_raw(entry.cast::<(u32, fn(i32))>()) };
        if process == std::process::id() {
            handler(status);
        }
    }
    // SAFETY: the C library is linked so that it is never unloaded.
    unsafe { on_exit(call, Box::into_raw(Box::new((std::process::id(), handler))).cast()) };
}

/// Asks a PE to flush and exit. Programs number their real-time signals from the bottom, and
/// valgrind takes the top one.
pub fn flush_signal() -> c_int {
    libc::SIGRTMAX() - 3
}

/// Prepares a C program for life under a launcher. The C library's constructor calls this.
pub fn on_load() {
    // Handlers run in reverse, so this one follows all those of the program and its libraries.
    at_exit(|status| {
        if ENDING.get().is_some() {
            abort(status, None);
        }
    });
    let Ok(contact @ (Contact::Pmi(_) | Contact::Pmix)) = contact() else { return };
    // SAFETY: `stdout` is valid, and with no buffer given only its mode changes.
    unsafe { libc::setvbuf(stdout, null_mut(), libc::_IOLBF, 0) };
    if matches!(contact, Contact::Pmi(pmi) if pmi.ours) {
        // SAFETY: zero is a valid `sigaction`, and the handler has the form `SA_SIGINFO` asks for.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            action.sa_sigaction = flush_and_exit as *const () as usize;
            action.sa_flags = libc::SA_SIGINFO | libc::SA_RESTART;
            libc::sigaction(flush_signal(), &action, null_mut());
        }
    }
}

extern "C" fn flush_and_exit(signal: c_int, _: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: the kernel passes the interrupted thread's context.
    let registers = unsafe { &(*context.cast::<libc::ucontext_t>()).uc_mcontext };
    if may_follow_write(registers) || line_in_flight() {
        // A stream may have written its buffer and not yet marked it empty, so that a flush would
        // write it twice. The supervisor repeats the signal.
        return;
    }
    // SAFETY: `fflush` is not async-signal-safe, but stream locks are recursive, the interrupted
    // code never resumes, and if we hang the supervisor kills us.
    unsafe {
        libc::fflush(stdout);
        libc::fflush(null_mut());
        libc::_exit(128 + signal);
    }
}

/// Whether `stdout` is writing a line. It holds a finished one at no other time, and an interrupt
/// can come anywhere between the write and the emptying of the buffer.
fn line_in_flight() -> bool {
    /// Where `_IO_write_ptr` is in a `FILE`, in words. The `putc_unlocked` macro fixes that for good.
    const WRITE_POINTER: usize = 5;
    // SAFETY: `stdout` is valid, and while bytes are pending the last lies just before that pointer.
    unsafe {
        __flbf(stdout) != 0
            && __fpending(stdout) > 0
            && *stdout.cast::<*const u8>().add(WRITE_POINTER).read().sub(1) == b'\n'
    }
}

/// Whether the thread was stopped on its way out of a system call that may have written bytes.
#[cfg(target_arch = "x86_64")]
fn may_follow_write(context: &libc::mcontext_t) -> bool {
    // `syscall` leaves its return address in RCX. The result has replaced the call's number.
    let register = |index: c_int| context.gregs[index as usize];
    register(libc::REG_RCX) == register(libc::REG_RIP) && register(libc::REG_RAX) > 0
}

/// Whether the thread was stopped on its way out of a system call that may have written bytes.
#[cfg(target_arch = "aarch64")]
fn may_follow_write(context: &libc::mcontext_t) -> bool {
    // X8 keeps the call's number and X2 the length, and X0 has the result.
    context.regs[8] == libc::SYS_write as u64 && (1..=context.regs[2]).contains(&context.regs[0])
}

/// Flushes this process's output and ends the whole job with `status`, which may be 0.
///
/// `message` goes to standard error as a line. Under `oshrun` only the job's first is printed.
/// Works at any time and from any thread, and runs no exit handlers.
pub fn abort(status: i32, message: Option<&str>) -> ! {
    end_job(begin_ending(status).unwrap_or(status), message)
}

/// Runs `prepare` and this process's exit handlers, and then ends the whole job as [`abort`] does.
/// For C programs, in which [`on_load`] has run.
pub fn exit(status: i32, prepare: impl FnOnce()) -> ! {
    if let Some(first_status) = begin_ending(status) {
        end_job(first_status, None);
    }
    prepare();
    let watch = move || {
        std::thread::sleep(HANDLER_TIME);
        let (pe, seconds) = (crate::rank_hint().unwrap_or(0), HANDLER_TIME.as_secs());
        let line = format!("farside: PE {pe}: exit handlers were cut short after {seconds} s");
        end_job(status, Some(&line))
    };
    if crate::without_signals(|| std::thread::Builder::new().spawn(watch)).is_err() {
        end_job(status, None);
    }
    // A handler may crash.
    flush_streams();
    // SAFETY: no other thread gets here.
    unsafe { libc::exit(status) }
}

/// Whether this thread is ending the job.
pub fn is_ending() -> bool {
    ENDING.get().is_some_and(|&(thread, _)| thread == rustix::thread::gettid())
}

/// Makes this thread the one that ends the job. If that has begun already, returns its status.
fn begin_ending(status: i32) -> Option<i32> {
    let me = rustix::thread::gettid();
    ENDING.set((me, status)).err()?;
    let &(thread, status) = ENDING.get()?;
    if thread != me {
        // Leave it to that one, unless it is stuck.
        std::thread::sleep(2 * HANDLER_TIME);
    }
    Some(status)
}

fn end_job(status: i32, message: Option<&str>) -> ! {
    flush_streams();
    let message = message.map(|text| text.strip_suffix('\n').unwrap_or(text));
    let told =
        matches!(contact(), Ok(Contact::Pmi(pmi)) if pmi.ours && pmi::abort(pmi, status, message));
    if !told {
        if let Some(message) = message {
            // One write, so that the lines of different PEs do not mix.
            let _ = rustix::io::write(std::io::stderr(), format!("{message}\n").as_bytes());
        }
        abort_other_launcher(status);
    }
    // SAFETY: always safe to call.
    unsafe { libc::_exit(status) }
}

/// Sees to it that the other PEs do not wait for one that called `exit` before it finalized.
/// Our supervisor notices by itself, and Slurm by default does not.
pub fn exiting_while_active(status: i32) {
    match contact() {
        Ok(Contact::Pmi(pmi)) if pmi.ours => {}
        Ok(Contact::Alone) => {}
        _ => {
            flush_streams();
            abort_other_launcher(if status == 0 { 1 } else { status });
        }
    }
}

fn abort_other_launcher(status: i32) {
    match contact() {
        Ok(Contact::Pmi(pmi)) if !pmi.ours => {
            await_output_read();
            pmi::abort(pmi, status, None);
            // Wait to be killed: an exit that overtakes the request can leave Hydra waiting.
            let mut closed = [PollFd::new(&pmi.socket, PollFlags::HUP)];
            let _ = rustix::event::poll(&mut closed, Some(&Timespec { tv_sec: 2, tv_nsec: 0 }));
        }
        Ok(Contact::Pmix) => {
            await_output_read();
            crate::launcher::request_abort(status);
        }
        _ => {}
    }
}

fn flush_streams() {
    // SAFETY: the standard streams are valid.
    let stdin_busy = unsafe {
        libc::fflush(stdout);
        let busy = ftrylockfile(stdin) != 0;
        if !busy {
            funlockfile(stdin);
        }
        busy
    };
    // Flushing takes each stream's lock, which a thread blocked in a read holds for good. So it
    // happens on another thread. `stdin` comes last, and the rest take moments.
    let patience = Duration::from_millis(if stdin_busy { 200 } else { 3000 });
    // SAFETY: a null stream means all of them.
    let flush_c = || unsafe { libc::fflush(null_mut()) };
    let (running, finished) = std::sync::mpsc::channel::<()>();
    let flusher = std::thread::Builder::new().spawn(move || {
        flush_c();
        let _ = std::io::stdout().flush();
        drop(running);
    });
    match flusher {
        Ok(_) => drop(finished.recv_timeout(patience)),
        Err(_) => drop(flush_c()),
    }
}

/// Waits briefly for the launcher to empty our pipes, since it stops reading once told to abort.
fn await_output_read() {
    let start = Instant::now();
    for pipe in [rustix::stdio::stdout(), rustix::stdio::stderr()] {
        let kind = rustix::fs::fstat(pipe).map(|stat| FileType::from_raw_mode(stat.st_mode));
        while kind == Ok(FileType::Fifo)
            && rustix::io::ioctl_fionread(pipe).is_ok_and(|unread| unread > 0)
            && start.elapsed() < Duration::from_millis(300)
        {
            std::thread::sleep(Duration::from_millis(1));
        }
    }
}
