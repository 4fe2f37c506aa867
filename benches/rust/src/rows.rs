//! The rows of `shmem_rows.c` in safe Rust, but for those on global variables, which Rust lacks.
//! PE 0 is the origin and the last PE the target.

use crate::timing::Timer;
use crate::{KIB, MIB, PAGE};
use shmem::{Atomic, Cmp, Landing, Outcome, Private, Shared, Shmem, Strides, Sum, bytemuck};
use std::hint::black_box;

const BUFFER: usize = 64 * MIB;
const TABLE_WORDS: usize = 16 * MIB;

pub fn run(shmem: &Shmem, timer: Timer) -> Outcome {
    let rows = Rows { shmem, timer, me: shmem.my_pe(), target: shmem.n_pes() - 1 };
    let mut room = Vec::new();
    let local = crate::page_aligned(&mut room, BUFFER);
    rows.words()?;
    rows.atomics()?;
    rows.transfers(local)?;
    rows.strided(bytemuck::cast_slice_mut(local))?;
    rows.collectives()
}

struct Rows<'s> {
    shmem: &'s Shmem,
    timer: Timer<'s>,
    me: usize,
    target: usize,
}

impl Rows<'_> {
    /// A row in which only the origin works, and then completes its operations.
    fn origin(&self, name: &str, mut operation: impl FnMut(usize) + Copy) {
        self.timer.row(name, &mut move |count| {
            // A copy on the stack stays in registers.
            let mut operation = *black_box(&mut operation);
            (0..self.turns(count)).for_each(&mut operation);
            self.shmem.quiet();
        });
    }

    fn turns(&self, count: usize) -> usize {
        if self.me == 0 { count } else { 0 }
    }

    fn words(&self) -> Outcome {
        let Self { shmem, me, target, .. } = *self;
        let (words, flag) = (shmem.alloc::<usize, Shared>(32)?, shmem.alloc::<u64, Atomic>(32)?);
        let word = words.on(target);
        self.origin("small.p_stream", move |i| word.write(0, i));
        self.origin("small.p_quiet", move |i| {
            word.write(0, i);
            shmem.quiet();
        });
        self.origin("small.p_fence", move |i| {
            word.write(0, i);
            shmem.fence();
        });
        self.origin("small.g", move |_| _ = black_box(word.read(0)));

        let mut turn = 0;
        self.timer.row("small.ping_pong", &mut |count| {
            for _ in 0..if me == 0 || me == target { count } else { 0 } {
                turn += 1;
                if me == 0 {
                    flag.on(target).store(0, turn);
                }
                flag.wait_until(0, Cmp::Eq, turn);
                if me == target {
                    flag.on(0).store(0, turn);
                }
            }
        });
        Ok(())
    }

    fn atomics(&self) -> Outcome {
        let (shmem, pes) = (self.shmem, self.shmem.n_pes());
        let words = shmem.alloc::<usize, Atomic>(32)?;
        let word = words.on(self.target);
        (0..self.turns(1000)).for_each(|_| word.add(0, 1));
        shmem.barrier();
        assert_eq!(word.load(0), 1000, "WRONG RESULT in add");

        self.origin("atomic.add_stream", move |_| word.add(0, 1));
        self.origin("atomic.fetch_add", move |_| _ = black_box(word.fetch_add(0, 1)));
        self.origin("atomic.compare_swap", move |i| {
            if i == 0 {
                word.swap(0, 0);
            }
            black_box(word.compare_swap(0, i, i + 1));
        });

        let table = shmem.alloc::<usize, Atomic>(TABLE_WORDS)?;
        // Takes the table's page faults before the clock starts.
        for pe in 0..pes {
            (0..TABLE_WORDS).step_by(512).for_each(|index| table.on(pe).xor(index, 0));
        }
        let mut seed = 0_usize;
        self.timer.row("atomic.random_update", &mut |count| {
            let mut x = seed.wrapping_add(self.me + 1);
            for _ in 0..count {
                x = x.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
                table.on(((x >> 48) * pes) >> 16).xor((x >> 16) % TABLE_WORDS, x);
            }
            seed = x;
            shmem.barrier();
        });

        let lock = shmem.alloc_lock()?;
        self.timer.row("atomic.lock_unlock", &mut |count| {
            (0..count).for_each(|_| drop(lock.lock()));
            shmem.barrier();
        });
        Ok(())
    }

    fn transfers(&self, local: &mut [u8]) -> Outcome {
        let shmem = self.shmem;
        let heap = shmem.alloc_aligned::<u8, Shared>(BUFFER, PAGE)?;
        let remote = heap.on(self.target);
        (0..self.turns(1)).for_each(|_| remote.put(0, local));
        shmem.barrier();
        assert!(self.me != self.target || remote.to_vec() == local, "WRONG RESULT in put");

        // As in C, the compiler does not know the lengths.
        let put = |name, source: &[u8]| {
            self.origin(name, move |_| {
                remote.put(0, source);
                shmem.quiet();
            });
        };
        let get = |name, dest: &mut [u8]| {
            self.timer.row(name, &mut |count| {
                let (remote, dest) = black_box((remote, &mut *dest));
                (0..self.turns(count)).for_each(|_| remote.get(0, dest));
            });
        };
        put("small.put_64B", &local[..64]);
        get("small.get_64B", &mut local[..64]);
        self.timer.row("small.put_nbi_64B", &mut |count| {
            let (remote, source) = black_box((remote, &local[..64]));
            shmem.scope(|scope| {
                for i in 0..self.turns(count) {
                    remote.put_nbi(scope, i % 512 * source.len(), source);
                }
            });
        });
        self.timer.row("small.get_nbi_64B", &mut |count| {
            let (remote, landing, len) = black_box((remote, Landing::from(&mut *local), 64));
            shmem.scope(|scope| {
                for i in 0..self.turns(count) {
                    let start = i % 512 * len;
                    remote.get_nbi(scope, 0, landing.part(start..start + len));
                }
            });
        });
        put("bulk.put_4K", &local[..4 * KIB]);
        get("bulk.get_4K", &mut local[..4 * KIB]);
        put("bulk.put_1M", &local[..MIB]);
        get("bulk.get_1M", &mut local[..MIB]);
        put("bulk.put_64M", local);
        Ok(())
    }

    fn strided(&self, local: &mut [u64]) -> Outcome {
        let heap = self.shmem.alloc_aligned::<u64, Shared>(4096, PAGE)?;
        let remote = heap.on(self.target);
        let shape = |source, dest| black_box(Strides { count: 1024, block: 1, source, dest });
        self.origin("strided.iput_1024", |_| {
            remote.put_strided(0, local, shape(1, 4));
            self.shmem.quiet();
        });
        self.timer.row("strided.iget_1024", &mut |count| {
            (0..self.turns(count)).for_each(|_| remote.get_strided(0, local, shape(4, 1)));
        });
        Ok(())
    }

    fn collectives(&self) -> Outcome {
        let (shmem, pes) = (self.shmem, self.shmem.n_pes());
        self.timer.row("coll.barrier", &mut |count| (0..count).for_each(|_| shmem.barrier()));
        self.timer.row("coll.malloc_free", &mut |count| {
            (0..count).for_each(|_| drop(shmem.alloc::<u8, Shared>(4 * KIB).unwrap()));
        });

        let mut sources = shmem.alloc_aligned::<f64, Private>(BUFFER / 8, PAGE)?;
        let mut dests = shmem.alloc_aligned::<f64, Private>(BUFFER / 8, PAGE)?;
        let own = (self.me + 1) as f64;
        for (name, len) in [("coll.broadcast_8B", 1), ("coll.broadcast_1M", MIB / 8)] {
            let data = &mut dests[..len];
            data.fill(own);
            let ran = self.timer.row(name, &mut |count| {
                for _ in 0..count {
                    shmem.broadcast(data, 0);
                    shmem.sync();
                }
            });
            assert!(
                ran.is_none() || data.iter().all(|&value| value == 1.0),
                "WRONG RESULT in {name}"
            );
        }

        // Back-to-back calls alternate two destinations, and end on the first.
        let mut row =
            |name, [sent, received]: [usize; 2], ends, call: &dyn Fn(&[f64], &mut [f64])| {
                sources[..sent].fill(own);
                dests[..received].fill(0.0);
                let ran = self.timer.row(name, &mut |count| {
                    for left in (0..count).rev() {
                        call(&sources[..sent], &mut dests[left % 2 * (BUFFER / 16)..][..received]);
                    }
                });
                assert!(
                    ran.is_none() || [dests[0], dests[received - 1]] == ends,
                    "WRONG RESULT in {name}"
                );
            };
        let (sums, ranks) = ([(pes * (pes + 1) / 2) as f64; 2], [1.0, pes as f64]);
        let reduce = |source: &[f64], dest: &mut [f64]| shmem.reduce(source, dest, Sum);
        row("coll.reduce_8B", [1; 2], sums, &reduce);
        row("coll.reduce_1M", [MIB / 8; 2], sums, &reduce);
        row("coll.fcollect_4K", [512, 512 * pes], ranks, &|from, to| shmem.all_gather(from, to));
        row("coll.alltoall_4K", [512 * pes; 2], ranks, &|from, to| shmem.all_to_all(from, to));
        Ok(())
    }
}
