//! Sorts random keys. Each PE owns a range of values. A sender reserves room in the owner's buffer
//! with one fetching add, and fills it with one put.

mod mix;

use shmem::{Atomic, Private, Shared, Shmem, Sum};

const KEYS_PER_PE: usize = 100_000;

fn main() {
    Shmem::run(4, |shmem| {
        let (me, pes) = (shmem.my_pe(), shmem.n_pes());
        let owner = |key: &u32| (*key as usize * pes) >> 32;
        let bucket = shmem.alloc::<u32, Shared>(2 * KEYS_PER_PE)?;
        let received = shmem.alloc::<usize, Atomic>(1)?;

        let mut keys: Vec<_> =
            (0..KEYS_PER_PE).map(|i| mix::mix(me * KEYS_PER_PE + i) as u32).collect();
        keys.sort_unstable();
        shmem.scope(|scope| {
            for run in keys.chunk_by(|a, b| owner(a) == owner(b)) {
                let pe = owner(&run[0]);
                let place = received.on(pe).fetch_add(0, run.len());
                bucket.on(pe).put_nbi(scope, place, run);
            }
        });

        // Once no PE can put any more, the bucket is an ordinary slice.
        let mut bucket = bucket.into_mode::<Private>(shmem);
        let sorted = &mut bucket[..received.local().load(0)];
        sorted.sort_unstable();

        let count_and_sum = |keys: &[u32]| {
            let mut totals = [keys.len(), keys.iter().map(|&key| key as usize).sum()];
            shmem.reduce_in_place(&mut totals, Sum);
            totals
        };
        assert!(sorted.iter().all(|key| owner(key) == me));
        assert_eq!(count_and_sum(sorted), count_and_sum(&keys));
        if me == 0 {
            println!("bucket_sort: {KEYS_PER_PE} keys on each of {pes} PEs: correct");
        }
        Ok(())
    });
}
