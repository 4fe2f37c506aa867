//! Cartesian topologies. Ranks are in row-major order, and are never reordered.

use super::{Comm, Topology};
use crate::abi::{Handle, PROC_NULL};
use crate::{Object, Result, ensure, error};
use farside_collectives::{Members, derive_id};

/// A grid.
#[derive(Clone, Debug)]
pub struct Grid {
    /// The length of each dimension.
    pub lengths: Vec<i32>,
    /// Whether each wraps around, as 0 or 1.
    pub periodic: Vec<i32>,
}

impl Grid {
    /// Checks the lengths.
    pub fn new(lengths: &[i32], periodic: &[i32]) -> Result<Self> {
        ensure!(
            lengths.iter().all(|&length| length > 0),
            ERR_DIMS,
            "the dimensions {lengths:?} are not all positive"
        );
        Ok(Self {
            lengths: lengths.to_vec(),
            periodic: periodic.iter().map(|&flag| (flag != 0).into()).collect(),
        })
    }

    /// The number of ranks.
    pub fn size(&self) -> usize {
        self.lengths.iter().fold(1, |size, &length| size.saturating_mul(length as usize))
    }

    /// The coordinates of `rank`.
    pub fn coordinates(&self, rank: i32) -> Result<Vec<i32>> {
        ensure!(
            (rank as usize) < self.size(),
            ERR_RANK,
            "rank {rank} is not on a grid of {}",
            self.size()
        );
        let (mut coordinates, mut rest) = (self.lengths.clone(), rank);
        for place in coordinates.iter_mut().rev() {
            (*place, rest) = (rest % *place, rest / *place);
        }
        Ok(coordinates)
    }

    fn wrap(&self, dimension: usize, place: i64) -> Option<i32> {
        let wrapped = place.rem_euclid(self.lengths[dimension].into());
        (wrapped == place || self.periodic[dimension] != 0).then_some(wrapped as i32)
    }

    /// The rank at `coordinates`.
    pub fn rank(&self, coordinates: &[i32]) -> Result<i32> {
        let rank = coordinates.iter().enumerate().try_fold(0, |rank, (dimension, &place)| {
            Some(rank * self.lengths[dimension] + self.wrap(dimension, place.into())?)
        });
        rank.ok_or_else(|| {
            error!(ERR_ARG, "{coordinates:?} is outside the grid {:?}", self.lengths)
        })
    }

    /// The ranks that lie `distance` before and after `rank`, or `MPI_PROC_NULL`.
    pub fn shift(&self, rank: usize, dimension: i32, distance: i32) -> Result<[i32; 2]> {
        let (index, count) = (dimension as usize, self.lengths.len());
        ensure!(index < count, ERR_DIMS, "there is no dimension {dimension} among {count}");
        let step: i32 = self.lengths[index + 1..].iter().product();
        let own = rank as i32 / step % self.lengths[index];
        Ok([-1, 1].map(|sign| {
            let place = self.wrap(index, i64::from(own) + sign * i64::from(distance));
            place.map_or(PROC_NULL, |place| rank as i32 + (place - own) * step)
        }))
    }
}

impl Object<Comm> {
    /// `MPI_Cart_create`.
    pub fn with_grid(&self, grid: Grid) -> Result<Handle> {
        self.with_topology(grid.size(), Topology::Grid(grid))
    }

    /// `MPI_Cart_sub`.
    pub fn subgrid(&self, keep: &[i32]) -> Result<Handle> {
        let grid = self.grid()?;
        let only = |values: &[i32], kept: bool| -> Vec<i32> {
            values
                .iter()
                .zip(keep)
                .filter(|&(_, &keep)| (keep != 0) == kept)
                .map(|(&value, _)| value)
                .collect()
        };
        let fixed = |rank: usize| grid.coordinates(rank as i32).ok().map(|all| only(&all, false));
        let own = fixed(self.rank);
        let pes: Vec<_> = (0..self.size())
            .filter(|&rank| fixed(rank) == own)
            .map(|rank| self.local.pe(rank))
            .collect();
        let part =
            Grid { lengths: only(&grid.lengths, true), periodic: only(&grid.periodic, true) };
        Ok(self.arranged(
            derive_id((self.next_id(()), own)),
            Members::listed(&pes),
            Topology::Grid(part),
        ))
    }
}

/// `MPI_Dims_create`: fills the zeros of `lengths` with falling factors that are as close as can be.
pub fn balance(ranks: i32, lengths: &mut [i32]) -> Result {
    ensure!(ranks > 0, ERR_ARG, "nnodes {ranks} is not positive");
    let free = lengths.iter().filter(|&&length| length == 0).count();
    let divide =
        |rest: i32, &length: &i32| (length > 0 && rest % length == 0).then(|| rest / length);
    let rest = lengths.iter().filter(|&&length| length != 0).try_fold(ranks, divide);
    let rest = rest.filter(|&rest| free != 0 || rest == 1);
    let rest =
        rest.ok_or_else(|| error!(ERR_DIMS, "{ranks} ranks do not fill a grid of {lengths:?}"))?;
    let small = (1..=rest.isqrt()).filter(|divisor| rest % divisor == 0);
    let mut divisors: Vec<_> = small.flat_map(|divisor| [divisor, rest / divisor]).collect();
    divisors.sort_unstable();
    divisors.dedup();
    // No number of ranks has 32 factors above 1.
    let mut best = Vec::new();
    search(&divisors, rest, free.min(32), &mut Vec::new(), &mut best);
    let mut factors = best.into_iter();
    lengths
        .iter_mut()
        .filter(|length| **length == 0)
        .for_each(|length| *length = factors.next().unwrap_or(1));
    Ok(())
}

/// Extends `chosen` by `count` falling factors of `rest`, and keeps the list with the least spread.
/// Among those, it is the one whose smallest factors are largest.
fn search(divisors: &[i32], rest: i32, count: usize, chosen: &mut Vec<i32>, best: &mut Vec<i32>) {
    let spread =
        |list: &[i32]| list.first().zip(list.last()).map_or(i32::MAX, |(most, least)| most - least);
    if count == 0 {
        let fuller = chosen.iter().rev().gt(best.iter().rev());
        if (spread(chosen), !fuller) < (spread(best), true) {
            best.clone_from(chosen);
        }
        return;
    }
    let least_at_most = f64::from(rest).powf(1.0 / count as f64) + 1e-6;
    let most = chosen.last().copied().unwrap_or(rest);
    let enough = |factor: i32| i64::from(factor).saturating_pow(count as u32) >= rest.into();
    for &factor in
        divisors.iter().filter(|&&factor| factor <= most && rest % factor == 0 && enough(factor))
    {
        if chosen.first().unwrap_or(&factor) - least_at_most as i32 > spread(best) {
            return;
        }
        chosen.push(factor);
        search(divisors, rest / factor, count - 1, chosen, best);
        chosen.pop();
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn grids_are_as_even_as_can_be() {
        let cases: [(i32, &[i32], &[i32]); 7] = [
            (6, &[0, 0], &[3, 2]),
            (7, &[0, 0], &[7, 1]),
            (6, &[0, 3, 0], &[2, 3, 1]),
            (5616, &[0; 4], &[13, 9, 8, 6]),
            (360, &[0, 0, 0], &[10, 6, 6]),
            (1, &[], &[]),
            (2_095_133_040, &[0; 6], &[39, 38, 36, 35, 34, 33]),
        ];
        for (ranks, given, expected) in cases {
            let mut lengths = given.to_vec();
            super::balance(ranks, &mut lengths).unwrap();
            assert_eq!(lengths, expected);
        }
        assert!(super::balance(7, &mut [0, 3, 0]).is_err());
    }
}
