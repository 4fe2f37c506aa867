//! The network's state: for each worker, the steps that its progress will take, in any order.

use std::os::fd::OwnedFd;
use std::sync::atomic::Ordering::Acquire;
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::{ptr, slice};

use super::Random;
use crate::fabric::{Atomic, AtomicOp, Local, Token};

pub struct World {
    pub random: Random,
    pub queue_depth: usize,
    pub stations: Vec<Station>,
    pub issued: u64,
}

// SAFETY: the pointers in it are buffers that callers have lent, and are used under the lock.
unsafe impl Send for World {}

/// What the network holds for one worker.
pub struct Station {
    pub steps: Vec<Step>,
    /// The start, length and exposure of each live region.
    pub regions: Vec<Option<(usize, usize, bool)>>,
    /// Write-backs of atomics come before anything else at the next progress.
    pub write_back: Option<(*mut u8, usize, u64, usize, Step)>,
    pub wake: OwnedFd,
    pub armed: bool,
    pub cut: bool,
}

/// Something that will happen during a station's progress.
pub enum Step {
    /// At the origin: read the body, and send the message on.
    Compose {
        to: usize,
        head: Vec<u8>,
        body: Local,
        token: Token,
    },
    /// At the origin: read the source, and send it on in pieces.
    Load {
        id: u64,
        to: usize,
        source: Local,
        dest: *mut u8,
        token: Token,
    },
    /// At the origin, once the earlier puts have landed.
    Flush {
        id: u64,
        to: usize,
        token: Token,
    },
    Message(Vec<u8>),
    Store {
        id: u64,
        from: usize,
        dest: *mut u8,
        bytes: Vec<u8>,
    },
    Read {
        from: usize,
        source: *mut u8,
        dest: Local,
        token: Token,
    },
    Atomic {
        from: usize,
        word: *mut u8,
        atomic: Atomic,
        token: Token,
    },
    /// At the origin: deliver what a get read, and report it.
    Arrive {
        dest: Local,
        bytes: Vec<u8>,
        token: Token,
    },
    Done(Token, u64),
    Failed(usize),
}

impl World {
    pub fn schedule(&mut self, at: usize, step: Step) {
        let station = &mut self.stations[at];
        if !station.cut {
            station.steps.push(step);
            if std::mem::take(&mut station.armed) {
                rustix::io::write(&station.wake, &1u64.to_ne_bytes())
                    .expect("a write to an eventfd");
            }
        }
    }

    /// Sends a put on its way, in two pieces if it is longer than a word.
    pub fn store(&mut self, id: u64, from: usize, to: usize, dest: *mut u8, bytes: &[u8]) {
        let cut = if bytes.len() > 8 { 1 + self.random.below(bytes.len() - 1) } else { 0 };
        self.schedule(to, Step::Store { id, from, dest, bytes: bytes[..cut].to_vec() });
        self.schedule(
            to,
            Step::Store { id, from, dest: dest.wrapping_add(cut), bytes: bytes[cut..].to_vec() },
        );
    }

    /// Carries out one step at `own`, and returns a message or completion to report, or the step if it must wait.
    ///
    /// # Safety
    /// The step's buffers are still lent to it, as the contract says.
    pub unsafe fn take(&mut self, own: usize, step: Step) -> Option<Step> {
        // SAFETY: the caller's promise, for all the copies here.
        let read = |start: *mut u8, len| unsafe { slice::from_raw_parts(start, len) }.to_vec();
        // SAFETY: as above.
        let write = |dest, bytes: Vec<u8>| unsafe { ptr::copy(bytes.as_ptr(), dest, bytes.len()) };
        match step {
            Step::Compose { to, head, body, token } => {
                self.schedule(to, Step::Message([head, read(body.start, body.len)].concat()));
                self.schedule(own, Step::Done(token, 0));
            }
            Step::Load { id, to, source, dest, token } => {
                self.store(id, own, to, dest, &read(source.start, source.len));
                self.schedule(own, Step::Done(token, 0));
            }
            Step::Flush { id: flush, to, token } => {
                let loading = |step: &Step| matches!(*step, Step::Load { id, to: t, .. } if id < flush && t == to);
                let flying = |step: &Step| matches!(*step, Step::Store { id, from, .. } if id < flush && from == own);
                let target = &self.stations[to];
                let waits = target.cut
                    || target.steps.iter().any(flying)
                    || self.stations[own].steps.iter().any(loading);
                self.schedule(own, if waits { step } else { Step::Done(token, 0) });
            }
            Step::Store { dest, bytes, .. } => write(dest, bytes),
            Step::Read { from, source, dest, token } => {
                self.schedule(from, Step::Arrive { dest, bytes: read(source, dest.len), token });
            }
            Step::Arrive { dest, bytes, token } => {
                write(dest.start, bytes);
                return Some(Step::Done(token, 0));
            }
            Step::Atomic { from, word, atomic: Atomic { op, width, operand, compare }, token } => {
                // SAFETY: the word is aligned, and in a live region.
                let old = unsafe {
                    match width {
                        4 => AtomicU32::from_ptr(word.cast()).load(Acquire).into(),
                        _ => AtomicU64::from_ptr(word.cast()).load(Acquire),
                    }
                };
                let new = match op {
                    AtomicOp::Add => old.wrapping_add(operand),
                    AtomicOp::And => old & operand,
                    AtomicOp::Or => old | operand,
                    AtomicOp::Xor => old ^ operand,
                    AtomicOp::CompareSwap if (old ^ compare) << (64 - 8 * width) != 0 => old,
                    AtomicOp::Swap | AtomicOp::CompareSwap => operand,
                };
                self.stations[own].write_back =
                    Some((word, width, new, from, Step::Done(token, old)));
            }
            Step::Message(_) | Step::Done(..) | Step::Failed(_) => return Some(step),
        }
        None
    }
}
