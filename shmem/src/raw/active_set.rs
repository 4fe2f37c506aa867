//! The active sets of the deprecated collectives, as teams that are made on first use.
//!
//! `pSync` is never read or written, so a program that reuses one too early, or makes it too
//! short, still works. Its address matters only where threads may run two collectives of one set at
//! once: it is then all that tells them apart.

use super::{Library, Team, ThreadLevel};
use farside_collectives::derive_id;
use farside_runtime::{Result, check_symmetric, ensure, error};
use std::collections::BTreeMap;
use std::sync::RwLock;

/// The arguments that name an active set.
#[derive(Clone, Copy, Debug)]
pub struct ActiveSet {
    /// `PE_start`.
    pub start: i32,
    /// `logPE_stride`.
    pub log_stride: i32,
    /// `PE_size`.
    pub size: i32,
    /// `pSync`.
    pub sync: *const u8,
}

/// The three numbers, and the offset of `pSync` if it matters.
type Key = (i32, i32, i32, Option<usize>);

#[derive(Default)]
pub(super) struct ActiveSets(RwLock<BTreeMap<Key, Box<Team>>>);

impl ActiveSet {
    /// The team. The first call for a set is collective over it.
    #[inline]
    pub fn team(self) -> Result<&'static Team> {
        let library = Library::current()?;
        check_symmetric(self.sync, 1, true)?;
        let threaded = library.thread_level() == ThreadLevel::Multiple;
        if !threaded
            && (self.start, self.log_stride, self.size as usize) == (0, 0, library.job().size())
        {
            return Ok(library.world());
        }
        let sync = library.job().offset_of(self.sync, 1).filter(|_| threaded);
        self.find(library, (self.start, self.log_stride, self.size, sync))
    }

    fn find(self, library: &'static Library, key: Key) -> Result<&'static Team> {
        let teams = &library.active_sets.0;
        let known = teams.read().unwrap().get(&key).map(|team| &raw const **team);
        let team = match known {
            Some(team) => team,
            None => {
                // Opening waits for other PEs, so it holds no lock.
                let team = Box::new(self.open(library, derive_id(("active set", key)))?);
                &raw const **teams.write().unwrap().entry(key).or_insert(team)
            }
        };
        // SAFETY: the box stays in the map until finalize.
        Ok(unsafe { &*team })
    }

    fn open(self, library: &'static Library, id: u64) -> Result<Team> {
        let Self { start, log_stride, size, .. } = self;
        let (job, set) =
            (library.job(), format!("PE_start {start}, logPE_stride {log_stride}, PE_size {size}"));
        let stride = (0..32).contains(&log_stride).then(|| 1 << log_stride);
        let members = stride.and_then(|stride| {
            library.world().members().subset(start as usize, stride, size as usize)
        });
        let members = members.ok_or_else(|| {
            error!(
                InvalidPe,
                "the active set ({set}) is out of range: the job has {} PEs",
                job.size()
            )
        })?;
        ensure!(
            members.rank_of(job.rank()).is_some(),
            InvalidPe,
            "this PE is not in the active set ({set})"
        );
        Team::open(job, id, members)
    }
}
