//! The contract between the runtime and a network library.
//!
//! It promises only what UCX and libfabric both promise. Whatever both would otherwise have to add (order,
//! acknowledgements, flow control, batching, splitting, bounds checks, time limits, locks) is the runtime's work.
//!
//! # Objects
//! A [`Fabric`] is one opened library on one device. It makes [`Worker`]s. A worker has an address, is used by
//! one thread at a time, and shares no queue with another. It names other workers by [`Endpoint`]s, its own
//! registered memory by [`Region`]s, and theirs by [`RemoteRegion`]s. These handles mean nothing to any other
//! worker.
//!
//! # Operations
//! No operation blocks. One that returns [`Error::Busy`] has had no effect: call [`Worker::progress`] and try
//! again. One that returns `Ok` and took a [`Token`] reports it exactly once, to [`Events::done`], from a later
//! call of `progress`, unless [`Events::failed`] is called instead. An operation may need `progress` to be called
//! on **both** workers, any number of times, before it takes effect.
//!
//! **Nothing is ordered**: not two messages, not two puts to one address, not the bytes of one put. Native
//! atomics are atomic against each other only, and not against a CPU's.
//!
//! | Operation | Its token means | It has taken effect at the target |
//! |---|---|---|
//! | `send`, `send_with` | the body may be reused | when the target says so |
//! | `put`, `put_copy` | the source may be reused | when a later `flush` is done |
//! | `get` | the data has arrived | by then |
//! | `atomic` | the old value has arrived | by then |
//!
//! A target checks no bounds on `put`, `get` and `atomic`, so the caller does.
//!
//! # Shutdown
//! 1. Every process waits for its tokens and flushes, then joins a barrier while it calls `progress`.
//! 2. It calls [`Worker::disconnect`] and `progress` in turn until the first returns true.
//! 3. It joins a barrier that does not use the fabric, and keeps calling `progress`. From step 2 on, failures
//!    are to be expected and mean nothing.
//! 4. It drops its workers, which releases their regions, and then the fabric.

use std::os::fd::RawFd;

/// What a job asks of a fabric.
#[derive(Clone, Copy, Debug, Default)]
pub struct Needs {
    /// About how many processes will take part.
    pub processes: usize,
    /// [`Worker::atomic`] must work, for every [`AtomicOp`] at both widths.
    pub native_atomics: bool,
}

/// How good a fabric is. Later variants are better.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Quality {
    /// A reference implementation, or reliability built on datagrams in software.
    Fallback,
    /// The kernel's TCP.
    Tcp,
    /// RDMA hardware, through an emulation layer or with some of the work done in software.
    LayeredRdma,
    /// RDMA hardware, through the library's own driver for it.
    Rdma,
}

/// What an opened fabric is, and what it can do.
#[derive(Clone, Debug)]
pub struct Properties {
    /// The library and its version, such as `UCX 1.13.1`.
    pub library: String,
    /// The provider or transports in use, such as `tcp;ofi_rxm`. Processes can talk only if theirs are alike.
    pub provider: String,
    /// For people: the devices in use, and what was passed over and why. One remark each.
    pub remarks: Vec<String>,
    /// Its rank among fabrics. From [`Quality::LayeredRdma`] up, registered memory is taken to be pinned.
    pub quality: Quality,
    /// The longest message, head and body together. At least [`MIN_MESSAGE`]. A backend states the size that it
    /// moves best without a handshake, since the runtime cuts longer transfers into pieces of this size.
    pub max_message: usize,
    /// What holds for one-sided operations, or `None` if there are only messages.
    pub rma: Option<Rma>,
}

/// Every fabric carries messages of this many bytes.
pub const MIN_MESSAGE: usize = 1024;

/// The best length to write to a socket at once: with a library's headers, it just fills two of the kernel's
/// offloaded packets of under 64 KiB. One alone costs more calls, and a few bytes more start a third.
pub(crate) const TCP_MESSAGE: usize = 127 << 10;

/// The most bytes that [`Worker::put_copy`] takes, and the longest head of [`Worker::send_with`].
pub const MAX_INLINE: usize = 128;

/// The limits of a fabric's one-sided operations.
#[derive(Clone, Copy, Debug)]
pub struct Rma {
    /// The longest single put or get.
    pub max_transfer: usize,
    /// The length from which a put and flush, or a get, is faster than messages and a reply: 0 on RDMA
    /// hardware, `usize::MAX` if never.
    pub faster_from: usize,
    /// The [`Local`] buffer of a put or get must lie in a [`Region`].
    pub registers_local: bool,
    /// [`Worker::atomic`] works. Always true if [`Needs::native_atomics`] was.
    pub atomics: bool,
}

/// Why a call did nothing.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// A queue or pool is full for now. Only `send`, `send_with`, `put`, `put_copy`, `get`, `atomic` and
    /// `flush` return this.
    #[error("the transport is busy")]
    Busy,
    /// It will not work later either. The text names the library's call and its error, or all that was tried.
    #[error("{0}")]
    Failed(String),
}

/// The result of a call on a fabric.
pub type Result<T> = std::result::Result<T, Error>;

/// The caller's name for an operation in flight. Several operations may share one.
pub type Token = u64;

/// Another worker (or this one), as [`Worker::connect`] named it. A worker counts them up from 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Endpoint(pub u32);

/// Memory of this process that a worker has registered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Region(pub u32);

/// Another worker's region, usable through the one endpoint for which it was imported.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RemoteRegion(pub u32);

/// The origin's side of a transfer.
#[derive(Clone, Copy, Debug)]
pub struct Local {
    /// The first byte.
    pub start: *mut u8,
    /// The length in bytes, never 0.
    pub len: usize,
    /// A region of this worker that holds all of it. Always given to `put` and `get` under
    /// [`Rma::registers_local`]; otherwise a hint.
    pub region: Option<Region>,
}

/// The target's side of a transfer.
#[derive(Clone, Copy, Debug)]
pub struct Remote {
    /// The worker that registered the memory.
    pub endpoint: Endpoint,
    /// Its region.
    pub region: RemoteRegion,
    /// Bytes from the start of the region, however the library itself addresses it.
    pub offset: usize,
}

/// What a native atomic does to an unsigned word.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AtomicOp {
    /// Wrapping addition.
    Add,
    /// Bitwise and.
    And,
    /// Bitwise or.
    Or,
    /// Bitwise exclusive or.
    Xor,
    /// Stores the operand.
    Swap,
    /// Stores the operand if the word equals [`Atomic::compare`].
    CompareSwap,
}

/// One native atomic. At width 4, only the low halves of the values count.
#[derive(Clone, Copy, Debug)]
pub struct Atomic {
    /// The operation.
    pub op: AtomicOp,
    /// 4 or 8 bytes. The word is aligned to it.
    pub width: usize,
    /// The value to combine or store.
    pub operand: u64,
    /// The value that [`AtomicOp::CompareSwap`] expects.
    pub compare: u64,
}

/// Receives what [`Worker::progress`] finds. It cannot call the worker, and does not block.
pub trait Events {
    /// A whole message has arrived from some worker, which this one need not have connected to. The bytes have
    /// no alignment, and die on return.
    fn message(&mut self, bytes: &[u8]);

    /// The operation with this token is done. `fetched` is an atomic's old value, zero-extended, and otherwise 0.
    fn done(&mut self, token: Token, fetched: u64);

    /// An operation or a connection has failed for good; `endpoint` says to whom, if the library can tell. A
    /// fabric need not notice a dead peer or a cut link at all.
    fn failed(&mut self, endpoint: Option<Endpoint>, cause: &str);
}

/// An opened network library. A backend has a function `open(Needs) -> Result<Box<dyn Fabric>>`, which loads
/// the library, picks its best device, and leaves the process's signal handlers as they were.
pub trait Fabric: Send + Sync {
    /// What it is and can do.
    fn properties(&self) -> &Properties;

    /// Makes a worker, at any time and from any thread. It is dropped before the fabric.
    fn worker(&self) -> Result<Box<dyn Worker>>;
}

/// One set of queues on a fabric. The [module's documentation](self) has the rules for all operations.
///
/// The one-sided methods are called only if [`Properties::rma`] is set.
pub trait Worker: Send {
    /// The bytes with which others connect to this worker.
    fn address(&self) -> Vec<u8>;

    /// Names the worker with this address, which may be its own, without waiting for it. It is called at most
    /// once for an address, on first use; the other side may or may not do the same.
    fn connect(&mut self, address: &[u8]) -> Result<Endpoint>;

    /// Sends a copy of `message`: 1 to [`Properties::max_message`] bytes. It arrives once and whole. The caller
    /// bounds how many are on their way to one worker, and the fabric holds that many without loss.
    fn send(&mut self, to: Endpoint, message: &[u8]) -> Result<()>;

    /// Sends a copy of `head` (1 to [`MAX_INLINE`] bytes) followed by `body` as one message, if it can without
    /// copying the body, which need not be registered.
    ///
    /// # Safety
    /// `body` stays readable until `token` is done.
    unsafe fn send_with(
        &mut self,
        to: Endpoint,
        head: &[u8],
        body: Local,
        token: Token,
    ) -> Result<()>;

    /// Moves operations along and reports what has happened. Returns whether anything did.
    fn progress(&mut self, events: &mut dyn Events) -> bool;

    /// A descriptor to sleep on after [`arm`](Self::arm), the same for the worker's whole life. With `None`,
    /// the caller sleeps on [`doorbell`](Self::doorbell), or else for short times.
    fn wait_fd(&self) -> Option<RawFd>;

    /// A futex word in shared memory, for a worker that has no descriptor. A successful [`arm`](Self::arm) sets
    /// it to 1. Whoever gives the worker something to do, or wants the sleeper back, sets it to 0 and wakes it.
    /// It lives as long as the worker.
    fn doorbell(&self) -> Option<std::ptr::NonNull<std::sync::atomic::AtomicU32>> {
        None
    }

    /// Prepares to sleep, after `progress` has returned false. If this returns true, the descriptor becomes
    /// readable as soon as `progress` has work, provided that the worker is not used meanwhile. If false, call
    /// `progress` and try again. Another thread may use the worker while one sleeps on the descriptor.
    fn arm(&mut self) -> bool;

    /// Starts or continues closing every endpoint, and returns true once they are closed. Afterwards only
    /// `progress`, `arm` and `drop` are called.
    fn disconnect(&mut self) -> bool;

    /// Registers `len` bytes (not 0). Regions may overlap. With `exposed`, they can be the target of puts, gets
    /// and atomics that are addressed to this worker, and the key that others import is returned as well.
    /// Without, they are only a [`Local`] buffer, and the key is empty.
    ///
    /// # Safety
    /// The range stays mapped until it is deregistered or the worker is dropped. It is writable, unless it is
    /// not `exposed` and only ever the source of puts.
    unsafe fn register(
        &mut self,
        _start: *mut u8,
        _len: usize,
        _exposed: bool,
    ) -> Result<(Region, Vec<u8>)> {
        Err(only_messages())
    }

    /// Releases a region on which no operation is in flight.
    fn deregister(&mut self, _region: Region) {}

    /// Makes a key from [`register`](Self::register) on the worker `from` usable. It lasts until `disconnect`.
    fn import(&mut self, _from: Endpoint, _key: &[u8]) -> Result<RemoteRegion> {
        Err(only_messages())
    }

    /// Writes `source` to `target`.
    ///
    /// # Safety
    /// `source` stays readable until `token` is done, and the target's region holds the whole range.
    unsafe fn put(&mut self, _source: Local, _target: Remote, _token: Token) -> Result<()> {
        Err(only_messages())
    }

    /// Writes a copy of `source`, 1 to [`MAX_INLINE`] bytes, to `target`.
    ///
    /// # Safety
    /// The target's region holds the whole range.
    unsafe fn put_copy(&mut self, _source: &[u8], _target: Remote) -> Result<()> {
        Err(only_messages())
    }

    /// Reads `source` into `dest`.
    ///
    /// # Safety
    /// `dest` stays writable until `token` is done, and the target's region holds the whole range.
    unsafe fn get(&mut self, _dest: Local, _source: Remote, _token: Token) -> Result<()> {
        Err(only_messages())
    }

    /// Applies `atomic` to the word at `target`. The token reports the old value.
    ///
    /// # Safety
    /// The target's region holds the word.
    unsafe fn atomic(&mut self, _atomic: Atomic, _target: Remote, _token: Token) -> Result<()> {
        Err(only_messages())
    }

    /// Reports `token` once every earlier `put` and `put_copy` to `to` is visible to the target's CPUs and to
    /// every later operation from anywhere. It says nothing of messages. Several flushes may be in flight.
    fn flush(&mut self, _to: Endpoint, _token: Token) -> Result<()> {
        Err(only_messages())
    }
}

fn only_messages() -> Error {
    Error::Failed("this transport carries only messages".into())
}
