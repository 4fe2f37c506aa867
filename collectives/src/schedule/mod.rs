//! Network algorithms, as lists of steps for one rank.
//!
//! A schedule does no I/O. A [`Run`] plays it over a [`Link`] without ever blocking, so blocking,
//! nonblocking and persistent calls share it, and a test can play thousands of ranks in one process.

mod algorithms;
mod rooted;
mod run;
mod spare;
#[cfg(test)]
mod tests;

pub use algorithms::Prefix;
pub use run::{Link, Run};

/// One of the three buffers of a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Buffer {
    /// The caller's input, which is only read.
    Source,
    /// The caller's output.
    Dest,
    /// Memory that the run provides.
    Scratch,
}

impl Buffer {
    /// These bytes of it.
    #[inline]
    pub fn span(self, bytes: std::ops::Range<usize>) -> Span {
        Span { buffer: self, start: bytes.start, len: bytes.len() }
    }
}

/// A stretch of a buffer, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Span {
    pub buffer: Buffer,
    pub start: usize,
    pub len: usize,
}

/// One thing that a rank does. Messages between two ranks match in the order of their steps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Step {
    /// Starts a send.
    Send { to: usize, from: Span },
    /// Starts a receive.
    Receive { from: usize, into: Span },
    /// Ends a round: waits for all that has been started.
    Wait,
    /// Copies between spans that are equal or disjoint.
    Copy { from: Span, into: Span },
    /// Combines `left`, from the lower ranks, with `right`.
    Combine { left: Span, right: Span, into: Span },
}

/// What one rank does in one collective.
#[derive(Debug)]
pub struct Schedule {
    rank: usize,
    size: usize,
    steps: Vec<Step>,
    scratch: usize,
}

impl Schedule {
    /// An empty schedule for `rank` of `size`, to which the algorithms append.
    #[inline]
    pub fn new(rank: usize, size: usize) -> Self {
        Self { rank, size, steps: spare::steps(), scratch: 0 }
    }

    /// Its steps.
    pub fn steps(&self) -> &[Step] {
        &self.steps
    }

    /// Appends a step.
    #[inline(always)]
    pub fn push(&mut self, step: Step) {
        self.steps.push(step);
    }

    /// Adds a copy that is made while the last round's messages are under way, and touches none of them.
    #[inline]
    pub fn copy_meanwhile(&mut self, from: Span, into: Span) {
        let wait = self.steps.pop_if(|last| *last == Step::Wait);
        self.push(Step::Copy { from, into });
        self.steps.extend(wait);
    }

    /// Sets `len` bytes of scratch aside, aligned to 16.
    #[inline]
    pub fn scratch(&mut self, len: usize) -> Span {
        let start = self.scratch;
        self.scratch += len.next_multiple_of(16);
        Buffer::Scratch.span(start..start + len)
    }
}

impl Span {
    /// These bytes of it.
    #[inline]
    pub fn part(self, bytes: std::ops::Range<usize>) -> Self {
        self.buffer.span(self.start + bytes.start..self.start + bytes.end)
    }
}
