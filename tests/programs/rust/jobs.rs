//! Runs several jobs. Under a launcher they are one after another in the same processes.

use shmem::{Atomic, Shmem};

fn main() {
    let label = std::env::args().nth(1).unwrap();
    for pes in 1..=3 {
        Shmem::run(pes, |shmem| {
            let total = shmem.alloc::<usize, Atomic>(1)?;
            let context = shmem.create_context();
            total.via(&context, 0).add(0, shmem.my_pe() + 1);
            let total = total.into_mode::<shmem::Frozen>(shmem);
            // What one job leaves behind must not reach the next.
            std::mem::forget(context);
            let (row, _) = shmem.split_2d(1)?;
            if shmem.my_pe() == 0 {
                println!("{label}: {} on {} PEs", total[0], shmem.n_pes());
                std::mem::forget((total, row));
            }
            Ok(())
        });
    }
    Shmem::run(2, |shmem| {
        if shmem.my_pe() == 1 {
            shmem.barrier();
        }
        print!("no newline");
        shmem.exit(7)
    });
}
