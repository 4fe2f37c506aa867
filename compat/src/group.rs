//! Groups: ordered sets of the job's ranks.

use crate::abi::{self, Handle, PROC_NULL, UNDEFINED};
use crate::object::Kind;
use crate::{Object, Ref, Result, ensure, error, kind, world};
use farside_collectives::Members;
use std::collections::HashMap;

/// A group.
#[derive(Clone)]
pub struct Group(pub Members);

impl Kind for Group {
    kind!(Group, GROUP_NULL, ERR_GROUP, "group");
    const LEAKED: Option<&str> = Some("groups");

    fn predefine() {
        Object::predefine(abi::GROUP_EMPTY, Self(Members::all(0)));
    }
}

/// The rank of each PE of `members`.
fn ranks_by_pe(members: &Members) -> HashMap<usize, usize> {
    members.iter().zip(0..).collect()
}

impl Group {
    /// Gives the program a group of `members`.
    pub fn handle_for(members: Members) -> Handle {
        if members.is_empty() { abi::GROUP_EMPTY } else { Ref::new(Self(members)).into_handle() }
    }

    fn of(pes: impl Iterator<Item = usize>) -> Handle {
        Self::handle_for(Members::listed(&pes.collect::<Vec<_>>()))
    }

    /// This process's rank, or `MPI_UNDEFINED`.
    pub fn rank(&self) -> Result<i32> {
        Ok(self.0.rank_of(world::job()?.rank()).map_or(UNDEFINED, |rank| rank as i32))
    }

    fn pe(&self, rank: i32) -> Result<usize> {
        let size = self.0.len();
        let pe = self.0.get(rank as usize);
        pe.ok_or_else(|| {
            error!(ERR_RANK, "rank {rank} is out of range: the group has {size} ranks")
        })
    }

    /// The rank in `other` of each of `ranks`.
    pub fn translate(&self, ranks: &[i32], other: &Self) -> Result<Vec<i32>> {
        // For a few ranks, a map costs more than it saves.
        let known = (ranks.len() > 8).then(|| ranks_by_pe(&other.0));
        let find =
            |pe| known.as_ref().map_or_else(|| other.0.rank_of(pe), |map| map.get(&pe).copied());
        let one = |&rank| match rank {
            PROC_NULL => Ok(PROC_NULL),
            _ => Ok(find(self.pe(rank)?).map_or(UNDEFINED, |rank| rank as i32)),
        };
        ranks.iter().map(one).collect()
    }

    /// `MPI_IDENT`, `MPI_SIMILAR` or `MPI_UNEQUAL`.
    pub fn compare(&self, other: &Self) -> i32 {
        if self.0.iter().eq(other.0.iter()) {
            return abi::IDENT;
        }
        let same = self.0.len() == other.0.len() && self.filtered(&other.0, false).next().is_none();
        if same { abi::SIMILAR } else { abi::UNEQUAL }
    }

    /// The PEs of its members that are in `other`, or of those that are not.
    pub(crate) fn filtered(&self, other: &Members, in_other: bool) -> impl Iterator<Item = usize> {
        let known = ranks_by_pe(other);
        self.0.iter().filter(move |pe| known.contains_key(pe) == in_other)
    }

    /// Its members, and then the rest of those of `other`.
    pub fn union(&self, other: &Self) -> Handle {
        Self::of(self.0.iter().chain(other.filtered(&self.0, false)))
    }

    /// Its members that are in `other`, or those that are not.
    pub fn filter(&self, other: &Self, in_other: bool) -> Handle {
        Self::of(self.filtered(&other.0, in_other))
    }

    /// The members of these `ranks`, which are distinct, or all others.
    pub fn select(&self, ranks: impl IntoIterator<Item = i32>, include: bool) -> Result<Handle> {
        let (mut named, mut pes) = (vec![false; self.0.len()], Vec::new());
        for rank in ranks {
            pes.push(self.pe(rank)?);
            let twice = std::mem::replace(&mut named[rank as usize], true);
            ensure!(!twice, ERR_RANK, "rank {rank} is named twice");
        }
        let others = self.0.iter().zip(named).filter_map(|(pe, named)| (!named).then_some(pe));
        Ok(if include { Self::of(pes.into_iter()) } else { Self::of(others) })
    }

    /// [`select`](Self::select) for ranges of first rank, last rank and stride.
    pub fn select_ranges(&self, ranges: &[[i32; 3]], include: bool) -> Result<Handle> {
        let steps = |&[first, last, stride]: &[i32; 3]| {
            (i64::from(last) - i64::from(first))
                .checked_div(stride.into())
                .filter(|_| first == last || (first < last) == (stride > 0))
        };
        if let Some([first, last, stride]) = ranges.iter().find(|range| steps(range).is_none()) {
            return Err(error!(ERR_ARG, "stride {stride} does not lead from {first} to {last}"));
        }
        let ranks = ranges.iter().flat_map(|range| {
            (0..=steps(range).unwrap_or(0))
                .map(|i| (i64::from(range[0]) + i * i64::from(range[2])) as i32)
        });
        self.select(ranks, include)
    }
}
