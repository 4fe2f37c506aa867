//! The rows of `shmem_sweep.c`.

use crate::timing::Timer;
use crate::{FILLING, KIB, MIB, PAGE, page_aligned};
use shmem::bytemuck::{cast_slice, cast_slice_mut};
use shmem::{Atomic, Cmp, Outcome, Private, Shared, Shmem, Strides, Sum};
use std::hint::black_box;

const LONG: usize = 16 * MIB;
const LONGEST: usize = 256 * MIB;
const LENGTHS: [usize; 8] = [1, 27, 300, 5003, 70_001, 1_000_003, 15_000_007, LONGEST];
const PATIENCE_NS: f64 = 5e8;
const IN_FLIGHT: usize = 16;

/// A name, the size of an element, and the longest length on two PEs.
type Family = (&'static str, usize, usize);

struct Sweep<'s> {
    shmem: &'s Shmem,
    timer: Timer<'s>,
    threaded: bool,
    /// The size of a buffer that holds any row's data.
    room: usize,
}

pub fn run<'s>(shmem: &'s Shmem, timer: Timer<'s>) -> Outcome {
    let (pes, threaded) = (shmem.n_pes(), std::env::var("THREADS").is_ok_and(|count| count != "1"));

    let sweep =
        Sweep { shmem, timer, threaded, room: PAGE + if pes == 2 { LONGEST } else { pes * MIB } };
    sweep.transfers(page_aligned(&mut Vec::new(), sweep.room))?;
    if threaded { Ok(()) } else { sweep.collectives() }
}

/// Writes every cache line, as a program does before it sends.
#[inline(always)]
fn fresh(buffer: &mut [u8]) -> &[u8] {
    buffer.iter_mut().step_by(64).for_each(|byte| *byte = FILLING);
    black_box(buffer)
}

impl Sweep<'_> {
    /// A row for each length. `kernel` gets that, and how often to run.
    fn family(&self, (name, element, longest): Family, mut kernel: impl FnMut(usize, usize)) {
        let most = if self.shmem.n_pes() != 2 {
            MIB
        } else if self.threaded {
            LONG
        } else {
            LONGEST
        };
        for length in LENGTHS.into_iter().take_while(|&length| length <= longest.min(most)) {
            let bytes = length.next_multiple_of(element);
            let ns = self.timer.row(&format!("{name}.{bytes}"), &mut |count| kernel(bytes, count));
            let mut slowest = [ns.unwrap_or(0.0)];
            self.shmem.broadcast(&mut slowest, 0);
            if bytes > KIB && slowest[0] * 16.0 > PATIENCE_NS {
                break;
            }
        }
    }

    /// A family in which only PE 0 works, in one thread or two. `kernel` also gets its thread's
    /// part of `local`, and where that starts.
    fn on_origin(
        &self,
        family: Family,
        local: &mut [u8],
        kernel: impl Fn(usize, usize, &mut [u8], usize) + Sync,
    ) {
        self.family(family, |bytes, count| {
            if self.shmem.my_pe() != 0 {
                return;
            }
            if !self.threaded {
                return kernel(bytes, count, local, 0);
            }
            let (first, second) = local.split_at_mut(LONGEST / 2);
            std::thread::scope(|scope| {
                scope.spawn(|| kernel(bytes, count, second, LONGEST / 2));
                kernel(bytes, count, first, 0);
            });
        });
    }

    fn transfers(&self, local: &mut [u8]) -> Outcome {
        let (shmem, me, pes) = (self.shmem, self.shmem.my_pe(), self.shmem.n_pes());
        let heap = shmem.alloc_aligned::<u8, Shared>(self.room, PAGE)?;
        let words = shmem.alloc::<u64, Atomic>(64)?;
        let (remote, context) = (heap.on(pes - 1), shmem.context());
        heap.local().put(0, local);
        if pes == 2 {
            self.on_origin(("put", 1, LONGEST), local, |bytes, count, local, at| {
                for _ in 0..count {
                    remote.put(at + 3, fresh(&mut local[21..][..bytes]));
                    context.quiet();
                }
            });
            self.on_origin(("get", 1, LONGEST), local, |bytes, count, local, at| {
                (0..count).for_each(|_| remote.get(at + 3, &mut local[21..][..bytes]));
            });
            self.on_origin(("stream", 1, MIB), local, |bytes, count, local, at| {
                for _ in 0..count {
                    let pieces = fresh(&mut local[21..][..IN_FLIGHT * bytes]).chunks(bytes);
                    context.scope(|scope| {
                        pieces
                            .enumerate()
                            .for_each(|(k, piece)| remote.put_nbi(scope, at + 3 + k * bytes, piece))
                    });
                    context.quiet();
                }
            });
        }
        if pes == 2 || !self.threaded {
            let counters = words.on(pes - 1);
            self.on_origin(("fetch_add", 8, 1), local, |_, count, _, at| {
                (0..count).for_each(|_| {
                    _ = black_box(counters.fetch_add(16 + 16 * usize::from(at != 0), 1))
                });
            });
        }
        if self.threaded {
            return Ok(());
        }
        self.family(("shift", 1, LONG), |bytes, count| {
            for _ in 0..count {
                heap.on((me + 1) % pes).put(3, fresh(&mut local[21..][..bytes]));
                shmem.barrier();
            }
        });
        if pes != 2 {
            return Ok(());
        }
        let (mut turn, inbox) = (0, heap.local());
        self.family(("ping_pong", 1, LONG), |bytes, count| {
            for half in 0..2 * count {
                turn += 1;
                if half % 2 == me {
                    heap.on(1 - me).put(3, fresh(&mut local[21..][..bytes]));
                    shmem.fence();
                    words.on(1 - me).store(0, turn);
                } else {
                    words.wait_until(0, Cmp::Eq, turn);
                    (0..bytes).step_by(64).for_each(|at| _ = inbox.read(3 + at));
                }
            }
        });
        let elements = shmem.alloc_aligned::<u32, Shared>(MIB, PAGE)?;
        let shape = |bytes, source, dest| Strides { count: bytes / 4, block: 1, source, dest };
        self.on_origin(("iput", 4, MIB), local, |bytes, count, local, _| {
            for _ in 0..count {
                elements.on(1).put_strided(
                    1,
                    cast_slice(fresh(&mut local[..bytes])),
                    shape(bytes, 1, 3),
                );
                context.quiet();
            }
        });
        self.on_origin(("iget", 4, MIB), local, |bytes, count, local, _| {
            let dest = cast_slice_mut(&mut local[..bytes]);
            (0..count).for_each(|_| elements.on(1).get_strided(1, dest, shape(bytes, 3, 1)));
        });
        Ok(())
    }

    fn collectives(&self) -> Outcome {
        let (shmem, me, pes) = (self.shmem, self.shmem.my_pe(), self.shmem.n_pes());
        let lock = shmem.alloc_lock()?;
        self.family(("lock", 8, 1), |_, count| {
            (0..count).for_each(|_| drop(lock.lock()));
            shmem.barrier();
        });
        self.family(("barrier", 1, 1), |_, count| (0..count).for_each(|_| shmem.barrier()));

        let mut sources = shmem.alloc_aligned::<u8, Private>(self.room, PAGE)?;
        let mut dests = shmem.alloc_aligned::<u8, Private>(2 * self.room, PAGE)?;
        sources.fill(FILLING);
        dests.fill(FILLING);
        self.family(("broadcast", 4, LONGEST), |bytes, count| {
            for _ in 0..count {
                if me == 0 {
                    fresh(&mut sources[..bytes]);
                }
                shmem.broadcast(&mut sources[..bytes], 0);
                shmem.sync();
            }
        });
        // `sent` and `received` count pieces. Back-to-back calls alternate their destinations.
        let mut family = |family, [sent, received]: [usize; 2], call: &dyn Fn(&[u8], &mut [u8])| {
            self.family(family, |bytes, count| {
                for turn in 0..count {
                    let dest = &mut dests[8 + turn % 2 * self.room..][..received * bytes];
                    call(fresh(&mut sources[..sent * bytes]), dest);
                }
            })
        };
        family(("reduce", 8, LONG), [1, 1], &|from, to| {
            shmem.reduce::<f64>(cast_slice(from), cast_slice_mut(to), Sum)
        });
        family(("fcollect", 4, LONG), [1, pes], &|from, to| shmem.all_gather(from, to));
        family(("alltoall", 4, LONG), [pes, pes], &|from, to| shmem.all_to_all(from, to));
        family(("alltoalls", 4, 70_001), [2 * pes, 3 * pes], &|from, to| {
            let strides = Strides { count: from.len() / 8 / pes, block: 1, source: 2, dest: 3 };
            shmem.all_to_all_strided::<u32>(cast_slice(from), cast_slice_mut(to), strides)
        });
        Ok(())
    }
}
