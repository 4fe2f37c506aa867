//! Parts of multi-dimensional arrays, built one dimension at a time from the fastest on.

use super::construct::{Assembly, Old};
use super::{Contents, Datatype, Width};
use crate::abi::{
    self, DISTRIBUTE_BLOCK, DISTRIBUTE_CYCLIC, DISTRIBUTE_DFLT_DARG, DISTRIBUTE_NONE,
};
use crate::{Ref, Result, ensure, error};

/// The indices that are taken of one dimension: `length` of every `period`, from `start` on.
struct Selection {
    size: i64,
    start: i64,
    length: i64,
    period: i64,
}

impl Selection {
    fn of(&self, row: Old) -> Result<Datatype> {
        let [size, start, length, period] =
            [self.size, self.start, self.length, self.period].map(i128::from);
        let (mut assembly, extent) = (Assembly::default(), row.extent() as i128);
        let whole = (size - start - length + period).max(0) / period;
        assembly.add(row, start * extent, length as usize, (whole as usize, period * extent))?;
        let last = start + whole * period;
        if last < size {
            assembly.add(row, last * extent, (size - last).min(length) as usize, (1, 0))?;
        }
        assembly.finish(false)?.with_bounds(0, size * extent)
    }
}

fn nest(mut dimensions: Vec<Selection>, order: i32, old: Old) -> Result<Datatype> {
    match order {
        abi::ORDER_C => dimensions.reverse(),
        abi::ORDER_FORTRAN => {}
        _ => {
            return Err(error!(
                ERR_ARG,
                "order {order} is neither MPI_ORDER_C nor MPI_ORDER_FORTRAN"
            ));
        }
    }
    let (slowest, faster) =
        dimensions.split_last().ok_or_else(|| error!(ERR_DIMS, "there are no dimensions"))?;
    let row = faster.iter().try_fold(old.share(), |row, next| next.of(&row).map(Ref::new))?;
    slowest.of(&row)
}

impl Datatype {
    /// `MPI_Type_create_subarray`.
    pub fn subarray(
        width: Width,
        [sizes, lengths, starts]: [&[i64]; 3],
        order: i32,
        old: Old,
    ) -> Result<Ref<Self>> {
        let dimension = |i: usize| {
            let (size, length, start) = (sizes[i], lengths[i], starts[i]);
            ensure!(
                size > 0 && (0..=size).contains(&length) && (0..=size - length).contains(&start),
                ERR_ARG,
                "{length} elements from {start} on do not fit dimension {i}, which has {size}"
            );
            Ok(Selection { size, start, length, period: i64::MAX })
        };
        let datatype = nest((0..sizes.len()).map(dimension).collect::<Result<_>>()?, order, old)?;
        let contents = Contents::new(abi::COMBINER_SUBARRAY, width).integers(&[sizes.len() as i32]);
        Ok(contents
            .counts(sizes)
            .counts(lengths)
            .counts(starts)
            .integers(&[order])
            .make(&[old], datatype))
    }

    /// `MPI_Type_create_darray`.
    pub fn darray(
        width: Width,
        [ranks, rank, order]: [i32; 3],
        sizes: &[i64],
        [distributions, arguments, grid]: [&[i32]; 3],
        old: Old,
    ) -> Result<Ref<Self>> {
        ensure!((0..ranks).contains(&rank), ERR_RANK, "rank {rank} is not one of {ranks}");
        let cells = grid.iter().try_fold(1_i32, |cells, &n| cells.checked_mul(n).filter(|_| n > 0));
        ensure!(cells == Some(ranks), ERR_ARG, "the grid {grid:?} does not have {ranks} ranks");
        let dimension = |i: usize| {
            let (size, places, argument) = (sizes[i], i64::from(grid[i]), arguments[i]);
            ensure!(size > 0, ERR_ARG, "dimension {i} has size {size}");
            let length = match (distributions[i], argument) {
                (DISTRIBUTE_NONE, _) if places == 1 => size,
                (DISTRIBUTE_NONE | DISTRIBUTE_BLOCK, DISTRIBUTE_DFLT_DARG) => {
                    (size - 1) / places + 1
                }
                (DISTRIBUTE_CYCLIC, DISTRIBUTE_DFLT_DARG) => 1,
                (DISTRIBUTE_BLOCK, _) if i64::from(argument) * places >= size => argument.into(),
                (DISTRIBUTE_CYCLIC, 1..) => argument.into(),
                (kind, _) => {
                    return Err(error!(
                        ERR_ARG,
                        "distribution {kind} with argument {argument} does not fit dimension {i}"
                    ));
                }
            };
            let place = rank / grid[i + 1..].iter().product::<i32>() % grid[i];
            Ok(Selection {
                size,
                start: i64::from(place) * length,
                length,
                period: places.saturating_mul(length),
            })
        };
        let datatype = nest((0..sizes.len()).map(dimension).collect::<Result<_>>()?, order, old)?;
        let contents =
            Contents::new(abi::COMBINER_DARRAY, width).integers(&[ranks, rank, sizes.len() as i32]);
        let contents =
            contents.counts(sizes).integers(distributions).integers(arguments).integers(grid);
        Ok(contents.integers(&[order]).make(&[old], datatype))
    }
}
