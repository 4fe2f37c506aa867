//! Passes a token round a ring of PEs. Each adds its own number.

use shmem::{Atomic, Cmp, Shmem};

fn main() {
    // Starts 4 PEs, unless a launcher such as oshrun has started this process as one.
    Shmem::run(4, |shmem| {
        let (me, pes) = (shmem.my_pe(), shmem.n_pes());
        let token = shmem.alloc::<usize, Atomic>(1)?;

        let received = if me == 0 { 1 } else { token.wait_until(0, Cmp::Ne, 0) };
        token.on((me + 1) % pes).store(0, received + me);

        if me == 0 {
            let total = token.wait_until(0, Cmp::Ne, 0);
            assert_eq!(total, 1 + (0..pes).sum::<usize>());
            println!("ring: the token came back from {pes} PEs as {total}: correct");
        }
        Ok(())
    });
}
