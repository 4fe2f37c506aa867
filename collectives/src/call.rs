//! What a member says about the collective that it is in. Members compare these at every step,
//! which costs nothing, so a disagreement is an error and never a wild access.

use farside_runtime::{Result, error};
use std::fmt;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Kind {
    Barrier,
    Agreement,
    Broadcast,
    Gather,
    AllToAll,
    Reduction,
    InclusiveScan,
    ExclusiveScan,
    RootedReduction,
    /// The second step of any of them: peers have finished with each other's buffers.
    Release,
}

/// A kind, a detail (the root, or the width of an element) and a length.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Call {
    pub(crate) what: u32,
    pub(crate) len: usize,
}

impl Call {
    pub(crate) const BARRIER: Self = Self::new(Kind::Barrier, 0, 0);
    pub(crate) const RELEASE: Self = Self::new(Kind::Release, 0, 0);

    #[inline]
    pub(crate) const fn new(kind: Kind, detail: usize, len: usize) -> Self {
        Self { what: kind as u32 | (detail as u32) << 4, len }
    }

    /// Refuses the call of `pe` unless it is this one.
    #[inline]
    pub(crate) fn expect_of(self, pe: impl FnOnce() -> usize, theirs: Self) -> Result {
        if self == theirs {
            return Ok(());
        }
        Err(error!(Mismatch, "PEs disagree: this one is in {self}, but PE {} is in {theirs}", pe()))
    }
}

impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (detail, len) = (self.what >> 4, self.len);
        // In the order of `Kind`.
        match self.what & 15 {
            0 => write!(f, "a barrier"),
            1 => write!(f, "a call that allocates or frees"),
            2 => write!(f, "a broadcast of {len} bytes from root {detail}"),
            3 => write!(f, "a gather of {len} bytes"),
            4 => write!(f, "an all-to-all of {len} bytes"),
            5 => write!(f, "a reduction of {len} bytes in elements of {detail}"),
            6 => write!(f, "an inclusive scan of {len} bytes in elements of {detail}"),
            7 => write!(f, "an exclusive scan of {len} bytes in elements of {detail}"),
            8 => write!(f, "a reduction of {len} bytes to root {detail}"),
            _ => write!(f, "the end of another collective"),
        }
    }
}
