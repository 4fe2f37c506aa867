//! The engine for memory that is not mapped. Addresses are offsets into the target's segment.
//!
//! No transport is connected yet, so neither type has a value and a job cannot span nodes.
#![allow(missing_docs, clippy::missing_safety_doc, clippy::type_complexity)]

use crate::{Atomic, Completion, Job, Result, Strided, ensure};

pub enum Net {}
pub enum Channel {}

impl Net {
    /// Collective. Calls [`Job::install_net`] if the job spans nodes, or has globals that are not mapped.
    pub(crate) fn start(job: &'static Job) -> Result {
        ensure!(!job.plan().spans_nodes(), Network, "this build cannot run a job that spans nodes");
        Ok(())
    }

    /// Collective. Completes all operations, includes a launcher barrier, and ends every thread.
    pub(crate) fn stop(&self) -> Result {
        match *self {}
    }
    pub(crate) fn heap_grew(&self, _extent: usize) -> Result {
        match *self {}
    }
    pub(crate) fn pins_memory(&self) -> bool {
        match *self {}
    }
    pub(crate) fn default_channel(&self) -> &Channel {
        match *self {}
    }
    pub(crate) fn channel(&self) -> Channel {
        match *self {}
    }
    /// Every turn of a wait calls this. Returns whether anything happened.
    pub fn poll(&self) -> bool {
        match *self {}
    }
    /// Sends the concatenation of `parts`, which may be reused on return. `pe` may be on this node.
    pub fn send(&self, _pe: usize, _tag: u128, _parts: &[&[u8]]) -> Result {
        match *self {}
    }
    /// The oldest whole message from `pe` with `tag`.
    pub fn try_receive(&self, _pe: usize, _tag: u128) -> Option<Vec<u8>> {
        match *self {}
    }
}

impl Channel {
    pub(crate) unsafe fn put(
        &self,
        _pe: usize,
        _offset: usize,
        _source: *const u8,
        _len: usize,
        _when: Completion,
    ) -> Result {
        match *self {}
    }
    pub(crate) unsafe fn get(
        &self,
        _dest: *mut u8,
        _pe: usize,
        _offset: usize,
        _len: usize,
        _when: Completion,
    ) -> Result {
        match *self {}
    }
    pub(crate) unsafe fn put_strided(
        &self,
        _pe: usize,
        _first: usize,
        _source: *const u8,
        _shape: &Strided,
    ) -> Result {
        match *self {}
    }
    pub(crate) unsafe fn get_strided(
        &self,
        _dest: *mut u8,
        _pe: usize,
        _first: usize,
        _shape: &Strided,
    ) -> Result {
        match *self {}
    }
    /// `old`, if given, gets `atomic.width` bytes.
    pub(crate) unsafe fn atomic(
        &self,
        _pe: usize,
        _offset: usize,
        _atomic: Atomic,
        _old: Option<*mut u8>,
        _when: Completion,
    ) -> Result {
        match *self {}
    }
    pub(crate) unsafe fn put_signal(
        &self,
        _pe: usize,
        _data: (usize, *const u8, usize),
        _signal: (usize, Atomic),
        _when: Completion,
    ) -> Result {
        match *self {}
    }
    /// Must also order what went to a PE of this node before later plain stores to it.
    pub(crate) fn fence(&self) -> Result {
        match *self {}
    }
    pub(crate) fn quiet(&self) -> Result {
        match *self {}
    }
}
