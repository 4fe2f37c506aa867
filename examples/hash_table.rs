//! A hash table that is spread over the PEs, with linear probing. A compare-and-swap claims a slot,
//! so inserts need no lock and no help from the slot's owner.

mod mix;

use shmem::{Atomic, DistArray, Distribution, Frozen, Op, Shared, Shmem};

const KEYS_PER_PE: usize = 2000;
/// The key of a slot that nobody has claimed.
const FREE: usize = 0;

fn main() {
    Shmem::run(4, |shmem| {
        let (me, pes) = (shmem.my_pe(), shmem.n_pes());
        let (last_key, slots) = (pes * KEYS_PER_PE, 4 * pes * KEYS_PER_PE);
        let probes = |key| (mix::mix(key) % slots..slots).chain(0..slots);
        let keys = DistArray::<usize, Atomic>::new(shmem, slots, Distribution::Block)?;
        let values = DistArray::<usize, Shared>::new(shmem, slots, Distribution::Block)?;

        for key in (1 + me..=last_key).step_by(pes) {
            let claim =
                |&slot: &_| [FREE, key].contains(&keys.fetch(slot, Op::compare_swap(FREE, key)));
            values.write(probes(key).find(claim).ok_or("the table is full")?, key * key);
        }

        let (keys, values) = (keys.into_mode::<Frozen>(shmem), values.into_mode::<Frozen>(shmem));
        let find = |key| {
            let held = probes(key).map(|slot| (slot, keys.read(slot)));
            let found = held.take_while(|&(_, held)| held != FREE).find(|&(_, held)| held == key);
            found.map(|(slot, _)| values.read(slot))
        };
        // Look up what the next PE inserted, and as many keys that nobody did.
        for key in (1 + (me + 1) % pes..=2 * last_key).step_by(pes) {
            assert_eq!(find(key), (key <= last_key).then_some(key * key));
        }
        shmem.barrier();
        if me == 0 {
            println!("hash_table: {KEYS_PER_PE} keys on each of {pes} PEs: correct");
        }
        Ok(())
    });
}
