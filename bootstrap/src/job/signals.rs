//! Receives signals through a descriptor, and names them.

use rustix::fd::{AsFd, BorrowedFd, FromRawFd, OwnedFd};
use std::ffi::c_int;
use std::io;

/// The signals that a launcher passes on to its PEs: not those that `nohup` has it ignore.
pub fn forwarded() -> Vec<c_int> {
    use libc::{SIGALRM, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
    // SAFETY: zero is a valid `sigaction`, and the call only reads the current one.
    let heeded = |&number: &c_int| unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(number, std::ptr::null(), &mut action);
        action.sa_sigaction != libc::SIG_IGN
    };
    [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM]
        .into_iter()
        .filter(heeded)
        .collect()
}

/// A signal that the launcher received.
#[derive(Clone, Copy)]
pub struct Received {
    pub number: c_int,
    /// A key pressed at the terminal signals the whole process group, so the PEs have it already.
    pub from_keyboard: bool,
}

impl Received {
    pub fn to_byte(self) -> u8 {
        self.number as u8 | u8::from(self.from_keyboard) << 7
    }

    pub fn from_byte(byte: u8) -> Self {
        Self { number: (byte & 0x7f).into(), from_keyboard: byte >> 7 == 1 }
    }
}

/// A descriptor that is readable while one of its signals is pending.
pub struct Signals(OwnedFd);

impl Signals {
    /// Blocks `numbers` in this thread for good, and receives them here.
    pub fn catch(numbers: &[c_int]) -> io::Result<Self> {
        let set = set(numbers.iter().copied());
        mask(libc::SIG_BLOCK, &set);
        // SAFETY: the set is initialized.
        match unsafe { libc::signalfd(-1, &set, libc::SFD_CLOEXEC | libc::SFD_NONBLOCK) } {
            -1 => Err(io::Error::last_os_error()),
            // SAFETY: the descriptor is new.
            descriptor => Ok(Self(unsafe { OwnedFd::from_raw_fd(descriptor) })),
        }
    }

    /// Takes a pending signal.
    pub fn take(&self) -> Option<Received> {
        let mut bytes = [0u8; size_of::<libc::signalfd_siginfo>()];
        rustix::io::read(&self.0, &mut bytes).ok()?;
        // SAFETY: the structure holds only integers.
        let info: libc::signalfd_siginfo = unsafe { std::mem::transmute(bytes) };
        let number = info.ssi_signo as c_int;
        let keyed = matches!(number, libc::SIGINT | libc::SIGQUIT);
        Some(Received { number, from_keyboard: keyed && info.ssi_code == libc::SI_KERNEL })
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// The set of `numbers`, less those that libc reserves.
pub fn set(numbers: impl IntoIterator<Item = c_int>) -> libc::sigset_t {
    // SAFETY: zero is the empty set, and a bad number is refused.
    unsafe {
        let mut set = std::mem::zeroed();
        for number in numbers {
            libc::sigaddset(&mut set, number);
        }
        set
    }
}

/// Changes this thread's signal mask, and returns the old one.
pub fn mask(how: c_int, signals: &libc::sigset_t) -> libc::sigset_t {
    let mut before = set([]);
    // SAFETY: both sets are initialized.
    unsafe { libc::pthread_sigmask(how, signals, &mut before) };
    before
}

/// Runs `action` with all signals blocked in this thread, and so in any that it starts.
pub fn without_signals<T>(action: impl FnOnce() -> T) -> T {
    let before = mask(libc::SIG_BLOCK, &set(1..=libc::SIGRTMAX()));
    let result = action();
    mask(libc::SIG_SETMASK, &before);
    result
}

/// Gives `number` its default action.
pub fn reset(number: c_int) {
    // SAFETY: no handler is installed.
    unsafe { libc::signal(number, libc::SIG_DFL) };
}

/// The signal's name and meaning, for a message.
pub fn describe(number: c_int) -> String {
    let (name, meaning) = match number {
        libc::SIGHUP => ("HUP", "hangup"),
        libc::SIGINT => ("INT", "interrupt"),
        libc::SIGQUIT => ("QUIT", "quit"),
        libc::SIGILL => ("ILL", "illegal instruction"),
        libc::SIGTRAP => ("TRAP", "trap"),
        libc::SIGABRT => ("ABRT", "aborted"),
        libc::SIGBUS => ("BUS", "bus error"),
        libc::SIGFPE => ("FPE", "arithmetic error"),
        libc::SIGKILL => ("KILL", "killed, by a user or for lack of memory"),
        libc::SIGUSR1 => ("USR1", "user signal"),
        libc::SIGSEGV => ("SEGV", "segmentation fault"),
        libc::SIGUSR2 => ("USR2", "user signal"),
        libc::SIGPIPE => ("PIPE", "broken pipe"),
        libc::SIGALRM => ("ALRM", "alarm"),
        libc::SIGTERM => ("TERM", "terminated"),
        libc::SIGXCPU => ("XCPU", "CPU time limit"),
        libc::SIGXFSZ => ("XFSZ", "file size limit"),
        libc::SIGSYS => ("SYS", "forbidden system call"),
        _ => return format!("signal {number}"),
    };
    format!("signal {number} (SIG{name}, {meaning})")
}
