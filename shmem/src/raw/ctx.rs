//! Communication contexts.

use super::Team;
use farside_collectives::Members;
use farside_runtime::{Context, Error, Result, error};

/// A context, with the numbering of PEs that its operations use.
pub struct Ctx {
    context: Context,
    /// `None` for the world's numbering.
    members: Option<Members>,
}

static DEFAULT: Ctx = Ctx { context: Context::shared(), members: None };

impl Ctx {
    /// The default context.
    pub const DEFAULT: &'static Self = &DEFAULT;

    /// A new context of `team`, or of the world. It must be quiet when it is dropped.
    pub fn new(team: Option<&Team>) -> Self {
        Self { context: Context::new(), members: team.map(|team| team.members().clone()) }
    }

    /// What stands in for a destroyed context while checks are on. It refuses every PE.
    pub(super) const fn destroyed() -> Self {
        Self { context: Context::new(), members: Some(Members::all(0)) }
    }

    /// Its operations, which take PEs of the world team.
    #[inline(always)]
    pub fn context(&self) -> &Context {
        &self.context
    }

    /// The world's number for the context's `pe`. The operations check the world's own numbers.
    #[inline(always)]
    pub fn world_pe(&self, pe: usize) -> Result<usize> {
        #[cold]
        fn out_of_range(pe: usize, members: &Members) -> Error {
            let Some(last) = members.len().checked_sub(1) else {
                return error!(InvalidArgument, "the context has been destroyed");
            };
            let pe = pe as isize;
            error!(InvalidPe, "PE {pe} is out of range: the context's team has PEs 0 to {last}")
        }
        let Some(members) = &self.members else { return Ok(pe) };
        members.get(pe).ok_or_else(|| out_of_range(pe, members))
    }
}
