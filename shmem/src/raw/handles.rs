//! The teams and contexts that a program holds by handle, and that finalize destroys.
//!
//! A handle is the object's address, so an operation needs no look-up. The predefined ones are
//! small numbers, which C can use in static initializers.

use super::{Ctx, Library, Team};
use farside_runtime::{Error, Result, error, observe};
use std::collections::HashMap;
use std::ptr::with_exposed_provenance;
use std::sync::Mutex;

/// A `shmem_team_t`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub struct TeamHandle(usize);

/// A `shmem_ctx_t`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub struct CtxHandle(usize);

const TEAMS: &str = "teams";
const CONTEXTS: &str = "contexts";

#[derive(Default)]
pub(super) struct Handles {
    teams: Mutex<HashMap<TeamHandle, Box<Team>>>,
    contexts: Mutex<HashMap<CtxHandle, (Box<Ctx>, TeamHandle)>>,
}

impl Handles {
    pub(super) fn quiet_all(&self) -> Result {
        self.contexts.lock().unwrap().values().try_for_each(|(ctx, _)| ctx.context().quiet())
    }
}

/// Completes a context that the program has given up, and frees it. While checks are on its address
/// is never reused, so that a later use is found without a look-up.
fn retire(handle: CtxHandle, mut ctx: Box<Ctx>) -> Result {
    observe::destroyed(CONTEXTS, handle.0);
    ctx.context().quiet()?;
    if observe::checking() {
        *ctx = Ctx::destroyed();
        std::mem::forget(ctx);
    }
    Ok(())
}

fn unknown(what: &str, handle: usize) -> Error {
    error!(
        InvalidArgument,
        "{handle:#x} is not a {what} that the program created and has not destroyed"
    )
}

impl TeamHandle {
    /// No team.
    pub const INVALID: Self = Self(0);
    /// All PEs.
    pub const WORLD: Self = Self(1);
    /// The PEs of this node.
    pub const SHARED: Self = Self(2);

    /// Keeps `team` until it is destroyed or the library is finalized.
    pub fn new(team: Team) -> Result<Self> {
        let team = Box::new(team);
        let handle = Self((&raw const *team).expose_provenance());
        Library::current()?.handles.teams.lock().unwrap().insert(handle, team);
        observe::created(TEAMS, handle.0);
        Ok(handle)
    }

    /// The team, unless the handle is [`INVALID`](Self::INVALID).
    ///
    /// # Safety
    /// The handle is one of the constants, or a team that is not destroyed while the result lives.
    #[inline]
    pub unsafe fn get<'a>(self) -> Result<Option<&'a Team>> {
        let library = Library::current()?;
        Ok(match self {
            Self::WORLD => Some(library.world()),
            Self::SHARED => Some(library.shared()),
            Self::INVALID => None,
            Self(address) => {
                if observe::checking() {
                    self.check_alive(library)?;
                }
                // SAFETY: the caller's promise.
                Some(unsafe { &*with_exposed_provenance::<Team>(address) })
            }
        })
    }

    #[cold]
    fn check_alive(self, library: &Library) -> Result {
        let teams = library.handles.teams.lock().unwrap();
        teams.get(&self).map(drop).ok_or_else(|| unknown("team", self.0))
    }

    /// Collective. Destroys the team and its contexts.
    ///
    /// # Safety
    /// None of them is in use or is used again.
    pub unsafe fn destroy(self) -> Result {
        let handles = &Library::current()?.handles;
        if self == Self::INVALID {
            return Ok(());
        }
        let team =
            handles.teams.lock().unwrap().remove(&self).ok_or_else(|| unknown("team", self.0))?;
        let contexts: Vec<_> =
            handles.contexts.lock().unwrap().extract_if(|_, (_, owner)| *owner == self).collect();
        observe::destroyed(TEAMS, self.0);
        contexts.into_iter().try_for_each(|(handle, (ctx, _))| retire(handle, ctx))?;
        team.destroy()
    }
}

impl CtxHandle {
    /// No context.
    pub const INVALID: Self = Self(0);
    /// The default context.
    pub const DEFAULT: Self = Self(1);

    /// A new context of `team`, or [`INVALID`](Self::INVALID) if the team is.
    ///
    /// # Safety
    /// As for [`TeamHandle::get`].
    pub unsafe fn new(team: TeamHandle) -> Result<Self> {
        // SAFETY: the caller's promise.
        let Some(members) = (unsafe { team.get()? }) else { return Ok(Self::INVALID) };
        let ctx = Box::new(Ctx::new(Some(members).filter(|_| team != TeamHandle::WORLD)));
        let handle = Self((&raw const *ctx).expose_provenance());
        Library::current()?.handles.contexts.lock().unwrap().insert(handle, (ctx, team));
        observe::created(CONTEXTS, handle.0);
        Ok(handle)
    }

    /// The context.
    ///
    /// # Safety
    /// The handle is one of the constants, or a context that is not destroyed while the result lives.
    #[inline(always)]
    pub unsafe fn get<'a>(self) -> Result<&'a Ctx> {
        match self {
            Self::DEFAULT => Ok(Ctx::DEFAULT),
            Self::INVALID => Err(error!(InvalidArgument, "the context is SHMEM_CTX_INVALID")),
            // SAFETY: the caller's promise.
            Self(address) => Ok(unsafe { &*with_exposed_provenance(address) }),
        }
    }

    /// The team that it was made from.
    pub fn team(self) -> Result<TeamHandle> {
        let contexts = Library::current()?.handles.contexts.lock().unwrap();
        match self {
            Self::INVALID => Ok(TeamHandle::INVALID),
            Self::DEFAULT => Ok(TeamHandle::WORLD),
            _ => {
                contexts.get(&self).map(|&(_, team)| team).ok_or_else(|| unknown("context", self.0))
            }
        }
    }

    /// Completes its operations and destroys it.
    ///
    /// # Safety
    /// It is not in use and is not used again.
    pub unsafe fn destroy(self) -> Result {
        let contexts = &Library::current()?.handles.contexts;
        if self == Self::INVALID {
            return Ok(());
        }
        let (ctx, _) =
            contexts.lock().unwrap().remove(&self).ok_or_else(|| unknown("context", self.0))?;
        retire(self, ctx)
    }
}
