//! Streams of puts, gets and atomics on symmetric memory, and how they are ordered and completed.
//!
//! Each operation is an inlined mapped path and one cold call. A mapped operation is complete when
//! it returns, but for the CPU's store buffer, so `fence` and `quiet` are CPU fences.

mod atomic;
mod transfer;

use crate::net::Channel;
use crate::route::ROUTES;
use crate::{Job, Result, error};
use std::sync::OnceLock;
use std::sync::atomic::{Ordering, fence};

/// When an operation is done with the origin's buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Completion {
    /// When it returns.
    Blocking,
    /// By the end of the next `quiet`.
    Nonblocking,
}

/// A stream of operations that is ordered and completed apart from all others. Any number of
/// threads may use it at once.
///
/// Targets are a symmetric address and a PE, and both are checked. The local buffer is not: every
/// unsafe method's caller promises that it is valid for the whole transfer until the operation is
/// done with it, and that no Rust reference forbids the access at either end.
pub struct Context {
    /// Made on first use. The default context has none of its own.
    channel: Option<OnceLock<Channel>>,
}

impl Default for Context {
    fn default() -> Self {
        Self::new()
    }
}

impl Context {
    /// A new context, which must be quiet and dropped before the job ends.
    pub const fn new() -> Self {
        Self { channel: Some(OnceLock::new()) }
    }

    /// A handle to the job's default context.
    pub const fn shared() -> Self {
        Self { channel: None }
    }

    #[inline]
    fn channel(&self, job: &'static Job) -> Result<&Channel> {
        let net =
            job.net().ok_or_else(|| error!(Network, "no route to memory that is not mapped"))?;
        Ok(self
            .channel
            .as_ref()
            .map_or(net.default_channel(), |own| own.get_or_init(|| net.channel())))
    }

    /// The channel and the target's offset, for an operation that may be able to join an open batch. It
    /// refuses nothing: what it does not recognise takes the cold path.
    #[inline(always)]
    fn stream(&self, address: *const u8, len: usize) -> Option<(&Channel, usize)> {
        let job = Job::current().ok()?;
        let channel = match &self.channel {
            None => job.net()?.default_channel(),
            Some(own) => own.get()?,
        };
        Some((channel, job.offset_of(address, len)?))
    }

    /// The channel, if anything may have been sent on it.
    fn used_channel(&self) -> Result<Option<&Channel>> {
        let net = Job::current()?.net();
        Ok(self.channel.as_ref().map_or(net.map(|net| net.default_channel()), OnceLock::get))
    }

    /// Earlier writes to each PE arrive there before later ones.
    #[inline(always)]
    pub fn fence(&self) -> Result {
        #[cold]
        fn cold(context: &Context) -> Result {
            context.used_channel()?.map_or(Ok(()), Channel::fence)
        }
        fence(Ordering::Release);
        if ROUTES.all_mapped() { Ok(()) } else { cold(self) }
    }

    /// All earlier operations are complete, and visible to every PE.
    #[inline(always)]
    pub fn quiet(&self) -> Result {
        self.complete_remote()?;
        fence(Ordering::SeqCst);
        Ok(())
    }

    /// Completes the operations that are not loads and stores. That is all of `quiet` that is
    /// needed before a release store, such as the one that enters a barrier.
    #[inline(always)]
    pub fn complete_remote(&self) -> Result {
        #[cold]
        fn cold(context: &Context) -> Result {
            context.used_channel()?.map_or(Ok(()), Channel::quiet)
        }
        if ROUTES.all_mapped() { Ok(()) } else { cold(self) }
    }
}
