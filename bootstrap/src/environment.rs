//! Works out from the environment what started this process.
//!
//! Children inherit a launcher's variables. That is wanted for a wrapper such as `sh -c`, and
//! wrong for a program that a PE runs. So the first Farside process in a line of descent claims
//! the launcher: it records its process ID and the connections it saw in [`OWNER`]. A descendant
//! that finds the same connections is a job of its own.

use crate::Error;
use rustix::fd::{BorrowedFd, RawFd};
use rustix::fs::FileType;
use rustix::io::FdFlags;
use std::sync::OnceLock;

/// Holds the claim: process ID, inode of the PMI socket, and PMIx name, separated by commas.
pub const OWNER: &str = "_FARSIDE_OWNER";
/// Set by our own supervisor to the inode of the PMI socket that it serves.
pub const SERVER: &str = "_FARSIDE_SERVER";

/// Variables in which launchers give the number of tasks.
const SIZES: [&str; 4] =
    ["PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS", "PALS_LOCAL_SIZE"];

/// How to reach the launcher.
#[derive(Clone, Copy)]
pub enum Contact {
    /// PMI-1 on an inherited socket.
    Pmi(PmiContact),
    /// PMIx, through its library.
    Pmix,
    /// There is none.
    Alone,
}

/// What a PMI-1 launcher hands to each process.
#[derive(Clone, Copy)]
pub struct PmiContact {
    pub socket: BorrowedFd<'static>,
    pub rank: usize,
    pub size: usize,
    /// Whether the server is our supervisor, which understands our extensions.
    pub ours: bool,
}

/// Finds and claims the launcher, once.
pub fn contact() -> Result<Contact, Error> {
    static CONTACT: OnceLock<Result<Contact, Error>> = OnceLock::new();
    CONTACT.get_or_init(claim).clone()
}

/// This process's rank according to the environment, for messages before init.
pub fn rank_hint() -> Option<usize> {
    match contact() {
        Ok(Contact::Pmi(pmi)) => Some(pmi.rank),
        Ok(Contact::Pmix) => number("PMIX_RANK").ok(),
        Ok(Contact::Alone) => None,
        Err(_) => ["PMI_RANK", "SLURM_PROCID"].iter().find_map(|name| number(name).ok()),
    }
}

/// Refuses to load `library` into a fully static executable, where `dlopen` seems to work and the
/// library then crashes.
pub fn check_can_load(library: &str) -> Result<(), Error> {
    // SAFETY: this only looks a name up. A static executable has no names to find.
    if unsafe { libc::dlsym(libc::RTLD_DEFAULT, c"malloc".as_ptr()) }.is_null() {
        return Err(Error(format!(
            "this job needs {library}, which a program linked with -static cannot load"
        )));
    }
    Ok(())
}

fn text(name: &str) -> Option<String> {
    std::env::var_os(name).map(|value| value.to_string_lossy().into_owned())
}

fn number(name: &str) -> Result<usize, Error> {
    let value = text(name).ok_or_else(|| Error(format!("the launcher did not set {name}")))?;
    value.trim().parse().map_err(|_| Error(format!("{name}={value:?} is not a number")))
}

/// The socket that `PMI_FD` names, and its inode.
fn inherited_socket() -> Option<(BorrowedFd<'static>, String)> {
    let raw = RawFd::try_from(number("PMI_FD").ok()?).ok()?;
    // SAFETY: the descriptor is only queried until it proves to be an inherited socket, which
    // the launcher gave us to keep.
    let socket = unsafe { BorrowedFd::borrow_raw(raw) };
    let inherited = !rustix::io::fcntl_getfd(socket).ok()?.contains(FdFlags::CLOEXEC);
    let stat = rustix::fs::fstat(socket).ok()?;
    (inherited && FileType::from_raw_mode(stat.st_mode) == FileType::Socket)
        .then(|| (socket, stat.st_ino.to_string()))
}

fn claim() -> Result<Contact, Error> {
    let me = std::process::id().to_string();
    let socket = inherited_socket();
    let pmix = text("PMIX_NAMESPACE").zip(text("PMIX_RANK"));
    let pmix = pmix.map(|(namespace, rank)| format!("{namespace}.{rank}"));

    let owner = text(OWNER).unwrap_or_default();
    let ancestor = match owner.splitn(3, ',').collect::<Vec<_>>()[..] {
        [process, inode, pmix] if process != me => Some((inode, pmix)),
        _ => None,
    };

    let contact = match &socket {
        Some((socket, inode)) if ancestor.is_none_or(|(taken, _)| taken != inode) => {
            let (rank, size) = (number("PMI_RANK")?, number("PMI_SIZE")?);
            if rank >= size {
                return Err(Error(format!("PMI_RANK={rank} is not below PMI_SIZE={size}")));
            }
            let ours = text(SERVER).as_ref() == Some(inode);
            Contact::Pmi(PmiContact { socket: *socket, rank, size, ours })
        }
        _ if pmix.is_some() && ancestor.map(|(_, taken)| taken) != pmix.as_deref() => Contact::Pmix,
        _ if ancestor.is_some() => return Ok(Contact::Alone),
        _ => return expect_no_launcher(),
    };

    let inode = socket.map(|(_, inode)| inode).unwrap_or_default();
    // SAFETY: in a C program this runs at load time, before there are threads. In a Rust program
    // the standard library's lock orders it with other threads' use of the environment.
    unsafe { std::env::set_var(OWNER, format!("{me},{inode},{}", pmix.unwrap_or_default())) };
    Ok(contact)
}

/// Refuses to become one of N jobs of one PE each.
fn expect_no_launcher() -> Result<Contact, Error> {
    if let Some(descriptor) = text("PMI_FD") {
        return Err(Error(format!(
            "PMI_FD={descriptor} is not an open socket: a wrapper between the launcher and this \
             program must leave that descriptor open"
        )));
    }
    let several = SIZES.into_iter().find(|name| number(name).is_ok_and(|size| size > 1));
    match several.or(text("PMI_PORT").map(|_| "PMI_PORT")) {
        None => Ok(Contact::Alone),
        Some(name) => Err(Error(format!(
            "{name}={} shows a launcher, but it offers neither PMI_FD nor PMIx: start the job with \
             oshrun, srun --mpi=pmi2 or srun --mpi=pmix",
            text(name).unwrap_or_default()
        ))),
    }
}
