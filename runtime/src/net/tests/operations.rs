//! Puts, gets and atomics keep their order and lose nothing.
#![allow(clippy::undocumented_unsafe_blocks, reason = "every buffer outlives its operation")]

use super::*;
use crate::Completion::{Blocking, Nonblocking};
use crate::net::Channel;
use crate::{Atomic, AtomicOp, Strided, Width};
use farside_transports::strict::Random;

fn options(seed: u64) -> Options {
    Options { nic_atomics: seed % 5 < 2, ..Options::default() }
}

fn length(random: &mut Random) -> usize {
    let limit = random.pick(&[8, 8, 128, 300, 3000, 12_000]);
    1 + random.below(limit)
}

/// One origin's share of one target, and what it must hold.
struct Share {
    pe: usize,
    start: usize,
    model: Vec<u8>,
}

const SHARE: usize = 16 << 10;

/// Random operations with a fence after each, so that the share must end up like its model.
fn exercise(channel: &Channel, random: &mut Random, shares: &mut [Share]) {
    let (mut lent, mut awaited) = (Vec::new(), Vec::<(Vec<u8>, Vec<u8>)>::new());
    for step in (0..120).rev() {
        let Share { pe, start, model } = &mut shares[random.below(shares.len())];
        let (when, len) = (random.pick(&[Blocking, Nonblocking]), length(random));
        let at = random.below(SHARE - len + 1);
        let mut buffer: Vec<u8> = (0..len).map(|_| random.word() as u8).collect();
        let (local, mut expected) = (buffer.as_mut_ptr(), None);
        let mut settle = step == 0 || random.below(10) == 0;
        match random.below(7) {
            0..=2 => {
                model[at..at + len].copy_from_slice(&buffer);
                unsafe { channel.put(*pe, *start + at, local, len, when) }.unwrap();
            }
            3 => {
                unsafe { channel.get(local, *pe, *start + at, len, when) }.unwrap();
                // A fence does not keep a later put from overtaking a nonblocking get.
                (expected, settle) =
                    (Some(model[at..at + len].to_vec()), settle || when == Nonblocking);
            }
            4 => {
                use AtomicOp::*;
                let (op, width) = (
                    random.pick(&[Fetch, Set, Swap, CompareSwap, Add, And, Or, Xor]),
                    random.pick(&[Width::Four, Width::Eight]),
                );
                let at = at.min(SHARE - 8) / 8 * 8;
                let mut word: u64 = bytemuck::pod_read_unaligned(&model[at..at + 8]);
                let atomic =
                    Atomic { op, width, operand: random.word(), expected: random.pick(&[word, 0]) };
                let old = unsafe { atomic.apply((&raw mut word).cast()) };
                model[at..at + 8].copy_from_slice(&word.to_le_bytes());
                buffer = vec![0; width as usize];
                expected = (op != Set && random.below(2) == 0)
                    .then(|| old.to_le_bytes()[..width as usize].to_vec());
                let old = expected.as_ref().map(|_| buffer.as_mut_ptr());
                unsafe { channel.atomic(*pe, *start + at, atomic, old, when) }.unwrap();
            }
            kind => {
                let block = random.pick(&[1, 4, 8, 24, 700, 2500]).min(len);
                let (near, far) = (block + random.below(9), block + random.below(9));
                let count = (len - block) / near.max(far) + 1;
                let (first, far) =
                    random.pick(&[(at, far as isize), (at + len - block, -(far as isize))]);
                if kind == 5 {
                    let shape =
                        Strided { block, count, dest_stride: far, source_stride: near as isize };
                    unsafe { shm::copy_strided(model.as_mut_ptr().add(first), local, &shape) };
                    unsafe { channel.put_strided(*pe, *start + first, local, &shape) }.unwrap();
                } else {
                    let shape =
                        Strided { block, count, dest_stride: near as isize, source_stride: far };
                    let copy = expected.insert(buffer.clone());
                    unsafe {
                        shm::copy_strided(copy.as_mut_ptr(), model.as_ptr().add(first), &shape)
                    };
                    unsafe { channel.get_strided(local, *pe, *start + first, &shape) }.unwrap();
                    assert!(buffer == *copy, "a strided get");
                }
            }
        }
        match (expected, when) {
            (Some(expected), Blocking) => assert!(buffer == expected, "a blocking read"),
            (Some(expected), Nonblocking) => awaited.push((buffer, expected)),
            (None, Blocking) => buffer.fill(0xee),
            (None, Nonblocking) => lent.push(buffer),
        }
        channel.fence().unwrap();
        if settle {
            channel.quiet().unwrap();
            assert!(awaited.drain(..).all(|(got, expected)| got == expected), "a nonblocking read");
            lent.drain(..).for_each(|mut buffer| buffer.fill(0xee));
        }
    }
}

#[test]
fn random_operations_from_many_threads_agree_with_a_model() {
    const THREADS: usize = 3;
    for seed in seeds(12) {
        let job = TestJob::new(seed, 3, options(seed));
        job.run(|me, net| {
            job.together(THREADS, |thread| {
                let origin = me * THREADS + thread;
                let own = (thread > 0 && seed % 2 == 0).then(|| net.channel());
                let share = |pe| Share { pe, start: HEAP + origin * SHARE, model: vec![0; SHARE] };
                let mut shares = [0, 1, 2].map(share);
                let channel = own.as_ref().unwrap_or(net.default_channel());
                exercise(channel, &mut Random(seed * 100 + origin as u64), &mut shares);
                for Share { pe, start, model } in shares {
                    assert!(job.memories[pe].read(start..start + SHARE) == model, "after quiet");
                }
            });
        });
    }
}

#[test]
fn a_flag_never_overtakes_its_data_though_neither_side_calls_the_engine() {
    const FLAG: usize = 64;
    for seed in seeds(12) {
        let job = TestJob::new(seed, 2, options(seed));
        job.run(|me, net| {
            let (channel, mut random) = (net.default_channel(), Random(seed));
            for round in 1..=24_u64 {
                let (data, way) = (vec![round as u8; length(&mut random)], random.below(3));
                if me as u64 == round % 2 {
                    job.watch(|| (job.memories[me].word(FLAG) == round).then_some(()));
                    assert!(
                        job.memories[me].read(HEAP..HEAP + data.len()) == data,
                        "round {round}"
                    );
                    continue;
                }
                let (pe, set) = (1 - me, Atomic::wide(AtomicOp::Set, round));
                if way == 0 {
                    unsafe {
                        channel.put_signal(
                            pe,
                            (HEAP, data.as_ptr(), data.len()),
                            (FLAG, set),
                            Blocking,
                        )
                    }
                    .unwrap();
                    continue;
                }
                unsafe { channel.put(pe, HEAP, data.as_ptr(), data.len(), Blocking) }.unwrap();
                channel.fence().unwrap();
                match way {
                    1 => unsafe { channel.put(pe, FLAG, (&raw const round).cast(), 8, Blocking) },
                    _ => unsafe { channel.atomic(pe, FLAG, set, None, Nonblocking) },
                }
                .unwrap();
            }
        });
    }
}

#[test]
fn a_fence_delivers_what_went_to_a_mapped_peer() {
    for seed in seeds(8) {
        let job = TestJob::new(seed, 2, Options { maps_peers: true, ..options(seed) });
        job.run(|me, net| {
            for value in 1..50_u64 {
                let channel = net.default_channel();
                unsafe { channel.put(1 - me, 0, (&raw const value).cast(), 8, Blocking) }.unwrap();
                unsafe {
                    channel.atomic(1 - me, 8, Atomic::wide(AtomicOp::Add, 1), None, Nonblocking)
                }
                .unwrap();
                channel.fence().unwrap();
                assert_eq!([0, 8].map(|offset| job.memories[1 - me].word(offset)), [value; 2]);
            }
        });
    }
}

#[test]
fn no_update_is_lost_in_either_atomic_domain() {
    for seed in seeds(5) {
        let job = TestJob::new(seed, 3, options(seed));
        job.run(|me, net| {
            for _ in 0..300 {
                let add = Atomic::wide(AtomicOp::Add, 1);
                match me == 0 && !options(seed).nic_atomics {
                    true => _ = unsafe { add.apply(job.memories[0].at(HEAP)) },
                    false => {
                        unsafe { net.default_channel().atomic(0, HEAP, add, None, Nonblocking) }
                            .unwrap()
                    }
                }
                std::thread::yield_now();
            }
        });
        assert_eq!(job.memories[0].word(HEAP), 900, "seed {seed}");
    }
}

#[test]
fn a_stream_is_batched_and_a_flood_stops_at_the_window() {
    const OPERATIONS: u64 = 20_000;
    for seed in seeds(4) {
        let job = TestJob::new(seed, 4, Options::default());
        let issued = AtomicUsize::new(0);
        job.run(|me, net| {
            if me == 0 {
                let stalled = net.default.port.lock();
                job.barrier.wait();
                std::thread::sleep(Duration::from_millis(50));
                assert!(job.network.queued_bytes(&job.addresses[0]) <= 3 * WINDOW);
                assert!(issued.load(Ordering::Relaxed) * 16 <= 3 * 2 * WINDOW);
                return drop(stalled);
            }
            job.barrier.wait();
            for _ in 0..OPERATIONS {
                let add = Atomic::wide(AtomicOp::Add, 1);
                unsafe { net.default_channel().atomic(0, HEAP, add, None, Nonblocking) }.unwrap();
                issued.fetch_add(1, Ordering::Relaxed);
            }
            assert!(net.default.port.lock().links.existing(0).unwrap().sealed < OPERATIONS / 10);
        });
        assert_eq!(job.memories[0].word(HEAP), 3 * OPERATIONS);
    }
}

#[test]
fn only_allocated_memory_is_registered_and_only_once_it_is_needed() {
    let job = TestJob::new(4, 2, Options::default());
    let (channel, exposed) =
        (job.nets[0].default_channel(), || job.network.exposed_bytes(&job.addresses[1]));
    assert_eq!(exposed(), 0);
    for (round, extent) in [(1, 10_000), (2, 30_000)] {
        job.memories[1].heap_end.store(HEAP + extent, Ordering::Relaxed);
        // The first put asks for the keys, and the last goes directly, across all regions.
        for value in [round, round + 10, round + 20] {
            let data = vec![value; extent];
            let before = channel.port.lock().links.existing(1).map(|link| link.sealed);
            unsafe { channel.put(1, HEAP, data.as_ptr(), extent, Blocking) }.unwrap();
            channel.quiet().unwrap();
            assert!(job.memories[1].read(HEAP..HEAP + extent) == data);
            let link = |read: fn(&crate::net::link::Link) -> u64| {
                read(channel.port.lock().links.existing(1).unwrap())
            };
            assert_eq!(before == Some(link(|link| link.sealed)), value != round);
            job.watch(|| (link(|link| link.key_answers.into()) == round.into()).then_some(()));
        }
        assert_eq!(exposed(), GLOBALS + extent);
    }
}
