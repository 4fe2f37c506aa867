//! Counts random samples into bins that are spread over the PEs, with one atomic add for each.

mod mix;

use mix::mix;
use shmem::{Atomic, DistArray, Distribution, Frozen, Op, Shmem};

const BINS_PER_PE: usize = 1000;
const SAMPLES_PER_PE: usize = 50_000;

fn main() {
    Shmem::run(4, |shmem| {
        let (me, pes) = (shmem.my_pe(), shmem.n_pes());
        let bins = pes * BINS_PER_PE;
        let counts = DistArray::<u64, Atomic>::new(shmem, bins, Distribution::Cyclic)?;

        let samples = me * SAMPLES_PER_PE..(me + 1) * SAMPLES_PER_PE;
        counts.update(samples.map(|sample| (mix(sample) % bins, Op::add(1))));
        let counts = counts.into_mode::<Frozen>(shmem);

        // Each PE counts all samples again by itself, and compares its own bins.
        let mut expected = vec![0; bins];
        (0..pes * SAMPLES_PER_PE).for_each(|sample| expected[mix(sample) % bins] += 1);
        assert!(counts.local_indices().map(|bin| &expected[bin]).eq(counts.local()));
        shmem.barrier();
        if me == 0 {
            println!("histogram: {} samples on {pes} PEs: correct", pes * SAMPLES_PER_PE);
        }
        Ok(())
    });
}
