//! Checks that all members of a team ask for the same thing.
//!
//! Each collective call that changes what a PE may do with memory starts by comparing a
//! [`Request`]. The comparison is a barrier, and when it passes all members are in the same call.
//! Only when it fails do they exchange words, for the message.

use bytemuck::Pod;
use farside_collectives::Group;
use farside_runtime::{Result, error};
use std::fmt;

#[derive(Clone, Copy)]
pub(crate) enum Kind {
    Allocate,
    ChangeMode,
    Resize,
    Reclaim,
    Distribute,
    Collect,
    Exchange,
    Split,
    Finish,
}

/// What a PE asks for.
#[derive(Clone, Copy)]
pub(crate) struct Request<'a> {
    words: [u64; 2],
    /// Completes "this PE ...".
    text: fmt::Arguments<'a>,
}

impl<'a> Request<'a> {
    /// The top four bits of `detail` do not count.
    #[inline]
    pub(crate) fn new(kind: Kind, number: usize, detail: u64, text: fmt::Arguments<'a>) -> Self {
        Self { words: [number as u64, detail << 4 | kind as u64], text }
    }

    /// Refuses unless all members make this request. Returns whether their `extra` is the same too.
    #[inline]
    pub(crate) fn agree(self, group: &mut Group, extra: u64) -> Result<bool> {
        if group.agree([self.words[0], self.words[1], extra])?.is_none() {
            return Ok(true);
        }
        self.compare(group).map(|()| false)
    }

    #[cold]
    fn compare(self, group: &mut Group) -> Result {
        let all = group.gather_values(self.words)?;
        let Some(rank) = all.iter().position(|&words| words != self.words) else { return Ok(()) };
        let texts = collect(group, format!("{}\n", self.text).as_bytes())?;
        let texts = String::from_utf8_lossy(&texts);
        let (pe, theirs) = (group.members().pe(rank), texts.lines().nth(rank).unwrap_or_default());
        Err(error!(Mismatch, "PEs disagree: this one {}, but PE {pe} {theirs}", self.text))
    }
}

/// Joins the members' sources, of any lengths. All members have just agreed to make this call, so
/// the lengths that they exchange are true.
pub(crate) fn collect<T: Pod>(group: &mut Group, source: &[T]) -> Result<Vec<T>> {
    let mut bounds = vec![0];
    for len in group.gather_values(source.len())? {
        bounds.push(bounds[bounds.len() - 1] + len);
    }
    let mut all = vec![T::zeroed(); bounds[bounds.len() - 1]];
    // SAFETY: both buffers are borrowed, and have the lengths that the bounds give.
    unsafe {
        group.all_gather_between(all.as_mut_ptr().cast(), source.as_ptr().cast(), |rank| {
            bounds[rank] * size_of::<T>()
        })?;
    }
    Ok(all)
}
